/* The calls for a dynamic runtime: text, nodes and following. */
#include "fuzz.h"

/* The last few bytes are from the input, and the others are all one byte from it. */
static void *take_units(session *s, size_t count, size_t unit_size) {
    if (count > 1 << 18)
        return NULL;
    const size_t size = count * unit_size, given = take_below(s, 8);
    uint8_t *units = memset(allocate_block(&s->in, size), take_byte(&s->in), size);
    for (size_t i = 0; i < size && i < given; i++)
        units[size - 1 - i] = take_byte(&s->in);
    return units;
}

void call_string(session *s) {
    const hprof_id id = take_object_id(s);
    const size_t size = take_count(s);
    remember_id(s, hprof_string(s->w, id, take_units(s, size, 1), size));
}

void call_text(session *s) {
    const hprof_id id = take_object_id(s);
    const hprof_encoding encoding = (hprof_encoding)(take_rarely(s) ? 4 : take_below(s, 4));
    const size_t count = take_count(s), size = take_size(s);
    const void *units = take_units(s, count, get_unit_size(encoding));
    remember_id(s, hprof_text(s->w, id, encoding, units, count, size));
}

/* ---- Nodes --------------------------------------------------------------------------------- */

static size_t take_node_size(session *s) {
    return take_below(s, 2) ? take_byte(&s->in) : take_size(s);
}

static void begin_node(session *s, hprof_id id) {
    const char *class_name = take_name(s);
    s->has_begun_node = true;
    remember_id(s, hprof_begin_node(s->w, id, class_name, take_node_size(s)));
}

void call_begin_node(session *s) { begin_node(s, take_object_id(s)); }

void call_add_named(session *s) {
    const char *name = take_name(s);
    hprof_add_named(s->w, name, take_value_of(s, take_type(s)));
}

/* The key has no terminator, and may contain a NUL. */
void call_add_entry(session *s) {
    const size_t length = take_rarely(s) ? 250 + take_below(s, 16) : take_below(s, 20);
    const char *key = take_rarely(s) ? NULL : take_units(s, length, 1);
    hprof_add_entry(s->w, key, length, take_value_of(s, take_type(s)));
}

void call_add_size(session *s) { hprof_add_size(s->w, take_node_size(s)); }

/* Nine elements are the fewest that need an array. */
static void add_nine_elements(session *s) {
    hprof_add_elements(s->w, take_elements(s, HPROF_REF, 9), 9);
}

static void write_node(session *s, hprof_id id) {
    static void (*const steps[])(session *) = {call_add_named, call_add_named,    call_add_entry,
                                               call_add_size,  add_nine_elements, call_text};
    begin_node(s, id);
    for (size_t count = take_list_count(s); count; count--)
        TAKE_ONE_OF(&s->in, steps)(s);
    hprof_end(s->w);
}

void write_whole_node(session *s) { write_node(s, take_object_id(s)); }

/* Repeats one node often enough for its shape and size to become common. */
void write_common_shape(session *s) {
    const size_t count = 8 * (1 + take_below(s, 8));
    const uint8_t *const start = s->in.next;
    for (size_t i = 0; i < count && hprof_ok(s->w); i++) {
        s->in.next = start;
        write_node(s, HPROF_NEW);
    }
}

/* Numbered keys or class names use up a small quota for shapes, and make the tables grow. */
void write_many_shapes(session *s) {
    const size_t count = take_below(s, 64), key_count = take_below(s, 4);
    const bool varies_class = take_below(s, 2);
    s->has_begun_node = true;
    for (size_t i = 0; i < count && hprof_ok(s->w); i++) {
        char name[32];
        snprintf(name, sizeof name, "name %zu", s->walker.numbered_names++);
        const hprof_id id = hprof_begin_node(s->w, HPROF_NEW, varies_class ? name : "A", 8 * i);
        for (size_t key = 0; key < key_count; key++)
            hprof_add_named(s->w, name, key % 2 ? hprof_int8(1) : hprof_ref(id));
        hprof_end(s->w);
    }
}

/* ---- Following ----------------------------------------------------------------------------- */

/* Dense ids overflow the stack of `follow`, and in an arena they split the node into parts. */
void write_many_references(session *s) {
    const size_t count = 8 * (size_t)take_byte(&s->in);
    const hprof_id step = (hprof_id)1 << take_below(s, 16);
    begin_node(s, HPROF_NEW);
    for (size_t i = 0; i < count; i++)
        hprof_add(s->w, hprof_ref(0x200000 + step * i));
    hprof_end(s->w);
}

/* An id comes once in a pass, is not written yet, and is not a class's. */
static hprof_id get_next_id(session *s) {
    const hprof_id id = hprof_next(s->w);
    assert(!id || (!hprof_has_class(s->w, id) && index_add(&s->followed_ids, id, 0)));
    assert(!id || !hprof_has_object(s->w, id));
    return id;
}

void call_has_object(session *s) {
    const hprof_id id = take_id(s);
    const bool has_object = hprof_has_object(s->w, id);
    assert(s->checks || !hprof_ok(s->w));
    assert(id || !has_object);
    assert(!has_object || hprof_ok(s->w));
}

void call_next(session *s) {
    const hprof_id id = get_next_id(s);
    if (id)
        write_node(s, id);
}

void follow_to_the_end(session *s) {
    for (hprof_id id; (id = get_next_id(s)) != 0;)
        hprof_block(s->w, id, 0, 0, NULL, 0);
}
