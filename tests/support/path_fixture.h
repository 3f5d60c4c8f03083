/* For the tests of hprof_open_path, which run inside an empty directory and use fake_os. */
#ifndef TESTS_PATH_FIXTURE_H
#define TESTS_PATH_FIXTURE_H

#include "samples.h"
#include "support/fakes/fake_os.h"

#include <errno.h>
#include <unistd.h>

/* The working directory, and the descriptors that were open before the test. */
extern scratch here;
extern uint64_t inherited_descriptors;

/* An entry for a list of tests. The test fails if it leaves a descriptor open. */
#define in_scratch_directory(test) \
    cmocka_unit_test_setup_teardown(test, enter_scratch_directory, leave_scratch_directory)
int enter_scratch_directory(void **state);
int leave_scratch_directory(void **state);

/* Opens the path, and calls with_list. */
hprof_writer *begin_dump(const char *path, size_t length, heap_mode mode);

void assert_is_the_dump(const char *path, size_t length, heap_mode mode);

/* Expects the dump at here.path and no other file, and removes it. */
void assert_only_file_is_the_dump(size_t length, heap_mode mode);

/* Closes the writer, and expects this errno value from creating the file. */
void assert_cannot_create(hprof_writer *w, int error);

/* A file of another program, which the library must not change. */
void create_foreign_file(const char *path);
void assert_foreign_file_is_unchanged(const char *path);

/* Valid until the next call. */
const char *get_temporary_name(int number);

#endif
