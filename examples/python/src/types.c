/* Decides once for each type how its instances are dumped. */
#include "dumper.h"

/* Only the __sizeof__ of a type in this table is ever called. Another extension's might run Python
 * code, release the GIL, count shared memory, or crash on an instance that is not initialized. */
static const Handler handlers[] = {
    {&PyLong_Type, .add_contents = add_int},
    {&PyFloat_Type, .add_contents = add_float_subclass},
    {&PyUnicode_Type, .add_contents = add_str_subclass},
    {&PyBytes_Type, .add_contents = add_bytes_subclass},
    {&PyByteArray_Type, .add_contents = add_bytearray},
    {&PyList_Type, .add_contents = add_list, .replaces_traverse = true},
    {&PyTuple_Type, .add_contents = add_tuple, .replaces_traverse = true},
    {&PyDict_Type, .add_contents = add_dict, .replaces_traverse = true},
    {FROZEN_DICT_TYPE, "frozendict", add_dict, .replaces_traverse = true},
    {&PyODict_Type, .add_contents = add_ordered_dict, .replaces_traverse = true},
    {&PySet_Type, .add_contents = add_set, .replaces_traverse = true},
    {&PyFrozenSet_Type, .add_contents = add_set, .replaces_traverse = true},
    {&PyModule_Type, .format_name = format_module_name},
    {&PyType_Type, .add_contents = add_reported_size, .format_name = format_class_name},
    {&PyFunction_Type, .add_contents = add_function, .format_name = format_function_name},
    {&PyCell_Type, .add_contents = add_cell, .replaces_traverse = true},
    {&PyCode_Type, .add_contents = add_code},
    {&PyGen_Type, nullptr, add_generator, format_generator_name, .replaces_traverse = true},
    {&PyCoro_Type, nullptr, add_generator, format_generator_name, .replaces_traverse = true},
    {&PyAsyncGen_Type, nullptr, add_generator, format_generator_name, .replaces_traverse = true},
    {&PyFrame_Type, .add_contents = add_frame_object, .format_name = format_frame_name},
    {&PyTraceBack_Type, .add_contents = add_traceback},
    {.type_name = "BaseException", add_exception},

    {.type_name = "_ctypes._CData", add_ctypes_data},
    {.type_name = "_io.BufferedRandom", add_reported_size},
    {.type_name = "_io.BufferedReader", add_reported_size},
    {.type_name = "_io.BufferedWriter", add_reported_size},
    {.type_name = "_io.BytesIO", add_bytes_io},
    {.type_name = "_io.StringIO", add_string_io},
    {.type_name = "_pickle.Pickler", add_reported_size},
    {.type_name = "_pickle.Unpickler", add_reported_size},
    {.type_name = "_queue.SimpleQueue", add_reported_size},
    {.type_name = "_struct.Struct", add_struct},
    {.type_name = "array.array", add_array},
    {.type_name = "collections.deque", add_reported_size},
    {.type_name = "decimal.Decimal", add_reported_size},
    {.type_name = "functools._lru_cache_wrapper", .format_name = format_cache_name},
    {.type_name = "xml.etree.ElementTree.Element", add_reported_size},

    {.type_name = "greenlet.greenlet", add_greenlet, .replaces_traverse = true},
    {.type_name = "numpy.ndarray", add_numpy_array},
    {.type_name = "pyarrow.lib.Array", add_arrow_array},
    {.type_name = "pyarrow.lib.Buffer", add_arrow_buffer},
    {.type_name = "pyarrow.lib.ChunkedArray", add_arrow_column},
    {.type_name = "pyarrow.lib.RecordBatch", add_arrow_batch},
    {.type_name = "pyarrow.lib.Table", add_arrow_table},

    /* These export a buffer that is inside them, or that belongs to an object they refer to. */
    {&PyMemoryView_Type, .add_contents = add_items_size},
    {.type_name = "_io._BytesIOBuffer"},
    {.type_name = "numpy.generic"},
    {.type_name = "pickle.PickleBuffer"},
};

static const Handler exporter_handler = {.add_contents = add_exported_buffer};
static const Handler variable_size_handler = {.add_contents = add_items_size};
static const Handler default_handler = {};

/* The slots that CPython gives to every class that is written in Python. */
static traverseproc python_class_traverse;
static getbufferproc python_class_get_buffer;

bool initialize_types() {
    PyTypeObject *sample = (PyTypeObject *)PyObject_CallFunction(
        (PyObject *)&PyType_Type, "s(){sO}", "Sample", "__buffer__", Py_None);
    if (!sample)
        return false;
    python_class_traverse = sample->tp_traverse;
    python_class_get_buffer = sample->tp_as_buffer->bf_getbuffer;
    Py_DECREF(sample);
    return true;
}

static bool is_python_class(const PyTypeObject *type) {
    return type->tp_traverse == python_class_traverse;
}

static const Handler *find_listed_handler(const PyTypeObject *type) {
    for (size_t i = 0; i < Py_ARRAY_LENGTH(handlers); i++)
        if (handlers[i].type ? handlers[i].type == type
                             : !strcmp(handlers[i].type_name, type->tp_name))
            return &handlers[i];
    return nullptr;
}

static void select_handler(TypeInfo *info, const PyTypeObject *c_base) {
    for (const PyTypeObject *base = c_base; base; base = base->tp_base) {
        info->handler = is_python_class(base) ? nullptr : find_listed_handler(base);
        info->handled_type = base;
        if (info->handler)
            return;
    }
    const getbufferproc get_buffer =
        c_base->tp_as_buffer ? c_base->tp_as_buffer->bf_getbuffer : nullptr;
    info->handled_type = c_base;
    if (get_buffer && get_buffer != python_class_get_buffer)
        info->handler = &exporter_handler;
    else
        info->handler = c_base->tp_itemsize ? &variable_size_handler : &default_handler;
}

/* Stores the members that hold references unless `members` is nullptr, and returns their count. */
static size_t list_members(const PyTypeObject *type, const PyMemberDef **members) {
    size_t count = 0;
    for (const PyTypeObject *base = type; base; base = base->tp_base) {
        for (const PyMemberDef *member = base->tp_members; member && member->name; member++) {
            const bool is_reference = member->type == T_OBJECT || member->type == T_OBJECT_EX;
            if (!is_reference || member->offset == type->tp_dictoffset)
                continue;
            if (members)
                members[count] = member;
            count++;
        }
    }
    return count;
}

const TypeInfo *create_type_info(Dumper *dumper, PyTypeObject *type) {
    char name[NAME_SIZE];
    const size_t name_size = strlen(format_type_name("", type, name)) + 1;
    const size_t members_size = list_members(type, nullptr) * sizeof(PyMemberDef *);
    TypeInfo *info =
        map_insert_block(&dumper->types, (uintptr_t)type, sizeof *info + members_size + name_size);
    if (!check_allocation(dumper, info))
        return nullptr;
    info->member_count = list_members(type, info->members);
    info->name = memcpy((char *)info->members + members_size, name, name_size);
    info->fixed_size = _PyType_PreHeaderSize(type) + type->tp_basicsize;

    /* The attributes, slots and class are all that a Python class adds to its C base. */
    const PyTypeObject *c_base = type;
    while (is_python_class(c_base))
        c_base = c_base->tp_base;
    select_handler(info, c_base);
    if (!info->handler->replaces_traverse)
        info->traverse = c_base->tp_traverse;
    /* PyType_GenericAlloc allocates one item more than the instance has. */
    if (is_python_class(type))
        info->fixed_size += type->tp_itemsize;
    return info;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is that of the class hierarchy. */
size_t count_classes(const PyTypeObject *base) {
    const PyObject *subclasses = get_subclasses(base);
    size_t count = 1;
    PyObject *key, *reference;
    for (Py_ssize_t position = 0;
         subclasses && get_next_entry(subclasses, &position, &key, &reference);) {
        PyObject *subclass = ((PyWeakReference *)reference)->wr_object;
        if (PyType_Check(subclass) && ((PyTypeObject *)subclass)->tp_base == base)
            count += count_classes((PyTypeObject *)subclass);
    }
    return count;
}

PyObject *call_getter(PyObject *object, const TypeInfo *info, const char *name) {
    PyObject *value = nullptr;
    for (const PyGetSetDef *getter = info->handled_type->tp_getset; getter && getter->name;
         getter++)
        if (!strcmp(getter->name, name))
            value = getter->get(object, getter->closure);
    PyErr_Clear();
    return value;
}

/* Consumes the result of a C function that returns a size, and treats a failure as 0. */
static Py_ssize_t convert_size(PyObject *result) {
    const Py_ssize_t size = result && PyLong_Check(result) ? PyLong_AsSsize_t(result) : 0;
    Py_XDECREF(result);
    PyErr_Clear();
    return Py_MAX(size, 0);
}

size_t call_size_getter(PyObject *object, const TypeInfo *info, const char *name) {
    return convert_size(call_getter(object, info, name));
}

size_t get_size_beyond_struct(PyObject *object, const TypeInfo *info) {
    const PyMethodDef *method = info->handled_type->tp_methods;
    while (method && method->ml_name && strcmp(method->ml_name, "__sizeof__") != 0)
        method++;
    if (!method || !method->ml_name || method->ml_flags != METH_NOARGS)
        return 0;
    const Py_ssize_t size = convert_size(method->ml_meth(object, nullptr));
    return Py_MAX(size - Py_TYPE(object)->tp_basicsize, 0);
}
