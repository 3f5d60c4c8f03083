/* The rules for declared sizes, on random heaps in random order and in every layout. See
 * support/model/rounds.h for the seeds. */
#include "support/model/rounds.h"
#include "support/node_calls.h"

static constexpr size_t MAX_SIZE = 100'000'000'000;
static constexpr size_t KEY_COUNT = 7;
static constexpr hprof_id TARGET =
    0x1000; /* A root that all references lead to, so none retains it. */

/* ---- Random heaps -------------------------------------------------------------------------- */

typedef struct {
    const char *class_name;
    unsigned key_set; /* A bit for each key that the node has. */
    size_t element_count, size;
} sample_node;

typedef struct {
    hprof_options options;
    sample_node *nodes; /* The id of each is node_id(index). */
    size_t count;
} sample_heap;

static sample_heap create_heap(rng *r, size_t count) {
    const hprof_options layouts[] = {standard_8, standard_4, android_4};
    return (sample_heap){RANDOM_ITEM(r, layouts), allocate_array(count, sizeof(sample_node)),
                         count};
}

/* Each power of two up to max_size is about as likely. */
static size_t draw_size_of_any_magnitude(rng *r, size_t max_size) {
    size_t bit_count = 1;
    while (max_size >> bit_count)
        bit_count++;
    const size_t limit = max_size >> random_below(r, bit_count);
    return 1 + random_below(r, limit + 1);
}

static sample_node draw_node(rng *r, const char *class_name) {
    sample_node n = {.class_name = class_name};
    n.key_set = random_one_in(r, 4) ? 0 : random_below(r, 1 << KEY_COUNT);
    n.element_count = random_one_in(r, 2) ? 0 : random_below(r, random_one_in(r, 4) ? 60 : 11);
    return n;
}

static size_t list_keys(const sample_node *n, hprof_named_value keys[KEY_COUNT]) {
    const hprof_named_value all[KEY_COUNT] = {
        {"owner", hprof_ref(TARGET)}, {"id", hprof_int64(-1)},  {"flag", hprof_bool(true)},
        {"next", hprof_ref(0)},       {"age", hprof_int16(41)}, {"weight", hprof_float32(2.5F)},
        {"tags", hprof_ref(TARGET)}};
    size_t count = 0;
    for (size_t i = 0; i < KEY_COUNT; i++)
        if (n->key_set >> i & 1)
            keys[count++] = all[i];
    return count;
}

static void write_sample_node(hprof_writer *w, hprof_id id, const sample_node *n) {
    hprof_named_value keys[KEY_COUNT];
    const size_t key_count = list_keys(n, keys);
    hprof_begin_node(w, id, n->class_name, n->size);
    for (size_t i = 0; i < key_count; i++)
        hprof_add_named(w, keys[i].name, keys[i].value);
    for (size_t i = 0; i < n->element_count; i++)
        hprof_add(w, hprof_ref(TARGET));
    hprof_end(w);
}

static hprof_writer *open_with_target(const hprof_options *options) {
    hprof_writer *w = hprof_open_memory(options);
    hprof_root(w, write_leaf(w, TARGET));
    return w;
}

/* Writes the nodes from `first` up to `end`, shuffled. */
static void write_in_random_order(rng *r, hprof_writer *w, const sample_heap *heap, size_t first,
                                  size_t end) {
    size_t *order = allocate_array(end - first, sizeof *order);
    for (size_t i = 0; i < end - first; i++) {
        const size_t swapped = random_below(r, i + 1);
        order[i] = order[swapped];
        order[swapped] = first + i;
    }
    for (size_t i = 0; i < end - first; i++)
        write_sample_node(w, node_id(order[i]), &heap->nodes[order[i]]);
    free(order);
}

static dump *dump_heap(rng *r, const sample_heap *heap) {
    hprof_writer *w = open_with_target(&heap->options);
    write_in_random_order(r, w, heap, 0, heap->count);
    return close_and_read(w);
}

/* Half of the nodes repeat an earlier one, so that some shapes and sizes become common. */
static sample_heap draw_mixed_heap(rng *r) {
    static const char *const names[] = {"Row", "Row", "cons", "app.Buffer"};
    const sample_heap heap = create_heap(r, 50 + random_below(r, 600));
    for (size_t i = 0; i < heap.count; i++) {
        sample_node *n = &heap.nodes[i];
        *n = draw_node(r, RANDOM_ITEM(r, names));
        if (!random_one_in(r, 6))
            n->size = draw_size_of_any_magnitude(r, random_one_in(r, 2) ? 300 : MAX_SIZE);
        if (random_one_in(r, 2))
            *n = heap.nodes[random_below(r, i < 8 ? i + 1 : 8)];
    }
    return heap;
}

/* ---- Sizes and contents -------------------------------------------------------------------- */

static uint64_t round_up_to_8(uint64_t size) { return (size + 7) / 8 * 8; }

static uint64_t get_expected_size(const sample_node *n, unsigned id_size) {
    hprof_named_value keys[KEY_COUNT];
    uint64_t keys_size = 2 * id_size;
    for (size_t i = list_keys(n, keys); i--;)
        keys_size += keys[i].value.type == HPROF_REF ? id_size : size_of_type(keys[i].value.type);
    const uint64_t array_size = round_up_to_8((3 + n->element_count) * id_size);
    if (n->size)
        return n->element_count > 8 && n->size < array_size ? array_size : n->size;
    if (!n->element_count)
        return round_up_to_8(keys_size);
    return n->key_set ? round_up_to_8(keys_size + id_size) + array_size : array_size;
}

static void check_retained_sizes(rng *r) {
    const sample_heap heap = draw_mixed_heap(r);
    dump *d = dump_heap(r, &heap);
    for (size_t i = 0; i < heap.count; i++) {
        const uint64_t expected = get_expected_size(&heap.nodes[i], d->id_size);
        const uint64_t size = view_node(d, node_id(i)).size;
        assert_in_range(size + 8, expected, expected + 16);
        for (dump_reader reader = IN_MAT; i % 32 == 0 && reader <= IN_VISUALVM; reader++)
            assert_int_equal(dump_retained_size(d, node_id(i), reader), size);
    }
    dump_free(d);
    free(heap.nodes);
}

static void node_retains_its_size_whatever_precedes_it([[maybe_unused]] void **state) {
    run_rounds(check_retained_sizes, 90);
}

/* Nodes, texts and blocks with sizes up to max_size. */
static uint64_t measure_file_size(rng r, hprof_options options, size_t count, size_t max_size) {
    hprof_writer *w = open_with_target(&options);
    for (size_t i = 0; i < count; i++) {
        sample_node n = draw_node(&r, "Buffer");
        n.size = 1 + random_below(&r, max_size);
        switch (random_below(&r, 3)) {
        case 0: write_sample_node(w, node_id(i), &n); break;
        case 1: hprof_text(w, node_id(i), HPROF_UTF8, "text", 4, n.size); break;
        default: hprof_block(w, node_id(i), 0, n.size, &TARGET, 1);
        }
    }
    dump *d = close_and_read(w);
    const uint64_t size = d->size;
    dump_free(d);
    return size;
}

static void check_file_growth(rng *r) {
    const sample_heap heap = create_heap(r, 1 + random_below(r, 100));
    const uint64_t small = measure_file_size(*r, heap.options, heap.count, 1);
    const uint64_t large = measure_file_size(*r, heap.options, heap.count, MAX_SIZE);
    assert_in_range(large, small, small + heap.count * 6 * KIB);
    free(heap.nodes);
}

static void size_of_100_gb_takes_a_few_kb([[maybe_unused]] void **state) {
    run_rounds(check_file_growth, 90);
}

/* The views reject any other field or element, and the counts leave no object unseen. */
static void check_contents(rng *r) {
    const sample_heap heap = draw_mixed_heap(r);
    dump *d = dump_heap(r, &heap);
    hprof_id elements[60];
    for (size_t i = 0; i < COUNT_OF(elements); i++)
        elements[i] = TARGET;
    size_t object_count = 1;
    for (size_t i = 0; i < heap.count; i++) {
        hprof_named_value keys[KEY_COUNT];
        assert_node_keys(d, node_id(i), keys, list_keys(&heap.nodes[i], keys));
        assert_node_elements(d, node_id(i), elements, heap.nodes[i].element_count);
        object_count += view_node(d, node_id(i)).object_count;
    }
    for (const dump_object *o = d->objects; o < d->objects + d->object_count; o++)
        object_count += o->tag == SUB_OBJECT_ARRAY && !o->count; /* A separator array. */
    assert_int_equal(d->object_count, object_count);
    dump_free(d);
    free(heap.nodes);
}

static void node_shows_only_the_keys_and_elements_that_were_added([[maybe_unused]] void **state) {
    run_rounds(check_contents, 60);
}

/* ---- Histograms and leak reports ----------------------------------------------------------- */

/* 3,000 nodes named Row, with many shapes and with sizes from one range. */
static sample_heap draw_varied_rows(rng *r) {
    const sample_heap heap = create_heap(r, 3000);
    const size_t max_size = 64 + draw_size_of_any_magnitude(r, 64 * MIB);
    const bool is_uniform = random_one_in(r, 2), has_one_shape = random_one_in(r, 3);
    for (size_t i = 0; i < heap.count; i++) {
        heap.nodes[i] = i && has_one_shape ? heap.nodes[0] : draw_node(r, "Row");
        heap.nodes[i].size =
            is_uniform ? 1 + random_below(r, max_size) : draw_size_of_any_magnitude(r, max_size);
    }
    return heap;
}

static int compare_descending(const void *a, const void *b) {
    const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x < y) - (x > y);
}

/* Sorts a total for each class of the dump, and returns the percentage in the first row_count. */
static uint64_t get_top_rows_percentage(const dump *d, uint64_t *rows, size_t row_count) {
    uint64_t top = 0, total = 0;
    qsort(rows, d->class_count, sizeof *rows, compare_descending);
    for (size_t i = 0; i < d->class_count; i++) {
        top += i < row_count ? rows[i] : 0;
        total += rows[i];
    }
    assert_true(total > 0);
    return total ? 100 * top / total : 0;
}

static void check_histogram(rng *r) {
    const sample_heap heap = draw_varied_rows(r);
    dump *d = dump_heap(r, &heap);
    uint64_t *rows = allocate_array(d->class_count, sizeof *rows);
    for (const dump_object *o = d->objects; o < d->objects + d->object_count; o++) {
        const dump_class *c = dump_class_of(d, o);
        const uint64_t size = dump_shallow_size(d, o, IN_MAT);
        if (o->id == TARGET || (o->tag == SUB_OBJECT_ARRAY && !o->count))
            continue;
        if (size > 1) /* The shared class for element fields declares one byte. */
            assert_memory_equal(c->source_name, "Row", 3);
        rows[c - d->classes] += size;
    }
    assert_in_range(get_top_rows_percentage(d, rows, 16), 80, 100);
    free(rows);
    dump_free(d);
    free(heap.nodes);
}

static void sixteen_rows_of_the_name_hold_80_percent_of_its_bytes([[maybe_unused]] void **state) {
    run_rounds(check_histogram, 90);
}

/* Objects that two roots share are top-level dominators. MAT adds up their retained sizes by class,
 * and reports a class that has a tenth of the heap. The rows may be only half of a heap. */
static void check_leak_report(rng *r) {
    const sample_heap heap = draw_varied_rows(r);
    if (random_one_in(r, 2)) /* Dozens of shapes and sizes that are all common. */
        for (size_t i = 40; i < heap.count; i++)
            heap.nodes[i] = heap.nodes[random_below(r, 1 + random_below(r, 40))];
    dump *d = dump_heap(r, &heap);
    uint64_t *rows = allocate_array(d->class_count, sizeof *rows);
    for (size_t i = 0; i < heap.count; i++) {
        const node_view view = view_node(d, node_id(i));
        assert_true(strcmp(view.class_name, "Row") == 0 || strcmp(view.class_name, "Row[]") == 0);
        rows[dump_class_of(d, object_with_id(d, node_id(i))) - d->classes] += view.size;
    }
    assert_in_range(get_top_rows_percentage(d, rows, 1), 20, 100);
    assert_int_equal(get_top_rows_percentage(d, rows, 12), 100);
    free(rows);
    dump_free(d);
    free(heap.nodes);
}

static void
ids_of_one_name_have_few_enough_classes_for_a_leak_report([[maybe_unused]] void **state) {
    run_rounds(check_leak_report, 60);
}

/* ---- Nodes that are one object ------------------------------------------------------------- */

static sample_node draw_short_row(rng *r) {
    sample_node n = draw_node(r, "Row");
    n.element_count %= 9;
    n.size = 16 + random_below(r, 400);
    return n;
}

/* The rare nodes come first, and some of them repeat. More are mixed in with the common ones. */
static void check_common_shapes(rng *r) {
    const size_t rare_count = 2 + random_below(r, 300), common_shape_count = 1 + random_below(r, 3);
    const sample_heap heap = create_heap(r, rare_count + 6000);
    const size_t first_common = heap.count - 5500;
    for (size_t i = 0; i < first_common; i++)
        heap.nodes[i] = i > 4 && i < rare_count && random_one_in(r, 3)
                            ? heap.nodes[random_below(r, 4)]
                            : draw_short_row(r);
    for (size_t i = 0; i < heap.count - first_common; i++)
        heap.nodes[first_common + i] = i < common_shape_count
                                           ? draw_short_row(r)
                                           : heap.nodes[first_common + i % common_shape_count];
    hprof_writer *w = open_with_target(&heap.options);
    write_in_random_order(r, w, &heap, 0, rare_count);
    write_in_random_order(r, w, &heap, rare_count, heap.count);
    dump *d = close_and_read(w);
    size_t single_count = 0;
    for (size_t i = first_common; i < heap.count; i++)
        single_count += view_node(d, node_id(i)).object_count == 1;
    assert_in_range(100 * single_count / (heap.count - first_common), 90, 100);
    dump_free(d);
    free(heap.nodes);
}

static void common_shapes_are_one_object_even_after_rare_ones([[maybe_unused]] void **state) {
    run_rounds(check_common_shapes, 45);
}

static void check_one_off_shapes(rng *r) {
    const sample_heap heap = draw_mixed_heap(r);
    const size_t module_count = 1 + random_below(r, 20), run_length = heap.count / module_count;
    hprof_writer *w = open_with_target(&heap.options);
    for (size_t i = 0; i < module_count; i++) {
        write_in_random_order(r, w, &heap, i * run_length, (i + 1) * run_length);
        hprof_begin_node(w, node_id(heap.count + i), "Row", 1 + random_below(r, 5000));
        for (size_t key_count = 8 + random_below(r, 50); key_count; key_count--) {
            char key[64];
            snprintf(key, sizeof key, "function_%zu_of_module_%zu", key_count, i);
            hprof_add_named(w, key, hprof_ref(TARGET));
        }
        hprof_end(w);
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < module_count; i++)
        assert_int_equal(view_node(d, node_id(heap.count + i)).object_count, 1);
    dump_free(d);
    free(heap.nodes);
}

static void modules_are_one_object_among_other_shapes([[maybe_unused]] void **state) {
    run_rounds(check_one_off_shapes, 30);
}

/* ---- Short strings ------------------------------------------------------------------------- */

/* The runtime allocates a header and the characters, rounded up to its alignment. The Android
 * format takes two bytes a character, so only shorter strings fit in their size there. */
static void check_string_total(rng *r) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789ABCD";
    const sample_heap heap = create_heap(r, 500 + random_below(r, 500));
    const size_t header_size = 24 + (random_one_in(r, 3) ? 0 : random_below(r, 140));
    const size_t alignment = random_one_in(r, 2) ? 8 : 16;
    const size_t max_length = 4 + random_below(r, heap.options.format == HPROF_ANDROID ? 20 : 36);
    uint64_t given = 0, in_mat = 0, in_visualvm = 0;
    hprof_writer *w = open_with_target(&heap.options);
    for (size_t i = 0; i < heap.count; i++) {
        const size_t length = random_below(r, max_length + 1);
        const size_t size = (header_size + length + alignment - 1) / alignment * alignment;
        hprof_text(w, node_id(i), HPROF_UTF8, letters, length, size);
        given += size;
    }
    dump *d = close_and_read(w);
    for (size_t i = 0; i < heap.count; i++) {
        const text_view view = view_text(d, node_id(i));
        in_mat += view.size;
        in_visualvm += view.size_in_visualvm;
    }
    assert_in_range(in_mat, given - given / 10, given + given / 10);
    assert_in_range(in_visualvm, given - given / 10, given + given / 10);
    dump_free(d);
    free(heap.nodes);
}

static void short_ascii_strings_total_within_10_percent([[maybe_unused]] void **state) {
    run_rounds(check_string_total, 240);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        property(node_retains_its_size_whatever_precedes_it),
        property(size_of_100_gb_takes_a_few_kb),
        property(node_shows_only_the_keys_and_elements_that_were_added),
        property(sixteen_rows_of_the_name_hold_80_percent_of_its_bytes),
        property(ids_of_one_name_have_few_enough_classes_for_a_leak_report),
        property(common_shapes_are_one_object_even_after_rare_ones),
        property(modules_are_one_object_among_other_shapes),
        property(short_ascii_strings_total_within_10_percent),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
