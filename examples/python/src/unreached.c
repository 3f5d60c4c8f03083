/* Finds the objects that only C code holds, as the collector does. Among the tracked objects that
 * the roots did not reach, it counts the references from one to another. An object whose reference
 * count is higher is held from outside, and whatever those objects do not reach is garbage.
 *
 * The collector keeps such counts in the objects' headers. These are in a table of their own, so
 * that a forked child copies no page of the heap. */
#include "dumper.h"

/* With its header, a container takes at least 32 bytes, so no two share a counter. */
static constexpr size_t BYTES_PER_COUNTER = 32;
static constexpr size_t BYTES_PER_BLOCK = 16384;

/* Consecutive unreached objects in one of the collector's lists. */
typedef struct {
    PyGC_Head *first;
    size_t length;
} Run;

typedef struct {
    Dumper *dumper;
    Vector runs;
    AddressMap counter_blocks; /* From a block of the address space to its uint16_t counters. */
} Search;

static void collect_runs(Search *search, PyGC_Head *list) {
    Dumper *dumper = search->dumper;
    Run *run = nullptr;
    for (PyGC_Head *header = _PyGCHead_NEXT(list); header != list && !is_interrupted;
         header = _PyGCHead_NEXT(header)) {
        if (hprof_has_object(dumper->writer, hprof_address(get_object_after(header)))) {
            run = nullptr;
        } else if (run) {
            run->length++;
        } else {
            const bool is_added = vector_append(&search->runs, &(Run){header, 1}, sizeof(Run));
            if (!check_allocation(dumper, is_added))
                return;
            run = (Run *)search->runs.items + search->runs.count - 1;
        }
    }
}

/* Returns nullptr if memory has run out. */
static uint16_t *get_counter(Search *search, const PyObject *object) {
    const uintptr_t address = (uintptr_t)object, key = address / BYTES_PER_BLOCK;
    uint16_t *block = map_find(&search->counter_blocks, key);
    if (!block)
        block = map_insert_block(&search->counter_blocks, key,
                                 BYTES_PER_BLOCK / BYTES_PER_COUNTER * sizeof *block);
    if (!check_allocation(search->dumper, block))
        return nullptr;
    return &block[address % BYTES_PER_BLOCK / BYTES_PER_COUNTER];
}

static int count_reference(PyObject *target, void *search) {
    uint16_t *counter = PyType_IS_GC(Py_TYPE(target)) ? get_counter(search, target) : nullptr;
    if (counter)
        ++*counter;
    return is_interrupted;
}

static void count_references_from(Search *search, PyObject *object) {
    Py_TYPE(object)->tp_traverse(object, count_reference, search);
}

static void root_if_held(Search *search, PyObject *object) {
    const uint16_t *counter = get_counter(search, object);
    if (!counter)
        return;
    /* A counter wraps around. It can also be too high, since a frame may borrow its references. */
    const Py_ssize_t count = Py_REFCNT(object);
    if (count > UINT16_MAX ? (uint16_t)count != *counter : count > *counter)
        hprof_root(search->dumper->writer, hprof_address(object));
}

static void visit_unreached(Search *search, void (*visit)(Search *, PyObject *)) {
    const Run *runs = search->runs.items;
    for (size_t i = 0; i < search->runs.count; i++) {
        PyGC_Head *header = runs[i].first;
        for (size_t k = 0; k < runs[i].length && should_continue(search->dumper); k++) {
            visit(search, get_object_after(header));
            header = _PyGCHead_NEXT(header);
        }
    }
}

void root_objects_held_by_c(Dumper *dumper, PyInterpreterState *interpreter) {
    struct _gc_runtime_state *gc = &interpreter->gc;
    PyGC_Head *lists[] = {GENERATIONS(gc), &gc->permanent_generation.head};
    Search search = {.dumper = dumper};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(lists) && should_continue(dumper); i++)
        collect_runs(&search, lists[i]);
    visit_unreached(&search, count_references_from);
    visit_unreached(&search, root_if_held);
    vector_free(&search.runs);
    map_free_with_blocks(&search.counter_blocks);
}
