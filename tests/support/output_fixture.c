#define _POSIX_C_SOURCE 200809L
#include "output_fixture.h"

bool output_is_stream(output_kind kind) {
    return kind != OUTPUT_TO_MEMORY && kind != OUTPUT_TO_PATH;
}

/* The arena starts unaligned. It ends where its block does, so AddressSanitizer sees an overrun. */
static void *allocate_arena(output_fixture *output) {
    const size_t misalignment = 1 + output->arena_size / 16 % 15;
    output->arena_block = malloc(misalignment + output->arena_size);
    if (!output->arena_block)
        abort();
    return output->arena_block + misalignment;
}

hprof_writer *output_fixture_open(output_fixture *output, hprof_options options) {
    if (output->kind >= OUTPUT_KIND_COUNT)
        require_os();
    options = host_options(&output->host, options);
    if (output->arena_size) {
        options.arena = allocate_arena(output);
        options.arena_size = output->arena_size;
    }
    switch (output->kind) {
    case OUTPUT_TO_CALLBACK: return hprof_open_callback(host_write, &output->host, &options);
    case OUTPUT_TO_MEMORY: return hprof_open_memory(&options);
    case OUTPUT_TO_PATH: return hprof_open_path(output->directory->path, &options);
    default:
        output->file = expect_open(fopen(output->directory->path, "wb"));
        return output->kind == OUTPUT_TO_FILE ? hprof_open_file(output->file, &options)
                                              : hprof_open_fd(fileno(output->file), &options);
    }
}

static void collect_file(output_fixture *output) {
    const bool has_file = output->file || output->result.status == HPROF_OK;
    if (output->file)
        fclose(output->file);
    output->file = nullptr;
    if (has_file) {
        output->bytes = read_whole_file(output->directory->path, &output->size);
        assert_int_equal(remove(output->directory->path), 0);
    }
    assert_int_equal(scratch_file_count(output->directory), 0);
}

void output_fixture_collect(output_fixture *output, hprof_result result) {
    const counting_allocator *allocator = &output->host.allocator;
    const bool is_ok = result.status == HPROF_OK;
    const bool has_data = is_ok && output->kind == OUTPUT_TO_MEMORY;
    output->result = result;
    free(output->arena_block);
    output->arena_block = nullptr;
    if (output->arena_size)
        assert_int_equal(allocator->requests, 0);
    host_expect_unlocked();
    assert_int_equal(result.message[0] == '\0', is_ok);
    assert_int_equal(result.data != nullptr, has_data);
    assert_int_equal(allocator->live_blocks, has_data);
    assert_int_equal(allocator->live_bytes, has_data ? result.size : 0);
    if (is_ok)
        assert_in_range(result.peak_memory, allocator->peak_bytes, SIZE_MAX);

    if (output->kind == OUTPUT_TO_CALLBACK) {
        output->bytes = output->host.output.data;
        output->size = output->host.output.size;
    } else if (output->kind == OUTPUT_TO_MEMORY) {
        output->bytes = result.data;
        output->size = has_data ? (size_t)result.size : 0;
    } else {
        collect_file(output);
    }
    /* stdio may take bytes and then lose them. */
    if (output->kind != OUTPUT_TO_FILE || result.status != HPROF_IO_ERROR)
        assert_int_equal(result.size, output->size);
}

dump *output_fixture_close_and_read(output_fixture *output, hprof_writer *w) {
    output_fixture_collect(output, close_ok(w));
    dump *d = read_strictly(output->bytes, output->size, 0);
    d->owned = output->bytes;
    return d;
}

/* assert_memory_equal compares a byte at a time, which is slow for megabytes. */
void output_fixture_expect_same_bytes(const output_fixture *actual,
                                      const output_fixture *expected) {
    assert_int_equal(actual->size, expected->size);
    assert_true(memcmp(actual->bytes, expected->bytes, actual->size) == 0);
}

void output_fixture_expect_unreadable(const output_fixture *output, bool output_failed) {
    dump *d = dump_parse(output->bytes, output->size);
    assert_true(output_failed ? dump_check(d, ~0U) != nullptr : d->error[0]);
    dump_free(d);
}

void output_fixture_free(output_fixture *output) { free(output->bytes); }
