/* The memory that any other C type exports through the buffer protocol. */
#include "dumper.h"

#include <pthread.h>
#include <setjmp.h>

/* Many a bf_getbuffer dereferences NULL if __init__ has not run or has failed, and nothing tells
 * the dumper that of a type it does not know. So it treats that fault as a failed export. */
static sigjmp_buf recovery_point;
static pthread_t exporting_thread;

/* Another thread faults again when this returns, and soon reaches the program's own handler. */
static void handle_fault(int) {
    if (pthread_equal(pthread_self(), exporting_thread))
        siglongjmp(recovery_point, 1);
}

static bool export_view(getbufferproc get_buffer, PyObject *object, Py_buffer *view) {
    struct sigaction program_action;
    exporting_thread = pthread_self();
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handle_fault, .sa_flags = SA_NODEFER},
              &program_action);
    volatile bool is_exported = false;
    if (sigsetjmp(recovery_point, false) == 0)
        is_exported = get_buffer(object, view, PyBUF_RECORDS_RO) == 0;
    sigaction(SIGSEGV, &program_action, nullptr);
    return is_exported;
}

/* Calls the C type's own functions, never a subclass's __buffer__ or __release_buffer__. */
static void add_view(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const PyBufferProcs *functions = info->handled_type->tp_as_buffer;
    Py_buffer view = {};
    if (!export_view(functions->bf_getbuffer, object, &view))
        return;
    const size_t object_size = Py_TYPE(object)->tp_basicsize;
    const size_t offset = (uintptr_t)view.buf - (uintptr_t)object;
    const bool is_inline =
        offset < object_size || (Py_TYPE(object)->tp_itemsize && offset == object_size);
    if (!is_inline)
        add_strided_region(dumper, info->name, &view);
    if (view.obj != object) {
        PyBuffer_Release(&view);
        return;
    }
    if (functions->bf_releasebuffer)
        functions->bf_releasebuffer(object, &view);
    Py_DECREF(object);
}

void add_exported_buffer(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    if (Py_TYPE(object)->tp_itemsize)
        add_items_size(dumper, object, info);
    /* With no depth left, a call from the extension into Python raises before any code runs. */
    PyThreadState *thread = PyThreadState_Get();
    const int remaining_depth = REMAINING_RECURSION_DEPTH(thread);
    REMAINING_RECURSION_DEPTH(thread) = 0;
    add_view(dumper, object, info);
    PyErr_Clear();
    REMAINING_RECURSION_DEPTH(thread) = remaining_depth;
}
