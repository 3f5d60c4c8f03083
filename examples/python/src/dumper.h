/* The state of a dump, and the functions that the dumper's files share. Start reading at walk.c.
 *
 * The walk holds the GIL, runs none of the program's code and keeps no references, so the heap
 * cannot change under it. All its bookkeeping is in the struct below and not in the objects, whose
 * pages a forked child therefore keeps sharing with its parent. */
#ifndef HPROF_DUMP_DUMPER_H
#define HPROF_DUMP_DUMPER_H

#include "cpython.h"

#include "containers.h"
#include "hprof_writer.h"
#include "interrupt.h"

/* The library truncates longer names. */
constexpr size_t NAME_SIZE = 256;
constexpr size_t MAX_NAMED_TARGETS = 128;

typedef struct {
    uint64_t file_size, accounted_size, resident_size;
} Summary;

typedef struct {
    hprof_writer *writer;
    bool is_blank;
    hprof_id float_class;
    uint64_t accounted_size; /* The sum of the sizes that this pass has written. */

    /* The targets of the open node's first named edges, which tp_traverse will repeat. */
    const PyObject *named_targets[MAX_NAMED_TARGETS];
    size_t named_target_count;

    AddressMap types;        /* From a type to its TypeInfo. */
    AddressMap code_names;   /* From a code object to its name with its module's. */
    AddressMap source_names; /* If is_blank, the set of names that occur in the program's code. */
    Vector regions;          /* For regions.c. */
    size_t exported_region_count;
    Vector mappings; /* For process.c. */
    bool has_read_mappings;
} Dumper;

/* A Python object's id is id(object). Other structs have a tag above their address. */
typedef enum : uint64_t {
    TAG_OBJECT,
    TAG_FRAME,
    TAG_FRAME_WITH_OPERANDS,
    TAG_ARROW_COLUMN,
    TAG_ARROW_DATA,
    TAG_ARROW_BUFFER
} Tag;

constexpr int TAG_SHIFT = 56;

static inline hprof_id make_tagged_id(Tag tag, const void *address) {
    return address ? (hprof_id)tag << TAG_SHIFT | hprof_address(address) : 0;
}

/* Fails the dump for lack of memory unless `is_allocated`, which it returns. */
static inline bool check_allocation(Dumper *dumper, bool is_allocated) {
    if (!is_allocated)
        hprof_abort(dumper->writer);
    return is_allocated;
}

/* Returns false once the dump has failed or SIGINT has arrived. Every long loop tests it. */
static inline bool should_continue(Dumper *dumper) {
    if (is_interrupted)
        hprof_abort(dumper->writer);
    return hprof_ok(dumper->writer);
}

/* ---- walk.c -------------------------------------------------------------------------------- */

/* Writes the current interpreter's heap. The caller closes `writer`, and gets the size from it. */
Summary write_heap(hprof_writer *writer, bool is_blank);

/* ---- types.c ------------------------------------------------------------------------------- */

typedef struct TypeInfo TypeInfo;

/* Adds the size, and any references that have no member, of an instance of a C type. */
typedef void AddContents(Dumper *dumper, PyObject *object, const TypeInfo *info);

/* Returns the class name of an object that is named individually, or nullptr for its type's. */
typedef const char *FormatName(Dumper *dumper, PyObject *object, char buffer[NAME_SIZE]);

/* How to dump a C type and its subclasses. */
typedef struct {
    const PyTypeObject *type; /* nullptr for an extension's type, which is known by its tp_name. */
    const char *type_name;
    AddContents *add_contents;
    FormatName *format_name;
    bool replaces_traverse; /* add_contents adds all the references that tp_traverse would. */
} Handler;

struct TypeInfo {
    const Handler *handler;
    const PyTypeObject *handled_type; /* The type itself or the base that `handler` is for. */
    traverseproc traverse;            /* That of the nearest C base, or nullptr. */
    size_t fixed_size;                /* tp_basicsize, and the headers before the object. */
    const char *name;
    size_t member_count;
    const PyMemberDef *members[]; /* Those that hold references, with the inherited ones. */
};

/* Prepares for get_type_info. Returns false with an exception set on failure. */
bool initialize_types();

const TypeInfo *create_type_info(Dumper *dumper, PyTypeObject *type);

/* Returns nullptr if memory has run out, which fails the dump. */
static inline const TypeInfo *get_type_info(Dumper *dumper, PyTypeObject *type) {
    const TypeInfo *info = map_find(&dumper->types, (uintptr_t)type);
    return info ? info : create_type_info(dumper, type);
}

/* Returns the number of classes that derive from `base`, plus one for itself. */
size_t count_classes(const PyTypeObject *base);

/* Calls the C getter of this name that info->handled_type defines. Returns a new reference, or
 * nullptr with no exception set. */
PyObject *call_getter(PyObject *object, const TypeInfo *info, const char *name);
size_t call_size_getter(PyObject *object, const TypeInfo *info, const char *name);

/* Returns the result of info->handled_type's own __sizeof__, less the size of its struct. */
size_t get_size_beyond_struct(PyObject *object, const TypeInfo *info);

/* ---- names.c ------------------------------------------------------------------------------- */

/* Returns a str as UTF-8, in its own memory or in `buffer`; or "?" for anything else. */
const char *get_utf8(PyObject *text, char buffer[NAME_SIZE]);

/* Returns a value by a linear search, since a look-up by hash could call another key's __eq__. */
PyObject *find_in_dict(const PyObject *dict, const char *key);
PyObject *find_attribute(PyObject *object, const char *name);

/* Formats `prefix` and the type's name with its module's. */
const char *format_type_name(const char *prefix, PyTypeObject *type, char buffer[NAME_SIZE]);

/* Fills dumper->source_names. */
void collect_source_names(Dumper *dumper, PyInterpreterState *interpreter);

/* ---- objects.c ----------------------------------------------------------------------------- */

void write_object(Dumper *dumper, PyObject *object);

/* ---- builtins.c ---------------------------------------------------------------------------- */

hprof_id declare_float_class(hprof_writer *writer);
void write_float(Dumper *dumper, PyObject *number);
void write_str(Dumper *dumper, PyObject *text);
void write_bytes(Dumper *dumper, PyObject *bytes);

AddContents add_items_size, add_reported_size, add_int, add_float_subclass, add_str_subclass,
    add_bytes_subclass, add_bytearray, add_list, add_tuple, add_dict, add_ordered_dict, add_set,
    add_exception;
FormatName format_module_name, format_class_name;

/* ---- frames.c ------------------------------------------------------------------------------ */

/* Writes a frame that is on the stack of a thread or a greenlet. */
void write_running_frame(Dumper *dumper, hprof_id id, Frame *frame, bool has_operands);

AddContents add_function, add_cell, add_code, add_generator, add_frame_object, add_traceback,
    add_greenlet;
FormatName format_function_name, format_cache_name, format_generator_name, format_frame_name;

/* ---- roots.c and unreached.c --------------------------------------------------------------- */

/* Makes roots of the modules, the threads' frames and the arguments of atexit's callbacks. */
void write_roots(Dumper *dumper, PyInterpreterState *interpreter);

/* Makes roots of the containers that are not written yet, and that C code holds. */
void root_objects_held_by_c(Dumper *dumper, PyInterpreterState *interpreter);

/* ---- standard_library.c, numpy.c, arrow.c and buffer_protocol.c ---------------------------- */

AddContents add_array, add_bytes_io, add_string_io, add_struct, add_ctypes_data;
AddContents add_numpy_array;
AddContents add_arrow_array, add_arrow_column, add_arrow_table, add_arrow_batch, add_arrow_buffer;
AddContents add_exported_buffer;

void write_arrow_struct(Dumper *dumper, hprof_id id, Tag tag, const void *address);

/* ---- regions.c ----------------------------------------------------------------------------- */

/* Records that the size of `owner` includes this memory, so that no view is charged for it. */
void record_owned_region(Dumper *dumper, PyObject *owner, const void *start, size_t size);

/* Gives the open node an edge to memory that it keeps alive and that others may share.
 * `class_name` must last until write_exported_regions. */
void add_exported_region(Dumper *dumper, const char *class_name, const void *start, size_t size);

/* As add_exported_region, for the memory that a strided array spans. */
void add_strided_region(Dumper *dumper, const char *class_name, const Py_buffer *view);

/* Writes the targets of those edges, and charges each byte to one of them at most. */
void write_exported_regions(Dumper *dumper);

/* ---- process.c ----------------------------------------------------------------------------- */

/* These read /proc/self. Without it, the size is 0 and no memory counts as mapped. */
uint64_t read_resident_size();
bool is_readable(Dumper *dumper, const void *start, size_t size);

/* Returns how many bytes from `start` to `end` are mapped, and not from a file. */
size_t count_anonymous_bytes(Dumper *dumper, uintptr_t start, uintptr_t end);

#endif
