/* test_gzip PROGRAM: runs examples/gzip.c, and calls examples/gzip_output.c on its own. zlib reads
 * what they write. */
#define _GNU_SOURCE
#include "examples/gzip_output.h"
#include "program.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static const char *program;

/* MAT needs the comment in the first member, and no member empty or larger than that says. */
static capture inflate_members(const uint8_t *compressed, size_t size) {
    static uint8_t member[1048576];
    capture plain = {};
    z_stream z = {.next_in = (Bytef *)compressed, .avail_in = (uInt)size};
    assert_int_equal(inflateInit2(&z, 16 + MAX_WBITS), Z_OK);
    while (z.avail_in) {
        char comment[64] = "";
        gz_header header = {.comment = (Bytef *)comment, .comm_max = sizeof comment - 1};
        assert_int_equal(inflateReset(&z), Z_OK);
        assert_int_equal(inflateGetHeader(&z, &header), Z_OK);
        z.next_out = member;
        z.avail_out = sizeof member;
        assert_int_equal(inflate(&z, Z_FINISH), Z_STREAM_END);
        assert_int_not_equal(z.total_out, 0);
        assert_string_equal(comment, plain.size ? "" : "HPROF BLOCKSIZE=1048576");
        capture_write(&plain, member, z.total_out);
    }
    inflateEnd(&z);
    return plain;
}

/* Expects the example's tree, whose keys count up level by level. */
static void assert_compressed_tree(const uint8_t *compressed, size_t size, size_t node_count) {
    const capture plain = inflate_members(compressed, size);
    dump *d = read_strictly(plain.data, plain.size, 0);
    assert_int_equal(d->object_count, node_count);
    hprof_id *queue = calloc(2 * node_count + 1, sizeof *queue);
    assert_non_null(queue);
    queue[0] = find_rooted_instance(d, "vm.Node");
    for (size_t i = 0; i < node_count; i++) {
        assert_int_equal(field_of(d, queue[i], "key"), i);
        queue[2 * i + 1] = field_of(d, queue[i], "left");
        queue[2 * i + 2] = field_of(d, queue[i], "right");
    }
    free(queue);
    dump_free(d);
    free(plain.data);
}

static void ten_million_nodes_need_no_writable_directory(void **) {
    program_result result = run_program((program_setup){.arguments = {program, "-", "10000000"}});
    assert_string_equal((const char *)result.errors.data, "");
    assert_int_equal(result.status, 0);
    assert_compressed_tree(result.output.data, result.output.size, 10'000'000);
    free_program_result(&result);
}

static void file_is_private_and_never_replaced(void **) {
    const scratch s = scratch_create();
    program_result first = run_program(
        (program_setup){.arguments = {program, s.path, "1000"}, .may_write_files = true});
    program_result second =
        run_program((program_setup){.arguments = {program, s.path, "5"}, .may_write_files = true});
    assert_int_equal(first.status, 0);
    assert_int_equal(second.status, 1);
    assert_error_contains(&second, strerror(EEXIST));

    struct stat status;
    assert_int_equal(stat(s.path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    size_t size;
    uint8_t *compressed = read_whole_file(s.path, &size);
    assert_compressed_tree(compressed, size, 1000);
    free(compressed);
    free_program_result(&first);
    free_program_result(&second);
    scratch_remove(&s);
}

static void gzip_members_hold_incompressible_input_of_any_size(void **) {
    constexpr size_t MIB = 1 << 20;
    static const size_t sizes[] = {1, MIB - 1, MIB, MIB + 1, 3 * MIB};
    static uint8_t input[3 * MIB];
    random_fill(&(rng){1}, input, sizeof input);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char *compressed;
        size_t size;
        FILE *file = open_memstream(&compressed, &size);
        gzip_output *gzip = gzip_output_create(file);
        assert_int_equal(gzip_output_write(gzip, input, sizes[i]), 0);
        gzip_output_destroy(gzip);
        assert_int_equal(fclose(file), 0);
        const capture plain = inflate_members((const uint8_t *)compressed, size);
        assert_int_equal(plain.size, sizes[i]);
        assert_memory_equal(plain.data, input, sizes[i]);
        free(plain.data);
        free(compressed);
    }
}

static int get_dump_error(gzip_output *gzip) {
    const hprof_result result = hprof_close(hprof_open_callback(gzip_output_write, gzip, nullptr));
    assert_int_equal(result.status, HPROF_IO_ERROR);
    return result.os_error;
}

/* The dump is smaller than the FILE's buffer. */
static void full_disk_fails_hprof_close(void **) {
    FILE *file = fopen("/dev/full", "wb");
    if (!file) {
        skip();
        return;
    }
    gzip_output *gzip = gzip_output_create(file);
    assert_int_equal(get_dump_error(gzip), ENOSPC);
    gzip_output_destroy(gzip);
    fclose(file);
}

static void output_that_could_not_be_allocated_fails_hprof_close(void **) {
    assert_int_equal(get_dump_error(nullptr), ENOMEM);
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    program = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(file_is_private_and_never_replaced),
        cmocka_unit_test(gzip_members_hold_incompressible_input_of_any_size),
        cmocka_unit_test(full_disk_fails_hprof_close),
        cmocka_unit_test(output_that_could_not_be_allocated_fails_hprof_close),
        cmocka_unit_test(ten_million_nodes_need_no_writable_directory),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
