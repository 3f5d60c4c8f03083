/* Times each call with each kind of id and each option, to find those that leave the fast path. */
#include "calls.h"

#include <stdlib.h>

typedef enum { ADDRESS, NEW, FROM_NEW_ID, ABOVE_FIRST_ID, OVERLAPPING, ID_KIND_COUNT } id_kind;

static const char *const ID_LABELS[ID_KIND_COUNT] = {"Addresses", "HPROF_NEW", "From hprof_new_id",
                                                     "Above first_id", "Overlapping ids"};

enum { SHARED_OBJECT = 0x1000, OBJECTS_IN_A_HEAP_RUN = 500 };

typedef struct {
    const writing_call *call;
    id_kind ids;
    unsigned id_size;
    size_t count;
    Sample *samples;
} workload;

static bool has_own_ids(id_kind ids) { return ids != NEW && ids != FROM_NEW_ID; }

/* Objects 64 bytes apart are no smaller than readers show them. At 16 bytes apart each array
 * overlaps the next, so reference arrays need separator arrays. */
static hprof_id get_own_id(const workload *load, size_t i) {
    if (load->ids == ABOVE_FIRST_ID)
        return (load->id_size == 4 ? 0xE0000000 : 0xFFFF800000000000) + 64 * i;
    return 0x10000000 + (load->ids == OVERLAPPING ? 16 : 64) * i;
}

/* Each object refers to a shared one, and to the next one where that id is known beforehand. */
static workload create_workload(id_kind ids, const hprof_options *options, size_t count) {
    workload load = {.ids = ids, .count = count, .samples = allocate_zeroed(count, sizeof(Sample))};
    load.id_size = options->id_size == 4 || options->format == HPROF_ANDROID ? 4 : 8;
    for (size_t i = 0; i < count; i++) {
        const bool next_known = has_own_ids(ids) && i + 1 < count;
        load.samples[i] =
            (Sample){{next_known ? get_own_id(&load, i + 1) : SHARED_OBJECT, SHARED_OBJECT},
                     {(int32_t)i, 1, 2, 3}};
    }
    return load;
}

static void write_samples(const sample_dump *d, const workload *load,
                          const hprof_options *options) {
    for (size_t i = 0; i < load->count; i++) {
        if (options->format == HPROF_ANDROID)
            hprof_set_heap(d->w,
                           i / OBJECTS_IN_A_HEAP_RUN % 2 ? HPROF_HEAP_APP : HPROF_HEAP_ZYGOTE);
        /* The queue holds this object or nothing, so the walk needs only to drain it. */
        if (options->follow)
            hprof_next(d->w);
        const hprof_id id = load->ids == NEW           ? HPROF_NEW
                            : load->ids == FROM_NEW_ID ? hprof_new_id(d->w)
                                                       : get_own_id(load, i);
        load->call->write(d, id, &load->samples[i]);
    }
}

static void write_workload(hprof_writer *w, const void *input, const setup *s) {
    const workload *load = input;
    sample_dump d = {w, declare_sample(w), load->id_size};
    if (!load->call->is_node)
        hprof_begin_heap(w);
    hprof_root(w, hprof_array(w, SHARED_OBJECT, HPROF_INT8, nullptr, 0));
    if (s->workers)
        d.w = hprof_worker(w);
    write_samples(&d, load, &s->options);
    if (s->workers)
        close_or_exit(d.w);
}

/* Returns no time for a combination that the library rejects. Nodes always go to a path, because on
 * their way to a callback they would wait in a spool. */
static timing time_call(workload load, const writing_call *call, setup s) {
    if ((call->is_node && s.workers) || (call->needs_real_id && load.ids == NEW))
        return (timing){};
    if (call->is_node)
        s.to = TO_PATH;
    load.call = call;
    return time_calls(write_workload, &load, s);
}

void report_new_ids() {
    enum { OBJECTS = 2000000 };
    const setup s = {.runs = 1};
    const workload addresses = create_workload(ADDRESS, &s.options, OBJECTS);
    const workload new_ids = create_workload(NEW, &s.options, OBJECTS);
    print_ratio_heading("HPROF_NEW against addresses, to a path");
    for (const writing_call *call = CALLS; call < CALLS + CALL_COUNT; call++) {
        timing ours = {}, base = {};
        /* The two alternate, so that other load on the machine affects both alike. */
        for (int run = 0; run < RUNS; run++) {
            ours = select_faster(ours, time_call(new_ids, call, s));
            base = select_faster(base, time_call(addresses, call, s));
        }
        if (ours.seconds)
            print_ratio_row(call->name, OBJECTS, ours, base, 1.15);
    }
    free(addresses.samples);
    free(new_ids.samples);
}

static char arena[8 << 20];

static const struct {
    const char *label;
    setup setup;
} COLUMNS[] = {
    {"default", {}},
    {"4-byte", {.options.id_size = 4}},
    {"Android", {.options.format = HPROF_ANDROID}},
    {"blank", {.options.blank_arrays = true}},
    {"check", {.options.check = true}},
    {"follow", {.options.follow = true}},
    {"arena", {.options = {.arena = arena, .arena_size = sizeof arena}}},
    {"worker", {.workers = 1}},
};

constexpr size_t MATRIX_OBJECT_COUNT = 150'000;

/* A cell has no time where the library rejects the combination. */
typedef struct {
    timing cells[CALL_COUNT][COUNT_OF(COLUMNS)];
} matrix;

static matrix measure_matrix(id_kind ids) {
    matrix m;
    for (size_t column = 0; column < COUNT_OF(COLUMNS); column++) {
        setup s = COLUMNS[column].setup;
        s.to = TO_DISCARD;
        const workload load = create_workload(ids, &s.options, MATRIX_OBJECT_COUNT);
        for (size_t row = 0; row < CALL_COUNT; row++)
            m.cells[row][column] = time_call(load, &CALLS[row], s);
        free(load.samples);
    }
    return m;
}

static void print_baseline_ratios(const timing cells[COUNT_OF(COLUMNS)]) {
    if (!cells[0].baseline_seconds)
        return;
    printf(" | times the baseline:");
    for (size_t column = 0; column < COUNT_OF(COLUMNS); column++) {
        if (cells[column].seconds)
            printf(" %4.2f", cells[column].baseline_seconds / cells[column].seconds);
        else
            printf(" %4s", "-");
    }
}

static void print_matrix(id_kind ids, const matrix *m, const matrix *addresses) {
    printf("\n%-18s", ID_LABELS[ids]);
    for (size_t column = 0; column < COUNT_OF(COLUMNS); column++)
        printf(" %7s ", COLUMNS[column].label);
    for (size_t row = 0; row < CALL_COUNT; row++) {
        printf("\n%-18s", CALLS[row].name);
        for (size_t column = 0; column < COUNT_OF(COLUMNS); column++) {
            const timing cell = m->cells[row][column];
            const timing base = addresses->cells[row][ids == ADDRESS ? 0 : column];
            if (cell.seconds)
                printf(" %7.1f%c", get_nanoseconds_each(cell, MATRIX_OBJECT_COUNT),
                       cell.seconds > 1.5 * base.seconds ? '*' : ' ');
            else
                printf(" %7s ", "-");
        }
        print_baseline_ratios(m->cells[row]);
    }
    putchar('\n');
}

void report_cliffs() {
    puts(
        "\nEach call, id and option, in ns an object to a callback that discards.\n"
        "A star marks over 1.5 times the default in the first table, and over 1.5 times the first\n"
        "table's cell in the others. A dash marks what the library rejects.");
    const matrix addresses = measure_matrix(ADDRESS);
    print_matrix(ADDRESS, &addresses, &addresses);
    for (id_kind ids = NEW; ids < ID_KIND_COUNT; ids++) {
        const matrix m = measure_matrix(ids);
        print_matrix(ids, &m, &addresses);
    }
}
