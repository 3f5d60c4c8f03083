/* A sweep dumps one heap to one output again and again, each time with another failure. The result
 * must be the bytes of the undisturbed dump or the right error, with nothing left behind. */
#ifndef TESTS_SWEEP_H
#define TESTS_SWEEP_H

#include "support/model/model.h"
#include "support/output_fixture.h"

/* How a dump to a path gets its metadata ahead of its objects. */
typedef enum { IN_ORDER, IN_THE_GAP, BY_MOVING, BY_SLIDING } metadata_placement;

typedef struct {
    const hprof_options *layout;

    /* The heap is a model, unless `walk` is set. Few objects follow one array that is larger than
     * the buffer, and many fill the buffer themselves. */
    size_t object_count, spooled_count, worker_count, extra_classes;
    metadata_placement placement;

    void (*walk)(hprof_writer *w);
    void (*walk_second_pass)(hprof_writer *w); /* The default is `walk`. */

    bool check, follow;
    bool uses_passes; /* The walk runs in the loop of hprof_start_pass. */
} scenario;

extern const scenario streamed, streamed_with_workers, followed_nodes, objects_then_workers,
    moved_segments, moved_android_heaps, metadata_larger_than_the_heap, followed_nodes_in_passes,
    workers_in_passes, differing_passes;

/* `usual_array` is as in model_plan. */
model *scenario_create_model(const scenario *scenario, size_t object_count, size_t usual_array);

/* Entries for a list of tests, whose state is the scenario. */
/* clang-format off */
#define in_scenario(test, s) {#test " (" #s ")", test, set_up_sweep, tear_down_sweep, (void *)&(s)}
/* clang-format on */
#define in_each_scenario(test)                                                             \
    in_scenario(test, streamed), in_scenario(test, streamed_with_workers),                 \
        in_scenario(test, followed_nodes), in_scenario(test, objects_then_workers),        \
        in_scenario(test, moved_segments), in_scenario(test, moved_android_heaps),         \
        in_scenario(test, metadata_larger_than_the_heap),                                  \
        in_scenario(test, followed_nodes_in_passes), in_scenario(test, workers_in_passes), \
        in_scenario(test, differing_passes)
int set_up_sweep(void **state);
int tear_down_sweep(void **state);

extern scratch sweep_directory;

typedef struct {
    const scenario *scenario;
    model *heap;
    output_fixture expected; /* The undisturbed dump. */
    output_fixture output;
    uint64_t descriptors; /* Those that were open before. */
} sweep;

/* Writes and verifies the undisturbed dump, and then calls `run`. */
void run_sweep(const scenario *scenario, output_kind kind, void (*run)(sweep *s));
void run_sweep_on_each_output(const scenario *scenario, void (*run)(sweep *s));

/* The three steps of one attempt. Inject the failure after the first. */
output_fixture *sweep_reset_output(sweep *s);
hprof_result sweep_write_dump(sweep *s);
void sweep_expect_result(sweep *s, hprof_result result, hprof_status status, int os_error);

/* Whether this sweep's dump opens a spool. */
bool sweep_uses_spool(const sweep *s);

#endif
