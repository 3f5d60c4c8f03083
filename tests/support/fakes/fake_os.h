/* System calls that count, fail on demand, and imitate other file systems. A program that uses them
 * links with $(FAKE_OS_LDFLAGS), so that the linker redirects the calls of the library and of the
 * test. With a zeroed `fake_os` every call is the real one. */
#ifndef TESTS_FAKE_OS_H
#define TESTS_FAKE_OS_H

#include <stddef.h>
#include <stdint.h>

typedef enum {
    CALL_OPEN,
    CALL_SEEK,
    CALL_READ,
    CALL_WRITE,
    CALL_FWRITE,
    CALL_CLOSE,         /* Of a regular file that has a name. */
    CALL_CLOSE_UNNAMED, /* Of a directory or a spool. */
    CALL_STAT,          /* fstatat */
    CALL_RENAME_NOREPLACE,
    CALL_LINK,
    CALL_RENAME,
    CALL_RESERVE, /* fallocate */
    CALL_KIND_COUNT
} call_kind;

typedef struct {
    int error;
    size_t remaining_count; /* Of the calls that still fail with `error`. */
    size_t delay_count;     /* Of the calls that succeed before those. */
    bool takes_effect;      /* A link or rename is made although it reports `error`, as on NFS. */
} injected_error;

typedef struct {
    injected_error errors[CALL_KIND_COUNT];

    /* For sweeps: the call with this index, from 1 and of any kind but CALL_RESERVE, fails with
     * ENOSPC. With `kills_process` it raises SIGKILL instead. */
    size_t fail_at;
    bool kills_process;
    void (*before_sweep_failure)();

    bool interrupts_writes; /* Every second write fails with EINTR, and the others are short. */
    bool writes_nothing;    /* Every write returns 0. */
    bool limits_bytes;      /* Writes fail with ENOSPC once bytes_written is max_bytes. */
    uint64_t max_bytes;
    int random_access_error;    /* Of every read, and of a write that does not append. */
    unsigned file_system_magic; /* Reported by fstatfs in place of the real one. */
    void (*before_write)();

    size_t call_index; /* Of the last call, as fail_at counts. */
    size_t call_counts[CALL_KIND_COUNT];
    size_t sweep_failure_counts[CALL_KIND_COUNT];
    uint64_t bytes_written;
} fake_os_state;

/* Other threads make the real calls. */
extern thread_local fake_os_state fake_os;

/* Makes the next `count` calls of this kind fail. SIZE_MAX is all of them. */
void fake_os_inject_error(call_kind kind, int error, size_t count);

/* Each file system lacks one more of the calls that give a file its name. */
typedef enum {
    FILE_SYSTEM_COMPLETE,
    FILE_SYSTEM_WITHOUT_NOREPLACE, /* NFS */
    FILE_SYSTEM_WITHOUT_LINKS,     /* Many FUSE mounts */
    FILE_SYSTEM_WITHOUT_RENAME     /* Object stores */
} file_system_kind;

void fake_os_use_file_system(file_system_kind kind);

#endif
