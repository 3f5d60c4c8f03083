/* The order of a dump: the roots and what they reach, what only C code holds, the memory of
 * extensions, and the summary. */
#include "dumper.h"

#include <inttypes.h>

static void write_reachable(Dumper *dumper) {
    for (hprof_id id; !is_interrupted && (id = hprof_next(dumper->writer)) != 0;) {
        const Tag tag = id >> TAG_SHIFT;
        void *address = (void *)(uintptr_t)(id & (((hprof_id)1 << TAG_SHIFT) - 1));
        if (tag == TAG_OBJECT)
            write_object(dumper, address);
        else if (tag == TAG_FRAME || tag == TAG_FRAME_WITH_OPERANDS)
            write_running_frame(dumper, id, address, tag == TAG_FRAME_WITH_OPERANDS);
        else
            write_arrow_struct(dumper, id, tag, address);
    }
}

/* The summary is not a node, so that it keeps its names even if the shape quota has run out. A
 * blank dump has no numbers and no text, so there the values are part of the names. */
static hprof_id declare_summary_class(const Dumper *dumper, const Summary *summary) {
    char accounted_name[NAME_SIZE] = "accounted_size", resident_name[NAME_SIZE] = "resident_size";
    if (dumper->is_blank) {
        snprintf(accounted_name, NAME_SIZE, "accounted_size=%" PRIu64, summary->accounted_size);
        snprintf(resident_name, NAME_SIZE, "resident_size=%" PRIu64, summary->resident_size);
    }
    const hprof_field fields[] = {
        {.name = dumper->is_blank ? "python_version=" PY_VERSION : "python_version",
         .type = HPROF_REF},
        {.name = "file_size", .type = HPROF_INT64},
        {.name = accounted_name, .type = HPROF_INT64},
        {.name = resident_name, .type = HPROF_INT64}};
    return hprof_class(dumper->writer, &(hprof_class_info){.name = "hprof_dump.ThisDump",
                                                           .fields = fields,
                                                           .field_count = Py_ARRAY_LENGTH(fields)});
}

static void write_summary(const Dumper *dumper, const Summary *summary) {
    hprof_writer *w = dumper->writer;
    const hprof_id class_id = declare_summary_class(dumper, summary), id = hprof_new_id(w);
    const hprof_id version = hprof_string(w, HPROF_NEW, PY_VERSION, strlen(PY_VERSION));
    hprof_root(w, id);
    /* From here on hprof_size includes the classes, and so all of the file but this one object. */
    hprof_begin_heap(w);
    const uint64_t file_size = hprof_size(w);
    hprof_begin_instance(w, id, class_id);
    hprof_add(w, hprof_ref(version));
    hprof_add(w, hprof_int64((int64_t)file_size));
    hprof_add(w, hprof_int64((int64_t)summary->accounted_size));
    hprof_add(w, hprof_int64((int64_t)summary->resident_size));
    hprof_end(w);
}

static void write_objects(Dumper *dumper, PyInterpreterState *interpreter) {
    dumper->accounted_size = 0;
    write_roots(dumper, interpreter);
    write_reachable(dumper);
    root_objects_held_by_c(dumper, interpreter);
    write_reachable(dumper);
    write_exported_regions(dumper);
}

Summary write_heap(hprof_writer *writer, bool is_blank) {
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    Dumper dumper = {
        .writer = writer, .is_blank = is_blank, .float_class = declare_float_class(writer)};
    Summary summary = {.resident_size = read_resident_size()};

    /* An extension's C function may allocate, which must not start a collection. */
    const bool was_collecting = PyGC_Disable();
    if (is_blank)
        collect_source_names(&dumper, interpreter);
    for (bool is_first = true; should_continue(&dumper) && hprof_start_pass(writer);
         is_first = false) {
        write_objects(&dumper, interpreter);
        /* The summary's class must be the same in both passes. */
        if (is_first)
            summary.accounted_size = dumper.accounted_size;
        write_summary(&dumper, &summary);
    }
    if (was_collecting)
        PyGC_Enable();

    map_free_with_blocks(&dumper.types);
    map_free_with_blocks(&dumper.code_names);
    map_free(&dumper.source_names);
    vector_free(&dumper.mappings);
    return summary;
}
