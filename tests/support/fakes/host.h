/* All of a runtime's callbacks behind one context: doubles.h's allocator and output, and a lock
 * that aborts if it is taken twice or released unheld. Zero is ready for use; no cmocka needed. */
#ifndef TESTS_HOST_H
#define TESTS_HOST_H

#include "doubles.h"
#include "hprof_writer.h"
#include "lock_state.h"

typedef struct {
    counting_allocator allocator;
    capture output;
    bool demands_lock; /* Abort if the allocator or the output is called without the lock. */
    size_t times_locked;
} host;

/* `options` with the host's allocator and lock. */
hprof_options host_options(host *h, hprof_options options);

/* For hprof_open_callback(host_write, h, ...). */
int host_write(void *context, const void *bytes, size_t size);

#endif
