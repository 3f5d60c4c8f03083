/* crash_scenarios SCENARIO JOB_COUNT: the handler of examples/crash_handler.c, under other crashes
 * than the example's own. A scenario is a signal's number, or one of the names in main. */
#define main run_example
#include "examples/crash_handler.c" /* NOLINT(bugprone-suspicious-include) */
#undef main

#include <sched.h>
#include <semaphore.h>

static sem_t dump_started;
static atomic_bool has_second_crash;
static bool expects_second_crash;

static void *crash_during_dump(void *) {
    sem_wait(&dump_started);
    pthread_kill(pthread_self(), SIGFPE);
    return nullptr;
}

/* The example's handler calls pause only on a thread that waits for another's dump. */
int __real_pause();
int __wrap_pause() {
    has_second_crash = true;
    return __real_pause();
}

/* Holds the first thread inside its dump until the second has crashed too. */
hprof_id __real_hprof_next(hprof_writer *w);
hprof_id __wrap_hprof_next(hprof_writer *w) {
    if (expects_second_crash && !has_second_crash) {
        sem_post(&dump_started);
        while (!has_second_crash)
            sched_yield();
    }
    return __real_hprof_next(w);
}

static Job *find_last_job() {
    Job *job = queue;
    while (job->next)
        job = job->next;
    return job;
}

int main(int argc, char **argv) {
    if (argc != 3 || !install_handler())
        return 2;
    const char *scenario = argv[1];
    enqueue_jobs(strtol(argv[2], nullptr, 10));
    if (!queue)
        return 2;
    if (strcmp(scenario, "cycle") == 0) {
        find_last_job()->next = queue;
    } else if (strcmp(scenario, "bad-reference") == 0) {
        find_last_job()->next = (Job *)64;
    } else if (strcmp(scenario, "two-threads") == 0) {
        pthread_t thread;
        expects_second_crash = true;
        if (sem_init(&dump_started, 0, 0) != 0 ||
            pthread_create(&thread, nullptr, crash_during_dump, nullptr) != 0)
            return 2;
    } else {
        pthread_kill(pthread_self(), (int)strtol(scenario, nullptr, 10));
        return 3;
    }
    abort();
}
