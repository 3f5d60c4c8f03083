/* hprof_object remembers lists of names that it has seen. What it remembers never changes what is
 * written or rejected. */
#include "support/fakes/host.h"
#include "support/node_calls.h"

#include <pthread.h>

enum { FIELDS_IN_ALL = 12, OBJECTS = 20000 };

/* The names share their first `prefix` bytes. */
static hprof_field *fields_with_prefix(size_t prefix) {
    const size_t size = prefix + 4;
    hprof_field *fields = allocate_array(FIELDS_IN_ALL, sizeof *fields + size);
    char *name = (char *)(fields + FIELDS_IN_ALL);
    for (size_t i = 0; i < FIELDS_IN_ALL; i++, name += size) {
        memset(name, 'n', prefix);
        snprintf(name + prefix, 4, "%zu", i);
        fields[i] = (hprof_field)FIELD(name, all_types[i % (PRIMITIVE_TYPE_COUNT + 1)]);
    }
    return fields;
}

/* Two classes have the same names, in another order and at another level. */
static void declare_both(hprof_writer *w, const hprof_field *fields) {
    const hprof_id base = DECLARE(w, .name = "Base", .fields = fields, .field_count = 5);
    DECLARE(w, .name = "A", .fields = fields, .field_count = FIELDS_IN_ALL);
    DECLARE(w, .name = "B", .super = base, .fields = fields + 5, .field_count = FIELDS_IN_ALL - 5);
}

static uint64_t bits_for(const hprof_field *field, size_t object) {
    return field->type == HPROF_BOOL ? 1 : field->type == HPROF_REF ? node_id(object) : object % 99;
}

/* Gives a random subset of the fields in a random order, and returns how many. Most objects use one
 * of a few lists, and the others a list of their own. */
static size_t choose(size_t object, const hprof_field *fields, hprof_named_value *values) {
    rng r = {object % 4 ? object % 23 : object};
    for (size_t i = 0; i < FIELDS_IN_ALL; i++) {
        const size_t other = random_below(&r, i + 1);
        values[i] = values[other];
        values[other] =
            (hprof_named_value){fields[i].name, {bits_for(&fields[i], object), fields[i].type}};
    }
    return random_below(&r, FIELDS_IN_ALL + 1);
}

static void write_objects(hprof_writer *w, const hprof_field *fields, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        hprof_named_value values[FIELDS_IN_ALL] = {{0}};
        const size_t count = choose(i, fields, values);
        hprof_object(w, node_id(i), i % 3 ? "A" : "B", values, count);
    }
}

static void assert_has_objects(const dump *d, const hprof_field *fields, size_t end) {
    for (size_t i = 0; i < end; i++) {
        hprof_named_value values[FIELDS_IN_ALL] = {{0}};
        const size_t count = choose(i, fields, values);
        assert_string_equal(dump_class_of(d, object_with_id(d, node_id(i)))->name,
                            i % 3 ? "A" : "B");
        for (size_t k = 0; k < FIELDS_IN_ALL; k++)
            assert_int_equal(field_of(d, node_id(i), values[k].name),
                             k < count ? values[k].value.bits : 0);
    }
}

static void any_order_and_subset_of_short_or_long_names_is_right(void **state) {
    const size_t prefixes[] = {0, 7, 254, 300};
    for (size_t p = 0; p < COUNT_OF(prefixes); p++) {
        hprof_field *fields = fields_with_prefix(prefixes[p]);
        hprof_writer *w = open_memory(state);
        declare_both(w, fields);
        write_objects(w, fields, 0, 2000);
        hprof_begin_heap(w);
        write_objects(w, fields, 2000, 4000);
        dump *d = close_and_read(w);
        assert_has_objects(d, fields, 4000);
        dump_free(d);
        free(fields);
    }
}

/* Each odd-numbered object has the value at `swap_index` exchanged with the last value. */
static hprof_result write_alternating_orders(void **state, const hprof_field *fields,
                                             size_t swap_index) {
    hprof_writer *w = open_memory(state);
    declare_both(w, fields);
    for (size_t i = 0; i < 16; i++) {
        hprof_named_value values[FIELDS_IN_ALL];
        for (size_t k = 0; k < FIELDS_IN_ALL; k++) {
            const uint64_t bits = bits_for(&fields[k], fields[k].type == HPROF_REF ? i : i + k);
            values[k] = (hprof_named_value){fields[k].name, {bits, fields[k].type}};
        }
        if (i % 2) {
            const hprof_named_value last = values[FIELDS_IN_ALL - 1];
            values[FIELDS_IN_ALL - 1] = values[swap_index];
            values[swap_index] = last;
        }
        hprof_object(w, node_id(i), "A", values, FIELDS_IN_ALL);
    }
    return close_ok(w);
}

static void alternating_orders_give_the_same_dump_as_field_order(void **state) {
    hprof_field *fields = fields_with_prefix(0);
    const hprof_result expected = write_alternating_orders(state, fields, FIELDS_IN_ALL - 1);
    dump_free(read_strictly(expected.data, expected.size, 0));
    for (size_t swap_index = 0; swap_index < FIELDS_IN_ALL - 1; swap_index++) {
        const hprof_result actual = write_alternating_orders(state, fields, swap_index);
        assert_int_equal(actual.size, expected.size);
        assert_memory_equal(actual.data, expected.data, expected.size);
        free(actual.data);
    }
    free(expected.data);
    free(fields);
}

static void long_class_names_that_differ_only_at_their_end_stay_apart(void **state) {
    char name[400] = "";
    memset(name, 'n', sizeof name - 1);
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < 4; i++) {
        name[sizeof name - 2] = (char)('a' + i % 2);
        hprof_object(w, node_id(i), name, HPROF_VALUES({"x", hprof_int8(1)}));
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < 4; i++) {
        name[sizeof name - 2] = (char)('a' + i % 2);
        assert_string_equal(dump_class_of(d, object_with_id(d, node_id(i)))->name, name);
    }
    dump_free(d);
}

static void name_is_read_anew_though_its_address_is_the_same(void **state) {
    char name[2] = "";
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "P", FIELDS(FIELD("x", HPROF_INT8), FIELD("y", HPROF_INT8)));
    for (size_t i = 0; i < 6; i++) {
        name[0] = "xy"[i % 2];
        hprof_object(w, node_id(i), "P", HPROF_VALUES({name, hprof_int8(1)}));
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < 6; i++)
        assert_memory_equal(object_with_id(d, node_id(i))->data, i % 2 ? "\0\1" : "\1\0", 2);
    dump_free(d);
}

static void wrong_values_are_rejected_after_right_ones_that_start_alike(void **state) {
    const hprof_named_value next = {"next", hprof_ref(0)}, weight = {"weight", hprof_int32(1)};
    const struct {
        hprof_named_value last;
        const char *cause;
    } cases[] = {{{"weight", hprof_float32(1)}, "value has type HPROF_FLOAT32"},
                 {{"weight", {1, (hprof_type)(256 + HPROF_INT32)}}, "has type HPROF_INT32"},
                 {{"weights", hprof_int32(1)}, "no field weights"},
                 {{"weigh", hprof_int32(1)}, "no field weigh"},
                 {{NULL, hprof_int32(1)}, "name is NULL"},
                 {next, "given twice"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hprof_writer *w = with_node_class(open_memory(state));
        for (int k = 0; k < 3; k++)
            hprof_object(w, HPROF_NEW, "vm.Node", HPROF_VALUES(next, weight));
        hprof_object(w, 0x1000, "vm.Node", HPROF_VALUES(next, cases[i].last));
        assert_rejected_by(w, "hprof_object", 0x1000, cases[i].cause);
    }
}

static void objects_inside_an_open_node_leave_its_keys_alone(void **state) {
    hprof_field *fields = fields_with_prefix(0);
    hprof_named_value keys[200];
    hprof_writer *w = open_memory(state);
    declare_both(w, fields);
    for (size_t round = 0; round < 2; round++) {
        hprof_begin_node(w, 0x1000 + 8 * round, "A", 0);
        for (size_t k = 0; k < COUNT_OF(keys); k++) {
            const size_t first = 10 * (round * COUNT_OF(keys) + k);
            keys[k] = (hprof_named_value){fields[k % FIELDS_IN_ALL].name, hprof_int64(k)};
            hprof_add_named(w, keys[k].name, keys[k].value);
            write_objects(w, fields, first, first + 10);
        }
        hprof_end(w);
    }
    dump *d = close_and_read(w);
    assert_node_keys(d, 0x1000, keys, COUNT_OF(keys));
    assert_node_keys(d, 0x1008, keys, COUNT_OF(keys));
    assert_has_objects(d, fields, 20 * COUNT_OF(keys));
    dump_free(d);
    free(fields);
}

typedef struct {
    hprof_writer *w;
    const hprof_field *fields;
    size_t first;
} share;

static void *write_share(void *argument) {
    const share *s = argument;
    write_objects(s->w, s->fields, s->first, s->first + OBJECTS / 4);
    return NULL;
}

static void workers_and_their_parent_meet_new_lists_at_once(void **state) {
    hprof_field *fields = fields_with_prefix(0);
    host h = {0};
    const hprof_options options = host_options(&h, options_for(state));
    hprof_writer *w = hprof_open_memory(&options);
    declare_both(w, fields);
    write_objects(w, fields, 0, OBJECTS / 4);
    hprof_begin_heap(w);
    share shares[2];
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++)
        shares[i] = (share){hprof_worker(w), fields, (i + 1) * OBJECTS / 4};
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, write_share, &shares[i]), 0);
    write_objects(w, fields, 3 * OBJECTS / 4, OBJECTS);
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        close_ok(shares[i].w);
    }
    dump *d = close_and_read(w);
    assert_has_objects(d, fields, OBJECTS);
    dump_free(d);
    free(fields);
}

/* The header's formula has no term for these lists, and its buffers are under 3 MiB. */
static void lists_take_no_memory_that_grows_with_the_heap(void **state) {
    static char arena[48 * KIB + 3 * KIB + 384 * 2 * FIELDS_IN_ALL + 64 * 5 + 32 * 40];
    hprof_field *fields = fields_with_prefix(0);
    for (int in_arena = 0; in_arena <= 1; in_arena++) {
        host h = {0};
        hprof_options options = host_options(&h, options_for(state));
        options.arena = in_arena ? arena : NULL;
        options.arena_size = in_arena ? sizeof arena : 0;
        hprof_writer *w = hprof_open_callback(host_write, &h, &options);
        declare_both(w, fields);
        hprof_begin_heap(w);
        write_objects(w, fields, 0, 10 * OBJECTS);
        close_ok(w);
        assert_in_range(h.allocator.peak_bytes, 0, 3 * MIB);
        dump *d = read_strictly(h.output.data, h.output.size, 0);
        assert_has_objects(d, fields, OBJECTS);
        dump_free(d);
        free(h.output.data);
    }
    free(fields);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(any_order_and_subset_of_short_or_long_names_is_right),
        in_each_layout(alternating_orders_give_the_same_dump_as_field_order),
        in_each_layout(long_class_names_that_differ_only_at_their_end_stay_apart),
        in_each_layout(name_is_read_anew_though_its_address_is_the_same),
        in_each_layout(wrong_values_are_rejected_after_right_ones_that_start_alike),
        in_each_layout(objects_inside_an_open_node_leave_its_keys_alone),
        in_each_layout(workers_and_their_parent_meet_new_lists_at_once),
        in_each_layout(lists_take_no_memory_that_grows_with_the_heap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
