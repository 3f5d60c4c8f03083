/* A dump of a conservative collector's heap, here Boehm's on Linux. Such a collector has no types:
 * it knows a block's address and size, and which of its words look like pointers. That is all that
 * hprof_block needs. Build it with -lgc. */
#include "hprof_writer.h"

#include <gc/gc_inline.h>
#include <gc/gc_mark.h>
#include <stdlib.h>

/* ---- The dumper ---------------------------------------------------------------------------- */

extern char __data_start[], _end[]; /* From the linker: this program's global variables. */

typedef struct {
    hprof_id *ids;
    size_t count, capacity;
} IdList;

typedef struct {
    hprof_writer *w;
    struct GC_stack_base stack;
    int uncollectable_kind, atomic_uncollectable_kind;
    IdList references;    /* Of the block that is being written. */
    IdList inner_targets; /* What the blocks that the known roots do not reach point at. */
} Dumper;

static void append_id(Dumper *d, IdList *list, hprof_id id) {
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 64;
        hprof_id *ids = realloc(list->ids, capacity * sizeof *ids);
        if (!ids) {
            hprof_abort(d->w);
            return;
        }
        *list = (IdList){ids, list->count, capacity};
    }
    list->ids[list->count++] = id;
}

/* Returns the live block that the word points into, or 0. */
static hprof_id find_target(void *word) {
    const void *block = GC_base(word);
    return block && GC_is_marked(block) ? hprof_address(block) : 0;
}

/* Appends the block's references to the list, and returns the block's size. */
static size_t scan_block(Dumper *d, void *const *block, IdList *list) {
    size_t size;
    const int kind = GC_get_kind_and_size(block, &size);
    const bool has_pointers = kind != GC_I_PTRFREE && kind != d->atomic_uncollectable_kind;
    for (size_t i = 0; has_pointers && i < size / sizeof *block; i++) {
        const hprof_id target = find_target(block[i]);
        if (target)
            append_id(d, list, target);
    }
    return size;
}

/* Makes the block a root, and writes all that it reaches. */
static void write_from_root(Dumper *d, hprof_id root) {
    hprof_root(d->w, root);
    for (hprof_id id; (id = hprof_next(d->w)) != 0;) {
        d->references.count = 0;
        const size_t size = scan_block(d, (void *const *)(uintptr_t)id, &d->references);
        hprof_block(d->w, id, 0, size, d->references.ids, d->references.count);
    }
}

static void write_from_range(Dumper *d, void *const *word, const void *end) {
    for (; (uintptr_t)(word + 1) <= (uintptr_t)end; word++)
        write_from_root(d, find_target(*word));
}

static void write_if_uncollectable(void *block, size_t, void *dumper) {
    Dumper *d = dumper;
    const int kind = GC_get_kind_and_size(block, nullptr);
    if (kind == d->uncollectable_kind || kind == d->atomic_uncollectable_kind)
        write_from_root(d, hprof_address(block));
}

static void scan_if_unreached(void *block, size_t, void *dumper) {
    Dumper *d = dumper;
    if (!hprof_has_object(d->w, hprof_address(block)))
        scan_block(d, block, &d->inner_targets);
}

static int compare_ids(const void *a, const void *b) {
    const hprof_id left = *(const hprof_id *)a, right = *(const hprof_id *)b;
    return (left > right) - (left < right);
}

static void write_if_outermost(void *block, size_t, void *dumper) {
    Dumper *d = dumper;
    const hprof_id id = hprof_address(block);
    const IdList *inner = &d->inner_targets;
    const bool is_inner =
        inner->count && bsearch(&id, inner->ids, inner->count, sizeof id, compare_ids);
    if (!is_inner && !hprof_has_object(d->w, id))
        write_from_root(d, id);
}

/* A block without references cannot be part of a cycle, so it is reached through another. */
static void write_if_has_references(void *block, size_t, void *dumper) {
    Dumper *d = dumper;
    if (hprof_has_object(d->w, hprof_address(block)))
        return;
    d->references.count = 0;
    scan_block(d, block, &d->references);
    if (d->references.count)
        write_from_root(d, hprof_address(block));
}

/* The collector has roots that it does not list: other threads' stacks, libraries' variables, the
 * ranges of GC_add_roots, finalizers and its own free lists. So of the live blocks that are still
 * unreached, those that no other points at become roots. What then remains is held by cycles. */
static void write_unreached_blocks(Dumper *d) {
    d->inner_targets.count = 0;
    GC_enumerate_reachable_objects_inner(scan_if_unreached, d);
    if (d->inner_targets.count)
        qsort(d->inner_targets.ids, d->inner_targets.count, sizeof(hprof_id), compare_ids);
    GC_enumerate_reachable_objects_inner(write_if_outermost, d);
    GC_enumerate_reachable_objects_inner(write_if_has_references, d);
}

static void *write_heap(void *dumper) {
    Dumper *d = dumper;
    while (hprof_start_pass(d->w)) {
        write_from_range(d, (void *const *)__data_start, _end);
        write_from_range(d, __builtin_frame_address(0), d->stack.mem_base);
        GC_enumerate_reachable_objects_inner(write_if_uncollectable, d);
        write_unreached_blocks(d);
    }
    return nullptr;
}

/* The collector's headers do not name every kind. Returns the block's kind, and frees it. */
static int probe_kind(void *block) {
    const int kind = block ? GC_get_kind_and_size(block, nullptr) : -1;
    GC_free(block);
    return kind;
}

static int never_stop() { return 0; }

/* Blocks that other threads allocate after the collection are left out, so pause those threads. */
static hprof_result dump_heap(const char *path) {
    Dumper d = {.uncollectable_kind = probe_kind(GC_malloc_uncollectable(1)),
                .atomic_uncollectable_kind = probe_kind(GC_malloc_atomic_uncollectable(1))};
    GC_get_my_stackbottom(&d.stack);
    /* Only a complete collection marks the live blocks. GC_gcollect would not report a failure. */
    if (!GC_try_to_collect(never_stop))
        return (hprof_result){.status = HPROF_ABORTED,
                              .message = "the collector is disabled (GC_disable or GC_DONT_GC), so "
                                         "it cannot mark the live blocks"};
    d.w = hprof_open_path(path, &(hprof_options){.follow = true});
    GC_call_with_alloc_lock(write_heap, &d);
    free(d.references.ids);
    free(d.inner_targets.ids);
    return hprof_close(d.w);
}

/* ---- A program with a leak ----------------------------------------------------------------- */

typedef struct Request {
    struct Request *next;
    char *url, *body;
} Request;

static constexpr size_t BUCKET_COUNT = 256;

static Request **pending; /* A hash table. The bug is that failed requests stay in it. */
static Request *volatile recent[64];

static void *require_block(void *block) {
    if (!block)
        abort();
    return block;
}

/* Returns the bytes leaked. */
static size_t serve_requests(int count) {
    pending = require_block(GC_MALLOC(BUCKET_COUNT * sizeof(Request *)));
    size_t leaked = GC_size(pending);
    for (int i = 0; i < count; i++) {
        Request *request = require_block(GC_MALLOC(sizeof *request));
        request->url = require_block(GC_MALLOC_ATOMIC(10 + i % 50));
        request->body = require_block(GC_MALLOC_ATOMIC(i % 300));
        if (i % 3 == 0) {
            request->next = pending[i % BUCKET_COUNT];
            pending[i % BUCKET_COUNT] = request;
            leaked += GC_size(request) + GC_size(request->url) + GC_size(request->body);
        } else {
            recent[i % 64] = request;
        }
    }
    return leaked;
}

int main(int argc, char **argv) {
    GC_INIT();
    const char *path = argc > 1 ? argv[1] : "heap.hprof";
    const size_t leaked = serve_requests(60'000);
    const hprof_result result = dump_heap(path);
    if (result.status != HPROF_OK) {
        fprintf(stderr, "heap dump: %s\n", result.message);
        return 1;
    }
    printf("Wrote %s. The first dominator is the table at %p, which leaks %zu bytes.\n", path,
           (void *)pending, leaked);
    return 0;
}
