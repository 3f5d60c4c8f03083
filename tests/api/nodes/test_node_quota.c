/* max_shape_bytes bounds the tables of shapes, and a degraded node loses no edge and no byte. */
#include "support/node_calls.h"
#include "support/output_fixture.h"

enum {
    LEAF = 0x1000,
    ELEMENT = 0x2000,
    MILLION = 1000000,
    DEFAULT_QUOTA = 32 * MIB,
    BUFFERS_SIZE = 3 * MIB
};

/* A dump to a path, where the writer's memory is only its tables and buffers. */
typedef struct {
    scratch directory;
    output_fixture out;
    hprof_writer *w;
    size_t quota;
    size_t count; /* Of the ids that take_id has given. */
} trial;

static void start_trial(trial *t, hprof_options options) {
    require_os();
    *t = (trial){.directory = scratch_create(),
                 .out = {.kind = OUTPUT_TO_PATH, .directory = &t->directory}};
    t->quota = options.max_shape_bytes ? options.max_shape_bytes : DEFAULT_QUOTA;
    t->w = output_fixture_open(&t->out, options);
    write_leaf(t->w, LEAF);
    write_leaf(t->w, ELEMENT);
}

static hprof_id get_id(size_t index) { return 0x10000 + 256 * (hprof_id)index; }
static hprof_id take_id(trial *t) { return get_id(t->count++); }

static dump *finish_trial(trial *t) {
    output_fixture_collect(&t->out, close_ok(t->w));
    scratch_remove(&t->directory);
    assert_in_range(t->out.host.allocator.peak_bytes, 0, t->quota + BUFFERS_SIZE);
    dump *d = read_strictly(t->out.bytes, t->out.size, 0);
    d->owned = t->out.bytes;
    return d;
}

/* The text holds until the next call with that `slot`. */
static const char *format_name(size_t slot, const char *prefix, size_t number) {
    static char texts[16][300];
    snprintf(texts[slot], sizeof texts[slot], "%s%zu", prefix, number);
    return texts[slot];
}

enum { NODE_SIZE = 64 };

/* Tables whose one key is data, and never comes again. */
static void write_unique_keys(trial *t, const char *prefix, size_t count) {
    for (size_t i = 0; i < count; i++)
        write_node(t->w, take_id(t), "table", NODE_SIZE,
                   HPROF_VALUES({format_name(0, prefix, i), hprof_ref(LEAF)}));
}

static void write_unique_classes(trial *t, size_t count) {
    for (size_t i = 0; i < count; i++)
        write_node(t->w, take_id(t), format_name(0, "Anonymous", i), NODE_SIZE,
                   HPROF_VALUES({"key", hprof_ref(LEAF)}));
}

/* Returns whether the node's edge still has its name. */
static bool check_edge(const dump *d, hprof_id id, const char *key) {
    const node_view view = view_node(d, id);
    assert_size_near(view.size, NODE_SIZE);
    if (view.keys)
        assert_node_keys(d, id, HPROF_VALUES({key, hprof_ref(LEAF)}));
    else
        assert_node_elements(d, id, (const hprof_id[]){LEAF}, 1);
    return view.keys != NULL;
}

/* ---- High-cardinality names ---------------------------------------------------------------- */

static void million_keys_stay_in_the_quota_and_lose_no_edge(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    write_unique_keys(&t, "user:", MILLION);
    dump *d = finish_trial(&t);
    size_t named = 0;
    for (size_t i = 0; i < MILLION; i++)
        named += check_edge(d, get_id(i), format_name(0, "user:", i));
    assert_in_range(named, 10000, MILLION - 1);
    assert_int_equal(t.out.result.degraded_node_count, MILLION - named);
    assert_string_equal(view_node(d, get_id(MILLION - 1)).class_name, "table");
    dump_free(d);
}

static void million_class_names_stay_in_the_quota_and_the_last_are_other(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    write_unique_classes(&t, MILLION);
    dump *d = finish_trial(&t);
    for (size_t i = 0; i < MILLION; i++) {
        const char *shown = view_node(d, get_id(i)).class_name,
                   *given = format_name(0, "Anonymous", i);
        check_edge(d, get_id(i), "key");
        if (i < 10000 || shown[0] != '(')
            assert_memory_equal(shown, given, strlen(given));
    }
    assert_memory_equal(view_node(d, get_id(MILLION - 1)).class_name, "(other)", 7);
    dump_free(d);
}

/* Invalid bytes all become U+FFFD, so these are a million spellings of one name. */
static void many_formats_of_one_class_name_stay_in_the_quota(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    for (size_t i = 0; i < MILLION; i++) {
        char name[5] = "";
        for (size_t k = 0; k < 4; k++)
            name[k] = (char)(0x80 + (i >> 6 * k & 63));
        write_node(t.w, take_id(&t), name, 0, HPROF_VALUES({NULL, hprof_ref(LEAF)}));
    }
    dump *d = finish_trial(&t);
    assert_node_elements(d, get_id(MILLION - 1), (const hprof_id[]){LEAF}, 1);
    dump_free(d);
}

static void array_classes_that_come_after_the_quota_is_used_up_stay_in_it(void **state) {
    enum { COUNT = 30000 };
    static const hprof_id elements[9] = {LEAF};
    char prefix[245] = "";
    memset(prefix, 'C', sizeof prefix - 1);
    trial t;
    start_trial(&t, options_for(state));
    for (size_t i = 0; i < 2 * COUNT; i++) {
        hprof_begin_node(t.w, take_id(&t), format_name(0, prefix, i % COUNT), 0);
        hprof_add_elements(t.w, elements, i / COUNT * COUNT_OF(elements));
        hprof_end(t.w);
    }
    dump *d = finish_trial(&t);
    assert_non_null(strstr(view_node(d, get_id(COUNT)).class_name, "CC0"));
    for (size_t i = COUNT; i < 2 * COUNT; i++)
        assert_node_elements(d, get_id(i), elements, COUNT_OF(elements));
    dump_free(d);
}

/* Each name needs a size class for every step of the ladder. */
static void size_classes_stay_in_the_quota_and_lose_no_byte(void **state) {
    enum { COUNT = 60000, NAME_COUNT = 2000 };
    hprof_options options = options_for(state);
    options.max_shape_bytes = 4 * MIB;
    trial t;
    start_trial(&t, options);
    for (size_t i = 0; i < COUNT; i++)
        write_node(t.w, take_id(&t), format_name(0, "Buffer", i % NAME_COUNT), 8 * (1 + i * 7919),
                   NULL, 0);
    dump *d = finish_trial(&t);
    for (size_t i = 0; i < COUNT; i++)
        assert_size_near(view_node(d, get_id(i)).size, 8 * (1 + i * 7919));
    dump_free(d);
}

/* Returns the peak of the writer's memory, and stores how many of the nodes kept their names. */
static size_t measure_peak_under_quota(void **state, size_t quota, size_t count,
                                       size_t *kept_count) {
    hprof_options options = options_for(state);
    options.max_shape_bytes = quota;
    trial t;
    start_trial(&t, options);
    hprof_array(t.w, HPROF_NEW, HPROF_INT8, NULL, 2 * MIB); /* The buffers reach their full size. */
    write_unique_keys(&t, "user:", count);
    write_unique_classes(&t, count);
    dump *d = finish_trial(&t);
    *kept_count = 0;
    for (size_t i = 0; i < 2 * count; i++)
        *kept_count += check_edge(d, get_id(i), i < count ? format_name(0, "user:", i) : "key") &&
                       strcmp(view_node(d, get_id(i)).class_name, "(other)") != 0;
    assert_int_equal(t.out.result.degraded_node_count, 2 * count - *kept_count);
    dump_free(d);
    return t.out.host.allocator.peak_bytes;
}

/* The baseline has the buffers and the classes that degraded nodes share. */
static void max_shape_bytes_bounds_memory_and_more_of_it_keeps_more_keys(void **state) {
    size_t previous_count = 0;
    const size_t baseline = measure_peak_under_quota(state, 1, 1, &previous_count);
    assert_int_equal(previous_count, 0);
    for (size_t quota = 64 * KIB; quota <= 16 * MIB; quota *= 4) {
        size_t kept_count = 0;
        const size_t peak = measure_peak_under_quota(state, quota, quota / 400, &kept_count);
        assert_in_range(peak, baseline, baseline + quota);
        assert_in_range(kept_count, 2 * previous_count + 1, 2 * (quota / 400) - 1);
        previous_count = kept_count;
    }
}

static void node_that_loses_several_names_counts_as_degraded_once(void **state) {
    hprof_options options = options_for(state);
    options.max_shape_bytes = 1;
    trial t;
    start_trial(&t, options);
    write_node(
        t.w, take_id(&t), "Row", 104,
        HPROF_VALUES({"a", hprof_ref(LEAF)}, {"b", hprof_int8(1)}, {"c", hprof_ref(ELEMENT)}));
    dump *d = finish_trial(&t);
    assert_int_equal(t.out.result.degraded_node_count, 1);
    assert_string_equal(view_node(d, get_id(0)).class_name, "(other)");
    assert_node_elements(d, get_id(0), (const hprof_id[]){LEAF, ELEMENT}, 2);
    assert_size_near(view_node(d, get_id(0)).size, 104);
    dump_free(d);
}

static void largest_shapes_stay_in_the_quota(void **state) {
    enum { SHAPES = 20, KEYS = 4096 };
    char key[256] = "";
    memset(key, 0xE9, sizeof key - 1);
    trial t;
    start_trial(&t, options_for(state));
    hprof_array(t.w, HPROF_NEW, HPROF_INT8, NULL, 2 * MIB); /* The names now have to wait. */
    for (size_t i = 0; i < 2 * SHAPES; i++) {
        hprof_begin_node(t.w, take_id(&t), (const char[]){(char)('A' + i / 2), 0}, 0);
        for (size_t n = i / 2 * KEYS; n < (i / 2 + 1) * KEYS; n++) {
            for (size_t k = 0; k < 5; k++)
                key[k] = (char)('a' + (n >> 4 * k & 15));
            hprof_add_named(t.w, key, hprof_ref(LEAF));
        }
        hprof_end(t.w);
    }
    dump *d = finish_trial(&t);
    assert_int_equal(view_node(d, get_id(2 * SHAPES - 1)).elements->count, KEYS);
    dump_free(d);
}

/* Invalid bytes are the worst case, because each becomes three. */
static void longest_names_that_all_come_twice_stay_in_the_budget(void **state) {
    enum { COUNT = 60000 };
    char prefix[250] = "";
    memset(prefix, 0xFF, sizeof prefix - 1);
    trial t;
    start_trial(&t, options_for(state));
    for (size_t i = 0; i < 2 * COUNT; i++) {
        const char *name = format_name(0, prefix, i / 2);
        write_node(t.w, take_id(&t), i / 2 % 2 ? name : "table", 200,
                   HPROF_VALUES({name, hprof_ref(LEAF)}));
    }
    dump *d = finish_trial(&t);
    for (size_t i = 0; i < 2 * COUNT; i++)
        assert_size_near(view_node(d, get_id(i)).size, 200);
    dump_free(d);
}

static void shapes_of_few_keys_in_any_order_stay_in_the_quota(void **state) {
    enum { COUNT = 150000, KEYS = 12 };
    hprof_field *keys = numbered_fields(KEYS);
    rng r = {1};
    trial t;
    start_trial(&t, options_for(state));
    for (size_t i = 0; i < COUNT; i++) {
        hprof_begin_node(t.w, take_id(&t), "table", 160);
        for (size_t k = 0; k < KEYS; k++)
            hprof_add_named(t.w, keys[random_below(&r, KEYS)].name, hprof_ref(LEAF));
        hprof_end(t.w);
    }
    dump *d = finish_trial(&t);
    for (size_t i = 0; i < COUNT; i++)
        assert_size_near(view_node(d, get_id(i)).size, 160);
    dump_free(d);
    free(keys);
}

enum { OVER_QUOTA_COUNT = 250000 }; /* More than the tables hold. */

static void degraded_node_puts_named_references_after_its_elements(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    write_unique_keys(&t, "user:", OVER_QUOTA_COUNT);
    const hprof_id id = hprof_begin_node(t.w, take_id(&t), "table", 400);
    hprof_add_named(t.w, "user:0", hprof_ref(LEAF));
    hprof_add(t.w, hprof_ref(ELEMENT));
    hprof_add_named(t.w, "number", hprof_int64(LEAF));
    hprof_add_named(t.w, "once", hprof_ref(id));
    hprof_add(t.w, hprof_int8(1));
    hprof_end(t.w);
    dump *d = finish_trial(&t);
    assert_node_keys(d, id, NULL, 0);
    assert_node_elements(d, id, (const hprof_id[]){ELEMENT, 0, LEAF, id}, 4);
    assert_size_near(view_node(d, id).size, 400);
    dump_free(d);
}

/* ---- Ordinary records among unique names --------------------------------------------------- */

enum { RECORD_KEYS = 10 };

static const hprof_named_value *get_record_keys(size_t shape) {
    static hprof_named_value keys[RECORD_KEYS];
    for (size_t k = 0; k < RECORD_KEYS; k++) {
        /* The first five keys spell the shape's number, and the others are common. */
        const size_t number = 10 * k + (k < 5 ? shape % 10 : 0);
        keys[k] = (hprof_named_value){format_name(1 + k, "field", number), hprof_ref(LEAF)};
        shape /= 10;
    }
    return keys;
}

static hprof_id write_record(trial *t, const char *class_name, size_t shape) {
    return write_node(t->w, take_id(t), class_name, 0, get_record_keys(shape), RECORD_KEYS);
}

static void unique_keys_leave_a_reserve_for_other_class_names(void **state) {
    enum { NAMES = 500 };
    trial t;
    start_trial(&t, options_for(state));
    write_unique_keys(&t, "user:", OVER_QUOTA_COUNT);
    for (size_t i = 0; i < NAMES; i++)
        write_record(&t, format_name(0, "Record", i), i);
    dump *d = finish_trial(&t);
    for (size_t i = 0; i < NAMES; i++) {
        assert_string_equal(view_node(d, get_id(OVER_QUOTA_COUNT + i)).class_name,
                            format_name(0, "Record", i));
        assert_node_keys(d, get_id(OVER_QUOTA_COUNT + i), get_record_keys(i), RECORD_KEYS);
    }
    dump_free(d);
}

/* Unique keys go on between the records, and only a shape's first node may lose its keys. */
static void assert_repeated_shapes_keep_their_keys(trial *t) {
    enum { SHAPES = 200, ROUNDS = 3 };
    hprof_id ids[SHAPES * ROUNDS];
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        ids[i] = write_record(t, "table", i % SHAPES);
        write_unique_keys(t, format_name(15, "between:", 1000 + i), 10);
    }
    dump *d = finish_trial(t);
    for (size_t i = SHAPES; i < COUNT_OF(ids); i++)
        assert_node_keys(d, ids[i], get_record_keys(i % SHAPES), RECORD_KEYS);
    dump_free(d);
}

static void unique_keys_leave_a_reserve_for_shapes_of_that_name_that_come_again(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    write_unique_keys(&t, "user:", MILLION / 2);
    assert_repeated_shapes_keep_their_keys(&t);
}

static void unique_class_names_leave_a_reserve_for_shapes_that_come_again(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    write_unique_classes(&t, OVER_QUOTA_COUNT);
    write_node(t.w, take_id(&t), "table", 0, NULL, 0); /* The class name has to recur too. */
    assert_repeated_shapes_keep_their_keys(&t);
}

static void known_shape_keeps_its_keys_after_any_unique_names(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    write_record(&t, "table", 7);
    write_unique_keys(&t, "user:", OVER_QUOTA_COUNT);
    write_unique_classes(&t, OVER_QUOTA_COUNT);
    const hprof_id id = write_record(&t, "table", 7);
    dump *d = finish_trial(&t);
    assert_node_keys(d, id, get_record_keys(7), RECORD_KEYS);
    dump_free(d);
}

static void known_class_name_stays_when_the_whole_quota_is_used(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    write_record(&t, "Early", 7);
    write_unique_classes(&t, OVER_QUOTA_COUNT);
    for (size_t i = 0; i < OVER_QUOTA_COUNT; i++)
        write_node(t.w, take_id(&t), "Early", 0,
                   HPROF_VALUES({format_name(0, "twice:", i / 2), hprof_ref(LEAF)}));
    const hprof_id id = write_record(&t, "Early", 8);
    dump *d = finish_trial(&t);
    assert_string_equal(view_node(d, id).class_name, "Early[]");
    assert_int_equal(view_node(d, id).element_count, RECORD_KEYS);
    dump_free(d);
}

/* ---- What the quota holds ------------------------------------------------------------------ */

/* Returns the keys, for you to free. They refer to the node itself. */
static hprof_named_value *write_module(trial *t, const hprof_field *names, size_t count) {
    const hprof_id id = take_id(t);
    hprof_named_value *keys = allocate_array(count, sizeof *keys);
    for (size_t k = 0; k < count; k++)
        keys[k] = (hprof_named_value){names[k].name, k % 2 ? hprof_int8(1) : hprof_ref(id)};
    write_node(t->w, id, "module", 0, keys, count);
    return keys;
}

static void module_of_1000_keys_keeps_them_all_even_after_unique_keys(void **state) {
    hprof_field *names = numbered_fields(1000);
    for (size_t unique_count = 0; unique_count <= OVER_QUOTA_COUNT;
         unique_count += OVER_QUOTA_COUNT) {
        trial t;
        start_trial(&t, options_for(state));
        write_unique_keys(&t, "user:", unique_count);
        hprof_named_value *keys = write_module(&t, names, 1000);
        dump *d = finish_trial(&t);
        assert_node_keys(d, get_id(unique_count), keys, 1000);
        dump_free(d);
        free(keys);
    }
    free(names);
}

static void keys_past_the_4096th_become_elements(void **state) {
    enum { MAX_KEYS = 4096 };
    static hprof_id elements[20000];
    const size_t counts[] = {MAX_KEYS, MAX_KEYS + 1, 2 * COUNT_OF(elements)};
    hprof_field *names = numbered_fields(2 * COUNT_OF(elements));
    for (size_t i = 0; i < COUNT_OF(elements); i++)
        elements[i] = get_id(0);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        trial t;
        start_trial(&t, options_for(state));
        hprof_named_value *keys = write_module(&t, names, counts[i]);
        dump *d = finish_trial(&t);
        assert_node_keys(d, get_id(0), keys, MAX_KEYS);
        assert_node_elements(d, get_id(0), elements, (counts[i] - MAX_KEYS + 1) / 2);
        assert_int_equal(t.out.result.degraded_node_count, counts[i] > MAX_KEYS);
        dump_free(d);
        free(keys);
    }
    free(names);
}

static void one_node_with_a_million_keys_stays_in_the_quota(void **state) {
    trial t;
    start_trial(&t, options_for(state));
    hprof_begin_node(t.w, get_id(0), "table", 16 * MIB);
    for (size_t i = 0; i < MILLION; i++)
        hprof_add_named(t.w, format_name(0, "user:", i), hprof_ref(LEAF));
    hprof_end(t.w);
    dump *d = finish_trial(&t);
    const node_view view = view_split_node(d, get_id(0));
    assert_size_near(view.size, 16 * MIB);
    assert_int_equal(view.element_count, MILLION - 4096);
    hprof_id *elements = copy_node_elements(d, &view);
    assert_int_equal(elements[view.element_count - 1], LEAF);
    free(elements);
    dump_free(d);
}

static void quota_holds_12000_shapes_of_10_keys(void **state) {
    enum { SHAPES = 12000 };
    trial t;
    start_trial(&t, options_for(state));
    for (size_t i = 0; i < SHAPES; i++)
        write_record(&t, "table", i);
    dump *d = finish_trial(&t);
    for (size_t i = 0; i < SHAPES; i++)
        assert_node_keys(d, get_id(i), get_record_keys(i), RECORD_KEYS);
    assert_int_equal(t.out.result.degraded_node_count, 0);
    dump_free(d);
}

/* Each node has `width` keys that no other has, and one of `names` class names. */
static void assert_holds_different_keys(void **state, size_t total, size_t width, size_t names) {
    trial t;
    start_trial(&t, options_for(state));
    for (size_t i = 0; i < total / width; i++) {
        hprof_begin_node(t.w, take_id(&t), format_name(0, "app.Model", i % names), 0);
        for (size_t k = 0; k < width; k++)
            hprof_add_named(t.w, format_name(0, "attribute", i * width + k), hprof_ref(LEAF));
        hprof_end(t.w);
    }
    dump *d = finish_trial(&t);
    for (size_t i = 0; i < total / width * width; i++)
        assert_int_equal(get_key(d, get_id(i / width), format_name(0, "attribute", i)), LEAF);
    dump_free(d);
}

static void quota_holds_70000_different_keys(void **state) {
    assert_holds_different_keys(state, 70000, 100, 1);
}

static void quota_holds_a_program_of_3000_classes_and_72000_keys(void **state) {
    assert_holds_different_keys(state, 72000, 24, 3000);
}

static void unique_names_never_exhaust_an_arena(void **state) {
    static char arena[4 * MIB];
    hprof_options options = options_for(state);
    options.arena = arena;
    for (options.arena_size = 128 * KIB; options.arena_size <= sizeof arena;
         options.arena_size += options.arena_size * 3 / 4) {
        const size_t count = options.arena_size / 200;
        trial t;
        start_trial(&t, options);
        write_unique_keys(&t, "user:", count);
        write_unique_keys(&t, "user:", count);
        write_unique_classes(&t, count);
        dump *d = finish_trial(&t);
        for (size_t i = 0; i < 3 * count; i++)
            check_edge(d, get_id(i), i < 2 * count ? format_name(0, "user:", i % count) : "key");
        dump_free(d);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(million_keys_stay_in_the_quota_and_lose_no_edge),
        in_layout(million_class_names_stay_in_the_quota_and_the_last_are_other, android_4),
        cmocka_unit_test(many_formats_of_one_class_name_stay_in_the_quota),
        cmocka_unit_test(array_classes_that_come_after_the_quota_is_used_up_stay_in_it),
        cmocka_unit_test(size_classes_stay_in_the_quota_and_lose_no_byte),
        cmocka_unit_test(max_shape_bytes_bounds_memory_and_more_of_it_keeps_more_keys),
        in_each_layout(node_that_loses_several_names_counts_as_degraded_once),
        cmocka_unit_test(largest_shapes_stay_in_the_quota),
        cmocka_unit_test(longest_names_that_all_come_twice_stay_in_the_budget),
        cmocka_unit_test(shapes_of_few_keys_in_any_order_stay_in_the_quota),
        in_each_layout(degraded_node_puts_named_references_after_its_elements),
        cmocka_unit_test(unique_keys_leave_a_reserve_for_other_class_names),
        cmocka_unit_test(unique_keys_leave_a_reserve_for_shapes_of_that_name_that_come_again),
        cmocka_unit_test(unique_class_names_leave_a_reserve_for_shapes_that_come_again),
        cmocka_unit_test(known_shape_keeps_its_keys_after_any_unique_names),
        cmocka_unit_test(known_class_name_stays_when_the_whole_quota_is_used),
        in_layout(module_of_1000_keys_keeps_them_all_even_after_unique_keys, standard_8),
        in_layout(module_of_1000_keys_keeps_them_all_even_after_unique_keys, android_4),
        in_each_layout(keys_past_the_4096th_become_elements),
        cmocka_unit_test(one_node_with_a_million_keys_stays_in_the_quota),
        in_layout(quota_holds_12000_shapes_of_10_keys, standard_8),
        in_layout(quota_holds_12000_shapes_of_10_keys, android_4),
        cmocka_unit_test(quota_holds_70000_different_keys),
        cmocka_unit_test(quota_holds_a_program_of_3000_classes_and_72000_keys),
        in_each_layout(unique_names_never_exhaust_an_arena),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
