/* CPython's internal structures, and the differences between its versions 3.11 to 3.15.
 *
 * The public API cannot list objects, attributes or variables without running Python code or
 * creating objects, so the dumper must be built for the exact version that imports it. */
#ifndef HPROF_DUMP_CPYTHON_H
#define HPROF_DUMP_CPYTHON_H

#define Py_BUILD_CORE_MODULE
#include <Python.h>

#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_object.h>
#include <internal/pycore_runtime.h>
#include <structmember.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

static_assert(sizeof(PyObject *) == 8, "hprof_dump requires a 64-bit Python");

/* ---- The interpreter ----------------------------------------------------------------------- */

/* The collector's lists of objects, which had other names from 3.14.0 to 3.14.4. */
#if (PY_MINOR_VERSION == 14 && PY_MICRO_VERSION < 5) || defined(Py_GIL_DISABLED)
#define GENERATIONS(gc) &(gc)->young.head, &(gc)->old[0].head, &(gc)->old[1].head
#else
#define GENERATIONS(gc) \
    &(gc)->generations[0].head, &(gc)->generations[1].head, &(gc)->generations[2].head
#endif

/* The struct that holds the small ints, the one-character strings and bytes, and common names. */
#if PY_MINOR_VERSION >= 12
#define SINGLETONS _PyRuntime.static_objects.singletons
#define REMAINING_RECURSION_DEPTH(thread) (thread)->py_recursion_remaining
#else
#define SINGLETONS _PyRuntime.global_objects.singletons
#define REMAINING_RECURSION_DEPTH(thread) (thread)->recursion_remaining
#endif

static inline PyObject *get_object_after(PyGC_Head *header) { return (PyObject *)(header + 1); }

/* Returns a dict whose values are weak references to the type's direct subclasses, or nullptr. */
static inline PyObject *get_subclasses(const PyTypeObject *type) {
#if PY_MINOR_VERSION >= 12
    if (type->tp_flags & _Py_TPFLAGS_STATIC_BUILTIN) {
        const size_t index = (size_t)type->tp_subclasses - 1;
#if PY_MINOR_VERSION >= 13
        const struct types_state *types = &PyInterpreterState_Get()->types;
        return types->builtins.initialized[index].type == type
                   ? types->builtins.initialized[index].tp_subclasses
                   : types->for_extensions.initialized[index].tp_subclasses;
#else
        return PyInterpreterState_Get()->types.builtins[index].tp_subclasses;
#endif
    }
#endif
    return type->tp_subclasses;
}

/* ---- Frames -------------------------------------------------------------------------------- */

typedef _PyInterpreterFrame Frame;

static inline Frame *get_top_frame(const PyThreadState *thread) {
#if PY_MINOR_VERSION >= 13
    return thread->current_frame;
#else
    return thread->cframe ? thread->cframe->current_frame : nullptr;
#endif
}

static inline PyCodeObject *get_frame_code(Frame *frame) {
#if PY_MINOR_VERSION >= 13
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

static inline PyObject *get_frame_function(const Frame *frame) {
#if PY_MINOR_VERSION >= 14
    return PyStackRef_AsPyObjectBorrow(frame->f_funcobj);
#elif PY_MINOR_VERSION >= 12
    return frame->f_funcobj;
#else
    return (PyObject *)frame->f_func;
#endif
}

/* A frame's slots are its variables and then its operands. This is their count when the frame last
 * saved its stack pointer, and is not valid while the frame executes. */
static inline int get_saved_slot_count(const Frame *frame) {
#if PY_MINOR_VERSION >= 14
    return frame->stackpointer ? frame->stackpointer - frame->localsplus : 0;
#else
    return frame->stacktop;
#endif
}

/* A running frame's operands are valid only while it calls a Python function directly. At other
 * times they may have been freed. Before 3.14, the saved slot count is then negative. */
static inline bool has_valid_operands(const Frame *callee) {
#if PY_MINOR_VERSION >= 14
    return callee && callee->owner != FRAME_OWNED_BY_INTERPRETER;
#else
    return callee != nullptr;
#endif
}

static inline PyObject *get_slot(const Frame *frame, int index) {
#if PY_MINOR_VERSION >= 14
    const _PyStackRef slot = frame->localsplus[index];
    return PyStackRef_IsTaggedInt(slot) ? nullptr : PyStackRef_AsPyObjectBorrow(slot);
#else
    return frame->localsplus[index];
#endif
}

/* Coroutines and asynchronous generators have the layout of a generator. */
static inline Frame *get_generator_frame(PyGenObject *generator) {
    return (Frame *)&generator->gi_iframe;
}

/* ---- Dicts and attributes ------------------------------------------------------------------ */

#if PY_MINOR_VERSION >= 15
#define FROZEN_DICT_TYPE (&PyFrozenDict_Type)
#else
#define FROZEN_DICT_TYPE nullptr
#endif

/* The keys that the instances of a class share. */
static inline PyDictKeysObject *get_shared_keys(const PyTypeObject *type) {
    return ((const PyHeapTypeObject *)type)->ht_cached_keys;
}

/* Most instances have no dict, only an array of values for the shared keys. */
static inline PyDictValues *get_attribute_values(PyObject *object) {
    const unsigned long flags = Py_TYPE(object)->tp_flags;
    if (!(flags & Py_TPFLAGS_MANAGED_DICT))
        return nullptr;
#if PY_MINOR_VERSION >= 13
    PyDictValues *values = _PyObject_InlineValues(object);
    return flags & Py_TPFLAGS_INLINE_VALUES && values->valid ? values : nullptr;
#elif PY_MINOR_VERSION == 12
    const PyDictOrValues either = *_PyObject_DictOrValuesPointer(object);
    return _PyDictOrValues_IsValues(either) ? _PyDictOrValues_GetValues(either) : nullptr;
#else
    return *_PyObject_ValuesPointer(object);
#endif
}

/* Returns the object's __dict__ if it has one, and never creates it. */
static inline PyObject *get_attribute_dict(PyObject *object) {
    if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_MANAGED_DICT) {
        /* The dict is three words before the object. Python 3.12 may keep tagged values there. */
        PyObject *dict = ((PyObject **)object)[-3];
        return (uintptr_t)dict & 1 ? nullptr : dict;
    }
    return Py_TYPE(object)->tp_dictoffset ? *_PyObject_GetDictPtr(object) : nullptr;
}

/* The size of an array of values for `keys`, with its record of the insertion order. */
static inline size_t get_values_size([[maybe_unused]] const PyDictValues *values,
                                     [[maybe_unused]] const PyDictKeysObject *keys) {
#if PY_MINOR_VERSION >= 13
    return (values->capacity + 1) * sizeof(PyObject *) + _Py_SIZE_ROUND_UP(values->capacity, 8);
#else
    const size_t prefix_size = ((const uint8_t *)values)[-1];
    return (keys->dk_nentries + keys->dk_usable) * sizeof(PyObject *) + prefix_size;
#endif
}

/* From 3.13 on the values are part of the instance, even after a dict has replaced them. */
static inline size_t get_instance_values_size(PyObject *object) {
#if PY_MINOR_VERSION >= 13
    const bool is_inline = Py_TYPE(object)->tp_flags & Py_TPFLAGS_INLINE_VALUES;
    const PyDictValues *values = is_inline ? _PyObject_InlineValues(object) : nullptr;
#else
    const PyDictValues *values = get_attribute_values(object);
#endif
    return values ? get_values_size(values, get_shared_keys(Py_TYPE(object))) : 0;
}

static inline bool owns_values(const PyDictObject *dict) {
#if PY_MINOR_VERSION >= 13
    return dict->ma_values && !dict->ma_values->embedded;
#else
    return dict->ma_values != nullptr;
#endif
}

/* Steps through a dict or a frozendict as PyDict_Next does, from a `position` of 0. */
static inline bool get_next_entry(const PyObject *object, Py_ssize_t *position, PyObject **key,
                                  PyObject **value) {
    const PyDictObject *dict = (const PyDictObject *)object;
    PyDictKeysObject *keys = dict->ma_keys;
    while (*position < keys->dk_nentries) {
        const Py_ssize_t index = (*position)++;
        if (DK_IS_UNICODE(keys)) {
            const PyDictUnicodeEntry *entry = &DK_UNICODE_ENTRIES(keys)[index];
            *key = entry->me_key;
            *value = dict->ma_values ? dict->ma_values->values[index] : entry->me_value;
        } else {
            *key = DK_ENTRIES(keys)[index].me_key;
            *value = DK_ENTRIES(keys)[index].me_value;
        }
        if (*value)
            return true;
    }
    return false;
}

/* ---- Ints ---------------------------------------------------------------------------------- */

static inline size_t get_digit_count(const PyObject *number) {
#if PY_MINOR_VERSION >= 12
    return ((const PyLongObject *)number)->long_value.lv_tag >> _PyLong_NON_SIZE_BITS;
#else
    return Py_ABS(((const PyVarObject *)number)->ob_size);
#endif
}

#endif
