/* Threads, their stacks, and the traces where objects were allocated. */
#include "support/samples.h"

static const hprof_frame stack[] = {
    {"parse", "(I)V", "parser.lua", "vm.Node", 42},
    {.method = "main"},
};

static void thread_has_a_rooted_object_and_its_stack(void **state) {
    hprof_writer *w = with_node_class(open_memory(state));
    const hprof_serial serial = THREAD(w, .name = "worker", .frames = stack, .frame_count = 2);

    dump *d = close_and_read(w);
    const dump_root *thread = thread_with_serial(d, serial);
    assert_int_equal(object_with_id(d, thread->id)->class_id,
                     class_named(d, "java.lang.Thread")->id);
    assert_text(d, field_of(d, thread->id, "name"), "worker");
    assert_int_equal(trace_with_serial(d, thread->trace)->thread, serial);
    assert_int_equal(trace_with_serial(d, thread->trace)->frame_count, 2);

    const dump_frame *top = frame_of(d, thread->trace, 0), *bare = frame_of(d, thread->trace, 1);
    assert_string_equal(top->method, "parse");
    assert_string_equal(top->signature, "(I)V");
    assert_string_equal(top->file, "parser.lua");
    assert_string_equal(top->class_name, "vm.Node");
    assert_int_equal(top->line, 42);
    assert_string_equal(bare->method, "main");
    assert_string_equal(bare->signature, "");
    assert_string_equal(bare->file, "");
    assert_string_equal(bare->class_name, "(no class)");
    dump_free(d);
}

static void threads_need_no_name_or_stack_and_stay_distinct(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial serials[] = {THREAD(w, .name = NULL), THREAD(w, .object = HPROF_NEW)};
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT_OF(serials); i++) {
        const dump_root *thread = thread_with_serial(d, serials[i]);
        assert_text(d, field_of(d, thread->id, "name"), "");
        assert_int_equal(field_of(d, thread->id, "tid"), i + 1);
        assert_int_equal(trace_with_serial(d, thread->trace)->frame_count, 0);
    }
    dump_free(d);
}

static void frame_names_a_class_that_is_declared_later_or_never(void **state) {
    const hprof_frame frames[] = {{.method = "a", .class_name = "vm/Node"},
                                  {.method = "b", .class_name = "json.decoder"},
                                  {.method = "c", .class_name = "json/decoder"},
                                  {.method = "d", .class_name = "java.lang.Thread"}};
    hprof_writer *w = open_memory(state);
    const hprof_serial trace = hprof_trace(w, 0, frames, COUNT_OF(frames));
    assert_int_equal(hprof_find_class(w, "json.decoder"), 0);
    hprof_flush(w);

    dump *d = close_and_read(with_node_class(w));
    assert_int_equal(dump_find_load_serial(d, frame_of(d, trace, 0)->class_serial)->id, NODE_CLASS);
    assert_string_equal(frame_of(d, trace, 1)->class_name, "json.decoder");
    assert_int_equal(frame_of(d, trace, 2)->class_serial, frame_of(d, trace, 1)->class_serial);
    assert_int_equal(d->load_count, d->class_count);
    dump_free(d);
}

/* A raw record may name the frames, so it settles their classes before any built-in is
 * made. */
static dump *dump_with_frame_in(void **state, const char *class_name, bool settled_early) {
    hprof_writer *w = open_memory(state);
    const hprof_frame frames[] = {{.method = "a", .class_name = class_name},
                                  {.method = "b", .class_name = class_name}};
    hprof_trace(w, 0, frames, COUNT_OF(frames));
    if (settled_early) {
        hprof_begin_record(w, HPROF_TAG_CPU_SAMPLES, 0);
        hprof_put_u4_list(w, NULL, 2);
        hprof_end(w);
    }
    return close_and_read(w);
}

static const dump_class *class_of_frames(const dump *d) {
    assert_int_equal(d->frames[0].class_serial, d->frames[1].class_serial);
    return dump_find_class(d, dump_find_load_serial(d, d->frames[0].class_serial)->id);
}

static void undeclared_frame_class_is_made_empty(void **state) {
    static const char *const names[] = {
        "java.util.HashMap", "java/io/File", "sun.misc.Unsafe", "android.app.Activity", "main",
        "json.decoder",      "vm.Row[]",     "java.util.Map[]"};
    for (size_t i = 0; i < 2 * COUNT_OF(names); i++) {
        dump *d = dump_with_frame_in(state, names[i / 2], i % 2);
        const dump_class *c = class_named(d, names[i / 2]);
        assert_ptr_equal(class_of_frames(d), c);
        assert_int_equal(c->field_count + c->static_count, 0);
        assert_int_equal(c->super, class_named(d, "java.lang.Object")->id);
        assert_int_equal(d->load_count, d->class_count);
        dump_free(d);
    }
}

static void frame_in_a_built_in_class_names_the_real_one(void **state) {
    static const struct {
        const char *name;
        size_t least_fields;
    } built_ins[] = {{"java.lang.Object", 0},
                     {"java.lang.String", 2},

                     {"java.lang.Thread", 7},
                     {"java.lang.ref.Reference", 1},
                     {"java.lang.Object[]", 0},
                     {"java.lang.ref.WeakReference", 0},
                     {"int[]", 0}};
    for (size_t i = 0; i < 2 * COUNT_OF(built_ins); i++) {
        dump *d = dump_with_frame_in(state, built_ins[i / 2].name, i % 2);
        const dump_class *c = class_named(d, built_ins[i / 2].name);
        assert_ptr_equal(class_of_frames(d), c);
        assert_true(c->field_count >= built_ins[i / 2].least_fields);
        assert_int_equal(d->load_count, d->class_count);
        dump_free(d);
    }
}

static void platform_array_is_made_though_a_class_with_fields_was_given_its_name(void **state) {
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "java.Row[]", FIELDS(FIELD("x", HPROF_INT8)));
    hprof_trace(w, 0, &(hprof_frame){.method = "clone", .class_name = "java.Row[]"}, 1);
    dump *d = close_and_read(w);
    assert_int_equal(class_named(d, "java.Row[]")->field_count, 0);
    dump_free(d);
}

static void special_lines_are_kept_and_other_negative_ones_are_unknown(void **state) {
    const int32_t given[] = {
        0, INT32_MAX, HPROF_LINE_UNKNOWN, HPROF_LINE_COMPILED, HPROF_LINE_NATIVE, -4, INT32_MIN};
    const int32_t shown[] = {0, INT32_MAX, -1, -2, -3, -1, -1};
    hprof_frame frames[COUNT_OF(given)];
    for (size_t i = 0; i < COUNT_OF(given); i++)
        frames[i] = (hprof_frame){.method = "f", .line = given[i]};
    hprof_writer *w = open_memory(state);
    const hprof_serial trace = hprof_trace(w, 0, frames, COUNT_OF(frames));
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        assert_int_equal(frame_of(d, trace, i)->line, shown[i]);
    dump_free(d);
}

static void frames_and_traces_are_interned_by_content(void **state) {
    char method[] = "parse";
    const hprof_frame copy[] = {{method, "(I)V", "parser.lua", "vm/Node", 42},
                                {"main", "", "", "", 0}};
    hprof_writer *w = open_memory(state);
    const hprof_serial thread = THREAD(w, .name = "main");
    const hprof_serial trace = hprof_trace(w, 0, stack, 2);
    const hprof_serial on_thread = hprof_trace(w, thread, stack, 2);
    assert_int_not_equal(on_thread, trace);
    assert_int_not_equal(hprof_trace(w, 0, stack, 1), trace);
    assert_int_equal(hprof_trace(w, 0, copy, 2), trace);
    hprof_begin_heap(w);
    assert_int_equal(hprof_trace(w, 0, copy, 2), trace);

    dump *d = close_and_read(w);
    assert_int_equal(d->frame_count, 3); /* The third stands for the thread. */
    assert_ptr_equal(frame_of(d, on_thread, 1), frame_of(d, trace, 1));
    dump_free(d);
}

static void frames_that_differ_in_any_part_are_distinct(void **state) {
    const hprof_frame frames[] = {{"a", "a", "a", "a", 1}, {"b", "a", "a", "a", 1},
                                  {"a", "b", "a", "a", 1}, {"a", "a", "b", "a", 1},
                                  {"a", "a", "a", "b", 1}, {"a", "a", "a", "a", 2}};
    hprof_writer *w = open_memory(state);
    hprof_trace(w, 0, frames, COUNT_OF(frames));
    dump *d = close_and_read(w);
    assert_int_equal(d->frame_count, COUNT_OF(frames));
    dump_free(d);
}

static void trace_holds_for_the_next_classes_and_objects(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial trace = hprof_trace(w, 0, stack, 2), none = hprof_trace(w, 0, NULL, 0);
    const hprof_serial thread = THREAD(w, .name = "main");
    hprof_set_trace(w, trace);
    with_list(w, 2, STREAMED);
    write_text(w, "text");
    hprof_object(w, HPROF_NEW, "vm.Node", NULL, 0);
    hprof_array(w, 0x1000, HPROF_INT8, NULL, 1);
    hprof_block(w, 0x2000, 0, 64, NULL, 0);
    hprof_begin_array(w, HPROF_NEW, HPROF_INT8, 1);
    hprof_set_trace(w, 0);
    hprof_add(w, hprof_int8(1));
    hprof_end(w);
    const hprof_id last = hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, 1);

    dump *d = close_and_read(w);
    assert_int_equal(class_with_id(d, NODE_CLASS)->trace, trace);
    assert_int_equal(class_named(d, "java.lang.Object")->trace, none);
    assert_int_equal(object_with_id(d, thread_with_serial(d, thread)->id)->trace, none);
    for (const dump_object *o = object_with_id(d, node_id(0)); o->id != last; o++)
        assert_int_equal(o->trace, trace);
    assert_int_equal(object_with_id(d, last)->trace, none);
    dump_free(d);
}

/* ---- Traces on a thread -------------------------------------------------------------------- */

/* MAT shows any trace that names a thread as that thread's stack. */
static void trace_on_a_thread_leaves_its_stack_and_shows_it_as_a_frame(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial threads[] = {THREAD(w, .name = "pool", .frames = stack, .frame_count = 2),
                                    THREAD(w, .name = "pool", .frames = stack, .frame_count = 2)};
    hprof_serial traces[2][2];
    for (size_t t = 0; t < 2; t++)
        for (size_t depth = 0; depth < 2; depth++)
            traces[t][depth] = hprof_trace(w, threads[t], stack + 1, depth);
    hprof_begin_heap(w);
    assert_int_equal(hprof_trace(w, threads[1], stack + 1, 1), traces[1][1]);
    assert_int_not_equal(traces[0][1], traces[1][1]);

    dump *d = close_and_read(w);
    for (size_t t = 0; t < 2; t++) {
        const dump_root *thread = thread_with_serial(d, threads[t]);
        assert_string_equal(frame_of(d, thread->trace, 0)->method, "parse");
        for (size_t i = 0; i < d->trace_count; i++)
            assert_int_equal(d->traces[i].thread == threads[t],
                             d->traces[i].serial == thread->trace);
        for (size_t depth = 0; depth < 2; depth++) {
            assert_int_equal(trace_with_serial(d, traces[t][depth])->frame_count, depth + 1);
            assert_string_equal(frame_of(d, traces[t][depth], depth)->class_name, "(thread)");
            assert_string_equal(frame_of(d, traces[t][depth], depth)->method, "pool");
        }
    }
    dump_free(d);
}

static void threads_own_stack_is_a_known_trace(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial thread = THREAD(w, .name = "main", .frames = stack, .frame_count = 2);
    hprof_begin_heap(w);
    hprof_set_trace(w, hprof_trace(w, thread, stack, 2));
    const hprof_id id = write_text(w, "text");
    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, id)->trace, thread_with_serial(d, thread)->trace);
    dump_free(d);
}

static void known_trace_may_be_asked_for_inside_an_open_object_and_a_new_one_not(void **state) {
    for (size_t i = 0; i < 2 * OPEN_KIND_COUNT; i++) {
        hprof_writer *w = open_memory(state);
        const hprof_serial thread = THREAD(w, .name = "main");
        const hprof_serial known = hprof_trace(w, 0, stack, 2);
        const hprof_serial on_thread = hprof_trace(w, thread, stack, 2);
        with_open_scope(with_node_class(w), (open_kind)(i / 2));
        assert_int_equal(hprof_trace(w, 0, stack, 2), known);
        assert_int_equal(hprof_trace(w, thread, stack, 2), on_thread);
        if (i % 2) {
            assert_int_equal(hprof_trace(w, 0, stack, 1), 0);
            assert_rejected(w, "hprof_trace: ", "open", "hprof_end");
        } else {
            hprof_end(w);
            dump_free(close_and_read(w));
        }
    }
}

/* ---- Text that readers parse --------------------------------------------------------------- */

static void line_break_in_any_part_of_a_frame_is_escaped(void **state) {
    static const char *const cases[][2] = {{"a\nb", "a\\nb"},
                                           {"\r\n\r\n", "\\r\\n\\r\\n"},
                                           {"a\xC2\x85", "a\\n"},
                                           {"\xE2\x80\xA8\xE2\x80\xA9", "\\n\\n"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *given = cases[i][0], *shown = cases[i][1];
        const hprof_frame frame = {given, given, given, given, 1};
        hprof_writer *w = open_memory(state);
        const hprof_id raw_name = hprof_name(w, given);
        const hprof_serial thread = THREAD(w, .name = given, .frames = &frame, .frame_count = 1);
        const hprof_serial on_thread = hprof_trace(w, thread, NULL, 0);

        dump *d = close_and_read(w);
        const dump_frame *top = frame_of(d, thread_with_serial(d, thread)->trace, 0);
        const char *const parts[] = {top->method, top->signature, top->file, top->class_name,
                                     frame_of(d, on_thread, 0)->method};
        for (size_t k = 0; k < COUNT_OF(parts); k++)
            assert_string_equal(parts[k], shown);
        assert_text(d, field_of(d, thread_with_serial(d, thread)->id, "name"), given);
        assert_string_equal(dump_find_name(d, raw_name)->text, given);
        dump_free(d);
    }
}

static void signature_gets_a_semicolon_only_where_an_l_lacks_one(void **state) {
    static const char *const cases[][2] = {{"(lua_State *L)", "(lua_State *L);"},
                                           {"L", "L;"},
                                           {"(La;L", "(La;L;"},
                                           {"(Lvm/Node;)Lvm/Node;", "(Lvm/Node;)Lvm/Node;"},
                                           {"(Lvm/Node;)V", "(Lvm/Node;)V"},
                                           {"(long l)", "(long l)"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const hprof_frame frame = {.method = cases[i][0], .signature = cases[i][0]};
        hprof_writer *w = open_memory(state);
        const hprof_serial trace = hprof_trace(w, 0, &frame, 1);
        hprof_begin_heap(w);
        assert_int_equal(hprof_trace(w, 0, &frame, 1), trace);
        dump *d = close_and_read(w);
        assert_string_equal(frame_of(d, trace, 0)->signature, cases[i][1]);
        assert_string_equal(frame_of(d, trace, 0)->method, cases[i][0]);
        dump_free(d);
    }
}

static void class_that_is_made_for_a_frame_is_never_found(void **state) {
    const hprof_frame frames[] = {{.method = "f", .class_name = "json"}, {.method = "g"}};
    hprof_writer *w = open_memory(state);
    const hprof_serial trace = hprof_trace(w, 0, frames, 2);
    hprof_begin_heap(w);
    assert_int_equal(hprof_find_class(w, "json"), 0);
    assert_int_equal(hprof_find_class(w, "(no class)"), 0);
    dump *d = close_and_read(w);
    assert_int_equal(dump_find_load_serial(d, frame_of(d, trace, 1)->class_serial)->id,
                     class_named(d, "(no class)")->id);
    dump_free(d);
}

static void null_argument_is_rejected(void **state) {
    const hprof_frame frames[] = {{.method = "f"}, {.file = "f"}};
    REJECTS(hprof_thread(w, nullptr), "hprof_thread", 0, "info is NULL");
    REJECTS(THREAD(w, .frame_count = 3), "hprof_thread", 0, "frames is NULL");
    REJECTS(hprof_trace(w, 0, nullptr, 3), "hprof_trace", 0, "frames is NULL");
    REJECTS(hprof_trace(w, 0, frames, 2), "hprof_trace", 0, "frames[1].method is NULL");
}

static void unknown_serial_or_heap_is_rejected(void **state) {
    REJECTS(hprof_trace(w, 77, nullptr, 0), "hprof_trace", 0, "thread 77", "from hprof_thread");
    REJECTS(hprof_trace(w, hprof_trace(w, 0, nullptr, 0), nullptr, 0), "hprof_trace", 0, "thread",
            "from hprof_thread");
    REJECTS(hprof_set_trace(w, 77), "hprof_set_trace", 0, "allocated_at 77", "from hprof_trace");
    REJECTS(hprof_set_trace(w, THREAD(w, .name = "swapped")), "hprof_set_trace", 0, "allocated_at");
    REJECTS(hprof_set_heap(w, (hprof_heap)'B'), "hprof_set_heap", 0, "heap 66", "hprof_heap");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(thread_has_a_rooted_object_and_its_stack),
        in_each_layout(threads_need_no_name_or_stack_and_stay_distinct),
        in_each_layout(frame_names_a_class_that_is_declared_later_or_never),
        in_each_layout(undeclared_frame_class_is_made_empty),
        in_each_layout(frame_in_a_built_in_class_names_the_real_one),
        cmocka_unit_test(platform_array_is_made_though_a_class_with_fields_was_given_its_name),
        cmocka_unit_test(special_lines_are_kept_and_other_negative_ones_are_unknown),
        in_each_layout(frames_and_traces_are_interned_by_content),
        cmocka_unit_test(frames_that_differ_in_any_part_are_distinct),
        in_each_layout(trace_holds_for_the_next_classes_and_objects),
        in_each_layout(trace_on_a_thread_leaves_its_stack_and_shows_it_as_a_frame),
        in_each_layout(threads_own_stack_is_a_known_trace),
        in_each_layout(known_trace_may_be_asked_for_inside_an_open_object_and_a_new_one_not),
        in_each_layout(line_break_in_any_part_of_a_frame_is_escaped),
        in_each_layout(signature_gets_a_semicolon_only_where_an_l_lacks_one),
        in_each_layout(class_that_is_made_for_a_frame_is_never_found),
        in_each_layout(null_argument_is_rejected),
        in_each_layout(unknown_serial_or_heap_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
