#include "containers.h"

#include <stdlib.h>
#include <string.h>

static constexpr size_t INITIAL_CAPACITY = 64;

bool vector_append(Vector *vector, const void *item, size_t item_size) {
    if (vector->count == vector->capacity) {
        const size_t capacity = vector->capacity ? 2 * vector->capacity : INITIAL_CAPACITY;
        void *items = realloc(vector->items, capacity * item_size);
        if (!items)
            return false;
        vector->items = items;
        vector->capacity = capacity;
    }
    memcpy((char *)vector->items + vector->count++ * item_size, item, item_size);
    return true;
}

void vector_free(Vector *vector) {
    free(vector->items);
    *vector = (Vector){};
}

static bool grow_map(AddressMap *map) {
    const size_t capacity = map->capacity ? 2 * map->capacity : INITIAL_CAPACITY;
    const AddressMap grown = {calloc(capacity, sizeof(MapSlot)), map->count, capacity};
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *map_probe(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

bool map_insert(AddressMap *map, uintptr_t key, void *value) {
    if (2 * map->count >= map->capacity && !grow_map(map))
        return false;
    MapSlot *slot = map_probe(map, key);
    map->count += slot->key == 0;
    *slot = (MapSlot){key, value};
    return true;
}

void *map_insert_block(AddressMap *map, uintptr_t key, size_t size) {
    void *block = calloc(1, size);
    if (block && map_insert(map, key, block))
        return block;
    free(block);
    return nullptr;
}

void map_free(AddressMap *map) {
    free(map->slots);
    *map = (AddressMap){};
}

void map_free_with_blocks(AddressMap *map) {
    for (size_t i = 0; i < map->capacity; i++)
        free(map->slots[i].value);
    map_free(map);
}
