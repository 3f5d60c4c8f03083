/* Times hprof_add_entry against hprof_add_named with the same keys. */
#include "bench.h"

#include <stdlib.h>

#if HAS_0_3_INTERFACE

constexpr size_t VALUE_COUNT = 2'000'000;

typedef struct {
    const char *label;
    size_t key_count, key_length; /* Of each node, and of each key. */
    bool has_unique_keys;         /* No two nodes share a key. */
    bool has_nul;                 /* Each key of hprof_add_entry contains a NUL. */
    bool blank_arrays;
} entry_case;

typedef struct {
    const entry_case *variant;
    char *keys; /* Each has key_length bytes and a terminating NUL. */
    bool uses_entries;
} entry_workload;

/* A key is letters, and then its index in seven digits. */
static char *create_keys(const entry_case *c, bool has_nul) {
    const size_t count = c->has_unique_keys ? VALUE_COUNT : c->key_count;
    char *keys = allocate_zeroed(count, c->key_length + 1);
    for (size_t i = 0; i < count; i++) {
        char *key = keys + i * (c->key_length + 1);
        memset(key, 'k', c->key_length);
        for (size_t digit = 1, rest = i; digit <= 7; digit++, rest /= 10)
            key[c->key_length - digit] = (char)('0' + rest % 10);
        if (has_nul)
            key[0] = '\0';
    }
    return keys;
}

static void write_nodes(hprof_writer *w, const void *input, const setup *) {
    const entry_workload *load = input;
    const entry_case c = *load->variant;
    for (size_t first = 0; first < VALUE_COUNT; first += c.key_count) {
        const hprof_id id =
            hprof_begin_node(w, 0x10000000 + 64 * first, "map", 32 + 16 * c.key_count);
        const char *key = load->keys + (c.has_unique_keys ? first * (c.key_length + 1) : 0);
        for (size_t k = 0; k < c.key_count; k++, key += c.key_length + 1) {
            if (load->uses_entries)
                hprof_add_entry(w, key, c.key_length, hprof_ref(id));
            else
                hprof_add_named(w, key, hprof_ref(id));
        }
        hprof_end(w);
    }
}

static timing time_keys(const entry_case *c, bool uses_entries) {
    const entry_workload load = {c, create_keys(c, uses_entries && c->has_nul), uses_entries};
    const timing t = time_calls(
        write_nodes, &load, (setup){.options.blank_arrays = c->blank_arrays, .runs = SLOW_RUNS});
    free(load.keys);
    return t;
}

void report_entries() {
    static const entry_case cases[] = {
        {.label = "1 key of 8 bytes", .key_count = 1, .key_length = 8},
        {.label = "4 keys of 8 bytes", .key_count = 4, .key_length = 8},
        {.label = "4 keys of 36 bytes", .key_count = 4, .key_length = 36},
        {.label = "4 keys of 250 bytes", .key_count = 4, .key_length = 250},
        {.label = "4 keys of 2,000 bytes, truncated", .key_count = 4, .key_length = 2000},
        {.label = "4 keys of 8 bytes, each with a NUL",
         .key_count = 4,
         .key_length = 8,
         .has_nul = true},
        {.label = "4 keys of 8 bytes, with blank_arrays",
         .key_count = 4,
         .key_length = 8,
         .blank_arrays = true},
        {.label = "1,000 keys of 8 bytes", .key_count = 1000, .key_length = 8},
        {.label = "1,000 keys of 8 bytes, with blank_arrays",
         .key_count = 1000,
         .key_length = 8,
         .blank_arrays = true},
        {.label = "4 unique keys of 36 bytes",
         .key_count = 4,
         .key_length = 36,
         .has_unique_keys = true},
        {.label = "1 million unique keys of 36 bytes",
         .key_count = 1'000'000,
         .key_length = 36,
         .has_unique_keys = true},
    };
    print_ratio_heading("Each hprof_add_entry, against hprof_add_named");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const timing entries = time_keys(&cases[i], true);
        const timing named = time_keys(&cases[i], false);
        print_ratio_row(cases[i].label, VALUE_COUNT, entries, named, 0);
    }
}

#endif
