/* To a path, objects go straight into the file while classes may still follow, and the writer
 * inserts the metadata at the end. These tests hold what that costs, and its edge cases.
 * property/test_property_path.c tries random heaps. */
#define _DEFAULT_SOURCE
#include "support/descriptors.h"
#include "support/fakes/fake_os.h"
#include "support/model/model.h"
#include "support/output_fixture.h"
#include "support/samples.h"

/* Roughly, for the plans below. */
constexpr size_t BYTES_PER_OBJECT = 2500;
constexpr size_t BYTES_PER_CLASS = 250;

/* All the objects precede the extra classes. */
static model_plan plan_late_classes(void **state, size_t heap_size, size_t metadata_size) {
    const size_t object_count = 1 + heap_size / BYTES_PER_OBJECT;
    return (model_plan){.options = options_for(state),
                        .object_count = object_count,
                        .spooled_count = object_count,
                        .usual_array = 12'000,
                        .largest_array = 12'000,
                        .extra_classes = metadata_size / BYTES_PER_CLASS,
                        .compressed = options_for(state).id_size == 4};
}

static output_fixture write_model_to(model *m, output_kind kind) {
    const scratch directory = scratch_create();
    output_fixture output = {.kind = kind, .directory = &directory};
    hprof_writer *w = output_fixture_open(&output, m->plan.options);
    model_write(m, w, WHOLE);
    output_fixture_collect(&output, close_ok(w));
    output.directory = nullptr;
    scratch_remove(&directory);
    return output;
}

/* Expects the model's dump, with little padding. Returns how many more bytes were written than the
 * file has. */
static size_t measure_rewritten_bytes(model_plan plan, size_t first_array_size) {
    model *m = model_create(&plan, 1);
    model_resize_first_array(m, first_array_size);
    output_fixture memory = write_model_to(m, OUTPUT_TO_MEMORY);
    fake_os.bytes_written = 0;
    output_fixture path = write_model_to(m, OUTPUT_TO_PATH);

    dump *d = model_read(m, path.bytes, path.size);
    const size_t max_padding = path.size / 100 > 64 * KIB ? path.size / 100 : 64 * KIB;
    assert_in_range(path.size, 0, memory.size + max_padding);
    assert_in_range(dump_get_padding_size(d), 0, max_padding);
    dump_free(d);
    model_free(m);
    output_fixture_free(&memory);
    output_fixture_free(&path);
    return fake_os.bytes_written > path.size ? fake_os.bytes_written - path.size : 0;
}

/* ---- Written once -------------------------------------------------------------------------- */

static void objects_go_straight_into_the_only_file(void **state) {
    const uint64_t before = open_descriptors();
    const scratch directory = scratch_create();
    const hprof_options options = options_for(state);
    struct stat status;
    hprof_writer *w = hprof_open_path(directory.path, &options);
    fake_os.bytes_written = 0;
    with_list(w, 2 * LONG_LIST, SPOOLED);
    assert_int_equal(spool_descriptor(before, &status), -1);
    assert_int_equal(scratch_file_count(&directory), 1);
    assert_true(fake_os.bytes_written > 3 * MIB);
    const uint64_t size = close_ok(w).size;
    assert_in_range(fake_os.bytes_written, 0, size + 128 * KIB);
    scratch_remove(&directory);
}

static void heap_within_one_buffer_gets_the_same_bytes_as_in_memory(void **state) {
    const model_plan plan = plan_late_classes(state, 300 * KIB, 2 * MIB);
    model *m = model_create(&plan, 1);
    output_fixture memory = write_model_to(m, OUTPUT_TO_MEMORY);
    output_fixture path = write_model_to(m, OUTPUT_TO_PATH);
    output_fixture_expect_same_bytes(&path, &memory);
    output_fixture_free(&memory);
    output_fixture_free(&path);
    model_free(m);
}

static void few_late_classes_move_nothing(void **state) {
    const model_plan plan = plan_late_classes(state, 4 * MIB, 20 * KIB);
    assert_in_range(measure_rewritten_bytes(plan, 0), 0, 64 * KIB);
}

static void many_late_classes_move_only_as_much_as_they_take(void **state) {
    for (size_t size = 64 * KIB; size <= 2 * MIB; size *= 3)
        assert_in_range(measure_rewritten_bytes(plan_late_classes(state, 8 * MIB, size), 0), 0,
                        size + 2 * MIB);
}

static void huge_first_record_is_not_left_as_padding(void **state) {
    for (size_t size = 0; size <= 2 * MIB; size += size + 100 * KIB)
        measure_rewritten_bytes(plan_late_classes(state, size, 300 * KIB), 6 * MIB);
}

static void large_records_among_the_first_are_not_left_as_padding(void **state) {
    for (size_t array_size = 20 * KIB; array_size <= MIB; array_size *= 3) {
        model_plan plan = plan_late_classes(state, 200 * KIB, 500 * KIB);
        plan.usual_array = array_size;
        plan.largest_array = 4 * array_size;
        measure_rewritten_bytes(plan, 0);
    }
}

static void metadata_may_be_larger_than_the_heap(void **state) {
    measure_rewritten_bytes(plan_late_classes(state, 2 * MIB, 5 * MIB), 0);
    measure_rewritten_bytes(plan_late_classes(state, 0, 5 * MIB), 3 * MIB / 2);
}

static void heap_may_begin_in_the_middle(void **state) {
    for (size_t size = 0; size <= 3 * MIB; size = 10 * size + 30 * KIB) {
        model_plan plan = plan_late_classes(state, 4 * MIB, size);
        plan.spooled_count /= 2;
        measure_rewritten_bytes(plan, 0);
    }
}

/* ---- The edges of the gap ------------------------------------------------------------------ */

/* Returns the size of the STRING that fills what the metadata leaves of the gap. */
static size_t measure_padding_with_late_name(void **state, size_t length) {
    static char arena[MIB];
    const scratch directory = scratch_create();
    hprof_options options = options_for(state);
    options.arena = arena;
    options.arena_size = sizeof arena;
    hprof_writer *w = with_list(hprof_open_path(directory.path, &options), 6000, SPOOLED);
    char *name = memset(allocate_array(length + 1, 1), 'n', length);
    const hprof_id id = hprof_name(w, name);
    free(name);
    close_ok(w);
    dump *d = read_file_strictly(directory.path, 0);
    assert_has_list(d, 6000);
    assert_int_equal(dump_find_name(d, id)->size, length);
    const size_t padding_size = dump_get_padding_size(d);
    dump_free(d);
    scratch_remove(&directory);
    return padding_size;
}

/* A padding record has a header, so metadata that nearly fills the gap is the hard case. */
static void metadata_may_end_anywhere_near_the_end_of_the_gap(void **state) {
    const size_t gap_size = measure_padding_with_late_name(state, 1);
    assert_true(gap_size > 4);
    for (size_t length = gap_size - 4; length < gap_size + 24; length++)
        assert_in_range(measure_padding_with_late_name(state, length), 0, 64 * KIB);
}

static void record_that_follows_objects_goes_ahead_of_them(void **state) {
    const scratch directory = scratch_create();
    const hprof_options options = options_for(state);
    hprof_writer *w = with_list(hprof_open_path(directory.path, &options), LONG_LIST, SPOOLED);
    hprof_begin_record(w, HPROF_TAG_STRING, 0);
    hprof_put_id(w, 7);
    for (size_t i = 0; i < 3 * MIB / 2; i++)
        hprof_put_u1(w, 'n');
    hprof_end(w);
    hprof_flush(w);
    close_ok(w);
    dump *d = read_file_strictly(directory.path, 0);
    assert_int_equal(dump_find_name(d, 7)->size, 3 * MIB / 2);
    assert_has_list(d, LONG_LIST);
    dump_free(d);
    scratch_remove(&directory);
}

static void local_follows_its_thread_wherever_its_segment_goes(void **state) {
    const scratch directory = scratch_create();
    const hprof_options options = options_for(state);
    hprof_writer *w = hprof_open_path(directory.path, &options);
    const hprof_serial thread = THREAD(w, .name = "early");
    with_list(w, LONG_LIST, SPOOLED);
    hprof_root_as(w, node_id(1), HPROF_ROOT_NATIVE_STACK, thread, -1);
    declare_numbered_classes(w, 300 * KIB / BYTES_PER_CLASS);
    close_ok(w);
    dump *d = read_file_strictly(directory.path, 0);
    assert_true(thread_with_serial(d, thread)->offset < root_of(d, node_id(1))->offset);
    dump_free(d);
    scratch_remove(&directory);
}

/* ---- What a move must not disturb ---------------------------------------------------------- */

/* The metadata and the gap shift the file's chunks, so that the first chunk of objects can end just
 * before the next boundary, in the middle of one of the array's elements. */
static void streamed_array_is_whole_wherever_the_gap_ends(void **state) {
    enum { ARENA = 64 * KIB, COUNT = 4000 };
    static char arena[ARENA];
    hprof_options options = options_for(state);
    options.arena = arena;
    options.arena_size = sizeof arena;
    for (size_t size = 7200; size < 7500; size++) {
        const scratch directory = scratch_create();
        output_fixture path = {.kind = OUTPUT_TO_PATH, .directory = &directory};
        hprof_writer *w = output_fixture_open(&path, options);
        hprof_begin_record(w, HPROF_TAG_STRING, 0);
        hprof_put_id(w, 7);
        hprof_put_u1_list(w, NULL, size);
        hprof_end(w);
        hprof_begin_array(w, 0x1000, HPROF_INT64, COUNT);
        for (int i = 0; i < COUNT; i++)
            hprof_add(w, hprof_int64(i));
        hprof_end(w);
        dump *d = output_fixture_close_and_read(&path, w);
        scratch_remove(&directory);
        assert_int_equal(element_of(d, 0x1000, COUNT - 1), COUNT - 1);
        dump_free(d);
    }
}

static void raw_heap_info_stays_ahead_of_its_objects(void **state) {
    enum { EACH = 40000 };
    const scratch directory = scratch_create();
    output_fixture path = {.kind = OUTPUT_TO_PATH, .directory = &directory};
    hprof_writer *w = output_fixture_open(&path, options_for(state));
    const hprof_id app = hprof_name(w, "app");
    for (size_t i = 0; i < 2 * EACH; i++) {
        if (i == EACH) {
            hprof_begin_subrecord(w, HPROF_TAG_HEAP_DUMP_INFO);
            hprof_put_u4(w, HPROF_HEAP_APP);
            hprof_put_id(w, app);
            hprof_end(w);
        }
        hprof_array(w, 0x1000 + 64 * i, HPROF_INT8, NULL, 16);
    }
    declare_numbered_classes(w, 200 * KIB / BYTES_PER_CLASS);
    output_fixture_collect(&path, close_ok(w));
    dump *d = dump_parse(path.bytes, path.size);
    assert_int_equal(d->object_count, 2 * EACH);
    for (size_t i = 0; i < 2 * EACH; i++)
        assert_int_equal(d->objects[i].id, 0x1000 + 64 * i);
    dump_free(d);
    output_fixture_free(&path);
    scratch_remove(&directory);
}

static void separator_segments_use_few_generated_ids(void **state) {
    enum { OWN_IDS = 0x100000, COUNT = 100000 };
    const scratch directory = scratch_create();
    output_fixture path = {.kind = OUTPUT_TO_PATH, .directory = &directory};
    hprof_options options = options_for(state);
    options.first_id = 0x1000;
    hprof_writer *w = output_fixture_open(&path, options);
    for (size_t i = 0; i < COUNT; i++)
        hprof_ref_array(w, OWN_IDS + 64 * i, 0, HPROF_REF, NULL, 2);
    declare_numbered_classes(w, 200 * KIB / BYTES_PER_CLASS);
    dump *d = output_fixture_close_and_read(&path, w);
    scratch_remove(&directory);
    assert_int_equal(d->object_count, COUNT + 3);
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(objects_go_straight_into_the_only_file),
        in_each_layout(heap_within_one_buffer_gets_the_same_bytes_as_in_memory),
        in_each_layout(few_late_classes_move_nothing),
        in_layout(many_late_classes_move_only_as_much_as_they_take, standard_8),
        in_layout(many_late_classes_move_only_as_much_as_they_take, android_4),
        in_layout(huge_first_record_is_not_left_as_padding, standard_8),
        in_layout(huge_first_record_is_not_left_as_padding, android_4),
        in_layout(large_records_among_the_first_are_not_left_as_padding, standard_8),
        in_layout(large_records_among_the_first_are_not_left_as_padding, android_4),
        in_each_layout(metadata_may_be_larger_than_the_heap),
        in_layout(heap_may_begin_in_the_middle, standard_8),
        in_layout(heap_may_begin_in_the_middle, android_4),
        in_each_layout(metadata_may_end_anywhere_near_the_end_of_the_gap),
        in_each_layout(record_that_follows_objects_goes_ahead_of_them),
        in_each_layout(local_follows_its_thread_wherever_its_segment_goes),
        cmocka_unit_test(streamed_array_is_whole_wherever_the_gap_ends),
        in_layout(raw_heap_info_stays_ahead_of_its_objects, android_4),
        cmocka_unit_test(separator_segments_use_few_generated_ids),
    };
    return HAS_OS ? cmocka_run_group_tests(tests, nullptr, nullptr) : 0;
}
