/* The test process's limits, environment, children and pipes. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include "fixtures.h"

#include <pthread.h>
#include <sys/resource.h>

/* Sets the soft limit, and returns the previous one. */
rlim_t set_resource_limit(int resource, rlim_t limit);

/* Sets TMPDIR, or unsets it for a null `directory`, until restore_tmpdir. */
void override_tmpdir(const char *directory);
void restore_tmpdir();

/* Runs `run` in a forked child, and returns its result, or minus the signal that ended the child.
 * The child must not use cmocka's assertions, which would continue with the next test there. */
int run_in_child(int (*run)(void *context), void *context);

/* A pipe, and a thread that passes everything from it to `consume`. By default that is
 * capture_write, into `received`. */
typedef struct {
    hprof_write_fn *consume;
    void *context;
    capture received;
    int read_descriptor, write_descriptor;
    pthread_t thread;
} pipe_reader;

void pipe_reader_start(pipe_reader *reader);

/* Closes write_descriptor, which must still be open, and waits for the thread. */
void pipe_reader_finish(pipe_reader *reader);

#endif
