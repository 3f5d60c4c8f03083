/* Writes a Python object as a node: its attributes and members as named edges, then whatever the
 * handler of its type adds, and then the references that only tp_traverse knows. */
#include "edges.h"

static void add_dict_attributes(Dumper *dumper, PyObject *dict) {
    PyObject *name, *value;
    for (Py_ssize_t position = 0;
         !is_interrupted && get_next_entry(dict, &position, &name, &value);)
        add_attribute(dumper, name, value);
    add_field(dumper, "__dict__", dict);
}

static void add_attributes(Dumper *dumper, PyObject *object) {
    PyObject *dict = get_attribute_dict(object);
    const PyDictValues *values = get_attribute_values(object);
    if (dict) {
        add_dict_attributes(dumper, dict);
    } else if (values) {
        PyDictKeysObject *keys = get_shared_keys(Py_TYPE(object));
        const PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(keys);
        for (Py_ssize_t i = 0; i < keys->dk_nentries; i++)
            add_attribute(dumper, entries[i].me_key, values->values[i]);
    }
}

static void write_node(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    PyTypeObject *type = Py_TYPE(object);
    const Handler *handler = info->handler;
    char buffer[NAME_SIZE];
    const char *name =
        handler->format_name ? handler->format_name(dumper, object, buffer) : nullptr;
    const bool has_attributes = type->tp_flags & Py_TPFLAGS_MANAGED_DICT || type->tp_dictoffset;
    begin_node(dumper, hprof_address(object), name ? name : info->name,
               info->fixed_size + (has_attributes ? get_instance_values_size(object) : 0));

    if (has_attributes)
        add_attributes(dumper, object);
    for (size_t i = 0; i < info->member_count; i++)
        add_field(dumper, info->members[i]->name,
                  *(PyObject **)((char *)object + info->members[i]->offset));
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        add_field(dumper, "__class__", (PyObject *)type);
    if (handler->add_contents)
        handler->add_contents(dumper, object, info);
    /* A static type is not a container, though its metatype has a tp_traverse. */
    if (info->traverse && _PyObject_IS_GC(object))
        add_traversed_elements(dumper, object, info->traverse);
    hprof_end(dumper->writer);
}

void write_object(Dumper *dumper, PyObject *object) {
    if (Py_REFCNT(object) == 0) {
        /* A finalizer is running, and this object is partly destroyed. */
        begin_node(dumper, hprof_address(object), "(being deallocated)", 0);
        hprof_end(dumper->writer);
    } else if (PyUnicode_CheckExact(object)) {
        write_str(dumper, object);
    } else if (PyFloat_CheckExact(object)) {
        write_float(dumper, object);
    } else if (PyBytes_CheckExact(object)) {
        write_bytes(dumper, object);
    } else {
        const TypeInfo *info = get_type_info(dumper, Py_TYPE(object));
        if (info)
            write_node(dumper, object, info);
    }
}
