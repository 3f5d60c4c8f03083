/* HPROF_NEW, hprof_new_id and first_id, and collisions between generated ids and the caller's. */
#include "support/id_uses.h"
#include "support/node_calls.h"

constexpr hprof_id SIGN_BIT = (hprof_id)1 << 63;

static hprof_id get_default_first_id(void **state) {
    return options_for(state).id_size == 8 ? 0x7F00000000000000 : 0xC0000007;
}

/* Closes the writer, expects a valid dump or a collision, and returns whether it was a collision.
 */
static bool close_and_detect_collision(hprof_writer *w) {
    const hprof_result result = hprof_close(w);
    if (result.status == HPROF_OK) {
        dump_free(read_strictly(result.data, result.size, 0));
        free(result.data);
        return false;
    }
    assert_int_equal(result.status, HPROF_MISUSE);
    if (!strstr(result.message, "first_id") && !strstr(result.message, "written twice"))
        fail_msg("\"%s\" is no collision", result.message);
    return true;
}

/* ---- The sequence -------------------------------------------------------------------------- */

static void generated_ids_are_8_apart_from_the_default_first_id(void **state) {
    hprof_writer *w = open_memory(state);
    for (hprof_id n = 0; n < 40'000; n++)
        assert_int_equal(hprof_new_id(w), get_default_first_id(state) + 8 * n);
    dump_free(close_and_read(w));
}

static void generated_ids_of_every_call_count_from_first_id(void **state) {
    hprof_options options = options_for(state);
    options.first_id = 0x900001;
    hprof_writer *w = with_node_class(hprof_open_memory(&options));
    assert_int_equal(hprof_new_id(w), 0x900001);
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++)
        if (id_definitions[i].kind != DEFINES_RAW_OBJECT)
            id_definitions[i].write(w, HPROF_NEW);
    dump *d = close_and_read(w);
    assert_true(d->object_count >= ID_DEFINITION_COUNT);
    for (size_t i = 0; i < d->object_count; i++) {
        assert_in_range(d->objects[i].id, 0x900001 + 8, 0x900001 + 8 * 500);
        assert_int_equal(d->objects[i].id % 8, 1);
    }
    dump_free(d);
}

static void generated_ids_leave_no_gap_before_an_array_that_uses_many(void **state) {
    hprof_writer *w = open_with_objects(state, UNCHECKED);
    hprof_find_class(w, "java.lang.Object[]");
    const hprof_id previous = hprof_new_id(w);
    assert_int_equal(hprof_ref_array(w, HPROF_NEW, 0, HPROF_REF, nullptr, 40'000), previous + 8);
    dump_free(close_and_read(w));
}

static void first_id_past_the_maximum_leaves_no_generated_ids([[maybe_unused]] void **state) {
    hprof_writer *w = hprof_open_memory(&(hprof_options){.first_id = HPROF_NEW});
    assert_int_equal(hprof_new_id(w), 0);
    assert_rejected_by(w, "hprof_new_id", 0, "generated ids", "first_id");
}

static void generated_ids_never_reach_2_to_the_63([[maybe_unused]] void **state) {
    hprof_writer *w = hprof_open_memory(&(hprof_options){.first_id = SIGN_BIT - 800});
    for (int i = 0; i < 200; i++)
        assert_int_not_equal(write_leaf(w, HPROF_NEW), SIGN_BIT);
    close_and_detect_collision(w);
}

static void first_id_may_be_2_to_the_63_or_above_the_callers_ids([[maybe_unused]] void **state) {
    for (hprof_id offset = 0; offset <= 0x8000; offset += 0x8000) {
        hprof_writer *w = hprof_open_memory(&(hprof_options){.first_id = SIGN_BIT + offset});
        assert_int_equal(write_leaf(w, HPROF_NEW), SIGN_BIT + (offset ? offset : 8));
        write_leaf(w, offset ? SIGN_BIT + 8 : SIGN_BIT - 8);
        assert_false(close_and_detect_collision(w));
    }
}

/* ---- Collisions ---------------------------------------------------------------------------- */

static void write_texts(hprof_writer *w, int count) {
    while (count--)
        write_text(w, "text");
}

/* Compressed references are offsets in units of the alignment, so they can be any number. */
static void callers_ids_that_collide_with_generated_ones_are_never_written_twice(void **state) {
    const hprof_id start = get_default_first_id(state) / 8 * 8;
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
        for (int are_texts_first = 0; are_texts_first <= 1; are_texts_first++) {
            hprof_writer *w = with_node_class(open_memory(state));
            write_texts(w, 1000 * are_texts_first);
            for (hprof_id k = 0; k < 20; k++)
                id_definitions[i].write(w, start + 4000 + 3 * k);
            write_texts(w, 1000 * !are_texts_first);
            close_and_detect_collision(w);
        }
    }
}

static void callers_id_of_a_built_in_class_is_never_written_twice(void **state) {
    for (hprof_id n = 0; n < 40; n++) {
        hprof_writer *w = open_memory(state);
        write_leaf(w, get_default_first_id(state) + 8 * n);
        close_and_detect_collision(w);
    }
}

static void callers_ids_between_or_far_above_the_generated_ones_are_valid(void **state) {
    const hprof_id first = get_default_first_id(state);
    for (checking_mode mode = UNCHECKED; mode <= WITH_FOLLOW; mode++) {
        hprof_writer *w = open_with_objects(state, mode);
        for (hprof_id n = 0; n < 1000; n++) {
            write_leaf(w, first + 8 * n + 1 + n % 7);
            write_leaf(w, first + 0x10000000 + 8 * n);
            write_leaf(w, hprof_new_id(w));
            write_text(w, "text");
        }
        assert_false(close_and_detect_collision(w));
    }
}

/* Generates ids for all kinds of objects that the caller never names, and leaves some unused. */
static void write_objects_with_parts(hprof_writer *w) {
    for (int i = 0; i < 3; i++)
        hprof_new_id(w);
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++)
        id_definitions[i].write(w, 0x100000 + 8 * i);
    THREAD(w, .name = "main");
}

static void unused_generated_id_hides_no_collision_from_check_or_follow(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        size_t rejection_count = 0;
        for (hprof_id n = 0; n < 2 * 150; n++) {
            const hprof_id id = get_default_first_id(state) + 8 * (n / 2);
            hprof_writer *w = open_with_objects(state, mode);
            if (n % 2)
                write_leaf(w, id);
            write_objects_with_parts(w);
            if (n % 2 == 0)
                write_leaf(w, id);
            rejection_count += close_and_detect_collision(w);
        }
        assert_true(rejection_count > 2 * 20);
    }
}

/* The caller's heap is a list whose second object has the id `middle`. */
static void assert_list_is_whole_or_rejected(hprof_writer *w, hprof_id middle) {
    hprof_root(w, 0x1000);
    for (hprof_id id; (id = hprof_next(w)) != 0;)
        hprof_instance(w, id, NODE_CLASS,
                       &(node){id == 0x1000   ? middle
                               : id == middle ? 0x2000
                                              : 0,
                               7});
    const hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK) {
        assert_int_equal(result.status, HPROF_MISUSE);
        if (!strstr(result.message, "first_id"))
            fail_msg("no \"first_id\" in \"%s\"", result.message);
        return;
    }
    dump *d = read_strictly(result.data, result.size, 0);
    assert_int_equal(field_of(d, middle, "weight"), 7);
    assert_int_equal(field_of(d, 0x2000, "weight"), 7);
    dump_free(d);
    free(result.data);
}

static void follow_reaches_a_callers_id_in_the_generated_range_or_names_first_id(void **state) {
    hprof_options options = options_for(state);
    options.follow = true;
    for (hprof_id n = 0; n < 60; n++) {
        for (int unused_count = 0; unused_count <= 2; unused_count += 2) {
            hprof_writer *w = with_node_class(hprof_open_memory(&options));
            for (int i = 0; i < unused_count; i++)
                hprof_new_id(w);
            assert_list_is_whole_or_rejected(w, get_default_first_id(state) + 8 * n);
        }
    }
}

static void generated_id_that_is_written_twice_is_not_reported_as_a_collision_only(void **state) {
    for (checking_mode mode = UNCHECKED; mode <= WITH_FOLLOW; mode++) {
        for (int is_from_new_id = 0; is_from_new_id <= 1; is_from_new_id++) {
            hprof_writer *w = open_with_objects(state, mode);
            const hprof_id id = write_leaf(w, is_from_new_id ? hprof_new_id(w) : HPROF_NEW);
            write_leaf(w, id);
            assert_rejected(w, "twice");
        }
    }
}

/* ---- HPROF_NEW as a reference -------------------------------------------------------------- */

static void reference_to_hprof_new_is_rejected_and_never_queued(void **state) {
    for (checking_mode mode = WITH_CHECK; mode <= WITH_FOLLOW; mode++) {
        for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
            const id_reference *reference = &id_references[i];
            /* For a thread's object, HPROF_NEW asks for the default. */
            if (reference->is_32_bit || strcmp(reference->call, "hprof_thread") == 0)
                continue;
            if (reference->kind == FROM_RAW_RECORD && mode == WITH_CHECK)
                continue;
            hprof_writer *w = open_with_objects(state, mode);
            reference->write(w, HPROF_NEW);
            if (mode == WITH_FOLLOW)
                assert_int_equal(hprof_next(w), 0);
            assert_rejected(w, "HPROF_NEW");
        }
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(generated_ids_are_8_apart_from_the_default_first_id),
        in_each_layout(generated_ids_of_every_call_count_from_first_id),
        cmocka_unit_test(generated_ids_leave_no_gap_before_an_array_that_uses_many),
        cmocka_unit_test(first_id_past_the_maximum_leaves_no_generated_ids),
        cmocka_unit_test(generated_ids_never_reach_2_to_the_63),
        cmocka_unit_test(first_id_may_be_2_to_the_63_or_above_the_callers_ids),
        in_each_layout(callers_ids_that_collide_with_generated_ones_are_never_written_twice),
        in_each_layout(callers_id_of_a_built_in_class_is_never_written_twice),
        in_each_layout(callers_ids_between_or_far_above_the_generated_ones_are_valid),
        in_each_layout(unused_generated_id_hides_no_collision_from_check_or_follow),
        in_each_layout(follow_reaches_a_callers_id_in_the_generated_range_or_names_first_id),
        in_each_layout(generated_id_that_is_written_twice_is_not_reported_as_a_collision_only),
        in_each_layout(reference_to_hprof_new_is_rejected_and_never_queued),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
