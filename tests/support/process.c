#define _DEFAULT_SOURCE
#include "process.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

rlim_t set_resource_limit(int resource, rlim_t limit) {
    struct rlimit limits;
    assert_int_equal(getrlimit(resource, &limits), 0);
    const rlim_t previous_limit = limits.rlim_cur;
    limits.rlim_cur = limit;
    assert_int_equal(setrlimit(resource, &limits), 0);
    return previous_limit;
}

static char *saved_tmpdir;

static void set_tmpdir(const char *directory) {
    assert_int_equal(directory ? setenv("TMPDIR", directory, 1) : unsetenv("TMPDIR"), 0);
}

void override_tmpdir(const char *directory) {
    const char *current = getenv("TMPDIR");
    saved_tmpdir = current ? strdup(current) : nullptr;
    set_tmpdir(directory);
}

void restore_tmpdir() {
    set_tmpdir(saved_tmpdir);
    free(saved_tmpdir);
    saved_tmpdir = nullptr;
}

int run_in_child(int (*run)(void *context), void *context) {
    fflush(nullptr);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        const int signals_of_cmocka[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
        for (size_t i = 0; i < COUNT_OF(signals_of_cmocka); i++)
            signal(signals_of_cmocka[i], SIG_DFL);
        _exit(run(context));
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

static void *read_pipe(void *argument) {
    const pipe_reader *reader = argument;
    uint8_t bytes[16384];
    for (ssize_t size; (size = read(reader->read_descriptor, bytes, sizeof bytes)) > 0;)
        if (reader->consume(reader->context, bytes, (size_t)size) != 0)
            break;
    close(reader->read_descriptor);
    return nullptr;
}

void pipe_reader_start(pipe_reader *reader) {
    int descriptors[2];
    assert_int_equal(pipe(descriptors), 0);
    reader->read_descriptor = descriptors[0];
    reader->write_descriptor = descriptors[1];
    if (!reader->consume) {
        reader->consume = capture_write;
        reader->context = &reader->received;
    }
    assert_int_equal(pthread_create(&reader->thread, nullptr, read_pipe, reader), 0);
}

void pipe_reader_finish(pipe_reader *reader) {
    assert_int_equal(close(reader->write_descriptor), 0);
    assert_int_equal(pthread_join(reader->thread, nullptr), 0);
}
