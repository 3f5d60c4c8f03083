/* The modules lock and error: the first error, and a message that needs no printf. */
#include "unit.h"

#include "support/fakes/host.h"

#include <limits.h>

/* The host's lock aborts if it is taken twice. */
static void lock_is_recursive_and_does_nothing_until_it_is_enabled([[maybe_unused]] void **state) {
    host h = {};
    const hprof_options options = host_options(&h, standard_8);
    dump_lock lock = {};
    lock_acquire(&lock);
    lock_release(&lock);
    assert_false(lock_is_enabled(&lock));

    lock_enable(&lock, &options);
    lock_acquire(&lock);
    lock_acquire(&lock);
    lock_release(&lock);
    assert_true(host_holds_lock());
    lock_release(&lock);
    assert_false(host_holds_lock());
    assert_int_equal(h.times_locked, 1);
}

static void first_error_is_kept_and_stops_the_writer([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    assert_true(error_synchronize(&u.error));
    assert_int_equal(u.stop_count, 0);
    error_fail(&u.error, HPROF_IO_ERROR, ENOSPC, 0x10, "first");
    assert_false(error_is_ok(&u.error));
    assert_int_equal(u.stop_count, 1);
    REJECT(&u.error, 0x20, "second");
    assert_string_equal(u.result.message, "first");
    assert_int_equal(u.result.os_error, ENOSPC);
    assert_int_equal(u.result.id, 0x10);
    unit_finish(&u, HPROF_IO_ERROR);
}

static void other_writer_sees_the_error_when_it_synchronizes([[maybe_unused]] void **state) {
    unit_fixture parent, worker;
    unit_init(&parent);
    unit_init(&worker);
    error_init(&worker.error, &parent.result, &worker.lock, false, unit_count_stop, &worker);
    REJECT(&parent.error, 0, "failed");
    assert_true(error_is_ok(&worker.error));
    assert_false(error_synchronize(&worker.error));
    assert_int_equal(worker.error.status, HPROF_MISUSE);
    assert_int_equal(worker.stop_count, 1);
}

#define EVERY_CONVERSION \
    "%s %d %d %u %zu %llu 0x%llx.", "text", INT_MIN, 0, UINT_MAX, SIZE_MAX, ULLONG_MAX, 0xABCDEFULL

static void misuse_message_is_the_call_and_what_printf_would_give([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    char expected[256];
    snprintf(expected, sizeof expected, "unit: " EVERY_CONVERSION);
    REJECT(&u.error, 0, EVERY_CONVERSION);
    assert_string_equal(u.result.message, expected);
}

static void quoted_text_is_valid_and_on_one_line([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    REJECT(&u.error, 0, "<%s>", "a\nb\xFF%d");
    assert_string_equal(u.result.message, "unit: <a\\nb\xEF\xBF\xBD%d>");
}

/* The characters have 1 to 4 bytes, and the suffix moves them across the point of truncation. */
static void long_text_keeps_its_end_and_the_suggested_fix([[maybe_unused]] void **state) {
    static const char *const characters[] = {"x", "\xC3\xA9", "\xE6\x97\xA5", "\xF0\x9F\x98\x80"};
    for (size_t i = 0; i < 4 * COUNT_OF(characters); i++) {
        uint8_t text[4 * 100 + 8], *end = text;
        for (size_t k = 0; k < 100; k++)
            end = bytes_store_string(end, characters[i / 4]);
        bytes_store_string(end, &"123end"[i % 4]);
        unit_fixture u;
        unit_init(&u);
        REJECT(&u.error, 0, "%s and %s; the fix", (char *)text, (char *)text);
        unit_assert_message_has(&u, "unit: ...");
        unit_assert_message_has(&u, "end; the fix");
        assert_true(dump_is_utf8(u.result.message, strlen(u.result.message)));
        assert_null(strstr(u.result.message, "\xEF\xBF\xBD"));
    }
}

static void overlong_message_is_truncated_between_characters([[maybe_unused]] void **state) {
    uint8_t text[4 * 18 + 1], *end = text;
    for (size_t k = 0; k < 18; k++)
        end = bytes_store_string(end, "\xF0\x9F\x98\x80");
    for (size_t shift = 0; shift < 4; shift++) {
        unit_fixture u;
        unit_init(&u);
        const char *s = (const char *)text;
        REJECT(&u.error, 0, "%s%s%s%s%s%s%s%s%s", &"123"[shift], s, s, s, s, s, s, s, s);
        assert_in_range(strlen(u.result.message), 252, 255);
        assert_true(dump_is_utf8(u.result.message, strlen(u.result.message)));
    }
}

/* strerror is not safe in a signal handler. */
static void
io_error_has_the_systems_text_or_with_an_arena_its_number([[maybe_unused]] void **state) {
    static char arena[64];
    for (int has_arena = 0; has_arena <= 1; has_arena++) {
        unit_fixture u;
        unit_init_with_arena(&u, has_arena ? arena : nullptr, sizeof arena);
        char number[16], expected[256];
        snprintf(number, sizeof number, "errno %d", EPIPE);
        snprintf(expected, sizeof expected, "cannot write the dump: %s; retry",
                 has_arena ? number : strerror(EPIPE));
        error_fail_io(&u.error, EPIPE, "write", "the dump", "; retry");
        assert_string_equal(u.result.message, expected);
        assert_int_equal(u.result.os_error, EPIPE);
    }
}

static void null_pointer_is_rejected_by_its_parameters_name([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    assert_true(error_validate_pointer(&u.error, "", "name"));
    assert_true(error_is_ok(&u.error));
    assert_false(error_validate_pointer(&u.error, nullptr, "info"));
    assert_string_equal(u.result.message, "unit: info is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lock_is_recursive_and_does_nothing_until_it_is_enabled),
        cmocka_unit_test(first_error_is_kept_and_stops_the_writer),
        cmocka_unit_test(other_writer_sees_the_error_when_it_synchronizes),
        cmocka_unit_test(misuse_message_is_the_call_and_what_printf_would_give),
        cmocka_unit_test(quoted_text_is_valid_and_on_one_line),
        cmocka_unit_test(long_text_keeps_its_end_and_the_suggested_fix),
        cmocka_unit_test(overlong_message_is_truncated_between_characters),
        cmocka_unit_test(io_error_has_the_systems_text_or_with_an_arena_its_number),
        cmocka_unit_test(null_pointer_is_rejected_by_its_parameters_name),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
