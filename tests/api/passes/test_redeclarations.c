/* Classes and threads that a walker declares in each pass. Two passes give the same heap as one. */
#include "support/node_calls.h"
#include "support/output_fixture.h"

constexpr hprof_id OBJECT = 0x1000;
constexpr hprof_id TARGET = 0x2000;
constexpr hprof_id CLASS = 0x5000;

typedef void walk_fn(hprof_writer *w);
typedef void verify_fn(const dump *d);

static output_fixture output;
static unsigned pass_number; /* From 1. */

static hprof_writer *run_passes(output_kind kind, hprof_options options, walk_fn *walk) {
    output = (output_fixture){.kind = kind};
    hprof_writer *w = output_fixture_open(&output, options);
    for (pass_number = 0; hprof_start_pass(w); walk(w))
        pass_number++;
    return w;
}

/* Runs `walk` in one pass and in two, each with no checking, with `check` and with `follow`. */
static void verify_each_mode(void **state, walk_fn *walk, verify_fn *verify) {
    for (unsigned pass_count = 1; pass_count <= 2; pass_count++) {
        for (int mode = 0; mode < 3; mode++) {
            hprof_options options = options_for(state);
            options.check = mode == 1;
            options.follow = mode == 2;
            const output_kind kind = pass_count == 1 ? OUTPUT_TO_MEMORY : OUTPUT_TO_CALLBACK;
            dump *d = output_fixture_close_and_read(&output, run_passes(kind, options, walk));
            assert_int_equal(pass_number, pass_count);
            verify(d);
            dump_free(d);
        }
    }
}

/* Expects the second pass of `walk` to fail, with the rest as for assert_rejected_with_id. */
#define ASSERT_SECOND_PASS_FAILS(walk, ...)                                         \
    do {                                                                            \
        hprof_writer *w = run_passes(OUTPUT_TO_CALLBACK, options_for(state), walk); \
        assert_int_equal(pass_number, 2);                                           \
        assert_rejected_with_id(w, __VA_ARGS__);                                    \
        free(output.host.output.data);                                              \
    } while (0)

static const dump_class *get_class_of(const dump *d, hprof_id id) {
    return dump_class_of(d, object_with_id(d, id));
}

/* ---- Classes that are declared only if hprof_find_class returns 0 -------------------------- */

static void follow_reference_to_class(hprof_writer *w) {
    if (!hprof_find_class(w, "vm.Type"))
        DECLARE(w, .name = "vm.Type", .id = CLASS);
    hprof_root(w, OBJECT);
    assert_int_equal(hprof_next(w), OBJECT);
    write_node(w, OBJECT, "Module", 32, HPROF_VALUES({"type", hprof_ref(CLASS)}));
    assert_int_equal(hprof_next(w), 0);
}

static void next_never_returns_a_class_that_is_declared_on_demand(void **state) {
    hprof_options options = options_for(state);
    options.follow = true;
    hprof_writer *w = run_passes(OUTPUT_TO_CALLBACK, options, follow_reference_to_class);
    dump *d = output_fixture_close_and_read(&output, w);
    assert_int_equal(pass_number, 2);
    assert_int_equal(get_key(d, OBJECT, "type"), class_named(d, "vm.Type")->id);
    dump_free(d);
}

static void declare_subclass_on_demand(hprof_writer *w) {
    hprof_id subclass = hprof_find_class(w, "vm.Sub");
    if (!subclass) {
        const hprof_id name = write_text(w, "base name");
        const hprof_id base = DECLARE(w, .name = "vm.Base", STATICS({"name", hprof_ref(name)}));
        subclass = DECLARE(w, .name = "vm.Sub", .super = base);
    }
    assert_int_equal(hprof_find_class(w, "vm.Sub"), subclass);
    hprof_root(w, hprof_instance(w, OBJECT, subclass, nullptr));
}

static void verify_superclass_static(const dump *d) {
    assert_text(d, static_of(d, get_class_of(d, OBJECT)->super, "name"), "base name");
}

static void superclass_that_is_declared_on_demand_keeps_its_static(void **state) {
    verify_each_mode(state, declare_subclass_on_demand, verify_superclass_static);
}

constexpr size_t CACHE_SIZE = 100'000;

static void declare_two_classes_on_demand(hprof_writer *w) {
    hprof_id class_id = hprof_find_class(w, "vm.Meta");
    if (!class_id) {
        class_id = DECLARE(w, .name = "vm.Meta");
        const hprof_id cache = hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, CACHE_SIZE);
        DECLARE(w, .name = "vm.Holder", .id = CLASS, STATICS({"cache", hprof_ref(cache)}));
    }
    hprof_root(w, hprof_instance(w, OBJECT, class_id, nullptr));
}

static void verify_cache_static(const dump *d) {
    assert_int_equal(object_with_id(d, static_of(d, CLASS, "cache"))->count, CACHE_SIZE);
}

static void class_that_is_declared_in_the_same_branch_keeps_its_static(void **state) {
    verify_each_mode(state, declare_two_classes_on_demand, verify_cache_static);
}

/* ---- Class ids from hprof_new_id ----------------------------------------------------------- */

static void refer_to_generated_class_id(hprof_writer *w) {
    const hprof_id id = hprof_new_id(w);
    DECLARE(w, .name = "vm.Type", .id = id);
    hprof_root_as(w, id, HPROF_ROOT_MONITOR_USED, 0, -1);
    hprof_root(w, write_node(w, OBJECT, "Module", 32, HPROF_VALUES({"type", hprof_ref(id)})));
}

/* The class keeps the id of the first pass, so the id of the second is an array that holds it. */
static void verify_reference_to_class(const dump *d) {
    const hprof_id id = get_key(d, OBJECT, "type"), class_id = class_named(d, "vm.Type")->id;
    assert_non_null(dump_find_root(d, id));
    if (pass_number == 1) {
        assert_int_equal(id, class_id);
        return;
    }
    assert_string_equal(get_class_of(d, id)->source_name, "java.lang.Object[]");
    assert_int_equal(object_with_id(d, id)->count, 1);
    assert_int_equal(element_of(d, id, 0), class_id);
}

static void reference_to_a_generated_class_id_leads_to_the_class(void **state) {
    verify_each_mode(state, refer_to_generated_class_id, verify_reference_to_class);
}

static void write_raw_objects_with_generated_class_ids(hprof_writer *w) {
    const hprof_id class_id = hprof_new_id(w), array_class_id = hprof_new_id(w);
    DECLARE(w, .name = "vm.Type", .id = class_id);
    DECLARE(w, .name = "vm.Type[]", .id = array_class_id);
    put_empty_instance(w, TARGET, class_id);
    put_ref_array_of_class(w, OBJECT, array_class_id, &TARGET, 1);
    hprof_root(w, OBJECT);
}

static void verify_classes_of_raw_objects(const dump *d) {
    assert_int_equal(object_with_id(d, TARGET)->class_id, class_named(d, "vm.Type")->id);
    assert_int_equal(object_with_id(d, OBJECT)->class_id, class_named(d, "vm.Type[]")->id);
}

static void raw_objects_get_the_id_of_their_class_dump(void **state) {
    verify_each_mode(state, write_raw_objects_with_generated_class_ids,
                     verify_classes_of_raw_objects);
}

/* ---- Classes that are used before their declaration ---------------------------------------- */

static bool is_static_id_generated;

/* The static's id differs between the passes, and its array's length is the pass number. */
static void declare_thread_class_after_a_root(hprof_writer *w) {
    const hprof_serial thread = THREAD(w, .name = "main");
    hprof_root_as(w, OBJECT, HPROF_ROOT_NATIVE_STACK, thread, -1);
    const hprof_id id = is_static_id_generated ? hprof_new_id(w) : node_id(pass_number);
    DECLARE(w, .name = "java.lang.Thread", .id = CLASS, FIELDS(FIELD("name", HPROF_REF)),
            STATICS({"all", hprof_ref(id)}));
    hprof_array(w, id, HPROF_INT8, nullptr, pass_number);
    write_leaf(w, OBJECT);
}

static void verify_thread_class_static(const dump *d) {
    assert_int_equal(object_with_id(d, static_of(d, CLASS, "all"))->count, pass_number);
    const hprof_id thread_object = thread_with_serial(d, root_of(d, OBJECT)->thread)->id;
    assert_int_equal(get_class_of(d, thread_object)->id, CLASS);
    assert_text(d, field_of(d, thread_object, "name"), "main");
}

static void thread_class_that_follows_a_root_has_the_statics_of_the_last_pass(void **state) {
    for (int is_generated = 0; is_generated <= 1; is_generated++) {
        is_static_id_generated = is_generated;
        verify_each_mode(state, declare_thread_class_after_a_root, verify_thread_class_static);
    }
}

static void declare_class_after_its_raw_instance(hprof_writer *w) {
    put_empty_instance(w, OBJECT, CLASS);
    hprof_root(w, OBJECT);
    DECLARE(w, .name = "vm.Type", .id = CLASS, STATICS({"name", hprof_ref(write_text(w, "x"))}));
}

static void raw_instance_before_a_class_with_statics_is_rejected(void **state) {
    ASSERT_SECOND_PASS_FAILS(declare_class_after_its_raw_instance, CLASS, "hprof_end: ", "vm.Type",
                             "declared before its raw objects");
}

/* ---- Declarations that change -------------------------------------------------------------- */

static hprof_class_info second_declaration;

static void change_declaration(hprof_writer *w) {
    hprof_class_info info = pass_number == 2 ? second_declaration : (hprof_class_info){};
    info.name = "vm.Type";
    info.id = CLASS;
    hprof_class(w, &info);
    hprof_root(w, write_leaf(w, TARGET));
}

static void class_reference_that_is_new_in_the_second_pass_is_rejected(void **state) {
    const hprof_class_info declarations[] = {
        {.loader = TARGET}, {.signers = TARGET}, {.protection_domain = TARGET}};
    for (size_t i = 0; i < COUNT_OF(declarations); i++) {
        second_declaration = declarations[i];
        ASSERT_SECOND_PASS_FAILS(change_declaration, CLASS, "hprof_class: ", "vm.Type",
                                 "second pass");
    }
}

/* The thread's object is a java.lang.Thread in the first pass, and a node in the second. */
static hprof_serial write_changing_thread(hprof_writer *w) {
    const hprof_serial thread = THREAD(w, .name = "main", .object = OBJECT);
    if (pass_number == 1)
        hprof_object(w, OBJECT, "java.lang.Thread",
                     HPROF_VALUES({"name", hprof_ref(write_text(w, "main"))}));
    else
        write_node(w, OBJECT, "Fiber", 64, nullptr, 0);
    return thread;
}

static void change_unrooted_thread(hprof_writer *w) { write_changing_thread(w); }

static void verify_thread_object(const dump *d) {
    assert_int_equal(d->thread_count, 1);
    const hprof_id id = d->threads[0].id;
    assert_string_equal(get_class_of(d, id)->source_name, "java.lang.Thread");
    assert_text(d, field_of(d, id, "name"), "main");
    assert_int_equal(pass_number == 1 ? id : field_of(d, id, "target"), OBJECT);
}

static void thread_object_that_becomes_a_node_is_wrapped(void **state) {
    verify_each_mode(state, change_unrooted_thread, verify_thread_object);
}

static void change_rooted_thread(hprof_writer *w) {
    const hprof_serial thread = write_changing_thread(w);
    hprof_root_as(w, write_leaf(w, TARGET), HPROF_ROOT_NATIVE_STACK, thread, -1);
}

static void thread_object_that_becomes_a_node_is_rejected_once_rooted(void **state) {
    ASSERT_SECOND_PASS_FAILS(change_rooted_thread, OBJECT, "\"main\"",
                             "java.lang.Thread only in the first pass");
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(next_never_returns_a_class_that_is_declared_on_demand),
        in_each_layout(superclass_that_is_declared_on_demand_keeps_its_static),
        in_each_layout(class_that_is_declared_in_the_same_branch_keeps_its_static),
        in_each_layout(reference_to_a_generated_class_id_leads_to_the_class),
        in_each_layout(raw_objects_get_the_id_of_their_class_dump),
        in_each_layout(thread_class_that_follows_a_root_has_the_statics_of_the_last_pass),
        in_each_layout(raw_instance_before_a_class_with_statics_is_rejected),
        in_each_layout(class_reference_that_is_new_in_the_second_pass_is_rejected),
        in_each_layout(thread_object_that_becomes_a_node_is_wrapped),
        in_each_layout(thread_object_that_becomes_a_node_is_rejected_once_rooted),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
