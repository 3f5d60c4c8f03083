/* The objects of the benchmark's runtime, besides Small. */
#ifndef BENCH_OBJECTS_H
#define BENCH_OBJECTS_H

#include "bench.h"

enum {
    HOLDER_SIZE = 16384, /* Objects are held by arrays of this many: 64 KiB in Java. */
    LARGE_ARRAY_BYTES = 65536,
    HUGE_ARRAY_BYTES = 128 << 20,
    TEXT_LENGTH = 30
};

typedef struct Wide {
    struct Wide *next, *left, *right, *owner;
    int64_t key, stamp;
    double score;
    int32_t weight, flags;
    float ratio;
    int16_t depth;
    uint16_t letter;
    int8_t colour;
    bool live;
} Wide;

/* In the mixed heap an object's kind is the word before it. */
typedef struct {
    uint64_t length; /* Of the elements, which follow. */
} Array;

/* A short array in an allocator whose size class is 64 bytes. */
typedef struct {
    uint32_t length;
    int32_t elements[15];
} Slot;

static inline bool holds_wide(heap_kind kind) {
    return kind == WIDE_INSTANCES || kind == WIDE_GRAPH;
}

static inline uint64_t get_kind(const void *object) { return ((const uint64_t *)object)[-1]; }

#endif
