/* Class names and keys with the lengths and common prefixes that programs' identifiers have. */
#ifndef BENCH_VOCABULARY_H
#define BENCH_VOCABULARY_H

#include "bench.h"
#include "tests/support/random.h"

constexpr size_t CLASS_NAME_COUNT = 60;
constexpr size_t KEY_COUNT = 192;
constexpr size_t NAME_CAPACITY = 40;

typedef struct {
    char text[NAME_CAPACITY];
    size_t length;
} identifier;

typedef struct {
    identifier class_names[CLASS_NAME_COUNT], keys[KEY_COUNT];
} vocabulary;

const vocabulary *get_vocabulary();

/* Fills `keys` with `count` distinct keys, at random. */
void choose_keys(rng *random, const identifier **keys, size_t count);

/* Returns a number below `limit`. Small ones are the most frequent: half are below limit / 8. */
static inline size_t choose_skewed(rng *random, size_t limit) {
    const double x = (double)(random_bits(random) >> 11) * 0x1p-53;
    return (size_t)(x * x * x * (double)limit);
}

/* Copies a name to a buffer that the next name overwrites, as a runtime that decodes names does. */
static inline const char *copy_name(char buffer[NAME_CAPACITY], const identifier *name) {
    return memcpy(buffer, name->text, name->length + 1);
}

#endif
