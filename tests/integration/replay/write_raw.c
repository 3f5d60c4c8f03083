/* Writes a dump again through the record buffer, value by value, to give the very same bytes. */
#include "replay.h"

typedef struct {
    hprof_writer *w;
    const runtime *r;
    const uint8_t *at, *end; /* What is left of the body in hand. */
    size_t next_object;
} copier;

/* A layout has a digit for a number of that many bytes, and `i` for an id. Where a record goes on
 * past its layout, the rest is copied as bytes. */
static const char *const record_layouts[256] = {
    [TAG_STRING] = "i",
    [TAG_LOAD_CLASS] = "4i4i",
    [TAG_UNLOAD_CLASS] = "4",
    [TAG_FRAME] = "iiii44",
    [TAG_TRACE] = "44",
    [TAG_ALLOC_SITES] = "2444884",
    [TAG_HEAP_SUMMARY] = "4488",
    [TAG_START_THREAD] = "4i4iii",
    [TAG_END_THREAD] = "4",
    [TAG_CPU_SAMPLES] = "44",
    [TAG_CONTROL_SETTINGS] = "42",
};

/* Returns the number; or 0, and copies nothing, where a record is shorter than its layout. */
static uint64_t copy_value(copier *c, char code) {
    unsigned size = code == 'i' ? c->r->original->id_size : (unsigned)(code - '0');
    if (size > (size_t)(c->end - c->at))
        return 0;
    uint64_t value = dump_big_endian(c->at, size);
    c->at += size;
    switch (code) {
    case 'i': hprof_put_id(c->w, value); break;
    case '1': hprof_put_u1(c->w, (uint8_t)value); break;
    case '2': hprof_put_u2(c->w, (uint16_t)value); break;
    case '4': hprof_put_u4(c->w, (uint32_t)value); break;
    default: hprof_put_u8(c->w, value);
    }
    return value;
}

static void copy(copier *c, const char *layout) {
    for (; layout && *layout; layout++)
        copy_value(c, *layout);
}

static void copy_rest(copier *c) { hprof_put_u1_list(c->w, c->at, (size_t)(c->end - c->at)); }

static void copy_typed_value(copier *c) {
    unsigned type = (unsigned)copy_value(c, '1');
    copy_value(c, type == TYPE_REF ? 'i' : (char)('0' + dump_type_size(c->r->original, type)));
}

/* Leaves the u4 that comes next as 0, and returns its offset for hprof_patch_u4. */
static size_t defer_count(copier *c) {
    size_t offset = hprof_offset(c->w);
    hprof_put_u4(c->w, 0);
    c->at += 4;
    return offset;
}

static void copy_class(copier *c) {
    copy(c, "i4iiiiii4");
    for (uint64_t constants = copy_value(c, '2'); constants; constants--) {
        copy(c, "2");
        copy_typed_value(c);
    }
    for (uint64_t statics = copy_value(c, '2'); statics; statics--) {
        copy(c, "i");
        copy_typed_value(c);
    }
    for (uint64_t fields = copy_value(c, '2'); fields; fields--)
        copy(c, "i1");
}

static void copy_instance(copier *c) {
    copy(c, "i4i");
    size_t count_at = defer_count(c);
    copy_rest(c);
    hprof_patch_u4(c->w, count_at, (uint32_t)(hprof_offset(c->w) - count_at - 4));
}

static void copy_array(copier *c, const dump_object *array, const void *elements) {
    copy(c, array->type == TYPE_REF ? "i44i" : "i441");
    if (array->tag == SUB_ARRAY_NODATA)
        return;
    switch (array->type == TYPE_REF ? 0 : dump_type_size(c->r->original, array->type)) {
    case 1: hprof_put_u1_list(c->w, elements, array->count); break;
    case 2: hprof_put_u2_list(c->w, elements, array->count); break;
    case 4: hprof_put_u4_list(c->w, elements, array->count); break;
    case 8: hprof_put_u8_list(c->w, elements, array->count); break;
    default: hprof_put_id_list(c->w, elements, array->count);
    }
}

static void take_up(copier *c, const dump_record *record) {
    c->at = record->body;
    c->end = record->body + record->size;
}

static void copy_subrecord(copier *c, const dump_record *sub) {
    take_up(c, sub);
    hprof_put_u1(c->w, sub->tag);
    switch (sub->tag) {
    case SUB_CLASS: copy_class(c); break;
    case SUB_INSTANCE:
        copy_instance(c);
        c->next_object++;
        break;
    case SUB_OBJECT_ARRAY:
    case SUB_PRIMITIVE_ARRAY:
    case SUB_ARRAY_NODATA:
        copy_array(c, &c->r->original->objects[c->next_object], c->r->objects[c->next_object]);
        c->next_object++;
        break;
    case SUB_HEAP_INFO: copy(c, "4i"); break;
    case SUB_ROOT_JNI_GLOBAL: copy(c, "ii"); break;
    default: copy(c, "i44"); /* The other roots have this, or the start of it. */
    }
}

static void copy_frame_ids(copier *c) {
    size_t count_at = defer_count(c);
    uint32_t count = 0;
    for (; c->at < c->end; count++)
        copy(c, "i");
    hprof_patch_u4(c->w, count_at, count);
}

static void copy_record(copier *c, const dump_record *record) {
    take_up(c, record);
    hprof_begin_record(c->w, record->tag, record->time_us);
    copy(c, record_layouts[record->tag]);
    if (record->tag == TAG_TRACE)
        copy_frame_ids(c);
    else if (!record->subrecord_count)
        copy_rest(c);
    for (size_t i = 0; i < record->subrecord_count; i++)
        copy_subrecord(c, &c->r->original->subrecords[record->first_subrecord + i]);
    hprof_end(c->w);
}

hprof_result write_raw(const runtime *r) {
    hprof_options options = r->options;
    options.raw = true;
    copier c = {.w = hprof_open_memory(&options), .r = r};
    for (size_t i = 0; i < r->original->record_count; i++)
        copy_record(&c, &r->original->records[i]);
    return hprof_close(c.w);
}
