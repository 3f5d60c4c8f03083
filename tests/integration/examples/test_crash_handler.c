/* test_crash_handler PROGRAM: crashes examples/crash_handler.c, linked with crash_probe.c. */
#define _GNU_SOURCE
#include "crash_checks.h"

#include <errno.h>
#include <signal.h>

constexpr size_t STATED_HANDLER_STACK = 8 << 10; /* From the example's comment. */
constexpr int JOB_COUNT = 10'000;

static const char *program;

static void assert_stack_as_stated(crash_report report) {
    print_message("Stack: %zu bytes for the handler, %zu for the kernel's frame.\n",
                  report.handler_stack, report.kernel_stack);
    assert_in_range(report.handler_stack, 1, STATED_HANDLER_STACK);
    assert_in_range(report.kernel_stack, 1, report.stack_size - STATED_HANDLER_STACK);
}

static crash_report expect_complete_dump(const char *argument, const char *variable) {
    const program_setup setup = {.arguments = {program, argument}, .variable = variable};
    return check_complete_dump(run_program(setup), SIGSEGV, JOB_COUNT);
}

static void bad_pointer_leaves_a_complete_dump(void **) {
    assert_stack_as_stated(expect_complete_dump(nullptr, nullptr));
}

static void stack_overflow_leaves_a_complete_dump(void **) {
    assert_stack_as_stated(expect_complete_dump("overflow", nullptr));
}

static void short_and_interrupted_writes_lose_nothing(void **) {
    const crash_report report = expect_complete_dump(nullptr, "PARTIAL_WRITES=1");
    assert_true(report.interruptions > 0 && report.short_writes > 0);
}

static void closed_pipe_is_reported(void **) {
    char cause[32];
    snprintf(cause, sizeof cause, "errno %d", EPIPE);
    const program_setup setup = {.arguments = {program}, .closes_output = true};
    assert_stack_as_stated(check_failed_dump(run_program(setup), SIGSEGV, cause));
}

static void arena_that_is_too_small_is_reported(void **) {
    const program_setup setup = {.arguments = {program}, .variable = "ARENA_SIZE=16384"};
    assert_stack_as_stated(check_failed_dump(run_program(setup), SIGSEGV, "arena"));
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    program = argv[1];
    printf("%s\n", program);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_pointer_leaves_a_complete_dump),
        cmocka_unit_test(stack_overflow_leaves_a_complete_dump),
        cmocka_unit_test(short_and_interrupted_writes_lose_nothing),
        cmocka_unit_test(closed_pipe_is_reported),
        cmocka_unit_test(arena_that_is_too_small_is_reported),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
