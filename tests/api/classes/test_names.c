/* STRING records, and how class names are spelled. */
#include "support/samples.h"

#include <ctype.h>

#define JAPANESE "\xE6\x97\xA5\xE6\x9C\xAC\xE8\xAA\x9E"
#define EMOJI "\xF0\x9F\x98\x80"
#define EMOJI_FROM_A_JVM "\xED\xA0\xBD\xED\xB8\x80"
#define REPLACED "\xEF\xBF\xBD"

static const char *name_with_id(const dump *d, hprof_id id) {
    const dump_name *name = dump_find_name(d, id);
    return name ? name->text : "(missing)";
}

/* VisualVM takes quadratic time on a long run of consecutive ids. */
static void ids_of_many_names_are_not_consecutive(void **state) {
    enum { COUNT = 5000 };
    hprof_field *texts = numbered_fields(COUNT);
    hprof_writer *w = open_memory(state);
    hprof_id last = 0;
    size_t consecutive = 0;
    for (size_t i = 0; i < COUNT; i++) {
        const hprof_id id = hprof_name(w, texts[i].name);
        consecutive += id == last + 1;
        last = id;
    }
    assert_in_range(consecutive, 0, 1024);
    dump_free(close_and_read(w));
    free(texts);
}

static void each_text_is_written_once(void **state) {
    enum { COUNT = 2000 };
    static hprof_id ids[COUNT];
    hprof_field *texts = numbered_fields(COUNT);
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT; i++)
        ids[i] = hprof_name(w, texts[i].name);
    DECLARE(w, .name = "vm.Wide", .fields = texts, .field_count = COUNT);
    hprof_begin_heap(w);
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(hprof_name(w, texts[i].name), ids[i]);

    dump *d = close_and_read(w);
    size_t numbered_count = 0;
    for (size_t i = 0; i < d->name_count; i++)
        numbered_count += d->names[i].text[0] == 'f' && isdigit((uint8_t)d->names[i].text[1]);
    assert_int_equal(numbered_count, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        assert_string_equal(name_with_id(d, ids[i]), texts[i].name);
        assert_int_equal(class_named(d, "vm.Wide")->fields[i].name_id, ids[i]);
    }
    dump_free(d);
    free(texts);
}

/* On a little-endian host the library's hash is the same for the first two, and for the last two.
 */
static void names_with_the_same_hash_stay_distinct(void **state) {
    const char *const texts[] = {"collides_with_it", "vm_abdmvxyjrx3En", "abcdefg", "ofedcba\a"};
    hprof_id ids[COUNT_OF(texts)];
    hprof_writer *w = open_memory(state);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        ids[i] = hprof_name(w, texts[i]);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_int_equal(hprof_name(w, texts[i]), ids[i]);
    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_string_equal(name_with_id(d, ids[i]), texts[i]);
    dump_free(d);
}

static void names_and_descriptions_are_copied(void **state) {
    char text[] = "mine";
    hprof_field field = FIELD(text, HPROF_INT8);
    hprof_named_value constant = {text, hprof_int8(1)};
    hprof_frame frame = {text, text, text, text, 1};
    hprof_writer *w = open_memory(state);
    const hprof_id class_id = DECLARE(w, .name = text, .fields = &field, .field_count = 1,
                                      .statics = &constant, .static_count = 1);
    const hprof_serial serial = THREAD(w, .name = text, .frames = &frame, .frame_count = 1);
    memset(text, 'x', 4);
    memset(&field, 0, sizeof field);
    memset(&constant, 0, sizeof constant);
    memset(&frame, 0, sizeof frame);

    dump *d = close_and_read(w);
    const dump_root *thread = thread_with_serial(d, serial);
    assert_string_equal(class_named(d, "mine")->fields[0].name, "mine");
    assert_int_equal(static_of(d, class_id, "mine"), 1);
    assert_text(d, field_of(d, thread->id, "name"), "mine");
    assert_string_equal(frame_of(d, thread->trace, 0)->class_name, "mine");
    dump_free(d);
}

static void assert_every_name_shows_as(void **state, const char *given, const char *shown) {
    const hprof_frame frame = {given, given, given, given, 1};
    hprof_writer *w = open_memory(state);
    const hprof_id name = hprof_name(w, given);
    const hprof_id class_id = DECLARE(w, .name = given, FIELDS(FIELD(given, HPROF_INT8)),
                                      STATICS({given, hprof_int8(1)}));
    const hprof_id object = hprof_object(w, HPROF_NEW, given, HPROF_VALUES({given, hprof_int8(2)}));
    const hprof_serial serial = THREAD(w, .name = given, .frames = &frame, .frame_count = 1);

    dump *d = close_and_read(w);
    assert_string_equal(name_with_id(d, name), shown);
    assert_string_equal(class_with_id(d, class_id)->name, shown);
    assert_int_equal(object_with_id(d, object)->class_id, class_id);
    assert_int_equal(static_of(d, class_id, shown), 1);
    assert_int_equal(field_of(d, object, shown), 2);
    const dump_root *thread = thread_with_serial(d, serial);
    assert_text(d, field_of(d, thread->id, "name"), shown);
    const dump_frame *top = frame_of(d, thread->trace, 0);
    const char *const parts[] = {top->method, top->signature, top->file, top->class_name};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_string_equal(parts[i], shown);
    dump_free(d);
}

static void names_in_any_script_show_as_given(void **state) {
    assert_every_name_shows_as(state, JAPANESE, JAPANESE);
    assert_every_name_shows_as(state, "caf\xC3\xA9 " EMOJI, "caf\xC3\xA9 " EMOJI);
}

static void surrogate_pairs_are_joined(void **state) {
    assert_every_name_shows_as(state, "a" EMOJI_FROM_A_JVM "z", "a" EMOJI "z");
    assert_every_name_shows_as(state, "\xED\xAF\xBF\xED\xBF\xBF", "\xF4\x8F\xBF\xBF");
}

static void invalid_bytes_are_replaced(void **state) {
    assert_every_name_shows_as(state, "a\xFFz", "a" REPLACED "z");
    assert_every_name_shows_as(state, "cut \xE6\x97", "cut " REPLACED);
    assert_every_name_shows_as(state, "\xED\xA0\xBDxyz", REPLACED REPLACED REPLACED "xyz");
    assert_every_name_shows_as(state, "\xED\xB8\x80\xED\xA0\xBD",
                               REPLACED REPLACED REPLACED REPLACED REPLACED REPLACED);
}

#define THREE_REPLACED REPLACED REPLACED REPLACED

static void broken_surrogate_pairs_are_replaced(void **state) {
    assert_every_name_shows_as(state, "\xED\xA0z\xED\xB8\x80",
                               REPLACED REPLACED "z" THREE_REPLACED);
    assert_every_name_shows_as(state, "\xED\xA0\xBD\xED\xA0\xBD", THREE_REPLACED THREE_REPLACED);
    assert_every_name_shows_as(state, "\xED\xA0\xBD\xED\xB8z",
                               THREE_REPLACED REPLACED REPLACED "z");
}

typedef struct {
    const char *given, *standard, *android;
} spelling;

static void assert_spellings(void **state, const spelling *cases, size_t count, size_t fields) {
    const hprof_field field = FIELD("x", HPROF_INT8);
    for (const spelling *s = cases; s < cases + count; s++) {
        hprof_writer *w = open_memory(state);
        const hprof_id id = DECLARE(w, .name = s->given, .fields = &field, .field_count = fields);
        assert_int_equal(hprof_find_class(w, s->given), id);
        assert_int_equal(hprof_find_class(w, s->standard), id);
        assert_int_equal(hprof_find_class(w, s->android), id);
        dump *d = close_and_read(w);
        assert_string_equal(class_with_id(d, id)->name, d->version == 3 ? s->android : s->standard);
        dump_free(d);
    }
}

static void class_names_follow_the_formats_own_vm(void **state) {
    static const spelling cases[] = {
        {"Node", "Node", "Node"},
        {"com.example.Node$1", "com/example/Node$1", "com.example.Node$1"},
        {"com/example/Node", "com/example/Node", "com.example.Node"},
        {"com.example.Node[]", "[Lcom/example/Node;", "com.example.Node[]"},
        {"[[Lcom/example/Node;", "[[Lcom/example/Node;", "com.example.Node[][]"},
        {"boolean[]", "[Z", "boolean[]"},
        {"[C", "[C", "char[]"},
        {"long[][]", "[[J", "long[][]"},
        {"integer[]", "[Linteger;", "integer[]"},
        {"in[]", "[Lin;", "in[]"},
        {"int", "int", "int"},
        {"I", "I", "I"},
    };
    assert_spellings(state, cases, COUNT_OF(cases), 0);
}

static void misleading_class_names_are_changed(void **state) {
    static const spelling cases[] = {
        {"", "(unnamed)", "(unnamed)"},
        {"[]", "[L(unnamed);", "(unnamed)[]"},
        {"[native code]", "(native code)", "(native code)"},
        {"[", "(", "("},
        {"[X", "(X", "(X"},
        {"[LNode", "(LNode", "(LNode"},
        {"list[int]", "list[int]", "list[int]"},
    };
    assert_spellings(state, cases, COUNT_OF(cases), 0);
}

static void class_with_fields_is_no_array_whatever_its_name(void **state) {
    static const spelling cases[] = {{"vm.Row[]", "vm/Row()", "vm.Row()"}, {"[I", "(I", "(I"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hprof_writer *w = open_memory(state);
        hprof_find_class(w, "int[]");
        DECLARE(w, .name = "vm.Row[]");
        hprof_object(w, 0x1000, cases[i].given, HPROF_VALUES({"x", hprof_int8(1)}));
        hprof_object(w, 0x2000, cases[i].given, HPROF_VALUES({"x", hprof_int8(2)}));
        dump *d = close_and_read(w);
        const dump_class *c = class_with_id(d, object_with_id(d, 0x1000)->class_id);
        assert_string_equal(c->name, d->version == 3 ? cases[i].android : cases[i].standard);
        assert_int_equal(object_with_id(d, 0x2000)->class_id, c->id);
        dump_free(d);
    }
    assert_spellings(state, cases, 1, 1);
}

/* MAT turns no slash back into a dot after a parenthesis. */
static void dots_after_a_parenthesis_stay(void **state) {
    static const spelling cases[] = {{"js.f (app.js)", "js/f (app.js)", "js.f (app.js)"}};
    assert_spellings(state, cases, COUNT_OF(cases), 0);
}

/* MAT reads these names as lines, and Shark looks for an array's last bracket. */
static void line_breaks_and_an_arrays_inner_brackets_are_changed(void **state) {
    static const spelling cases[] = {
        {"a\nb", "a\\nb", "a\\nb"},
        {"a\r\nb[]", "[La\\r\\nb;", "a\\r\\nb[]"},
        {"[La\nb;", "[La\\nb;", "a\\nb[]"},
        {"a\xC2\x85[][]", "[[La\\n;", "a\\n[][]"},
        {"a\xE2\x80\xA8\xE2\x80\xA9[]", "[La\\n\\n;", "a\\n\\n[]"},
        {"List[int][]", "[LList(int);", "List(int)[]"},
        {"[LList[int];", "[LList(int);", "List(int)[]"},
        {"[x][]", "[L(x);", "(x)[]"},
    };
    assert_spellings(state, cases, COUNT_OF(cases), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(each_text_is_written_once),
        cmocka_unit_test(ids_of_many_names_are_not_consecutive),
        cmocka_unit_test(names_with_the_same_hash_stay_distinct),
        cmocka_unit_test(names_and_descriptions_are_copied),
        in_each_layout(names_in_any_script_show_as_given),
        in_each_layout(surrogate_pairs_are_joined),
        in_each_layout(invalid_bytes_are_replaced),
        cmocka_unit_test(broken_surrogate_pairs_are_replaced),
        in_each_layout(class_names_follow_the_formats_own_vm),
        in_each_layout(misleading_class_names_are_changed),
        in_each_layout(class_with_fields_is_no_array_whatever_its_name),
        in_each_layout(dots_after_a_parenthesis_stay),
        in_each_layout(line_breaks_and_an_arrays_inner_brackets_are_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
