/* Compares the texts, nodes and blocks in a dump with those of the model. */
#include "model_parts.h"

#include "support/parser/node_view.h"

/* ---- Texts --------------------------------------------------------------------------------- */

static size_t count_characters(const char *utf8, size_t size) {
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += (utf8[i] & 0xC0) != 0x80;
    return count;
}

/* Both forms of the ellipsis take three bytes. */
static void verify_truncated_text(const model_object *o, const char *text, size_t size) {
    enum { ELLIPSIS_SIZE = 3 };
    assert_in_range(size, ELLIPSIS_SIZE, o->encoded_size + ELLIPSIS_SIZE);
    const size_t kept = size - ELLIPSIS_SIZE;
    assert_true(strcmp(text + kept, "...") == 0 || strcmp(text + kept, "\u2026") == 0);
    assert_true(memcmp(text, o->encoded, kept) == 0);
    assert_in_range(count_characters(text, kept), 64, kept);
}

size_t model_verify_text(const model *m, const dump *d, const model_object *o) {
    const text_view view = view_text(d, o->id);
    const model_range range = model_get_size_range(m, o);
    assert_in_range(view.size, range.min, range.max);
    assert_in_range(view.size_in_visualvm, range.min, range.max);
    assert_true(o->heap_size || view.string == o->id);
    if (!m->plan.own_java_lang && (d->id_size == 8 || d->version == 3))
        assert_int_equal(field_of(d, view.string, "count"), view.array->count);

    const bool may_be_truncated =
        o->heap_size && o->heap_size < model_get_whole_text_size(m, o).max;
    size_t size = 0;
    char *text = dump_text(d, view.string, &size);
    assert_non_null(text);
    if (m->plan.options.blank_arrays) {
        assert_true(model_is_all_zero(view.array->data, view.array->size));
        assert_true(may_be_truncated || size == model_get_utf16_length(o));
    } else if (size != o->encoded_size || memcmp(text, o->encoded, size) != 0) {
        assert_true(may_be_truncated);
        verify_truncated_text(o, text, size);
    }
    free(text);
    return view.object_count;
}

/* ---- Blocks -------------------------------------------------------------------------------- */

size_t model_verify_block(const model *m, const dump *d, const model_object *o) {
    enum { MAX_NULL_BYTES = 256 };
    const block_view view = view_block(d, o->id);
    const model_range range = model_get_size_range(m, o);
    assert_in_range(view.size, range.min, range.max);
    assert_in_range(view.element_count, o->count, o->count + MAX_NULL_BYTES / d->id_size);
    assert_true(memcmp(view.array->data, o->encoded, o->encoded_size) == 0);
    assert_true(model_is_all_zero(view.array->data + o->encoded_size,
                                  view.element_count * d->id_size - o->encoded_size));
    return view.object_count;
}

/* ---- Nodes --------------------------------------------------------------------------------- */

static bool may_degrade(const model *m) {
    const hprof_options *options = &m->plan.options;
    return m->plan.variant || options->max_shape_bytes ||
           (options->arena && options->arena_size < model_get_arena_size(m));
}

static size_t count_keys(const model_object *o) {
    size_t count = 0;
    for (size_t i = 0; i < o->count; i++)
        count += o->values[i].key != NULL;
    return count;
}

static bool has_lost_name(const node_view *view) {
    return strncmp(view->class_name, "(other)", strlen("(other)")) == 0;
}

static bool has_lost_keys(const model_object *o, const node_view *view) {
    return count_keys(o) && !view->key_count;
}

static void verify_class_name(const model_object *o, const node_view *view, bool is_array) {
    const char *name = has_lost_name(view) ? "(other)" : o->node_class->shown;
    const char *suffix = !is_array ? "" : strcmp(name, "int") == 0 ? " (node)[]" : "[]";
    char expected[300];
    snprintf(expected, sizeof expected, "%s%s", name, suffix);
    assert_string_equal(view->class_name, expected);
}

static void verify_keys(const model *m, const dump *d, const model_object *o) {
    hprof_named_value *keys = allocate_array(o->count, sizeof *keys);
    size_t count = 0;
    for (const model_value *v = o->values; v < o->values + o->count; v++) {
        if (!v->key)
            continue;
        const hprof_value value = {model_get_bits(v), v->value.type};
        keys[count].name = v->is_entry && m->plan.options.blank_arrays ? "(key)" : v->key->shown;
        keys[count++].value = (hprof_value){model_get_shown_bits(m, value), value.type};
    }
    assert_node_keys(d, o->id, keys, count);
    free(keys);
}

/* Stores the elements that the dump must have, and returns their count. The references that have
 * lost their keys follow the node's own elements. */
static size_t list_elements(const model_object *o, bool keys_are_lost, hprof_id *elements) {
    size_t count = 0;
    for (const model_value *v = o->values; v < o->values + o->count; v++)
        if (!v->key)
            elements[count++] = v->value.type == HPROF_REF ? model_get_bits(v) : 0;
    for (const model_value *v = o->values; keys_are_lost && v < o->values + o->count; v++)
        if (v->key && v->value.type == HPROF_REF)
            elements[count++] = model_get_bits(v);
    return count;
}

/* References that lost their keys, and parts, raise a node's minimum size. Parts also add to its
 * natural size. */
static void verify_node_size(const model *m, const model_object *o, const node_view *view) {
    const model_range range = model_get_size_range(m, o);
    const uint64_t parts_size =
        view->part_count * (model_get_ref_array_size(m, 0) + m->plan.options.id_size);
    const uint64_t max_size = range.max + (o->heap_size ? 0 : parts_size);
    const uint64_t minimum = model_get_ref_array_size(m, view->element_count) + parts_size + 8;
    assert_in_range(view->size, range.min,
                    view->element_count > 8 && minimum > max_size ? minimum : max_size);
}

size_t model_verify_node(const model *m, const dump *d, const model_object *o) {
    node_view view = view_node(d, o->id);
    const bool keys_are_lost = has_lost_keys(o, &view);
    assert_true(may_degrade(m) || !(keys_are_lost || has_lost_name(&view)));
    verify_class_name(o, &view, object_with_id(d, o->id)->tag == SUB_OBJECT_ARRAY);
    if (!keys_are_lost)
        verify_keys(m, d, o);

    /* Only an arena makes parts so short that a model's node fills one. */
    hprof_id *elements = allocate_array(o->count, sizeof *elements);
    const size_t element_count = list_elements(o, keys_are_lost, elements);
    if (m->plan.options.arena_size && element_count > 100 && view.element_count < element_count)
        view = view_split_node(d, o->id);
    assert_view_elements(d, &view, elements, element_count);
    free(elements);
    verify_node_size(m, o, &view);
    return view.object_count;
}

size_t model_count_degraded_nodes(const model *m, const dump *d) {
    size_t count = 0;
    for (const model_object *o = m->objects; o < m->objects + m->plan.object_count; o++) {
        if (o->kind != MODEL_NODE)
            continue;
        const node_view view = view_node(d, o->id);
        count += has_lost_name(&view) || has_lost_keys(o, &view);
    }
    return count;
}

/* The ids of one name have a wrapper class, an array class and two direct classes, and may have the
 * two classes of "(other)". Any further class takes at least 16 nodes, in up to two passes. */
void model_verify_node_classes(const model *m, const dump *d) {
    const model_object *const end = m->objects + m->plan.object_count;
    index_map names = {};
    for (const model_object *first = m->objects; first < end; first++) {
        if (first->kind != MODEL_NODE || !index_add(&names, (uintptr_t)first->node_class, 0))
            continue;
        index_map classes = {};
        size_t node_count = 0;
        for (const model_object *o = first; o < end; o++) {
            if (o->node_class != first->node_class)
                continue;
            index_add(&classes, object_with_id(d, o->id)->class_id, 0);
            node_count++;
        }
        assert_in_range(classes.count, 1, (may_degrade(m) ? 6 : 4) + node_count / 8);
        index_free(&classes);
    }
    index_free(&names);
}
