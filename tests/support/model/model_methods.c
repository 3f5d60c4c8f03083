/* The methods of writing one instance, array or text of a model. */
#include "model_parts.h"

#include "support/fakes/lock_state.h"

#include <stdlib.h>

typedef struct {
    const model *m;
    const model_object *o;
    hprof_writer *w;
    rng r;
} job;

static hprof_id get_class_id(const model_object *o) { return o->cls ? o->cls->id : 0; }

static hprof_value get_value_at(const job *j, hprof_type type, size_t position) {
    uint64_t bits = 0;
    for (unsigned i = 0; i < model_get_encoded_size(j->m, type); i++)
        bits = bits << 8 | j->o->encoded[position + i];
    return (hprof_value){bits, is_reference_type(type) ? HPROF_REF : type};
}

/* In the order of the record, for you to free. */
static hprof_named_value *copy_field_values(const job *j) {
    hprof_named_value *values = allocate_array(j->o->count, sizeof *values);
    for (size_t i = 0, position = 0; i < j->o->count; i++) {
        const hprof_field *f = &j->o->cls->fields[i];
        values[i] = (hprof_named_value){f->name, get_value_at(j, f->type, position)};
        position += model_get_encoded_size(j->m, f->type);
    }
    return values;
}

static hprof_id write_whole(const job *j) {
    const model_object *o = j->o;
    switch (o->kind) {
    case MODEL_INSTANCE: return hprof_instance(j->w, o->given_id, o->cls->id, o->native);
    case MODEL_PRIMITIVES: return hprof_array(j->w, o->given_id, o->type, o->native, o->count);
    case MODEL_TEXT:
        if (o->encoding == HPROF_UTF8 && !o->heap_size)
            return hprof_string(j->w, o->given_id, (const char *)o->native, o->count);
        return hprof_text(j->w, o->given_id, o->encoding, o->native, o->count, o->heap_size);
    default:
        return hprof_ref_array(j->w, o->given_id, get_class_id(o), o->type, o->native, o->count);
    }
}

/* The values are shuffled, and zeros may be left out. */
static hprof_id write_by_name(job *j) {
    hprof_named_value *values = copy_field_values(j);
    size_t count = 0;
    for (size_t i = 0; i < j->o->count; i++) {
        const hprof_named_value value = values[i];
        if (!value.value.bits && random_below(&j->r, 2))
            continue;
        const size_t index = random_below(&j->r, count + 1);
        values[count++] = values[index];
        values[index] = value;
    }
    const hprof_id id = hprof_object(j->w, j->o->given_id, j->o->cls->name.given, values, count);
    free(values);
    return id;
}

/* Without a size of its own, the block leaves out as many last nulls as the writer puts back. */
static hprof_id write_as_block(const job *j) {
    const model_object *o = j->o;
    const unsigned id_size = j->m->plan.options.id_size;
    hprof_id *refs = allocate_array(o->count, sizeof *refs);
    for (size_t i = 0; i < o->count; i++)
        refs[i] = get_value_at(j, HPROF_REF, i * id_size).bits;
    size_t count = o->count;
    while (!o->heap_size && count && !refs[count - 1] && (o->count - count + 1) * id_size < 256)
        count--;
    const size_t size = o->heap_size ? o->heap_size : (o->count + 3) * id_size;
    const hprof_id id = hprof_block(j->w, o->given_id, get_class_id(o), size, refs, count);
    free(refs);
    return id;
}

static hprof_id write_instance_incrementally(const job *j) {
    hprof_named_value *values = copy_field_values(j);
    const hprof_id id = hprof_begin_instance(j->w, j->o->given_id, j->o->cls->id);
    for (size_t i = 0; i < j->o->count; i++)
        hprof_add(j->w, values[i].value);
    host_expect_unlocked();
    hprof_end(j->w);
    free(values);
    return id;
}

static hprof_id write_array_incrementally(job *j) {
    const model_object *o = j->o;
    const size_t size = size_of_type(o->type), width = model_get_encoded_size(j->m, o->type);
    const hprof_id id =
        o->kind == MODEL_PRIMITIVES
            ? hprof_begin_array(j->w, o->given_id, o->type, o->count)
            : hprof_begin_ref_array(j->w, o->given_id, get_class_id(o), o->type, o->count);
    for (size_t at = 0, run; at < o->count; at += run) {
        run = random_below(&j->r, o->count - at + 1);
        if (run > 4096 || random_below(&j->r, 2))
            hprof_add_elements(j->w, o->native + at * size, run);
        else
            for (size_t i = at; i < at + run; i++)
                hprof_add(j->w, get_value_at(j, o->type, i * width));
        if (o->flush)
            hprof_flush(j->w);
        host_expect_unlocked();
    }
    hprof_end(j->w);
    return id;
}

static uint8_t get_subrecord_tag(model_kind kind) {
    switch (kind) {
    case MODEL_INSTANCE: return HPROF_TAG_INSTANCE_DUMP;
    case MODEL_PRIMITIVES: return HPROF_TAG_PRIMITIVE_ARRAY_DUMP;
    default: return HPROF_TAG_OBJECT_ARRAY_DUMP;
    }
}

static hprof_id write_raw_record(const job *j) {
    const model_object *o = j->o;
    hprof_writer *w = j->w;
    const hprof_id id = o->given_id == HPROF_NEW ? hprof_new_id(w) : o->given_id;
    const hprof_id class_id = o->cls ? o->cls->id : hprof_find_class(w, "java.lang.Object[]");
    hprof_begin_subrecord(w, get_subrecord_tag(o->kind));
    hprof_put_id(w, id);
    hprof_put_u4(w, j->m->traces[o->trace].serial);
    if (o->kind != MODEL_INSTANCE)
        hprof_put_u4(w, (uint32_t)o->count);
    if (o->kind == MODEL_PRIMITIVES)
        hprof_put_u1(w, (uint8_t)o->type);
    else
        hprof_put_id(w, class_id);
    if (o->kind == MODEL_INSTANCE)
        hprof_put_u4(w, (uint32_t)o->encoded_size);
    hprof_put_u1_list(w, o->encoded, o->encoded_size);
    host_expect_unlocked();
    hprof_end(w);
    return id;
}

static bool can_be_written(const job *j, write_method method) {
    const model_plan *plan = &j->m->plan;
    const bool stays_in_memory =
        method == RAW_RECORD || (method == INCREMENTAL && plan->worker_count);
    if (j->o->kind == MODEL_TEXT || (j->o->kind == MODEL_PRIMITIVES && method == BY_NAME))
        return false;
    return !plan->options.arena || !stays_in_memory || j->o->encoded_size <= 1000;
}

hprof_id model_write_contents(const model *m, hprof_writer *w, const model_object *o,
                              write_method method) {
    job *j = &(job){m, o, w, {m->seed + (uint64_t)(o - m->objects)}};
    const bool is_instance = o->kind == MODEL_INSTANCE;
    if (o->kind == MODEL_REFERENCES && o->heap_size)
        return write_as_block(j);
    if (method == ANY_METHOD)
        method = (write_method)random_below(&j->r, ANY_METHOD);
    switch (can_be_written(j, method) ? method : WHOLE) {
    case BY_NAME: return is_instance ? write_by_name(j) : write_as_block(j);
    case INCREMENTAL:
        return is_instance ? write_instance_incrementally(j) : write_array_incrementally(j);
    case RAW_RECORD: return write_raw_record(j);
    default: return write_whole(j);
    }
}
