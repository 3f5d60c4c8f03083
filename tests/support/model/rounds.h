/* What the property tests share. Each round comes from one seed, which a failure prints:
 *
 *     PROPERTY_SEED=1 PROPERTY_ROUNDS=100000 build/tests/property/test_property */
#ifndef TESTS_ROUNDS_H
#define TESTS_ROUNDS_H

#include "model.h"
#include "support/fixtures.h"
#include "support/output_fixture.h"

/* An entry for a list of tests, in place of cmocka_unit_test. */
#define property(test) cmocka_unit_test_setup_teardown(test, begin_rounds, end_rounds)
int begin_rounds(void **state);
int end_rounds(void **state);

/* Returns how many rounds were run. Each gets a generator whose state is the round's seed. */
uint64_t run_rounds(void (*round)(rng *r), uint64_t default_rounds);

/* Up to 200 objects under any options but an arena. */
model_plan draw_plan(rng *r);

/* Opens a dump in the directory of the rounds. */
hprof_writer *open_round_output(output_fixture *o, output_kind kind, hprof_options options);

/* Compares a complete dump with the model, and its degraded_node_count too. The dump takes over the
 * bytes. */
dump *read_model(const model *m, const output_fixture *o);

/* Writes the model in one pass, and returns the collected output_fixture, whether or not the dump
 * succeeded. */
output_fixture attempt_model(model *m, output_kind kind, write_method method);

/* Both expect HPROF_OK. The second also compares the dump with the model. */
output_fixture write_model(model *m, output_kind kind, write_method method);
dump *write_and_read_model(model *m, output_kind kind, write_method method);

#endif
