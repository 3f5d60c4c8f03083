#include "worker_pool.h"

void worker_pool_create_workers(worker_pool *pool) {
    for (size_t i = 0; i < WORKERS; i++)
        pool->workers[i] = hprof_worker(pool->parent);
    pool->out.host.demands_lock = true;
}

void worker_pool_start(worker_pool *pool, hprof_options options) {
    *pool = (worker_pool){.out.kind = OUTPUT_TO_CALLBACK};
    pool->parent = output_fixture_open(&pool->out, options);
    hprof_begin_heap(pool->parent);
    worker_pool_create_workers(pool);
}

void worker_pool_close_workers(worker_pool *pool) {
    for (size_t i = 0; i < WORKERS; i++)
        close_ok(pool->workers[i]);
    pool->out.host.demands_lock = false;
}

dump *worker_pool_close_parent(worker_pool *pool) {
    return output_fixture_close_and_read(&pool->out, pool->parent);
}

dump *worker_pool_finish(worker_pool *pool) {
    worker_pool_close_workers(pool);
    return worker_pool_close_parent(pool);
}

void worker_pool_expect_truncated_dump(worker_pool *pool, hprof_writer *last, hprof_status status,
                                       const char *text) {
    pool->out.host.demands_lock = false;
    output_fixture_collect(&pool->out, assert_fails(last, status, text));
    output_fixture_expect_unreadable(&pool->out, status == HPROF_IO_ERROR);
    output_fixture_free(&pool->out);
}

void worker_pool_expect_all_to_fail(worker_pool *pool, hprof_status status, const char *text) {
    for (size_t i = 0; i < WORKERS; i++)
        assert_fails(pool->workers[i], status, text);
    worker_pool_expect_truncated_dump(pool, pool->parent, status, text);
}
