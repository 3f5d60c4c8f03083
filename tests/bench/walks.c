/* The walkers: plain loops with one library call, or one begin-add-end, for each object. */
#include "objects.h"

static const hprof_field SMALL_FIELDS[] = {
    HPROF_FIELD(Small, next, HPROF_POINTER),
    HPROF_FIELD(Small, other, HPROF_POINTER),
    HPROF_FIELD(Small, key, HPROF_INT64),
    HPROF_FIELD(Small, weight, HPROF_INT32),
};

static const hprof_field WIDE_FIELDS[] = {
    HPROF_FIELD(Wide, next, HPROF_POINTER),  HPROF_FIELD(Wide, left, HPROF_POINTER),
    HPROF_FIELD(Wide, right, HPROF_POINTER), HPROF_FIELD(Wide, owner, HPROF_POINTER),
    HPROF_FIELD(Wide, key, HPROF_INT64),     HPROF_FIELD(Wide, stamp, HPROF_INT64),
    HPROF_FIELD(Wide, score, HPROF_FLOAT64), HPROF_FIELD(Wide, weight, HPROF_INT32),
    HPROF_FIELD(Wide, flags, HPROF_INT32),   HPROF_FIELD(Wide, ratio, HPROF_FLOAT32),
    HPROF_FIELD(Wide, depth, HPROF_INT16),   HPROF_FIELD(Wide, letter, HPROF_CHAR16),
    HPROF_FIELD(Wide, colour, HPROF_INT8),   HPROF_FIELD(Wide, live, HPROF_BOOL),
};

static hprof_id get_class_id(uint32_t n) { return 0xE0000000 + (hprof_id)n * 512; }

hprof_id declare_small(hprof_writer *w, const char *name, hprof_id id) {
    return hprof_class(w, &(hprof_class_info){.name = name,
                                              .id = id,
                                              .fields = SMALL_FIELDS,
                                              .field_count = COUNT_OF(SMALL_FIELDS)});
}

static void declare_numbered(hprof_writer *w, uint32_t n) {
    char name[32];
    snprintf(name, sizeof name, "bench.Small%u", n);
    declare_small(w, name, get_class_id(n));
}

heap_classes declare_classes(hprof_writer *w, const heap *h, write_method method) {
    heap_classes classes = {};
    if (method == AS_NODE || method == DECLARING_CLASSES)
        return classes;
    classes.small = declare_small(w, "bench.Small", 0);
    classes.wide = hprof_class(w, &(hprof_class_info){.name = "bench.Wide",
                                                      .fields = WIDE_FIELDS,
                                                      .field_count = COUNT_OF(WIDE_FIELDS)});
    for (uint32_t n = 0; n < h->class_count; n++)
        declare_numbered(w, n);
    return classes;
}

static hprof_value make_ref(const void *object) { return hprof_ref(hprof_address(object)); }

static void write_values(hprof_writer *w, write_method method, hprof_id id, hprof_id class_id,
                         const char *class_name, size_t size, const hprof_named_value *values,
                         size_t count) {
    if (method == BY_NAME) {
        hprof_object(w, id, class_name, values, count);
    } else if (method == AS_NODE) {
        hprof_begin_node(w, id, class_name, size);
        for (size_t i = 0; i < count; i++)
            hprof_add_named(w, values[i].name, values[i].value);
        hprof_end(w);
    } else {
        hprof_begin_instance(w, id, class_id);
        for (size_t i = 0; i < count; i++)
            hprof_add(w, values[i].value);
        hprof_end(w);
    }
}

/* For 8-byte ids. Serial 1 is the empty trace. */
static void begin_raw_instance(hprof_writer *w, hprof_id id, hprof_id class_id, uint32_t size) {
    hprof_begin_subrecord(w, HPROF_TAG_INSTANCE_DUMP);
    hprof_put_id(w, id);
    hprof_put_u4(w, 1);
    hprof_put_id(w, class_id);
    hprof_put_u4(w, size);
}

static void write_small(hprof_writer *w, write_method method, hprof_id class_id, const Small *s) {
    const hprof_id id = hprof_address(s);
    if (method == AS_BLOCK) {
        hprof_block(w, id, 0, sizeof *s,
                    (hprof_id[]){make_ref(s->next).bits, make_ref(s->other).bits}, 2);
    } else if (method == AS_RAW_RECORD) {
        begin_raw_instance(w, id, class_id, 28);
        hprof_put_id(w, hprof_address(s->next));
        hprof_put_id(w, hprof_address(s->other));
        hprof_put_u8(w, (uint64_t)s->key);
        hprof_put_u4(w, (uint32_t)s->weight);
        hprof_end(w);
    } else {
        write_values(w, method, id, class_id, "bench.Small", sizeof *s,
                     HPROF_VALUES({"next", make_ref(s->next)}, {"other", make_ref(s->other)},
                                  {"key", hprof_int64(s->key)},
                                  {"weight", hprof_int32(s->weight)}));
    }
}

static void write_wide(hprof_writer *w, write_method method, hprof_id class_id, const Wide *o) {
    const hprof_id id = hprof_address(o);
    const hprof_id refs[] = {make_ref(o->next).bits, make_ref(o->left).bits,
                             make_ref(o->right).bits, make_ref(o->owner).bits};
    if (method == AS_BLOCK) {
        hprof_block(w, id, 0, sizeof *o, refs, 4);
    } else if (method == AS_RAW_RECORD) {
        begin_raw_instance(w, id, class_id, 74);
        for (size_t i = 0; i < 4; i++)
            hprof_put_id(w, refs[i]);
        hprof_put_u8(w, (uint64_t)o->key);
        hprof_put_u8(w, (uint64_t)o->stamp);
        hprof_put_u8(w, hprof_float64(o->score).bits);
        hprof_put_u4(w, (uint32_t)o->weight);
        hprof_put_u4(w, (uint32_t)o->flags);
        hprof_put_u4(w, (uint32_t)hprof_float32(o->ratio).bits);
        hprof_put_u2(w, (uint16_t)o->depth);
        hprof_put_u2(w, o->letter);
        hprof_put_u1(w, (uint8_t)o->colour);
        hprof_put_u1(w, o->live);
        hprof_end(w);
    } else {
        write_values(
            w, method, id, class_id, "bench.Wide", sizeof *o,
            HPROF_VALUES({"next", make_ref(o->next)}, {"left", make_ref(o->left)},
                         {"right", make_ref(o->right)}, {"owner", make_ref(o->owner)},
                         {"key", hprof_int64(o->key)}, {"stamp", hprof_int64(o->stamp)},
                         {"score", hprof_float64(o->score)}, {"weight", hprof_int32(o->weight)},
                         {"flags", hprof_int32(o->flags)}, {"ratio", hprof_float32(o->ratio)},
                         {"depth", hprof_int16(o->depth)}, {"letter", hprof_char16(o->letter)},
                         {"colour", hprof_int8(o->colour)}, {"live", hprof_bool(o->live)}));
    }
}

static inline void write_item(hprof_writer *w, heap_classes classes, uint64_t kind,
                              const void *item) {
    const hprof_id id = hprof_address(item);
    const Array *a = item;
    const Slot *slot = item;
    switch (kind) {
    case SMALL_INSTANCES: hprof_instance(w, id, classes.small, item); break;
    case WIDE_INSTANCES: hprof_instance(w, id, classes.wide, item); break;
    case ASCII_STRINGS:
    case JAPANESE_STRINGS: hprof_string(w, id, (const char *)(a + 1), a->length); break;
    case REFERENCE_ARRAYS: hprof_ref_array(w, id, 0, HPROF_POINTER, a + 1, a->length); break;
    case SLOTTED_ARRAYS: hprof_array(w, id, HPROF_INT32, slot->elements, slot->length); break;
    case BYTE_ARRAYS:
    case HUGE_ARRAY: hprof_array(w, id, HPROF_INT8, a + 1, a->length); break;
    default: hprof_array(w, id, HPROF_INT32, a + 1, a->length);
    }
}

/* The arrays that hold the objects are written too, as they are in Java. */
static void walk_held(hprof_writer *w, const heap *h, heap_classes classes, size_t first,
                      size_t end) {
    const heap_kind kind = h->kind;
    for (size_t at = first; at < end; at += HOLDER_SIZE) {
        void *const *items = h->items + at;
        const size_t count = end - at < HOLDER_SIZE ? end - at : HOLDER_SIZE;
        hprof_root(w, hprof_ref_array(w, HPROF_NEW, 0, HPROF_POINTER, items, count));
        for (size_t i = 0; i < count; i++)
            write_item(w, classes, kind == MIXED ? get_kind(items[i]) : kind, items[i]);
    }
}

static void write_node(hprof_writer *w, const heap *h, const void *object) {
    if (holds_wide(h->kind))
        write_wide(w, AS_NODE, 0, object);
    else
        write_small(w, AS_NODE, 0, object);
}

/* A heap from malloc is always written as nodes. This walk takes it in the order of allocation. */
static void walk_allocated(hprof_writer *w, const heap *h, size_t first, size_t end) {
    hprof_root(w, hprof_address(h->root));
    for (size_t i = first; i < end; i++)
        write_node(w, h, h->items[i]);
}

void follow_references(hprof_writer *w, const heap *h) {
    hprof_root(w, hprof_address(h->root));
    for (hprof_id id; (id = hprof_next(w)) != 0;)
        write_node(w, h, (const void *)(uintptr_t)id);
}

static void walk_list(hprof_writer *w, const heap *h, heap_classes classes, write_method method,
                      size_t first, size_t end) {
    const Small *small = h->first;
    const Wide *wide = h->first;
    const size_t size = h->kind == WIDE_INSTANCES ? sizeof *wide : sizeof *small;
    const char *object = (const char *)h->first + first * size;
    hprof_root(w, hprof_address(h->first) + (end - 1) * size);
    if (h->class_of) {
        for (size_t i = first; i < end; i++) {
            const hprof_id class_id = get_class_id(h->class_of[i]);
            if (method == DECLARING_CLASSES && !hprof_has_class(w, class_id))
                declare_numbered(w, h->class_of[i]);
            hprof_instance(w, hprof_address(&small[i]), class_id, &small[i]);
        }
    } else if (method == FROM_STRUCT) {
        const hprof_id class_id = h->kind == WIDE_INSTANCES ? classes.wide : classes.small;
        for (size_t i = first; i < end; i++, object += size)
            hprof_instance(w, hprof_address(object), class_id, object);
    } else if (h->kind == WIDE_INSTANCES) {
        for (size_t i = first; i < end; i++)
            write_wide(w, method, classes.wide, &wide[i]);
    } else {
        for (size_t i = first; i < end; i++)
            write_small(w, method, classes.small, &small[i]);
    }
}

void write_objects(hprof_writer *w, const heap *h, heap_classes classes, write_method method,
                   size_t first, size_t end) {
    if (h->leading_array) {
        write_item(w, classes, HUGE_ARRAY, h->leading_array);
        hprof_root(w, hprof_address(h->leading_array));
    }
    if (!h->memory)
        walk_allocated(w, h, first, end);
    else if (h->items)
        walk_held(w, h, classes, first, end);
    else
        walk_list(w, h, classes, method, first, end);
}

void write_ten_objects(hprof_writer *w) {
    hprof_id last = hprof_string(w, HPROF_NEW, "Settings", 8); /* Two objects. */
    for (int i = 0; i < 8; i++)
        last = hprof_object(w, HPROF_NEW, "app.Screen",
                            HPROF_VALUES({"parent", hprof_ref(last)}, {"depth", hprof_int32(i)}));
    hprof_root(w, last);
}
