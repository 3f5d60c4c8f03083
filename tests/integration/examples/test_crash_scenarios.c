/* test_crash_scenarios PROGRAM: runs crash_scenarios.c, linked with crash_probe.c. */
#define _GNU_SOURCE
#include "crash_checks.h"

#include <signal.h>

static const char *program;

static program_result run_scenario(const char *scenario, const char *job_count) {
    return run_program((program_setup){.arguments = {program, scenario, job_count}});
}

/* The probe ignores SA_RESETHAND for SIGILL and SIGTRAP, as macOS does. */
static void each_crash_signal_gives_one_dump_and_terminates(void **) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGABRT};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", signals[i]);
        check_complete_dump(run_scenario(number, "100"), signals[i], 100);
    }
}

static void crash_on_a_second_thread_does_not_disturb_the_dump(void **) {
    check_complete_dump(run_scenario("two-threads", "100"), SIGABRT, 100);
}

static void cycle_in_a_corrupt_list_is_written_once(void **) {
    check_complete_dump(run_scenario("cycle", "100"), SIGABRT, 100);
}

static void crash_in_the_walker_terminates_with_the_first_signal(void **) {
    check_failed_dump(run_scenario("bad-reference", "100"), SIGABRT, "the walker crashed");
}

static void ten_million_nodes_need_only_the_arena_and_a_pipe(void **) {
    char number[16];
    snprintf(number, sizeof number, "%d", SIGSEGV);
    check_complete_dump(run_scenario(number, "10000000"), SIGSEGV, 10'000'000);
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    program = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_crash_signal_gives_one_dump_and_terminates),
        cmocka_unit_test(crash_on_a_second_thread_does_not_disturb_the_dump),
        cmocka_unit_test(cycle_in_a_corrupt_list_is_written_once),
        cmocka_unit_test(crash_in_the_walker_terminates_with_the_first_signal),
        cmocka_unit_test(ten_million_nodes_need_only_the_arena_and_a_pipe),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
