/* Whatever an arena's size, the result is a valid dump of the heap or the right error, with nothing
 * left behind. */
#define _DEFAULT_SOURCE
#include "support/descriptors.h"
#include "support/model/path_layout.h"
#include "support/sample_vm.h"
#include "sweep.h"

constexpr size_t OBJECT_COUNT = 40;

static const scenario checked_structs = {&standard_8, .check = true};
static const scenario structs_on_workers = {&standard_8, .worker_count = 2};
static const scenario nodes = {&standard_8, .spooled_count = OBJECT_COUNT, .follow = true};
static const scenario android_nodes = {&android_4, .spooled_count = OBJECT_COUNT};
static const scenario nodes_then_workers = {&standard_4, .spooled_count = OBJECT_COUNT / 2,
                                            .worker_count = 2};

typedef struct {
    model *heap; /* Or nullptr for a sample_vm whose second pass differs. */
    output_kind kind;
    bool uses_passes;
} attempt;

/* The objects before hprof_begin_heap fill the buffer of any arena in the sweep. */
static model *create_small_model(const scenario *scenario) {
    model *heap = scenario_create_model(scenario, OBJECT_COUNT,
                                        scenario->spooled_count == OBJECT_COUNT ? 3000 : 0);
    model_resize_first_array(heap, scenario->spooled_count ? 24'000 : 0);
    return heap;
}

static void walk_heap(attempt a, hprof_writer *w, bool is_second_pass) {
    if (a.heap)
        model_write(a.heap, w, ANY_METHOD);
    else
        sample_vm_walk(w, &(sample_vm){200, .follows = true, .is_mutated = is_second_pass});
}

static void verify_dump(attempt a, const output_fixture *output) {
    dump *d = a.heap ? model_read(a.heap, output->bytes, output->size)
                     : read_strictly(output->bytes, output->size, 0);
    if (a.heap && a.kind == OUTPUT_TO_PATH)
        assert_int_equal(get_path_layout(a.heap, d).gap_left != 0, a.heap->plan.spooled_count != 0);
    dump_free(d);
}

static hprof_status dump_in_arena(attempt a, size_t arena_size) {
    output_fixture output = {a.kind, &sweep_directory, .arena_size = arena_size};
    hprof_writer *w = output_fixture_open(&output, a.heap ? a.heap->plan.options
                                                          : (hprof_options){.follow = true});
    if (a.heap) { /* The model accepts degraded nodes only in an arena that is too small. */
        a.heap->plan.options.arena = output.arena_block;
        a.heap->plan.options.arena_size = arena_size;
    }
    if (a.uses_passes) {
        for (bool is_second_pass = false; hprof_start_pass(w); is_second_pass = true)
            walk_heap(a, w, is_second_pass);
    } else {
        walk_heap(a, w, false);
    }
    output_fixture_collect(&output, hprof_close(w));
    if (output.result.status == HPROF_OK)
        verify_dump(a, &output);
    else if (output.size)
        output_fixture_expect_unreadable(&output, false);
    output_fixture_free(&output);
    return output.result.status;
}

/* An arena has no spool and cannot hold the dump, so some attempts are rejected once the arena is
 * large enough to get that far. The buffer's share grows with the arena, so the sweep goes on well
 * past the first size that is enough. */
static void sweep_arena_sizes(attempt a, size_t step, size_t sufficient_size) {
    const bool needs_spool =
        !a.uses_passes && output_is_stream(a.kind) && a.heap->plan.spooled_count;
    const bool is_rejected = a.kind == OUTPUT_TO_MEMORY || needs_spool;
    const uint64_t descriptors = open_descriptors();
    size_t last_too_small = 0;
    for (size_t size = 1; size < last_too_small + 4 * KIB; size += step) {
        const hprof_status status = dump_in_arena(a, size);
        if (status == HPROF_NO_MEMORY)
            last_too_small = size;
        else
            assert_int_equal(status, is_rejected ? HPROF_MISUSE : HPROF_OK);
        assert_true(last_too_small < sufficient_size);
    }
    assert_int_equal(open_descriptors(), descriptors);
}

/* Only one output gets nearly every size: the others differ from it in a few allocations. */
static void arena_may_have_any_size(void **state) {
    model *heap = create_small_model(*state);
    const bool has_pending_objects = heap->plan.spooled_count != 0;
    const output_kind main_kind = has_pending_objects ? OUTPUT_TO_PATH : OUTPUT_TO_CALLBACK;
    const size_t main_step = has_pending_objects ? 31 : 7;
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++)
        sweep_arena_sizes((attempt){heap, kind, false}, kind == main_kind ? main_step : 197,
                          model_get_arena_size(heap));
    model_free(heap);
}

static void arena_may_have_any_size_in_two_passes(void **state) {
    model *heap = create_small_model(*state);
    sweep_arena_sizes((attempt){heap, OUTPUT_TO_CALLBACK, true}, 31, model_get_arena_size(heap));
    model_free(heap);
}

static void arena_may_have_any_size_in_passes_that_differ([[maybe_unused]] void **state) {
    sweep_arena_sizes((attempt){nullptr, OUTPUT_TO_CALLBACK, true}, 31, 256 * KIB);
}

int main() {
    const struct CMUnitTest tests[] = {
        in_scenario(arena_may_have_any_size, checked_structs),
        in_scenario(arena_may_have_any_size, structs_on_workers),
        in_scenario(arena_may_have_any_size, nodes),
        in_scenario(arena_may_have_any_size, android_nodes),
        in_scenario(arena_may_have_any_size, nodes_then_workers),
        in_scenario(arena_may_have_any_size_in_two_passes, nodes),
        in_scenario(arena_may_have_any_size_in_two_passes, android_nodes),
        in_scenario(arena_may_have_any_size_in_two_passes, nodes_then_workers),
        in_scenario(arena_may_have_any_size_in_passes_that_differ, differing_passes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
