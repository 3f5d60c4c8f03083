/* SplitMix64: the same numbers from the same seed on every platform. `rng r = {42};` */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} rng;

static inline uint64_t random_bits(rng *r) {
    uint64_t z = r->state += 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

static inline uint64_t random_below(rng *r, uint64_t limit) { return random_bits(r) % limit; }

static inline bool random_one_in(rng *r, uint64_t n) { return random_below(r, n) == 0; }

#define RANDOM_ITEM(r, array) (array)[random_below(r, sizeof(array) / sizeof(array)[0])]

static inline void random_fill(rng *r, void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_bits(r);
}

#endif
