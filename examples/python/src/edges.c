#include "edges.h"

PyObject *get_singleton_substitute(PyObject *object) {
    if (object == Py_True)
        return Py_False;
    if ((uintptr_t)object - (uintptr_t)&SINGLETONS >= sizeof SINGLETONS)
        return object;
    if (PyLong_CheckExact(object))
        return (PyObject *)&SINGLETONS.small_ints[_PY_NSMALLNEGINTS];
    if (PyUnicode_CheckExact(object))
        return (PyObject *)&_Py_STR(empty);
    return PyBytes_CheckExact(object) ? (PyObject *)&SINGLETONS.bytes_empty : object;
}

void add_attribute_slow(Dumper *dumper, PyObject *name, PyObject *target) {
    char buffer[NAME_SIZE];
    const char *key = get_utf8(name, buffer);
    const hprof_value edge = hprof_ref(get_object_id(dumper, target));
    if (map_find(&dumper->source_names, (uintptr_t)name))
        hprof_add_named(dumper->writer, key, edge);
    else
        hprof_add_entry(dumper->writer, key, strlen(key), edge);
}

static void add_substituted_elements(Dumper *dumper, PyObject *const *targets, size_t count) {
    hprof_id ids[ELEMENTS_PER_CALL];
    for (size_t i = 0; i < count; i++)
        ids[i] = get_object_id(dumper, targets[i]);
    hprof_add_elements(dumper->writer, ids, count);
}

void add_elements_slow(Dumper *dumper, PyObject *const *targets, size_t count) {
    for (size_t start = 0; start < count && !is_interrupted; start += ELEMENTS_PER_CALL) {
        const size_t length = Py_MIN(count - start, ELEMENTS_PER_CALL);
        if (dumper->is_blank)
            add_substituted_elements(dumper, targets + start, length);
        else
            hprof_add_elements(dumper->writer, targets + start, length);
    }
}

static int add_element_unless_named(PyObject *target, void *context) {
    Dumper *dumper = context;
    for (size_t i = 0; i < dumper->named_target_count; i++)
        if (dumper->named_targets[i] == target)
            return 0;
    hprof_add(dumper->writer, hprof_ref(get_object_id(dumper, target)));
    return is_interrupted;
}

void add_traversed_elements(Dumper *dumper, PyObject *object, traverseproc traverse) {
    traverse(object, add_element_unless_named, dumper);
}
