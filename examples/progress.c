/* Showing the percentage that is done, while a dump streams to a pipe or a socket.
 *
 *     cc -O2 -I. examples/progress.c hprof_writer.c && ./a.out | gzip > heap.hprof.gz
 *
 * The first of a stream's two passes measures the dump, so the second knows its total size. */
#define _POSIX_C_SOURCE 200809L
#include "hprof_writer.h"

#include <unistd.h>

static constexpr size_t NODE_COUNT = 2'000'000;
static constexpr size_t NODES_PER_UPDATE = 4096;

typedef struct Node {
    struct Node *next;
    int64_t key;
} Node;

/* The expected size is 0 in the first pass. It is an estimate, so 100% waits for hprof_close. */
static void show_progress(const hprof_writer *w, unsigned *shown_percent) {
    const uint64_t expected_size = hprof_expected_size(w);
    if (expected_size == 0)
        return;
    const uint64_t percent = 100 * hprof_size(w) / expected_size;
    if (percent > *shown_percent && percent < 100) {
        *shown_percent = (unsigned)percent;
        fprintf(stderr, "\rWriting the heap dump: %u%%", *shown_percent);
    }
}

static void walk_heap(hprof_writer *w, const Node *first) {
    size_t written_count = 0;
    unsigned shown_percent = 0;
    hprof_root(w, hprof_address(first));
    for (hprof_id id; (id = hprof_next(w)) != 0;) {
        const Node *node = (const Node *)(uintptr_t)id;
        hprof_begin_node(w, id, "vm.Node", sizeof *node);
        hprof_add_named(w, "next", hprof_ref(hprof_address(node->next)));
        hprof_add_named(w, "key", hprof_int64(node->key));
        hprof_end(w);
        if (++written_count % NODES_PER_UPDATE == 0)
            show_progress(w, &shown_percent);
    }
}

int main() {
    if (isatty(STDOUT_FILENO)) {
        fputs("usage: progress > heap.hprof\n", stderr);
        return 2;
    }
    static Node nodes[NODE_COUNT];
    for (size_t i = 0; i < NODE_COUNT; i++)
        nodes[i] = (Node){i + 1 < NODE_COUNT ? &nodes[i + 1] : nullptr, (int64_t)i};

    fputs("Measuring the heap\n", stderr);
    hprof_writer *w = hprof_open_fd(STDOUT_FILENO, &(hprof_options){.follow = true});
    while (hprof_start_pass(w))
        walk_heap(w, nodes);
    const hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK) {
        fprintf(stderr, "\nheap dump: %s\n", result.message);
        return 1;
    }
    fputs("\rWriting the heap dump: 100%\n", stderr);
    return 0;
}
