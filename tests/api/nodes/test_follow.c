/* The option `follow` and hprof_next. */
#include "support/id_uses.h"
#include "support/node_calls.h"
#include "support/output_fixture.h"

constexpr hprof_id TARGET = 0x7008;

static hprof_options following(void **state) {
    hprof_options options = options_for(state);
    options.follow = true;
    return options;
}

static hprof_writer *open_following(void **state) { return open_with_objects(state, WITH_FOLLOW); }

/* ---- What comes ---------------------------------------------------------------------------- */

static void id_comes_once_from_every_kind_of_reference(void **state) {
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        hprof_writer *w = open_following(state);
        assert_int_equal(hprof_next(w), 0);
        id_references[i].write(w, TARGET);
        assert_int_equal(hprof_next(w), TARGET);
        hprof_root(w, TARGET);
        assert_int_equal(hprof_next(w), 0);
        write_leaf(w, TARGET);
        hprof_root(w, TARGET);
        assert_int_equal(hprof_next(w), 0);
        dump_free(close_and_read(w));
    }
}

static void id_that_is_written_before_or_after_its_reference_does_not_come(void **state) {
    for (size_t i = 0; i < 2 * ID_REFERENCE_COUNT; i++) {
        hprof_writer *w = open_following(state);
        if (i % 2)
            write_leaf(w, TARGET);
        id_references[i / 2].write(w, TARGET);
        if (i % 2 == 0)
            write_leaf(w, TARGET);
        assert_int_equal(hprof_next(w), 0);
        dump_free(close_and_read(w));
    }
}

static void generated_id_never_comes(void **state) {
    hprof_options options = following(state);
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        options.first_id = 0x900001;
        hprof_writer *w = with_node_class(hprof_open_memory(&options));
        const hprof_id later = hprof_new_id(w);
        id_references[i].write(w, later);
        hprof_root(w, hprof_text(w, HPROF_NEW, HPROF_LATIN1, "a", 1, 1000));
        assert_int_equal(hprof_next(w), 0);
        write_leaf(w, later);
        dump_free(close_and_read(w));
    }
}

static void callers_id_between_the_generated_ids_does_come(void **state) {
    hprof_options options = following(state);
    options.first_id = 0x900001;
    hprof_writer *w = hprof_open_memory(&options);
    for (int i = 0; i < 100; i++)
        hprof_new_id(w);
    hprof_root(w, 0x900010);
    assert_int_equal(hprof_next(w), 0x900010);
    write_leaf(w, 0x900010);
    dump_free(close_and_read(w));
}

static void class_never_comes_whenever_it_is_declared(void **state) {
    hprof_writer *w = open_following(state);
    hprof_root(w, NODE_CLASS);
    hprof_root(w, hprof_find_class(w, "java.lang.Object"));
    hprof_root(w, TARGET);
    DECLARE(w, .name = "vm.Late", .id = TARGET);
    assert_int_equal(hprof_next(w), 0);
    dump_free(close_and_read(w));
}

static void id_that_has_come_may_be_declared_as_a_class(void **state) {
    hprof_writer *w = open_following(state);
    hprof_root(w, TARGET);
    DECLARE(w, .name = "vm.Late", .id = hprof_next(w), STATICS({"held", hprof_ref(OWNER_ID)}));
    assert_int_equal(hprof_next(w), OWNER_ID);
    write_leaf(w, OWNER_ID);
    dump_free(close_and_read(w));
}

static void references_in_a_raw_class_dump_are_followed(void **state) {
    hprof_writer *w = open_following(state);
    hprof_begin_subrecord(w, HPROF_TAG_CLASS_DUMP);
    hprof_put_id(w, OWNER_ID);
    hprof_put_u4(w, 1);
    hprof_put_id_list(w, (const hprof_id[]){0, TARGET, 0, 0, 0, 0}, 6);
    hprof_put_u1_list(w, NULL, 10);
    hprof_end(w);
    hprof_root(w, OWNER_ID);
    assert_int_equal(hprof_next(w), TARGET);
    write_leaf(w, TARGET);
    assert_int_equal(hprof_next(w), 0);
    free(close_ok(w).data);
}

static void raw_root_of_any_kind_is_followed_and_other_subrecords_are_not(void **state) {
    const struct {
        uint8_t tag;
        hprof_id next;
    } cases[] = {{HPROF_TAG_ROOT_UNKNOWN, TARGET},
                 {HPROF_TAG_ROOT_INTERNED_STRING, TARGET},
                 {HPROF_TAG_ROOT_VM_INTERNAL, TARGET},
                 {HPROF_TAG_UNREACHABLE, 0},
                 {HPROF_TAG_HEAP_DUMP_INFO, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hprof_writer *w = open_following(state);
        hprof_begin_subrecord(w, cases[i].tag);
        if (cases[i].tag == HPROF_TAG_HEAP_DUMP_INFO)
            hprof_put_u4(w, TARGET);
        hprof_put_id(w, TARGET);
        hprof_end(w);
        assert_int_equal(hprof_next(w), cases[i].next);
        write_leaf(w, TARGET);
        free(close_ok(w).data);
    }
}

/* ---- Follow is check ----------------------------------------------------------------------- */

static void id_that_is_left_unwritten_is_rejected_at_close(void **state) {
    for (int taken = 0; taken <= 1; taken++) {
        hprof_writer *w = open_following(state);
        refer_from_struct(w, TARGET);
        if (taken)
            assert_int_equal(hprof_next(w), TARGET);
        assert_rejected_by(w, "hprof_close", TARGET, "never written");
    }
}

static void id_that_is_written_twice_is_rejected(void **state) {
    hprof_writer *w = open_following(state);
    hprof_root(w, TARGET);
    write_node(w, hprof_next(w), "Row", 0, NULL, 0);
    hprof_text(w, TARGET, HPROF_UTF8, "again", 5, 1000);
    assert_rejected_by(w, "hprof_text", TARGET, "written twice");
}

/* ---- Whole walks --------------------------------------------------------------------------- */

enum { OBJECTS = 60000, EDGES = 2, ROOTS = 20, TAGS = 7 };

static size_t target_of(size_t index, size_t edge) {
    rng r = {EDGES * index + edge};
    return random_below(&r, OBJECTS);
}

/* The graph's own answer, for you to free. */
static bool *find_live_objects(void) {
    bool *live = allocate_array(OBJECTS, sizeof *live);
    size_t *queue = allocate_array(OBJECTS, sizeof *queue), count = 0;
    for (; count < ROOTS; count++)
        live[queue[count] = count] = true;
    for (size_t at = 0; at < count; at++)
        for (size_t e = 0; e < EDGES; e++)
            if (!live[target_of(queue[at], e)])
                live[queue[count++] = target_of(queue[at], e)] = true;
    free(queue);
    return live;
}

/* Ids are `step` apart, and with `tagged` their low three bits hold a type. */
typedef struct {
    hprof_id first, step;
    bool tagged;
} id_scheme;

static hprof_id id_in(id_scheme s, size_t index) {
    return s.first + s.step * index + (s.tagged ? index * 5 % TAGS : 0);
}

static void write_graph_object(hprof_writer *w, id_scheme s, size_t index) {
    const hprof_id id = id_in(s, index);
    const hprof_id to[EDGES] = {id_in(s, target_of(index, 0)), id_in(s, target_of(index, 1))};
    const hprof_named_value values[] = {{"a", hprof_ref(to[0])}, {"b", hprof_ref(to[1])}};
    if (index % 3 == 0)
        write_node(w, id, "Row", 64, values, EDGES);
    else if (index % 3 == 1)
        hprof_object(w, id, "vm.Pair", values, EDGES);
    else
        hprof_ref_array(w, id, 0, HPROF_REF, to, EDGES);
}

/* The runtime first writes the objects below `walked` itself. They are all roots. */
static void assert_walk_writes_the_live_objects(output_fixture *o, hprof_options options,
                                                id_scheme s, size_t walked) {
    bool *live = find_live_objects();
    hprof_writer *w = output_fixture_open(o, options);
    for (size_t i = 0; i < ROOTS; i++)
        hprof_root(w, id_in(s, i));
    for (size_t i = 0; i < walked; i++)
        write_graph_object(w, s, i);
    for (hprof_id id; (id = hprof_next(w)) != 0;) {
        assert_int_equal(id_in(s, (id - s.first) / s.step), id);
        write_graph_object(w, s, (id - s.first) / s.step);
    }
    output_fixture_collect(o, close_ok(w));
    dump *d = read_strictly(o->bytes, o->size, 0);
    for (size_t i = 0; i < OBJECTS; i++)
        assert_int_equal(dump_has_id(d, id_in(s, i)), live[i]);
    dump_free(d);
    output_fixture_free(o);
    free(live);
}

static const id_scheme like_malloc = {0x10000, 48, false};

static void walk_writes_each_live_object_once_to_each_output(void **state) {
    const scratch directory = scratch_create();
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++)
        assert_walk_writes_the_live_objects(
            &(output_fixture){.kind = kind, .directory = &directory}, following(state), like_malloc,
            kind % 2 ? ROOTS : 0);
    scratch_remove(&directory);
}

static void walk_works_with_an_arena_a_path_and_blank_arrays(void **state) {
    static char arena[2 * MIB];
    const scratch directory = scratch_create();
    hprof_options options = following(state);
    options.arena = arena;
    options.arena_size = sizeof arena;
    options.blank_arrays = true;
    assert_walk_writes_the_live_objects(
        &(output_fixture){.kind = OUTPUT_TO_PATH, .directory = &directory}, options, like_malloc,
        0);
    scratch_remove(&directory);
}

static void walk_works_with_dense_tagged_and_far_apart_ids(void **state) {
    const bool wide = options_for(state).id_size == 8;
    const id_scheme schemes[] = {{1, 1, false},
                                 {0x10000, 8, true},
                                 {0x10000, 40000, true},
                                 {0x10000, wide ? (hprof_id)1 << 40 : 0x8000, false},
                                 {wide ? 0xFFFF800000000000 : 0x80000000, 24, false}};
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        assert_walk_writes_the_live_objects(&(output_fixture){.kind = OUTPUT_TO_MEMORY},
                                            following(state), schemes[i], 0);
}

static void walk_goes_on_after_begin_heap(void **state) {
    const hprof_options options = following(state);
    hprof_writer *w = with_node_class(hprof_open_memory(&options));
    hprof_root(w, node_id(0));
    hprof_begin_heap(w);
    size_t count = 0;
    for (hprof_id id; (id = hprof_next(w)) != 0; count++)
        hprof_instance(w, id, NODE_CLASS,
                       &(node){count + 1 < LONG_LIST ? node_id(count + 1) : 0, (int32_t)count});
    dump *d = close_and_read(w);
    assert_has_list(d, LONG_LIST);
    dump_free(d);
}

/* ---- Memory -------------------------------------------------------------------------------- */

enum { OBJECT_COUNT = 500000 };

/* What `follow` adds to the peak, in tenths of a byte for each object. In a chain the queue holds
 * one id; otherwise all the objects are roots and wait in it at once. */
static size_t tenths_per_object(id_scheme s, bool chain) {
    size_t peaks[2];
    for (size_t follow = 0; follow <= 1; follow++) {
        counting_allocator allocator = {0};
        const hprof_options options = {
            .reallocate = counting_reallocate, .context = &allocator, .follow = follow};
        hprof_writer *w = with_node_class(hprof_open_callback(discard_write, NULL, &options));
        hprof_begin_heap(w);
        for (size_t i = 0; i < (chain ? 1 : OBJECT_COUNT); i++)
            hprof_root(w, id_in(s, i));
        for (size_t i = 0; i < OBJECT_COUNT; i++)
            hprof_instance(w, follow ? hprof_next(w) : id_in(s, i), NODE_CLASS,
                           &(node){chain && i + 1 < OBJECT_COUNT ? id_in(s, i + 1) : 0, 0});
        close_ok(w);
        assert_int_equal(allocator.live_blocks, 0);
        peaks[follow] = allocator.peak_bytes;
    }
    return 10 * (peaks[1] - peaks[0]) / OBJECT_COUNT;
}

static void small_objects_cost_at_most_4_bytes_each_for_each_tag_in_use(void **state) {
    (void)state;
    for (hprof_id step = 16; step <= 128; step *= 2) {
        assert_in_range(tenths_per_object((id_scheme){0x55550000, step, false}, true), 0, 40);
        assert_in_range(tenths_per_object((id_scheme){0x55550000, step, true}, true), 0, 40 * TAGS);
    }
}

static void far_apart_ids_cost_at_most_52_bytes_each(void **state) {
    (void)state;
    for (hprof_id step = 256; step <= (hprof_id)1 << 40; step *= 16)
        assert_in_range(tenths_per_object((id_scheme){0x55550000, step, true}, true), 0, 520);
}

static void queued_ids_cost_no_more_than_written_ones(void **state) {
    (void)state;
    assert_in_range(tenths_per_object(like_malloc, false), 0,
                    tenths_per_object(like_malloc, true) + 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(id_comes_once_from_every_kind_of_reference),
        in_each_layout(id_that_is_written_before_or_after_its_reference_does_not_come),
        in_each_layout(generated_id_never_comes),
        in_each_layout(callers_id_between_the_generated_ids_does_come),
        in_each_layout(class_never_comes_whenever_it_is_declared),
        in_each_layout(id_that_has_come_may_be_declared_as_a_class),
        in_each_layout(references_in_a_raw_class_dump_are_followed),
        in_each_layout(id_that_is_left_unwritten_is_rejected_at_close),
        in_each_layout(id_that_is_written_twice_is_rejected),
        in_each_layout(walk_writes_each_live_object_once_to_each_output),
        in_each_layout(walk_works_with_an_arena_a_path_and_blank_arrays),
        in_each_layout(walk_works_with_dense_tagged_and_far_apart_ids),
        in_each_layout(walk_goes_on_after_begin_heap),
        cmocka_unit_test(far_apart_ids_cost_at_most_52_bytes_each),
        cmocka_unit_test(queued_ids_cost_no_more_than_written_ones),
        cmocka_unit_test(small_objects_cost_at_most_4_bytes_each_for_each_tag_in_use),
        in_layout(raw_root_of_any_kind_is_followed_and_other_subrecords_are_not, android_4),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
