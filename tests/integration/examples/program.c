#define _GNU_SOURCE
#include "program.h"
#include "crash_probe.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr int TIMEOUT_MS = 300'000;

enum { OUTPUT, ERRORS, REPORT, PIPE_COUNT };

[[noreturn]] static void execute_program(const program_setup *setup, int pipes[PIPE_COUNT][2]) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    if (!setup->may_write_files)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    signal(SIGPIPE, setup->ignores_sigpipe ? SIG_IGN : SIG_DFL);
    dup2(pipes[OUTPUT][1], STDOUT_FILENO);
    dup2(pipes[ERRORS][1], STDERR_FILENO);
    dup2(pipes[REPORT][1], REPORT_DESCRIPTOR);
    const char *environment[] = {"TMPDIR=/nonexistent", setup->variable, nullptr};
    execve(setup->arguments[0], (char **)setup->arguments, (char **)environment);
    _exit(127);
}

/* Reads a pipe to its end, and closes it. */
static capture drain_pipe(int descriptor, pid_t child) {
    static char bytes[1 << 16];
    capture all = {};
    while (true) {
        if (poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, TIMEOUT_MS) == 0)
            kill(child, SIGKILL);
        const ssize_t size = read(descriptor, bytes, sizeof bytes);
        if (size <= 0)
            break;
        capture_write(&all, bytes, (size_t)size);
    }
    close(descriptor);
    return all;
}

/* The errors and the report fit in their pipes, so they can be read after the output. */
program_result run_program(program_setup setup) {
    int pipes[PIPE_COUNT][2];
    for (size_t i = 0; i < PIPE_COUNT; i++)
        assert_int_equal(pipe2(pipes[i], O_CLOEXEC), 0);
    if (setup.closes_output)
        close(pipes[OUTPUT][0]);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        execute_program(&setup, pipes);
    for (size_t i = 0; i < PIPE_COUNT; i++)
        close(pipes[i][1]);

    program_result result = {};
    if (!setup.closes_output)
        result.output = drain_pipe(pipes[OUTPUT][0], child);
    result.errors = drain_pipe(pipes[ERRORS][0], child);
    capture_write(&result.errors, "", 1);
    result.errors.size--;
    result.report = drain_pipe(pipes[REPORT][0], child);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    result.status = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    return result;
}

void free_program_result(program_result *result) {
    free(result->output.data);
    free(result->errors.data);
    free(result->report.data);
}

void assert_error_contains(const program_result *result, const char *fragment) {
    const char *errors = (const char *)result->errors.data;
    if (!strstr(errors, fragment))
        fail_msg("expected \"%s\" in the standard error, which is \"%s\"", fragment, errors);
}

hprof_id find_rooted_instance(const dump *d, const char *class_name) {
    hprof_id found = 0;
    for (size_t i = 0; i < d->root_count; i++) {
        const dump_object *object = dump_find_object(d, d->roots[i].id);
        if (object && strcmp(dump_class_of(d, object)->source_name, class_name) == 0) {
            assert_int_equal(found, 0);
            found = object->id;
        }
    }
    assert_int_not_equal(found, 0);
    return found;
}

void assert_list_of_nodes(const dump *d, uint64_t length) {
    hprof_id node = find_rooted_instance(d, "vm.Node");
    for (uint64_t key = 0; key < length; key++) {
        assert_int_equal(field_of(d, node, "key"), key);
        node = field_of(d, node, "next");
    }
    assert_int_equal(node, 0);
    assert_int_equal(d->object_count, length);
}
