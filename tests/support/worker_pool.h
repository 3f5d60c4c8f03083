/* A parent and its workers on one output_fixture. The host's lock aborts if it is taken twice, or
 * if a callback runs without it while workers are open. */
#ifndef TESTS_WORKER_POOL_H
#define TESTS_WORKER_POOL_H

#include "fixtures.h"
#include "output_fixture.h"

enum { WORKERS = 3, BUFFER = 1 << 20 };

typedef struct {
    output_fixture out;
    hprof_writer *parent, *workers[WORKERS];
} worker_pool;

/* Opens a callback dump, begins its heap and creates the workers. */
void worker_pool_start(worker_pool *pool, hprof_options options);

void worker_pool_create_workers(worker_pool *pool);
void worker_pool_close_workers(worker_pool *pool);

/* Both close the parent and read the dump strictly. The second closes the workers first. */
dump *worker_pool_close_parent(worker_pool *pool);
dump *worker_pool_finish(worker_pool *pool);

/* Closes the dump's last writer, and expects a stream that readers reject. */
void worker_pool_expect_truncated_dump(worker_pool *pool, hprof_writer *last, hprof_status status,
                                       const char *text);
void worker_pool_expect_all_to_fail(worker_pool *pool, hprof_status status, const char *text);

#endif
