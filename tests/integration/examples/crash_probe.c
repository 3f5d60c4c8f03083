/* Linked with examples/crash_handler.c, to measure its handler. In the environment, ARENA_SIZE
 * limits the arena, and PARTIAL_WRITES makes writes to stdout short or interrupted, in turn. As on
 * macOS, SA_RESETHAND has no effect for SIGILL and SIGTRAP.
 *
 * It calls nothing that the handler calls, so the handler pays for lazy binding as it would alone.
 */
#define _GNU_SOURCE
#include "crash_probe.h"
#include "hprof_writer.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

constexpr uint8_t STACK_PATTERN = 0xA5;

static crash_report report;
static volatile uint8_t *stack_bottom;
static void (*handler)(int);
static size_t arena_limit = SIZE_MAX;
static bool has_partial_writes;

[[gnu::constructor]] static void read_environment() {
    const char *size = getenv("ARENA_SIZE");
    if (size)
        arena_limit = strtoul(size, nullptr, 10);
    has_partial_writes = getenv("PARTIAL_WRITES") != nullptr;
}

/* These replace glibc's, so calls from inside libc count too. */
void *__libc_realloc(void *block, size_t size);
void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *block);

void *realloc(void *block, size_t size) {
    report.allocator_calls++;
    return __libc_realloc(block, size);
}

void *malloc(size_t size) {
    report.allocator_calls++;
    return __libc_realloc(nullptr, size);
}

void *calloc(size_t count, size_t size) {
    report.allocator_calls++;
    return __libc_calloc(count, size);
}

void free(void *block) {
    report.allocator_calls++;
    __libc_free(block);
}

int __real_sigaltstack(const stack_t *stack, stack_t *old);
int __real_sigaction(int number, const struct sigaction *action, struct sigaction *old);
int __real_raise(int number);
ssize_t __real_write(int descriptor, const void *bytes, size_t size);
hprof_writer *__real_hprof_open_fd(int descriptor, const hprof_options *options);

int __wrap_sigaltstack(const stack_t *stack, stack_t *old) {
    stack_bottom = stack->ss_sp;
    report.stack_size = stack->ss_size;
    for (size_t i = 0; i < stack->ss_size; i++)
        stack_bottom[i] = STACK_PATTERN;
    return __real_sigaltstack(stack, old);
}

static void enter_handler(int number) {
    if (!report.kernel_stack) {
        report.kernel_stack =
            (uintptr_t)stack_bottom + report.stack_size - (uintptr_t)__builtin_frame_address(0);
        report.allocator_calls_before = report.allocator_calls;
        report.allocator_calls = 0;
    }
    handler(number);
}

int __wrap_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    struct sigaction wrapped = *action;
    handler = action->sa_handler;
    wrapped.sa_handler = enter_handler;
    if (number == SIGILL || number == SIGTRAP)
        wrapped.sa_flags &= ~SA_RESETHAND;
    return __real_sigaction(number, &wrapped, old);
}

hprof_writer *__wrap_hprof_open_fd(int descriptor, const hprof_options *options) {
    static hprof_options limited; /* Off the stack that is being measured. */
    limited = *options;
    if (limited.arena_size > arena_limit)
        limited.arena_size = arena_limit;
    return __real_hprof_open_fd(descriptor, &limited);
}

ssize_t __wrap_write(int descriptor, const void *bytes, size_t size) {
    if (!has_partial_writes || descriptor != STDOUT_FILENO || size < 2)
        return __real_write(descriptor, bytes, size);
    if (report.interruptions == report.short_writes) {
        report.interruptions++;
        errno = EINTR;
        return -1;
    }
    report.short_writes++;
    return __real_write(descriptor, bytes, size / 2);
}

int __wrap_raise(int number) {
    size_t untouched = 0;
    while (untouched < report.stack_size && stack_bottom[untouched] == STACK_PATTERN)
        untouched++;
    report.handler_stack = report.stack_size - untouched - report.kernel_stack;
    __real_write(REPORT_DESCRIPTOR, &report, sizeof report);
    return __real_raise(number);
}
