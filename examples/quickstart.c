/* A small VM with a leak, and the GC walker that dumps its heap. Run it with `make demo`.
 *
 * The VM serves requests. Each opens a session, which belongs in the cache only until it ends,
 * but every fourth is never removed. */
#include "hprof_writer.h"

#include <stdlib.h>

/* ---- The VM -------------------------------------------------------------------------------- */

typedef enum { TEXT, BYTES, LIST, SESSION, CACHE } Kind;

typedef struct Object {
    Kind kind;
    bool marked;
    struct Object *next_in_heap;
} Object;

typedef struct {
    Object header;
    size_t size;
    char bytes[];
} Bytes; /* Also holds TEXT. */

typedef struct {
    Object header;
    size_t count;
    Object *items[];
} List;

typedef struct {
    Object header;
    Bytes *user, *buffer;
    int32_t number;
    bool ended;
} Session;

typedef struct {
    Object header;
    List *sessions;
    int64_t hits;
} Cache;

static Object *heap;
static Cache *cache;     /* A global variable of the VM's program. */
static Session *current; /* A local one. */

static void *allocate_object(Kind kind, size_t size) {
    Object *object = calloc(1, size);
    if (!object)
        abort();
    *object = (Object){.kind = kind, .next_in_heap = heap};
    return heap = object;
}

static Bytes *create_bytes(Kind kind, size_t size) {
    Bytes *bytes = allocate_object(kind, sizeof(Bytes) + size);
    bytes->size = size;
    return bytes;
}

static void run_program(int requests) {
    cache = allocate_object(CACHE, sizeof(Cache));
    List *sessions = cache->sessions =
        allocate_object(LIST, sizeof(List) + requests * sizeof(Object *));
    for (int i = 0; i < requests; i++) {
        current = allocate_object(SESSION, sizeof(Session));
        current->number = i;
        current->buffer = create_bytes(BYTES, 16384);
        current->user = create_bytes(TEXT, 32);
        current->user->size = snprintf(current->user->bytes, 32, "user-%d", i);
        sessions->items[sessions->count++] = &current->header;
        cache->hits++;
        current->ended = true;
        if (i % 4 != 0) /* The bug. */
            sessions->count--;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): this heap is four objects deep. */
static void mark_object(void *pointer) {
    Object *object = pointer;
    if (object->marked)
        return;
    object->marked = true;
    if (object->kind == CACHE) {
        mark_object(((Cache *)object)->sessions);
    } else if (object->kind == SESSION) {
        mark_object(((Session *)object)->user);
        mark_object(((Session *)object)->buffer);
    } else if (object->kind == LIST) {
        for (size_t i = 0; i < ((List *)object)->count; i++)
            mark_object(((List *)object)->items[i]);
    }
}

/* ---- The dumper ---------------------------------------------------------------------------- */

static void walk_heap(hprof_writer *w) {
    static const hprof_field session_fields[] = {
        HPROF_FIELD(Session, user, HPROF_POINTER),
        HPROF_FIELD(Session, buffer, HPROF_POINTER),
        HPROF_FIELD(Session, number, HPROF_INT32),
        HPROF_FIELD(Session, ended, HPROF_BOOL),
    };
    static const hprof_field cache_fields[] = {
        HPROF_FIELD(Cache, sessions, HPROF_POINTER),
        HPROF_FIELD(Cache, hits, HPROF_INT64),
    };
    static const hprof_frame stack[] = {
        {.class_name = "server", .method = "handle", .file = "server.vm", .line = 12},
        {.class_name = "server", .method = "main", .file = "server.vm", .line = 40},
    };
    const hprof_named_value globals[] = {{"cache", hprof_ref(hprof_address(cache))}};

    /* First the classes and the thread. A static field is a root with a name. */
    hprof_id session_class = hprof_class(
        w, &(hprof_class_info){.name = "vm.Session", .fields = session_fields, .field_count = 4});
    hprof_id cache_class = hprof_class(
        w, &(hprof_class_info){.name = "vm.Cache", .fields = cache_fields, .field_count = 2});
    hprof_class(w,
                &(hprof_class_info){.name = "vm.Globals", .statics = globals, .static_count = 1});
    hprof_serial thread =
        hprof_thread(w, &(hprof_thread_info){.name = "main", .frames = stack, .frame_count = 2});

    /* Then the roots, and one call for each live object. */
    hprof_begin_heap(w);
    hprof_root_as(w, hprof_address(current), HPROF_ROOT_JAVA_FRAME, thread, 0);
    for (const Object *object = heap; object; object = object->next_in_heap) {
        if (!object->marked)
            continue;
        const hprof_id id = hprof_address(object);
        const Bytes *bytes = (const Bytes *)object;
        const List *list = (const List *)object;
        switch (object->kind) {
        case TEXT: hprof_string(w, id, bytes->bytes, bytes->size); break;
        case BYTES: hprof_array(w, id, HPROF_INT8, bytes->bytes, bytes->size); break;
        case LIST: hprof_ref_array(w, id, 0, HPROF_POINTER, list->items, list->count); break;
        case SESSION: hprof_instance(w, id, session_class, object); break;
        case CACHE: hprof_instance(w, id, cache_class, object); break;
        }
    }
}

/* With this loop the same walker serves every output, such as a pipe from hprof_open_fd. */
static hprof_result dump_heap(const char *path) {
    hprof_writer *w = hprof_open_path(path, nullptr);
    while (hprof_start_pass(w))
        walk_heap(w);
    return hprof_close(w);
}

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "heap.hprof";
    run_program(1000);
    mark_object(cache);
    mark_object(current);

    hprof_result result = dump_heap(path);
    if (result.status != HPROF_OK) {
        fprintf(stderr, "heap dump: %s\n", result.message);
        return 1;
    }
    printf("Wrote %s (%llu bytes). Open it in Eclipse MAT, or with\n\n"
           "    visualvm --openfile %s\n\n"
           "and look at the dominators: the class vm.Globals retains nearly everything, through\n"
           "its vm.Cache. That holds %zu vm.Session objects with `ended` set, each with 16 KiB.\n",
           path, (unsigned long long)result.size, path, cache->sessions->count);
    return 0;
}
