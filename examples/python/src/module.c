/* The module hprof_dump: the arguments, the result and the exceptions of dump(). */
#include "dumper.h"
#include "output.h"

typedef struct {
    PyTypeObject *summary_type;
} ModuleState;

static PyObject *create_summary(PyTypeObject *type, const Summary *summary) {
    return PyObject_CallFunction(
        (PyObject *)type, "((KKK))", (unsigned long long)summary->file_size,
        (unsigned long long)summary->accounted_size, (unsigned long long)summary->resident_size);
}

/* `path` is nullptr for a descriptor. The library's message has the cause and often a fix. */
static PyObject *raise_dump_error(const hprof_result *result, PyObject *path) {
    if (result->status == HPROF_NO_MEMORY || result->status == HPROF_ABORTED)
        return PyErr_NoMemory();
    PyObject *message = PyUnicode_DecodeFSDefault(result->message);
    if (!message)
        return nullptr;
    PyObject *error = result->os_error
                          ? PyObject_CallFunction(PyExc_OSError, "iOO", result->os_error, message,
                                                  path ? path : Py_None)
                          : PyObject_CallOneArg(PyExc_OSError, message);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_DECREF(message);
    return nullptr;
}

/* Python's handler raises KeyboardInterrupt by default, and only in the main thread. */
static PyObject *raise_interruption() {
    if (PyErr_CheckSignals() != 0)
        return nullptr;
    errno = EINTR;
    return PyErr_SetFromErrno(PyExc_OSError);
}

/* Each class and module is a shape, so a large program needs more than the library's default. A
 * quota is still needed, because there is no limit to the attribute names that are data. */
static size_t choose_shape_quota() {
    constexpr size_t BASE_QUOTA = 32 << 20;
    constexpr size_t QUOTA_PER_CLASS = 8 << 10;
    return BASE_QUOTA + QUOTA_PER_CLASS * count_classes(&PyBaseObject_Type);
}

static PyObject *dump(PyObject *module, PyObject *arguments, PyObject *keywords) {
    PyObject *argument;
    int is_blank = false;
    Output output;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|$p:dump",
                                     (char *[]){"", "blank", nullptr}, &argument, &is_blank) ||
        !acquire_output(argument, &output))
        return nullptr;

    begin_catching_interrupt(output.descriptor);
    const hprof_options options = {
        .follow = true, .blank_arrays = is_blank, .max_shape_bytes = choose_shape_quota()};
    hprof_writer *writer = output.path ? hprof_open_path(PyBytes_AS_STRING(output.path), &options)
                                       : hprof_open_fd(output.descriptor, &options);
    Summary summary = write_heap(writer, is_blank);
    const hprof_result result = hprof_close(writer);
    const bool was_interrupted = end_catching_interrupt();
    PyObject *path = output.path ? argument : nullptr;
    release_output(&output);

    if (result.status != HPROF_OK)
        return was_interrupted ? raise_interruption() : raise_dump_error(&result, path);
    summary.file_size = result.size;
    const ModuleState *state = PyModule_GetState(module);
    return create_summary(state->summary_type, &summary);
}

static int execute_module(PyObject *module) {
    static PyStructSequence_Field fields[] = {
        {"file_size", "The bytes that were written."},
        {"accounted_size", "The sum of the sizes of the objects in the dump."},
        {"resident_size", "The process's resident set size when the dump began."},
        {}};
    static PyStructSequence_Desc description = {"hprof_dump.Summary", "The result of dump().",
                                                fields, Py_ARRAY_LENGTH(fields) - 1};
    ModuleState *state = PyModule_GetState(module);
    if (!initialize_types())
        return -1;
    state->summary_type = PyStructSequence_NewType(&description);
    return state->summary_type ? PyModule_AddType(module, state->summary_type) : -1;
}

static void free_module(void *module) {
    ModuleState *state = PyModule_GetState(module);
    Py_CLEAR(state->summary_type);
}

PyDoc_STRVAR(dump_documentation,
             "dump(output, /, *, blank=False)\n--\n\n"
             "Write the live heap in the HPROF format, and return a Summary.\n\n"
             "output is the path of a new file, a file descriptor, or an object with\n"
             "fileno(). With blank=True the dump has no text, bytes or numbers.");

/* NOLINTNEXTLINE(misc-use-internal-linkage): the interpreter looks this function up by name. */
PyMODINIT_FUNC PyInit_hprof_dump() {
#ifdef Py_GIL_DISABLED
    return PyErr_Format(PyExc_ImportError, "hprof_dump does not support free-threaded Python");
#endif
    if (Py_Version != PY_VERSION_HEX)
        return PyErr_Format(PyExc_ImportError,
                            "hprof_dump was built for Python " PY_VERSION ", not %lu.%lu.%lu; "
                            "rebuild it with pip install --force-reinstall --no-cache-dir",
                            Py_Version >> 24, Py_Version >> 16 & 0xFF, Py_Version >> 8 & 0xFF);
    static PyMethodDef methods[] = {
        {"dump", _PyCFunction_CAST(dump), METH_VARARGS | METH_KEYWORDS, dump_documentation}, {}};
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)execute_module}, {}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                     .m_name = "hprof_dump",
                                     .m_doc = "Heap dumps for Eclipse MAT and VisualVM.",
                                     .m_size = sizeof(ModuleState),
                                     .m_methods = methods,
                                     .m_slots = slots,
                                     .m_free = free_module};
    return PyModuleDef_Init(&definition);
}
