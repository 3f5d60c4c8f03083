/* The indexes and links of a parsed dump, and the look-ups that use them. */
#include "dump.h"

#include <stdlib.h>
#include <string.h>

/* ---- Look-ups ------------------------------------------------------------------------------ */

const dump_name *dump_find_name(const dump *d, uint64_t id) {
    return INDEX_FIND(&d->index.names, id, d->names);
}

const dump_load *dump_find_load(const dump *d, uint64_t class_id) {
    return INDEX_FIND(&d->index.loads, class_id, d->loads);
}

const dump_load *dump_find_load_serial(const dump *d, uint32_t serial) {
    return INDEX_FIND(&d->index.load_serials, serial, d->loads);
}

const dump_frame *dump_find_frame(const dump *d, uint64_t id) {
    return INDEX_FIND(&d->index.frames, id, d->frames);
}

const dump_trace *dump_find_trace(const dump *d, uint32_t serial) {
    return INDEX_FIND(&d->index.traces, serial, d->traces);
}

const dump_root *dump_find_thread(const dump *d, uint32_t serial) {
    return INDEX_FIND(&d->index.threads, serial, d->threads);
}

const dump_object *dump_find_object(const dump *d, uint64_t id) {
    return INDEX_FIND(&d->index.objects, id, d->objects);
}

const dump_class *dump_find_class(const dump *d, uint64_t id) {
    return INDEX_FIND(&d->index.classes, id, d->classes);
}

bool dump_has_id(const dump *d, uint64_t id) {
    return dump_find_object(d, id) || dump_find_class(d, id);
}

bool dump_is_subclass(const dump_class *c, const char *ancestor_name) {
    while (c && strcmp(c->source_name, ancestor_name) != 0)
        c = c->parent;
    return c != NULL;
}

static uint64_t fnv1a_hash(const char *text) {
    uint64_t hash = 0xCBF29CE484222325U;
    for (; *text; text++)
        hash = (hash ^ (uint8_t)*text) * 0x100000001B3U;
    return hash;
}

/* The text's hash, or the first key after it that no other text has taken. */
static uint64_t text_key(const dump *d, const char *text) {
    for (uint64_t key = fnv1a_hash(text);; key++) {
        const dump_name *holder = INDEX_FIND(&d->index.texts, key, d->names);
        if (!holder || strcmp(holder->text, text) == 0)
            return key;
    }
}

const dump_name *dump_find_text(const dump *d, const char *text) {
    return INDEX_FIND(&d->index.texts, text_key(d, text), d->names);
}

/* The name's hash, or the first key after it that no other class name has taken. */
static uint64_t class_name_key(const dump *d, const char *source_name) {
    for (uint64_t key = fnv1a_hash(source_name);; key++) {
        const dump_class *holder = INDEX_FIND(&d->index.class_names, key, d->classes);
        if (!holder || strcmp(holder->source_name, source_name) == 0)
            return key;
    }
}

static const dump_class *find_by_source_name(const dump *d, const char *source_name) {
    return INDEX_FIND(&d->index.class_names, class_name_key(d, source_name), d->classes);
}

const dump_class *dump_find_class_named(const dump *d, const char *name) {
    char *source_name = dump_source_name(name);
    const dump_class *c = find_by_source_name(d, source_name);
    free(source_name);
    return c;
}

const dump_class *dump_class_of(const dump *d, const dump_object *object) {
    const char *primitive_array = dump_primitive_array_name(object->type);
    return primitive_array ? find_by_source_name(d, primitive_array)
                           : dump_find_class(d, object->class_id);
}

const dump_frame *dump_trace_frame(const dump *d, const dump_trace *trace, size_t depth) {
    if (depth >= trace->frame_count)
        return NULL;
    return dump_find_frame(d, dump_big_endian(trace->frame_ids + depth * d->id_size, d->id_size));
}

const dump_root *dump_find_root(const dump *d, uint64_t id) {
    for (size_t i = 0; i < d->root_count; i++)
        if (d->roots[i].id == id)
            return &d->roots[i];
    return NULL;
}

const dump_field *dump_find_static(const dump_class *c, const char *name) {
    for (size_t i = 0; i < c->static_count; i++)
        if (strcmp(c->statics[i].name, name) == 0)
            return &c->statics[i];
    return NULL;
}

/* ---- Linking ------------------------------------------------------------------------------- */

static const char *text_of_name(const dump *d, uint64_t id) {
    const dump_name *name = dump_find_name(d, id);
    return name ? name->text : "";
}

static void link_load(dump *d, size_t i) {
    dump_load *load = &d->loads[i];
    index_add(&d->index.loads, load->id, i);
    index_add(&d->index.load_serials, load->serial, i);
    load->name = text_of_name(d, load->name_id);
    load->source_name = dump_source_name(load->name);
}

static void link_frame(dump *d, size_t i) {
    dump_frame *frame = &d->frames[i];
    index_add(&d->index.frames, frame->id, i);
    frame->method = text_of_name(d, frame->method_id);
    frame->signature = text_of_name(d, frame->signature_id);
    frame->file = text_of_name(d, frame->file_id);
    const dump_load *load = dump_find_load_serial(d, frame->class_serial);
    frame->class_name = load ? load->source_name : "";
}

static void link_class(dump *d, size_t i) {
    dump_class *c = &d->classes[i];
    const dump_load *load = dump_find_load(d, c->id);
    c->name = load ? load->name : "";
    c->source_name = load ? load->source_name : "";
    index_add(&d->index.classes, c->id, i);
    index_add(&d->index.class_names, class_name_key(d, c->source_name), i);
    for (size_t f = 0; f < c->static_count; f++)
        c->statics[f].name = text_of_name(d, c->statics[f].name_id);
    for (size_t f = 0; f < c->field_count; f++) {
        c->fields[f].name = text_of_name(d, c->fields[f].name_id);
        c->field_bytes += dump_type_size(d, c->fields[f].type);
    }
}

static void inherit(dump_class *c, const dump_class *parent) {
    c->parent = parent;
    c->inherits_from = parent->field_count ? parent : parent->inherits_from;
    c->field_bytes += parent->field_bytes;
}

/* Climbs from each class to one that was seen before, then links on the way back down. A superclass
 * that is seen but not yet linked lies on the same climb, so it closes a cycle. */
static void link_hierarchy(dump *d) {
    enum { UNSEEN, CLIMBING, LINKED };
    uint8_t *state = allocate_array(d->class_count, sizeof *state);
    size_t *path = allocate_array(d->class_count, sizeof *path);
    for (size_t i = 0; i < d->class_count; i++) {
        size_t depth = 0;
        const dump_class *above = &d->classes[i];
        while (above && state[above - d->classes] == UNSEEN) {
            state[path[depth++] = (size_t)(above - d->classes)] = CLIMBING;
            above = above->super ? dump_find_class(d, above->super) : NULL;
        }
        while (depth--) {
            dump_class *c = &d->classes[path[depth]];
            if (above && state[above - d->classes] == LINKED)
                inherit(c, above);
            state[path[depth]] = LINKED;
            above = c;
        }
    }
    free(path);
    free(state);
}

/* MAT compares the ids as signed numbers, and assumes an array header of 16 bytes. */
static const dump_object *find_overlapping_array(const dump *d) {
    int64_t previous_start = 0, previous_end = 0;
    for (size_t i = 0; d->id_size == 8 && i < d->object_count; i++) {
        const dump_object *o = &d->objects[i];
        if (o->tag != SUB_OBJECT_ARRAY)
            continue;
        if ((int64_t)o->id > previous_start && (int64_t)o->id < previous_end)
            return o;
        previous_start = (int64_t)o->id;
        previous_end = (int64_t)(o->id + 16 + o->size);
    }
    return NULL;
}

void dump_link(dump *d) {
    for (size_t i = 0; i < d->name_count; i++) {
        index_add(&d->index.names, d->names[i].id, i);
        index_add(&d->index.texts, text_key(d, d->names[i].text), i);
    }
    for (size_t i = 0; i < d->trace_count; i++)
        index_add(&d->index.traces, d->traces[i].serial, i);
    for (size_t i = 0; i < d->thread_count; i++)
        index_add(&d->index.threads, d->threads[i].thread, i);
    for (size_t i = 0; i < d->object_count; i++)
        index_add(&d->index.objects, d->objects[i].id, i);
    for (size_t i = 0; i < d->load_count; i++)
        link_load(d, i);
    for (size_t i = 0; i < d->frame_count; i++)
        link_frame(d, i);
    for (size_t i = 0; i < d->class_count; i++)
        link_class(d, i);
    link_hierarchy(d);
    d->overlapping_array = find_overlapping_array(d);
}
