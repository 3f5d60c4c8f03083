/* Draws a heap from a seed, and works out the bytes of each instance's and array's values. */
#include "model_parts.h"

#include <stdlib.h>

static const hprof_heap HEAPS[] = {HPROF_HEAP_DEFAULT, HPROF_HEAP_APP, HPROF_HEAP_IMAGE,
                                   HPROF_HEAP_ZYGOTE};

/* ---- Values -------------------------------------------------------------------------------- */

static hprof_type draw_primitive_type(model_drawing *g) {
    return all_types[random_below(g->r, PRIMITIVE_TYPE_COUNT)];
}

static hprof_type draw_reference_type(model_drawing *g) {
    if (g->m->plan.compressed && random_one_in(g->r, 3))
        return HPROF_REF32;
    return random_one_in(g->r, 2) ? HPROF_REF : HPROF_POINTER;
}

hprof_type model_draw_type(model_drawing *g) {
    return random_one_in(g->r, 3) ? draw_reference_type(g) : draw_primitive_type(g);
}

/* Returns an object's index, or one past the last for null. In a tree-like heap an object holds
 * some of the next few, and seldom any other. */
static size_t draw_target(model_drawing *g) {
    enum { MAX_DISTANCE = 6 };
    const size_t count = g->m->plan.object_count;
    if (!g->m->plan.tree_like || !g->o || random_one_in(g->r, 64 + 8 * g->o->count))
        return random_below(g->r, count);
    const size_t holder = (size_t)(g->o - g->m->objects);
    if (g->next_child <= holder)
        g->next_child = holder + 1;
    return g->next_child < holder + MAX_DISTANCE ? g->next_child++ : count;
}

static hprof_id draw_reference(model_drawing *g) {
    const size_t target = draw_target(g);
    if (target >= g->m->plan.object_count || g->m->objects[target].given_id == HPROF_NEW)
        return 0;
    if (g->m->plan.tree_like && g->m->objects[target].root.kind)
        return 0;
    if (g->o)
        *APPEND(g->o->targets, g->o->target_count) = target;
    return g->m->objects[target].given_id;
}

uint64_t model_draw_bits(model_drawing *g, hprof_type type) {
    if (is_reference_type(type))
        return draw_reference(g);
    if (random_one_in(g->r, 8))
        return 0;
    return type == HPROF_BOOL ? 1 : random_bits(g->r) >> (64 - 8 * size_of_type(type));
}

size_t model_draw_byte_count(model_drawing *g) {
    const model_plan *plan = &g->m->plan;
    if (random_below(g->r, plan->object_count) < 4)
        return random_below(g->r, plan->largest_array + 1);
    return random_below(g->r, plan->usual_array ? plan->usual_array : 100);
}

/* ---- Classes ------------------------------------------------------------------------------- */

/* Members lie in another order than the fields, unaligned and with gaps. */
static void assign_offsets(model_class *c, rng *r) {
    const size_t first = random_below(r, c->own_field_count + 1);
    for (size_t i = 0; i < c->own_field_count; i++) {
        hprof_field *f = &c->fields[(first + i) % c->own_field_count];
        f->offset = c->struct_size + (random_one_in(r, 4) ? random_below(r, 20) : 0);
        c->struct_size = f->offset + f->size;
    }
}

static void draw_fields(model_drawing *g, model_class *c, size_t index) {
    c->own_field_count =
        index == MODEL_CLASSES - 1 ? g->m->plan.widest_class : random_below(g->r, 9);
    c->field_count = c->own_field_count + (c->super ? c->super->field_count : 0);
    c->fields = allocate_array(c->field_count, sizeof *c->fields);
    c->field_names = allocate_array(c->own_field_count, sizeof *c->field_names);
    for (size_t i = 0; i < c->own_field_count; i++) {
        const hprof_type type = model_draw_type(g);
        snprintf(c->field_names[i], MODEL_NAME, "%s%u_%u", i == 1 ? "名😀" : "f", (unsigned)index,
                 (unsigned)i);
        c->fields[i] = (hprof_field){c->field_names[i], type, 0, size_of_type(type)};
    }
    if (c->super) {
        memcpy(c->fields + c->own_field_count, c->super->fields,
               c->super->field_count * sizeof *c->fields);
        c->struct_size = c->super->struct_size;
    }
    assign_offsets(c, g->r);
}

/* The values of the statics come from `value_source`, since they belong to the variant. */
static void draw_class(model_drawing *g, model_drawing *value_source, size_t index) {
    model_class *c = &g->m->classes[index];
    c->id = 0x1000 + 8 * index;
    c->heap = RANDOM_ITEM(g->r, HEAPS);
    c->super = index && random_one_in(g->r, 2) ? &g->m->classes[random_below(g->r, index)] : NULL;
    draw_fields(g, c, index);
    c->declared_size = random_one_in(g->r, 3) ? (uint32_t)(24 + 8 * c->field_count) : 0;
    c->static_count = random_below(g->r, MODEL_STATICS + 1);
    for (size_t i = 0; i < c->static_count; i++) {
        const hprof_type type = model_draw_type(g);
        c->statics[i] = (hprof_named_value){i ? "second" : "first",
                                            {model_draw_bits(value_source, type), type}};
    }
}

/* ---- Objects ------------------------------------------------------------------------------- */

/* The block ends where the data does, so that AddressSanitizer sees a read past it. */
void model_allocate_data(model_object *o, size_t native_size, size_t max_encoded_size) {
    o->native = (uint8_t *)allocate_array(native_size + 1, 1) + 1;
    o->encoded = allocate_array(max_encoded_size, 1);
    o->encoded_size = 0;
}

static void free_data(model_object *o) {
    if (o->native)
        free(o->native - 1);
    free(o->encoded);
}

static void append_value(model_drawing *g, hprof_type type, size_t offset) {
    model_object *o = g->o;
    const uint64_t bits = model_draw_bits(g, type);
    place_bits(o->native + offset, bits, size_of_type(type));
    for (unsigned byte = model_get_encoded_size(g->m, type); byte--;)
        o->encoded[o->encoded_size++] = (uint8_t)(bits >> 8 * byte);
}

/* A struct's size depends on the platform, so its gaps are filled from another generator. */
static void draw_instance(model_drawing *g) {
    model_object *o = g->o;
    rng noise = {random_bits(g->r)};
    o->cls = &RANDOM_ITEM(g->r, g->m->classes);
    o->count = o->cls->field_count;
    model_allocate_data(o, o->cls->struct_size, 8 * o->count);
    random_fill(&noise, o->native, o->cls->struct_size);
    for (size_t i = 0; i < o->count; i++)
        append_value(g, o->cls->fields[i].type, o->cls->fields[i].offset);
}

static void draw_array(model_drawing *g, hprof_type type) {
    model_object *o = g->o;
    const size_t size = size_of_type(type), width = model_get_encoded_size(g->m, type);
    o->type = type;
    o->count = model_draw_byte_count(g) / width;
    model_allocate_data(o, o->count * size, o->count * width);
    for (size_t i = 0; i < o->count; i++)
        append_value(g, type, i * size);
}

static void draw_contents(model_drawing *g) {
    switch (g->o->kind) {
    case MODEL_INSTANCE: draw_instance(g); break;
    case MODEL_PRIMITIVES: draw_array(g, draw_primitive_type(g)); break;
    case MODEL_REFERENCES:
        g->o->cls = random_one_in(g->r, 2) ? &g->m->array_class : NULL;
        draw_array(g, draw_reference_type(g));
        model_draw_block_size(g);
        break;
    case MODEL_TEXT: model_draw_text(g); break;
    case MODEL_NODE: model_draw_node(g); break;
    }
}

static model_root draw_root(const model *m, rng *r) {
    static const hprof_root_kind kinds[] = {
        HPROF_ROOT_JNI_GLOBAL,        HPROF_ROOT_JNI_LOCAL,
        HPROF_ROOT_JAVA_FRAME,        HPROF_ROOT_NATIVE_STACK,
        HPROF_ROOT_STICKY_CLASS,      HPROF_ROOT_THREAD_BLOCK,
        HPROF_ROOT_MONITOR_USED,      HPROF_ROOT_INTERNED_STRING,
        HPROF_ROOT_FINALIZING,        HPROF_ROOT_DEBUGGER,
        HPROF_ROOT_REFERENCE_CLEANUP, HPROF_ROOT_VM_INTERNAL,
        HPROF_ROOT_JNI_MONITOR,       HPROF_ROOT_UNKNOWN};
    model_root root = {.kind = RANDOM_ITEM(r, kinds), .frame = -1};
    root.thread = random_below(r, MODEL_THREADS + 1);
    if (root.thread < MODEL_THREADS)
        root.frame += (int32_t)random_below(r, m->threads[root.thread].frame_count + 1);
    root.repeats = random_one_in(r, 4) ? 3 : 0;
    return root;
}

/* Heaps and traces come in runs, as they do from a walker, so that fast paths are taken too. */
static void draw_setting(const model *m, rng *r, size_t index) {
    model_object *o = &m->objects[index];
    const bool is_pending = index < m->plan.spooled_count;
    if (index && is_pending && m->plan.nodes && random_one_in(r, 2))
        o->kind = MODEL_NODE;
    else
        o->kind = index ? (model_kind)random_below(r, MODEL_NODE) : MODEL_PRIMITIVES;
    o->heap = !index || random_one_in(r, 8) ? RANDOM_ITEM(r, HEAPS) : o[-1].heap;
    o->trace = !index || random_one_in(r, 8) ? random_below(r, MODEL_TRACES) : o[-1].trace;
    if (!m->plan.tree_like && random_one_in(r, 6))
        o->root = draw_root(m, r);
    o->writer = is_pending ? 0 : random_below(r, m->plan.worker_count + 1);
    o->flush = m->plan.flushes && random_one_in(r, 32);
}

/* Given ids are closer than most arrays are long, so they need separator arrays. In half of all
 * heaps they are shuffled, so that any two arrays may overlap if they become neighbours in the
 * file. */
static void draw_ids(model *m, rng *r) {
    const model_plan *plan = &m->plan;
    const bool narrow =
        plan->narrow_ids || plan->compressed || plan->options.id_size == 4 || sizeof(void *) == 4;
    hprof_id next = plan->id_step ? plan->lowest_id : narrow ? 0x80000000 : 0x7FFF00000000;
    const bool shuffles = random_one_in(r, 2);
    for (size_t i = 0; i < plan->object_count; i++) {
        model_object *swapped = &m->objects[shuffles ? random_below(r, i + 1) : i];
        m->objects[i].given_id = swapped->given_id;
        swapped->given_id = random_one_in(r, 5) ? HPROF_NEW : next;
        next += plan->id_step ? plan->id_step : 8 * (1 + random_below(r, 4));
    }
    for (size_t i = 0; i < plan->object_count; i++)
        if (m->objects[i].given_id != HPROF_NEW)
            index_add(&m->by_given_id, m->objects[i].given_id, i);
}

/* In a tree-like heap, the roots are the objects that no earlier one holds. */
static void draw_objects(model_drawing *g) {
    bool *is_held = allocate_array(g->m->plan.object_count, sizeof *is_held);
    for (size_t i = 0; i < g->m->plan.object_count; i++) {
        model_object *o = g->o = &g->m->objects[i];
        if (g->m->plan.tree_like && !is_held[i])
            o->root = draw_root(g->m, g->r);
        if (i)
            draw_contents(g);
        for (size_t t = 0; t < o->target_count; t++)
            is_held[o->targets[t]] = true;
    }
    free(is_held);
}

void model_resize_first_array(model *m, size_t size) {
    model_object *o = m->objects;
    rng r = {m->seed};
    free_data(o);
    model_allocate_data(o, size, size);
    o->type = HPROF_INT8;
    o->count = o->encoded_size = size;
    /* A prime period is quick to make, and shows a block that is lost or repeated. */
    const size_t period = size < 1009 ? size : 1009;
    random_fill(&r, o->native, period);
    for (size_t at = period; at < size; at += period)
        memcpy(o->native + at, o->native, size - at < period ? size - at : period);
    memcpy(o->encoded, o->native, size);
}

model *model_create(const model_plan *plan, uint64_t seed) {
    model *m = allocate_array(1, sizeof *m);
    model_drawing declarations = {.m = m, .r = &(rng){seed}};
    model_drawing g = {.m = m, .r = &(rng){~seed ^ plan->variant << 32}};
    m->plan = *plan;
    m->seed = seed;
    m->objects = allocate_array(plan->object_count, sizeof *m->objects);
    m->array_class.id = 0x2000;
    draw_ids(m, g.r);
    model_draw_names(m, declarations.r);
    for (size_t i = 0; i < MODEL_CLASSES; i++)
        draw_class(&declarations, &g, i);
    for (size_t i = 0; i < plan->object_count; i++)
        draw_setting(m, g.r, i);
    model_resize_first_array(m, 0);
    draw_objects(&g);
    return m;
}

void model_free(model *m) {
    for (size_t i = 0; i < MODEL_CLASSES; i++) {
        free(m->classes[i].fields);
        free(m->classes[i].field_names);
    }
    for (size_t i = 0; i < m->plan.object_count; i++) {
        free_data(&m->objects[i]);
        free(m->objects[i].values);
        free(m->objects[i].targets);
    }
    index_free(&m->by_given_id);
    free(m->objects);
    free(m);
}
