/* Raw records and sub-records, with and without `raw`. */
#include "support/samples.h"

enum { FILE_HEADER = 31, RECORD_HEADER = 9, BODY = FILE_HEADER + RECORD_HEADER, ANY_TAG = 0x77 };

static hprof_writer *open_raw(void **state) {
    hprof_options options = options_for(state);
    options.raw = true;
    return hprof_open_memory(&options);
}

static void assert_follows_the_header(hprof_writer *w, const void *bytes, size_t size) {
    hprof_result result = close_ok(w);
    assert_int_equal(result.size, FILE_HEADER + size);
    assert_memory_equal((uint8_t *)result.data + FILE_HEADER, bytes, size);
    free(result.data);
}

/* A string literal's bytes without its NUL. */
#define BYTES(literal) literal, sizeof(literal) - 1

/* ---- Raw ----------------------------------------------------------------------------------- */

static void empty_raw_dump_is_a_header_with_time_0(void **state) {
    (void)state;
    hprof_result result =
        close_ok(hprof_open_memory(&(hprof_options){.format = HPROF_LEGACY, .raw = true}));
    assert_int_equal(result.size, FILE_HEADER);
    assert_memory_equal(result.data, "JAVA PROFILE 1.0.1\0\0\0\0\x08\0\0\0\0\0\0\0\0", FILE_HEADER);
    free(result.data);
}

static void values_are_big_endian_and_unpadded(void **state) {
    hprof_writer *w = open_raw(state);
    hprof_begin_record(w, ANY_TAG, 0xF1F2F3F4);
    hprof_put_u1(w, 0x81);
    hprof_put_u2(w, 0x8283);
    hprof_put_u4(w, 0x84858687);
    hprof_put_u8(w, 0x88898A8B8C8D8E8F);
    hprof_put_id(w, 0x90919293);
    hprof_end(w);
    assert_follows_the_header(w,
                              BYTES("\x77\xF1\xF2\xF3\xF4\0\0\0\x13"
                                    "\x81\x82\x83\x84\x85\x86\x87\x88\x89\x8A\x8B\x8C\x8D\x8E\x8F"
                                    "\x90\x91\x92\x93"));
}

enum { LIST = 1000 };

static struct {
    uint8_t u1[LIST];
    uint16_t u2[LIST];
    uint32_t u4[LIST];
    uint64_t u8[LIST];
    hprof_id ids[LIST];
} lists;

static void put_lists(hprof_writer *w, size_t count) {
    hprof_put_u1_list(w, lists.u1, count);
    hprof_put_u2_list(w, lists.u2, count);
    hprof_put_u4_list(w, lists.u4, count);
    hprof_put_u8_list(w, lists.u8, count);
    hprof_put_id_list(w, lists.ids, count);
}

static void put_one_by_one(hprof_writer *w, size_t count) {
    for (size_t i = 0; i < count; i++)
        hprof_put_u1(w, lists.u1[i]);
    for (size_t i = 0; i < count; i++)
        hprof_put_u2(w, lists.u2[i]);
    for (size_t i = 0; i < count; i++)
        hprof_put_u4(w, lists.u4[i]);
    for (size_t i = 0; i < count; i++)
        hprof_put_u8(w, lists.u8[i]);
    for (size_t i = 0; i < count; i++)
        hprof_put_id(w, lists.ids[i]);
}

static void put_null_lists(hprof_writer *w, size_t count) {
    hprof_put_u1_list(w, NULL, count);
    hprof_put_u2_list(w, NULL, count);
    hprof_put_u4_list(w, NULL, count);
    hprof_put_u8_list(w, NULL, count);
    hprof_put_id_list(w, NULL, count);
}

static hprof_writer *with_records(void **state, void (*put)(hprof_writer *, size_t)) {
    hprof_writer *w = open_raw(state);
    for (size_t count = 0; count <= LIST; count += 1 + count / 8) {
        hprof_begin_record(w, ANY_TAG, 0);
        put(w, count);
        hprof_end(w);
    }
    return w;
}

static void assert_same_as_one_by_one(void **state, void (*put)(hprof_writer *, size_t)) {
    hprof_result expected = close_ok(with_records(state, put_one_by_one));
    assert_follows_the_header(with_records(state, put), (uint8_t *)expected.data + FILE_HEADER,
                              expected.size - FILE_HEADER);
    free(expected.data);
}

static void list_equals_its_values_and_null_equals_zeros(void **state) {
    rng r = {2};
    random_fill(&r, &lists, sizeof lists);
    for (size_t i = 0; i < LIST; i++)
        place_random_value(&r, &lists.ids[i], HPROF_REF, options_for(state).id_size);
    assert_same_as_one_by_one(state, put_lists);
    memset(&lists, 0, sizeof lists);
    assert_same_as_one_by_one(state, put_null_lists);
}

static void record_grows_and_its_offsets_hold(void **state) {
    hprof_writer *w = open_raw(state);
    assert_int_equal(hprof_offset(w), 0);
    hprof_put_u1(w, 0xAA);
    hprof_begin_record(w, ANY_TAG, 0);
    hprof_put_u1(w, 0xBB);
    const size_t count_at = hprof_offset(w);
    hprof_put_u4(w, 0);
    for (uint32_t i = 0; i < MIB; i++)
        hprof_put_u4(w, i);
    assert_int_equal(count_at, 1);
    assert_int_equal(hprof_offset(w), 5 + 4 * MIB);
    hprof_flush(w);
    hprof_patch_u4(w, count_at, 0xC1C2C3C4);
    hprof_patch_u4(w, hprof_offset(w) - 4, 0xD1D2D3D4);
    hprof_end(w);
    assert_int_equal(hprof_size(w), 1 + BODY + 5 + 4 * MIB);

    hprof_result result = close_ok(w);
    const uint8_t *bytes = result.data;
    assert_memory_equal(bytes + FILE_HEADER,
                        "\xAA\x77\0\0\0\0\0\x40\0\x05\xBB\xC1\xC2\xC3\xC4\0\0\0\0\0\0\0\1", 23);
    assert_memory_equal(bytes + result.size - 8, "\0\x0F\xFF\xFE\xD1\xD2\xD3\xD4", 8);
    free(result.data);
}

static void raw_keeps_any_order_heap_tags_and_loose_bytes(void **state) {
    hprof_writer *w = open_raw(state);
    hprof_begin_record(w, HPROF_TAG_HEAP_DUMP_END, 0);
    hprof_end(w);
    hprof_begin_record(w, HPROF_TAG_HEAP_DUMP, 0);
    hprof_put_u1(w, HPROF_TAG_ROOT_UNKNOWN);
    hprof_put_id(w, 7);
    hprof_end(w);
    assert_int_equal(hprof_name(w, "hi"), 0x40000001);
    hprof_put_u1(w, HPROF_TAG_HEAP_DUMP_SEGMENT);
    hprof_put_u2_list(w, (const uint16_t[]){0x0102}, 1);
    assert_follows_the_header(w, BYTES("\x2C\0\0\0\0\0\0\0\0"
                                       "\x0C\0\0\0\0\0\0\0\5\xFF\0\0\0\7"
                                       "\x01\0\0\0\0\0\0\0\6\x40\0\0\1hi"
                                       "\x1C\1\2"));
}

static void large_record_does_not_overtake_a_small_one(void **state) {
    const size_t sizes[] = {1, MIB, 2};
    hprof_writer *w = open_raw(state);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        hprof_begin_record(w, ANY_TAG, 0);
        hprof_put_u1_list(w, NULL, sizes[i]);
        hprof_end(w);
    }
    hprof_result result = close_ok(w);
    dump *d = dump_parse(result.data, result.size);
    assert_int_equal(d->record_count, COUNT_OF(sizes));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_int_equal(d->records[i].size, sizes[i]);
    dump_free(d);
    free(result.data);
}

/* ---- Among the typed calls ----------------------------------------------------------------- */

static void record_goes_ahead_of_the_heap_and_after_what_it_names(void **state) {
    hprof_writer *w = with_list(open_memory(state), SHORT_LIST, SPOOLED);
    const hprof_serial trace = hprof_trace(w, 0, &(hprof_frame){.method = "hot"}, 1);
    hprof_begin_record(w, HPROF_TAG_CPU_SAMPLES, 1234);
    hprof_put_u4_list(w, (const uint32_t[]){9, 1, 9, trace}, 4);
    hprof_end(w);

    dump *d = close_and_read(w);
    const dump_record *samples = d->records;
    while (samples->tag != TAG_CPU_SAMPLES && samples->tag != TAG_END)
        samples++;
    assert_int_equal(samples->time_us, 1234);
    assert_int_equal(dump_big_endian(samples->body + 12, 4), trace);
    assert_true(trace_with_serial(d, trace)->offset < samples->offset);
    assert_has_list(d, SHORT_LIST);
    dump_free(d);
}

static void put_int_array(hprof_writer *w, hprof_id id, uint32_t count) {
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    assert_int_equal(hprof_offset(w), 0);
    hprof_put_id(w, id);
    hprof_put_u4(w, 1);
    const size_t count_at = hprof_offset(w);
    hprof_put_u4(w, 0);
    hprof_put_u1(w, HPROF_INT32);
    for (uint32_t i = 0; i < count; i++)
        hprof_put_u4(w, i);
    hprof_patch_u4(w, count_at, count);
    hprof_end(w);
}

static void subrecords_of_any_size_are_put_into_segments(void **state) {
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        hprof_writer *w = with_list(open_memory(state), SHORT_LIST, mode);
        put_int_array(w, 0x1000, 3);
        put_int_array(w, 0x2000, MIB / 2);
        const hprof_id after = write_text(w, "after");

        dump *d = close_and_read(w);
        assert_int_equal(element_of(d, 0x1000, 2), 2);
        assert_int_equal(element_of(d, 0x2000, MIB / 2 - 1), MIB / 2 - 1);
        assert_text(d, after, "after");
        dump_free(d);
    }
}

static void raw_root_does_not_count_as_its_object(void **state) {
    hprof_options options = options_for(state);
    options.check = true;
    hprof_writer *w = hprof_open_memory(&options);
    hprof_begin_subrecord(w, HPROF_TAG_ROOT_UNKNOWN);
    hprof_put_id(w, 0x1000);
    hprof_end(w);
    hprof_begin_subrecord(w, HPROF_TAG_ROOT_JNI_GLOBAL);
    hprof_put_id_list(w, (const hprof_id[]){0x1000, 0}, 2);
    hprof_end(w);
    put_int_array(w, 0x1000, 1);
    dump *d = close_and_read(w);
    assert_int_equal(root_of(d, 0x1000)->kind, SUB_ROOT_UNKNOWN);
    dump_free(d);
}

static void tag_constants_are_the_formats(void **state) {
    /* clang-format off */
    static const uint8_t tags[] = {
        HPROF_TAG_STRING, HPROF_TAG_LOAD_CLASS, HPROF_TAG_UNLOAD_CLASS, HPROF_TAG_FRAME,
        HPROF_TAG_TRACE, HPROF_TAG_ALLOC_SITES, HPROF_TAG_HEAP_SUMMARY, HPROF_TAG_START_THREAD,
        HPROF_TAG_END_THREAD, HPROF_TAG_HEAP_DUMP, HPROF_TAG_CPU_SAMPLES,
        HPROF_TAG_CONTROL_SETTINGS, HPROF_TAG_HEAP_DUMP_SEGMENT, HPROF_TAG_HEAP_DUMP_END,

        HPROF_TAG_ROOT_UNKNOWN, HPROF_TAG_ROOT_JNI_GLOBAL, HPROF_TAG_ROOT_JNI_LOCAL,
        HPROF_TAG_ROOT_JAVA_FRAME, HPROF_TAG_ROOT_NATIVE_STACK, HPROF_TAG_ROOT_STICKY_CLASS,
        HPROF_TAG_ROOT_THREAD_BLOCK, HPROF_TAG_ROOT_MONITOR_USED, HPROF_TAG_ROOT_THREAD_OBJECT,
        HPROF_TAG_CLASS_DUMP, HPROF_TAG_INSTANCE_DUMP, HPROF_TAG_OBJECT_ARRAY_DUMP,
        HPROF_TAG_PRIMITIVE_ARRAY_DUMP,

        HPROF_TAG_ROOT_INTERNED_STRING, HPROF_TAG_ROOT_FINALIZING, HPROF_TAG_ROOT_DEBUGGER,
        HPROF_TAG_ROOT_REFERENCE_CLEANUP, HPROF_TAG_ROOT_VM_INTERNAL, HPROF_TAG_ROOT_JNI_MONITOR,
        HPROF_TAG_UNREACHABLE, HPROF_TAG_PRIMITIVE_ARRAY_NODATA, HPROF_TAG_HEAP_DUMP_INFO};
    /* clang-format on */
    (void)state;
    assert_memory_equal(tags,
                        "\x01\x02\x03\x04\x05\x06\x07\x0A\x0B\x0C\x0D\x0E\x1C\x2C"
                        "\xFF\x01\x02\x03\x04\x05\x06\x07\x08\x20\x21\x22\x23"
                        "\x89\x8A\x8B\x8C\x8D\x8E\x90\xC3\xFE",
                        sizeof tags);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(empty_raw_dump_is_a_header_with_time_0),
        in_layout(values_are_big_endian_and_unpadded, standard_4),
        in_each_layout(list_equals_its_values_and_null_equals_zeros),
        cmocka_unit_test(record_grows_and_its_offsets_hold),
        in_layout(raw_keeps_any_order_heap_tags_and_loose_bytes, android_4),
        cmocka_unit_test(large_record_does_not_overtake_a_small_one),
        in_each_layout(record_goes_ahead_of_the_heap_and_after_what_it_names),
        in_each_layout(subrecords_of_any_size_are_put_into_segments),
        cmocka_unit_test(raw_root_does_not_count_as_its_object),
        cmocka_unit_test(tag_constants_are_the_formats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
