/* What a node becomes in the dump. Sizes, names, parts and the quota have files of their own. */
#include "support/node_calls.h"
#include "support/output_fixture.h"

enum { NODE = 0x1000, OTHER = 0x2000, A = 0x3000, B = 0x4000, C = 0x5000 };

static hprof_writer *with_leaves(hprof_writer *w) {
    write_leaf(w, A);
    write_leaf(w, B);
    write_leaf(w, C);
    return w;
}

/* ---- Keys and elements --------------------------------------------------------------------- */

static void named_values_of_every_type_show_as_fields(void **state) {
    const hprof_named_value values[] = {
        {"ref", hprof_ref(A)},          {"null", hprof_ref(0)},
        {"bool", hprof_bool(true)},     {"char", hprof_char16(0x3042)},
        {"float", hprof_float32(1.5F)}, {"double", hprof_float64(-2.5)},
        {"byte", hprof_int8(-7)},       {"short", hprof_int16(-4)},
        {"int", hprof_int32(-100000)},  {"long", hprof_int64(INT64_MIN + 1)},
    };
    hprof_writer *w = with_leaves(open_memory(state));
    assert_int_equal(write_node(w, NODE, "vm.Row", 0, values, COUNT_OF(values)), NODE);
    const hprof_id again = write_node(w, HPROF_NEW, "vm.Row", 0, values, COUNT_OF(values));

    dump *d = close_and_read(w);
    assert_string_equal(view_node(d, NODE).class_name, "vm.Row");
    assert_node_keys(d, NODE, values, COUNT_OF(values));
    assert_node_keys(d, again, values, COUNT_OF(values));
    assert_int_equal(object_with_id(d, again)->class_id, object_with_id(d, NODE)->class_id);
    assert_null(view_node(d, NODE).elements);
    dump_free(d);
}

static void all_three_reference_types_make_one_kind_of_edge(void **state) {
    hprof_writer *w = with_leaves(open_memory(state));
    hprof_begin_node(w, NODE, "Row", 0);
    hprof_add_named(w, "pointer", (hprof_value){A, HPROF_POINTER});
    hprof_add_named(w, "narrow", (hprof_value){B, HPROF_REF32});
    hprof_add(w, (hprof_value){B, HPROF_POINTER});
    hprof_add(w, (hprof_value){C, HPROF_REF32});
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_node_keys(d, NODE, HPROF_VALUES({"pointer", hprof_ref(A)}, {"narrow", hprof_ref(B)}));
    assert_node_elements(d, NODE, (const hprof_id[]){B, C}, 2);
    dump_free(d);
}

static void keys_and_elements_mix_in_any_order(void **state) {
    hprof_writer *w = with_leaves(open_memory(state));
    hprof_begin_node(w, NODE, "Table", 0);
    hprof_add(w, hprof_ref(A));
    hprof_add_named(w, "meta", hprof_ref(C));
    hprof_add_elements(w, (const hprof_id[]){B, 0, C}, 3);
    hprof_add_named(w, "count", hprof_int32(7));
    hprof_add_named(w, NULL, hprof_ref(B));
    hprof_add_elements(w, NULL, 2);
    hprof_add_elements(w, NULL, 0);
    hprof_add(w, hprof_ref(A));
    hprof_end(w);

    dump *d = close_and_read(w);
    assert_node_keys(d, NODE, HPROF_VALUES({"meta", hprof_ref(C)}, {"count", hprof_int32(7)}));
    assert_node_elements(d, NODE, (const hprof_id[]){A, B, 0, C, B, 0, 0, A}, 8);
    dump_free(d);
}

static void element_that_is_no_reference_is_null_and_keeps_its_index(void **state) {
    hprof_id expected[PRIMITIVE_TYPE_COUNT * 2 + 1] = {[PRIMITIVE_TYPE_COUNT * 2] = B};
    hprof_writer *w = with_leaves(open_memory(state));
    hprof_begin_node(w, NODE, "list", 0);
    for (size_t t = 0; t < PRIMITIVE_TYPE_COUNT; t++) {
        hprof_add(w, (hprof_value){1, all_types[t]});
        hprof_add_named(w, NULL, (hprof_value){1, all_types[t]});
    }
    hprof_add(w, hprof_ref(B));
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_node_elements(d, NODE, expected, COUNT_OF(expected));
    dump_free(d);
}

static void elements_need_no_alignment_and_are_copied_at_the_call(void **state) {
    const hprof_id elements[] = {A, B, C};
    _Alignas(8) char bytes[1 + sizeof elements];
    hprof_writer *w = with_leaves(open_memory(state));
    hprof_begin_node(w, NODE, "list", 0);
    hprof_add_elements(w, memcpy(bytes + 1, elements, sizeof elements), 3);
    memset(bytes, 0xFF, sizeof bytes);
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_node_elements(d, NODE, elements, 3);
    dump_free(d);
}

static void node_larger_than_the_buffer_is_whole(void **state) {
    enum { COUNT = 400000 };
    static hprof_id elements[COUNT];
    rng r = {1};
    for (size_t i = 0; i < COUNT; i++)
        elements[i] = A + 0x1000 * random_below(&r, 3);
    hprof_writer *w = with_leaves(open_memory(state));
    hprof_begin_node(w, NODE, "list", 0);
    for (size_t i = 0; i < COUNT; i++)
        hprof_add(w, hprof_ref(elements[i]));
    hprof_end(w);
    hprof_begin_node(w, 0x10000000, "list", 0);
    hprof_add_elements(w, elements, COUNT);
    hprof_add_named(w, "last", hprof_ref(A));
    hprof_end(w);
    write_node(w, OTHER, "list", 0, HPROF_VALUES({NULL, hprof_ref(B)}));

    dump *d = close_and_read(w);
    assert_node_elements(d, NODE, elements, COUNT);
    assert_node_elements(d, 0x10000000, elements, COUNT);
    assert_node_elements(d, OTHER, (const hprof_id[]){B}, 1);
    dump_free(d);
}

/* ---- Classes ------------------------------------------------------------------------------- */

/* `class_name` is that of the object that must have the elements. */
static void assert_elements_are_in(void **state, bool is_wrapped, size_t key_count, size_t count,
                                   const char *class_name) {
    const hprof_id elements[] = {A, B, C, 0, A, B, C, 0, A};
    const hprof_named_value key = {"k", hprof_ref(B)};
    hprof_writer *w = with_leaves(open_memory(state));
    if (is_wrapped)
        use_direct_shapes(w, "list");
    hprof_begin_node(w, NODE, "list", 800);
    hprof_add_elements(w, elements, count);
    if (key_count)
        hprof_add_named(w, key.name, key.value);
    hprof_end(w);
    dump *d = close_and_read(w);
    const node_view view = view_node(d, NODE);
    assert_string_equal(view.class_name, "list");
    assert_int_equal(view.is_wrapped, is_wrapped);
    assert_size_near(view.size, 800);
    assert_string_equal(dump_class_of(d, view.elements)->source_name, class_name);
    assert_node_keys(d, NODE, &key, key_count);
    assert_node_elements(d, NODE, elements, count);
    dump_free(d);
}

static void up_to_8_elements_are_fields_and_more_are_an_array(void **state) {
    for (size_t count = 1; count <= 9; count++) {
        for (size_t key_count = 0; key_count <= 1; key_count++) {
            const char *when_wrapped = key_count ? "list (fields)" : "(elements)";
            assert_elements_are_in(state, false, key_count, count, count > 8 ? "list[]" : "list");
            assert_elements_are_in(state, true, key_count, count,
                                   count > 8 ? "list[]" : when_wrapped);
        }
    }
}

static void long_list_with_no_keys_and_no_unused_bytes_is_one_array(void **state) {
    const size_t natural_size = (3 + 9) * options_for(state).id_size;
    const size_t sizes[] = {0, 1, natural_size};
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        hprof_begin_node(w, node_id(i), "list", sizes[i]);
        hprof_add_elements(w, NULL, 9);
        hprof_end(w);
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const node_view view = view_node(d, node_id(i));
        assert_string_equal(view.class_name, "list[]");
        assert_int_equal(view.object_count, 1);
        assert_size_near(view.size, natural_size);
    }
    dump_free(d);
}

static void first_two_shapes_are_direct_and_the_others_share_a_wrapper(void **state) {
    enum { SHAPES = 6 };
    hprof_field *keys = numbered_fields(SHAPES);
    hprof_writer *w = with_leaves(open_memory(state));
    for (size_t i = 0; i < 2 * SHAPES; i++)
        write_node(w, node_id(i), "Row", 0, HPROF_VALUES({keys[i % SHAPES].name, hprof_ref(A)}));
    write_node(w, OTHER, "Column", 0, HPROF_VALUES({keys[3].name, hprof_ref(A)}));

    dump *d = close_and_read(w);
    for (size_t i = 0; i < 2 * SHAPES; i++) {
        const node_view view = view_node(d, node_id(i));
        assert_string_equal(view.class_name, "Row");
        assert_int_equal(view.is_wrapped, i % SHAPES >= 2);
        assert_node_keys(d, node_id(i), HPROF_VALUES({keys[i % SHAPES].name, hprof_ref(A)}));
        assert_int_equal(object_with_id(d, node_id(i))->class_id,
                         object_with_id(d, node_id(view.is_wrapped ? 2 : i % SHAPES))->class_id);
    }
    assert_false(view_node(d, OTHER).is_wrapped);
    dump_free(d);
    free(keys);
}

static void order_type_and_size_each_make_another_class(void **state) {
    const hprof_named_value x = {"x", hprof_int64(1)}, y = {"y", hprof_int64(2)};
    const struct {
        hprof_named_value keys[2];
        size_t count, size;
    } others[] = {
        {{y, x}, 2, 0}, {{x, {"y", hprof_float64(2)}}, 2, 0}, {{x}, 1, 0}, {{x, y}, 2, 64}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        hprof_writer *w = open_memory(state);
        write_node(w, NODE, "Row", 0, HPROF_VALUES(x, y));
        write_node(w, OTHER, "Row", others[i].size, others[i].keys, others[i].count);
        dump *d = close_and_read(w);
        assert_int_not_equal(object_with_id(d, NODE)->class_id, object_with_id(d, OTHER)->class_id);
        assert_node_keys(d, OTHER, others[i].keys, others[i].count);
        dump_free(d);
    }
}

static void empty_node_keeps_its_class_name_and_shows_nothing(void **state) {
    hprof_writer *w = open_memory(state);
    write_node(w, NODE, "Row", 0, NULL, 0);
    use_direct_shapes(w, "Row");
    write_node(w, OTHER, "Row", 48, NULL, 0);
    dump *d = close_and_read(w);
    for (hprof_id id = NODE; id <= OTHER; id += OTHER - NODE) {
        assert_string_equal(view_node(d, id).class_name, "Row");
        assert_node_keys(d, id, NULL, 0);
        assert_node_elements(d, id, NULL, 0);
    }
    dump_free(d);
}

static void shape_that_becomes_common_becomes_one_object(void **state) {
    enum { COUNT = 100 };
    hprof_writer *w = open_memory(state);
    use_direct_shapes(w, "Row");
    for (size_t i = 0; i < COUNT; i++)
        write_node(w, node_id(i), "Row", 56, HPROF_VALUES({"x", hprof_int32(1)}));
    dump *d = close_and_read(w);
    assert_true(view_node(d, node_id(0)).is_wrapped);
    for (size_t i = COUNT / 2; i < COUNT; i++)
        assert_int_equal(view_node(d, node_id(i)).object_count, 1);
    dump_free(d);
}

/* ---- Random rows --------------------------------------------------------------------------- */

enum { ROWS = 20000, OPTIONAL_KEYS = 6, MAX_ELEMENTS = 11 };

typedef struct {
    hprof_named_value keys[OPTIONAL_KEYS];
    hprof_id elements[MAX_ELEMENTS];
    size_t key_count, element_count, size;
} row;

/* Each row comes from its index alone. Some keys change their type from row to row. */
static row make_row(size_t index) {
    static const char *const names[OPTIONAL_KEYS] = {"id", "name", "next", "tags", "age", "owner"};
    rng r = {index};
    row it = {.size = 200 + 8 * random_below(&r, 30)};
    for (size_t k = 0; k < OPTIONAL_KEYS; k++) {
        const hprof_value value = k % 3 && random_below(&r, 4)
                                      ? hprof_ref(node_id(random_below(&r, ROWS)))
                                      : hprof_int32((int32_t)index + 1);
        if (random_below(&r, 2))
            it.keys[it.key_count++] = (hprof_named_value){names[k], value};
    }
    it.element_count = random_below(&r, 2) * random_below(&r, MAX_ELEMENTS + 1);
    for (size_t e = 0; e < it.element_count; e++)
        it.elements[e] = node_id(random_below(&r, ROWS));
    return it;
}

static hprof_writer *with_rows(hprof_writer *w) {
    hprof_root(w, node_id(0));
    for (size_t i = 0; i < ROWS; i++) {
        const row it = make_row(i);
        hprof_begin_node(w, node_id(i), "Row", it.size);
        hprof_add_elements(w, it.elements, it.element_count);
        for (size_t k = 0; k < it.key_count; k++)
            hprof_add_named(w, it.keys[k].name, it.keys[k].value);
        hprof_end(w);
    }
    return w;
}

static void assert_has_rows(const dump *d, bool blanked) {
    for (size_t i = 0; i < ROWS; i++) {
        row it = make_row(i);
        for (size_t k = 0; k < it.key_count; k++)
            if (blanked && it.keys[k].value.type != HPROF_REF)
                it.keys[k].value.bits = 0;
        assert_node_keys(d, node_id(i), it.keys, it.key_count);
        assert_node_elements(d, node_id(i), it.elements, it.element_count);
        assert_size_near(view_node(d, node_id(i)).size, it.size);
    }
}

static void rows_show_what_they_were_given_in_each_output(void **state) {
    const scratch directory = scratch_create();
    hprof_options options = options_for(state);
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++) {
        output_fixture o = {.kind = kind, .directory = &directory};
        options.check = kind % 2;
        output_fixture_collect(&o, close_ok(with_rows(output_fixture_open(&o, options))));
        assert_true(o.size > 3 * MIB / 2);
        dump *d = read_strictly(o.bytes, o.size, 0);
        assert_has_rows(d, false);
        dump_free(d);
        output_fixture_free(&o);
    }
    scratch_remove(&directory);
}

static void rows_show_what_they_were_given_with_an_arena_in_each_output(void **state) {
    const scratch directory = scratch_create();
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++) {
        if (kind == OUTPUT_TO_MEMORY)
            continue;
        output_fixture o = {.kind = kind, .directory = &directory, .arena_size = 16 * MIB};
        hprof_writer *w = output_fixture_open(&o, options_for(state));
        while (hprof_start_pass(w))
            with_rows(w);
        dump *d = output_fixture_close_and_read(&o, w);
        assert_int_equal(o.host.allocator.requests, 0);
        assert_has_rows(d, false);
        dump_free(d);
    }
    scratch_remove(&directory);
}

static void blank_arrays_zeroes_named_numbers_and_keeps_the_rest(void **state) {
    hprof_options options = options_for(state);
    options.blank_arrays = true;
    dump *d = close_and_read(with_rows(hprof_open_memory(&options)));
    assert_has_rows(d, true);
    dump_free(d);
}

static void one_name_gives_its_ids_few_classes(void **state) {
    dump *d = close_and_read(with_rows(open_memory(state)));
    index_map classes = {0};
    for (size_t i = 0; i < ROWS; i++) {
        const dump_object *o = object_with_id(d, node_id(i));
        index_add(&classes, o->class_id, i);
        assert_string_equal(dump_class_of(d, o)->source_name,
                            o->tag == SUB_INSTANCE ? "Row" : "Row[]");
    }
    assert_in_range(classes.count, 1, 8);
    index_free(&classes);
    dump_free(d);
}

/* Separator arrays are empty, and nothing refers to them. The shared class for element fields
 * declares one byte. */
static void every_byte_is_charged_to_a_class_of_the_nodes_name(void **state) {
    dump *d = close_and_read(with_rows(open_memory(state)));
    for (const dump_object *o = d->objects; o < d->objects + d->object_count; o++) {
        const char *name = dump_class_of(d, o)->source_name;
        if (strcmp(name, "java.lang.Object[]") == 0)
            assert_int_equal(o->count, 0);
        else if (dump_shallow_size(d, o, IN_MAT) > 1)
            assert_memory_equal(name, "Row", 3);
    }
    dump_free(d);
}

/* ---- While a node is open ------------------------------------------------------------------ */

static void other_objects_and_roots_may_be_written_inside_a_node(void **state) {
    hprof_writer *w = with_node_class(open_memory(state));
    hprof_begin_node(w, NODE, "Row", 0);
    hprof_add_named(w, "text", hprof_ref(hprof_text(w, A, HPROF_LATIN1, "caf\xE9", 4, 0)));
    hprof_add(w, hprof_ref(hprof_array(w, B, HPROF_INT64, NULL, MIB / 4)));
    hprof_add_named(w, "block", hprof_ref(hprof_block(w, C, 0, 64, NULL, 0)));
    hprof_root(w, NODE);
    hprof_flush(w);
    hprof_add(w, hprof_ref(hprof_instance(w, node_id(0), NODE_CLASS, &(node){0, 1})));
    hprof_add_named(w, "late", hprof_ref(hprof_object(w, OTHER, "vm.Late", NULL, 0)));
    hprof_end(w);

    dump *d = close_and_read(w);
    assert_node_keys(
        d, NODE,
        HPROF_VALUES({"text", hprof_ref(A)}, {"block", hprof_ref(C)}, {"late", hprof_ref(OTHER)}));
    assert_node_elements(d, NODE, (const hprof_id[]){B, node_id(0)}, 2);
    assert_text(d, A, "caf\xC3\xA9");
    assert_int_equal(root_of(d, NODE)->kind, SUB_ROOT_JNI_GLOBAL);
    dump_free(d);
}

static void add_and_end_mean_the_innermost_scope(void **state) {
    hprof_writer *w = with_node_class(open_memory(state));
    hprof_begin_node(w, NODE, "Row", 0);
    hprof_add(w, hprof_ref(A));
    hprof_begin_ref_array(w, A, 0, HPROF_REF, 2);
    hprof_add(w, hprof_ref(B));
    hprof_add_elements(w, (const hprof_id[]){C}, 1);
    hprof_end(w);
    hprof_add_named(w, "x", hprof_int8(1));
    hprof_begin_instance(w, B, NODE_CLASS);
    hprof_add(w, hprof_ref(NODE));
    hprof_add(w, hprof_int32(5));
    hprof_end(w);
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    put_byte_array_body(w, C, 3);
    hprof_end(w);
    hprof_add(w, hprof_ref(C));
    hprof_end(w);

    dump *d = close_and_read(w);
    assert_node_keys(d, NODE, HPROF_VALUES({"x", hprof_int8(1)}));
    assert_node_elements(d, NODE, (const hprof_id[]){A, C}, 2);
    assert_int_equal(element_of(d, A, 1), C);
    assert_int_equal(field_of(d, B, "weight"), 5);
    assert_int_equal(object_with_id(d, C)->count, 3);
    dump_free(d);
}

static void classes_threads_traces_and_records_may_be_declared_inside_a_node(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_begin_node(w, NODE, "Row", 0);
    hprof_add_named(w, "before", hprof_ref(DECLARE(w, .name = "vm.Inner", .id = A)));
    const hprof_serial thread = THREAD(w, .name = "inner");
    const hprof_serial trace = hprof_trace(w, thread, &(hprof_frame){.method = "f"}, 1);
    hprof_begin_record(w, HPROF_TAG_END_THREAD, 0);
    hprof_put_u4(w, thread);
    hprof_end(w);
    hprof_add_named(w, "after", hprof_int8(1));
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_node_keys(d, NODE, HPROF_VALUES({"before", hprof_ref(A)}, {"after", hprof_int8(1)}));
    assert_string_equal(frame_of(d, trace, 1)->method, "inner");
    dump_free(d);
}

static void node_counts_in_the_dumps_size_from_its_end(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_begin_node(w, NODE, "list", 0);
    const uint64_t before = hprof_size(w);
    hprof_add_elements(w, NULL, 10000);
    assert_int_equal(hprof_size(w), before);
    hprof_end(w);
    assert_true(hprof_size(w) >= before + 10000 * options_for(state).id_size);
    dump_free(close_and_read(w));
}

static void all_objects_of_a_node_have_the_trace_and_heap_of_its_begin(void **state) {
    hprof_writer *w = open_memory(state);
    use_direct_shapes(w, "Row");
    const hprof_serial trace = hprof_trace(w, 0, &(hprof_frame){.method = "new_row"}, 1);
    hprof_set_trace(w, trace);
    hprof_set_heap(w, HPROF_HEAP_ZYGOTE);
    hprof_begin_node(w, NODE, "Row", 500);
    hprof_add_named(w, "x", hprof_int8(1));
    hprof_set_trace(w, 0);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_add_elements(w, NULL, 9);
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_in_range(view_node(d, NODE).object_count, 4, 8); /* The view compares them with NODE. */
    assert_int_equal(object_with_id(d, NODE)->trace, trace);
    assert_int_equal(object_with_id(d, NODE)->heap, d->version == 3 ? HPROF_HEAP_ZYGOTE : 0);
    dump_free(d);
}

static void heap_may_begin_after_the_last_node(void **state) {
    hprof_writer *w = with_node_class(open_memory(state));
    write_node(w, NODE, "Row", 0, HPROF_VALUES({"list", hprof_ref(node_id(0))}));
    hprof_begin_heap(w);
    write_list(w, SHORT_LIST);
    dump *d = close_and_read(w);
    assert_int_equal(get_key(d, NODE, "list"), node_id(0));
    assert_has_list(d, SHORT_LIST);
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(named_values_of_every_type_show_as_fields),
        in_each_layout(all_three_reference_types_make_one_kind_of_edge),
        in_each_layout(keys_and_elements_mix_in_any_order),
        in_each_layout(element_that_is_no_reference_is_null_and_keeps_its_index),
        in_each_layout(elements_need_no_alignment_and_are_copied_at_the_call),
        in_each_layout(node_larger_than_the_buffer_is_whole),
        in_each_layout(up_to_8_elements_are_fields_and_more_are_an_array),
        in_each_layout(long_list_with_no_keys_and_no_unused_bytes_is_one_array),
        in_each_layout(first_two_shapes_are_direct_and_the_others_share_a_wrapper),
        in_each_layout(order_type_and_size_each_make_another_class),
        in_each_layout(empty_node_keeps_its_class_name_and_shows_nothing),
        in_each_layout(shape_that_becomes_common_becomes_one_object),
        in_each_layout(rows_show_what_they_were_given_in_each_output),
        in_each_layout(rows_show_what_they_were_given_with_an_arena_in_each_output),
        in_each_layout(blank_arrays_zeroes_named_numbers_and_keeps_the_rest),
        in_each_layout(one_name_gives_its_ids_few_classes),
        in_each_layout(every_byte_is_charged_to_a_class_of_the_nodes_name),
        in_each_layout(other_objects_and_roots_may_be_written_inside_a_node),
        in_each_layout(add_and_end_mean_the_innermost_scope),
        in_each_layout(classes_threads_traces_and_records_may_be_declared_inside_a_node),
        in_each_layout(node_counts_in_the_dumps_size_from_its_end),
        in_each_layout(all_objects_of_a_node_have_the_trace_and_heap_of_its_begin),
        in_each_layout(heap_may_begin_after_the_last_node),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
