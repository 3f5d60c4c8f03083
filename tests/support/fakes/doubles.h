/* Stand-ins for a runtime's callbacks, which count, capture and fail on demand. Zero is one that
 * never fails. They abort if the library breaks their contract, and do not need cmocka. */
#ifndef TESTS_DOUBLES_H
#define TESTS_DOUBLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For hprof_options: `.reallocate = counting_reallocate, .context = &allocator`. Its blocks may be
 * passed to free(), though they then stay counted. */
typedef struct {
    size_t fail_at;    /* The request that fails, from 1. */
    bool keep_failing; /* And every one after it. */

    size_t requests; /* Calls other than frees. */
    size_t failures;
    size_t live_blocks, live_bytes, peak_bytes;
} counting_allocator;

void *counting_reallocate(void *allocator, void *block, size_t old_size, size_t new_size);

/* For hprof_open_callback(capture_write, &output, ...). Free `data` afterwards. */
typedef struct {
    size_t fail_at; /* The call that fails, from 1. */
    int error;      /* What it returns; default ENOSPC. */

    size_t calls;
    uint8_t *data;
    size_t size, capacity;
} capture;

int capture_write(void *output, const void *bytes, size_t size);

/* An output that drops the bytes. If `byte_count` is not NULL, it points to a uint64_t that counts
 * them. */
int discard_write(void *byte_count, const void *bytes, size_t size);

#endif
