/* hprof_text: its encodings, and the size that a string retains. UTF-8 is in test_strings.c. */
#define _DEFAULT_SOURCE
#include "support/output_fixture.h"
#include "support/pages.h"
#include "support/parser/node_view.h"
#include "support/samples.h"

#define BAD "\xEF\xBF\xBD"
#define ELLIPSIS "\xE2\x80\xA6"

/* ---- Text in any encoding ------------------------------------------------------------------ */

static const size_t unit_sizes[] = {
    [HPROF_UTF8] = 1, [HPROF_LATIN1] = 1, [HPROF_UTF16] = 2, [HPROF_UTF32] = 4};

typedef struct {
    hprof_encoding encoding;
    uint8_t *units;
    size_t count;
    char *utf8;
    size_t utf8_size;
} sample;

static size_t put_utf8(uint8_t *out, uint32_t c) {
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    const unsigned more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    out[0] = (uint8_t)(leads[more] | c >> 6 * more);
    for (unsigned i = 1; i <= more; i++)
        out[i] = (uint8_t)(0x80 | (c >> 6 * (more - i) & 0x3F));
    return more + 1;
}

static void append(sample *s, uint32_t c) {
    uint8_t *out = s->units + s->count * unit_sizes[s->encoding];
    s->utf8_size += put_utf8((uint8_t *)s->utf8 + s->utf8_size, c);
    if (s->encoding == HPROF_UTF8) {
        s->count += put_utf8(out, c);
    } else if (s->encoding == HPROF_UTF16 && c >= 0x10000) {
        const uint16_t pair[] = {(uint16_t)(0xD7C0 + (c >> 10)), (uint16_t)(0xDC00 + (c & 0x3FF))};
        memcpy(out, pair, sizeof pair);
        s->count += 2;
    } else {
        const uint8_t narrow = (uint8_t)c;
        const uint16_t middle = (uint16_t)c;
        const void *const of_size[] = {[1] = &narrow, [2] = &middle, [4] = &c};
        memcpy(out, of_size[unit_sizes[s->encoding]], unit_sizes[s->encoding]);
        s->count++;
    }
}

static sample make_empty_sample(hprof_encoding encoding, size_t characters) {
    return (sample){encoding, allocate_array(characters, 4), 0, allocate_array(characters + 1, 4),
                    0};
}

typedef enum { ASCII, WESTERN, JAPANESE, EMOJI, MIXED, SCRIPTS } script;

static script get_script_count(hprof_encoding encoding) {
    return encoding == HPROF_LATIN1 ? JAPANESE : SCRIPTS;
}

/* WESTERN is ASCII with an accent now and then, and always at the start. */
static sample make_sample(hprof_encoding encoding, script kind, size_t characters) {
    static const uint32_t firsts[] = {'A', 0xC0, 0x3041, 0x1F600};
    sample s = make_empty_sample(encoding, characters);
    rng r = {characters};
    for (size_t i = 0; i < characters; i++) {
        const script own = kind == MIXED              ? (script)random_below(&r, MIXED)
                           : kind == WESTERN && i % 9 ? ASCII
                                                      : kind;
        append(&s, firsts[own] + (uint32_t)random_below(&r, 26));
    }
    return s;
}

static void free_sample(sample s) {
    free(s.units);
    free(s.utf8);
}

static hprof_id write_sample(hprof_writer *w, sample s, size_t size) {
    return hprof_text(w, HPROF_NEW, s.encoding, s.units, s.count, size);
}

/* ---- Encodings ----------------------------------------------------------------------------- */

/* The text lies against each guard page in turn, and at an odd address. */
static void assert_each_length_shows(void **state, hprof_encoding e, script kind) {
    enum { LONGEST = 70, ADDRESS_COUNT = 3 };
    const pages memory = pages_map(4 * LONGEST + 1);
    hprof_id ids[LONGEST + 1][ADDRESS_COUNT];
    sample samples[LONGEST + 1];
    hprof_writer *w = open_memory(state);
    for (size_t n = 0; n <= LONGEST; n++) {
        const sample s = samples[n] = make_sample(e, kind, n);
        const size_t bytes = s.count * unit_sizes[e];
        uint8_t *const addresses[ADDRESS_COUNT] = {memory.end - bytes, memory.start,
                                                   memory.start + 1};
        for (size_t p = 0; p < ADDRESS_COUNT; p++)
            ids[n][p] =
                hprof_text(w, HPROF_NEW, e, memcpy(addresses[p], s.units, bytes), s.count, 0);
    }
    dump *d = close_and_read(w);
    for (size_t n = 0; n <= LONGEST; n++) {
        for (size_t p = 0; p < ADDRESS_COUNT; p++)
            assert_text(d, ids[n][p], samples[n].utf8);
        free_sample(samples[n]);
    }
    dump_free(d);
    pages_unmap(memory);
}

static void text_of_each_encoding_script_and_length_shows_as_given(void **state) {
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++)
        for (script kind = ASCII; kind < get_script_count(e); kind++)
            assert_each_length_shows(state, e, kind);
}

static void every_character_shows_as_itself(void **state) {
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++) {
        const uint32_t last = e == HPROF_LATIN1 ? 0xFF : 0x10FFFF;
        sample s = make_empty_sample(e, last);
        for (uint32_t c = 1; c <= last; c++)
            if (c < 0xD800 || c > 0xDFFF)
                append(&s, c);
        hprof_writer *w = open_memory(state);
        const hprof_id id = write_sample(w, s, 0);
        dump *d = close_and_read(w);
        assert_text(d, id, s.utf8);
        dump_free(d);
        free_sample(s);
    }
}

static void one_character_past_ascii_is_noticed_in_each_encoding_at_any_index(void **state) {
    enum { LONGEST = 100 };
    static const uint32_t non_ascii[] = {0x80, 0x100, 0x4100, 0x10041};
    static sample samples[LONGEST * LONGEST];
    static hprof_id ids[LONGEST * LONGEST];
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++) {
        hprof_writer *w = open_memory(state);
        size_t count = 0;
        for (size_t n = 1; n <= LONGEST; n++) {
            for (size_t at = 0; at < n; at++, count++) {
                const uint32_t character = non_ascii[e == HPROF_LATIN1 ? 0 : (n + at) % 4];
                samples[count] = make_empty_sample(e, n);
                for (size_t i = 0; i < n; i++)
                    append(&samples[count], i == at ? character : 'x');
                ids[count] = write_sample(w, samples[count], 0);
            }
        }
        dump *d = close_and_read(w);
        for (size_t i = 0; i < count; i++) {
            assert_text(d, ids[i], samples[i].utf8);
            free_sample(samples[i]);
        }
        dump_free(d);
    }
}

static void ascii_takes_a_byte_a_character_from_any_encoding(void **state) {
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++) {
        const sample ascii = make_sample(e, ASCII, 40), western = make_sample(e, WESTERN, 40);
        hprof_writer *w = open_memory(state);
        const hprof_id ids[] = {write_sample(w, ascii, 0), write_sample(w, western, 0)};
        dump *d = close_and_read(w);
        assert_int_equal(field_of(d, ids[0], "coder"), 0);
        assert_int_equal(view_text(d, ids[0]).array->size, 40);
        assert_int_equal(view_text(d, ids[1]).array->type, TYPE_CHAR);
        assert_int_equal(view_text(d, ids[1]).array->size, 80);
        dump_free(d);
        free_sample(ascii);
        free_sample(western);
    }
}

static void assert_same_array(const dump *d, hprof_id first, hprof_id second) {
    const dump_object *a = object_with_id(d, field_of(d, first, "value"));
    const dump_object *b = object_with_id(d, field_of(d, second, "value"));
    assert_int_equal(a->size, b->size);
    assert_memory_equal(a->data, b->data, a->size);
}

/* The arrays are compared, because the test reader itself shows a lone surrogate as U+FFFD. Each
 * case is tried after every number of valid units up to two vectors. */
static void invalid_units_are_written_as_the_replacement_character(void **state) {
    static const struct {
        hprof_encoding encoding;
        uint32_t units[3];
        size_t count;
        const char *shown;
    } cases[] = {
        {HPROF_UTF16, {0xD800}, 1, BAD},
        {HPROF_UTF16, {0xDFFF}, 1, BAD},
        {HPROF_UTF16, {0xD83D, 'a'}, 2, BAD "a"},
        {HPROF_UTF16, {0xDE00, 0xD83D}, 2, BAD BAD},
        {HPROF_UTF16, {0xD83D, 0xD83D, 0xDE00}, 3, BAD "\xF0\x9F\x98\x80"},
        {HPROF_UTF32, {0xD800}, 1, BAD},
        {HPROF_UTF32, {0xD83D, 0xDE00}, 2, BAD BAD},
        {HPROF_UTF32, {0x110000, 'a'}, 2, BAD "a"},
        {HPROF_UTF32, {0x80000041, 0xFFFFFFFF}, 2, BAD BAD},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hprof_writer *w = open_memory(state);
        hprof_id ids[34][2];
        for (size_t lead = 0; lead < COUNT_OF(ids); lead++) {
            uint16_t narrow[40];
            uint32_t wide[40];
            char shown[64] = "";
            for (size_t k = 0; k < lead + cases[i].count; k++)
                narrow[k] = (uint16_t)(wide[k] = k < lead ? 'x' : cases[i].units[k - lead]);
            memset(shown, 'x', lead);
            snprintf(shown + lead, sizeof shown - lead, "%s", cases[i].shown);
            const void *units = cases[i].encoding == HPROF_UTF16 ? (void *)narrow : (void *)wide;
            ids[lead][0] =
                hprof_text(w, HPROF_NEW, cases[i].encoding, units, lead + cases[i].count, 0);
            ids[lead][1] = write_text(w, shown);
        }
        dump *d = close_and_read(w);
        for (size_t lead = 0; lead < COUNT_OF(ids); lead++)
            assert_same_array(d, ids[lead][0], ids[lead][1]);
        dump_free(d);
    }
}

static void string_gives_the_same_bytes_as_utf8_text_of_size_0(void **state) {
    hprof_writer *strings = open_memory(state), *texts = open_memory(state);
    for (size_t n = 0; n < 400; n++) {
        const sample s = make_sample(HPROF_UTF8, (script)(n % SCRIPTS), n);
        assert_int_equal(hprof_string(strings, HPROF_NEW, s.utf8, s.utf8_size),
                         write_sample(texts, s, 0));
        free_sample(s);
    }
    const hprof_result a = close_ok(strings), b = close_ok(texts);
    assert_int_equal(a.size, b.size);
    assert_true(memcmp(a.data, b.data, a.size) == 0);
    free(a.data);
    free(b.data);
}

static void empty_text_needs_no_units(void **state) {
    hprof_writer *w = open_memory(state);
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++)
        assert_int_equal(hprof_text(w, node_id(e), e, NULL, 0, 200 * e), node_id(e));
    dump *d = close_and_read(w);
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++)
        assert_text(d, view_text(d, node_id(e)).string, "");
    dump_free(d);
}

/* ---- Sizes --------------------------------------------------------------------------------- */

static size_t count_characters(const char *utf8, size_t size) {
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += (utf8[i] & 0xC0) != 0x80;
    return count;
}

/* Expects the whole text, or at least 64 characters of it and an ellipsis. Returns how many
 * characters of the text are shown. */
static size_t check_shown_text(const dump *d, hprof_id string, sample s) {
    size_t size = 0;
    char *shown = dump_text(d, string, &size);
    assert_non_null(shown);
    if (strcmp(shown, s.utf8) != 0) {
        assert_in_range(size, 3, s.utf8_size + 2);
        size -= 3;
        assert_true(strcmp(shown + size, ELLIPSIS) == 0 || strcmp(shown + size, "...") == 0);
        assert_true(memcmp(shown, s.utf8, size) == 0);
        assert_true(count_characters(shown, size) >= 64);
    }
    const size_t count = count_characters(shown, size);
    free(shown);
    return count;
}

/* `whole` is what the text takes with a size of 0. */
static void assert_size_holds(const dump *d, hprof_id id, sample s, size_t size, uint64_t whole) {
    const text_view view = view_text(d, id);
    const size_t shown = check_shown_text(d, view.string, s);
    if (whole <= size)
        assert_text(d, view.string, s.utf8);
    if (whole >= size)
        assert_int_equal(view.string, id);
    /* A text that is hardly longer than 64 characters and an ellipsis cannot be made smaller. */
    const bool is_at_minimum = shown <= 64 + 3;
    if (view.size_in_visualvm + 64 < size || (view.size > size + 64 && !is_at_minimum) ||
        view.size > (whole > size + 64 ? whole : size + 64))
        fail_msg("%zu units in encoding %d with size %zu show as %d bytes", s.count, s.encoding,
                 size, (int)view.size);
}

static void assert_each_size_holds(void **state, sample s) {
    enum { SIZES = 200, STEP = 7 };
    hprof_id ids[SIZES];
    hprof_writer *w = open_memory(state);
    const hprof_id whole = write_sample(w, s, 0);
    for (size_t i = 0; i < SIZES; i++)
        ids[i] = write_sample(w, s, 1 + STEP * i);
    dump *d = close_and_read(w);
    assert_text(d, whole, s.utf8);
    for (size_t i = 0; i < SIZES; i++)
        assert_size_holds(d, ids[i], s, 1 + STEP * i, view_text(d, whole).size);
    dump_free(d);
}

static void size_holds_to_64_bytes_by_truncation_or_a_size_chain(void **state) {
    const size_t lengths[] = {0, 1, 63, 64, 65, 66, 68, 100, 250, 2000};
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++) {
        for (script kind = ASCII; kind < get_script_count(e); kind++) {
            for (size_t i = 0; i < COUNT_OF(lengths); i++) {
                const sample s = make_sample(e, kind, lengths[i]);
                assert_each_size_holds(state, s);
                free_sample(s);
            }
        }
    }
}

/* The only accent lies in the part that is truncated, or just before it. */
static void size_holds_wherever_the_text_stops_being_ascii(void **state) {
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++) {
        for (size_t at = 60; at < 1000; at += at / 2) {
            sample s = make_empty_sample(e, 1000);
            for (size_t i = 0; i < 1000; i++)
                append(&s, i == at ? 0xE9 : 'x');
            assert_each_size_holds(state, s);
            free_sample(s);
        }
    }
}

static void smallest_text_takes_three_ids(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id id = hprof_text(w, HPROF_NEW, HPROF_LATIN1, "", 0, 1);
    dump *d = close_and_read(w);
    assert_int_equal(view_text(d, id).size, d->id_size == 8 ? 24 : 16);
    dump_free(d);
}

static void size_of_100_gb_takes_a_few_kb(void **state) {
    constexpr size_t SIZE = 100'000'000'000;
    hprof_writer *w = open_memory(state);
    const hprof_id id = hprof_text(w, HPROF_NEW, HPROF_UTF8, "head of a buffer", 16, SIZE);
    dump *d = close_and_read(w);
    assert_string_equal(dump_class_of(d, object_with_id(d, id))->source_name,
                        "java.lang.String (sized)");
    assert_text(d, view_text(d, id).string, "head of a buffer");
    for (dump_reader reader = IN_MAT; reader <= IN_VISUALVM; reader++)
        assert_in_range(dump_retained_size(d, id, reader), SIZE - 64, SIZE + 64);
    assert_in_range(d->size, 0, 12 * KIB);
    dump_free(d);
}

enum { LONG_TEXT = 600000 };

/* Each string has the size that a runtime with that encoding would give it. */
static void assert_long_texts_hold(output_fixture *o, hprof_options options,
                                   const sample *samples) {
    hprof_id ids[COUNT_OF(unit_sizes)][2] = {};
    hprof_writer *w = output_fixture_open(o, options);
    while (hprof_start_pass(w)) {
        for (size_t e = 0; e < COUNT_OF(ids); e++) {
            ids[e][0] = write_sample(w, samples[e], 0);
            ids[e][1] = write_sample(w, samples[e], 40 + samples[e].count * unit_sizes[e]);
        }
    }
    output_fixture_collect(o, close_ok(w));
    dump *d = read_strictly(o->bytes, o->size, 0);
    for (size_t e = 0; e < COUNT_OF(ids); e++) {
        assert_text(d, ids[e][0], samples[e].utf8);
        assert_size_holds(d, ids[e][1], samples[e], 40 + samples[e].count * unit_sizes[e],
                          view_text(d, ids[e][0]).size);
    }
    dump_free(d);
    output_fixture_free(o);
}

static void long_text_keeps_its_size_in_each_output_and_in_a_small_arena(void **state) {
    const scratch directory = scratch_create();
    hprof_options options = options_for(state);
    sample samples[COUNT_OF(unit_sizes)];
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++)
        samples[e] = make_sample(e, e < HPROF_UTF16 ? WESTERN : MIXED, LONG_TEXT);
    for (output_kind kind = 0; kind < OUTPUT_KIND_COUNT; kind++)
        assert_long_texts_hold(&(output_fixture){.kind = kind, .directory = &directory}, options,
                               samples);
    assert_long_texts_hold(&(output_fixture){.kind = OUTPUT_TO_CALLBACK, .arena_size = 112 * KIB},
                           options, samples);
    for (size_t e = 0; e < COUNT_OF(samples); e++)
        free_sample(samples[e]);
    scratch_remove(&directory);
}

static void size_holds_after_begin_heap_and_on_a_worker(void **state) {
    const size_t sizes[] = {4000, 100'000'000'000};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const size_t size = sizes[i / 2];
        host h = {};
        const hprof_options options = host_options(&h, options_for(state));
        hprof_writer *w = hprof_open_memory(&options);
        if (i % 2)
            hprof_text(w, HPROF_NEW, HPROF_LATIN1, "early", 5, 4000);
        hprof_begin_heap(w);
        hprof_writer *worker = hprof_worker(w);
        hprof_text(w, 0x1000, HPROF_LATIN1, "late", 4, size);
        hprof_text(worker, 0x2000, HPROF_LATIN1, "late", 4, size);
        close_ok(worker);
        dump *d = close_and_read(w);
        for (hprof_id id = 0x1000; id <= 0x2000; id += 0x1000) {
            assert_text(d, view_text(d, id).string, "late");
            assert_in_range(view_text(d, id).size, size - 64, size + 64);
        }
        assert_in_range(d->size, 0, 24 * KIB);
        dump_free(d);
    }
}

/* The size of a String follows the majority, and must not push the others out of their range. */
static void size_holds_for_texts_whose_header_differs_from_most(void **state) {
    enum { COUNT = 130, MAJORITY = 2000 };
    for (size_t usual_header = 8; usual_header <= 128; usual_header += 24) {
        hprof_writer *w = open_memory(state);
        const sample s = make_sample(HPROF_UTF8, ASCII, 400);
        for (size_t i = 0; i < COUNT; i++)
            hprof_text(w, node_id(i), s.encoding, s.units, s.count, 300 + 5 * i);
        for (size_t i = 0; i < MAJORITY; i++)
            hprof_text(w, HPROF_NEW, HPROF_UTF8, "usual", 5, usual_header + 8);
        const hprof_id whole = write_sample(w, s, 0);
        dump *d = close_and_read(w);
        for (size_t i = 0; i < COUNT; i++)
            assert_size_holds(d, node_id(i), s, 300 + 5 * i, view_text(d, whole).size);
        dump_free(d);
        free_sample(s);
    }
}

/* Shark, ahat and Android Studio go by the array's type, and VisualVM by the coder. */
static void text_with_a_size_is_chars_unless_it_is_ascii(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id id = hprof_text(w, HPROF_NEW, HPROF_LATIN1, "caf\xE9", 4, 64);
    dump *d = close_and_read(w);
    const hprof_id string = view_text(d, id).string;
    const dump_object *array = object_with_id(d, field_of(d, string, "value"));
    assert_int_equal(array->type, TYPE_CHAR);
    assert_int_equal(array->count, 4);
    assert_int_equal(field_of(d, string, "coder"), hprof_int8(-1).bits);
    assert_text(d, string, "caf\xC3\xA9");
    dump_free(d);
}

static void own_string_class_with_more_fields_keeps_the_size(void **state) {
    hprof_field *fields = numbered_fields(20);
    fields[7] = (hprof_field)FIELD("value", HPROF_REF);
    const sample s = make_sample(HPROF_LATIN1, WESTERN, 1000);
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "java.lang.String", .fields = fields, .field_count = 20);
    const hprof_id truncated = write_sample(w, s, 1000), larger = write_sample(w, s, 5000);
    dump *d = close_and_read(w);
    assert_in_range(view_text(d, truncated).size, 1000 - 64, 1000 + 64);
    assert_in_range(view_text(d, larger).size, 5000 - 64, 5000 + 64);
    assert_text(d, view_text(d, larger).string, s.utf8);
    dump_free(d);
    free_sample(s);
    free(fields);
}

static void blank_text_holds_zeros_at_the_size_of_the_real_one(void **state) {
    hprof_options options = options_for(state);
    options.blank_arrays = true;
    hprof_writer *real = open_memory(state), *blank = hprof_open_memory(&options);
    hprof_id ids[100];
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        const hprof_encoding e = (hprof_encoding)(i % 4);
        const sample s = make_sample(e, (script)(i / 4 % get_script_count(e)), 300);
        ids[i] = write_sample(real, s, 30 * i);
        assert_int_equal(write_sample(blank, s, 30 * i), ids[i]);
        free_sample(s);
    }
    dump *shown = close_and_read(real), *d = close_and_read(blank);
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        const text_view view = view_text(d, ids[i]);
        assert_int_equal(view.size, view_text(shown, ids[i]).size);
        const dump_object *array = object_with_id(d, field_of(d, view.string, "value"));
        for (size_t k = 0; k < array->size; k++)
            assert_int_equal(array->data[k], 0);
    }
    dump_free(shown);
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(text_of_each_encoding_script_and_length_shows_as_given),
        in_each_layout(every_character_shows_as_itself),
        cmocka_unit_test(one_character_past_ascii_is_noticed_in_each_encoding_at_any_index),
        in_layout(ascii_takes_a_byte_a_character_from_any_encoding, standard_8),
        in_layout(ascii_takes_a_byte_a_character_from_any_encoding, standard_4),
        in_each_layout(invalid_units_are_written_as_the_replacement_character),
        in_each_layout(string_gives_the_same_bytes_as_utf8_text_of_size_0),
        in_each_layout(empty_text_needs_no_units),
        in_each_layout(size_holds_to_64_bytes_by_truncation_or_a_size_chain),
        in_each_layout(size_holds_wherever_the_text_stops_being_ascii),
        in_each_layout(smallest_text_takes_three_ids),
        in_each_layout(size_of_100_gb_takes_a_few_kb),
        in_each_layout(long_text_keeps_its_size_in_each_output_and_in_a_small_arena),
        in_each_layout(size_holds_after_begin_heap_and_on_a_worker),
        in_each_layout(size_holds_for_texts_whose_header_differs_from_most),
        in_layout(text_with_a_size_is_chars_unless_it_is_ascii, standard_8),
        in_layout(text_with_a_size_is_chars_unless_it_is_ascii, standard_4),
        in_each_layout(own_string_class_with_more_fields_keeps_the_size),
        in_each_layout(blank_text_holds_zeros_at_the_size_of_the_real_one),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
