/* The first argument of dump(): a path, a descriptor, or an object with fileno(). */
#ifndef HPROF_DUMP_OUTPUT_H
#define HPROF_DUMP_OUTPUT_H

#include "cpython.h"

typedef struct {
    PyObject *path; /* A bytes object, or nullptr for a descriptor. */
    int descriptor; /* A duplicate of the caller's, or -1 for a path. */
} Output;

/* Returns false with an exception set on failure. This may run the program's code. */
bool acquire_output(PyObject *argument, Output *output);
void release_output(Output *output);

#endif
