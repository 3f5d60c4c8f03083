#include "samples.h"

hprof_id write_text(hprof_writer *w, const char *utf8) {
    return hprof_string(w, HPROF_NEW, utf8, strlen(utf8));
}

hprof_writer *with_open_scope(hprof_writer *w, open_kind kind) {
    switch (kind) {
    case OPEN_INSTANCE:
        hprof_begin_instance(w, OPEN_OBJECT_ID, NODE_CLASS);
        hprof_add(w, hprof_ref(0));
        hprof_add(w, hprof_int32(1));
        break;
    case OPEN_ARRAY:
        hprof_begin_array(w, OPEN_OBJECT_ID, HPROF_INT8, 1);
        hprof_add(w, hprof_int8(1));
        break;
    case OPEN_SUBRECORD:
        hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
        put_byte_array_body(w, OPEN_OBJECT_ID, 1);
        break;
    default: hprof_begin_record(w, HPROF_TAG_CPU_SAMPLES, 0); hprof_put_u4_list(w, nullptr, 2);
    }
    return w;
}

void put_byte_array_body(hprof_writer *w, hprof_id id, uint32_t count) {
    hprof_put_id(w, id);
    hprof_put_u4_list(w, (const uint32_t[]){1, count}, 2);
    hprof_put_u1(w, HPROF_INT8);
    hprof_put_u1_list(w, NULL, count);
}

void put_empty_instance(hprof_writer *w, hprof_id id, hprof_id class_id) {
    hprof_begin_subrecord(w, HPROF_TAG_INSTANCE_DUMP);
    hprof_put_id(w, id);
    hprof_put_u4(w, 1);
    hprof_put_id(w, class_id);
    hprof_put_u4(w, 0);
    hprof_end(w);
}

void put_ref_array(hprof_writer *w, hprof_id id, const hprof_id *elements, uint32_t count) {
    put_ref_array_of_class(w, id, hprof_find_class(w, "java.lang.Object[]"), elements, count);
}

void put_ref_array_of_class(hprof_writer *w, hprof_id id, hprof_id class_id,
                            const hprof_id *elements, uint32_t count) {
    hprof_begin_subrecord(w, HPROF_TAG_OBJECT_ARRAY_DUMP);
    hprof_put_id(w, id);
    hprof_put_u4_list(w, (const uint32_t[]){1, count}, 2);
    hprof_put_id(w, class_id);
    hprof_put_id_list(w, elements, count);
    hprof_end(w);
}

void declare_numbered_classes(hprof_writer *w, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char name[160];
        snprintf(name, sizeof name, "vm.Class%0120zu", i);
        DECLARE(w, .name = name, .id = 0x20000000 + 8 * i);
    }
}

hprof_field *numbered_fields(size_t count) {
    enum { NAME_SIZE = 24 };
    hprof_field *fields = allocate_array(count, sizeof *fields + NAME_SIZE);
    char *name = (char *)(fields + count);
    for (size_t i = 0; i < count; i++, name += NAME_SIZE) {
        snprintf(name, NAME_SIZE, "f%zu", i);
        fields[i] = (hprof_field){name, HPROF_INT64, i * sizeof(int64_t), sizeof(int64_t)};
    }
    return fields;
}

/* ---- A rooted list ------------------------------------------------------------------------- */

hprof_writer *with_node_class(hprof_writer *w) {
    DECLARE(w, .name = "vm.Node", .id = NODE_CLASS,
            FIELDS(HPROF_FIELD(node, next, HPROF_REF), HPROF_FIELD(node, weight, HPROF_INT32)));
    return w;
}

static node node_at(size_t index, size_t length) {
    return (node){index + 1 < length ? node_id(index + 1) : 0, (int32_t)index};
}

void write_list(hprof_writer *w, size_t length) {
    hprof_root(w, node_id(0));
    for (size_t i = 0; i < length; i++) {
        const node n = node_at(i, length);
        hprof_instance(w, node_id(i), NODE_CLASS, &n);
    }
}

void assert_has_list(const dump *d, size_t length) {
    assert_int_equal(root_of(d, node_id(0))->kind, SUB_ROOT_JNI_GLOBAL);
    for (size_t i = 0; i < length; i++) {
        assert_int_equal(field_of(d, node_id(i), "next"), node_at(i, length).next);
        assert_int_equal(field_of(d, node_id(i), "weight"), i);
    }
}

hprof_writer *with_list(hprof_writer *w, size_t length, heap_mode mode) {
    with_node_class(w);
    if (mode == STREAMED)
        hprof_begin_heap(w);
    write_list(w, length);
    return w;
}

void assert_list_bytes(const void *bytes, size_t size, size_t length, heap_mode mode) {
    hprof_result expected = close_ok(with_list(hprof_open_memory(&standard_8), length, mode));
    assert_int_equal(size, expected.size);
    assert_true(memcmp(bytes, expected.data, size) == 0);
    free(expected.data);
}

void assert_list_file(const char *path, size_t length, heap_mode mode) {
    size_t size = 0;
    void *bytes = read_whole_file(path, &size);
    assert_list_bytes(bytes, size, length, mode);
    free(bytes);
}
