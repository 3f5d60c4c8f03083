/* Writes the dynamic heap as a runtime's walker would, and times that. */
#include "dynamic_heap.h"

static hprof_value decode_slot(slot value) {
    return value & 1 ? hprof_int64((intptr_t)value >> 1) : hprof_ref(value);
}

/* A record's names are interned. A map's keys and a closure's name pass through a buffer. */
static void write_object(hprof_writer *w, const dynamic_heap *h, const dynamic_object *object) {
    const hprof_id id = hprof_address(object);
    const layout *l = &h->layouts[object->layout_index];
    char buffer[NAME_CAPACITY];
    switch (object->kind) {
    case TEXT: hprof_text(w, id, HPROF_UTF8, object->slots, object->count, object->size); return;
    case RECORD:
        hprof_begin_node(w, id, l->class_name->text, object->size);
        for (size_t i = 0; i < object->count; i++)
            hprof_add_named(w, l->keys[i]->text, decode_slot(object->slots[i]));
        break;
    case MAP:
        hprof_begin_node(w, id, "map", object->size);
        for (size_t i = 0; i < object->count; i++)
            hprof_add_named(w, copy_name(buffer, l->keys[i]), decode_slot(object->slots[i]));
        break;
    case BOXED_FLOAT:
        hprof_begin_node(w, id, "float", object->size);
        hprof_add_named(w, "value", (hprof_value){object->slots[0], HPROF_FLOAT64});
        break;
    case LIST:
    case CLOSURE:
        hprof_begin_node(w, id, object->kind == LIST ? "list" : copy_name(buffer, l->keys[0]),
                         object->size);
        for (size_t i = 0; i < object->count; i++)
            hprof_add(w, decode_slot(object->slots[i]));
        break;
    }
    hprof_end(w);
}

void write_dynamic_heap(hprof_writer *w, const void *input, const setup *s) {
    const dynamic_heap *h = input;
    hprof_root(w, hprof_address(h->root));
    if (s->options.follow) {
        for (hprof_id id; (id = hprof_next(w)) != 0;)
            write_object(w, h, (const dynamic_object *)(uintptr_t)id);
        return;
    }
    for (size_t offset = 0; offset < h->size;) {
        const dynamic_object *object = (const void *)(h->memory + offset);
        write_object(w, h, object);
        offset += object->size;
    }
}

static void report_walk(const char *label, const dynamic_heap *h, bool follow) {
    const setup s = {.options.follow = follow};
    const timing t = time_calls(write_dynamic_heap, h, s);
    print_time(label, h->object_count, t);
    print_memory(measure_memory(write_dynamic_heap, h, s), 0);
    end_row(t, follow ? 1.6 : 0);
}

void report_dynamic_heap() {
    print_time_heading("A dynamic runtime's heap, to a path");
    putchar('\n');
    dynamic_heap *h = create_dynamic_heap(ALLOCATION_ORDER);
    report_walk("In allocation order, with follow", h, true);
    report_walk("In allocation order, walked by address", h, false);
    free_dynamic_heap(h);
    h = create_dynamic_heap(SCATTERED);
    report_walk("Scattered, with follow", h, true);
    printf("  The heap has %zu objects in %.1f MB\n", h->object_count, (double)h->size / 1e6);
    free_dynamic_heap(h);
}
