/* The modules utf and names: decoding text, and the formats of class names. */
#include "unit.h"

#define REPLACEMENT "\xEF\xBF\xBD"

/* ---- utf ----------------------------------------------------------------------------------- */

static text_reader read_utf8(const char *text) {
    return utf_create_reader(text, strlen(text), HPROF_UTF8);
}

static void ascii_test_sees_every_unit_of_every_encoding([[maybe_unused]] void **state) {
    for (hprof_encoding e = HPROF_UTF8; e <= HPROF_UTF32; e++) {
        const size_t unit_size = utf_get_unit_size(e);
        for (size_t count = 0; count <= 20; count++) {
            uint8_t units[4 * 21] = {};
            memset(units + count * unit_size, 0xFF, unit_size);
            const text_reader text = utf_create_reader(units, count, e);
            assert_true(utf_is_ascii(&text));
            for (size_t i = 0; i < count * unit_size; i++) {
                units[i] = 0x80;
                assert_false(utf_is_ascii(&text));
                units[i] = 0;
            }
        }
    }
}

static void invalid_sequence_takes_only_its_longest_valid_prefix([[maybe_unused]] void **state) {
    static const struct {
        const char *text;
        uint32_t character;
        size_t size;
    } cases[] = {{"\x7F", 0x7F, 1},
                 {"\xC2\x80", 0x80, 2},
                 {"\xE0\xA0\x80", 0x800, 3},
                 {"\xF4\x8F\xBF\xBF", 0x10FFFF, 4},
                 {"\xC1\xBF", 0xFFFD, 1},
                 {"\xE0\x9F\xBF", 0xFFFD, 1},
                 {"\xED\xA0\x80", 0xFFFD, 1},
                 {"\xF4\x90\x80\x80", 0xFFFD, 1},
                 {"\xF8\x90\x80\x80", 0xFFFD, 1},
                 {"\xE2\x82z", 0xFFFD, 2},
                 {"\xF0\x9F\x98", 0xFFFD, 3}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text_reader text = read_utf8(cases[i].text);
        assert_int_equal(utf_read_character(&text, HPROF_UTF8), cases[i].character);
        assert_ptr_equal(text.next, cases[i].text + cases[i].size);
    }
}

/* A step ends after the character that it falls in, so no character is split. */
static void decoding_in_steps_of_any_size_gives_the_same_units([[maybe_unused]] void **state) {
    static const char utf8[] = "abcdefghi\xC3\xA9\xE6\x97\xA5\xF0\x9F\x98\x80\xFFz";
    static const uint16_t utf16[] = {'a', 'b',  'c',    'd',    'e',    'f',    'g', 'h',
                                     'i', 0xE9, 0x65E5, 0xD83D, 0xDE00, 0xD800, 'z'};
    static const uint32_t utf32[] = {'a', 'b', 'c',  'd',    'e',     'f',      'g',
                                     'h', 'i', 0xE9, 0x65E5, 0x1F600, 0x110000, 'z'};
    const text_reader texts[] = {read_utf8(utf8),
                                 utf_create_reader(utf16, COUNT_OF(utf16), HPROF_UTF16),
                                 utf_create_reader(utf32, COUNT_OF(utf32), HPROF_UTF32)};
    for (size_t t = 0; t < COUNT_OF(texts); t++) {
        for (size_t step = 1; step <= 4 * COUNT_OF(utf32); step++) {
            uint8_t out[2 * (sizeof utf32 + 32)] = {};
            size_t count = 0;
            for (text_reader text = texts[t]; utf_get_remaining_size(&text);)
                count += utf_decode(out + 2 * count, &text, step, false);
            assert_int_equal(count, COUNT_OF(utf16));
            for (size_t i = 0; i < COUNT_OF(utf16); i++)
                assert_int_equal(dump_big_endian(out + 2 * i, 2),
                                 utf16[i] == 0xD800 ? 0xFFFD : utf16[i]);
        }
    }
}

static void prefix_has_both_minimums_and_whole_characters([[maybe_unused]] void **state) {
    const text_reader text = read_utf8("a\xF0\x9F\x98\x80\xC3\xA9z");
    assert_int_equal(utf_count_prefix_units(text, 0, 0), 0);
    assert_int_equal(utf_count_prefix_units(text, 2, 0), 3);
    assert_int_equal(utf_count_prefix_units(text, 1, 2), 3);
    assert_int_equal(utf_count_prefix_units(text, 1, 4), 4);
    assert_int_equal(utf_count_prefix_units(text, 99, 99), 5);
}

static void boundary_never_splits_a_character([[maybe_unused]] void **state) {
    const size_t expected[] = {4, 4, 4, 4, 8, 9};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_int_equal(utf_find_boundary("abcd\xF0\x9F\x98\x80yz", 4 + i), expected[i]);
    assert_int_equal(utf_find_boundary("\x80\x80\x80\x80\x80\x80\x80\x80", 6), 3);
}

static void
sanitizing_repairs_text_and_escapes_line_breaks_on_request([[maybe_unused]] void **state) {
    static const char *const cases[][3] = {
        {"a\tb\x7F", "a\tb\x7F", "a\tb\x7F"},
        {"a\r\nb", "a\r\nb", "a\\r\\nb"},
        {"\xC2\x85\xE2\x80\xA9", "\xC2\x85\xE2\x80\xA9", "\\n\\n"},
        {"\xED\xA0\xBD\xED\xB8\x80", "\xF0\x9F\x98\x80", "\xF0\x9F\x98\x80"},
        {"\xFF\xFE", REPLACEMENT REPLACEMENT, REPLACEMENT REPLACEMENT}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const char *given = cases[i / 2][0];
        uint8_t out[32];
        *utf_sanitize(out, given, strlen(given), i % 2 ? ESCAPE_LINE_BREAKS : KEEP_LINE_BREAKS) = 0;
        assert_string_equal((char *)out, cases[i / 2][1 + i % 2]);
    }
}

/* ---- names --------------------------------------------------------------------------------- */

typedef name_span name_formatter(buffer *scratch, allocator *alloc, const char *text);

static void assert_formats(name_formatter *format, const char *const cases[][2], size_t count) {
    unit_fixture u;
    unit_init(&u);
    buffer scratch = {};
    for (size_t i = 0; i < count; i++) {
        const name_span name = format(&scratch, &u.alloc, cases[i][0]);
        assert_string_equal(name.text, cases[i][1]);
        assert_int_equal(name.size, strlen(cases[i][1]));
    }
    buffer_free(&scratch, &u.alloc);
    unit_finish(&u, HPROF_OK);
}

static name_span format_without_fields(buffer *scratch, allocator *alloc, const char *text) {
    return names_format_dotted(scratch, alloc, text, false);
}

static name_span format_with_fields(buffer *scratch, allocator *alloc, const char *text) {
    return names_format_dotted(scratch, alloc, text, true);
}

static name_span format_for_jvm(buffer *scratch, allocator *alloc, const char *text) {
    return names_format_jvm(scratch, alloc, names_create_span(text));
}

static name_span join_with_suffix(buffer *scratch, allocator *alloc, const char *text) {
    return names_join(scratch, alloc, (name_span){text, 3}, " (fields)");
}

static void either_format_becomes_the_dotted_one([[maybe_unused]] void **state) {
    static const char *const cases[][2] = {{"a/b/C", "a.b.C"}, {"[[La/C;", "a.C[][]"},
                                           {"[I", "int[]"},    {"I", "I"},
                                           {"a.C[]", "a.C[]"}, {"List[int][]", "List(int)[]"},
                                           {"[x]y", "(x)y"},   {"Map[K]V", "Map[K]V"},
                                           {"", "(unnamed)"},  {"[]", "(unnamed)[]"}};
    assert_formats(format_without_fields, cases, COUNT_OF(cases));
}

static void class_with_fields_never_gets_an_arrays_name([[maybe_unused]] void **state) {
    static const char *const cases[][2] = {{"int[]", "int()"}, {"[I", "(I"}, {"a[][]", "a[]()"}};
    assert_formats(format_with_fields, cases, COUNT_OF(cases));
}

static void dotted_name_becomes_the_jvms([[maybe_unused]] void **state) {
    static const char *const cases[][2] = {{"a.b.C", "a/b/C"},        {"a.C[][]", "[[La/C;"},
                                           {"long[]", "[J"},          {"long", "long"},
                                           {"longer[]", "[Llonger;"}, {"lon[]", "[Llon;"},
                                           {"a.f (b.c)", "a/f (b.c)"}};
    assert_formats(format_for_jvm, cases, COUNT_OF(cases));
}

static void node_name_is_no_arrays_and_none_of_javas([[maybe_unused]] void **state) {
    static const char *const cases[][2] = {{"vm/Row", "vm.Row"},
                                           {"a[b][]", "a(b)()"},
                                           {"java/util/List", "java.util.List (node)"},
                                           {"<method>", "<method> (node)"},
                                           {"javascript.Map", "javascript.Map"},
                                           {"", "(unnamed)"}};
    assert_formats(names_format_node, cases, COUNT_OF(cases));
}

static void signature_gets_a_semicolon_after_its_last_l([[maybe_unused]] void **state) {
    static const char *const cases[][2] = {{"(I)V", "(I)V"},
                                           {"(La;)V", "(La;)V"},
                                           {"(State *L)", "(State *L);"},
                                           {"(La;)L", "(La;)L;"}};
    assert_formats(names_sanitize_signature, cases, COUNT_OF(cases));
}

static void join_takes_only_the_span([[maybe_unused]] void **state) {
    assert_formats(join_with_suffix, (const char *const[][2]){{"Row[]", "Row (fields)"}}, 1);
}

static void name_over_16_mib_is_rejected([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    buffer scratch = {};
    char *text = memset(allocate_array(MAX_NAME_SIZE + 2, 1), 'n', MAX_NAME_SIZE + 1);
    assert_int_equal(names_format_node(&scratch, &u.alloc, text + 1).size, MAX_NAME_SIZE);
    assert_null(names_format_node(&scratch, &u.alloc, text).text);
    unit_assert_message_has(&u, "16777217 bytes");
    free(text);
    buffer_free(&scratch, &u.alloc);
    unit_finish(&u, HPROF_MISUSE);
}

static void formatting_without_memory_returns_no_name([[maybe_unused]] void **state) {
    name_formatter *const formatters[] = {format_without_fields, format_for_jvm, names_format_node,
                                          names_sanitize_signature, join_with_suffix};
    for (size_t i = 0; i < COUNT_OF(formatters); i++) {
        unit_fixture u;
        unit_init(&u);
        unit_fail_next_allocation(&u);
        assert_null(formatters[i](&(buffer){}, &u.alloc, "Long").text);
        unit_finish(&u, HPROF_NO_MEMORY);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ascii_test_sees_every_unit_of_every_encoding),
        cmocka_unit_test(invalid_sequence_takes_only_its_longest_valid_prefix),
        cmocka_unit_test(decoding_in_steps_of_any_size_gives_the_same_units),
        cmocka_unit_test(prefix_has_both_minimums_and_whole_characters),
        cmocka_unit_test(boundary_never_splits_a_character),
        cmocka_unit_test(sanitizing_repairs_text_and_escapes_line_breaks_on_request),
        cmocka_unit_test(either_format_becomes_the_dotted_one),
        cmocka_unit_test(class_with_fields_never_gets_an_arrays_name),
        cmocka_unit_test(dotted_name_becomes_the_jvms),
        cmocka_unit_test(node_name_is_no_arrays_and_none_of_javas),
        cmocka_unit_test(signature_gets_a_semicolon_after_its_last_l),
        cmocka_unit_test(join_takes_only_the_span),
        cmocka_unit_test(name_over_16_mib_is_rejected),
        cmocka_unit_test(formatting_without_memory_returns_no_name),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
