/* Any of the five outputs, for tests that treat them alike:
 *
 *     output_fixture output = {.kind = OUTPUT_TO_FILE, .directory = &directory};
 *     hprof_writer *w = output_fixture_open(&output, options);
 *     output_fixture_collect(&output, hprof_close(w));
 *     output_fixture_free(&output); */
#ifndef TESTS_OUTPUT_FIXTURE_H
#define TESTS_OUTPUT_FIXTURE_H

#include "support/fakes/host.h"
#include "support/fixtures.h"

typedef enum {
    OUTPUT_TO_CALLBACK,
    OUTPUT_TO_MEMORY,
    OUTPUT_TO_FILE,
    OUTPUT_TO_PATH,
    OUTPUT_TO_DESCRIPTOR
} output_kind;

/* The kinds that this build of the library has. Opening another kind skips the test. */
constexpr output_kind OUTPUT_KIND_COUNT = (HAS_OS ? OUTPUT_TO_DESCRIPTOR : OUTPUT_TO_FILE) + 1;

typedef struct {
    output_kind kind;
    const scratch *directory; /* Empty; for a FILE, a path or a descriptor. */
    size_t arena_size;        /* If not 0, the writer gets an arena of this size. */
    host host;

    FILE *file; /* For a FILE or a descriptor. */
    uint8_t *arena_block;

    hprof_result result;
    uint8_t *bytes; /* What reached the output, even from a failed dump. */
    size_t size;
} output_fixture;

bool output_is_stream(output_kind kind);

/* The writer uses the fixture's host. */
hprof_writer *output_fixture_open(output_fixture *output, hprof_options options);

/* Takes the bytes, and fails the test if the dump left memory, a file or the lock behind, or if its
 * peak_memory is less than what the host's allocator saw. */
void output_fixture_collect(output_fixture *output, hprof_result result);

/* Closes the writer, expects HPROF_OK, and parses strictly. dump_free frees the bytes too. */
dump *output_fixture_close_and_read(output_fixture *output, hprof_writer *w);

void output_fixture_expect_same_bytes(const output_fixture *actual, const output_fixture *expected);

/* A failed stream that could still be written to must be truncated inside a record. One that could
 * not may end between two, and then lacks at least its end record. */
void output_fixture_expect_unreadable(const output_fixture *output, bool output_failed);

void output_fixture_free(output_fixture *output);

#endif
