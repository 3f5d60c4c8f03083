/* hprof_open_fd. */
#define _GNU_SOURCE
#include "support/descriptors.h"
#include "support/fakes/fake_os.h"
#include "support/process.h"
#include "support/sample_vm.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

static const sample_vm vm = {.row_count = MANY_ROWS};

static hprof_result dump_to_descriptor(int descriptor) {
    hprof_writer *w = hprof_open_fd(descriptor, &standard_8);
    sample_vm_run_passes(w, &vm);
    return hprof_close(w);
}

static void assert_same_bytes_as_callback(const void *bytes, size_t size) {
    capture expected = {};
    hprof_writer *w = hprof_open_callback(capture_write, &expected, &standard_8);
    sample_vm_run_passes(w, &vm);
    close_ok(w);
    assert_int_equal(size, expected.size);
    assert_true(memcmp(bytes, expected.data, size) == 0);
    free(expected.data);
}

static void dump_to_pipe_and_compare(pipe_reader *reader) {
    const hprof_result result = dump_to_descriptor(reader->write_descriptor);
    pipe_reader_finish(reader);
    assert_string_equal(result.message, "");
    assert_int_equal(result.size, reader->received.size);
    assert_same_bytes_as_callback(reader->received.data, reader->received.size);
    free(reader->received.data);
}

static void pipe_receives_the_bytes_in_order([[maybe_unused]] void **state) {
    pipe_reader reader = {};
    pipe_reader_start(&reader);
    dump_to_pipe_and_compare(&reader);
}

static void descriptor_is_neither_sought_nor_closed([[maybe_unused]] void **state) {
    const scratch directory = scratch_create();
    const int descriptor = open(directory.path, O_WRONLY | O_CREAT, 0600);
    const uint64_t descriptors = open_descriptors();
    assert_int_equal(write(descriptor, "head", 4), 4);
    assert_int_equal(dump_to_descriptor(descriptor).status, HPROF_OK);
    assert_int_equal(fake_os.call_counts[CALL_SEEK] + fake_os.call_counts[CALL_OPEN], 0);
    assert_int_equal(open_descriptors(), descriptors);
    assert_int_equal(write(descriptor, "tail", 4), 4);
    close(descriptor);

    size_t size = 0;
    char *bytes = read_whole_file(directory.path, &size);
    assert_memory_equal(bytes, "head", 4);
    assert_memory_equal(bytes + size - 4, "tail", 4);
    assert_same_bytes_as_callback(bytes + 4, size - 8);
    free(bytes);
    scratch_remove(&directory);
}

static void short_and_interrupted_writes_change_no_byte([[maybe_unused]] void **state) {
    pipe_reader reader = {};
    pipe_reader_start(&reader);
    fake_os.interrupts_writes = true;
    dump_to_pipe_and_compare(&reader);
    assert_true(fake_os.call_counts[CALL_WRITE] > 100);
}

static pthread_t writing_thread;

static void ignore_signal([[maybe_unused]] int number) {}

static int interrupt_writer_and_capture(void *received, const void *bytes, size_t size) {
    pthread_kill(writing_thread, SIGUSR1);
    return capture_write(received, bytes, size);
}

/* Without SA_RESTART, a signal ends a blocked write or poll early. */
static void signals_do_not_disturb_a_blocking_or_non_blocking_pipe([[maybe_unused]] void **state) {
    writing_thread = pthread_self();
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, nullptr);
    for (int flags = 0; flags <= O_NONBLOCK; flags += O_NONBLOCK) {
        pipe_reader reader = {.consume = interrupt_writer_and_capture, .context = &reader.received};
        pipe_reader_start(&reader);
        assert_int_equal(fcntl(reader.write_descriptor, F_SETFL, flags), 0);
        fake_os = (fake_os_state){};
        dump_to_pipe_and_compare(&reader);
    }
    /* A pipe holds 64 KiB, so the non-blocking one has taken many short writes. */
    assert_true(fake_os.call_counts[CALL_WRITE] > 40);
}

static void write_that_would_block_is_repeated([[maybe_unused]] void **state) {
    pipe_reader reader = {};
    pipe_reader_start(&reader);
    assert_int_equal(fcntl(reader.write_descriptor, F_SETFL, O_NONBLOCK), 0);
    fake_os_inject_error(CALL_WRITE, EAGAIN, 5);
    dump_to_pipe_and_compare(&reader);
    assert_int_equal(fake_os.errors[CALL_WRITE].remaining_count, 0);
}

static void assert_fails_with_os_error(hprof_writer *w, int error) {
    sample_vm_run_passes(w, &vm);
    const hprof_result result = assert_fails(w, HPROF_IO_ERROR, strerror(error));
    assert_int_equal(result.os_error, error);
    assert_int_equal(strstr(result.message, "space") != nullptr, error == ENOSPC);
}

static void closed_reader_is_reported_as_a_broken_pipe([[maybe_unused]] void **state) {
    signal(SIGPIPE, SIG_IGN);
    for (int is_socket = 0; is_socket <= 1; is_socket++) {
        int ends[2];
        assert_int_equal(is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends), 0);
        close(ends[0]);
        assert_fails_with_os_error(hprof_open_fd(ends[1], nullptr), EPIPE);
        FILE *file = expect_open(fdopen(ends[1], "wb"));
        assert_fails_with_os_error(hprof_open_file(file, nullptr), EPIPE);
        fclose(file);
    }
    signal(SIGPIPE, SIG_DFL);
}

static void unwritable_descriptor_reports_the_os_error([[maybe_unused]] void **state) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_fails_with_os_error(hprof_open_fd(ends[0], nullptr), EBADF);
    fake_os_inject_error(CALL_WRITE, EAGAIN, 1); /* From a blocking socket, that is a timeout. */
    assert_fails_with_os_error(hprof_open_fd(ends[1], nullptr), EAGAIN);
    fake_os.writes_nothing = true;
    assert_fails_with_os_error(hprof_open_fd(ends[1], nullptr), ENOSPC);
    fake_os.writes_nothing = false;
    assert_int_equal(close(ends[0]), 0);
    assert_int_equal(close(ends[1]), 0);
    assert_fails_with_os_error(hprof_open_fd(ends[1], nullptr), EBADF);
    assert_fails_with_os_error(hprof_open_fd(-1, nullptr), EBADF);
}

static void path_and_descriptor_fail_with_enosys_without_an_os([[maybe_unused]] void **state) {
    assert_int_equal(assert_fails(hprof_open_fd(1, nullptr), HPROF_IO_ERROR, "").os_error, ENOSYS);
    assert_int_equal(assert_fails(hprof_open_path("a", nullptr), HPROF_IO_ERROR, "").os_error,
                     ENOSYS);
}

static int reset_fake_os([[maybe_unused]] void **state) {
    fake_os = (fake_os_state){};
    return 0;
}

#define with_fake_os(test) cmocka_unit_test_setup(test, reset_fake_os)

int main() {
    const struct CMUnitTest tests[] = {
        with_fake_os(pipe_receives_the_bytes_in_order),
        with_fake_os(descriptor_is_neither_sought_nor_closed),
        with_fake_os(short_and_interrupted_writes_change_no_byte),
        with_fake_os(signals_do_not_disturb_a_blocking_or_non_blocking_pipe),
        with_fake_os(write_that_would_block_is_repeated),
        with_fake_os(closed_reader_is_reported_as_a_broken_pipe),
        with_fake_os(unwritable_descriptor_reports_the_os_error),
    };
    const struct CMUnitTest tests_without_os[] = {
        cmocka_unit_test(path_and_descriptor_fail_with_enosys_without_an_os),
    };
    return HAS_OS ? cmocka_run_group_tests(tests, nullptr, nullptr)
                  : cmocka_run_group_tests(tests_without_os, nullptr, nullptr);
}
