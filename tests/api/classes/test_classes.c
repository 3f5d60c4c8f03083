/* Declaring and finding classes, and the built-in ones. */
#include "support/samples.h"

static const char *const built_ins[] = {
    "java.lang.Object",
    "java.lang.Class",
    "java.lang.ClassLoader",
    "java.lang.Thread",
    "java.lang.String",
    "java.lang.StringUTF16",
    "java.lang.ref.Reference",
    "java.lang.ref.WeakReference",
    "java.lang.ref.SoftReference",
    "java.lang.ref.FinalReference",
    "java.lang.ref.PhantomReference",
    "java.lang.Object[]",
    "boolean[]",
    "char[]",
    "float[]",
    "double[]",
    "byte[]",
    "short[]",
    "int[]",
    "long[]",
};

/* ---- Declaring ----------------------------------------------------------------------------- */

static void class_dump_holds_the_whole_description(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id base = DECLARE(w, .name = "vm.Base");
    const hprof_id id =
        DECLARE(w, .name = "vm.Full", .id = 0x500, .super = base, .instance_size = 100,
                .loader = 0x1000, .signers = 0x2000, .protection_domain = 0x3000,
                FIELDS(FIELD("a", HPROF_POINTER), FIELD("b", HPROF_CHAR16)));
    for (hprof_id object = 0x1000; object <= 0x3000; object += 0x1000)
        hprof_instance(w, object, base, NULL);
    assert_int_equal(id, 0x500);

    dump *d = close_and_read(w);
    const dump_class *c = class_with_id(d, id);
    assert_string_equal(c->source_name, "vm.Full");
    assert_int_equal(c->super, base);
    assert_int_equal(c->instance_size, 100);
    assert_int_equal(c->loader, 0x1000);
    assert_int_equal(c->signers, 0x2000);
    assert_int_equal(c->protection_domain, 0x3000);
    assert_int_equal(c->field_count, 2);
    assert_int_equal(c->fields[0].type, TYPE_REF);
    assert_string_equal(c->fields[1].name, "b");
    assert_null(dump_find_root(d, id));
    assert_int_equal(root_of(d, base)->kind, SUB_ROOT_STICKY_CLASS);
    assert_int_equal(class_with_id(d, base)->super, class_named(d, "java.lang.Object")->id);
    dump_free(d);
}

static void statics_of_every_type_keep_their_values(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_named_value statics[] = {
        {"ref", hprof_ref(write_text(w, "held"))},
        {"bool", hprof_bool(true)},
        {"char", hprof_char16(0xFFFE)},
        {"float", hprof_float32(0.5F)},
        {"double", hprof_float64(-0.25)},
        {"byte", hprof_int8(-1)},
        {"short", hprof_int16(-2)},
        {"int", hprof_int32(-3)},
        {"long", hprof_int64(-4)},
    };
    DECLARE(w, .name = "vm.Globals", .statics = statics, .static_count = COUNT_OF(statics));

    dump *d = close_and_read(w);
    const dump_class *c = class_named(d, "vm.Globals");
    assert_int_equal(c->static_count, COUNT_OF(statics));
    for (size_t i = 0; i < COUNT_OF(statics); i++) {
        assert_string_equal(c->statics[i].name, statics[i].name);
        assert_int_equal(c->statics[i].type, statics[i].value.type);
        assert_int_equal(c->statics[i].bits, statics[i].value.bits);
    }
    dump_free(d);
}

static void default_size_is_a_header_and_the_fields_rounded_up_for_each_class(void **state) {
    const bool wide = options_for(state).id_size == 8;
    hprof_writer *w = open_memory(state);
    const hprof_id base =
        DECLARE(w, .name = "Base", FIELDS(FIELD("a", HPROF_REF), FIELD("b", HPROF_INT32)));
    const hprof_id derived =
        DECLARE(w, .name = "Derived", .super = base, FIELDS(FIELD("c", HPROF_INT8)));
    dump *d = close_and_read(w);
    assert_int_equal(class_named(d, "java.lang.Object")->instance_size, wide ? 16 : 8);
    assert_int_equal(class_with_id(d, base)->instance_size, wide ? 32 : 16);
    assert_int_equal(class_with_id(d, derived)->instance_size, wide ? 40 : 24);
    dump_free(d);
}

static void offset_of_a_field_without_a_size_is_ignored(void **state) {
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "vm.Loose", FIELDS({"x", HPROF_INT8, SIZE_MAX, 0}));
    hprof_object(w, 0x1000, "vm.Loose", HPROF_VALUES({"x", hprof_int8(7)}));
    dump *d = close_and_read(w);
    assert_int_equal(field_of(d, 0x1000, "x"), 7);
    dump_free(d);
}

static void superclass_may_follow_its_subclass(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id leaf = DECLARE(w, .name = "vm.Leaf", .super = NODE_CLASS);
    write_text(w, "another object may come between");
    hprof_instance(with_node_class(w), 0x1000, leaf, &(node){0, 5});
    dump *d = close_and_read(w);
    assert_int_equal(field_of(d, 0x1000, "weight"), 5);
    dump_free(d);
}

static void has_class_knows_declared_ids_only(void **state) {
    hprof_writer *w = open_memory(state);
    assert_false(hprof_has_class(w, NODE_CLASS));
    with_list(w, 1, STREAMED);
    assert_true(hprof_has_class(w, NODE_CLASS));
    assert_true(hprof_has_class(w, hprof_find_class(w, "int[]")));
    assert_false(hprof_has_class(w, node_id(0)));
    assert_false(hprof_has_class(w, 0));
    assert_false(hprof_has_class(w, HPROF_NEW));
    dump_free(close_and_read(w));
}

static void classes_may_share_a_name_and_the_first_is_found(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id first = DECLARE(w, .name = "vm.Twin"), second = DECLARE(w, .name = "vm/Twin");
    assert_int_not_equal(first, second);
    assert_int_equal(hprof_find_class(w, "vm/Twin"), first);
    assert_int_equal(hprof_find_class(w, "vm.Other"), 0);
    hprof_begin_heap(w);
    assert_int_equal(hprof_find_class(w, "vm.Twin"), first);
    assert_int_equal(hprof_find_class(w, "vm.Other"), 0);
    dump *d = close_and_read(w);
    assert_string_equal(class_with_id(d, second)->source_name, "vm.Twin");
    dump_free(d);
}

/* ---- Built in ------------------------------------------------------------------------------ */

static void built_ins_are_found_before_and_after_the_heap_begins(void **state) {
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        hprof_id ids[COUNT_OF(built_ins)];
        hprof_writer *w = with_list(open_memory(state), 1, mode);
        for (size_t i = COUNT_OF(built_ins); i--;)
            ids[i] = hprof_find_class(w, built_ins[i]);
        dump *d = close_and_read(w);
        if (mode == SPOOLED) /* hprof_begin_heap also declares the classes for sizes. */
            assert_int_equal(d->class_count, COUNT_OF(built_ins) + 1);
        for (size_t i = 0; i < COUNT_OF(built_ins); i++)
            assert_int_equal(class_named(d, built_ins[i])->id, ids[i]);
        dump_free(d);
    }
}

static void built_in_that_the_dump_does_not_need_is_not_found_later(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_begin_heap(w);
    assert_int_equal(hprof_find_class(w, "java.lang.StringUTF16"), 0);
    dump_free(close_and_read(w));
}

static void each_kind_of_reference_inherits_the_referent(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id target = write_text(w, "target");
    const char *const *kinds = &built_ins[7];
    for (size_t i = 0; i < 4; i++)
        hprof_object(w, node_id(i), kinds[i], HPROF_VALUES({"referent", hprof_ref(target)}));
    dump *d = close_and_read(w);
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(class_named(d, kinds[i])->super,
                         class_named(d, "java.lang.ref.Reference")->id);
        assert_int_equal(field_of(d, node_id(i), "referent"), target);
    }
    dump_free(d);
}

static void own_classes_replace_the_built_ins_in_any_order(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_field referent = FIELD("referent", HPROF_REF);
    for (size_t i = COUNT_OF(built_ins); i--;)
        DECLARE(w, .name = built_ins[i], .id = 0x100 + 8 * i, .fields = &referent,
                .field_count = strcmp(built_ins[i], "java.lang.ref.Reference") == 0);
    const hprof_id array = hprof_ref_array(w, HPROF_NEW, 0, HPROF_REF, NULL, 1);

    dump *d = close_and_read(w);
    assert_int_equal(d->class_count, COUNT_OF(built_ins));
    for (size_t i = 0; i < COUNT_OF(built_ins); i++) {
        assert_int_equal(class_named(d, built_ins[i])->id, 0x100 + 8 * i);
        assert_int_equal(class_named(d, built_ins[i])->super, i ? 0x100 : 0);
    }
    assert_int_equal(object_with_id(d, array)->class_id, class_named(d, "java.lang.Object[]")->id);
    dump_free(d);
}

static void own_object_is_at_least_two_ids_large(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id object = DECLARE(w, .name = "java/lang/Object", .instance_size = 1);
    const hprof_id small = DECLARE(w, .name = "vm.Small", .instance_size = 1);
    dump *d = close_and_read(w);
    assert_int_equal(class_with_id(d, object)->instance_size, 2 * d->id_size);
    assert_int_equal(class_with_id(d, small)->instance_size, 1);
    dump_free(d);
}

static void fields_of_own_object_reach_the_built_ins(void **state) {
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "java.lang.Object", FIELDS(FIELD("shadow$_monitor_", HPROF_INT32)));
    const hprof_id text = write_text(w, "text");
    dump *d = close_and_read(w);
    assert_text(d, text, "text");
    assert_int_equal(field_of(d, text, "shadow$_monitor_"), 0);
    dump_free(d);
}

static void own_string_is_filled_by_field_name_and_type(void **state) {
    for (int coded = 0; coded <= 1; coded++) {
        hprof_writer *w = open_memory(state);
        const hprof_id own =
            DECLARE(w, .name = "java.lang.String",
                    FIELDS(FIELD("hash", HPROF_INT32), FIELD("count", HPROF_INT32),
                           FIELD("coder", coded ? HPROF_INT8 : HPROF_INT64),
                           FIELD("value", HPROF_REF), FIELD("offset", HPROF_INT32)));
        const hprof_id ids[] = {write_text(w, "caf\xC3\xA9"), write_text(w, "caf\xC3\xA9")};

        dump *d = close_and_read(w);
        for (size_t i = 0; i < COUNT_OF(ids); i++) {
            const dump_object *array = object_with_id(d, field_of(d, ids[i], "value"));
            assert_text(d, ids[i], "caf\xC3\xA9");
            assert_int_equal(object_with_id(d, ids[i])->class_id, own);
            assert_int_equal(array->type, TYPE_CHAR);
            assert_int_equal(field_of(d, ids[i], "count"), array->count);
            assert_int_equal(field_of(d, ids[i], "coder"), coded ? hprof_int8(-1).bits : 0);
            assert_int_equal(field_of(d, ids[i], "hash"), 0);
        }
        dump_free(d);
    }
}

static void own_thread_is_filled_by_field_name_and_type(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial serial = THREAD(w, .name = "main");
    const hprof_id own = DECLARE(w, .name = "java.lang.Thread",
                                 FIELDS(FIELD("eetop", HPROF_INT64), FIELD("tid", HPROF_INT32),
                                        FIELD("priority", HPROF_INT32), FIELD("name", HPROF_REF)));
    dump *d = close_and_read(w);
    const hprof_id thread = thread_with_serial(d, serial)->id;
    assert_int_equal(object_with_id(d, thread)->class_id, own);
    assert_text(d, field_of(d, thread, "name"), "main");
    assert_int_equal(field_of(d, thread, "priority"), 5);
    assert_int_equal(field_of(d, thread, "tid"), 0);
    assert_int_equal(field_of(d, thread, "eetop"), 0);
    dump_free(d);
}

/* Where VisualVM learns the byte order of text. */
static void string_utf16_states_little_endian(void **state) {
    dump *d = close_and_read(open_memory(state));
    const hprof_id utf16 = class_named(d, "java.lang.StringUTF16")->id;
    assert_int_equal(static_of(d, utf16, "HI_BYTE_SHIFT"), 0);
    assert_int_equal(static_of(d, utf16, "LO_BYTE_SHIFT"), 8);
    dump_free(d);
}

/* Only MAT assumes that a loader holds its classes. */
static void class_with_a_loader_is_a_root_if_it_has_a_reference_static(void **state) {
    const hprof_type types[] = {HPROF_REF, HPROF_POINTER, HPROF_REF32, HPROF_INT64};
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        for (size_t i = 0; i < COUNT_OF(types); i++) {
            hprof_writer *w = open_memory(state);
            const hprof_id id =
                DECLARE(w, .name = "vm.Plugin", .loader = node_id(0),
                        STATICS({"n", hprof_int8(1)}, {"cache", {0x1000, types[i]}}));
            with_list(w, 1, mode);
            hprof_array(w, 0x1000, HPROF_INT8, nullptr, 1000);
            dump *d = close_and_read(w);
            assert_int_equal(dump_find_root(d, id) != nullptr, is_reference_type(types[i]));
            dump_free(d);
        }
    }
}

static void class_is_no_root_if_loaders_refer_to_their_classes(void **state) {
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "java.lang.ClassLoader", FIELDS(FIELD("classes", HPROF_REF)));
    const hprof_id id = DECLARE(w, .name = "vm.Plugin", .loader = 0x2000,
                                STATICS({"cache", hprof_ref(write_text(w, "held"))}));
    const hprof_id classes = hprof_ref_array(w, HPROF_NEW, 0, HPROF_REF, &id, 1);
    hprof_root(w, hprof_object(w, 0x2000, "java.lang.ClassLoader",
                               HPROF_VALUES({"classes", hprof_ref(classes)})));
    dump *d = close_and_read(w);
    assert_null(dump_find_root(d, id));
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(class_dump_holds_the_whole_description),
        in_each_layout(statics_of_every_type_keep_their_values),
        in_each_layout(default_size_is_a_header_and_the_fields_rounded_up_for_each_class),
        cmocka_unit_test(offset_of_a_field_without_a_size_is_ignored),
        in_each_layout(superclass_may_follow_its_subclass),
        cmocka_unit_test(has_class_knows_declared_ids_only),
        in_each_layout(classes_may_share_a_name_and_the_first_is_found),
        cmocka_unit_test(built_ins_are_found_before_and_after_the_heap_begins),
        in_layout(built_in_that_the_dump_does_not_need_is_not_found_later, android_4),
        in_each_layout(each_kind_of_reference_inherits_the_referent),
        in_each_layout(own_classes_replace_the_built_ins_in_any_order),
        in_each_layout(own_object_is_at_least_two_ids_large),
        in_each_layout(fields_of_own_object_reach_the_built_ins),
        in_each_layout(own_string_is_filled_by_field_name_and_type),
        in_each_layout(own_thread_is_filled_by_field_name_and_type),
        cmocka_unit_test(string_utf16_states_little_endian),
        in_each_layout(class_with_a_loader_is_a_root_if_it_has_a_reference_static),
        in_each_layout(class_is_no_root_if_loaders_refer_to_their_classes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
