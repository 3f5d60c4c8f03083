/* hprof_start_pass and hprof_expected_size, with a walker that makes the same calls in each pass.
 */
#define _DEFAULT_SOURCE
#include "support/id_uses.h"
#include "support/output_fixture.h"
#include "support/process.h"
#include "support/sample_vm.h"

static const sample_vm small_vm = {.row_count = 10};
static const sample_vm large_vm = {.row_count = MANY_ROWS};

/* ---- The number of passes ------------------------------------------------------------------ */

static void assert_each_output_gets_the_heap(hprof_options options, const sample_vm *vm) {
    const scratch directory = scratch_create();
    options.follow = vm->follows;
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++) {
        output_fixture output = {.kind = kind, .directory = &directory};
        hprof_writer *w = output_fixture_open(&output, options);
        assert_int_equal(sample_vm_run_passes(w, vm), output_is_stream(kind) ? 2 : 1);
        dump *d = output_fixture_close_and_read(&output, w);
        assert_has_sample_vm(d, vm);
        assert_int_equal(output.result.degraded_node_count, 0);
        dump_free(d);
    }
    scratch_remove(&directory);
}

static void stream_takes_two_passes_at_any_size_and_other_outputs_one(void **state) {
    assert_each_output_gets_the_heap(options_for(state), &(sample_vm){.row_count = 1});
    assert_each_output_gets_the_heap(options_for(state), &large_vm);
    assert_each_output_gets_the_heap(options_for(state),
                                     &(sample_vm){.row_count = 2000, .follows = true});
}

static void walker_that_writes_nothing_also_takes_two_passes(void **state) {
    output_fixture output = {};
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    assert_true(hprof_start_pass(w));
    assert_true(hprof_start_pass(w));
    assert_false(hprof_start_pass(w));
    dump_free(output_fixture_close_and_read(&output, w));
}

static void begin_heap_before_the_first_object_needs_one_pass(void **state) {
    const scratch directory = scratch_create();
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++) {
        for (int is_before_loop = 0; is_before_loop <= 1; is_before_loop++) {
            output_fixture output = {.kind = kind, .directory = &directory};
            hprof_writer *w = output_fixture_open(&output, options_for(state));
            if (is_before_loop)
                hprof_begin_heap(with_node_class(w));
            assert_true(hprof_start_pass(w));
            if (!is_before_loop)
                hprof_begin_heap(with_node_class(w));
            write_list(w, LONG_LIST);
            assert_false(hprof_start_pass(w));
            output_fixture_collect(&output, close_ok(w));
            assert_list_bytes(output.bytes, output.size, LONG_LIST, STREAMED);
            output_fixture_free(&output);
        }
    }
    scratch_remove(&directory);
}

static void begin_heap_after_an_object_is_repeated_in_the_second_pass(void **state) {
    output_fixture output = {};
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    unsigned pass_count = 0;
    hprof_id late_text = 0;
    for (; hprof_start_pass(w); pass_count++) {
        sample_vm_walk(w, &small_vm);
        hprof_begin_heap(w);
        late_text = write_text(w, "late");
    }
    assert_int_equal(pass_count, 2);
    dump *d = output_fixture_close_and_read(&output, w);
    assert_has_sample_vm(d, &small_vm);
    assert_text(d, late_text, "late");
    dump_free(d);
}

static void workers_run_in_each_pass(void **state) {
    for (int has_early_object = 0; has_early_object <= 1; has_early_object++) {
        output_fixture output = {};
        hprof_writer *w = output_fixture_open(&output, options_for(state));
        unsigned pass_count = 0;
        for (; hprof_start_pass(w); pass_count++) {
            with_node_class(w);
            if (has_early_object)
                write_text(w, "early");
            hprof_begin_heap(w);
            hprof_writer *worker = hprof_worker(w);
            write_list(worker, LONG_LIST);
            close_ok(worker);
        }
        assert_int_equal(pass_count, 1 + has_early_object);
        dump *d = output_fixture_close_and_read(&output, w);
        assert_has_list(d, LONG_LIST);
        dump_free(d);
    }
}

static void finished_loop_stays_finished(void **state) {
    for (output_kind kind = OUTPUT_TO_CALLBACK; kind <= OUTPUT_TO_MEMORY; kind++) {
        output_fixture output = {.kind = kind};
        hprof_writer *w = output_fixture_open(&output, options_for(state));
        sample_vm_run_passes(w, &small_vm);
        assert_false(hprof_start_pass(w));
        assert_false(hprof_start_pass(w));
        dump_free(output_fixture_close_and_read(&output, w));
    }
}

static void failure_in_either_pass_ends_the_loop_and_truncates_the_stream(void **state) {
    for (unsigned failing_pass = 1; failing_pass <= 2; failing_pass++) {
        output_fixture output = {};
        hprof_writer *w = output_fixture_open(&output, options_for(state));
        unsigned pass_count = 0;
        while (hprof_start_pass(w)) {
            sample_vm_walk(w, &large_vm);
            if (++pass_count == failing_pass)
                hprof_abort(w);
        }
        assert_int_equal(pass_count, failing_pass);
        output_fixture_collect(&output, assert_fails(w, HPROF_ABORTED, "hprof_abort"));
        output_fixture_expect_unreadable(&output, false);
        output_fixture_free(&output);
    }
}

/* ---- Streaming ----------------------------------------------------------------------------- */

static void two_passes_open_no_file(void **state) {
    output_fixture output = {};
    const rlim_t descriptor_limit = set_resource_limit(RLIMIT_NOFILE, 0);
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    sample_vm_run_passes(w, &large_vm);
    const hprof_result result = hprof_close(w);
    set_resource_limit(RLIMIT_NOFILE, descriptor_limit);
    assert_string_equal(result.message, "");
    assert_true(result.size > 2 * MIB);
    output_fixture_collect(&output, result);
    output_fixture_free(&output);
}

static void write_padding_node(hprof_writer *w, size_t index) {
    hprof_begin_node(w, node_id(index), "Page", 0);
    hprof_add_elements(w, nullptr, 100);
    hprof_end(w);
}

static void objects_arrive_all_through_the_second_pass_and_not_in_the_first(void **state) {
    uint64_t received_size = 0;
    const hprof_options options = options_for(state);
    hprof_writer *w = hprof_open_callback(discard_write, &received_size, &options);
    for (unsigned pass = 1; hprof_start_pass(w); pass++) {
        for (size_t i = 0; i < 30'000; i++) {
            write_padding_node(w, i);
            if (pass == 1)
                assert_in_range(received_size, 0, 16 * KIB);
            else
                assert_in_range(hprof_size(w) - received_size, 0, MIB + 8 * KIB);
        }
        assert_true(hprof_size(w) > 10 * MIB);
    }
    const uint64_t size = close_ok(w).size;
    assert_int_equal(size, received_size);
}

static void flush_passes_objects_only_in_the_second_pass(void **state) {
    output_fixture output = {};
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    for (unsigned pass = 1; hprof_start_pass(w); pass++) {
        with_list(w, SHORT_LIST, SPOOLED);
        hprof_flush(w);
        dump *d = dump_parse(output.host.output.data, output.host.output.size);
        assert_string_equal(d->error, "");
        assert_int_equal(d->object_count, pass == 1 ? 0 : SHORT_LIST);
        dump_free(d);
    }
    dump_free(output_fixture_close_and_read(&output, w));
}

static void two_passes_take_the_memory_of_one(void **state) {
    const sample_vm vm = {.row_count = 4 * MANY_ROWS, .follows = true};
    hprof_options options = options_for(state);
    options.follow = true;
    hprof_writer *w = hprof_open_callback(discard_write, nullptr, &options);
    sample_vm_walk(w, &vm);
    const size_t one_pass_peak = close_ok(w).peak_memory;
    w = hprof_open_callback(discard_write, nullptr, &options);
    sample_vm_run_passes(w, &vm);
    assert_in_range(close_ok(w).peak_memory, MIB, one_pass_peak + 64 * KIB);
}

/* ---- The expected size --------------------------------------------------------------------- */

static void walk_nodes(hprof_writer *w) { sample_vm_walk(w, &large_vm); }

static void walk_structs(hprof_writer *w) { with_list(w, LONG_LIST, SPOOLED); }

static void walk_one_large_array(hprof_writer *w) {
    hprof_root(w, hprof_array(w, HPROF_NEW, HPROF_INT64, nullptr, MIB));
}

static void walk_many_classes(hprof_writer *w) { declare_numbered_classes(w, 5000); }

static void expected_size_is_known_in_the_second_pass_to_within_1_percent(void **state) {
    void (*const walkers[])(hprof_writer *) = {walk_nodes, walk_structs, walk_one_large_array,
                                               walk_many_classes};
    const hprof_options options = options_for(state);
    for (size_t i = 0; i < COUNT_OF(walkers); i++) {
        hprof_writer *w = hprof_open_callback(discard_write, nullptr, &options);
        assert_int_equal(hprof_expected_size(w), 0);
        assert_true(hprof_start_pass(w));
        walkers[i](w);
        assert_int_equal(hprof_expected_size(w), 0);

        assert_true(hprof_start_pass(w));
        const uint64_t expected_size = hprof_expected_size(w);
        assert_true(hprof_size(w) < expected_size);
        walkers[i](w);
        assert_int_equal(hprof_expected_size(w), expected_size);
        assert_false(hprof_start_pass(w));
        const uint64_t size = close_ok(w).size;
        assert_in_range(expected_size, size - size / 100, size + size / 100);
    }
}

static void single_pass_has_no_expected_size(void **state) {
    hprof_writer *w = open_memory(state);
    while (hprof_start_pass(w)) {
        sample_vm_walk(w, &small_vm);
        assert_int_equal(hprof_expected_size(w), 0);
    }
    dump_free(close_and_read(w));
}

/* ---- What each pass sees ------------------------------------------------------------------- */

static void classes_threads_traces_and_names_keep_their_ids(void **state) {
    const hprof_frame frame = {.method = "run"};
    uint64_t results[2][6];
    output_fixture output = {};
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    for (size_t pass = 0; pass < 2; pass++) {
        assert_true(hprof_start_pass(w));
        write_text(w, "an object");
        results[pass][0] = DECLARE(w, .name = "vm.Twin");
        results[pass][1] = DECLARE(w, .name = "vm.Twin", FIELDS(FIELD("x", HPROF_INT8)));
        results[pass][2] = THREAD(w, .name = "pool");
        results[pass][3] = THREAD(w, .name = "pool");
        results[pass][4] = hprof_trace(w, (hprof_serial)results[pass][3], &frame, 1);
        results[pass][5] = hprof_name(w, "a name");
    }
    assert_false(hprof_start_pass(w));
    assert_memory_equal(results[0], results[1], sizeof results[0]);
    dump *d = output_fixture_close_and_read(&output, w);
    assert_int_equal(d->thread_count, 2);
    assert_int_equal(class_with_id(d, results[1][1])->field_count, 1);
    dump_free(d);
}

static void has_class_has_object_and_next_start_afresh(void **state) {
    hprof_options options = options_for(state);
    options.follow = true;
    output_fixture output = {};
    hprof_writer *w = output_fixture_open(&output, options);
    while (hprof_start_pass(w)) {
        assert_false(hprof_has_class(w, NODE_CLASS));
        assert_false(hprof_has_object(w, NODE_CLASS));
        assert_false(hprof_has_object(w, node_id(0)));
        assert_int_equal(hprof_next(w), 0);
        hprof_root(with_node_class(w), node_id(0));
        assert_int_equal(hprof_next(w), node_id(0));
        define_array(w, node_id(0));
        assert_true(hprof_has_class(w, NODE_CLASS));
        assert_true(hprof_has_object(w, node_id(0)));
    }
    dump_free(output_fixture_close_and_read(&output, w));
}

static void declarations_and_generated_ids_before_the_loop_hold_for_both_passes(void **state) {
    for (int follows = 0; follows <= 1; follows++) {
        hprof_options options = options_for(state);
        options.follow = follows;
        output_fixture output = {};
        hprof_writer *w = with_node_class(output_fixture_open(&output, options));
        const hprof_id text = hprof_new_id(w), fiber = hprof_new_id(w);
        const hprof_id globals =
            DECLARE(w, .name = "vm.Globals",
                    STATICS({"text", hprof_ref(text)}, {"head", hprof_ref(node_id(0))}));
        const hprof_serial thread = THREAD(w, .name = "main", .object = fiber);
        while (hprof_start_pass(w)) {
            assert_true(hprof_has_class(w, globals));
            if (follows)
                assert_int_equal(hprof_next(w), node_id(0));
            hprof_string(w, text, "held", 4);
            hprof_instance(w, fiber, NODE_CLASS, &(node){0, 7});
            hprof_instance(w, node_id(0), NODE_CLASS, &(node){});
            hprof_root_as(w, text, HPROF_ROOT_NATIVE_STACK, thread, -1);
        }
        dump *d = output_fixture_close_and_read(&output, w);
        assert_text(d, static_of(d, globals, "text"), "held");
        assert_int_equal(field_of(d, thread_with_serial(d, thread)->id, "target"), fiber);
        assert_int_equal(root_of(d, text)->thread, thread);
        dump_free(d);
    }
}

static void every_call_works_in_both_passes(void **state) {
    hprof_options options = options_for(state);
    options.follow = true;
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        for (int is_generated = 0; is_generated <= !id_references[i].is_32_bit; is_generated++) {
            output_fixture output = {};
            hprof_writer *w = output_fixture_open(&output, options);
            hprof_id id = 0x7008;
            while (hprof_start_pass(w)) {
                hprof_root(with_node_class(w), write_text(w, "root"));
                if (is_generated)
                    id = hprof_new_id(w);
                id_references[i].write(w, id);
                assert_int_equal(hprof_next(w), is_generated ? 0 : id);
                const id_definition *definition = &id_definitions[i % ID_DEFINITION_COUNT];
                /* A class keeps its id in both passes, so hprof_new_id cannot supply it. */
                (definition->kind == DEFINES_CLASS ? define_array : definition->write)(w, id);
            }
            dump *d = output_fixture_close_and_read(&output, w);
            assert_true(dump_has_id(d, id));
            dump_free(d);
        }
    }
}

static void android_heaps_and_raw_records_are_written_once(void **state) {
    output_fixture output = {};
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    while (hprof_start_pass(w)) {
        define_array(w, 0x1000);
        hprof_set_heap(w, HPROF_HEAP_ZYGOTE);
        with_list(w, SHORT_LIST, SPOOLED);
        hprof_end(with_open_scope(w, OPEN_RECORD));
    }
    dump *d = output_fixture_close_and_read(&output, w);
    assert_int_equal(object_with_id(d, 0x1000)->heap, HPROF_HEAP_DEFAULT);
    assert_int_equal(object_with_id(d, node_id(0))->heap, HPROF_HEAP_ZYGOTE);
    assert_int_equal(class_with_id(d, NODE_CLASS)->heap, HPROF_HEAP_ZYGOTE);
    size_t record_count = 0;
    for (size_t i = 0; i < d->record_count; i++)
        record_count += d->records[i].tag == TAG_CPU_SAMPLES;
    assert_int_equal(record_count, 1);
    dump_free(d);
}

/* ---- Misuse -------------------------------------------------------------------------------- */

static hprof_writer *open_discarding(void **state) {
    const hprof_options options = options_for(state);
    return hprof_open_callback(discard_write, nullptr, &options);
}

static void close_is_rejected_while_a_second_pass_is_due(void **state) {
    hprof_writer *w = open_discarding(state);
    assert_true(hprof_start_pass(w));
    sample_vm_walk(w, &small_vm);
    assert_rejected_by(w, "hprof_close", 0, "first pass", "hprof_start_pass");
}

static void object_or_root_before_the_loop_is_rejected(void **state) {
    id_use_fn *const early_calls[] = {define_array, hprof_root};
    for (size_t i = 0; i < 2 * COUNT_OF(early_calls); i++) {
        hprof_writer *w = i % 2 ? open_memory(state) : open_discarding(state);
        early_calls[i / 2](w, 0x1000);
        assert_false(hprof_start_pass(w));
        assert_rejected_by(w, "hprof_start_pass", 0, "loop");
    }
}

static void pass_cannot_start_while_a_node_or_a_worker_is_open(void **state) {
    hprof_writer *w = open_discarding(state);
    assert_true(hprof_start_pass(w));
    hprof_begin_node(w, 0x1000, "Row", 0);
    assert_false(hprof_start_pass(w));
    assert_rejected_by(w, "hprof_start_pass", 0x1000, "Row", "0x1000", "open", "hprof_end");

    for (int is_on_worker = 0; is_on_worker <= 1; is_on_worker++) {
        output_fixture output = {};
        w = output_fixture_open(&output, options_for(state));
        assert_true(hprof_start_pass(w));
        hprof_begin_heap(w);
        hprof_writer *worker = hprof_worker(w);
        assert_false(hprof_start_pass(is_on_worker ? worker : w));
        assert_rejected_by(worker, "hprof_start_pass", 0, "worker");
        output_fixture_collect(&output, assert_rejected(w, "hprof_start_pass", "worker"));
        output_fixture_free(&output);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(stream_takes_two_passes_at_any_size_and_other_outputs_one),
        in_each_layout(walker_that_writes_nothing_also_takes_two_passes),
        cmocka_unit_test(begin_heap_before_the_first_object_needs_one_pass),
        in_each_layout(begin_heap_after_an_object_is_repeated_in_the_second_pass),
        in_each_layout(workers_run_in_each_pass),
        cmocka_unit_test(finished_loop_stays_finished),
        cmocka_unit_test(failure_in_either_pass_ends_the_loop_and_truncates_the_stream),
        cmocka_unit_test(two_passes_open_no_file),
        in_each_layout(objects_arrive_all_through_the_second_pass_and_not_in_the_first),
        cmocka_unit_test(flush_passes_objects_only_in_the_second_pass),
        cmocka_unit_test(two_passes_take_the_memory_of_one),
        in_each_layout(expected_size_is_known_in_the_second_pass_to_within_1_percent),
        cmocka_unit_test(single_pass_has_no_expected_size),
        in_each_layout(classes_threads_traces_and_names_keep_their_ids),
        in_each_layout(has_class_has_object_and_next_start_afresh),
        in_each_layout(declarations_and_generated_ids_before_the_loop_hold_for_both_passes),
        in_each_layout(every_call_works_in_both_passes),
        in_layout(android_heaps_and_raw_records_are_written_once, android_4),
        cmocka_unit_test(close_is_rejected_while_a_second_pass_is_due),
        cmocka_unit_test(object_or_root_before_the_loop_is_rejected),
        cmocka_unit_test(pass_cannot_start_while_a_node_or_a_worker_is_open),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
