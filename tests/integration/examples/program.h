/* Runs an example as a container without a writable directory would, and captures its output. */
#ifndef TESTS_PROGRAM_H
#define TESTS_PROGRAM_H

#include "support/fixtures.h"

typedef struct {
    const char *arguments[4]; /* The program's path, and then its arguments. */
    const char *variable;     /* One NAME=VALUE for the environment, or null. */
    bool closes_output;       /* The pipe of the standard output has no reader. */
    bool ignores_sigpipe;
    bool may_write_files; /* Otherwise RLIMIT_FSIZE is 0, and TMPDIR does not exist. */
} program_setup;

typedef struct {
    int status;             /* The exit status, or minus the signal that terminated the program. */
    capture output, errors; /* The errors end with a NUL, which their size does not count. */
    capture report;         /* What the program wrote to REPORT_DESCRIPTOR. */
} program_result;

/* A program that hangs is terminated by SIGKILL. */
program_result run_program(program_setup setup);
void free_program_result(program_result *result);

/* Expects `fragment` in the program's standard error. */
void assert_error_contains(const program_result *result, const char *fragment);

/* Returns the id of the only root that is an instance of this class. */
hprof_id find_rooted_instance(const dump *d, const char *class_name);

/* Expects a rooted list of vm.Node with the keys 0, 1, 2 and so on, and no other object. */
void assert_list_of_nodes(const dump *d, uint64_t length);

#endif
