/* Whichever allocation fails, the result is HPROF_NO_MEMORY, with nothing left behind. */
#include "support/id_uses.h"
#include "sweep.h"

static void fail_each_allocation(sweep *s) {
    const size_t request_count = s->expected.host.allocator.requests;
    assert_true(request_count > 3);
    for (size_t index = 1; index <= request_count; index++) {
        sweep_reset_output(s)->host.allocator.fail_at = index;
        sweep_expect_result(s, sweep_write_dump(s), HPROF_NO_MEMORY, 0);
    }
}

static void each_allocation_may_fail(void **state) {
    run_sweep_on_each_output(*state, fail_each_allocation);
}

/* ---- One kind of call at a time ------------------------------------------------------------ */

/* In the scenarios, most calls fit in a block that an earlier one allocated. Each of these walkers
 * makes one kind of call allocate a block of its own. */

constexpr int MANY = 200;

static void declare_threads(hprof_writer *w) {
    for (int i = 0; i < MANY; i++)
        THREAD(w, .object = 0x1000 + 8 * (hprof_id)(i % 2));
    hprof_array(w, 0x1000, HPROF_INT8, nullptr, 0);
    hprof_array(w, 0x1008, HPROF_INT8, nullptr, 0);
    for (int i = 0; i < MANY; i++)
        THREAD(w, .name = "a thread whose name takes more memory than the rest of it does");
}

static void declare_statics(hprof_writer *w) {
    hprof_named_value values[MANY];
    for (int i = 0; i < MANY; i++)
        values[i] = (hprof_named_value){"same", hprof_int8(1)};
    DECLARE(w, .name = "vm.Globals", .statics = values, .static_count = MANY);
}

static void declare_scattered_fields(hprof_writer *w) {
    hprof_field fields[60];
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = (hprof_field){"same", HPROF_INT8, 32 * i, 1};
    const hprof_id base =
        DECLARE(w, .name = "vm.Base", .fields = fields, .field_count = COUNT_OF(fields));
    DECLARE(w, .name = "vm.Derived", .super = base);
}

static void declare_by_values(hprof_writer *w) {
    hprof_named_value values[MANY];
    hprof_field *names = numbered_fields(MANY);
    for (int i = 0; i < MANY; i++)
        values[i] = (hprof_named_value){names[i].name, hprof_int8(1)};
    hprof_object(w, HPROF_NEW, "vm.Wide", values, MANY);
    free(names);
}

static void refer_far_ahead(hprof_writer *w) {
    const hprof_id apart = 0x1000;
    with_node_class(w);
    for (hprof_id i = 0; i < MANY; i++) {
        const hprof_id written =
            hprof_instance(w, apart * (i + 1), NODE_CLASS, &(node){apart * (MANY + i + 1), 0});
        assert_int_equal(written != 0, hprof_ok(w));
    }
    for (hprof_id i = 0; i < MANY; i++)
        hprof_array(w, apart * (MANY + i + 1), HPROF_INT8, nullptr, 0);
}

static void write_neighbouring_ids(hprof_writer *w) {
    for (hprof_id i = 0; i < 10 * MANY; i++)
        hprof_array(w, 0x2000 * (1 + i / 10) + 16 * (i % 10), HPROF_INT8, nullptr, 0);
}

static void declare_frames_that_need_escapes(hprof_writer *w) {
    char text[3000] = "";
    for (size_t size = 100; size < sizeof text; size *= 3) {
        memset(text, '\n', size);
        hprof_trace(w, 0, &(hprof_frame){.method = "f", .signature = text}, 1);
        hprof_trace(w, 0, &(hprof_frame){.method = "f", .class_name = text}, 1);
    }
}

static void put_small_records(hprof_writer *w) {
    for (int i = 0; i < MANY; i++) {
        hprof_begin_record(w, HPROF_TAG_END_THREAD, 0);
        hprof_put_u4(w, 1);
        hprof_end(w);
    }
}

/* A spool in memory then has to grow to take the metadata ahead of it. */
static void nearly_fill_a_buffer(hprof_writer *w) {
    hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, 64 * KIB);
}

/* The record buffer is freed after the sub-record, so copying the spool needs a new buffer. */
static void put_large_subrecord(hprof_writer *w) {
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    put_byte_array_body(w, 0x1000, 2 * MIB);
    hprof_end(w);
}

static void define_in_every_way(hprof_writer *w) {
    with_node_class(w);
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
        hprof_root(w, node_id(i) << 8);
        id_definitions[i].write(w, node_id(i) << 8);
    }
}

static void any_kind_of_call_may_run_out_of_memory([[maybe_unused]] void **state) {
    void (*const walkers[])(hprof_writer *) = {
        declare_threads,      declare_statics,        declare_scattered_fields,
        declare_by_values,    refer_far_ahead,        put_small_records,
        nearly_fill_a_buffer, write_neighbouring_ids, declare_frames_that_need_escapes,
        put_large_subrecord,  define_in_every_way};
    for (size_t i = 0; i < COUNT_OF(walkers); i++) {
        for (int uses_passes = 0; uses_passes <= 1; uses_passes++) {
            const scenario script = {&standard_8, .walk = walkers[i], .check = true,
                                     .uses_passes = uses_passes};
            run_sweep(&script, OUTPUT_TO_CALLBACK, fail_each_allocation);
            if (!uses_passes)
                run_sweep(&script, OUTPUT_TO_MEMORY, fail_each_allocation);
        }
    }
}

/* The path is so long that each copy of it takes a block. */
static void long_path_may_run_out_of_memory([[maybe_unused]] void **state) {
    require_os();
    const size_t length = strlen(sweep_directory.directory);
    const size_t capacity = sizeof sweep_directory.path;
    memset(sweep_directory.path + length, '/', capacity - length);
    memcpy(sweep_directory.path + capacity - sizeof "a", "a", sizeof "a");
    run_sweep(&(scenario){&standard_8, .walk = put_large_subrecord}, OUTPUT_TO_PATH,
              fail_each_allocation);
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_scenario(each_allocation_may_fail),
        in_scenario(any_kind_of_call_may_run_out_of_memory, streamed),
        in_scenario(long_path_may_run_out_of_memory, streamed),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
