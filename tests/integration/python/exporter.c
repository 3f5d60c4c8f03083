/* An extension with the kinds of buffer that third-party types export.
 *
 *     Block(size, callback=None)   owns memory, and calls `callback` on each export
 *     View(base, start, length)    exports a part of another object's buffer
 *
 * Neither has a tp_traverse or a __sizeof__. As in many real extensions, exporting the buffer of an
 * instance whose __init__ has not run dereferences NULL. */
#include <Python.h>

typedef struct {
    Py_ssize_t size;
    char bytes[];
} Storage;

typedef struct {
    PyObject header;
    Storage *storage;
    PyObject *callback;
} Block;

static int initialize_block(PyObject *object, PyObject *arguments, PyObject *) {
    Block *block = (Block *)object;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "n|O", &size, &block->callback))
        return -1;
    Py_XINCREF(block->callback);
    block->storage = PyMem_RawCalloc(1, sizeof(Storage) + size);
    if (!block->storage) {
        PyErr_NoMemory();
        return -1;
    }
    block->storage->size = size;
    return 0;
}

static int export_block(PyObject *object, Py_buffer *buffer, int flags) {
    const Block *block = (Block *)object;
    if (block->callback) {
        PyObject *result = PyObject_CallNoArgs(block->callback);
        if (!result)
            return -1;
        Py_DECREF(result);
    }
    return PyBuffer_FillInfo(buffer, object, block->storage->bytes, block->storage->size, false,
                             flags);
}

static void destroy_block(PyObject *object) {
    PyMem_RawFree(((Block *)object)->storage);
    Py_XDECREF(((Block *)object)->callback);
    Py_TYPE(object)->tp_free(object);
}

typedef struct {
    PyObject header;
    Py_buffer base;
    Py_ssize_t start, length;
} View;

static int initialize_view(PyObject *object, PyObject *arguments, PyObject *) {
    View *view = (View *)object;
    return PyArg_ParseTuple(arguments, "y*nn", &view->base, &view->start, &view->length) ? 0 : -1;
}

static int export_view(PyObject *object, Py_buffer *buffer, int flags) {
    const View *view = (View *)object;
    return PyBuffer_FillInfo(buffer, object, (char *)view->base.buf + view->start, view->length,
                             true, flags);
}

static void destroy_view(PyObject *object) {
    PyBuffer_Release(&((View *)object)->base);
    Py_TYPE(object)->tp_free(object);
}

static PyTypeObject block_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "exporter.Block",
    .tp_basicsize = sizeof(Block),
    .tp_dealloc = destroy_block,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = export_block},
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_init = initialize_block,
    .tp_new = PyType_GenericNew,
};

static PyTypeObject view_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "exporter.View",
    .tp_basicsize = sizeof(View),
    .tp_dealloc = destroy_view,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = export_view},
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_init = initialize_view,
    .tp_new = PyType_GenericNew,
};

/* NOLINTNEXTLINE(misc-use-internal-linkage): the interpreter looks this function up by name. */
PyMODINIT_FUNC PyInit_exporter() {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "exporter", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &block_type) || PyModule_AddType(module, &view_type)))
        Py_CLEAR(module);
    return module;
}
