/* Times nodes whose shapes are many, wide, long or unique. They go to a path. */
#include "bench.h"
#include "tests/support/random.h"

#include <stdlib.h>

typedef struct {
    const char *label;
    size_t nodes;
    size_t class_names, key_sets; /* The larger of these two is the number of shapes. */
    size_t keys, elements;        /* Of each node. */
    bool elements_at_once;
} shape_case;

typedef char name[24];

typedef struct {
    const shape_case *c;
    name *class_names, *key_names;
    const char **keys; /* Each set's keys in turn. They point into key_names. */
    uint32_t *shape_of;
    hprof_id *elements;
} shaped_heap;

static hprof_id get_node_id(size_t i) { return 0x10000000 + (hprof_id)i * 0x1000; }

/* Returns whether no two nodes share a key or a class name. */
static bool has_unique_names(const shape_case *c) {
    return c->nodes > 1 && (c->key_sets == c->nodes || c->class_names == c->nodes);
}

static name *create_names(const char *stem, size_t count) {
    name *names = allocate_zeroed(count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        snprintf(names[i], sizeof names[i], "%s%u", stem, (unsigned)i);
    return names;
}

/* Unique keys all differ. Other sets share a vocabulary, as a program's records do: there are ten
 * choices for each position, and the decimal digits of the set's number pick among them. */
static void create_keys(shaped_heap *h) {
    const shape_case *c = h->c;
    const bool is_unique = c->key_sets == c->nodes;
    h->key_names = create_names("key", c->keys * (is_unique ? c->key_sets : 10));
    h->keys = allocate_zeroed(c->key_sets * c->keys, sizeof *h->keys);
    for (size_t set = 0, at = 0; set < c->key_sets; set++)
        for (size_t k = 0, digits = set; k < c->keys; k++, at++, digits /= 10)
            h->keys[at] = h->key_names[is_unique ? at : 10 * k + digits % 10];
}

static shaped_heap create_shaped_heap(const shape_case *c) {
    const size_t shapes = c->class_names > c->key_sets ? c->class_names : c->key_sets;
    shaped_heap h = {.c = c, .class_names = create_names("Type", c->class_names)};
    rng random = {1};
    create_keys(&h);
    h.shape_of = allocate_zeroed(c->nodes, sizeof *h.shape_of);
    for (size_t i = 0; i < c->nodes; i++)
        h.shape_of[i] = (uint32_t)(has_unique_names(c) ? i : random_below(&random, shapes));
    h.elements = allocate_zeroed(c->elements, sizeof *h.elements);
    for (size_t i = 0; i < c->elements; i++)
        h.elements[i] = get_node_id(i);
    return h;
}

static void free_shaped_heap(shaped_heap *h) {
    free(h->class_names);
    free(h->key_names);
    free(h->keys);
    free(h->shape_of);
    free(h->elements);
}

/* A node's size is a header of 32 bytes, 16 for each key with its value, and 8 for each element. */
static void write_nodes(hprof_writer *w, const void *input, const setup *) {
    const shaped_heap *h = input;
    const shape_case *c = h->c;
    for (size_t i = 0; i < c->nodes; i++) {
        const uint32_t shape = h->shape_of[i];
        const char *const *keys = h->keys + shape % c->key_sets * c->keys;
        hprof_begin_node(w, get_node_id(i), h->class_names[shape % c->class_names],
                         32 + 16 * c->keys + 8 * c->elements);
        for (size_t k = 0; k < c->keys; k++)
            hprof_add_named(w, keys[k], hprof_ref(get_node_id(i / 2)));
        if (c->elements_at_once)
            hprof_add_elements(w, h->elements, c->elements);
        else
            for (size_t e = 0; e < c->elements; e++)
                hprof_add(w, hprof_ref(h->elements[e]));
        hprof_end(w);
    }
}

static void report_case(const shape_case *c) {
    shaped_heap h = create_shaped_heap(c);
    const timing t = time_calls(write_nodes, &h, (setup){.counts_memory = true, .runs = SLOW_RUNS});
    const double ns = get_nanoseconds_each(t, c->nodes);
    printf("%-46s %6.1f %7.1f %12.1f %10.1f %7.1f", c->label, t.bytes / 1e6, t.seconds * 1e3, ns,
           ns / (double)(c->keys + c->elements), t.peak_memory / MIB);
    if (has_unique_names(c))
        printf("; target 32, and 3 of buffers%s", format_verdict(t.peak_memory < 35 * MIB));
    end_row(t, 0);
    free_shaped_heap(&h);
}

void report_shapes() {
    static const shape_case cases[] = {
        {"4 keys, 1 shape", 2000000, 1, 1, 4, 0, false},
        {"4 keys, 10,000 class names in random order", 2000000, 10000, 1, 4, 0, false},
        {"4 keys, 10,000 sets of keys under one name", 2000000, 1, 10000, 4, 0, false},
        {"4 keys, 10,000 names with a set of keys each", 2000000, 10000, 10000, 4, 0, false},
        {"100 keys", 80000, 1, 1, 100, 0, false},
        {"1,000 keys", 8000, 1, 1, 1000, 0, false},
        {"10,000 keys", 800, 1, 1, 10000, 0, false},
        {"4 keys and 4 elements", 1000000, 1, 1, 4, 4, false},
        {"Lists of 4 elements", 2000000, 1, 1, 0, 4, false},
        {"Lists of 10 million, by hprof_add", 2, 1, 1, 0, 10000000, false},
        {"Lists of 10 million, by hprof_add_elements", 2, 1, 1, 0, 10000000, true},
        {"A million unique keys, 1 in each node", 1000000, 1, 1000000, 1, 0, false},
        {"A million unique keys, 100 in each node", 10000, 1, 10000, 100, 0, false},
        {"A million unique class names, 4 keys", 1000000, 1000000, 1, 4, 0, false},
    };
    printf("\n%-46s %6s %7s %12s %10s %7s\n", "Shapes of nodes, to a path", "MB", "ms", "ns a node",
           "ns a value", "MiB");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        report_case(&cases[i]);
}
