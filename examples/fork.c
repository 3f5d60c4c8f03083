/* Dumping from a forked child: the runtime stops only for the fork, and the child walks a frozen
 * copy of the heap while the parent goes on. Pages that the parent changes meanwhile are copied.
 *
 * A fork's time goes into copying page tables, so a heap in huge pages forks many times faster.
 *
 *     cc -O2 -I. examples/fork.c hprof_writer.c && ./a.out heap.hprof [MEGABYTES] */
#define _GNU_SOURCE
#include "hprof_writer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef struct Node {
    struct Node *next;
    int64_t key, value, hash;
} Node;

static void walk_heap(hprof_writer *w, const Node *nodes, size_t count) {
    static const hprof_field fields[] = {
        HPROF_FIELD(Node, next, HPROF_POINTER),
        HPROF_FIELD(Node, key, HPROF_INT64),
        HPROF_FIELD(Node, value, HPROF_INT64),
        HPROF_FIELD(Node, hash, HPROF_INT64),
    };
    const hprof_id node_class =
        hprof_class(w, &(hprof_class_info){.name = "vm.Node", .fields = fields, .field_count = 4});
    hprof_begin_heap(w);
    hprof_root(w, hprof_address(nodes));
    for (const Node *n = nodes; n < nodes + count; n++)
        hprof_instance(w, hprof_address(n), node_class, n);
}

/* Another thread may have held the lock of malloc or stdio at the fork, and in the child nothing
 * would release it. With an arena the library needs neither. */
static hprof_result dump_heap(const char *path, const Node *nodes, size_t count) {
    static char arena[9 << 20];
    hprof_writer *w =
        hprof_open_path(path, &(hprof_options){.arena = arena, .arena_size = sizeof arena});
    while (hprof_start_pass(w))
        walk_heap(w, nodes, count);
    return hprof_close(w);
}

/* fork takes the locks of malloc and stdio, and runs the pthread_atfork handlers, so it never
 * returns if a stopped thread holds one of those locks. _Fork does neither. Where libc lacks it,
 * the weak symbol is null, and the runtime must stop its threads only outside libc, as safepoints
 * do. */
#ifdef __ELF__
#pragma weak _Fork
pid_t _Fork(); /* NOLINT(readability-redundant-declaration): an older libc does not declare it. */
static pid_t fork_without_locks() { return _Fork ? _Fork() : fork(); }
#else
static pid_t fork_without_locks() { return fork(); }
#endif

/* Call it with the world stopped, and start the world again at once. Returns the child, or -1. */
static pid_t start_dump(const char *path, const Node *nodes, size_t count) {
    pid_t child = fork_without_locks();
    if (child != 0)
        return child;
    hprof_result result = dump_heap(path, nodes, count);
    if (result.status == HPROF_OK)
        _exit(0);
    size_t size = strlen(result.message);
    result.message[size] = '\n';
    _exit(write(STDERR_FILENO, result.message, size + 1) < 0 ? 2 : 1);
}

static bool finish_dump(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return false;
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static Node *create_nodes(size_t count, bool huge_pages) {
    const size_t size = count * sizeof(Node);
    Node *nodes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (nodes == MAP_FAILED)
        return nullptr;
#ifdef MADV_HUGEPAGE
    madvise(nodes, size, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
    for (size_t i = 0; i < count; i++)
        nodes[i] = (Node){.next = i + 1 < count ? &nodes[i + 1] : nullptr, .key = (int64_t)i};
    return nodes;
}

int main(int argc, char **argv) {
    const size_t count =
        (argc > 2 ? strtoul(argv[2], nullptr, 10) : 1000) * (1'000'000 / sizeof(Node));
    Node *nodes = create_nodes(count, true);
    if (!nodes) {
        perror("mmap");
        return 1;
    }
    struct timespec stopped, resumed;
    clock_gettime(CLOCK_MONOTONIC, &stopped);
    pid_t child = start_dump(argc > 1 ? argv[1] : "heap.hprof", nodes, count);
    clock_gettime(CLOCK_MONOTONIC, &resumed);
    if (child < 0) {
        perror("fork");
        return 1;
    }
    printf("The parent paused for %.2f ms.\n",
           (double)(resumed.tv_sec - stopped.tv_sec) * 1e3 +
               (double)(resumed.tv_nsec - stopped.tv_nsec) / 1e6);
    nodes[count - 1].key = -1; /* The dump does not see this. */
    return !finish_dump(child);
}
