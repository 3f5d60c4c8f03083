#include "facts.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ELEMENTS_SHOWN = 12, ORACLE_SAMPLING = 64 };

/* ---- Words --------------------------------------------------------------------------------- */

static void begin_fact(const char *topic, hprof_id id) { printf("\n%s\t%" PRIu64, topic, id); }
static void print_number(int64_t number) { printf("\t%" PRId64, number); }

static void print_word(const char *word) {
    putchar('\t');
    for (; *word; word++)
        if (strchr("\t\r\n%", *word))
            printf("%%%02X", (unsigned)*word);
        else
            putchar(*word);
}

/* A value is its type's code and its bits. Java cannot tell one NaN from another. */
static void print_value(hprof_type type, uint64_t bits) {
    const bool is_nan = (type == HPROF_FLOAT32 && (bits & 0x7FFFFFFF) > 0x7F800000) ||
                        (type == HPROF_FLOAT64 && bits << 1 > UINT64_C(0x7FF) << 53);
    if (is_nan)
        print_word("NaN");
    else
        printf("\t%d:%" PRIu64, is_reference_type(type) ? HPROF_REF : type, bits);
}

/* Prints the value at this position in the object's record, and returns the position after it. */
static size_t print_encoded(const model *m, const model_object *o, hprof_type type, size_t at) {
    print_value(type, dump_big_endian(o->encoded + at, model_get_encoded_size(m, type)));
    return at + model_get_encoded_size(m, type);
}

/* ---- Classes, threads and objects ---------------------------------------------------------- */

static void print_class(const model_class *c) {
    begin_fact("class", c->id);
    for (const model_class *level = c; level; level = level->super) {
        print_word(level->name.shown);
        print_number((int64_t)level->own_field_count);
    }
    begin_fact("statics", c->id);
    for (size_t i = 0; i < c->static_count; i++) {
        print_word(c->statics[i].name);
        print_value(c->statics[i].value.type, c->statics[i].value.bits);
    }
}

static void print_thread(const model_stack *thread) {
    begin_fact("thread", 0);
    print_word(thread->name.shown);
    for (const hprof_frame *f = thread->shown; f < thread->shown + thread->frame_count; f++) {
        print_word(f->class_name);
        print_word(f->method);
        print_word(f->file);
        print_number(f->line > 0 ? f->line : 0);
    }
}

static void print_instance(const model *m, const model_object *o) {
    begin_fact("instance", o->id);
    print_word(o->cls->name.shown);
    for (size_t i = 0, at = 0; i < o->count; i++) {
        print_word(o->cls->fields[i].name);
        at = print_encoded(m, o, o->cls->fields[i].type, at);
    }
}

static void print_array(const model *m, const model_object *o) {
    begin_fact("array", o->id);
    if (o->kind == MODEL_PRIMITIVES)
        print_word(dump_primitive_array_name(o->type));
    else
        print_word(o->cls ? o->cls->name.shown : "java.lang.Object[]");
    print_number((int64_t)o->count);
    for (size_t i = 0, at = 0; i < o->count && i < ELEMENTS_SHOWN; i++)
        at = print_encoded(m, o, o->type, at);
}

static void print_text(const model_object *o) {
    begin_fact(o->heap_size ? "sized text" : "text", o->id);
    print_word((const char *)o->encoded);
}

static void print_node(const model_object *o) {
    begin_fact("node", o->id);
    print_word(o->node_class->shown);
    for (const model_value *v = o->values; v < o->values + o->count; v++) {
        if (v->key) {
            print_word(v->key->shown);
            print_value(v->value.type, model_get_bits(v));
        }
    }
}

static void print_root(const model *m, const model_object *o) {
    const unsigned tag = model_get_root_tag(m, o);
    begin_fact("root", o->id);
    print_number(tag);
    if (tag == SUB_ROOT_JNI_LOCAL || tag == SUB_ROOT_JAVA_FRAME) {
        print_word(m->threads[o->root.thread].name.shown);
        print_number(o->root.frame);
    }
}

static void print_object(const model *m, const model_object *o) {
    switch (o->kind) {
    case MODEL_INSTANCE: print_instance(m, o); break;
    case MODEL_TEXT: print_text(o); break;
    case MODEL_NODE: print_node(o); break;
    default: print_array(m, o);
    }
    if (o->root.kind)
        print_root(m, o);
    begin_fact("heap", o->id);
    print_number(o->heap);
}

/* ---- Retained sizes and paths -------------------------------------------------------------- */

typedef struct {
    size_t
        *holders; /* For each object, how many roots and references of live objects lead to it. */
    size_t *pending, pending_count;
    const model_object *without;
} search;

static void reach(search *s, const model *m, size_t index) {
    if (&m->objects[index] != s->without && !s->holders[index]++)
        s->pending[s->pending_count++] = index;
}

static void reach_statics(search *s, const model *m, const model_class *c) {
    for (const hprof_named_value *v = c->statics; v < c->statics + c->static_count; v++) {
        const model_object *o = INDEX_FIND(&m->by_given_id, v->value.bits, m->objects);
        if (o && is_reference_type(v->value.type))
            reach(s, m, (size_t)(o - m->objects));
    }
}

/* Returns each object's number of holders in the heap that is left without one object (or with
 * all, for NULL). The result is yours to free. */
static size_t *count_holders(const model *m, const model_object *without) {
    search s = {.holders = allocate_array(m->plan.object_count, sizeof *s.holders),
                .pending = allocate_array(m->plan.object_count, sizeof *s.pending),
                .without = without};
    for (size_t i = 0; i < MODEL_CLASSES; i++)
        reach_statics(&s, m, &m->classes[i]);
    for (size_t i = 0; i < m->plan.object_count; i++)
        if (m->objects[i].root.kind)
            reach(&s, m, i);
    while (s.pending_count) {
        const model_object *o = &m->objects[s.pending[--s.pending_count]];
        for (size_t i = 0; i < o->target_count; i++)
            reach(&s, m, o->targets[i]);
    }
    free(s.pending);
    return s.holders;
}

static void print_retained_size(const model *m, const model_object *o, const size_t *holders,
                                const model_range *sizes) {
    size_t *holders_without = count_holders(m, o);
    model_range total = {0, 0};
    for (size_t i = 0; i < m->plan.object_count; i++) {
        if (holders[i] && !holders_without[i]) {
            total.min += sizes[i].min;
            total.max += sizes[i].max;
        }
    }
    begin_fact("retained", o->id);
    print_number((int64_t)total.min);
    print_number((int64_t)total.max);
    free(holders_without);
}

/* The path from an object with only one holder must lead through that holder's key. */
static void print_paths(const model *m, const model_object *node, const size_t *holders) {
    for (const model_value *v = node->values; v < node->values + node->count; v++) {
        if (!v->key || v->value.type != HPROF_REF)
            continue;
        const model_object *target =
            v->inner ? v->inner : INDEX_FIND(&m->by_given_id, v->value.bits, m->objects);
        if (target && holders[target - m->objects] == 1) {
            begin_fact("path", target->id);
            print_word(v->key->shown);
            print_number((int64_t)node->id);
        }
    }
}

static void print_live_objects(const model *m, const dump *d) {
    size_t *holders = count_holders(m, NULL);
    model_range *sizes = allocate_array(m->plan.object_count, sizeof *sizes);
    for (size_t i = 0; i < m->plan.object_count; i++)
        sizes[i] = model_get_size_range(m, &m->objects[i]);
    for (size_t i = 0; i < m->plan.object_count; i++) {
        const model_object *o = &m->objects[i];
        if (!holders[i])
            continue;
        print_retained_size(m, o, holders, sizes);
        if (o->kind == MODEL_NODE)
            print_paths(m, o, holders);
        if (i % ORACLE_SAMPLING == 0) {
            begin_fact("oracle", o->id);
            print_number((int64_t)dump_retained_size(d, o->id, IN_VISUALVM));
        }
    }
    free(sizes);
    free(holders);
}

void print_facts(const model *m, const dump *d) {
    for (size_t i = 0; i < MODEL_CLASSES; i++)
        print_class(&m->classes[i]);
    for (size_t i = 0; i < MODEL_THREADS; i++)
        print_thread(&m->threads[i]);
    for (size_t i = 0; i < m->plan.object_count; i++)
        print_object(m, &m->objects[i]);
    print_live_objects(m, d);
    putchar('\n');
}
