/* An HPROF reader for tests. It shares no code and no constants with the library, so that the two
 * cannot share a mistake. Every step is linear in the size of the dump, and none recurses.
 *
 *     dump *d = dump_parse(bytes, size);           takes any well-framed dump, however untidy
 *     const char *fault = dump_check(d, 0);        holds it to what real readers demand
 *     dump_free(d);
 *
 * Arrays are in file order. An `offset` is that of a record's or sub-record's tag in the file. */
#ifndef TESTS_DUMP_H
#define TESTS_DUMP_H

#include "support/containers.h"

enum {
    TAG_STRING = 0x01,
    TAG_LOAD_CLASS = 0x02,
    TAG_UNLOAD_CLASS = 0x03,
    TAG_FRAME = 0x04,
    TAG_TRACE = 0x05,
    TAG_ALLOC_SITES = 0x06,
    TAG_HEAP_SUMMARY = 0x07,
    TAG_START_THREAD = 0x0A,
    TAG_END_THREAD = 0x0B,
    TAG_HEAP_DUMP = 0x0C,
    TAG_CPU_SAMPLES = 0x0D,
    TAG_CONTROL_SETTINGS = 0x0E,
    TAG_SEGMENT = 0x1C,
    TAG_END = 0x2C
};

enum {
    SUB_ROOT_JNI_GLOBAL = 0x01,
    SUB_ROOT_JNI_LOCAL = 0x02,
    SUB_ROOT_JAVA_FRAME = 0x03,
    SUB_ROOT_NATIVE_STACK = 0x04,
    SUB_ROOT_STICKY_CLASS = 0x05,
    SUB_ROOT_THREAD_BLOCK = 0x06,
    SUB_ROOT_MONITOR_USED = 0x07,
    SUB_ROOT_THREAD_OBJECT = 0x08,
    SUB_CLASS = 0x20,
    SUB_INSTANCE = 0x21,
    SUB_OBJECT_ARRAY = 0x22,
    SUB_PRIMITIVE_ARRAY = 0x23,
    SUB_ROOT_INTERNED_STRING = 0x89,
    SUB_ROOT_FINALIZING = 0x8A,
    SUB_ROOT_DEBUGGER = 0x8B,
    SUB_ROOT_REFERENCE_CLEANUP = 0x8C,
    SUB_ROOT_VM_INTERNAL = 0x8D,
    SUB_ROOT_JNI_MONITOR = 0x8E,
    SUB_UNREACHABLE = 0x90,
    SUB_ARRAY_NODATA = 0xC3,
    SUB_HEAP_INFO = 0xFE,
    SUB_ROOT_UNKNOWN = 0xFF
};

enum {
    TYPE_REF = 2,
    TYPE_BOOLEAN = 4,
    TYPE_CHAR = 5,
    TYPE_FLOAT = 6,
    TYPE_DOUBLE = 7,
    TYPE_BYTE = 8,
    TYPE_SHORT = 9,
    TYPE_INT = 10,
    TYPE_LONG = 11
};

/* ---- The model ----------------------------------------------------------------------------- */

/* A record, or a sub-record of a heap record. */
typedef struct {
    size_t offset;
    const uint8_t *body;
    size_t size;
    size_t first_subrecord, subrecord_count; /* In dump.subrecords. */
    uint32_t time_us;
    uint8_t tag;
} dump_record;

typedef struct {
    size_t offset;
    uint64_t id;
    char *text; /* With a NUL added. */
    size_t size;
} dump_name;

/* A LOAD_CLASS record. Here and below, a name whose STRING record is missing reads as "". */
typedef struct {
    size_t offset;
    uint64_t id, name_id;
    uint32_t serial, trace;
    const char *name;  /* As written: "[Ljava/lang/Object;" */
    char *source_name; /* As readers show it: "java.lang.Object[]" */
} dump_load;

/* A field or a static. */
typedef struct {
    uint64_t name_id;
    const char *name;
    uint64_t bits; /* The value, zero-extended; 0 in a class's list of fields. */
    uint8_t type;
} dump_field;

/* A CLASS_DUMP. */
typedef struct dump_class {
    size_t offset;
    uint64_t id, super, loader, signers, protection_domain;
    uint32_t trace, instance_size, heap;
    const char *name, *source_name;
    dump_field *statics, *fields;
    size_t constant_count, static_count, field_count;

    const struct dump_class *parent;        /* NULL where `super` is 0, missing or in a cycle. */
    const struct dump_class *inherits_from; /* The nearest ancestor that has fields. */
    uint64_t field_bytes;                   /* Of its own and its inherited fields. */
} dump_class;

/* An instance or an array. */
typedef struct {
    size_t offset;
    uint64_t id, class_id; /* A primitive array has class_id 0. */
    const uint8_t *data;   /* The values as they are in the file, big-endian. */
    size_t size;           /* Of the data. */
    uint32_t count;        /* An array's length. */
    uint32_t trace, heap;
    uint8_t tag;
    uint8_t type; /* Of an array's elements. */
} dump_object;

typedef struct {
    size_t offset;
    uint64_t id, method_id, signature_id, file_id;
    const char *method, *signature, *file, *class_name; /* The class by its source name. */
    uint32_t class_serial;
    int32_t line;
} dump_frame;

typedef struct {
    size_t offset;
    uint32_t serial, thread, frame_count;
    const uint8_t *frame_ids; /* See dump_trace_frame. */
} dump_trace;

/* Members that the kind does not have are 0. */
typedef struct {
    size_t offset;
    uint64_t id;
    uint32_t thread, trace;
    int32_t frame;
    uint8_t kind;
    bool has_thread;
} dump_root;

typedef struct {
    char error[320]; /* Why parsing failed, or "". The model is then not to be used. */
    const uint8_t *bytes;
    size_t size;
    void *owned; /* dump_free frees this: set it to hand over the bytes. */

    unsigned version; /* The last digit of 1.0.x. */
    unsigned id_size;
    uint64_t time_ms;

    dump_record *records, *subrecords;
    dump_name *names;
    dump_load *loads;
    dump_frame *frames;
    dump_trace *traces;
    dump_class *classes;
    dump_object *objects;
    dump_root *roots;   /* Those of threads too. */
    dump_root *threads; /* The ROOT_THREAD_OBJECTs alone. */
    size_t record_count, subrecord_count, segment_count, name_count, load_count, frame_count,
        trace_count, class_count, object_count, root_count, thread_count;

    /* With 8-byte ids, the first reference array whose id lies inside the one before it; or NULL.
     * MAT takes such an array as proof that all references are compressed to 4 bytes. */
    const dump_object *overlapping_array;

    /* For the look-ups and dump_check. */
    struct {
        index_map names, texts, loads, load_serials, frames, traces, classes, class_names, objects,
            threads;
    } index;
    char fault[320];
} dump;

/* ---- Parsing ------------------------------------------------------------------------------- */

/* Never NULL: see `error`. The model points into the bytes, so they must outlive it. */
dump *dump_parse(const void *bytes, size_t size);
dump *dump_parse_file(const char *path);
void dump_free(dump *d);

/* ---- The strict rules ---------------------------------------------------------------------- */

enum {
    ALLOW_REPEATED_IDS = 1,      /* The library rejects these two only with `check`. */
    ALLOW_DANGLING_REFS = 2,     /* Roots too. */
    ALLOW_WIDE_ALIGNMENT = 4,    /* Only when the caller chose every id, the built-ins' too. */
    ALLOW_ANY_STRING_COUNT = 8,  /* Only when the caller filled in the fields of a String. */
    ALLOW_ANY_THREAD_OBJECT = 16 /* Only when a thread's object follows hprof_begin_heap. */
};

/* NULL if MAT (after hprof-conv, for 1.0.3), Shark, VisualVM, ahat, perflib and the JDK's parser
 * would all read the dump rightly. Otherwise the parse error or the first broken rule, valid until
 * dump_free. */
const char *dump_check(dump *d, unsigned allow);

/* ---- Look-ups: the first match in the file, or NULL ---------------------------------------- */

const dump_name *dump_find_name(const dump *d, uint64_t id);
const dump_name *dump_find_text(const dump *d, const char *text); /* Compared up to a NUL. */
const dump_load *dump_find_load(const dump *d, uint64_t class_id);
const dump_load *dump_find_load_serial(const dump *d, uint32_t serial);
const dump_frame *dump_find_frame(const dump *d, uint64_t id);
const dump_trace *dump_find_trace(const dump *d, uint32_t serial);
const dump_root *dump_find_thread(const dump *d, uint32_t serial);
const dump_object *dump_find_object(const dump *d, uint64_t id);
const dump_class *dump_find_class(const dump *d, uint64_t id);
const dump_class *dump_find_class_named(const dump *d, const char *name);  /* Either spelling. */
const dump_class *dump_class_of(const dump *d, const dump_object *object); /* Of any array too. */
const dump_frame *dump_trace_frame(const dump *d, const dump_trace *trace, size_t depth);

/* These two search a list. */
const dump_root *dump_find_root(const dump *d, uint64_t id);
const dump_field *dump_find_static(const dump_class *c, const char *name);

/* Whether the class or one of its ancestors has this source name. The class may be NULL. */
bool dump_is_subclass(const dump_class *c, const char *ancestor_name);

/* Whether an object or a class has this id. */
bool dump_has_id(const dump *d, uint64_t id);

/* ---- Values -------------------------------------------------------------------------------- */

/* 0 for a type code that the format does not have. */
unsigned dump_type_size(const dump *d, unsigned type);
uint64_t dump_big_endian(const uint8_t *bytes, unsigned size);

/* Zero-extended. The index must be in range. */
uint64_t dump_element(const dump *d, const dump_object *array, size_t index);

/* An instance's fields with their values, its own first; an array has none:
 *     for (dump_fields f = dump_fields_of(d, object); dump_next_field(&f);) use(f.field); */
typedef struct {
    dump_field field;
    const dump *d;
    const dump_object *object;
    const dump_class *owner;
    size_t next, position;
} dump_fields;

dump_fields dump_fields_of(const dump *d, const dump_object *object);
bool dump_next_field(dump_fields *fields);

/* The first field of that name, with its value; its `type` is 0 if there is none. */
dump_field dump_field_named(const dump *d, const dump_object *object, const char *name);

/* A java.lang.String's text as UTF-8 with a NUL added, for you to free; `size` may be NULL. A lone
 * surrogate reads as U+FFFD. NULL if the object is no String or its array is missing. */
char *dump_text(const dump *d, uint64_t string_id, size_t *size);

/* ---- Sizes --------------------------------------------------------------------------------- */

typedef enum { IN_MAT, IN_VISUALVM } dump_reader;

/* The size that the reader shows for one object. Its class and java.lang.Object must exist. */
uint64_t dump_shallow_size(const dump *d, const dump_object *object, dump_reader reader);

/* The sizes of the object with this id and of all that would be freed with it, whether or not a
 * root reaches it. Every class counts as a root. Each call takes time in proportion to the whole
 * dump. */
uint64_t dump_retained_size(const dump *d, uint64_t id, dump_reader reader);

/* The bytes of text in padding records: STRINGs that start with a NUL and only fill a gap. */
size_t dump_get_padding_size(const dump *d);

/* ---- Spelling ------------------------------------------------------------------------------ */

/* "[[Lvm/Node;" and "vm.Node[][]" both give "vm.Node[][]", for you to free. */
char *dump_source_name(const char *name);
bool dump_is_array_name(const char *source_name);

/* "int[]" for TYPE_INT; NULL unless the type is primitive. */
const char *dump_primitive_array_name(unsigned type);

/* Standard UTF-8: no overlong form, no surrogate and nothing above U+10FFFF. */
bool dump_is_utf8(const char *text, size_t size);

/* The second half of dump_parse: builds the indexes, and resolves names and superclasses. */
void dump_link(dump *d);

#endif
