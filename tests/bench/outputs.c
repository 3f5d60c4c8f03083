/* Times each output, with and without hprof_begin_heap. The ratios are to the streamed time: that
 * of the same heap, written to a path after hprof_begin_heap. */
#include "bench.h"

void compare_with_streamed(const char *title, heap_kind kind, const variant *variants,
                           size_t count) {
    heap h = create_default_heap(kind);
    const timing streamed = time_dump(&h, (setup){});
    print_ratio_heading(title);
    print_ratio_row("Streamed, to a path", h.count, streamed, streamed, 0);
    for (size_t i = 0; i < count; i++)
        print_ratio_row(variants[i].label, h.count, time_dump(&h, variants[i].setup), streamed,
                        variants[i].target);
    free_heap(&h);
}

void report_outputs() {
    static char arena[8 << 20];
    static const variant outputs[] = {
        {"To memory", {.to = TO_MEMORY}, 1.2},
        {"To a FILE", {.to = TO_FILE}, 1.3},
        {"To a callback that calls write", {.to = TO_CALLBACK}, 0},
        {"To a callback that discards", {.to = TO_DISCARD}, 0},
        {"Without hprof_begin_heap, to a path", {.without_begin_heap = true}, 1.1},
        {"The same with an arena of 8 MiB",
         {.without_begin_heap = true, .options = {.arena = arena, .arena_size = sizeof arena}},
         1.1},
        {"Without hprof_begin_heap, to memory", {.without_begin_heap = true, .to = TO_MEMORY}, 1.2},
        {"Spooled, to a FILE", {.without_begin_heap = true, .to = TO_FILE}, 0},
        {"Spooled, to a callback that calls write",
         {.without_begin_heap = true, .to = TO_CALLBACK},
         0},
    };
    static const variant late_classes[] = {
        {"Without hprof_begin_heap, classes first", {.without_begin_heap = true}, 1.1},
        {"Each class declared when it is first met",
         {.without_begin_heap = true, .method = DECLARING_CLASSES},
         1.1},
    };
    static const variant huge_first[] = {
        {"Without hprof_begin_heap, to a path", {.without_begin_heap = true}, 1.1},
        {"Without hprof_begin_heap, to memory", {.without_begin_heap = true, .to = TO_MEMORY}, 1.2},
    };
    compare_with_streamed("Instances of 4 fields", SMALL_INSTANCES, outputs, COUNT_OF(outputs));
    compare_with_streamed("Instances of 14 mixed fields", WIDE_INSTANCES, outputs,
                          COUNT_OF(outputs));
    compare_with_streamed("Instances of 5,000 classes", LATE_CLASSES, late_classes,
                          COUNT_OF(late_classes));
    compare_with_streamed("An array of 128 MiB, then instances", HUGE_ARRAY_THEN_SMALL, huge_first,
                          COUNT_OF(huge_first));
}
