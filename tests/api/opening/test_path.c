/* hprof_open_path: the file while the dump is written. */
#define _DEFAULT_SOURCE
#include "support/descriptors.h"
#include "support/path_fixture.h"

#include <limits.h>
#include <linux/magic.h>

static size_t early_write_count;

static void count_write_to_visible_path() { early_write_count += access(here.path, F_OK) == 0; }

static void dump_appears_only_when_it_is_complete(void **state) {
    (void)state;
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        fake_os.before_write = count_write_to_visible_path;
        hprof_writer *w = begin_dump(here.path, LONG_LIST, mode);
        hprof_flush(w);
        assert_int_equal(scratch_file_count(&here), 1);
        assert_int_equal(access(get_temporary_name(0), F_OK), 0);
        close_ok(w);
        assert_true(fake_os.call_counts[CALL_WRITE] > 0);
        assert_int_equal(early_write_count, 0);
        assert_only_file_is_the_dump(LONG_LIST, mode);
    }
}

static void finished_dump_keeps_no_blocks_past_its_end(void **state) {
    (void)state;
    struct stat status;
    const hprof_result result = close_ok(begin_dump(here.path, LONG_LIST, STREAMED));
    assert_int_equal(stat(here.path, &status), 0);
    assert_int_equal(status.st_size, result.size);
    assert_in_range(status.st_blocks * 512, 0, result.size + 2 * MIB);
}

static void unfinished_file_holds_no_placeholder(void **state) {
    (void)state;
    hprof_writer *w = begin_dump(here.path, LONG_LIST, STREAMED);
    size_t early_size = 0, size = 0;
    void *early = read_whole_file(get_temporary_name(0), &early_size);
    const uint64_t reported = close_ok(w).size;
    void *whole = read_whole_file(here.path, &size);
    assert_int_equal(reported, size);
    assert_in_range(early_size, MIB, size);
    assert_true(memcmp(early, whole, early_size) == 0);
    free(early);
    free(whole);
}

static void dump_is_private_whatever_the_umask(void **state) {
    (void)state;
    const mode_t mask = umask(0);
    struct stat status;
    hprof_writer *w = begin_dump(here.path, SHORT_LIST, STREAMED);
    assert_int_equal(stat(get_temporary_name(0), &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    close_ok(w);
    assert_int_equal(stat(here.path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    umask(mask);
}

static void descriptors_are_closed_on_exec(void **state) {
    (void)state;
    hprof_writer *w = begin_dump("heap.hprof", LONG_LIST, SPOOLED);
    const uint64_t opened = open_descriptors() & ~inherited_descriptors;
    assert_true(opened != 0);
    for (int descriptor = 0; descriptor < DESCRIPTOR_LIMIT; descriptor++)
        if (opened >> descriptor & 1)
            assert_true(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    close_ok(w);
}

static void relative_path_outlasts_a_change_of_directory_and_of_its_text(void **state) {
    (void)state;
    char path[] = "heap.hprof";
    scratch elsewhere = scratch_create();
    hprof_writer *w = hprof_open_path(path, &standard_8);
    memset(path, 'x', strlen(path));
    assert_int_equal(chdir(elsewhere.directory), 0);
    close_ok(with_list(w, LONG_LIST, SPOOLED));
    assert_only_file_is_the_dump(LONG_LIST, SPOOLED);
    assert_int_equal(scratch_file_count(&elsewhere), 0);
    scratch_remove(&elsewhere);
}

static void longest_file_name_works_and_a_longer_one_fails(void **state) {
    (void)state;
    char name[NAME_MAX + 2] = "";
    memset(name, 'n', NAME_MAX);
    close_ok(begin_dump(name, LONG_LIST, SPOOLED));
    assert_is_the_dump(name, LONG_LIST, SPOOLED);
    name[NAME_MAX] = 'n';
    assert_cannot_create(hprof_open_path(name, NULL), ENAMETOOLONG);
    assert_int_equal(scratch_file_count(&here), 1);
}

static void short_and_interrupted_writes_change_no_byte(void **state) {
    (void)state;
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        void *bytes[2];
        size_t sizes[2];
        for (size_t i = 0; i < 2; i++) {
            fake_os.interrupts_writes = i;
            close_ok(begin_dump(here.path, LONG_LIST, mode));
            bytes[i] = read_whole_file(here.path, &sizes[i]);
            assert_only_file_is_the_dump(LONG_LIST, mode);
        }
        assert_int_equal(sizes[0], sizes[1]);
        assert_true(memcmp(bytes[0], bytes[1], sizes[0]) == 0);
        free(bytes[0]);
        free(bytes[1]);
    }
    assert_true(fake_os.call_counts[CALL_WRITE] > 100);
}

static void taken_temporary_names_are_skipped(void **state) {
    (void)state;
    create_foreign_file(get_temporary_name(0));
    hprof_writer *first = begin_dump("first", LONG_LIST, SPOOLED);
    close_ok(begin_dump("second", SHORT_LIST, STREAMED));
    close_ok(first);
    assert_is_the_dump("first", LONG_LIST, SPOOLED);
    assert_list_file("second", SHORT_LIST, STREAMED);
    assert_foreign_file_is_unchanged(get_temporary_name(0));
    assert_int_equal(scratch_file_count(&here), 3);
}

static void dump_stays_in_its_directory_when_that_is_renamed(void **state) {
    (void)state;
    char absolute[sizeof here.path + 8];
    snprintf(absolute, sizeof absolute, "%s/d/first", here.directory);
    const char *const paths[] = {"d/first", absolute};
    for (size_t i = 0; i < 2 * COUNT_OF(paths); i++) {
        assert_int_equal(mkdir("d", 0700), 0);
        hprof_writer *first = begin_dump(paths[i / 2], LONG_LIST, STREAMED);
        assert_int_equal(rename("d", "renamed"), 0);
        assert_int_equal(mkdir("d", 0700), 0);
        hprof_writer *second = begin_dump("d/second", SHORT_LIST, STREAMED);
        if (i % 2) {
            hprof_abort(first);
            assert_fails(first, HPROF_ABORTED, "");
        } else {
            close_ok(first);
            assert_list_file("renamed/first", LONG_LIST, STREAMED);
            assert_int_equal(remove("renamed/first"), 0);
        }
        close_ok(second);
        assert_list_file("d/second", SHORT_LIST, STREAMED);
        assert_int_equal(remove("d/second"), 0);
        assert_int_equal(rmdir("d"), 0);
        assert_int_equal(rmdir("renamed"), 0);
    }
}

/* A daemon may have closed these, and a stray print would then land in whatever took their place.
 * Nothing is asserted while they are closed. */
static void neither_a_path_nor_a_spool_takes_descriptors_0_to_2(void **state) {
    (void)state;
    for (unsigned closed = 1; closed < 8; closed++) {
        int saved[3];
        capture out = {0};
        for (int i = 0; i < 3; i++)
            saved[i] = fcntl(i, F_DUPFD, 3);
        for (int i = 0; i < 3; i++)
            if (closed >> i & 1)
                close(i);
        hprof_writer *path = begin_dump("heap.hprof", LONG_LIST, STREAMED);
        hprof_writer *spooled = hprof_open_callback(capture_write, &out, &standard_8);
        with_list(spooled, LONG_LIST, SPOOLED);
        const uint64_t taken = open_descriptors() & closed;
        for (int i = 0; i < 3; i++)
            if (saved[i] >= 0 && dup2(saved[i], i) == i)
                close(saved[i]);
        close_ok(path);
        close_ok(spooled);
        assert_int_equal(taken, 0);
        assert_only_file_is_the_dump(LONG_LIST, STREAMED);
        free(out.data);
    }
}

/* Blocks that one dump has reserved are of no use to another on a nearly full disk. */
static void unfinished_file_takes_space_in_proportion_to_its_size(void **state) {
    (void)state;
    hprof_writer *w = begin_dump(here.path, SHORT_LIST, STREAMED);
    for (int i = 0; i < 40; i++) {
        struct stat status;
        hprof_array(w, HPROF_NEW, HPROF_INT32, NULL, MIB / 4);
        assert_int_equal(stat(get_temporary_name(0), &status), 0);
        assert_in_range(status.st_blocks * 512, 0, status.st_size + status.st_size / 4 + MIB);
    }
    close_ok(w);
}

/* On btrfs a reservation turns compression off. */
static void space_is_reserved_only_on_ext4_and_may_be_denied(void **state) {
    const unsigned magics[] = {BTRFS_SUPER_MAGIC, TMPFS_MAGIC, NFS_SUPER_MAGIC, EXT4_SUPER_MAGIC};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(magics); i++) {
        fake_os.file_system_magic = magics[i];
        fake_os_inject_error(CALL_RESERVE, ENOSPC, SIZE_MAX);
        close_ok(begin_dump(here.path, LONG_LIST, STREAMED));
        assert_only_file_is_the_dump(LONG_LIST, STREAMED);
        assert_int_equal(fake_os.call_counts[CALL_RESERVE] > 0, magics[i] == EXT4_SUPER_MAGIC);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_scratch_directory(dump_appears_only_when_it_is_complete),
        in_scratch_directory(finished_dump_keeps_no_blocks_past_its_end),
        in_scratch_directory(unfinished_file_holds_no_placeholder),
        in_scratch_directory(dump_is_private_whatever_the_umask),
        in_scratch_directory(descriptors_are_closed_on_exec),
        in_scratch_directory(relative_path_outlasts_a_change_of_directory_and_of_its_text),
        in_scratch_directory(longest_file_name_works_and_a_longer_one_fails),
        in_scratch_directory(taken_temporary_names_are_skipped),
        in_scratch_directory(dump_stays_in_its_directory_when_that_is_renamed),
        in_scratch_directory(neither_a_path_nor_a_spool_takes_descriptors_0_to_2),
        in_scratch_directory(unfinished_file_takes_space_in_proportion_to_its_size),
        in_scratch_directory(short_and_interrupted_writes_change_no_byte),
        in_scratch_directory(space_is_reserved_only_on_ext4_and_may_be_denied),
    };
    return HAS_OS ? cmocka_run_group_tests(tests, nullptr, nullptr) : 0;
}
