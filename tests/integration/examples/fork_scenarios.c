/* fork_scenarios PATH NODE_COUNT: dumps with examples/fork.c while another thread is stopped by a
 * signal. That thread holds the locks of malloc and of stderr, and one that a pthread_atfork
 * handler takes. */
#define main run_example
#include "examples/fork.c" /* NOLINT(bugprone-suspicious-include) */
#undef main

#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t thread_stopped;

static void lock_library() { pthread_mutex_lock(&library_mutex); }

static void stop_thread(int) {
    sem_post(&thread_stopped);
    while (true)
        pause();
}

static ssize_t raise_stop_signal(void *, const char *, size_t size) {
    raise(SIGUSR1);
    return (ssize_t)size;
}

/* glibc's malloc_stats writes to stderr while it holds the main arena's lock. */
static void *enter_malloc(void *) {
    lock_library();
    malloc_stats();
    return nullptr;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    const size_t count = strtoul(argv[2], nullptr, 10);
    const Node *nodes = create_nodes(count, false);
    stderr = fopencookie(nullptr, "w", (cookie_io_functions_t){.write = raise_stop_signal});
    if (!nodes || !stderr)
        return 2;
    setvbuf(stderr, nullptr, _IONBF, 0);
    signal(SIGUSR1, stop_thread);
    sem_init(&thread_stopped, 0, 0);
    pthread_atfork(lock_library, nullptr, nullptr);

    /* The thread starts only once pthread_create has finished with malloc. */
    pthread_t thread;
    lock_library();
    if (pthread_create(&thread, nullptr, enter_malloc, nullptr) != 0)
        return 2;
    pthread_mutex_unlock(&library_mutex);
    sem_wait(&thread_stopped);

    const pid_t child = start_dump(argv[1], nodes, count);
    _exit(child < 0 || !finish_dump(child));
}
