#undef NDEBUG
#include "host.h"

#include <assert.h>
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void *context) {
    host_expect_unlocked();
    pthread_mutex_lock(&mutex);
    host_note_lock(true);
    ((host *)context)->times_locked++;
}

static void release_lock(void *context) {
    (void)context;
    assert(host_holds_lock());
    host_note_lock(false);
    pthread_mutex_unlock(&mutex);
}

static host *entered(void *context) {
    host *h = context;
    assert(host_holds_lock() || !h->demands_lock);
    return h;
}

static void *reallocate(void *context, void *block, size_t old_size, size_t new_size) {
    return counting_reallocate(&entered(context)->allocator, block, old_size, new_size);
}

int host_write(void *context, const void *bytes, size_t size) {
    return capture_write(&entered(context)->output, bytes, size);
}

hprof_options host_options(host *h, hprof_options options) {
    options.reallocate = reallocate;
    options.lock = take_lock;
    options.unlock = release_lock;
    options.context = h;
    return options;
}
