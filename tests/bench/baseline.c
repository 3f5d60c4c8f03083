/* Compares two copies of the library in one run. A second build of this program, the baseline, runs
 * the same sections on its own heaps and prints nothing. The two processes alternate run by run, so
 * other load on the machine affects both alike. They communicate through a socket pair, which is
 * the baseline's standard input. */
#define _GNU_SOURCE
#include "bench.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    char text[32];
} message;

static bool is_baseline_process;
static bool is_section_shared; /* Both processes are running the current section. */
static int channel = -1;
static pid_t baseline_pid;
static message baseline_version;

static void send_bytes(const void *bytes, size_t size) {
    if (send(channel, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
        exit_with_error("sending to the other process", strerror(errno));
}

static bool try_receive_bytes(void *bytes, size_t size) {
    return recv(channel, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static void receive_bytes(void *bytes, size_t size) {
    if (!try_receive_bytes(bytes, size))
        exit_with_error("receiving from the other process", "it has exited");
}

static void send_flag(bool flag) { send_bytes(&flag, sizeof flag); }

static bool receive_flag() {
    bool flag;
    receive_bytes(&flag, sizeof flag);
    return flag;
}

void start_baseline(const char *program) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        exit_with_error("socketpair", strerror(errno));
    baseline_pid = fork();
    if (baseline_pid < 0)
        exit_with_error(program, strerror(errno));
    if (baseline_pid == 0) {
        const int null_device = open("/dev/null", O_WRONLY | O_CLOEXEC);
        if (null_device >= 0 && dup2(null_device, STDOUT_FILENO) >= 0 &&
            dup2(sockets[1], STDIN_FILENO) >= 0)
            execl(program, program, dump_path, nullptr);
        perror(program);
        _exit(127);
    }
    close(sockets[1]);
    channel = sockets[0];
    receive_bytes(&baseline_version, sizeof baseline_version);
    printf("Baseline: version %s\n", baseline_version.text);
}

void stop_baseline() {
    if (channel < 0)
        return;
    close(channel);
    int status;
    if (waitpid(baseline_pid, &status, 0) < 0 || status != 0)
        exit_with_error("the baseline", "it did not exit with status 0");
}

void begin_baseline_section(const char *name) {
    if (channel < 0)
        return;
    message request = {};
    snprintf(request.text, sizeof request.text, "%s", name);
    send_bytes(&request, sizeof request);
    is_section_shared = receive_flag();
}

bool is_baseline_version(const char *version) {
    return strcmp(baseline_version.text, version) == 0;
}

void serve_sections(report_fn *(*find_section)(const char *name)) {
    is_baseline_process = true;
    channel = STDIN_FILENO;
    send_bytes(&(message){HPROF_VERSION}, sizeof(message));
    for (message request; try_receive_bytes(&request, sizeof request);) {
        report_fn *report = find_section(request.text);
        send_flag(report != nullptr);
        if (report)
            report();
    }
}

/* The baseline reports that its input is built, and waits for its turn. */
static timing run_as_baseline(timing (*run)(const void *input), const void *input) {
    send_flag(true);
    receive_flag();
    const timing t = run(input);
    send_bytes(&t, sizeof t);
    return t;
}

timing run_side_by_side(timing (*run)(const void *input), const void *input) {
    if (is_baseline_process)
        return run_as_baseline(run, input);
    if (!is_section_shared)
        return run(input);
    receive_flag();
    timing ours = run(input), theirs;
    send_flag(true);
    receive_bytes(&theirs, sizeof theirs);
    ours.baseline_seconds = theirs.seconds;
    ours.baseline_peak_memory = theirs.peak_memory;
    return ours;
}
