/* How a failure or a misuse in one writer reaches the others. */
#include "support/worker_pool.h"

static void others_see_the_first_failure_when_they_next_write(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    hprof_root(pool.workers[1], 8);
    hprof_abort(pool.workers[0]);
    hprof_flush(pool.workers[1]);
    assert_false(hprof_ok(pool.workers[1]));
    hprof_end(pool.workers[2]);
    worker_pool_expect_all_to_fail(&pool, HPROF_ABORTED, "hprof_abort");
}

static void new_class(hprof_writer *w) { hprof_class(w, &(hprof_class_info){.name = "vm.Late"}); }
static void new_class_by_name(hprof_writer *w) { hprof_object(w, HPROF_NEW, "vm.Late", NULL, 0); }
static void new_thread(hprof_writer *w) { hprof_thread(w, &(hprof_thread_info){.name = "late"}); }
static void new_trace(hprof_writer *w) { hprof_trace(w, 0, &(hprof_frame){.method = "late"}, 1); }
static void new_name(hprof_writer *w) { hprof_name(w, "late"); }
static void new_record(hprof_writer *w) { hprof_begin_record(w, HPROF_TAG_END_THREAD, 0); }
static void unknown_class(hprof_writer *w) { hprof_begin_instance(w, HPROF_NEW, 0x88); }
static void left_open(hprof_writer *w) { hprof_begin_array(w, HPROF_NEW, HPROF_INT8, 0); }
static void own_worker(hprof_writer *w) {
    assert_int_not_equal(hprof_close(hprof_worker(w)).status, HPROF_OK);
}

static void misuse_of_one_worker_fails_the_dump(void **state) {
    static const struct {
        void (*misuse)(hprof_writer *w);
        const char *text;
    } cases[] = {
        {new_class, "hprof_class: "},    {new_class_by_name, "hprof_object: "},
        {new_thread, "hprof_thread: "},  {new_trace, "hprof_trace: "},
        {new_name, "hprof_name: "},      {new_record, "hprof_begin_record: "},
        {unknown_class, "0x88"},         {left_open, "still open"},
        {own_worker, "itself a worker"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        worker_pool pool;
        worker_pool_start(&pool, options_for(state));
        cases[i].misuse(pool.workers[0]);
        host_expect_unlocked();
        worker_pool_expect_all_to_fail(&pool, HPROF_MISUSE, cases[i].text);
    }
}

static void expect_no_worker(hprof_writer *w, const char *text) {
    hprof_writer *worker = hprof_worker(w);
    assert_false(hprof_ok(worker));
    assert_int_equal(hprof_string(worker, HPROF_NEW, "", 0), 0);
    assert_rejected(worker, text);
    assert_rejected(w, text);
}

static hprof_writer *with_heap_begun(hprof_options options) {
    hprof_writer *w = hprof_open_memory(&options);
    hprof_begin_heap(w);
    return w;
}

static void worker_is_rejected_unless_the_parent_is_ready(void **state) {
    host h = {0};
    hprof_options options = host_options(&h, options_for(state));
    expect_no_worker(hprof_open_memory(&options), "hprof_begin_heap");
    expect_no_worker(with_heap_begun(options_for(state)), "lock");

    hprof_writer *w = with_heap_begun(options);
    left_open(w);
    expect_no_worker(w, "still open");

    options.check = true;
    expect_no_worker(with_heap_begun(options), "check");
    options.raw = true;
    expect_no_worker(hprof_open_memory(&options), "raw");
    options.unlock = NULL;
    expect_no_worker(hprof_open_memory(&options), "unlock");

    assert_int_equal(h.allocator.live_blocks, 0);
    assert_fails(hprof_worker(NULL), HPROF_NO_MEMORY, "memory");
}

static void closing_the_parent_first_fails_the_dump_and_leaves_workers_safe(void **state) {
    worker_pool pool;
    worker_pool_start(&pool, options_for(state));
    hprof_root(pool.workers[0], 8);
    assert_rejected(pool.parent, "hprof_close: ", "3 workers", "still open");
    const size_t size = pool.out.host.output.size;
    for (size_t i = 0; i < WORKERS; i++) {
        hprof_string(pool.workers[i], HPROF_NEW, "text", 4);
        hprof_array(pool.workers[i], HPROF_NEW, HPROF_INT64, NULL, BUFFER);
        assert_false(hprof_ok(pool.workers[i]));
    }
    assert_int_equal(pool.out.host.output.size, size);
    for (size_t i = 1; i < WORKERS; i++)
        assert_rejected(pool.workers[i], "still open");
    worker_pool_expect_truncated_dump(&pool, pool.workers[0], HPROF_MISUSE, "still open");
}

static void workers_run_out_of_generated_ids_together(void **state) {
    (void)state;
    hprof_options options = standard_4;
    options.first_id = UINT32_MAX - 8 * 40000;
    worker_pool pool;
    worker_pool_start(&pool, options);
    index_map seen = {0};
    for (hprof_id id; (id = hprof_new_id(pool.workers[seen.count % 2])) != 0;) {
        assert_in_range(id, options.first_id, UINT32_MAX);
        assert_true(index_add(&seen, id, 0));
    }
    index_free(&seen);
    worker_pool_expect_all_to_fail(&pool, HPROF_MISUSE, "ran out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(others_see_the_first_failure_when_they_next_write),
        cmocka_unit_test(misuse_of_one_worker_fails_the_dump),
        cmocka_unit_test(worker_is_rejected_unless_the_parent_is_ready),
        cmocka_unit_test(closing_the_parent_first_fails_the_dump_and_leaves_workers_safe),
        cmocka_unit_test(workers_run_out_of_generated_ids_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
