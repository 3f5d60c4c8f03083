#define _DEFAULT_SOURCE
#include "sweep.h"

#include "support/descriptors.h"
#include "support/fakes/fake_os.h"
#include "support/model/path_layout.h"
#include "support/sample_vm.h"

constexpr size_t FEW = 40;
constexpr size_t MANY = 600;
constexpr size_t BUFFER_SIZE = MIB;

/* ---- Scenarios ----------------------------------------------------------------------------- */

static void walk_usual_vm(hprof_writer *w) {
    sample_vm_walk(w, &(sample_vm){.row_count = 300, .follows = true});
    hprof_root(w, hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, BUFFER_SIZE));
}

static void walk_mutated_vm(hprof_writer *w) {
    sample_vm_walk(w, &(sample_vm){.row_count = 3000, .follows = true, .is_mutated = true});
    hprof_root(w, hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, 2 * BUFFER_SIZE));
}

const scenario streamed = {&standard_8, FEW, .check = true};
const scenario streamed_with_workers = {&standard_8, FEW, .worker_count = 2};
const scenario followed_nodes = {&standard_8, FEW, FEW, .placement = IN_THE_GAP, .follow = true};
const scenario objects_then_workers = {&standard_4, FEW, FEW / 2, 2, .placement = IN_THE_GAP};
const scenario moved_segments = {&standard_8, MANY, MANY, .extra_classes = 250,
                                 .placement = BY_MOVING};
const scenario moved_android_heaps = {&android_4, MANY, MANY - 10, .extra_classes = 250,
                                      .placement = BY_MOVING};
const scenario metadata_larger_than_the_heap = {&android_4, FEW, FEW, .extra_classes = 4500,
                                                .placement = BY_SLIDING};
const scenario followed_nodes_in_passes = {
    &standard_8, FEW, FEW, .placement = IN_THE_GAP, .follow = true, .uses_passes = true};
const scenario workers_in_passes = {&android_4,         FEW, FEW / 2, 2, .placement = IN_THE_GAP,
                                    .uses_passes = true};
const scenario differing_passes = {&standard_8,           .placement = IN_THE_GAP,
                                   .walk = walk_usual_vm, .walk_second_pass = walk_mutated_vm,
                                   .follow = true,        .uses_passes = true};

static hprof_options get_options(const scenario *scenario) {
    hprof_options options = *scenario->layout;
    options.check = scenario->check;
    options.follow = scenario->follow;
    return options;
}

model *scenario_create_model(const scenario *scenario, size_t object_count, size_t usual_array) {
    const model_plan plan = {.options = get_options(scenario),
                             .object_count = object_count,
                             .spooled_count = scenario->spooled_count,
                             .worker_count = scenario->worker_count,
                             .usual_array = usual_array,
                             .largest_array = 3000,
                             .widest_class = 66,
                             .extra_classes = scenario->extra_classes,
                             .compressed = scenario->layout->id_size == 4,
                             .nodes = true,
                             .record = true,
                             .flushes = true};
    return model_create(&plan, 1);
}

static model *create_model(const scenario *scenario) {
    const size_t object_count = scenario->object_count;
    model *heap = scenario_create_model(scenario, object_count, object_count == MANY ? 12'000 : 0);
    model_resize_first_array(heap, object_count == FEW ? BUFFER_SIZE + 5000 : 0);
    return heap;
}

/* ---- One attempt --------------------------------------------------------------------------- */

scratch sweep_directory;

output_fixture *sweep_reset_output(sweep *s) {
    s->output = (output_fixture){.kind = s->expected.kind, .directory = &sweep_directory};
    fake_os.call_index = 0;
    return &s->output;
}

static void walk_heap(const sweep *s, hprof_writer *w, bool is_second_pass) {
    if (s->heap) {
        model_write(s->heap, w, ANY_METHOD);
        return;
    }
    if (is_second_pass && s->scenario->walk_second_pass)
        s->scenario->walk_second_pass(w);
    else
        s->scenario->walk(w);
    hprof_root(w, write_text(w, "a root, which check demands"));
}

hprof_result sweep_write_dump(sweep *s) {
    hprof_writer *w = output_fixture_open(&s->output, get_options(s->scenario));
    if (s->scenario->uses_passes) {
        for (bool is_second_pass = false; hprof_start_pass(w); is_second_pass = true)
            walk_heap(s, w, is_second_pass);
    } else {
        walk_heap(s, w, false);
    }
    return hprof_close(w);
}

/* A complete dump that could not take its name is kept under the name that the message gives. */
static void verify_and_remove_kept_dump(const sweep *s, const char *message) {
    const char *name = strstr(message, "hprof-");
    while (name && strstr(name + 1, "hprof-")) /* The directory has that prefix too. */
        name = strstr(name + 1, "hprof-");
    if (!name || !strstr(name, ".part") || !scratch_file_count(&sweep_directory))
        return;
    char path[sizeof sweep_directory.path];
    const int length = (int)(strstr(name, ".part") - name);
    snprintf(path, sizeof path, "%s/%.*s.part", sweep_directory.directory, length, name);
    output_fixture kept = {};
    kept.bytes = read_whole_file(path, &kept.size);
    output_fixture_expect_same_bytes(&kept, &s->expected);
    output_fixture_free(&kept);
    assert_int_equal(remove(path), 0);
}

void sweep_expect_result(sweep *s, hprof_result result, hprof_status status, int os_error) {
    fake_os.fail_at = 0;
    if (result.status != status || result.os_error != os_error)
        fail_msg("status %d and os_error %d, not %d and %d: \"%s\"", result.status, result.os_error,
                 status, os_error, result.message);
    verify_and_remove_kept_dump(s, result.message);
    output_fixture_collect(&s->output, result);
    assert_int_equal(open_descriptors(), s->descriptors);
    if (status == HPROF_OK)
        output_fixture_expect_same_bytes(&s->output, &s->expected);
    else if (s->output.size)
        output_fixture_expect_unreadable(&s->output, status == HPROF_IO_ERROR &&
                                                         !strstr(result.message, "spool"));
    output_fixture_free(&s->output);
}

bool sweep_uses_spool(const sweep *s) {
    return output_is_stream(s->expected.kind) && s->scenario->spooled_count &&
           !s->scenario->uses_passes;
}

/* ---- One sweep ----------------------------------------------------------------------------- */

/* A sweep proves nothing about a placement unless its heap gets that placement. */
static void expect_placement(metadata_placement placement, path_layout layout) {
    assert_true(layout.heap_size > BUFFER_SIZE);
    assert_int_equal(layout.gap_left != 0, placement != IN_ORDER);
    assert_int_equal(layout.moved, placement == BY_MOVING);
    assert_int_equal(layout.table_size > layout.heap_size, placement == BY_SLIDING);
}

static void write_expected_dump(sweep *s) {
    sweep_reset_output(s);
    const hprof_result result = sweep_write_dump(s);
    assert_string_equal(result.message, "");
    output_fixture_collect(&s->output, result);
    s->expected = s->output;
    dump *d = s->heap ? model_read(s->heap, s->expected.bytes, s->expected.size)
                      : read_strictly(s->expected.bytes, s->expected.size, 0);
    if (s->heap && s->expected.kind == OUTPUT_TO_PATH)
        expect_placement(s->scenario->placement, get_path_layout(s->heap, d));
    dump_free(d);
}

void run_sweep(const scenario *scenario, output_kind kind, void (*run)(sweep *s)) {
    if (kind >= OUTPUT_KIND_COUNT)
        require_os();
    sweep s = {.scenario = scenario,
               .heap = scenario->walk ? nullptr : create_model(scenario),
               .expected.kind = kind,
               .descriptors = open_descriptors()};
    write_expected_dump(&s);
    run(&s);
    output_fixture_free(&s.expected);
    if (s.heap)
        model_free(s.heap);
}

/* Only a stream has a second pass. Large metadata makes a sweep slow, and all streams treat it
 * alike, so one of them stands for the others. */
static bool applies_to_output(const scenario *scenario, output_kind kind) {
    if (output_is_stream(kind))
        return kind == OUTPUT_TO_CALLBACK || !scenario->extra_classes;
    return !scenario->uses_passes;
}

void run_sweep_on_each_output(const scenario *scenario, void (*run)(sweep *s)) {
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++)
        if (applies_to_output(scenario, kind))
            run_sweep(scenario, kind, run);
}

int set_up_sweep([[maybe_unused]] void **state) {
    fake_os = (fake_os_state){};
    sweep_directory = scratch_create();
    return 0;
}

int tear_down_sweep([[maybe_unused]] void **state) {
    fake_os = (fake_os_state){};
    scratch_remove(&sweep_directory);
    return 0;
}
