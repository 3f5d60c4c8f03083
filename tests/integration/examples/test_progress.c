/* test_progress PROGRAM: runs examples/progress.c. */
#include "program.h"

static const char *program;

static void percentage_rises_in_small_steps_to_100(void **) {
    program_result result = run_program((program_setup){.arguments = {program}});
    assert_int_equal(result.status, 0);
    unsigned long previous = 0;
    for (const char *p = (const char *)result.errors.data; (p = strchr(p, ':')) != nullptr; p++) {
        const unsigned long percent = strtoul(p + 1, nullptr, 10);
        assert_in_range(percent, previous + 1, previous + 2);
        previous = percent;
    }
    assert_int_equal(previous, 100);
    dump *d = read_strictly(result.output.data, result.output.size, 0);
    assert_list_of_nodes(d, 2'000'000);
    dump_free(d);
    free_program_result(&result);
}

static void failed_dump_never_shows_100(void **) {
    program_result result = run_program(
        (program_setup){.arguments = {program}, .closes_output = true, .ignores_sigpipe = true});
    assert_int_equal(result.status, 1);
    assert_error_contains(&result, "heap dump: ");
    assert_null(strstr((const char *)result.errors.data, "100%"));
    free_program_result(&result);
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    program = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentage_rises_in_small_steps_to_100),
        cmocka_unit_test(failed_dump_never_shows_100),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
