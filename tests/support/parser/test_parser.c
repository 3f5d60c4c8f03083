/* The strict reader itself: it reads a dump spelled out byte by byte, and each of its rules can
 * fail. */
#include "support/fixtures.h"

#include <string.h>

/* Dumps are written in this notation, with hexadecimal numbers:
 *
 *     1c0f   bytes      #1c   an id      u1c   a u4      'text'      {1c ... }   a record */

#define NAMED_CLASS(n, name) "{01 #" n " '" name "'} {02 u" n " #" n "0 u1 #" n "} "
#define CLASS(id, super, size) "05 #" id " 20 #" id " u1 #" super " #0 #0 #0 #0 #0 u" size " 0000 "
#define BARE_CLASS(id) CLASS(id, "10", "10") "0000 0000 "

/* clang-format off */
static const char valid_text[] =
    "'JAVA PROFILE 1.0.2' 00 u8 u0 u7 "
    "{01 #21 'referent'} {01 #22 'value'} {01 #23 'coder'} {01 #24 'next'} {01 #25 'run'} "
    "{01 #26 'count'} {05 u1 u0 u0} "
    NAMED_CLASS("1", "java/lang/Object")
    NAMED_CLASS("2", "java/lang/Class")
    NAMED_CLASS("3", "java/lang/ClassLoader")
    NAMED_CLASS("4", "java/lang/String")
    NAMED_CLASS("5", "java/lang/StringUTF16")
    NAMED_CLASS("6", "java/lang/ref/Reference")
    NAMED_CLASS("7", "java/lang/ref/WeakReference")
    NAMED_CLASS("8", "java/lang/ref/SoftReference")
    NAMED_CLASS("9", "java/lang/ref/FinalReference")
    NAMED_CLASS("a", "java/lang/ref/PhantomReference")
    NAMED_CLASS("b", "[B")
    NAMED_CLASS("c", "[Ljava/lang/Object;")
    NAMED_CLASS("d", "vm/Node")
    NAMED_CLASS("11", "java/lang/Thread")
    NAMED_CLASS("12", "<method>")
    "{04 #f1 #25 #24 #23 ud u2a} {05 u2 u5 u1 #f1} "
    "{1c "
    CLASS("10", "0", "OBJECT") "0000 0000 "
    BARE_CLASS("20") BARE_CLASS("30") BARE_CLASS("50") BARE_CLASS("70") BARE_CLASS("80")
    BARE_CLASS("90") BARE_CLASS("a0") BARE_CLASS("b0") BARE_CLASS("c0") BARE_CLASS("110")
    BARE_CLASS("120")
    CLASS("40", "10", "20") "0000 0003 #22 02 #23 08 #26 0a "
    CLASS("60", "10", "18") "0000 0001 #21 02 "
    CLASS("d0", "60", "20") "0001 #24 02 #1008 0001 #22 09 "
    "08 #1100 u5 u2 03 #1008 u5 u0 01 #2000 #0 "
    "21 #1100 u1 #110 u0 "
    "21 #1000 u1 #d0 uNODE fffe #1008 "
    "21 #1008 u1 #40 uSTRING #1010 01 u6 "
    "23 #1010 u1 u6 08 e900 3dd8 00de "
    "22 #2000 u1 u2 #c0 #1000 #0 "
    "22 #2020 u1 u0 #c0 "
    "} {2c}";
/* clang-format on */

typedef struct {
    const char *from, *to;
} edit;

static const edit to_standard[] = {{"OBJECT", "10"}, {"NODE", "a"}, {"STRING", "d"}, {NULL, NULL}};
static const edit to_android[] = {{"1.0.2' 00 u8", "1.0.3' 00 u4"},
                                  {"OBJECT", "8"},
                                  {"NODE", "6"},
                                  {"STRING", "9"},
                                  {"/", "."},
                                  {"[B", "byte[]"},
                                  {"[Ljava.lang.Object;", "java.lang.Object[]"},
                                  {NULL, NULL}};

static void append(capture *out, const void *bytes, size_t size) {
    if (size)
        capture_write(out, bytes, size);
}

static void store(uint8_t *at, uint64_t value, size_t size) {
    for (; size--; value >>= 8)
        at[size] = (uint8_t)value;
}

static void append_number(capture *out, uint64_t value, size_t size) {
    uint8_t bytes[8];
    store(bytes, value, size);
    append(out, bytes, size);
}

/* Frees the text and returns it with every match replaced. An edit that misses fails the test. */
static char *apply_edits(char *text, const edit *edits) {
    for (; edits && edits->from; edits++) {
        capture out = {0};
        const char *rest = text;
        for (const char *match; (match = strstr(rest, edits->from));) {
            append(&out, rest, (size_t)(match - rest));
            append(&out, edits->to, strlen(edits->to));
            rest = match + strlen(edits->from);
        }
        assert_ptr_not_equal(rest, text);
        capture_write(&out, rest, strlen(rest) + 1);
        free(text);
        text = (char *)out.data;
    }
    return text;
}

static dump *assemble(char *at, size_t id_size) {
    capture out = {0};
    size_t body = 0;
    while (*at) {
        char sign = *at++;
        if (sign == '#' || sign == 'u') {
            append_number(&out, strtoull(at, &at, 16), sign == '#' ? id_size : 4);
        } else if (sign == '\'') {
            append(&out, at, strcspn(at, "'"));
            at += strcspn(at, "'") + 1;
        } else if (sign == '{') {
            append_number(&out, strtoull(at, &at, 16), 1);
            append_number(&out, 0, 8);
            body = out.size;
        } else if (sign == '}' && body) {
            store(out.data + body - 4, out.size - body, 4);
        } else if (sign != ' ') {
            const char digits[] = {sign, *at++, '\0'};
            append_number(&out, strtoull(digits, NULL, 16), 1);
        }
    }
    dump *d = dump_parse(out.data, out.size);
    d->owned = out.data;
    return d;
}

static dump *valid_dump_with(bool android, const edit *edits) {
    char *text = memcpy(allocate_array(sizeof valid_text, 1), valid_text, sizeof valid_text);
    text = apply_edits(apply_edits(text, android ? to_android : to_standard), edits);
    dump *d = assemble(text, strstr(text, "' 00 u4") ? 4 : 8);
    free(text);
    return d;
}

static void assert_fault(dump *d, const char *fragment) {
    const char *fault = dump_check(d, 0);
    if (!fault || !strstr(fault, fragment))
        fail_msg("expected \"%s\", got \"%s\"", fragment, fault ? fault : "no fault");
}

static void valid_dump_is_read_into_the_model(void **state) {
    dump *d = valid_dump_with(options_for(state).format == HPROF_ANDROID, nullptr);
    assert_null(dump_check(d, 0));
    assert_int_equal(d->time_ms, 7);
    assert_int_equal(d->class_count, 15);
    assert_int_equal(d->object_count, 6);
    assert_int_equal(class_named(d, "java.lang.Object[]")->id, 0xC0);
    assert_int_equal(class_named(d, "[B")->id, 0xB0);
    assert_int_equal(static_of(d, 0xD0, "next"), 0x1008);
    assert_int_equal(field_of(d, 0x1000, "value"), 0xFFFE);
    assert_int_equal(field_of(d, 0x1000, "referent"), 0x1008);
    assert_int_equal(element_of(d, 0x2000, 0), 0x1000);
    assert_text(d, 0x1008, "\xC3\xA9\xF0\x9F\x98\x80");
    assert_int_equal(root_of(d, 0x1008)->kind, SUB_ROOT_JAVA_FRAME);
    const dump_frame *frame = frame_of(d, thread_with_serial(d, 5)->trace, 0);
    assert_string_equal(frame->class_name, "vm.Node");
    assert_string_equal(frame->method, "run");
    assert_int_equal(frame->line, 42);
    dump_free(d);
}

typedef struct {
    const char *fault;
    edit edits[4];
    unsigned allowed_by;
    bool android;
} flaw;

#define FLAW(fragment, ...) .fault = fragment, .edits = {__VA_ARGS__}
#define BEFORE_HEAP(text) "{1c ", text " {1c "
#define IN_HEAP(text) "} {2c}", text " } {2c}"
#define GIVE_NODE_A_LOADER "05 #d0 20 #d0 u1 #60 #0", "20 #d0 u1 #60 #1100"
#define AFTER_SEGMENT(text) "{2c}", text " {2c}"

static const flaw flaws[] = {
    {FLAW("not an HPROF header", {"1.0.2", "1.0.4"})},
    {FLAW("id size", {"00 u8", "00 u2"})},
    {FLAW("cut off", {"{2c}", "2c u0 u1"})},
    {FLAW("cut off", {IN_HEAP("23 #3000 u1 uffffffff 0b")})},
    {FLAW("longer than its content", {"{05 u1 u0 u0}", "{05 u1 u0 u0 00}"})},
    {FLAW("unknown sub-record", {IN_HEAP("42")})},
    {FLAW("unknown type code", {"u6 08", "u6 03"})},
    {FLAW("primitive array of references", {"u6 08", "u0 02"})},

    {FLAW("1.0.1", {"1.0.2", "1.0.1"})},
    {FLAW("8-byte ids", {"1.0.2", "1.0.3"})},
    {FLAW("unknown record tag 0x42", {BEFORE_HEAP("{42}")})},
    {FLAW("in place of segments", {"{1c", "{0c"})},
    {FLAW("after the first segment", {AFTER_SEGMENT("{01 #99 'late'}")})},
    {FLAW("after HEAP_DUMP_END", {"{2c}", "{2c} {01 #99 'late'}"})},
    {FLAW("no HEAP_DUMP_END", {"{2c}", ""})},
    {FLAW("has a body", {"{2c}", "{2c 00}"})},
    {FLAW("no heap segment", {BEFORE_HEAP("{2c}")})},
    {FLAW("empty segment", {AFTER_SEGMENT("{1c}")})},
    {FLAW("strips HEAP_DUMP_INFO", {AFTER_SEGMENT("{1c fe u41 #25}")}), .android = true},
    {FLAW("no earlier STRING 0x99", {IN_HEAP("fe u41 #99")}), .android = true},
    {FLAW("ROOT_JNI_MONITOR", {IN_HEAP("8e #1000 u5 u0")}), .android = true},
    {FLAW("ROOT_REFERENCE_CLEANUP", {IN_HEAP("8c #1000")}), .android = true},
    {FLAW("NODATA", {IN_HEAP("c3 #3000 u1 u9 08")}), .android = true},
    {FLAW("Android tag 0x89", {IN_HEAP("89 #1000")})},
    {FLAW("Android tag 0xFE", {IN_HEAP("fe u41 #25")})},
    {FLAW("is unloaded", {BEFORE_HEAP("{03 ud}")})},
    {FLAW("UNLOAD_CLASS is not 4 bytes", {BEFORE_HEAP("{03}")})},

    {FLAW("STRING with id 0", {BEFORE_HEAP("{01 #0 'x'}")})},
    {FLAW("STRING 0x25 is repeated", {BEFORE_HEAP("{01 #25 'x'}")})},
    {FLAW("repeats the text vm/Node", {BEFORE_HEAP("{01 #99 'vm/Node'}")})},
    {FLAW("not UTF-8", {"'run'", "c080"})},
    {FLAW("not UTF-8", {"'run'", "eda0bd edb880"})},
    {FLAW("not UTF-8", {"'run'", "f4908080"})},
    {FLAW("not UTF-8", {"'run'", "e282"})},
    {FLAW("not UTF-8", {"'run'", "e228a1"})},
    {FLAW("not UTF-8", {"'run'", "80"})},
    {FLAW("no earlier STRING 0xd", {"{01 #d 'vm/Node'}", ""}, {BEFORE_HEAP("{01 #d 'vm/Node'}")})},
    {FLAW("no earlier STRING 0x21", {"{01 #21 'referent'}", ""})},
    {FLAW("id or serial 0", {BEFORE_HEAP("{02 u0 #e0 u1 #d}")})},
    {FLAW("repeats an id or a serial", {BEFORE_HEAP("{02 ue #d0 u1 #d}")})},
    {FLAW("repeats an id or a serial", {BEFORE_HEAP("{02 ud #e0 u1 #d}")})},
    {FLAW("empty class name", {"vm/Node", ""})},
    {FLAW("spelling", {"vm/Node", "vm.Node"})},
    {FLAW("spelling", {"vm/Node", "[Node"})},
    {FLAW("spelling", {"[B", "byte[]"})},
    {FLAW("spelling", {"[Ljava/lang/Object;", "[L;"})},
    {FLAW("line break in the array class", {"/Object;", "\n;"})},
    {FLAW("line break in the array class", {"/Object;", "\r;"})},
    {FLAW("line break in the array class", {"/Object;", "\xC2\x85;"})},
    {FLAW("line break in the array class", {"/Object;", "\u2028;"})},
    {FLAW("line break in the array class", {"Object[]", "\u2029[]"}), .android = true},
    {FLAW("inner bracket", {"/Object;", "/List[int];"})},
    {FLAW("inner bracket", {"Object[]", "List[]x[]"}), .android = true},
    {FLAW("spelling", {"vm.Node", "vm/Node"}), .android = true},
    {FLAW("spelling", {"byte[]", "[B"}), .android = true},

    {FLAW("no empty placeholder", {"{05 u1 u0 u0}", ""})},
    {FLAW("TRACE 1 is repeated", {BEFORE_HEAP("{05 u1 u0 u0}")})},
    {FLAW("no earlier FRAME", {"{04 #f1", "{05 u3 u0 u1 #f1} {04 #f1"})},
    {FLAW("FRAME 0xf1 is repeated", {BEFORE_HEAP("{04 #f1 #25 #24 #23 ud u1}")})},
    {FLAW("no earlier STRING 0x0", {"#23 ud u2a", "#0 ud u2a"})},
    {FLAW("no earlier LOAD_CLASS", {"ud u2a", "ue u2a"})},
    {FLAW("FRAME 0xf1 has no class", {"ud u2a", "u0 u2a"})},
    {FLAW("frame's class vm.Ghost has no CLASS_DUMP", {"ud u2a", "ue u2a"},
          {"{04 #f1", NAMED_CLASS("e", "vm/Ghost") "{04 #f1"})},
    {FLAW("line break in FRAME", {"vm/Node", "vm/\nNode"})},
    {FLAW("line break in FRAME", {"'run'", "'r\run'"})},
    {FLAW("line break in FRAME", {"'next'", "'(\n)'"})},
    {FLAW("line break in FRAME", {"'coder'", "'a\nb'"})},
    {FLAW("no semicolon after an L", {"'next'", "'(lua_State *L)'"})},
    {FLAW("no semicolon after an L", {"'next'", "'(La;)L'"})},
    {FLAW("thread 5 has a second TRACE", {BEFORE_HEAP("{05 u3 u5 u0}")})},
    {FLAW("line -4", {"u2a", "ufffffffc"})},
    {FLAW("no TRACE 0", {"23 #1010 u1", "23 #1010 u0"})},
    {FLAW("no TRACE 9", {"20 #d0 u1", "20 #d0 u9"})},
    {FLAW("no TRACE 9", {"ud #d0 u1", "ud #d0 u9"})},

    {FLAW("no class java.lang.Class ", {"lang/Class'", "lang/Other'"})},
    {FLAW("no class java.lang.ref.FinalReference", {"Final", "Other"})},
    {FLAW("no StringUTF16", {"UTF16", "Other"})},
    {FLAW("no referent", {"referent", "other"})},
    {FLAW("not declare two ids", {CLASS("10", "0", "10"), CLASS("10", "0", "f")})},
    {FLAW("not declare two ids", {CLASS("10", "0", "10"), CLASS("10", "0", "18")})},
    {FLAW("instance size is negative", {"#0 u18", "#0 u80000000"})},
    {FLAW("a second java.lang.String", {"ud #d0 u1 #d}", "ud #d0 u1 #4}"})},
    {FLAW("a second byte[]", {"#c0 u1 #c}", "#c0 u1 #b}"})},
    {FLAW("a second byte[]", {"#c0 u1 #c}", "#c0 u1 #b}"}), .android = true},
    {FLAW("a second byte[]", {"java/lang/StringUTF16", "[Lbyte;"})},
    {FLAW("class with id 2^63", {"#90", "#8000000000000000"})},
    {FLAW("has no LOAD_CLASS", {IN_HEAP(BARE_CLASS("e0"))})},
    {FLAW("dumped twice", {IN_HEAP(BARE_CLASS("20"))})},
    {FLAW("missing or in a cycle", {"20 #d0 u1 #60", "20 #d0 u1 #e0"})},
    {FLAW("missing or in a cycle", {"20 #60 u1 #10", "20 #60 u1 #d0"})},
    {FLAW("has fields", {"vm/Node", "[Lvm/Node;"})},
    {FLAW("declares only 0 bytes", {CLASS("60", "10", "18"), CLASS("60", "120", "0")})},
    {FLAW("declares only 12 bytes", {CLASS("60", "10", "18"), CLASS("60", "120", "c")},
          {CLASS("10", "0", "10") "0000 0000", CLASS("10", "0", "10") "0000 0002 #24 02 #26 0a"})},
    {FLAW("nor a sticky root", {"05 #d0 ", ""})},
    {FLAW("nothing holds the statics", {GIVE_NODE_A_LOADER})},

    {FLAW("object with id 0", {"22 #2020", "22 #0"})},
    {FLAW("object with id 2^63", {"22 #2020", "22 #8000000000000000"})},
    {FLAW("count 3 for 6 elements", {"01 u6 ", "01 u3 "}), .allowed_by = ALLOW_ANY_STRING_COUNT},
    {FLAW("count 7 for 6 elements", {"01 u6 ", "01 u7 "}), .allowed_by = ALLOW_ANY_STRING_COUNT},
    {FLAW("has no class", {"21 #1000 u1 #d0", "21 #1000 u1 #e0"})},
    {FLAW("has no class", {IN_HEAP("23 #3000 u1 u0 0a")})},
    {FLAW("has no class", {"u0 #c0", "u0 #e0"})},
    {FLAW("before its class", {"{1c ", "{1c 21 #3000 u1 #10 u0 "})},
    {FLAW("instance of array class", {IN_HEAP("21 #3000 u1 #c0 u0")})},
    {FLAW("has 2 bytes, not 10", {"ua fffe #1008", "u2 fffe"})},
    {FLAW("no class for a reference array", {"u0 #c0", "u0 #d0"})},
    {FLAW("no class for a reference array", {"u0 #c0", "u0 #b0"})},
    {FLAW("written twice", {"22 #2020", "22 #1010"}), .allowed_by = ALLOW_REPEATED_IDS},
    {FLAW("written twice", {"22 #2020", "22 #d0"}), .allowed_by = ALLOW_REPEATED_IDS},
    {FLAW("dangling", {"fffe #1008", "fffe #99"}), .allowed_by = ALLOW_DANGLING_REFS},
    {FLAW("dangling", {"02 #1008", "02 #99"}), .allowed_by = ALLOW_DANGLING_REFS},
    {FLAW("dangling", {"#1000 #0", "#1000 #99"}), .allowed_by = ALLOW_DANGLING_REFS},
    {FLAW("dangling", {"u1 #60 #0", "u1 #60 #99"}), .allowed_by = ALLOW_DANGLING_REFS},
    {FLAW("dangling", {IN_HEAP("ff #99")}), .allowed_by = ALLOW_DANGLING_REFS},
    {FLAW("overlaps", {"#2020", "#201f"})},
    {FLAW("multiples of 16", {"#1008", "#1020"}), .allowed_by = ALLOW_WIDE_ALIGNMENT},

    {FLAW("root with id 0", {IN_HEAP("ff #0")})},
    {FLAW("no earlier ROOT_THREAD_OBJECT", {IN_HEAP("04 #1000 u6")})},
    {FLAW("no earlier ROOT_THREAD_OBJECT", {"08 #1100", "06 #1000 u5 08 #1100"})},
    {FLAW("has no frame 1", {IN_HEAP("03 #1000 u5 u1")})},
    {FLAW("has no frame -2", {IN_HEAP("02 #1000 u5 ufffffffe")})},
    {FLAW("thread 5 is repeated", {IN_HEAP("08 #1008 u5 u2")})},
    {FLAW("no TRACE 9", {"08 #1100 u5 u2", "08 #1100 u5 u9"})},
    {FLAW("is no java.lang.Thread", {"08 #1100", "08 #1000"}),
     .allowed_by = ALLOW_ANY_THREAD_OBJECT},
    {FLAW("is no java.lang.Thread", {"08 #1100", "08 #110"}),
     .allowed_by = ALLOW_ANY_THREAD_OBJECT},
    {FLAW("names another thread", {"{05 u2 u5", "{05 u2 u6"})},
};

static void each_flaw_is_reported_unless_allowed(void **state) {
    (void)state;
    for (const flaw *f = flaws; f < flaws + COUNT_OF(flaws); f++) {
        dump *d = valid_dump_with(f->android, f->edits);
        assert_fault(d, f->fault);
        assert_non_null(dump_check(d, ~f->allowed_by));
        if (f->allowed_by)
            assert_null(dump_check(d, f->allowed_by));
        dump_free(d);
    }
}

static void what_readers_take_is_not_reported(void **state) {
    static const edit harmless[][4] = {
        {{"'next'", "'(Lvm/Node;I)V'"}},
        {{"'run'", "'a\u2028b\vc'"}},
        {{"'value'", "'a\nb'"}},
        {{"vm/Node", "vm/List[int]x"}},
        {{"[Ljava/lang/Object;", "[[La;b;"}},
        {{IN_HEAP("03 #1000 u5 uffffffff")}},
        {{BEFORE_HEAP("{05 u3 u0 u1 #f1}")}},
        {{BEFORE_HEAP("{01 #98} {01 #99 0000}")}},
        /* A class dump and a thread's root between objects, as in a second pass. */
        {{BEFORE_HEAP(NAMED_CLASS("e", "vm/Late") "{05 u3 u6 u0}")},
         {IN_HEAP(CLASS("e0", "110", "10") "0000 0000 21 #3000 u1 #e0 u0 08 #3000 u6 u3")}},
        /* Loaders that refer to their classes. */
        {{GIVE_NODE_A_LOADER},
         {BEFORE_HEAP("{01 #27 'classes'}")},
         {BARE_CLASS("30"), CLASS("30", "10", "18") "0000 0001 #27 02 "}},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(harmless); i++) {
        dump *d = valid_dump_with(false, harmless[i]);
        assert_null(dump_check(d, 0));
        dump_free(d);
    }
}

/* The sizes are set in the model, which spares the test a long text and a large file. */
static void padding_is_under_64_kib_or_a_hundredth_of_the_file(void **state) {
    (void)state;
    dump *d = valid_dump_with(false, (const edit[]){{BEFORE_HEAP("{01 #99 00}")}, {NULL, NULL}});
    dump_name *padding = &d->names[d->name_count - 1];
    free(padding->text);
    padding->text = allocate_array(1 << 16, 1);
    padding->size = (1 << 16) - 1;
    assert_null(dump_check(d, 0));
    padding->size++;
    assert_fault(d, "a padding record of 65536 bytes");
    d->size = 100 * (padding->size + 1);
    assert_null(dump_check(d, 0));
    dump_free(d);
}

static void assert_sizes(const dump *d, hprof_id id, uint64_t in_mat, uint64_t in_visualvm) {
    assert_int_equal(dump_shallow_size(d, object_with_id(d, id), IN_MAT), in_mat);
    assert_int_equal(dump_shallow_size(d, object_with_id(d, id), IN_VISUALVM), in_visualvm);
}

/* MAT pads each level of the hierarchy, and an array's header. VisualVM takes the declared size. */
static void sizes_follow_the_rules_of_each_reader(void **state) {
    (void)state;
    const edit edits[] = {{CLASS("d0", "60", "20"), CLASS("d0", "60", "63")},
                          {IN_HEAP("23 #3000 u1 u3 08 000000")},
                          {NULL, NULL}};
    dump *d = valid_dump_with(false, edits);
    assert_sizes(d, 0x1000, 16 + 8 + 8, 0x63);
    assert_sizes(d, 0x3000, 32, 24);
    assert_sizes(d, 0x2000, 40, 40);
    dump_free(d);

    d = valid_dump_with(true, nullptr);
    assert_sizes(d, 0x1000, 8 + 4 + 4, 0x20);
    assert_sizes(d, 0x1010, 24, 24);
    assert_sizes(d, 0x2020, 16, 16);
    dump_free(d);
}

static void mat_takes_a_declared_size_only_directly_below_method(void **state) {
    (void)state;
    const edit edits[] = {{CLASS("40", "10", "20"), CLASS("40", "120", "3")},
                          {CLASS("60", "10", "18"), CLASS("60", "120", "1")},
                          {CLASS("d0", "60", "20"), CLASS("d0", "60", "63")},
                          {IN_HEAP("21 #3000 u1 #60 u8 #0")},
                          {}};
    dump *d = valid_dump_with(false, edits);
    assert_null(dump_check(d, 0));
    assert_sizes(d, 0x1008, 3, 3);
    assert_sizes(d, 0x3000, 1, 1);
    assert_sizes(d, 0x1000, 16 + 8 + 8, 0x63);
    dump_free(d);
}

static void mat_halves_all_references_if_two_arrays_overlap(void **state) {
    (void)state;
    dump *d = valid_dump_with(false, (const edit[]){{"#2020", "#2018"}, {}});
    assert_sizes(d, 0x2000, 16 + 2 * 4, 40);
    assert_sizes(d, 0x1000, 24, 0x20);
    assert_sizes(d, 0x1010, 24, 32);
    dump_free(d);
}

static void visualvm_derives_array_sizes_from_the_size_of_object(void **state) {
    (void)state;
    dump *d = valid_dump_with(false,
                              (const edit[]){{CLASS("10", "0", "10"), CLASS("10", "0", "18")}, {}});
    assert_sizes(d, 0x2000, 40, 32 + 2 * 16);
    assert_sizes(d, 0x1010, 32, 40);
    dump_free(d);
}

static void object_retains_what_no_root_reaches_without_it(void **state) {
    (void)state;
    dump *d = valid_dump_with(false, nullptr);
    assert_int_equal(dump_retained_size(d, 0x1008, IN_MAT), 32 + 32); /* The String and its text. */
    assert_int_equal(dump_retained_size(d, 0x2000, IN_MAT), 40 + 32); /* And its element. */
    assert_int_equal(dump_retained_size(d, 0x2020, IN_MAT), 24);      /* No root reaches it. */
    dump_free(d);
}

static dump *valid_dump_that_only_loads(const char *name) {
    char records[128];
    snprintf(records, sizeof records, NAMED_CLASS("e", "%s") "{1c ", name);
    return valid_dump_with(false, (const edit[]){{"{1c ", records}, {NULL, NULL}});
}

static void unused_class_needs_a_dump_only_if_it_is_the_platforms(void **state) {
    static const char *const platform[] = {"java/util/List", "sun/A",
                                           "android/A",      "androidx/A",
                                           "leakcanary/A",   "com/squareup/leakcanary/A"};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(platform); i++) {
        dump *d = valid_dump_that_only_loads(platform[i]);
        assert_fault(d, "has no CLASS_DUMP");
        dump_free(d);
    }
    dump *d = valid_dump_that_only_loads("javascript/A");
    assert_null(dump_check(d, 0));
    dump_free(d);
}

static void field_count_with_its_top_bit_set_is_reported(void **state) {
    (void)state;
    capture fields = {0};
    append(&fields, "8000", 4);
    for (int i = 0; i < 0x8000; i++)
        append(&fields, " #22 09", 7);
    append(&fields, "", 1);
    const edit edits[] = {{"0001 #22 09", (char *)fields.data}, {NULL, NULL}};
    dump *d = valid_dump_with(false, edits);
    assert_fault(d, "field count is negative");
    dump_free(d);
    free(fields.data);
}

/* The length is set in the model, which spares the test a file of 2 GiB. */
static void record_length_with_its_top_bit_set_is_reported(void **state) {
    (void)state;
    dump *d = valid_dump_with(false, nullptr);
    d->records[0].size = 0x80000000U;
    assert_fault(d, "record length is negative");
    dump_free(d);
}

static void dump_truncated_at_any_byte_is_rejected(void **state) {
    (void)state;
    dump *whole = valid_dump_with(false, nullptr);
    for (size_t size = 0; size < whole->size; size++) {
        dump *d = dump_parse(whole->bytes, size);
        assert_non_null(dump_check(d, 0));
        dump_free(d);
    }
    dump_free(whole);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_layout(valid_dump_is_read_into_the_model, standard_8),
        in_layout(valid_dump_is_read_into_the_model, android_4),
        cmocka_unit_test(each_flaw_is_reported_unless_allowed),
        cmocka_unit_test(what_readers_take_is_not_reported),
        cmocka_unit_test(padding_is_under_64_kib_or_a_hundredth_of_the_file),
        cmocka_unit_test(sizes_follow_the_rules_of_each_reader),
        cmocka_unit_test(mat_takes_a_declared_size_only_directly_below_method),
        cmocka_unit_test(mat_halves_all_references_if_two_arrays_overlap),
        cmocka_unit_test(visualvm_derives_array_sizes_from_the_size_of_object),
        cmocka_unit_test(object_retains_what_no_root_reaches_without_it),
        cmocka_unit_test(unused_class_needs_a_dump_only_if_it_is_the_platforms),
        cmocka_unit_test(field_count_with_its_top_bit_set_is_reported),
        cmocka_unit_test(record_length_with_its_top_bit_set_is_reported),
        cmocka_unit_test(dump_truncated_at_any_byte_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
