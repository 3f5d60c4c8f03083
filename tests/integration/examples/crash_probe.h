/* What crash_probe.c writes to REPORT_DESCRIPTOR at the end of the example's handler. */
#ifndef TESTS_CRASH_PROBE_H
#define TESTS_CRASH_PROBE_H

#include <stddef.h>

constexpr int REPORT_DESCRIPTOR = 100;

typedef struct {
    size_t stack_size;   /* As the example gives it. */
    size_t kernel_stack; /* The signal frame. */
    size_t handler_stack;
    size_t allocator_calls, allocator_calls_before;
    size_t interruptions, short_writes;
} crash_report;

#endif
