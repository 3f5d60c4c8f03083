/* Reads the files that examples/fixtures.c has written into the current directory. */
#include "program.h"

static void expect_rejection(const char *path, const char *fragment) {
    dump *d = dump_parse_file(path);
    const char *fault = dump_check(d, 0);
    if (!fault || !strstr(fault, fragment))
        fail_msg("%s: expected \"%s\", but got \"%s\"", path, fragment, fault ? fault : "no fault");
    dump_free(d);
}

static void static_field_holds_a_destroyed_activity(void **) {
    dump *d = read_file_strictly("activity-leak.hprof", 0);
    assert_int_equal(d->version, 3);
    const hprof_id cache = class_named(d, "com.example.Cache")->id;
    assert_int_equal(root_of(d, cache)->kind, SUB_ROOT_STICKY_CLASS);
    const dump_object *activity = object_with_id(d, static_of(d, cache, "lastActivity"));
    assert_string_equal(dump_class_of(d, activity)->source_name, "android.app.Activity");
    const dump_field destroyed = dump_field_named(d, activity, "mDestroyed");
    assert_int_equal(destroyed.type, TYPE_BOOLEAN);
    assert_int_equal(destroyed.bits, 1);
    dump_free(d);
}

static void leak_has_the_build_classes_that_shark_reads(void **) {
    dump *d = read_file_strictly("activity-leak.hprof", 0);
    const hprof_id build = class_named(d, "android.os.Build")->id;
    assert_text(d, static_of(d, build, "MANUFACTURER"), "test");
    assert_text(d, static_of(d, build, "ID"), "test");
    const dump_class *version = class_named(d, "android.os.Build$VERSION");
    assert_int_equal(static_of(d, version->id, "SDK_INT"), 34);
    assert_int_equal(dump_find_static(version, "SDK_INT")->type, TYPE_INT);
    dump_free(d);
}

static void cycle_returns_to_its_root_in_two_steps(void **) {
    dump *d = read_file_strictly("cycle.hprof", 0);
    const hprof_id first = find_rooted_instance(d, "Node"), second = field_of(d, first, "next");
    assert_int_not_equal(second, first);
    assert_int_equal(field_of(d, second, "next"), first);
    dump_free(d);
}

static void dangling_reference_is_that_files_only_fault(void **) {
    expect_rejection("dangling-reference.hprof", "bad0");
    dump *d = read_file_strictly("dangling-reference.hprof", ALLOW_DANGLING_REFS);
    assert_int_equal(field_of(d, find_rooted_instance(d, "Node"), "next"), 0xBAD0);
    dump_free(d);
}

static void truncated_file_ends_inside_the_cycles_last_segment(void **) {
    expect_rejection("truncated.hprof", "cut off");
    dump *whole = read_file_strictly("cycle.hprof", 0), *cut = dump_parse_file("truncated.hprof");
    const dump_record *segment = &whole->records[whole->record_count - 2], *end = segment + 1;
    assert_in_range(cut->size, segment->offset + 10, end->offset - 1);
    assert_memory_equal(cut->bytes, whole->bytes, cut->size);
    dump_free(cut);
    dump_free(whole);
}

static void wrong_length_is_the_only_fault_in_its_framing(void **) {
    constexpr size_t LOW_BYTE_OF_LENGTH = 31 + 8;
    expect_rejection("wrong-length.hprof", "cut off");
    size_t size;
    uint8_t *bytes = read_whole_file("wrong-length.hprof", &size);
    bytes[LOW_BYTE_OF_LENGTH] = 9;
    dump *corrected = dump_parse(bytes, size);
    assert_string_equal(corrected->error, "");
    assert_int_equal(root_of(corrected, 0x1000)->kind, SUB_ROOT_UNKNOWN);
    dump_free(corrected);
    free(bytes);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(static_field_holds_a_destroyed_activity),
        cmocka_unit_test(leak_has_the_build_classes_that_shark_reads),
        cmocka_unit_test(cycle_returns_to_its_root_in_two_steps),
        cmocka_unit_test(dangling_reference_is_that_files_only_fault),
        cmocka_unit_test(truncated_file_ends_inside_the_cycles_last_segment),
        cmocka_unit_test(wrong_length_is_the_only_fault_in_its_framing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
