/* Wrong calls around nodes, text and following are rejected with their cause. */
#include "support/fakes/host.h"
#include "support/node_calls.h"

enum { NODE = 0x1000, OTHER = 0x2000 };

/* The writer has seen the node's shape before, so no rejection can depend on a new class. */
static hprof_writer *with_known_shape(hprof_writer *w) {
    write_node(with_node_class(w), HPROF_NEW, "Row", 0, HPROF_VALUES({"key", hprof_ref(0)}));
    return w;
}

static hprof_writer *open_with_open_node(void **state) {
    hprof_options options = options_for(state);
    options.follow = true;
    hprof_writer *w = with_known_shape(hprof_open_memory(&options));
    hprof_begin_node(w, NODE, "Row", 0);
    return w;
}

static void node_after_begin_heap_is_rejected_even_with_a_known_shape(void **state) {
    hprof_writer *w = with_known_shape(open_memory(state));
    hprof_begin_heap(w);
    assert_int_equal(hprof_begin_node(w, NODE, "Row", 0), 0);
    assert_rejected(w, "hprof_begin_node: ", "Row", "hprof_begin_heap");
}

static void node_on_a_worker_is_rejected(void **state) {
    host h = {0};
    const hprof_options options = host_options(&h, options_for(state));
    hprof_writer *w = with_known_shape(hprof_open_memory(&options));
    hprof_begin_heap(w);
    hprof_writer *worker = hprof_worker(w);
    assert_int_equal(hprof_begin_node(worker, NODE, "Row", 0), 0);
    assert_rejected(worker, "hprof_begin_node: ", "Row", "hprof_begin_heap");
    assert_rejected(w, "hprof_begin_node: ", "Row", "hprof_begin_heap");
}

static void node_is_rejected_in_a_raw_dump([[maybe_unused]] void **state) {
    hprof_writer *w = hprof_open_memory(&(hprof_options){.raw = true});
    assert_int_equal(hprof_begin_node(w, NODE, "Row", 0), 0);
    assert_rejected(w, "hprof_begin_node: ", "raw");
}

static void node_to_a_stream_with_an_arena_needs_the_loop_of_passes([[maybe_unused]] void **state) {
    static char arena[MIB];
    hprof_writer *w = hprof_open_callback(
        discard_write, nullptr, &(hprof_options){.arena = arena, .arena_size = sizeof arena});
    write_node(w, NODE, "Row", 0, NULL, 0);
    assert_rejected(w, "arena", "hprof_start_pass");
}

static void nodes_do_not_nest(void **state) {
    hprof_writer *w = open_with_open_node(state);
    assert_int_equal(hprof_begin_node(w, OTHER, "Row", 0), 0);
    assert_rejected(w, "hprof_begin_node: ", "0x1000", "open", "hprof_end");
}

static void open_node_rejects_begin_heap_next_and_close(void **state) {
    hprof_writer *w = open_with_open_node(state);
    hprof_begin_heap(w);
    assert_false(hprof_ok(w));
    assert_rejected_by(w, "hprof_begin_heap", NODE, "0x1000", "open", "hprof_end");

    w = open_with_open_node(state);
    hprof_root(w, OTHER);
    assert_int_equal(hprof_next(w), 0);
    assert_false(hprof_ok(w));
    assert_rejected_by(w, "hprof_next", NODE, "0x1000", "open", "hprof_end");

    assert_rejected_by(open_with_open_node(state), "hprof_close", NODE, "0x1000", "open",
                       "hprof_end");
}

static void begin_instance(hprof_writer *w) { hprof_begin_instance(w, OTHER, NODE_CLASS); }
static void begin_array(hprof_writer *w) { hprof_begin_ref_array(w, OTHER, 0, HPROF_REF, 1); }
static void begin_subrecord(hprof_writer *w) { hprof_begin_subrecord(w, HPROF_TAG_ROOT_UNKNOWN); }
static void (*const beginnings[])(hprof_writer *) = {begin_instance, begin_array, begin_subrecord};

static void node_text_and_next_are_rejected_inside_another_object(void **state) {
    static const char *const calls[] = {"hprof_begin_node: ", "hprof_text: ", "hprof_next: "};
    hprof_options options = options_for(state);
    options.follow = true;
    for (size_t i = 0; i < 3 * COUNT_OF(beginnings); i++) {
        hprof_writer *w = with_known_shape(hprof_open_memory(&options));
        hprof_root(w, NODE);
        beginnings[i / 3](w);
        assert_int_equal(i % 3 == 0   ? hprof_begin_node(w, NODE, "Row", 0)
                         : i % 3 == 1 ? hprof_text(w, NODE, HPROF_UTF8, "a", 1, 0)
                                      : hprof_next(w),
                         0);
        assert_false(hprof_ok(w));
        assert_rejected(w, calls[i % 3], "open", "hprof_end");
    }
}

static void add_named(hprof_writer *w) { hprof_add_named(w, "key", hprof_ref(0)); }
static void add_unnamed(hprof_writer *w) { hprof_add_named(w, NULL, hprof_ref(0)); }
static void add_entry(hprof_writer *w) { hprof_add_entry(w, "key", 3, hprof_ref(0)); }
static void add_size(hprof_writer *w) { hprof_add_size(w, 8); }

static const struct {
    void (*make)(hprof_writer *);
    const char *name;
} node_calls[] = {{add_named, "hprof_add_named: "},
                  {add_unnamed, "hprof_add_named: "},
                  {add_entry, "hprof_add_entry: "},
                  {add_size, "hprof_add_size: "}};

static void key_and_size_are_rejected_if_no_node_is_open(void **state) {
    for (size_t n = 0; n < COUNT_OF(node_calls); n++) {
        for (size_t i = 0; i <= COUNT_OF(beginnings); i++) {
            hprof_writer *w = with_known_shape(open_memory(state));
            if (i < COUNT_OF(beginnings))
                beginnings[i](w);
            node_calls[n].make(w);
            assert_rejected(w, node_calls[n].name, "node");
        }
    }
}

/* A node is open, so the message must blame the object inside it. */
static void key_and_size_are_rejected_while_an_object_is_open_inside_the_node(void **state) {
    for (size_t n = 0; n < COUNT_OF(node_calls); n++) {
        for (size_t i = 0; i < COUNT_OF(beginnings); i++) {
            hprof_writer *w = open_with_open_node(state);
            beginnings[i](w);
            node_calls[n].make(w);
            const hprof_result result =
                assert_rejected(w, node_calls[n].name, "still open", "hprof_end");
            assert_null(strstr(result.message, "no node"));
        }
    }
}

static void null_key_with_a_length_is_rejected(void **state) {
    hprof_writer *w = open_with_open_node(state);
    hprof_add_entry(w, nullptr, 7, hprof_ref(0));
    assert_rejected_by(w, "hprof_add_entry", NODE, "key is NULL", "key_length", "7");
}

static void put_calls_do_not_reach_into_a_node(void **state) {
    hprof_writer *w = open_with_open_node(state);
    hprof_put_u4(w, 1);
    assert_rejected(w, "hprof_put_u4: ", "record");
}

static void null_class_name_and_id_0_are_rejected(void **state) {
    hprof_writer *w = with_known_shape(open_memory(state));
    assert_int_equal(hprof_begin_node(w, NODE, NULL, 0), 0);
    assert_rejected(w, "hprof_begin_node: ", "class_name is NULL");
    w = with_known_shape(open_memory(state));
    assert_int_equal(hprof_begin_node(w, 0, "Row", 0), 0);
    assert_rejected_by(w, "hprof_begin_node", 0, "id is 0");
}

static void key_or_element_of_an_unknown_type_is_rejected(void **state) {
    const unsigned types[] = {0, 3, 14, 256 + HPROF_REF, 1U << 30};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const hprof_value value = {0, (hprof_type)types[i]};
        char number[16];
        snprintf(number, sizeof number, " %u", types[i]);
        for (int is_named = 0; is_named <= 1; is_named++) {
            hprof_writer *w = open_with_open_node(state);
            hprof_add_named(w, is_named ? "key" : NULL, value);
            assert_rejected_by(w, "hprof_add_named", NODE, "type", number, "0x1000");
        }
        hprof_writer *w = open_with_open_node(state);
        hprof_add_entry(w, "key", 3, value);
        assert_rejected_by(w, "hprof_add_entry", NODE, "type", number, "0x1000");

        w = open_with_open_node(state);
        hprof_add(w, value);
        assert_rejected_by(w, "hprof_add", NODE, "type", number, "0x1000");
    }
}

static void size_or_count_over_1_tib_is_rejected_at_once(void **state) {
    const size_t sizes[] = {((size_t)1 << 40) + 1, (size_t)1 << 41, SIZE_MAX - 3, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", sizes[i]);
        hprof_writer *w = with_known_shape(open_memory(state));
        assert_int_equal(hprof_begin_node(w, NODE, "Row", sizes[i]), 0);
        assert_rejected_by(w, "hprof_begin_node", NODE, "size", number, "1 TiB");

        w = open_with_open_node(state);
        hprof_add_size(w, sizes[i]);
        assert_rejected_by(w, "hprof_add_size", NODE, "size", number, "1 TiB");

        w = open_with_open_node(state);
        hprof_add_elements(w, NULL, sizes[i]);
        assert_rejected_by(w, "hprof_add_elements", NODE, "count", number, "1 TiB");

        w = open_memory(state);
        hprof_text(w, NODE, HPROF_UTF8, "a", 1, sizes[i]);
        assert_rejected_by(w, "hprof_text", NODE, "size", number, "1 TiB");

        w = open_memory(state);
        hprof_text(w, NODE, HPROF_UTF32, "abcd", sizes[i], 0);
        assert_rejected_by(w, "hprof_text", NODE, "count", number, "1 TiB");

        w = open_memory(state);
        hprof_block(w, NODE, 0, sizes[i], NULL, 0);
        assert_rejected_by(w, "hprof_block", NODE, "size", number, "1 TiB");
    }
}

/* The last sum wraps around to a small number. */
static void added_sizes_that_total_over_1_tib_are_rejected(void **state) {
    const size_t half = (size_t)1 << 39, additions[] = {half + 1, SIZE_MAX - half + 9};
    for (size_t i = 0; i < COUNT_OF(additions); i++) {
        hprof_writer *w = open_memory(state);
        hprof_begin_node(w, NODE, "Row", half);
        hprof_add_size(w, additions[i]);
        assert_rejected_by(w, "hprof_add_size", NODE, "1 TiB");
    }
}

static void unknown_encoding_and_null_text_are_rejected(void **state) {
    hprof_writer *w = open_memory(state);
    assert_int_equal(hprof_text(w, NODE, (hprof_encoding)4, "a", 1, 0), 0);
    assert_rejected(w, "hprof_text: ", "encoding 4");
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++) {
        w = open_memory(state);
        assert_int_equal(hprof_text(w, NODE, e, NULL, 1, 100), 0);
        assert_rejected(w, "hprof_text: ", "units is NULL");
    }
    w = open_memory(state);
    assert_int_equal(hprof_string(w, NODE, NULL, 1), 0);
    assert_rejected(w, "hprof_string: ", "utf8 is NULL");
}

static void next_without_follow_is_rejected(void **state) {
    for (int check = 0; check <= 1; check++) {
        hprof_writer *w = hprof_open_memory(&(hprof_options){.check = check});
        hprof_root(w, NODE);
        assert_int_equal(hprof_next(w), 0);
        assert_rejected(w, "hprof_next: ", "follow");
    }
    (void)state;
}

static void worker_is_rejected_with_follow(void **state) {
    host h = {0};
    hprof_options options = host_options(&h, options_for(state));
    options.follow = true;
    hprof_writer *w = hprof_open_memory(&options);
    hprof_begin_heap(w);
    assert_rejected(hprof_worker(w), "hprof_worker: ", "follow");
    assert_rejected(w, "follow");
}

static void assert_calls_do_nothing(hprof_writer *w) {
    hprof_add_named(w, "key", hprof_ref(OTHER));
    hprof_add_entry(w, "key", 3, hprof_ref(OTHER));
    hprof_add_size(w, 8);
    hprof_add(w, hprof_ref(OTHER));
    hprof_add_elements(w, NULL, 1);
    hprof_end(w);
    assert_int_equal(write_node(w, OTHER, "Row", 0, HPROF_VALUES({"key", hprof_ref(0)})), 0);
    assert_int_equal(hprof_text(w, OTHER, HPROF_LATIN1, "a", 1, 0), 0);
    assert_int_equal(hprof_next(w), 0);
}

static void calls_on_a_failed_or_null_writer_do_nothing(void **state) {
    hprof_writer *w = open_with_open_node(state);
    hprof_root(w, OTHER);
    hprof_abort(w);
    assert_calls_do_nothing(w);
    assert_fails(w, HPROF_ABORTED, "hprof_abort");
    assert_calls_do_nothing(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(node_after_begin_heap_is_rejected_even_with_a_known_shape),
        in_each_layout(node_on_a_worker_is_rejected),
        cmocka_unit_test(node_is_rejected_in_a_raw_dump),
        cmocka_unit_test(node_to_a_stream_with_an_arena_needs_the_loop_of_passes),
        in_each_layout(nodes_do_not_nest),
        in_each_layout(open_node_rejects_begin_heap_next_and_close),
        in_each_layout(node_text_and_next_are_rejected_inside_another_object),
        in_each_layout(key_and_size_are_rejected_if_no_node_is_open),
        in_each_layout(key_and_size_are_rejected_while_an_object_is_open_inside_the_node),
        in_each_layout(null_key_with_a_length_is_rejected),
        in_each_layout(put_calls_do_not_reach_into_a_node),
        in_each_layout(null_class_name_and_id_0_are_rejected),
        in_each_layout(key_or_element_of_an_unknown_type_is_rejected),
        in_each_layout(size_or_count_over_1_tib_is_rejected_at_once),
        in_each_layout(added_sizes_that_total_over_1_tib_are_rejected),
        in_each_layout(unknown_encoding_and_null_text_are_rejected),
        cmocka_unit_test(next_without_follow_is_rejected),
        in_each_layout(worker_is_rejected_with_follow),
        in_each_layout(calls_on_a_failed_or_null_writer_do_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
