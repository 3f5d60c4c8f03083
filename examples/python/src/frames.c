/* Functions, generators, coroutines and frames. Each is named after its function, and its edges
 * after the variables, so that a path through one reads as it does in the source. */
#include "edges.h"

/* ---- Class names --------------------------------------------------------------------------- */

/* Returns "module.function", which is formatted once for each code object. */
static const char *get_code_name(Dumper *dumper, PyCodeObject *code, PyObject *function) {
    char *name = map_find(&dumper->code_names, (uintptr_t)code);
    if (name)
        return name;
    const bool has_globals = function && PyFunction_Check(function);
    PyObject *module =
        find_in_dict(has_globals ? PyFunction_GET_GLOBALS(function) : nullptr, "__name__");
    char formatted[NAME_SIZE], module_buffer[NAME_SIZE], name_buffer[NAME_SIZE];
    PyOS_snprintf(formatted, sizeof formatted, "%s.%s", get_utf8(module, module_buffer),
                  get_utf8(code->co_qualname, name_buffer));
    const size_t size = strlen(formatted) + 1;
    name = map_insert_block(&dumper->code_names, (uintptr_t)code, size);
    return check_allocation(dumper, name) ? memcpy(name, formatted, size) : "?";
}

/* Joins a short `kind` and a name. This runs for each coroutine and closure, so it avoids printf.
 */
static const char *join_name(const char *kind, const char *name, char buffer[NAME_SIZE]) {
    char *end = stpcpy(buffer, kind);
    *end++ = ' ';
    const size_t length = strnlen(name, buffer + NAME_SIZE - 1 - end);
    memcpy(end, name, length);
    end[length] = '\0';
    return buffer;
}

static const char *format_name_of_frame(Dumper *dumper, const char *kind, Frame *frame,
                                        char buffer[NAME_SIZE]) {
    return join_name(kind, get_code_name(dumper, get_frame_code(frame), get_frame_function(frame)),
                     buffer);
}

/* ---- Functions ----------------------------------------------------------------------------- */

static PyObject *get_variable_name(const PyCodeObject *code, Py_ssize_t index) {
    return PyTuple_GET_ITEM(code->co_localsplusnames, index);
}

static Py_ssize_t get_tuple_length(PyObject *tuple) { return tuple ? PyTuple_GET_SIZE(tuple) : 0; }

/* Whether a default value can grow, as in `def load(key, cache={})`. */
static bool is_mutable_default(PyObject *value) {
    return PyType_IS_GC(Py_TYPE(value)) && !PyTuple_Check(value) && !PyType_Check(value) &&
           !PyFunction_Check(value) && !PyCFunction_Check(value);
}

/* The other functions hold nothing that leaks, and are too many to have a class name each. */
static bool has_state(const PyFunctionObject *function) {
    if (function->func_closure)
        return true;
    for (Py_ssize_t i = 0; i < get_tuple_length(function->func_defaults); i++)
        if (is_mutable_default(PyTuple_GET_ITEM(function->func_defaults, i)))
            return true;
    PyObject *name, *value;
    for (Py_ssize_t position = 0;
         function->func_kwdefaults &&
         get_next_entry(function->func_kwdefaults, &position, &name, &value);)
        if (is_mutable_default(value))
            return true;
    return false;
}

const char *format_function_name(Dumper *dumper, PyObject *object, char buffer[NAME_SIZE]) {
    const PyFunctionObject *function = (PyFunctionObject *)object;
    if (!function->func_code || !has_state(function))
        return nullptr;
    return join_name("function", get_code_name(dumper, (PyCodeObject *)function->func_code, object),
                     buffer);
}

const char *format_cache_name(Dumper *dumper, PyObject *object, char buffer[NAME_SIZE]) {
    PyObject *function = find_attribute(object, "__wrapped__");
    if (!function || !PyFunction_Check(function) || !PyFunction_GET_CODE(function))
        return nullptr;
    PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(function);
    return join_name("functools._lru_cache_wrapper", get_code_name(dumper, code, function), buffer);
}

static void add_mutable_defaults(Dumper *dumper, const PyFunctionObject *function) {
    const PyCodeObject *code = (PyCodeObject *)function->func_code;
    /* The defaults belong to the last parameters. */
    const Py_ssize_t count = get_tuple_length(function->func_defaults);
    for (Py_ssize_t from_end = Py_MIN(count, code->co_argcount); from_end > 0; from_end--) {
        PyObject *value = PyTuple_GET_ITEM(function->func_defaults, count - from_end);
        if (is_mutable_default(value))
            add_attribute(dumper, get_variable_name(code, code->co_argcount - from_end), value);
    }
    PyObject *name, *value;
    for (Py_ssize_t position = 0;
         function->func_kwdefaults &&
         get_next_entry(function->func_kwdefaults, &position, &name, &value);)
        if (is_mutable_default(value))
            add_attribute(dumper, name, value);
}

void add_function(Dumper *dumper, PyObject *object, const TypeInfo *) {
    const PyFunctionObject *function = (PyFunctionObject *)object;
    const PyCodeObject *code = (PyCodeObject *)function->func_code;
    if (!code)
        return;
    /* The free variables are the last ones. */
    const Py_ssize_t count = Py_MIN(get_tuple_length(function->func_closure), code->co_nfreevars);
    for (Py_ssize_t i = 0; i < count; i++)
        add_attribute(dumper,
                      get_variable_name(code, code->co_nlocalsplus - code->co_nfreevars + i),
                      PyTuple_GET_ITEM(function->func_closure, i));
    add_mutable_defaults(dumper, function);
    add_field(dumper, "__code__", function->func_code);
}

void add_cell(Dumper *dumper, PyObject *object, const TypeInfo *) {
    add_field(dumper, "cell_contents", PyCell_GET(object));
}

/* A code object has no tp_traverse, and these references have no member. */
void add_code(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const PyCodeObject *code = (PyCodeObject *)object;
    add_reported_size(dumper, object, info);
    add_field(dumper, "co_localsplusnames", code->co_localsplusnames);
    add_field(dumper, "co_localspluskinds", code->co_localspluskinds);
}

/* ---- Frames -------------------------------------------------------------------------------- */

static void add_variables(Dumper *dumper, Frame *frame, int slot_count) {
    const PyCodeObject *code = get_frame_code(frame);
    for (int i = 0; i < Py_MIN(slot_count, code->co_nlocalsplus); i++)
        add_attribute(dumper, get_variable_name(code, i), get_slot(frame, i));
    /* A class body and exec() keep their variables in a mapping. */
    if (frame->f_locals != frame->f_globals)
        add_field(dumper, "f_locals", frame->f_locals);
    add_field(dumper, "(function)", get_frame_function(frame));
}

void write_running_frame(Dumper *dumper, hprof_id id, Frame *frame, bool has_operands) {
    const PyCodeObject *code = get_frame_code(frame);
    const size_t slots_size = (code->co_nlocalsplus + code->co_stacksize) * sizeof(PyObject *);
    char buffer[NAME_SIZE];
    begin_node(dumper, id, format_name_of_frame(dumper, "frame", frame, buffer),
               sizeof *frame + slots_size);
    add_variables(dumper, frame, code->co_nlocalsplus);
    for (int i = code->co_nlocalsplus; has_operands && i < get_saved_slot_count(frame); i++)
        hprof_add(dumper->writer, hprof_ref(get_object_id(dumper, get_slot(frame, i))));
    hprof_end(dumper->writer);
}

const char *format_frame_name(Dumper *dumper, PyObject *object, char buffer[NAME_SIZE]) {
    return format_name_of_frame(dumper, "frame", ((PyFrameObject *)object)->f_frame, buffer);
}

/* A frame object takes over the variables when its function has returned or raised. */
void add_frame_object(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const PyFrameObject *frame_object = (PyFrameObject *)object;
    Frame *frame = frame_object->f_frame;
    add_reported_size(dumper, object, info);
    add_field(dumper, "f_back", (PyObject *)frame_object->f_back);
    if (frame->owner == FRAME_OWNED_BY_FRAME_OBJECT)
        add_variables(dumper, frame, get_saved_slot_count(frame));
}

void add_traceback(Dumper *dumper, PyObject *object, const TypeInfo *) {
    add_field(dumper, "tb_next", (PyObject *)((PyTracebackObject *)object)->tb_next);
}

/* ---- Generators, coroutines and greenlets -------------------------------------------------- */

const char *format_generator_name(Dumper *dumper, PyObject *object, char buffer[NAME_SIZE]) {
    PyGenObject *generator = (PyGenObject *)object;
    if (generator->gi_frame_state > FRAME_EXECUTING)
        return nullptr;
    return format_name_of_frame(dumper, Py_TYPE(object)->tp_name, get_generator_frame(generator),
                                buffer);
}

void add_generator(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    PyGenObject *generator = (PyGenObject *)object;
    Frame *frame = get_generator_frame(generator);
    add_reported_size(dumper, object, info);
    if (generator->gi_frame_state == FRAME_EXECUTING) {
        /* Its frame is on a stack, and is written from there. */
        add_field(dumper, "(exception)", generator->gi_exc_state.exc_value);
        return;
    }
    if (generator->gi_frame_state < FRAME_EXECUTING)
        add_variables(dumper, frame, get_saved_slot_count(frame));
    add_traversed_elements(dumper, object, info->handled_type->tp_traverse);
}

/* A suspended greenlet's frames are on no thread's stack, and its tp_traverse omits them. While it
 * is active it also denies being a container, so write_object would not call its tp_traverse. */
void add_greenlet(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    PyObject *top = call_getter(object, info, "gr_frame");
    Frame *frame = top && PyFrame_Check(top) ? ((PyFrameObject *)top)->f_frame : nullptr;
    for (; frame; frame = frame->previous)
        if (!_PyFrame_IsIncomplete(frame))
            hprof_add(dumper->writer, hprof_ref(make_tagged_id(TAG_FRAME, frame)));
    Py_XDECREF(top);
    add_size(dumper, call_size_getter(object, info, "_stack_saved"));
    add_traversed_elements(dumper, object, info->handled_type->tp_traverse);
}
