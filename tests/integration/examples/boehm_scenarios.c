/* boehm_scenarios PATH SCENARIO: dumps with examples/boehm.c while 10 MB are held by a root that is
 * neither a global variable nor the dumping thread's stack. It prints what the example prints. */
#define _GNU_SOURCE
#define GC_THREADS
#define main run_example
#include "examples/boehm.c" /* NOLINT(bugprone-suspicious-include) */
#undef main

#include <semaphore.h>
#include <unistd.h>

constexpr size_t BUFFER_COUNT = 100;

static const char *scenario;
static sem_t holder_created;

static bool is_scenario(const char *name) { return strcmp(scenario, name) == 0; }

/* Allocates buffers both before and after the holder, so that the order of addresses cannot tell
 * which block holds which. */
static void **create_holder() {
    void *buffers[BUFFER_COUNT + 1];
    void **holder = nullptr;
    size_t size = sizeof buffers;
    for (size_t i = 0; i < BUFFER_COUNT; i++) {
        if (i == BUFFER_COUNT / 2)
            holder =
                require_block(is_scenario("uncollectable") ? GC_MALLOC_UNCOLLECTABLE(sizeof buffers)
                                                           : GC_MALLOC(sizeof buffers));
        buffers[i] = require_block(GC_MALLOC_ATOMIC(100'000));
        size += GC_size(buffers[i]);
    }
    buffers[BUFFER_COUNT] = is_scenario("cycle") ? holder : nullptr;
    memcpy(holder, buffers, sizeof buffers);
    explicit_bzero(buffers, sizeof buffers);
    printf("The holder is at %p, which leaks %zu bytes.\n", (void *)holder, size);
    return holder;
}

/* This runs on a thread of its own, so the dumping thread never has the holder's address. */
static void *hold_blocks(void *) {
    void **volatile holder = create_holder();
    if (is_scenario("added-roots") || is_scenario("cycle")) {
        void **range = require_block(malloc(sizeof *range));
        *range = holder;
        GC_add_roots(range, range + 1);
    }
    sem_post(&holder_created);
    while (is_scenario("thread-stack"))
        pause();
    return nullptr;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    GC_INIT();
    scenario = argv[2];
    if (is_scenario("disabled"))
        GC_disable();
    pthread_t thread;
    if (sem_init(&holder_created, 0, 0) != 0 ||
        pthread_create(&thread, nullptr, hold_blocks, nullptr) != 0)
        return 2;
    while (sem_wait(&holder_created) != 0)
        continue; /* The collector's signals interrupt the wait. */
    if (!is_scenario("thread-stack"))
        pthread_join(thread, nullptr);
    printf("Result: %s\n", dump_heap(argv[1]).message);
    return 0;
}
