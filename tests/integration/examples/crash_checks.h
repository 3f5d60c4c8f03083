/* What the tests expect of every run of examples/crash_handler.c with crash_probe.c. */
#ifndef TESTS_CRASH_CHECKS_H
#define TESTS_CRASH_CHECKS_H

#include "crash_probe.h"
#include "program.h"

/* Expects that the handler allocated nothing, and that the signal terminated the process. */
static inline crash_report check_termination(const program_result *result, int signal_number) {
    assert_int_equal(result->status, -signal_number);
    crash_report report;
    assert_int_equal(result->report.size, sizeof report);
    memcpy(&report, result->report.data, sizeof report);
    assert_int_not_equal(report.allocator_calls_before, 0);
    assert_int_equal(report.allocator_calls, 0);
    return report;
}

/* Expects exactly one dump, with the signal and every job. Frees the result. */
static inline crash_report check_complete_dump(program_result result, int signal_number,
                                               int job_count) {
    assert_string_equal((const char *)result.errors.data, "");
    const crash_report report = check_termination(&result, signal_number);
    dump *d = read_strictly(result.output.data, result.output.size, 0);
    const hprof_id crash = find_rooted_instance(d, "vm.Crash");
    assert_int_equal(field_of(d, crash, "signal"), signal_number);
    hprof_id job = field_of(d, crash, "queue");
    for (int number = job_count - 1; number >= 0; number--) {
        assert_int_equal(field_of(d, job, "number"), number);
        job = field_of(d, job, "next");
    }
    assert_int_equal(d->object_count, job_count + 1);
    dump_free(d);
    free_program_result(&result);
    return report;
}

/* Expects `fragment` in the handler's message. Frees the result. */
static inline crash_report check_failed_dump(program_result result, int signal_number,
                                             const char *fragment) {
    assert_error_contains(&result, fragment);
    const crash_report report = check_termination(&result, signal_number);
    free_program_result(&result);
    return report;
}

#endif
