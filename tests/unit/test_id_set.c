/* The module id_set: the state behind `check` and `follow`. */
#include "unit.h"

static constexpr hprof_id BASE = 0x100000;

/* Dense ids fill pages, the next are few to a page, and the last outgrow the processor's cache. */
static const struct {
    hprof_id step;
    size_t count;
} LAYOUTS[] = {{16, 30000}, {1, 5000}, {24, 5000}, {1600, 5000}, {1 << 20, 30000}};

typedef struct {
    unit_fixture unit;
    id_allocator ids;
    id_set set;
} set_fixture;

static set_fixture *create_set(bool check, bool follow) {
    set_fixture *f = allocate_array(1, sizeof *f);
    unit_init(&f->unit);
    id_allocator_init(&f->ids, &f->unit.error, UINT64_MAX, 0);
    id_set_init(&f->set, &f->ids, &f->unit.alloc, check, follow);
    return f;
}

/* Expects HPROF_MISUSE with the fragment and the id, or HPROF_OK if `fragment` is NULL. */
static void finish_set(set_fixture *f, const char *fragment, hprof_id id) {
    id_set_verify_all_written(&f->set);
    id_set_free(&f->set);
    unit_finish(&f->unit, fragment ? HPROF_MISUSE : HPROF_OK);
    unit_assert_message_has(&f->unit, fragment ? fragment : "");
    assert_int_equal(f->unit.result.id, id);
    free(f);
}

static void refer_to(set_fixture *f, hprof_id id) {
    id_set_mark_reference(&f->set, id, "vm.Node", "next");
}

static hprof_id pop_id(set_fixture *f) {
    const hprof_id id = id_set_pop_fast(&f->set);
    return id ? id : id_set_pop_slow(&f->set);
}

static hprof_id reserve_id(set_fixture *f) {
    const hprof_id id = id_allocator_reserve(&f->ids);
    id_set_add_generated(&f->set, id, ID_DEFERRED);
    return id;
}

/* The walker refers to random ids, writes some of them unasked, and writes all that it is given. */
static void follow_random_references(hprof_id step, size_t count, bool check) {
    set_fixture *f = create_set(check, true);
    bool *is_referred_to = allocate_array(count, sizeof(bool));
    bool *is_written = allocate_array(count, sizeof(bool));
    rng r = {step};
    for (size_t remaining = count, index = 0; index < count;) {
        is_written[index] = true;
        id_set_mark_written(&f->set, BASE + step * index);
        for (size_t i = index ? random_below(&r, 4) : 2000; i && remaining; i--, remaining--) {
            const size_t target = random_below(&r, count);
            is_referred_to[target] = true;
            refer_to(f, BASE + step * target);
        }
        index = random_below(&r, count);
        if (is_written[index] || !random_one_in(&r, 50)) {
            const hprof_id id = pop_id(f);
            index = id ? (id - BASE) / step : count;
            assert_true(!id || (index < count && is_referred_to[index] && !is_written[index]));
        }
    }
    for (size_t i = 0; i < count; i++) {
        assert_true(is_written[i] || !is_referred_to[i]);
        assert_int_equal(id_set_is_written(&f->set, BASE + step * i), is_written[i]);
    }
    free(is_referred_to);
    free(is_written);
    finish_set(f, nullptr, 0);
}

static void each_id_that_is_referred_to_and_not_written_comes_once([[maybe_unused]] void **state) {
    for (size_t i = 0; i < 2 * COUNT_OF(LAYOUTS); i++)
        follow_random_references(LAYOUTS[i / 2].step, LAYOUTS[i / 2].count, i % 2);
}

static void write_layout(set_fixture *f, size_t layout_index) {
    for (size_t i = 0; i < LAYOUTS[layout_index].count; i++)
        id_set_mark_written(&f->set, BASE + LAYOUTS[layout_index].step * i);
}

static void repeated_id_is_rejected_in_any_layout([[maybe_unused]] void **state) {
    for (size_t i = 0; i < COUNT_OF(LAYOUTS); i++) {
        set_fixture *f = create_set(true, false);
        write_layout(f, i);
        id_set_mark_written(&f->set, BASE + 77 * LAYOUTS[i].step);
        finish_set(f, "written twice", BASE + 77 * LAYOUTS[i].step);
    }
}

static void lowest_unwritten_id_is_reported_with_its_referrer([[maybe_unused]] void **state) {
    for (size_t i = 0; i < COUNT_OF(LAYOUTS); i++) {
        set_fixture *f = create_set(true, false);
        const hprof_id end = BASE + LAYOUTS[i].step * LAYOUTS[i].count;
        refer_to(f, BASE);
        write_layout(f, i);
        refer_to(f, end + 16);
        refer_to(f, end);
        finish_set(f, "vm.Node.next refers to it", end);
    }
}

static void ids_at_the_ends_of_the_range_are_tracked([[maybe_unused]] void **state) {
    const hprof_id ids[] = {1, 16, 0x1FF0, (1ULL << 63) + 1, HPROF_NEW - 16, HPROF_NEW - 1};
    set_fixture *f = create_set(false, true);
    refer_to(f, 0);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        refer_to(f, ids[i]);
    size_t count = 0;
    for (hprof_id id; (id = pop_id(f)) != 0; count++)
        id_set_mark_written(&f->set, id);
    assert_int_equal(count, COUNT_OF(ids));
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        assert_true(id_set_is_written(&f->set, ids[i]));
    assert_false(id_set_is_written(&f->set, 0));
    finish_set(f, nullptr, 0);
}

static void queue_of_dense_ids_takes_under_a_byte_for_each([[maybe_unused]] void **state) {
    enum { COUNT = 1000000 };
    set_fixture *f = create_set(false, true);
    for (size_t i = 0; i < COUNT; i++)
        refer_to(f, BASE + 16 * i);
    for (hprof_id id; (id = pop_id(f)) != 0;)
        id_set_mark_written(&f->set, id);
    assert_in_range(f->unit.source.peak_bytes, 1, COUNT);
    finish_set(f, nullptr, 0);
}

static void
reserved_id_is_never_queued_and_is_required_once_it_is_referred_to([[maybe_unused]] void **state) {
    set_fixture *f = create_set(false, true);
    reserve_id(f);
    const hprof_id written = reserve_id(f), missing = reserve_id(f);
    refer_to(f, written);
    refer_to(f, missing);
    assert_int_equal(pop_id(f), 0);
    id_set_mark_written(&f->set, written);
    finish_set(f, "never written", missing);
}

static void generated_id_that_the_caller_was_not_given_collides([[maybe_unused]] void **state) {
    for (int is_written = 0; is_written <= 1; is_written++) {
        set_fixture *f = create_set(false, true);
        const hprof_id id = id_allocator_generate(&f->ids, 1);
        if (is_written)
            id_set_mark_written(&f->set, id);
        else
            refer_to(f, id);
        finish_set(f, "first_id", id);
    }
}

static void reference_to_hprof_new_is_rejected([[maybe_unused]] void **state) {
    set_fixture *f = create_set(false, true);
    refer_to(f, HPROF_NEW);
    assert_int_equal(pop_id(f), 0);
    finish_set(f, "vm.Node.next refers to HPROF_NEW", 0);
}

static void
second_pass_starts_empty_and_rejects_ids_generated_in_the_first([[maybe_unused]] void **state) {
    set_fixture *f = create_set(true, true);
    const hprof_id early = reserve_id(f), stale = reserve_id(f);
    id_set_mark_written(&f->set, BASE);
    refer_to(f, BASE + 16);
    id_set_start_second_pass(&f->set, stale);
    assert_false(id_set_is_written(&f->set, BASE));
    assert_int_equal(pop_id(f), 0);
    id_set_mark_written(&f->set, early);
    assert_true(error_is_ok(&f->unit.error));
    refer_to(f, stale);
    finish_set(f, "first pass", stale);
}

static void set_without_memory_fails_and_frees_all([[maybe_unused]] void **state) {
    for (size_t fail_at = 1; fail_at <= 30; fail_at++) {
        set_fixture *f = create_set(false, true);
        f->unit.memory.fail_at = fail_at;
        for (size_t i = 0; error_is_ok(&f->unit.error); i++)
            refer_to(f, BASE + 512 * i);
        id_set_free(&f->set);
        unit_finish(&f->unit, HPROF_NO_MEMORY);
        free(f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_id_that_is_referred_to_and_not_written_comes_once),
        cmocka_unit_test(repeated_id_is_rejected_in_any_layout),
        cmocka_unit_test(lowest_unwritten_id_is_reported_with_its_referrer),
        cmocka_unit_test(ids_at_the_ends_of_the_range_are_tracked),
        cmocka_unit_test(queue_of_dense_ids_takes_under_a_byte_for_each),
        cmocka_unit_test(reserved_id_is_never_queued_and_is_required_once_it_is_referred_to),
        cmocka_unit_test(generated_id_that_the_caller_was_not_given_collides),
        cmocka_unit_test(reference_to_hprof_new_is_rejected),
        cmocka_unit_test(second_pass_starts_empty_and_rejects_ids_generated_in_the_first),
        cmocka_unit_test(set_without_memory_fails_and_frees_all),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
