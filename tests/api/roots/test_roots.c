/* Every kind of root. */
#include "support/samples.h"

static const struct {
    hprof_root_kind kind;
    uint8_t standard_tag, android_tag;
    bool has_thread, has_frame;
} kinds[] = {
    {HPROF_ROOT_JNI_GLOBAL, SUB_ROOT_JNI_GLOBAL, SUB_ROOT_JNI_GLOBAL, false, false},
    {HPROF_ROOT_JNI_LOCAL, SUB_ROOT_JNI_LOCAL, SUB_ROOT_JNI_LOCAL, true, true},
    {HPROF_ROOT_JAVA_FRAME, SUB_ROOT_JAVA_FRAME, SUB_ROOT_JAVA_FRAME, true, true},
    {HPROF_ROOT_NATIVE_STACK, SUB_ROOT_NATIVE_STACK, SUB_ROOT_NATIVE_STACK, true, false},
    {HPROF_ROOT_STICKY_CLASS, SUB_ROOT_STICKY_CLASS, SUB_ROOT_STICKY_CLASS, false, false},
    {HPROF_ROOT_THREAD_BLOCK, SUB_ROOT_THREAD_BLOCK, SUB_ROOT_THREAD_BLOCK, true, false},
    {HPROF_ROOT_MONITOR_USED, SUB_ROOT_MONITOR_USED, SUB_ROOT_MONITOR_USED, false, false},
    {HPROF_ROOT_INTERNED_STRING, SUB_ROOT_JNI_GLOBAL, SUB_ROOT_INTERNED_STRING, false, false},
    {HPROF_ROOT_FINALIZING, SUB_ROOT_JNI_GLOBAL, SUB_ROOT_FINALIZING, false, false},
    {HPROF_ROOT_DEBUGGER, SUB_ROOT_JNI_GLOBAL, SUB_ROOT_DEBUGGER, false, false},
    {HPROF_ROOT_REFERENCE_CLEANUP, SUB_ROOT_JNI_GLOBAL, SUB_ROOT_VM_INTERNAL, false, false},
    {HPROF_ROOT_VM_INTERNAL, SUB_ROOT_JNI_GLOBAL, SUB_ROOT_VM_INTERNAL, false, false},
    {HPROF_ROOT_JNI_MONITOR, SUB_ROOT_MONITOR_USED, SUB_ROOT_MONITOR_USED, false, false},
    {HPROF_ROOT_UNKNOWN, SUB_ROOT_UNKNOWN, SUB_ROOT_UNKNOWN, false, false},
};

static dump *root_each_kind(hprof_writer *w, hprof_serial thread, int32_t frame) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        hprof_root_as(w, node_id(i), kinds[i].kind, thread, frame);
        hprof_array(w, node_id(i), HPROF_INT8, NULL, 1);
    }
    return close_and_read(w);
}

static uint8_t tag_of_kind(const dump *d, size_t i) {
    return d->version == 3 ? kinds[i].android_tag : kinds[i].standard_tag;
}

static void each_kind_has_its_tag_thread_and_frame(void **state) {
    const hprof_frame frames[] = {{.method = "inner"}, {.method = "outer"}};
    for (int32_t frame = -1; frame <= 1; frame++) {
        hprof_writer *w = open_memory(state);
        const hprof_serial thread = THREAD(w, .frames = frames, .frame_count = 2);
        dump *d = root_each_kind(w, thread, frame);
        for (size_t i = 0; i < COUNT_OF(kinds); i++) {
            const dump_root *root = root_of(d, node_id(i));
            assert_int_equal(root->kind, tag_of_kind(d, i));
            assert_int_equal(root->thread, kinds[i].has_thread ? thread : 0);
            assert_int_equal(root->frame, kinds[i].has_frame ? frame : 0);
        }
        dump_free(d);
    }
}

static void kind_without_its_thread_is_a_global_root(void **state) {
    dump *d = root_each_kind(open_memory(state), 0, -1);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        assert_int_equal(root_of(d, node_id(i))->kind,
                         kinds[i].has_thread ? SUB_ROOT_JNI_GLOBAL : tag_of_kind(d, i));
    dump_free(d);
}

static void unknown_thread_is_rejected_for_each_kind_that_has_one(void **state) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!kinds[i].has_thread)
            continue;
        hprof_writer *w = open_memory(state);
        hprof_root_as(w, 0x1000, kinds[i].kind, 77, -1);
        assert_rejected(w, "hprof_root_as: ", "thread 77", "from hprof_thread");
    }
}

static void frame_that_the_thread_does_not_have_is_rejected(void **state) {
    const hprof_frame frames[] = {{.method = "a"}, {.method = "b"}, {.method = "c"}};
    const struct {
        size_t depth;
        int32_t frame;
    } cases[] = {{1, -2}, {1, INT32_MIN}, {1, 1}, {1, 99}, {0, 0}, {2, 2}, {2, INT32_MAX}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (size_t c = 0; kinds[i].has_frame && c < COUNT_OF(cases); c++) {
            hprof_writer *w = open_memory(state);
            THREAD(w, .frames = frames, .frame_count = 3);
            const hprof_serial thread = THREAD(w, .frames = frames, .frame_count = cases[c].depth);
            hprof_root_as(w, write_text(w, "local"), kinds[i].kind, thread, cases[c].frame);
            char frame[32], frame_count[32];
            snprintf(frame, sizeof frame, "frame %d ", (int)cases[c].frame);
            snprintf(frame_count, sizeof frame_count, "frame_count %zu", cases[c].depth);
            assert_rejected(w, "hprof_root_as: ", frame, frame_count, "-1");
        }
    }
}

static void frame_is_ignored_by_a_kind_that_has_none(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial thread = THREAD(w, .name = "no frames");
    const hprof_id id = write_text(w, "held");
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        hprof_root_as(w, id, kinds[i].kind, kinds[i].has_frame ? 0 : thread, 99);
    dump *d = close_and_read(w);
    assert_int_equal(d->root_count, d->class_count + 1 + COUNT_OF(kinds));
    dump_free(d);
}

static void null_root_is_skipped(void **state) {
    hprof_writer *w = with_list(open_memory(state), SHORT_LIST, SPOOLED);
    hprof_root(w, 0);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        hprof_root_as(w, 0, kinds[i].kind, 0, -1);
    hprof_result result = close_ok(w);
    assert_list_bytes(result.data, result.size, SHORT_LIST, SPOOLED);
    free(result.data);
}

static void repeated_root_changes_no_object_and_passes_check(void **state) {
    hprof_options options = options_for(state);
    options.check = true;
    hprof_writer *w = with_list(hprof_open_memory(&options), SHORT_LIST, STREAMED);
    for (size_t i = 0; i < 1000; i++)
        hprof_root_as(w, node_id(0), kinds[i % COUNT_OF(kinds)].kind, 0, -1);
    dump *d = close_and_read(w);
    assert_int_equal(d->object_count, SHORT_LIST);
    assert_has_list(d, SHORT_LIST);
    for (size_t i = 0; i < d->root_count; i++)
        assert_true(d->roots[i].id == node_id(0) || dump_find_class(d, d->roots[i].id));
    dump_free(d);
}

static void invalid_root_is_rejected(void **state) {
    REJECTS(hprof_root_as(w, 0x1000, (hprof_root_kind)8, 0, -1), "hprof_root_as", 0x1000, "kind 8",
            "hprof_root_kind");
    REJECTS(hprof_root_as(w, 0x1000, (hprof_root_kind)0, 0, -1), "hprof_root_as", 0x1000, "kind 0");
    REJECTS(hprof_root_as(w, 0x1000, HPROF_ROOT_JNI_MONITOR, 77, -1), "hprof_root_as", 0,
            "thread 77");
    REJECTS(hprof_root(w, HPROF_NEW), "hprof_root", 0, "HPROF_NEW");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(each_kind_has_its_tag_thread_and_frame),
        in_each_layout(kind_without_its_thread_is_a_global_root),
        cmocka_unit_test(unknown_thread_is_rejected_for_each_kind_that_has_one),
        cmocka_unit_test(null_root_is_skipped),
        in_each_layout(repeated_root_changes_no_object_and_passes_check),
        cmocka_unit_test(frame_that_the_thread_does_not_have_is_rejected),
        cmocka_unit_test(frame_is_ignored_by_a_kind_that_has_none),
        in_each_layout(invalid_root_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
