/* Builds the heaps. Peer.java builds the same ones, from the same random numbers. */
#define _GNU_SOURCE
#include "objects.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Addresses below 4 GiB are valid ids of either size. Only pages that are touched take memory. */
#define HEAP_ADDRESS ((void *)0x10000000)
#define HEAP_CAPACITY ((size_t)3 << 30)

static uint64_t seed;

static uint32_t random_below(uint32_t bound) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(seed >> 33) % bound;
}

/* Takes memory from the top of the mapping, or from malloc if `top` is nullptr. */
static void *allocate_object(char **top, size_t size) {
    if (!top)
        return allocate_zeroed(1, size);
    void *object = *top;
    *top += (size + 7) & ~(size_t)7;
    return object;
}

static Array *create_array(char **top, size_t length, size_t element_size) {
    Array *array = allocate_object(top, sizeof(Array) + 8 + length * element_size);
    array->length = length;
    return array;
}

static Small *create_small(char **top, Small *previous, size_t i) {
    Small *s = allocate_object(top, sizeof *s);
    *s = (Small){previous, s, (int64_t)i, (int32_t)random_below(1000)};
    return s;
}

static Wide *create_wide(char **top, Wide *previous, size_t i) {
    Wide *o = allocate_object(top, sizeof *o);
    const int32_t weight = (int32_t)random_below(1000);
    *o = (Wide){
        previous, o, previous, nullptr, (int64_t)i, (int64_t)i * 1000, weight / 2.0, weight, 5,
        0.5f,     3, 'x',      1,       true};
    return o;
}

/* Letters, or the hiragana from U+3042 on. */
static Array *create_text(char **top, bool japanese) {
    Array *text = create_array(top, japanese ? 3 * TEXT_LENGTH : TEXT_LENGTH, 1);
    uint8_t *p = (uint8_t *)(text + 1);
    for (int i = 0; i < TEXT_LENGTH; i++) {
        if (japanese) {
            *p++ = 0xE3;
            *p++ = 0x81;
        }
        *p++ = (uint8_t)((japanese ? 0x82 : 'a') + random_below(26));
    }
    return text;
}

static Array *create_filled(char **top, size_t length, size_t element_size) {
    Array *array = create_array(top, length, element_size);
    memset(array + 1, 1, length * element_size);
    return array;
}

static Slot *create_slot(char **top) {
    Slot *slot = allocate_object(top, sizeof *slot);
    slot->length = random_below(16);
    memset(slot->elements, 1, slot->length * sizeof(int32_t));
    return slot;
}

static Array *create_references(char **top) {
    Array *array = create_array(top, HOLDER_SIZE, sizeof(void *));
    for (size_t i = 0; i < HOLDER_SIZE; i++)
        ((void **)(array + 1))[i] = array;
    return array;
}

static void *create_object(char **top, heap_kind kind, void *previous, size_t i) {
    switch (kind) {
    case WIDE_INSTANCES:
    case WIDE_GRAPH: return create_wide(top, previous, i);
    case ASCII_STRINGS: return create_text(top, false);
    case JAPANESE_STRINGS: return create_text(top, true);
    case SHORT_ARRAYS: return create_filled(top, random_below(16), 4);
    case REFERENCE_ARRAYS: return create_references(top);
    case INT_ARRAYS: return create_filled(top, LARGE_ARRAY_BYTES / 4, 4);
    case BYTE_ARRAYS: return create_filled(top, LARGE_ARRAY_BYTES, 1);
    case SLOTTED_ARRAYS: return create_slot(top);
    case HUGE_ARRAY: return create_filled(top, HUGE_ARRAY_BYTES, 1);
    default: return create_small(top, previous, i);
    }
}

static void shuffle_pointers(void **items, size_t count) {
    for (uint32_t left = (uint32_t)count; left > 1; left--) {
        const size_t i = left - 1, j = random_below(left);
        void *item = items[i];
        items[i] = items[j];
        items[j] = item;
    }
}

size_t get_default_count(heap_kind kind) {
    switch (kind) {
    case WIDE_INSTANCES:
    case WIDE_GRAPH: return 2500000;
    case ASCII_STRINGS: return 2700000;
    case JAPANESE_STRINGS: return 2100000;
    case SHORT_ARRAYS:
    case SLOTTED_ARRAYS: return 4500000;
    case REFERENCE_ARRAYS: return 1900;
    case INT_ARRAYS:
    case BYTE_ARRAYS: return 3800;
    case MIXED: return 3200000;
    case HUGE_ARRAY: return 1;
    case HUGE_ARRAY_THEN_SMALL: return 2200000;
    default: return 4700000;
    }
}

/* With LATE_CLASSES the choice widens along the heap, so new classes turn up until its end. */
static uint32_t choose_class(const heap *h, size_t i) {
    if (h->kind == LATE_CLASSES)
        return random_below((uint32_t)(1 + i * h->class_count / h->count));
    return random_below(h->class_count);
}

heap create_heap(heap_kind kind, size_t count) {
    static const heap_kind mix[] = {SMALL_INSTANCES, WIDE_INSTANCES, ASCII_STRINGS, SHORT_ARRAYS};
    heap h = {.kind = kind, .count = count};
    h.memory = mmap(HEAP_ADDRESS, HEAP_CAPACITY, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (h.memory != HEAP_ADDRESS)
        exit_with_error("the heap", "its address range is not free");
    char *top = h.memory;
    h.class_count = kind == MANY_CLASSES ? 100000 : kind == LATE_CLASSES ? 5000 : 0;
    const bool listed = kind == SMALL_INSTANCES || kind == WIDE_INSTANCES ||
                        kind == HUGE_ARRAY_THEN_SMALL || h.class_count;
    h.items = listed ? nullptr : allocate_object(&top, count * sizeof(void *));
    h.class_of = h.class_count ? allocate_object(&top, count * sizeof(uint32_t)) : nullptr;
    if (kind == HUGE_ARRAY_THEN_SMALL)
        h.leading_array = create_object(&top, HUGE_ARRAY, nullptr, 0);
    h.first = top;
    seed = 1;
    for (size_t i = 0; i < count; i++) {
        heap_kind object_kind = kind;
        if (kind == MIXED) {
            object_kind = mix[random_below(COUNT_OF(mix))];
            *(uint64_t *)allocate_object(&top, 8) = object_kind;
        }
        if (h.class_of)
            h.class_of[i] = choose_class(&h, i);
        void *object = create_object(&top, object_kind, h.root, i);
        if (listed)
            h.root = object;
        else
            h.items[i] = object;
    }
    if (kind == MIXED)
        shuffle_pointers(h.items, count);
    return h;
}

heap create_default_heap(heap_kind kind) { return create_heap(kind, get_default_count(kind)); }

/* `next` chains all the objects in random order, which keeps them all reachable. Each of the other
 * references leads to a random object. */
static void link_at_random(heap *h) {
    const uint32_t count = (uint32_t)h->count;
    void **order = allocate_zeroed(count, sizeof *order);
    memcpy(order, h->items, count * sizeof *order);
    shuffle_pointers(order, count);
    h->root = nullptr;
    for (size_t i = 0; i < count; i++) {
        if (h->kind == WIDE_GRAPH) {
            Wide *o = order[i];
            o->next = h->root;
            o->left = order[random_below(count)];
            o->right = order[random_below(count)];
            o->owner = order[random_below(count)];
        } else {
            Small *s = order[i];
            s->next = h->root;
            s->other = order[random_below(count)];
        }
        h->root = order[i];
    }
    free(order);
}

heap create_malloc_heap(heap_kind kind) {
    heap h = {.kind = kind, .count = get_default_count(kind)};
    h.items = allocate_zeroed(h.count, sizeof *h.items);
    seed = 1;
    for (size_t i = 0; i < h.count; i++)
        h.root = h.items[i] = create_object(nullptr, kind, h.root, i);
    if (kind == SMALL_GRAPH || kind == WIDE_GRAPH)
        link_at_random(&h);
    return h;
}

void free_heap(heap *h) {
    if (h->memory) {
        munmap(h->memory, HEAP_CAPACITY);
        return;
    }
    for (size_t i = 0; i < h->count; i++)
        free(h->items[i]);
    free(h->items);
    malloc_trim(0); /* Otherwise the next heap's layout would depend on this one's. */
}
