/* The roots that the interpreter knows: modules, the frames of threads, and atexit's arguments. */
#include "edges.h"

static constexpr size_t MAX_FRAMES = 4096;

typedef struct {
    char module[NAME_SIZE], function[NAME_SIZE], file[NAME_SIZE];
} FrameNames;

/* Looks in threading._active, a dict from each thread's identifier to its Thread object. */
static PyObject *find_thread_name(PyObject *threading, unsigned long thread_id) {
    const PyObject *threads = threading ? find_attribute(threading, "_active") : nullptr;
    if (!threads || !PyDict_Check(threads))
        return nullptr;
    PyObject *identifier, *thread;
    for (Py_ssize_t position = 0; get_next_entry(threads, &position, &identifier, &thread);)
        if (PyLong_Check(identifier) && PyLong_AsUnsignedLongMask(identifier) == thread_id)
            return find_attribute(thread, "_name");
    return nullptr;
}

static hprof_frame describe_frame(Frame *frame, FrameNames *names) {
    PyCodeObject *code = get_frame_code(frame);
    const int offset = _PyInterpreterFrame_LASTI(frame) * sizeof(_Py_CODEUNIT);
    return (hprof_frame){.class_name =
                             get_utf8(find_in_dict(frame->f_globals, "__name__"), names->module),
                         .method = get_utf8(code->co_qualname, names->function),
                         .file = get_utf8(code->co_filename, names->file),
                         .line = PyCode_Addr2Line(code, offset)};
}

/* Omits the interpreter's own frames, which CPython calls incomplete. */
static hprof_serial declare_thread(Dumper *dumper, const char *name, Frame *top) {
    size_t capacity = 1;
    for (const Frame *frame = top; frame && capacity < MAX_FRAMES; frame = frame->previous)
        capacity++;
    hprof_frame *frames = malloc(capacity * sizeof *frames);
    FrameNames *names = malloc(capacity * sizeof *names);
    size_t count = 0;
    if (check_allocation(dumper, frames && names)) {
        for (Frame *frame = top; frame && count < capacity; frame = frame->previous) {
            if (!_PyFrame_IsIncomplete(frame)) {
                frames[count] = describe_frame(frame, &names[count]);
                count++;
            }
        }
    }
    const hprof_serial thread = hprof_thread(
        dumper->writer, &(hprof_thread_info){.name = name, .frames = frames, .frame_count = count});
    free(names);
    free(frames);
    return thread;
}

/* A root has no name, so each frame's root is a node, whose edges are its variables. */
static void write_thread(Dumper *dumper, const char *name, Frame *top) {
    const hprof_serial thread = declare_thread(dumper, name, top);
    size_t depth = 0;
    for (Frame *frame = top, *callee = nullptr; frame; callee = frame, frame = frame->previous) {
        if (_PyFrame_IsIncomplete(frame))
            continue;
        const Tag tag = has_valid_operands(callee) ? TAG_FRAME_WITH_OPERANDS : TAG_FRAME;
        hprof_root_as(dumper->writer, make_tagged_id(tag, frame), HPROF_ROOT_JAVA_FRAME, thread,
                      depth < MAX_FRAMES ? (int32_t)depth++ : -1);
    }
}

static void write_threads(Dumper *dumper, PyInterpreterState *interpreter, PyObject *threading) {
    for (const PyThreadState *thread = PyInterpreterState_ThreadHead(interpreter); thread;
         thread = thread->next) {
        PyObject *name = find_thread_name(threading, thread->thread_id);
        const bool is_main = thread->thread_id == interpreter->runtime->main_thread;
        char buffer[NAME_SIZE];
        write_thread(dumper, !name && is_main ? "MainThread" : get_utf8(name, buffer),
                     get_top_frame(thread));
    }
}

void write_roots(Dumper *dumper, PyInterpreterState *interpreter) {
    const PyObject *modules = find_in_dict(interpreter->sysdict, "modules");
    if (modules && PyDict_Check(modules)) {
        PyObject *name, *module;
        for (Py_ssize_t position = 0; get_next_entry(modules, &position, &name, &module);)
            hprof_root(dumper->writer, get_object_id(dumper, module));
    }
    write_threads(dumper, interpreter, find_in_dict(modules, "threading"));
#if PY_MINOR_VERSION < 14
    /* The collector may have stopped tracking these arguments. Later versions use a list. */
    const struct atexit_state *at_exit = &interpreter->atexit;
    for (int i = 0; i < at_exit->ncallbacks; i++) {
        if (at_exit->callbacks[i]) {
            hprof_root(dumper->writer, hprof_address(at_exit->callbacks[i]->args));
            hprof_root(dumper->writer, hprof_address(at_exit->callbacks[i]->kwargs));
        }
    }
#endif
}
