#include "values.h"

const hprof_type all_types[TYPE_COUNT] = {HPROF_BOOL, HPROF_CHAR16,  HPROF_FLOAT32, HPROF_FLOAT64,
                                          HPROF_INT8, HPROF_INT16,   HPROF_INT32,   HPROF_INT64,
                                          HPROF_REF,  HPROF_POINTER, HPROF_REF32};

bool is_reference_type(hprof_type type) { return type < HPROF_BOOL || type > HPROF_INT64; }

size_t size_of_type(hprof_type type) {
    switch (type) {
    case HPROF_BOOL:
    case HPROF_INT8: return 1;
    case HPROF_CHAR16:
    case HPROF_INT16: return 2;
    case HPROF_FLOAT32:
    case HPROF_INT32:
    case HPROF_REF32: return 4;
    default: return type == HPROF_POINTER ? sizeof(void *) : 8;
    }
}

void place_bits(void *place, uint64_t bits, size_t size) {
    const uint8_t u1 = (uint8_t)bits;
    const uint16_t u2 = (uint16_t)bits;
    const uint32_t u4 = (uint32_t)bits;
    const void *const of_size[] = {[1] = &u1, [2] = &u2, [4] = &u4, [8] = &bits};
    memcpy(place, of_size[size], size);
}

uint64_t place_random_value(rng *r, void *place, hprof_type type, unsigned id_size) {
    const size_t size = size_of_type(type);
    const size_t width = is_reference_type(type) && id_size < size ? id_size : size;
    const uint64_t bits = random_bits(r) >> (type == HPROF_BOOL ? 63 : 64 - 8 * width);
    place_bits(place, bits, size);
    return bits;
}
