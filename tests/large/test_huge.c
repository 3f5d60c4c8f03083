/* Dumps of several gigabytes. They are nearly all zeros, so the callback keeps only the pages that
 * are not, and the reader then checks the framing of the whole. */
#define _DEFAULT_SOURCE
#include "support/fakes/host.h"
#include "support/pages.h"
#include "support/samples.h"

#include <errno.h>

#define GIB ((size_t)1 << 30)

enum { PART_SIZE = 256 * MIB, JUST_UNDER_4_GIB_OF_WORDS = 536870910 };

static pages image, source;
static size_t image_size;
static int write_error;

static int map_memory(void **state) {
    (void)state;
    image = pages_map(5 * GIB);
    source = pages_map(4 * GIB);
    image_size = 0;
    write_error = 0;
#ifdef MADV_HUGEPAGE
    madvise(source.start, 4 * GIB, MADV_HUGEPAGE); /* Far fewer faults in reading zeros. */
#endif
    return 0;
}

static int unmap_memory(void **state) {
    (void)state;
    pages_unmap(image);
    pages_unmap(source);
    return 0;
}

#define with_sparse_memory(test) cmocka_unit_test_setup_teardown(test, map_memory, unmap_memory)

static int write_sparsely(void *context, const void *bytes, size_t size) {
    static const uint8_t zeros[4096];
    (void)context;
    for (size_t at = 0, run; at < size; at += run) {
        run = size - at < sizeof zeros ? size - at : sizeof zeros;
        if (memcmp((const uint8_t *)bytes + at, zeros, run) != 0)
            memcpy(image.start + image_size + at, (const uint8_t *)bytes + at, run);
    }
    image_size += size;
    return write_error;
}

static hprof_writer *open_sparse(const hprof_options *options) {
    hprof_writer *w = hprof_open_callback(write_sparsely, NULL, options);
    hprof_begin_heap(w);
    return w;
}

/* The strict rules would visit half a billion references; this holds the lengths alone. */
static dump *close_and_check_framing(hprof_writer *w) {
    const uint64_t size = close_ok(w).size;
    assert_int_equal(size, image_size);
    dump *d = dump_parse(image.start, image_size);
    assert_string_equal(d->error, "");
    for (size_t i = 0; i < d->record_count; i++)
        assert_in_range(d->records[i].size, 0, INT32_MAX);
    assert_int_equal(d->records[d->record_count - 1].tag, TAG_END);
    return d;
}

/* The elements on both sides of each seam, and the last, hold a number of their own. */
static size_t next_mark(size_t index, size_t count, size_t per_part) {
    const size_t next = index % per_part ? index + 1 : index + per_part - 1;
    return next < count || index == count - 1 ? next : count - 1;
}

static void mark_source(size_t count, size_t size) {
    uint8_t number = 0;
    for (size_t i = 0; i < count; i = next_mark(i, count, PART_SIZE / size))
        memset(source.start + i * size, ++number, size);
}

static void assert_parts_hold_the_source(const dump *d, hprof_id id, unsigned type, size_t count) {
    const size_t size = dump_type_size(d, type), per_part = PART_SIZE / size;
    const dump_object *holder = object_with_id(d, id);
    assert_int_equal(holder->class_id, class_named(d, "java.lang.Object[]")->id);
    size_t total = 0;
    for (size_t i = 0; i < holder->count; i++) {
        const dump_object *part = object_with_id(d, dump_element(d, holder, i));
        assert_int_equal(part->type, type);
        assert_int_equal(part->count, count - total < per_part ? count - total : per_part);
        total += part->count;
    }
    assert_int_equal(total, count);
    for (size_t i = 0; i < count; i = next_mark(i, count, per_part))
        assert_int_equal(element_of(d, element_of(d, id, i / per_part), i % per_part),
                         dump_big_endian(source.start + i * size, (unsigned)size));
}

static void heap_over_4_gib_has_true_lengths_and_size(void **state) {
    enum { ARRAYS = 11000, BYTES = 400000 };
    hprof_writer *w = open_sparse(&standard_8);
    (void)state;
    for (size_t i = 0; i < ARRAYS; i++)
        hprof_array(w, node_id(i), HPROF_INT8, NULL, BYTES);
    const uint64_t size = hprof_size(w);
    dump *d = close_and_check_framing(w);
    assert_in_range(size, 4 * GIB + 1, d->size);
    assert_null(dump_check(d, 0));
    assert_int_equal(d->object_count, ARRAYS);
    assert_int_equal(object_with_id(d, node_id(ARRAYS - 1))->count, BYTES);
    dump_free(d);
}

static void array_of_4_gib_of_longs_loses_no_element(void **state) {
    const size_t count = JUST_UNDER_4_GIB_OF_WORDS;
    (void)state;
    mark_source(count, 8);
    hprof_writer *w = open_sparse(&standard_8);
    assert_int_equal(hprof_array(w, 0x1000, HPROF_INT64, source.start, count), 0x1000);
    dump *d = close_and_check_framing(w);
    assert_null(dump_check(d, 0));
    assert_parts_hold_the_source(d, 0x1000, TYPE_LONG, count);
    dump_free(d);
}

static void array_of_4_gib_of_references_loses_no_element(void **state) {
    const size_t count = JUST_UNDER_4_GIB_OF_WORDS, first_run = count / 3;
    (void)state;
    mark_source(count, 8);
    hprof_writer *w = open_sparse(&standard_8);
    const hprof_id id = hprof_begin_ref_array(w, HPROF_NEW, 0, HPROF_REF, count);
    hprof_add_elements(w, source.start, first_run);
    hprof_add_elements(w, source.start + 8 * first_run, count - first_run);
    hprof_end(w);
    dump *d = close_and_check_framing(w);
    assert_parts_hold_the_source(d, id, TYPE_REF, count);
    for (const dump_object *o = d->objects + 1; o < d->objects + d->object_count; o++)
        assert_true(o->id - o[-1].id >= 16 + o[-1].size); /* Or MAT halves every reference. */
    dump_free(d);
}

static void byte_array_of_3_gib_has_no_negative_length(void **state) {
    (void)state;
    mark_source(3 * GIB, 1);
    hprof_writer *w = open_sparse(&android_4);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_array(w, 0x1000, HPROF_INT8, source.start, 3 * GIB);
    dump *d = close_and_check_framing(w);
    assert_null(dump_check(d, 0));
    assert_parts_hold_the_source(d, 0x1000, TYPE_BYTE, 3 * GIB);
    for (size_t i = 0; i < d->object_count; i++)
        assert_int_equal(d->objects[i].heap, HPROF_HEAP_APP);
    dump_free(d);
}

static void array_is_split_only_when_it_must_be(void **state) {
    const size_t most = INT32_MAX - (1 + 8 + 4 + 4 + 1); /* tag, id, trace, count, type */
    (void)state;
    hprof_writer *w = open_sparse(&standard_8);
    hprof_array(w, 0x1000, HPROF_INT8, source.start, most);
    hprof_array(w, 0x2000, HPROF_INT8, source.start, most + 1);
    dump *d = close_and_check_framing(w);
    assert_int_equal(object_with_id(d, 0x1000)->count, most);
    assert_parts_hold_the_source(d, 0x2000, TYPE_BYTE, most + 1);
    dump_free(d);
}

static void text_too_big_for_a_record_becomes_its_bytes(void **state) {
    (void)state;
    source.start[GIB - 1] = '!';
    hprof_writer *w = open_sparse(&android_4); /* Where a character takes two bytes. */
    assert_int_equal(hprof_string(w, 0x1000, (const char *)source.start, GIB), 0x1000);
    dump *d = close_and_check_framing(w);
    assert_int_equal(object_with_id(d, 0x1000)->type, TYPE_BYTE);
    assert_int_equal(object_with_id(d, 0x1000)->count, GIB);
    assert_int_equal(element_of(d, 0x1000, GIB - 1), '!');
    dump_free(d);
}

static void wide_text_too_big_for_a_record_becomes_the_bytes_of_its_units(void **state) {
    (void)state;
    memcpy(source.start, (const uint16_t[]){0x3042}, 2);
    hprof_writer *w = open_sparse(&standard_8);
    assert_int_equal(hprof_text(w, 0x1000, HPROF_UTF16, source.start, GIB, 0), 0x1000);
    dump *d = close_and_check_framing(w);
    assert_parts_hold_the_source(d, 0x1000, TYPE_BYTE, 2 * GIB);
    dump_free(d);
}

static void text_too_big_for_a_record_is_truncated_if_it_has_a_size(void **state) {
    const size_t size = 2 * GIB + 100 * MIB;
    (void)state;
    hprof_writer *w = open_sparse(&android_4);
    hprof_text(w, 0x1000, HPROF_LATIN1, source.start, size / 2 - KIB, size);
    dump *d = close_and_check_framing(w);
    const dump_object *array =
        object_with_id(d, field_of(d, field_of(d, 0x1000, "(text)"), "value"));
    assert_int_equal(dump_element(d, array, array->count - 1), 0x2026);
    uint64_t shown = 0;
    for (size_t i = 0; i < d->object_count; i++)
        shown += dump_shallow_size(d, &d->objects[i], IN_MAT);
    assert_in_range(shown, size - 64, size + 64);
    dump_free(d);
}

static void android_array_is_split_if_the_heap_info_would_not_fit(void **state) {
    const size_t most = INT32_MAX - 9 - (1 + 4 + 4 + 4 + 1); /* The heap info, then the head. */
    (void)state;
    hprof_writer *w = open_sparse(&android_4);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_array(w, 0x1000, HPROF_INT8, source.start, most + 1);
    dump *d = close_and_check_framing(w);
    assert_parts_hold_the_source(d, 0x1000, TYPE_BYTE, most + 1);
    dump_free(d);
}

/* Returns the id of the first part, which is the first generated id after the array's begin. */
static hprof_id begin_split_array(hprof_writer *w) {
    const hprof_id first_part = hprof_new_id(w) + 8;
    assert_int_equal(hprof_begin_array(w, 0x1000, HPROF_INT8, 2 * GIB), 0x1000);
    return first_part;
}

static void check_knows_the_ids_of_parts(void **state) {
    (void)state;
    hprof_writer *w = open_sparse(&(hprof_options){.check = true});
    const hprof_id last_part = begin_split_array(w) + 8 * (2 * GIB / PART_SIZE - 1);
    hprof_add_elements(w, source.start, 2 * GIB);
    hprof_end(w);
    assert_true(hprof_ok(w));
    hprof_array(w, last_part, HPROF_INT8, NULL, 1);
    assert_rejected_by(w, "hprof_array", last_part, "collides");
}

static void compressed_array_gets_a_separator_when_it_is_split(void **state) {
    (void)state;
    hprof_writer *w = open_sparse(&standard_8);
    hprof_ref_array(w, 0x1000, 0, HPROF_REF32, NULL, 10);
    hprof_ref_array(w, 0x1008, 0, HPROF_REF32, NULL, 2 * GIB / 8);
    dump *d = close_and_check_framing(w);
    assert_int_equal(d->objects[2].id, 0x1008);
    assert_int_equal(d->object_count, 3 + 2 * GIB / PART_SIZE);
    dump_free(d);
}

static void split_array_may_be_rejected_at_its_list_of_parts(void **state) {
    static char arena[64 * KIB];
    (void)state;
    hprof_writer *w = open_sparse(&(hprof_options){.first_id = HPROF_NEW - 8 * 100});
    assert_true(hprof_ok(w));
    assert_int_equal(hprof_begin_array(w, 0x1000, HPROF_INT8, 100 * GIB), 0);
    assert_rejected(w, "generated ids", "ran out");

    w = hprof_open_callback(write_sparsely, NULL,
                            &(hprof_options){.arena = arena, .arena_size = sizeof arena});
    assert_int_equal(hprof_begin_array(w, 0x1000, HPROF_INT8, 2 * GIB), 0);
    assert_rejected(w, "hprof_begin_array: ", "arena");
}

/* Once a dump has had workers, each part is written out at its end. */
static void write_may_fail_between_two_parts(void **state) {
    host h = {0};
    const hprof_options options = host_options(&h, options_for(state));
    hprof_writer *w = open_sparse(&options);
    close_ok(hprof_worker(w));
    begin_split_array(w);
    hprof_add_elements(w, NULL, PART_SIZE);
    write_error = EPIPE;
    hprof_add(w, hprof_int8(1));
    assert_false(hprof_ok(w));
    assert_int_equal(assert_fails(w, HPROF_IO_ERROR, "").os_error, EPIPE);
    assert_int_equal(h.allocator.live_blocks, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        with_sparse_memory(heap_over_4_gib_has_true_lengths_and_size),
        with_sparse_memory(array_of_4_gib_of_longs_loses_no_element),
        with_sparse_memory(array_of_4_gib_of_references_loses_no_element),
        with_sparse_memory(byte_array_of_3_gib_has_no_negative_length),
        with_sparse_memory(array_is_split_only_when_it_must_be),
        with_sparse_memory(text_too_big_for_a_record_becomes_its_bytes),
        with_sparse_memory(android_array_is_split_if_the_heap_info_would_not_fit),
        with_sparse_memory(check_knows_the_ids_of_parts),
        with_sparse_memory(compressed_array_gets_a_separator_when_it_is_split),
        with_sparse_memory(split_array_may_be_rejected_at_its_list_of_parts),
        with_sparse_memory(write_may_fail_between_two_parts),
        with_sparse_memory(wide_text_too_big_for_a_record_becomes_the_bytes_of_its_units),
        with_sparse_memory(text_too_big_for_a_record_is_truncated_if_it_has_a_size),
    };
    if (sizeof(size_t) < 8) {
        print_message("Skipped: these tests need a 64-bit address space.\n");
        return 0;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
