/* Turns a parsed dump into native descriptions, structs and arrays, so that the timed part of a
 * replay does only what a runtime's walker does. */
#include "replay.h"

#include <stdlib.h>

static size_t native_size(const dump *d, uint8_t type) {
    return type == TYPE_REF ? sizeof(hprof_id) : dump_type_size(d, type);
}

static void store_native(uint8_t *at, uint64_t bits, size_t size) {
    uint16_t u2 = (uint16_t)bits;
    uint32_t u4 = (uint32_t)bits;
    switch (size) {
    case 1: *at = (uint8_t)bits; break;
    case 2: memcpy(at, &u2, size); break;
    case 4: memcpy(at, &u4, size); break;
    default: memcpy(at, &bits, size);
    }
}

/* A struct is packed, and holds its superclass's fields before its own. */
static size_t struct_size(const runtime *r, const dump_class *c) {
    if (c && !c->field_count)
        c = c->inherits_from;
    if (!c)
        return 0;
    const hprof_field *last = &r->classes[c - r->original->classes].fields[c->field_count - 1];
    return last->offset + last->size;
}

static size_t inherited_size(const dump *d, const dump_class *c) {
    size_t size = 0;
    while ((c = c->inherits_from))
        for (size_t i = 0; i < c->field_count; i++)
            size += native_size(d, c->fields[i].type);
    return size;
}

static hprof_class_info describe_class(const dump *d, const dump_class *c) {
    hprof_field *fields = allocate_array(c->field_count, sizeof *fields);
    size_t offset = inherited_size(d, c);
    for (size_t i = 0; i < c->field_count; i++) {
        const dump_field *f = &c->fields[i];
        fields[i] = (hprof_field){f->name, (hprof_type)f->type, offset, native_size(d, f->type)};
        offset += fields[i].size;
    }
    hprof_named_value *statics = allocate_array(c->static_count, sizeof *statics);
    for (size_t i = 0; i < c->static_count; i++) {
        const dump_field *f = &c->statics[i];
        statics[i] = (hprof_named_value){f->name, {f->bits, (hprof_type)f->type}};
    }
    return (hprof_class_info){
        .name = c->name,
        .id = c->id,
        .super = c->parent ? c->super : 0,
        .fields = fields,
        .field_count = c->field_count,
        .statics = statics,
        .static_count = c->static_count,
        .instance_size = c->instance_size,
        .loader = c->loader,
        .signers = c->signers,
        .protection_domain = c->protection_domain,
    };
}

static hprof_frame *describe_frames(const dump *d, const dump_trace *trace) {
    hprof_frame *frames = allocate_array(trace->frame_count, sizeof *frames);
    for (size_t i = 0; i < trace->frame_count; i++) {
        const dump_frame *f = dump_trace_frame(d, trace, i);
        frames[i] = f ? (hprof_frame){f->method, f->signature, f->file, NULL, f->line}
                      : (hprof_frame){"", "", "", NULL, 0};
        if (f && f->class_name[0])
            frames[i].class_name = f->class_name;
    }
    return frames;
}

static void *build_struct(const runtime *r, const dump_object *instance) {
    const dump *d = r->original;
    uint8_t *object = allocate_array(struct_size(r, dump_class_of(d, instance)), 1);
    for (dump_fields f = dump_fields_of(d, instance); dump_next_field(&f);) {
        const hprof_field *field = &r->classes[f.owner - d->classes].fields[f.next - 1];
        store_native(object + field->offset, f.field.bits, field->size);
    }
    return object;
}

/* NULL, which the library takes for zeros, where the dump has a length but no elements. */
static void *build_array(const dump *d, const dump_object *array) {
    if (array->tag == SUB_ARRAY_NODATA)
        return NULL;
    size_t size = native_size(d, array->type);
    uint8_t *elements = allocate_array(array->count, size);
    for (size_t i = 0; i < array->count; i++)
        store_native(elements + i * size, dump_element(d, array, i), size);
    return elements;
}

static bool keeps_object(const dump *d, const dump_object *o) {
    return o->id && dump_find_object(d, o->id) == o && !dump_find_class(d, o->id) &&
           (o->tag != SUB_INSTANCE || dump_class_of(d, o));
}

runtime runtime_from(const dump *d) {
    static const hprof_format formats[] = {[1] = HPROF_LEGACY, HPROF_STANDARD, HPROF_ANDROID};
    runtime r = {
        .original = d,
        .options = {.format = formats[d->version], .id_size = d->id_size, .time_ms = d->time_ms},
        .classes = allocate_array(d->class_count, sizeof *r.classes),
        .traces = allocate_array(d->trace_count, sizeof(hprof_frame *)),
        .objects = allocate_array(d->object_count, sizeof *r.objects),
        .objects_kept = allocate_array(d->object_count, sizeof *r.objects_kept),
        .new_traces = allocate_array(d->trace_count, sizeof *r.new_traces),
        .new_threads = allocate_array(d->thread_count, sizeof *r.new_threads),
    };
    for (size_t i = 0; i < d->class_count; i++)
        r.classes[i] = describe_class(d, &d->classes[i]);
    for (size_t i = 0; i < d->trace_count; i++)
        r.traces[i] = describe_frames(d, &d->traces[i]);
    for (size_t i = 0; i < d->object_count; i++) {
        const dump_object *o = &d->objects[i];
        r.objects[i] = o->tag == SUB_INSTANCE ? build_struct(&r, o) : build_array(d, o);
        r.objects_kept[i] = keeps_object(d, o);
    }
    return r;
}

void runtime_free(runtime *r) {
    for (size_t i = 0; i < r->original->class_count; i++) {
        free((void *)r->classes[i].fields);
        free((void *)r->classes[i].statics);
    }
    for (size_t i = 0; i < r->original->trace_count; i++)
        free(r->traces[i]);
    for (size_t i = 0; i < r->original->object_count; i++)
        free(r->objects[i]);
    free(r->classes);
    free(r->traces);
    free(r->objects);
    free(r->objects_kept);
    free(r->new_traces);
    free(r->new_threads);
}
