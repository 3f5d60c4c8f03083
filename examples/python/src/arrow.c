/* Arrow's memory, which holds the text columns of pandas.
 *
 * A pyarrow object wraps a shared_ptr to a C++ object. Tables share columns, slices share buffers,
 * and only the C++ objects know that, so they become nodes of their own. pyarrow's methods would
 * run Python code and release the GIL, so this file reads the C++ objects directly.
 *
 * It follows a shared_ptr only if its run-time type information names the expected class, and it
 * reads only mapped memory. A version of Arrow with another layout loses its sizes, and no more. */
#include "edges.h"

typedef struct {
    const void *object;
    const void *control_block; /* Has a vtable, whose type's name includes the object's. */
} SharedPointer;

typedef struct {
    const SharedPointer *begin, *end, *capacity_end;
} SharedPointerVector;

typedef struct {
    const void *vtable;
    bool is_mutable, is_on_cpu;
    const void *data;
    int64_t size, capacity;
    int device_type;
    SharedPointer parent, memory_manager;
} ArrowBuffer;

typedef struct {
    SharedPointer type;
    int64_t length, null_count, offset;
    SharedPointerVector buffers, children;
    SharedPointer dictionary;
} ArrowArrayData;

typedef struct {
    const void *vtable;
    SharedPointer data;
} ArrowArray;

typedef struct {
    SharedPointerVector chunks;
    SharedPointer type;
    int64_t length, null_count;
} ArrowChunkedArray;

/* A table's columns are chunked arrays, and a record batch's are array data. */
typedef struct {
    const void *vtable;
    SharedPointer schema;
    int64_t row_count;
    SharedPointerVector columns;
} ArrowTable;

/* ---- Reading C++ objects ------------------------------------------------------------------- */

/* Returns the pointer at base[index], or nullptr if that is not readable. */
static const void *read_pointer(Dumper *dumper, const void *base, ptrdiff_t index) {
    if (!base)
        return nullptr;
    const void *const *address = (const void **)((uintptr_t)base + index * sizeof(void *));
    const bool is_aligned = (uintptr_t)address % alignof(void *) == 0;
    return is_aligned && is_readable(dumper, address, sizeof *address) ? *address : nullptr;
}

static constexpr size_t MAX_NAME_LENGTH = 160;

static bool contains(const char *name, const char *part) {
    return memmem(name, strnlen(name, MAX_NAME_LENGTH), part, strlen(part));
}

/* In the Itanium C++ ABI the word before a vtable points to a type_info, whose second word points
 * to the type's mangled name. */
static bool points_to_class(Dumper *dumper, const SharedPointer *pointer, const char *class_name) {
    const void *vtable = read_pointer(dumper, pointer->control_block, 0);
    const char *name = read_pointer(dumper, read_pointer(dumper, vtable, -1), 1);
    if (!name || !is_readable(dumper, name, MAX_NAME_LENGTH))
        return false;
    /* These are the control blocks of libstdc++ and libc++. */
    return (contains(name, "_Sp_counted") || contains(name, "__shared_ptr")) &&
           contains(name, "5arrow") && contains(name, class_name);
}

/* Returns the object if its class's name contains `class_name`, or else nullptr. */
static const void *dereference(Dumper *dumper, const SharedPointer *pointer, const char *class_name,
                               size_t size) {
    const bool is_valid = pointer->object && (uintptr_t)pointer->object % alignof(void *) == 0 &&
                          points_to_class(dumper, pointer, class_name) &&
                          is_readable(dumper, pointer->object, size);
    return is_valid ? pointer->object : nullptr;
}

/* Searches the wrapper's members, whose offsets depend on the version of Cython. */
static const void *unwrap(Dumper *dumper, const PyObject *wrapper, const TypeInfo *info,
                          const char *class_name, size_t size) {
    const size_t last_offset = info->handled_type->tp_basicsize - sizeof(SharedPointer);
    for (size_t offset = sizeof(PyObject); offset <= last_offset; offset += sizeof(void *)) {
        const SharedPointer *member = (const SharedPointer *)((const char *)wrapper + offset);
        const void *object = dereference(dumper, member, class_name, size);
        if (object)
            return object;
    }
    return nullptr;
}

/* ---- Edges --------------------------------------------------------------------------------- */

/* Returns the id of the node for the pointer's target, or 0. */
typedef hprof_id GetTargetId(Dumper *dumper, const SharedPointer *pointer);

static hprof_id get_buffer_id(Dumper *dumper, const SharedPointer *pointer) {
    return make_tagged_id(TAG_ARROW_BUFFER,
                          dereference(dumper, pointer, "Buffer", sizeof(ArrowBuffer)));
}

static hprof_id get_data_id(Dumper *dumper, const SharedPointer *pointer) {
    return make_tagged_id(TAG_ARROW_DATA,
                          dereference(dumper, pointer, "ArrayData", sizeof(ArrowArrayData)));
}

static hprof_id get_chunk_id(Dumper *dumper, const SharedPointer *pointer) {
    const ArrowArray *array = dereference(dumper, pointer, "Array", sizeof *array);
    return array ? get_data_id(dumper, &array->data) : 0;
}

static hprof_id get_column_id(Dumper *dumper, const SharedPointer *pointer) {
    return make_tagged_id(TAG_ARROW_COLUMN,
                          dereference(dumper, pointer, "ChunkedArray", sizeof(ArrowChunkedArray)));
}

static void add_edge(const Dumper *dumper, const char *name, hprof_id target) {
    if (target)
        hprof_add_named(dumper->writer, name, hprof_ref(target));
}

static void add_vector(Dumper *dumper, const SharedPointerVector *vector, GetTargetId *get_id) {
    const size_t size = (uintptr_t)vector->end - (uintptr_t)vector->begin;
    if (size % sizeof(SharedPointer) != 0 || !is_readable(dumper, vector->begin, size))
        return;
    add_size(dumper, size);
    for (size_t i = 0; i < size / sizeof(SharedPointer); i++)
        hprof_add(dumper->writer, hprof_ref(get_id(dumper, &vector->begin[i])));
}

/* ---- pyarrow's objects --------------------------------------------------------------------- */

void add_arrow_buffer(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const ArrowBuffer *buffer = unwrap(dumper, object, info, "Buffer", sizeof *buffer);
    add_edge(dumper, "(buffer)", make_tagged_id(TAG_ARROW_BUFFER, buffer));
}

void add_arrow_array(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const ArrowArray *array = unwrap(dumper, object, info, "Array", sizeof *array);
    if (array)
        add_edge(dumper, "(data)", get_data_id(dumper, &array->data));
}

void add_arrow_column(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const ArrowChunkedArray *column = unwrap(dumper, object, info, "ChunkedArray", sizeof *column);
    add_edge(dumper, "(chunks)", make_tagged_id(TAG_ARROW_COLUMN, column));
}

void add_arrow_table(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const ArrowTable *table = unwrap(dumper, object, info, "Table", sizeof *table);
    if (table)
        add_vector(dumper, &table->columns, get_column_id);
}

void add_arrow_batch(Dumper *dumper, PyObject *object, const TypeInfo *info) {
    const ArrowTable *batch = unwrap(dumper, object, info, "RecordBatch", sizeof *batch);
    if (batch)
        add_vector(dumper, &batch->columns, get_data_id);
}

/* ---- The C++ objects ----------------------------------------------------------------------- */

/* A slice has a parent. Any other buffer has memory of Arrow's, or of a file or a Python object. */
static void add_buffer_memory(Dumper *dumper, const ArrowBuffer *buffer) {
    const hprof_id parent = get_buffer_id(dumper, &buffer->parent);
    if (parent)
        add_edge(dumper, "parent", parent);
    else if (buffer->is_on_cpu && buffer->size >= 0)
        add_exported_region(dumper, "arrow::Buffer", buffer->data,
                            Py_MAX(buffer->size, buffer->capacity));
}

void write_arrow_struct(Dumper *dumper, hprof_id id, Tag tag, const void *address) {
    if (tag == TAG_ARROW_COLUMN) {
        const ArrowChunkedArray *column = address;
        begin_node(dumper, id, "arrow::ChunkedArray", sizeof *column);
        add_vector(dumper, &column->chunks, get_chunk_id);
    } else if (tag == TAG_ARROW_DATA) {
        const ArrowArrayData *data = address;
        begin_node(dumper, id, "arrow::ArrayData", sizeof *data);
        add_vector(dumper, &data->buffers, get_buffer_id);
        add_vector(dumper, &data->children, get_data_id);
        add_edge(dumper, "dictionary", get_data_id(dumper, &data->dictionary));
    } else {
        begin_node(dumper, id, "arrow::Buffer", sizeof(ArrowBuffer));
        add_buffer_memory(dumper, address);
    }
    hprof_end(dumper->writer);
}
