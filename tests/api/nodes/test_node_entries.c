/* hprof_add_entry: keys that are the program's data, and so have a length and any bytes. */
#define _DEFAULT_SOURCE
#include "support/node_calls.h"
#include "support/pages.h"

static constexpr hprof_id LEAF = 0x1000;

static hprof_writer *open_with_leaf(hprof_options options) {
    hprof_writer *w = hprof_open_memory(&options);
    write_leaf(w, LEAF);
    return w;
}

static void write_entry(hprof_writer *w, hprof_id id, const char *key, size_t key_length) {
    hprof_begin_node(w, id, "table", 0);
    hprof_add_entry(w, key, key_length, hprof_ref(LEAF));
    hprof_end(w);
}

static void assert_has_entry(const dump *d, hprof_id id, const char *shown) {
    assert_node_keys(d, id, HPROF_VALUES({shown, hprof_ref(LEAF)}));
}

/* Each key comes twice, the second time with its shape in the cache. */
static void key_ends_at_its_length_and_shows_a_nul_as_two_characters(void **state) {
    static const struct {
        const char *key;
        size_t length;
        const char *shown;
    } cases[] = {
        {"username", 4, "user"},
        {"username", 8, "username"},
        {"username", 0, ""},
        {nullptr, 0, ""},
        {"\0", 1, "\\0"},
        {"user\0", 5, "user\\0"},
        {"user\0name", 9, "user\\0name"},
        {"user\0game", 9, "user\\0game"},
        {"\0*\0protected", 12, "\\0*\\0protected"},
        {"user\\0name", 10, "user\\0name"},
        {"caf\xC3\xA9", 5, "caf\xC3\xA9"},
        {"caf\xC3\xA9", 4, "caf\xEF\xBF\xBD"},
    };
    hprof_writer *w = open_with_leaf(options_for(state));
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++)
        write_entry(w, node_id(i), cases[i / 2].key, cases[i / 2].length);
    dump *d = close_and_read(w);
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++)
        assert_has_entry(d, node_id(i), cases[i / 2].shown);
    dump_free(d);
}

/* The lengths fall and then rise, so each key meets a longer and a shorter one in the cache. */
static void key_of_every_length_may_touch_an_unmapped_page_on_either_side(void **state) {
    enum { MAX_LENGTH = 300, REPEATS = 4, COUNT = 2 * MAX_LENGTH * REPEATS };
    const pages memory = pages_map(1);
    memset(memory.start, 'k', (size_t)(memory.end - memory.start));
    hprof_writer *w = open_with_leaf(options_for(state));
    for (int i = 0; i < COUNT; i++) {
        const size_t length = (size_t)abs(i / REPEATS - MAX_LENGTH);
        write_entry(w, node_id(i), (const char *)(i % 2 ? memory.start : memory.end - length),
                    length);
    }
    dump *d = close_and_read(w);
    for (int i = 0; i < COUNT; i++) {
        char shown[256];
        snprintf(shown, sizeof shown, "%.*s", abs(i / REPEATS - MAX_LENGTH), (char *)memory.start);
        assert_has_entry(d, node_id(i), shown);
    }
    dump_free(d);
    pages_unmap(memory);
}

static void long_key_of_nuls_is_truncated(void **state) {
    static const char key[1000] = {};
    hprof_writer *w = open_with_leaf(options_for(state));
    write_entry(w, node_id(0), key, sizeof key);
    dump *d = close_and_read(w);
    const char *shown = dump_class_of(d, view_node(d, node_id(0)).keys)->fields[0].name;
    assert_in_range(strlen(shown), 254, 2 * 255);
    for (size_t i = 0; shown[i]; i++)
        assert_int_equal(shown[i], i % 2 ? '0' : '\\');
    dump_free(d);
}

static void entry_and_named_value_with_one_key_have_one_shape(void **state) {
    hprof_writer *w = open_with_leaf(options_for(state));
    write_entry(w, node_id(0), "keys", 3);
    write_node(w, node_id(1), "table", 0, HPROF_VALUES({"key", hprof_ref(LEAF)}));
    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, node_id(0))->class_id,
                     object_with_id(d, node_id(1))->class_id);
    dump_free(d);
}

static void blank_arrays_omits_the_key_and_keeps_the_edge(void **state) {
    hprof_options options = options_for(state);
    options.blank_arrays = true;
    hprof_writer *w = open_with_leaf(options);
    write_node(w, node_id(0), "table", 0, HPROF_VALUES({"metatable", hprof_ref(LEAF)}));
    write_entry(w, node_id(1), "metatable", 9);
    hprof_begin_node(w, node_id(2), "table", 0);
    hprof_add_entry(w, "token-1", 7, hprof_ref(LEAF));
    hprof_add_named(w, "metatable", hprof_ref(LEAF));
    hprof_add_entry(w, "token-2", 7, hprof_int32(1234));
    hprof_add_entry(w, "token-3", 7, hprof_bool(true));
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_has_entry(d, node_id(0), "metatable");
    assert_has_entry(d, node_id(1), "(key)");
    assert_node_keys(d, node_id(2),
                     HPROF_VALUES({"(key)", hprof_ref(LEAF)}, {"metatable", hprof_ref(LEAF)},
                                  {"(key)", hprof_int32(0)}, {"(key)", hprof_bool(true)}));
    assert_false(contains_bytes(d->bytes, d->size, "token", 5));
    dump_free(d);
}

static void follow_queues_the_reference_of_an_entry(void **state) {
    hprof_options options = options_for(state);
    options.follow = true;
    hprof_writer *w = hprof_open_memory(&options);
    hprof_root(w, node_id(0));
    write_entry(w, hprof_next(w), "key", 3);
    assert_int_equal(write_leaf(w, hprof_next(w)), LEAF);
    assert_int_equal(hprof_next(w), 0);
    dump_free(close_and_read(w));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(key_ends_at_its_length_and_shows_a_nul_as_two_characters),
        in_each_layout(key_of_every_length_may_touch_an_unmapped_page_on_either_side),
        in_each_layout(long_key_of_nuls_is_truncated),
        in_each_layout(entry_and_named_value_with_one_key_have_one_shape),
        in_each_layout(blank_arrays_omits_the_key_and_keeps_the_edge),
        in_each_layout(follow_queues_the_reference_of_an_entry),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
