/* Builds the dynamic heap: one long list of documents. A document is a tree of records, maps and
 * lists, with references to objects of earlier documents. */
#include "dynamic_heap.h"

#include <stdlib.h>

constexpr size_t DOCUMENT_COUNT = 120'000;
constexpr size_t MAX_OBJECT_COUNT = 4'000'000;
constexpr size_t HEAP_CAPACITY = 512 << 20;
constexpr unsigned MAX_DEPTH = 3;

typedef enum {
    INTEGER_SLOT,
    FLOAT_SLOT,
    TEXT_SLOT,
    SHARED_SLOT,
    CONTAINER_SLOT,
    CLOSURE_SLOT
} slot_kind;

typedef struct {
    dynamic_heap *heap;
    rng random;
    dynamic_object **objects; /* In allocation order. */
    const uint32_t
        *offsets; /* Of each object in the heap's memory; or null to allocate in order. */
} builder;

static dynamic_object *allocate_object(builder *b, object_kind kind, size_t count,
                                       size_t capacity) {
    dynamic_heap *h = b->heap;
    const size_t size = (sizeof(dynamic_object) + capacity + 15) / 16 * 16;
    if (h->object_count == MAX_OBJECT_COUNT || h->size + size > HEAP_CAPACITY)
        exit_with_error("the dynamic heap", "it exceeds MAX_OBJECT_COUNT or HEAP_CAPACITY");
    dynamic_object *object =
        (void *)(h->memory + (b->offsets ? b->offsets[h->object_count] : h->size));
    *object = (dynamic_object){.kind = kind, .count = (uint32_t)count, .size = size};
    h->size += size;
    return b->objects[h->object_count++] = object;
}

/* Most texts have under 20 bytes, and one in 20 starts with an accented letter. */
static dynamic_object *create_text(builder *b) {
    const size_t length = 3 + choose_skewed(&b->random, random_one_in(&b->random, 50) ? 1000 : 60);
    dynamic_object *text = allocate_object(b, TEXT, length, length + 9); /* A hash and a NUL. */
    uint8_t *bytes = (uint8_t *)text->slots;
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)('a' + random_below(&b->random, 26));
    if (random_one_in(&b->random, 20))
        memcpy(bytes, (const uint8_t[]){0xC3, 0xA9}, 2);
    return text;
}

/* Half of the shared references lead to the oldest eighth of the heap. */
static slot choose_existing_object(builder *b) {
    return (slot)b->objects[choose_skewed(&b->random, b->heap->object_count)];
}

static dynamic_object *create_closure(builder *b) {
    const size_t count = 1 + random_below(&b->random, 3);
    dynamic_object *closure = allocate_object(b, CLOSURE, count, 16 + count * sizeof(slot));
    closure->layout_index = (uint16_t)choose_skewed(&b->random, LAYOUT_COUNT);
    for (size_t i = 0; i < count; i++)
        closure->slots[i] = choose_existing_object(b);
    return closure;
}

static size_t round_up_capacity(size_t count) {
    size_t capacity = 4;
    while (capacity < count)
        capacity *= 2;
    return capacity;
}

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds the recursion. */
static slot create_value(builder *b, slot_kind kind, unsigned depth);

/* A list's elements are of one kind. One list in 30 is long. */
static dynamic_object *create_list(builder *b, unsigned depth) {
    static const slot_kind kinds[] = {INTEGER_SLOT, TEXT_SLOT, TEXT_SLOT, SHARED_SLOT,
                                      CONTAINER_SLOT};
    const slot_kind kind = RANDOM_ITEM(&b->random, kinds);
    const size_t count = choose_skewed(&b->random, random_one_in(&b->random, 30) ? 300 : 16);
    dynamic_object *list = allocate_object(b, LIST, count, round_up_capacity(count) * sizeof(slot));
    for (size_t i = 0; i < count; i++)
        list->slots[i] = create_value(b, kind, depth + 1);
    return list;
}

/* One record or map in 8 lacks its last keys. One slot in 16 is null, which changes the type of an
 * integer slot, and so the node's shape. */
static dynamic_object *create_keyed_object(builder *b, object_kind kind, unsigned depth) {
    const size_t layout_index =
        choose_skewed(&b->random, kind == RECORD ? CLASS_NAME_COUNT : LAYOUT_COUNT);
    const layout *l = &b->heap->layouts[layout_index];
    const size_t count =
        random_one_in(&b->random, 8) ? 1 + random_below(&b->random, l->key_count) : l->key_count;
    const size_t capacity =
        kind == RECORD ? l->key_count * sizeof(slot) : 24 + 24 * round_up_capacity(count);
    dynamic_object *object = allocate_object(b, kind, count, capacity);
    object->layout_index = (uint16_t)layout_index;
    for (size_t i = 0; i < count; i++)
        object->slots[i] =
            random_one_in(&b->random, 16) ? 0 : create_value(b, l->slot_kinds[i], depth + 1);
    return object;
}

static dynamic_object *create_container(builder *b, unsigned depth) {
    static const object_kind kinds[] = {RECORD, RECORD, MAP, LIST, LIST};
    const object_kind kind = RANDOM_ITEM(&b->random, kinds);
    return kind == LIST ? create_list(b, depth) : create_keyed_object(b, kind, depth);
}

static slot create_value(builder *b, slot_kind kind, unsigned depth) {
    switch (kind) {
    case INTEGER_SLOT: return 2 * random_below(&b->random, 100'000) + 1;
    case FLOAT_SLOT: return (slot)allocate_object(b, BOXED_FLOAT, 0, sizeof(double));
    case TEXT_SLOT: return (slot)create_text(b);
    case SHARED_SLOT: return choose_existing_object(b);
    case CLOSURE_SLOT: return (slot)create_closure(b);
    default: return depth <= MAX_DEPTH ? (slot)create_container(b, depth) : 0;
    }
}
/* NOLINTEND(misc-no-recursion) */

static void create_layouts(layout layouts[LAYOUT_COUNT], rng *random) {
    static const slot_kind kinds[] = {
        INTEGER_SLOT,   INTEGER_SLOT,   INTEGER_SLOT,   INTEGER_SLOT,   FLOAT_SLOT,
        TEXT_SLOT,      TEXT_SLOT,      TEXT_SLOT,      SHARED_SLOT,    SHARED_SLOT,
        CONTAINER_SLOT, CONTAINER_SLOT, CONTAINER_SLOT, CONTAINER_SLOT, CLOSURE_SLOT};
    for (size_t i = 0; i < LAYOUT_COUNT; i++) {
        layout *l = &layouts[i];
        l->class_name = &get_vocabulary()->class_names[i % CLASS_NAME_COUNT];
        l->key_count = 2 + random_below(random, MAX_LAYOUT_KEY_COUNT - 1);
        choose_keys(random, l->keys, l->key_count);
        for (size_t k = 0; k < l->key_count; k++)
            l->slot_kinds[k] = (uint8_t)RANDOM_ITEM(random, kinds);
    }
}

static void build_heap(builder *b) {
    dynamic_heap *h = b->heap;
    b->random = (rng){1};
    h->object_count = h->size = 0;
    create_layouts(h->layouts, &b->random);
    h->root = allocate_object(b, LIST, DOCUMENT_COUNT, DOCUMENT_COUNT * sizeof(slot));
    for (size_t i = 0; i < DOCUMENT_COUNT; i++)
        h->root->slots[i] = (slot)create_keyed_object(b, i % 3 ? RECORD : MAP, 0);
}

/* Returns offsets that put the built heap's objects side by side in random order. */
static uint32_t *create_scattered_offsets(builder *b) {
    const size_t count = b->heap->object_count;
    uint32_t *order = allocate_zeroed(count, sizeof *order);
    uint32_t *offsets = allocate_zeroed(count, sizeof *offsets);
    for (size_t i = 0; i < count; i++) {
        const size_t j = random_below(&b->random, i + 1);
        order[i] = order[j];
        order[j] = (uint32_t)i;
    }
    for (size_t i = 0, offset = 0; i < count; i++) {
        offsets[order[i]] = (uint32_t)offset;
        offset += b->objects[order[i]]->size;
    }
    free(order);
    return offsets;
}

dynamic_heap *create_dynamic_heap(placement where) {
    builder b = {.heap = allocate_zeroed(1, sizeof *b.heap),
                 .objects = allocate_zeroed(MAX_OBJECT_COUNT, sizeof(void *))};
    b.heap->memory = allocate_zeroed(HEAP_CAPACITY, 1);
    build_heap(&b);
    if (where == SCATTERED) {
        uint32_t *offsets = create_scattered_offsets(&b);
        b.offsets = offsets;
        build_heap(&b);
        free(offsets);
    }
    free(b.objects);
    return b.heap;
}

void free_dynamic_heap(dynamic_heap *h) {
    free(h->memory);
    free(h);
}
