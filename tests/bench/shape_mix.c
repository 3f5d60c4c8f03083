/* Times nodes of hundreds of shapes in random order, several to a class name. */
#include "vocabulary.h"

#include <stdlib.h>

constexpr size_t NODE_COUNT = 2'000'000;
constexpr size_t SHAPES_PER_NAME = 8;
constexpr size_t MAX_KEY_COUNT = 12;
constexpr size_t SHAPE_COUNT = CLASS_NAME_COUNT * SHAPES_PER_NAME;
constexpr hprof_id FIRST_ID = 0x10000000;
constexpr hprof_id ID_STEP = 256;

typedef struct {
    const identifier *class_name, *keys[MAX_KEY_COUNT];
    hprof_type types[MAX_KEY_COUNT];
    size_t key_count;
} shape;

typedef struct {
    const char *label;
    bool reuses_buffers, is_skewed, follows;
    double baseline_target;
} mix_case;

typedef struct {
    const mix_case *variant;
    shape shapes[SHAPE_COUNT];
    uint16_t shape_indices[NODE_COUNT];
} shape_mix;

/* A shape has 2 to 12 keys. Those of one class name start with the same 1 to 4 keys, and the first
 * of all is a reference. */
static void create_shapes(shape shapes[SHAPE_COUNT], rng *random) {
    static const hprof_type types[] = {HPROF_REF,   HPROF_REF,     HPROF_REF, HPROF_INT64,
                                       HPROF_INT64, HPROF_FLOAT64, HPROF_BOOL};
    for (size_t i = 0; i < SHAPE_COUNT; i++) {
        shape *s = &shapes[i];
        const size_t name_index = i % CLASS_NAME_COUNT, shared_count = 1 + name_index % 4;
        s->class_name = &get_vocabulary()->class_names[name_index];
        s->key_count = shared_count + 1 + random_below(random, MAX_KEY_COUNT - 4);
        choose_keys(random, s->keys, s->key_count);
        for (size_t k = 0; k < s->key_count; k++)
            s->types[k] = k == 0 ? HPROF_REF : RANDOM_ITEM(random, types);
        for (size_t k = 0; k < shared_count; k++) {
            s->keys[k] = shapes[name_index].keys[k];
            s->types[k] = shapes[name_index].types[k];
        }
    }
}

static shape_mix *create_mix(const mix_case *variant) {
    shape_mix *mix = allocate_zeroed(1, sizeof *mix);
    rng random = {1};
    mix->variant = variant;
    create_shapes(mix->shapes, &random);
    for (size_t i = 0; i < NODE_COUNT; i++)
        mix->shape_indices[i] = (uint16_t)(variant->is_skewed ? choose_skewed(&random, SHAPE_COUNT)
                                                              : random_below(&random, SHAPE_COUNT));
    return mix;
}

/* The first key links the nodes into a list. The other references lead back to a recent node. */
static hprof_value make_value(hprof_type type, size_t index, size_t key_index) {
    if (key_index == 0)
        return hprof_ref(index + 1 < NODE_COUNT ? FIRST_ID + (index + 1) * ID_STEP : 0);
    const uint64_t bits = type == HPROF_REF ? FIRST_ID + (index & ~key_index) * ID_STEP : index & 1;
    return (hprof_value){bits, type};
}

static void write_node(hprof_writer *w, const shape_mix *mix, size_t index) {
    const shape *s = &mix->shapes[mix->shape_indices[index]];
    const bool copies = mix->variant->reuses_buffers;
    char buffer[NAME_CAPACITY];
    hprof_begin_node(w, FIRST_ID + index * ID_STEP,
                     copies ? copy_name(buffer, s->class_name) : s->class_name->text,
                     32 + 16 * s->key_count);
    for (size_t k = 0; k < s->key_count; k++)
        hprof_add_named(w, copies ? copy_name(buffer, s->keys[k]) : s->keys[k]->text,
                        make_value(s->types[k], index, k));
    hprof_end(w);
}

static void write_mix(hprof_writer *w, const void *mix, const setup *s) {
    hprof_root(w, FIRST_ID);
    if (s->options.follow)
        for (hprof_id id; (id = hprof_next(w)) != 0;)
            write_node(w, mix, (id - FIRST_ID) / ID_STEP);
    else
        for (size_t index = 0; index < NODE_COUNT; index++)
            write_node(w, mix, index);
}

void report_shape_mix() {
    static const mix_case cases[] = {
        {.label = "Names in a reused buffer", .reuses_buffers = true, .baseline_target = 1.6},
        {.label = "The same with follow",
         .reuses_buffers = true,
         .follows = true,
         .baseline_target = 1.6},
        {.label = "Reused buffer; 60 shapes are half of the nodes",
         .reuses_buffers = true,
         .is_skewed = true},
        {.label = "Names at fixed addresses"},
    };
    print_time_heading("480 shapes of 60 names in random order");
    putchar('\n');
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        shape_mix *mix = create_mix(&cases[i]);
        const timing t = time_calls(write_mix, mix, (setup){.options.follow = cases[i].follows});
        print_time(cases[i].label, NODE_COUNT, t);
        end_row(t, cases[i].baseline_target);
        free(mix);
    }
}
