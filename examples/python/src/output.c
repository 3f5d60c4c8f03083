#include "output.h"

#include <fcntl.h>

/* These have the fileno() of the file or socket under them. Writing to that would bypass them, and
 * give a corrupt archive or send the heap in clear text. */
static const struct {
    const char *module, *class_name;
} transforming_classes[] = {{"gzip", "GzipFile"},
                            {"bz2", "BZ2File"},
                            {"lzma", "LZMAFile"},
                            {"compression.zstd", "ZstdFile"},
                            {"ssl", "SSLSocket"}};

/* Returns a new reference, or nullptr with no exception set. */
static PyObject *get_optional_attribute(PyObject *object, const char *name) {
    PyObject *value = object ? PyObject_GetAttrString(object, name) : nullptr;
    PyErr_Clear();
    return value;
}

static bool is_transforming(PyObject *stream) {
    bool is_found = false;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(transforming_classes) && !is_found; i++) {
        /* A module that was never imported has no instances. */
        PyObject *module =
            PyDict_GetItemString(PyImport_GetModuleDict(), transforming_classes[i].module);
        PyObject *type = get_optional_attribute(module, transforming_classes[i].class_name);
        is_found = type && PyType_Check(type) && PyObject_TypeCheck(stream, (PyTypeObject *)type);
        Py_XDECREF(type);
    }
    return is_found;
}

/* Also checks the layers under a text stream, a buffered stream and socket.makefile(). */
static bool check_is_direct(PyObject *argument) {
    static const char *const inner_attributes[] = {"buffer", "raw", "_sock"};
    PyObject *stream = Py_NewRef(argument);
    for (size_t i = 0; i < Py_ARRAY_LENGTH(inner_attributes) && !is_transforming(stream); i++) {
        PyObject *inner = get_optional_attribute(stream, inner_attributes[i]);
        if (inner)
            Py_SETREF(stream, inner);
    }
    const bool is_direct = !is_transforming(stream);
    if (!is_direct)
        PyErr_Format(PyExc_TypeError,
                     "dump() writes to output.fileno(), which would bypass the %s; pass the stdin "
                     "of a subprocess that compresses or encrypts, such as gzip",
                     Py_TYPE(stream)->tp_name);
    Py_DECREF(stream);
    return is_direct;
}

/* What the program has already written must precede the dump. */
static bool flush_stream(PyObject *stream) {
    PyObject *flush = get_optional_attribute(stream, "flush");
    if (!flush)
        return true;
    PyObject *result = PyObject_CallNoArgs(flush);
    Py_DECREF(flush);
    Py_XDECREF(result);
    return result != nullptr;
}

static bool acquire_descriptor(PyObject *argument, Output *output) {
    const int descriptor = PyObject_AsFileDescriptor(argument);
    if (descriptor < 0 || !check_is_direct(argument) || !flush_stream(argument))
        return false;
    output->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (output->descriptor < 0)
        PyErr_SetFromErrno(PyExc_OSError);
    return output->descriptor >= 0;
}

bool acquire_output(PyObject *argument, Output *output) {
    *output = (Output){.descriptor = -1};
    if (PyUnicode_Check(argument) || PyBytes_Check(argument) ||
        PyObject_HasAttrString(argument, "__fspath__"))
        return PyUnicode_FSConverter(argument, &output->path);
    if ((PyLong_Check(argument) && !PyBool_Check(argument)) ||
        PyObject_HasAttrString(argument, "fileno"))
        return acquire_descriptor(argument, output);
    PyErr_Format(
        PyExc_TypeError,
        "dump() output must be a path, a file descriptor or an object with fileno(), not %s",
        Py_TYPE(argument)->tp_name);
    return false;
}

void release_output(Output *output) {
    Py_CLEAR(output->path);
    if (output->descriptor >= 0)
        close(output->descriptor);
}
