/* No class name or key of a program's makes a node fail, or pass for something else. */
#define _DEFAULT_SOURCE
#include "support/node_calls.h"
#include "support/pages.h"

enum { DIRECT = 0x1000, WRAPPED = 0x2000, LIST = 0x3000, LEAF = 0x4000 };

static const hprof_id LIST_ELEMENTS[9] = {LEAF};

/* The node has too many elements for fields, and nothing else, so it is an array. */
static void write_list_node(hprof_writer *w, hprof_id id, const char *name) {
    hprof_begin_node(w, id, name, 0);
    hprof_add_elements(w, LIST_ELEMENTS, COUNT_OF(LIST_ELEMENTS));
    hprof_end(w);
}

/* Writes a node of each form under this name, beside a string, a thread and an int[]. */
static dump *dump_with_nodes_named(void **state, const char *name) {
    hprof_writer *w = open_memory(state);
    write_node(w, DIRECT, name, 400, HPROF_VALUES({"value", hprof_ref(LEAF)}));
    use_direct_shapes(w, name);
    write_node(w, WRAPPED, name, 400, HPROF_VALUES({"referent", hprof_ref(LEAF)}));
    write_list_node(w, LIST, name);
    hprof_array(w, LEAF, HPROF_INT32, NULL, 1);
    const hprof_id text = write_text(w, "text");
    THREAD(w, .name = "main");

    dump *d = close_and_read(w);
    assert_text(d, text, "text");
    assert_int_equal(get_key(d, DIRECT, "value"), LEAF);
    assert_int_equal(get_key(d, WRAPPED, "referent"), LEAF);
    assert_node_elements(d, LIST, LIST_ELEMENTS, COUNT_OF(LIST_ELEMENTS));
    for (hprof_id id = DIRECT; id <= WRAPPED; id += 0x1000)
        assert_size_near(view_node(d, id).size, 400);
    return d;
}

static void assert_shown_as(void **state, const char *given, const char *plain, const char *array) {
    char name[1024];
    dump *d = dump_with_nodes_named(state, given);
    assert_string_equal(view_node(d, DIRECT).class_name, plain);
    assert_string_equal(view_node(d, WRAPPED).class_name, plain);
    snprintf(name, sizeof name, "%s[]", array ? array : plain);
    assert_string_equal(view_node(d, LIST).class_name, name);
    dump_free(d);
}

/* ---- Class names --------------------------------------------------------------------------- */

static void ordinary_class_name_shows_as_given(void **state) {
    static const char *const names[] = {
        "table", "json.Decoder", "Foo::Bar",   "a b",     "caf\xC3\xA9", "Map<K, V>",   "java",
        "I",     "Lx;",          "javascript", "integer", "void",        "my.java.Util"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_shown_as(state, names[i], names[i], NULL);
}

static void class_name_that_readers_know_is_marked(void **state) {
    static const char *const names[] = {"java.lang.String",
                                        "java.lang.Object",
                                        "java.lang.Class",
                                        "java.lang.Thread",
                                        "java.lang.ref.WeakReference",
                                        "java.util.HashMap",
                                        "javax.swing.JFrame",
                                        "sun.misc.Cleaner",
                                        "jdk.internal.Thing",
                                        "android.graphics.Bitmap",
                                        "androidx.fragment.app.Fragment",
                                        "com.android.internal.policy.DecorView",
                                        "libcore.util.NativeAllocationRegistry",
                                        "leakcanary.KeyedWeakReference",
                                        "<method>",
                                        "<stack frame>",
                                        "<native memory>"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char marked[64];
        snprintf(marked, sizeof marked, "%s (node)", names[i]);
        assert_shown_as(state, names[i], marked, NULL);
    }
    assert_shown_as(state, "java/lang/String", "java.lang.String (node)", NULL);
}

static void primitives_name_is_marked_only_in_its_array(void **state) {
    static const char *const names[] = {"boolean", "char",  "float", "double",
                                        "byte",    "short", "int",   "long"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char marked[64];
        snprintf(marked, sizeof marked, "%s (node)", names[i]);
        assert_shown_as(state, names[i], names[i], marked);
    }
}

static void brackets_in_a_class_name_become_parentheses(void **state) {
    static const char *const cases[][2] = {
        {"int[]", "int()"}, {"[x]", "(x)"}, {"list[int]", "list(int)"}, {"[I", "(I"},
        {"[", "("},         {"]", ")"},     {"[LRow;", "(LRow;"},       {"Row[][]", "Row()()"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_shown_as(state, cases[i][0], cases[i][1], NULL);
}

static void empty_broken_or_invalid_class_name_is_sanitized(void **state) {
    assert_shown_as(state, "", "(unnamed)", NULL);
    assert_shown_as(state, "a\nb\rc", "a\\nb\\rc", NULL);
    assert_shown_as(state, "a\xE2\x80\xA8z", "a\\nz", NULL);
    assert_shown_as(state, "a\xFFz", "a\xEF\xBF\xBDz", NULL);
}

static void class_name_like_one_that_the_writer_makes_is_just_a_name(void **state) {
    static const char *const names[] = {"Row",        "Row (fields)", "Row (384 bytes)", "(other)",
                                        "(elements)", "(8 bytes)",    "(no class)",      "(thread)",
                                        "int (node)", "int"};
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        use_direct_shapes(w, names[i]);
        write_node(w, node_id(2 * i), names[i], 400, HPROF_VALUES({"x", hprof_int64(i)}));
        write_node(w, node_id(2 * i + 1), names[i], 400, HPROF_VALUES({NULL, hprof_ref(0)}));
    }
    hprof_trace(w, THREAD(w, .name = "main"), &(hprof_frame){.method = "f"}, 1);
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(view_node(d, node_id(2 * i)).class_name, names[i]);
        assert_node_keys(d, node_id(2 * i), HPROF_VALUES({"x", hprof_int64(i)}));
        assert_size_near(view_node(d, node_id(2 * i + 1)).size, 400);
    }
    dump_free(d);
}

/* Readers show one name for each pair, so its ids have two direct classes and a wrapper in all. */
static void names_that_are_shown_alike_share_their_classes(void **state) {
    static const char *const pairs[][2] = {
        {"vm.Row", "vm/Row"}, {"a[b]", "a(b)"}, {"x\xFE", "x\xFF"}, {"", "(unnamed)"}};
    hprof_field *keys = numbered_fields(8);
    for (size_t p = 0; p < COUNT_OF(pairs); p++) {
        hprof_writer *w = open_memory(state);
        for (size_t i = 0; i < 8; i++)
            write_node(w, node_id(i), pairs[p][i % 2], 0,
                       HPROF_VALUES({keys[i].name, hprof_int8(1)}));
        dump *d = close_and_read(w);
        index_map classes = {0};
        for (size_t i = 0; i < 8; i++)
            index_add(&classes, object_with_id(d, node_id(i))->class_id, i);
        assert_in_range(classes.count, 1, 3);
        index_free(&classes);
        dump_free(d);
    }
    free(keys);
}

static void declared_classes_and_a_nodes_never_meet(void **state) {
    for (int node_first = 0; node_first <= 1; node_first++) {
        hprof_writer *w = open_memory(state);
        if (!node_first)
            with_node_class(w);
        write_node(w, DIRECT, "vm.Node", 400, HPROF_VALUES({"next", hprof_int8(1)}));
        write_list_node(w, LIST, "vm.Node");
        write_node(w, WRAPPED, "vm.Node", 96, HPROF_VALUES({"a", hprof_int8(1)}));
        write_node(w, HPROF_NEW, "vm.Node", 96, HPROF_VALUES({"b", hprof_int8(1)}));
        assert_int_equal(hprof_find_class(w, "vm.Node"), node_first ? 0 : NODE_CLASS);
        assert_int_equal(hprof_find_class(w, "vm.Node[]"), 0);
        assert_int_equal(hprof_find_class(w, "vm.Node (fields)"), 0);
        assert_int_equal(hprof_find_class(w, "vm.Node (96 bytes)"), 0);
        assert_int_equal(hprof_find_class(w, "<method>"), 0);
        hprof_object(w, LEAF, "vm.Node", HPROF_VALUES({"next", hprof_ref(DIRECT)}));
        const hprof_id declared = hprof_find_class(w, "vm.Node");

        dump *d = close_and_read(w);
        assert_int_equal(object_with_id(d, LEAF)->class_id, declared);
        assert_int_not_equal(object_with_id(d, DIRECT)->class_id, declared);
        assert_node_keys(d, DIRECT, HPROF_VALUES({"next", hprof_int8(1)}));
        dump_free(d);
    }
}

/* ---- Keys ---------------------------------------------------------------------------------- */

static void any_key_shows_as_given(void **state) {
    const hprof_value leaf = hprof_ref(LEAF), one = hprof_int64(1);
    const hprof_named_value keys[] = {{"(fields)", leaf},   {"", leaf},         {"", one},
                                      {"twice", leaf},      {"twice", leaf},    {"twice", one},
                                      {"(elements)", leaf}, {"(size)", one},    {"[0]", leaf},
                                      {"(more)", leaf},     {"a.b/c[0]", leaf}, {"referent", leaf},
                                      {"two\nlines", one},  {"Row", leaf}};
    hprof_writer *w = open_memory(state);
    write_leaf(w, LEAF);
    write_node(w, DIRECT, "Row", 400, keys, COUNT_OF(keys));
    use_direct_shapes(w, "Row");
    write_node(w, WRAPPED, "Row", 400, keys + 1, COUNT_OF(keys) - 1);
    dump *d = close_and_read(w);
    assert_node_keys(d, DIRECT, keys, COUNT_OF(keys));
    assert_node_keys(d, WRAPPED, keys + 1, COUNT_OF(keys) - 1);
    assert_size_near(view_node(d, DIRECT).size, 400);
    assert_size_near(view_node(d, WRAPPED).size, 400);
    dump_free(d);
}

/* MAT reads these fields of an object whose class extends <method>, if they have the right type. */
static void keys_that_mat_reads_from_stack_frames_show_as_given(void **state) {
    const hprof_named_value keys[] = {{"fileName", hprof_int32(1)},
                                      {"methodName", hprof_ref(0)},
                                      {"lineNumber", hprof_float64(3)},
                                      {"compilationLevel", hprof_bool(true)},
                                      {"native", hprof_int64(5)}};
    hprof_writer *w = open_memory(state);
    write_node(w, DIRECT, "Frame", 72, keys, COUNT_OF(keys));
    dump *d = close_and_read(w);
    assert_node_keys(d, DIRECT, keys, COUNT_OF(keys));
    dump_free(d);
}

static void key_whose_type_varies_shows_each_value_in_its_own_type(void **state) {
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < 3 * PRIMITIVE_TYPE_COUNT; i++)
        write_node(w, node_id(i), "Cell", 0,
                   HPROF_VALUES({"value", {1, all_types[i % PRIMITIVE_TYPE_COUNT]}}));
    dump *d = close_and_read(w);
    for (size_t i = 0; i < 3 * PRIMITIVE_TYPE_COUNT; i++)
        assert_node_keys(d, node_id(i),
                         HPROF_VALUES({"value", {1, all_types[i % PRIMITIVE_TYPE_COUNT]}}));
    dump_free(d);
}

static void invalid_bytes_in_a_key_are_replaced(void **state) {
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < 2; i++)
        write_node(w, node_id(i), "Row", 0, HPROF_VALUES({"a\xFF", hprof_int8(1)}));
    dump *d = close_and_read(w);
    assert_int_equal(get_key(d, node_id(1), "a\xEF\xBF\xBD"), 1);
    assert_int_equal(object_with_id(d, node_id(0))->class_id,
                     object_with_id(d, node_id(1))->class_id);
    dump_free(d);
}

/* ---- Copying and truncating ---------------------------------------------------------------- */

/* One buffer holds every name in turn. Each name is the last one with a byte more or less. */
static void names_are_copied_at_the_call_and_end_at_their_nul(void **state) {
    enum { COUNT = 80 };
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    char name[sizeof letters];
    hprof_writer *w = open_memory(state);
    for (int i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "%.*s", 1 + abs(i - COUNT / 2) / 2, letters);
        hprof_begin_node(w, node_id(i), name, 0);
        snprintf(name, sizeof name, "%.*s", abs(i - COUNT / 2), letters);
        hprof_add_named(w, name, hprof_int8(1));
        memset(name, '?', sizeof name - 1);
        hprof_end(w);
    }
    dump *d = close_and_read(w);
    for (int i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "%.*s", 1 + abs(i - COUNT / 2) / 2, letters);
        assert_string_equal(view_node(d, node_id(i)).class_name, name);
        snprintf(name, sizeof name, "%.*s", abs(i - COUNT / 2), letters);
        assert_node_keys(d, node_id(i), HPROF_VALUES({name, hprof_int8(1)}));
    }
    dump_free(d);
}

static void names_are_truncated_at_255_bytes(void **state) {
    const size_t lengths[] = {254, 255, 256, 1000, 17 * MIB, 255, 254};
    char *name = allocate_array(17 * MIB + 1, 1);
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        memset(name, 'n', lengths[i]);
        name[lengths[i]] = '\0';
        write_node(w, node_id(i), name, 0, HPROF_VALUES({name, hprof_int8(1)}));
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        memset(name, 'n', 255);
        name[lengths[i] < 255 ? lengths[i] : 255] = '\0';
        assert_string_equal(view_node(d, node_id(i)).class_name, name);
        assert_node_keys(d, node_id(i), HPROF_VALUES({name, hprof_int8(1)}));
        assert_int_equal(object_with_id(d, node_id(i))->class_id,
                         object_with_id(d, node_id(lengths[i] >= 255))->class_id);
    }
    dump_free(d);
    free(name);
}

/* The strict reader holds every name to UTF-8. */
static void truncation_inside_a_character_keeps_the_whole_ones_before_it(void **state) {
    for (size_t start = 251; start <= 255; start++) {
        char name[300] = "";
        memset(name, 'n', start);
        memcpy(name + start, "\xF0\x9F\x98\x80zz", 7);
        hprof_writer *w = open_memory(state);
        write_node(w, DIRECT, name, 0, HPROF_VALUES({name, hprof_int8(1)}));
        dump *d = close_and_read(w);
        const dump_class *c = dump_class_of(d, object_with_id(d, DIRECT));
        const size_t whole = start == 251 ? 255 : start;
        assert_memory_equal(c->name, name, whole);
        assert_memory_equal(c->fields[0].name, name, whole);
        assert_null(strchr(c->name, 'z'));
        dump_free(d);
    }
}

/* ---- Shapes that nearly repeat ------------------------------------------------------------- */

enum { STEP_COUNT = 3000, MAX_KEYS = 5 };

typedef struct {
    const char *class_name;
    hprof_named_value keys[MAX_KEYS];
    size_t count, size;
} near_shape;

/* Makes one small change, or none. Each name is the start of the next. */
static void change_shape(rng *r, near_shape *s) {
    static const char *const names[] = {"", "k", "k\x02", "k\x02k", "k\x02k\x02 is longer than 16"};
    hprof_named_value *key = &s->keys[random_below(r, MAX_KEYS)];
    switch (random_below(r, 8)) {
    case 0: s->class_name = names[1 + random_below(r, 4)]; break;
    case 1: key->name = names[random_below(r, 5)]; break;
    case 2: key->value = random_below(r, 2) ? hprof_ref(LEAF) : hprof_int16(7); break;
    case 3: s->count = random_below(r, MAX_KEYS + 1); break;
    case 4: s->size = 96 + 40 * random_below(r, 4); break;
    default: break;
    }
}

/* The name ends at a guard page, so reading past its NUL would crash. */
static const char *copy_to_page_end(pages memory, const char *name) {
    return memcpy(memory.end - strlen(name) - 1, name, strlen(name) + 1);
}

/* Each name comes three times, so that it is compared with a cached one of every length too. */
static void names_of_every_length_may_end_at_an_unmapped_page(void **state) {
    enum { MAX_LENGTH = 70, COUNT = 6 * MAX_LENGTH };
    const pages memory = pages_map(1);
    char names[COUNT][MAX_LENGTH + 1] = {};
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT; i++) {
        memset(names[i], 'n', i < COUNT / 2 ? MAX_LENGTH - i / 3 : 1 + (i - COUNT / 2) / 3);
        hprof_begin_node(w, node_id(2 * i), copy_to_page_end(memory, names[i]), 0);
        hprof_end(w);
        hprof_begin_node(w, node_id(2 * i + 1), "Row", 0);
        hprof_add_named(w, copy_to_page_end(memory, names[i]), hprof_int8(1));
        hprof_end(w);
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT; i++) {
        assert_string_equal(view_node(d, node_id(2 * i)).class_name, names[i]);
        assert_node_keys(d, node_id(2 * i + 1), HPROF_VALUES({names[i], hprof_int8(1)}));
    }
    dump_free(d);
    pages_unmap(memory);
}

/* A comparison of only a name's length, start and end would confuse these. */
static void names_that_differ_in_any_one_byte_stay_apart(void **state) {
    enum { MAX_LENGTH = 40 };
    static char names[MAX_LENGTH * (MAX_LENGTH + 1)][MAX_LENGTH + 1];
    char buffer[MAX_LENGTH + 1];
    size_t count = 0;
    for (size_t length = 1; length <= MAX_LENGTH; length++) {
        for (size_t index = 0; index < length; index++, count += 2) {
            memset(names[count], 'a', length);
            memset(names[count + 1], 'a', length);
            names[count + 1][index] = 'b';
        }
    }
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < count; i++)
        write_node(w, node_id(i), memcpy(buffer, names[i], sizeof buffer), 0, NULL, 0);
    for (size_t i = 0; i < count; i++)
        write_node(w, node_id(count + i), "Row", 0,
                   HPROF_VALUES({memcpy(buffer, names[i], sizeof buffer), hprof_int8(1)}));
    dump *d = close_and_read(w);
    for (size_t i = 0; i < count; i++) {
        assert_string_equal(view_node(d, node_id(i)).class_name, names[i]);
        assert_node_keys(d, node_id(count + i), HPROF_VALUES({names[i], hprof_int8(1)}));
    }
    dump_free(d);
}

static void node_that_is_almost_like_the_last_one_shows_its_own_keys(void **state) {
    static near_shape shapes[STEP_COUNT];
    const pages memory = pages_map(1);
    near_shape s = {.class_name = "k", .size = 96};
    for (size_t k = 0; k < MAX_KEYS; k++)
        s.keys[k] = (hprof_named_value){"k", hprof_ref(LEAF)};
    rng r = {1};
    hprof_writer *w = with_node_class(open_memory(state));
    write_leaf(w, LEAF);
    for (size_t i = 0; i < STEP_COUNT; i++) {
        change_shape(&r, &s);
        shapes[i] = s;
        hprof_begin_node(w, node_id(i), copy_to_page_end(memory, s.class_name), s.size);
        for (size_t k = 0; k < s.count; k++) {
            hprof_add_named(w, copy_to_page_end(memory, s.keys[k].name), s.keys[k].value);
            if (random_below(&r, 4) == 0)
                hprof_object(w, HPROF_NEW, "vm.Node", HPROF_VALUES({"weight", hprof_int32(1)}));
            if (random_below(&r, 4) == 0)
                hprof_object(w, HPROF_NEW, "vm.Node", NULL, 0);
        }
        hprof_end(w);
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < STEP_COUNT; i++) {
        const node_view view = view_node(d, node_id(i));
        assert_string_equal(view.class_name, shapes[i].class_name);
        assert_node_keys(d, node_id(i), shapes[i].keys, shapes[i].count);
        assert_size_near(view.size, shapes[i].size);
    }
    dump_free(d);
    pages_unmap(memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(ordinary_class_name_shows_as_given),
        in_each_layout(class_name_that_readers_know_is_marked),
        in_each_layout(primitives_name_is_marked_only_in_its_array),
        in_each_layout(brackets_in_a_class_name_become_parentheses),
        in_each_layout(empty_broken_or_invalid_class_name_is_sanitized),
        in_each_layout(class_name_like_one_that_the_writer_makes_is_just_a_name),
        in_each_layout(names_that_are_shown_alike_share_their_classes),
        in_each_layout(declared_classes_and_a_nodes_never_meet),
        in_each_layout(any_key_shows_as_given),
        in_each_layout(keys_that_mat_reads_from_stack_frames_show_as_given),
        in_each_layout(key_whose_type_varies_shows_each_value_in_its_own_type),
        in_each_layout(invalid_bytes_in_a_key_are_replaced),
        in_each_layout(names_are_copied_at_the_call_and_end_at_their_nul),
        in_each_layout(names_are_truncated_at_255_bytes),
        in_each_layout(truncation_inside_a_character_keeps_the_whole_ones_before_it),
        in_each_layout(names_of_every_length_may_end_at_an_unmapped_page),
        in_each_layout(names_that_differ_in_any_one_byte_stay_apart),
        in_each_layout(node_that_is_almost_like_the_last_one_shows_its_own_keys),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
