/* One call of the library from the fuzzer's bytes. */
#include "fuzz.h"

enum { STRUCT_SIZE = 64 };

/* ---- Declarations -------------------------------------------------------------------------- */

static const hprof_field *take_fields(session *s, size_t count) {
    hprof_field *fields = allocate_list(&s->in, count, sizeof *fields);
    for (hprof_field *f = fields; f < fields + count; f++) {
        f->name = take_name(s);
        f->type = take_type(s);
        f->size = take_rarely(s) ? take_below(s, 9) : size_of_type(f->type);
        f->offset = take_byte(&s->in);
        f->offset = f->offset == 0xFF ? SIZE_MAX : f->offset % (STRUCT_SIZE - f->size + 1);
    }
    return take_rarely(s) ? NULL : fields;
}

static void call_class(session *s) {
    hprof_class_info info = {.name = take_name(s)};
    const uint8_t parts = take_byte(&s->in);
    info.id = parts & 1 ? take_own_id(s) : 0;
    info.super = parts & 2 ? take_id(s) : 0;
    info.loader = parts & 4 ? take_id(s) : 0;
    info.signers = info.protection_domain = parts & 8 ? take_id(s) : 0;
    info.instance_size = parts & 16 ? (uint32_t)take_bits(&s->in, 4) : 0;
    if (parts & 32) {
        info.field_count = take_list_count(s);
        info.fields = take_fields(s, info.field_count);
    }
    if (parts & 64) {
        info.static_count = take_list_count(s);
        info.statics = take_values(s, info.static_count);
    }
    s->walker.last_class = info;
    s->walker.last_class.id = hprof_class(s->w, parts == 0xFF ? NULL : &info);
    remember_id(s, s->walker.last_class.id);
    index_add(&s->class_ids, s->walker.last_class.id, 0);
}

static void call_thread(session *s) {
    hprof_thread_info info = {.name = take_name(s)};
    info.object = take_id(s);
    s->has_thread_object |= info.object != 0;
    info.frame_count = take_list_count(s);
    info.frames = take_frames(s, info.frame_count);
    hprof_thread(s->w, take_rarely(s) ? NULL : &info);
}

static void call_trace(session *s) {
    const hprof_serial thread = take_below(s, 6);
    const size_t count = take_list_count(s);
    const hprof_serial trace = hprof_trace(s->w, thread, take_frames(s, count), count);
    hprof_set_trace(s->w, take_below(s, 2) ? take_below(s, 8) : trace);
}

/* A second pass may find a class that it has not declared again. */
static void call_find_class(session *s) {
    const hprof_id id = hprof_find_class(s->w, take_name(s));
    assert(!id || hprof_has_class(s->w, id) || s->pass_count == 2 || !hprof_ok(s->w));
    remember_id(s, id);
}

/* ---- Objects ------------------------------------------------------------------------------- */

/* An instance whose values the caller gives may be a String. */
static hprof_id take_instance_id(session *s) {
    s->allow |= ALLOW_ANY_STRING_COUNT;
    return take_object_id(s);
}

static void call_instance(session *s) {
    const hprof_id id = take_instance_id(s), class_id = take_id(s), held = take_id(s);
    uint8_t *object = allocate_block(&s->in, STRUCT_SIZE);
    memcpy(object + take_below(s, STRUCT_SIZE - sizeof held + 1), &held, sizeof held);
    remember_id(s, hprof_instance(s->w, id, class_id, take_rarely(s) ? NULL : object));
}

static void call_object(session *s) {
    const hprof_id id = take_instance_id(s);
    const char *name = take_name(s);
    const size_t count = take_list_count(s);
    remember_id(s, hprof_object(s->w, id, name, take_values(s, count), count));
}

static void call_array(session *s) {
    const size_t method = take_below(s, 5), count = take_count(s);
    const hprof_id id = take_object_id(s), class_id = method >= 2 ? take_id(s) : 0;
    const hprof_type type = method == 4 ? HPROF_REF : take_type(s);
    const void *elements = method % 2 ? NULL : take_elements(s, type, count);
    if (method % 2)
        s->element_type = type;
    switch (method) {
    case 0: remember_id(s, hprof_array(s->w, id, type, elements, count)); break;
    case 1: remember_id(s, hprof_begin_array(s->w, id, type, count)); break;
    case 2: remember_id(s, hprof_ref_array(s->w, id, class_id, type, elements, count)); break;
    case 3: remember_id(s, hprof_begin_ref_array(s->w, id, class_id, type, count)); break;
    default: remember_id(s, hprof_block(s->w, id, class_id, take_size(s), elements, count));
    }
}

static void call_begin_instance(session *s) {
    const hprof_id id = take_instance_id(s);
    remember_id(s, hprof_begin_instance(s->w, id, take_id(s)));
}

static void call_add(session *s) { hprof_add(s->w, take_value_of(s, take_type(s))); }

static void call_add_elements(session *s) {
    const size_t count = take_count(s);
    /* The innermost open scope may be a node, whose elements are as wide as any. */
    const hprof_type type = s->has_begun_node ? HPROF_REF : s->element_type;
    hprof_add_elements(s->w, take_elements(s, type, count), count);
}

/* These two make several calls that fit together, which chance seldom does. */
static void write_instance_incrementally(session *s) {
    const hprof_class_info *c = &s->walker.last_class;
    remember_id(s, hprof_begin_instance(s->w, take_instance_id(s), c->id));
    for (size_t i = 0; c->fields && i < c->field_count; i++)
        hprof_add(s->w, take_value_of(s, c->fields[i].type));
    hprof_end(s->w);
}

static void write_array_incrementally(session *s) {
    const hprof_id id = take_object_id(s);
    const hprof_type type = s->element_type = take_type(s);
    const size_t before = take_count(s), after = take_count(s), count = before + 1 + after;
    remember_id(s, is_reference_type(type) ? hprof_begin_ref_array(s->w, id, 0, type, count)
                                           : hprof_begin_array(s->w, id, type, count));
    hprof_add_elements(s->w, take_elements(s, type, before), before);
    hprof_add(s->w, take_value_of(s, type));
    host_expect_unlocked();
    hprof_add_elements(s->w, take_elements(s, type, after), after);
    hprof_end(s->w);
}

static void call_root(session *s) {
    const hprof_id id = take_id(s);
    const hprof_root_kind kind = (hprof_root_kind)take_byte(&s->in);
    const hprof_serial thread = take_below(s, 6);
    if (kind)
        hprof_root_as(s->w, id, kind, thread, (int32_t)take_below(s, 8) - 2);
    else
        hprof_root(s->w, id);
}

/* ---- The rest ------------------------------------------------------------------------------ */

static void call_raw(session *s) {
    const size_t choice = take_below(s, 13), count = take_count(s);
    const uint8_t byte = take_byte(&s->in);
    hprof_writer *w = s->w;
    s->has_raw_records = true;
    switch (choice) {
    case 0: hprof_begin_record(w, byte, 0); break;
    case 1: hprof_begin_subrecord(w, byte); break;
    case 2: hprof_put_u1(w, byte); break;
    case 3: hprof_put_u2(w, byte); break;
    case 4: hprof_put_u4(w, byte); break;
    case 5: hprof_put_u8(w, byte); break;
    case 6: hprof_put_id(w, take_id(s)); break;
    case 7: hprof_put_u1_list(w, take_elements(s, HPROF_INT8, count), count); break;
    case 8: hprof_put_u2_list(w, take_elements(s, HPROF_INT16, count), count); break;
    case 9: hprof_put_u4_list(w, take_elements(s, HPROF_INT32, count), count); break;
    case 10: hprof_put_u8_list(w, take_elements(s, HPROF_INT64, count), count); break;
    case 11: hprof_put_id_list(w, take_elements(s, HPROF_REF, count), count); break;
    default: hprof_patch_u4(w, hprof_offset(w) - count, byte);
    }
}

/* An instance of the last class or an array, as a sub-record that the strict reader can still be
 * asked about. Only its length may be wrong, which the writer must reject. */
static void write_raw_object(session *s) {
    hprof_writer *w = s->w;
    const hprof_class_info *c = &s->walker.last_class;
    const uint8_t tag = (uint8_t)(HPROF_TAG_INSTANCE_DUMP + take_below(s, 3));
    const hprof_id id = 0x10000 + 8 * s->walker.raw_object_count++;
    const hprof_id array_class = hprof_find_class(w, "java.lang.Object[]");
    const hprof_serial trace = hprof_trace(w, 0, NULL, 0);
    const size_t count = take_list_count(s);
    if (tag == HPROF_TAG_INSTANCE_DUMP && !(c->field_count && hprof_has_class(w, c->id)))
        return;
    s->allow |= ALLOW_ANY_STRING_COUNT;
    hprof_begin_subrecord(w, tag);
    hprof_put_id(w, id);
    hprof_put_u4(w, trace);
    if (tag == HPROF_TAG_INSTANCE_DUMP) {
        hprof_put_id(w, c->id);
        hprof_put_u4(w, (uint32_t)(4 * count));
        hprof_put_u4_list(w, NULL, count);
    } else if (tag == HPROF_TAG_OBJECT_ARRAY_DUMP) {
        s->allow |= s->follows ? 0 : ALLOW_DANGLING_REFS; /* `check` learns only the id. */
        hprof_put_u4(w, (uint32_t)count + take_rarely(s));
        hprof_put_id(w, array_class);
        hprof_put_id_list(w, take_elements(s, HPROF_REF, count), count);
    } else {
        hprof_put_u4(w, (uint32_t)count);
        hprof_put_u1(w, (uint8_t)take_type(s));
        hprof_put_u4_list(w, take_elements(s, HPROF_INT32, count), count);
    }
    hprof_end(w);
    remember_id(s, id);
}

/* The writer cannot tell the caller's use of this id from an id of the caller's own. */
static void call_new_id(session *s) {
    remember_id(s, hprof_new_id(s->w));
    s->allow |= s->checks ? 0 : ALLOW_REPEATED_IDS;
}

static void call_simple(session *s) {
    static const hprof_heap heaps[] = {HPROF_HEAP_DEFAULT, HPROF_HEAP_APP, HPROF_HEAP_IMAGE,
                                       HPROF_HEAP_ZYGOTE, (hprof_heap)1};
    switch (take_below(s, 8)) {
    case 0: hprof_flush(s->w); break;
    case 1: hprof_set_heap(s->w, TAKE_ONE_OF(&s->in, heaps)); break;
    case 2: call_new_id(s); break;
    case 3: hprof_name(s->w, take_name(s)); break;
    case 4: assert(hprof_size(s->w) || !hprof_ok(s->w)); break;
    case 5: assert(!hprof_expected_size(s->w) || s->pass_count == 2); break;
    case 6: start_pass(s); break;
    default: hprof_abort(s->w);
    }
}

static void call_begin_heap(session *s) {
    s->has_begun_heap = true;
    hprof_begin_heap(s->w);
}

static void call_end(session *s) { hprof_end(s->w); }

void make_any_call(session *s) {
    /* clang-format off */
    static void (*const calls[])(session *) = {
        call_string, call_class, call_thread, call_trace, call_find_class, call_instance, call_object,
        call_array, call_array, call_begin_instance, call_add, call_add_elements, call_end,
        write_instance_incrementally, write_array_incrementally, call_root, call_simple, call_begin_heap,
        call_raw, call_text, call_begin_node, call_add_named, write_whole_node,
        write_many_shapes, call_next, follow_to_the_end, call_add_entry, call_add_size,
        call_has_object, write_common_shape, write_raw_object, write_many_references};
    /* clang-format on */
    TAKE_ONE_OF(&s->in, calls)(s);
}

void make_usual_first_calls(session *s, size_t steps) {
    static const hprof_field fields[] = {
        {"value", HPROF_REF, 0, 8}, {"count", HPROF_INT32, 8, 4}, {"name", HPROF_REF32, 12, 4}};
    if (steps >= 1) {
        s->walker.last_class = (hprof_class_info){.name = "A", .fields = fields, .field_count = 3};
        remember_id(s, s->walker.last_class.id = hprof_class(s->w, &s->walker.last_class));
        hprof_thread(s->w, &(hprof_thread_info){.name = "main"});
    }
    if (steps >= 2)
        call_begin_heap(s);
    if (steps >= 3)
        s->w = s->writers[1] = hprof_worker(s->w);
}
