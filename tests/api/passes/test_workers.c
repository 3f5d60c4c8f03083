/* hprof_worker. `make tsan` runs these tests under ThreadSanitizer. */
#include "support/model/model.h"
#include "support/worker_pool.h"

#include <errno.h>
#include <pthread.h>

/* ---- On real threads ----------------------------------------------------------------------- */

typedef struct {
    hprof_writer *w;
    size_t index; /* 0 for the parent. */
    void *work;
} task;

/* The parent works too, on this thread. */
static void run_in_parallel(worker_pool *pool, void *(*run)(void *task), void *work) {
    pthread_t threads[WORKERS];
    task tasks[WORKERS];
    for (size_t i = 0; i < WORKERS; i++) {
        tasks[i] = (task){pool->workers[i], i + 1, work};
        assert_int_equal(pthread_create(&threads[i], NULL, run, &tasks[i]), 0);
    }
    run(&(task){pool->parent, 0, work});
    for (size_t i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void *write_share(void *argument) {
    const task *job = argument;
    model_write_share(job->work, job->w, job->index, ANY_METHOD);
    return NULL;
}

static void write_model_in_parallel(model_plan plan, output_kind kind) {
    const scratch directory = scratch_create();
    plan.worker_count = WORKERS;
    plan.compressed = plan.options.id_size == 4;
    model *m = model_create(&plan, kind);
    worker_pool pool = {.out = {.kind = kind, .directory = &directory}};
    pool.parent = output_fixture_open(&pool.out, plan.options);
    model_write_start(m, pool.parent, ANY_METHOD);
    worker_pool_create_workers(&pool);
    run_in_parallel(&pool, write_share, m);
    worker_pool_close_workers(&pool);
    output_fixture_collect(&pool.out, close_ok(pool.parent));
    model_verify(m, pool.out.bytes, pool.out.size);
    output_fixture_free(&pool.out);
    model_free(m);
    scratch_remove(&directory);
}

static void threads_write_one_heap_to_each_output(void **state) {
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++)
        write_model_in_parallel((model_plan){.options = options_for(state),
                                             .object_count = 4000,
                                             .spooled_count = kind % 2 * 50,
                                             .largest_array = 2 * BUFFER,
                                             .widest_class = 70,
                                             .flushes = true},
                                kind);
}

static void threads_share_an_arena(void **state) {
    model_plan plan = {.options = options_for(state), .object_count = 20000};
    plan.largest_array = BUFFER / 4;
    plan.options.arena_size = BUFFER / 4;
    plan.options.arena = allocate_array(plan.options.arena_size, 1);
    write_model_in_parallel(plan, OUTPUT_TO_CALLBACK);
    free(plan.options.arena);
}

enum { IDS_EACH = 50000 }; /* Several of the runs in which writers take ids. */

static void *take_ids(void *argument) {
    const task *job = argument;
    for (size_t i = 0; i < IDS_EACH; i++)
        ((hprof_id *)job->work)[job->index * IDS_EACH + i] = hprof_new_id(job->w);
    return NULL;
}

static void threads_never_get_the_same_generated_id(void **state) {
    const size_t count = (size_t)IDS_EACH * (WORKERS + 1);
    hprof_id *ids = allocate_array(count, sizeof *ids);
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    run_in_parallel(&pool, take_ids, ids);
    dump *d = worker_pool_finish(&pool);
    index_map seen = {0};
    for (size_t i = 0; i < count; i++) {
        assert_true(index_add(&seen, ids[i], i));
        assert_int_equal(ids[i] % 8, d->classes[0].id % 8);
        assert_false(dump_has_id(d, ids[i]));
    }
    index_free(&seen);
    dump_free(d);
    free(ids);
}

/* The bound ends the test if a writer never learns of the failure. */
static void *write_until_failure(void *argument) {
    const task *job = argument;
    while (hprof_ok(job->w) && hprof_size(job->w) < 64 * BUFFER)
        hprof_array(job->w, HPROF_NEW, HPROF_INT64, NULL, 1000);
    return NULL;
}

static void failed_write_stops_every_thread(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    pool.out.host.output.fail_at = pool.out.host.output.calls + 5;
    pool.out.host.output.error = EPIPE;
    run_in_parallel(&pool, write_until_failure, NULL);
    for (size_t i = 0; i < WORKERS; i++)
        assert_false(hprof_ok(pool.workers[i]));
    worker_pool_expect_all_to_fail(&pool, HPROF_IO_ERROR, strerror(EPIPE));
    assert_int_equal(pool.out.result.os_error, EPIPE);
}

/* ---- Taking turns on one thread ------------------------------------------------------------ */

/* The first worker keeps the parent's heap. Each segment follows one of another heap. */
static void take_turns_in_heaps(const hprof_heap heaps[WORKERS]) {
    worker_pool pool = {.out.kind = OUTPUT_TO_CALLBACK};
    pool.parent = output_fixture_open(&pool.out, android_4);
    const hprof_serial trace = hprof_trace(pool.parent, 0, &(hprof_frame){.method = "alloc"}, 1);
    hprof_begin_heap(pool.parent);
    hprof_set_heap(pool.parent, heaps[0]);
    hprof_set_trace(pool.parent, trace);
    worker_pool_create_workers(&pool);
    for (size_t i = 1; i < WORKERS; i++)
        hprof_set_heap(pool.workers[i], heaps[i]);
    for (size_t i = 0; i < 2 * WORKERS; i++) {
        hprof_array(pool.workers[i % WORKERS], 8 + 8 * i, HPROF_INT8, NULL, 1);
        hprof_flush(pool.workers[i % WORKERS]);
    }
    dump *d = worker_pool_finish(&pool);
    for (size_t i = 0; i < 2 * WORKERS; i++) {
        assert_int_equal(object_with_id(d, 8 + 8 * i)->heap, heaps[i % WORKERS]);
        assert_int_equal(object_with_id(d, 8 + 8 * i)->trace, trace);
    }
    dump_free(d);
}

static void worker_starts_with_the_parents_heap_and_trace_and_restates_them(void **state) {
    (void)state;
    take_turns_in_heaps((hprof_heap[]){HPROF_HEAP_ZYGOTE, HPROF_HEAP_DEFAULT, HPROF_HEAP_APP});
    take_turns_in_heaps((hprof_heap[]){HPROF_HEAP_DEFAULT, HPROF_HEAP_IMAGE, HPROF_HEAP_APP});
}

static void small_objects_seldom_take_the_lock(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    const size_t before = pool.out.host.times_locked;
    for (size_t i = 0; i < 50000; i++)
        hprof_string(pool.workers[0], HPROF_NEW, "text", 4);
    assert_in_range(pool.out.host.times_locked - before, 1, 50);
    dump_free(worker_pool_finish(&pool));
}

static void whole_array_streams_through_a_workers_buffer(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    const hprof_id id = hprof_array(pool.workers[0], HPROF_NEW, HPROF_INT32, NULL, 2 * BUFFER);
    host_expect_unlocked();
    hprof_root(pool.workers[1], id);
    hprof_flush(pool.workers[1]);
    assert_in_range(pool.out.host.allocator.peak_bytes, BUFFER, 3 * BUFFER / 2);
    dump *d = worker_pool_finish(&pool);
    assert_int_equal(object_with_id(d, id)->count, 2 * BUFFER);
    dump_free(d);
}

static void arrays_bigger_than_the_buffer_may_be_open_in_all_writers_at_once(void **state) {
    enum { RUN = BUFFER / 8, RUNS = 5 };
    uint16_t *elements = allocate_array(RUN * RUNS + WORKERS, sizeof *elements);
    for (size_t i = 0; i < RUN * RUNS + WORKERS; i++)
        elements[i] = (uint16_t)(i % 65521);
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    hprof_writer *writers[] = {pool.parent, pool.workers[0], pool.workers[1]};
    for (size_t run = 0; run < RUNS; run++) {
        for (size_t i = 0; i < COUNT_OF(writers); i++) {
            if (run == 0)
                hprof_begin_array(writers[i], 8 + 8 * i, HPROF_CHAR16, RUN * RUNS);
            hprof_add_elements(writers[i], elements + i + run * RUN, RUN);
            host_expect_unlocked();
            hprof_root(pool.workers[2], 8 + 8 * i);
            hprof_flush(pool.workers[2]);
            if (run == RUNS - 1)
                hprof_end(writers[i]);
        }
    }
    dump *d = worker_pool_finish(&pool);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        const dump_object *array = object_with_id(d, 8 + 8 * i);
        for (size_t at = 0; at < RUN * RUNS; at++)
            assert_int_equal(dump_element(d, array, at), elements[i + at]);
    }
    dump_free(d);
    free(elements);
}

/* Each array starts inside the one before it, which another writer wrote. */
static void overlapping_arrays_get_a_separator_between_segments(void **state) {
    const size_t lengths[] = {4, BUFFER / 4, BUFFER / 4, 4, 4};
    worker_pool pool = {.out.kind = OUTPUT_TO_CALLBACK};
    pool.parent = output_fixture_open(&pool.out, options_for(state));
    hprof_begin_heap(pool.parent);
    hprof_ref_array(pool.parent, 8, 0, HPROF_REF, NULL, 4);
    worker_pool_create_workers(&pool);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        hprof_ref_array(pool.workers[i % WORKERS], 16 + 8 * i, 0, HPROF_REF, NULL, lengths[i]);
        hprof_flush(pool.workers[i % WORKERS]);
    }
    hprof_ref_array(pool.parent, 16 + 8 * COUNT_OF(lengths), 0, HPROF_REF, NULL, 4);
    dump *d = worker_pool_finish(&pool);
    const size_t arrays = COUNT_OF(lengths) + 2, separators = d->id_size == 8 ? arrays - 1 : 0;
    assert_int_equal(d->object_count, arrays + separators);
    dump_free(d);
}

static size_t separators_across_a_segment_of_roots(void **state, hprof_type type) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    hprof_ref_array(pool.workers[0], 0x1000, 0, type, NULL, 10);
    hprof_root(pool.workers[1], 0x1000);
    hprof_ref_array(pool.workers[2], 0x1008, 0, type, NULL, 10);
    worker_pool_close_workers(&pool);
    output_fixture_collect(&pool.out, close_ok(pool.parent));
    dump *d = read_strictly(pool.out.bytes, pool.out.size, 0);
    const size_t separators = d->object_count - 2;
    dump_free(d);
    output_fixture_free(&pool.out);
    return separators;
}

static void last_array_is_remembered_across_a_segment_that_has_none(void **state) {
    assert_int_equal(separators_across_a_segment_of_roots(state, HPROF_REF), 1);
    assert_int_equal(separators_across_a_segment_of_roots(state, HPROF_REF32), 1);
}

static void parent_writes_before_between_and_after_workers(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    const hprof_id during = hprof_string(pool.parent, HPROF_NEW, "during", 6);
    const hprof_id first = hprof_string(pool.workers[0], HPROF_NEW, "first", 5);
    worker_pool_close_workers(&pool);
    const hprof_id between = hprof_begin_array(pool.parent, HPROF_NEW, HPROF_INT64, BUFFER);
    hprof_add_elements(pool.parent, NULL, BUFFER);
    host_expect_unlocked();
    hprof_end(pool.parent);
    assert_in_range(pool.out.host.allocator.peak_bytes, BUFFER, 3 * BUFFER / 2);
    worker_pool_create_workers(&pool);
    const hprof_id second = hprof_string(pool.workers[0], HPROF_NEW, "second", 6);
    worker_pool_close_workers(&pool);
    const hprof_id after = hprof_string(pool.parent, HPROF_NEW, "after", 5);
    dump *d = worker_pool_close_parent(&pool);
    assert_text(d, during, "during");
    assert_text(d, first, "first");
    assert_int_equal(object_with_id(d, between)->count, BUFFER);
    assert_text(d, second, "second");
    assert_text(d, after, "after");
    dump_free(d);
}

enum { ROUNDS = 10000, ALL_IDS = 200000 };

/* The workers of a round are open at once, and they close in either order. */
static void assert_workers_leave_ids(void **state, size_t at_once, size_t least_used) {
    hprof_options options = options_for(state);
    options.first_id = UINT32_MAX - 8 * (ALL_IDS - 1);
    worker_pool pool = {.out.kind = OUTPUT_TO_CALLBACK};
    pool.parent = output_fixture_open(&pool.out, options);
    hprof_begin_heap(pool.parent);
    for (size_t round = 0; round < ROUNDS; round++) {
        hprof_writer *workers[WORKERS];
        for (size_t i = 0; i < at_once; i++)
            hprof_string(workers[i] = hprof_worker(pool.parent), HPROF_NEW, "text", 4);
        hprof_array(pool.parent, HPROF_NEW, HPROF_INT8, NULL, 1);
        for (size_t i = 0; i < at_once; i++)
            close_ok(workers[round % 2 ? i : at_once - 1 - i]);
    }
    for (size_t used = (2 * at_once + 1) * ROUNDS; used < least_used; used++)
        hprof_array(pool.parent, HPROF_NEW, HPROF_INT8, NULL, 1);
    dump *d = worker_pool_close_parent(&pool);
    assert_int_equal(d->object_count, least_used);
    dump_free(d);
}

static void workers_in_turn_use_up_no_more_generated_ids_than_they_write(void **state) {
    assert_workers_leave_ids(state, 1, ALL_IDS - 1000);
}

static void closed_workers_give_back_the_generated_ids_that_they_did_not_use(void **state) {
    assert_workers_leave_ids(state, 2, ALL_IDS - 1000);
}

static void generated_id_from_one_writer_may_be_written_by_another(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    for (size_t i = 0; i < 30000; i++) {
        hprof_writer *const from = i % 2 ? pool.parent : pool.workers[0];
        hprof_array(pool.workers[i % WORKERS], hprof_new_id(from), HPROF_INT8, NULL, 1);
        hprof_array(pool.parent, hprof_new_id(pool.workers[2]), HPROF_INT8, NULL, 1);
    }
    dump *d = worker_pool_finish(&pool);
    assert_int_equal(d->object_count, 60000);
    dump_free(d);
}

static void own_id_on_a_worker_that_is_another_writers_generated_id_is_rejected(void **state) {
    for (int own_first = 0; own_first <= 1; own_first++) {
        worker_pool pool;
        worker_pool_start(&pool, options_for(state));
        const hprof_id first = hprof_array(pool.workers[0], HPROF_NEW, HPROF_INT8, NULL, 1);
        if (own_first)
            hprof_array(pool.workers[1], first + 8, HPROF_INT8, NULL, 1);
        const hprof_id second = hprof_array(pool.workers[0], HPROF_NEW, HPROF_INT8, NULL, 1);
        if (!own_first)
            hprof_array(pool.workers[1], second, HPROF_INT8, NULL, 1);
        for (size_t i = 0; i < WORKERS; i++)
            assert_null(hprof_close(pool.workers[i]).data);
        worker_pool_expect_truncated_dump(&pool, pool.parent, HPROF_MISUSE, "first_id");
    }
}

static void size_counts_another_workers_objects_once_they_are_out(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    const uint64_t before = hprof_size(pool.parent);
    hprof_array(pool.workers[0], HPROF_NEW, HPROF_INT8, NULL, 1000);
    const uint64_t after = hprof_size(pool.workers[0]);
    assert_in_range(after - before, 1000, 1100);
    assert_int_equal(hprof_size(pool.parent), before);
    hprof_flush(pool.workers[0]);
    assert_int_equal(hprof_size(pool.parent), after);
    assert_int_equal(pool.out.host.output.size, after);
    dump_free(worker_pool_finish(&pool));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(threads_write_one_heap_to_each_output),
        in_each_layout(threads_share_an_arena),
        in_each_layout(threads_never_get_the_same_generated_id),
        cmocka_unit_test(failed_write_stops_every_thread),
        cmocka_unit_test(worker_starts_with_the_parents_heap_and_trace_and_restates_them),
        cmocka_unit_test(small_objects_seldom_take_the_lock),
        in_each_layout(whole_array_streams_through_a_workers_buffer),
        in_each_layout(arrays_bigger_than_the_buffer_may_be_open_in_all_writers_at_once),
        in_each_layout(overlapping_arrays_get_a_separator_between_segments),
        cmocka_unit_test(last_array_is_remembered_across_a_segment_that_has_none),
        in_each_layout(parent_writes_before_between_and_after_workers),
        cmocka_unit_test(size_counts_another_workers_objects_once_they_are_out),
        in_layout(closed_workers_give_back_the_generated_ids_that_they_did_not_use, standard_4),
        in_layout(closed_workers_give_back_the_generated_ids_that_they_did_not_use, android_4),
        in_each_layout(generated_id_from_one_writer_may_be_written_by_another),
        in_each_layout(own_id_on_a_worker_that_is_another_writers_generated_id_is_rejected),
        in_layout(workers_in_turn_use_up_no_more_generated_ids_than_they_write, standard_4),
        in_layout(workers_in_turn_use_up_no_more_generated_ids_than_they_write, android_4),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
