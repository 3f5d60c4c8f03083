/* Compares a dump with the model that wrote it. */
#include "model_parts.h"

#include "support/fixtures.h"

static unsigned get_type_code(hprof_type type) { return is_reference_type(type) ? TYPE_REF : type; }

static unsigned get_heap_code(const model *m, hprof_heap heap) {
    return m->plan.options.format == HPROF_ANDROID ? heap : 0;
}

bool model_is_all_zero(const uint8_t *bytes, size_t size) {
    return !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

uint64_t model_get_shown_bits(const model *m, hprof_value value) {
    const bool is_number = !is_reference_type(value.type) && value.type != HPROF_BOOL;
    return is_number && m->plan.options.blank_arrays ? 0 : value.bits;
}

/* ---- Classes, stacks and the record -------------------------------------------------------- */

static void verify_class(const model *m, const dump *d, const model_class *c) {
    const dump_class *found = class_with_id(d, c->id);
    assert_string_equal(found->source_name, c->name.shown);
    assert_int_equal(found->super,
                     c->super ? c->super->id : class_named(d, "java.lang.Object")->id);
    assert_int_equal(found->heap, get_heap_code(m, c->heap));
    assert_int_equal(found->field_count, c->own_field_count);
    for (size_t i = 0; i < c->own_field_count; i++) {
        assert_string_equal(found->fields[i].name, c->fields[i].name);
        assert_int_equal(found->fields[i].type, get_type_code(c->fields[i].type));
    }
    assert_int_equal(found->static_count, c->static_count);
    for (size_t i = 0; i < c->static_count; i++) {
        assert_string_equal(found->statics[i].name, c->statics[i].name);
        assert_int_equal(found->statics[i].type, get_type_code(c->statics[i].value.type));
        assert_int_equal(found->statics[i].bits, model_get_shown_bits(m, c->statics[i].value));
    }
}

static void verify_extra_classes(const model *m, const dump *d) {
    size_t count = 0;
    for (size_t i = 0; i < d->class_count; i++)
        count += strncmp(d->classes[i].source_name, "extra.", strlen("extra.")) == 0;
    assert_int_equal(count, m->plan.extra_classes);
}

/* A line break in a frame is written as a backslash and a letter. */
static void assert_equal_but_for_breaks(const char *shown, const char *given) {
    for (; *given; given++, shown++) {
        if (*given == '\n')
            assert_int_equal(*shown++, '\\');
        assert_int_equal(*shown, *given == '\n' ? 'n' : *given);
    }
    assert_string_equal(shown, "");
}

/* With blank_arrays, threads are numbered in the order of their declaration. */
static const char *get_thread_name(const model *m, const model_stack *thread) {
    static const char *const numbered_names[MODEL_THREADS] = {"thread 1", "thread 2"};
    return m->plan.options.blank_arrays ? numbered_names[thread - m->threads] : thread->name.shown;
}

static void verify_stack(const model *m, const dump *d, hprof_serial trace,
                         const model_stack *stack) {
    assert_int_equal(trace_with_serial(d, trace)->frame_count,
                     stack->frame_count + (stack->thread != NULL));
    for (size_t i = 0; i < stack->frame_count; i++) {
        const dump_frame *found = frame_of(d, trace, i);
        assert_string_equal(found->method, stack->shown[i].method);
        assert_string_equal(found->signature, stack->shown[i].signature);
        assert_string_equal(found->file, stack->shown[i].file);
        assert_string_equal(found->class_name, stack->shown[i].class_name);
        assert_int_equal(found->line, stack->shown[i].line);
    }
    if (stack->thread) {
        const dump_frame *outermost = frame_of(d, trace, stack->frame_count);
        assert_string_equal(outermost->class_name, "(thread)");
        assert_equal_but_for_breaks(outermost->method, get_thread_name(m, stack->thread));
    }
}

static void verify_thread(const model *m, const dump *d, const model_stack *thread) {
    const dump_root *root = thread_with_serial(d, thread->serial);
    assert_text(d, field_of(d, root->id, "name"), get_thread_name(m, thread));
    verify_stack(m, d, root->trace, thread);
}

static void verify_record(const model *m, const dump *d) {
    size_t count = 0;
    for (const dump_record *r = d->records; r < d->records + d->record_count; r++) {
        if (r->tag != TAG_ALLOC_SITES)
            continue;
        assert_int_equal(dump_big_endian(r->body, 4), r->size);
        count++;
    }
    assert_int_equal(count, m->plan.record);
}

/* ---- Objects and roots --------------------------------------------------------------------- */

static void verify_fields(const model *m, const dump *d, const model_object *o,
                          const dump_object *found) {
    const uint8_t *encoded = o->encoded;
    dump_fields f = dump_fields_of(d, found);
    for (const hprof_field *field = o->cls->fields; field < o->cls->fields + o->count; field++) {
        const unsigned size = model_get_encoded_size(m, field->type);
        const hprof_value given = {dump_big_endian(encoded, size), field->type};
        assert_true(dump_next_field(&f));
        assert_int_equal(f.field.bits, model_get_shown_bits(m, given));
        encoded += size;
    }
}

/* For an instance or an array that is one record. */
static void verify_values(const model *m, const dump *d, const model_object *o) {
    const dump_object *found = object_with_id(d, o->id);
    assert_int_equal(found->size, o->encoded_size);
    if (o->kind == MODEL_INSTANCE)
        verify_fields(m, d, o, found);
    else if (o->kind == MODEL_PRIMITIVES && m->plan.options.blank_arrays)
        assert_true(model_is_all_zero(found->data, found->size));
    else
        assert_true(memcmp(found->data, o->encoded, found->size) == 0);

    const uint64_t size = model_get_size_range(m, o).max;
    assert_int_equal(dump_shallow_size(d, found, IN_VISUALVM), size);
    if (o->kind == MODEL_REFERENCES || (o->kind == MODEL_INSTANCE && !o->cls->declared_size))
        assert_int_equal(dump_shallow_size(d, found, IN_MAT), size);
}

static bool could_be_separator(const dump *d, const dump_object *o) {
    return o->tag == SUB_OBJECT_ARRAY && !o->count &&
           strcmp(dump_class_of(d, o)->source_name, "java.lang.Object[]") == 0;
}

/* Returns how many objects of the dump stand for this one. */
static size_t verify_object(const model *m, const dump *d, const model_object *o) {
    const dump_object *found = object_with_id(d, o->id);
    assert_true(o->given_id == HPROF_NEW || o->given_id == o->id);
    assert_int_equal(found->trace, m->traces[o->trace].serial);
    assert_int_equal(found->heap, get_heap_code(m, o->heap));
    if (o->kind == MODEL_TEXT)
        return model_verify_text(m, d, o);
    if (o->kind == MODEL_NODE)
        return model_verify_node(m, d, o);
    if (o->kind == MODEL_PRIMITIVES)
        assert_int_equal(found->type, o->type);
    else
        assert_int_equal(found->class_id,
                         o->cls ? o->cls->id : class_named(d, "java.lang.Object[]")->id);
    if (o->heap_size)
        return model_verify_block(m, d, o);
    verify_values(m, d, o);
    return 1;
}

/* Besides those for the model's objects there may be only its threads and separator arrays. */
static void verify_objects(const model *m, const dump *d) {
    enum { OBJECTS_PER_THREAD = 3 };
    size_t expected = OBJECTS_PER_THREAD * MODEL_THREADS, found = 0;
    for (const model_object *o = m->objects; o < m->objects + m->plan.object_count; o++)
        expected += verify_object(m, d, o) - could_be_separator(d, object_with_id(d, o->id));
    for (size_t i = 0; i < d->object_count; i++)
        found += !could_be_separator(d, &d->objects[i]);
    assert_int_equal(found, expected);
}

/* The roots of classes are left to the strict reader. */
static void verify_roots(const model *m, const dump *d) {
    index_map roots = {0};
    size_t expected = MODEL_THREADS, found = 0;
    for (size_t i = 0; i < d->root_count; i++) {
        index_add(&roots, d->roots[i].id, i);
        found += d->roots[i].kind != SUB_ROOT_STICKY_CLASS || !dump_find_class(d, d->roots[i].id);
    }
    for (const model_object *o = m->objects; o < m->objects + m->plan.object_count; o++) {
        const dump_root *root = INDEX_FIND(&roots, o->id, d->roots);
        assert_int_equal(root ? root->kind : 0, model_get_root_tag(m, o));
        if (!root)
            continue;
        if (root->has_thread)
            assert_int_equal(root->thread, m->threads[o->root.thread].serial);
        if (root->kind == SUB_ROOT_JNI_LOCAL || root->kind == SUB_ROOT_JAVA_FRAME)
            assert_int_equal(root->frame, o->root.frame);
        expected += 1 + o->root.repeats;
    }
    assert_int_equal(found, expected);
    index_free(&roots);
}

dump *model_read(const model *m, const void *bytes, size_t size) {
    dump *d = read_strictly(bytes, size, 0);
    for (size_t i = 0; i < MODEL_CLASSES; i++)
        verify_class(m, d, &m->classes[i]);
    verify_class(m, d, &m->array_class);
    verify_extra_classes(m, d);
    for (size_t i = 0; i < MODEL_THREADS; i++)
        verify_thread(m, d, &m->threads[i]);
    for (size_t i = 0; i < MODEL_TRACES; i++)
        verify_stack(m, d, m->traces[i].serial, &m->traces[i]);
    verify_record(m, d);
    verify_objects(m, d);
    model_verify_node_classes(m, d);
    verify_roots(m, d);
    return d;
}

void model_verify(const model *m, const void *bytes, size_t size) {
    dump_free(model_read(m, bytes, size));
}
