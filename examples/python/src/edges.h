/* Begins a node, and adds its size and references. The common cases are inline, for speed. */
#ifndef HPROF_DUMP_EDGES_H
#define HPROF_DUMP_EDGES_H

#include "dumper.h"

constexpr size_t ELEMENTS_PER_CALL = 512;

PyObject *get_singleton_substitute(PyObject *object);
void add_attribute_slow(Dumper *dumper, PyObject *name, PyObject *target);
void add_elements_slow(Dumper *dumper, PyObject *const *targets, size_t count);

/* The address of a singleton tells its value, so a blank dump has one singleton of each type. */
static inline hprof_id get_object_id(const Dumper *dumper, PyObject *object) {
    return hprof_address(dumper->is_blank ? get_singleton_substitute(object) : object);
}

static inline void begin_node(Dumper *dumper, hprof_id id, const char *class_name, size_t size) {
    hprof_begin_node(dumper->writer, id, class_name, size);
    dumper->accounted_size += size;
    dumper->named_target_count = 0;
}

static inline void add_size(Dumper *dumper, size_t size) {
    hprof_add_size(dumper->writer, size);
    dumper->accounted_size += size;
}

static inline void record_named_target(Dumper *dumper, const PyObject *target) {
    if (dumper->named_target_count < MAX_NAMED_TARGETS)
        dumper->named_targets[dumper->named_target_count++] = target;
}

/* Adds a named edge to the open node, unless `target` is nullptr. */
static inline void add_field(Dumper *dumper, const char *name, PyObject *target) {
    if (!target)
        return;
    record_named_target(dumper, target);
    hprof_add_named(dumper->writer, name, hprof_ref(get_object_id(dumper, target)));
}

/* As add_field, for a name that may be the program's data. */
static inline void add_attribute(Dumper *dumper, PyObject *name, PyObject *target) {
    if (!target)
        return;
    record_named_target(dumper, target);
    if (!dumper->is_blank && PyUnicode_CheckExact(name) && PyUnicode_IS_COMPACT_ASCII(name))
        hprof_add_entry(dumper->writer, (char *)((PyASCIIObject *)name + 1),
                        PyUnicode_GET_LENGTH(name), hprof_ref(hprof_address(target)));
    else
        add_attribute_slow(dumper, name, target);
}

static inline void add_elements(Dumper *dumper, PyObject *const *targets, size_t count) {
    if (dumper->is_blank || count > ELEMENTS_PER_CALL)
        add_elements_slow(dumper, targets, count);
    else if (count > 0)
        hprof_add_elements(dumper->writer, targets, count);
}

/* Adds as elements the references that `traverse` finds and that have no named edge. */
void add_traversed_elements(Dumper *dumper, PyObject *object, traverseproc traverse);

#endif
