/* hprof_open_path: a dump that cannot be created or written gives the true cause and a fix that
 * works, and leaves no file. */
#define _DEFAULT_SOURCE
#include "support/path_fixture.h"
#include "support/process.h"
#include "support/sample_vm.h"

#include <fcntl.h>
#include <sys/stat.h>

static void existing_file_fails_the_dump_at_once(void **state) {
    (void)state;
    create_foreign_file(here.path);
    hprof_writer *w = hprof_open_path("heap.hprof", NULL);
    assert_false(hprof_ok(w));
    assert_int_equal(assert_fails(w, HPROF_IO_ERROR, "heap.hprof").os_error, EEXIST);
    assert_foreign_file_is_unchanged(here.path);
    assert_int_equal(scratch_file_count(&here), 1);
}

static void symbolic_link_is_never_followed(void **state) {
    (void)state;
    assert_int_equal(symlink("target", here.path), 0);
    assert_cannot_create(hprof_open_path(here.path, NULL), EEXIST);
    assert_int_equal(scratch_file_count(&here), 1);
    create_foreign_file("target");
    assert_cannot_create(hprof_open_path(here.path, NULL), EEXIST);
    assert_foreign_file_is_unchanged("target");
}

static void unusable_path_reports_the_systems_error(void **state) {
    (void)state;
    create_foreign_file("file");
    assert_cannot_create(hprof_open_path("missing/heap.hprof", NULL), ENOENT);
    assert_cannot_create(hprof_open_path("", NULL), ENOENT);
    assert_cannot_create(hprof_open_path("file/heap.hprof", NULL), ENOTDIR);
}

static void working_directory_that_cannot_be_opened_fails_a_relative_path(void **state) {
    (void)state;
    fake_os_inject_error(CALL_OPEN, EMFILE, 1);
    assert_cannot_create(hprof_open_path("heap.hprof", NULL), EMFILE);
}

static void search_for_a_free_temporary_name_ends(void **state) {
    (void)state;
    fake_os_inject_error(CALL_OPEN, EEXIST, SIZE_MAX);
    assert_cannot_create(hprof_open_path(here.path, NULL), EEXIST);
}

static void write_of_zero_bytes_counts_as_a_full_disk(void **state) {
    (void)state;
    fake_os.writes_nothing = true;
    hprof_writer *w = hprof_open_path(here.path, NULL);
    assert_int_equal(assert_fails(w, HPROF_IO_ERROR, "cannot write").os_error, ENOSPC);
    assert_int_equal(scratch_file_count(&here), 0);
}

static void full_disk_leaves_no_file(void **state) {
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        hprof_result whole = close_ok(with_list(open_memory(state), LONG_LIST, mode));
        const size_t capacities[] = {0, 40, MIB, 2 * MIB + 1, whole.size - 1};
        free(whole.data);
        for (size_t i = 0; i < COUNT_OF(capacities); i++) {
            fake_os = (fake_os_state){.limits_bytes = true, .max_bytes = capacities[i]};
            hprof_writer *w = begin_dump(here.path, LONG_LIST, mode);
            assert_int_equal(assert_fails(w, HPROF_IO_ERROR, strerror(ENOSPC)).os_error, ENOSPC);
            assert_int_equal(scratch_file_count(&here), 0);
        }
    }
}

static void aborted_dump_leaves_no_file(void **state) {
    (void)state;
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        hprof_writer *w = begin_dump("heap.hprof", LONG_LIST, mode);
        hprof_abort(w);
        assert_int_equal(assert_fails(w, HPROF_ABORTED, "hprof_abort").size, 0);
        assert_int_equal(scratch_file_count(&here), 0);
    }
}

/* SIGXFSZ keeps its default action, which would end this program. The limit is lowered only after
 * the dump is open. */
static hprof_result dump_under_size_limit(rlim_t limit, heap_mode mode) {
    hprof_writer *w = hprof_open_path(here.path, &standard_8);
    const rlim_t previous_limit = set_resource_limit(RLIMIT_FSIZE, limit);
    const hprof_result result = hprof_close(with_list(w, LONG_LIST, mode));
    set_resource_limit(RLIMIT_FSIZE, previous_limit);
    return result;
}

static void limit_on_file_size_fails_the_dump_and_leaves_no_file(void **state) {
    (void)state;
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        const uint64_t size = close_ok(begin_dump(here.path, LONG_LIST, mode)).size;
        assert_int_equal(remove(here.path), 0);
        const rlim_t limits[] = {0, 40, MIB, 2 * MIB + 1, size - 1};
        for (size_t i = 0; i < COUNT_OF(limits); i++) {
            const hprof_result result = dump_under_size_limit(limits[i], mode);
            assert_int_equal(result.status, HPROF_IO_ERROR);
            assert_int_equal(result.os_error, EFBIG);
            assert_int_equal(scratch_file_count(&here), 0);
        }
        assert_int_equal(dump_under_size_limit(size, mode).status, HPROF_OK);
        assert_int_equal(remove(here.path), 0);
    }
}

static void directory_as_the_path_is_reported_as_one([[maybe_unused]] void **state) {
    assert_int_equal(mkdir("dumps", 0700), 0);
    const char *const paths[] = {"dumps", "dumps/", "dumps/.",     "dumps/..",
                                 ".",     "./",     here.directory};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_cannot_create(hprof_open_path(paths[i], nullptr), EISDIR);
        assert_int_equal(scratch_file_count(&here), 1);
    }
    assert_int_equal(rmdir("dumps"), 0);
}

static void fifo_as_the_path_suggests_a_descriptor([[maybe_unused]] void **state) {
    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_int_equal(symlink("fifo", "link"), 0);
    const char *const paths[] = {"fifo", "link"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const hprof_result result = assert_fails(hprof_open_path(paths[i], nullptr), HPROF_IO_ERROR,
                                                 paths[i], "hprof_open_fd");
        assert_int_equal(result.os_error, EEXIST);
    }
}

/* Each error is what some mount reports for a write that does not append. */
static void sequential_mount_suggests_a_descriptor_which_works([[maybe_unused]] void **state) {
    const int errors[] = {ESPIPE, EINVAL, EPERM, EOPNOTSUPP, EIO};
    const sample_vm vm = {.row_count = MANY_ROWS};
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        fake_os.random_access_error = errors[i];
        hprof_writer *w = hprof_open_path(here.path, &standard_8);
        sample_vm_run_passes(w, &vm);
        const hprof_result result =
            assert_fails(w, HPROF_IO_ERROR, strerror(errors[i]), "hprof_open_fd");
        assert_int_equal(result.os_error, errors[i]);
        assert_null(strstr(result.message, "space"));
        assert_int_equal(scratch_file_count(&here), 0);
    }

    const int descriptor = open(here.path, O_WRONLY | O_CREAT, 0600);
    hprof_writer *w = hprof_open_fd(descriptor, &standard_8);
    sample_vm_run_passes(w, &vm);
    close_ok(w);
    close(descriptor);
    dump *d = read_file_strictly(here.path, 0);
    assert_has_sample_vm(d, &vm);
    dump_free(d);
}

static void sequential_mount_works_after_begin_heap([[maybe_unused]] void **state) {
    fake_os.random_access_error = ESPIPE;
    close_ok(begin_dump(here.path, LONG_LIST, STREAMED));
    assert_only_file_is_the_dump(LONG_LIST, STREAMED);
}

static void only_a_full_disk_suggests_freeing_space([[maybe_unused]] void **state) {
    const int errors[] = {ENOSPC, EDQUOT, EIO, EROFS, ESTALE, ENOTCONN};
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        fake_os_inject_error(CALL_WRITE, errors[i], 1);
        const hprof_result result = assert_fails(begin_dump(here.path, LONG_LIST, STREAMED),
                                                 HPROF_IO_ERROR, strerror(errors[i]));
        assert_int_equal(result.os_error, errors[i]);
        const char *fix = strstr(result.message, strerror(errors[i])) + strlen(strerror(errors[i]));
        assert_int_equal(strstr(fix, "space") != nullptr,
                         errors[i] == ENOSPC || errors[i] == EDQUOT);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        in_scratch_directory(existing_file_fails_the_dump_at_once),
        in_scratch_directory(symbolic_link_is_never_followed),
        in_scratch_directory(unusable_path_reports_the_systems_error),
        in_scratch_directory(working_directory_that_cannot_be_opened_fails_a_relative_path),
        in_scratch_directory(search_for_a_free_temporary_name_ends),
        in_scratch_directory(write_of_zero_bytes_counts_as_a_full_disk),
        in_scratch_directory(full_disk_leaves_no_file),
        in_scratch_directory(aborted_dump_leaves_no_file),
        in_scratch_directory(limit_on_file_size_fails_the_dump_and_leaves_no_file),
        in_scratch_directory(directory_as_the_path_is_reported_as_one),
        in_scratch_directory(fifo_as_the_path_suggests_a_descriptor),
        in_scratch_directory(sequential_mount_suggests_a_descriptor_which_works),
        in_scratch_directory(sequential_mount_works_after_begin_heap),
        in_scratch_directory(only_a_full_disk_suggests_freeing_space),
    };
    return HAS_OS ? cmocka_run_group_tests(tests, nullptr, nullptr) : 0;
}
