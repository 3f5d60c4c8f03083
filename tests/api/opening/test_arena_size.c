/* The header's two rules for sizing an arena: the sum of its terms, and a multiple of peak_memory.
 */
#include "support/output_fixture.h"
#include "support/sample_vm.h"

constexpr size_t MAX_COUNT = 3000;
constexpr size_t NAME_LENGTH = 5; /* As in "f2999". */

typedef struct {
    size_t declaration_count; /* Classes, threads, traces and distinct frames. */
    size_t field_count;       /* Statics too. */
    size_t repeat_count;      /* Inherited fields, and the frames of each stack. */
    size_t name_bytes;
    bool has_pending_objects; /* Objects come before hprof_begin_heap. */
    bool has_declared_sizes;  /* Nodes, blocks or sized text. */
    size_t shape_count, key_count, shape_name_bytes;
    size_t worker_count;
    size_t id_set_bytes; /* One of the header's two terms for `check` or `follow`; or 0. */
} arena_terms;

static size_t sum_terms(arena_terms terms) {
    size_t size = 48 * KIB + KIB * terms.declaration_count + 384 * terms.field_count +
                  64 * terms.repeat_count + 32 * terms.name_bytes;
    if (terms.has_declared_sizes)
        size += 64 * KIB;
    size += 8 * KIB * terms.shape_count + KIB * terms.key_count + 128 * terms.shape_name_bytes;
    size += 32 * KIB * terms.worker_count;
    if (terms.id_set_bytes)
        size += 48 * KIB + terms.id_set_bytes;
    return terms.has_pending_objects ? size + size / 2 : size;
}

static scratch directory;
static output_fixture output;

static hprof_writer *open_in_arena(output_kind kind, hprof_options options, size_t arena_size) {
    output = (output_fixture){.kind = kind, .directory = &directory, .arena_size = arena_size};
    return output_fixture_open(&output, options);
}

/* OPEN(state, .field_count = 2) opens a callback in an arena that has the sum of these terms. */
#define OPEN(state, ...) \
    open_in_arena(OUTPUT_TO_CALLBACK, options_for(state), sum_terms((arena_terms){__VA_ARGS__}))

static dump *close_and_read_output(hprof_writer *w) {
    dump *d = output_fixture_close_and_read(&output, w);
    assert_int_equal(output.result.degraded_node_count, 0);
    assert_in_range(output.result.peak_memory, 1, output.arena_size);
    return d;
}

static void assert_dump_is_valid(hprof_writer *w) { dump_free(close_and_read_output(w)); }

/* Tables and buffers grow in steps, so each term is tried at many counts. */
static size_t get_next_count(size_t count) { return count + count / 3 + 1; }

/* Objects may come before the metadata to a path, and to a stream in two passes. */
static const output_kind late_metadata_outputs[] = {OUTPUT_TO_CALLBACK, OUTPUT_TO_PATH};
constexpr size_t LATE_METADATA_OUTPUT_COUNT = HAS_OS ? 2 : 1;

/* ---- Declarations -------------------------------------------------------------------------- */

static void fill_with_non_ascii_text(char *text, size_t size) {
    for (size_t i = 0; i + 2 < size; i += 2)
        memcpy(text + i, "é", sizeof "é");
}

static void base_size_holds_objects_far_larger_than_itself(void **state) {
    static char text[200 * KIB];
    fill_with_non_ascii_text(text, sizeof text);
    hprof_writer *w = OPEN(state);
    hprof_begin_heap(w);
    const hprof_id string = write_text(w, text);
    const hprof_id bytes = hprof_array(w, HPROF_NEW, HPROF_INT8, text, sizeof text);
    const hprof_id block = hprof_block(w, HPROF_NEW, 0, MIB, &string, 1);
    const hprof_id numbers = hprof_begin_array(w, HPROF_NEW, HPROF_INT64, 20'000);
    for (int i = 0; i < 20'000; i++)
        hprof_add(w, hprof_int64(i));
    hprof_end(w);

    dump *d = close_and_read_output(w);
    assert_text(d, string, text);
    assert_memory_equal(object_with_id(d, bytes)->data, text, sizeof text);
    assert_int_equal(element_of(d, block, 0), string);
    assert_int_equal(element_of(d, numbers, 19'999), 19'999);
    dump_free(d);
}

static void sum_holds_classes(void **state) {
    hprof_field *names = numbered_fields(MAX_COUNT);
    for (size_t count = 1; count < MAX_COUNT; count = get_next_count(count)) {
        hprof_writer *w =
            OPEN(state, .declaration_count = count, .name_bytes = count * NAME_LENGTH);
        for (size_t i = 0; i < count; i++)
            DECLARE(w, .name = names[i].name);
        assert_dump_is_valid(w);
    }
    free(names);
}

static void sum_holds_fields_and_statics_and_their_instances(void **state) {
    static const int64_t object[MAX_COUNT];
    static hprof_named_value values[MAX_COUNT];
    hprof_field *fields = numbered_fields(MAX_COUNT);
    for (size_t i = 0; i < MAX_COUNT; i++)
        values[i] = (hprof_named_value){fields[i].name, hprof_int64(1)};
    for (size_t count = 1; count < MAX_COUNT; count = get_next_count(count)) {
        for (int are_statics = 0; are_statics <= 1; are_statics++) {
            hprof_writer *w = OPEN(state, .declaration_count = 1, .field_count = count,
                                   .name_bytes = 1 + count * NAME_LENGTH);
            if (are_statics) {
                DECLARE(w, .name = "S", .statics = values, .static_count = count);
            } else {
                const hprof_id id = DECLARE(w, .name = "W", .fields = fields, .field_count = count);
                hprof_begin_heap(w);
                hprof_instance(w, HPROF_NEW, id, object);
                hprof_object(w, HPROF_NEW, "W", values, count);
            }
            assert_dump_is_valid(w);
        }
    }
    free(fields);
}

static void sum_holds_subclasses_of_a_class_with_scattered_fields(void **state) {
    constexpr size_t SUBCLASS_COUNT = 500;
    for (size_t count = 1; count < 200; count = get_next_count(count)) {
        hprof_field *fields = numbered_fields(count);
        for (size_t i = 0; i < count; i++)
            fields[i].offset = 32 * i;
        hprof_writer *w = OPEN(state, .declaration_count = 1 + SUBCLASS_COUNT, .field_count = count,
                               .repeat_count = SUBCLASS_COUNT * count,
                               .name_bytes = 1 + SUBCLASS_COUNT + count * NAME_LENGTH);
        const hprof_id base = DECLARE(w, .name = "B", .fields = fields, .field_count = count);
        for (size_t i = 0; i < SUBCLASS_COUNT; i++)
            DECLARE(w, .name = "S", .super = base);
        assert_dump_is_valid(w);
        free(fields);
    }
}

static void sum_holds_threads_and_stacks(void **state) {
    static hprof_frame distinct[MAX_COUNT], recursive[10 * MAX_COUNT];
    hprof_field *names = numbered_fields(MAX_COUNT);
    for (size_t i = 0; i < MAX_COUNT; i++)
        distinct[i] = (hprof_frame){.method = names[i].name, .class_name = names[i].name};
    for (size_t i = 0; i < COUNT_OF(recursive); i++)
        recursive[i].method = "f";
    for (size_t count = 1; count < MAX_COUNT; count = get_next_count(count)) {
        hprof_writer *w = OPEN(state, .declaration_count = 1 + count, .repeat_count = count,
                               .name_bytes = 2 * count * NAME_LENGTH);
        hprof_trace(w, 0, distinct, count);
        assert_dump_is_valid(w);

        w = OPEN(state, .declaration_count = 2, .repeat_count = 10 * count, .name_bytes = 1);
        hprof_trace(w, 0, recursive, 10 * count);
        assert_dump_is_valid(w);

        w = OPEN(state, .declaration_count = count, .name_bytes = count * NAME_LENGTH);
        for (size_t i = 0; i < count; i++)
            THREAD(w, .name = names[i].name);
        assert_dump_is_valid(w);
    }
    free(names);
}

/* An invalid byte is the worst case: it becomes three. The result is valid until the next call. */
static const char *make_invalid_name(size_t length) {
    static char name[100 * KIB];
    memset(name, 0xFF, length);
    name[length] = '\0';
    return name;
}

static void sum_holds_long_names(void **state) {
    for (size_t length = 100; length < 100 * KIB; length = get_next_count(length)) {
        hprof_writer *w = OPEN(state, .declaration_count = 1, .name_bytes = length);
        DECLARE(w, .name = make_invalid_name(length));
        assert_dump_is_valid(w);
        w = OPEN(state, .declaration_count = 1, .name_bytes = length);
        THREAD(w, .name = make_invalid_name(length));
        assert_dump_is_valid(w);
    }
}

/* ---- Objects before hprof_begin_heap ------------------------------------------------------- */

static hprof_writer *open_for_late_metadata(void **state, size_t output_index, arena_terms terms) {
    terms.has_pending_objects = true;
    hprof_options options = options_for(state);
    options.follow = terms.id_set_bytes != 0;
    return open_in_arena(late_metadata_outputs[output_index], options, sum_terms(terms));
}

static void sum_holds_late_classes_and_names(void **state) {
    hprof_field *names = numbered_fields(MAX_COUNT);
    for (size_t index = 0; index < LATE_METADATA_OUTPUT_COUNT; index++) {
        for (size_t count = 1; count < MAX_COUNT; count = get_next_count(count)) {
            const arena_terms terms = {count, count, .name_bytes = 2 * count * NAME_LENGTH};
            hprof_writer *w = open_for_late_metadata(state, index, terms);
            while (hprof_start_pass(w)) {
                hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, output.arena_size / 4);
                for (size_t i = 0; i < count; i++)
                    hprof_object(w, node_id(i), names[i].name,
                                 HPROF_VALUES({names[i].name, hprof_int8(1)}));
            }
            assert_dump_is_valid(w);

            w = open_for_late_metadata(state, index, (arena_terms){1, .name_bytes = 30 * count});
            while (hprof_start_pass(w)) {
                hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, MIB);
                THREAD(w, .name = make_invalid_name(30 * count));
            }
            assert_dump_is_valid(w);
        }
    }
    free(names);
}

/* No two shapes share a name. The names are `length` bytes long, and mostly invalid. */
static void write_shapes(hprof_writer *w, size_t shape_count, size_t key_count, size_t length) {
    for (size_t i = 0, number = 0; i < shape_count; i++) {
        for (size_t k = 0; k <= key_count; k++, number++) {
            char name[256] = "";
            memset(name, 0xFF, length);
            for (size_t digit = 0; digit < 3; digit++)
                name[digit] = (char)('@' + (number >> 4 * digit & 15));
            if (k == 0)
                hprof_begin_node(w, node_id(i), name, 400 + 8 * key_count);
            else
                hprof_add_named(w, name, hprof_int8(1));
        }
        hprof_end(w);
    }
}

static void assert_sum_holds_shapes(void **state, size_t shape_count, size_t key_count,
                                    size_t length) {
    const arena_terms terms = {.has_declared_sizes = true,
                               .shape_count = shape_count,
                               .key_count = shape_count * key_count,
                               .shape_name_bytes = shape_count * (1 + key_count) * length};
    for (size_t index = 0; index < LATE_METADATA_OUTPUT_COUNT; index++) {
        hprof_writer *w = open_for_late_metadata(state, index, terms);
        while (hprof_start_pass(w))
            write_shapes(w, shape_count, key_count, length);
        assert_dump_is_valid(w);
    }
}

static void sum_holds_shapes_without_degrading_a_node(void **state) {
    for (size_t count = 1; count < 1000; count = 2 * count + 1) {
        for (size_t length = 3; length <= 255; length += 252) {
            assert_sum_holds_shapes(state, count, 0, length);
            assert_sum_holds_shapes(state, count, 1, length);
            assert_sum_holds_shapes(state, 1, count, length);
        }
    }
}

static void sum_holds_one_shape_with_any_sizes_and_lengths(void **state) {
    const arena_terms terms = {.has_declared_sizes = true, .shape_count = 1, .shape_name_bytes = 4};
    for (size_t index = 0; index < LATE_METADATA_OUTPUT_COUNT; index++) {
        hprof_writer *w = open_for_late_metadata(state, index, terms);
        while (hprof_start_pass(w)) {
            rng r = {1};
            for (size_t i = 0; i < 3000; i++) {
                const size_t size = random_below(&r, (size_t)2 << i % 30);
                hprof_begin_node(w, HPROF_NEW, "list", size);
                hprof_add_elements(w, nullptr, i == 0 ? MIB : i % 20);
                hprof_end(w);
                hprof_text(w, HPROF_NEW, HPROF_UTF8, "text", 4, size);
                hprof_block(w, HPROF_NEW, 0, size, nullptr, 0);
            }
        }
        assert_dump_is_valid(w);
    }
}

/* ---- Following ----------------------------------------------------------------------------- */

typedef struct {
    size_t count;
    hprof_id stride;
    size_t tag_count; /* Of the different values in the low four bits. */
    bool is_chain;    /* Or else one array refers to all, so that all are queued at once. */
} id_layout;

static hprof_id get_id(id_layout layout, size_t index) {
    return 0x100000 + layout.stride * index + index % layout.tag_count;
}

/* The smaller of the header's two terms. */
static size_t get_id_set_bytes(id_layout layout) {
    const size_t region_count =
        layout.stride >= 8 * KIB ? layout.count : layout.count * layout.stride / (8 * KIB) + 1;
    const size_t by_object = 128 * layout.count, by_region = 400 * region_count * layout.tag_count;
    return by_object < by_region ? by_object : by_region;
}

static void follow_ids(hprof_writer *w, id_layout layout) {
    const size_t queued_count = layout.is_chain ? 1 : layout.count;
    hprof_root(w, 0x1000);
    hprof_begin_ref_array(w, 0x1000, 0, HPROF_REF, queued_count);
    for (size_t i = 0; i < queued_count; i++)
        hprof_add(w, hprof_ref(get_id(layout, i * 7919 % layout.count)));
    hprof_end(w);
    size_t count = 0;
    for (hprof_id id; (id = hprof_next(w)) != 0;) {
        const bool has_next = ++count < layout.count && layout.is_chain;
        hprof_instance(w, id, NODE_CLASS, &(node){has_next ? get_id(layout, count) : 0, 0});
    }
    assert_true(count == layout.count || !hprof_ok(w));
}

static void sum_holds_follow_for_any_density_of_ids(void **state) {
    const hprof_id strides[] = {16, 48, 512, 8 * KIB, 40'000};
    const size_t tag_counts[] = {1, 3, 16};
    for (size_t count = 1; count < 70'000; count = 3 * count + 1) {
        for (size_t i = 0; i < 2 * COUNT_OF(strides) * COUNT_OF(tag_counts); i++) {
            const id_layout layout = {count, strides[i / 6], tag_counts[i / 2 % 3], i % 2};
            const arena_terms terms = {1, 2, .name_bytes = strlen("vm.Nodenextweight"),
                                       .id_set_bytes = get_id_set_bytes(layout)};
            hprof_options options = options_for(state);
            options.follow = true;
            hprof_writer *w = open_in_arena(OUTPUT_TO_CALLBACK, options, sum_terms(terms));
            hprof_begin_heap(with_node_class(w));
            follow_ids(w, layout);
            output_fixture_collect(&output, close_ok(w));
            output_fixture_free(&output);

            w = with_node_class(open_for_late_metadata(state, 0, terms));
            while (hprof_start_pass(w))
                follow_ids(w, layout);
            output_fixture_collect(&output, close_ok(w));
            output_fixture_free(&output);
        }
    }
}

/* ---- Workers ------------------------------------------------------------------------------- */

constexpr size_t MAX_WORKER_COUNT = 200;

/* All the workers are open at once, and each fills its buffer and converts a long text. */
static void assert_workers_fit(void **state, size_t worker_count, size_t arena_size) {
    static char text[70'000];
    fill_with_non_ascii_text(text, sizeof text);
    hprof_writer *w = open_in_arena(OUTPUT_TO_CALLBACK, options_for(state), arena_size);
    hprof_begin_heap(w);
    hprof_writer *workers[MAX_WORKER_COUNT];
    for (size_t i = 0; i < worker_count; i++)
        workers[i] = hprof_worker(w);
    for (size_t i = 0; i < worker_count; i++) {
        hprof_string(workers[i], node_id(i), text, strlen(text));
        hprof_text(workers[i], HPROF_NEW, HPROF_LATIN1, text, 1000 * (i % 70), 0);
        hprof_array(workers[i], HPROF_NEW, HPROF_INT32, text, sizeof text / 4);
        hprof_object(workers[i], HPROF_NEW, "java/lang/Object", nullptr, 0);
    }
    for (size_t i = 0; i < worker_count; i++)
        close_ok(workers[i]);
    dump *d = close_and_read_output(w);
    for (size_t i = 0; i < worker_count; i++)
        assert_text(d, node_id(i), text);
    dump_free(d);
}

static void sum_holds_workers(void **state) {
    for (size_t count = 1; count <= MAX_WORKER_COUNT; count = 2 * count + 1)
        assert_workers_fit(state, count, sum_terms((arena_terms){.worker_count = count}));
}

static void larger_arena_holds_the_same_workers(void **state) {
    for (size_t size = MIB; size <= 64 * MIB; size *= 2)
        assert_workers_fit(state, 15, size);
}

/* ---- peak_memory --------------------------------------------------------------------------- */

static void walk_few_nodes(hprof_writer *w) { sample_vm_walk(w, &(sample_vm){.row_count = 10}); }

static void walk_many_nodes(hprof_writer *w) {
    sample_vm_walk(w, &(sample_vm){.row_count = MANY_ROWS, .follows = true});
}

static void walk_many_shapes(hprof_writer *w) {
    write_shapes(w, 400, 8, 20);
    hprof_root(w, node_id(0));
}

static void walk_many_classes(hprof_writer *w) { declare_numbered_classes(w, 5000); }

static void walk_sparse_ids(hprof_writer *w) {
    follow_ids(with_node_class(w), (id_layout){100'000, 4096, 3, false});
}

static void walk_large_raw_record(hprof_writer *w) {
    hprof_root(w, 0x1000);
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    put_byte_array_body(w, 0x1000, 5 * MIB);
    hprof_end(w);
}

/* An arena_size of 0 uses the allocator. */
static hprof_result dump_in_arena(output_kind kind, hprof_options options,
                                  void (*walk)(hprof_writer *), size_t arena_size) {
    hprof_writer *w = open_in_arena(kind, options, arena_size);
    while (hprof_start_pass(w))
        walk(w);
    dump_free(output_fixture_close_and_read(&output, w));
    return output.result;
}

static void twice_peak_memory_holds_the_dump_and_six_times_degrades_no_node(void **state) {
    void (*const walkers[])(hprof_writer *) = {walk_few_nodes,   walk_many_nodes,
                                               walk_many_shapes, walk_many_classes,
                                               walk_sparse_ids,  walk_large_raw_record};
    hprof_options options = options_for(state);
    options.follow = true;
    for (size_t index = 0; index < LATE_METADATA_OUTPUT_COUNT; index++) {
        for (size_t i = 0; i < COUNT_OF(walkers); i++) {
            const output_kind kind = late_metadata_outputs[index];
            const size_t peak = dump_in_arena(kind, options, walkers[i], 0).peak_memory;
            const size_t peak_in_arena =
                dump_in_arena(kind, options, walkers[i], 6 * peak + 64 * KIB).peak_memory;
            assert_int_equal(output.result.degraded_node_count, 0);
            dump_in_arena(kind, options, walkers[i], 2 * peak + 64 * KIB);
            dump_in_arena(kind, options, walkers[i], 2 * peak_in_arena + 64 * KIB);
        }
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(base_size_holds_objects_far_larger_than_itself),
        in_each_layout(sum_holds_classes),
        in_each_layout(sum_holds_fields_and_statics_and_their_instances),
        in_each_layout(sum_holds_subclasses_of_a_class_with_scattered_fields),
        in_each_layout(sum_holds_threads_and_stacks),
        in_each_layout(sum_holds_long_names),
        in_each_layout(sum_holds_late_classes_and_names),
        in_each_layout(sum_holds_shapes_without_degrading_a_node),
        in_each_layout(sum_holds_one_shape_with_any_sizes_and_lengths),
        cmocka_unit_test(sum_holds_follow_for_any_density_of_ids),
        in_each_layout(sum_holds_workers),
        cmocka_unit_test(larger_arena_holds_the_same_workers),
        cmocka_unit_test(twice_peak_memory_holds_the_dump_and_six_times_degrades_no_node),
    };
    directory = scratch_create();
    const int failure_count = cmocka_run_group_tests(tests, nullptr, nullptr);
    scratch_remove(&directory);
    return failure_count;
}
