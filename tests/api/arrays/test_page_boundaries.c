/* No call touches a page that holds none of its input. A masked vector load may fault on the lanes
 * that it masks out: AMD's manual permits that, and QEMU does it. So this program also runs under
 * `qemu-x86_64 -cpu max`. */
#define _DEFAULT_SOURCE
#include "support/pages.h"
#include "support/samples.h"

constexpr size_t MAX_LENGTH = 70;

/* Makes one call with `count` items at this address. */
typedef void input_fn(hprof_writer *w, unsigned variant, const void *items, size_t count);

static void write_array(hprof_writer *w, unsigned type, const void *items, size_t count) {
    if (is_reference_type(type))
        hprof_ref_array(w, HPROF_NEW, 0, type, items, count);
    else
        hprof_array(w, HPROF_NEW, type, items, count);
}

static void write_incremental_array(hprof_writer *w, unsigned type, const void *items,
                                    size_t count) {
    if (is_reference_type(type))
        hprof_begin_ref_array(w, HPROF_NEW, 0, type, count);
    else
        hprof_begin_array(w, HPROF_NEW, type, count);
    hprof_add_elements(w, items, count);
    hprof_end(w);
}

static void write_struct(hprof_writer *w, unsigned type, const void *items, size_t count) {
    hprof_field fields[MAX_LENGTH];
    for (size_t i = 0; i < count; i++)
        fields[i] = (hprof_field){"field", type, i * size_of_type(type), size_of_type(type)};
    const hprof_id class_id =
        DECLARE(w, .name = "vm.Struct", .fields = fields, .field_count = count);
    for (int repeat = 0; repeat < 2; repeat++) /* The second takes the fast path. */
        hprof_instance(w, HPROF_NEW, class_id, items);
}

static void write_block(hprof_writer *w, unsigned size, const void *items, size_t count) {
    hprof_block(w, HPROF_NEW, 0, size, items, count);
}

static void write_node_elements(hprof_writer *w, unsigned size, const void *items, size_t count) {
    hprof_begin_node(w, HPROF_NEW, "list", size);
    hprof_add_elements(w, items, count);
    hprof_end(w);
}

static void write_node_key(hprof_writer *w, unsigned size, const void *items, size_t count) {
    for (int repeat = 0; repeat < 2; repeat++) { /* The second finds its shape cached. */
        hprof_begin_node(w, HPROF_NEW, "Row", size);
        hprof_add_entry(w, items, count, hprof_int8(1));
        hprof_end(w);
    }
}

static void write_texts(hprof_writer *w, unsigned encoding, const void *items, size_t count) {
    hprof_text(w, HPROF_NEW, encoding, items, count, 0);
    hprof_text(w, HPROF_NEW, encoding, items, count, 100);
}

static void put_list(hprof_writer *w, unsigned item_size, const void *items, size_t count) {
    hprof_begin_record(w, HPROF_TAG_CPU_SAMPLES, 0);
    if (item_size == 1)
        hprof_put_u1_list(w, items, count);
    else if (item_size == 2)
        hprof_put_u2_list(w, items, count);
    else if (item_size == 4)
        hprof_put_u4_list(w, items, count);
    else {
        hprof_put_u8_list(w, items, count);
        hprof_put_id_list(w, items, count);
    }
    hprof_end(w);
}

/* The input ends where a guard page starts, or starts where one ends. Empty input is inside one. */
static void assert_input_stays_in_its_page(void **state, input_fn *write, unsigned variant,
                                           size_t item_size, uint8_t fill) {
    const pages memory = pages_map(1);
    memset(memory.start, fill, (size_t)(memory.end - memory.start));
    for (int follows = 0; follows <= 1; follows++) {
        hprof_options options = options_for(state);
        options.follow = follows;
        hprof_writer *w = hprof_open_callback(discard_write, nullptr, &options);
        with_list(w, 1, SPOOLED);
        write(w, variant, memory.end + 64, 0);
        write(w, variant, memory.start - 64, 0);
        for (size_t count = 0; count <= MAX_LENGTH; count++) {
            write(w, variant, memory.end - count * item_size, count);
            write(w, variant, memory.start, count);
        }
        close_ok(w);
    }
    pages_unmap(memory);
}

static void arrays_and_structs_of_every_type_stay_in_their_page(void **state) {
    input_fn *const writers[] = {write_array, write_incremental_array, write_struct};
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        for (size_t t = 0; t < TYPE_COUNT; t++)
            assert_input_stays_in_its_page(state, writers[i], all_types[t],
                                           size_of_type(all_types[t]), 0);
}

static void blocks_and_nodes_stay_in_their_page(void **state) {
    for (unsigned size = 0; size <= 1000; size += 1000) {
        assert_input_stays_in_its_page(state, write_block, size, sizeof(hprof_id), 0);
        assert_input_stays_in_its_page(state, write_node_elements, size, sizeof(hprof_id), 0);
        assert_input_stays_in_its_page(state, write_node_key, size, 1, 'k');
    }
}

/* The bytes make ASCII, other characters, and sequences that are invalid or truncated. */
static void text_of_every_encoding_stays_in_its_page(void **state) {
    const size_t unit_sizes[] = {
        [HPROF_UTF8] = 1, [HPROF_LATIN1] = 1, [HPROF_UTF16] = 2, [HPROF_UTF32] = 4};
    const uint8_t fills[] = {0, 'a', 0xD8, 0xF0};
    for (hprof_encoding encoding = HPROF_UTF8; encoding <= HPROF_UTF32; encoding++)
        for (size_t i = 0; i < COUNT_OF(fills); i++)
            assert_input_stays_in_its_page(state, write_texts, encoding, unit_sizes[encoding],
                                           fills[i]);
}

static void raw_lists_stay_in_their_page(void **state) {
    for (unsigned size = 1; size <= 8; size *= 2)
        assert_input_stays_in_its_page(state, put_list, size, size, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(arrays_and_structs_of_every_type_stay_in_their_page),
        in_each_layout(blocks_and_nodes_stay_in_their_page),
        in_each_layout(text_of_every_encoding_stays_in_its_page),
        in_each_layout(raw_lists_stay_in_their_page),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
