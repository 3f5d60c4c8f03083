/* How errors behave, whatever their cause: every call is tried in each state that rejects it. */
#include "support/id_uses.h"

static const hprof_frame frame = {.method = "f"};

/* The calls below this index need nothing to be open, and those below the second need no `raw`. */
constexpr int TOP_LEVEL_CALL_COUNT = 18;
constexpr int TYPED_CALL_COUNT = 22;
constexpr int CALL_COUNT = 51;

static const char *last_call_name;

#define CALL(function, ...) (last_call_name = #function, function(__VA_ARGS__))

/* Makes one call, and returns its result or 0. */
static uint64_t make_call(hprof_writer *w, int index) {
    switch (index) {
    case 0: return CALL(hprof_class, w, &(hprof_class_info){.name = "vm.Other"});
    case 1: return CALL(hprof_thread, w, &(hprof_thread_info){.name = "main"});
    case 2: return CALL(hprof_trace, w, 0, &frame, 1);
    case 3: return CALL(hprof_instance, w, 0x1000, NODE_CLASS, &(node){});
    case 4: return CALL(hprof_object, w, 0x1000, "vm.Node", nullptr, 0);
    case 5: return CALL(hprof_string, w, 0x1000, "text", 4);
    case 6: return CALL(hprof_text, w, 0x1000, HPROF_LATIN1, "text", 4, 100);
    case 7: return CALL(hprof_array, w, 0x1000, HPROF_INT8, nullptr, 1);
    case 8: return CALL(hprof_ref_array, w, 0x1000, 0, HPROF_REF, nullptr, 1);
    case 9: return CALL(hprof_block, w, 0x1000, 0, 64, nullptr, 0);
    case 10: return CALL(hprof_begin_instance, w, 0x1000, NODE_CLASS);
    case 11: return CALL(hprof_begin_array, w, 0x1000, HPROF_INT8, 1);
    case 12: return CALL(hprof_begin_ref_array, w, 0x1000, 0, HPROF_REF, 1);
    case 13: return CALL(hprof_begin_node, w, 0x1000, "Row", 0);
    case 14: CALL(hprof_root, w, 0x1000); break;
    case 15: CALL(hprof_root_as, w, 0x1000, HPROF_ROOT_MONITOR_USED, 0, -1); break;
    case 16: CALL(hprof_begin_heap, w); break;
    case 17: CALL(hprof_begin_subrecord, w, HPROF_TAG_ROOT_UNKNOWN); break;

    case 18: return CALL(hprof_new_id, w);
    case 19: return CALL(hprof_find_class, w, "vm.Node");
    case 20: CALL(hprof_set_heap, w, HPROF_HEAP_APP); break;
    case 21: CALL(hprof_set_trace, w, 0); break;

    case 22: return hprof_ok(w);
    case 23: return hprof_has_class(w, NODE_CLASS);
    case 24: return hprof_has_object(w, node_id(0));
    case 25: return hprof_name(w, "vm/Node");
    case 26: return hprof_offset(w);
    case 27: return hprof_next(w);
    case 28: return hprof_start_pass(w);
    case 29: return hprof_expected_size(w);
    case 30: hprof_add(w, hprof_int8(1)); break;
    case 31: hprof_add_named(w, "key", hprof_int8(1)); break;
    case 32: hprof_add_entry(w, "key", 3, hprof_int8(1)); break;
    case 33: hprof_add_size(w, 8); break;
    case 34: hprof_add_elements(w, nullptr, 1); break;
    case 35: hprof_end(w); break;
    case 36: hprof_flush(w); break;
    case 37: hprof_abort(w); break;
    case 38: hprof_begin_record(w, HPROF_TAG_END_THREAD, 0); break;
    case 39: hprof_put_u1(w, 1); break;
    case 40: hprof_put_u2(w, 1); break;
    case 41: hprof_put_u4(w, 1); break;
    case 42: hprof_put_u8(w, 1); break;
    case 43: hprof_put_id(w, 1); break;
    case 44: hprof_put_u1_list(w, nullptr, 1); break;
    case 45: hprof_put_u2_list(w, nullptr, 1); break;
    case 46: hprof_put_u4_list(w, nullptr, 1); break;
    case 47: hprof_put_u8_list(w, nullptr, 1); break;
    case 48: hprof_put_id_list(w, nullptr, 1); break;
    case 49: hprof_patch_u4(w, 0, 1); break;
    default: return hprof_close(hprof_worker(w)).status == HPROF_OK;
    }
    return 0;
}

static void assert_every_call_returns_0(hprof_writer *w) {
    for (int index = 0; index < CALL_COUNT; index++)
        assert_int_equal(make_call(w, index), 0);
}

static void first_error_is_kept_and_later_calls_do_nothing([[maybe_unused]] void **state) {
    for (open_kind kind = 0; kind <= OPEN_KIND_COUNT; kind++) {
        capture output = {};
        hprof_writer *w = hprof_open_callback(capture_write, &output, nullptr);
        write_text(with_list(w, SHORT_LIST, SPOOLED), "text");
        if (kind < OPEN_KIND_COUNT)
            with_open_scope(w, kind);
        assert_true(hprof_ok(w));
        hprof_set_trace(w, 99);
        const size_t call_count = output.calls;
        const uint64_t size = hprof_size(w);
        hprof_put_u4(w, 1);
        assert_int_equal(hprof_size(w), size);
        assert_every_call_returns_0(w);
        assert_int_equal(output.calls, call_count);
        assert_rejected(w, "hprof_set_trace: ", "99");
        free(output.data);
    }
}

static void writer_that_failed_in_opening_takes_every_call(void **state) {
    (void)state;
    hprof_writer *w = hprof_open_memory(&(hprof_options){.id_size = 5});
    assert_non_null(w);
    assert_every_call_returns_0(w);
    assert_int_equal(hprof_size(w), 0);
    assert_rejected(w, "hprof_open_memory: ", "id_size", "5");
}

static void null_writer_is_one_that_ran_out_of_memory(void **state) {
    (void)state;
    assert_every_call_returns_0(NULL);
    assert_int_equal(hprof_size(NULL), 0);
    assert_fails(NULL, HPROF_NO_MEMORY, "out of memory for the writer", "arena");
}

static void failing_allocator_gives_no_memory_and_no_leak(void **state) {
    (void)state;
    for (int at_once = 0; at_once <= 1; at_once++) {
        counting_allocator allocator = {.fail_at = at_once, .keep_failing = true};
        hprof_writer *w = hprof_open_memory(
            &(hprof_options){.reallocate = counting_reallocate, .context = &allocator});
        assert_int_equal(w == NULL, at_once);
        allocator.fail_at = allocator.requests + 1;
        assert_fails(with_list(w, LONG_LIST, SPOOLED), HPROF_NO_MEMORY, "out of memory", "arena");
        assert_int_equal(allocator.live_blocks, 0);
    }
}

static const char *const scope_names[] = {"vm.Node", "array", "record", "record"};

static hprof_writer *open_with_scope(void **state, open_kind kind) {
    return with_open_scope(open_with_objects(state, WITH_FOLLOW), kind);
}

static void assert_rejected_as_open(hprof_writer *w, const char *call, open_kind kind) {
    const bool is_object = kind == OPEN_INSTANCE || kind == OPEN_ARRAY;
    assert_rejected_by(w, call, is_object ? OPEN_OBJECT_ID : 0, scope_names[kind],
                       is_object ? "0x9000" : "", "open", "hprof_end");
}

static void nothing_begins_while_an_object_or_a_record_is_open(void **state) {
    for (open_kind kind = 0; kind < OPEN_KIND_COUNT; kind++) {
        for (int index = 0; index < TOP_LEVEL_CALL_COUNT; index++) {
            hprof_writer *w = open_with_scope(state, kind);
            assert_int_equal(make_call(w, index), 0);
            assert_false(hprof_ok(w));
            assert_rejected_as_open(w, last_call_name, kind);
        }
        hprof_writer *w = open_with_scope(state, kind);
        assert_int_equal(hprof_name(w, "name"), 0);
        assert_rejected_as_open(w, "hprof_name", kind);

        w = open_with_scope(state, kind);
        hprof_begin_record(w, HPROF_TAG_END_THREAD, 0);
        assert_rejected_as_open(w, "hprof_begin_record", kind);

        w = open_with_scope(state, kind);
        assert_int_equal(hprof_next(w), 0);
        assert_rejected_as_open(w, "hprof_next", kind);

        w = open_with_scope(state, kind);
        assert_false(hprof_start_pass(w));
        assert_rejected_as_open(w, "hprof_start_pass", kind);

        assert_rejected_as_open(open_with_scope(state, kind), "hprof_close", kind);
    }
}

static void call_that_needs_an_open_scope_is_rejected_without_it(void **state) {
    const hprof_value one = hprof_int8(1);
    REJECTS(hprof_end(w), "hprof_end", 0, "open");
    REJECTS(hprof_add(w, one), "hprof_add", 0, "open", "instance");
    REJECTS(hprof_add_elements(w, nullptr, 1), "hprof_add_elements", 0, "open", "array");
    REJECTS(hprof_add(with_open_scope(w, OPEN_SUBRECORD), one), "hprof_add", 0, "record");
    REJECTS(hprof_add_elements(with_open_scope(w, OPEN_INSTANCE), nullptr, 1), "hprof_add_elements",
            OPEN_OBJECT_ID, "instance");
}

/* A node is open, so the cause is the scope inside it, and the fix is to end that. */
static void node_call_inside_another_scope_names_that_scope(void **state) {
    const hprof_value one = hprof_int8(1);
    for (open_kind kind = OPEN_INSTANCE; kind <= OPEN_SUBRECORD; kind++) {
        for (int index = 0; index < 3; index++) {
            hprof_writer *w = open_with_objects(state, UNCHECKED);
            hprof_begin_node(w, 0x1000, "Row", 0);
            with_open_scope(w, kind);
            if (index == 0)
                CALL(hprof_add_named, w, "key", one);
            else if (index == 1)
                CALL(hprof_add_entry, w, "key", 3, one);
            else
                CALL(hprof_add_size, w, 8);
            assert_rejected_as_open(w, last_call_name, kind);
        }
    }
}

static void raw_dump_rejects_every_typed_call([[maybe_unused]] void **state) {
    for (int index = 0; index < TYPED_CALL_COUNT; index++) {
        hprof_writer *w = hprof_open_memory(&(hprof_options){.raw = true});
        assert_int_equal(make_call(w, index), 0);
        assert_rejected_by(w, last_call_name, 0, "raw");
    }
}

static void long_names_are_truncated_so_that_the_message_is_whole_and_utf8(void **state) {
    char name[3 * 200 + 4];
    for (size_t extra = 0; extra < 3; extra++) {
        for (size_t i = 0; i < 200; i++)
            memcpy(name + 3 * i, "\xE8\xAA\x9E", 4);
        memcpy(name + 3 * 200, &"xyz"[extra], 4 - extra);
        hprof_writer *w = open_memory(state);
        hprof_object(w, HPROF_NEW, name, HPROF_VALUES({name, hprof_int8(1)}));
        hprof_object(w, HPROF_NEW, name, HPROF_VALUES({name, hprof_float64(1)}));
        hprof_result result = assert_rejected(w, "...\xE8\xAA\x9E", "HPROF_INT8", "HPROF_FLOAT64");
        assert_true(dump_is_utf8(result.message, strlen(result.message)));
    }
}

static void invalid_names_give_a_whole_message_too(void **state) {
    char name[200] = "";
    memset(name, 0xFF, sizeof name - 1);
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = name, FIELDS({name, HPROF_INT8, 0, 2}));
    hprof_result result = assert_rejected(w, "\xEF\xBF\xBD", "size 2", "HPROF_INT8");
    assert_true(dump_is_utf8(result.message, strlen(result.message)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_error_is_kept_and_later_calls_do_nothing),
        cmocka_unit_test(writer_that_failed_in_opening_takes_every_call),
        cmocka_unit_test(null_writer_is_one_that_ran_out_of_memory),
        cmocka_unit_test(failing_allocator_gives_no_memory_and_no_leak),
        cmocka_unit_test(nothing_begins_while_an_object_or_a_record_is_open),
        cmocka_unit_test(call_that_needs_an_open_scope_is_rejected_without_it),
        cmocka_unit_test(node_call_inside_another_scope_names_that_scope),
        cmocka_unit_test(raw_dump_rejects_every_typed_call),
        cmocka_unit_test(long_names_are_truncated_so_that_the_message_is_whole_and_utf8),
        cmocka_unit_test(invalid_names_give_a_whole_message_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
