/* Writes one of several small heaps for ScenarioTest.java:
 *
 *     scenarios standard8|standard4|android|stream SCENARIO PATH
 *
 * "stream" is the standard format in two passes. The program prints a line "ID SIZE" for each
 * object that must retain SIZE bytes. Tests find the other objects through get_id. */
#include "layouts.h"
#include "support/random.h"

#include <inttypes.h>
#include <stdlib.h>

constexpr size_t PAYLOAD_SIZE = 1'000'000;
constexpr size_t OBJECT_COUNT = 3000;

/* The ids lie so far apart that no array overlaps the next object. */
static hprof_id get_id(size_t index) { return 0x10000 * (index + 1); }

static void expect_retained_size(hprof_id id, size_t size) {
    printf("%" PRIu64 " %zu\n", id, size);
}

/* Ends the open node and makes it a root that must retain `size`. */
static void end_root_node(hprof_writer *w, hprof_id id, size_t size) {
    hprof_end(w);
    hprof_root(w, id);
    expect_retained_size(id, size);
}

static void add_numbered_keys(hprof_writer *w, const char *prefix, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char key[64];
        snprintf(key, sizeof key, "%s%zu", prefix, i);
        hprof_add_named(w, key, hprof_int64((int64_t)i));
    }
}

/* Writes a node of PAYLOAD_SIZE bytes. It has an array, so that its retained size depends on the
 * size that a reader assumes for a reference. */
static hprof_id write_payload(hprof_writer *w) {
    const hprof_id id = hprof_begin_node(w, get_id(0), "Payload", PAYLOAD_SIZE);
    for (size_t i = 0; i < PAYLOAD_SIZE / 16; i++)
        hprof_add(w, hprof_ref(0));
    hprof_end(w);
    expect_retained_size(id, PAYLOAD_SIZE);
    return id;
}

/* ---- Declared sizes ------------------------------------------------------------------------ */

static void write_random_nodes(hprof_writer *w) {
    rng random = {15};
    for (size_t i = 0; i < OBJECT_COUNT; i++) {
        const size_t element_count = random_below(&random, random_one_in(&random, 4) ? 200 : 9);
        const size_t minimum_size = element_count > 8 ? 24 + 8 * element_count : 1;
        const size_t size_range = (size_t)16 << random_below(&random, 14);
        const size_t size = minimum_size + random_below(&random, size_range);
        hprof_begin_node(w, get_id(i), "Row", size);
        add_numbered_keys(w, "key", random_below(&random, 12));
        for (size_t j = 0; j < element_count; j++)
            hprof_add(w, hprof_ref(0));
        end_root_node(w, get_id(i), size);
    }
}

static void write_huge_objects(hprof_writer *w) {
    constexpr size_t size = 100'000'000'000;
    hprof_begin_node(w, get_id(0), "Buffer", size);
    end_root_node(w, get_id(0), size);
    hprof_root(w, hprof_block(w, get_id(1), 0, size, nullptr, 0));
    expect_retained_size(get_id(1), size);
    hprof_root(w, hprof_text(w, get_id(2), HPROF_UTF8, "builder", 7, size));
}

/* The list at index n has n elements, each of which refers to the list at index 0. */
static void write_lists(hprof_writer *w) {
    for (size_t length = 0; length <= 40; length++) {
        hprof_begin_node(w, get_id(length), "list", 1024);
        for (size_t i = 0; i < length; i++)
            hprof_add(w, hprof_ref(get_id(0)));
        end_root_node(w, get_id(length), 1024);
    }
}

/* The first 20 nodes have a shape and size each, and the others share one. */
static void write_common_shape_after_rare_shapes(hprof_writer *w) {
    for (size_t i = 0; i < OBJECT_COUNT; i++) {
        const size_t key_count = i < 20 ? i + 3 : 2;
        const size_t size = 56 + 32 * key_count;
        hprof_begin_node(w, get_id(i), "array", size);
        add_numbered_keys(w, "key", key_count);
        end_root_node(w, get_id(i), size);
    }
}

/* Strings of 1 to 40 characters, with a header of 24 bytes and a NUL. */
static void write_short_strings(hprof_writer *w) {
    const char text[] = "The quick brown fox jumps over a lazy dog";
    for (size_t i = 0; i < OBJECT_COUNT; i++) {
        const size_t length = 1 + i % 40, size = 24 + length + 1;
        hprof_root(w, hprof_text(w, get_id(i), HPROF_UTF8, text, length, size));
        expect_retained_size(get_id(i), size);
    }
}

/* ---- Threads, text and classes ------------------------------------------------------------- */

static void write_fiber_thread(hprof_writer *w) {
    const hprof_frame frame = {
        .class_name = "server", .method = "handle", .file = "server.rb", .line = 12};
    const hprof_serial thread = hprof_thread(
        w, &(hprof_thread_info){
               .name = "café", .object = get_id(1), .frames = &frame, .frame_count = 1});
    hprof_begin_node(w, get_id(1), "Fiber", 64);
    hprof_end(w);
    hprof_root_as(w, write_payload(w), HPROF_ROOT_JAVA_FRAME, thread, 0);
}

static void write_accented_text(hprof_writer *w) {
    const char text[] = "café";
    hprof_root(w, hprof_string(w, get_id(0), text, strlen(text)));
    hprof_root(w, hprof_text(w, get_id(1), HPROF_UTF8, text, strlen(text), 64));
}

/* With references of 8 bytes, the first array would overlap the second. */
static void write_adjacent_compressed_arrays(hprof_writer *w) {
    hprof_root(w, hprof_ref_array(w, get_id(1), 0, HPROF_REF32, nullptr, 10));
    hprof_root(w, hprof_ref_array(w, get_id(1) + 56, 0, HPROF_REF32, nullptr, 10));
    hprof_root(w, write_payload(w));
}

static void write_large_object_header(hprof_writer *w) {
    hprof_class(w, &(hprof_class_info){.name = "java.lang.Object", .instance_size = 24});
    hprof_root(w, write_payload(w));
}

static void write_class_with_loader(hprof_writer *w) {
    const hprof_named_value cache = {"cache", hprof_ref(get_id(0))};
    hprof_class(w,
                &(hprof_class_info){
                    .name = "Plugin", .loader = get_id(1), .statics = &cache, .static_count = 1});
    hprof_root(w, hprof_object(w, get_id(1), "java.lang.ClassLoader", nullptr, 0));
    write_payload(w);
}

static void write_subclass(hprof_writer *w) {
    const hprof_field field = {.name = "number", .type = HPROF_INT32};
    const hprof_id base =
        hprof_class(w, &(hprof_class_info){.name = "Base", .fields = &field, .field_count = 1});
    hprof_class(w, &(hprof_class_info){
                       .name = "Derived", .super = base, .fields = &field, .field_count = 1});
    hprof_root(w, hprof_object(w, get_id(0), "Derived", nullptr, 0));
}

/* ---- The program --------------------------------------------------------------------------- */

typedef void walker(hprof_writer *w);

static walker *find_walker(const char *scenario) {
    static const struct {
        const char *name;
        walker *write_heap;
    } scenarios[] = {{"random nodes", write_random_nodes},
                     {"huge objects", write_huge_objects},
                     {"lists", write_lists},
                     {"common shape", write_common_shape_after_rare_shapes},
                     {"short strings", write_short_strings},
                     {"fiber thread", write_fiber_thread},
                     {"accented text", write_accented_text},
                     {"compressed arrays", write_adjacent_compressed_arrays},
                     {"object header", write_large_object_header},
                     {"class loader", write_class_with_loader},
                     {"subclass", write_subclass}};
    for (size_t i = 0; i < sizeof scenarios / sizeof scenarios[0]; i++)
        if (strcmp(scenarios[i].name, scenario) == 0)
            return scenarios[i].write_heap;
    return nullptr;
}

int main(int argc, char **argv) {
    walker *write_heap = argc == 4 ? find_walker(argv[2]) : nullptr;
    FILE *file = write_heap ? fopen(argv[3], "wb") : nullptr;
    if (!file) {
        fputs("usage: scenarios LAYOUT SCENARIO WRITABLE_PATH\n", stderr);
        return EXIT_FAILURE;
    }
    hprof_options options = get_layout_options(argv[1]);
    options.check = true;
    hprof_writer *w = hprof_open_file(file, &options);
    if (strcmp(argv[1], "stream") != 0)
        write_heap(w);
    else
        while (hprof_start_pass(w))
            write_heap(w);
    const hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK)
        fprintf(stderr, "scenarios: %s\n", result.message);
    return fclose(file) == 0 && result.status == HPROF_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
