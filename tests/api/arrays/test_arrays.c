/* Arrays, whole and incremental. */
#define _DEFAULT_SOURCE
#include "support/pages.h"
#include "support/samples.h"

static hprof_id write_whole(hprof_writer *w, hprof_id id, hprof_type type, const void *elements,
                            size_t count) {
    return is_reference_type(type) ? hprof_ref_array(w, id, 0, type, elements, count)
                                   : hprof_array(w, id, type, elements, count);
}

static hprof_id begin_incremental(hprof_writer *w, hprof_type type, size_t count) {
    return is_reference_type(type) ? hprof_begin_ref_array(w, HPROF_NEW, 0, type, count)
                                   : hprof_begin_array(w, HPROF_NEW, type, count);
}

/* Random elements as the caller holds them, and as a plain loop puts them into a dump. */
typedef struct {
    hprof_type type;
    size_t size, width;
    uint8_t *in_memory, *in_dump;
} elements;

static elements make_elements(void **state, hprof_type type, size_t count) {
    const unsigned id_size = options_for(state).id_size;
    const size_t size = size_of_type(type), width = is_reference_type(type) ? id_size : size;
    elements e = {type, size, width, allocate_array(count, size), allocate_array(count, width)};
    rng r = {type};
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = place_random_value(&r, e.in_memory + i * size, type, id_size);
        for (size_t byte = width; byte--; bits >>= 8)
            e.in_dump[i * width + byte] = (uint8_t)bits;
    }
    return e;
}

static void free_elements(elements e) {
    free(e.in_memory);
    free(e.in_dump);
}

static void assert_holds(const dump_object *array, elements e, size_t count) {
    assert_int_equal(array->type, is_reference_type(e.type) ? HPROF_REF : e.type);
    assert_int_equal(array->count, count);
    assert_true(memcmp(array->data, e.in_dump, count * e.width) == 0);
}

/* ---- Elements ------------------------------------------------------------------------------ */

enum { LONGEST = 200, ALIGNMENTS = 33 };

/* Both guard pages are touched by some placement, and every alignment of a vector is tried. */
static void assert_lengths_match(hprof_writer *w, elements e, size_t shortest, size_t longest) {
    const pages memory = pages_map(8 * LONGEST + ALIGNMENTS);
    for (size_t count = shortest; count <= longest; count++) {
        for (size_t p = 0; p < ALIGNMENTS; p++) {
            uint8_t *address = p ? memory.start + p - 1 : memory.end - count * e.size;
            write_whole(w, 0x1000 * (1 + count * ALIGNMENTS + p), e.type,
                        memcpy(address, e.in_memory, count * e.size), count);
        }
    }
    dump *d = close_and_read_allowing(w, ALLOW_DANGLING_REFS);
    for (size_t i = shortest * ALIGNMENTS; i < (longest + 1) * ALIGNMENTS; i++)
        assert_holds(object_with_id(d, 0x1000 * (1 + i)), e, i / ALIGNMENTS);
    dump_free(d);
    pages_unmap(memory);
}

static void every_length_and_alignment_matches_a_plain_loop(void **state) {
    for (size_t t = 0; t < TYPE_COUNT; t++) {
        const elements e = make_elements(state, all_types[t], LONGEST);
        assert_lengths_match(open_memory(state), e, 0, LONGEST);
        free_elements(e);
    }
}

static void add_in_random_runs(hprof_writer *w, elements e, size_t count) {
    rng r = {count};
    for (size_t at = 0, run; at < count; at += run) {
        run = 1 + random_below(&r, random_below(&r, 64) ? 3 : count - at);
        run = run < count - at ? run : count - at;
        const hprof_value value = {dump_big_endian(e.in_dump + at * e.width, (unsigned)e.width),
                                   is_reference_type(e.type) ? HPROF_REF : e.type};
        if (run == 1)
            hprof_add(w, value);
        else
            hprof_add_elements(w, e.in_memory + at * e.size, run);
    }
    hprof_add_elements(w, NULL, 0);
}

static void assert_whole_and_incremental_agree(void **state, hprof_type type, size_t count) {
    const elements e = make_elements(state, type, count);
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        hprof_writer *w = with_list(open_memory(state), SHORT_LIST, mode);
        const hprof_id whole = write_whole(w, HPROF_NEW, type, e.in_memory, count);
        const hprof_id incremental = begin_incremental(w, type, count);
        add_in_random_runs(w, e, count);
        hprof_end(w);
        const hprof_id after = write_text(w, "after");

        dump *d = close_and_read_allowing(w, ALLOW_DANGLING_REFS);
        assert_holds(object_with_id(d, whole), e, count);
        assert_holds(object_with_id(d, incremental), e, count);
        assert_text(d, after, "after");
        dump_free(d);
    }
    free_elements(e);
}

static void values_and_runs_mix_freely(void **state) {
    for (size_t t = 0; t < TYPE_COUNT; t++)
        assert_whole_and_incremental_agree(state, all_types[t], 1000);
}

static void array_larger_than_the_buffer_is_whole(void **state) {
    const hprof_type types[] = {HPROF_INT8, HPROF_CHAR16, HPROF_INT64, HPROF_REF, HPROF_REF32};
    for (size_t t = 0; t < COUNT_OF(types); t++)
        assert_whole_and_incremental_agree(state, types[t],
                                           5 * MIB / 2 / size_of_type(types[t]) + 1);
}

typedef struct {
    pages source;
    size_t direct_bytes;
} copy_watch;

static int count_direct_bytes(void *context, const void *bytes, size_t size) {
    copy_watch *watch = context;
    if ((uintptr_t)bytes - (uintptr_t)watch->source.start < 8 * MIB)
        watch->direct_bytes += size;
    return 0;
}

static void large_byte_array_goes_out_without_a_copy(void **state) {
    (void)state;
    copy_watch watch = {pages_map(8 * MIB), 0};
    hprof_writer *w = hprof_open_callback(count_direct_bytes, &watch, NULL);
    hprof_begin_heap(w);
    hprof_array(w, HPROF_NEW, HPROF_INT8, watch.source.start, 8 * MIB);
    close_ok(w);
    assert_in_range(watch.direct_bytes, 6 * MIB, 8 * MIB);
    pages_unmap(watch.source);
}

static void null_elements_are_zeros(void **state) {
    static uint8_t zeros[8 * 50];
    for (size_t t = 0; t < TYPE_COUNT; t++) {
        const elements noise = make_elements(state, all_types[t], 500);
        const elements none = {noise.type, noise.size, noise.width, NULL, zeros};
        hprof_writer *w = with_list(open_memory(state), 1, STREAMED);
        hprof_flush(w);
        write_whole(w, HPROF_NEW, noise.type, noise.in_memory, 500);
        hprof_flush(w); /* The buffer that the zeros go into is now dirty. */
        const hprof_id incremental = begin_incremental(w, none.type, 50);
        hprof_add_elements(w, NULL, 50);
        hprof_end(w);
        write_whole(w, 0x1000, none.type, NULL, 50);

        dump *d = close_and_read_allowing(w, ALLOW_DANGLING_REFS);
        assert_holds(object_with_id(d, incremental), none, 50);
        assert_holds(object_with_id(d, 0x1000), none, 50);
        dump_free(d);
        free_elements(noise);
    }
}

static void reference_array_has_its_class_or_else_object(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id nodes = DECLARE(w, .name = "vm.Node[]"), grid = DECLARE(w, .name = "[[I");
    hprof_ref_array(w, 0x1000, nodes, HPROF_REF, NULL, 1);
    hprof_begin_ref_array(w, 0x2000, grid, HPROF_REF, 0);
    hprof_end(w);
    hprof_block(w, 0x3000, nodes, 0, NULL, 0);
    hprof_ref_array(w, 0x4000, 0, HPROF_REF, NULL, 1);

    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, 0x1000)->class_id, nodes);
    assert_int_equal(object_with_id(d, 0x2000)->class_id, grid);
    assert_int_equal(object_with_id(d, 0x3000)->class_id, nodes);
    assert_int_equal(object_with_id(d, 0x4000)->class_id, class_named(d, "java.lang.Object[]")->id);
    dump_free(d);
}

/* ---- Errors -------------------------------------------------------------------------------- */

constexpr hprof_id ARRAY = 0x1000;

static void class_or_type_of_the_wrong_kind_is_rejected(void **state) {
    REJECTS(hprof_ref_array(w, ARRAY, NODE_CLASS, HPROF_REF, nullptr, 0), "hprof_ref_array",
            NODE_CLASS, "class_id 0x108", "vm.Node", "[]");
    REJECTS(hprof_block(w, ARRAY, DECLARE(w, .name = "[I", .id = 0x208), 0, nullptr, 0),
            "hprof_block", 0x208, "class_id 0x208", "int[]");
    REJECTS(hprof_array(w, ARRAY, HPROF_POINTER, nullptr, 0), "hprof_array", 0, "type",
            "HPROF_POINTER", "hprof_ref_array");
    REJECTS(hprof_begin_array(w, ARRAY, (hprof_type)99, 0), "hprof_begin_array", 0, "type", "99");
    REJECTS(hprof_ref_array(w, ARRAY, 0, HPROF_INT64, nullptr, 0), "hprof_ref_array", 0, "type",
            "HPROF_INT64", "hprof_array");
    REJECTS(hprof_begin_ref_array(w, ARRAY, 0, HPROF_BOOL, 0), "hprof_begin_ref_array", 0, "type",
            "HPROF_BOOL");
}

/* Adds a run and then single values to an int array whose count is 5. */
static void fill_array(hprof_writer *w, size_t run_length, size_t value_count, hprof_value value) {
    hprof_begin_array(w, ARRAY, HPROF_INT32, 5);
    hprof_add_elements(w, nullptr, run_length);
    while (value_count--)
        hprof_add(w, value);
    hprof_end(w);
}

static void wrong_type_or_count_of_elements_is_rejected(void **state) {
    const hprof_value one = hprof_int32(1);
    REJECTS(fill_array(w, 0, 0, one), "hprof_end", ARRAY, "0x1000", "count", "5");
    REJECTS(fill_array(w, 2, 1, one), "hprof_end", ARRAY, "0x1000", "count", "5", "3");
    REJECTS(fill_array(w, 5, 1, one), "hprof_add", ARRAY, "0x1000", "count", "5");
    REJECTS(fill_array(w, 7, 0, one), "hprof_add_elements", ARRAY, "0x1000", "count 5", "7");
    REJECTS(fill_array(w, SIZE_MAX, 0, one), "hprof_add_elements", ARRAY, "0x1000", "count");
    REJECTS(fill_array(w, 1, 1, hprof_float32(1)), "hprof_add", ARRAY, "0x1000", "HPROF_INT32",
            "HPROF_FLOAT32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(values_and_runs_mix_freely),
        in_layout(array_larger_than_the_buffer_is_whole, standard_8),
        in_layout(array_larger_than_the_buffer_is_whole, android_4),
        cmocka_unit_test(large_byte_array_goes_out_without_a_copy),
        in_each_layout(null_elements_are_zeros),
        in_each_layout(reference_array_has_its_class_or_else_object),
        in_layout(every_length_and_alignment_matches_a_plain_loop, standard_8),
        in_layout(every_length_and_alignment_matches_a_plain_loop, android_4),
        in_each_layout(class_or_type_of_the_wrong_kind_is_rejected),
        in_each_layout(wrong_type_or_count_of_elements_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
