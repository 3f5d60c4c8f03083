/* The benchmark's shared parts. docs/performance.md has the method and the figures. */
#ifndef BENCH_H
#define BENCH_H

#include "hprof_writer.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

/* The program is also built against a baseline, whose interface may be that of version 0.2. */
#define HAS_0_3_INTERFACE (HPROF_VERSION_MAJOR > 0 || HPROF_VERSION_MINOR >= 3)

constexpr double MIB = 1 << 20;

/* ---- heaps.c: the heaps, which Peer.java builds too ---------------------------------------- */

typedef struct Small {
    struct Small *next, *other;
    int64_t key;
    int32_t weight;
} Small;

typedef enum {
    SMALL_INSTANCES,
    WIDE_INSTANCES,
    ASCII_STRINGS,
    JAPANESE_STRINGS,
    SHORT_ARRAYS,
    REFERENCE_ARRAYS,
    INT_ARRAYS,
    BYTE_ARRAYS,
    MANY_CLASSES,
    MIXED,
    SLOTTED_ARRAYS, /* In Java these are the same as SHORT_ARRAYS. */
    HUGE_ARRAY,
    SMALL_GRAPH, /* The two graphs are only for create_malloc_heap. */
    WIDE_GRAPH,
    LATE_CLASSES, /* Peer.java does not build this heap or the next. */
    HUGE_ARRAY_THEN_SMALL
} heap_kind;

typedef struct {
    heap_kind kind;
    size_t count;
    char *memory; /* The mapping that holds the heap, or nullptr if the objects are from malloc. */
    void *first;  /* In a mapping, the objects lie side by side from here. */
    void **items; /* Each object, in the order of the walk; nullptr for a list in a mapping. */
    void *root;   /* For a list or a graph, the object that leads to all the others. */
    uint32_t *class_of, class_count; /* For MANY_CLASSES and LATE_CLASSES. */
    void *leading_array;             /* For HUGE_ARRAY_THEN_SMALL. */
} heap;

/* Returns the number of objects that make about 250 MB of dump. */
size_t get_default_count(heap_kind kind);

/* Only one heap of these two calls can exist at a time. */
heap create_heap(heap_kind kind, size_t count);
heap create_default_heap(heap_kind kind);

/* Builds a list of instances or a graph, with one call of malloc for each object. */
heap create_malloc_heap(heap_kind kind);
void free_heap(heap *h);

/* ---- walks.c: the walkers of those heaps --------------------------------------------------- */

typedef enum {
    FROM_STRUCT,
    BY_NAME,
    INCREMENTAL,
    AS_BLOCK,
    AS_RAW_RECORD,
    AS_NODE,
    DECLARING_CLASSES /* From a struct, and each class is declared when the walk first meets it. */
} write_method;

typedef struct {
    hprof_id small, wide;
} heap_classes;

hprof_id declare_small(hprof_writer *w, const char *name, hprof_id id);
heap_classes declare_classes(hprof_writer *w, const heap *h, write_method method);

/* Writes the objects from `first` to `end`. */
void write_objects(hprof_writer *w, const heap *h, heap_classes classes, write_method method,
                   size_t first, size_t end);

/* Writes a heap from malloc as nodes, in the order that hprof_next gives. */
void follow_references(hprof_writer *w, const heap *h);

/* The smallest useful dump, which is timed SMALL_DUMP_COUNT times in a row. */
void write_ten_objects(hprof_writer *w);
constexpr size_t SMALL_DUMP_COUNT = 10'000;

/* ---- timing.c ------------------------------------------------------------------------------ */

typedef enum {
    TO_PATH,
    TO_FILE,
    TO_CALLBACK,
    TO_MEMORY,
    TO_DISCARD, /* A callback that discards the bytes. */
    TO_GZIP,
    TO_DESCRIPTOR,
    TO_PIPE /* A descriptor of a pipe that another process drains. */
} output;

typedef enum {
    NO_PASS_LOOP,
    TIME_ALL_PASSES, /* The walker runs in the loop of hprof_start_pass. */
    TIME_LAST_PASS   /* The same, but the timer restarts with each pass. */
} pass_mode;

typedef struct {
    write_method method;
    output to;
    pass_mode passes;
    hprof_options options;
    bool without_begin_heap; /* Nodes need this. */
    bool counts_memory;      /* Replaces the allocator with one that records the peak. */
    unsigned workers;
    int runs; /* The default is RUNS. */
} setup;

typedef struct {
    double seconds; /* 0 if it could not be measured. */
    double bytes;
    double peak_memory;                            /* 0 without counts_memory. */
    double baseline_seconds, baseline_peak_memory; /* 0 without a baseline. */
} timing;

constexpr int RUNS = 5;
constexpr int SLOW_RUNS = 3;

extern const char *dump_path;

double get_seconds();
[[noreturn]] void exit_with_error(const char *subject, const char *cause);
void *allocate_zeroed(size_t count, size_t size); /* Exits if there is no memory. */
hprof_result close_or_exit(hprof_writer *w);
int discard_bytes(void *context, const void *bytes, size_t size);
timing select_faster(timing a, timing b);
double get_megabytes_per_second(timing t);
double get_nanoseconds_each(timing t, size_t count);

/* Returns the best of `runs` calls of run(input). Each alternates with the baseline's. */
timing measure_best(timing (*run)(const void *input), const void *input, int runs);

/* Makes all the calls between opening a dump and closing it, or those of one pass. */
typedef void dump_fn(hprof_writer *w, const void *input, const setup *s);

/* The dump_fn for a `heap`. */
void write_heap(hprof_writer *w, const void *input, const setup *s);

/* Each is the best of several runs, from opening the output to closing it. */
timing time_calls(dump_fn *dump, const void *input, setup s);
timing time_dump(const heap *h, setup s);
timing time_plain_write(size_t bytes);

/* Dumps once, with counts_memory. */
timing measure_memory(dump_fn *dump, const void *input, setup s);

typedef struct {
    size_t current, peak;
} memory_use;

/* Returns the options with an allocator that keeps `use` up to date. */
hprof_options add_memory_counter(hprof_options options, memory_use *use);

/* ---- baseline.c: this program, built against another copy of the library ------------------- */

/* In the main process: starts the baseline's program, and later waits for it to exit. */
void start_baseline(const char *program);
void stop_baseline();

/* Has the baseline run this section too, if its library has the calls that the section needs. */
void begin_baseline_section(const char *name);

bool is_baseline_version(const char *version);

/* In the baseline's process: runs the sections that the main process names, until that exits. */
typedef void report_fn();
void serve_sections(report_fn *(*find_section)(const char *name));

/* In both: returns run(input), with the figures of the baseline's same run. Only one of the two
 * processes runs at a time, so a section must make the same sequence of these calls in both. */
timing run_side_by_side(timing (*run)(const void *input), const void *input);

/* ---- hotspot.c ----------------------------------------------------------------------------- */

/* `classes` is the directory of Peer.class, or "" if there is none. `patterns` are glob patterns
 * for `java`, separated by spaces. */
void use_jdks(const char *classes, const char *patterns);

typedef struct {
    const char *jcmd_option; /* Without one, the dump is taken through the MXBean. */
    bool one_core;           /* JDK 17 compresses on all that it has. */
    int runs;                /* The default is RUNS. */
} peer_setup;

/* Returns the fastest JDK's best time for the same heap. */
timing time_hotspot(const heap *h, peer_setup peer);

/* Does the same with the default setup, and measures each heap only once in a run. */
timing time_hotspot_cached(const heap *h);

/* ---- report.c: the tables. A target of 0 means that there is none -------------------------- */

typedef struct {
    const char *label;
    setup setup;
    double target;
} variant;

const char *format_verdict(bool is_met);

/* Appends the speed in times the baseline's, if there is one, and ends the line. The target is a
 * minimum, and applies to a baseline of version 0.2.0. */
void end_row(timing ours, double baseline_target);

/* Appends the peak memory, with the baseline's. The target is a maximum in MiB. */
void print_memory(timing ours, double target);

/* The columns of size and time alone. The caller ends the line. */
void print_time_heading(const char *title);
void print_time(const char *label, size_t count, timing ours);

/* The target is a minimum speed, in times HotSpot's. It has to be met both by time and by bytes a
 * second, so a larger dump gains nothing. */
void print_heading(const char *title);
void print_row(const char *label, const heap *h, timing ours, timing hotspot, double target);

/* The target is a maximum time, in times the time of `base`. */
void print_ratio_heading(const char *title);
void print_ratio_row(const char *label, size_t count, timing ours, timing base, double target);

/* ---- The sections of the report ------------------------------------------------------------ */

/* Prints each variant's time, in times that of the same heap to a path after hprof_begin_heap. */
void compare_with_streamed(const char *title, heap_kind kind, const variant *variants,
                           size_t count);

report_fn report_heaps, report_hard_heaps, report_write_methods, report_options, report_nodes,
    report_follow, report_workers, report_gzip, report_outputs, report_new_ids, report_cliffs,
    report_shapes, report_shape_mix, report_dynamic_heap, report_huge_list, report_text,
    report_node_growth, report_growth, report_declaring, report_small_dump, report_check;

/* These need the interface of version 0.3. */
report_fn report_fork, report_passes, report_entries, report_sizes, report_has_object,
    report_descriptors;

#endif
