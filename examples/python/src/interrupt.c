#define _GNU_SOURCE
#include "interrupt.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

volatile sig_atomic_t is_interrupted;

/* Only the thread that holds the GIL dumps, so one copy of this state is enough. */
static struct sigaction program_action;
static pthread_t dumping_thread;
static int output_descriptor;

/* The library resumes a write after EINTR. On a read-only descriptor it then fails with EBADF. */
static void revoke_output() {
    const int read_only = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (read_only >= 0) {
        dup2(read_only, output_descriptor);
        close(read_only);
    }
}

static void handle_interrupt(int signal_number) {
    const int saved_errno = errno;
    if (pthread_equal(pthread_self(), dumping_thread)) {
        is_interrupted = true;
        if (output_descriptor >= 0)
            revoke_output();
    } else {
        pthread_kill(dumping_thread, signal_number);
    }
    errno = saved_errno;
}

void begin_catching_interrupt(int descriptor) {
    is_interrupted = false;
    dumping_thread = pthread_self();
    output_descriptor = descriptor;
    sigaction(SIGINT, nullptr, &program_action);
    if (program_action.sa_handler != SIG_IGN)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = handle_interrupt}, nullptr);
}

bool end_catching_interrupt() {
    sigaction(SIGINT, &program_action, nullptr);
    if (is_interrupted)
        raise(SIGINT);
    return is_interrupted;
}
