/* The calls that precede the heap: a model's classes, threads, traces and raw record. */
#include "model_parts.h"

#include <stdlib.h>

#define FIELDS_OF(array) .fields = (array), .field_count = COUNT_OF(array)

/* Subclasses come first, in a JVM's spelling and with fields that the writer does not know. */
static void declare_java_lang(hprof_writer *w) {
    enum { OBJECT = 0x10, REFERENCE = 0x20 };
    static const hprof_field string[] = {
        {"hash", HPROF_INT32, 0, 0}, {"coder", HPROF_INT8, 0, 0}, {"value", HPROF_REF, 0, 0}};
    static const hprof_field thread[] = {{"eetop", HPROF_INT64, 0, 0},
                                         {"daemon", HPROF_BOOL, 0, 0},
                                         {"name", HPROF_REF, 0, 0},
                                         {"priority", HPROF_INT32, 0, 0}};
    static const hprof_field reference[] = {{"queue", HPROF_REF, 0, 0},
                                            {"referent", HPROF_REF, 0, 0}};
    static const hprof_class_info classes[] = {
        {.name = "java/lang/ref/WeakReference", .super = REFERENCE},
        {.name = "java/lang/ref/Reference", .id = REFERENCE, .super = OBJECT, FIELDS_OF(reference)},
        {.name = "java/lang/String", .super = OBJECT, FIELDS_OF(string)},
        {.name = "java/lang/Thread", .super = OBJECT, FIELDS_OF(thread)},
        {.name = "java/lang/Class", .super = OBJECT},
        {.name = "[B", .super = OBJECT},
        {.name = "[Ljava/lang/Object;", .super = OBJECT},
        {.name = "java/lang/Object", .id = OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        hprof_class(w, &classes[i]);
}

void model_declare_start(model *m, hprof_writer *w) {
    if (m->plan.own_java_lang)
        declare_java_lang(w);
    for (model_stack *t = m->threads; t < m->threads + MODEL_THREADS; t++)
        t->serial = hprof_thread(w, &(hprof_thread_info){.name = t->name.given,
                                                         .frames = t->frames,
                                                         .frame_count = t->frame_count});
    for (model_stack *t = m->traces; t < m->traces + MODEL_TRACES; t++)
        t->serial = hprof_trace(w, t->thread ? t->thread->serial : 0, t->frames, t->frame_count);
}

/* A subclass is declared before its ancestors, which is how a walker meets them. */
void model_declare_class(hprof_writer *w, const model_class *c) {
    for (; c && !hprof_has_class(w, c->id); c = c->super) {
        hprof_set_heap(w, c->heap);
        hprof_class(w, &(hprof_class_info){.name = c->name.given,
                                           .id = c->id,
                                           .super = c->super ? c->super->id : 0,
                                           .fields = c->fields,
                                           .field_count = c->own_field_count,
                                           .statics = c->statics,
                                           .static_count = c->static_count,
                                           .instance_size = c->declared_size});
    }
}

void model_declare_rest(const model *m, hprof_writer *w) {
    for (size_t i = 0; i < MODEL_CLASSES; i++)
        model_declare_class(w, &m->classes[i]);
    model_declare_class(w, &m->array_class);
    for (size_t i = 0; i < m->plan.extra_classes; i++) {
        char name[MODEL_EXTRA_NAME + 1];
        snprintf(name, sizeof name, "extra.%0*u", MODEL_EXTRA_NAME - (int)strlen("extra."),
                 (unsigned)i);
        hprof_class(w, &(hprof_class_info){.name = name});
    }
    if (m->plan.extra_bytes) {
        char *name = memset(allocate_array(m->plan.extra_bytes + 1, 1), '#', m->plan.extra_bytes);
        hprof_name(w, name);
        free(name);
    }
    if (m->plan.record)
        model_write_record(w);
}

/* The first u4 is patched to the record's length. */
void model_write_record(hprof_writer *w) {
    const hprof_id name = hprof_name(w, "ünï");
    hprof_begin_record(w, HPROF_TAG_ALLOC_SITES, 0x01020304);
    const size_t offset = hprof_offset(w);
    hprof_put_u4(w, 0);
    hprof_put_u1(w, 0x81);
    hprof_put_u2(w, 0x8283);
    hprof_put_u8(w, 0x8485868788898A8B);
    hprof_put_id(w, name);
    hprof_put_u1_list(w, (const uint8_t[]){'\n', '\r', 0x1A}, 3);
    hprof_put_u2_list(w, (const uint16_t[19]){0x0102, [18] = 0x0304}, 19);
    hprof_put_u4_list(w, (const uint32_t[19]){0x01020304, [18] = 0x05060708}, 19);
    hprof_put_u8_list(w, (const uint64_t[19]){0x0102030405060708, [18] = 9}, 19);
    hprof_put_id_list(w, (const hprof_id[19]){0x01020304, [18] = name}, 19);
    hprof_patch_u4(w, offset, (uint32_t)hprof_offset(w));
    hprof_end(w);
}
