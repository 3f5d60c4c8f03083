/* The FILE, memory and callback outputs; flush, size and what a failure leaves in a stream. */
#define _GNU_SOURCE
#include "support/process.h"
#include "support/samples.h"

#include <errno.h>
#include <unistd.h>

enum { RECORD_HEADER = 9, END_RECORD = RECORD_HEADER };

static hprof_writer *open_capture(capture *out) {
    return hprof_open_callback(capture_write, out, &standard_8);
}

/* Whether the bytes so far are whole records that hold this object. */
static bool has_received(const capture *out, hprof_id id) {
    dump *d = dump_parse(out->data, out->size);
    assert_string_equal(d->error, "");
    const bool found = dump_find_object(d, id) != NULL;
    dump_free(d);
    return found;
}

static void assert_truncated(const void *bytes, size_t size) {
    dump *d = dump_parse(bytes, size);
    assert_non_null(strstr(d->error, "cut off"));
    dump_free(d);
}

/* ---- Valid dumps --------------------------------------------------------------------------- */

static void memory_holds_a_dump_of_many_segments(void **state) {
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        dump *d = close_and_read(with_list(open_memory(state), LONG_LIST, mode));
        assert_has_list(d, LONG_LIST);
        assert_in_range(d->segment_count, 3, 8);
        dump_free(d);
    }
}

static void callback_receives_the_same_bytes_as_memory(void **state) {
    (void)state;
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        capture out = {0};
        hprof_result result = close_ok(with_list(open_capture(&out), LONG_LIST, mode));
        assert_list_bytes(out.data, out.size, LONG_LIST, mode);
        assert_int_equal(result.size, out.size);
        assert_null(result.data);
        assert_int_equal(result.id, 0);
        assert_int_equal(result.os_error, 0);
        free(out.data);
    }
}

static void file_is_flushed_but_neither_sought_nor_closed(void **state) {
    (void)state;
    scratch s = scratch_create();
    FILE *file = expect_open(fopen(s.path, "wb"));
    fputs("head", file);
    close_ok(with_list(hprof_open_file(file, &standard_8), SHORT_LIST, SPOOLED));

    size_t size = 0;
    char *bytes = read_whole_file(s.path, &size);
    assert_memory_equal(bytes, "head", 4);
    assert_list_bytes(bytes + 4, size - 4, SHORT_LIST, SPOOLED);
    assert_int_equal(ftell(file), size);
    assert_int_equal(fclose(file), 0);
    free(bytes);
    scratch_remove(&s);
}

static void pipe_receives_the_same_bytes_as_memory([[maybe_unused]] void **state) {
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        pipe_reader reader = {};
        pipe_reader_start(&reader);
        char path[32];
        snprintf(path, sizeof path, "/dev/fd/%d", reader.write_descriptor);
        FILE *file = expect_open(fopen(path, "wb"));
        close_ok(with_list(hprof_open_file(file, &standard_8), LONG_LIST, mode));
        fclose(file);
        pipe_reader_finish(&reader);
        assert_list_bytes(reader.received.data, reader.received.size, LONG_LIST, mode);
        free(reader.received.data);
    }
}

/* ---- Flush and size ------------------------------------------------------------------------ */

static void flush_pushes_names_but_holds_objects_until_the_heap_begins(void **state) {
    (void)state;
    capture out = {0};
    hprof_writer *w = with_list(open_capture(&out), SHORT_LIST, SPOOLED);
    hprof_flush(w);
    assert_true(contains_bytes(out.data, out.size, "vm/Node", 7));
    assert_false(has_received(&out, node_id(0)));

    hprof_begin_heap(w);
    hprof_flush(w);
    assert_true(has_received(&out, node_id(SHORT_LIST - 1)));
    close_ok(w);
    free(out.data);
}

static void flush_waits_for_the_end_of_an_open_object(void **state) {
    (void)state;
    capture out = {0};
    hprof_writer *w = with_list(open_capture(&out), SHORT_LIST, STREAMED);
    const hprof_id array = hprof_begin_array(w, HPROF_NEW, HPROF_INT32, 1);
    hprof_flush(w);
    assert_false(has_received(&out, array));
    hprof_add(w, hprof_int32(1));
    hprof_end(w);
    assert_true(has_received(&out, array));

    const hprof_id later = hprof_begin_array(w, HPROF_NEW, HPROF_INT32, 0);
    hprof_end(w);
    assert_false(has_received(&out, later));
    close_ok(w);
    free(out.data);
}

static void flush_waits_for_the_end_of_an_open_instance(void **state) {
    (void)state;
    capture out = {0};
    hprof_writer *w = with_list(open_capture(&out), 1, STREAMED);
    const hprof_id id = hprof_begin_instance(w, HPROF_NEW, NODE_CLASS);
    hprof_add(w, (hprof_value){node_id(0), HPROF_POINTER});
    hprof_flush(w);
    assert_false(has_received(&out, id));
    hprof_add(w, hprof_int32(1));
    hprof_end(w);
    assert_true(has_received(&out, id));
    close_ok(w);
    free(out.data);
}

static void repeated_flushes_make_no_empty_segment(void **state) {
    hprof_writer *w = with_list(open_memory(state), SHORT_LIST, STREAMED);
    for (int i = 0; i < 3; i++)
        hprof_flush(w);
    dump *d = close_and_read(w);
    assert_int_equal(d->segment_count, 1);
    dump_free(d);
}

static void flush_reaches_through_stdio(void **state) {
    (void)state;
    FILE *file = expect_open(tmpfile());
    hprof_writer *w = with_list(hprof_open_file(file, NULL), SHORT_LIST, STREAMED);
    hprof_flush(w);
    assert_int_equal(lseek(fileno(file), 0, SEEK_END), hprof_size(w));
    close_ok(w);
    fclose(file);
}

static void size_counts_buffered_and_spooled_bytes(void **state) {
    enum { NODE_RECORD = 1 + 8 + 4 + 8 + 4 + 12 };
    (void)state;
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        capture out = {0};
        hprof_writer *w = with_list(open_capture(&out), 1, mode);
        for (size_t i = 1; i < LONG_LIST; i++) {
            const uint64_t before = hprof_size(w);
            hprof_instance(w, node_id(i), NODE_CLASS, &(node){0, 0});
            assert_in_range(hprof_size(w) - before, NODE_RECORD, NODE_RECORD + RECORD_HEADER);
        }
        hprof_begin_heap(w);
        const uint64_t size = hprof_size(w);
        assert_int_equal(close_ok(w).size, size + END_RECORD);
        free(out.data);
    }
}

/* ---- Failures ------------------------------------------------------------------------------ */

static void callbacks_error_is_reported_and_ends_its_calls(void **state) {
    (void)state;
    capture out = {.fail_at = 4, .error = EPIPE};
    hprof_writer *w = with_list(open_capture(&out), LONG_LIST, STREAMED);
    assert_false(hprof_ok(w));
    hprof_result result = assert_fails(w, HPROF_IO_ERROR, "cannot write", strerror(EPIPE));
    assert_int_equal(result.os_error, EPIPE);
    assert_int_equal(result.size, out.size);
    assert_int_equal(out.calls, 4);
    free(out.data);
}

/* A FILE that takes `capacity` bytes, then fails one write, then works again. */
typedef struct {
    size_t capacity;
    int error;
} faulty_device;

static ssize_t write_to_device(void *context, const char *bytes, size_t size) {
    faulty_device *device = context;
    (void)bytes;
    if (size <= device->capacity) {
        device->capacity -= size;
        return (ssize_t)size;
    }
    device->capacity = SIZE_MAX;
    errno = device->error;
    return 0;
}

static void assert_stdio_error_is_reported(size_t length, size_t capacity, int error) {
    faulty_device device = {capacity, error};
    FILE *file = fopencookie(&device, "w", (cookie_io_functions_t){.write = write_to_device});
    hprof_writer *w = with_list(hprof_open_file(file, NULL), length, STREAMED);
    assert_int_equal(assert_fails(w, HPROF_IO_ERROR, strerror(error)).os_error, error);
    fclose(file);
}

static void full_disk_behind_stdio_is_reported_even_at_the_last_flush(void **state) {
    hprof_result whole = close_ok(with_list(open_memory(state), SHORT_LIST, STREAMED));
    assert_stdio_error_is_reported(SHORT_LIST, whole.size - 1, ENOSPC);
    assert_stdio_error_is_reported(LONG_LIST, MIB, ENOSPC);
    free(whole.data);
}

static void write_that_stdio_gives_up_on_is_an_error(void **state) {
    (void)state;
    for (size_t capacity = 0; capacity < 3 * MIB; capacity += MIB / 3)
        assert_stdio_error_is_reported(LONG_LIST, capacity, EINTR);
}

static void file_whose_error_flag_is_already_set_fails(void **state) {
    (void)state;
    FILE *file = fopencookie(&(faulty_device){0, EIO}, "w",
                             (cookie_io_functions_t){.write = write_to_device});
    fputc('x', file);
    assert_int_equal(fflush(file), EOF);
    assert_fails(hprof_open_file(file, NULL), HPROF_IO_ERROR, "cannot write");
    fclose(file);
}

static void assert_abort_cuts_off(hprof_writer *w, capture *out) {
    hprof_abort(w);
    assert_false(hprof_ok(w));
    hprof_result result = assert_fails(w, HPROF_ABORTED, "hprof_abort");
    assert_int_equal(result.size, out->size);
    assert_truncated(out->data, out->size);
    free(out->data);
    *out = (capture){0};
}

static void aborted_stream_ends_in_a_truncated_record(void **state) {
    (void)state;
    capture out = {0};
    assert_abort_cuts_off(open_capture(&out), &out);
    assert_abort_cuts_off(with_list(open_capture(&out), LONG_LIST, SPOOLED), &out);
    assert_abort_cuts_off(with_list(open_capture(&out), LONG_LIST, STREAMED), &out);

    hprof_writer *w = with_list(open_capture(&out), SHORT_LIST, STREAMED);
    hprof_flush(w);
    assert_abort_cuts_off(w, &out);

    w = with_list(open_capture(&out), SHORT_LIST, STREAMED);
    hprof_begin_array(w, HPROF_NEW, HPROF_INT8, 3 * MIB);
    hprof_add_elements(w, NULL, 2 * MIB);
    assert_abort_cuts_off(w, &out);
}

static void first_error_stays_when_the_truncated_record_cannot_be_written(void **state) {
    (void)state;
    capture out = {0};
    hprof_writer *w = open_capture(&out);
    hprof_abort(w);
    out.fail_at = out.calls + 1;
    const hprof_result result = assert_fails(w, HPROF_ABORTED, "hprof_abort");
    assert_int_equal(out.calls, out.fail_at);
    assert_int_equal(result.size, out.size);
    free(out.data);
}

/* Output leaves a buffer at a time, and a buffer may happen to end where a segment does. */
static void stream_is_truncated_wherever_the_last_buffer_ends(void **state) {
    (void)state;
    capture out = {0};
    for (size_t gap = 0; gap < 64; gap++) {
        hprof_writer *w = with_list(open_capture(&out), 1, STREAMED);
        hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, 2 * MIB - hprof_size(w) - gap);
        for (int i = 0; i < 4; i++)
            hprof_root(w, node_id(0));
        assert_abort_cuts_off(w, &out);
    }
}

static void rejected_dump_in_a_file_ends_in_a_truncated_record(void **state) {
    (void)state;
    char *bytes = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&bytes, &size);
    hprof_writer *w = with_list(hprof_open_file(file, NULL), SHORT_LIST, STREAMED);
    hprof_flush(w);
    hprof_end(w);
    const uint64_t reported = assert_rejected(w, "hprof_end").size;
    assert_int_equal(reported, size);
    assert_truncated(bytes, size);
    fclose(file);
    free(bytes);
}

static void failed_dump_in_memory_returns_nothing(void **state) {
    hprof_writer *w = with_list(open_memory(state), LONG_LIST, STREAMED);
    hprof_abort(w);
    hprof_result result = assert_fails(w, HPROF_ABORTED, "hprof_abort");
    assert_null(result.data);
    assert_int_equal(result.size, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(memory_holds_a_dump_of_many_segments),
        cmocka_unit_test(callback_receives_the_same_bytes_as_memory),
        cmocka_unit_test(file_is_flushed_but_neither_sought_nor_closed),
        cmocka_unit_test(pipe_receives_the_same_bytes_as_memory),
        cmocka_unit_test(flush_pushes_names_but_holds_objects_until_the_heap_begins),
        cmocka_unit_test(flush_waits_for_the_end_of_an_open_object),
        cmocka_unit_test(flush_waits_for_the_end_of_an_open_instance),
        in_each_layout(repeated_flushes_make_no_empty_segment),
        cmocka_unit_test(flush_reaches_through_stdio),
        cmocka_unit_test(size_counts_buffered_and_spooled_bytes),
        cmocka_unit_test(callbacks_error_is_reported_and_ends_its_calls),
        cmocka_unit_test(full_disk_behind_stdio_is_reported_even_at_the_last_flush),
        cmocka_unit_test(write_that_stdio_gives_up_on_is_an_error),
        cmocka_unit_test(file_whose_error_flag_is_already_set_fails),
        cmocka_unit_test(aborted_stream_ends_in_a_truncated_record),
        cmocka_unit_test(first_error_stays_when_the_truncated_record_cannot_be_written),
        cmocka_unit_test(stream_is_truncated_wherever_the_last_buffer_ends),
        cmocka_unit_test(rejected_dump_in_a_file_ends_in_a_truncated_record),
        cmocka_unit_test(failed_dump_in_memory_returns_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
