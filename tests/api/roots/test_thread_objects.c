/* Readers need each thread's root to be a java.lang.Thread, whatever object the caller gives. */
#include "support/id_uses.h"
#include "support/output_fixture.h"

constexpr hprof_id FIBER = 0x1000;
constexpr hprof_id LOCAL = 0x2000;

static const hprof_frame frame = {.method = "resume"};

typedef enum { BEFORE_THREAD, AFTER_THREAD, AFTER_BEGIN_HEAP } object_order;

static hprof_serial write_thread(hprof_writer *w, id_use_fn *write_object, object_order order) {
    if (order == BEFORE_THREAD)
        write_object(w, FIBER);
    const hprof_serial thread =
        THREAD(w, .name = "fiber 1", .object = FIBER, .frames = &frame, .frame_count = 1);
    if (order == AFTER_BEGIN_HEAP)
        hprof_begin_heap(w);
    if (order != BEFORE_THREAD)
        write_object(w, FIBER);
    hprof_root_as(w, LOCAL, HPROF_ROOT_JAVA_FRAME, thread, 0);
    define_array(w, LOCAL);
    return thread;
}

/* Dumps to memory or, in passes, to a callback. Returns the id of the thread's root. */
static dump *dump_thread(void **state, output_kind kind, void (*declare)(hprof_writer *),
                         id_use_fn *write_object, object_order order, hprof_id *root) {
    output_fixture output = {.kind = kind};
    hprof_writer *w = output_fixture_open(&output, options_for(state));
    hprof_serial thread = 0;
    while (hprof_start_pass(w)) {
        declare(w);
        thread = write_thread(w, write_object, order);
    }
    dump *d = output_fixture_close_and_read(&output, w);
    assert_int_equal(root_of(d, LOCAL)->thread, thread);
    assert_string_equal(frame_of(d, thread_with_serial(d, thread)->trace, 0)->method, "resume");
    *root = thread_with_serial(d, thread)->id;
    return d;
}

static void declare_node_class(hprof_writer *w) { with_node_class(w); }

static void object_that_is_no_thread_gets_a_thread_that_refers_to_it(void **state) {
    for (output_kind kind = OUTPUT_TO_CALLBACK; kind <= OUTPUT_TO_MEMORY; kind++) {
        for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
            const id_definition *definition = &id_definitions[i];
            const bool needs_metadata =
                definition->kind == DEFINES_NODE || definition->kind == DEFINES_CLASS;
            const object_order last_order = needs_metadata ? AFTER_THREAD : AFTER_BEGIN_HEAP;
            for (object_order order = BEFORE_THREAD; order <= last_order; order++) {
                hprof_id root = 0;
                dump *d =
                    dump_thread(state, kind, declare_node_class, definition->write, order, &root);
                assert_int_equal(object_with_id(d, root)->class_id,
                                 class_named(d, "java.lang.Thread")->id);
                assert_text(d, field_of(d, root, "name"), "fiber 1");
                assert_int_equal(field_of(d, root, "target"), FIBER);
                dump_free(d);
            }
        }
    }
}

constexpr hprof_id THREAD_CLASS = 0x208;
constexpr hprof_id THREAD_SUBCLASS = 0x308;

static void declare_thread_classes(hprof_writer *w) {
    DECLARE(w, .name = "java.lang.Thread", .id = THREAD_CLASS, FIELDS({"name", HPROF_REF, 0, 8}));
    DECLARE(w, .name = "vm.PoolThread", .id = THREAD_SUBCLASS, .super = THREAD_CLASS);
    with_node_class(w);
}

static void write_thread_struct(hprof_writer *w, hprof_id id) {
    hprof_instance(w, id, THREAD_CLASS, &(hprof_id){write_text(w, "own name")});
}

static void write_thread_by_name(hprof_writer *w, hprof_id id) {
    hprof_object(w, id, "vm.PoolThread",
                 HPROF_VALUES({"name", hprof_ref(write_text(w, "own name"))}));
}

static void write_thread_incrementally(hprof_writer *w, hprof_id id) {
    const hprof_id name = write_text(w, "own name");
    hprof_begin_instance(w, id, THREAD_SUBCLASS);
    hprof_add(w, hprof_ref(name));
    hprof_end(w);
}

static void write_raw_thread(hprof_writer *w, hprof_id id) {
    const hprof_id name = write_text(w, "own name");
    hprof_begin_subrecord(w, HPROF_TAG_INSTANCE_DUMP);
    hprof_put_id(w, id);
    const size_t id_size = hprof_offset(w);
    hprof_put_u4(w, 1);
    hprof_put_id(w, THREAD_SUBCLASS);
    hprof_put_u4(w, (uint32_t)id_size);
    hprof_put_id(w, name);
    hprof_end(w);
}

static void object_that_is_a_thread_is_the_root_itself(void **state) {
    id_use_fn *const writers[] = {write_thread_struct, write_thread_by_name,
                                  write_thread_incrementally, write_raw_thread};
    for (output_kind kind = OUTPUT_TO_CALLBACK; kind <= OUTPUT_TO_MEMORY; kind++) {
        for (size_t i = 0; i < COUNT_OF(writers); i++) {
            for (object_order order = BEFORE_THREAD; order <= AFTER_BEGIN_HEAP; order++) {
                hprof_id root = 0;
                dump *d =
                    dump_thread(state, kind, declare_thread_classes, writers[i], order, &root);
                assert_int_equal(root, FIBER);
                assert_text(d, field_of(d, root, "name"), "own name");
                dump_free(d);
            }
        }
    }
}

static void object_stays_alive_if_the_callers_thread_class_has_no_field_for_it(void **state) {
    for (output_kind kind = OUTPUT_TO_CALLBACK; kind <= OUTPUT_TO_MEMORY; kind++) {
        for (object_order order = BEFORE_THREAD; order <= AFTER_THREAD; order++) {
            hprof_id root = 0;
            dump *d = dump_thread(state, kind, declare_thread_classes, define_array, order, &root);
            assert_int_equal(object_with_id(d, root)->class_id, THREAD_CLASS);
            assert_text(d, field_of(d, root, "name"), "fiber 1");
            assert_non_null(dump_find_root(d, FIBER));
            dump_free(d);
        }
    }
}

static void threads_that_share_an_object_each_get_their_own_root(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial first = THREAD(w, .name = "first", .object = FIBER);
    const hprof_serial second = THREAD(w, .name = "second", .object = FIBER);
    define_array(w, FIBER);
    dump *d = close_and_read(w);
    assert_text(d, field_of(d, thread_with_serial(d, first)->id, "name"), "first");
    assert_text(d, field_of(d, thread_with_serial(d, second)->id, "name"), "second");
    dump_free(d);
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(object_that_is_no_thread_gets_a_thread_that_refers_to_it),
        in_each_layout(object_that_is_a_thread_is_the_root_itself),
        in_each_layout(object_stays_alive_if_the_callers_thread_class_has_no_field_for_it),
        in_each_layout(threads_that_share_an_object_each_get_their_own_root),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
