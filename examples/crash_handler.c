/* A heap dump from a signal handler, after a bad pointer or a stack overflow.
 *
 *     crash_handler > crash.hprof
 *     crash_handler overflow [JOB_COUNT] | gzip > crash.hprof.gz
 *
 * The crash may have happened inside malloc or stdio, so the handler uses neither: the writer gets
 * an arena, and a descriptor that is already open. It needs no writable directory. */
#define _XOPEN_SOURCE 700

#include "hprof_writer.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct Job {
    struct Job *next;
    int32_t number;
} Job;

static Job *volatile queue;

/* ---- The dumper ---------------------------------------------------------------------------- */

/* `follow` needs up to a twentieth of the address range that the objects lie in, so this arena is
 * enough for 500 MB of objects from malloc. hprof_writer.h has the whole rule. A page of it takes
 * memory only once it is used. */
static char arena[32 << 20];

/* `follow` writes each object once, so the walk ends even if the crash has left a cycle. */
static void walk_heap(hprof_writer *w, int signal_number) {
    hprof_root(w, hprof_begin_node(w, HPROF_NEW, "vm.Crash", 0));
    hprof_add_named(w, "signal", hprof_int32(signal_number));
    hprof_add_named(w, "queue", hprof_ref(hprof_address(queue)));
    hprof_end(w);
    for (hprof_id id; (id = hprof_next(w)) != 0;) {
        const Job *job = (const Job *)(uintptr_t)id;
        hprof_begin_node(w, id, "vm.Job", sizeof *job);
        hprof_add_named(w, "next", hprof_ref(hprof_address(job->next)));
        hprof_add_named(w, "number", hprof_int32(job->number));
        hprof_end(w);
    }
}

static hprof_result dump_heap(int descriptor, int signal_number) {
    const hprof_options options = {.follow = true, .arena = arena, .arena_size = sizeof arena};
    hprof_writer *w = hprof_open_fd(descriptor, &options);
    while (hprof_start_pass(w))
        walk_heap(w, signal_number);
    return hprof_close(w);
}

/* ---- The handler --------------------------------------------------------------------------- */

static const int CRASH_SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGABRT};
static constexpr size_t CRASH_SIGNAL_COUNT = sizeof CRASH_SIGNALS / sizeof *CRASH_SIGNALS;

/* On x86-64 with AVX2, from gcc and clang at -O0 and -O2, the handler uses up to 8 KiB of stack.
 * That includes lazy binding, which saves the vector registers at the first call of each libc
 * function, so allow 5 KiB more where they are wider. The kernel's signal frame comes on top; glibc
 * gives its size as sysconf(_SC_MINSIGSTKSZ). */
static char handler_stack[64 << 10];

static atomic_int first_signal;
static _Atomic(pthread_t) dumping_thread;

static void print_error(const char *text) {
    [[maybe_unused]] const ssize_t size = write(STDERR_FILENO, text, strlen(text));
}

/* Only the first crash dumps. A crash on another thread waits for that dump, and a crash in the
 * walker abandons it. The process then terminates with the first signal. */
static void handle_crash(int signal_number) {
    if (atomic_compare_exchange_strong(&first_signal, &(int){0}, signal_number)) {
        dumping_thread = pthread_self();
        signal(SIGPIPE, SIG_IGN); /* Otherwise a closed pipe would replace the signal. */
        const hprof_result result = dump_heap(STDOUT_FILENO, signal_number);
        if (result.status != HPROF_OK) {
            print_error("heap dump: ");
            print_error(result.message);
            print_error("\n");
        }
    } else if (pthread_equal(dumping_thread, pthread_self())) {
        print_error("heap dump: the walker crashed, so the dump is incomplete\n");
    } else {
        while (true)
            pause();
    }
    /* SA_RESETHAND cannot replace this call: macOS ignores that flag for SIGILL and SIGTRAP. */
    signal(first_signal, SIG_DFL);
    raise(first_signal);
}

/* An alternate stack serves one thread, so each thread that may overflow needs its own. */
static bool install_handler() {
    struct sigaction action = {.sa_handler = handle_crash, .sa_flags = SA_ONSTACK | SA_NODEFER};
    /* No other handler may change the heap during the dump. */
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < CRASH_SIGNAL_COUNT; i++)
        sigdelset(&action.sa_mask, CRASH_SIGNALS[i]);
    for (size_t i = 0; i < CRASH_SIGNAL_COUNT; i++)
        if (sigaction(CRASH_SIGNALS[i], &action, nullptr) != 0)
            return false;
    const stack_t stack = {.ss_sp = handler_stack, .ss_size = sizeof handler_stack};
    return sigaltstack(&stack, nullptr) == 0;
}

/* ---- A program that crashes ---------------------------------------------------------------- */

static void enqueue_jobs(long count) {
    for (int32_t number = 0; number < count; number++) {
        Job *job = malloc(sizeof *job);
        if (!job)
            abort();
        *job = (Job){queue, number};
        queue = job;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): it is meant to overflow. */
static int overflow_stack(const volatile int *depth) {
    volatile int deeper = *depth + 1;
    return deeper < INT32_MAX ? overflow_stack(&deeper) + deeper : 0;
}

int main(int argc, char **argv) {
    if (isatty(STDOUT_FILENO)) {
        print_error("usage: crash_handler [null|overflow [JOB_COUNT]] > crash.hprof\n");
        return 2;
    }
    if (!install_handler()) {
        perror("crash handler");
        return 1;
    }
    enqueue_jobs(argc > 2 ? strtol(argv[2], nullptr, 10) : 10'000);
    if (argc > 1 && strcmp(argv[1], "overflow") == 0)
        return overflow_stack(&(int){0});
    const Job *volatile finished = nullptr;
    return finished->number; /* NOLINT(clang-analyzer-core.NullDereference): the crash. */
}
