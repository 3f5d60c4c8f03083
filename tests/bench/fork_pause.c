/* The parent's pause with the example's own code, against the same dump taken directly. */
#define _GNU_SOURCE
#include "bench.h"

#if HAS_0_3_INTERFACE
#define main run_fork_example
#include "examples/fork.c" /* NOLINT(bugprone-suspicious-include) */

static void report_pages(bool huge) {
    const size_t count = 1000000000 / sizeof(Node);
    Node *nodes = create_nodes(count, huge);
    if (!nodes)
        exit_with_error("the heap", strerror(errno));
    timing direct = {}, forked = {};
    for (int run = 0; run < SLOW_RUNS; run++) {
        double start = get_seconds();
        if (dump_heap(dump_path, nodes, count).status != HPROF_OK)
            exit_with_error("fork", "the direct dump failed");
        direct = select_faster(direct, (timing){.seconds = get_seconds() - start});
        unlink(dump_path);

        /* A running program has written to its pages since the last fork. */
        for (size_t i = 0; i < count; i += 64)
            nodes[i].value++;
        start = get_seconds();
        pid_t child = start_dump(dump_path, nodes, count);
        forked = select_faster(forked, (timing){.seconds = get_seconds() - start});
        if (child < 0 || !finish_dump(child))
            exit_with_error("fork", "the child's dump failed");
        unlink(dump_path);
    }
    const double times = direct.seconds / forked.seconds;
    printf("%-12s direct %.0f ms, fork %.2f ms: 1/%.0f; target 1/20%s\n",
           huge ? "huge pages" : "4 KiB pages", direct.seconds * 1e3, forked.seconds * 1e3, times,
           format_verdict(times > 20));
    munmap(nodes, count * sizeof(Node));
}

void report_fork() {
    puts("\nThe pause for a heap of 1 GB");
    report_pages(false);
    report_pages(true);
}
#endif
