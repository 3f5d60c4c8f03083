/* A private directory under $TMPDIR for a cmocka test's files. */
#ifndef TESTS_SCRATCH_H
#define TESTS_SCRATCH_H

#include <stddef.h>

typedef struct {
    char directory[512];
    char path[4000]; /* heap.hprof in the directory; not created. */
} scratch;

scratch scratch_create(void);

/* Entries in the directory, hidden ones too. */
size_t scratch_file_count(const scratch *s);

/* Removes the directory with its files, links and empty directorys. */
void scratch_remove(const scratch *s);

#endif
