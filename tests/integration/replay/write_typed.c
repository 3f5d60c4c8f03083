/* Writes a dump again through the typed calls, as the walker of the runtime that made it would. */
#include "replay.h"

#include <stdlib.h>

bool keeps_class(const dump *d, const dump_class *c) { return dump_find_class(d, c->id) == c; }

char *array_class_name(const dump *d, const dump_object *array) {
    const dump_load *load = dump_find_load(d, array->class_id);
    const char *name = load && load->name[0] ? load->source_name : "java.lang.Object";
    size_t size = strlen(name) + sizeof "[]";
    char *array_name = allocate_array(size, 1);
    snprintf(array_name, size, "%s%s", name, dump_is_array_name(name) ? "" : "[]");
    return array_name;
}

hprof_serial new_trace(const runtime *r, uint32_t serial) {
    const dump_trace *trace = dump_find_trace(r->original, serial);
    return trace ? r->new_traces[trace - r->original->traces] : 0;
}

hprof_serial new_thread(const runtime *r, uint32_t serial) {
    const dump_root *thread = dump_find_thread(r->original, serial);
    return thread ? r->new_threads[thread - r->original->threads] : 0;
}

int32_t new_frame(const runtime *r, const dump_root *root) {
    const dump_root *thread = dump_find_thread(r->original, root->thread);
    const dump_trace *stack = thread ? dump_find_trace(r->original, thread->trace) : NULL;
    return stack && (uint32_t)root->frame < stack->frame_count ? root->frame : -1;
}

/* ---- Before the heap ----------------------------------------------------------------------- */

static hprof_id clear_of(hprof_id first_id, hprof_id taken) {
    return taken >= first_id && (taken - first_id) % 8 == 0 ? taken + 8 : first_id;
}

/* The default, unless the original has ids from that series, as one from this library does. */
static hprof_id first_free_id(const dump *d) {
    hprof_id first_id = d->id_size == 8 ? 0x7F00000000000000U : 0xC0000007U;
    for (size_t i = 0; i < d->class_count; i++)
        first_id = clear_of(first_id, d->classes[i].id);
    for (size_t i = 0; i < d->object_count; i++)
        first_id = clear_of(first_id, d->objects[i].id);
    return first_id;
}

static void declare_stacks(hprof_writer *w, runtime *r) {
    const dump *d = r->original;
    for (size_t i = 0; i < d->thread_count; i++) {
        hprof_thread_info info = {.object = d->threads[i].id};
        const dump_trace *stack = dump_find_trace(d, d->threads[i].trace);
        if (stack) {
            info.frames = r->traces[stack - d->traces];
            info.frame_count = stack->frame_count;
        }
        r->new_threads[i] = hprof_thread(w, &info);
    }
    for (size_t i = 0; i < d->trace_count; i++) {
        const dump_trace *trace = &d->traces[i];
        hprof_serial thread = trace->frame_count ? new_thread(r, trace->thread) : 0;
        r->new_traces[i] = hprof_trace(w, thread, r->traces[i], trace->frame_count);
    }
}

static void set_origin(hprof_writer *w, const runtime *r, uint32_t heap, uint32_t trace) {
    hprof_set_heap(w, (hprof_heap)heap);
    hprof_set_trace(w, new_trace(r, trace));
}

static void declare_classes(hprof_writer *w, const runtime *r) {
    for (size_t i = 0; i < r->original->class_count; i++) {
        const dump_class *c = &r->original->classes[i];
        if (keeps_class(r->original, c)) {
            set_origin(w, r, c->heap, c->trace);
            hprof_class(w, &r->classes[i]);
        }
    }
    set_origin(w, r, HPROF_HEAP_DEFAULT, 0);
}

static hprof_id array_class(hprof_writer *w, const dump *d, const dump_object *array) {
    const dump_class *c = dump_class_of(d, array);
    if (c && dump_is_array_name(c->source_name))
        return c->id;
    char *name = array_class_name(d, array);
    hprof_id id = hprof_find_class(w, name);
    if (!id)
        id = hprof_class(w, &(hprof_class_info){.name = name});
    free(name);
    return id;
}

/* ---- The heap ------------------------------------------------------------------------------ */

static void write_roots(hprof_writer *w, const runtime *r) {
    for (size_t i = 0; i < r->original->root_count; i++) {
        const dump_root *root = &r->original->roots[i];
        if (root->kind != SUB_ROOT_THREAD_OBJECT && root->kind != SUB_UNREACHABLE)
            hprof_root_as(w, root->id, (hprof_root_kind)root->kind,
                          root->has_thread ? new_thread(r, root->thread) : 0, new_frame(r, root));
    }
}

static void write_objects(hprof_writer *w, const runtime *r) {
    for (size_t i = 0; i < r->original->object_count; i++) {
        const dump_object *o = &r->original->objects[i];
        if (!r->objects_kept[i])
            continue;
        set_origin(w, r, o->heap, o->trace);
        if (o->tag == SUB_INSTANCE)
            hprof_instance(w, o->id, o->class_id, r->objects[i]);
        else if (o->tag == SUB_OBJECT_ARRAY)
            hprof_ref_array(w, o->id, array_class(w, r->original, o), HPROF_REF, r->objects[i],
                            o->count);
        else
            hprof_array(w, o->id, (hprof_type)o->type, r->objects[i], o->count);
    }
}

hprof_result write_typed(runtime *r) {
    const dump *d = r->original;
    hprof_options options = r->options;
    if (options.format != HPROF_ANDROID || options.id_size != 4)
        options.format = HPROF_STANDARD;
    options.first_id = first_free_id(d);

    hprof_writer *w = hprof_open_memory(&options);
    declare_stacks(w, r);
    declare_classes(w, r);
    for (size_t i = 0; i < d->object_count; i++)
        if (d->objects[i].tag == SUB_OBJECT_ARRAY)
            array_class(w, d, &d->objects[i]);
    hprof_begin_heap(w);
    write_roots(w, r);
    write_objects(w, r);
    return hprof_close(w);
}
