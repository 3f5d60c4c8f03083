/* Random heaps whose records meet the end of the output buffer. See support/model/rounds.h for the
 * seeds. */
#include "support/model/rounds.h"

/* The output buffer, and what the record that crosses its end may use. */
enum { CHUNK = 1 << 20, SLACK = 1 << 12 };

/* The buffer is an eighth of the arena, so each heap crosses its edge several times. */
static void write_in_arena(rng *r) {
    model_plan plan = draw_plan(r);
    plan.spooled_count = 0;
    plan.object_count = 400;
    plan.largest_array = 60000;
    plan.options.arena_size = (160 << 10) + random_below(r, 32 << 10) + plan.worker_count * 32768;
    plan.options.arena = allocate_array(plan.options.arena_size, 1);
    model *m = model_create(&plan, random_bits(r));
    dump_free(write_and_read_model(m, OUTPUT_TO_CALLBACK, ANY_METHOD));
    model_free(m);
    free(plan.options.arena);
}

static void records_survive_the_edges_of_an_arena_buffer(void **state) {
    (void)state;
    run_rounds(write_in_arena, 150);
}

/* Where an object ends, counted as its writer counts towards the edge: from the start of the file
 * when it streams alone, and else from the start of its first segment. */
static size_t get_end_in_buffer(const model *m, const dump *d, const model_object *o) {
    const size_t first_array = object_with_id(d, m->objects[0].id)->offset;
    const dump_object *last = object_with_id(d, o->id);
    size_t origin = 0;
    if (m->plan.spooled_count || m->plan.worker_count)
        for (size_t i = 0; d->records[i].offset < first_array; i++)
            origin = d->records[i].offset;
    return (size_t)(last->data - d->bytes) + last->size - origin;
}

/* The first object that shares the first array's writer and has that many bytes, or NULL. */
static const model_object *find_first_of_size(const model *m, size_t min_size) {
    for (const model_object *o = m->objects + 1; o < m->objects + m->plan.object_count; o++)
        if (o->writer == m->objects[0].writer && (!min_size || !o->heap_size) &&
            model_get_size_range(m, o).min >= min_size)
            return o;
    return NULL;
}

static model_plan draw_plan_for_edge(rng *r, bool to_slack) {
    model_plan plan = draw_plan(r);
    plan.object_count = 24;
    plan.spooled_count = plan.spooled_count && !plan.worker_count ? plan.object_count : 0;
    plan.largest_array = 3 * SLACK;
    plan.widest_class = to_slack && random_one_in(r, 4) ? SLACK / 3 : 10;
    plan.largest_size = 0;
    plan.flushes = false;
    return plan;
}

/* A trial dump shows where a record ends, and the first array then moves that end to the edge.
 * Seeds in a row take each distance from the chunk's end and from the slack's in turn. */
static void aim_at_edge(rng *r) {
    enum { MAX_DISTANCE = 32 };
    const bool to_slack = r->state % 2;
    const size_t target =
        CHUNK + (to_slack ? SLACK : 0) - MAX_DISTANCE + r->state / 2 % (2 * MAX_DISTANCE);
    const model_object *aimed = NULL;
    while (!aimed) {
        const model_plan plan = draw_plan_for_edge(r, to_slack);
        model *m = model_create(&plan, random_bits(r));
        aimed = find_first_of_size(m, to_slack ? SLACK + MAX_DISTANCE : 0);
        if (aimed) {
            dump *d = write_and_read_model(m, OUTPUT_TO_MEMORY, ANY_METHOD);
            model_resize_first_array(m, target - get_end_in_buffer(m, d, aimed));
            dump_free(d);

            d = write_and_read_model(m, OUTPUT_TO_CALLBACK, ANY_METHOD);
            /* Past the chunk, the header of a new segment may move the record on. So it may for a
             * text, which reserves more than it takes. */
            if (target <= CHUNK && aimed->kind != MODEL_TEXT)
                assert_int_equal(get_end_in_buffer(m, d, aimed), target);
            dump_free(d);
        }
        model_free(m);
    }
}

static void records_survive_ending_on_every_side_of_the_chunk_and_its_slack(void **state) {
    (void)state;
    run_rounds(aim_at_edge, 256);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        property(records_survive_the_edges_of_an_arena_buffer),
        property(records_survive_ending_on_every_side_of_the_chunk_and_its_slack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
