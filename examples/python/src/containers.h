/* A growable array and a hash table keyed by address. A zeroed struct is empty. They use malloc,
 * because Python's allocator would write to the pages of the heap that is being dumped. */
#ifndef HPROF_DUMP_CONTAINERS_H
#define HPROF_DUMP_CONTAINERS_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *items;
    size_t count, capacity;
} Vector;

/* Appends a copy of `item`. Returns false if memory has run out. */
[[nodiscard]] bool vector_append(Vector *vector, const void *item, size_t item_size);
void vector_free(Vector *vector);

typedef struct {
    uintptr_t key; /* 0 if the slot is empty. */
    void *value;
} MapSlot;

typedef struct {
    MapSlot *slots;
    size_t count, capacity;
} AddressMap;

/* Returns the slot that has `key`, or else the empty slot for it. The capacity must not be 0. */
static inline MapSlot *map_probe(const AddressMap *map, uintptr_t key) {
    for (size_t index = key * 0x9E3779B97F4A7C15 >> 32;; index++) {
        MapSlot *slot = &map->slots[index & (map->capacity - 1)];
        if (slot->key == key || slot->key == 0)
            return slot;
    }
}

/* Returns the value of `key`, or nullptr. */
static inline void *map_find(const AddressMap *map, uintptr_t key) {
    return map->capacity ? map_probe(map, key)->value : nullptr;
}

/* Sets the value of a nonzero `key`. Returns false if memory has run out. */
[[nodiscard]] bool map_insert(AddressMap *map, uintptr_t key, void *value);

/* Inserts and returns a zeroed block of `size` bytes, or returns nullptr if memory has run out. */
void *map_insert_block(AddressMap *map, uintptr_t key, size_t size);

void map_free(AddressMap *map);

/* Frees a map whose values are from map_insert_block. */
void map_free_with_blocks(AddressMap *map);

#endif
