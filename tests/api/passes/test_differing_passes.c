/* A second pass that differs from the first gives a valid dump of the second, or an error that
 * names what is new. */
#include "support/id_uses.h"
#include "support/output_fixture.h"
#include "support/parser/node_view.h"
#include "support/sample_vm.h"

constexpr hprof_id OBJECT = 0x1000;
constexpr hprof_id TARGET = 0x7008;
constexpr hprof_id CLASS = 0x308;

static output_fixture output;

/* Returns a writer in its first pass. */
static hprof_writer *open_in_first_pass(void **state, bool check) {
    hprof_options options = options_for(state);
    options.check = check;
    output = (output_fixture){};
    hprof_writer *w = output_fixture_open(&output, options);
    assert_true(hprof_start_pass(w));
    return w;
}

static void start_second_pass(hprof_writer *w) { assert_true(hprof_start_pass(w)); }

static dump *finish_second_pass(hprof_writer *w) {
    assert_false(hprof_start_pass(w));
    return output_fixture_close_and_read(&output, w);
}

/* ---- Objects ------------------------------------------------------------------------------- */

static void dump_has_the_heap_of_the_second_pass(void **state) {
    const size_t row_counts[][2] = {{1000, 1}, {200, MANY_ROWS}, {MANY_ROWS, 1000}};
    for (size_t i = 0; i < 2 * COUNT_OF(row_counts); i++) {
        const sample_vm second = {.row_count = row_counts[i / 2][1], .is_mutated = i % 2};
        hprof_writer *w = open_in_first_pass(state, true);
        sample_vm_walk(w, &(sample_vm){.row_count = row_counts[i / 2][0]});
        start_second_pass(w);
        sample_vm_walk(w, &second);
        dump *d = finish_second_pass(w);
        assert_has_sample_vm(d, &second);
        assert_int_equal(output.result.degraded_node_count,
                         second.is_mutated ? (second.row_count + 5) / 7 : 0);
        dump_free(d);
    }
}

static void any_kind_of_object_may_be_in_only_one_pass(void **state) {
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
        if (id_definitions[i].kind == DEFINES_CLASS)
            continue;
        for (int pass_with_object = 1; pass_with_object <= 2; pass_with_object++) {
            hprof_writer *w = open_in_first_pass(state, true);
            for (int pass = 1; pass <= 2; pass++) {
                if (pass == 2)
                    start_second_pass(w);
                with_list(w, 1, SPOOLED);
                if (pass == pass_with_object)
                    id_definitions[i].write(w, OBJECT);
            }
            dump *d = finish_second_pass(w);
            assert_int_equal(dump_has_id(d, OBJECT), pass_with_object == 2);
            dump_free(d);
        }
    }
}

static void write_record_node(hprof_writer *w, const char *class_name, const char *key,
                              size_t size) {
    hprof_root(w, hprof_begin_node(w, OBJECT, class_name, size));
    hprof_add_named(w, key, hprof_ref(TARGET));
    hprof_add_named(w, "count", hprof_int32(3));
    hprof_end(w);
    hprof_array(w, TARGET, HPROF_INT8, nullptr, 1000);
}

static void node_that_is_new_in_the_second_pass_keeps_its_references_and_size(void **state) {
    const struct {
        const char *class_name, *key;
        size_t size;
        const char *shown_class_name;
        uint64_t degraded_node_count;
    } cases[] = {
        {"Row", "key", 64, "Row", 0},        {"Row", "key", 200, "Row", 0},
        {"Row", "key", 5 * MIB, "Row", 0},   {"Row", "new key", 200, "Row", 1},
        {"Row", "count", 200, "Row", 1},     {"Other", "key", 200, "(other)", 1},
        {"Other", "new", MIB, "(other)", 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hprof_writer *w = open_in_first_pass(state, true);
        write_record_node(w, "Row", "key", 64);
        start_second_pass(w);
        write_record_node(w, cases[i].class_name, cases[i].key, cases[i].size);
        dump *d = finish_second_pass(w);
        assert_int_equal(output.result.degraded_node_count, cases[i].degraded_node_count);
        assert_string_equal(dump_class_of(d, object_with_id(d, OBJECT))->source_name,
                            cases[i].shown_class_name);
        if (!cases[i].degraded_node_count)
            assert_int_equal(get_key(d, OBJECT, "count"), 3);
        for (dump_reader reader = IN_MAT; reader <= IN_VISUALVM; reader++) {
            const uint64_t size =
                dump_retained_size(d, OBJECT, reader) - dump_retained_size(d, TARGET, reader);
            assert_in_range(size, cases[i].size - 8, cases[i].size + 8);
        }
        dump_free(d);
    }
}

static void nodes_that_were_degraded_only_in_the_first_pass_are_not_counted(void **state) {
    hprof_writer *w = open_in_first_pass(state, false);
    hprof_begin_node(w, OBJECT, "Wide", 0);
    for (int i = 0; i < 5000; i++)
        hprof_add_named(w, "key", hprof_int8(1));
    hprof_end(w);
    start_second_pass(w);
    dump_free(finish_second_pass(w));
    assert_int_equal(output.result.degraded_node_count, 0);
}

/* ---- Statics and threads ------------------------------------------------------------------- */

static hprof_id declare_globals(hprof_writer *w, const char *text, int32_t number) {
    const hprof_id id = hprof_new_id(w);
    const hprof_id globals = DECLARE(w, .name = "vm.Globals", .loader = id,
                                     STATICS({"text", hprof_ref(id)}, {"n", hprof_int32(number)}));
    hprof_string(w, id, text, strlen(text));
    return globals;
}

static void statics_and_threads_refer_to_the_objects_of_the_second_pass(void **state) {
    for (int shift = -3; shift <= 3; shift++) {
        hprof_writer *w = open_in_first_pass(state, shift % 2);
        for (int i = 0; i < 3; i++)
            write_text(w, "decoy");
        declare_globals(w, "first", 1);
        THREAD(w, .name = "main", .object = write_text(w, "first fiber"));

        start_second_pass(w);
        for (int i = 0; i < 3 + shift; i++)
            write_text(w, "decoy");
        const hprof_id globals = declare_globals(w, "second", 2);
        const hprof_serial thread =
            THREAD(w, .name = "main", .object = write_text(w, "second fiber"));

        dump *d = finish_second_pass(w);
        assert_text(d, static_of(d, globals, "text"), "second");
        assert_text(d, class_with_id(d, globals)->loader, "second");
        assert_int_equal(static_of(d, globals, "n"), 2);
        assert_text(d, field_of(d, thread_with_serial(d, thread)->id, "target"), "second fiber");
        dump_free(d);
    }
}

static void classes_and_threads_may_be_declared_in_another_order(void **state) {
    const char *const names[] = {"vm.A", "vm.B", "vm.C"};
    hprof_id classes[COUNT_OF(names)];
    hprof_serial threads[COUNT_OF(names)];
    hprof_writer *w = open_in_first_pass(state, false);
    write_text(w, "an object");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        classes[i] = DECLARE(w, .name = names[i]);
        threads[i] = THREAD(w, .name = names[i]);
    }
    start_second_pass(w);
    for (size_t i = COUNT_OF(names); i--;) {
        assert_int_equal(DECLARE(w, .name = names[i]), classes[i]);
        assert_int_equal(THREAD(w, .name = names[i]), threads[i]);
    }
    dump_free(finish_second_pass(w));
}

static void reference_that_only_the_first_pass_makes_does_not_dangle(void **state) {
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        for (int variant = 0; variant < 4; variant++) {
            const bool is_generated = variant & 1 && !id_references[i].is_32_bit;
            const bool check = variant & 2;
            hprof_writer *w = open_in_first_pass(state, check);
            with_list(w, 1, SPOOLED);
            const hprof_id id = is_generated ? hprof_new_id(w) : TARGET;
            id_references[i].write(w, id);
            define_array(w, id);
            start_second_pass(w);
            with_list(w, 1, SPOOLED);
            assert_false(hprof_start_pass(w));

            /* Without `check` the writer cannot know which of the caller's ids are written. */
            output_fixture_collect(&output, close_ok(w));
            dump_free(read_strictly(output.bytes, output.size,
                                    check || is_generated ? 0 : ALLOW_DANGLING_REFS));
            output_fixture_free(&output);
        }
    }
}

static void class_and_thread_may_be_used_without_a_second_declaration(void **state) {
    hprof_writer *w = open_in_first_pass(state, true);
    with_list(w, SHORT_LIST, SPOOLED);
    const hprof_id subclass = DECLARE(w, .name = "vm.Leaf", .super = NODE_CLASS);
    const hprof_serial thread = THREAD(w, .name = "main");
    start_second_pass(w);
    hprof_instance(w, OBJECT, subclass, &(node){0, 5});
    hprof_root_as(w, OBJECT, HPROF_ROOT_NATIVE_STACK, thread, -1);
    write_list(w, SHORT_LIST);
    dump *d = finish_second_pass(w);
    assert_int_equal(field_of(d, OBJECT, "weight"), 5);
    assert_text(d, field_of(d, thread_with_serial(d, thread)->id, "name"), "main");
    assert_has_list(d, SHORT_LIST);
    dump_free(d);
}

/* ---- Errors -------------------------------------------------------------------------------- */

/* Evaluates `calls` in the second pass, and expects the rest as assert_rejected_by does. */
#define SECOND_PASS_REJECTS(calls, ...)                                              \
    do {                                                                             \
        hprof_writer *w = open_in_first_pass(state, true);                           \
        with_list(w, SHORT_LIST, SPOOLED);                                           \
        DECLARE(w, .name = "vm.Known", .id = CLASS, FIELDS(FIELD("x", HPROF_INT8))); \
        THREAD(w, .name = "main");                                                   \
        start_second_pass(w);                                                        \
        with_list(w, SHORT_LIST, SPOOLED);                                           \
        calls;                                                                       \
        assert_false(hprof_start_pass(w));                                           \
        assert_rejected_by(w, __VA_ARGS__);                                          \
        free(output.host.output.data);                                               \
    } while (0)

static void new_class_thread_trace_or_name_is_rejected_by_name(void **state) {
    const hprof_frame frame = {.method = "late_method"};
    const char *const cause = "second pass";
    SECOND_PASS_REJECTS(DECLARE(w, .name = "vm.Late"), "hprof_class", 0, "vm.Late", cause);
    SECOND_PASS_REJECTS(DECLARE(w, .name = "vm.Node", .id = OBJECT), "hprof_class", OBJECT,
                        "vm.Node", cause);
    SECOND_PASS_REJECTS(hprof_object(w, OBJECT, "vm.Late", nullptr, 0), "hprof_object", 0,
                        "vm.Late", cause);
    SECOND_PASS_REJECTS((THREAD(w, .name = "main"), THREAD(w, .name = "late")), "hprof_thread", 0,
                        "late", cause);
    SECOND_PASS_REJECTS(hprof_trace(w, 0, &frame, 1), "hprof_trace", 0, "late_method", cause);
    SECOND_PASS_REJECTS(hprof_name(w, "late"), "hprof_name", 0, "late", cause);
}

static void class_that_changes_between_the_passes_is_rejected(void **state) {
    SECOND_PASS_REJECTS(DECLARE(w, .name = "vm.Known", .id = CLASS), "hprof_class", CLASS,
                        "vm.Known", "pass");
    SECOND_PASS_REJECTS(DECLARE(w, .name = "vm.Known", .id = CLASS, FIELDS(FIELD("x", HPROF_REF))),
                        "hprof_class", CLASS, "vm.Known", "pass");
    SECOND_PASS_REJECTS(DECLARE(w, .name = "vm.Node", .id = CLASS, FIELDS(FIELD("x", HPROF_INT8))),
                        "hprof_class", CLASS, "vm.Node", "pass");
}

static void check_applies_to_the_second_pass(void **state) {
    SECOND_PASS_REJECTS(define_array(w, node_id(1)), "hprof_array", node_id(1), "twice");
    SECOND_PASS_REJECTS(with_node_class(w), "hprof_class", NODE_CLASS, "vm.Node", "already");
    SECOND_PASS_REJECTS(hprof_root(w, TARGET), "hprof_close", TARGET, "0x7008", "never written");
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(dump_has_the_heap_of_the_second_pass),
        in_each_layout(any_kind_of_object_may_be_in_only_one_pass),
        in_each_layout(node_that_is_new_in_the_second_pass_keeps_its_references_and_size),
        cmocka_unit_test(nodes_that_were_degraded_only_in_the_first_pass_are_not_counted),
        in_each_layout(statics_and_threads_refer_to_the_objects_of_the_second_pass),
        cmocka_unit_test(classes_and_threads_may_be_declared_in_another_order),
        in_each_layout(reference_that_only_the_first_pass_makes_does_not_dangle),
        in_each_layout(class_and_thread_may_be_used_without_a_second_declaration),
        cmocka_unit_test(new_class_thread_trace_or_name_is_rejected_by_name),
        cmocka_unit_test(class_that_changes_between_the_passes_is_rejected),
        cmocka_unit_test(check_applies_to_the_second_pass),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
