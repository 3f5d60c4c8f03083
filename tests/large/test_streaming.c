/* Heaps of millions of nodes go to a pipe with no file system, and in flat memory. */
#define _DEFAULT_SOURCE
#include "support/process.h"
#include "support/samples.h"

#include <stdatomic.h>

constexpr size_t NODE_COUNT = 10'000'000;

/* ---- Ten million nodes to a pipe ----------------------------------------------------------- */

/* The pipe's reader keeps the dump, and publishes how much has arrived. */
static capture received;
static atomic_size_t received_size;

static int receive_bytes(void *context, const void *bytes, size_t size) {
    received_size += size;
    return capture_write(context, bytes, size);
}

/* A binary tree, in which node n has the children 2n + 1 and 2n + 2. */
static hprof_id get_child(size_t index, size_t side) {
    const size_t child = 2 * index + 1 + side;
    return child < NODE_COUNT ? node_id(child) : 0;
}

/* Notes what has arrived after each tenth of the nodes. */
static void walk_tree(hprof_writer *w, size_t received_sizes[static 10]) {
    hprof_root(w, node_id(0));
    size_t count = 0;
    for (hprof_id id; (id = hprof_next(w)) != 0;) {
        const size_t index = (id - node_id(0)) / (node_id(1) - node_id(0));
        hprof_begin_node(w, id, "Branch", 16);
        hprof_add_named(w, "left", hprof_ref(get_child(index, 0)));
        hprof_add_named(w, "right", hprof_ref(get_child(index, 1)));
        hprof_end(w);
        count++;
        if (count % (NODE_COUNT / 10) == 0 && count <= NODE_COUNT)
            received_sizes[count / (NODE_COUNT / 10) - 1] = received_size;
    }
}

static void assert_has_tree(const capture *bytes) {
    dump *d = read_strictly(bytes->data, bytes->size, 0);
    assert_int_equal(d->object_count, NODE_COUNT);
    for (size_t i = 0; i < NODE_COUNT; i += 997)
        assert_int_equal(field_of(d, node_id(i), "right"), get_child(i, 1));
    dump_free(d);
}

/* A process that can open no descriptor has no writable directory, even if it runs as root. */
static void ten_million_nodes_go_to_a_pipe_from_an_arena_with_no_writable_directory(void **state) {
    require_os();
    hprof_options options = options_for(state);
    options.follow = true;
    options.arena_size = 12 * MIB;
    options.arena = allocate_array(options.arena_size, 1);
    pipe_reader reader = {.consume = receive_bytes, .context = &received};
    pipe_reader_start(&reader);

    const rlim_t descriptor_limit = set_resource_limit(RLIMIT_NOFILE, 0);
    hprof_writer *w = hprof_open_fd(reader.write_descriptor, &options);
    size_t received_sizes[10] = {};
    uint64_t expected_size = 0;
    while (hprof_start_pass(w)) {
        expected_size = hprof_expected_size(w);
        walk_tree(w, received_sizes);
    }
    const hprof_result result = hprof_close(w);
    set_resource_limit(RLIMIT_NOFILE, descriptor_limit);
    pipe_reader_finish(&reader);
    free(options.arena);

    assert_string_equal(result.message, "");
    assert_int_equal(result.size, received.size);
    assert_in_range(expected_size, result.size - result.size / 100,
                    result.size + result.size / 100);
    for (size_t i = 0; i < COUNT_OF(received_sizes); i++) {
        const size_t share = received.size / 10 * (i + 1);
        assert_in_range(received_sizes[i], share - 2 * MIB, share + MIB);
    }
    assert_has_tree(&received);
    free(received.data);
}

/* ---- A huge list in flat memory ------------------------------------------------------------ */

constexpr hprof_id LIST = 0x1000;

/* Each element is a distinct object, or with `is_repeated` the same one. */
static size_t measure_peak_memory(size_t length, bool is_repeated) {
    uint64_t size = 0;
    hprof_writer *w = hprof_open_callback(discard_write, &size, &(hprof_options){.follow = true});
    size_t element_count = 0;
    while (hprof_start_pass(w)) {
        hprof_root(w, hprof_begin_node(w, LIST, "list", 8 * length));
        for (size_t i = 0; i < length; i++)
            hprof_add(w, hprof_ref(node_id(is_repeated ? 0 : i)));
        hprof_end(w);
        element_count = 0;
        for (hprof_id id; (id = hprof_next(w)) != 0; element_count++)
            hprof_array(w, id, HPROF_INT8, nullptr, 0);
    }
    const size_t peak_memory = close_ok(w).peak_memory;
    assert_int_equal(element_count, is_repeated ? 1 : length);
    assert_true(size > 8 * length);
    return peak_memory;
}

static void open_node_takes_under_16_mib_whatever_its_length([[maybe_unused]] void **state) {
    const size_t peak_memory = measure_peak_memory(NODE_COUNT / 4, true);
    assert_in_range(peak_memory, MIB, 16 * MIB);
    assert_in_range(measure_peak_memory(2 * NODE_COUNT, true), MIB, peak_memory + 64 * KIB);
}

/* The header gives `follow` about a fortieth of the memory that the objects lie in. */
static void queued_elements_take_only_their_share_of_the_id_set([[maybe_unused]] void **state) {
    const size_t extent = node_id(NODE_COUNT) - node_id(0);
    assert_in_range(measure_peak_memory(NODE_COUNT, false), MIB,
                    measure_peak_memory(NODE_COUNT / 4, true) + extent / 30);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_million_nodes_go_to_a_pipe_from_an_arena_with_no_writable_directory),
        cmocka_unit_test(open_node_takes_under_16_mib_whatever_its_length),
        cmocka_unit_test(queued_elements_take_only_their_share_of_the_id_set),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
