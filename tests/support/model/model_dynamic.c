/* Draws the objects of a dynamic runtime: texts, nodes and blocks. */
#include "model_parts.h"

#include <stdlib.h>

/* Each power of two up to the plan's largest_size is about as likely. */
static size_t draw_large_size(model_drawing *g) {
    const uint64_t size = random_below(g->r, (uint64_t)g->m->plan.largest_size + 1);
    return (size_t)(size >> random_below(g->r, 28));
}

/* A third are 0, a third lie below or near the natural size, and a third lie well above it. */
static size_t draw_heap_size(model_drawing *g) {
    const size_t natural_size = (size_t)model_get_size_range(g->m, g->o).max;
    switch (random_below(g->r, 3)) {
    case 0: return 0;
    case 1: return random_below(g->r, natural_size + 100);
    default:
        if (g->m->plan.largest_size && random_one_in(g->r, 2))
            return draw_large_size(g);
        return natural_size + model_draw_byte_count(g);
    }
}

void model_draw_block_size(model_drawing *g) {
    if (g->m->plan.largest_size && random_one_in(g->r, 2))
        g->o->heap_size = draw_heap_size(g);
}

/* ---- Texts --------------------------------------------------------------------------------- */

/* A character as readers must show it, and its units in each encoding. */
typedef struct {
    const char *shown, *utf8;
    uint32_t utf32;
    uint16_t utf16[2];
} character;

/* ASCII comes first, then Latin-1, then other valid characters, and last invalid units. */
enum { ASCII_CHARACTERS = 3, LATIN1_CHARACTERS = 5, VALID_CHARACTERS = 8 };
static const character CHARACTERS[] = {
    {"a", "a", 'a', {'a'}},
    {" ", " ", ' ', {' '}},
    {"\n", "\n", '\n', {'\n'}},
    {"é", "é", 0xE9, {0xE9}},
    {"ÿ", "ÿ", 0xFF, {0xFF}},
    {"λ", "λ", 0x3BB, {0x3BB}},
    {"日", "日", 0x65E5, {0x65E5}},
    {"😀", "😀", 0x1F600, {0xD83D, 0xDE00}},
    {"\uFFFD", "\xFF", 0x110000, {0xDC00}},
    {"\uFFFD", "\x80", 0xD800, {0xDFFF}},
};

static size_t get_unit_size(hprof_encoding encoding) {
    return encoding == HPROF_UTF32 ? 4 : encoding == HPROF_UTF16 ? 2 : 1;
}

static void append_unit(model_object *o, uint32_t unit) {
    const size_t size = get_unit_size(o->encoding);
    place_bits(o->native + size * o->count++, unit, size);
}

static void append_character(model_object *o, const character *c) {
    if (o->encoding == HPROF_UTF8)
        for (const char *byte = c->utf8; *byte; byte++)
            append_unit(o, (uint8_t)*byte);
    else if (o->encoding == HPROF_UTF16)
        for (size_t i = 0; i < COUNT_OF(c->utf16) && c->utf16[i]; i++)
            append_unit(o, c->utf16[i]);
    else
        append_unit(o, c->utf32);
    for (const char *byte = c->shown; *byte; byte++)
        o->encoded[o->encoded_size++] = (uint8_t)*byte;
}

/* The units are made in an oversized block, and moved to one that ends where they do. */
static void trim_units(model_object *o) {
    const size_t size = o->count * get_unit_size(o->encoding);
    uint8_t *oversized = o->native;
    o->native = memcpy((uint8_t *)allocate_array(size + 1, 1) + 1, oversized, size);
    free(oversized - 1);
}

/* A text starts with a run of ASCII, which may be empty or all of it. */
void model_draw_text(model_drawing *g) {
    static const size_t repertoires[] = {ASCII_CHARACTERS, LATIN1_CHARACTERS, VALID_CHARACTERS,
                                         COUNT_OF(CHARACTERS)};
    static const hprof_encoding encodings[] = {HPROF_UTF8, HPROF_UTF8, HPROF_LATIN1, HPROF_UTF16,
                                               HPROF_UTF32};
    model_object *o = g->o;
    o->encoding = RANDOM_ITEM(g->r, encodings);
    const size_t choices =
        repertoires[random_below(g->r, o->encoding == HPROF_LATIN1 ? 2 : COUNT_OF(repertoires))];
    size_t count = model_draw_byte_count(g) / get_unit_size(o->encoding);
    if (random_one_in(g->r, 4))
        count += 200;
    const size_t ascii_run = random_one_in(g->r, 2) ? 0 : random_below(g->r, count + 1);
    model_allocate_data(o, (count + 4) * get_unit_size(o->encoding), 4 * count + 1);
    while (o->count < count) {
        const size_t limit = o->count < ascii_run ? ASCII_CHARACTERS : choices;
        append_character(o, &CHARACTERS[random_below(g->r, limit)]);
    }
    trim_units(o);
    o->heap_size = draw_heap_size(g);
}

/* ---- Nodes --------------------------------------------------------------------------------- */

/* Returns one of the next few objects that may be written inside the open node, or NULL. */
static model_object *draw_inner_object(model_drawing *g) {
    const size_t index = (size_t)(g->o - g->m->objects) + 1 + random_below(g->r, 3);
    if (index >= g->m->plan.spooled_count || g->m->objects[index].kind == MODEL_NODE)
        return NULL;
    *APPEND(g->o->targets, g->o->target_count) = index;
    return &g->m->objects[index];
}

static model_value draw_value(model_drawing *g, const model_name *key, hprof_type type) {
    model_value v = {.key = key, .value.type = is_reference_type(type) ? HPROF_REF : type};
    if (v.value.type == HPROF_REF && random_one_in(g->r, 4 + g->o->count / 4))
        v.inner = draw_inner_object(g);
    if (!v.inner)
        v.value.bits = model_draw_bits(g, v.value.type);
    return v;
}

/* The keys and their types come from a generator of their own. Most nodes start it from one of a
 * few seeds, and so share keys. Chance repeats keys within a node and gives them other types. */
void model_draw_node(model_drawing *g) {
    enum { COMMON_SHAPES = 6, MAX_KEYS = 7 };
    model_object *o = g->o;
    const bool is_common = !random_one_in(g->r, 4);
    rng shape = {is_common ? g->m->seed + random_below(g->r, COMMON_SHAPES) : random_bits(g->r)};
    size_t keys = random_one_in(&shape, 5) ? 0 : 1 + random_below(&shape, MAX_KEYS);
    size_t elements = random_one_in(g->r, 2) ? 0 : model_draw_byte_count(g) / 8;
    if (random_one_in(g->r, 8))
        elements = random_below(g->r, 12); /* Both sides of the limit for element fields. */
    o->node_class = model_draw_node_class(g->r);
    o->count = keys + elements;
    o->values = allocate_array(o->count, sizeof *o->values);
    for (size_t i = 0; i < o->count; i++) {
        const bool is_named = random_below(g->r, o->count - i) < keys;
        const model_name *key = is_named ? model_draw_key(&shape) : NULL;
        rng *types = is_named ? &shape : g->r;
        const bool is_reference = !random_one_in(types, is_named ? 2 : 8);
        o->values[i] = draw_value(g, key, is_reference ? HPROF_REF : RANDOM_ITEM(types, all_types));
        o->values[i].is_entry = is_named && random_one_in(&shape, 3);
        keys -= is_named;
    }
    o->heap_size = draw_heap_size(g);
    if (random_one_in(g->r, 4))
        o->added_size =
            random_one_in(g->r, 2) ? o->heap_size : random_below(g->r, o->heap_size + 1);
}
