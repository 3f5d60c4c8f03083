/* What real readers demand of a dump. Each rule names a reader that fails or misreads without it.
 *
 * No field of String or Thread is demanded, because a runtime may declare its own. */
#include "dump.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define ID "0x%" PRIx64
#define LOWEST_SIGNED_ID (UINT64_C(1) << 63)

typedef struct {
    dump *d;
    unsigned allow;
    size_t offset; /* Of the current record or sub-record. */
} checker;

/* The first fault sticks. Returns `holds`, for a rule that the next one builds on. */
__attribute__((format(printf, 3, 4))) static bool require(checker *c, bool holds,
                                                          const char *format, ...) {
    char *fault = c->d->fault;
    if (holds || fault[0])
        return holds;
    size_t used = (size_t)snprintf(fault, sizeof c->d->fault, "at byte %zu: ", c->offset);
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start in a batch */
    vsnprintf(fault + used, sizeof c->d->fault - used, format, arguments);
    va_end(arguments);
    return false;
}

static bool is_android(const checker *c) { return c->d->version == 3; }

static void require_name(checker *c, uint64_t id) {
    const dump_name *name = dump_find_name(c->d, id);
    require(c, name && name->offset < c->offset, "no earlier STRING " ID " (MAT)", id);
}

static void require_trace(checker *c, uint32_t serial) {
    require(c, dump_find_trace(c->d, serial), "no TRACE %" PRIu32 " (JDK)", serial);
}

static void require_target(checker *c, uint64_t id) {
    if (id && !(c->allow & ALLOW_DANGLING_REFS))
        require(c, dump_has_id(c->d, id), "dangling reference to " ID " (Shark)", id);
}

/* ---- Framing ------------------------------------------------------------------------------- */

static void check_header(checker *c) {
    require(c, c->d->version != 1, "version 1.0.1 has no segments");
    require(c, !is_android(c) || c->d->id_size == 4, "1.0.3 with 8-byte ids (hprof-conv)");
}

static void check_subrecord_tag(checker *c, const dump_record *sub) {
    c->offset = sub->offset;
    require(c, sub->tag != SUB_ROOT_JNI_MONITOR, "ROOT_JNI_MONITOR (VisualVM)");
    require(c, sub->tag != SUB_ROOT_REFERENCE_CLEANUP, "ROOT_REFERENCE_CLEANUP (ahat)");
    require(c, sub->tag != SUB_ARRAY_NODATA, "PRIMITIVE_ARRAY_NODATA (all)");
    bool is_standard = sub->tag <= SUB_PRIMITIVE_ARRAY || sub->tag == SUB_ROOT_UNKNOWN;
    require(c, is_standard || is_android(c), "Android tag 0x%02X outside 1.0.3 (MAT)", sub->tag);
    if (sub->tag == SUB_HEAP_INFO)
        require_name(c, dump_big_endian(sub->body + 4, c->d->id_size));
}

static void check_segment(checker *c, const dump_record *segment) {
    require(c, segment->size, "empty segment (VisualVM)");
    bool has_content = false;
    for (size_t i = 0; i < segment->subrecord_count; i++) {
        const dump_record *sub = &c->d->subrecords[segment->first_subrecord + i];
        check_subrecord_tag(c, sub);
        has_content |= sub->tag != SUB_HEAP_INFO;
    }
    require(c, has_content, "segment is empty once hprof-conv strips HEAP_DUMP_INFO (VisualVM)");
}

static void check_unload(checker *c, const dump_record *record) {
    if (!require(c, record->size == 4, "UNLOAD_CLASS is not 4 bytes long"))
        return;
    const dump_load *load = dump_find_load_serial(c->d, (uint32_t)dump_big_endian(record->body, 4));
    require(c, !load || !dump_find_class(c->d, load->id), "a dumped class is unloaded (MAT)");
}

static void check_records(checker *c) {
    bool in_heap = false, ended = false;
    for (size_t i = 0; i < c->d->record_count; i++) {
        const dump_record *r = &c->d->records[i];
        c->offset = r->offset;
        require(c, r->size <= INT32_MAX, "record length is negative when signed (VisualVM)");
        require(c, !ended, "record after HEAP_DUMP_END (MAT)");
        require(c, r->tag != TAG_HEAP_DUMP, "HEAP_DUMP in place of segments (MAT)");
        if (r->tag == TAG_SEGMENT) {
            in_heap = true;
            check_segment(c, r);
        } else if (r->tag == TAG_END) {
            ended = true;
            require(c, in_heap, "no heap segment (MAT)");
            require(c, r->size == 0, "HEAP_DUMP_END has a body");
        } else {
            bool known = (r->tag >= TAG_STRING && r->tag <= TAG_HEAP_SUMMARY) ||
                         (r->tag >= TAG_START_THREAD && r->tag <= TAG_CONTROL_SETTINGS);
            require(c, known, "unknown record tag 0x%02X (MAT)", r->tag);
            require(c, !in_heap, "record 0x%02X after the first segment (VisualVM)", r->tag);
            if (r->tag == TAG_UNLOAD_CLASS)
                check_unload(c, r);
        }
    }
    c->offset = c->d->size;
    require(c, ended, "no HEAP_DUMP_END (VisualVM)");
}

/* ---- Names and stacks ---------------------------------------------------------------------- */

static void check_name(checker *c, const dump_name *name) {
    c->offset = name->offset;
    require(c, name->id, "STRING with id 0 (MAT)");
    require(c, dump_find_name(c->d, name->id) == name, "STRING " ID " is repeated", name->id);
    require(c, dump_is_utf8(name->text, name->size), "STRING " ID " is not UTF-8 (all)", name->id);

    /* Shark finds a class through the first STRING with the text of its name. */
    require(c, !name->text[0] || dump_find_text(c->d, name->text) == name,
            "STRING " ID " repeats the text %.100s (Shark)", name->id, name->text);
}

/* Every reader keeps all STRINGs in memory, the one that only fills a gap too. */
static void check_padding(checker *c) {
    const size_t size = dump_get_padding_size(c->d);
    require(c, size < 64 << 10 || size < c->d->size / 100,
            "a padding record of %zu bytes is over 64 KiB and over 1%% of the file", size);
}

static bool has_line_break(const char *text) { return strpbrk(text, "\r\n") != NULL; }

/* MAT matches an array class's name with a pattern in which a dot matches none of five breaks. */
static void check_array_class_name(checker *c, const char *source_name) {
    require(c,
            !has_line_break(source_name) && !strstr(source_name, "\xC2\x85") &&
                !strstr(source_name, "\u2028") && !strstr(source_name, "\u2029"),
            "line break in the array class %.100s (MAT)", source_name);
    const char *dimensions = strchr(source_name, '[');
    while (strncmp(dimensions, "[]", 2) == 0)
        dimensions += 2;
    require(c, !*dimensions, "inner bracket in the array class %.100s (Shark)", source_name);
}

/* Shark takes the spelling from the version. In 1.0.2 a leading bracket must start a proper
 * descriptor, and only that gives the source name its brackets. */
static bool is_spelled_for_format(const checker *c, const dump_load *load) {
    if (is_android(c))
        return load->name[0] != '[' && !strchr(load->name, '/');
    if (load->name[strcspn(load->name, ".(")] == '.' || dump_is_array_name(load->name))
        return false;
    return load->name[0] != '[' || dump_is_array_name(load->source_name);
}

static bool is_primitive_array_name(const char *source_name) {
    for (unsigned type = TYPE_BOOLEAN; type <= TYPE_LONG; type++)
        if (strcmp(source_name, dump_primitive_array_name(type)) == 0)
            return true;
    return false;
}

/* Shark looks the platform's classes up by name, and takes a LOAD_CLASS as proof of a dump. */
static bool is_platform_name(const char *source_name) {
    static const char *const prefixes[] = {"java.",     "sun.",        "android.",
                                           "androidx.", "leakcanary.", "com.squareup.leakcanary"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(source_name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static void check_load(checker *c, const dump_load *load) {
    c->offset = load->offset;
    require(c, load->id && load->serial, "LOAD_CLASS with id or serial 0");
    require(c,
            dump_find_load(c->d, load->id) == load &&
                dump_find_load_serial(c->d, load->serial) == load,
            "LOAD_CLASS repeats an id or a serial");
    require_name(c, load->name_id);
    require_trace(c, load->trace);
    require(c, load->name[0], "empty class name (MAT)");
    require(c, is_spelled_for_format(c, load), "spelling of %.100s does not fit 1.0.%u (Shark)",
            load->name, c->d->version);
    if (dump_is_array_name(load->source_name))
        check_array_class_name(c, load->source_name);
    require(c, !is_platform_name(load->source_name) || dump_find_class(c->d, load->id),
            "platform class %.100s has no CLASS_DUMP (Shark)", load->source_name);
}

static void check_frame(checker *c, const dump_frame *frame) {
    c->offset = frame->offset;
    require(c, dump_find_frame(c->d, frame->id) == frame, "FRAME " ID " is repeated", frame->id);
    require_name(c, frame->method_id);
    require_name(c, frame->signature_id);
    require_name(c, frame->file_id);
    const dump_load *load = dump_find_load_serial(c->d, frame->class_serial);
    require(c, frame->class_serial, "FRAME " ID " has no class (ahat, VisualVM)", frame->id);
    require(c, load && load->offset < c->offset,
            "no earlier LOAD_CLASS with serial %" PRIu32 " (JDK)", frame->class_serial);
    require(c, load && dump_find_class(c->d, load->id),
            "the frame's class %.100s has no CLASS_DUMP (ahat)", frame->class_name);
    require(c,
            !has_line_break(frame->class_name) && !has_line_break(frame->method) &&
                !has_line_break(frame->signature) && !has_line_break(frame->file),
            "line break in FRAME " ID " (MAT)", frame->id);
    const char *last_class = strrchr(frame->signature, 'L');
    require(c, !last_class || strchr(last_class, ';'),
            "no semicolon after an L in the signature %.100s (ahat, perflib)", frame->signature);
    require(c, frame->line >= -3, "line %" PRId32 " is below -3 (MAT)", frame->line);
}

static void check_traces(checker *c) {
    bool has_placeholder = false;
    for (size_t i = 0; i < c->d->trace_count; i++) {
        const dump_trace *trace = &c->d->traces[i];
        c->offset = trace->offset;
        has_placeholder |= !trace->frame_count && !trace->thread;
        require(c, dump_find_trace(c->d, trace->serial) == trace, "TRACE %" PRIu32 " is repeated",
                trace->serial);
        const dump_root *thread = dump_find_thread(c->d, trace->thread);
        require(c,
                !thread || thread->trace == trace->serial || !dump_find_trace(c->d, thread->trace),
                "thread %" PRIu32 " has a second TRACE (MAT)", trace->thread);
        for (size_t depth = 0; depth < trace->frame_count; depth++) {
            const dump_frame *frame = dump_trace_frame(c->d, trace, depth);
            require(c, frame && frame->offset < c->offset, "no earlier FRAME (JDK)");
        }
    }
    require(c, has_placeholder, "no empty placeholder TRACE (MAT)");
}

/* ---- Classes ------------------------------------------------------------------------------- */

static bool has_field(const dump_class *k, const char *name, uint8_t type) {
    for (size_t i = 0; k && i < k->field_count; i++)
        if (k->fields[i].type == type && strcmp(k->fields[i].name, name) == 0)
            return true;
    return false;
}

static void check_prelude(checker *c) {
    static const char *const needed[] = {
        "java.lang.Object",
        "java.lang.Class",
        "java.lang.ClassLoader",
        "java.lang.String",
        "java.lang.ref.Reference",
        "java.lang.ref.WeakReference",
        "java.lang.ref.SoftReference",
        "java.lang.ref.FinalReference",
        "java.lang.ref.PhantomReference",
    };
    const dump *d = c->d;
    c->offset = d->size;
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        require(c, dump_find_class_named(d, needed[i]), "no class %s (VisualVM, JDK)", needed[i]);

    const dump_class *object = dump_find_class_named(d, "java.lang.Object");
    require(c, object && object->instance_size == 2 * d->id_size,
            "java.lang.Object does not declare two ids, so arrays have wrong sizes (VisualVM)");
    require(c, has_field(dump_find_class_named(d, "java.lang.ref.Reference"), "referent", TYPE_REF),
            "java.lang.ref.Reference has no referent (VisualVM)");
    if (has_field(dump_find_class_named(d, "java.lang.String"), "coder", TYPE_BYTE))
        require(c, dump_find_class_named(d, "java.lang.StringUTF16"),
                "String has a coder, but there is no StringUTF16 (VisualVM)");
}

static void check_field_list(checker *c, const dump_field *fields, size_t count) {
    require(c, count <= INT16_MAX, "field count is negative when signed (VisualVM)");
    for (size_t i = 0; i < count; i++) {
        require_name(c, fields[i].name_id);
        if (fields[i].type == TYPE_REF)
            require_target(c, fields[i].bits);
    }
}

/* Shark takes Object to have no size, unless its fields take an id and 4 bytes, as they do in ART.
 * It follows no field of a class that declares no more than that. A runtime chooses the sizes of
 * its own classes, so the rule is for those that extend <method>. Shark reads a String by other
 * means. */
static void check_fields_are_followed(checker *c, const dump_class *k) {
    if (!k->parent || strcmp(k->parent->name, "<method>") != 0 ||
        strcmp(k->source_name, "java.lang.String") == 0)
        return;
    const dump_class *object = dump_find_class_named(c->d, "java.lang.Object");
    const uint64_t art_size = c->d->id_size + 4;
    const uint64_t object_size = object && object->field_bytes == art_size ? art_size : 0;
    for (size_t i = 0; i < k->field_count; i++)
        require(c, k->fields[i].type != TYPE_REF || k->instance_size > object_size,
                "%.100s has references, but declares only %" PRIu32 " bytes (Shark)", k->name,
                k->instance_size);
}

static void check_class(checker *c, const dump_class *k) {
    c->offset = k->offset;
    require(c, dump_find_load(c->d, k->id), "class " ID " has no LOAD_CLASS (MAT)", k->id);
    require(c, k->id != LOWEST_SIGNED_ID, "class with id 2^63 (MAT)");
    require(c, dump_find_class(c->d, k->id) == k, "class " ID " is dumped twice (MAT)", k->id);
    require(c, !k->super || k->parent, "superclass of %.100s is missing or in a cycle (Shark)",
            k->name);
    require(c, k->instance_size <= INT32_MAX, "instance size is negative when signed (Shark)");
    require(c, !k->field_count || !dump_is_array_name(k->source_name),
            "array class %.100s has fields (MAT)", k->name);
    if (strcmp(k->source_name, "java.lang.String") == 0 || is_primitive_array_name(k->source_name))
        require(c, dump_find_class_named(c->d, k->name) == k, "a second %s (Shark)",
                k->source_name);
    require_trace(c, k->trace);
    require_target(c, k->loader);
    require_target(c, k->signers);
    require_target(c, k->protection_domain);
    check_field_list(c, k->statics, k->static_count);
    check_field_list(c, k->fields, k->field_count);
    check_fields_are_followed(c, k);
}

/* ---- Objects ------------------------------------------------------------------------------- */

/* Some readers show `count` units and others the whole array, unless it is a char[] with an offset.
 */
static void check_string_count(checker *c, const dump_object *string) {
    const dump_field count = dump_field_named(c->d, string, "count");
    const dump_field offset = dump_field_named(c->d, string, "offset");
    const dump_field value = dump_field_named(c->d, string, "value");
    const dump_object *array = value.type == TYPE_REF ? dump_find_object(c->d, value.bits) : NULL;
    if (count.type != TYPE_INT || !array || (array->type != TYPE_BYTE && array->type != TYPE_CHAR))
        return;
    const bool is_slice = array->type == TYPE_CHAR && offset.type == TYPE_INT;
    require(c, is_slice ? offset.bits + count.bits <= array->count : count.bits == array->count,
            "String " ID " has count %" PRIu64 " for %" PRIu32 " elements (perflib, VisualVM)",
            string->id, count.bits, array->count);
}

static void check_instance(checker *c, const dump_object *o, const dump_class *k) {
    require(c, k->offset < o->offset, "instance before its class %.100s (JDK)", k->name);
    require(c, !dump_is_array_name(k->source_name), "instance of array class %.100s (MAT)",
            k->name);
    require(c, o->size == k->field_bytes, "instance of %.100s has %zu bytes, not %" PRIu64 " (all)",
            k->name, o->size, k->field_bytes);
    for (dump_fields f = dump_fields_of(c->d, o); dump_next_field(&f);)
        if (f.field.type == TYPE_REF)
            require_target(c, f.field.bits);
    if (!(c->allow & ALLOW_ANY_STRING_COUNT) && strcmp(k->source_name, "java.lang.String") == 0)
        check_string_count(c, o);
}

static void check_object_array(checker *c, const dump_object *o, const dump_class *k) {
    require(c, dump_is_array_name(k->source_name) && !is_primitive_array_name(k->source_name),
            "%.100s is no class for a reference array (MAT)", k->name);
    for (size_t i = 0; i < o->count; i++)
        require_target(c, dump_element(c->d, o, i));
}

static void check_object(checker *c, const dump_object *o) {
    c->offset = o->offset;
    require(c, o->id, "object with id 0");
    require(c, o->id != LOWEST_SIGNED_ID, "object with id 2^63 (MAT)");
    if (!(c->allow & ALLOW_REPEATED_IDS))
        require(c, dump_find_object(c->d, o->id) == o && !dump_find_class(c->d, o->id),
                "id " ID " is written twice (MAT)", o->id);
    require_trace(c, o->trace);
    const dump_class *k = dump_class_of(c->d, o);
    require(c, k, "object " ID " has no class (VisualVM)", o->id);
    if (k && o->tag == SUB_INSTANCE)
        check_instance(c, o, k);
    if (k && o->tag == SUB_OBJECT_ARRAY)
        check_object_array(c, o, k);
}

static void check_array_overlap(checker *c) {
    const dump_object *array = c->d->overlapping_array;
    if (!array)
        return;
    c->offset = array->offset;
    require(c, false, "reference array " ID " overlaps the one before it (MAT)", array->id);
}

/* The greatest common divisor of `step` and the distance between two ids. */
static uint64_t common_step(uint64_t step, uint64_t id, uint64_t other) {
    for (uint64_t distance = id > other ? id - other : other - id; distance;) {
        uint64_t rest = step % distance;
        step = distance;
        distance = rest;
    }
    return step;
}

/* MAT rounds every size up to the step that it finds between ids. */
static void check_alignment(checker *c) {
    const dump *d = c->d;
    uint64_t step = 0, first = d->class_count ? d->classes[0].id : 0;
    for (size_t i = 0; i < d->class_count; i++)
        step = common_step(step, d->classes[i].id, first);
    for (size_t i = 0; i < d->object_count; i++)
        step = common_step(step, d->objects[i].id, first);
    c->offset = d->size;
    require(c, step % 16 != 0, "all ids are multiples of %" PRIu64 " apart (MAT)", step);
}

/* ---- Roots --------------------------------------------------------------------------------- */

static void check_frame_index(checker *c, const dump_root *local, const dump_root *thread) {
    const dump_trace *stack = dump_find_trace(c->d, thread->trace);
    require(c, local->frame >= -1 && stack && local->frame < (int64_t)stack->frame_count,
            "thread %" PRIu32 " has no frame %" PRId32 " (JDK, MAT)", local->thread, local->frame);
}

/* An object that is missing is left to the rule for dangling references. */
static void check_thread_object(checker *c, const dump_root *thread) {
    const dump_object *object = dump_find_object(c->d, thread->id);
    if (c->allow & ALLOW_ANY_THREAD_OBJECT || !dump_has_id(c->d, thread->id))
        return;
    require(c, object && dump_is_subclass(dump_class_of(c->d, object), "java.lang.Thread"),
            "the object of thread %" PRIu32 " is no java.lang.Thread (VisualVM, MAT)",
            thread->thread);
}

static void check_root(checker *c, const dump_root *root) {
    c->offset = root->offset;
    require(c, root->id, "root with id 0 (VisualVM)");
    require_target(c, root->id);
    if (!root->has_thread)
        return;
    const dump_root *thread = dump_find_thread(c->d, root->thread);
    require(c, thread && thread->offset <= root->offset,
            "no earlier ROOT_THREAD_OBJECT for thread %" PRIu32 " (JDK)", root->thread);
    if (thread && (root->kind == SUB_ROOT_JNI_LOCAL || root->kind == SUB_ROOT_JAVA_FRAME))
        check_frame_index(c, root, thread);
    if (!thread || root->kind != SUB_ROOT_THREAD_OBJECT)
        return;
    require(c, thread->offset == root->offset, "thread %" PRIu32 " is repeated", root->thread);
    require_trace(c, root->trace);
    check_thread_object(c, root);
    const dump_trace *stack = dump_find_trace(c->d, root->trace);
    require(c, stack && (stack->thread == root->thread || !stack->frame_count),
            "the stack of thread %" PRIu32 " names another thread (MAT)", root->thread);
}

static bool has_static_reference(const dump_class *k) {
    for (size_t i = 0; i < k->static_count; i++)
        if (k->statics[i].type == TYPE_REF && k->statics[i].bits)
            return true;
    return false;
}

/* Only MAT assumes that a loader holds its classes. The others need a field that does. */
static void check_sticky_roots(checker *c) {
    const dump *d = c->d;
    const bool loaders_hold_classes =
        has_field(dump_find_class_named(d, "java.lang.ClassLoader"), "classes", TYPE_REF);
    index_map sticky = {0};
    for (size_t i = 0; i < d->root_count; i++)
        if (d->roots[i].kind == SUB_ROOT_STICKY_CLASS)
            index_add(&sticky, d->roots[i].id, i);
    for (size_t i = 0; i < d->class_count; i++) {
        const dump_class *k = &d->classes[i];
        c->offset = k->offset;
        if (INDEX_FIND(&sticky, k->id, d->roots))
            continue;
        require(c, k->loader, "%.100s has neither a loader nor a sticky root (MAT, VisualVM)",
                k->name);
        require(c, loaders_hold_classes || !has_static_reference(k),
                "nothing holds the statics of %.100s (VisualVM, Shark, ahat, perflib)", k->name);
    }
    index_free(&sticky);
}

const char *dump_check(dump *d, unsigned allow) {
    if (d->error[0])
        return d->error;
    checker c = {.d = d, .allow = allow};
    d->fault[0] = '\0';
    check_header(&c);
    check_records(&c);
    for (size_t i = 0; i < d->name_count; i++)
        check_name(&c, &d->names[i]);
    check_padding(&c);
    check_traces(&c);
    for (size_t i = 0; i < d->load_count; i++)
        check_load(&c, &d->loads[i]);
    for (size_t i = 0; i < d->frame_count; i++)
        check_frame(&c, &d->frames[i]);
    for (size_t i = 0; i < d->class_count; i++)
        check_class(&c, &d->classes[i]);
    check_prelude(&c);
    for (size_t i = 0; i < d->object_count; i++)
        check_object(&c, &d->objects[i]);
    for (size_t i = 0; i < d->root_count; i++)
        check_root(&c, &d->roots[i]);
    check_sticky_roots(&c);
    check_array_overlap(&c);
    if (!(allow & ALLOW_WIDE_ALIGNMENT))
        check_alignment(&c);
    return d->fault[0] ? d->fault : NULL;
}
