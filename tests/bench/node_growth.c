/* Shows how the time for a node follows the size of the heap. The nodes go to a path, so
 * the time in user mode is given too: it leaves out the page cache and the disk. */
#define _GNU_SOURCE
#include "bench.h"

#include <libgen.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

enum { NODE_SIZE = 32, BYTES_IN_THE_DUMP = 64 };

/* The nodes form a list at synthetic addresses, and exist only while they are written. */
static void write_link(hprof_writer *w, hprof_id id, hprof_id last) {
    hprof_begin_node(w, id, "Link", NODE_SIZE);
    hprof_add_named(w, "next", hprof_ref(id < last ? id + NODE_SIZE : 0));
    hprof_add_named(w, "other", hprof_ref(id));
    hprof_add_named(w, "key", hprof_int64((int64_t)id));
    hprof_add_named(w, "weight", hprof_int32(1));
    hprof_end(w);
}

static void write_list(hprof_writer *w, const void *count, const setup *s) {
    const hprof_id first = NODE_SIZE, last = *(const size_t *)count * NODE_SIZE;
    hprof_root(w, first);
    if (s->options.follow)
        for (hprof_id id; (id = hprof_next(w)) != 0;)
            write_link(w, id, last);
    else
        for (hprof_id id = first; id <= last; id += NODE_SIZE)
            write_link(w, id, last);
}

static double get_user_seconds() {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_utime.tv_sec + (double)usage.ru_utime.tv_usec / 1e6;
}

static bool has_free_space(size_t bytes) {
    char path[4096];
    struct statvfs disk;
    snprintf(path, sizeof path, "%s", dump_path);
    return statvfs(dirname(path), &disk) != 0 || disk.f_bavail * disk.f_frsize > bytes;
}

static void report_list(size_t count, bool follow, int runs) {
    printf("%9zu nodes%-13s ", count, follow ? " with follow:" : ":");
    if (!has_free_space(count * BYTES_IN_THE_DUMP)) {
        puts("not measured, because the disk has too little free space");
        return;
    }
    const setup s = {.options.follow = follow, .counts_memory = true, .runs = runs};
    const double user_before = get_user_seconds();
    const timing t = time_calls(write_list, &count, s);
    const double user = (get_user_seconds() - user_before) / runs;
    printf("%5.1f ns each, %5.1f in user mode", get_nanoseconds_each(t, count),
           user * 1e9 / (double)count);
    print_memory(t, 0);
    end_row(t, 0);
}

void report_node_growth() {
    puts("\nGrowth of a list of nodes, to a path");
    for (int follow = 0; follow < 2; follow++) {
        report_list(1000000, follow, RUNS);
        report_list(10000000, follow, SLOW_RUNS);
        report_list(100000000, follow, 1);
    }
}
