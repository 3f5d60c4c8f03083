/* Invalid raw records are rejected, and so is a sub-record whose length contradicts its layout. */
#include "support/id_uses.h"

constexpr hprof_id OBJECT = 0x1000;

/* ---- Calls --------------------------------------------------------------------------------- */

static void put_without_an_open_record_is_rejected(void **state) {
    REJECTS(hprof_put_u1(w, 1), "hprof_put_u1", 0, "open", "begin a record");
    REJECTS(hprof_put_u2(w, 1), "hprof_put_u2", 0, "open");
    REJECTS(hprof_put_u4(w, 1), "hprof_put_u4", 0, "open");
    REJECTS(hprof_put_u8(w, 1), "hprof_put_u8", 0, "open");
    REJECTS(hprof_put_id(w, 1), "hprof_put_id", 0, "open");
    REJECTS(hprof_put_u1_list(w, nullptr, 1), "hprof_put_u1_list", 0, "open");
    REJECTS(hprof_put_u2_list(w, nullptr, 1), "hprof_put_u2_list", 0, "open");
    REJECTS(hprof_put_u4_list(w, nullptr, 1), "hprof_put_u4_list", 0, "open");
    REJECTS(hprof_put_u8_list(w, nullptr, 1), "hprof_put_u8_list", 0, "open");
    REJECTS(hprof_put_id_list(w, nullptr, 1), "hprof_put_id_list", 0, "open");
    REJECTS(hprof_patch_u4(w, 0, 1), "hprof_patch_u4", 0, "open");
    REJECTS(hprof_put_id(with_open_scope(w, OPEN_INSTANCE), 0), "hprof_put_id", OPEN_OBJECT_ID,
            "instance");
    for (open_kind kind = 0; kind < OPEN_KIND_COUNT; kind++)
        REJECTS((hprof_end(with_open_scope(w, kind)), hprof_put_u1(w, 1)), "hprof_put_u1", 0,
                "open");
}

static void heap_record_and_null_name_are_rejected(void **state) {
    const char *const call = "hprof_begin_record";
    REJECTS(hprof_begin_record(w, HPROF_TAG_HEAP_DUMP, 0), call, 0, "tag 0xc",
            "hprof_begin_subrecord");
    REJECTS(hprof_begin_record(w, HPROF_TAG_HEAP_DUMP_SEGMENT, 0), call, 0, "tag 0x1c");
    REJECTS(hprof_begin_record(w, HPROF_TAG_HEAP_DUMP_END, 0), call, 0, "tag 0x2c");
    REJECTS(hprof_name(w, nullptr), "hprof_name", 0, "utf8 is NULL");
}

static void patch_record(hprof_writer *w, size_t size, size_t offset) {
    hprof_begin_record(w, HPROF_TAG_END_THREAD, 0);
    hprof_put_u1_list(w, nullptr, size);
    hprof_patch_u4(w, offset, 1);
}

static void patch_outside_the_body_is_rejected(void **state) {
    REJECTS(patch_record(w, 8, 5), "hprof_patch_u4", 0, "offset 5", "8 bytes");
    REJECTS(patch_record(w, 3, 0), "hprof_patch_u4", 0, "offset 0", "3 bytes");
    REJECTS(patch_record(w, 8, SIZE_MAX - 1), "hprof_patch_u4", 0, "offset", "8 bytes");
}

/* ---- Lengths of sub-records ---------------------------------------------------------------- */

/* A layout has a character for each value: `o` is the object's id, `c` is vm.Node's, `0` is a null
 * id, `s` is a STRING's id, and the others are in `numbers`. */
typedef struct {
    uint8_t tag;
    const char *layout;
} subrecord;

static const struct {
    char code;
    unsigned size;
    uint64_t value;
} numbers[] = {
    {'t', 4, 1},                                             /* A trace, a thread or a frame */
    {'n', 4, 3},                                             /* An array's length */
    {'1', 2, 1},                                             /* A count or an index in a class */
    {'2', 2, 2},                                             /* Another count */
    {'H', 1, HPROF_INT16},                                   /* Types */
    {'J', 1, HPROF_INT64}, {'L', 1, HPROF_REF}, {'h', 2, 0}, /* Values */
    {'i', 4, 0},           {'j', 8, 0},
};

static const subrecord subrecords[] = {
    {HPROF_TAG_ROOT_UNKNOWN, "c"},
    {HPROF_TAG_ROOT_JNI_GLOBAL, "c0"},
    {HPROF_TAG_ROOT_JNI_LOCAL, "ctt"},
    {HPROF_TAG_ROOT_JAVA_FRAME, "ctt"},
    {HPROF_TAG_ROOT_NATIVE_STACK, "ct"},
    {HPROF_TAG_ROOT_STICKY_CLASS, "c"},
    {HPROF_TAG_ROOT_THREAD_BLOCK, "ct"},
    {HPROF_TAG_ROOT_MONITOR_USED, "c"},
    {HPROF_TAG_ROOT_THREAD_OBJECT, "ctt"},
    {HPROF_TAG_CLASS_DUMP, "otc00000i"
                           "11Jj"
                           "2sHhsL0"
                           "2sJsL"},
    {HPROF_TAG_INSTANCE_DUMP, "otcb0i"},
    {HPROF_TAG_OBJECT_ARRAY_DUMP, "otnc000"},
    {HPROF_TAG_PRIMITIVE_ARRAY_DUMP, "otnHhhh"},
    {HPROF_TAG_PRIMITIVE_ARRAY_DUMP, "otnJjjj"},
    {HPROF_TAG_ROOT_INTERNED_STRING, "c"},
    {HPROF_TAG_ROOT_FINALIZING, "c"},
    {HPROF_TAG_ROOT_DEBUGGER, "c"},
    {HPROF_TAG_ROOT_REFERENCE_CLEANUP, "c"},
    {HPROF_TAG_ROOT_VM_INTERNAL, "c"},
    {HPROF_TAG_ROOT_JNI_MONITOR, "ctt"},
    {HPROF_TAG_UNREACHABLE, "c"},
    {HPROF_TAG_PRIMITIVE_ARRAY_NODATA, "otnJ"},
    {HPROF_TAG_HEAP_DUMP_INFO, "is"},
};

static size_t encode_number(uint8_t *bytes, uint64_t value, unsigned size) {
    for (unsigned i = size; i--; value >>= 8)
        bytes[i] = (uint8_t)value;
    return size;
}

static size_t encode_value(uint8_t *bytes, char code, unsigned id_size) {
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i].code == code)
            return encode_number(bytes, numbers[i].value, numbers[i].size);
    switch (code) {
    case 'b': return encode_number(bytes, id_size + 4, 4); /* The bytes of vm.Node's fields */
    case 'o': return encode_number(bytes, OBJECT, id_size);
    case 'c': return encode_number(bytes, NODE_CLASS, id_size);
    case 's': return encode_number(bytes, 0x40000001, id_size);
    default: return encode_number(bytes, 0, id_size);
    }
}

static size_t encode_body(uint8_t *bytes, const char *layout, unsigned id_size) {
    size_t size = 0;
    for (; *layout; layout++)
        size += encode_value(bytes + size, *layout, id_size);
    return size;
}

static hprof_writer *with_subrecord(hprof_writer *w, uint8_t tag, const uint8_t *body,
                                    size_t size) {
    hprof_begin_subrecord(w, tag);
    hprof_put_u1_list(w, body, size);
    hprof_end(w);
    return w;
}

/* AddressSanitizer and the assertions notice if the writer reads past what was put. */
static void subrecord_is_accepted_only_at_the_length_of_its_layout(void **state) {
    for (size_t i = 0; i < COUNT_OF(subrecords); i++) {
        uint8_t body[256] = {};
        char tag_text[16];
        snprintf(tag_text, sizeof tag_text, "0x%x", subrecords[i].tag);
        const size_t valid_size =
            encode_body(body, subrecords[i].layout, options_for(state).id_size);
        for (checking_mode mode = UNCHECKED; mode <= WITH_FOLLOW; mode++) {
            for (size_t size = 0; size <= valid_size + 9; size++) {
                hprof_writer *w =
                    with_subrecord(open_with_objects(state, mode), subrecords[i].tag, body, size);
                if (size == valid_size)
                    free(close_ok(w).data);
                else
                    assert_rejected(w, "hprof_end: ", tag_text, "bytes");
            }
        }
    }
}

static void assert_layout_is_rejected(void **state, uint8_t tag, const char *layout) {
    uint8_t body[256];
    const size_t size = encode_body(body, layout, options_for(state).id_size);
    assert_rejected(with_subrecord(open_with_objects(state, UNCHECKED), tag, body, size),
                    "hprof_end: ");
}

static void instance_whose_size_contradicts_its_class_is_rejected(void **state) {
    assert_layout_is_rejected(state, HPROF_TAG_INSTANCE_DUMP, "otcnHh");
    assert_layout_is_rejected(state, HPROF_TAG_INSTANCE_DUMP, "otci");
}

static void primitive_array_of_references_is_rejected(void **state) {
    assert_layout_is_rejected(state, HPROF_TAG_PRIMITIVE_ARRAY_DUMP, "otnL000");
}

/* In 32 bits, count times 8 would wrap to the 8 bytes that are there. */
static void array_count_that_overflows_is_rejected(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    hprof_put_id(w, OBJECT);
    hprof_put_u4_list(w, (const uint32_t[]){1, 0x20000001}, 2);
    hprof_put_u1(w, HPROF_INT64);
    hprof_put_u8(w, 0);
    hprof_end(w);
    assert_rejected(w, "hprof_end: ", "bytes");
}

static void subrecord_with_an_unknown_tag_is_written_as_given(void **state) {
    const hprof_result result =
        close_ok(with_subrecord(open_memory(state), 0x77, (const uint8_t *)"abc", 3));
    assert_true(contains_bytes(result.data, result.size,
                               "\x77"
                               "abc\x2C",
                               5));
    free(result.data);
}

/* ---- Ids and classes of raw objects -------------------------------------------------------- */

static void object_with_id_0_or_hprof_new_is_rejected(void **state) {
    const unsigned id_size = options_for(state).id_size;
    /* HPROF_NEW does not fit a 4-byte id. */
    const hprof_id ids[] = {0, HPROF_NEW};
    for (size_t k = 0; k < (id_size == 8 ? 2 : 1); k++) {
        for (size_t i = 0; i < COUNT_OF(subrecords); i++) {
            if (subrecords[i].layout[0] != 'o')
                continue;
            uint8_t body[256];
            const size_t size = encode_body(body, subrecords[i].layout, id_size);
            encode_number(body, ids[k], id_size);
            for (checking_mode mode = UNCHECKED; mode <= WITH_FOLLOW; mode++)
                assert_rejected_by(
                    with_subrecord(open_with_objects(state, mode), subrecords[i].tag, body, size),
                    "hprof_end", 0, ids[k] ? "id is HPROF_NEW" : "id is 0", "hprof_new_id");
        }
    }
}

static void instance_of_an_array_class_is_rejected(void **state) {
    REJECTS(put_empty_instance(w, OBJECT, DECLARE(w, .name = "vm.Node[]")), "hprof_end", OBJECT,
            "array class", "vm.Node[]");
    REJECTS(put_empty_instance(w, OBJECT, hprof_find_class(w, "int[]")), "hprof_end", OBJECT,
            "array class", "int[]");
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(put_without_an_open_record_is_rejected),
        in_each_layout(heap_record_and_null_name_are_rejected),
        in_each_layout(patch_outside_the_body_is_rejected),
        in_each_layout(subrecord_is_accepted_only_at_the_length_of_its_layout),
        in_each_layout(instance_whose_size_contradicts_its_class_is_rejected),
        in_each_layout(primitive_array_of_references_is_rejected),
        cmocka_unit_test(array_count_that_overflows_is_rejected),
        cmocka_unit_test(subrecord_with_an_unknown_tag_is_written_as_given),
        in_each_layout(object_with_id_0_or_hprof_new_is_rejected),
        in_each_layout(instance_of_an_array_class_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
