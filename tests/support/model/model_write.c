/* Walks a model and writes it. Threads may each write their own share at once. */
#undef NDEBUG
#include "model_parts.h"

#include "support/fakes/lock_state.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    model *m;
    hprof_writer *w;
    write_method method;
} walk;

/* ---- One object ---------------------------------------------------------------------------- */

static bool is_pending(const walk *k, const model_object *o) {
    return o < k->m->objects + k->m->plan.spooled_count;
}

static void set_origin(const walk *k, const model_object *o) {
    hprof_set_heap(k->w, o->heap);
    hprof_set_trace(k->w, o->trace ? k->m->traces[o->trace].serial : 0);
}

static void write_root(const walk *k, const model_object *o) {
    const model_root *root = &o->root;
    const hprof_serial thread =
        root->thread < MODEL_THREADS ? k->m->threads[root->thread].serial : 0;
    if (root->kind == HPROF_ROOT_JNI_GLOBAL && !thread)
        hprof_root(k->w, o->id);
    else
        hprof_root_as(k->w, o->id, root->kind, thread, root->frame);
}

/* The call settles the ids that the writer has batched, so most objects go without it. An id of the
 * plan's own choosing may have been generated already. */
static void check_has_object(const walk *k, const model_object *o) {
    const model_plan *plan = &k->m->plan;
    const hprof_id id = o->written ? o->id : o->given_id;
    if (!(plan->options.check || plan->options.follow) || (o - k->m->objects) % 8 != 1 ||
        id == HPROF_NEW || plan->id_step)
        return;
    const bool has_object = hprof_has_object(k->w, id);
    assert(has_object == o->written || !hprof_ok(k->w));
}

static void finish_object(const walk *k, model_object *o) {
    o->written = true;
    check_has_object(k, o);
    o->write_index = is_pending(k, o) ? ++k->m->pending_count : 0;
    for (size_t i = 0; o->root.kind && i <= o->root.repeats; i++)
        write_root(k, o);
    if (o->flush)
        hprof_flush(k->w);
    host_expect_unlocked();
}

static void write_unless_node(const walk *k, model_object *o) {
    set_origin(k, o);
    o->id = model_write_contents(k->m, k->w, o, k->method);
    finish_object(k, o);
}

static bool is_plain_element(const model_value *v) {
    return !v->key && !v->inner && v->value.type == HPROF_REF;
}

/* Adds the node's elements from `first` on in one call, and returns how many that were. */
static size_t add_run(const walk *k, const model_object *node, size_t first) {
    size_t count = 0;
    while (first + count < node->count && is_plain_element(&node->values[first + count]))
        count++;
    hprof_id *ids = allocate_array(count, sizeof *ids);
    for (size_t i = 0; i < count; i++)
        ids[i] = node->values[first + i].value.bits;
    hprof_add_elements(k->w, ids, count);
    free(ids);
    return count;
}

/* The key is passed in a buffer that the next key overwrites, since names are copied at the call.
 * An entry's key is followed by another byte than NUL. */
static void add_key(const walk *k, const model_value *v, hprof_value value) {
    char key[300];
    const size_t length = strlen(v->key->given);
    memcpy(key, v->key->given, length + 1);
    if (v->is_entry) {
        key[length] = '?';
        hprof_add_entry(k->w, key, length, value);
    } else {
        hprof_add_named(k->w, key, value);
    }
}

static void add_value(const walk *k, const model_object *node, const model_value *v) {
    if (v->inner && !v->inner->written) {
        write_unless_node(k, v->inner);
        set_origin(k, node);
    }
    const hprof_value value = {model_get_bits(v), v->value.type};
    if (v->key)
        add_key(k, v, value);
    else if (k->method == BY_NAME)
        hprof_add_named(k->w, NULL, value);
    else
        hprof_add(k->w, value);
}

static void write_node(const walk *k, model_object *o) {
    for (const model_value *v = o->values; v < o->values + o->count; v++)
        if (v->inner)
            model_declare_class(k->w, v->inner->cls);
    set_origin(k, o);
    o->id = hprof_begin_node(k->w, o->given_id, o->node_class->given, o->heap_size - o->added_size);
    if (o->added_size)
        hprof_add_size(k->w, o->added_size / 2);
    const bool adds_runs = k->method == WHOLE || (k->method == ANY_METHOD && o->count % 2);
    for (size_t i = 0; i < o->count;)
        if (adds_runs && is_plain_element(&o->values[i]))
            i += add_run(k, o, i);
        else
            add_value(k, o, &o->values[i++]);
    if (o->added_size)
        hprof_add_size(k->w, o->added_size - o->added_size / 2);
    hprof_end(k->w);
    finish_object(k, o);
}

static void write_object(const walk *k, model_object *o) {
    if (o->written)
        return;
    check_has_object(k, o);
    if (is_pending(k, o))
        model_declare_class(k->w, o->cls);
    if (o->kind == MODEL_NODE)
        write_node(k, o);
    else
        write_unless_node(k, o);
}

/* ---- Following ----------------------------------------------------------------------------- */

/* Writes `first` and then whatever hprof_next gives, which must be objects of the model that are
 * not yet written. When it has none left, all that those objects refer to must be written. */
static void follow_from(const walk *k, model_object *first) {
    model_object *const objects = k->m->objects;
    size_t *visited = NULL, visit_count = 0;
    for (model_object *o = first; o;) {
        write_object(k, o);
        *APPEND(visited, visit_count) = (size_t)(o - objects);
        const hprof_id id = hprof_next(k->w);
        o = (model_object *)INDEX_FIND(&k->m->by_given_id, id, objects);
        assert(!id || (o && o->given_id == id && !o->written));
    }
    for (size_t i = 0; i < visit_count && hprof_ok(k->w); i++)
        for (size_t t = 0; t < objects[visited[i]].target_count; t++)
            assert(objects[objects[visited[i]].targets[t]].written);
    free(visited);
}

/* ---- The whole heap ------------------------------------------------------------------------ */

/* hprof_next may give any object, so it is asked only where any object may be written. */
static void write_or_follow(const walk *k, model_object *o, bool may_follow) {
    if (may_follow && k->m->plan.options.follow)
        follow_from(k, o);
    else
        write_object(k, o);
}

void model_write_start(model *m, hprof_writer *w, write_method method) {
    const bool begins_heap = m->plan.spooled_count < m->plan.object_count;
    for (size_t i = 0; i < m->plan.object_count; i++)
        m->objects[i].written = false;
    m->pending_count = 0;
    model_declare_start(m, w);
    for (size_t i = 0; i < m->plan.spooled_count; i++)
        write_or_follow(&(walk){m, w, method}, &m->objects[i], !begins_heap);
    model_declare_rest(m, w);
    if (begins_heap)
        hprof_begin_heap(w);
}

void model_write_share(model *m, hprof_writer *w, size_t index, write_method method) {
    for (size_t i = m->plan.spooled_count; i < m->plan.object_count; i++)
        if (m->objects[i].writer == index)
            write_object(&(walk){m, w, method}, &m->objects[i]);
}

void model_write(model *m, hprof_writer *w, write_method method) {
    hprof_writer *writers[1 + MODEL_WORKERS] = {w};
    model_write_start(m, w, method);
    for (size_t i = 1; i <= m->plan.worker_count; i++)
        writers[i] = hprof_worker(w);
    for (size_t i = m->plan.spooled_count; i < m->plan.object_count; i++)
        write_or_follow(&(walk){m, writers[m->objects[i].writer], method}, &m->objects[i], true);
    for (size_t i = 1; i <= m->plan.worker_count; i++) {
        const hprof_result result = hprof_close(writers[i]);
        (void)result; /* The parent reports it too. */
    }
}
