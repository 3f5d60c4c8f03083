/* How much memory a dump takes from the allocator, and what peak_memory reports. */
#include "support/output_fixture.h"
#include "support/sample_vm.h"

#include <malloc.h>

static void memory_comes_from_the_callers_allocator(void **state) {
    counting_allocator allocator = {0};
    hprof_options options = options_for(state);
    options.reallocate = counting_reallocate;
    options.context = &allocator;
    hprof_result result = close_ok(with_list(hprof_open_memory(&options), LONG_LIST, SPOOLED));
    assert_int_equal(allocator.live_blocks, 1);
    assert_int_equal(allocator.live_bytes, result.size);
    assert_list_bytes(result.data, result.size, LONG_LIST, SPOOLED);
    counting_reallocate(&allocator, result.data, result.size, 0);
}

static size_t measure_peak_memory(size_t length, heap_mode mode) {
    counting_allocator allocator = {0};
    const hprof_options options = {.reallocate = counting_reallocate, .context = &allocator};
    capture out = {0};
    hprof_writer *w = with_list(hprof_open_callback(capture_write, &out, &options), length, mode);
    hprof_array(w, HPROF_NEW, HPROF_INT64, NULL, 5 * length);
    close_ok(w);
    assert_int_equal(allocator.live_blocks, 0);
    free(out.data);
    return allocator.peak_bytes;
}

static void memory_does_not_grow_with_the_heap(void **state) {
    (void)state;
    assert_in_range(measure_peak_memory(2 * LONG_LIST, STREAMED), 1, 3 * MIB);
    assert_in_range(measure_peak_memory(2 * LONG_LIST, SPOOLED), 1, 3 * MIB);
}

/* Somewhere among these sizes an array no longer fits in the buffer, and must stream instead. */
static void array_of_about_a_buffers_size_does_not_grow_it(void **state) {
    for (size_t size = MIB + 4000; size < MIB + 4 * KIB; size += 4) {
        output_fixture o = {.kind = OUTPUT_TO_CALLBACK};
        hprof_writer *w = output_fixture_open(&o, options_for(state));
        hprof_begin_heap(w);
        hprof_flush(w);
        hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, size);
        output_fixture_collect(&o, close_ok(w));
        assert_in_range(o.host.allocator.peak_bytes, MIB, 3 * MIB / 2);
        output_fixture_free(&o);
    }
}

static void small_dump_does_not_pay_for_a_whole_buffer(void **state) {
    (void)state;
    assert_in_range(measure_peak_memory(SHORT_LIST, STREAMED), 1, 64 * KIB);
    assert_in_range(measure_peak_memory(SHORT_LIST, SPOOLED), 1, 64 * KIB);
}

/* ---- After one large record --------------------------------------------------------------- */

constexpr size_t LARGE = 4 * MIB;
constexpr size_t MAX_SIZE_AT_REST = MIB + 128 * KIB; /* Of a writer with a full segment buffer. */

static void put_large_record(hprof_writer *w) {
    hprof_begin_record(w, HPROF_TAG_STRING, 0);
    hprof_put_id(w, 7);
    for (size_t i = 0; i < LARGE; i++)
        hprof_put_u1(w, 'n');
    hprof_end(w);
}

static void put_large_subrecord(hprof_writer *w) {
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    put_byte_array_body(w, 0x1000, LARGE);
    hprof_end(w);
}

static void add_large_array_in_a_worker(hprof_writer *w, const counting_allocator *allocator) {
    hprof_writer *worker = hprof_worker(w);
    hprof_begin_array(worker, HPROF_NEW, HPROF_INT8, LARGE);
    hprof_add_elements(worker, NULL, LARGE);
    assert_true(allocator->live_bytes > LARGE);
    hprof_end(worker);
    assert_in_range(allocator->live_bytes, 1, 2 * MAX_SIZE_AT_REST);
    close_ok(worker);
}

static void buffers_that_grew_for_one_record_are_given_back_at_its_end(void **state) {
    output_fixture o = {.kind = OUTPUT_TO_CALLBACK};
    const counting_allocator *allocator = &o.host.allocator;
    hprof_writer *w = output_fixture_open(&o, options_for(state));
    put_large_record(w);
    assert_true(allocator->peak_bytes > LARGE);
    assert_in_range(allocator->live_bytes, 1, 64 * KIB);
    hprof_begin_heap(w);
    put_large_subrecord(w);
    assert_in_range(allocator->live_bytes, 1, MAX_SIZE_AT_REST);
    add_large_array_in_a_worker(w, allocator);

    output_fixture_collect(&o, close_ok(w));
    dump *d = read_strictly(o.bytes, o.size, 0);
    assert_int_equal(object_with_id(d, 0x1000)->count, LARGE);
    dump_free(d);
    output_fixture_free(&o);
}

/* A size just past a power of two is the worst for a buffer that doubles. */
static void raw_record_takes_little_more_memory_than_its_size(void **state) {
    enum { SIZE = 17 * MIB };
    (void)state;
    for (size_t run_size = 4 * KIB; run_size <= SIZE; run_size += SIZE - 4 * KIB) {
        for (int kind = 0; kind < 3; kind++) {
            counting_allocator allocator = {0};
            hprof_writer *w = hprof_open_callback(
                discard_write, NULL,
                &(hprof_options){.reallocate = counting_reallocate, .context = &allocator});
            if (kind == 0)
                hprof_begin_heap(w);
            if (kind == 2)
                hprof_begin_record(w, HPROF_TAG_STRING, 0);
            else
                hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
            hprof_put_id(w, 0x1000);
            hprof_put_u4_list(w, (const uint32_t[]){1, SIZE}, 2);
            hprof_put_u1(w, HPROF_INT8);
            for (size_t put = 0; put < SIZE; put += run_size)
                hprof_put_u1_list(w, NULL, run_size);
            hprof_end(w);
            close_ok(w);
            assert_in_range(allocator.peak_bytes, SIZE, SIZE + SIZE / 8 + 3 * MIB);
        }
    }
}

/* The array starts just short of a buffer's end, so a failed write can leave more in the buffer
 * than the next write would take. */
static void fail_write_in_array(void **state, size_t gap, size_t call) {
    output_fixture o = {.kind = OUTPUT_TO_CALLBACK};
    hprof_writer *w = output_fixture_open(&o, options_for(state));
    hprof_begin_heap(w);
    hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, MIB - hprof_size(w) - gap);
    hprof_flush(w);
    hprof_begin_array(w, HPROF_NEW, HPROF_INT64, 100 * MIB);
    o.host.output.fail_at = o.host.output.calls + call;
    hprof_add_elements(w, NULL, 100 * MIB);
    output_fixture_collect(&o, assert_fails(w, HPROF_IO_ERROR, "cannot write"));
    assert_in_range(o.host.allocator.peak_bytes, 1, 3 * MIB / 2);
    output_fixture_free(&o);
}

static void failed_write_in_a_streamed_array_allocates_nothing_large(void **state) {
    for (size_t gap = 0; gap < 64; gap += 3)
        for (size_t call = 1; call <= 2; call++)
            fail_write_in_array(state, gap, call);
}

/* ---- peak_memory --------------------------------------------------------------------------- */

static void peak_memory_is_what_the_allocator_saw(void **state) {
    const scratch directory = scratch_create();
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++) {
        for (size_t row_count = 1; row_count <= MANY_ROWS; row_count *= 200) {
            hprof_options options = options_for(state);
            options.follow = true;
            output_fixture output = {.kind = kind, .directory = &directory};
            hprof_writer *w = output_fixture_open(&output, options);
            sample_vm_run_passes(w, &(sample_vm){.row_count = row_count, .follows = true});
            output_fixture_collect(&output, close_ok(w));
            assert_int_equal(output.result.peak_memory, output.host.allocator.peak_bytes);
            output_fixture_free(&output);
        }
    }
    scratch_remove(&directory);
}

static void peak_memory_counts_workers_and_is_reported_after_a_failure(void **state) {
    output_fixture output = {};
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    hprof_begin_heap(w);
    add_large_array_in_a_worker(w, &output.host.allocator);
    hprof_abort(w);
    output_fixture_collect(&output, assert_fails(w, HPROF_ABORTED, ""));
    assert_int_equal(output.result.peak_memory, output.host.allocator.peak_bytes);
    output_fixture_free(&output);
}

/* ---- The host's memory --------------------------------------------------------------------- */

/* Counts the mappings that have had MADV_HUGEPAGE or MADV_NOHUGEPAGE. */
static size_t count_advised_mappings() {
    FILE *file = fopen("/proc/self/smaps", "r");
    if (!file)
        return 0;
    size_t count = 0;
    for (char line[512]; fgets(line, sizeof line, file);)
        count += strncmp(line, "VmFlags:", 8) == 0 && (strstr(line, " hg") || strstr(line, " nh"));
    fclose(file);
    return count;
}

/* glibc raises the threshold in the same way when the host frees a large block. Large blocks then
 * come from the heap, where advice would outlast them. */
static void dump_leaves_no_huge_page_advice_on_the_hosts_heap([[maybe_unused]] void **state) {
    if (!mallopt(M_MMAP_THRESHOLD, 30 * MIB) || !mallopt(M_TRIM_THRESHOLD, 200 * MIB))
        skip();
    const size_t initial_count = count_advised_mappings();
    for (size_t size = 2 * MIB; size <= 64 * MIB; size *= 2) {
        hprof_writer *w = hprof_open_memory(&(hprof_options){.check = true});
        for (hprof_id id = 1; id <= size / 256; id++) /* The id set grows large too. */
            hprof_root(w, hprof_array(w, id << 16, HPROF_INT8, nullptr, 220));
        free(close_ok(w).data);
        assert_int_equal(count_advised_mappings(), initial_count);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_comes_from_the_callers_allocator),
        cmocka_unit_test(memory_does_not_grow_with_the_heap),
        cmocka_unit_test(array_of_about_a_buffers_size_does_not_grow_it),
        cmocka_unit_test(small_dump_does_not_pay_for_a_whole_buffer),
        cmocka_unit_test(buffers_that_grew_for_one_record_are_given_back_at_its_end),
        cmocka_unit_test(failed_write_in_a_streamed_array_allocates_nothing_large),
        cmocka_unit_test(raw_record_takes_little_more_memory_than_its_size),
        cmocka_unit_test(peak_memory_is_what_the_allocator_saw),
        cmocka_unit_test(peak_memory_counts_workers_and_is_reported_after_a_failure),
        cmocka_unit_test(dump_leaves_no_huge_page_advice_on_the_hosts_heap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
