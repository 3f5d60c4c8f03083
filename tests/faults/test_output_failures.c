/* Whichever callback or system call fails, the result is the undisturbed dump or HPROF_IO_ERROR
 * with that call's errno value. */
#define _DEFAULT_SOURCE
#include "support/fakes/fake_os.h"
#include "support/process.h"
#include "support/samples.h"
#include "sweep.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

/* ---- Callbacks and system calls ------------------------------------------------------------ */

static void fail_each_callback(sweep *s) {
    assert_true(s->expected.host.output.calls > 3);
    for (size_t index = 1; index <= s->expected.host.output.calls; index++) {
        sweep_reset_output(s)->host.output = (capture){.fail_at = index, .error = EPIPE};
        sweep_expect_result(s, sweep_write_dump(s), HPROF_IO_ERROR, EPIPE);
    }
}

static void each_call_of_the_callback_may_fail(void **state) {
    run_sweep(*state, OUTPUT_TO_CALLBACK, fail_each_callback);
}

/* Failures that the dump may survive: another call can still give the name, a check of a name is
 * repeated at close, and a directory or a spool is no longer needed when it is closed. */
static size_t count_recoverable_failures() {
    const size_t *counts = fake_os.sweep_failure_counts;
    return counts[CALL_RENAME_NOREPLACE] + counts[CALL_LINK] + counts[CALL_STAT] +
           counts[CALL_CLOSE_UNNAMED];
}

/* No failure matters once the dump has its name. */
static bool was_published;

static void check_if_published() { was_published = access(sweep_directory.path, F_OK) == 0; }

static void fail_each_system_call(sweep *s) {
    fake_os.before_sweep_failure =
        s->expected.kind == OUTPUT_TO_PATH ? check_if_published : nullptr;
    for (size_t index = 1, call_count = 1; index <= call_count; index++) {
        const size_t previous_count = count_recoverable_failures();
        sweep_reset_output(s);
        fake_os.fail_at = index;
        was_published = false;
        const hprof_result result = sweep_write_dump(s);
        const bool is_recoverable = count_recoverable_failures() != previous_count;
        const bool has_failed = is_recoverable ? result.status != HPROF_OK
                                               : fake_os.call_index >= index && !was_published;
        call_count = fake_os.call_index + 1;
        sweep_expect_result(s, result, has_failed ? HPROF_IO_ERROR : HPROF_OK,
                            has_failed ? ENOSPC : 0);
    }
}

static void each_system_call_on_a_path_may_fail(void **state) {
    const metadata_placement placement = ((const scenario *)*state)->placement;
    run_sweep(*state, OUTPUT_TO_PATH, fail_each_system_call);
    const call_kind kinds[] = {CALL_OPEN, CALL_WRITE, CALL_CLOSE, CALL_STAT, CALL_RENAME_NOREPLACE};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        assert_int_not_equal(fake_os.sweep_failure_counts[kinds[i]], 0);
    assert_int_equal(fake_os.sweep_failure_counts[CALL_READ] != 0,
                     placement == BY_MOVING || placement == BY_SLIDING);
}

static void each_system_call_may_fail_on_a_file_system_with_fewer_calls(void **state) {
    fake_os_use_file_system(FILE_SYSTEM_WITHOUT_NOREPLACE);
    run_sweep(*state, OUTPUT_TO_PATH, fail_each_system_call);
    assert_int_equal(fake_os.sweep_failure_counts[CALL_LINK], 1);
    fake_os_use_file_system(FILE_SYSTEM_WITHOUT_LINKS);
    run_sweep(*state, OUTPUT_TO_PATH, fail_each_system_call);
    assert_int_equal(fake_os.sweep_failure_counts[CALL_RENAME], 1);
}

static void fail_each_system_call_on_a_stream(sweep *s) {
    fake_os = (fake_os_state){};
    fail_each_system_call(s);
    const size_t *counts = fake_os.sweep_failure_counts;
    assert_int_equal(counts[CALL_FWRITE] != 0, s->expected.kind == OUTPUT_TO_FILE);
    assert_int_equal(counts[CALL_WRITE] != 0,
                     s->expected.kind == OUTPUT_TO_DESCRIPTOR || sweep_uses_spool(s));
    for (call_kind kind = CALL_OPEN; kind <= CALL_READ; kind++)
        assert_int_equal(counts[kind] != 0, sweep_uses_spool(s));
}

static void each_system_call_on_a_stream_or_its_spool_may_fail(void **state) {
    require_os();
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++)
        if (output_is_stream(kind))
            run_sweep(*state, kind, fail_each_system_call_on_a_stream);
}

/* The second array is too big to share the first one's segment. */
static void spool_two_segments(output_fixture *output, size_t first_size) {
    hprof_writer *w = output_fixture_open(output, standard_8);
    hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, first_size);
    hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, MIB + 5000);
    output_fixture_collect(output, hprof_close(w));
}

/* The spool is copied a buffer at a time, and here the first copy ends where a segment does. */
static void
stream_is_truncated_when_the_spool_fails_between_two_segments([[maybe_unused]] void **state) {
    require_os();
    output_fixture trial = {};
    spool_two_segments(&trial, 0);
    dump *d = read_strictly(trial.bytes, trial.size, 0);
    const size_t first_size = MIB - (size_t)(d->objects[0].data - d->bytes);
    dump_free(d);
    output_fixture_free(&trial);

    for (size_t read_index = 0; read_index < 3; read_index++) {
        output_fixture output = {};
        fake_os.errors[CALL_READ] =
            (injected_error){.error = EIO, .remaining_count = 1, .delay_count = read_index};
        spool_two_segments(&output, first_size);
        assert_int_equal(output.result.os_error, EIO);
        output_fixture_expect_unreadable(&output, false);
        output_fixture_free(&output);
    }
}

/* ---- Resource limits ----------------------------------------------------------------------- */

static hprof_result dump_under_limit(sweep *s, int resource, rlim_t limit) {
    sweep_reset_output(s);
    const rlim_t previous_limit = set_resource_limit(resource, limit);
    const hprof_result result = sweep_write_dump(s);
    set_resource_limit(resource, previous_limit);
    return result;
}

static void fill_disk_at(sweep *s, size_t size) {
    const bool fits = size >= s->expected.size;
    sweep_expect_result(s, dump_under_limit(s, RLIMIT_FSIZE, size),
                        fits ? HPROF_OK : HPROF_IO_ERROR, fits ? 0 : EFBIG);
}

/* The kernel writes a part and then fails, from the first byte to stdio's last flush. */
static void fill_disk(sweep *s) {
    for (size_t distance = 0; distance < s->expected.size; distance = 8 * distance + 1) {
        fill_disk_at(s, distance);
        fill_disk_at(s, s->expected.size - distance);
    }
}

/* The signal that a stream raises is the caller's to handle, but a path must raise none. */
static void disk_may_fill_at_any_size(void **state) {
    require_os();
    signal(SIGXFSZ, SIG_IGN);
    run_sweep(*state, OUTPUT_TO_FILE, fill_disk);
    run_sweep(*state, OUTPUT_TO_DESCRIPTOR, fill_disk);
    signal(SIGXFSZ, SIG_DFL);
    run_sweep(*state, OUTPUT_TO_PATH, fill_disk);
}

/* A path or a spool takes two descriptors, one for its directory. */
static void limit_descriptors(sweep *s) {
    const output_kind kind = s->expected.kind;
    const rlim_t required_count = kind == OUTPUT_TO_PATH || sweep_uses_spool(s) ? 2 : 0;
    const int first_free = dup(STDERR_FILENO);
    close(first_free);
    const rlim_t base =
        (rlim_t)first_free + (kind == OUTPUT_TO_FILE || kind == OUTPUT_TO_DESCRIPTOR);
    for (rlim_t count = 0; count < required_count; count++)
        sweep_expect_result(s, dump_under_limit(s, RLIMIT_NOFILE, base + count), HPROF_IO_ERROR,
                            EMFILE);
    if (!required_count)
        sweep_expect_result(s, dump_under_limit(s, RLIMIT_NOFILE, base), HPROF_OK, 0);
}

static void descriptors_may_run_out(void **state) {
    require_os();
    run_sweep_on_each_output(*state, limit_descriptors);
}

/* ---- A killed process ---------------------------------------------------------------------- */

static int dump_in_child(void *s) { return (int)sweep_write_dump(s).status; }

static bool is_killed_at_call(sweep *s, size_t index) {
    sweep_reset_output(s);
    fake_os.kills_process = true;
    fake_os.fail_at = index;
    const int status = run_in_child(dump_in_child, s);
    fake_os.fail_at = 0;
    assert_true(status == -SIGKILL || status == HPROF_OK);
    return status == -SIGKILL;
}

/* The last child publishes its dump among the .part files of the others, and may be killed later.
 */
static void kill_at_each_call(sweep *s) {
    size_t kill_count = 0;
    while (is_killed_at_call(s, kill_count + 1) && access(sweep_directory.path, F_OK) != 0)
        assert_in_range(scratch_file_count(&sweep_directory), 0, kill_count++);
    assert_true(kill_count > 3);
    output_fixture published = {};
    published.bytes = read_whole_file(sweep_directory.path, &published.size);
    output_fixture_expect_same_bytes(&published, &s->expected);
    output_fixture_free(&published);
}

static void killed_process_leaves_the_path_free_for_a_later_dump(void **state) {
    run_sweep(*state, OUTPUT_TO_PATH, kill_at_each_call);
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_scenario(each_call_of_the_callback_may_fail),
        in_each_scenario(each_system_call_on_a_path_may_fail),
        in_scenario(each_system_call_may_fail_on_a_file_system_with_fewer_calls, streamed),
        in_each_scenario(each_system_call_on_a_stream_or_its_spool_may_fail),
        in_scenario(stream_is_truncated_when_the_spool_fails_between_two_segments, streamed),
        in_each_scenario(disk_may_fill_at_any_size),
        in_each_scenario(descriptors_may_run_out),
        in_scenario(killed_process_leaves_the_path_free_for_a_later_dump, streamed_with_workers),
        in_scenario(killed_process_leaves_the_path_free_for_a_later_dump, followed_nodes),
        in_scenario(killed_process_leaves_the_path_free_for_a_later_dump, moved_segments),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
