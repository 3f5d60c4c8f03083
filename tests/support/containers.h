/* Blocks, growing arrays and a hash map for test code. Running out of memory aborts. */
#ifndef TESTS_CONTAINERS_H
#define TESTS_CONTAINERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, and never NULL. */
void *allocate_array(size_t count, size_t item_size);

/* For you to free; or NULL, with errno set. */
void *read_whole_file(const char *path, size_t *size);

/* Makes room for a zeroed item at index `count`. The capacity is the next power of two. */
void *grow_array(void *items, size_t count, size_t item_size);

/* A pointer to a new, zeroed last item. It holds until the next APPEND to that array. */
#define APPEND(items, count) \
    ((items) = grow_array(items, count, sizeof *(items)), &(items)[(count)++])

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* From any 64-bit key to an array index. Zero is an empty map. */
typedef struct {
    struct index_slot *slots;
    size_t capacity, count;
} index_map;

/* False, and no change, if the key is there already. */
bool index_add(index_map *map, uint64_t key, size_t index);

/* The item that the key names, or NULL. */
const void *index_find(const index_map *map, uint64_t key, const void *items, size_t item_size);
#define INDEX_FIND(map, key, items) index_find(map, key, items, sizeof *(items))

void index_free(index_map *map);

#endif
