/* Random heaps, written by random calls under random options. See support/model/rounds.h for the
 * seeds. */
#include "support/model/rounds.h"

enum { BUFFER = 1 << 20 };

static model *draw_model(rng *r) {
    const model_plan plan = draw_plan(r);
    return model_create(&plan, random_bits(r));
}

/* ---- Valid input --------------------------------------------------------------------------- */

/* Some heaps start with an array that takes half of the buffer. */
static void compare_with_model(rng *r) {
    model *m = draw_model(r);
    if (random_one_in(r, 3))
        model_resize_first_array(m, BUFFER / 2);
    dump_free(write_and_read_model(m, OUTPUT_TO_MEMORY, ANY_METHOD));
    model_free(m);
}

static void dump_equals_the_model(void **state) {
    (void)state;
    run_rounds(compare_with_model, 400);
}

/* Up to 64 KiB of tables hold anything from none of a model's shapes to all of them. */
static void compare_under_small_quota(rng *r) {
    model_plan plan = draw_plan(r);
    plan.nodes = true;
    plan.options.max_shape_bytes = 1 + random_below(r, 1 << random_below(r, 17));
    model *m = model_create(&plan, random_bits(r));
    dump_free(write_and_read_model(m, OUTPUT_TO_MEMORY, ANY_METHOD));
    model_free(m);
}

static void small_quota_loses_no_reference_or_byte_and_counts_degraded_nodes(void **state) {
    (void)state;
    run_rounds(compare_under_small_quota, 150);
}

/* A path has its own layout once objects have left the buffer before hprof_begin_heap. */
static void compare_outputs(rng *r) {
    model *m = draw_model(r);
    if (random_one_in(r, 2))
        model_resize_first_array(m, random_below(r, 5 * BUFFER / 2));
    output_fixture first = write_model(m, OUTPUT_TO_CALLBACK, ANY_METHOD);
    model_verify(m, first.bytes, first.size);
    for (output_kind kind = OUTPUT_TO_CALLBACK + 1; kind < OUTPUT_KIND_COUNT; kind++) {
        output_fixture other = write_model(m, kind, ANY_METHOD);
        if (kind == OUTPUT_TO_PATH && m->plan.spooled_count && first.size > BUFFER)
            model_verify(m, other.bytes, other.size);
        else
            output_fixture_expect_same_bytes(&first, &other);
        output_fixture_free(&other);
    }
    output_fixture_free(&first);
    model_free(m);
}

static void every_output_gives_the_same_dump(void **state) {
    (void)state;
    run_rounds(compare_outputs, 40);
}

static size_t get_record_size(const dump *d, const dump_object *o) {
    return (size_t)(o->data - d->bytes) + o->size - o->offset;
}

static void expect_same_record(const dump *a, const dump *b, hprof_id id) {
    const dump_object *in_a = object_with_id(a, id), *in_b = object_with_id(b, id);
    assert_int_equal(get_record_size(a, in_a), get_record_size(b, in_b));
    assert_true(
        memcmp(a->bytes + in_a->offset, b->bytes + in_b->offset, get_record_size(a, in_a)) == 0);
}

/* Generated ids depend on the calls before, so only records that hold none can be compared. */
static bool holds_generated_id(const model_object *o) {
    return o->given_id == HPROF_NEW || o->kind == MODEL_TEXT || o->kind == MODEL_NODE ||
           (o->kind == MODEL_REFERENCES && (!o->cls || o->heap_size));
}

static void compare_methods(rng *r) {
    model *m = draw_model(r);
    dump *whole = write_and_read_model(m, OUTPUT_TO_MEMORY, WHOLE);
    for (write_method method = WHOLE + 1; method < ANY_METHOD; method++) {
        dump *other = write_and_read_model(m, OUTPUT_TO_MEMORY, method);
        for (const model_object *o = m->objects; o < m->objects + m->plan.object_count; o++)
            if (!holds_generated_id(o))
                expect_same_record(whole, other, o->id);
        dump_free(other);
    }
    dump_free(whole);
    model_free(m);
}

static void every_method_gives_the_same_record(void **state) {
    (void)state;
    run_rounds(compare_methods, 50);
}

/* ---- Input that would break a reader ------------------------------------------------------- */

static write_method draw_typed_method(rng *r) { return (write_method)random_below(r, RAW_RECORD); }

static void expect_rejection(model *m, write_method method, const char *fragment) {
    output_fixture o = attempt_model(m, OUTPUT_TO_MEMORY, method);
    assert_int_equal(o.result.status, HPROF_MISUSE);
    assert_non_null(strstr(o.result.message, fragment));
    output_fixture_free(&o);
    model_free(m);
}

static void root_local_in_missing_frame(rng *r) {
    model *m = draw_model(r);
    model_root *root = &m->objects[random_below(r, m->plan.object_count)].root;
    root->kind = random_one_in(r, 2) ? HPROF_ROOT_JAVA_FRAME : HPROF_ROOT_JNI_LOCAL;
    root->thread = random_below(r, MODEL_THREADS);
    const int32_t depth = (int32_t)m->threads[root->thread].frame_count;
    const int32_t frames[] = {INT32_MIN, -2, depth, depth + 1, 99, INT32_MAX};
    root->frame = RANDOM_ITEM(r, frames);
    expect_rejection(m, ANY_METHOD, "frame");
}

static void local_in_a_frame_that_its_thread_lacks_is_rejected(void **state) {
    (void)state;
    run_rounds(root_local_in_missing_frame, 60);
}

/* Only `check` looks at the id of a raw object. */
static void give_an_object_the_lowest_signed_id(rng *r) {
    model_plan plan = draw_plan(r);
    plan.options.follow = false;
    model *m = model_create(&plan, random_bits(r));
    m->objects[random_below(r, plan.object_count)].given_id = UINT64_C(1) << 63;
    expect_rejection(m, plan.options.check ? ANY_METHOD : draw_typed_method(r), "id");
}

static void object_with_id_2_to_the_63_is_rejected(void **state) {
    (void)state;
    run_rounds(give_an_object_the_lowest_signed_id, 200);
}

static uint64_t rejected_collision_count;

/* The ids are compressed references that start in or near the default range of generated ids. */
static void collide_with_generated_ids(rng *r) {
    model_plan plan = draw_plan(r);
    plan.options = random_one_in(r, 2) ? standard_4 : android_4;
    plan.compressed = true;
    plan.lowest_id = 0xC0000000 - 256 + random_below(r, 2048);
    plan.id_step = 1 + random_below(r, 9);
    model *m = model_create(&plan, random_bits(r));
    output_fixture o = attempt_model(m, OUTPUT_TO_MEMORY, draw_typed_method(r));
    if (o.result.status == HPROF_OK) {
        model_verify(m, o.bytes, o.size);
    } else {
        assert_int_equal(o.result.status, HPROF_MISUSE);
        assert_non_null(strstr(o.result.message, "first_id"));
        rejected_collision_count++;
    }
    output_fixture_free(&o);
    model_free(m);
}

static void ids_among_generated_ones_give_a_valid_dump_or_are_rejected(void **state) {
    (void)state;
    const uint64_t rounds = run_rounds(collide_with_generated_ids, 300);
    if (rounds >= 100)
        assert_in_range(rejected_collision_count, rounds / 10, rounds - rounds / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        property(dump_equals_the_model),
        property(small_quota_loses_no_reference_or_byte_and_counts_degraded_nodes),
        property(every_output_gives_the_same_dump),
        property(every_method_gives_the_same_record),
        property(local_in_a_frame_that_its_thread_lacks_is_rejected),
        property(object_with_id_2_to_the_63_is_rejected),
        property(ids_among_generated_ones_give_a_valid_dump_or_are_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
