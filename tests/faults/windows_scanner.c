/* On Windows, a virus scanner's open handle prevents the rename that publishes a dump. This program
 * plays the scanner, in an empty working directory. There is no cmocka for that target. */
#include "hprof_writer.h"

#ifdef _WIN32
#include <errno.h>
#include <stdlib.h>
#include <windows.h>

static char temporary_name[64];

static void expect(bool condition, const char *description, const hprof_result *result) {
    if (condition)
        return;
    fprintf(stderr, "Expected %s, but the status is %d: %s\n", description, (int)result->status,
            result->message);
    exit(EXIT_FAILURE);
}

static bool file_exists(const char *path) {
    return GetFileAttributesA(path) != INVALID_FILE_ATTRIBUTES;
}

/* Without FILE_SHARE_DELETE, the handle prevents a rename. */
static HANDLE open_temporary_file(void) {
    HANDLE handle = CreateFileA(temporary_name, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE,
                                NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE) {
        fprintf(stderr, "Cannot open %s: error %lu\n", temporary_name, GetLastError());
        exit(EXIT_FAILURE);
    }
    return handle;
}

static DWORD WINAPI close_after_scan(void *handle) {
    Sleep(100);
    return !CloseHandle(handle);
}

static void dump_is_published_once_the_scanner_closes_its_handle(void) {
    hprof_writer *w = hprof_open_path("brief.hprof", NULL);
    HANDLE thread = CreateThread(NULL, 0, close_after_scan, open_temporary_file(), 0, NULL);
    const hprof_result result = hprof_close(w);
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
    expect(result.status == HPROF_OK, "HPROF_OK", &result);
    expect(file_exists("brief.hprof") && !file_exists(temporary_name), "one file", &result);
}

static void dump_is_kept_if_the_scanner_never_closes_its_handle(void) {
    hprof_writer *w = hprof_open_path("stuck.hprof", NULL);
    HANDLE handle = open_temporary_file();
    const hprof_result result = hprof_close(w);
    CloseHandle(handle);
    expect(result.status == HPROF_IO_ERROR && result.os_error == EACCES, "EACCES", &result);
    expect(strstr(result.message, temporary_name), "the temporary name in the message", &result);
    expect(file_exists(temporary_name) && !file_exists("stuck.hprof"), "the kept file", &result);
}

int main(void) {
    snprintf(temporary_name, sizeof temporary_name, "hprof-%lu-0.part", GetCurrentProcessId());
    dump_is_published_once_the_scanner_closes_its_handle();
    dump_is_kept_if_the_scanner_never_closes_its_handle();
    puts("A scanner's handle loses no dump.");
    return EXIT_SUCCESS;
}
#endif
