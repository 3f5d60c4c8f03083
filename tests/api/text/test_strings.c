/* hprof_string, and the UTF-8 that it decodes. */
#define _DEFAULT_SOURCE
#include "support/pages.h"
#include "support/samples.h"

#define BAD "\xEF\xBF\xBD"

/* The text is written twice: as a dump's first object, and again when the String class is known.
 * The text ends at a guard page, with no NUL. */
static void assert_shows_as(void **state, const char *given, const char *shown) {
    const size_t size = strlen(given);
    const pages memory = pages_map(size + 1);
    /* NOLINTNEXTLINE(bugprone-not-null-terminated-result) */
    const char *text = memcpy(memory.end - size, given, size);
    hprof_writer *w = open_memory(state);
    assert_int_equal(hprof_string(w, 0x1000, text, size), 0x1000);
    const hprof_id second = hprof_string(w, HPROF_NEW, text, size);
    dump *d = close_and_read(w);
    assert_text(d, 0x1000, shown);
    assert_text(d, second, shown);
    dump_free(d);
    pages_unmap(memory);
}

static void valid_text_shows_as_given(void **state) {
    const char *const texts[] = {
        "",
        "a",
        "Settings",
        "\x7F",
        "\xC2\x80",
        "\xDF\xBF", /* Two bytes. */
        "\xE0\xA0\x80",
        "\xED\x9F\xBF",
        "\xEE\x80\x80",
        "\xEF\xBF\xBF", /* Three. */
        "\xF0\x90\x80\x80",
        "\xF4\x8F\xBF\xBF", /* Four. */
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_shows_as(state, texts[i], texts[i]);
}

static void longest_start_of_a_sequence_counts_as_one_error(void **state) {
    const char *const cases[][2] = {
        {"\x80", BAD},
        {"\xC0\x80", BAD BAD}, /* Overlong. */
        {"\xC1\xBF", BAD BAD},
        {"\xE0\x9F\xBF", BAD BAD BAD},
        {"\xF0\x8F\xBF\xBF", BAD BAD BAD BAD},
        {"\xED\xA0\x80", BAD BAD BAD},         /* A surrogate. */
        {"\xF4\x90\x80\x80", BAD BAD BAD BAD}, /* Past U+10FFFF. */
        {"\xF5\x80", BAD BAD},
        {"\xC3", BAD}, /* Truncated. */
        {"\xE2\x82", BAD},
        {"\xF0\x9F\x98", BAD},
        {"\xF0\x9F\x98z", BAD "z"},
        {"\xE2\xC3\xA9", BAD "\xC3\xA9"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_shows_as(state, cases[i][0], cases[i][1]);
}

/* The Unicode Standard's table of well-formed sequences, by their first byte. */
static const struct {
    uint8_t last_lead, more, second_low, second_high;
} sequences[] = {{0xC1, 0, 0, 0},       {0xDF, 1, 0x80, 0xBF}, {0xE0, 2, 0xA0, 0xBF},
                 {0xEC, 2, 0x80, 0xBF}, {0xED, 2, 0x80, 0x9F}, {0xEF, 2, 0x80, 0xBF},
                 {0xF0, 3, 0x90, 0xBF}, {0xF3, 3, 0x80, 0xBF}, {0xF4, 3, 0x80, 0x8F},
                 {0xFF, 0, 0, 0}};

/* The text as readers should show it, for you to free. */
static char *decode_plainly(const char *text) {
    char *shown = allocate_array(3 * strlen(text) + 1, 1), *out = shown;
    for (const uint8_t *p = (const uint8_t *)text; *p;) {
        size_t row = 0, taken = 1;
        while (*p > sequences[row].last_lead)
            row++;
        const size_t size = 1 + (size_t)sequences[row].more;
        uint8_t low = sequences[row].second_low, high = sequences[row].second_high;
        for (; taken < size && p[taken] >= low && p[taken] <= high; low = 0x80, high = 0xBF)
            taken++;
        if (*p < 0x80 || (size > 1 && taken == size))
            out = (char *)memcpy(out, p, size) + size;
        else
            out = (char *)memcpy(out, BAD, sizeof BAD) + strlen(BAD);
        p += taken;
    }
    return shown;
}

/* Each lead byte and its two neighbours, with every second byte and each edge of the third. The
 * texts are too long for one run of the streamed path and short enough for the fast path. */
static void three_byte_sequences_match_a_plain_decoder(void **state) {
    static const uint8_t thirds[] = {0x01, 0x7F, 0x80, 0x95, 0xAA, 0xBF, 0xC0, 0xE1, 0xFF};
    for (unsigned lead = 0xDF; lead <= 0xF0; lead++) {
        char text[3 * 255 * sizeof thirds + 1] = "", *p = text;
        for (unsigned second = 1; second <= 255; second++) {
            for (size_t i = 0; i < sizeof thirds; i++) {
                *p++ = (char)lead;
                *p++ = (char)second;
                *p++ = (char)thirds[i];
            }
        }
        char *shown = decode_plainly(text);
        assert_shows_as(state, text, shown);
        free(shown);
    }
}

static void one_character_past_ascii_is_noticed_at_any_index(void **state) {
    constexpr size_t MAX_SIZE = 100;
    assert_shows_as(state, "", "");
    for (size_t size = 1; size <= MAX_SIZE; size++) {
        for (size_t at = 0; at < size; at++) {
            char given[MAX_SIZE + 1] = "", shown[2 * MAX_SIZE + sizeof BAD];
            memset(given, 'x', size);
            snprintf(shown, sizeof shown, "%.*s" BAD "%s", (int)at, given, given + at + 1);
            given[at] = '\x80';
            assert_shows_as(state, given, shown);
        }
    }
}

static void text_larger_than_the_buffer_is_whole(void **state) {
    static const char *const units[] = {"plain ascii", "a\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80z"};
    enum { UNIT = 11, REPEATS = 120000 };
    static char text[UNIT * REPEATS + 1];
    for (size_t u = 0; u < COUNT_OF(units); u++) {
        for (size_t i = 0; i < REPEATS; i++)
            memcpy(text + i * UNIT, units[u], UNIT);
        assert_shows_as(state, text, text);
    }
}

static void size_and_not_a_nul_ends_the_text(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_string(w, 0x1000, "a\0bcd", 3);
    hprof_string(w, 0x2000, NULL, 0);
    dump *d = close_and_read(w);
    const hprof_id array = field_of(d, 0x1000, "value");
    assert_int_equal(object_with_id(d, array)->count, 3);
    assert_int_equal(element_of(d, array, 2), 'b');
    assert_text(d, 0x2000, "");
    dump_free(d);
}

static void assert_held_as(const dump *d, hprof_id string, unsigned type, const char *bytes,
                           size_t size) {
    const dump_object *array = object_with_id(d, field_of(d, string, "value"));
    assert_int_equal(array->type, type);
    assert_int_equal(array->size, size);
    assert_memory_equal(array->data, bytes, size);
}

/* Shark and ahat go by the array's type, and VisualVM by the coder. */
static void standard_text_is_bytes_if_it_is_ascii_and_otherwise_chars(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id ascii = write_text(w, "hi"), other = write_text(w, "\xC3\xA9\xF0\x9F\x98\x80");
    dump *d = close_and_read(w);
    assert_held_as(d, ascii, TYPE_BYTE, "hi", 2);
    assert_int_equal(field_of(d, ascii, "coder"), 0);
    assert_held_as(d, other, TYPE_CHAR, "\0\xE9\xD8\x3D\xDE\0", 6);
    assert_int_equal(field_of(d, other, "coder"), hprof_int8(-1).bits);
    dump_free(d);
}

static void android_text_is_chars_with_a_count(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id ascii = write_text(w, "hi"), other = write_text(w, "\xC3\xA9\xF0\x9F\x98\x80");
    dump *d = close_and_read(w);
    assert_held_as(d, ascii, TYPE_CHAR, "\0h\0i", 4);
    assert_held_as(d, other, TYPE_CHAR, "\0\xE9\xD8\x3D\xDE\0", 6);
    assert_int_equal(field_of(d, other, "count"), 3);
    assert_int_equal(dump_field_named(d, object_with_id(d, other), "coder").type, 0);
    dump_free(d);
}

static void thread_name_that_is_not_ascii_is_chars(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_serial thread = THREAD(w, .name = "caf\xC3\xA9");
    dump *d = close_and_read(w);
    const hprof_id name = field_of(d, thread_with_serial(d, thread)->id, "name");
    assert_held_as(d, name, TYPE_CHAR, "\0c\0a\0f\0\xE9", 8);
    dump_free(d);
}

static void many_strings_cross_the_ends_of_buffers(void **state) {
    enum { COUNT = 40000 };
    hprof_field *texts = numbered_fields(COUNT);
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT; i++)
        hprof_string(w, node_id(i), texts[i].name, strlen(texts[i].name));
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT; i++)
        assert_text(d, node_id(i), texts[i].name);
    dump_free(d);
    free(texts);
}

static void write_may_fail_in_the_middle_of_a_text(void **state) {
    static char text[2 * MIB];
    const hprof_options options = options_for(state);
    capture out = {0};
    hprof_writer *w = hprof_open_callback(capture_write, &out, &options);
    hprof_begin_heap(w);
    out.fail_at = out.calls + 2;
    assert_int_equal(hprof_string(w, HPROF_NEW, memset(text, 0xFF, sizeof text), sizeof text), 0);
    assert_fails(w, HPROF_IO_ERROR, "write");
    free(out.data);
}

/* Android Studio's parser shows no text without it. With 4-byte ids it would add to the size. */
static void standard_string_counts_the_elements_of_its_array(void **state) {
    static char large[2 * MIB + 1];
    const char *const texts[] = {"", "hi", "\xC3\xA9\xF0\x9F\x98\x80", memset(large, 'x', 2 * MIB)};
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        hprof_string(w, node_id(i), texts[i], strlen(texts[i]));
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_int_equal(field_of(d, node_id(i), "count"),
                         object_with_id(d, field_of(d, node_id(i), "value"))->count);
    assert_int_equal(class_named(d, "java.lang.String")->instance_size, 32);
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(valid_text_shows_as_given),
        in_each_layout(longest_start_of_a_sequence_counts_as_one_error),
        in_each_layout(three_byte_sequences_match_a_plain_decoder),
        cmocka_unit_test(one_character_past_ascii_is_noticed_at_any_index),
        in_each_layout(text_larger_than_the_buffer_is_whole),
        in_each_layout(size_and_not_a_nul_ends_the_text),
        in_layout(standard_text_is_bytes_if_it_is_ascii_and_otherwise_chars, standard_8),
        in_layout(standard_text_is_bytes_if_it_is_ascii_and_otherwise_chars, standard_4),
        in_layout(android_text_is_chars_with_a_count, android_4),
        in_each_layout(thread_name_that_is_not_ascii_is_chars),
        in_each_layout(many_strings_cross_the_ends_of_buffers),
        cmocka_unit_test(write_may_fail_in_the_middle_of_a_text),
        cmocka_unit_test(standard_string_counts_the_elements_of_its_array),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
