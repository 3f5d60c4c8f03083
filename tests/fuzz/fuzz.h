/* What the fuzzer's parts share. A failed assert is a finding. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#undef NDEBUG
#include "support/fakes/host.h"
#include "support/parser/dump.h"
#include "support/values.h"

#include <assert.h>
#include <stdlib.h>

/* The fuzzer's bytes, and the blocks made from them. Past the end, every byte is 0. */
typedef struct {
    const uint8_t *next, *end;
    void **blocks;
    size_t block_count;
} input;

uint8_t take_byte(input *in);
uint64_t take_bits(input *in, size_t bytes);
hprof_options take_layout(input *in);

/* These last until free_blocks, and have exactly their size, so that a read past the end shows. */
void *allocate_list(input *in, size_t count, size_t item_size);
void *allocate_block(input *in, size_t size); /* At an odd address. */
void *take_bytes(input *in, size_t size);
char *take_text(input *in, size_t size); /* With a NUL added. */
void free_blocks(input *in);

#define TAKE_ONE_OF(in, array) (array)[take_byte(in) % COUNT_OF(array)]

size_t get_unit_size(hprof_encoding encoding);

/* A message is valid UTF-8, empty exactly for HPROF_OK, and names the call for HPROF_MISUSE. */
void expect_valid_result(const hprof_result *result);
dump *expect_valid_dump(const void *bytes, size_t size, unsigned allow);

enum { MAX_STEPS = 200, MAX_WRITERS = 3, KNOWN_IDS = 32 };

/* What the calls so far have left for later ones to use. A second pass starts from the state that
 * the first started from, since a walker may keep no generated id between the passes. */
typedef struct {
    hprof_id ids[KNOWN_IDS]; /* The latest that calls returned. */
    size_t id_count;
    hprof_class_info last_class;
    size_t numbered_names, raw_object_count;
} walker_state;

/* An open dump, and what its verification needs to know of the calls so far. */
typedef struct {
    input in;
    hprof_writer *writers[MAX_WRITERS]; /* The parent, then workers; NULL when not open. */
    hprof_writer *w;                    /* The one that gets the calls. */
    walker_state walker, walker_before_loop;
    size_t pass_count;
    hprof_type element_type;          /* Of the last array that was begun. */
    index_map used_ids, followed_ids; /* All that calls took or returned; those from hprof_next. */
    index_map class_ids;              /* Of both passes, since a class stays in the dump. */
    bool checks, follows, has_raw_records, has_begun_node, has_begun_heap, has_thread_object;
    unsigned allow; /* For dump_check. */
} session;

/* ---- arguments.c --------------------------------------------------------------------------- */

void remember_id(session *s, hprof_id id);

size_t take_below(session *s, size_t limit);
bool take_rarely(session *s);
size_t take_list_count(session *s);
size_t take_count(session *s);
size_t take_size(session *s);
hprof_id take_id(session *s);
hprof_id take_own_id(session *s); /* For something that is about to be written. */
hprof_id take_object_id(session *s);
const char *take_name(session *s);
hprof_type take_type(session *s);
hprof_value take_value_of(session *s, hprof_type type);
hprof_named_value *take_values(session *s, size_t count);
void *take_elements(session *s, hprof_type type, size_t count);
const hprof_frame *take_frames(session *s, size_t count);

/* ---- dynamic.c ----------------------------------------------------------------------------- */

void call_string(session *s);
void call_text(session *s);
void call_begin_node(session *s);
void call_add_named(session *s);
void call_add_entry(session *s);
void call_add_size(session *s);
void call_has_object(session *s);
void write_common_shape(session *s);
void write_whole_node(session *s);
void write_many_shapes(session *s);
void write_many_references(session *s);
void call_next(session *s);
void follow_to_the_end(session *s);

/* ---- passes.c ------------------------------------------------------------------------------ */

bool start_pass(session *s);

/* Takes up to max_step_count steps: some before the loop of hprof_start_pass and the rest in it, if
 * `uses_loop`. Returns how many steps preceded the first that failed, or SIZE_MAX. */
size_t walk_heap(session *s, size_t max_step_count, bool uses_loop);

/* ---- calls.c, session.c and text.c --------------------------------------------------------- */

/* Gives the search a head start, in up to three steps: a class and a thread, the heap, a worker. */
void make_usual_first_calls(session *s, size_t steps);
void make_any_call(session *s);

/* Makes one call from the input, or changes the writer that gets the calls. */
void take_step(session *s);

/* Returns the status of the last worker that was open, or HPROF_OK. */
hprof_status close_workers(session *s);

void fuzz_calls(input in);
void fuzz_text(input in);

#endif
