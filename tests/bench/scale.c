/* How time and memory follow the size of the job. The bytes are discarded, so that these figures
 * are the library's alone. */
#include "bench.h"
#include "ids.h"

#include <stdlib.h>

/* The objects exist only while they are written. They are 32 bytes apart, or anywhere in 64 TiB. */
static void write_list(hprof_writer *w, const void *input, const setup *) {
    constexpr size_t BATCH = 1000;
    static Small objects[BATCH];
    const id_sequence ids = *(const id_sequence *)input;
    const hprof_id class_id = declare_small(w, "bench.Small", 0);
    hprof_begin_heap(w);
    hprof_root(w, get_id(ids, 0));
    for (size_t first = 0; first < ids.count; first += BATCH) {
        for (size_t i = 0; i < BATCH; i++) {
            objects[i].next = (Small *)(uintptr_t)get_id(ids, (first + i + 1) % ids.count);
            objects[i].other = (Small *)(uintptr_t)get_id(ids, (first + i) * 7919 % ids.count);
        }
        for (size_t i = 0; i < BATCH; i++)
            hprof_instance(w, get_id(ids, first + i), class_id, &objects[i]);
    }
}

static timing time_list(id_sequence ids, bool check) {
    const setup s = {
        .to = TO_DISCARD, .options.check = check, .counts_memory = true, .runs = SLOW_RUNS};
    return time_calls(write_list, &ids, s);
}

void report_growth() {
    puts("\nGrowth");
    for (size_t count = 1'000'000; count <= 100'000'000; count *= 10) {
        const timing t = time_list((id_sequence){IN_ORDER, count}, false);
        printf("%9zu objects: %.1f ns each", count, get_nanoseconds_each(t, count));
        print_memory(t, 3);
        end_row(t, 0);
    }
}

void report_check() {
    constexpr size_t count = 10'000'000;
    puts("\nThe cost of `check` at 10 million objects, each with two references");
    for (id_pattern pattern = IN_ORDER; pattern <= SPARSE; pattern++) {
        const id_sequence ids = {pattern, count};
        const timing checked = time_list(ids, true);
        const timing plain = time_list(ids, false);
        const double ns = get_nanoseconds_each(checked, count) - get_nanoseconds_each(plain, count);
        const double bytes = (checked.peak_memory - plain.peak_memory) / count;
        printf("%-16s %.0f ns and %.1f bytes an object; target 100 and 32%s",
               get_pattern_label(pattern), ns, bytes, format_verdict(ns <= 100 && bytes <= 32));
        end_row(checked, 0);
    }
}

typedef enum { CLASSES, NAMES, TRACES } declaration_kind;

typedef struct {
    declaration_kind kind;
    int count;
} declarations;

static void write_declarations(hprof_writer *w, const void *input, const setup *) {
    const declarations *d = input;
    for (int i = 0; i < d->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "bench.Name%d", i);
        const hprof_frame frames[] = {{.method = name, .line = i}, {.method = "main"}};
        if (d->kind == CLASSES)
            declare_small(w, name, 0);
        else if (d->kind == NAMES)
            hprof_name(w, name);
        else
            hprof_trace(w, 0, frames, 2);
    }
}

void report_declaring() {
    static const char *const labels[] = {"classes of 4 fields", "names", "traces with a new frame"};
    puts("\nDeclaring");
    for (declaration_kind kind = CLASSES; kind <= TRACES; kind++) {
        for (int count = 10'000; count <= 1'000'000; count *= 10) {
            const timing t = time_calls(write_declarations, &(declarations){kind, count},
                                        (setup){.to = TO_DISCARD, .runs = SLOW_RUNS});
            printf("%7d %-24s %4.0f ns each", count, labels[kind], get_nanoseconds_each(t, count));
            end_row(t, 0);
        }
    }
}

static void dump_to_memory(const hprof_options *options) {
    hprof_writer *w = hprof_open_memory(options);
    write_ten_objects(w);
    free(close_or_exit(w).data);
}

static timing repeat_small_dump(const void *options) {
    const double start = get_seconds();
    for (size_t i = 0; i < SMALL_DUMP_COUNT; i++)
        dump_to_memory(options);
    return (timing){.seconds = get_seconds() - start};
}

void report_small_dump() {
    puts("\nTen objects to memory, from open to close");
    for (int check = 0; check < 2; check++) {
        const hprof_options options = {.check = check};
        const timing t = measure_best(repeat_small_dump, &options, RUNS);
        memory_use use = {};
        const hprof_options counted = add_memory_counter(options, &use);
        dump_to_memory(&counted);
        const double microseconds = get_nanoseconds_each(t, SMALL_DUMP_COUNT) / 1e3;
        printf("%-14s %.1f microseconds, %.0f KiB allocated; target 10 and 64%s",
               check ? "with check" : "plain", microseconds, (double)use.peak / 1024,
               format_verdict(microseconds < 10 && use.peak < 64 << 10));
        end_row(t, 0);
    }
}
