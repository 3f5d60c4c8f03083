#include "rounds.h"

#include <inttypes.h>
#include <signal.h>

static scratch directory;
static uint64_t seed;
static bool in_round;

/* ---- Rounds -------------------------------------------------------------------------------- */

static void report_unfinished_round(void) {
    if (in_round) /* NOLINTNEXTLINE(bugprone-signal-handler): the process is ending */
        fprintf(stderr, "Repeat with PROPERTY_SEED=%" PRIu64 " PROPERTY_ROUNDS=1\n", seed);
    in_round = false;
}

/* cmocka runs no teardown after an abort or a sanitizer's report. */
static void handle_abort(int number) {
    (void)number;
    report_unfinished_round();
}

/* NOLINTBEGIN(misc-use-internal-linkage): the sanitizers call these */
void __asan_on_error(void) { report_unfinished_round(); }
void __ubsan_on_report(void) { report_unfinished_round(); }
/* NOLINTEND(misc-use-internal-linkage) */

int begin_rounds(void **state) {
    (void)state;
    signal(SIGABRT, handle_abort);
    directory = scratch_create();
    return 0;
}

int end_rounds(void **state) {
    (void)state;
    report_unfinished_round();
    scratch_remove(&directory);
    return 0;
}

static uint64_t get_setting(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 0) : fallback;
}

uint64_t run_rounds(void (*round)(rng *r), uint64_t default_rounds) {
    const uint64_t first = get_setting("PROPERTY_SEED", 1);
    const uint64_t rounds = get_setting("PROPERTY_ROUNDS", default_rounds);
    for (seed = first; seed - first < rounds; seed++) {
        in_round = true;
        round(&(rng){seed});
        in_round = false;
    }
    return rounds;
}

/* ---- Drawing and writing ------------------------------------------------------------------- */

model_plan draw_plan(rng *r) {
    const hprof_options layouts[] = {standard_8, standard_8, standard_4, android_4};
    model_plan plan = {.options = RANDOM_ITEM(r, layouts)};
    plan.object_count = 2 + random_below(r, 200);
    plan.spooled_count = random_one_in(r, 2) ? 0 : 1 + random_below(r, plan.object_count);
    if (random_one_in(r, 3))
        plan.spooled_count = plan.object_count;
    else if (plan.spooled_count < plan.object_count && random_one_in(r, 3))
        plan.worker_count = 1 + random_below(r, MODEL_WORKERS);
    plan.largest_array = random_one_in(r, 24) ? 3 << 19 : 12 << 10;
    plan.widest_class = random_below(r, 100);
    plan.largest_size = random_one_in(r, 2) ? 0 : 100'000'000'000;
    plan.compressed = plan.options.id_size == 4 || random_one_in(r, 4);
    plan.nodes = !random_one_in(r, 4);
    plan.tree_like = random_one_in(r, 2);
    plan.own_java_lang = random_one_in(r, 6);
    plan.record = random_one_in(r, 4);
    plan.flushes = random_one_in(r, 2);
    plan.options.blank_arrays = random_one_in(r, 8);
    plan.options.check = !plan.worker_count && random_one_in(r, 4);
    plan.options.follow = !plan.worker_count && random_one_in(r, 3);
    plan.options.first_id = random_one_in(r, 4) ? 0xD0000000 + random_below(r, 4096) : 0;
    return plan;
}

hprof_writer *open_round_output(output_fixture *o, output_kind kind, hprof_options options) {
    *o = (output_fixture){.kind = kind, .directory = &directory};
    return output_fixture_open(o, options);
}

dump *read_model(const model *m, const output_fixture *o) {
    assert_string_equal(o->result.message, "");
    dump *d = model_read(m, o->bytes, o->size);
    d->owned = o->bytes;
    assert_int_equal(o->result.degraded_node_count, model_count_degraded_nodes(m, d));
    return d;
}

output_fixture attempt_model(model *m, output_kind kind, write_method method) {
    output_fixture o;
    hprof_writer *w = open_round_output(&o, kind, m->plan.options);
    model_write(m, w, method);
    output_fixture_collect(&o, hprof_close(w));
    return o;
}

output_fixture write_model(model *m, output_kind kind, write_method method) {
    const output_fixture o = attempt_model(m, kind, method);
    assert_string_equal(o.result.message, "");
    return o;
}

dump *write_and_read_model(model *m, output_kind kind, write_method method) {
    const output_fixture o = attempt_model(m, kind, method);
    return read_model(m, &o);
}
