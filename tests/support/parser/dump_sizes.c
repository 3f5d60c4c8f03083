/* The sizes that MAT and VisualVM work out for the objects of a dump. */
#include "dump.h"

#include <stdlib.h>
#include <string.h>

enum { ARRAY_LENGTH_SIZE = 4, ALIGNMENT = 8 };

static uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

static uint64_t get_own_field_size(const dump *d, const dump_class *c, unsigned reference_size) {
    uint64_t size = 0;
    for (const dump_field *f = c->fields; f < c->fields + c->field_count; f++)
        size += f->type == TYPE_REF ? reference_size : dump_type_size(d, f->type);
    return size;
}

/* MAT takes the declared size, unrounded, only from a direct subclass of <method>. For any other
 * class it adds up the fields, except those of a class that has no superclass, and rounds each
 * level of the hierarchy up to the size of a reference. */
static uint64_t get_size_in_mat(const dump *d, const dump_object *object) {
    const unsigned reference_size = d->overlapping_array ? 4 : d->id_size;
    uint64_t size = d->id_size + reference_size;
    if (object->tag == SUB_OBJECT_ARRAY)
        return round_up(size + ARRAY_LENGTH_SIZE + (uint64_t)object->count * reference_size,
                        ALIGNMENT);
    if (object->tag != SUB_INSTANCE)
        return round_up(round_up(size + ARRAY_LENGTH_SIZE, reference_size) + object->size,
                        ALIGNMENT);
    const dump_class *c = dump_class_of(d, object);
    if (c->parent && strcmp(c->parent->name, "<method>") == 0)
        return c->instance_size;
    for (; c->parent; c = c->parent)
        size += round_up(get_own_field_size(d, c, reference_size), reference_size);
    return round_up(size, ALIGNMENT);
}

/* VisualVM takes the declared size of java.lang.Object as the header of every array, and with
 * 8-byte ids it takes what that size has beyond one id as the size of a reference. */
static uint64_t get_size_in_visualvm(const dump *d, const dump_object *object) {
    if (object->tag == SUB_INSTANCE)
        return dump_class_of(d, object)->instance_size;
    const uint64_t header = dump_find_class_named(d, "java.lang.Object")->instance_size;
    const uint64_t elements =
        object->type == TYPE_REF && d->id_size == 8 ? object->count * (header - 8) : object->size;
    return round_up(header + ARRAY_LENGTH_SIZE + elements, ALIGNMENT);
}

uint64_t dump_shallow_size(const dump *d, const dump_object *object, dump_reader reader) {
    return reader == IN_MAT ? get_size_in_mat(d, object) : get_size_in_visualvm(d, object);
}

/* ---- Retained sizes ------------------------------------------------------------------------ */

typedef struct {
    const dump *d;
    bool *seen;      /* For each object of the dump. */
    size_t *pending; /* The objects that are seen, but whose references are not yet followed. */
    size_t pending_count;
} search;

static void reach(search *s, uint64_t id) {
    const dump_object *object = dump_find_object(s->d, id);
    if (!object || s->seen[object - s->d->objects])
        return;
    s->seen[object - s->d->objects] = true;
    s->pending[s->pending_count++] = (size_t)(object - s->d->objects);
}

static void reach_roots(search *s) {
    for (size_t i = 0; i < s->d->root_count; i++)
        reach(s, s->d->roots[i].id);
    for (size_t i = 0; i < s->d->class_count; i++) {
        const dump_class *c = &s->d->classes[i];
        reach(s, c->loader);
        reach(s, c->signers);
        reach(s, c->protection_domain);
        for (size_t f = 0; f < c->static_count; f++)
            if (c->statics[f].type == TYPE_REF)
                reach(s, c->statics[f].bits);
    }
}

/* Returns the total size of the pending objects and of those not yet seen that they lead to. */
static uint64_t follow_pending(search *s, dump_reader reader) {
    uint64_t total = 0;
    while (s->pending_count) {
        const dump_object *object = &s->d->objects[s->pending[--s->pending_count]];
        total += dump_shallow_size(s->d, object, reader);
        for (dump_fields f = dump_fields_of(s->d, object); dump_next_field(&f);)
            if (f.field.type == TYPE_REF)
                reach(s, f.field.bits);
        for (size_t i = 0; object->tag == SUB_OBJECT_ARRAY && i < object->count; i++)
            reach(s, dump_element(s->d, object, i));
    }
    return total;
}

/* The first search marks what stays alive without the object, and the second counts the rest. */
uint64_t dump_retained_size(const dump *d, uint64_t id, dump_reader reader) {
    const dump_object *object = dump_find_object(d, id);
    if (!object)
        return 0;
    search s = {.d = d,
                .seen = allocate_array(d->object_count, sizeof *s.seen),
                .pending = allocate_array(d->object_count, sizeof *s.pending)};
    s.seen[object - d->objects] = true;
    reach_roots(&s);
    follow_pending(&s, reader);
    s.pending[s.pending_count++] = (size_t)(object - d->objects);
    const uint64_t size = follow_pending(&s, reader);
    free(s.seen);
    free(s.pending);
    return size;
}

/* ---- The file ------------------------------------------------------------------------------ */

size_t dump_get_padding_size(const dump *d) {
    size_t size = 0;
    for (size_t i = 0; i < d->name_count; i++)
        size += d->names[i].text[0] ? 0 : d->names[i].size;
    return size;
}
