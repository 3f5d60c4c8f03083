/* `blank_arrays` keeps a program's data out of the dump. */
#define _DEFAULT_SOURCE
#include "support/descriptors.h"
#include "support/id_uses.h"

#include <unistd.h>

/* The secret is one byte repeated, so that it reads the same in any byte order. */
enum { SECRET = 'S', SMALL = 64, LARGE = MIB + MIB / 4 };

static uint8_t secret[LARGE];

static bool holds_secret(const void *bytes, size_t size) {
    return contains_bytes(bytes, size, "SSSS", 4) || contains_bytes(bytes, size, "S\0S\0S\0", 6);
}

static hprof_options blank_options(void **state) {
    hprof_options options = options_for(state);
    options.blank_arrays = true;
    return options;
}

static void write_raw_secret(hprof_writer *w, size_t size) {
    const hprof_id id = hprof_new_id(w);
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    hprof_put_id(w, id);
    hprof_put_u4_list(w, (const uint32_t[]){1, (uint32_t)size}, 2);
    hprof_put_u1(w, HPROF_INT8);
    hprof_put_u1_list(w, secret, size);
    hprof_end(w);
}

static void write_secret_arrays(hprof_writer *w, hprof_id id, hprof_type type, size_t size) {
    const size_t width = size_of_type(type), count = size / width;
    hprof_array(w, id, type, secret, count);
    hprof_begin_array(w, HPROF_NEW, type, 1 + count);
    hprof_add(w, (hprof_value){dump_big_endian(secret, (unsigned)width), type});
    hprof_add_elements(w, secret, count);
    hprof_end(w);
}

static hprof_writer *with_secrets(hprof_writer *w) {
    memset(secret, SECRET, sizeof secret);
    for (size_t t = 0; t < PRIMITIVE_TYPE_COUNT; t++)
        write_secret_arrays(w, node_id(t), all_types[t], SMALL);
    write_raw_secret(w, SMALL);
    hprof_string(w, HPROF_NEW, (const char *)secret, SMALL);
    write_text(w, "SSSS \xC3\xA9");
    write_secret_arrays(w, HPROF_NEW, HPROF_INT8, LARGE);
    write_raw_secret(w, LARGE);
    hprof_string(w, HPROF_NEW, (const char *)secret, LARGE);
    secret[LARGE - 1] = 0xFF;
    hprof_string(w, HPROF_NEW, (const char *)secret, LARGE);
    return w;
}

static void arrays_from_every_call_are_zeros_at_their_real_sizes(void **state) {
    const hprof_options options = blank_options(state);
    dump *plain = close_and_read(with_secrets(open_memory(state)));
    dump *blank = close_and_read(with_secrets(hprof_open_memory(&options)));
    assert_true(holds_secret(plain->bytes, plain->size));
    assert_int_equal(blank->object_count, plain->object_count);
    for (size_t i = 0; i < plain->object_count; i++) {
        const dump_object *real = &plain->objects[i], *shown = object_with_id(blank, real->id);
        uint8_t *zeros = allocate_array(real->size, 1);
        assert_int_equal(shown->type, real->type);
        assert_int_equal(shown->size, real->size);
        assert_true(
            !memcmp(shown->data, real->tag == SUB_INSTANCE ? real->data : zeros, real->size));
        free(zeros);
    }
    dump_free(plain);
    dump_free(blank);
}

static void secret_reaches_neither_the_spool_nor_the_output(void **state) {
    require_os();
    const hprof_options options = blank_options(state);
    const uint64_t before = open_descriptors();
    capture out = {0};
    hprof_writer *w = with_secrets(hprof_open_callback(capture_write, &out, &options));
    struct stat status = {0};
    const int spool = spool_descriptor(before, &status);
    const size_t size = (size_t)status.st_size;
    void *spooled = allocate_array(size, 1);
    assert_true(size > 4 * MIB);
    assert_int_equal(pread(spool, spooled, size, 0), size);
    assert_false(holds_secret(spooled, size));
    close_ok(w);
    assert_false(holds_secret(out.data, out.size));
    free(spooled);
    free(out.data);
}

static hprof_writer *open_blank(void **state) {
    const hprof_options options = blank_options(state);
    return hprof_open_memory(&options);
}

static void references_booleans_and_names_stay_and_numbers_are_zero(void **state) {
    hprof_writer *w = open_blank(state);
    const hprof_id head = node_id(0);
    const hprof_id globals = DECLARE(
        w, .name = "vm.Globals",
        STATICS({"limit", hprof_int32(9)}, {"ready", hprof_bool(true)}, {"head", hprof_ref(head)}));
    const hprof_id flags = hprof_object(
        w, HPROF_NEW, "vm.Flags", HPROF_VALUES({"on", hprof_bool(true)}, {"x", hprof_float64(1)}));
    with_list(w, SHORT_LIST, STREAMED);
    const hprof_id array = hprof_begin_ref_array(w, HPROF_NEW, 0, HPROF_REF, 2);
    hprof_add(w, hprof_ref(head));
    hprof_add_elements(w, &head, 1);
    hprof_end(w);

    dump *d = close_and_read(w);
    assert_int_equal(static_of(d, globals, "limit"), 0);
    assert_int_equal(static_of(d, globals, "ready"), true);
    assert_int_equal(static_of(d, globals, "head"), head);
    assert_int_equal(field_of(d, flags, "on"), true);
    assert_int_equal(field_of(d, flags, "x"), 0);
    for (size_t i = 0; i + 1 < SHORT_LIST; i++) {
        assert_int_equal(field_of(d, node_id(i), "next"), node_id(i + 1));
        assert_int_equal(field_of(d, node_id(i), "weight"), 0);
    }
    assert_int_equal(element_of(d, array, 0), head);
    assert_int_equal(element_of(d, array, 1), head);
    dump_free(d);
}

static void number_beside_any_reference_is_blanked(void **state) {
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        hprof_writer *w = with_node_class(open_blank(state));
        id_references[i].write(w, 0x7008);
        define_array(w, 0x7008);
        dump *d = close_and_read(w);
        for (const dump_object *o = d->objects; o < d->objects + d->object_count; o++)
            for (dump_fields f = dump_fields_of(d, o); dump_next_field(&f);)
                assert_int_not_equal(f.field.bits, DECOY_NUMBER);
        dump_free(d);
    }
}

static void threads_are_numbered_in_their_objects_and_in_traces(void **state) {
    hprof_writer *w = open_blank(state);
    const hprof_serial first = THREAD(w, .name = "GET /?token=SSSS");
    const hprof_serial second = THREAD(w, .name = "SSSS", .object = write_text(w, "SSSS"));
    const hprof_serial trace = hprof_trace(w, second, &(hprof_frame){.method = "run"}, 1);
    dump *d = close_and_read(w);
    assert_false(holds_secret(d->bytes, d->size));
    assert_text(d, field_of(d, thread_with_serial(d, first)->id, "name"), "thread 1");
    assert_text(d, field_of(d, thread_with_serial(d, second)->id, "name"), "thread 2");
    assert_string_equal(frame_of(d, trace, 0)->method, "run");
    assert_string_equal(frame_of(d, trace, 1)->method, "thread 2");
    dump_free(d);
}

static void numbers_that_readers_need_stay(void **state) {
    hprof_writer *w = open_blank(state);
    const hprof_id version =
        DECLARE(w, .name = "android.os.Build$VERSION", STATICS({"SDK_INT", hprof_int32(34)}));
    const hprof_id other = DECLARE(w, .name = "vm.Other", STATICS({"SDK_INT", hprof_int32(34)}));
    const hprof_id string = DECLARE(
        w, .name = "java.lang.String",
        FIELDS(FIELD("value", HPROF_REF), FIELD("count", HPROF_INT32), FIELD("hash", HPROF_INT32)));
    hprof_begin_instance(w, 0x1000, string);
    hprof_add(w, hprof_ref(0x2000));
    hprof_add(w, hprof_int32(3));
    hprof_add(w, hprof_int32(12345));
    hprof_end(w);
    hprof_array(w, 0x2000, HPROF_CHAR16, u"SSS", 3);

    dump *d = close_and_read(w);
    assert_int_equal(static_of(d, version, "SDK_INT"), 34);
    assert_int_equal(static_of(d, other, "SDK_INT"), 0);
    assert_int_equal(field_of(d, 0x1000, "count"), 3);
    assert_int_equal(field_of(d, 0x1000, "hash"), 0);
    dump_free(d);
}

static void raw_instance_of_an_undeclared_class_is_rejected(void **state) {
    hprof_writer *w = open_blank(state);
    hprof_begin_subrecord(w, HPROF_TAG_INSTANCE_DUMP);
    hprof_put_id(w, 0x1000);
    hprof_put_u4(w, 1);
    hprof_put_id(w, 0x208);
    hprof_put_u4_list(w, (const uint32_t[]){4, 0x53535353}, 2);
    hprof_end(w);
    assert_rejected(w, "hprof_end: ", "blank_arrays", "0x208");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(arrays_from_every_call_are_zeros_at_their_real_sizes),
        cmocka_unit_test(secret_reaches_neither_the_spool_nor_the_output),
        in_each_layout(references_booleans_and_names_stay_and_numbers_are_zero),
        in_each_layout(number_beside_any_reference_is_blanked),
        in_each_layout(threads_are_numbered_in_their_objects_and_in_traces),
        in_each_layout(numbers_that_readers_need_stay),
        cmocka_unit_test(raw_instance_of_an_undeclared_class_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
