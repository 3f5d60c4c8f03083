/* The modules alloc and buffer: the arena, pools, and growable buffers. */
#include "unit.h"

static bool is_filled_with(const uint8_t *bytes, size_t size, uint8_t value) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != value)
            return false;
    return true;
}

/* ---- alloc --------------------------------------------------------------------------------- */

/* Each block is filled with its index, so that an overlap or a lost copy shows. */
static void
arena_keeps_random_blocks_apart_and_merges_them_when_freed([[maybe_unused]] void **state) {
    enum { BLOCK_COUNT = 24, USABLE_SIZE = 8192 };
    alignas(ARENA_ALIGNMENT) static uint8_t arena[USABLE_SIZE + 2 * ARENA_ALIGNMENT];
    uint8_t *blocks[BLOCK_COUNT] = {};
    size_t sizes[BLOCK_COUNT] = {}, failure_count = 0;
    unit_fixture u;
    unit_init_with_arena(&u, arena + 1, sizeof arena - 2);
    rng r = {1};
    for (size_t step = 0; step < 20000; step++) {
        const size_t i = random_below(&r, BLOCK_COUNT);
        const size_t size = sizes[i] && random_one_in(&r, 3) ? 0 : 1 + random_below(&r, 900);
        uint8_t *block = alloc_call_source(&u.source, blocks[i], sizes[i], size);
        if (size && !block) {
            assert_true(is_filled_with(blocks[i], sizes[i], (uint8_t)i));
            failure_count++;
            continue;
        }
        assert_true(is_filled_with(block, min_size(size, sizes[i]), (uint8_t)i));
        assert_int_equal((uintptr_t)block % ARENA_ALIGNMENT, 0);
        assert_true(block > arena && block + size < arena + sizeof arena);
        blocks[i] = size ? memset(block, (int)i, size) : nullptr;
        sizes[i] = size;
    }
    assert_in_range(failure_count, 1, 10000);
    for (size_t i = 0; i < BLOCK_COUNT; i++)
        alloc_free(&u.alloc, blocks[i], sizes[i]);
    assert_null(alloc_call_source(&u.source, nullptr, 0, USABLE_SIZE + 1));
    assert_ptr_equal(alloc_call_source(&u.source, nullptr, 0, USABLE_SIZE),
                     arena + ARENA_ALIGNMENT);
    assert_int_equal(u.memory.requests, 0);
}

static void
arena_grows_a_block_where_it_is_if_the_next_bytes_are_free([[maybe_unused]] void **state) {
    alignas(ARENA_ALIGNMENT) static uint8_t arena[1024];
    unit_fixture u;
    unit_init_with_arena(&u, arena, sizeof arena);
    void *block = alloc_resize(&u.alloc, nullptr, 0, 600);
    assert_ptr_equal(alloc_resize(&u.alloc, block, 600, 1024), block);
    assert_null(alloc_resize(&u.alloc, nullptr, 0, 1));
    unit_assert_message_has(&u, "arena_size");
    alloc_free(&u.alloc, block, 1024);
    unit_finish(&u, HPROF_NO_MEMORY);
}

static void arena_smaller_than_its_alignment_is_empty([[maybe_unused]] void **state) {
    alignas(ARENA_ALIGNMENT) static uint8_t arena[2 * ARENA_ALIGNMENT];
    for (size_t size = 0; size < sizeof arena - 1; size++) {
        unit_fixture u;
        unit_init_with_arena(&u, arena + 1, size);
        assert_null(alloc_call_source(&u.source, nullptr, 0, 1));
    }
}

static void peak_counts_only_requests_that_succeed([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    void *first = alloc_create_zeroed(&u.alloc, 100), *second = alloc_create_zeroed(&u.alloc, 50);
    assert_true(is_filled_with(first, 100, 0));
    alloc_free(&u.alloc, second, 50);
    first = alloc_resize(&u.alloc, first, 100, 120);
    unit_fail_next_allocation(&u);
    assert_null(alloc_resize(&u.alloc, first, 120, 5000));
    unit_assert_message_has(&u, "5000 bytes");
    assert_int_equal(u.source.used_bytes, 120);
    assert_int_equal(u.source.peak_bytes, 150);
    alloc_free(&u.alloc, first, 120);
    unit_finish(&u, HPROF_NO_MEMORY);
}

static void pool_gives_zeroed_aligned_memory_and_wastes_little([[maybe_unused]] void **state) {
    enum { COUNT = 2000 };
    static uint8_t *blocks[COUNT];
    static size_t sizes[COUNT];
    size_t total_size = 0;
    unit_fixture u;
    unit_init(&u);
    rng r = {1};
    for (size_t i = 0; i < COUNT; i++) {
        total_size += sizes[i] = 1 + random_below(&r, random_one_in(&r, 10) ? 6000 : 200);
        blocks[i] = alloc_create_permanent(&u.alloc, sizes[i]);
        assert_int_equal((uintptr_t)blocks[i] % 8, 0);
        assert_true(is_filled_with(blocks[i], sizes[i], 0));
        memset(blocks[i], (uint8_t)i, sizes[i]);
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_true(is_filled_with(blocks[i], sizes[i], (uint8_t)i));
    assert_in_range(u.source.used_bytes, total_size, total_size + total_size / 10);
    unit_fail_next_allocation(&u);
    assert_null(alloc_create_permanent(&u.alloc, 10000));
    unit_finish(&u, HPROF_NO_MEMORY);
}

/* ---- buffer -------------------------------------------------------------------------------- */

static void buffer_keeps_its_content_and_padding_as_it_grows([[maybe_unused]] void **state) {
    enum { SIZE = 3 * CHUNK_SIZE, STEP = 1024 };
    uint8_t *expected = allocate_array(SIZE, 1);
    random_fill(&(rng){1}, expected, SIZE);
    unit_fixture u;
    unit_init(&u);
    buffer b = {};
    for (size_t size = STEP; size <= SIZE; size += STEP) {
        assert_true(buffer_append(&b, &u.alloc, expected + size - STEP, STEP));
        assert_int_equal(buffer_get_size(&b), size);
        assert_int_equal(u.memory.live_bytes, buffer_get_capacity(&b) + BUFFER_PADDING);
        assert_in_range(buffer_get_capacity(&b), size,
                        size > CHUNK_SIZE ? size + size / 8 : 2 * size + STEP);
    }
    assert_true(memcmp(b.start, expected, SIZE) == 0);
    assert_in_range(u.memory.requests, 1, 25);
    free(expected);
    buffer_free(&b, &u.alloc);
    unit_finish(&u, HPROF_OK);
}

static void empty_buffer_allocates_nothing_and_fits_nothing([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    buffer b = {};
    assert_true(buffer_append(&b, &u.alloc, nullptr, 0));
    assert_false(buffer_fits_before(&b, 1, nullptr));
    buffer_clear(&b);
    buffer_free(&b, &u.alloc);
    assert_int_equal(u.memory.requests, 0);
}

static void buffer_can_be_limited_truncated_and_detached([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    buffer b = {};
    buffer_append(&b, &u.alloc, "abcdef", 6);
    assert_true(buffer_fits_before(&b, 4, b.start + 10));
    assert_false(buffer_fits_before(&b, 5, b.start + 10));
    assert_false(buffer_fits_before(&b, 1, nullptr));
    buffer_truncate(&b, 2);
    buffer_append(&b, &u.alloc, "x", 1);
    buffer detached = buffer_detach(&b);
    assert_int_equal(buffer_get_capacity(&b), 0);
    assert_int_equal(buffer_get_size(&detached), 3);
    assert_memory_equal(detached.start, "abx", 3);
    buffer_free(&detached, &u.alloc);
    unit_finish(&u, HPROF_OK);
}

/* The second size would overflow the capacity, and must not reach the allocator. */
static void buffer_that_cannot_grow_keeps_its_content([[maybe_unused]] void **state) {
    const size_t sizes[] = {100000, SIZE_MAX - 2};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        unit_fixture u;
        unit_init(&u);
        buffer b = {};
        buffer_append(&b, &u.alloc, "abc", 3);
        unit_fail_next_allocation(&u);
        assert_null(buffer_extend(&b, &u.alloc, sizes[i]));
        assert_int_equal(u.memory.failures, i == 0);
        assert_int_equal(buffer_get_size(&b), 3);
        assert_memory_equal(b.start, "abc", 3);
        buffer_free(&b, &u.alloc);
        unit_finish(&u, HPROF_NO_MEMORY);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arena_keeps_random_blocks_apart_and_merges_them_when_freed),
        cmocka_unit_test(arena_grows_a_block_where_it_is_if_the_next_bytes_are_free),
        cmocka_unit_test(arena_smaller_than_its_alignment_is_empty),
        cmocka_unit_test(peak_counts_only_requests_that_succeed),
        cmocka_unit_test(pool_gives_zeroed_aligned_memory_and_wastes_little),
        cmocka_unit_test(buffer_keeps_its_content_and_padding_as_it_grows),
        cmocka_unit_test(empty_buffer_allocates_nothing_and_fits_nothing),
        cmocka_unit_test(buffer_can_be_limited_truncated_and_detached),
        cmocka_unit_test(buffer_that_cannot_grow_keeps_its_content),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
