#include "containers.h"

#include "random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *or_abort(void *block) {
    if (!block) {
        fputs("test support: out of memory\n", stderr);
        abort();
    }
    return block;
}

void *allocate_array(size_t count, size_t item_size) {
    return or_abort(calloc(count ? count : 1, item_size));
}

void *read_whole_file(const char *path, size_t *size) {
    *size = 0;
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    char *bytes = NULL;
    for (size_t capacity = 4096; !feof(file) && !ferror(file); capacity *= 2) {
        bytes = or_abort(realloc(bytes, capacity));
        *size += fread(bytes + *size, 1, capacity - *size, file);
    }
    if (ferror(file)) {
        free(bytes);
        bytes = NULL;
        *size = 0;
    }
    fclose(file);
    return bytes;
}

void *grow_array(void *items, size_t count, size_t item_size) {
    bool full = (count & (count - 1)) == 0;
    if (full)
        items = or_abort(realloc(items, (count ? 2 * count : 1) * item_size));
    memset((char *)items + count * item_size, 0, item_size);
    return items;
}

struct index_slot {
    uint64_t key;
    size_t position; /* The index plus 1; 0 in a free slot. */
};

static struct index_slot *slot_for(const index_map *map, uint64_t key) {
    rng mixer = {key};
    for (size_t i = (size_t)random_bits(&mixer);; i++) {
        struct index_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->position || slot->key == key)
            return slot;
    }
}

static void double_capacity(index_map *map) {
    index_map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 16;
    map->slots = allocate_array(map->capacity, sizeof *map->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].position)
            *slot_for(map, old.slots[i].key) = old.slots[i];
    index_free(&old);
}

bool index_add(index_map *map, uint64_t key, size_t index) {
    if (2 * map->count >= map->capacity)
        double_capacity(map);
    struct index_slot *slot = slot_for(map, key);
    if (slot->position)
        return false;
    *slot = (struct index_slot){key, index + 1};
    map->count++;
    return true;
}

const void *index_find(const index_map *map, uint64_t key, const void *items, size_t item_size) {
    size_t position = map->count ? slot_for(map, key)->position : 0;
    return position ? (const char *)items + (position - 1) * item_size : NULL;
}

void index_free(index_map *map) { free(map->slots); }
