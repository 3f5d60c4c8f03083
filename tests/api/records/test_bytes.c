/* Bytes worked out from the format, so that the writer and the tests' reader cannot share a
 * mistake. Nothing here uses the reader. */
#include "support/samples.h"

/* "CAFE 01" gives three bytes. */
static size_t from_hex(uint8_t *bytes, const char *hex) {
    size_t size = 0;
    for (; *hex; hex += 2) {
        hex += strspn(hex, " ");
        bytes[size++] = (uint8_t)strtoul((char[]){hex[0], hex[1], '\0'}, NULL, 16);
    }
    return size;
}

static void assert_ends_with(hprof_result result, const char *hex) {
    uint8_t expected[512];
    const size_t size = from_hex(expected, hex);
    assert_memory_equal((uint8_t *)result.data + result.size - size, expected, size);
    free(result.data);
}

static void assert_contains(hprof_result result, const char *hex) {
    uint8_t expected[512];
    if (!contains_bytes(result.data, result.size, expected, from_hex(expected, hex)))
        fail_msg("the dump lacks %s", hex);
}

/* What follows has the last segment to itself. */
static void start_segment(hprof_writer *w) {
    hprof_begin_heap(w);
    hprof_flush(w);
}

static void header_and_a_record_match_the_format(void **state) {
    (void)state;
    hprof_writer *w = hprof_open_memory(&(hprof_options){.raw = true, .time_ms = 0x0123456789AB});
    hprof_begin_record(w, HPROF_TAG_CONTROL_SETTINGS, 0x01020304);
    hprof_put_u4(w, 3);
    hprof_put_u2(w, 16);
    hprof_end(w);
    hprof_result result = close_ok(w);
    assert_int_equal(result.size, 31 + 15);
    assert_memory_equal(result.data, "JAVA PROFILE 1.0.2", 19);
    assert_ends_with(result, "00000008 00000123456789AB"
                             "0E 01020304 00000006 00000003 0010");
}

static void objects_and_roots_match_the_format(void **state) {
    hprof_writer *w = with_node_class(open_memory(state));
    DECLARE(w, .name = "vm.Node[]", .id = 0x208);
    start_segment(w);
    hprof_root(w, 0x1122334455667788);
    hprof_instance(w, 0x1122334455667788, NODE_CLASS, &(node){0xA0, -2});
    hprof_ref_array(w, 0xA0, 0x208, HPROF_REF32, (uint32_t[]){0, 0x800000B0}, 2);
    hprof_array(w, 0x800000B0, HPROF_INT16, (int16_t[]){0x0102, -1}, 2);
    assert_ends_with(close_ok(w), "1C 00000000 00000075"
                                  "01 1122334455667788 0000000000000000"
                                  "21 1122334455667788 00000001 0000000000000108 0000000C"
                                  "   00000000000000A0 FFFFFFFE"
                                  "22 00000000000000A0 00000001 00000002 0000000000000208"
                                  "   0000000000000000 00000000800000B0"
                                  "23 00000000800000B0 00000001 00000002 09 0102 FFFF"
                                  "2C 00000000 00000000");
}

static void text_matches_the_format(void **state) {
    (void)state;
    hprof_writer *w = hprof_open_memory(&standard_4);
    DECLARE(w, .name = "java.lang.String", .id = 0x108,
            FIELDS(FIELD("value", HPROF_REF), FIELD("coder", HPROF_INT8)));
    start_segment(w);
    hprof_string(w, 0xA0, "h\xE2\x82\xAC", 4);
    hprof_result result = close_ok(w);
    assert_contains(result, "00000001 00000002 05 0068 20AC"
                            "21 000000A0 00000001 00000108 00000005");
    assert_ends_with(result, "FF 2C 00000000 00000000");
}

static void android_heap_and_root_match_the_format(void **state) {
    (void)state;
    hprof_writer *w = hprof_open_memory(&android_4);
    const hprof_id app = hprof_name(w, "app");
    start_segment(w);
    hprof_root_as(w, 0xA0, HPROF_ROOT_VM_INTERNAL, 0, -1);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_array(w, 0xA0, HPROF_FLOAT32, (float[]){1.0F}, 1);
    char hex[256];
    snprintf(hex, sizeof hex,
             "1C 00000000 00000020"
             "8D 000000A0"
             "FE 00000041 %08X"
             "23 000000A0 00000001 00000001 06 3F800000"
             "2C 00000000 00000000",
             (unsigned)app);
    hprof_result result = close_ok(w);
    assert_memory_equal(result.data, "JAVA PROFILE 1.0.3\0\0\0\0\4", 23);
    assert_ends_with(result, hex);
}

/* Names count from 0x40000001 and serials from 1, which is the empty trace's. */
static void class_and_thread_match_the_format(void **state) {
    (void)state;
    hprof_writer *w = hprof_open_memory(&standard_4);
    hprof_name(w, "n");
    hprof_name(w, "x");
    hprof_name(w, "a/B");
    DECLARE(w, .name = "a.B", .id = 0xB0, .super = 0xA0, .loader = 0x11, .signers = 0x22,
            .protection_domain = 0x33, .instance_size = 24, STATICS({"n", hprof_int16(7)}),
            FIELDS(FIELD("x", HPROF_FLOAT64)));
    DECLARE(w, .name = "a.B", .id = 0xA0);
    THREAD(w, .object = 0x77, .frames = &(hprof_frame){"n", "x", "n", "a.B", 9}, .frame_count = 1);
    hprof_object(w, 0x77, "java.lang.Thread", nullptr, 0);

    hprof_result result = close_ok(w);
    assert_contains(result, "05 00000000 0000000C 00000001 00000000 00000000");
    assert_contains(result, "01 00000000 00000007 40000003 612F42");
    assert_contains(result, "02 00000000 00000010 00000001 000000B0 00000001 40000003");
    assert_contains(result, "20 000000B0 00000001 000000A0 00000011 00000022 00000033"
                            "   00000000 00000000 00000018 0000"
                            "   0001 40000001 09 0007"
                            "   0001 40000002 07");
    assert_contains(result, "04 00000000 00000018 40000004 40000001 40000002 40000001"
                            "   00000001 00000009");
    assert_contains(result, "05 00000000 00000010 00000003 00000002 00000001 40000004");
    assert_contains(result, "08 00000077 00000002 00000003");
    free(result.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(header_and_a_record_match_the_format),
        cmocka_unit_test(objects_and_roots_match_the_format),
        cmocka_unit_test(text_matches_the_format),
        cmocka_unit_test(android_heap_and_root_match_the_format),
        cmocka_unit_test(class_and_thread_match_the_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
