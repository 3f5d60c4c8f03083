/* Which files the process has open. Define _DEFAULT_SOURCE before any header. */
#ifndef TESTS_DESCRIPTORS_H
#define TESTS_DESCRIPTORS_H

#include "fixtures.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { DESCRIPTOR_LIMIT = 64 };

/* A bit for each descriptor. A test notes them first, to leave out those that it inherited. */
static inline uint64_t open_descriptors(void) {
    uint64_t set = 0;
    for (int descriptor = 0; descriptor < DESCRIPTOR_LIMIT; descriptor++)
        set |= (uint64_t)(fcntl(descriptor, F_GETFD) >= 0) << descriptor;
    return set;
}

/* The file without a name that was opened since `before`, or -1. */
static inline int spool_descriptor(uint64_t before, struct stat *status) {
    for (int descriptor = 0; descriptor < DESCRIPTOR_LIMIT; descriptor++)
        if (!(before >> descriptor & 1) && fstat(descriptor, status) == 0 && status->st_nlink == 0)
            return descriptor;
    return -1;
}

#endif
