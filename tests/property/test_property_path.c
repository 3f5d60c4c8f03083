/* Random heaps that go to a path before their classes are all known, so that the writer has to
 * insert the metadata ahead of them. An arena makes the buffer and the gap small, and so a small
 * heap reaches each case. See support/model/rounds.h for the seeds. */
#include "support/model/path_layout.h"
#include "support/model/rounds.h"

enum { KIB = 1 << 10, BYTES_PER_CLASS = MODEL_EXTRA_NAME + 100 };

static uint64_t rounds_that_reached_the_case;

/* The heap before hprof_begin_heap fills the buffer, an eighth of the arena, at least once. */
static model_plan draw_plan_in_arena(rng *r, size_t min_arena_size) {
    model_plan plan = draw_plan(r);
    plan.options.arena_size = min_arena_size + random_below(r, min_arena_size / 2);
    plan.object_count = 300 + random_below(r, 300);
    plan.spooled_count = plan.object_count - (plan.worker_count || random_one_in(r, 2) ? 40 : 0);
    plan.usual_array = plan.options.arena_size / 400;
    plan.largest_array = plan.options.arena_size / 32;
    return plan;
}

/* Frees the model, and returns the layout of its dump. */
static path_layout write_to_path(model *m) {
    if (m->plan.options.arena_size)
        m->plan.options.arena = allocate_array(m->plan.options.arena_size, 1);
    dump *d = write_and_read_model(m, OUTPUT_TO_PATH, ANY_METHOD);
    const path_layout layout = get_path_layout(m, d);
    dump_free(d);
    free(m->plan.options.arena);
    model_free(m);
    return layout;
}

/* Chance may lead a round to another case, so it is enough that most reach their own. */
static void run_case(void (*round)(rng *r), uint64_t default_rounds) {
    require_os();
    rounds_that_reached_the_case = 0;
    const uint64_t rounds = run_rounds(round, default_rounds);
    assert_in_range(rounds_that_reached_the_case, rounds / 2, rounds);
}

static void write_little_metadata(rng *r) {
    model_plan plan = draw_plan_in_arena(r, 2048 * KIB);
    plan.nodes = false;
    plan.widest_class = random_below(r, 40);
    const path_layout layout = write_to_path(model_create(&plan, random_bits(r)));
    rounds_that_reached_the_case += layout.gap_left && !layout.moved;
}

static void metadata_that_fits_goes_into_the_gap(void **state) {
    (void)state;
    run_case(write_little_metadata, 30);
}

/* A trial shows how much of the gap is left, and an unused name then takes about that much. Seeds
 * in a row take each distance in turn, past the point where not even an empty padding record fits.
 */
static void fill_the_gap(rng *r) {
    enum { MAX_DISTANCE = 24 };
    const size_t beyond = r->state % (2 * MAX_DISTANCE);
    model_plan plan = draw_plan_in_arena(r, 2048 * KIB);
    plan.nodes = false;
    plan.widest_class = 10;
    plan.extra_bytes = 1;
    const uint64_t seed = random_bits(r);
    const path_layout trial = write_to_path(model_create(&plan, seed));
    if (trial.moved || trial.gap_left < MAX_DISTANCE)
        return;
    plan.extra_bytes += trial.gap_left - MAX_DISTANCE / 2 + beyond;
    const path_layout layout = write_to_path(model_create(&plan, seed));
    rounds_that_reached_the_case += layout.moved || layout.gap_left < MAX_DISTANCE;
}

static void metadata_may_end_on_every_side_of_the_gap(void **state) {
    (void)state;
    run_case(fill_the_gap, 48);
}

static void write_much_metadata(rng *r, hprof_options layout) {
    model_plan plan = draw_plan_in_arena(r, 640 * KIB);
    plan.options.format = layout.format;
    plan.options.id_size = layout.id_size;
    plan.compressed = layout.id_size == 4;
    plan.extra_classes = random_below(r, 100);
    rounds_that_reached_the_case += write_to_path(model_create(&plan, random_bits(r))).moved;
}

/* The model's arrays lie so close that adjacent segments without a separator array often mislead
 * MAT. */
static void move_reference_arrays(rng *r) { write_much_metadata(r, standard_8); }
static void move_android_heaps(rng *r) { write_much_metadata(r, android_4); }
static void move_narrow_objects(rng *r) { write_much_metadata(r, standard_4); }

static void moved_segments_leave_no_arrays_overlapping(void **state) {
    (void)state;
    run_case(move_reference_arrays, 200);
}

static void moved_segments_keep_their_android_heaps(void **state) {
    (void)state;
    run_case(move_android_heaps, 60);
}

static void moved_segments_keep_their_objects_with_4_byte_ids(void **state) {
    (void)state;
    run_case(move_narrow_objects, 20);
}

static void start_with_a_large_record(rng *r) {
    model_plan plan = draw_plan_in_arena(r, 640 * KIB);
    if (random_one_in(r, 3))
        plan.spooled_count = plan.object_count = 1 + random_below(r, 4);
    plan.worker_count = 0;
    plan.extra_classes = random_below(r, 100);
    model *m = model_create(&plan, random_bits(r));
    const size_t size = plan.options.arena_size / 8 + random_below(r, 400 * KIB);
    model_resize_first_array(m, size);
    rounds_that_reached_the_case += write_to_path(m).table_size < size;
}

static void first_record_may_be_larger_than_the_metadata(void **state) {
    (void)state;
    run_case(start_with_a_large_record, 60);
}

/* No arena can hold metadata that is so much larger than its buffer. */
static void write_more_metadata_than_objects(rng *r) {
    enum { BUFFER = 1024 * KIB };
    model_plan plan = draw_plan_in_arena(r, 1024 * KIB);
    plan.options.arena_size = 0;
    plan.object_count = plan.spooled_count = 450;
    plan.worker_count = 0;
    plan.nodes = false;
    plan.usual_array = BUFFER / 150;
    plan.extra_classes = (3 * BUFFER / 2 + random_below(r, BUFFER)) / BYTES_PER_CLASS;
    const path_layout layout = write_to_path(model_create(&plan, random_bits(r)));
    rounds_that_reached_the_case +=
        layout.table_size > layout.heap_size && layout.heap_size > BUFFER;
}

static void metadata_may_be_larger_than_the_heap(void **state) {
    (void)state;
    run_case(write_more_metadata_than_objects, 16);
}

/* In an arena that the header calls large enough, every node keeps its names. */
static void write_in_the_promised_arena(rng *r) {
    model_plan plan = draw_plan(r);
    plan.spooled_count = plan.object_count = 1 + random_below(r, 40);
    plan.worker_count = 0;
    plan.largest_array = 12 * KIB;
    model *m = model_create(&plan, random_bits(r));
    m->plan.options.arena_size = model_get_arena_size(m);
    model_resize_first_array(m, random_below(r, m->plan.options.arena_size / 2));
    write_to_path(m);
}

static void promised_arena_holds_late_classes_and_nodes(void **state) {
    (void)state;
    run_rounds(write_in_the_promised_arena, 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        property(metadata_that_fits_goes_into_the_gap),
        property(metadata_may_end_on_every_side_of_the_gap),
        property(moved_segments_leave_no_arrays_overlapping),
        property(moved_segments_keep_their_android_heaps),
        property(moved_segments_keep_their_objects_with_4_byte_ids),
        property(first_record_may_be_larger_than_the_metadata),
        property(metadata_may_be_larger_than_the_heap),
        property(promised_arena_holds_late_classes_and_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
