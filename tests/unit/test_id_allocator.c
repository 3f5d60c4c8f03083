/* The module id_allocator: generated ids, and their collisions with the caller's. */
#include "unit.h"

static constexpr hprof_id FIRST = 0x1000;

static id_allocator create_ids(unit_fixture *u, hprof_id max_id, hprof_id first_id) {
    id_allocator ids = {};
    unit_init(u);
    id_allocator_init(&ids, &u->error, max_id, first_id);
    return ids;
}

static size_t count_remaining_ids(id_allocator *ids) {
    size_t count = 0;
    while (count < 1000 && id_allocator_generate(ids, 1))
        count++;
    return count;
}

static void ids_are_8_apart_from_the_default_of_the_id_size([[maybe_unused]] void **state) {
    unit_fixture u;
    id_allocator ids = create_ids(&u, UINT64_MAX, 0);
    assert_int_equal(id_allocator_generate(&ids, 3), 0x7F00000000000000);
    assert_int_equal(id_allocator_validate(&ids, HPROF_NEW), 0x7F00000000000018);
    assert_true(id_allocator_is_generated(&ids, 0x7F00000000000010));
    assert_false(id_allocator_is_generated(&ids, 0x7F00000000000011));
    assert_false(id_allocator_is_generated(&ids, 0x7F00000000000020));

    ids = create_ids(&u, UINT32_MAX, 0);
    assert_int_equal(id_allocator_generate(&ids, 1 << 27), 0xC0000007);
    assert_int_equal(id_allocator_generate(&ids, 1), 0);
    unit_assert_message_has(&u, "id_size 8");
}

static void ids_end_before_every_value_that_is_no_valid_id([[maybe_unused]] void **state) {
    const struct {
        hprof_id max_id, first_id;
        size_t count;
    } cases[] = {{UINT32_MAX, UINT32_MAX - 16, 3},
                 {UINT32_MAX, 1ULL << 32, 0},
                 {UINT64_MAX, HPROF_NEW - 16, 2},
                 {UINT64_MAX, HPROF_NEW, 0},
                 {UINT64_MAX, (1ULL << 63) - 32, 4}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        unit_fixture u;
        id_allocator ids = create_ids(&u, cases[i].max_id, cases[i].first_id);
        assert_int_equal(count_remaining_ids(&ids), cases[i].count);
        unit_assert_message_has(&u, "first_id");
    }
}

static void invalid_id_is_rejected_with_its_cause([[maybe_unused]] void **state) {
    const struct {
        hprof_id max_id, id;
        const char *fragment;
    } cases[] = {{UINT64_MAX, 0, "id is 0"},
                 {UINT64_MAX, 1ULL << 63, "MAT"},
                 {UINT32_MAX, 1ULL << 32, "0x100000000 does not fit"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        unit_fixture u;
        id_allocator ids = create_ids(&u, cases[i].max_id, FIRST);
        assert_int_equal(id_allocator_validate(&ids, cases[i].id), 0);
        unit_assert_message_has(&u, cases[i].fragment);
    }
}

static void lowest_id_of_the_callers_in_the_sequence_ends_it([[maybe_unused]] void **state) {
    const hprof_id given[] = {FIRST - 8, FIRST + 4, FIRST + 800, FIRST + 80, FIRST + 400};
    unit_fixture u;
    id_allocator ids = create_ids(&u, UINT64_MAX, FIRST);
    for (size_t i = 0; i < COUNT_OF(given); i++)
        assert_int_equal(id_allocator_validate(&ids, given[i]), given[i]);
    assert_int_equal(count_remaining_ids(&ids), 10);
}

static void id_that_was_generated_for_another_object_collides([[maybe_unused]] void **state) {
    unit_fixture u;
    id_allocator ids = create_ids(&u, UINT64_MAX, FIRST);
    assert_int_equal(id_allocator_validate(&ids, id_allocator_generate(&ids, 1)), 0);
    unit_assert_message_has(&u, "collides with the generated ids");
}

static void reserved_id_is_valid_once([[maybe_unused]] void **state) {
    unit_fixture u;
    id_allocator ids = create_ids(&u, UINT64_MAX, FIRST);
    const hprof_id id = id_allocator_reserve(&ids);
    assert_int_equal(id_allocator_validate(&ids, id), id);
    assert_int_equal(id_allocator_validate(&ids, id), 0);
    unit_assert_message_has(&u, "written twice");
}

static void next_id_lies_past_a_skipped_extent([[maybe_unused]] void **state) {
    unit_fixture u;
    id_allocator ids = create_ids(&u, UINT64_MAX, FIRST);
    id_allocator_skip_extent(&ids, FIRST - 100, 100);
    id_allocator_skip_extent(&ids, FIRST + 8, 100);
    assert_int_equal(id_allocator_generate(&ids, 1), FIRST);
    id_allocator_skip_extent(&ids, FIRST, 33);
    assert_int_equal(id_allocator_generate(&ids, 1), FIRST + 40);
}

/* ---- Workers ------------------------------------------------------------------------------- */

enum { WRITER_COUNT = 4 };

typedef struct {
    unit_fixture unit;
    id_range unallocated;
    id_allocator writers[WRITER_COUNT]; /* The first is the parent. */
} shared_ids;

static void share_ids(shared_ids *s) {
    const id_allocator initial = create_ids(&s->unit, UINT64_MAX, FIRST);
    for (size_t i = 0; i < WRITER_COUNT; i++) {
        s->writers[i] = initial;
        id_allocator_share(&s->writers[i], &s->unallocated, i == 0);
    }
}

static void
writers_get_different_ids_and_leave_at_most_a_third_unused([[maybe_unused]] void **state) {
    enum { COUNT = 100000 };
    shared_ids s;
    share_ids(&s);
    index_map seen = {};
    rng r = {1};
    for (size_t i = 0; i < COUNT; i++) {
        id_allocator *ids = &s.writers[random_below(&r, WRITER_COUNT)];
        assert_true(index_add(&seen, id_allocator_generate(ids, 1), i));
        assert_in_range((s.unallocated.first - FIRST) / 8, i + 1, (i + 1) * 3 / 2 + WRITER_COUNT);
    }
    index_free(&seen);
    unit_finish(&s.unit, HPROF_OK);
}

static void
one_writer_may_write_an_id_that_another_has_reserved_but_only_once([[maybe_unused]] void **state) {
    for (size_t write_count = 1; write_count <= 2; write_count++) {
        shared_ids s;
        share_ids(&s);
        const hprof_id id = id_allocator_reserve(&s.writers[1]);
        for (size_t i = 0; i < write_count; i++)
            assert_int_equal(id_allocator_validate(&s.writers[2 + i], id), id);
        for (size_t i = 1; i < WRITER_COUNT; i++)
            id_allocator_close_worker(&s.writers[i], &s.writers[0]);
        id_allocator_verify_count(&s.writers[0]);
        unit_finish(&s.unit, write_count == 1 ? HPROF_OK : HPROF_MISUSE);
    }
}

static void id_of_the_callers_on_one_writer_ends_the_ids_of_all([[maybe_unused]] void **state) {
    shared_ids s;
    share_ids(&s);
    assert_int_equal(id_allocator_validate(&s.writers[1], FIRST + 80), FIRST + 80);
    assert_int_equal(count_remaining_ids(&s.writers[2]), 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_are_8_apart_from_the_default_of_the_id_size),
        cmocka_unit_test(ids_end_before_every_value_that_is_no_valid_id),
        cmocka_unit_test(invalid_id_is_rejected_with_its_cause),
        cmocka_unit_test(lowest_id_of_the_callers_in_the_sequence_ends_it),
        cmocka_unit_test(id_that_was_generated_for_another_object_collides),
        cmocka_unit_test(reserved_id_is_valid_once),
        cmocka_unit_test(next_id_lies_past_a_skipped_extent),
        cmocka_unit_test(writers_get_different_ids_and_leave_at_most_a_third_unused),
        cmocka_unit_test(one_writer_may_write_an_id_that_another_has_reserved_but_only_once),
        cmocka_unit_test(id_of_the_callers_on_one_writer_ends_the_ids_of_all),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
