/* From bytes to the lists of the model. Only what cannot be framed is an error here. */
#include "dump.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* After an error the parser is at its end, so loops stop and every later read gives 0. */
typedef struct {
    dump *d;
    const uint8_t *at, *end;
    size_t offset; /* Of the current record or sub-record. */
    uint32_t heap;
} parser;

static bool failed(const parser *p) { return p->d->error[0] != '\0'; }

static void fail(parser *p, const char *why) {
    if (!failed(p))
        snprintf(p->d->error, sizeof p->d->error, "at byte %zu: %s", p->offset, why);
    p->at = p->end;
}

static size_t left(const parser *p) { return (size_t)(p->end - p->at); }

static const uint8_t *take(parser *p, uint64_t size) {
    const uint8_t *const start = p->at;
    if (size > left(p) || failed(p)) {
        fail(p, "cut off");
        return NULL;
    }
    p->at += size;
    return start;
}

static uint64_t number(parser *p, unsigned size) {
    const uint8_t *bytes = take(p, size);
    return bytes ? dump_big_endian(bytes, size) : 0;
}

static uint8_t u1(parser *p) { return (uint8_t)number(p, 1); }
static uint16_t u2(parser *p) { return (uint16_t)number(p, 2); }
static uint32_t u4(parser *p) { return (uint32_t)number(p, 4); }
static uint64_t id(parser *p) { return number(p, p->d->id_size); }

static uint8_t type_code(parser *p) {
    uint8_t type = u1(p);
    if (!dump_type_size(p->d, type))
        fail(p, "unknown type code");
    return type;
}

static uint64_t value(parser *p, uint8_t type) { return number(p, dump_type_size(p->d, type)); }

/* ---- Sub-records --------------------------------------------------------------------------- */

static void parse_fields(parser *p, dump_field **fields, size_t *count, bool with_values) {
    for (unsigned n = u2(p); n && !failed(p); n--) {
        dump_field *field = APPEND(*fields, *count);
        field->name_id = id(p);
        field->type = type_code(p);
        field->bits = with_values ? value(p, field->type) : 0;
    }
}

static void parse_class(parser *p) {
    dump_class *c = APPEND(p->d->classes, p->d->class_count);
    c->offset = p->offset;
    c->heap = p->heap;
    c->id = id(p);
    c->trace = u4(p);
    c->super = id(p);
    c->loader = id(p);
    c->signers = id(p);
    c->protection_domain = id(p);
    take(p, 2 * p->d->id_size);
    c->instance_size = u4(p);
    c->constant_count = u2(p);
    for (size_t i = 0; i < c->constant_count && !failed(p); i++) {
        u2(p);
        value(p, type_code(p));
    }
    parse_fields(p, &c->statics, &c->static_count, true);
    parse_fields(p, &c->fields, &c->field_count, false);
}

static void parse_object(parser *p, uint8_t tag) {
    dump_object *o = APPEND(p->d->objects, p->d->object_count);
    o->offset = p->offset;
    o->heap = p->heap;
    o->tag = tag;
    o->id = id(p);
    o->trace = u4(p);
    uint64_t size;
    if (tag == SUB_INSTANCE) {
        o->class_id = id(p);
        size = u4(p);
    } else {
        o->count = u4(p);
        if (tag == SUB_OBJECT_ARRAY) {
            o->class_id = id(p);
            o->type = TYPE_REF;
        } else {
            o->type = type_code(p);
            if (o->type == TYPE_REF)
                fail(p, "primitive array of references");
        }
        size = tag == SUB_ARRAY_NODATA ? 0 : (uint64_t)o->count * dump_type_size(p->d, o->type);
    }
    o->data = take(p, size);
    o->size = (size_t)size;
}

static void parse_root(parser *p, uint8_t kind) {
    dump_root root = {.offset = p->offset, .kind = kind, .id = id(p)};
    bool has_frame =
        kind == SUB_ROOT_JNI_LOCAL || kind == SUB_ROOT_JAVA_FRAME || kind == SUB_ROOT_JNI_MONITOR;
    root.has_thread = has_frame || kind == SUB_ROOT_NATIVE_STACK || kind == SUB_ROOT_THREAD_BLOCK ||
                      kind == SUB_ROOT_THREAD_OBJECT;
    if (kind == SUB_ROOT_JNI_GLOBAL)
        id(p);
    if (root.has_thread)
        root.thread = u4(p);
    if (has_frame)
        root.frame = (int32_t)u4(p);
    if (kind == SUB_ROOT_THREAD_OBJECT) {
        root.trace = u4(p);
        *APPEND(p->d->threads, p->d->thread_count) = root;
    }
    *APPEND(p->d->roots, p->d->root_count) = root;
}

static bool is_root(uint8_t tag) {
    return (tag >= SUB_ROOT_JNI_GLOBAL && tag <= SUB_ROOT_THREAD_OBJECT) ||
           (tag >= SUB_ROOT_INTERNED_STRING && tag <= SUB_ROOT_JNI_MONITOR) ||
           tag == SUB_UNREACHABLE || tag == SUB_ROOT_UNKNOWN;
}

static void parse_subrecord(parser *p) {
    p->offset = (size_t)(p->at - p->d->bytes);
    dump_record sub = {.offset = p->offset, .tag = u1(p)};
    sub.body = p->at;
    switch (sub.tag) {
    case SUB_CLASS: parse_class(p); break;
    case SUB_INSTANCE:
    case SUB_OBJECT_ARRAY:
    case SUB_PRIMITIVE_ARRAY:
    case SUB_ARRAY_NODATA: parse_object(p, sub.tag); break;
    case SUB_HEAP_INFO:
        p->heap = u4(p);
        id(p);
        break;
    default:
        if (is_root(sub.tag))
            parse_root(p, sub.tag);
        else
            fail(p, "unknown sub-record tag");
    }
    sub.size = (size_t)(p->at - sub.body);
    *APPEND(p->d->subrecords, p->d->subrecord_count) = sub;
}

/* ---- Records ------------------------------------------------------------------------------- */

static void parse_name(parser *p) {
    dump_name *name = APPEND(p->d->names, p->d->name_count);
    name->offset = p->offset;
    name->id = id(p);
    name->size = left(p);
    name->text = memcpy(allocate_array(name->size + 1, 1), p->at, name->size);
    take(p, name->size);
}

static void parse_load(parser *p) {
    dump_load *load = APPEND(p->d->loads, p->d->load_count);
    load->offset = p->offset;
    load->serial = u4(p);
    load->id = id(p);
    load->trace = u4(p);
    load->name_id = id(p);
}

static void parse_frame(parser *p) {
    dump_frame *frame = APPEND(p->d->frames, p->d->frame_count);
    frame->offset = p->offset;
    frame->id = id(p);
    frame->method_id = id(p);
    frame->signature_id = id(p);
    frame->file_id = id(p);
    frame->class_serial = u4(p);
    frame->line = (int32_t)u4(p);
}

static void parse_trace(parser *p) {
    dump_trace *trace = APPEND(p->d->traces, p->d->trace_count);
    trace->offset = p->offset;
    trace->serial = u4(p);
    trace->thread = u4(p);
    trace->frame_count = u4(p);
    trace->frame_ids = take(p, (uint64_t)trace->frame_count * p->d->id_size);
}

static void parse_body(parser *p, uint8_t tag) {
    switch (tag) {
    case TAG_STRING: parse_name(p); break;
    case TAG_LOAD_CLASS: parse_load(p); break;
    case TAG_FRAME: parse_frame(p); break;
    case TAG_TRACE: parse_trace(p); break;
    case TAG_HEAP_DUMP:
    case TAG_SEGMENT:
        p->d->segment_count++;
        while (left(p))
            parse_subrecord(p);
        break;
    default: take(p, left(p));
    }
    if (left(p))
        fail(p, "record is longer than its content");
}

static void parse_record(parser *p) {
    dump *d = p->d;
    p->offset = (size_t)(p->at - d->bytes);
    dump_record record = {.offset = p->offset, .first_subrecord = d->subrecord_count};
    record.tag = u1(p);
    record.time_us = u4(p);
    record.size = u4(p);
    record.body = take(p, record.size);
    if (!record.body)
        return;
    p->end = p->at;
    p->at = record.body;
    parse_body(p, record.tag);
    p->end = d->bytes + d->size;
    record.subrecord_count = d->subrecord_count - record.first_subrecord;
    *APPEND(d->records, d->record_count) = record;
}

static void parse_header(parser *p) {
    const uint8_t *magic = take(p, 19);
    if (magic && memcmp(magic, "JAVA PROFILE 1.0.", 17) == 0 && magic[18] == 0)
        p->d->version = magic[17] - (unsigned)'0';
    if (p->d->version < 1 || p->d->version > 3)
        fail(p, "not an HPROF header");
    p->d->id_size = u4(p);
    if (p->d->id_size != 4 && p->d->id_size != 8)
        fail(p, "id size is neither 4 nor 8");
    p->d->time_ms = number(p, 8);
}

/* ---- Whole dumps --------------------------------------------------------------------------- */

dump *dump_parse(const void *bytes, size_t size) {
    dump *d = allocate_array(1, sizeof *d);
    d->bytes = bytes;
    d->size = size;
    if (!size) {
        snprintf(d->error, sizeof d->error, "the dump is empty");
        return d;
    }
    parser p = {.d = d, .at = d->bytes, .end = d->bytes + size};
    parse_header(&p);
    while (left(&p) && !failed(&p))
        parse_record(&p);
    if (!failed(&p))
        dump_link(d);
    return d;
}

dump *dump_parse_file(const char *path) {
    size_t size;
    void *bytes = read_whole_file(path, &size);
    int error = errno;
    dump *d = dump_parse(bytes, size);
    d->owned = bytes;
    if (!bytes)
        snprintf(d->error, sizeof d->error, "cannot read %s: %s", path, strerror(error));
    return d;
}

void dump_free(dump *d) {
    for (size_t i = 0; i < d->name_count; i++)
        free(d->names[i].text);
    for (size_t i = 0; i < d->load_count; i++)
        free(d->loads[i].source_name);
    for (size_t i = 0; i < d->class_count; i++) {
        free(d->classes[i].statics);
        free(d->classes[i].fields);
    }
    index_map *maps[] = {&d->index.names,       &d->index.loads,   &d->index.load_serials,
                         &d->index.frames,      &d->index.traces,  &d->index.classes,
                         &d->index.class_names, &d->index.objects, &d->index.threads,
                         &d->index.texts};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        index_free(maps[i]);
    void *blocks[] = {d->records, d->subrecords, d->names, d->loads,   d->frames, d->traces,
                      d->classes, d->objects,    d->roots, d->threads, d->owned,  d};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
}
