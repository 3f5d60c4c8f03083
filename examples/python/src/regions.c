/* Charges each byte of an extension's memory once.
 *
 * The buffer protocol does not say whether an object owns the memory that it exports. So during the
 * walk an exporter gets only an edge to a node for its region. Afterwards the regions are sorted by
 * address. A region's node is charged for the bytes that no earlier one covers, and has an edge to
 * the one that covers the rest, so that shared memory is retained by all that share it. */
#include "edges.h"

/* Recording smaller owners would cost more memory than their views could misstate. */
static constexpr size_t MIN_OWNED_SIZE = 1024;

typedef struct {
    uintptr_t start, end;
    hprof_id id;
    const char *class_name; /* nullptr if `id` is an owner, which is already written. */
} Region;

static void append_region(Dumper *dumper, const Region *region) {
    check_allocation(dumper, vector_append(&dumper->regions, region, sizeof *region));
}

void record_owned_region(Dumper *dumper, PyObject *owner, const void *start, size_t size) {
    if (size >= MIN_OWNED_SIZE)
        append_region(dumper, &(Region){(uintptr_t)start, (uintptr_t)start + size,
                                        hprof_address(owner), nullptr});
}

void add_exported_region(Dumper *dumper, const char *class_name, const void *start, size_t size) {
    if (!start || size == 0)
        return;
    const hprof_id id = hprof_new_id(dumper->writer);
    hprof_add_named(dumper->writer, "(memory)", hprof_ref(id));
    append_region(dumper, &(Region){(uintptr_t)start, (uintptr_t)start + size, id, class_name});
    dumper->exported_region_count++;
}

void add_strided_region(Dumper *dumper, const char *class_name, const Py_buffer *view) {
    if (view->len <= 0)
        return;
    const char *start = view->buf;
    size_t size = view->len;
    if (view->strides && view->shape) {
        size = view->itemsize;
        for (int i = 0; i < view->ndim; i++) {
            const Py_ssize_t span = (view->shape[i] - 1) * view->strides[i];
            start += Py_MIN(span, 0);
            size += Py_ABS(span);
        }
    }
    add_exported_region(dumper, class_name, start, size);
}

/* At one address, an owner comes first, and then the longest region. */
static int compare_regions(const void *left, const void *right) {
    const Region *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (!a->class_name != !b->class_name)
        return a->class_name ? 1 : -1;
    return (a->end < b->end) - (a->end > b->end);
}

/* `previous` is the earlier region with the highest end. */
static void write_region(Dumper *dumper, const Region *region, const Region *previous) {
    const size_t size =
        count_anonymous_bytes(dumper, Py_MAX(region->start, previous->end), region->end);
    char name[NAME_SIZE];
    PyOS_snprintf(name, sizeof name, "%s (memory)", region->class_name);
    /* A size of 0 would ask for the natural size. */
    begin_node(dumper, region->id, name, Py_MAX(size, 1));
    if (region->start < previous->end)
        hprof_add_named(dumper->writer, "(shared with)", hprof_ref(previous->id));
    hprof_end(dumper->writer);
}

void write_exported_regions(Dumper *dumper) {
    Region *regions = dumper->regions.items;
    if (dumper->exported_region_count > 0 && should_continue(dumper)) {
        qsort(regions, dumper->regions.count, sizeof *regions, compare_regions);
        Region previous = {};
        for (size_t i = 0; i < dumper->regions.count && should_continue(dumper); i++) {
            if (regions[i].class_name)
                write_region(dumper, &regions[i], &previous);
            if (regions[i].end > previous.end)
                previous = regions[i];
        }
    }
    vector_free(&dumper->regions);
    dumper->exported_region_count = 0;
}
