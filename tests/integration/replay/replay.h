/* A real dump is read, turned into what a runtime would hold in memory, and written again. */
#ifndef TESTS_REPLAY_H
#define TESTS_REPLAY_H

#include "hprof_writer.h"
#include "support/parser/dump.h"

/* Each array here runs parallel to the array of the same name in the original. */
typedef struct {
    const dump *original;
    hprof_options options; /* The original's format, id size and time. */

    hprof_class_info *classes;
    hprof_frame **traces;
    void **objects; /* A struct for hprof_instance, or an array's elements. */

    /* False for the repeats of an id, and for an instance whose class is not in the dump. */
    bool *objects_kept;

    /* What the typed calls returned. */
    hprof_serial *new_traces, *new_threads;
} runtime;

runtime runtime_from(const dump *original);
void runtime_free(runtime *r);

hprof_result write_raw(const runtime *r);
hprof_result write_typed(runtime *r);

/* Prints the first differences between the original and write_typed's dump, and counts all. */
size_t compare(const runtime *r, const dump *copy);

/* ---- What write_typed makes of an untidy original ------------------------------------------ */

/* False for the repeats of a CLASS_DUMP. */
bool keeps_class(const dump *original, const dump_class *c);

/* The source name of a reference array's class, for you to free. The oldest dumps give the class of
 * the elements in its place; others give none. */
char *array_class_name(const dump *original, const dump_object *array);

/* The serial in the copy, or 0 for one that the original does not define. */
hprof_serial new_trace(const runtime *r, uint32_t serial);
hprof_serial new_thread(const runtime *r, uint32_t serial);

/* The root's frame index, or -1 for one that its thread's stack does not have. */
int32_t new_frame(const runtime *r, const dump_root *root);

#endif
