/* The options that shape a dump's header and ids. */
#include "support/samples.h"

#include <time.h>

static dump *empty_dump(hprof_options options) {
    return close_and_read(hprof_open_memory(&options));
}

static void no_options_mean_the_standard_format_and_the_present_time(void **state) {
    (void)state;
    const uint64_t before = (uint64_t)time(NULL);
    dump *d = close_and_read(hprof_open_memory(NULL));
    assert_int_equal(d->version, 2);
    assert_int_equal(d->id_size, 8);
    assert_in_range(d->time_ms / 1000, before, (uint64_t)time(NULL) + 1);
    dump_free(d);
}

static void header_states_the_format_id_size_and_time(void **state) {
    hprof_options options = options_for(state);
    options.time_ms = 0x0102030405060708;
    dump *d = empty_dump(options);
    assert_int_equal(d->version, options.format == HPROF_ANDROID ? 3 : 2);
    assert_int_equal(d->id_size, options.id_size);
    assert_int_equal(d->time_ms, 0x0102030405060708);
    dump_free(d);
}

static void android_defaults_to_4_byte_ids(void **state) {
    (void)state;
    dump *d = empty_dump((hprof_options){.format = HPROF_ANDROID});
    assert_int_equal(d->id_size, 4);
    dump_free(d);
}

static void options_are_copied(void **state) {
    hprof_options options = options_for(state);
    hprof_writer *w = hprof_open_memory(&options);
    memset(&options, 0xFF, sizeof options);
    hprof_result result = close_ok(with_list(w, SHORT_LIST, SPOOLED));
    assert_list_bytes(result.data, result.size, SHORT_LIST, SPOOLED);
    free(result.data);
}

static void interleaved_dumps_share_nothing(void **state) {
    hprof_writer *w = with_node_class(open_memory(state));
    hprof_writer *other = with_list(hprof_open_memory(&android_4), SHORT_LIST, STREAMED);
    hprof_abort(other);
    write_list(w, SHORT_LIST);
    assert_fails(other, HPROF_ABORTED, "");
    hprof_result result = close_ok(w);
    assert_list_bytes(result.data, result.size, SHORT_LIST, SPOOLED);
    free(result.data);
}

static void version_text_matches_its_numbers(void **state) {
    (void)state;
    char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", HPROF_VERSION_MAJOR, HPROF_VERSION_MINOR,
             HPROF_VERSION_PATCH);
    assert_string_equal(HPROF_VERSION, text);
}

static void do_nothing([[maybe_unused]] void *context) {}

static void invalid_options_are_rejected([[maybe_unused]] void **state) {
    static char arena[64 * KIB];
    static const struct {
        hprof_options options;
        const char *cause, *fix;
    } cases[] = {
        {{.format = (hprof_format)3}, "format 3", "hprof_format"},
        {{.id_size = 2}, "id_size is 2", "4 or 8"},
        {{.format = HPROF_ANDROID, .id_size = 8}, "id_size is 8", "HPROF_ANDROID"},
        {{.format = HPROF_LEGACY}, "HPROF_LEGACY", "raw"},
        {{.raw = true, .blank_arrays = true}, "blank_arrays", "raw"},
        {{.lock = do_nothing}, "unlock", "both"},
        {{.unlock = do_nothing}, "lock", "both"},
        {{.arena_size = sizeof arena}, "arena is NULL", "65536"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const hprof_options *options = &cases[i].options;
        assert_rejected_by(hprof_open_memory(options), "hprof_open_memory", 0, cases[i].cause,
                           cases[i].fix);
        assert_rejected_by(hprof_open_callback(discard_write, nullptr, options),
                           "hprof_open_callback", 0, cases[i].cause, cases[i].fix);
    }
    const hprof_options options = {.arena = arena, .arena_size = sizeof arena};
    assert_rejected_by(hprof_open_memory(&options), "hprof_open_memory", 0, "arena", "hprof_open_");
}

static void null_output_is_rejected([[maybe_unused]] void **state) {
    assert_rejected_by(hprof_open_path(nullptr, nullptr), "hprof_open_path", 0, "path is NULL");
    assert_rejected_by(hprof_open_file(nullptr, nullptr), "hprof_open_file", 0, "file is NULL");
    assert_rejected_by(hprof_open_callback(nullptr, nullptr, nullptr), "hprof_open_callback", 0,
                       "write is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_options_mean_the_standard_format_and_the_present_time),
        in_each_layout(header_states_the_format_id_size_and_time),
        cmocka_unit_test(android_defaults_to_4_byte_ids),
        cmocka_unit_test(options_are_copied),
        cmocka_unit_test(interleaved_dumps_share_nothing),
        cmocka_unit_test(version_text_matches_its_numbers),
        cmocka_unit_test(invalid_options_are_rejected),
        cmocka_unit_test(null_output_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
