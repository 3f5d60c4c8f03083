/* What the model's files share with one another. Tests include model.h. */
#ifndef TESTS_MODEL_PARTS_H
#define TESTS_MODEL_PARTS_H

#include "model.h"

/* ---- model_names.c ------------------------------------------------------------------------- */

void model_draw_names(model *m, rng *r); /* Those of the classes, and all threads and traces. */
const model_name *model_draw_node_class(rng *r);
const model_name *model_draw_key(rng *r);

/* ---- model_create.c ------------------------------------------------------------------------ */

typedef struct {
    model *m;
    rng *r;
    model_object *o;   /* The current object, or NULL while the classes are drawn. */
    size_t next_child; /* In a tree-like heap, the first object that has no holder yet. */
} model_drawing;

hprof_type model_draw_type(model_drawing *g);
uint64_t model_draw_bits(model_drawing *g, hprof_type type);
size_t model_draw_byte_count(model_drawing *g);
void model_allocate_data(model_object *o, size_t native_size, size_t max_encoded_size);

/* ---- model_dynamic.c ----------------------------------------------------------------------- */

void model_draw_text(model_drawing *g);
void model_draw_node(model_drawing *g);
void model_draw_block_size(model_drawing *g);

/* ---- model_promises.c ---------------------------------------------------------------------- */

size_t model_get_utf16_length(const model_object *text);

/* The size of the String and its array with the whole text in it. */
model_range model_get_whole_text_size(const model *m, const model_object *text);

/* The size of a reference array, in both readers. */
uint64_t model_get_ref_array_size(const model *m, uint64_t length);

/* ---- model_declare.c ----------------------------------------------------------------------- */

void model_declare_start(model *m, hprof_writer *w);
void model_declare_class(hprof_writer *w, const model_class *c);
void model_declare_rest(const model *m, hprof_writer *w);

/* ---- model_methods.c------------------------------------------------------------------------- */

/* Writes any object but a node, and returns its id. */
hprof_id model_write_contents(const model *m, hprof_writer *w, const model_object *o,
                              write_method method);

/* ---- model_verify_dynamic.c ---------------------------------------------------------------- */

/* These return how many objects of the dump stand for the model's object. */
size_t model_verify_text(const model *m, const dump *d, const model_object *o);
size_t model_verify_node(const model *m, const dump *d, const model_object *o);
size_t model_verify_block(const model *m, const dump *d, const model_object *o);

void model_verify_node_classes(const model *m, const dump *d);

/* The bits that the dump must hold for a field or static, given the plan's blank_arrays. */
uint64_t model_get_shown_bits(const model *m, hprof_value value);

bool model_is_all_zero(const uint8_t *bytes, size_t size);

#endif
