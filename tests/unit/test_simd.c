/* The module simd. Its results must equal those of a plain loop, with and without vector code. */
#include "unit.h"

#include "support/pages.h"

/* A copy plan exists only with vector code. */
static void require_simd() {
    if (!simd_is_supported())
        skip();
}

static void assert_converts(const uint8_t *in, size_t count, size_t size, bool has_simd) {
    uint8_t out[8 * 70 + BUFFER_PADDING + 1];
    out[count * size + BUFFER_PADDING] = 0xAA;
    assert_int_equal(simd_convert(out, in, count, size, size, has_simd), 0);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(dump_big_endian(out + i * size, size),
                         in ? bytes_load(in + i * size, size) : 0);
    assert_int_equal(out[count * size + BUFFER_PADDING], 0xAA);
}

static void convert_swaps_every_length_at_both_ends_of_a_page([[maybe_unused]] void **state) {
    const pages memory = pages_map(1);
    random_fill(&(rng){1}, memory.start, (size_t)(memory.end - memory.start));
    for (int has_simd = 0; has_simd <= simd_is_supported(); has_simd++) {
        for (size_t size = 1; size <= 8; size *= 2) {
            for (size_t count = 0; count <= 70; count++) {
                assert_converts(memory.start, count, size, has_simd);
                assert_converts(memory.start + 1, count, size, has_simd);
                assert_converts(memory.end - count * size, count, size, has_simd);
                assert_converts(nullptr, count, size, has_simd);
            }
        }
    }
    pages_unmap(memory);
}

static void convert_still_reports_a_wide_element([[maybe_unused]] void **state) {
    const uint64_t in[20] = {[17] = 1ULL << 40};
    uint8_t out[sizeof in + BUFFER_PADDING];
    assert_true(simd_convert(out, (const uint8_t *)in, 20, 8, 4, simd_is_supported()) > UINT32_MAX);
}

typedef struct {
    uint16_t tag;
    uint8_t secret[2]; /* No field. */
    uint32_t count;
    uint64_t next;
    uint8_t flag;
    uint8_t rest[15];
} sample_struct;

/* The record is: next as 4 bytes, count as 8, tag, flag. */
SIMD_TARGET static bool run_sample_plan(uint8_t *out, const sample_struct *object) {
    copy_step steps[2];
    simd_init_step(&steps[0], 0, 0);
    simd_add_member(&steps[0], offsetof(sample_struct, next), 8, 0, 4);
    simd_add_member(&steps[0], offsetof(sample_struct, count), 4, 4, 8);
    simd_add_member(&steps[0], offsetof(sample_struct, tag), 2, 12, 2);
    simd_init_step(&steps[1], 16, 14);
    simd_add_member(&steps[1], offsetof(sample_struct, flag), 1, 14, 1);
    return simd_run_plan(out, (const uint8_t *)object, steps, steps + 2, true);
}

static void
plan_reorders_widens_and_narrows_members_and_copies_nothing_else([[maybe_unused]] void **state) {
    require_simd();
    const sample_struct object = {0x0102, {0xEE, 0xEE}, 0x03040506, 0x0708090A, 0x0B, {0xEE}};
    const uint8_t expected[30] = {7, 8, 9, 10, 0, 0, 0, 0, 3, 4, 5, 6, 1, 2, 11};
    uint8_t out[sizeof expected];
    assert_true(run_sample_plan(out, &object));
    assert_memory_equal(out, expected, sizeof expected);
}

static void plan_reports_each_bit_that_narrowing_would_lose([[maybe_unused]] void **state) {
    require_simd();
    uint8_t out[30];
    for (unsigned bit = 0; bit < 64; bit++)
        assert_int_equal(run_sample_plan(out, &(sample_struct){.next = 1ULL << bit}), bit < 32);
}

/* The run of three-byte characters is long enough for vector code, and ends at each index. */
static void
decoding_stops_at_the_first_character_that_is_no_valid_triple([[maybe_unused]] void **state) {
    static const char *const others[] = {"abc", "\xE0\x80\x80", "\xED\xA0\x80", "\xE3\x81z"};
    enum { COUNT = 30 };
    for (size_t i = 0; i < COUNT * COUNT_OF(others); i++) {
        uint8_t in[3 * COUNT], expected[2 * (sizeof in + 8)], actual[sizeof expected];
        for (size_t k = 0; k < COUNT; k++)
            bytes_store_copy(in + 3 * k, (const uint8_t[]){0xE3, 0x81, (uint8_t)(0x81 + k)}, 3);
        bytes_store_copy(in + 3 * (i % COUNT), others[i / COUNT], 3);
        text_reader plain = utf_create_reader(in, sizeof in, HPROF_UTF8), vector = plain;
        const size_t unit_count = utf_decode(expected, &plain, sizeof in, false);
        assert_int_equal(utf_decode(actual, &vector, sizeof in, simd_is_supported()), unit_count);
        assert_memory_equal(actual, expected, 2 * unit_count);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convert_swaps_every_length_at_both_ends_of_a_page),
        cmocka_unit_test(convert_still_reports_a_wide_element),
        cmocka_unit_test(plan_reorders_widens_and_narrows_members_and_copies_nothing_else),
        cmocka_unit_test(plan_reports_each_bit_that_narrowing_would_lose),
        cmocka_unit_test(decoding_stops_at_the_first_character_that_is_no_valid_triple),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
