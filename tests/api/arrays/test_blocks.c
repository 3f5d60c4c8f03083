/* hprof_block: an object of which only the size and the references are known. */
#define _DEFAULT_SOURCE
#include "support/fakes/host.h"
#include "support/node_calls.h"
#include "support/pages.h"

static constexpr hprof_id LEAF = 0x100;
static constexpr size_t HUNDRED_GB = 100'000'000'000;
static constexpr size_t MAX_NULL_BYTES = 256;

/* Expects `count` references to LEAF, then only nulls, and the size to within 8 bytes. */
static block_view assert_block(const dump *d, hprof_id id, size_t count, uint64_t size) {
    const block_view view = view_block(d, id);
    const uint64_t minimum = (3 + count) * d->id_size, expected = size > minimum ? size : minimum;
    assert_in_range(view.size, expected - 7, expected + 7);
    assert_in_range(view.element_count, count, count + MAX_NULL_BYTES / d->id_size);
    for (size_t i = 0; i < view.element_count; i++)
        assert_int_equal(dump_element(d, view.array, i), i < count ? LEAF : 0);
    return view;
}

static const char *get_last_element_class(const dump *d, hprof_id id) {
    const hprof_id last = element_of(d, id, object_with_id(d, id)->count - 1);
    return dump_class_of(d, object_with_id(d, last))->source_name;
}

/* The references end at an unmapped page. */
static void block_retains_each_size_or_its_minimum(void **state) {
    enum { MAX_SIZE = 700 };
    const pages memory = pages_map(1);
    hprof_id *refs = (hprof_id *)(void *)memory.end - 3;
    refs[0] = refs[1] = refs[2] = LEAF;
    for (size_t count = 0; count <= 3; count++) {
        hprof_writer *w = open_memory(state);
        write_leaf(w, LEAF);
        for (size_t size = 0; size <= MAX_SIZE; size++)
            hprof_block(w, 0x1000 * (size + 1), 0, size, refs + 3 - count, count);
        dump *d = close_and_read(w);
        for (size_t size = 0; size <= MAX_SIZE; size++) {
            const block_view view = assert_block(d, 0x1000 * (size + 1), count, size);
            if (size <= (3 + count) * d->id_size + MAX_NULL_BYTES)
                assert_int_equal(view.object_count, 1);
        }
        dump_free(d);
    }
    pages_unmap(memory);
}

static void block_of_100_gb_takes_a_few_kb(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_root(w, write_leaf(w, LEAF));
    const hprof_id id = hprof_block(w, HPROF_NEW, 0, HUNDRED_GB, &LEAF, 1);
    dump *d = close_and_read(w);
    assert_block(d, id, 1, HUNDRED_GB);
    for (dump_reader reader = IN_MAT; reader <= IN_VISUALVM; reader++)
        assert_int_equal(dump_retained_size(d, id, reader), HUNDRED_GB);
    assert_in_range(d->size, 0, 12 * KIB);
    dump_free(d);
}

static void unused_bytes_are_charged_to_the_class_until_the_heap_begins(void **state) {
    const size_t size = 4 * options_for(state).id_size + 512;
    hprof_writer *w = open_memory(state);
    const hprof_id closures = DECLARE(w, .name = "Closure[]"), cells = DECLARE(w, .name = "Cell[]");
    const hprof_id early = hprof_block(w, HPROF_NEW, closures, size, nullptr, 0);
    hprof_begin_heap(w);
    const hprof_id late = hprof_block(w, HPROF_NEW, cells, size, nullptr, 0);
    dump *d = close_and_read(w);
    assert_int_equal(assert_block(d, early, 0, size).array->class_id, closures);
    assert_string_equal(get_last_element_class(d, early), "Closure (512 bytes)");
    assert_int_equal(assert_block(d, late, 0, size).array->class_id, cells);
    assert_string_equal(get_last_element_class(d, late), "(512 bytes)");
    dump_free(d);
}

static void large_size_is_cheap_on_a_worker(void **state) {
    host h = {};
    const hprof_options options = host_options(&h, options_for(state));
    hprof_writer *w = hprof_open_memory(&options);
    hprof_begin_heap(w);
    write_leaf(w, LEAF);
    hprof_writer *worker = hprof_worker(w);
    const hprof_id id = hprof_block(worker, HPROF_NEW, 0, HUNDRED_GB, &LEAF, 1);
    close_ok(worker);
    dump *d = close_and_read(w);
    assert_block(d, id, 1, HUNDRED_GB);
    assert_in_range(d->size, 0, 16 * KIB);
    dump_free(d);
}

static void references_that_exceed_the_buffer_precede_the_unused_bytes(void **state) {
    constexpr size_t COUNT = 300'000;
    hprof_id *refs = allocate_array(COUNT, sizeof *refs);
    for (size_t i = 0; i < COUNT; i++)
        refs[i] = LEAF;
    hprof_options options = options_for(state);
    options.check = true;
    hprof_writer *w = hprof_open_memory(&options);
    write_leaf(w, LEAF);
    hprof_root(w, hprof_block(w, 0x1000, 0, 64 * MIB, refs, COUNT));
    dump *d = close_and_read(w);
    assert_int_equal(assert_block(d, 0x1000, COUNT, 64 * MIB).element_count, COUNT);
    dump_free(d);
    free(refs);
}

static void null_references_are_zeros(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id id = hprof_block(w, HPROF_NEW, 0, MIB, nullptr, 5);
    dump *d = close_and_read(w);
    assert_int_equal(assert_block(d, id, 0, MIB).element_count, 5);
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(block_retains_each_size_or_its_minimum),
        in_each_layout(block_of_100_gb_takes_a_few_kb),
        in_each_layout(unused_bytes_are_charged_to_the_class_until_the_heap_begins),
        in_each_layout(large_size_is_cheap_on_a_worker),
        in_each_layout(references_that_exceed_the_buffer_precede_the_unused_bytes),
        in_each_layout(null_references_are_zeros),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
