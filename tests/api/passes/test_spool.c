/* To a stream without hprof_start_pass, objects wait in a spool until hprof_begin_heap or
 * hprof_close. */
#define _DEFAULT_SOURCE
#include "support/descriptors.h"
#include "support/process.h"
#include "support/samples.h"

#include <errno.h>
#include <unistd.h>

static void late_names_are_moved_ahead_of_the_heap(void **state) {
    const hprof_options options = options_for(state);
    const size_t lengths[] = {SHORT_LIST, LONG_LIST};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        capture out = {0};
        hprof_writer *w = hprof_open_callback(capture_write, &out, &options);
        with_list(w, lengths[i], SPOOLED);
        const hprof_id late = hprof_object(w, HPROF_NEW, "vm.Late", NULL, 0);
        const hprof_serial thread = THREAD(w, .name = "late");
        hprof_root_as(w, late, HPROF_ROOT_NATIVE_STACK, thread, -1);
        close_ok(w);

        dump *d = read_strictly(out.data, out.size, 0);
        assert_has_list(d, lengths[i]);
        assert_true(class_named(d, "vm.Late")->offset < object_with_id(d, node_id(0))->offset);
        assert_int_equal(root_of(d, late)->thread, thread);
        dump_free(d);
        free(out.data);
    }
}

static void begin_heap_drains_the_spool_and_then_streams(void **state) {
    const hprof_options options = options_for(state);
    const uint64_t before = open_descriptors();
    capture out = {0};
    hprof_writer *w = hprof_open_callback(capture_write, &out, &options);
    with_list(w, LONG_LIST, SPOOLED);
    assert_in_range(out.size, 0, 64 * KIB);
    hprof_begin_heap(w);
    assert_in_range(hprof_size(w) - out.size, 0, MIB);
    assert_int_equal(open_descriptors(), before);

    const hprof_id array = hprof_array(w, HPROF_NEW, HPROF_INT32, NULL, MIB);
    assert_in_range(hprof_size(w) - out.size, 0, MIB);
    close_ok(w);
    dump *d = read_strictly(out.data, out.size, 0);
    assert_has_list(d, LONG_LIST);
    assert_int_equal(object_with_id(d, array)->count, MIB);
    dump_free(d);
    free(out.data);
}

/* Files take aligned pieces fastest. */
static void writes_end_on_whole_mebibytes_again_after_the_spool(void **state) {
    const size_t lengths[] = {SHORT_LIST, LONG_LIST};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        capture out = {0};
        hprof_writer *w = hprof_open_callback(capture_write, &out, NULL);
        hprof_begin_heap(with_list(w, lengths[i], SPOOLED));
        const size_t calls = out.calls;
        while (out.calls == calls && hprof_ok(w))
            hprof_root(w, node_id(0));
        assert_int_equal(out.size % MIB, 0);
        close_ok(w);
        free(out.data);
    }
}

static void second_begin_heap_does_nothing(void **state) {
    hprof_writer *w = with_list(open_memory(state), SHORT_LIST, STREAMED);
    hprof_begin_heap(w);
    hprof_result result = close_ok(w);
    assert_list_bytes(result.data, result.size, SHORT_LIST, STREAMED);
    free(result.data);
}

static void small_streamed_and_memory_dumps_open_no_spool(void **state) {
    const uint64_t before = open_descriptors();
    capture small = {0}, streamed = {0};
    hprof_writer *writers[] = {
        with_list(hprof_open_callback(capture_write, &small, NULL), LONG_LIST / 5, SPOOLED),
        with_list(hprof_open_callback(capture_write, &streamed, NULL), LONG_LIST, STREAMED),
        with_list(open_memory(state), LONG_LIST, SPOOLED),
    };
    assert_int_equal(open_descriptors(), before);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        free(close_ok(writers[i]).data);
    free(small.data);
    free(streamed.data);
}

static void assert_spool_is_private(hprof_writer *w, uint64_t before) {
    struct stat status = {0};
    const int spool = spool_descriptor(before, &status);
    assert_true(spool >= 0);
    assert_true(status.st_size >= MIB);
    assert_int_equal(status.st_mode & 0077, 0);
    assert_true(fcntl(spool, F_GETFD) & FD_CLOEXEC);
    close_ok(w);
    assert_int_equal(open_descriptors(), before);
}

static void spool_is_a_private_file_without_a_name([[maybe_unused]] void **state) {
    require_os();
    const uint64_t before = open_descriptors();
    const mode_t mask = umask(0);
    capture out = {0};
    hprof_writer *w = hprof_open_callback(capture_write, &out, NULL);
    assert_spool_is_private(with_list(w, LONG_LIST, SPOOLED), before);
    free(out.data);
    umask(mask);
}

/* SIGXFSZ keeps its default action, which would end this program. */
static void assert_spool_fails_under_limit(int resource, rlim_t limit, int error) {
    capture out = {0};
    hprof_writer *w = hprof_open_callback(capture_write, &out, NULL);
    const rlim_t previous_limit = set_resource_limit(resource, limit);
    with_list(w, LONG_LIST, SPOOLED);
    set_resource_limit(resource, previous_limit);
    hprof_result result =
        assert_fails(w, HPROF_IO_ERROR, "spool", strerror(error), "hprof_start_pass");
    assert_int_equal(result.os_error, error);
    free(out.data);
}

static void spool_that_cannot_be_opened_or_written_fails_the_dump([[maybe_unused]] void **state) {
    require_os();
    assert_spool_fails_under_limit(RLIMIT_NOFILE, 0, EMFILE);
    assert_spool_fails_under_limit(RLIMIT_FSIZE, MIB + 1, EFBIG);
}

/* Returns a writer that has had to open its spool, while TMPDIR was `directory` or was not set. */
static hprof_writer *spool_with_tmpdir(capture *out, const char *directory) {
    override_tmpdir(directory);
    hprof_writer *w = with_list(hprof_open_callback(capture_write, out, NULL), LONG_LIST, SPOOLED);
    restore_tmpdir();
    return w;
}

static void assert_spool_lies_in(const char *tmpdir, const char *directory) {
    const uint64_t before = open_descriptors();
    char link[64], target[1024] = "", *expected = realpath(directory, NULL);
    struct stat status;
    capture out = {0};
    hprof_writer *w = spool_with_tmpdir(&out, tmpdir);
    snprintf(link, sizeof link, "/proc/self/fd/%d", spool_descriptor(before, &status));
    assert_true(readlink(link, target, sizeof target - 1) > 0);
    *strrchr(target, '/') = '\0';
    assert_string_equal(target, expected);
    close_ok(w);
    free(expected);
    free(out.data);
}

static void spool_goes_where_tmpdir_says_or_else_to_var_tmp([[maybe_unused]] void **state) {
    require_os();
    const scratch s = scratch_create();
    assert_spool_lies_in(s.directory, s.directory);
    assert_spool_lies_in(NULL, "/var/tmp");
    assert_spool_lies_in("", "/var/tmp");
    assert_int_equal(scratch_file_count(&s), 0);
    scratch_remove(&s);
}

static void missing_tmpdir_fails_the_dump([[maybe_unused]] void **state) {
    require_os();
    const scratch s = scratch_create();
    capture out = {0};
    hprof_writer *w = spool_with_tmpdir(&out, s.path);
    assert_int_equal(assert_fails(w, HPROF_IO_ERROR, "spool", "TMPDIR").os_error, ENOENT);
    free(out.data);
    scratch_remove(&s);
}

static int write_and_close(void *w) {
    hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, 3 * MIB);
    return (int)hprof_close(w).status;
}

/* The two processes share the spool and its offset. */
static void forked_child_does_not_damage_the_spool_of_its_parent([[maybe_unused]] void **state) {
    require_os();
    capture output = {};
    hprof_writer *w = hprof_open_callback(capture_write, &output, &standard_8);
    with_list(w, LONG_LIST, SPOOLED);
    assert_int_not_equal(run_in_child(write_and_close, w), HPROF_OK);
    close_ok(w);
    assert_list_bytes(output.data, output.size, LONG_LIST, SPOOLED);
    free(output.data);
}

static void declaration_after_begin_heap_is_rejected(void **state) {
    const char *const cause = "after hprof_begin_heap";
    const hprof_frame known = {.method = "next"}, twice[] = {known, known};
    REJECTS((hprof_begin_heap(w), hprof_name(w, "late")), "hprof_name", 0, "late", cause);
    REJECTS((hprof_begin_heap(w), DECLARE(w, .name = "vm.Late")), "hprof_class", 0, "vm.Late",
            cause);
    REJECTS((hprof_begin_heap(w), DECLARE(w, .name = "vm.Node", .id = 0x208)), "hprof_class", 0x208,
            "vm.Node", cause);
    REJECTS((hprof_begin_heap(w), hprof_object(w, 0x1000, "vm.Late", nullptr, 0)), "hprof_object",
            0, "vm.Late", cause);
    REJECTS((hprof_begin_heap(w), THREAD(w, .name = "main")), "hprof_thread", 0, "main", cause);
    REJECTS((hprof_name(w, ""), hprof_begin_heap(w), hprof_trace(w, 0, &known, 1)), "hprof_trace",
            0, "next", cause);
    REJECTS((hprof_trace(w, 0, &known, 1), hprof_begin_heap(w), hprof_trace(w, 0, twice, 2)),
            "hprof_trace", 0, "next", cause);
    REJECTS((hprof_begin_heap(w), hprof_begin_record(w, HPROF_TAG_END_THREAD, 0)),
            "hprof_begin_record", 0, cause);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(late_names_are_moved_ahead_of_the_heap),
        in_each_layout(begin_heap_drains_the_spool_and_then_streams),
        cmocka_unit_test(writes_end_on_whole_mebibytes_again_after_the_spool),
        cmocka_unit_test(second_begin_heap_does_nothing),
        cmocka_unit_test(small_streamed_and_memory_dumps_open_no_spool),
        cmocka_unit_test(spool_is_a_private_file_without_a_name),
        cmocka_unit_test(spool_that_cannot_be_opened_or_written_fails_the_dump),
        cmocka_unit_test(spool_goes_where_tmpdir_says_or_else_to_var_tmp),
        cmocka_unit_test(missing_tmpdir_fails_the_dump),
        cmocka_unit_test(forked_child_does_not_damage_the_spool_of_its_parent),
        in_each_layout(declaration_after_begin_heap_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
