/* What the header promises about a model's dump: the sizes that readers show, and the like. */
#include "model_parts.h"

static uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }
static uint64_t max_size(uint64_t a, uint64_t b) { return a > b ? a : b; }
static model_range make_exact_range(uint64_t size) { return (model_range){size, size}; }

unsigned model_get_encoded_size(const model *m, hprof_type type) {
    return is_reference_type(type) ? m->plan.options.id_size : (unsigned)size_of_type(type);
}

uint64_t model_get_bits(const model_value *v) { return v->inner ? v->inner->id : v->value.bits; }

unsigned model_get_root_tag(const model *m, const model_object *o) {
    const bool is_android = m->plan.options.format == HPROF_ANDROID;
    switch (o->root.kind) {
    case HPROF_ROOT_JNI_LOCAL:
    case HPROF_ROOT_JAVA_FRAME:
    case HPROF_ROOT_NATIVE_STACK:
    case HPROF_ROOT_THREAD_BLOCK:
        return o->root.thread < MODEL_THREADS ? (unsigned)o->root.kind : SUB_ROOT_JNI_GLOBAL;
    case HPROF_ROOT_INTERNED_STRING:
    case HPROF_ROOT_FINALIZING:
    case HPROF_ROOT_DEBUGGER: return is_android ? (unsigned)o->root.kind : SUB_ROOT_JNI_GLOBAL;
    case HPROF_ROOT_REFERENCE_CLEANUP:
    case HPROF_ROOT_VM_INTERNAL: return is_android ? SUB_ROOT_VM_INTERNAL : SUB_ROOT_JNI_GLOBAL;
    case HPROF_ROOT_JNI_MONITOR: return SUB_ROOT_MONITOR_USED;
    default: return o->root.kind;
    }
}

/* ---- Sizes in readers ---------------------------------------------------------------------- */

/* A size holds to within `tolerance`, unless the object's minimum is larger than that. */
static model_range make_range(uint64_t size, uint64_t tolerance, uint64_t minimum) {
    return (model_range){max_size(size, tolerance) - tolerance,
                         max_size(size + tolerance, minimum)};
}

uint64_t model_get_ref_array_size(const model *m, uint64_t length) {
    return round_up((3 + length) * m->plan.options.id_size, 8);
}

size_t model_get_utf16_length(const model_object *text) {
    size_t units = 0;
    for (size_t i = 0; i < text->encoded_size; i++)
        units += ((text->encoded[i] & 0xC0) != 0x80) + (text->encoded[i] >= 0xF0);
    return units;
}

/* The writer chooses the size of a String up to this. The model's own String class is smaller. */
static constexpr uint64_t MAX_STRING_SIZE = 56;

/* The model's own String class has a `coder` in both formats. An array's header is two ids and a
 * length in VisualVM, and three ids in MAT. */
model_range model_get_whole_text_size(const model *m, const model_object *text) {
    const bool has_coder = m->plan.options.format != HPROF_ANDROID || m->plan.own_java_lang;
    const uint64_t id_size = m->plan.options.id_size, units = model_get_utf16_length(text);
    const uint64_t bytes = has_coder && units == text->encoded_size ? units : 2 * units;
    return (model_range){round_up(2 * id_size + 4 + bytes, 8),
                         round_up(3 * id_size + bytes, 8) + MAX_STRING_SIZE};
}

/* A truncated text keeps 64 characters of up to 4 bytes, and gains an ellipsis. */
static model_range get_text_size(const model *m, const model_object *o) {
    const uint64_t truncated = MAX_STRING_SIZE + 3 * m->plan.options.id_size + 64 * 4 + 8;
    const model_range whole = model_get_whole_text_size(m, o);
    if (!o->heap_size)
        return whole;
    return make_range(o->heap_size, 64, whole.max < truncated ? whole.max : truncated);
}

static model_range get_node_size(const model *m, const model_object *o) {
    const uint64_t id_size = m->plan.options.id_size;
    uint64_t named_size = 0, element_count = 0;
    for (const model_value *v = o->values; v < o->values + o->count; v++)
        if (v->key)
            named_size += model_get_encoded_size(m, v->value.type);
        else
            element_count++;
    const uint64_t array_size = model_get_ref_array_size(m, element_count);
    uint64_t natural_size = element_count ? array_size : 0;
    if (named_size || !element_count)
        natural_size += round_up((element_count ? 3 : 2) * id_size + named_size, 8);
    return make_range(o->heap_size ? o->heap_size : natural_size, 8,
                      element_count > 8 ? array_size + 8 : 0);
}

/* MAT rounds each level of the hierarchy up to an id, and the default is what MAT shows. */
static uint64_t get_instance_size(const model *m, const model_class *c) {
    const unsigned id_size = m->plan.options.id_size;
    if (c->declared_size)
        return c->declared_size;
    uint64_t size = 2 * id_size;
    for (; c; c = c->super) {
        for (size_t i = 0; i < c->own_field_count; i++)
            size += model_get_encoded_size(m, c->fields[i].type);
        size = round_up(size, id_size);
    }
    return round_up(size, 8);
}

model_range model_get_size_range(const model *m, const model_object *o) {
    switch (o->kind) {
    case MODEL_TEXT: return get_text_size(m, o);
    case MODEL_NODE: return get_node_size(m, o);
    case MODEL_INSTANCE: return make_exact_range(get_instance_size(m, o->cls));
    case MODEL_REFERENCES:
        if (o->heap_size)
            return make_range(o->heap_size, 8, model_get_ref_array_size(m, o->count));
        return make_exact_range(model_get_ref_array_size(m, o->count));
    default:
        return make_exact_range(round_up(2 * m->plan.options.id_size + 4 + o->encoded_size, 8));
    }
}

/* ---- The arena ----------------------------------------------------------------------------- */

static size_t get_class_cost(const model_class *c) {
    size_t cost = 1024 + 32 * strlen(c->name.given) + 64 * (c->field_count - c->own_field_count);
    for (size_t i = 0; i < c->own_field_count; i++)
        cost += 384 + 32 * strlen(c->fields[i].name);
    for (size_t i = 0; i < c->static_count; i++)
        cost += 384 + 32 * strlen(c->statics[i].name);
    return cost;
}

/* Every frame counts as a distinct one. */
static size_t get_stack_cost(const model_stack *s) {
    size_t cost = 1024 + (s->name.given ? 32 * strlen(s->name.given) : 0);
    for (const hprof_frame *f = s->shown; f < s->shown + s->frame_count; f++)
        cost += 1024 + 64 +
                32 * (strlen(f->method) + strlen(f->signature) + strlen(f->file) +
                      strlen(f->class_name));
    return cost;
}

/* Every node counts as a shape of its own. */
static size_t get_node_cost(const model_object *o) {
    size_t cost = 8192 + 128 * strlen(o->node_class->given);
    for (const model_value *v = o->values; v < o->values + o->count; v++)
        cost += v->key ? 1024 + 128 * strlen(v->key->given) : 0;
    return cost;
}

size_t model_get_arena_size(const model *m) {
    enum { JAVA_LANG = 32 << 10, EXTRA_CLASS = 1024 + 32 * MODEL_EXTRA_NAME, WORKER = 32 << 10 };
    const model_plan *plan = &m->plan;
    size_t size = (48 << 10) + get_class_cost(&m->array_class) + plan->extra_classes * EXTRA_CLASS;
    size += 32 * plan->extra_bytes + (plan->own_java_lang ? JAVA_LANG : 0);
    for (size_t i = 0; i < MODEL_CLASSES; i++)
        size += get_class_cost(&m->classes[i]);
    for (size_t i = 0; i < MODEL_THREADS; i++)
        size += get_stack_cost(&m->threads[i]);
    for (size_t i = 1; i < MODEL_TRACES; i++)
        size += get_stack_cost(&m->traces[i]);
    size += plan->spooled_count ? size / 2 : 0;
    size += 64 << 10; /* Every model may have blocks and sized text. */
    for (const model_object *o = m->objects; o < m->objects + plan->object_count; o++)
        size += o->kind == MODEL_NODE ? get_node_cost(o) : 0;
    if (plan->options.check || plan->options.follow)
        size += (48 << 10) + 128 * plan->object_count;
    return size + plan->worker_count * WORKER;
}
