/* The walker of a small dynamic runtime, for tests of passes and of streams. It declares as it
 * goes: a class whose static refers to a generated id, a thread whose object has a generated id, a
 * trace, and a list of nodes with text and elements. It is safe in a signal handler. */
#ifndef TESTS_SAMPLE_VM_H
#define TESTS_SAMPLE_VM_H

#include "samples.h"

typedef struct {
    size_t row_count;
    bool follows; /* hprof_next gives the order, so the writer needs `follow`. */

    /* Differs from the usual walk in every way that a second pass may: it generates more ids, omits
     * a class and a thread, and has other sizes, new shapes and new class names. */
    bool is_mutated;
} sample_vm;

/* The rows have the ids node_id(0) to node_id(row_count - 1). */
constexpr size_t ROW_SIZE = 64;
constexpr size_t MANY_ROWS = 60'000; /* Over two buffers in every layout. */

/* Makes the calls of one pass. */
void sample_vm_walk(hprof_writer *w, const sample_vm *vm);

/* Runs the loop of hprof_start_pass, and returns the number of passes. */
unsigned sample_vm_run_passes(hprof_writer *w, const sample_vm *vm);

void assert_has_sample_vm(const dump *d, const sample_vm *vm);

#endif
