/* Times declared sizes, from a few bytes to 100 GB, and hprof_add_size. */
#include "bench.h"
#include "tests/support/random.h"

#include <stdlib.h>

#if HAS_0_3_INTERFACE

constexpr size_t OBJECT_COUNT = 500'000;

static hprof_id get_object_id(size_t index) { return 0x10000000 + (hprof_id)index * 4096; }

typedef struct {
    const char *label;
    void (*write)(hprof_writer *w, hprof_id id, size_t size);
} sized_call;

typedef struct {
    const sized_call *call;
    const size_t *sizes;
    size_t count;
} sized_workload;

static void write_node(hprof_writer *w, hprof_id id, size_t size) {
    hprof_begin_node(w, id, "Buffer", size);
    hprof_add_named(w, "owner", hprof_ref(id));
    hprof_add_named(w, "length", hprof_int64(1));
    hprof_end(w);
}

static void write_block(hprof_writer *w, hprof_id id, size_t size) {
    hprof_block(w, id, 0, size, (const hprof_id[]){id, id}, 2);
}

static void write_text(hprof_writer *w, hprof_id id, size_t size) {
    hprof_text(w, id, HPROF_UTF8, "sixteen letters.", 16, size);
}

static void write_sized_objects(hprof_writer *w, const void *input, const setup *) {
    const sized_workload *load = input;
    for (size_t i = 0; i < load->count; i++)
        load->call->write(w, get_object_id(i), load->sizes[i]);
}

typedef struct {
    const char *label;
    size_t min_size, size_range;
} size_case;

static void report_declared_sizes(const sized_call *call) {
    static const size_case cases[] = {
        {"64 bytes", 64, 1},
        {"1,000 bytes", 1000, 1},
        {"1 MB", 1'000'000, 1},
        {"100 GB", 100'000'000'000, 1},
        {"Random, up to 4 KB", 64, 4000},
        {"Random, up to 1 MB", 64, 1'000'000},
        {"Random, up to 100 GB", 64, 100'000'000'000},
    };
    size_t *sizes = allocate_zeroed(OBJECT_COUNT, sizeof *sizes);
    print_time_heading(call->label);
    putchar('\n');
    for (const size_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        rng random = {1};
        for (size_t i = 0; i < OBJECT_COUNT; i++)
            sizes[i] = c->min_size + random_below(&random, c->size_range);
        const size_t count =
            c->min_size + c->size_range > 1'000'000'000 ? OBJECT_COUNT / 20 : OBJECT_COUNT;
        const timing t = time_calls(write_sized_objects, &(sized_workload){call, sizes, count},
                                    (setup){.runs = SLOW_RUNS});
        print_time(c->label, count, t);
        printf(" | %6.0f bytes each", t.bytes / (double)count);
        end_row(t, 0);
    }
    free(sizes);
}

typedef struct {
    size_t slot_count; /* Of each node. */
    bool adds_size;    /* One hprof_add_size for each slot, in place of a size at the start. */
} slot_workload;

constexpr size_t SLOT_COUNT = 4'000'000;

static void write_slots(hprof_writer *w, const void *input, const setup *) {
    const slot_workload load = *(const slot_workload *)input;
    for (size_t i = 0; i < SLOT_COUNT / load.slot_count; i++) {
        const hprof_id id = hprof_begin_node(w, get_object_id(i), "list",
                                             32 + (load.adds_size ? 0 : 16 * load.slot_count));
        for (size_t k = 0; k < load.slot_count; k++) {
            hprof_add(w, hprof_ref(id));
            if (load.adds_size)
                hprof_add_size(w, 16);
        }
        hprof_end(w);
    }
}

static void report_added_sizes() {
    static const size_t slot_counts[] = {4, 100, 2'000'000};
    const setup s = {.runs = SLOW_RUNS};
    print_ratio_heading("hprof_add_size for each slot, against one size");
    for (size_t i = 0; i < COUNT_OF(slot_counts); i++) {
        char label[48];
        snprintf(label, sizeof label, "Nodes of %zu elements", slot_counts[i]);
        const timing added = time_calls(write_slots, &(slot_workload){slot_counts[i], true}, s);
        const timing declared = time_calls(write_slots, &(slot_workload){slot_counts[i], false}, s);
        print_ratio_row(label, SLOT_COUNT, added, declared, 0);
    }
}

void report_sizes() {
    report_declared_sizes(&(sized_call){"The size of a node of 2 values, to a path", write_node});
    report_declared_sizes(&(sized_call){"The size of a block of 2 references", write_block});
    report_declared_sizes(&(sized_call){"The size of a text of 16 characters", write_text});
    report_added_sizes();
}

#endif
