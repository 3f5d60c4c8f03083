/* Ids for objects that exist only while they are written. */
#ifndef BENCH_IDS_H
#define BENCH_IDS_H

#include "bench.h"

/* The ids are 32 bytes apart, ascending or permuted; or anywhere in 64 TiB. */
typedef enum { IN_ORDER, SHUFFLED, SPARSE } id_pattern;

typedef struct {
    id_pattern pattern;
    size_t count;
} id_sequence;

static inline hprof_id get_id(id_sequence ids, size_t index) {
    if (ids.pattern == SPARSE)
        return 8 * ((index + 1) * 0x5851F42D4C957F2Du % ((uint64_t)1 << 43));
    return 32 * (1 + (ids.pattern == SHUFFLED ? index * 2654435761u % ids.count : index));
}

static inline const char *get_pattern_label(id_pattern pattern) {
    return pattern == IN_ORDER   ? "in order"
           : pattern == SHUFFLED ? "in random order"
                                 : "sparse ids";
}

#endif
