/* Values as they lie in the caller's memory. This file does not need cmocka. */
#ifndef TESTS_VALUES_H
#define TESTS_VALUES_H

#include "hprof_writer.h"
#include "random.h"

enum { PRIMITIVE_TYPE_COUNT = 8, TYPE_COUNT = 11 };

/* The primitive types, then the three of references. */
extern const hprof_type all_types[TYPE_COUNT];

bool is_reference_type(hprof_type type);

/* A number that is no type counts as 8 bytes. */
size_t size_of_type(hprof_type type);

/* Stores the low 1, 2, 4 or 8 bytes of `bits` in the host's byte order, at any address. */
void place_bits(void *place, uint64_t bits, size_t size);

/* Stores random bits that a dump with this id size can hold, unaligned, and returns them. */
uint64_t place_random_value(rng *r, void *place, hprof_type type, unsigned id_size);

#endif
