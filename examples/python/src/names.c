/* Reading names without running code, and telling a program's names from its data. */
#include "dumper.h"

/* ---- Reading names ------------------------------------------------------------------------- */

/* Writes at most 6 bytes and a NUL, and returns their end. A lone surrogate is escaped. */
static char *append_utf8(char *end, Py_UCS4 character) {
    if (Py_UNICODE_IS_SURROGATE(character))
        return end + sprintf(end, "\\u%04x", character & 0xFFFF);
    static constexpr uint8_t lead_bytes[] = {0, 0xC0, 0xE0, 0xF0};
    const int tail_length = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    *end++ = (char)(lead_bytes[tail_length] | character >> 6 * tail_length);
    for (int i = tail_length - 1; i >= 0; i--)
        *end++ = (char)(0x80 | (character >> 6 * i & 0x3F));
    return end;
}

/* PyUnicode_AsUTF8 would attach a copy to the program's string. */
const char *get_utf8(PyObject *text, char buffer[NAME_SIZE]) {
    if (!text || !PyUnicode_Check(text) || !PyUnicode_IS_READY(text))
        return "?";
    const Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    if (PyUnicode_IS_COMPACT_ASCII(text) && length < (Py_ssize_t)NAME_SIZE)
        return PyUnicode_DATA(text);
    char *end = buffer;
    for (Py_ssize_t i = 0; i < length && end + sizeof "\\udc80" <= buffer + NAME_SIZE; i++)
        end = append_utf8(end, PyUnicode_READ_CHAR(text, i));
    *end = '\0';
    return buffer;
}

static bool is_named(PyObject *key, const char *name) {
    return PyUnicode_Check(key) && PyUnicode_CompareWithASCIIString(key, name) == 0;
}

PyObject *find_in_dict(const PyObject *dict, const char *key) {
    if (!dict || !PyDict_Check(dict))
        return nullptr;
    PyObject *candidate, *value;
    for (Py_ssize_t position = 0; get_next_entry(dict, &position, &candidate, &value);)
        if (is_named(candidate, key))
            return value;
    return nullptr;
}

PyObject *find_attribute(PyObject *object, const char *name) {
    const PyDictValues *values = get_attribute_values(object);
    if (!values)
        return find_in_dict(get_attribute_dict(object), name);
    PyDictKeysObject *keys = get_shared_keys(Py_TYPE(object));
    for (Py_ssize_t i = 0; i < keys->dk_nentries; i++)
        if (is_named(DK_UNICODE_ENTRIES(keys)[i].me_key, name))
            return values->values[i];
    return nullptr;
}

const char *format_type_name(const char *prefix, PyTypeObject *type, char buffer[NAME_SIZE]) {
    const bool is_heap_type = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE);
    PyObject *module = is_heap_type ? find_in_dict(type->tp_dict, "__module__") : nullptr;
    char module_buffer[NAME_SIZE], name_buffer[NAME_SIZE];
    if (module && PyUnicode_Check(module))
        PyOS_snprintf(buffer, NAME_SIZE, "%s%s.%s", prefix, get_utf8(module, module_buffer),
                      get_utf8(((PyHeapTypeObject *)type)->ht_qualname, name_buffer));
    else
        PyOS_snprintf(buffer, NAME_SIZE, "%s%s", prefix, type->tp_name);
    return buffer;
}

/* ---- The names in the program's code ------------------------------------------------------- */

/* An attribute's name can be data, as after setattr or SimpleNamespace(**json). So a blank dump
 * keeps only the names that some loaded code uses. Those are interned, and compared by address. */

static void add_source_name(Dumper *dumper, PyObject *name) {
    check_allocation(dumper, map_insert(&dumper->source_names, (uintptr_t)name, name));
}

/* NOLINTNEXTLINE(misc-no-recursion): the compiler limits the nesting of functions. */
static void collect_code_names(Dumper *dumper, PyCodeObject *code) {
    if (map_find(&dumper->source_names, (uintptr_t)code))
        return;
    add_source_name(dumper, (PyObject *)code); /* This marks the code as visited. */
    add_source_name(dumper, code->co_name);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(code->co_names); i++)
        add_source_name(dumper, PyTuple_GET_ITEM(code->co_names, i));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(code->co_localsplusnames); i++)
        add_source_name(dumper, PyTuple_GET_ITEM(code->co_localsplusnames, i));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(code->co_consts); i++)
        if (PyCode_Check(PyTuple_GET_ITEM(code->co_consts, i)))
            collect_code_names(dumper, (PyCodeObject *)PyTuple_GET_ITEM(code->co_consts, i));
}

/* Every frame has a function, even that of a module's body, and the collector tracks them all. */
void collect_source_names(Dumper *dumper, PyInterpreterState *interpreter) {
    struct _gc_runtime_state *gc = &interpreter->gc;
    PyGC_Head *lists[] = {GENERATIONS(gc), &gc->permanent_generation.head};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(lists); i++) {
        for (PyGC_Head *header = _PyGCHead_NEXT(lists[i]); header != lists[i] && !is_interrupted;
             header = _PyGCHead_NEXT(header)) {
            PyObject *object = get_object_after(header);
            if (PyFunction_Check(object) && PyFunction_GET_CODE(object))
                collect_code_names(dumper, (PyCodeObject *)PyFunction_GET_CODE(object));
        }
    }
}
