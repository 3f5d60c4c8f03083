/* A node, a text or a block as a user sees it in a reader, whichever objects the writer has made of
 * it. A view fails the test unless those objects have the class names that the header gives, share
 * the trace and heap of the id, and hold nothing but the keys, the elements and the size. */
#ifndef TESTS_NODE_VIEW_H
#define TESTS_NODE_VIEW_H

#include "support/fixtures.h"

/* ---- Nodes --------------------------------------------------------------------------------- */

/* The fields "[0]", "[1]" and so on count as elements if no key follows them. */
typedef struct {
    const char *class_name; /* Of the id itself, as readers show it: "Row" or "Row[]". */
    uint64_t size;          /* Of all the node's objects, which MAT and VisualVM agree on. */
    size_t object_count;
    size_t key_count, element_count;
    size_t part_count; /* Of the element array; 0 unless it is split. */
    bool is_wrapped;   /* The id has only the fields "(fields)", "(elements)" and "(size)". */

    const dump_object *keys;     /* The instance whose first key_count fields are keys, or NULL. */
    const dump_object *elements; /* The array or instance that has the elements, or NULL. */
} node_view;

node_view view_node(const dump *d, hprof_id id);

/* For a node whose element array must consist of parts. Parts cannot be detected, because an
 * element may be an array of the same class. */
node_view view_split_node(const dump *d, hprof_id id);

/* For an expected size that is a multiple of 8. It holds to less than 8 bytes, so one element more
 * or less fails the test. */
#define assert_size_near(size, expected) assert_in_range(size, (expected) - 7, (expected) + 7)

/* Returns the view's element_count elements, for you to free. */
hprof_id *copy_node_elements(const dump *d, const node_view *view);

/* These expect exactly the given keys or elements, in that order. */
void assert_node_keys(const dump *d, hprof_id id, const hprof_named_value *keys, size_t count);
void assert_node_elements(const dump *d, hprof_id id, const hprof_id *elements, size_t count);
void assert_view_elements(const dump *d, const node_view *view, const hprof_id *elements,
                          size_t count);

/* Returns the value of the first key with this name, which must exist. */
uint64_t get_key(const dump *d, hprof_id id, const char *name);

/* ---- Texts and blocks ---------------------------------------------------------------------- */

typedef struct {
    hprof_id string;           /* The id itself, or the String that it refers to. */
    const dump_object *array;  /* The String's value. */
    uint64_t size;             /* Of all the text's objects, in MAT. */
    uint64_t size_in_visualvm; /* It gives a primitive array a smaller header. */
    size_t object_count;
} text_view;

text_view view_text(const dump *d, hprof_id id);

typedef struct {
    const dump_object *array;
    size_t element_count; /* Without the last one, if that only holds unused bytes. */
    uint64_t size;        /* Of all the block's objects, which MAT and VisualVM agree on. */
    size_t object_count;
} block_view;

block_view view_block(const dump *d, hprof_id id);

#endif
