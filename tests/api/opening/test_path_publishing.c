/* hprof_open_path: how a complete dump takes its name, and that it never changes afterwards. */
#define _DEFAULT_SOURCE
#include "support/path_fixture.h"
#include "support/process.h"

#include <limits.h>
#include <sys/inotify.h>
#include <sys/wait.h>

/* The call that gives the name on each file system that has one. */
static const call_kind naming_calls[] = {
    [FILE_SYSTEM_COMPLETE] = CALL_RENAME_NOREPLACE,
    [FILE_SYSTEM_WITHOUT_NOREPLACE] = CALL_LINK,
    [FILE_SYSTEM_WITHOUT_LINKS] = CALL_RENAME,
};

/* ---- Success ------------------------------------------------------------------------------- */

static void
dump_is_published_by_the_first_call_that_the_file_system_has([[maybe_unused]] void **state) {
    for (file_system_kind kind = 0; kind < COUNT_OF(naming_calls); kind++) {
        fake_os = (fake_os_state){};
        fake_os_use_file_system(kind);
        close_ok(begin_dump(here.path, SHORT_LIST, STREAMED));
        assert_only_file_is_the_dump(SHORT_LIST, STREAMED);
        for (file_system_kind other = 0; other < COUNT_OF(naming_calls); other++)
            assert_int_equal(fake_os.call_counts[naming_calls[other]], other <= kind);
    }
}

static size_t count_events_with_the_name_of_the_dump() {
    const int watcher = inotify_init1(IN_NONBLOCK);
    assert_true(inotify_add_watch(watcher, here.directory, IN_CLOSE_WRITE | IN_MOVED_TO) >= 0);
    close_ok(begin_dump(here.path, LONG_LIST, SPOOLED));

    alignas(struct inotify_event) char events[8 * (sizeof(struct inotify_event) + NAME_MAX)];
    const ssize_t size = read(watcher, events, sizeof events);
    size_t match_count = 0;
    for (ssize_t offset = 0; offset < size;) {
        const struct inotify_event *event = (const void *)(events + offset);
        match_count += event->len && strcmp(event->name, "heap.hprof") == 0;
        offset += (ssize_t)(sizeof *event + event->len);
    }
    close(watcher);
    return match_count;
}

static void inotify_event_has_the_name_of_the_dump([[maybe_unused]] void **state) {
    for (file_system_kind kind = 0; kind < COUNT_OF(naming_calls); kind++) {
        fake_os_use_file_system(kind);
        assert_int_equal(count_events_with_the_name_of_the_dump(), 1);
        assert_only_file_is_the_dump(LONG_LIST, SPOOLED);
    }
}

/* Returns whether the dump made enough calls of this kind to meet the interruption. */
static bool dump_with_interruption(file_system_kind file_system, call_kind call, size_t delay) {
    fake_os = (fake_os_state){};
    fake_os_use_file_system(file_system);
    if (fake_os.errors[call].remaining_count)
        return false;
    fake_os.errors[call] =
        (injected_error){.error = EINTR, .remaining_count = 2, .delay_count = delay};
    hprof_writer *w = begin_dump(here.path, LONG_LIST / 3, SPOOLED);
    declare_numbered_classes(w, 1000);
    close_ok(w);
    assert_only_file_is_the_dump(LONG_LIST / 3, SPOOLED);
    return fake_os.errors[call].remaining_count < 2;
}

static void each_interrupted_system_call_is_repeated([[maybe_unused]] void **state) {
    const call_kind calls[] = {CALL_OPEN, CALL_READ,  CALL_WRITE, CALL_STAT, CALL_RENAME_NOREPLACE,
                               CALL_LINK, CALL_RENAME};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        size_t interruption_count = 0;
        for (file_system_kind kind = 0; kind < COUNT_OF(naming_calls); kind++)
            for (size_t delay = 0; dump_with_interruption(kind, calls[i], delay); delay++)
                interruption_count++;
        assert_true(interruption_count > 0);
    }
}

/* An NFS client repeats a request whose reply was lost, and reports the second result. */
static void name_that_was_given_but_reported_as_failed_counts([[maybe_unused]] void **state) {
    const int errors[] = {EEXIST, ENOENT, EIO};
    for (file_system_kind kind = 0; kind < COUNT_OF(naming_calls); kind++) {
        for (size_t i = 0; i < COUNT_OF(errors); i++) {
            fake_os_use_file_system(kind);
            fake_os.errors[naming_calls[kind]] =
                (injected_error){.error = errors[i], .remaining_count = 1, .takes_effect = true};
            close_ok(begin_dump(here.path, SHORT_LIST, STREAMED));
            assert_only_file_is_the_dump(SHORT_LIST, STREAMED);
        }
    }
}

/* ---- A complete dump that cannot take its name --------------------------------------------- */

/* Expects the error, and the dump under the temporary name that the message gives. Removes it. */
static void assert_dump_is_kept(hprof_writer *w, int error) {
    const char *temporary_name = get_temporary_name(0);
    assert_int_equal(assert_fails(w, HPROF_IO_ERROR, strerror(error), temporary_name).os_error,
                     error);
    assert_list_file(temporary_name, SHORT_LIST, STREAMED);
    assert_int_equal(remove(temporary_name), 0);
}

static void
file_that_appears_during_the_dump_stays_and_so_does_the_dump([[maybe_unused]] void **state) {
    for (file_system_kind kind = 0; kind <= FILE_SYSTEM_WITHOUT_RENAME; kind++) {
        fake_os_use_file_system(kind);
        hprof_writer *w = begin_dump(here.path, SHORT_LIST, STREAMED);
        create_foreign_file(here.path);
        assert_dump_is_kept(w, EEXIST);
        assert_foreign_file_is_unchanged(here.path);
        assert_int_equal(remove(here.path), 0);
        assert_int_equal(scratch_file_count(&here), 0);
    }
}

static void dump_is_kept_on_a_mount_without_rename_or_links([[maybe_unused]] void **state) {
    const int errors[] = {ENOSYS, EPERM, EOPNOTSUPP, EACCES, EIO};
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        fake_os_use_file_system(FILE_SYSTEM_WITHOUT_RENAME);
        fake_os.errors[CALL_RENAME].error = errors[i];
        assert_dump_is_kept(begin_dump(here.path, SHORT_LIST, STREAMED), errors[i]);
        assert_int_equal(scratch_file_count(&here), 0);
    }
}

static void
long_path_does_not_displace_the_temporary_name_from_the_message([[maybe_unused]] void **state) {
    char name[NAME_MAX + 1] = "";
    memset(name, 'n', NAME_MAX);
    hprof_writer *w = begin_dump(name, SHORT_LIST, STREAMED);
    create_foreign_file(name);
    assert_dump_is_kept(w, EEXIST);
}

static void failed_stat_at_close_publishes_the_dump_or_keeps_it([[maybe_unused]] void **state) {
    hprof_writer *w = begin_dump(here.path, SHORT_LIST, STREAMED);
    fake_os_inject_error(CALL_STAT, EIO, SIZE_MAX);
    const hprof_result result = hprof_close(w);
    assert_int_equal(result.os_error, result.status == HPROF_OK ? 0 : EIO);
    assert_list_file(result.status == HPROF_OK ? here.path : get_temporary_name(0), SHORT_LIST,
                     STREAMED);
}

/* ---- Only the dump's own file -------------------------------------------------------------- */

static void
dump_whose_file_was_deleted_fails_and_leaves_the_next_dump_intact([[maybe_unused]] void **state) {
    for (file_system_kind kind = 0; kind < COUNT_OF(naming_calls); kind++) {
        for (int aborts = 0; aborts <= 1; aborts++) {
            fake_os_use_file_system(kind);
            hprof_writer *first = begin_dump("first", LONG_LIST, STREAMED);
            assert_int_equal(remove(get_temporary_name(0)), 0);
            hprof_writer *second = begin_dump(here.path, SHORT_LIST, STREAMED);
            if (aborts)
                hprof_abort(first);
            const hprof_result result =
                assert_fails(first, aborts ? HPROF_ABORTED : HPROF_IO_ERROR, "");
            assert_int_equal(result.os_error, aborts ? 0 : ENOENT);
            close_ok(second);
            assert_only_file_is_the_dump(SHORT_LIST, STREAMED);
        }
    }
}

static void link_that_replaces_the_temporary_file_is_neither_published_nor_removed(
    [[maybe_unused]] void **state) {
    hprof_writer *w = begin_dump(here.path, SHORT_LIST, STREAMED);
    assert_int_equal(rename(get_temporary_name(0), "moved"), 0);
    assert_int_equal(symlink("moved", get_temporary_name(0)), 0);
    assert_int_equal(assert_fails(w, HPROF_IO_ERROR, "").os_error, ENOENT);
    assert_int_equal(access(get_temporary_name(0), F_OK), 0);
    assert_int_equal(scratch_file_count(&here), 2);
}

/* ---- Forking ------------------------------------------------------------------------------- */

/* These three run in a child, and return 0 if its dump fails. */
static int close_in_child(void *w) {
    const hprof_result result = hprof_close(w);
    return result.status == HPROF_OK || !strstr(result.message, "fork");
}

static int write_and_close_in_child(void *w) {
    hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, 3 * MIB);
    hprof_flush(w);
    return close_in_child(w);
}

static int abort_in_child(void *w) {
    hprof_abort(w);
    return hprof_close(w).status == HPROF_OK;
}

static int (*const child_actions[])(void *) = {close_in_child, write_and_close_in_child,
                                               abort_in_child};

static void forked_child_leaves_the_file_to_its_parent([[maybe_unused]] void **state) {
    const size_t lengths[] = {SHORT_LIST, LONG_LIST};
    for (size_t i = 0; i < COUNT_OF(child_actions) * COUNT_OF(lengths); i++) {
        for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
            hprof_writer *w = begin_dump(here.path, lengths[i % 2], mode);
            assert_int_equal(run_in_child(child_actions[i / 2], w), 0);
            assert_int_equal(access(here.path, F_OK), -1);
            close_ok(w);
            assert_only_file_is_the_dump(lengths[i % 2], mode);
        }
    }
}

static void forked_child_cannot_change_the_published_dump([[maybe_unused]] void **state) {
    for (size_t i = 0; i < COUNT_OF(child_actions); i++) {
        hprof_writer *w = begin_dump(here.path, LONG_LIST, STREAMED);
        int ends[2], status = -1;
        assert_int_equal(pipe(ends), 0);
        const pid_t child = fork();
        if (child == 0) { /* The read ends when the parent has published the dump. */
            close(ends[1]);
            _exit(read(ends[0], &(char){}, 1) != 0 || child_actions[i](w));
        }
        close_ok(w);
        close(ends[0]);
        close(ends[1]);
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        assert_only_file_is_the_dump(LONG_LIST, STREAMED);
    }
}

static int dump_in_child([[maybe_unused]] void *context) {
    return (int)hprof_close(begin_dump(here.path, LONG_LIST, SPOOLED)).status;
}

static void dump_that_is_opened_after_the_fork_is_published([[maybe_unused]] void **state) {
    assert_int_equal(run_in_child(dump_in_child, nullptr), HPROF_OK);
    assert_only_file_is_the_dump(LONG_LIST, SPOOLED);
}

int main() {
    const struct CMUnitTest tests[] = {
        in_scratch_directory(dump_is_published_by_the_first_call_that_the_file_system_has),
        in_scratch_directory(inotify_event_has_the_name_of_the_dump),
        in_scratch_directory(each_interrupted_system_call_is_repeated),
        in_scratch_directory(name_that_was_given_but_reported_as_failed_counts),
        in_scratch_directory(file_that_appears_during_the_dump_stays_and_so_does_the_dump),
        in_scratch_directory(dump_is_kept_on_a_mount_without_rename_or_links),
        in_scratch_directory(long_path_does_not_displace_the_temporary_name_from_the_message),
        in_scratch_directory(failed_stat_at_close_publishes_the_dump_or_keeps_it),
        in_scratch_directory(dump_whose_file_was_deleted_fails_and_leaves_the_next_dump_intact),
        in_scratch_directory(
            link_that_replaces_the_temporary_file_is_neither_published_nor_removed),
        in_scratch_directory(forked_child_leaves_the_file_to_its_parent),
        in_scratch_directory(forked_child_cannot_change_the_published_dump),
        in_scratch_directory(dump_that_is_opened_after_the_fork_is_published),
    };
    return HAS_OS ? cmocka_run_group_tests(tests, nullptr, nullptr) : 0;
}
