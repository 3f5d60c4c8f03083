/* The modules bytes and format: loads, stores, and the headers of records. */
#include "unit.h"

#include "support/pages.h"
#include "support/values.h"

static constexpr uint8_t UNTOUCHED = 0xAA;

/* ---- bytes --------------------------------------------------------------------------------- */

static void
store_appends_the_low_bytes_big_endian_and_load_reads_them([[maybe_unused]] void **state) {
    static const uint8_t expected[] = {0x81, 2, 3, 4, 5, 6, 7, 0xF8};
    for (size_t width = 1; width <= 8; width++) {
        uint8_t out[1 + 8];
        assert_ptr_equal(bytes_store(out + 1, 0x81020304050607F8, width), out + 1 + width);
        assert_memory_equal(out + 1, expected + 8 - width, width);
        assert_int_equal(bytes_load_big_endian(out + 1, width), dump_big_endian(out + 1, width));
    }
}

static void fixed_width_stores_write_nothing_past_the_value([[maybe_unused]] void **state) {
    uint8_t out[12];
    memset(out, UNTOUCHED, sizeof out);
    assert_ptr_equal(bytes_store_id(out + 7, 0x08090A0B, 4), out + 11);
    assert_ptr_equal(bytes_store_u4(out + 3, 0xFF04050607), out + 7);
    assert_ptr_equal(bytes_store_u2(out + 1, 0xFF0203), out + 3);
    assert_ptr_equal(bytes_store_u1(out, 0xFF01), out + 1);
    assert_memory_equal(out, ((const uint8_t[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, UNTOUCHED}), 12);
}

static void padded_stores_stay_within_the_padding_of_a_buffer([[maybe_unused]] void **state) {
    uint8_t source[300 + BUFFER_PADDING], out[sizeof source + 1];
    const uint8_t zeros[300] = {};
    random_fill(&(rng){1}, source, sizeof source);
    for (size_t size = 0; size <= 300; size++) {
        memset(out, UNTOUCHED, sizeof out);
        assert_ptr_equal(bytes_store_padded(out, source, size), out + size);
        assert_memory_equal(out, source, size);
        assert_ptr_equal(bytes_store_zeros(out, size), out + size);
        assert_memory_equal(out, zeros, size);
        assert_int_equal(out[size + BUFFER_PADDING], UNTOUCHED);
    }
}

static void digits_match_printf([[maybe_unused]] void **state) {
    const uint64_t numbers[] = {
        0, 9, 10, 15, 16, 99, 100, UINT32_MAX, 10'000'000'000'000'000'000U, UINT64_MAX};
    for (size_t i = 0; i < 2 * COUNT_OF(numbers); i++) {
        char expected[32], actual[32] = "";
        snprintf(expected, sizeof expected, i % 2 ? "%llx" : "%llu", ULL(numbers[i / 2]));
        bytes_store_digits((uint8_t *)actual, numbers[i / 2], i % 2 ? 16 : 10);
        assert_string_equal(actual, expected);
    }
}

static void lowest_bit_is_found_whatever_lies_above_it([[maybe_unused]] void **state) {
    for (unsigned index = 0; index < 64; index++) {
        assert_int_equal(bytes_find_lowest_bit(1ULL << index), index);
        assert_int_equal(bytes_find_lowest_bit(UINT64_MAX << index), index);
    }
}

static void convert_changes_byte_order_and_width([[maybe_unused]] void **state) {
    static const size_t pairs[][2] = {{8, 8}, {8, 4}, {4, 8}, {4, 4}, {4, 2},
                                      {4, 1}, {2, 2}, {2, 1}, {1, 2}};
    for (size_t p = 0; p < COUNT_OF(pairs); p++) {
        const size_t size = pairs[p][0], width = pairs[p][1];
        for (size_t count = 0; count <= 9; count++) {
            uint8_t in[1 + 8 * 9], out[8 * 9 + BUFFER_PADDING];
            uint64_t values[9];
            rng r = {count};
            for (size_t i = 0; i < count; i++) {
                values[i] = random_bits(&r) >> (64 - 8 * min_size(size, width));
                place_bits(in + 1 + i * size, values[i], size);
            }
            assert_true(bytes_convert(out, in + 1, count, size, width) <= UINT32_MAX);
            for (size_t i = 0; i < count; i++)
                assert_int_equal(dump_big_endian(out + i * width, width), values[i]);
        }
    }
}

static void convert_reports_an_element_that_does_not_fit_in_4_bytes([[maybe_unused]] void **state) {
    for (size_t index = 0; index < 5; index++) {
        uint64_t in[5] = {};
        uint8_t out[sizeof in + BUFFER_PADDING];
        in[index] = 1ULL << 32;
        assert_true(bytes_convert(out, (const uint8_t *)in, 5, 8, 4) > UINT32_MAX);
    }
}

/* One string starts after an unmapped page, and the other ends before one. */
static void comparison_and_hash_see_every_byte_and_no_other([[maybe_unused]] void **state) {
    const pages memory = pages_map(1);
    memset(memory.start, 'a', (size_t)(memory.end - memory.start));
    for (size_t size = 0; size <= 40; size++) {
        uint8_t *other = memory.end - size;
        assert_true(bytes_are_equal(memory.start, other, size));
        assert_int_equal(bytes_hash(memory.start, size), bytes_hash(other, size));
        for (size_t i = 0; i < size; i++) {
            other[i] = 'b';
            assert_false(bytes_are_equal(memory.start, other, size));
            assert_int_not_equal(bytes_hash(memory.start, size), bytes_hash(other, size));
            other[i] = 'a';
        }
    }
    pages_unmap(memory);
}

/* ---- format -------------------------------------------------------------------------------- */

static dump_format make_format(hprof_options options) {
    dump_format format = {};
    format_init(&format, &options);
    return format;
}

static void only_the_eleven_types_are_known([[maybe_unused]] void **state) {
    size_t known_count = 0;
    for (int type = -1; type < 300; type++)
        known_count += format_is_known_type((hprof_type)type);
    assert_int_equal(known_count, TYPE_COUNT);
    assert_string_equal(format_get_type_name(HPROF_REF), "HPROF_REF");
    assert_string_equal(format_get_type_name(HPROF_FLOAT64), "HPROF_FLOAT64");
    assert_string_equal(format_get_type_name(HPROF_REF32), "HPROF_REF32");
    assert_string_equal(format_get_type_name((hprof_type)3), "unknown");
}

static void
references_have_the_id_size_and_blank_arrays_limits_only_numbers([[maybe_unused]] void **state) {
    const dump_format plain = make_format(standard_8);
    const dump_format blank = make_format((hprof_options){.id_size = 4, .blank_arrays = true});
    for (const hprof_type *type = all_types; type < all_types + TYPE_COUNT; type++) {
        const bool is_reference = is_reference_type(*type);
        assert_int_equal(format_get_memory_size(*type), size_of_type(*type));
        assert_int_equal(plain.widths[*type], is_reference ? 8 : size_of_type(*type));
        assert_int_equal(blank.widths[*type], is_reference ? 4 : size_of_type(*type));
        assert_int_equal(plain.max_bits[*type], UINT64_MAX);
        assert_int_equal(blank.max_bits[*type], is_reference          ? UINT32_MAX
                                                : *type == HPROF_BOOL ? UINT64_MAX
                                                                      : 0);
    }
}

/* The figures are MAT's, for 36 or 24 bytes of fields, byte[100] and Object[3]. */
static void sizes_are_those_that_mat_shows([[maybe_unused]] void **state) {
    const dump_format wide = make_format(standard_8), narrow = make_format(standard_4);
    assert_int_equal(format_get_instance_size(&wide, 36), 56);
    assert_int_equal(format_get_instance_size(&narrow, 24), 32);
    assert_int_equal(format_get_array_size(&wide, 100), 128);
    assert_int_equal(format_get_array_size(&narrow, 100), 112);
    assert_int_equal(format_get_array_size(&wide, 3 * 8), 48);
    assert_int_equal(format_get_array_size(&narrow, 3 * 4), 24);
}

static void headers_have_the_formats_layout_and_their_stated_size([[maybe_unused]] void **state) {
    uint8_t out[32 + BUFFER_PADDING];
    assert_ptr_equal(format_store_record_header(out, 0x1C, 2, 0x103), out + RECORD_HEADER_SIZE);
    assert_memory_equal(out, "\x1C\0\0\0\2\0\0\1\3", 9);
    format_store_instance_header(out, 4, 0x11, 2, 0x33, 4);
    assert_memory_equal(out, "\x21\0\0\0\x11\0\0\0\2\0\0\0\x33\0\0\0\4", 17);
    format_store_array_header(out, 4, 0x11, 2, 0x33, HPROF_REF, 4);
    assert_memory_equal(out, "\x22\0\0\0\x11\0\0\0\2\0\0\0\4\0\0\0\x33", 17);
    format_store_array_header(out, 8, 0x11, 2, 0, HPROF_INT32, 4);
    assert_memory_equal(out, "\x23\0\0\0\0\0\0\0\x11\0\0\0\2\0\0\0\4\x0A", 18);
    for (size_t id_size = 4; id_size <= 8; id_size += 4) {
        assert_ptr_equal(format_store_instance_header(out, id_size, 1, 1, 1, 1),
                         out + format_get_instance_header_size(id_size));
        for (hprof_id class_id = 0; class_id <= 1; class_id++)
            assert_ptr_equal(format_store_array_header(out, id_size, 1, 1, class_id, HPROF_INT8, 1),
                             out + format_get_array_header_size(id_size, class_id));
    }
}

/* An Android segment also states its heap. */
static void array_fits_a_record_up_to_a_signed_length([[maybe_unused]] void **state) {
    const dump_format standard = make_format(standard_8), android = make_format(android_4);
    assert_true(format_array_fits_record(&standard, false, INT32_MAX - 18));
    assert_false(format_array_fits_record(&standard, false, INT32_MAX - 17));
    assert_true(format_array_fits_record(&android, true, INT32_MAX - 17 - 9));
    assert_false(format_array_fits_record(&android, true, INT32_MAX - 16 - 9));
}

static void root_size_follows_the_tag([[maybe_unused]] void **state) {
    assert_int_equal(format_get_root_size(8, HPROF_TAG_ROOT_JNI_GLOBAL), 17);
    assert_int_equal(format_get_root_size(4, HPROF_TAG_ROOT_JAVA_FRAME), 13);
    assert_int_equal(format_get_root_size(8, HPROF_TAG_ROOT_NATIVE_STACK), 13);
    assert_int_equal(format_get_root_size(4, HPROF_TAG_ROOT_UNKNOWN), 5);
    assert_int_equal(format_get_root_size(8, HPROF_TAG_CLASS_DUMP), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(store_appends_the_low_bytes_big_endian_and_load_reads_them),
        cmocka_unit_test(fixed_width_stores_write_nothing_past_the_value),
        cmocka_unit_test(padded_stores_stay_within_the_padding_of_a_buffer),
        cmocka_unit_test(digits_match_printf),
        cmocka_unit_test(lowest_bit_is_found_whatever_lies_above_it),
        cmocka_unit_test(convert_changes_byte_order_and_width),
        cmocka_unit_test(convert_reports_an_element_that_does_not_fit_in_4_bytes),
        cmocka_unit_test(comparison_and_hash_see_every_byte_and_no_other),
        cmocka_unit_test(only_the_eleven_types_are_known),
        cmocka_unit_test(references_have_the_id_size_and_blank_arrays_limits_only_numbers),
        cmocka_unit_test(sizes_are_those_that_mat_shows),
        cmocka_unit_test(headers_have_the_formats_layout_and_their_stated_size),
        cmocka_unit_test(array_fits_a_record_up_to_a_signed_length),
        cmocka_unit_test(root_size_follows_the_tag),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
