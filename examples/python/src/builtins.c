/* The sizes and contents of the built-in types. A size is what CPython requests from its allocator,
 * which is what tracemalloc counts. */
#include "edges.h"

/* Of a longer str or bytes, the dump has the size and the beginning. */
static constexpr size_t MAX_CONTENT_LENGTH = 65536;

static constexpr size_t BATCH_LENGTH = 256;

void add_items_size(Dumper *dumper, PyObject *object, const TypeInfo *) {
    add_size(dumper, Py_MAX(Py_SIZE(object), 0) * Py_TYPE(object)->tp_itemsize);
}

void add_reported_size(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    add_size(dumper, get_size_beyond_struct(object, info));
}

/* ---- Numbers ------------------------------------------------------------------------------- */

void add_int(Dumper *dumper, PyObject *object, const TypeInfo *) {
    /* Arithmetic often allocates a digit more than its result needs, so count whole words. */
    add_size(dumper, _Py_SIZE_ROUND_UP(get_digit_count(object) * sizeof(digit), sizeof(void *)));
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    hprof_add_named(dumper->writer, "value", hprof_int64(overflow ? overflow * INT64_MAX : value));
}

/* Floats are numerous, and hprof_instance is faster than a node. Readers show an instance with one
 * double as 24 bytes, which is the size of a float. */
hprof_id declare_float_class(hprof_writer *writer) {
    const hprof_field value = {"value", HPROF_FLOAT64, offsetof(PyFloatObject, ob_fval),
                               sizeof(double)};
    return hprof_class(writer,
                       &(hprof_class_info){.name = "float", .fields = &value, .field_count = 1});
}

void write_float(Dumper *dumper, PyObject *number) {
    hprof_instance(dumper->writer, hprof_address(number), dumper->float_class, number);
    dumper->accounted_size += sizeof(PyFloatObject);
}

void add_float_subclass(Dumper *dumper, PyObject *object, const TypeInfo *) {
    hprof_add_named(dumper->writer, "value", hprof_float64(PyFloat_AS_DOUBLE(object)));
}

/* ---- Text and bytes ------------------------------------------------------------------------ */

/* The size of the characters, and of their copy in UTF-8 if C code has asked for one. */
static size_t get_characters_size(PyObject *text) {
    const size_t size = (PyUnicode_GET_LENGTH(text) + 1) * PyUnicode_KIND(text);
    const PyCompactUnicodeObject *compact = (PyCompactUnicodeObject *)text;
    return !PyUnicode_IS_ASCII(text) && compact->utf8 ? size + compact->utf8_length + 1 : size;
}

void write_str(Dumper *dumper, PyObject *text) {
    const hprof_id id = hprof_address(text);
    if (!PyUnicode_IS_READY(text)) {
        /* In 3.11 a deprecated C function makes such a str, which has no characters yet. */
        hprof_string(dumper->writer, id, "", 0);
        return;
    }
    static constexpr hprof_encoding encodings[] = {
        [1] = HPROF_LATIN1, [2] = HPROF_UTF16, [4] = HPROF_UTF32};
    const size_t size =
        get_characters_size(text) +
        (PyUnicode_IS_COMPACT_ASCII(text) ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject));
    const size_t length = Py_MIN((size_t)PyUnicode_GET_LENGTH(text), MAX_CONTENT_LENGTH);
    hprof_text(dumper->writer, id, encodings[PyUnicode_KIND(text)], PyUnicode_DATA(text), length,
               size);
    dumper->accounted_size += size;
}

void add_str_subclass(Dumper *dumper, PyObject *object, const TypeInfo *) {
    add_size(dumper, PyUnicode_IS_READY(object) ? get_characters_size(object) : 0);
}

void write_bytes(Dumper *dumper, PyObject *bytes) {
    /* Readers add this much to the length of an array, on average, for its header and padding. */
    constexpr size_t ARRAY_OVERHEAD = 25;
    const char *data = PyBytes_AS_STRING(bytes);
    const size_t length = PyBytes_GET_SIZE(bytes),
                 array_length = Py_MIN(length, MAX_CONTENT_LENGTH);
    const size_t array_size = ARRAY_OVERHEAD + array_length;
    const hprof_id array = hprof_array(dumper->writer, HPROF_NEW, HPROF_INT8, data, array_length);
    dumper->accounted_size += array_size;
    begin_node(dumper, hprof_address(bytes), "bytes",
               PyBytes_Type.tp_basicsize + length - array_size);
    hprof_add_named(dumper->writer, "value", hprof_ref(array));
    hprof_end(dumper->writer);
    record_owned_region(dumper, bytes, data, length);
}

void add_bytes_subclass(Dumper *dumper, PyObject *object, const TypeInfo *) {
    add_size(dumper, PyBytes_GET_SIZE(object));
    record_owned_region(dumper, object, PyBytes_AS_STRING(object), PyBytes_GET_SIZE(object));
}

void add_bytearray(Dumper *dumper, PyObject *object, const TypeInfo *) {
    const PyByteArrayObject *array = (PyByteArrayObject *)object;
#if PY_MINOR_VERSION >= 15
    /* The storage is a bytes object, whose contents the dump omits as it does in other versions. */
    add_size(dumper, array->ob_alloc ? PyBytes_Type.tp_basicsize : 0);
#endif
    add_size(dumper, array->ob_alloc);
    record_owned_region(dumper, object, array->ob_bytes, array->ob_alloc);
}

/* ---- Containers ---------------------------------------------------------------------------- */

void add_list(Dumper *dumper, PyObject *object, const TypeInfo *) {
    const PyListObject *list = (PyListObject *)object;
    /* During a sort, `allocated` is -1. */
    add_size(dumper, Py_MAX(list->allocated, 0) * sizeof(PyObject *));
    add_elements(dumper, list->ob_item, Py_SIZE(object));
}

void add_tuple(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    add_items_size(dumper, object, info);
    add_elements(dumper, ((PyTupleObject *)object)->ob_item, Py_SIZE(object));
}

static size_t get_dict_tables_size(const PyDictObject *dict) {
    const PyDictKeysObject *keys = dict->ma_keys;
    size_t size = owns_values(dict) ? get_values_size(dict->ma_values, keys) : 0;
    if (keys->dk_refcnt == 1) {
        const size_t entry_count = ((size_t)2 << keys->dk_log2_size) / 3;
        size += sizeof *keys + ((size_t)1 << keys->dk_log2_index_bytes) +
                entry_count *
                    (DK_IS_UNICODE(keys) ? sizeof(PyDictUnicodeEntry) : sizeof(PyDictKeyEntry));
    }
    return size;
}

static bool is_large_container(PyObject *object) {
    constexpr Py_ssize_t MIN_LENGTH = 256;
    if (!PyType_IS_GC(Py_TYPE(object)))
        return false;
    if (PyList_Check(object))
        return PyList_GET_SIZE(object) >= MIN_LENGTH;
    if (PyDict_Check(object))
        return PyDict_GET_SIZE(object) >= MIN_LENGTH;
    return PySet_CheckExact(object) && PySet_GET_SIZE(object) >= MIN_LENGTH;
}

/* The elements are the keys and values in turn. A small dict often serves as a namespace, so an
 * edge from it to a large container is also named by its key, for the sake of a leak's path. */
static void add_entries(Dumper *dumper, PyObject *dict) {
    constexpr Py_ssize_t MAX_NAMESPACE_LENGTH = 64;
    const bool is_small = ((PyDictObject *)dict)->ma_used <= MAX_NAMESPACE_LENGTH;
    PyObject *batch[BATCH_LENGTH], *key, *value;
    size_t count = 0;
    for (Py_ssize_t position = 0; get_next_entry(dict, &position, &key, &value);) {
        if (is_small && is_large_container(value) && PyUnicode_Check(key))
            add_attribute(dumper, key, value);
        batch[count++] = key;
        batch[count++] = value;
        if (count == BATCH_LENGTH) {
            add_elements(dumper, batch, count);
            count = 0;
        }
    }
    add_elements(dumper, batch, count);
}

void add_dict(Dumper *dumper, PyObject *object, const TypeInfo *) {
    add_size(dumper, get_dict_tables_size((PyDictObject *)object));
    add_entries(dumper, object);
}

void add_ordered_dict(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    add_reported_size(dumper, object, info);
    add_entries(dumper, object);
}

void add_set(Dumper *dumper, PyObject *object, const TypeInfo *) {
    const PySetObject *set = (PySetObject *)object;
    if (set->table != set->smalltable)
        add_size(dumper, (set->mask + 1) * sizeof(setentry));
    PyObject *batch[BATCH_LENGTH];
    size_t count = 0;
    for (Py_ssize_t i = 0; i <= set->mask; i++) {
        /* An entry that was removed has the hash -1. The table is too random for a branch. */
        batch[count] = set->table[i].key;
        count += (set->table[i].key != nullptr) & (set->table[i].hash != -1);
        if (count == BATCH_LENGTH) {
            add_elements(dumper, batch, count);
            count = 0;
        }
    }
    add_elements(dumper, batch, count);
}

/* ---- Exceptions, modules and classes ------------------------------------------------------- */

void add_exception(Dumper *dumper, PyObject *object, const TypeInfo *) {
    const PyBaseExceptionObject *exception = (PyBaseExceptionObject *)object;
    add_field(dumper, "args", exception->args);
    add_field(dumper, "__traceback__", exception->traceback);
    add_field(dumper, "__context__", exception->context);
    add_field(dumper, "__cause__", exception->cause);
}

const char *format_module_name(Dumper *, PyObject *object, char buffer[NAME_SIZE]) {
    char name[NAME_SIZE];
    PyOS_snprintf(buffer, NAME_SIZE, "module %s",
                  get_utf8(find_attribute(object, "__name__"), name));
    return buffer;
}

const char *format_class_name(Dumper *, PyObject *object, char buffer[NAME_SIZE]) {
    return format_type_name("class ", (PyTypeObject *)object, buffer);
}
