/* Fixtures as a C++ test writes them, held against the files that examples/fixtures.c has written
 * into the current directory. */
#include <vector>

extern "C" {
#include "support/fixtures.h"
}

namespace {

hprof_writer *open_fixture(hprof_format format) {
    hprof_options options = {};
    options.format = format;
    options.time_ms = 1;
    return hprof_open_memory(&options);
}

void declare_statics(hprof_writer *w, const char *class_name,
                     const std::vector<hprof_named_value> &values) {
    hprof_class_info info = {};
    info.name = class_name;
    info.statics = values.data();
    info.static_count = values.size();
    hprof_class(w, &info);
}

void expect_same_as(const char *path, hprof_writer *w) {
    dump *ours = close_and_read(w), *theirs = read_file_strictly(path, 0);
    assert_int_equal(ours->size, theirs->size);
    assert_memory_equal(ours->bytes, theirs->bytes, ours->size);
    dump_free(theirs);
    dump_free(ours);
}

void activity_leak_has_the_same_bytes_as_in_c(void **) {
    hprof_writer *w = open_fixture(HPROF_ANDROID);
    hprof_value text = hprof_ref(hprof_string(w, HPROF_NEW, "test", 4));
    declare_statics(w, "android.os.Build", {{"MANUFACTURER", text}, {"ID", text}});
    declare_statics(w, "android.os.Build$VERSION", {{"SDK_INT", hprof_int32(34)}});
    const hprof_id activity =
        hprof_object(w, HPROF_NEW, "android.app.Activity", {{"mDestroyed", hprof_bool(true)}});
    declare_statics(w, "com.example.Cache", {{"lastActivity", hprof_ref(activity)}});
    expect_same_as("activity-leak.hprof", w);
}

void cycle_has_the_same_bytes_as_in_c(void **) {
    hprof_writer *w = open_fixture(HPROF_STANDARD);
    const hprof_id first = hprof_new_id(w);
    const hprof_id second = hprof_object(w, HPROF_NEW, "Node", {{"next", hprof_ref(first)}});
    hprof_root(w, hprof_object(w, first, "Node", {{"next", hprof_ref(second)}}));
    expect_same_as("cycle.hprof", w);
}

void braced_list_may_have_several_values_or_none(void **) {
    hprof_writer *w = open_fixture(HPROF_STANDARD);
    const hprof_id point =
        hprof_object(w, HPROF_NEW, "Point", {{"x", hprof_int32(1)}, {"y", hprof_int32(2)}});
    const hprof_id origin = hprof_object(w, HPROF_NEW, "Point", {});
    dump *d = close_and_read(w);
    assert_int_equal(field_of(d, point, "x"), 1);
    assert_int_equal(field_of(d, point, "y"), 2);
    assert_int_equal(field_of(d, origin, "y"), 0);
    dump_free(d);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(activity_leak_has_the_same_bytes_as_in_c),
        cmocka_unit_test(cycle_has_the_same_bytes_as_in_c),
        cmocka_unit_test(braced_list_may_have_several_values_or_none),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
