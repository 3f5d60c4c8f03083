/* Times hprof_open_fd, and the fixed cost of hprof_start_pass, on a large and a small dump. */
#define _GNU_SOURCE
#include "bench.h"

#include <errno.h>

#if HAS_0_3_INTERFACE

static void report_large_dump() {
    static const variant outputs[] = {
        {"To a FILE", {.to = TO_FILE}, 0},
        {"To the descriptor of a file", {.to = TO_DESCRIPTOR}, 0},
        {"The same in two passes",
         {.to = TO_DESCRIPTOR, .passes = TIME_ALL_PASSES, .without_begin_heap = true},
         0},
        {"To the descriptor of a pipe to cat", {.to = TO_PIPE, .runs = SLOW_RUNS}, 0},
    };
    compare_with_streamed("Instances of 4 fields", SMALL_INSTANCES, outputs, COUNT_OF(outputs));
}

typedef struct {
    const char *label;
    bool uses_descriptor, uses_pass_loop;
} small_dump_case;

static void write_small_dump(FILE *file, const small_dump_case *c) {
    hprof_writer *w =
        c->uses_descriptor ? hprof_open_fd(fileno(file), nullptr) : hprof_open_file(file, nullptr);
    if (c->uses_pass_loop)
        while (hprof_start_pass(w))
            write_ten_objects(w);
    else
        write_ten_objects(w);
    close_or_exit(w);
}

static timing repeat_small_dump(const void *c) {
    FILE *file = fopen("/dev/null", "wb");
    if (!file)
        exit_with_error("/dev/null", strerror(errno));
    const double start = get_seconds();
    for (size_t i = 0; i < SMALL_DUMP_COUNT; i++)
        write_small_dump(file, c);
    const timing t = {.seconds = get_seconds() - start};
    fclose(file);
    return t;
}

static void report_small_dumps() {
    static const small_dump_case cases[] = {
        {"hprof_open_file", false, false},
        {"hprof_open_fd", true, false},
        {"hprof_open_fd, in two passes", true, true},
    };
    puts("\nTen objects to /dev/null, from open to close");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const timing t = measure_best(repeat_small_dump, &cases[i], SLOW_RUNS);
        printf("%-30s %5.1f microseconds", cases[i].label,
               get_nanoseconds_each(t, SMALL_DUMP_COUNT) / 1e3);
        end_row(t, 0);
    }
}

void report_descriptors() {
    report_large_dump();
    report_small_dumps();
}

#endif
