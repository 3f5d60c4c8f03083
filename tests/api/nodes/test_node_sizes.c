/* A node retains the size that it was given, or the natural or minimum size that the header states.
 */
#include "support/node_calls.h"

static constexpr hprof_id NODE = 0x100000;
static constexpr size_t HUNDRED_GB = 100'000'000'000;

typedef struct {
    size_t reference_count, byte_count; /* Keys of these two types. */
    size_t element_count;
    bool is_wrapped;
} form;

/* A direct and a wrapped node of each kind. */
static const form FORMS[] = {{0, 0, 0, false}, {0, 0, 2, false}, {1, 1, 0, false}, {1, 0, 9, false},
                             {0, 0, 0, true},  {0, 0, 2, true},  {1, 1, 1, true},  {0, 0, 9, true}};

static size_t round_up_to_8(size_t size) { return (size + 7) / 8 * 8; }

static size_t get_expected_size(form f, size_t id_size, size_t size) {
    const size_t keys_size = 2 * id_size + f.reference_count * id_size + f.byte_count;
    const size_t array_size = round_up_to_8((3 + f.element_count) * id_size);
    if (size)
        return f.element_count > 8 && size < array_size ? array_size : size;
    if (!f.element_count)
        return round_up_to_8(keys_size);
    return f.reference_count + f.byte_count ? round_up_to_8(keys_size + id_size) + array_size
                                            : array_size;
}

/* The node gets a class name of its own, so that it has exactly the form `f`. */
static hprof_id begin_form(hprof_writer *w, form f, size_t size) {
    char name[32];
    snprintf(name, sizeof name, "Size%zu", size);
    if (f.is_wrapped)
        use_direct_shapes(w, name);
    const hprof_id id = hprof_begin_node(w, HPROF_NEW, name, size);
    for (size_t i = 0; i < f.reference_count + f.byte_count; i++)
        hprof_add_named(w, "key", i < f.reference_count ? hprof_ref(id) : hprof_int8(1));
    for (size_t i = 0; i < f.element_count; i++)
        hprof_add(w, hprof_ref(id));
    return id;
}

static hprof_id write_form(hprof_writer *w, form f, size_t size) {
    const hprof_id id = begin_form(w, f, size);
    hprof_end(w);
    return id;
}

static void assert_retains(const dump *d, hprof_id id, uint64_t size) {
    assert_size_near(dump_retained_size(d, id, IN_MAT), size);
    assert_int_equal(dump_retained_size(d, id, IN_VISUALVM), dump_retained_size(d, id, IN_MAT));
}

/* ---- Small sizes --------------------------------------------------------------------------- */

static void assert_form_keeps_each_size(void **state, form f) {
    enum { MAX_SIZE = 300 };
    hprof_id ids[MAX_SIZE + 1];
    hprof_writer *w = open_memory(state);
    for (size_t size = 0; size <= MAX_SIZE; size++)
        ids[size] = write_form(w, f, size);
    dump *d = close_and_read(w);
    for (size_t size = 0; size <= MAX_SIZE; size++) {
        const uint64_t shown = view_node(d, ids[size]).size;
        const size_t expected = get_expected_size(f, d->id_size, size);
        if (shown + 8 <= expected || shown >= expected + 8)
            fail_msg("%zu references, %zu bytes, %zu elements, %s: size %zu shows as %d, not %zu",
                     f.reference_count, f.byte_count, f.element_count,
                     f.is_wrapped ? "wrapped" : "direct", size, (int)shown, expected);
    }
    dump_free(d);
}

static void every_size_holds_to_8_bytes_or_is_the_minimum(void **state) {
    const size_t element_counts[] = {0, 1, 8, 9, 10};
    for (size_t references = 0; references <= 3; references += 1 + references)
        for (size_t bytes = 0; bytes <= 9; bytes += 1 + bytes)
            for (size_t i = 0; i < 2 * COUNT_OF(element_counts); i++)
                assert_form_keeps_each_size(
                    state, (form){references, bytes, element_counts[i / 2], i % 2});
}

static void cons_cell_of_16_bytes_is_one_object_of_16_bytes(void **state) {
    hprof_writer *w = open_memory(state);
    write_node(w, NODE, "cons", 16, HPROF_VALUES({"car", hprof_int64(1)}, {"cdr", hprof_ref(0)}));
    dump *d = close_and_read(w);
    assert_int_equal(d->object_count, 1);
    assert_int_equal(view_node(d, NODE).size, 16);
    dump_free(d);
}

static void many_keys_set_no_minimum(void **state) {
    for (int is_wrapped = 0; is_wrapped <= 1; is_wrapped++) {
        hprof_writer *w = open_memory(state);
        const hprof_id id = write_form(w, (form){7, 0, 8, is_wrapped}, 8);
        const hprof_id wide = write_form(w, (form){500, 500, 8, is_wrapped}, 16);
        dump *d = close_and_read(w);
        assert_retains(d, id, 8);
        assert_retains(d, wide, 16);
        dump_free(d);
    }
}

/* The errors of single nodes must not add up. */
static void sizes_that_are_no_multiples_of_8_are_right_in_sum(void **state) {
    enum { COUNT = 8000 };
    uint64_t given = 0, shown = 0;
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT; i++) {
        write_node(w, node_id(i), "Row", 64 + i % 80, HPROF_VALUES({"x", hprof_int32(1)}));
        given += 64 + i % 80;
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT; i++)
        shown += view_node(d, node_id(i)).size;
    assert_in_range(shown, given - COUNT, given + COUNT);
    dump_free(d);
}

static void rare_sizes_share_one_class(void **state) {
    enum { COUNT = 200 };
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT; i++)
        write_node(w, node_id(i), "Buffer", 200 + 8 * i, HPROF_VALUES({"x", hprof_int32(1)}));
    dump *d = close_and_read(w);
    for (size_t i = 2; i < COUNT; i++)
        assert_int_equal(object_with_id(d, node_id(i))->class_id,
                         object_with_id(d, node_id(2))->class_id);
    dump_free(d);
}

/* ---- Large sizes --------------------------------------------------------------------------- */

/* A declared instance size is a signed 32-bit number. */
static void large_size_holds_and_takes_a_few_kb(void **state) {
    const size_t sizes[] = {5 * MIB, (1ULL << 31) - 8, 1ULL << 31, (1ULL << 32) + 8, HUNDRED_GB};
    for (size_t i = 0; i < COUNT_OF(FORMS) * COUNT_OF(sizes); i++) {
        const size_t size = sizes[i / COUNT_OF(FORMS)];
        hprof_writer *w = open_memory(state);
        const hprof_id id = write_form(w, FORMS[i % COUNT_OF(FORMS)], size);
        dump *d = close_and_read(w);
        assert_size_near(view_node(d, id).size, size);
        assert_retains(d, id, size);
        assert_in_range(d->size, 0, 12 * KIB);
        dump_free(d);
    }
}

static void largest_size_holds(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id id = write_form(w, (form){1, 1, 1, false}, 1ULL << 40);
    dump *d = close_and_read(w);
    assert_retains(d, id, 1ULL << 40);
    assert_in_range(d->size, 0, 64 * KIB);
    dump_free(d);
}

static void large_size_that_is_common_holds(void **state) {
    enum { COUNT = 100 };
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT; i++)
        write_node(w, node_id(i), "Mapping", 3ULL << 30, NULL, 0);
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT; i++)
        assert_size_near(view_node(d, node_id(i)).size, 3ULL << 30);
    dump_free(d);
}

static void declared_size_takes_no_memory(void **state) {
    const hprof_options options = options_for(state);
    hprof_writer *w = hprof_open_callback(discard_write, nullptr, &options);
    write_form(w, (form){1, 1, 1, false}, HUNDRED_GB);
    assert_in_range(close_ok(w).peak_memory, 1, 3 * MIB);
}

/* ---- hprof_add_size ------------------------------------------------------------------------ */

static void added_sizes_sum_with_the_first_at_any_point(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_begin_node(w, NODE, "Table", 100);
    hprof_add_size(w, 1);
    hprof_add_named(w, "name", hprof_ref(0));
    hprof_add_size(w, 0);
    hprof_add_size(w, 203);
    hprof_add_elements(w, NULL, 20);
    write_text(w, "an object in between");
    hprof_add_size(w, 1000);
    hprof_end(w);
    const hprof_id next = write_node(w, HPROF_NEW, "Table", 40, NULL, 0);
    dump *d = close_and_read(w);
    assert_retains(d, NODE, 1304);
    assert_retains(d, next, 40);
    dump_free(d);
}

static void added_size_gives_the_same_dump_as_one_given_at_once(void **state) {
    const size_t sizes[] = {1, 24, 1001, HUNDRED_GB};
    hprof_writer *at_once = open_memory(state), *added = open_memory(state);
    for (size_t i = 0; i < 40 * COUNT_OF(sizes); i++) {
        const size_t size = sizes[i % COUNT_OF(sizes)], first = i % 3 * size / 3;
        write_node(at_once, node_id(i), "Row", size, HPROF_VALUES({"x", hprof_int8(1)}));
        hprof_begin_node(added, node_id(i), "Row", first);
        hprof_add_named(added, "x", hprof_int8(1));
        hprof_add_size(added, size - first);
        hprof_end(added);
    }
    dump *expected = close_and_read(at_once), *actual = close_and_read(added);
    assert_int_equal(actual->size, expected->size);
    assert_memory_equal(actual->bytes, expected->bytes, expected->size);
    assert_size_near(view_node(actual, node_id(3)).size, HUNDRED_GB);
    dump_free(expected);
    dump_free(actual);
}

static void adding_0_to_0_still_asks_for_the_natural_size(void **state) {
    const form f = {.reference_count = 2};
    hprof_writer *w = open_memory(state);
    const hprof_id id = begin_form(w, f, 0);
    hprof_add_size(w, 0);
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_retains(d, id, get_expected_size(f, d->id_size, 0));
    dump_free(d);
}

/* ---- What else is in the dump -------------------------------------------------------------- */

/* Most of its size is an array, which is what a reader's inferences about references change. */
static void write_list_of_a_million_bytes(hprof_writer *w) {
    hprof_begin_node(w, NODE, "list", 1'000'000);
    hprof_add_elements(w, NULL, 100'000);
    hprof_end(w);
}

/* MAT takes arrays that are too close for 8-byte elements as proof of compressed references. */
static void size_holds_beside_neighbouring_arrays_of_compressed_references(void **state) {
    const uint32_t elements[10] = {};
    hprof_writer *w = open_memory(state);
    hprof_ref_array(w, 0x1000, 0, HPROF_REF32, elements, COUNT_OF(elements));
    hprof_ref_array(w, 0x1000 + 16 + sizeof elements, 0, HPROF_REF32, elements, COUNT_OF(elements));
    hprof_begin_ref_array(w, 0x1000 + 2 * (16 + sizeof elements), 0, HPROF_REF32, 0);
    hprof_end(w);
    write_list_of_a_million_bytes(w);
    dump *d = close_and_read(w);
    assert_retains(d, NODE, 1'000'000);
    dump_free(d);
}

/* VisualVM derives the size of an array's header and references from that of Object. */
static void size_holds_whatever_size_the_callers_object_class_declares(void **state) {
    const uint32_t instance_sizes[] = {1, 8, 12, 24, 1000};
    for (size_t i = 0; i < COUNT_OF(instance_sizes); i++) {
        hprof_writer *w = open_memory(state);
        DECLARE(w, .name = "java.lang.Object", .instance_size = instance_sizes[i]);
        write_list_of_a_million_bytes(w);
        dump *d = close_and_read(w);
        assert_retains(d, NODE, 1'000'000);
        dump_free(d);
    }
}

/* A runtime such as ART has fields in java.lang.Object, which every instance inherits. */
static void size_and_contents_hold_where_the_callers_object_class_has_fields(void **state) {
    for (size_t i = 0; i < 2 * COUNT_OF(FORMS); i++) {
        const form f = FORMS[i / 2];
        const size_t size = i % 2 ? 4000 : 104;
        hprof_writer *w = open_memory(state);
        DECLARE(w, .name = "java.lang.Object",
                FIELDS(FIELD("shadow$_klass_", HPROF_REF), FIELD("shadow$_monitor_", HPROF_INT32)));
        const hprof_id id = write_form(w, f, size);
        dump *d = close_and_read(w);
        assert_retains(d, id, size);
        assert_int_equal(view_node(d, id).key_count, f.reference_count + f.byte_count);
        assert_int_equal(view_node(d, id).element_count, f.element_count);
        assert_int_equal(dump_field_named(d, object_with_id(d, id), "shadow$_monitor_").bits, 0);
        dump_free(d);
    }
}

/* MAT rounds each level of a hierarchy up to an id. */
static void both_readers_agree_on_an_instance_of_a_subclass(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id base = DECLARE(w, .name = "vm.Base", FIELDS(FIELD("a", HPROF_INT32)));
    DECLARE(w, .name = "vm.Derived", .super = base, FIELDS(FIELD("b", HPROF_INT32)));
    hprof_object(w, NODE, "vm.Derived", NULL, 0);
    dump *d = close_and_read(w);
    for (dump_reader reader = IN_MAT; reader <= IN_VISUALVM; reader++)
        assert_int_equal(dump_retained_size(d, NODE, reader), d->id_size == 8 ? 32 : 16);
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(every_size_holds_to_8_bytes_or_is_the_minimum),
        in_each_layout(cons_cell_of_16_bytes_is_one_object_of_16_bytes),
        in_each_layout(many_keys_set_no_minimum),
        in_each_layout(sizes_that_are_no_multiples_of_8_are_right_in_sum),
        in_each_layout(rare_sizes_share_one_class),
        in_each_layout(large_size_holds_and_takes_a_few_kb),
        in_each_layout(largest_size_holds),
        in_each_layout(large_size_that_is_common_holds),
        in_each_layout(declared_size_takes_no_memory),
        in_each_layout(added_sizes_sum_with_the_first_at_any_point),
        in_each_layout(added_size_gives_the_same_dump_as_one_given_at_once),
        in_each_layout(adding_0_to_0_still_asks_for_the_natural_size),
        in_each_layout(size_holds_beside_neighbouring_arrays_of_compressed_references),
        in_each_layout(size_holds_whatever_size_the_callers_object_class_declares),
        in_each_layout(size_and_contents_hold_where_the_callers_object_class_has_fields),
        in_each_layout(both_readers_agree_on_an_instance_of_a_subclass),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
