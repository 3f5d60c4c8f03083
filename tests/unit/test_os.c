/* The module os, on the real file system. Its failures are in api/opening and faults. */
#include "unit.h"

#include <sys/stat.h>
#include <unistd.h>

static constexpr uint8_t CONTENT[] = {1, 2, 3, 4, 5, 6, 7, 8};

/* The name that the scratch directory's `path` has in it. */
static const char *get_file_name(const scratch *directory) {
    return strrchr(directory->path, '/') + 1;
}

static void create_file(os_file *file, const scratch *directory) {
    *file = (os_file){};
    assert_int_equal(os_create_temporary(file, directory->directory, get_file_name(directory)), 0);
    assert_int_equal(os_transfer(file, 0, CONTENT, nullptr, sizeof CONTENT), 0);
}

static void clock_counts_milliseconds_since_1970([[maybe_unused]] void **state) {
    const uint64_t before = (uint64_t)time(nullptr), now_ms = os_get_time_ms();
    assert_in_range(now_ms / 1000, before, (uint64_t)time(nullptr) + 1);
}

static void
spool_has_no_name_and_takes_reads_and_writes_at_any_offset([[maybe_unused]] void **state) {
    const scratch directory = scratch_create();
    os_file file = {};
    uint8_t bytes[12];
    assert_int_equal(os_create_temporary(&file, directory.directory, nullptr), 0);
    assert_int_equal(scratch_file_count(&directory), 0);
    assert_int_equal(os_transfer(&file, 0, CONTENT, nullptr, 8), 0);
    assert_false(file.state.has_random_access);
    assert_int_equal(os_transfer(&file, 2, nullptr, bytes, 2), 0);
    assert_true(file.state.has_random_access);
    assert_int_equal(os_transfer(&file, 8, bytes, nullptr, 2), 0);
    assert_int_equal(os_transfer(&file, 1, CONTENT + 7, nullptr, 1), 0);
    assert_int_equal(file.state.size, 10);
    assert_int_equal(os_transfer(&file, 0, nullptr, bytes, 10), 0);
    assert_memory_equal(bytes, ((const uint8_t[]){1, 8, 3, 4, 5, 6, 7, 8, 3, 4}), 10);
    assert_int_equal(os_transfer(&file, 0, nullptr, bytes, 11), EIO);
    os_close_file(&file);
    scratch_remove(&directory);
}

static void file_takes_its_name_only_when_it_is_published([[maybe_unused]] void **state) {
    require_os();
    const scratch directory = scratch_create();
    os_file file;
    struct stat status;
    create_file(&file, &directory);
    assert_int_not_equal(stat(directory.path, &status), 0);
    assert_int_equal(os_publish_file(&file, get_file_name(&directory)), 0);
    os_close_file(&file);
    assert_int_equal(stat(directory.path, &status), 0);
    assert_int_equal(status.st_size, sizeof CONTENT);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(scratch_file_count(&directory), 1);

    file = (os_file){};
    assert_int_equal(os_create_temporary(&file, directory.directory, get_file_name(&directory)),
                     EEXIST);
    os_close_file(&file);
    scratch_remove(&directory);
}

static void file_that_is_not_published_is_removed([[maybe_unused]] void **state) {
    require_os();
    const scratch directory = scratch_create();
    os_file file;
    create_file(&file, &directory);
    assert_int_equal(scratch_file_count(&directory), 1);
    os_close_file(&file);
    assert_int_equal(scratch_file_count(&directory), 0);
    scratch_remove(&directory);
}

static void second_file_for_one_name_keeps_its_own_temporary_name([[maybe_unused]] void **state) {
    require_os();
    const scratch directory = scratch_create();
    os_file first, second;
    create_file(&first, &directory);
    create_file(&second, &directory);
    assert_string_not_equal(first.state.temporary_name, second.state.temporary_name);
    assert_int_equal(os_publish_file(&first, get_file_name(&directory)), 0);
    assert_int_equal(os_publish_file(&second, get_file_name(&directory)), EEXIST);
    assert_false(first.state.is_kept);
    assert_true(second.state.is_kept);
    os_close_file(&first);
    os_close_file(&second);
    assert_int_equal(scratch_file_count(&directory), 2);
    scratch_remove(&directory);
}

static void other_process_may_not_write_or_remove_the_file([[maybe_unused]] void **state) {
    require_os();
    const scratch directory = scratch_create();
    os_file file;
    create_file(&file, &directory);
    file.state.owner++;
    assert_int_equal(os_transfer(&file, 8, CONTENT, nullptr, 1), OS_OTHER_PROCESS);
    os_close_file(&file);
    assert_int_equal(scratch_file_count(&directory), 1);
    scratch_remove(&directory);
}

static void directory_and_fifo_are_told_from_an_existing_file([[maybe_unused]] void **state) {
    require_os();
    for (int is_fifo = 0; is_fifo <= 1; is_fifo++) {
        const scratch directory = scratch_create();
        os_file file = {};
        assert_int_equal(is_fifo ? mkfifo(directory.path, 0600) : mkdir(directory.path, 0700), 0);
        assert_int_equal(os_create_temporary(&file, directory.directory, get_file_name(&directory)),
                         is_fifo ? OS_SPECIAL_FILE : EISDIR);
        os_close_file(&file);
        assert_int_equal(remove(directory.path), 0);
        scratch_remove(&directory);
    }
}

static void descriptor_gets_all_bytes_or_gives_its_error([[maybe_unused]] void **state) {
    require_os();
    int ends[2];
    uint8_t bytes[16];
    assert_int_equal(pipe(ends), 0);
    size_t written_size = 0;
    assert_int_equal(os_write_descriptor(ends[1], CONTENT, sizeof CONTENT, &written_size), 0);
    assert_int_equal(written_size, sizeof CONTENT);
    assert_int_equal(read(ends[0], bytes, sizeof bytes), sizeof CONTENT);
    assert_memory_equal(bytes, CONTENT, sizeof CONTENT);
    written_size = 0;
    assert_int_equal(os_write_descriptor(ends[0], CONTENT, 1, &written_size), EBADF);
    assert_int_equal(written_size, 0);
    close(ends[0]);
    close(ends[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clock_counts_milliseconds_since_1970),
        cmocka_unit_test(spool_has_no_name_and_takes_reads_and_writes_at_any_offset),
        cmocka_unit_test(file_takes_its_name_only_when_it_is_published),
        cmocka_unit_test(file_that_is_not_published_is_removed),
        cmocka_unit_test(second_file_for_one_name_keeps_its_own_temporary_name),
        cmocka_unit_test(other_process_may_not_write_or_remove_the_file),
        cmocka_unit_test(directory_and_fifo_are_told_from_an_existing_file),
        cmocka_unit_test(descriptor_gets_all_bytes_or_gives_its_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
