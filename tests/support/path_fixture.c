#define _DEFAULT_SOURCE
#include "path_fixture.h"

#include "descriptors.h"

static const char foreign_text[] = "foreign";

scratch here;
uint64_t inherited_descriptors;

int enter_scratch_directory([[maybe_unused]] void **state) {
    fake_os = (fake_os_state){};
    inherited_descriptors = open_descriptors();
    here = scratch_create();
    return chdir(here.directory);
}

int leave_scratch_directory([[maybe_unused]] void **state) {
    scratch_remove(&here);
    assert_int_equal(open_descriptors(), inherited_descriptors);
    return chdir("/");
}

hprof_writer *begin_dump(const char *path, size_t length, heap_mode mode) {
    return with_list(hprof_open_path(path, &standard_8), length, mode);
}

/* A long list that precedes the metadata leaves a padding record, so only its content is the same
 * as in memory. */
void assert_is_the_dump(const char *path, size_t length, heap_mode mode) {
    if (mode == STREAMED || length == SHORT_LIST) {
        assert_list_file(path, length, mode);
        return;
    }
    dump *d = read_file_strictly(path, 0);
    assert_int_equal(d->object_count, length);
    assert_has_list(d, length);
    dump_free(d);
}

void assert_only_file_is_the_dump(size_t length, heap_mode mode) {
    assert_is_the_dump(here.path, length, mode);
    assert_int_equal(scratch_file_count(&here), 1);
    assert_int_equal(remove(here.path), 0);
}

void assert_cannot_create(hprof_writer *w, int error) {
    const hprof_result result = assert_fails(w, HPROF_IO_ERROR, "cannot create", strerror(error));
    assert_int_equal(result.os_error, error);
}

void create_foreign_file(const char *path) {
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    assert_int_equal(write(descriptor, foreign_text, sizeof foreign_text), sizeof foreign_text);
    assert_int_equal(close(descriptor), 0);
}

void assert_foreign_file_is_unchanged(const char *path) {
    size_t size = 0;
    void *bytes = read_whole_file(path, &size);
    assert_int_equal(size, sizeof foreign_text);
    assert_memory_equal(bytes, foreign_text, size);
    free(bytes);
}

const char *get_temporary_name(int number) {
    static char name[64];
    snprintf(name, sizeof name, "hprof-%ld-%d.part", (long)getpid(), number);
    return name;
}
