#include "id_uses.h"

hprof_writer *open_with_objects(void **state, checking_mode mode) {
    hprof_options options = options_for(state);
    options.check = mode == WITH_CHECK;
    options.follow = mode == WITH_FOLLOW;
    hprof_writer *w = with_list(hprof_open_memory(&options), SHORT_LIST, SPOOLED);
    write_text(w, "text");
    return w;
}

/* ---- Definitions --------------------------------------------------------------------------- */

static void write_incremental_instance(hprof_writer *w, hprof_id id, hprof_id next) {
    hprof_begin_instance(w, id, NODE_CLASS);
    hprof_add(w, hprof_ref(next));
    hprof_add(w, hprof_int32(DECOY_NUMBER));
    hprof_end(w);
}

static void define_struct(hprof_writer *w, hprof_id id) {
    hprof_instance(w, id, NODE_CLASS, &(node){});
}

static void define_by_name(hprof_writer *w, hprof_id id) {
    hprof_object(w, id, "vm.Node", nullptr, 0);
}

static void define_string(hprof_writer *w, hprof_id id) { hprof_string(w, id, "text", 4); }

static void define_sized_text(hprof_writer *w, hprof_id id) {
    hprof_text(w, id, HPROF_LATIN1, "text", 4, 1000);
}

void define_array(hprof_writer *w, hprof_id id) { hprof_array(w, id, HPROF_INT8, nullptr, 1); }

static void define_ref_array(hprof_writer *w, hprof_id id) {
    hprof_ref_array(w, id, 0, HPROF_REF, nullptr, 1);
}

static void define_block(hprof_writer *w, hprof_id id) { hprof_block(w, id, 0, 64, nullptr, 0); }

static void define_incremental_instance(hprof_writer *w, hprof_id id) {
    write_incremental_instance(w, id, 0);
}

static void define_incremental_array(hprof_writer *w, hprof_id id) {
    hprof_begin_array(w, id, HPROF_INT8, 0);
    hprof_end(w);
}

static void define_incremental_ref_array(hprof_writer *w, hprof_id id) {
    hprof_begin_ref_array(w, id, 0, HPROF_REF, 0);
    hprof_end(w);
}

static void define_empty_node(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, id, "Row", 0);
    hprof_end(w);
}

static void define_large_node(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, id, "Table", 100'000);
    hprof_add_named(w, "count", hprof_int32(1));
    hprof_add_elements(w, nullptr, 100);
    hprof_end(w);
}

static void define_class(hprof_writer *w, hprof_id id) { DECLARE(w, .name = "vm.Other", .id = id); }

static void define_raw_array(hprof_writer *w, hprof_id id) {
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    put_byte_array_body(w, id, 0);
    hprof_end(w);
}

const id_definition id_definitions[] = {
    {define_struct, "hprof_instance", DEFINES_OBJECT},
    {define_by_name, "hprof_object", DEFINES_OBJECT},
    {define_string, "hprof_string", DEFINES_OBJECT},
    {define_sized_text, "hprof_text", DEFINES_OBJECT},
    {define_array, "hprof_array", DEFINES_OBJECT},
    {define_ref_array, "hprof_ref_array", DEFINES_OBJECT},
    {define_block, "hprof_block", DEFINES_OBJECT},
    {define_incremental_instance, "hprof_begin_instance", DEFINES_OBJECT},
    {define_incremental_array, "hprof_begin_array", DEFINES_OBJECT},
    {define_incremental_ref_array, "hprof_begin_ref_array", DEFINES_OBJECT},
    {define_empty_node, "hprof_begin_node", DEFINES_NODE},
    {define_large_node, "hprof_begin_node", DEFINES_NODE},
    {define_class, "hprof_class", DEFINES_CLASS},
    {define_raw_array, "hprof_put_id", DEFINES_RAW_OBJECT},
};

/* ---- References from instances and arrays -------------------------------------------------- */

void refer_from_struct(hprof_writer *w, hprof_id id) {
    hprof_instance(w, OWNER_ID, NODE_CLASS, &(node){id, DECOY_NUMBER});
}

static void refer_from_wide_struct(hprof_writer *w, hprof_id id) {
    const hprof_id class_id =
        DECLARE(w, .name = "vm.Triple",
                FIELDS({"a", HPROF_REF, 0, 8}, {"b", HPROF_REF, 8, 8}, {"c", HPROF_REF, 16, 8}));
    hprof_instance(w, OWNER_ID, class_id, (const hprof_id[]){0, id, 0});
}

static void refer_from_named_value(hprof_writer *w, hprof_id id) {
    hprof_object(w, OWNER_ID, "vm.Node", HPROF_VALUES({"next", hprof_ref(id)}));
}

static void refer_from_added_field(hprof_writer *w, hprof_id id) {
    write_incremental_instance(w, OWNER_ID, id);
}

static void refer_from_array(hprof_writer *w, hprof_id id) {
    hprof_ref_array(w, OWNER_ID, 0, HPROF_REF, (const hprof_id[]){0, id, id, OWNER_ID}, 4);
}

static void refer_from_large_array(hprof_writer *w, hprof_id id) {
    static hprof_id elements[MIB / 3];
    elements[COUNT_OF(elements) - 1] = id;
    hprof_ref_array(w, OWNER_ID, 0, HPROF_REF, elements, COUNT_OF(elements));
}

static void refer_from_ref32_array(hprof_writer *w, hprof_id id) {
    hprof_ref_array(w, OWNER_ID, 0, HPROF_REF32, (const uint32_t[]){0, (uint32_t)id}, 2);
}

static void refer_from_pointer_array(hprof_writer *w, hprof_id id) {
    void *const elements[] = {nullptr, (void *)(uintptr_t)id};
    hprof_ref_array(w, OWNER_ID, 0, HPROF_POINTER, (const void *)elements, COUNT_OF(elements));
}

static void refer_from_block(hprof_writer *w, hprof_id id) {
    hprof_block(w, OWNER_ID, 0, 64, &id, 1);
}

static void refer_from_added_element(hprof_writer *w, hprof_id id) {
    hprof_begin_ref_array(w, OWNER_ID, 0, HPROF_REF32, 1);
    hprof_add(w, hprof_ref(id));
    hprof_end(w);
}

static void refer_from_added_elements(hprof_writer *w, hprof_id id) {
    hprof_begin_ref_array(w, OWNER_ID, 0, HPROF_REF, MIB / 2);
    hprof_add_elements(w, nullptr, MIB / 2 - 1);
    hprof_add_elements(w, &id, 1);
    hprof_end(w);
}

/* ---- References from nodes ----------------------------------------------------------------- */

static void refer_from_node_key(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, OWNER_ID, "Row", 0);
    hprof_add_named(w, "number", hprof_int64(DECOY_NUMBER));
    hprof_add_named(w, "held", hprof_ref(id));
    hprof_end(w);
}

/* The class name has had so many shapes that this node is more than one object. */
static void refer_from_node_with_rare_shape(hprof_writer *w, hprof_id id) {
    for (char key[] = "a"; key[0] <= 'z'; key[0]++) {
        hprof_begin_node(w, HPROF_NEW, "Row", 0);
        hprof_add_named(w, key, hprof_bool(true));
        hprof_end(w);
    }
    hprof_begin_node(w, OWNER_ID, "Row", 400);
    hprof_add_named(w, "held", hprof_ref(id));
    hprof_end(w);
}

static void refer_from_node_entry(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, OWNER_ID, "Row", 0);
    hprof_add_entry(w, "held, unterminated", 4, hprof_ref(id));
    hprof_end(w);
}

static void refer_from_node_element(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, OWNER_ID, "list", 0);
    hprof_add(w, hprof_int64(DECOY_NUMBER));
    hprof_add(w, hprof_ref(id));
    hprof_end(w);
}

static void refer_from_node_elements(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, OWNER_ID, "list", 100);
    hprof_add_elements(w, &id, 1);
    hprof_end(w);
}

static void refer_from_node_with_keys_and_elements(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, OWNER_ID, "list", 0);
    hprof_add_named(w, "self", hprof_ref(OWNER_ID));
    hprof_add_elements(w, nullptr, 100);
    hprof_add_elements(w, &id, 1);
    hprof_end(w);
}

static void refer_from_huge_node(hprof_writer *w, hprof_id id) {
    hprof_begin_node(w, OWNER_ID, "list", 0);
    hprof_add(w, hprof_ref(id));
    hprof_add_elements(w, nullptr, MIB / 2);
    hprof_end(w);
}

/* ---- References from classes and roots ----------------------------------------------------- */

static void refer_from_static(hprof_writer *w, hprof_id id) {
    DECLARE(w, .name = "vm.Globals", .id = OWNER_ID,
            STATICS({"number", hprof_int64(DECOY_NUMBER)}, {"held", hprof_ref(id)}));
}

static void refer_from_loader(hprof_writer *w, hprof_id id) {
    DECLARE(w, .name = "vm.Loaded", .id = OWNER_ID, .loader = id);
}

static void refer_from_signers(hprof_writer *w, hprof_id id) {
    DECLARE(w, .name = "vm.Loaded", .id = OWNER_ID, .signers = id);
}

static void refer_from_protection_domain(hprof_writer *w, hprof_id id) {
    DECLARE(w, .name = "vm.Loaded", .id = OWNER_ID, .protection_domain = id);
}

static void refer_from_thread(hprof_writer *w, hprof_id id) { THREAD(w, .object = id); }

static void refer_from_local(hprof_writer *w, hprof_id id) {
    hprof_root_as(w, id, HPROF_ROOT_JAVA_FRAME, THREAD(w, .name = "main"), -1);
}

/* ---- References from raw records ----------------------------------------------------------- */

static void refer_from_raw_root(hprof_writer *w, hprof_id id) {
    hprof_begin_subrecord(w, HPROF_TAG_ROOT_MONITOR_USED);
    hprof_put_id(w, id);
    hprof_end(w);
}

static void refer_from_raw_instance(hprof_writer *w, hprof_id id) {
    hprof_begin_subrecord(w, HPROF_TAG_INSTANCE_DUMP);
    hprof_put_id(w, OWNER_ID);
    hprof_put_u4(w, 1);
    hprof_put_id(w, NODE_CLASS);
    const size_t size_offset = hprof_offset(w);
    hprof_put_u4(w, 0);
    hprof_put_id(w, id);
    hprof_put_u4(w, DECOY_NUMBER);
    hprof_patch_u4(w, size_offset, (uint32_t)(hprof_offset(w) - size_offset - 4));
    hprof_end(w);
}

static void refer_from_raw_array(hprof_writer *w, hprof_id id) {
    put_ref_array(w, OWNER_ID, (const hprof_id[]){0, id}, 2);
}

const id_reference id_references[] = {
    {refer_from_struct, "hprof_instance", FROM_OBJECT, .referrer = "vm.Node.next"},
    {refer_from_wide_struct, "hprof_instance", FROM_OBJECT, .referrer = "vm.Triple.b"},
    {refer_from_named_value, "hprof_object", FROM_OBJECT, .referrer = "vm.Node.next"},
    {refer_from_added_field, "hprof_add", FROM_OBJECT, .referrer = "vm.Node.next"},
    {refer_from_array, "hprof_ref_array", FROM_OBJECT, .referrer = "java.lang.Object[]"},
    {refer_from_large_array, "hprof_ref_array", FROM_OBJECT, .referrer = "java.lang.Object[]"},
    {refer_from_ref32_array, "hprof_ref_array", FROM_OBJECT, .referrer = "java.lang.Object[]",
     .is_32_bit = true},
    {refer_from_pointer_array, "hprof_ref_array", FROM_OBJECT, .referrer = "java.lang.Object[]",
     .is_32_bit = sizeof(void *) == 4},
    {refer_from_block, "hprof_block", FROM_OBJECT, .referrer = "java.lang.Object[]"},
    {refer_from_added_element, "hprof_add", FROM_OBJECT, .referrer = "java.lang.Object[]"},
    {refer_from_added_elements, "hprof_add_elements", FROM_OBJECT,
     .referrer = "java.lang.Object[]"},
    {refer_from_node_key, "hprof_add_named", FROM_OBJECT, .referrer = "Row.held"},
    {refer_from_node_with_rare_shape, "hprof_add_named", FROM_OBJECT, .referrer = "Row"},
    {refer_from_node_entry, "hprof_add_entry", FROM_OBJECT, .referrer = "Row.held"},
    {refer_from_node_element, "hprof_add", FROM_OBJECT, .referrer = "list"},
    {refer_from_node_elements, "hprof_add_elements", FROM_OBJECT, .referrer = "list"},
    {refer_from_node_with_keys_and_elements, "hprof_add_elements", FROM_OBJECT, .referrer = "list"},
    {refer_from_huge_node, "hprof_add", FROM_OBJECT, .referrer = "list"},
    {refer_from_static, "hprof_class", FROM_CLASS, .referrer = "vm.Globals.held", .is_root = true},
    {refer_from_loader, "hprof_class", FROM_CLASS, .referrer = "vm.Loaded.loader"},
    {refer_from_signers, "hprof_class", FROM_CLASS, .referrer = "vm.Loaded.signers"},
    {refer_from_protection_domain, "hprof_class", FROM_CLASS,
     .referrer = "vm.Loaded.protection_domain"},
    {refer_from_thread, "hprof_thread", FROM_ROOT, .referrer = "thread", .is_root = true},
    {refer_from_local, "hprof_root_as", FROM_ROOT, .referrer = "a root", .is_root = true},
    {hprof_root, "hprof_root", FROM_ROOT, .referrer = "a root", .is_root = true},
    {refer_from_raw_root, "hprof_put_id", FROM_RAW_RECORD, .referrer = "", .is_root = true},
    {refer_from_raw_instance, "hprof_put_id", FROM_RAW_RECORD, .referrer = ""},
    {refer_from_raw_array, "hprof_put_id_list", FROM_RAW_RECORD, .referrer = ""},
};
