/* Writes the sample dumps into the current directory and one to stdout, for comparing platforms.
 * It fails unless the outputs agree with one another and failed dumps leave no file. */
#define _POSIX_C_SOURCE 200809L /* For fileno, which Windows has too. */

#include "support/model/model.h"

#include <errno.h>
#include <stdlib.h>

#define EXPECT(condition) ((condition) ? (void)0 : exit_with_error(__LINE__, #condition))

enum { OBJECT_COUNT = 6000, MIB = 1 << 20 };

[[noreturn]] static void exit_with_error(int line, const char *message) {
    fprintf(stderr, "%s:%d: %s\n", __FILE__, line, message);
    exit(1);
}

static hprof_result close_ok(hprof_writer *w) {
    hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK)
        exit_with_error(__LINE__, result.message);
    return result;
}

/* ---- Heaps --------------------------------------------------------------------------------- */

static void ignore_lock(void *) {}

/* Completes a plan. By default the heap has about 5 MiB, with arrays of every length that a vector
 * loop treats differently, and a few that are longer than the buffer. */
static model *create_heap(model_plan plan) {
    plan.options.time_ms = 0x0102030405;
    plan.options.lock = plan.options.unlock = ignore_lock;
    plan.object_count = plan.object_count ? plan.object_count : OBJECT_COUNT;
    plan.usual_array = plan.usual_array ? plan.usual_array : 1200;
    plan.largest_array = plan.object_count == OBJECT_COUNT ? 3 * MIB / 2 : 0;
    plan.largest_size = plan.nodes ? 1000 * MIB : 0;
    plan.widest_class = 70;
    plan.narrow_ids = plan.record = plan.flushes = true;
    plan.compressed |= plan.options.id_size == 4;
    return model_create(&plan, 1);
}

/* The last object holds hprof_size and hprof_expected_size, so that they are compared too. */
static void walk_heap(model *m, hprof_writer *w) {
    model_write(m, w, ANY_METHOD);
    const uint64_t sizes[] = {hprof_size(w), hprof_expected_size(w)};
    hprof_array(w, HPROF_NEW, HPROF_INT64, sizes, 2);
}

static hprof_result write_heap(model *m, hprof_writer *w) {
    walk_heap(m, w);
    return close_ok(w);
}

/* ---- Outputs ------------------------------------------------------------------------------- */

static void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    EXPECT(file && fwrite(bytes, size, 1, file) == 1 && fclose(file) == 0);
}

static void expect_file(const char *path, const void *expected, uint64_t expected_size) {
    size_t size;
    void *bytes = read_whole_file(path, &size);
    EXPECT(bytes && size == expected_size && memcmp(bytes, expected, size) == 0);
    free(bytes);
}

static int compare_with_remainder(void *context, const void *bytes, size_t size) {
    hprof_result *remainder = context;
    EXPECT(size <= remainder->size && memcmp(bytes, remainder->data, size) == 0);
    remainder->data = (uint8_t *)remainder->data + size;
    remainder->size -= size;
    return 0;
}

static void write_to_path(const char *path, model_plan plan, size_t first_array_size) {
    model *m = create_heap(plan);
    model_resize_first_array(m, first_array_size);
    write_heap(m, hprof_open_path(path, &m->plan.options));
    model_free(m);
}

/* The file is opened in text mode, which the library must switch off on Windows. */
static void write_passes_to_descriptor(const char *path, model *m) {
    FILE *file = fopen(path, "w");
    EXPECT(file);
    hprof_writer *w = hprof_open_fd(fileno(file), &m->plan.options);
    int pass_count = 0;
    for (; hprof_start_pass(w); pass_count++)
        walk_heap(m, w);
    close_ok(w);
    EXPECT(pass_count == 2 && fclose(file) == 0);
}

/* With objects before hprof_begin_heap, a path and two passes each have a layout of their own. The
 * bytes of each are then left to the comparison between platforms. */
static void write_to_each_output(const char *path, model_plan plan) {
    model *m = create_heap(plan);
    const hprof_options *options = &m->plan.options;
    const hprof_result memory = write_heap(m, hprof_open_memory(options));

    hprof_result remainder = memory;
    write_heap(m, hprof_open_callback(compare_with_remainder, &remainder, options));
    EXPECT(remainder.size == 0);

    write_heap(m, hprof_open_path(path, options));
    const hprof_result repeated = hprof_close(hprof_open_path(path, options));
    EXPECT(repeated.status == HPROF_IO_ERROR && repeated.os_error == EEXIST);

    if (plan.spooled_count) {
        char other_path[64];
        snprintf(other_path, sizeof other_path, "memory-%s", path);
        write_file(other_path, memory.data, (size_t)memory.size);
        snprintf(other_path, sizeof other_path, "passes-%s", path);
        write_passes_to_descriptor(other_path, m);
    } else {
        expect_file(path, memory.data, memory.size);
    }
    free(memory.data);
    model_free(m);
}

static void write_to_stdout(model_plan plan) {
    model *m = create_heap(plan);
    write_heap(m, hprof_open_file(stdout, &m->plan.options));
    model_free(m);
}

/* ---- The samples --------------------------------------------------------------------------- */

static const hprof_options standard_8 = {.id_size = 8}, standard_4 = {.id_size = 4},
                           android = {.format = HPROF_ANDROID, .id_size = 4};

static void write_under_each_option(void) {
    write_to_each_output("standard-8.hprof", (model_plan){.options = standard_8});
    write_to_each_output("compressed.hprof",
                         (model_plan){.options = standard_8, .compressed = true});
    write_to_each_output("workers.hprof", (model_plan){.options = standard_8, .worker_count = 2});
    write_to_each_output("standard-4.hprof", (model_plan){.options = standard_4,
                                                          .spooled_count = OBJECT_COUNT / 2,
                                                          .nodes = true,
                                                          .own_java_lang = true});
    write_to_each_output(
        "android.hprof",
        (model_plan){.options = android, .spooled_count = OBJECT_COUNT / 2, .nodes = true});
    write_to_each_output("followed.hprof", (model_plan){.options = {.id_size = 8, .follow = true},
                                                        .spooled_count = OBJECT_COUNT,
                                                        .nodes = true});
    write_to_each_output(
        "blank-checked.hprof",
        (model_plan){.options = {.id_size = 8, .blank_arrays = true, .check = true},
                     .spooled_count = 100,
                     .nodes = true});
    write_to_stdout((model_plan){.options = standard_8, .spooled_count = OBJECT_COUNT / 2});
}

/* Each of these inserts its metadata section by a different method. */
static void write_late_classes(void) {
    static char arena[16 * MIB]; /* A smaller one would make the layout depend on sizeof. */
    model_plan plan = {.options = standard_8, .object_count = 3000, .spooled_count = 3000};
    write_to_path("gap.hprof", plan, 0);
    plan.extra_classes = 500;
    write_to_path("moved.hprof", plan, 0);
    write_to_path("large-first.hprof", plan, 2 * MIB);
    plan.options = android;
    write_to_path("moved-android.hprof", plan, 0);
    plan.options = (hprof_options){.id_size = 8, .arena = arena, .arena_size = sizeof arena};
    write_to_path("arena.hprof", plan, 0);
    plan.options = standard_8;
    plan.extra_classes = 10000;
    write_to_path("large-metadata.hprof", plan, 0);
}

static void first_dump_to_close_takes_the_path(void) {
    const hprof_options raw = {.format = HPROF_LEGACY, .raw = true};
    hprof_writer *second = hprof_open_path("legacy.raw", &raw);
    hprof_writer *first = hprof_open_path("legacy.raw", &raw);
    model_write_record(first);
    const uint64_t size = close_ok(first).size;
    const hprof_result result = hprof_close(second);
    EXPECT(result.os_error == EEXIST);
    size_t file_size;
    free(read_whole_file("legacy.raw", &file_size));
    EXPECT(file_size == size);

    /* The second dump is complete, so it keeps its temporary name, which has the process id. */
    const char *name = strstr(result.message, "hprof-");
    const char *suffix = name ? strstr(name, ".part") : nullptr;
    EXPECT(suffix);
    char temporary_path[64];
    snprintf(temporary_path, sizeof temporary_path, "%.*s.part", (int)(suffix - name), name);
    EXPECT(remove(temporary_path) == 0);
}

static void failed_dumps_leave_no_file(void) {
    model *m = create_heap((model_plan){.options = standard_8, .spooled_count = OBJECT_COUNT / 2});
    hprof_writer *w = hprof_open_path("failed.hprof", &m->plan.options);
    model_write(m, w, ANY_METHOD);
    hprof_abort(w);
    EXPECT(hprof_close(w).status == HPROF_ABORTED);
    EXPECT(!fopen("failed.hprof", "rb"));
    EXPECT(hprof_close(hprof_open_path("missing/heap.hprof", nullptr)).os_error == ENOENT);
    model_free(m);
}

/* The messages have a 64-bit id, a size_t and a name that is not ASCII. */
static void write_error_messages(void) {
    hprof_writer *w = hprof_open_path("failed.hprof", &standard_4);
    hprof_object(w, HPROF_NEW, "vm.Größe", HPROF_VALUES({"next", hprof_ref(0x123456789A)}));
    const hprof_result wide = hprof_close(w);
    const hprof_result odd = hprof_close(hprof_open_memory(&(hprof_options){.id_size = 5}));
    EXPECT(wide.status == HPROF_MISUSE && odd.status == HPROF_MISUSE);

    write_file("wide-id.txt", wide.message, strlen(wide.message));
    write_file("odd-id-size.txt", odd.message, strlen(odd.message));
}

int main(void) {
    write_under_each_option();
    write_late_classes();
    first_dump_to_close_takes_the_path();
    failed_dumps_leave_no_file();
    write_error_messages();
    return 0;
}
