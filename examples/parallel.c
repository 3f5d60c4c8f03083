/* Dumping with several threads: each of the collector's threads gets a worker and a partition of
 * the heap. All write to the one file, so there is nothing to merge afterwards.
 *
 *     cc -O2 -pthread -I. examples/parallel.c hprof_writer.c && ./a.out heap.hprof */
#include "hprof_writer.h"

#include <pthread.h>

static constexpr size_t THREAD_COUNT = 2;
static constexpr size_t NODE_COUNT = 1'000'000;

typedef struct Node {
    struct Node *next;
    int64_t key;
} Node;

typedef struct {
    pthread_t thread;
    bool started;
    hprof_writer *worker;
    hprof_id node_class;
    const Node *first, *end;
} Partition;

static void lock_mutex(void *mutex) { pthread_mutex_lock(mutex); }
static void unlock_mutex(void *mutex) { pthread_mutex_unlock(mutex); }

static void *dump_partition(void *argument) {
    const Partition *partition = argument;
    for (const Node *n = partition->first; n < partition->end; n++)
        hprof_instance(partition->worker, hprof_address(n), partition->node_class, n);
    return nullptr;
}

static void walk_heap(hprof_writer *w, const Node *nodes, size_t count) {
    static const hprof_field fields[] = {
        HPROF_FIELD(Node, next, HPROF_POINTER),
        HPROF_FIELD(Node, key, HPROF_INT64),
    };
    hprof_id node_class =
        hprof_class(w, &(hprof_class_info){.name = "vm.Node", .fields = fields, .field_count = 2});
    hprof_begin_heap(w);
    hprof_root(w, hprof_address(nodes));

    /* Workers are created and closed on this thread. */
    Partition partitions[THREAD_COUNT];
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        Partition *partition = &partitions[i];
        *partition = (Partition){.worker = hprof_worker(w),
                                 .node_class = node_class,
                                 .first = nodes + count * i / THREAD_COUNT,
                                 .end = nodes + count * (i + 1) / THREAD_COUNT};
        partition->started =
            pthread_create(&partition->thread, nullptr, dump_partition, partition) == 0;
        if (!partition->started)
            dump_partition(partition);
    }
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        if (partitions[i].started)
            pthread_join(partitions[i].thread, nullptr);
        /* The parent's hprof_close reports any failure. */
        [[maybe_unused]] const hprof_result result = hprof_close(partitions[i].worker);
    }
}

static hprof_result dump_heap(const char *path, const Node *nodes, size_t count) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const hprof_options options = {.lock = lock_mutex, .unlock = unlock_mutex, .context = &mutex};
    hprof_writer *w = hprof_open_path(path, &options);
    while (hprof_start_pass(w))
        walk_heap(w, nodes, count);
    return hprof_close(w);
}

int main(int argc, char **argv) {
    static Node nodes[NODE_COUNT];
    for (size_t i = 0; i < NODE_COUNT; i++)
        nodes[i] = (Node){i + 1 < NODE_COUNT ? &nodes[i + 1] : nullptr, (int64_t)i};

    hprof_result result = dump_heap(argc > 1 ? argv[1] : "heap.hprof", nodes, NODE_COUNT);
    if (result.status != HPROF_OK)
        fprintf(stderr, "heap dump: %s\n", result.message);
    return result.status != HPROF_OK;
}
