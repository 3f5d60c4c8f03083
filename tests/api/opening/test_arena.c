/* Dumps without an allocator. The linker sends `malloc` and `realloc` through this file. */
#define _DEFAULT_SOURCE
#include "support/output_fixture.h"
#include "support/process.h"
#include "support/sample_vm.h"

#include <errno.h>
#include <signal.h>

static thread_local bool is_malloc_broken;
static size_t failed_allocation_count;

void *__real_malloc(size_t size);
void *__real_realloc(void *block, size_t size);

void *__wrap_malloc(size_t size) {
    if (!is_malloc_broken)
        return __real_malloc(size);
    failed_allocation_count++;
    return nullptr;
}

void *__wrap_realloc(void *block, size_t size) {
    if (!is_malloc_broken)
        return __real_realloc(block, size);
    failed_allocation_count++;
    return nullptr;
}

static hprof_writer *open_in_arena(output_fixture *output, void **state, size_t arena_size) {
    *output = (output_fixture){.arena_size = arena_size};
    return output_fixture_open(output, options_for(state));
}

/* ---- In a signal handler ------------------------------------------------------------------- */

static char static_arena[MIB];
static hprof_result (*write_dump)();
static hprof_result handler_result;
static bool is_errno_unchanged;

static void handle_signal([[maybe_unused]] int number) {
    errno = EDOM;
    handler_result = write_dump();
    is_errno_unchanged = errno == EDOM;
}

static void dump_in_handler_with_broken_malloc(hprof_result (*function)()) {
    write_dump = function;
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle_signal}, nullptr),
                     0);
    is_malloc_broken = true;
    raise(SIGUSR1);
    is_malloc_broken = false;
    assert_string_equal(handler_result.message, "");
    assert_int_equal(failed_allocation_count, 0);
    assert_true(is_errno_unchanged);
}

static capture preallocated_output;

static hprof_result write_structs_to_callback() {
    const hprof_options options = {.arena = static_arena, .arena_size = 56 * KIB};
    hprof_writer *w = hprof_open_callback(capture_write, &preallocated_output, &options);
    return hprof_close(with_list(w, LONG_LIST, STREAMED));
}

static void arena_gives_a_whole_dump_in_a_signal_handler_after_malloc_has_failed(
    [[maybe_unused]] void **state) {
    preallocated_output = (capture){.data = allocate_array(16, MIB), .capacity = 16 * MIB};
    dump_in_handler_with_broken_malloc(write_structs_to_callback);
    dump *d = read_strictly(preallocated_output.data, preallocated_output.size, 0);
    assert_has_list(d, LONG_LIST);
    dump_free(d);
    free(preallocated_output.data);
}

static const sample_vm followed_vm = {.row_count = MANY_ROWS, .follows = true};
static pipe_reader reader;

static hprof_result write_nodes_to_pipe() {
    const hprof_options options = {
        .arena = static_arena, .arena_size = sizeof static_arena, .follow = true};
    hprof_writer *w = hprof_open_fd(reader.write_descriptor, &options);
    sample_vm_run_passes(w, &followed_vm);
    return hprof_close(w);
}

static void nodes_go_to_a_pipe_from_a_signal_handler([[maybe_unused]] void **state) {
    require_os();
    pipe_reader_start(&reader);
    dump_in_handler_with_broken_malloc(write_nodes_to_pipe);
    pipe_reader_finish(&reader);
    assert_int_equal(handler_result.degraded_node_count, 0);
    dump *d = read_strictly(reader.received.data, reader.received.size, 0);
    assert_has_sample_vm(d, &followed_vm);
    dump_free(d);
    free(reader.received.data);
}

/* ---- Outputs ------------------------------------------------------------------------------- */

static void eighth_of_the_arena_is_the_output_buffer(void **state) {
    output_fixture output;
    hprof_writer *w = with_list(open_in_arena(&output, state, 8 * MIB), LONG_LIST, STREAMED);
    dump_free(output_fixture_close_and_read(&output, w));
    assert_in_range(output.host.output.calls, 4, 10);
}

static void arena_takes_nodes_to_each_output_but_memory(void **state) {
    const sample_vm vm = {.row_count = 5000};
    const scratch directory = scratch_create();
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++) {
        if (kind == OUTPUT_TO_MEMORY)
            continue;
        output_fixture output = {.kind = kind, .directory = &directory, .arena_size = 256 * KIB};
        hprof_writer *w = output_fixture_open(&output, options_for(state));
        sample_vm_run_passes(w, &vm);
        dump *d = output_fixture_close_and_read(&output, w);
        assert_has_sample_vm(d, &vm);
        dump_free(d);
    }
    scratch_remove(&directory);
}

/* The writer's own structs take more of the arena where pointers are wider. Aligning the arena has
 * the same effect, and can be tried on any host. */
static void segment_boundaries_depend_only_on_arena_size(void **state) {
    alignas(16) static char arena[64 * KIB + 16];
    output_fixture outputs[2] = {};
    hprof_options options = options_for(state);
    options.arena_size = 64 * KIB;
    for (size_t misalignment = 0; misalignment < COUNT_OF(outputs); misalignment++) {
        options.arena = arena + misalignment;
        hprof_writer *w = output_fixture_open(&outputs[misalignment], options);
        output_fixture_collect(&outputs[misalignment],
                               close_ok(with_list(w, LONG_LIST / 10, STREAMED)));
    }
    assert_true(outputs[0].host.output.calls > 20);
    output_fixture_expect_same_bytes(&outputs[0], &outputs[1]);
    output_fixture_free(&outputs[0]);
    output_fixture_free(&outputs[1]);
}

/* ---- Workers ------------------------------------------------------------------------------- */

static void arena_serves_any_number_of_workers_that_close_in_either_order(void **state) {
    constexpr size_t ROUND_COUNT = 3000;
    for (size_t first_closed = 0; first_closed <= 1; first_closed++) {
        output_fixture output;
        hprof_writer *w = open_in_arena(&output, state, 128 * KIB);
        hprof_begin_heap(w);
        for (size_t round = 0; round < ROUND_COUNT; round++) {
            hprof_writer *workers[2];
            for (size_t i = 0; i < 2; i++) {
                workers[i] = hprof_worker(w);
                hprof_array(workers[i], node_id(round) + 8 * i, HPROF_INT8, nullptr, 1);
            }
            close_ok(workers[first_closed]);
            close_ok(workers[1 - first_closed]);
        }
        dump *d = output_fixture_close_and_read(&output, w);
        assert_int_equal(d->object_count, 2 * ROUND_COUNT);
        dump_free(d);
    }
}

/* Each worker makes every call that takes memory of its own. */
static void closed_worker_leaves_nothing_in_the_arena(void **state) {
    constexpr size_t ROUND_COUNT = 5000;
    const hprof_frame frame = {.method = "alloc", .class_name = "vm/Node"};
    output_fixture output;
    hprof_writer *w = with_node_class(open_in_arena(&output, state, 256 * KIB));
    hprof_trace(w, 0, &frame, 1);
    hprof_begin_heap(w);
    for (size_t round = 0; round < ROUND_COUNT; round++) {
        hprof_writer *worker = hprof_worker(w);
        hprof_find_class(worker, "java/lang/Object");
        hprof_begin_subrecord(worker, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
        put_byte_array_body(worker, node_id(round), round % 2000);
        hprof_end(worker);
        hprof_set_trace(worker, hprof_trace(worker, 0, &frame, 1));
        hprof_object(worker, HPROF_NEW, "vm/Node", HPROF_VALUES({"weight", hprof_int32(1)}));
        close_ok(worker);
    }
    dump *d = output_fixture_close_and_read(&output, w);
    assert_int_equal(d->object_count, 2 * ROUND_COUNT);
    dump_free(d);
}

/* ---- Failures ------------------------------------------------------------------------------ */

static void collect_and_free(output_fixture *output, hprof_result result) {
    output_fixture_collect(output, result);
    output_fixture_free(output);
}

static void arena_that_is_too_small_is_reported(void **state) {
    for (size_t size = 0; size <= 64; size += 64) {
        const hprof_options options = {.arena = static_arena, .arena_size = size};
        assert_fails(hprof_open_callback(discard_write, nullptr, &options), HPROF_NO_MEMORY,
                     "out of memory", "arena");
    }
    output_fixture output;
    hprof_writer *w = open_in_arena(&output, state, 48 * KIB);
    declare_numbered_classes(w, 1000);
    collect_and_free(&output, assert_fails(w, HPROF_NO_MEMORY, "out of memory", "arena_size"));
}

static void object_or_root_outside_a_pass_is_rejected_with_a_fix_that_works(void **state) {
    output_fixture output;
    hprof_writer *w = open_in_arena(&output, state, MIB);
    write_text(w, "early");
    collect_and_free(&output, assert_rejected(w, "hprof_string: ", "arena", "hprof_start_pass"));

    w = open_in_arena(&output, state, MIB);
    hprof_root(w, 0x1000);
    collect_and_free(&output, assert_rejected(w, "hprof_root: ", "arena", "hprof_start_pass"));
}

/* strerror is not safe in a signal handler. */
static void write_error_is_given_by_its_number(void **state) {
    char cause[32];
    snprintf(cause, sizeof cause, "errno %d", ENOSPC);
    output_fixture output;
    hprof_writer *w = open_in_arena(&output, state, MIB);
    output.host.output.fail_at = output.host.output.calls + 1;
    collect_and_free(&output, assert_fails(w, HPROF_IO_ERROR, cause));
    assert_int_equal(output.result.os_error, ENOSPC);
}

static void errno_is_unchanged_however_the_dump_ends(void **state) {
    for (hprof_status status = HPROF_OK; status <= HPROF_ABORTED; status++) {
        output_fixture output = {.arena_size = status == HPROF_NO_MEMORY ? 8 * KIB : 64 * KIB};
        output.host.output.fail_at = status == HPROF_IO_ERROR ? 5 : 0;
        errno = EDOM;
        hprof_writer *w =
            with_list(output_fixture_open(&output, options_for(state)), 1000, STREAMED);
        hprof_flush(w);
        if (status == HPROF_MISUSE)
            hprof_end(w);
        if (status == HPROF_ABORTED)
            hprof_abort(w);
        const hprof_result result = hprof_close(w);
        assert_int_equal(errno, EDOM);
        assert_int_equal(result.status, status);
        collect_and_free(&output, result);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arena_gives_a_whole_dump_in_a_signal_handler_after_malloc_has_failed),
        cmocka_unit_test(nodes_go_to_a_pipe_from_a_signal_handler),
        cmocka_unit_test(eighth_of_the_arena_is_the_output_buffer),
        in_each_layout(arena_takes_nodes_to_each_output_but_memory),
        cmocka_unit_test(segment_boundaries_depend_only_on_arena_size),
        cmocka_unit_test(arena_serves_any_number_of_workers_that_close_in_either_order),
        in_each_layout(closed_worker_leaves_nothing_in_the_arena),
        cmocka_unit_test(arena_that_is_too_small_is_reported),
        cmocka_unit_test(object_or_root_outside_a_pass_is_rejected_with_a_fix_that_works),
        cmocka_unit_test(write_error_is_given_by_its_number),
        cmocka_unit_test(errno_is_unchanged_however_the_dump_ends),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
