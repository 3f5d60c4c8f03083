/* numpy's arrays. These members have the same offsets in numpy 1 and 2, so the dumper needs neither
 * numpy's headers nor numpy. */
#include "edges.h"

typedef struct {
    PyObject header;
    PyTypeObject *scalar_type;
    char kind;
} NumpyDtype;

typedef struct {
    PyObject header;
    char *data;
    int dimension_count;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    NumpyDtype *dtype;
    int flags;
} NumpyArray;

static constexpr int OWNS_DATA = 4;

static size_t count_items(const NumpyArray *array) {
    size_t count = 1;
    for (int i = 0; i < array->dimension_count; i++)
        count *= array->shape[i];
    return count;
}

/* The last member of a StringDType points to this, which belongs to one array. */
typedef struct {
    void *(*allocate)(size_t size);
    void *deallocate, *reallocate;
    size_t arena_position, arena_size;
} StringAllocator;

/* An item is two words. A string that outgrew its space in the arena has a block of its own. */
static size_t get_strings_size(Dumper *dumper, const NumpyArray *array, size_t count) {
    const char *dtype_end = (char *)array->dtype + Py_TYPE((PyObject *)array->dtype)->tp_basicsize;
    const StringAllocator *allocator = ((const StringAllocator *const *)dtype_end)[-1];
    if (!is_readable(dumper, allocator, sizeof *allocator) ||
        allocator->allocate != PyMem_RawMalloc)
        return 0;
    constexpr uint64_t HAS_OWN_BLOCK = 0x30ULL << 56;
    constexpr uint64_t LENGTH_MASK = (1ULL << 56) - 1;
    size_t size = allocator->arena_size;
    for (size_t i = 0; i < count; i++) {
        const uint64_t word = ((const uint64_t *)array->data)[2 * i + PY_LITTLE_ENDIAN];
        if ((word & HAS_OWN_BLOCK) == HAS_OWN_BLOCK)
            size += word & LENGTH_MASK;
    }
    return size;
}

/* An array has no tp_traverse. It owns its data, which may be objects; or it is a view of a base
 * that exports a buffer and is charged for it; or it is the only trace of some C code's memory. */
void add_numpy_array(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const NumpyArray *array = (NumpyArray *)object;
    add_size(dumper, 2 * array->dimension_count * sizeof(Py_ssize_t));
    add_field(dumper, "base", array->base);
    add_field(dumper, "dtype", (PyObject *)array->dtype);
    const bool owns_data = array->flags & OWNS_DATA;
    if (!array->data || (!owns_data && array->base && PyObject_CheckBuffer(array->base)))
        return;
    const size_t count = count_items(array), item_size = call_size_getter(object, info, "itemsize");
    if (!owns_data) {
        add_strided_region(dumper, info->name,
                           &(Py_buffer){.buf = array->data,
                                        .len = count * item_size,
                                        .itemsize = item_size,
                                        .ndim = array->dimension_count,
                                        .shape = array->shape,
                                        .strides = array->strides});
        return;
    }
    add_size(dumper, count * item_size);
    record_owned_region(dumper, object, array->data, count * item_size);
    if (array->dtype->kind == 'O')
        add_elements(dumper, (PyObject **)array->data, count);
    else if (array->dtype->kind == 'T' && item_size == 2 * sizeof(uint64_t))
        add_size(dumper, get_strings_size(dumper, array, count));
}
