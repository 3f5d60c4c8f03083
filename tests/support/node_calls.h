/* Shorthands for tests that write nodes. */
#ifndef TESTS_NODE_CALLS_H
#define TESTS_NODE_CALLS_H

#include "samples.h"
#include "support/parser/node_view.h"

/* write_node(w, id, "Row", 64, HPROF_VALUES({"x", hprof_int32(1)})) */
static inline hprof_id write_node(hprof_writer *w, hprof_id id, const char *class_name, size_t size,
                                  const hprof_named_value *values, size_t count) {
    id = hprof_begin_node(w, id, class_name, size);
    for (size_t i = 0; i < count; i++)
        hprof_add_named(w, values[i].name, values[i].value);
    hprof_end(w);
    return id;
}

/* The first two shapes of a name are direct. After this, a new one is wrapped until it is common.
 */
static inline void use_direct_shapes(hprof_writer *w, const char *class_name) {
    write_node(w, HPROF_NEW, class_name, 0, HPROF_VALUES({"first shape", hprof_bool(true)}));
    write_node(w, HPROF_NEW, class_name, 0, HPROF_VALUES({"second shape", hprof_bool(true)}));
}

/* An object for edges to point at. */
static inline hprof_id write_leaf(hprof_writer *w, hprof_id id) {
    return hprof_array(w, id, HPROF_INT8, NULL, 1);
}

#endif
