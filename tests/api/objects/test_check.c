/* The option `check`, which `follow` includes, and hprof_has_object. */
#include "support/id_uses.h"

#include <inttypes.h>

constexpr hprof_id TARGET = 0x7008;

/* ---- Repeated ids -------------------------------------------------------------------------- */

static void check_rejects_an_id_that_any_two_calls_write(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        for (size_t i = 0; i < ID_DEFINITION_COUNT * ID_DEFINITION_COUNT; i++) {
            const id_definition *first = &id_definitions[i / ID_DEFINITION_COUNT];
            const id_definition *second = &id_definitions[i % ID_DEFINITION_COUNT];
            const bool are_classes = first->kind == DEFINES_CLASS && second->kind == DEFINES_CLASS;
            hprof_writer *w = open_with_objects(state, mode);
            first->write(w, TARGET);
            second->write(w, TARGET);
            assert_false(hprof_ok(w));
            assert_rejected_by(w, second->kind == DEFINES_RAW_OBJECT ? "hprof_end" : second->call,
                               TARGET, "0x7008",
                               are_classes ? "already declared" : "written twice");
        }
    }
}

static hprof_writer *open_with_rooted_nodata_array(void **state, checking_mode mode) {
    hprof_writer *w = open_with_objects(state, mode);
    hprof_root(w, TARGET);
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_NODATA);
    hprof_put_id(w, TARGET);
    hprof_put_u4_list(w, (const uint32_t[]){1, 5}, 2);
    hprof_put_u1(w, HPROF_INT8);
    hprof_end(w);
    return w;
}

static void check_knows_the_id_of_a_nodata_array(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        hprof_writer *w = open_with_rooted_nodata_array(state, mode);
        assert_true(hprof_has_object(w, TARGET));
        free(close_ok(w).data);

        w = open_with_rooted_nodata_array(state, mode);
        define_array(w, TARGET);
        assert_rejected_by(w, "hprof_array", TARGET, "written twice");
    }
}

static void check_knows_the_id_of_a_strings_array(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        hprof_writer *w = open_with_objects(state, mode);
        const hprof_id array = write_text(w, "text") + 8;
        define_array(w, array);
        assert_rejected_by(w, "hprof_array", array, "first_id");
    }
}

/* ---- Dangling references ------------------------------------------------------------------- */

static void assert_dangles(hprof_writer *w, hprof_id id, const char *referrer) {
    char id_text[32];
    snprintf(id_text, sizeof id_text, "0x%" PRIx64 " ", id);
    assert_rejected_by(w, "hprof_close", id, id_text, "never written", referrer);
}

static void check_rejects_a_dangling_id_in_any_position(void **state) {
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        /* Only `follow` reads the references in a raw record. */
        const bool is_raw = id_references[i].kind == FROM_RAW_RECORD;
        hprof_writer *w = open_with_objects(state, is_raw ? WITH_FOLLOW : WITH_CHECK);
        id_references[i].write(w, 0x70FB);
        assert_true(hprof_ok(w));
        assert_dangles(w, 0x70FB, id_references[i].referrer);
    }
}

static void check_rejects_a_dangling_generated_id(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        hprof_writer *w = open_with_objects(state, mode);
        const hprof_id id = hprof_new_id(w);
        refer_from_struct(w, id);
        assert_dangles(w, id, "");
    }
}

constexpr hprof_id PENDING_COUNT = 5000;
constexpr hprof_id FIRST_PENDING_ID = 0x800000;

/* Far more ids wait to be written than `check` keeps referrers for. */
static hprof_writer *open_with_many_pending_ids(void **state) {
    hprof_writer *w = open_with_objects(state, WITH_CHECK);
    for (hprof_id i = 0; i < PENDING_COUNT; i++)
        hprof_root(w, FIRST_PENDING_ID + 8 * i);
    return w;
}

static void lowest_dangling_id_is_reported_even_without_its_referrer(void **state) {
    hprof_writer *w = open_with_many_pending_ids(state);
    refer_from_struct(w, TARGET);
    assert_dangles(w, TARGET, "an object or a root");
}

static void first_referrer_is_kept_among_many_pending_ids(void **state) {
    hprof_writer *w = open_with_many_pending_ids(state);
    refer_from_struct(w, FIRST_PENDING_ID);
    assert_dangles(w, FIRST_PENDING_ID, "a root");
}

static void written_ids_free_their_referrers_for_later_ones(void **state) {
    hprof_writer *w = open_with_many_pending_ids(state);
    for (hprof_id i = 0; i < PENDING_COUNT; i++)
        define_array(w, FIRST_PENDING_ID + 8 * i);
    refer_from_struct(w, TARGET);
    assert_dangles(w, TARGET, "vm.Node.next");
}

static void check_distinguishes_adjacent_ids(void **state) {
    hprof_writer *w = open_with_objects(state, WITH_CHECK);
    for (hprof_id id = 0x7000; id < 0x7400; id++) {
        hprof_root(w, id);
        if (id != 0x7135)
            define_array(w, id);
    }
    assert_dangles(w, 0x7135, "");
}

/* The ids are so far apart that look-ups in the id set are deferred. */
static hprof_writer *open_with_large_id_set(void **state, checking_mode mode) {
    hprof_writer *w = open_with_objects(state, mode);
    for (hprof_id i = 0; i < LONG_LIST; i++)
        define_array(w, 0x100000 + 0x400 * i);
    assert_true(hprof_ok(w));
    return w;
}

static void check_finds_an_error_in_the_last_call_of_a_large_dump(void **state) {
    hprof_writer *w = open_with_large_id_set(state, WITH_CHECK);
    define_array(w, 0x100400);
    assert_rejected_with_id(w, 0x100400, "0x100400", "twice");

    w = open_with_large_id_set(state, WITH_CHECK);
    hprof_root(w, 0x100408);
    assert_dangles(w, 0x100408, "");
}

/* ---- No root ------------------------------------------------------------------------------- */

static hprof_writer *open_without_roots(void **state, checking_mode mode) {
    hprof_options options = options_for(state);
    options.check = mode == WITH_CHECK;
    options.follow = mode == WITH_FOLLOW;
    return with_node_class(hprof_open_memory(&options));
}

static void check_rejects_objects_without_any_root(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
            if (id_definitions[i].kind == DEFINES_CLASS)
                continue;
            hprof_writer *w = open_without_roots(state, mode);
            id_definitions[i].write(w, TARGET);
            hprof_root(w, 0);
            DECLARE(w, .name = "vm.Empty", STATICS({"null", hprof_ref(0)}, {"n", hprof_int8(1)}));
            assert_rejected_by(w, "hprof_close", 0, "no root", "hprof_root");
        }
        dump_free(close_and_read(open_without_roots(state, mode)));
    }
}

static void root_thread_or_reference_static_satisfies_check(void **state) {
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        const id_reference *reference = &id_references[i];
        if (!reference->is_root)
            continue;
        hprof_writer *w = open_without_roots(state, WITH_CHECK);
        reference->write(w, TARGET);
        define_array(w, TARGET);
        dump_free(close_and_read(w));
    }
}

/* ---- Without check ------------------------------------------------------------------------- */

static void without_check_repeated_and_dangling_ids_are_written_as_given(void **state) {
    hprof_writer *w = open_with_objects(state, UNCHECKED);
    refer_from_struct(w, TARGET);
    define_array(w, OWNER_ID);
    hprof_root(w, 0x7010);
    dump *d = close_and_read_allowing(w, ALLOW_REPEATED_IDS | ALLOW_DANGLING_REFS);
    assert_int_equal(field_of(d, OWNER_ID, "next"), TARGET);
    assert_int_equal(d->objects[d->object_count - 1].id, OWNER_ID);
    assert_int_equal(root_of(d, 0x7010)->kind, SUB_ROOT_JNI_GLOBAL);
    dump_free(d);
}

static void check_changes_no_byte_of_a_valid_dump(void **state) {
    hprof_options options = options_for(state);
    options.check = true;
    const hprof_result result =
        close_ok(with_list(hprof_open_memory(&options), LONG_LIST, STREAMED));
    assert_list_bytes(result.data, result.size, LONG_LIST, STREAMED);
    free(result.data);
}

/* ---- hprof_has_object ---------------------------------------------------------------------- */

static void has_object_is_true_once_any_call_has_written_the_id(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        for (size_t i = 0; i < 2 * ID_DEFINITION_COUNT; i++) {
            hprof_writer *w = open_with_objects(state, mode);
            const hprof_id id = i % 2 ? hprof_new_id(w) : TARGET;
            assert_false(hprof_has_object(w, id));
            hprof_root(w, id);
            assert_false(hprof_has_object(w, id));
            if (mode == WITH_FOLLOW && id == TARGET) {
                assert_int_equal(hprof_next(w), id);
                assert_false(hprof_has_object(w, id));
            }
            id_definitions[i / 2].write(w, id);
            assert_true(hprof_has_object(w, id));
            assert_false(hprof_has_object(w, id + 1));
            dump_free(close_and_read(w));
        }
    }
}

static void has_object_knows_an_open_object_and_one_with_hprof_new(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        hprof_writer *w = open_with_objects(state, mode);
        assert_true(hprof_has_object(w, write_text(w, "text")));
        assert_true(hprof_has_object(w, hprof_begin_node(w, TARGET, "Row", 0)));
        assert_true(hprof_has_object(with_open_scope(w, OPEN_INSTANCE), OPEN_OBJECT_ID));
        hprof_end(w);
        hprof_end(w);
        assert_false(hprof_has_object(w, 0));
        assert_false(hprof_has_object(w, HPROF_NEW));
        assert_false(hprof_has_object(w, ((hprof_id)1 << 32) + TARGET));
        dump_free(close_and_read(w));
    }
}

static void has_object_sees_the_last_call_of_a_large_dump(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        hprof_writer *w = open_with_large_id_set(state, mode);
        for (hprof_id id = 0x100008; id < 0x200000; id += 0x400) {
            assert_false(hprof_has_object(w, id));
            define_array(w, id);
            assert_true(hprof_has_object(w, id));
        }
        free(close_ok(w).data);
    }
}

/* Objects 2n and 2n + 1 refer to each other, and a root reaches only the first pair. */
static void has_object_finds_the_cycles_that_no_root_reaches(void **state) {
    constexpr size_t OBJECT_COUNT = 1000;
    hprof_writer *w = open_without_roots(state, WITH_FOLLOW);
    size_t root_count = 0;
    for (size_t i = 0; i < OBJECT_COUNT; i++) {
        if (hprof_has_object(w, node_id(i)))
            continue;
        hprof_root(w, node_id(i));
        root_count++;
        for (hprof_id id; (id = hprof_next(w)) != 0;)
            hprof_instance(w, id, NODE_CLASS, &(node){id ^ (node_id(1) - node_id(0)), 0});
    }
    assert_int_equal(root_count, OBJECT_COUNT / 2);
    dump *d = close_and_read(w);
    assert_int_equal(d->object_count, OBJECT_COUNT);
    dump_free(d);
}

static void has_object_is_rejected_without_check_or_follow(void **state) {
    REJECTS(assert_false(hprof_has_object(w, node_id(0))), "hprof_has_object", 0, "check",
            "follow");
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(check_rejects_an_id_that_any_two_calls_write),
        in_layout(check_knows_the_id_of_a_nodata_array, android_4),
        cmocka_unit_test(check_knows_the_id_of_a_strings_array),
        in_each_layout(check_rejects_a_dangling_id_in_any_position),
        in_each_layout(check_rejects_a_dangling_generated_id),
        cmocka_unit_test(lowest_dangling_id_is_reported_even_without_its_referrer),
        cmocka_unit_test(first_referrer_is_kept_among_many_pending_ids),
        cmocka_unit_test(written_ids_free_their_referrers_for_later_ones),
        cmocka_unit_test(check_distinguishes_adjacent_ids),
        cmocka_unit_test(check_finds_an_error_in_the_last_call_of_a_large_dump),
        in_each_layout(check_rejects_objects_without_any_root),
        in_each_layout(root_thread_or_reference_static_satisfies_check),
        in_each_layout(without_check_repeated_and_dangling_ids_are_written_as_given),
        cmocka_unit_test(check_changes_no_byte_of_a_valid_dump),
        in_each_layout(has_object_is_true_once_any_call_has_written_the_id),
        in_each_layout(has_object_knows_an_open_object_and_one_with_hprof_new),
        cmocka_unit_test(has_object_sees_the_last_call_of_a_large_dump),
        in_each_layout(has_object_finds_the_cycles_that_no_root_reaches),
        cmocka_unit_test(has_object_is_rejected_without_check_or_follow),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
