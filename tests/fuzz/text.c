/* One text as a string in each encoding, and as every kind of name. */
#include "fuzz.h"

static size_t get_character_size(const char *text, size_t left) {
    for (size_t size = 1; size <= 4 && size <= left; size++)
        if (dump_is_utf8(text, size))
            return size;
    return 0;
}

/* Drops invalid bytes and U+FFFD in place, and returns the new size. */
static size_t keep_valid_characters(char *text, size_t size) {
    size_t kept = 0;
    for (size_t at = 0, step; at < size; at += step ? step : 1) {
        step = get_character_size(text + at, size - at);
        if (step == 3 && memcmp(text + at, "\uFFFD", 3) == 0)
            continue;
        memmove(text + kept, text + at, step);
        kept += step;
    }
    return kept;
}

/* Valid text shows as it is. Other text keeps its valid characters, and gains some U+FFFD. */
static void expect_text(const dump *d, hprof_id id, input in, size_t size) {
    char *given = take_text(&in, size);
    size_t shown_size = 0;
    char *shown = dump_text(d, id, &shown_size);
    assert(shown);
    if (!dump_is_utf8(given, size)) {
        const size_t with_marks = shown_size;
        size = keep_valid_characters(given, size);
        shown_size = keep_valid_characters(shown, shown_size);
        assert(shown_size < with_marks);
    }
    assert(shown_size == size && memcmp(shown, given, size) == 0);
    free(shown);
    free_blocks(&in);
}

static dump *close_and_verify(hprof_writer *w) {
    const hprof_result result = hprof_close(w);
    expect_valid_result(&result);
    if (result.status != HPROF_OK)
        return NULL;
    dump *d = expect_valid_dump(result.data, (size_t)result.size, 0);
    d->owned = result.data;
    return d;
}

/* `check` rejects a dump that has no root. */
static hprof_writer *open_with_root(const hprof_options *options) {
    hprof_writer *w = hprof_open_memory(options);
    hprof_root(w, hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, 1));
    return w;
}

/* The first string binds the String class, so the second takes the fast path. */
static void write_as_string(const hprof_options *options, input in, size_t size) {
    const input start = in;
    const char *text = take_bytes(&in, size);
    hprof_writer *w = open_with_root(options);
    const hprof_id slow = hprof_string(w, HPROF_NEW, text, size);
    const hprof_id fast = hprof_string(w, HPROF_NEW, text, size);
    dump *d = close_and_verify(w);
    assert(d);
    expect_text(d, slow, start, size);
    expect_text(d, fast, start, size);
    dump_free(d);
    free_blocks(&in);
}

static void expect_retained_size(const dump *d, hprof_id id, uint64_t min_size, uint64_t max_size) {
    for (dump_reader reader = IN_MAT; reader <= IN_VISUALVM; reader++) {
        const uint64_t size = dump_retained_size(d, id, reader);
        assert(size >= min_size && size <= max_size);
    }
}

/* With a size, any units give that size, and the text that they give without one or its start. */
static void write_with_size(const hprof_options *options, input in, hprof_encoding encoding,
                            size_t heap_size) {
    enum { MAX_MINIMUM_SIZE = 56 + 24 + 64 * 4 + 8, ELLIPSIS_SIZE = 3 };
    const size_t count = (size_t)(in.end - in.next) / get_unit_size(encoding);
    const void *units = take_bytes(&in, count * get_unit_size(encoding));
    hprof_writer *w = open_with_root(options);
    const hprof_id whole = hprof_text(w, HPROF_NEW, encoding, units, count, 0);
    const hprof_id sized = hprof_text(w, HPROF_NEW, encoding, units, count, heap_size);
    dump *d = close_and_verify(w);
    assert(d);
    expect_retained_size(d, sized, heap_size > 64 ? heap_size - 64 : 0,
                         heap_size + 64 > MAX_MINIMUM_SIZE ? heap_size + 64 : MAX_MINIMUM_SIZE);

    const dump_field wrapped = dump_field_named(d, dump_find_object(d, sized), "(text)");
    size_t whole_size = 0, shown_size = 0;
    char *text = dump_text(d, whole, &whole_size);
    char *shown = dump_text(d, wrapped.type ? wrapped.bits : sized, &shown_size);
    assert(text && shown);
    if (shown_size != whole_size || memcmp(shown, text, whole_size) != 0)
        assert(shown_size >= 64 + ELLIPSIS_SIZE && shown_size - ELLIPSIS_SIZE < whole_size &&
               memcmp(shown, text, shown_size - ELLIPSIS_SIZE) == 0);
    free(text);
    free(shown);
    dump_free(d);
    free_blocks(&in);
}

/* No name makes a node fail or lose its size, in any of the classes that one name can get. */
static void write_as_node_names(const hprof_options *options, const char *name, size_t size) {
    enum { SHAPES = 5, SIZE = 400 };
    hprof_writer *w = open_with_root(options);
    hprof_id nodes[SHAPES];
    for (size_t shape = 0; shape < SHAPES; shape++) {
        nodes[shape] = hprof_begin_node(w, HPROF_NEW, name, SIZE);
        for (size_t key = 0; key < shape; key++)
            hprof_add_named(w, name, hprof_ref(nodes[shape]));
        hprof_add_entry(w, name, size, hprof_int8(1));
        hprof_add_elements(w, NULL, 3 * shape);
        hprof_end(w);
    }
    dump *d = close_and_verify(w);
    assert(d);
    for (size_t shape = 0; shape < SHAPES; shape++)
        expect_retained_size(d, nodes[shape], SIZE - 8, SIZE + 8);
    dump_free(d);
}

static hprof_writer *write_as_names(const hprof_options *options, const char *name,
                                    size_t field_count, hprof_id *class_id) {
    const hprof_field field = {.name = name, .type = HPROF_INT32};
    const hprof_frame frame = {name, name, name, name, 1};
    hprof_writer *w = hprof_open_memory(options);
    *class_id = hprof_class(
        w, &(hprof_class_info){.name = name, .fields = &field, .field_count = field_count});
    const hprof_serial thread =
        hprof_thread(w, &(hprof_thread_info){.name = name, .frames = &frame, .frame_count = 1});
    hprof_trace(w, thread, (const hprof_frame[]){frame, frame}, 2);
    if (field_count)
        hprof_object(w, HPROF_NEW, name, HPROF_VALUES({name, hprof_int32(1)}));
    return w;
}

/* The class is found by the name that was given, and by both of those that the dump shows. Only a
 * name of the built-in classes' package may be rejected, for its fields. */
static void check_names(const hprof_options *options, const char *name, size_t field_count) {
    hprof_id id = 0;
    dump *d = close_and_verify(write_as_names(options, name, field_count, &id));
    if (!d) {
        assert(strncmp(name, "java", 4) == 0);
        return;
    }
    const dump_class *c = dump_find_class(d, id);
    assert(c && c->field_count == field_count);
    hprof_writer *w = write_as_names(options, name, field_count, &id);
    assert(hprof_find_class(w, c->name) == id && hprof_find_class(w, c->source_name) == id);
    assert(field_count || hprof_find_class(w, name) == id);

    /* A message must quote any name validly. */
    hprof_class(w, &(hprof_class_info){.name = name, .id = id});
    assert(!close_and_verify(w));
    dump_free(d);
}

void fuzz_text(input in) {
    hprof_options options = take_layout(&in);
    options.check = true;
    const uint8_t choice = take_byte(&in);
    const size_t heap_size = 1 + take_bits(&in, 2) % 2048, size = (size_t)(in.end - in.next);
    write_as_string(&options, in, size);
    write_with_size(&options, in, (hprof_encoding)(choice / 2 % 4), heap_size);
    const char *name = take_text(&in, size);
    write_as_node_names(&options, name, size);
    check_names(&options, name, choice % 2);
    free_blocks(&in);
}
