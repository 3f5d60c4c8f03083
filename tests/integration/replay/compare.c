/* Holds write_typed's dump to the original, allowing only for what hprof_writer.h documents. */
#include "replay.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DIFFERENCES_SHOWN = 10 };

typedef struct {
    const runtime *r;
    const dump *original, *copy;
    const char *subject; /* What is in hand, and its id or serial. */
    uint64_t id;
    size_t differences;
} comparison;

static void take_up(comparison *c, const char *subject, uint64_t id) {
    c->subject = subject;
    c->id = id;
}

static bool expect(comparison *c, bool holds, const char *complaint) {
    if (!holds && c->differences++ < DIFFERENCES_SHOWN)
        printf("    %s 0x%" PRIx64 ": %s\n", c->subject, c->id, complaint);
    return holds;
}

#define EXPECT_SAME(c, a, b, member) expect(c, (a)->member == (b)->member, #member " differs")

/* ---- Names --------------------------------------------------------------------------------- */

static bool is_surrogate_of(const uint8_t *s, uint8_t half) {
    return s[0] == 0xED && (s[1] & 0xF0) == half && (s[2] & 0xC0) == 0x80;
}

static uint32_t surrogate_bits(const uint8_t *s) { return (s[1] & 0x0FU) << 6 | (s[2] & 0x3FU); }

/* The next code point, with a JVM's surrogate pair joined and an invalid byte as U+FFFD. */
static uint32_t next_code(const char **text) {
    const uint8_t *s = (const uint8_t *)*text;
    if (is_surrogate_of(s, 0xA0) && is_surrogate_of(s + 3, 0xB0)) {
        *text += 6;
        return 0x10000 + (surrogate_bits(s) << 10 | surrogate_bits(s + 3));
    }
    for (size_t size = 1; size <= 4 && s[size - 1]; size++) {
        if (!dump_is_utf8(*text, size))
            continue;
        uint32_t code = size == 1 ? s[0] : s[0] & 0x7FU >> size;
        for (size_t i = 1; i < size; i++)
            code = code << 6 | (s[i] & 0x3FU);
        *text += size;
        return code;
    }
    ++*text;
    return 0xFFFD;
}

/* Decoders differ on how many U+FFFD a run of invalid bytes makes, so a run counts as one. */
static bool same_text(const char *original, const char *copy, bool brackets_may_bend) {
    for (uint32_t last = 0;;) {
        uint32_t a, b;
        do
            a = *original ? next_code(&original) : 0;
        while (a == 0xFFFD && last == a);
        do
            b = *copy ? next_code(&copy) : 0;
        while (b == 0xFFFD && last == b);
        bool bent = brackets_may_bend && ((a == '[' && b == '(') || (a == ']' && b == ')'));
        if ((a != b && !bent) || !a)
            return a == b;
        last = a;
    }
}

static bool same_name(const char *original, const char *copy) {
    return same_text(original, copy, false);
}

static bool same_class_name(const char *original, const char *copy, bool has_fields) {
    return same_text(original[0] ? original : "(unnamed)", copy,
                     has_fields || !dump_is_array_name(original));
}

/* ---- Stacks -------------------------------------------------------------------------------- */

static void compare_frame(comparison *c, const dump_frame *a, const dump_frame *b) {
    expect(c, same_name(a->method, b->method), "a method differs");
    expect(c, same_name(a->signature, b->signature), "a signature differs");
    expect(c, same_name(a->file, b->file), "a file differs");
    expect(c, !a->class_name[0] || same_class_name(a->class_name, b->class_name, false),
           "a frame's class differs");
    expect(c, b->line == (a->line < HPROF_LINE_NATIVE ? HPROF_LINE_UNKNOWN : a->line),
           "a line differs");
}

/* A trace that names a thread, and is not that thread's stack, gains a frame for the thread. */
static bool gains_a_frame(const comparison *c, const dump_trace *a, uint32_t serial_in_copy) {
    const dump_root *thread = dump_find_thread(c->copy, new_thread(c->r, a->thread));
    return a->frame_count && thread && thread->trace != serial_in_copy;
}

/* A trace that the original names but lacks is an empty one. */
static void compare_stack(comparison *c, const dump_trace *a, uint32_t serial_in_copy) {
    const dump_trace *b = dump_find_trace(c->copy, serial_in_copy);
    const uint32_t frame_count = a ? a->frame_count + gains_a_frame(c, a, serial_in_copy) : 0;
    if (!expect(c, b && b->frame_count == frame_count, "the stack's depth differs"))
        return;
    for (size_t depth = 0; a && depth < a->frame_count; depth++) {
        const dump_frame *frame = dump_trace_frame(c->original, a, depth);
        if (frame)
            compare_frame(c, frame, dump_trace_frame(c->copy, b, depth));
    }
}

static void compare_stacks(comparison *c) {
    const dump *d = c->original;
    for (size_t i = 0; i < d->trace_count; i++) {
        take_up(c, "trace", d->traces[i].serial);
        compare_stack(c, &d->traces[i], c->r->new_traces[i]);
    }
    for (size_t i = 0; i < d->thread_count; i++) {
        const dump_root *a = &d->threads[i], *b = dump_find_thread(c->copy, c->r->new_threads[i]);
        take_up(c, "thread", a->thread);
        expect(c, b && (b->id == a->id || !a->id), "is missing, or has another object");
        if (b)
            compare_stack(c, dump_find_trace(d, a->trace), b->trace);
    }
}

/* The heap and the allocation trace of a class or an object. */
static void compare_origin(comparison *c, uint32_t heap, uint32_t trace, uint32_t heap_in_copy,
                           uint32_t trace_in_copy) {
    expect(c, heap_in_copy == (c->copy->version == 3 ? heap : 0), "heap differs");
    if (new_trace(c->r, trace))
        expect(c, trace_in_copy == new_trace(c->r, trace), "trace differs");
    else
        compare_stack(c, NULL, trace_in_copy);
}

/* ---- Classes and objects ------------------------------------------------------------------- */

static void compare_fields(comparison *c, const dump_field *a, const dump_field *b, size_t count) {
    for (size_t i = 0; i < count; i++) {
        expect(c, same_name(a[i].name, b[i].name), "a field's name differs");
        expect(c, a[i].type == b[i].type, "a field's type differs");
        expect(c, a[i].bits == b[i].bits, "a static's value differs");
    }
}

static void compare_class(comparison *c, const dump_class *a) {
    take_up(c, "class", a->id);
    const dump_class *b = dump_find_class(c->copy, a->id);
    if (!expect(c, b, "is missing"))
        return;
    expect(c, same_class_name(a->source_name, b->source_name, a->field_count), "name differs");
    compare_origin(c, a->heap, a->trace, b->heap, b->trace);
    EXPECT_SAME(c, a, b, loader);
    EXPECT_SAME(c, a, b, signers);
    EXPECT_SAME(c, a, b, protection_domain);

    /* No superclass and no size are how the library is asked for its defaults. */
    const dump_class *object = dump_find_class_named(c->copy, "java.lang.Object");
    hprof_id default_super = b == object ? 0 : object->id;
    expect(c, b->super == (a->parent ? a->super : default_super), "super differs");
    uint32_t header = 2 * c->copy->id_size, size = a->instance_size;
    if (!size)
        size = (uint32_t)(header + b->field_bytes + 7) / 8 * 8;
    expect(c, b->instance_size == (b == object && size < header ? header : size), "size differs");

    if (EXPECT_SAME(c, a, b, static_count))
        compare_fields(c, a->statics, b->statics, a->static_count);
    if (EXPECT_SAME(c, a, b, field_count))
        compare_fields(c, a->fields, b->fields, a->field_count);
}

static bool same_class(const comparison *c, const dump_object *a, const dump_object *b) {
    const dump_class *given = dump_class_of(c->original, a);
    if (a->tag != SUB_OBJECT_ARRAY || (given && dump_is_array_name(given->source_name)))
        return a->class_id == b->class_id;
    char *name = array_class_name(c->original, a);
    bool same = same_name(name, dump_class_of(c->copy, b)->source_name);
    free(name);
    return same;
}

/* The classes have the same fields, so the same values are the same bytes. */
static void compare_object(comparison *c, const dump_object *a) {
    take_up(c, "object", a->id);
    const dump_object *b = dump_find_object(c->copy, a->id);
    if (!expect(c, b, "is missing") || !EXPECT_SAME(c, a, b, type))
        return;
    EXPECT_SAME(c, a, b, count);
    expect(c, same_class(c, a, b), "class differs");
    compare_origin(c, a->heap, a->trace, b->heap, b->trace);
    if (a->tag != SUB_ARRAY_NODATA && EXPECT_SAME(c, a, b, size))
        expect(c, memcmp(a->data, b->data, a->size) == 0, "values differ");
}

/* The library adds spacer arrays, and an object and a name for a thread that has none. */
static void check_additions(comparison *c) {
    size_t allowed = 0;
    for (size_t i = 0; i < c->original->thread_count; i++)
        allowed += c->original->threads[i].id ? 0 : 3;
    for (size_t i = 0; i < c->copy->object_count; i++) {
        const dump_object *o = &c->copy->objects[i];
        bool is_spacer = o->tag == SUB_OBJECT_ARRAY && !o->count;
        take_up(c, "object", o->id);
        if (!is_spacer && !dump_find_object(c->original, o->id) && expect(c, allowed, "is new"))
            allowed--;
    }
}

/* ---- Roots --------------------------------------------------------------------------------- */

static dump_root as_rewritten(const comparison *c, dump_root root) {
    if (root.kind == SUB_ROOT_JNI_LOCAL || root.kind == SUB_ROOT_JAVA_FRAME)
        root.frame = new_frame(c->r, &root);
    if (root.kind == SUB_ROOT_REFERENCE_CLEANUP)
        root.kind = SUB_ROOT_VM_INTERNAL;
    root.thread = root.has_thread ? new_thread(c->r, root.thread) : 0;
    bool is_android = root.kind >= SUB_ROOT_INTERNED_STRING && root.kind <= SUB_ROOT_VM_INTERNAL;
    if (root.kind == SUB_ROOT_JNI_MONITOR)
        return (dump_root){.id = root.id, .kind = SUB_ROOT_MONITOR_USED};
    if ((root.has_thread && !root.thread) || (is_android && c->copy->version != 3))
        return (dump_root){.id = root.id, .kind = SUB_ROOT_JNI_GLOBAL};
    return root;
}

static int order_roots(const void *left, const void *right) {
    const dump_root *a = left, *b = right;
    const uint64_t keys[][2] = {{a->id, b->id},
                                {a->kind, b->kind},
                                {a->thread, b->thread},
                                {(uint32_t)a->frame, (uint32_t)b->frame}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

/* Sorted, for you to free. Threads' own roots are left to compare_stacks. */
static dump_root *sorted_roots(const comparison *c, const dump *d, size_t *count) {
    dump_root *roots = allocate_array(d->root_count, sizeof *roots);
    *count = 0;
    for (size_t i = 0; i < d->root_count; i++) {
        dump_root root = d->roots[i];
        if (root.id && root.kind != SUB_ROOT_THREAD_OBJECT && root.kind != SUB_UNREACHABLE)
            roots[(*count)++] = d == c->original ? as_rewritten(c, root) : root;
    }
    qsort(roots, *count, sizeof *roots, order_roots);
    return roots;
}

/* As sets: a repeat means nothing. The library adds a sticky root for a class with no loader. */
static void compare_roots(comparison *c) {
    size_t a_count, b_count;
    dump_root *a = sorted_roots(c, c->original, &a_count), *b = sorted_roots(c, c->copy, &b_count);
    for (size_t i = 0; i < a_count; i++) {
        take_up(c, "root", a[i].id);
        expect(c, bsearch(&a[i], b, b_count, sizeof *b, order_roots), "is missing");
    }
    for (size_t i = 0; i < b_count; i++) {
        const dump_class *rooted = dump_find_class(c->copy, b[i].id);
        take_up(c, "root", b[i].id);
        if (b[i].kind != SUB_ROOT_STICKY_CLASS || !rooted || rooted->loader)
            expect(c, bsearch(&b[i], a, a_count, sizeof *a, order_roots), "is new");
    }
    free(a);
    free(b);
}

size_t compare(const runtime *r, const dump *copy) {
    const dump *d = r->original;
    comparison c = {.r = r, .original = d, .copy = copy, .subject = "dump"};
    EXPECT_SAME(&c, d, copy, id_size);
    EXPECT_SAME(&c, d, copy, thread_count);
    compare_stacks(&c);
    for (size_t i = 0; i < d->class_count; i++)
        if (keeps_class(d, &d->classes[i]))
            compare_class(&c, &d->classes[i]);
    for (size_t i = 0; i < d->object_count; i++)
        if (r->objects_kept[i])
            compare_object(&c, &d->objects[i]);
    check_additions(&c);
    compare_roots(&c);
    return c.differences;
}
