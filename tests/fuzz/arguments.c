/* The arguments of calls, from the fuzzer's bytes. They are mostly plausible, and may be wrong in
 * any method that the library can see. A pointer always has as much behind it as its count says. */
#include "fuzz.h"

enum { MAX_LISTED = 80 };

size_t take_below(session *s, size_t limit) { return take_byte(&s->in) % limit; }
bool take_rarely(session *s) { return take_byte(&s->in) == 0xEE; }

void remember_id(session *s, hprof_id id) {
    if (id) {
        s->walker.ids[s->walker.id_count++ % KNOWN_IDS] = id;
        index_add(&s->used_ids, id, 0);
    }
}

/* Null, one that a call returned, a small one of the caller's, a compressed reference among the
 * default generated ids, or one at a limit. */
hprof_id take_id(session *s) {
    static const hprof_id limits[] = {HPROF_NEW, HPROF_NEW - 1, UINT32_MAX, 1ULL << 32, 1ULL << 63};
    const uint8_t choice = take_byte(&s->in);
    if (choice >= 0xF8)
        return limits[choice % COUNT_OF(limits)];
    if (choice >= 0xF0)
        return 0xC0000000 + 3 * take_byte(&s->in);
    if (choice >= 0x80)
        return 8 * (choice - 0x7FU);
    return choice && s->walker.id_count
               ? s->walker
                     .ids[(s->walker.id_count - 1 - (choice - 1U) % s->walker.id_count) % KNOWN_IDS]
               : 0;
}

/* Without `check`, an id may be in the dump twice only if the caller used it twice. */
hprof_id take_own_id(session *s) {
    const hprof_id id = take_id(s);
    if (id && id != HPROF_NEW && !index_add(&s->used_ids, id, 0) && !s->checks)
        s->allow |= ALLOW_REPEATED_IDS;
    return id;
}

hprof_id take_object_id(session *s) {
    const hprof_id id = take_below(s, 2) ? take_own_id(s) : HPROF_NEW;
    if (!s->checks && index_find(&s->class_ids, id, s, 0))
        s->allow |= ALLOW_REPEATED_IDS;
    return id;
}

const char *take_name(session *s) {
    /* clang-format off */
    static const char *const names[] = {
        "A", "B", "C", "A[]", "[LA;", "[[I", "int[]", "byte[]", "", "\u65E5\u672C", "\xFF", NULL,
        "value", "coder", "count", "name", "tid", "daemon", "referent",
        "java.lang.Object", "java.lang.Object[]", "java.lang.String", "java/lang/StringUTF16",
        "java.lang.Thread", "java.lang.Class", "java.lang.ref.Reference",
        "java.lang.ref.WeakReference", "java.lang.String[]", "android.os.Build",
        "a\n\nb", "a\r[]", "a\u2028[]", "List[int][]", "[x]", "[L;", "[Lbyte;", "byte", "(State *L)",
        "A (fields)", "(fields)", "(elements)", "(size)", "[0]", "(8 bytes)", "<method>", "target",
        "java.lang.String (sized)", "java.lang.ClassLoader", "classes",
        "(other)", "(thread)", "(no class)"};
    /* clang-format on */
    const uint8_t choice = take_byte(&s->in);
    return choice < 0xC0 ? names[choice % COUNT_OF(names)] : take_text(&s->in, choice - 0xC0U);
}

hprof_type take_type(session *s) {
    const uint8_t choice = take_byte(&s->in);
    if (choice >= 0xF0)
        return (hprof_type)(choice - 0xF0);
    return choice % 11 ? (hprof_type)(HPROF_BOOL - 1 + choice % 11) : HPROF_REF;
}

hprof_value take_value_of(session *s, hprof_type type) {
    return (hprof_value){is_reference_type(type) ? take_id(s) : take_byte(&s->in), type};
}

hprof_named_value *take_values(session *s, size_t count) {
    hprof_named_value *values = allocate_list(&s->in, count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i].name = take_name(s);
        values[i].value = take_value_of(s, take_type(s));
    }
    return take_rarely(s) ? NULL : values;
}

size_t take_list_count(session *s) { return take_below(s, take_rarely(s) ? MAX_LISTED : 5); }

/* Small; around an arena's buffer; around the usual one; or huge. */
size_t take_size(session *s) {
    const uint8_t choice = take_byte(&s->in);
    if (choice < 0xE0)
        return choice % 32;
    if (choice < 0xFE)
        return take_bits(&s->in, 2) % 16384;
    if (choice == 0xFE)
        return (1 << 17) - 128 + take_byte(&s->in);
    const size_t limit = SIZE_MAX >> take_below(s, 40);
    return limit - take_below(s, 64);
}

/* A huge count has no memory behind it. No limit on the output ends a first pass, so there it is
 * raised to one that the library rejects. */
size_t take_count(session *s) {
    const size_t count = take_size(s);
    return s->pass_count == 1 && count > 1 << 18 ? count | (size_t)1 << 41 : count;
}

/* The first few are from the input, and the rest are zero. */
void *take_elements(session *s, hprof_type type, size_t count) {
    if (count > 1 << 18 || take_below(s, 4) == 0)
        return NULL;
    const size_t size = size_of_type(type);
    uint8_t *elements = allocate_block(&s->in, count * size);
    for (size_t i = 0; i < count && i < 3; i++)
        place_bits(elements + (count - 1 - i) * size, take_value_of(s, type).bits, size);
    return elements;
}

const hprof_frame *take_frames(session *s, size_t count) {
    hprof_frame *frames = allocate_list(&s->in, count, sizeof *frames);
    for (hprof_frame *f = frames; f < frames + count; f++) {
        f->method = take_name(s);
        f->signature = take_name(s);
        f->file = take_name(s);
        f->class_name = take_name(s);
        f->line = take_byte(&s->in) - 8;
    }
    return take_rarely(s) ? NULL : frames;
}
