/* A small heap, and shorthands, for tests whose subject is something else. */
#ifndef TESTS_SAMPLES_H
#define TESTS_SAMPLES_H

#include "fixtures.h"
#include "values.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

/* ---- Shorthands ---------------------------------------------------------------------------- */

/* DECLARE(w, .name = "vm.Point", FIELDS(FIELD("x", HPROF_INT32)), STATICS({"n", hprof_int8(1)})) */
#define DECLARE(w, ...) hprof_class(w, &(hprof_class_info){__VA_ARGS__})
#define FIELDS(...)                               \
    .fields = (const hprof_field[]){__VA_ARGS__}, \
    .field_count = sizeof((const hprof_field[]){__VA_ARGS__}) / sizeof(hprof_field)
#define STATICS(...)                                     \
    .statics = (const hprof_named_value[]){__VA_ARGS__}, \
    .static_count = sizeof((const hprof_named_value[]){__VA_ARGS__}) / sizeof(hprof_named_value)
/* clang-format off */
#define FIELD(name, type) {name, type, 0, 0}
/* clang-format on */

#define THREAD(w, ...) hprof_thread(w, &(hprof_thread_info){__VA_ARGS__})

/* assert_rejected, and the id of the object or class at fault. */
#define assert_rejected_with_id(w, offending_id, ...) \
    assert_int_equal(assert_rejected(w, __VA_ARGS__).id, offending_id)

/* Evaluates `calls` with `w` as a writer to memory that has had with_list, and expects the rest as
 * assert_rejected_by does: REJECTS(hprof_end(w), "hprof_end", 0, "nothing is open"); */
#define REJECTS(calls, ...)                                                   \
    do {                                                                      \
        hprof_writer *w = with_list(open_memory(state), SHORT_LIST, SPOOLED); \
        calls;                                                                \
        assert_rejected_by(w, __VA_ARGS__);                                   \
    } while (0)

/* What can be open until hprof_end. */
typedef enum { OPEN_INSTANCE, OPEN_ARRAY, OPEN_SUBRECORD, OPEN_RECORD, OPEN_KIND_COUNT } open_kind;

enum { OPEN_OBJECT_ID = 0x9000 };

/* Begins one, and adds all its values. The writer must have had with_node_class. */
hprof_writer *with_open_scope(hprof_writer *w, open_kind kind);

hprof_id write_text(hprof_writer *w, const char *utf8);

/* The body of an open PRIMITIVE_ARRAY_DUMP sub-record: `count` bytes that are zero. */
void put_byte_array_body(hprof_writer *w, hprof_id id, uint32_t count);

/* A whole raw INSTANCE_DUMP sub-record with no field values. */
void put_empty_instance(hprof_writer *w, hprof_id id, hprof_id class_id);

/* A whole raw OBJECT_ARRAY_DUMP sub-record, of the class java.lang.Object[] or of `class_id`. */
void put_ref_array(hprof_writer *w, hprof_id id, const hprof_id *elements, uint32_t count);
void put_ref_array_of_class(hprof_writer *w, hprof_id id, hprof_id class_id,
                            const hprof_id *elements, uint32_t count);

/* Declares `count` empty classes, each of which adds about 250 bytes to the metadata. */
void declare_numbered_classes(hprof_writer *w, size_t count);

/* `count` fields named f0, f1 and so on, laid out as an array of int64_t. Free the result. */
hprof_field *numbered_fields(size_t count);

/* ---- A rooted list ------------------------------------------------------------------------- */

typedef struct {
    hprof_id next;
    int32_t weight;
} node;

enum {
    NODE_CLASS = 0x108,
    SHORT_LIST = 10,
    LONG_LIST = 100000 /* Over two buffers in every layout. */
};

static inline hprof_id node_id(size_t index) { return 0x10000 + 16 * (hprof_id)index; }

/* Declares vm.Node as NODE_CLASS, and returns the writer. */
hprof_writer *with_node_class(hprof_writer *w);

/* Each node's weight is its index. */
void write_list(hprof_writer *w, size_t length);
void assert_has_list(const dump *d, size_t length);

typedef enum { SPOOLED, STREAMED } heap_mode;

/* Declares the class, begins the heap if STREAMED, writes the list, and returns the writer. */
hprof_writer *with_list(hprof_writer *w, size_t length, heap_mode mode);

/* Expects the bytes that with_list gives in memory, in the standard_8 layout. */
void assert_list_bytes(const void *bytes, size_t size, size_t length, heap_mode mode);
void assert_list_file(const char *path, size_t length, heap_mode mode);

#endif
