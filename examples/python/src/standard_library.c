/* The types of the standard library whose __sizeof__ is missing, wrong or unsafe. Their structs are
 * in no header, so the leading members are declared here. An instance whose __init__ has not run,
 * or has failed, has zeros in them. */
#include "edges.h"

typedef struct {
    PyVarObject header;
    char *items;
} Array;

void add_array(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const size_t size = get_size_beyond_struct(object, info);
    add_size(dumper, size);
    record_owned_region(dumper, object, ((Array *)object)->items, size);
}

typedef struct {
    PyObject header;
    PyObject *bytes;
} BytesIo;

/* The contents are a bytes object, which others may share. */
void add_bytes_io(Dumper *dumper, PyObject *object, const TypeInfo *) {
    add_field(dumper, "(contents)", ((BytesIo *)object)->bytes);
}

/* While a StringIO is only appended to, its text is in `pending` and not in `characters`. */
typedef struct {
    PyObject header;
    Py_UCS4 *characters;
    Py_ssize_t position, length;
    size_t capacity;
    int state;
#if PY_MINOR_VERSION >= 14
    _PyUnicodeWriter *pending;
#elif PY_MINOR_VERSION >= 12
    _PyUnicodeWriter pending[1];
#else
    PyObject *pending[2]; /* Lists of long and of short strings. */
#endif
} StringIo;

void add_string_io(Dumper *dumper, PyObject *object, const TypeInfo *) {
    const StringIo *stream = (StringIo *)object;
    if (stream->characters)
        add_size(dumper, stream->capacity * sizeof(Py_UCS4));
#if PY_MINOR_VERSION >= 12
    const _PyUnicodeWriter *writer = stream->pending;
    if (!writer || !writer->buffer)
        return;
    /* The writer shares the first str that it is given. Its own is partly uninitialized. */
    if (writer->readonly)
        add_field(dumper, "(contents)", writer->buffer);
    else
        add_size(dumper, sizeof(PyASCIIObject) + writer->size * writer->kind);
#else
    add_elements(dumper, stream->pending, Py_ARRAY_LENGTH(stream->pending));
#endif
}

typedef struct {
    PyObject header;
    Py_ssize_t packed_size, value_count;
    void *codes;
} Struct;

/* Before 3.14, __sizeof__ reads `codes` even if it is NULL. */
void add_struct(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    if (((Struct *)object)->codes)
        add_reported_size(dumper, object, info);
}

typedef struct {
    PyObject header;
    char *data;
    int owns_data;
    PyObject *base;
    Py_ssize_t size;
} CtypesData;

/* An instance from from_buffer or from_address owns nothing, and a small value is in the struct. */
void add_ctypes_data(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const CtypesData *value = (CtypesData *)object;
    const size_t offset = (uintptr_t)value->data - (uintptr_t)object;
    if (value->data && value->owns_data && offset >= (size_t)info->handled_type->tp_basicsize) {
        add_size(dumper, value->size);
        record_owned_region(dumper, object, value->data, value->size);
    }
}
