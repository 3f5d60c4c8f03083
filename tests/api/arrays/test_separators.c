/* The empty arrays that keep reference arrays apart for MAT. */
#include "support/samples.h"

static void overlapping_arrays_get_an_empty_unrooted_separator(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_ref_array(w, 0x1000, 0, HPROF_REF, NULL, 100);
    hprof_array(w, 0x1010, HPROF_INT8, NULL, 1);
    hprof_block(w, 0x1020, 0, 200, NULL, 0);
    hprof_begin_ref_array(w, 0x1040, 0, HPROF_POINTER, 0);
    hprof_end(w);

    dump *d = close_and_read(w);
    assert_int_equal(d->object_count, 6);
    for (size_t i = 2; i <= 4; i += 2) {
        const dump_object *separator = &d->objects[i];
        assert_int_equal(separator->class_id, class_named(d, "java.lang.Object[]")->id);
        assert_int_equal(separator->count, 0);
        assert_null(dump_find_root(d, separator->id));
    }
    dump_free(d);
}

static size_t separators_between(void **state, hprof_type type, hprof_id first, hprof_id second) {
    hprof_writer *w = open_memory(state);
    hprof_ref_array(w, first, 0, type, NULL, 10);
    hprof_ref_array(w, second, 0, type, NULL, 10);
    dump *d = close_and_read_allowing(w, ALLOW_REPEATED_IDS);
    const size_t separators = d->object_count - 2;
    dump_free(d);
    return separators;
}

static void separator_is_written_only_where_it_is_needed(void **state) {
    const size_t needed = options_for(state).id_size == 8;
    assert_int_equal(separators_between(state, HPROF_REF, 0x1000, 0x1000 + 95), needed);
    assert_int_equal(separators_between(state, HPROF_REF, 0x1000, 0x1000 + 96), 0);
    assert_int_equal(separators_between(state, HPROF_REF, 0x1000, 0x1000), 0);
    assert_int_equal(separators_between(state, HPROF_REF, 0x1008, 0x1000), 0);
    assert_int_equal(separators_between(state, HPROF_REF32, 0x1000, 0x1008), needed);
    assert_int_equal(separators_between(state, HPROF_REF, HPROF_NEW, HPROF_NEW), 0);
}

static void separator_lies_clear_of_arrays_whose_ids_were_taken_ahead(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_id ids[20];
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = hprof_new_id(w);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        hprof_ref_array(w, ids[i], 0, HPROF_REF, NULL, 1000 * (i + 1));
    hprof_ref_array(w, HPROF_NEW, 0, HPROF_REF, NULL, 1);
    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, ids[19])->count, 20000);
    dump_free(d);
}

static void raw_array_gets_and_causes_separators(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_ref_array(w, 0x1000, 0, HPROF_REF, NULL, 10);
    put_ref_array(w, 0x1008, nullptr, 10);
    put_ref_array(w, 0x1008 + 96, nullptr, 10); /* Just clear. */
    hprof_ref_array(w, 0x1008 + 96 + 95, 0, HPROF_REF, NULL, 10);
    dump *d = close_and_read(w);
    assert_int_equal(d->object_count, d->id_size == 8 ? 6 : 4);
    dump_free(d);
}

/* The second array starts within the first, where generated ids start too. */
static hprof_writer *with_one_separator(hprof_options options) {
    hprof_writer *w = hprof_open_memory(&options);
    const hprof_id first = hprof_new_id(w), second = hprof_new_id(w);
    hprof_ref_array(w, first, 0, HPROF_REF, NULL, 10);
    hprof_ref_array(w, second, 0, HPROF_REF, NULL, 10);
    return w;
}

static void check_knows_the_id_of_a_separator(void **state) {
    hprof_options options = options_for(state);
    dump *d = close_and_read(with_one_separator(options));
    assert_int_equal(d->object_count, 3);
    const hprof_id separator = d->objects[1].id;
    dump_free(d);

    options.check = true;
    hprof_writer *w = with_one_separator(options);
    hprof_array(w, separator, HPROF_INT8, NULL, 1);
    assert_rejected_by(w, "hprof_array", separator, "first_id");
}

static void separator_may_find_that_generated_ids_have_run_out(void **state) {
    hprof_options options = options_for(state);
    size_t separator_failure_count = 0;
    for (hprof_id id_count = 0; id_count < 18; id_count++) {
        options.first_id = HPROF_NEW - 8 * id_count;
        hprof_writer *w = hprof_open_memory(&options);
        const hprof_id first = hprof_new_id(w), second = hprof_new_id(w);
        if (hprof_ref_array(w, first, 0, HPROF_REF, nullptr, 10))
            separator_failure_count += !hprof_ref_array(w, second, 0, HPROF_REF, nullptr, 10);
        assert_rejected(w, "generated ids", "ran out");
    }
    assert_true(separator_failure_count > 0);

    options.first_id = HPROF_NEW; /* None even for the separator's class. */
    hprof_writer *w = hprof_open_memory(&options);
    const hprof_id nodes = DECLARE(w, .name = "vm.Node[]", .id = NODE_CLASS);
    assert_int_equal(hprof_ref_array(w, 0x1000, nodes, HPROF_REF, NULL, 10), 0x1000);
    assert_int_equal(hprof_ref_array(w, 0x1008, nodes, HPROF_REF, NULL, 10), 0);
    assert_rejected(w, "generated ids", "ran out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overlapping_arrays_get_an_empty_unrooted_separator),
        in_each_layout(separator_is_written_only_where_it_is_needed),
        cmocka_unit_test(separator_lies_clear_of_arrays_whose_ids_were_taken_ahead),
        in_each_layout(raw_array_gets_and_causes_separators),
        cmocka_unit_test(check_knows_the_id_of_a_separator),
        cmocka_unit_test(separator_may_find_that_generated_ids_have_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
