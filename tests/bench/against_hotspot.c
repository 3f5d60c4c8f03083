/* The sections that time our dump and HotSpot's of the same heap. */
#include "bench.h"

static timing compare_heap_with_setup(const char *label, heap h, setup s, double target) {
    const timing ours = time_dump(&h, s);
    print_row(label, &h, ours, time_hotspot_cached(&h), target);
    free_heap(&h);
    return ours;
}

static timing compare_heap(const char *label, heap h, double target) {
    return compare_heap_with_setup(label, h, (setup){}, target);
}

/* Bytes need no conversion, so their target is set by a plain write of as many. */
static void compare_bytes(const char *label, heap_kind kind, double target_percent) {
    const timing ours = compare_heap(label, create_default_heap(kind), 0);
    const timing limit = time_plain_write((size_t)ours.bytes);
    const double percent = 100 * limit.seconds / ours.seconds;
    printf("  That is %.0f%% of a plain write's %.0f MB/s", percent,
           get_megabytes_per_second(limit));
    if (target_percent)
        printf("; target %g%%%s", target_percent, format_verdict(percent >= target_percent));
    putchar('\n');
}

void report_heaps() {
    print_heading("To a path, on one thread");
    compare_heap("Instances of 4 fields", create_default_heap(SMALL_INSTANCES), 6);
    compare_heap("10 million of those", create_heap(SMALL_INSTANCES, 10000000), 6);
    compare_heap("Instances of 14 mixed fields", create_default_heap(WIDE_INSTANCES), 6);
    compare_heap("Strings of 30 characters", create_default_heap(ASCII_STRINGS), 3.5);
    compare_heap("Arrays of 0 to 15 ints", create_default_heap(SHORT_ARRAYS), 3);
    compare_heap("Large reference arrays", create_default_heap(REFERENCE_ARRAYS), 3);
    compare_heap("Large int arrays", create_default_heap(INT_ARRAYS), 3);
    compare_bytes("Large byte arrays", BYTE_ARRAYS, 95);
    compare_bytes("One byte array of 128 MiB", HUGE_ARRAY, 0);
}

/* HotSpot takes seconds for each dump of this heap, so both sides have fewer runs. */
static void compare_many_classes() {
    heap h = create_default_heap(MANY_CLASSES);
    const timing ours = time_dump(&h, (setup){.runs = SLOW_RUNS});
    print_row("100,000 classes in random order", &h, ours,
              time_hotspot(&h, (peer_setup){.runs = SLOW_RUNS}), 1);
    free_heap(&h);
}

void report_hard_heaps() {
    print_heading("Harder heaps");
    compare_heap("Strings of 30 Japanese characters", create_default_heap(JAPANESE_STRINGS), 3);
    compare_heap("Arrays of 0 to 15 ints, in 64-byte slots", create_default_heap(SLOTTED_ARRAYS),
                 3);
    compare_many_classes();
    compare_heap("Mixed, walked in random order", create_default_heap(MIXED), 0);
}

static void report_variants(const char *title, heap_kind kind, const variant *variants,
                            size_t count) {
    heap h = create_default_heap(kind);
    const timing hotspot = time_hotspot_cached(&h);
    print_heading(title);
    for (size_t i = 0; i < count; i++)
        print_row(variants[i].label, &h, time_dump(&h, variants[i].setup), hotspot,
                  variants[i].target);
    free_heap(&h);
}

void report_write_methods() {
    static char arena[64 << 10];
    static const variant methods[] = {
        {"From a struct", {}, 6},
        {"As a block", {.method = AS_BLOCK}, 2},
        {"Incrementally", {.method = INCREMENTAL}, 3},
        {"As a raw sub-record", {.method = AS_RAW_RECORD}, 3},
        {"By name", {.method = BY_NAME}, 3},
        {"By name, without hprof_begin_heap", {.method = BY_NAME, .without_begin_heap = true}, 2},
        {"4-byte ids", {.options.id_size = 4}, 2},
        {"Android format", {.options.format = HPROF_ANDROID}, 2},
        {"Spooled, to a FILE", {.to = TO_FILE, .without_begin_heap = true}, 2},
        {"With check", {.options.check = true}, 1},
        {"With an arena of 64 KiB", {.options = {.arena = arena, .arena_size = sizeof arena}}, 1},
    };
    report_variants("Instances of 4 fields", SMALL_INSTANCES, methods, COUNT_OF(methods));
    report_variants("Instances of 14 mixed fields", WIDE_INSTANCES, methods, COUNT_OF(methods));
}

void report_options() {
    static const variant options[] = {
        {"Defaults", {}, 0},
        {"4-byte ids", {.options.id_size = 4}, 0},
        {"Android format", {.options.format = HPROF_ANDROID}, 0},
        {"With blank_arrays", {.options.blank_arrays = true}, 0},
        {"With check", {.options.check = true}, 0},
        {"Without hprof_begin_heap", {.without_begin_heap = true}, 0},
    };
    report_variants("Strings of 30 characters", ASCII_STRINGS, options, COUNT_OF(options));
    report_variants("Arrays of 0 to 15 ints", SHORT_ARRAYS, options, COUNT_OF(options));
    report_variants("Large reference arrays", REFERENCE_ARRAYS, options, COUNT_OF(options));
    report_variants("Mixed, walked in random order", MIXED, options, COUNT_OF(options));
}

static setup make_node_setup(hprof_options options) {
    return (setup){.method = AS_NODE, .options = options, .without_begin_heap = true};
}

void report_nodes() {
    const setup nodes = make_node_setup((hprof_options){});
    print_heading("Nodes, to a path");
    compare_heap_with_setup("4 named values", create_default_heap(SMALL_INSTANCES), nodes, 3);
    compare_heap_with_setup("14 named values", create_default_heap(WIDE_INSTANCES), nodes, 3);
}

static double measure_node_memory(const heap *h, hprof_options options) {
    return measure_memory(write_heap, h, make_node_setup(options)).peak_memory;
}

/* `check` keeps the same table of ids as `follow`, so the difference between them is the queue. */
static void compare_following(const char *label, heap_kind kind) {
    heap h = create_malloc_heap(kind);
    const timing ours = time_dump(&h, make_node_setup((hprof_options){.follow = true}));
    print_row(label, &h, ours, time_hotspot_cached(&h), 2);
    const double plain = measure_node_memory(&h, (hprof_options){});
    const double checked = measure_node_memory(&h, (hprof_options){.check = true});
    const double followed = measure_node_memory(&h, (hprof_options){.follow = true});
    printf("  Bytes an object: %.1f for the ids (target about 4) and %.1f for the queue\n",
           (checked - plain) / (double)h.count, (followed - checked) / (double)h.count);
    free_heap(&h);
}

void report_follow() {
    print_heading("Nodes with follow, on a heap from malloc");
    compare_following("A linked list, 4 named values", SMALL_INSTANCES);
    compare_following("A linked list, 14 named values", WIDE_INSTANCES);
    compare_following("A random graph, 4 values with 2 references", SMALL_GRAPH);
    compare_following("A random graph, 14 values with 4 references", WIDE_GRAPH);
}

void report_workers() {
    print_heading("Two workers, against jcmd -parallel=2");
    for (heap_kind kind = SMALL_INSTANCES; kind <= WIDE_INSTANCES; kind++) {
        heap h = create_default_heap(kind);
        const timing ours = time_dump(&h, (setup){.workers = 2});
        print_row(kind == SMALL_INSTANCES ? "Instances of 4 fields"
                                          : "Instances of 14 mixed fields",
                  &h, ours, time_hotspot(&h, (peer_setup){.jcmd_option = "-parallel=2"}), 5);
        free_heap(&h);
    }
}

/* Compression is bound by the processor, so its time varies little between runs. */
constexpr int GZIP_RUNS = 2;

static void compare_gzip(const heap *h, timing ours, bool one_core) {
    const timing theirs = time_hotspot(h, (peer_setup){"-gz=1", one_core, GZIP_RUNS});
    if (!theirs.seconds)
        return;
    const double times = theirs.seconds / ours.seconds;
    printf("  HotSpot on %-17s %5.1f MB in %4.0f ms: %.1f times",
           one_core ? "one core" : "all cores", theirs.bytes / 1e6, theirs.seconds * 1e3, times);
    if (one_core)
        printf("; target 5, and no larger%s",
               format_verdict(times >= 5 && ours.bytes <= theirs.bytes));
    putchar('\n');
}

void report_gzip() {
    static const struct {
        const char *label;
        heap_kind kind;
    } heaps[] = {{"Instances of 4 fields", SMALL_INSTANCES},
                 {"Instances of 14 mixed fields", WIDE_INSTANCES},
                 {"Strings of 30 characters", ASCII_STRINGS}};
    puts("\nCompressed by examples/gzip_output.c, against jcmd -gz=1");
#ifndef HAS_ISAL
    puts("Not measured: it needs libisal-dev.");
    return;
#endif
    for (size_t i = 0; i < COUNT_OF(heaps); i++) {
        heap h = create_default_heap(heaps[i].kind);
        const timing ours = time_dump(&h, (setup){.to = TO_GZIP, .runs = GZIP_RUNS});
        printf("%-30s %5.1f MB in %4.0f ms", heaps[i].label, ours.bytes / 1e6, ours.seconds * 1e3);
        end_row(ours, 0);
        compare_gzip(&h, ours, true);
        compare_gzip(&h, ours, false);
        free_heap(&h);
    }
}
