/* The heap of a dynamic runtime: records, maps, lists, texts, boxed numbers and closures. */
#ifndef BENCH_DYNAMIC_HEAP_H
#define BENCH_DYNAMIC_HEAP_H

#include "vocabulary.h"

/* A slot holds a small integer if it is odd, and otherwise null or an object's address. */
typedef uintptr_t slot;

typedef enum : uint8_t { RECORD, MAP, LIST, TEXT, BOXED_FLOAT, CLOSURE } object_kind;

typedef struct {
    object_kind kind;
    uint16_t layout_index; /* For a record, a map or a closure. */
    uint32_t count;        /* Of the slots in use, or of a text's bytes. */
    uint64_t size;         /* With this header and the unused capacity. */
    slot slots[];          /* A text or a boxed float has its bytes here. */
} dynamic_object;

constexpr size_t LAYOUT_COUNT = 300;
constexpr size_t MAX_LAYOUT_KEY_COUNT = 10;

/* What the objects of one class, or the maps from one literal, have in common. */
typedef struct {
    const identifier *class_name, *keys[MAX_LAYOUT_KEY_COUNT];
    uint8_t slot_kinds[MAX_LAYOUT_KEY_COUNT];
    size_t key_count;
} layout;

typedef enum { ALLOCATION_ORDER, SCATTERED } placement;

typedef struct {
    layout layouts[LAYOUT_COUNT];
    dynamic_object *root;
    size_t object_count, size;
    char *memory;
} dynamic_heap;

/* Both placements give the same objects and references. A scattered heap has them at a random
 * permutation of the addresses, as an allocator's free lists do in a long-running process. */
dynamic_heap *create_dynamic_heap(placement where);
void free_dynamic_heap(dynamic_heap *h);

/* A dump_fn that writes nodes and text: with `follow` from the root, or else by address. */
void write_dynamic_heap(hprof_writer *w, const void *input, const setup *s);

#endif
