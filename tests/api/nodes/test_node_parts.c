/* A huge node's elements are written in parts, so that its memory stays flat and a user can still
 * work out an element's index. */
#include "support/node_calls.h"
#include "support/output_fixture.h"

static constexpr hprof_id NODE = 0x1000;
static constexpr size_t MILLION = 1'000'000;
static constexpr size_t LEAF_COUNT = 7; /* A prime, so that an element at a wrong index shows. */

static hprof_id *make_elements(size_t count) {
    hprof_id *elements = allocate_array(count, sizeof *elements);
    for (size_t i = 0; i < count; i++)
        elements[i] = node_id(i % LEAF_COUNT);
    return elements;
}

static void write_leaves(hprof_writer *w) {
    for (size_t i = 0; i < LEAF_COUNT; i++)
        write_leaf(w, node_id(i));
}

/* Single elements and runs alternate, and other objects are written in between. */
static void add_in_random_runs(hprof_writer *w, const hprof_id *elements, size_t count) {
    rng r = {count};
    for (size_t i = 0; i < count;) {
        const size_t end = i + 1 + random_below(&r, count - i);
        if (random_one_in(&r, 2))
            hprof_add_elements(w, elements + i, end - i);
        else
            for (size_t k = i; k < end; k++)
                hprof_add(w, hprof_ref(elements[k]));
        write_text(w, "between");
        i = end;
    }
}

static void assert_has_parts(const dump *d, const hprof_id *elements, size_t count,
                             size_t part_length, uint64_t size) {
    const node_view view = count > part_length ? view_split_node(d, NODE) : view_node(d, NODE);
    assert_view_elements(d, &view, elements, count);
    assert_int_equal(view.part_count, count > part_length ? (count - 1) / part_length + 1 : 0);
    for (size_t i = 0; i + 1 < view.part_count; i++)
        assert_int_equal(object_with_id(d, dump_element(d, view.elements, i))->count, part_length);
    assert_size_near(view.size, size);
}

static void over_a_million_elements_are_parts_of_a_million(void **state) {
    const size_t counts[] = {MILLION, MILLION + 1, 2 * MILLION};
    hprof_id *elements = make_elements(2 * MILLION);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        hprof_writer *w = open_memory(state);
        write_leaves(w);
        hprof_begin_node(w, NODE, "list", 20 * MILLION);
        add_in_random_runs(w, elements, counts[i]);
        hprof_add_named(w, "length", hprof_int32(1));
        hprof_end(w);
        dump *d = close_and_read(w);
        assert_has_parts(d, elements, counts[i], MILLION, 20 * MILLION);
        assert_node_keys(d, NODE, HPROF_VALUES({"length", hprof_int32(1)}));
        dump_free(d);
    }
    free(elements);
}

static void arena_has_shorter_parts_in_both_passes(void **state) {
    constexpr size_t COUNT = 123'456;
    const struct {
        size_t arena_size, part_length;
    } cases[] = {{160 * KIB, 1000}, {640'000, 10'000}, {6'399'999, 10'000}, {8 * MIB, 100'000}};
    hprof_id *elements = make_elements(COUNT);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        output_fixture o = {.kind = OUTPUT_TO_CALLBACK, .arena_size = cases[i].arena_size};
        hprof_writer *w = output_fixture_open(&o, options_for(state));
        while (hprof_start_pass(w)) {
            write_leaves(w);
            hprof_begin_node(w, NODE, "list", 2 * MILLION);
            add_in_random_runs(w, elements, COUNT);
            hprof_end(w);
        }
        dump *d = output_fixture_close_and_read(&o, w);
        assert_has_parts(d, elements, COUNT, cases[i].part_length, 2 * MILLION);
        dump_free(d);
    }
    free(elements);
}

/* An array is three ids and its elements, rounded up to 8 bytes. */
static void minimum_size_counts_each_part(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_begin_node(w, NODE, "list", 1);
    hprof_add_elements(w, NULL, 2 * MILLION + 1);
    hprof_end(w);
    dump *d = close_and_read(w);
    const uint64_t minimum = (3 + 2 * MILLION + 1 + 4 * 3) * d->id_size;
    assert_in_range(view_split_node(d, NODE).size, minimum,
                    minimum + (d->id_size == 4 ? 3 * 4 : 0));
    dump_free(d);
}

static void references_whose_keys_were_dropped_follow_the_parts(void **state) {
    constexpr size_t KEPT_KEY_COUNT = 4096;
    constexpr size_t ELEMENT_COUNT = MILLION + 10;
    constexpr size_t COUNT = ELEMENT_COUNT + MILLION + 20;
    hprof_id *elements = make_elements(COUNT);
    hprof_writer *w = open_memory(state);
    write_leaves(w);
    hprof_begin_node(w, NODE, "table", 40 * MILLION);
    for (size_t i = 0; i < KEPT_KEY_COUNT; i++)
        hprof_add_named(w, "kept", hprof_int8(1));
    hprof_add_elements(w, elements, ELEMENT_COUNT - 5);
    for (size_t i = ELEMENT_COUNT; i < COUNT; i++)
        hprof_add_entry(w, "dropped", 7, hprof_ref(elements[i]));
    hprof_add_elements(w, elements + ELEMENT_COUNT - 5, 5);
    hprof_end(w);
    dump *d = close_and_read(w);
    const node_view view = view_split_node(d, NODE);
    assert_view_elements(d, &view, elements, COUNT);
    assert_int_equal(view.key_count, KEPT_KEY_COUNT);
    assert_size_near(view.size, 40 * MILLION);
    dump_free(d);
    free(elements);
}

static void parts_have_the_trace_and_heap_of_the_node(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial trace = hprof_trace(w, 0, &(hprof_frame){.method = "new_list"}, 1);
    hprof_set_trace(w, trace);
    hprof_set_heap(w, HPROF_HEAP_ZYGOTE);
    hprof_begin_node(w, NODE, "list", 0);
    hprof_set_trace(w, 0);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_add_elements(w, NULL, 2 * MILLION + 1);
    const hprof_id inner = write_leaf(w, HPROF_NEW);
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_int_equal(view_split_node(d, NODE).part_count, 3); /* It compares them with NODE. */
    assert_int_equal(object_with_id(d, NODE)->trace, trace);
    assert_int_not_equal(object_with_id(d, inner)->trace, trace);
    assert_int_equal(object_with_id(d, inner)->heap, d->version == 3 ? HPROF_HEAP_APP : 0);
    dump_free(d);
}

/* Returns the peak memory of a dump that has one node with this many elements and as many keys. */
static size_t measure_peak_memory(void **state, size_t count) {
    const hprof_options options = options_for(state);
    hprof_writer *w = hprof_open_callback(discard_write, nullptr, &options);
    while (hprof_start_pass(w)) {
        hprof_begin_node(w, NODE, "table", 0);
        for (size_t i = 0; i < count; i++) {
            hprof_add(w, hprof_ref(NODE));
            hprof_add_entry(w, "key", 3, hprof_ref(NODE));
        }
        hprof_end(w);
    }
    return close_ok(w).peak_memory;
}

/* The node of 5,000 has the same keys, and so the same shape. */
static void open_node_takes_under_16_mib_at_any_length(void **state) {
    const size_t baseline = measure_peak_memory(state, 5000);
    assert_in_range(measure_peak_memory(state, 5 * MILLION), baseline, baseline + 16 * MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_layout(over_a_million_elements_are_parts_of_a_million, standard_8),
        in_layout(over_a_million_elements_are_parts_of_a_million, android_4),
        in_each_layout(arena_has_shorter_parts_in_both_passes),
        in_each_layout(minimum_size_counts_each_part),
        in_layout(references_whose_keys_were_dropped_follow_the_parts, standard_8),
        in_each_layout(parts_have_the_trace_and_heap_of_the_node),
        in_layout(open_node_takes_under_16_mib_at_any_length, standard_8),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
