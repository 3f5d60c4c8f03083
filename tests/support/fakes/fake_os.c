#define _DEFAULT_SOURCE
#include "fake_os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

thread_local fake_os_state fake_os;

int __real_openat64(int directory, const char *name, int flags, ...);
int64_t __real_lseek64(int descriptor, int64_t offset, int whence);
ssize_t __real_read(int descriptor, void *bytes, size_t size);
ssize_t __real_write(int descriptor, const void *bytes, size_t size);
size_t __real_fwrite(const void *items, size_t size, size_t count, FILE *file);
int __real_close(int descriptor);
int __real_fstatat64(int directory, const char *name, void *status, int flags);
int __real_renameat2(int old_directory, const char *old_name, int new_directory,
                     const char *new_name, unsigned flags);
int __real_linkat(int old_directory, const char *old_name, int new_directory, const char *new_name,
                  int flags);
int __real_renameat(int old_directory, const char *old_name, int new_directory,
                    const char *new_name);
int __real_fstatfs64(int descriptor, struct statfs *status);
int __real_fallocate64(int descriptor, int mode, int64_t offset, int64_t size);

void fake_os_inject_error(call_kind kind, int error, size_t count) {
    fake_os.errors[kind] = (injected_error){.error = error, .remaining_count = count};
}

void fake_os_use_file_system(file_system_kind kind) {
    fake_os_inject_error(CALL_RENAME_NOREPLACE, EINVAL,
                         kind >= FILE_SYSTEM_WITHOUT_NOREPLACE ? SIZE_MAX : 0);
    fake_os_inject_error(CALL_LINK, EPERM, kind >= FILE_SYSTEM_WITHOUT_LINKS ? SIZE_MAX : 0);
    fake_os_inject_error(CALL_RENAME, ENOSYS, kind >= FILE_SYSTEM_WITHOUT_RENAME ? SIZE_MAX : 0);
}

static int fail_with(int error) {
    errno = error;
    return -1;
}

/* Counts a call, and returns the errno value with which it must fail, or 0. */
static int begin_call(call_kind kind) {
    fake_os.call_counts[kind]++;
    injected_error *injected = &fake_os.errors[kind];
    if (injected->delay_count) {
        injected->delay_count--;
    } else if (injected->remaining_count) {
        injected->remaining_count--;
        return injected->error;
    }
    if (kind == CALL_RESERVE || ++fake_os.call_index != fake_os.fail_at)
        return 0;
    if (fake_os.before_sweep_failure)
        fake_os.before_sweep_failure();
    if (fake_os.kills_process)
        raise(SIGKILL);
    fake_os.sweep_failure_counts[kind]++;
    return ENOSPC;
}

/* ---- Opening and closing ------------------------------------------------------------------- */

int __wrap_openat64(int directory, const char *name, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    const int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    const int error = begin_call(CALL_OPEN);
    return error ? fail_with(error) : __real_openat64(directory, name, flags, mode);
}

/* As on NFS, a failed close reports a late write error and still frees the descriptor. */
int __wrap_close(int descriptor) {
    struct stat status;
    const bool has_name =
        fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink;
    const int result = __real_close(descriptor);
    const int error = begin_call(has_name ? CALL_CLOSE : CALL_CLOSE_UNNAMED);
    return error ? fail_with(error) : result;
}

/* ---- Reading and writing ------------------------------------------------------------------- */

int64_t __wrap_lseek64(int descriptor, int64_t offset, int whence) {
    const int error = begin_call(CALL_SEEK);
    return error ? fail_with(error) : __real_lseek64(descriptor, offset, whence);
}

ssize_t __wrap_read(int descriptor, void *bytes, size_t size) {
    const int error = begin_call(CALL_READ);
    if (error || fake_os.random_access_error)
        return fail_with(error ? error : fake_os.random_access_error);
    return __real_read(descriptor, bytes, size);
}

static bool is_at_end_of_file(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 &&
           __real_lseek64(descriptor, 0, SEEK_CUR) == status.st_size;
}

static int get_write_error(int descriptor) {
    const int error = begin_call(CALL_WRITE);
    if (error)
        return error;
    if (fake_os.interrupts_writes && fake_os.call_counts[CALL_WRITE] % 2)
        return EINTR;
    if (fake_os.limits_bytes && fake_os.bytes_written >= fake_os.max_bytes)
        return ENOSPC;
    if (fake_os.random_access_error && !is_at_end_of_file(descriptor))
        return fake_os.random_access_error;
    return 0;
}

ssize_t __wrap_write(int descriptor, const void *bytes, size_t size) {
    if (fake_os.before_write)
        fake_os.before_write();
    const int error = get_write_error(descriptor);
    if (error)
        return fail_with(error);
    if (fake_os.writes_nothing)
        return 0;
    if (fake_os.interrupts_writes && size > 1)
        size = size / 3 + 1;
    if (fake_os.limits_bytes && size > fake_os.max_bytes - fake_os.bytes_written)
        size = fake_os.max_bytes - fake_os.bytes_written;

    const ssize_t count = __real_write(descriptor, bytes, size);
    if (count > 0)
        fake_os.bytes_written += (uint64_t)count;
    return count;
}

size_t __wrap_fwrite(const void *items, size_t size, size_t count, FILE *file) {
    const int error = begin_call(CALL_FWRITE);
    if (!error)
        return __real_fwrite(items, size, count, file);
    errno = error;
    return 0;
}

/* ---- Names --------------------------------------------------------------------------------- */

int __wrap_fstatat64(int directory, const char *name, void *status, int flags) {
    const int error = begin_call(CALL_STAT);
    return error ? fail_with(error) : __real_fstatat64(directory, name, status, flags);
}

int __wrap_renameat2(int old_directory, const char *old_name, int new_directory,
                     const char *new_name, unsigned flags) {
    const int error = begin_call(CALL_RENAME_NOREPLACE);
    if (error && !fake_os.errors[CALL_RENAME_NOREPLACE].takes_effect)
        return fail_with(error);
    const int result = __real_renameat2(old_directory, old_name, new_directory, new_name, flags);
    return error ? fail_with(error) : result;
}

int __wrap_linkat(int old_directory, const char *old_name, int new_directory, const char *new_name,
                  int flags) {
    const int error = begin_call(CALL_LINK);
    if (error && !fake_os.errors[CALL_LINK].takes_effect)
        return fail_with(error);
    const int result = __real_linkat(old_directory, old_name, new_directory, new_name, flags);
    return error ? fail_with(error) : result;
}

int __wrap_renameat(int old_directory, const char *old_name, int new_directory,
                    const char *new_name) {
    const int error = begin_call(CALL_RENAME);
    if (error && !fake_os.errors[CALL_RENAME].takes_effect)
        return fail_with(error);
    const int result = __real_renameat(old_directory, old_name, new_directory, new_name);
    return error ? fail_with(error) : result;
}

/* ---- The file system ----------------------------------------------------------------------- */

int __wrap_fstatfs64(int descriptor, struct statfs *status) {
    const int result = __real_fstatfs64(descriptor, status);
    if (fake_os.file_system_magic)
        status->f_type = fake_os.file_system_magic;
    return result;
}

int __wrap_fallocate64(int descriptor, int mode, int64_t offset, int64_t size) {
    const int error = begin_call(CALL_RESERVE);
    return error ? fail_with(error) : __real_fallocate64(descriptor, mode, offset, size);
}
