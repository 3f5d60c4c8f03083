/* The tests' one builder of sample heaps. A model is a random heap that can write itself by several
 * methods, and knows what its dump must hold:
 *
 *     model *m = model_create(&plan, seed);
 *     while (hprof_start_pass(w))
 *         model_write(m, w, ANY_METHOD);
 *     model_verify(m, bytes, size);
 *     model_free(m);
 *
 * The loop is optional. Only the functions that compare a dump need cmocka. The rest builds on
 * every platform, and with `narrow_ids` a plan and a seed give the same heap on each of them. To
 * keep it so, never draw two random numbers in one argument list or initializer: their order is the
 * compiler's choice. */
#ifndef TESTS_MODEL_H
#define TESTS_MODEL_H

#include "hprof_writer.h"
#include "support/parser/dump.h"
#include "support/values.h"

enum {
    MODEL_CLASSES = 5,
    MODEL_STATICS = 2,
    MODEL_THREADS = 2,
    MODEL_TRACES = 3,
    MODEL_WORKERS = 4,
    MODEL_NAME = 32,
    MODEL_EXTRA_NAME = 160 /* The length of an extra class's name. */
};

typedef struct {
    /* `id_size` must be set. With `follow`, hprof_next chooses the order of most objects. */
    hprof_options options;

    size_t object_count;  /* At least 1. */
    size_t spooled_count; /* Objects before hprof_begin_heap; with all of them, it is not called. */
    size_t worker_count;  /* They share the objects after that with the parent. */

    size_t usual_array; /* Most arrays and texts have fewer bytes than this; the default is 100. */
    size_t largest_array; /* A few have up to this many. */
    size_t widest_class;  /* The fields of one class; the others have few. */
    size_t extra_classes; /* Empty classes, declared last, that only enlarge the metadata. */
    size_t extra_bytes;   /* The length of one unused name, which does the same byte by byte. */

    /* A few nodes, texts and blocks declare sizes up to this. With 0, no size is much more than
     * the object's contents, and a block has no size chain. */
    size_t largest_size;

    /* Models that differ only in this and in their object counts declare the same classes, threads
     * and traces, and share their common shapes. Their ids, objects and statics are unrelated. A
     * variant other than 0 stands for a second pass, so its nodes may be degraded. */
    uint64_t variant;

    /* If `id_step` is set, the model's own ids are that far apart and start at `lowest_id`. */
    hprof_id lowest_id, id_step;
    bool narrow_ids; /* Ids fit in 4 bytes. */
    bool compressed; /* Ids fit in 4 bytes, and references may be HPROF_REF32. */

    bool nodes;         /* Many of the objects before hprof_begin_heap are nodes. */
    bool tree_like;     /* All objects are alive, most have one holder, and roots have none. */
    bool own_java_lang; /* The runtime declares java.lang's classes itself, as a JVM would. */
    bool record;        /* A raw record follows the last class. */
    bool flushes;
} model_plan;

/* A name as the runtime has it, and as readers must show it. */
typedef struct {
    const char *given, *shown;
} model_name;

typedef struct model_class {
    model_name name;
    hprof_id id;
    const struct model_class *super;
    hprof_heap heap;
    hprof_field *fields; /* Its own, then the inherited ones. */
    size_t own_field_count, field_count, struct_size;
    char (*field_names)[MODEL_NAME];
    hprof_named_value statics[MODEL_STATICS];
    size_t static_count;
    uint32_t declared_size; /* Or 0 for the default. */
} model_class;

typedef enum {
    MODEL_INSTANCE,
    MODEL_PRIMITIVES,
    MODEL_REFERENCES,
    MODEL_TEXT,
    MODEL_NODE
} model_kind;

/* A named value or an element of a node. */
typedef struct {
    const model_name *key; /* NULL for an element. */
    bool is_entry;         /* The key goes through hprof_add_entry. */
    hprof_value value;

    /* An object that is written while the node is open, unless it was written before. The value is
     * then a reference to it; see model_get_bits. */
    struct model_object *inner;
} model_value;

typedef struct {
    hprof_root_kind kind; /* 0 for an object that is no root. */
    size_t thread;        /* An index into `threads`, or MODEL_THREADS for none. */
    int32_t frame;
    size_t repeats;
} model_root;

typedef struct model_object {
    model_kind kind;
    hprof_id given_id;      /* May be HPROF_NEW. */
    hprof_id id;            /* What the last write returned. */
    const model_class *cls; /* For a reference array: the one array class, or NULL. */
    hprof_type type;        /* Of an array's elements. */
    size_t count; /* Of the fields, the elements, the text's units or the node's values. */

    uint8_t *native;  /* The struct, elements or units, at an odd address. */
    uint8_t *encoded; /* The values as the record must hold them, or the text as UTF-8. */
    size_t encoded_size;

    hprof_encoding encoding;
    const model_name *node_class;
    model_value *values;
    size_t heap_size;  /* The size of a node or a text. A reference array with one is a block. */
    size_t added_size; /* The share of a node's heap_size that goes through hprof_add_size. */

    size_t *targets; /* The index of the object behind each reference that is not null. */
    size_t target_count;

    size_t trace; /* An index into `traces`. */
    hprof_heap heap;
    model_root root;
    size_t writer; /* 0 for the parent. */
    bool flush, written;
    size_t write_index; /* Its index among the objects written before hprof_begin_heap, from 1; or
                           0. */
} model_object;

typedef struct model_stack {
    const hprof_frame *frames, *shown; /* As the runtime has them, and as the dump must. */
    size_t frame_count;
    model_name name;                  /* Of a thread. */
    const struct model_stack *thread; /* The thread that a trace names, or NULL. */
    hprof_serial serial;              /* From the last write. */
} model_stack;

typedef struct {
    model_plan plan;
    uint64_t seed;
    model_class classes[MODEL_CLASSES], array_class;
    model_stack threads[MODEL_THREADS], traces[MODEL_TRACES]; /* traces[0] is the empty one. */
    model_object *objects; /* The first is a byte array, which is empty until it is resized. */
    index_map by_given_id;
    size_t pending_count; /* How many objects the last write has written before hprof_begin_heap. */
} model;

/* ---- Creating ------------------------------------------------------------------------------ */

model *model_create(const model_plan *plan, uint64_t seed);
void model_resize_first_array(model *m, size_t size);
void model_free(model *m);

/* ---- Writing ------------------------------------------------------------------------------- */

typedef enum {
    WHOLE,       /* hprof_instance, hprof_array, hprof_ref_array */
    BY_NAME,     /* hprof_object, hprof_block */
    INCREMENTAL, /* hprof_begin_instance and its kin */
    RAW_RECORD,  /* hprof_begin_subrecord */
    ANY_METHOD
} write_method;

/* Makes all the calls between opening and closing, on this thread. An object that cannot be written
 * by the given method is written whole. The program aborts if hprof_next or hprof_has_object gives
 * a wrong answer. */
void model_write(model *m, hprof_writer *w, write_method method);

/* The steps of model_write, for a test with threads of its own. The first ends with
 * hprof_begin_heap, and the second writes those later objects whose `writer` is `index`. */
void model_write_start(model *m, hprof_writer *w, write_method method);
void model_write_share(model *m, hprof_writer *w, size_t index, write_method method);

/* Makes every call of the record buffer, in an ALLOC_SITES record, which readers skip. */
void model_write_record(hprof_writer *w);

/* ---- What the dump must hold --------------------------------------------------------------- */

unsigned model_get_encoded_size(const model *m, hprof_type type);

/* The bits of a node's value, once the node has been written. */
uint64_t model_get_bits(const model_value *v);

/* The tag that the object's root must have, or 0. */
unsigned model_get_root_tag(const model *m, const model_object *o);

typedef struct {
    uint64_t min, max;
} model_range;

/* What MAT and VisualVM may show for the object together with those that the writer makes for it.
 * For a primitive array, or an instance with a declared size, the range holds only in VisualVM. */
model_range model_get_size_range(const model *m, const model_object *o);

/* An arena size that the header promises to be enough. */
size_t model_get_arena_size(const model *m);

/* Fails the test unless the strict reader accepts the bytes and finds the model and no more. */
dump *model_read(const model *m, const void *bytes, size_t size);
void model_verify(const model *m, const void *bytes, size_t size);

/* Returns how many of the model's nodes have lost their class name or keys in the dump. */
size_t model_count_degraded_nodes(const model *m, const dump *d);

#endif
