/* Writes a Sample through each call. An instance or a node has two references and two numbers, an
 * array has the two references or all four numbers, and a string has 16 characters. */
#include "calls.h"

hprof_id declare_sample(hprof_writer *w) {
    static const hprof_field fields[] = {
        {"next", HPROF_REF, offsetof(Sample, refs[0]), sizeof(hprof_id)},
        {"other", HPROF_REF, offsetof(Sample, refs[1]), sizeof(hprof_id)},
        {"key", HPROF_INT32, offsetof(Sample, numbers[0]), sizeof(int32_t)},
        {"weight", HPROF_INT32, offsetof(Sample, numbers[1]), sizeof(int32_t)},
    };
    return hprof_class(w, &(hprof_class_info){
                              .name = "Sample", .fields = fields, .field_count = COUNT_OF(fields)});
}

static void write_instance(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_instance(d->w, id, d->class_id, s);
}

static void write_object(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_object(d->w, id, "Sample",
                 HPROF_VALUES({"next", hprof_ref(s->refs[0])}, {"other", hprof_ref(s->refs[1])},
                              {"key", hprof_int32(s->numbers[0])},
                              {"weight", hprof_int32(s->numbers[1])}));
}

static void write_open_instance(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_begin_instance(d->w, id, d->class_id);
    hprof_add(d->w, hprof_ref(s->refs[0]));
    hprof_add(d->w, hprof_ref(s->refs[1]));
    hprof_add(d->w, hprof_int32(s->numbers[0]));
    hprof_add(d->w, hprof_int32(s->numbers[1]));
    hprof_end(d->w);
}

static void write_array(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_array(d->w, id, HPROF_INT32, s->numbers, COUNT_OF(s->numbers));
}

static void write_ref_array(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_ref_array(d->w, id, 0, HPROF_REF, s->refs, COUNT_OF(s->refs));
}

static void write_block(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_block(d->w, id, 0, 56, s->refs, COUNT_OF(s->refs));
}

static void write_open_array(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_begin_array(d->w, id, HPROF_INT32, COUNT_OF(s->numbers));
    for (size_t i = 0; i < COUNT_OF(s->numbers); i++)
        hprof_add(d->w, hprof_int32(s->numbers[i]));
    hprof_end(d->w);
}

static void write_open_ref_array(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_begin_ref_array(d->w, id, 0, HPROF_REF, COUNT_OF(s->refs));
    hprof_add_elements(d->w, s->refs, COUNT_OF(s->refs));
    hprof_end(d->w);
}

static void write_string(const sample_dump *d, hprof_id id, const Sample *) {
    hprof_string(d->w, id, "sixteen letters.", 16);
}

static void write_text(const sample_dump *d, hprof_id id, const Sample *) {
    hprof_text(d->w, id, HPROF_LATIN1, "sixteen letters.", 16, 64);
}

static void write_node(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_begin_node(d->w, id, "Node", sizeof *s);
    hprof_add_named(d->w, "next", hprof_ref(s->refs[0]));
    hprof_add_named(d->w, "other", hprof_ref(s->refs[1]));
    hprof_add_named(d->w, "key", hprof_int32(s->numbers[0]));
    hprof_add_named(d->w, "weight", hprof_int32(s->numbers[1]));
    hprof_end(d->w);
}

/* `check` rejects a root that is never written, so each root comes with an array. */
static void write_rooted_array(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_root(d->w, hprof_array(d->w, id, HPROF_INT32, s->numbers, COUNT_OF(s->numbers)));
}

/* Serial 1 is the empty trace. */
static void write_subrecord(const sample_dump *d, hprof_id id, const Sample *s) {
    hprof_begin_subrecord(d->w, HPROF_TAG_INSTANCE_DUMP);
    hprof_put_id(d->w, id);
    hprof_put_u4(d->w, 1);
    hprof_put_id(d->w, d->class_id);
    hprof_put_u4(d->w, 2 * d->id_size + 8);
    hprof_put_id(d->w, s->refs[0]);
    hprof_put_id(d->w, s->refs[1]);
    hprof_put_u4(d->w, (uint32_t)s->numbers[0]);
    hprof_put_u4(d->w, (uint32_t)s->numbers[1]);
    hprof_end(d->w);
}

const writing_call CALLS[CALL_COUNT] = {
    {.name = "instance", .write = write_instance},
    {.name = "object", .write = write_object},
    {.name = "begin_instance", .write = write_open_instance},
    {.name = "array", .write = write_array},
    {.name = "ref_array", .write = write_ref_array},
    {.name = "block", .write = write_block},
    {.name = "begin_array, add", .write = write_open_array},
    {.name = "begin_ref_array", .write = write_open_ref_array},
    {.name = "string", .write = write_string},
    {.name = "text", .write = write_text},
    {.name = "node (to a path)", .write = write_node, .is_node = true},
    {.name = "array and root", .write = write_rooted_array},
    {.name = "raw sub-record", .write = write_subrecord, .needs_real_id = true},
};
