/* Times two passes to a callback that discards, against each kind of single pass.
 *
 * A single pass to that callback is spooled, which adds a temporary file's time, unless
 * hprof_begin_heap precedes the objects. Nodes cannot follow that call, so their strictest
 * comparison is with the second pass alone, which streams them without any file. */
#include "dynamic_heap.h"

#if HAS_0_3_INTERFACE

typedef struct {
    const char *title;
    dump_fn *dump;
    const void *input;
    size_t count;
    setup setup;
    bool allows_begin_heap;
} walker;

typedef struct {
    const char *label;
    output to;
    pass_mode passes;
    bool calls_begin_heap;
} pass_variant;

static const pass_variant VARIANTS[] = {
    {"Two passes", TO_DISCARD, TIME_ALL_PASSES, false},
    {"One pass, spooled", TO_DISCARD, NO_PASS_LOOP, false},
    {"One pass, to a path", TO_PATH, NO_PASS_LOOP, false},
    {"The second pass alone", TO_DISCARD, TIME_LAST_PASS, false},
    {"One pass after hprof_begin_heap, unspooled", TO_DISCARD, NO_PASS_LOOP, true},
};

static setup make_setup(const walker *k, const pass_variant *v) {
    setup s = k->setup;
    s.to = v->to;
    s.passes = v->passes;
    s.without_begin_heap = !v->calls_begin_heap;
    s.runs = 1;
    return s;
}

static void print_comparison(const walker *k, const pass_variant *v, timing one, timing two) {
    const double time_ratio = two.seconds / one.seconds;
    printf(" | two passes take %.2f times as long; target 2%s", time_ratio,
           format_verdict(time_ratio <= 2));
    if (v->passes != NO_PASS_LOOP)
        return;
    const double peak = measure_memory(k->dump, k->input, make_setup(k, v)).peak_memory;
    printf(" | and %.2f times its %.1f MiB; target 1.1%s", two.peak_memory / peak, peak / MIB,
           format_verdict(two.peak_memory <= 1.1 * peak));
}

/* The variants alternate, so that other load on the machine affects all alike. */
static void compare_passes(const walker *k) {
    const size_t variant_count = COUNT_OF(VARIANTS) - !k->allows_begin_heap;
    timing best[COUNT_OF(VARIANTS)] = {};
    for (int run = 0; run < SLOW_RUNS; run++)
        for (size_t i = 0; i < variant_count; i++)
            best[i] =
                select_faster(best[i], time_calls(k->dump, k->input, make_setup(k, &VARIANTS[i])));
    best[0].peak_memory =
        measure_memory(k->dump, k->input, make_setup(k, &VARIANTS[0])).peak_memory;

    print_time_heading(k->title);
    putchar('\n');
    for (size_t i = 0; i < variant_count; i++) {
        print_time(VARIANTS[i].label, k->count, best[i]);
        if (i == 0)
            print_memory(best[0], 0);
        else
            print_comparison(k, &VARIANTS[i], best[i], best[0]);
        end_row(best[i], 0);
    }
}

static void compare_on_heap(const char *title, heap h, setup s) {
    compare_passes(&(walker){title, write_heap, &h, h.count, s, s.method != AS_NODE});
    free_heap(&h);
}

void report_passes() {
    const setup following = {.method = AS_NODE, .options.follow = true};
    compare_on_heap("Structs of 4 fields", create_default_heap(SMALL_INSTANCES), (setup){});
    compare_on_heap("Structs of 100,000 classes", create_heap(MANY_CLASSES, 200'000), (setup){});
    compare_on_heap("Nodes of 4 values", create_default_heap(SMALL_INSTANCES),
                    (setup){.method = AS_NODE});
    compare_on_heap("Nodes with follow, in a list", create_malloc_heap(SMALL_INSTANCES), following);

    dynamic_heap *h = create_dynamic_heap(ALLOCATION_ORDER);
    compare_passes(&(walker){"The dynamic heap with follow", write_dynamic_heap, h, h->object_count,
                             following, false});
    free_dynamic_heap(h);
}

#endif
