/* test_short_pause PARALLEL FORK FORK_SCENARIOS: runs examples/parallel.c and examples/fork.c. */
#include "program.h"

static const char *parallel_program, *fork_program, *fork_scenarios_program;

static void expect_list(const char *program, const char *argument, uint64_t length) {
    const scratch s = scratch_create();
    program_result result = run_program(
        (program_setup){.arguments = {program, s.path, argument}, .may_write_files = true});
    assert_string_equal((const char *)result.errors.data, "");
    assert_int_equal(result.status, 0);
    dump *d = read_file_strictly(s.path, 0);
    assert_list_of_nodes(d, length);
    dump_free(d);
    free_program_result(&result);
    scratch_remove(&s);
}

static void workers_write_every_node_once(void **) {
    expect_list(parallel_program, nullptr, 1'000'000);
}

/* The parent changes the last key as soon as it has forked. */
static void child_dumps_the_heap_as_it_was_at_the_fork(void **) {
    expect_list(fork_program, "10", 10'000'000 / 32);
}

static void child_dumps_while_a_stopped_thread_holds_the_locks_of_libc(void **) {
    expect_list(fork_scenarios_program, "100000", 100'000);
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    parallel_program = argv[1];
    fork_program = argv[2];
    fork_scenarios_program = argv[3];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(workers_write_every_node_once),
        cmocka_unit_test(child_dumps_the_heap_as_it_was_at_the_fork),
        cmocka_unit_test(child_dumps_while_a_stopped_thread_holds_the_locks_of_libc),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
