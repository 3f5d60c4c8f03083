/* Invalid classes and instances are rejected with the call, the values and the offending id. */
#include "support/samples.h"

constexpr hprof_id OBJECT = 0x1000;
constexpr hprof_id CLASS = 0x208;
constexpr hprof_id BASE_CLASS = 0x308;

#define DECLARE_BAD(...) DECLARE(w, .name = "vm.Bad", .id = CLASS, __VA_ARGS__)

/* ---- Classes ------------------------------------------------------------------------------- */

static void null_argument_is_rejected(void **state) {
    REJECTS(hprof_class(w, nullptr), "hprof_class", 0, "info is NULL");
    REJECTS(DECLARE(w, .name = nullptr), "hprof_class", 0, "name is NULL");
    REJECTS(DECLARE_BAD(.field_count = 3), "hprof_class", CLASS, "vm.Bad", "fields is NULL", "3");
    REJECTS(DECLARE_BAD(.static_count = 3), "hprof_class", CLASS, "vm.Bad", "statics is NULL", "3");
    REJECTS(hprof_find_class(w, nullptr), "hprof_find_class", 0, "name is NULL");
    REJECTS(hprof_object(w, OBJECT, nullptr, nullptr, 0), "hprof_object", 0, "class_name is NULL");
    REJECTS(hprof_object(w, OBJECT, "vm.Node", nullptr, 3), "hprof_object", 0, "values is NULL");
    REJECTS(hprof_instance(w, OBJECT, NODE_CLASS, nullptr), "hprof_instance", OBJECT,
            "object is NULL", "vm.Node");
}

static void class_declared_twice_is_rejected(void **state) {
    REJECTS(DECLARE(w, .name = "vm.Twin", .id = NODE_CLASS), "hprof_class", NODE_CLASS, "vm.Twin",
            "0x108", "already declared as vm.Node", "hprof_has_class");
    REJECTS(DECLARE(w, .name = "java/lang/Object", .id = CLASS), "hprof_class", CLASS,
            "java.lang.Object", "built", "before any object");
    REJECTS((hprof_find_class(w, "[I"), DECLARE(w, .name = "int[]")), "hprof_class", 0, "int[]",
            "built");
    REJECTS((DECLARE(w, .name = "java.lang.String"),
             DECLARE(w, .name = "java/lang/String", .id = CLASS)),
            "hprof_class", CLASS, "java.lang.String", "twice");
    REJECTS((DECLARE(w, .name = "int[][]"), DECLARE(w, .name = "[[I"), DECLARE(w, .name = "long[]"),
             DECLARE(w, .name = "[Llong;", .id = CLASS)),
            "hprof_class", CLASS, "long[]", "twice");

    hprof_writer *w = hprof_open_memory(&(hprof_options){.first_id = CLASS});
    DECLARE(w, .name = "vm.Chosen", .id = CLASS);
    DECLARE(w, .name = "vm.New");
    assert_rejected(w, "hprof_class: ", "0x208", "first_id");
}

static void invalid_field_is_rejected(void **state) {
    const char *const call = "hprof_class";
    REJECTS(DECLARE_BAD(FIELDS(FIELD("x", HPROF_INT8), FIELD(nullptr, HPROF_INT8))), call, CLASS,
            "vm.Bad", "fields[1].name is NULL");
    REJECTS(DECLARE_BAD(STATICS({nullptr, hprof_int8(1)})), call, CLASS, "vm.Bad",
            "statics[0].name is NULL");
    REJECTS(DECLARE_BAD(FIELDS(FIELD("x", (hprof_type)3))), call, CLASS, "vm.Bad.x", "type 3",
            "hprof_type");
    REJECTS(DECLARE_BAD(FIELDS(FIELD("x", (hprof_type)14))), call, CLASS, "vm.Bad.x", "type 14");
    REJECTS(DECLARE_BAD(STATICS({.name = "s"})), call, CLASS, "vm.Bad.s", "type 0");
    REJECTS(DECLARE_BAD(FIELDS(HPROF_FIELD(node, weight, HPROF_INT64))), call, CLASS,
            "vm.Bad.weight", "size 4", "HPROF_INT64", "8");
    REJECTS(DECLARE_BAD(FIELDS(HPROF_FIELD(node, next, HPROF_REF32))), call, CLASS, "vm.Bad.next",
            "size 8", "HPROF_REF32", "4");
    REJECTS(DECLARE_BAD(FIELDS({"x", HPROF_INT8, (size_t)-8, 1})), call, CLASS, "vm.Bad.x",
            "offset");
}

static void broken_hierarchy_is_rejected_at_first_use_or_at_close(void **state) {
    REJECTS(hprof_instance(w, OBJECT, DECLARE_BAD(.super = BASE_CLASS), nullptr), "hprof_instance",
            BASE_CLASS, "super", "0x308", "vm.Bad", "not declared");
    REJECTS(DECLARE_BAD(.super = BASE_CLASS), "hprof_close", BASE_CLASS, "0x308", "vm.Bad");
    REJECTS((DECLARE_BAD(.super = BASE_CLASS), hprof_begin_heap(w)), "hprof_begin_heap", BASE_CLASS,
            "0x308", "vm.Bad");
    REJECTS((DECLARE(w, .name = "java.lang.String", .super = BASE_CLASS), write_text(w, "text")),
            "hprof_string", BASE_CLASS, "0x308", "java.lang.String");
    REJECTS(DECLARE_BAD(.super = CLASS), "hprof_close", CLASS, "vm.Bad", "cycle");
    REJECTS((DECLARE(w, .name = "A", .id = BASE_CLASS, .super = CLASS),
             hprof_begin_instance(w, OBJECT, DECLARE_BAD(.super = BASE_CLASS))),
            "hprof_begin_instance", CLASS, "vm.Bad", "cycle");
}

static void callers_built_in_class_without_its_required_field_is_rejected(void **state) {
    REJECTS(
        (DECLARE(w, .name = "java.lang.String", .id = CLASS, FIELDS(FIELD("value", HPROF_INT64))),
         write_text(w, "text")),
        "hprof_string", CLASS, "java.lang.String", "reference field", "value");
    REJECTS((DECLARE(w, .name = "java.lang.Thread", .id = CLASS), THREAD(w, .name = "main")),
            "hprof_close", CLASS, "java.lang.Thread", "reference field", "name");
    REJECTS(DECLARE(w, .name = "java.lang.ref.Reference", .id = CLASS), "hprof_close", CLASS,
            "java.lang.ref.Reference", "reference field", "referent");
}

/* ---- Instances ----------------------------------------------------------------------------- */

static void object_of_an_undeclared_class_is_rejected(void **state) {
    const char *const cause = "class_id 0x208 is not declared";
    REJECTS(hprof_instance(w, OBJECT, CLASS, &(node){}), "hprof_instance", CLASS, cause,
            "hprof_class");
    REJECTS(hprof_begin_instance(w, OBJECT, CLASS), "hprof_begin_instance", CLASS, cause);
    REJECTS(hprof_ref_array(w, OBJECT, CLASS, HPROF_REF, nullptr, 0), "hprof_ref_array", CLASS,
            cause);
    REJECTS(hprof_begin_ref_array(w, OBJECT, CLASS, HPROF_REF, 0), "hprof_begin_ref_array", CLASS,
            cause);
    REJECTS(hprof_block(w, OBJECT, CLASS, 64, nullptr, 0), "hprof_block", CLASS, cause);
    REJECTS(hprof_instance(w, OBJECT, 0, &(node){}), "hprof_instance", 0, "class_id 0x0");
}

static void instance_of_an_array_class_is_rejected(void **state) {
    REJECTS(hprof_instance(w, OBJECT, DECLARE(w, .name = "A[]", .id = CLASS), ""), "hprof_instance",
            CLASS, "A[]", "array class", "hprof_ref_array");
}

static void struct_with_an_unsized_field_is_rejected(void **state) {
    REJECTS(hprof_instance(w, OBJECT, DECLARE_BAD(FIELDS(FIELD("x", HPROF_INT8))), ""),
            "hprof_instance", CLASS, "vm.Bad.x", "size", "HPROF_FIELD");
    REJECTS((DECLARE(w, .name = "Base", .id = BASE_CLASS, FIELDS(FIELD("x", HPROF_INT8))),
             hprof_instance(w, OBJECT, DECLARE_BAD(.super = BASE_CLASS), "")),
            "hprof_instance", CLASS, "vm.Bad.x", "size");
}

#define WRITE_BY_NAME(...) hprof_object(w, OBJECT, "vm.Node", HPROF_VALUES(__VA_ARGS__))

static void invalid_named_value_is_rejected(void **state) {
    const char *const call = "hprof_object";
    const hprof_value one = hprof_int32(1);
    REJECTS(WRITE_BY_NAME({"height", one}), call, OBJECT, "vm.Node", "no field", "height");
    REJECTS((hprof_name(w, "height"), WRITE_BY_NAME({"weight", one}, {"height", one})), call,
            OBJECT, "vm.Node", "no field", "height");
    REJECTS(WRITE_BY_NAME({"next", hprof_ref(0)}, {"weight", one}, {"height", one}), call, OBJECT,
            "vm.Node", "no field", "height");
    REJECTS(WRITE_BY_NAME({"weight", one}, {"weight", one}), call, OBJECT, "vm.Node.weight",
            "twice");
    REJECTS(hprof_object(w, OBJECT, "New", HPROF_VALUES({"x", one}, {"x", one})), call, OBJECT,
            "New.x", "twice");
    REJECTS(WRITE_BY_NAME({"next", one}), call, OBJECT, "vm.Node.next", "HPROF_REF", "HPROF_INT32");
    REJECTS(WRITE_BY_NAME({nullptr, one}), call, OBJECT, "vm.Node", "values[0].name is NULL");
}

static void add_values(hprof_writer *w, const hprof_value *values, size_t count) {
    hprof_begin_instance(w, OBJECT, NODE_CLASS);
    for (size_t i = 0; i < count; i++)
        hprof_add(w, values[i]);
    hprof_end(w);
}

static void wrong_type_or_count_of_added_values_is_rejected(void **state) {
    const hprof_value values[] = {hprof_ref(0), hprof_int32(1), hprof_int32(2)};
    REJECTS(add_values(w, values, 1), "hprof_end", OBJECT, "vm.Node.weight", "no value");
    REJECTS(add_values(w, values, 3), "hprof_add", OBJECT, "vm.Node", "2 fields");
    REJECTS(add_values(w, values + 1, 2), "hprof_add", OBJECT, "vm.Node.next", "HPROF_REF",
            "HPROF_INT32");
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(null_argument_is_rejected),
        in_each_layout(class_declared_twice_is_rejected),
        in_each_layout(invalid_field_is_rejected),
        in_each_layout(broken_hierarchy_is_rejected_at_first_use_or_at_close),
        in_each_layout(callers_built_in_class_without_its_required_field_is_rejected),
        in_each_layout(object_of_an_undeclared_class_is_rejected),
        in_each_layout(instance_of_an_array_class_is_rejected),
        in_each_layout(struct_with_an_unsized_field_is_rejected),
        in_each_layout(invalid_named_value_is_rejected),
        in_each_layout(wrong_type_or_count_of_added_values_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
