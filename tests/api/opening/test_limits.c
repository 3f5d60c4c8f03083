/* Input past a stated limit is rejected at once, and below them nothing is quadratic or recursive.
 * An alarm ends the program if it would run for minutes. */
#define _DEFAULT_SOURCE
#include "support/pages.h"
#include "support/samples.h"

#include <pthread.h>

enum { MAX_FIELDS = 32767, MAX_NAME_LENGTH = 16 * MIB, MAX_FRAMES = 1 << 24, SECONDS = 120 };

#define TIB ((uint64_t)1 << 40)

static hprof_writer *w;
static counting_allocator allocator;
static uint64_t bytes_written;

/* Allows far less than any rejected input, so that a late rejection shows as HPROF_NO_MEMORY. */
static void *capped_reallocate(void *context, void *block, size_t old_size, size_t new_size) {
    return new_size > 64 * KIB ? NULL : counting_reallocate(context, block, old_size, new_size);
}

static void open_counted(hprof_options options) {
    allocator = (counting_allocator){0};
    bytes_written = 0;
    options.context = &allocator;
    w = hprof_open_callback(discard_write, &bytes_written, &options);
}

static void open_capped(hprof_options options) {
    options.reallocate = capped_reallocate;
    open_counted(options);
}

/* REJECTS_UNREADis as REJECTS, on a writer with little memory that must write little. */
#define REJECTS_UNREAD(call, ...)                    \
    do {                                             \
        open_capped(options_for(state));             \
        call;                                        \
        assert_false(hprof_ok(w));                   \
        assert_rejected_by(w, __VA_ARGS__);          \
        assert_in_range(bytes_written, 0, 64 * KIB); \
    } while (0)

/* ---- Past the limits ----------------------------------------------------------------------- */

/* The lists are at a guard page, so reading one would crash. */
static void too_many_fields_statics_or_frames_are_rejected_unread(void **state) {
    const pages memory = pages_map(1);
    const void *list = memory.end;
    const size_t counts[] = {MAX_FIELDS + 1, 65536, SIZE_MAX / 8 + 2, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const size_t n = counts[i];
        REJECTS_UNREAD(DECLARE(w, .name = "vm.Wide", .id = 0x108, .fields = list, .field_count = n),
                       "hprof_class", 0x108, "vm.Wide", "field_count", "32767");
        REJECTS_UNREAD(DECLARE(w, .name = "vm.Wide", .statics = list, .static_count = n),
                       "hprof_class", 0, "32767");
        REJECTS_UNREAD(hprof_object(w, 0x1000, "vm.Wide", list, n), "hprof_object", 0, "vm.Wide",
                       "32767");
    }
    REJECTS_UNREAD(hprof_trace(w, 0, list, MAX_FRAMES + 1), "hprof_trace", 0, "16777217",
                   "16777216");
    REJECTS_UNREAD(THREAD(w, .frames = list, .frame_count = SIZE_MAX), "hprof_thread", 0,
                   "16777216");
    REJECTS_UNREAD(DECLARE(w, .name = "vm.Big", .id = 0x108, .instance_size = 1U << 31),
                   "hprof_class", 0x108, "vm.Big", "instance_size", "2147483648");
    pages_unmap(memory);
}

static void array_block_or_string_over_1_tib_is_rejected_unread(void **state) {
    if (SIZE_MAX < TIB)
        skip();
    const pages memory = pages_map(1);
    const void *list = memory.end;
    const size_t refs = (size_t)(TIB / options_for(state).id_size + 1);
    const char *const limit = "1 TiB";
    REJECTS_UNREAD(hprof_array(w, 0x1000, HPROF_INT8, list, (size_t)TIB + 1), "hprof_array", 0x1000,
                   limit, "count", "1099511627777");
    REJECTS_UNREAD(hprof_array(w, HPROF_NEW, HPROF_INT64, list, SIZE_MAX / 8 + 2), "hprof_array", 0,
                   limit);
    REJECTS_UNREAD(hprof_begin_array(w, 0x1000, HPROF_INT32, (size_t)TIB / 4 + 1),
                   "hprof_begin_array", 0x1000, limit);
    REJECTS_UNREAD(hprof_ref_array(w, 0x1000, 0, HPROF_REF32, list, refs), "hprof_ref_array",
                   0x1000, limit);
    REJECTS_UNREAD(hprof_ref_array(w, 0x1000, 0, HPROF_REF, list, SIZE_MAX / 4 + 2),
                   "hprof_ref_array", 0x1000, limit);
    REJECTS_UNREAD(hprof_begin_ref_array(w, 0x1000, 0, HPROF_REF, SIZE_MAX),
                   "hprof_begin_ref_array", 0x1000, limit);
    REJECTS_UNREAD(hprof_block(w, 0x1000, 0, SIZE_MAX, NULL, 0), "hprof_block", 0x1000, limit);
    REJECTS_UNREAD(hprof_block(w, 0x1000, 0, 8, list, refs), "hprof_block", 0x1000, limit);
    REJECTS_UNREAD(hprof_string(w, 0x1000, list, (size_t)TIB + 1), "hprof_string", 0x1000, "length",
                   limit);
    REJECTS_UNREAD((write_text(w, ""), hprof_string(w, 0x1000, list, SIZE_MAX / 2 + 2)),
                   "hprof_string", 0x1000, limit);
    pages_unmap(memory);
}

static void oversized_record_is_rejected(void **state) {
    const size_t most = ((size_t)1 << 31) - 64;
    REJECTS_UNREAD((hprof_begin_record(w, 1, 0), hprof_put_u1_list(w, NULL, most + 1)),
                   "hprof_put_u1_list", 0, "2 GiB");
    REJECTS_UNREAD((hprof_begin_subrecord(w, 1), hprof_put_u8_list(w, NULL, SIZE_MAX / 8 + 2)),
                   "hprof_put_u8_list", 0, "2 GiB");

    open_capped((hprof_options){.raw = true});
    hprof_begin_record(w, 1, 0);
    hprof_put_u1(w, 1);
    hprof_put_u4_list(w, NULL, (UINT32_MAX - 63) / 4);
    assert_rejected_by(w, "hprof_put_u4_list", 0, "4 GiB");

    open_capped(options_for(state)); /* The largest record fails only for want of memory. */
    hprof_begin_record(w, 1, 0);
    hprof_put_u1_list(w, NULL, most);
    assert_fails(w, HPROF_NO_MEMORY, "out of memory");
}

static void name_of_16_mib_is_the_longest(void **state) {
    char *name = memset(allocate_array(MAX_NAME_LENGTH + 2, 1), 'n', MAX_NAME_LENGTH + 1);
    const char *const limit = "16 MiB";
    REJECTS_UNREAD(hprof_name(w, name), "hprof_name", 0, limit);
    REJECTS_UNREAD(DECLARE(w, .name = name), "hprof_class", 0, limit);
    REJECTS_UNREAD(DECLARE(w, .name = "A", FIELDS(FIELD(name, HPROF_INT8))), "hprof_class", 0,
                   limit);
    REJECTS_UNREAD(THREAD(w, .name = name), "hprof_thread", 0, limit);
    REJECTS_UNREAD(
        hprof_object(with_node_class(w), 0x1000, "vm.Node", HPROF_VALUES({name, hprof_int8(1)})),
        "hprof_object", 0, limit);
    REJECTS_UNREAD(hprof_find_class(w, name), "hprof_find_class", 0, limit);
    REJECTS_UNREAD(hprof_object(w, 0x1000, name, NULL, 0), "hprof_object", 0, limit);
    REJECTS_UNREAD(hprof_trace(w, 0, &(hprof_frame){.method = "f", .class_name = name}, 1),
                   "hprof_trace", 0, limit);

    open_counted(options_for(state));
    hprof_name(w, name + 1);
    assert_true(close_ok(w).size > MAX_NAME_LENGTH);
    free(name);
}

static void generated_ids_run_out_and_never_wrap(void **state) {
    hprof_options options = options_for(state);
    const hprof_id last = options.id_size == 4 ? UINT32_MAX : HPROF_NEW - 1;
    options.first_id = last - 16;
    open_capped(options);
    for (hprof_id n = 0; n < 3; n++)
        assert_int_equal(hprof_new_id(w), options.first_id + 8 * n);
    assert_int_equal(hprof_new_id(w), 0);
    assert_rejected_by(w, "hprof_new_id", 0, "generated ids", "ran out", "first_id");

    for (hprof_id left = 30; left < 34; left++) { /* A string takes two. */
        options.first_id = last - 8 * left;
        open_capped(options);
        for (hprof_id id; (id = write_text(w, "text"));)
            assert_in_range(id, options.first_id, last - 8);
        assert_rejected(w, "generated ids", "ran out");
    }
}

static void generated_ids_may_run_out_among_the_built_in_classes(void **state) {
    enum { BUILT_INS = 20 };
    hprof_options options = options_for(state);
    for (hprof_id left = 0; left <= BUILT_INS; left++) {
        options.first_id = HPROF_NEW - 8 * left;
        open_capped(options);
        if (left == 0)
            assert_int_equal(hprof_string(w, 0x1000, "", 0), 0);
        if (left < BUILT_INS)
            assert_rejected(w, "generated ids", "ran out");
        else
            close_ok(w);
    }
}

/* ---- Below them ---------------------------------------------------------------------------- */

static void class_with_the_most_fields_and_statics_is_whole(void **state) {
    static hprof_named_value values[MAX_FIELDS];
    hprof_field *fields = numbered_fields(MAX_FIELDS);
    for (int i = 0; i < MAX_FIELDS; i++)
        values[i] = (hprof_named_value){fields[MAX_FIELDS - 1 - i].name, hprof_int64(i)};
    w = open_memory(state);
    const hprof_id wide = DECLARE(w, .name = "vm.Wide", .fields = fields, .field_count = MAX_FIELDS,
                                  .statics = values, .static_count = MAX_FIELDS);
    hprof_object(w, 0x1000, "vm.Wide", values, MAX_FIELDS);
    dump *d = close_and_read(w);
    assert_int_equal(field_of(d, 0x1000, "f0"), MAX_FIELDS - 1);
    assert_int_equal(static_of(d, wide, "f0"), MAX_FIELDS - 1);
    dump_free(d);
    free(fields);
}

static void million_classes_take_linear_memory(void **state) {
    enum { COUNT = 1000000 };
    hprof_options options = options_for(state);
    options.reallocate = counting_reallocate;
    open_counted(options);
    char name[] = "vm.C0000000";
    for (size_t i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "vm.C%zu", i);
        DECLARE(w, .name = name, .id = node_id(i));
    }
    hprof_begin_heap(w);
    for (size_t i = 0; i < COUNT; i++)
        hprof_instance(w, node_id(i) + 8, node_id(i), NULL);
    assert_int_equal(hprof_find_class(w, name), node_id(COUNT - 1));
    assert_true(close_ok(w).size > 100 * COUNT);
    assert_in_range(allocator.peak_bytes, 1, (uint64_t)KIB * COUNT);
    assert_in_range(allocator.requests, 1, COUNT / 4);
}

enum { DEPTH = 10000 };

/* Each class comes before its superclass, so the first instance links them all. */
static void *write_deep_hierarchy(void *result) {
    static int64_t object[DEPTH];
    hprof_field *fields = numbered_fields(DEPTH);
    for (size_t i = 0; i < DEPTH; i++) {
        object[i] = (int64_t)i;
        DECLARE(w, .name = "vm.Level", .id = node_id(i), .fields = &fields[i], .field_count = 1,
                .super = i + 1 < DEPTH ? node_id(i + 1) : 0);
    }
    hprof_instance(w, 0x1000, node_id(0), object);
    *(hprof_result *)result = hprof_close(w);
    free(fields);
    return NULL;
}

static void hierarchy_10000_deep_needs_little_stack_and_linear_memory(void **state) {
    hprof_options options = options_for(state);
    allocator = (counting_allocator){0};
    options.reallocate = counting_reallocate;
    options.context = &allocator;
    w = hprof_open_memory(&options);

    hprof_result result = {0};
    pthread_t thread;
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    assert_int_equal(pthread_attr_setstacksize(&small_stack, 128 * KIB), 0);
    assert_int_equal(pthread_create(&thread, &small_stack, write_deep_hierarchy, &result), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&small_stack);

    assert_int_equal(result.status, HPROF_OK);
    assert_in_range(allocator.peak_bytes, 1, 2 * KIB * DEPTH);
    dump *d = read_strictly(result.data, result.size, 0);
    assert_int_equal(field_of(d, 0x1000, "f9999"), DEPTH - 1);
    dump_free(d);
    free(result.data);
}

static void stack_of_100000_distinct_frames_is_whole(void **state) {
    enum { COUNT = 100000 };
    hprof_frame *frames = allocate_array(COUNT, sizeof *frames);
    for (int i = 0; i < COUNT; i++)
        frames[i] = (hprof_frame){.method = "recurse", .line = i + 1};
    w = open_memory(state);
    const hprof_serial thread = THREAD(w, .frames = frames, .frame_count = COUNT);
    dump *d = close_and_read(w);
    const hprof_serial trace = thread_with_serial(d, thread)->trace;
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(frame_of(d, trace, i)->line, i + 1);
    dump_free(d);
    free(frames);
}

/* A table that hashed only the low bits would probe over 10^11 slots here. */
static void ids_that_differ_only_in_high_bits_stay_distinct(void **state) {
    enum { COUNT = 1 << 19, SHIFT = 63 - 20 };
    hprof_options options = options_for(state);
    options.check = true;
    options.first_id = 0x1000;
    open_counted(options);
    for (hprof_id i = 1; i <= COUNT; i++)
        DECLARE(w, .name = "vm.High", .id = i << SHIFT | 8);
    hprof_begin_heap(w);
    for (hprof_id i = 1; i <= COUNT; i++)
        assert_int_equal(hprof_instance(w, i << SHIFT, i << SHIFT | 8, NULL), i << SHIFT);
    assert_false(hprof_has_class(w, 8));
    hprof_root(w, (hprof_id)(COUNT + 1) << SHIFT);
    assert_rejected_with_id(w, (hprof_id)(COUNT + 1) << SHIFT, "never written");
}

static int set_alarm(void **state) {
    (void)state;
    alarm(SECONDS);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(too_many_fields_statics_or_frames_are_rejected_unread),
        in_each_layout(array_block_or_string_over_1_tib_is_rejected_unread),
        cmocka_unit_test(oversized_record_is_rejected),
        cmocka_unit_test(name_of_16_mib_is_the_longest),
        in_each_layout(generated_ids_run_out_and_never_wrap),
        cmocka_unit_test(generated_ids_may_run_out_among_the_built_in_classes),
        cmocka_unit_test(class_with_the_most_fields_and_statics_is_whole),
        cmocka_unit_test(million_classes_take_linear_memory),
        cmocka_unit_test(hierarchy_10000_deep_needs_little_stack_and_linear_memory),
        cmocka_unit_test(stack_of_100000_distinct_frames_is_whole),
        cmocka_unit_test(ids_that_differ_only_in_high_bits_stay_distinct),
    };
    return cmocka_run_group_tests(tests, set_alarm, NULL);
}
