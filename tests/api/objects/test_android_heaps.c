/* hprof_set_heap. */
#include "support/samples.h"

static const struct {
    hprof_heap heap;
    const char *name;
} heaps[] = {
    {HPROF_HEAP_APP, "app"},
    {HPROF_HEAP_IMAGE, "image"},
    {HPROF_HEAP_DEFAULT, "default"},
    {HPROF_HEAP_ZYGOTE, "zygote"},
};

static size_t count_heap_infos(const dump *d) {
    size_t count = 0;
    for (size_t i = 0; i < d->subrecord_count; i++)
        count += d->subrecords[i].tag == SUB_HEAP_INFO;
    return count;
}

static void heap_holds_for_the_next_objects_and_has_its_name(void **state) {
    for (heap_mode mode = SPOOLED; mode <= STREAMED; mode++) {
        hprof_writer *w = with_list(open_memory(state), 1, mode);
        for (size_t i = 0; i < COUNT_OF(heaps); i++) {
            hprof_set_heap(w, heaps[i].heap);
            hprof_instance(w, 0x1000 + 8 * i, NODE_CLASS, &(node){0, 0});
            hprof_string(w, 0x2000 + 8 * i, "text", 4);
            hprof_block(w, 0x3000 + 8 * i, 0, 40, NULL, 0);
        }
        dump *d = close_and_read(w);
        for (size_t i = 0; i < COUNT_OF(heaps); i++) {
            const dump_object *first = object_with_id(d, 0x1000 + 8 * i);
            for (const dump_object *o = first; o < first + 4; o++)
                assert_int_equal(o->heap, heaps[i].heap);
            const uint8_t *info = d->bytes + first->offset - 9; /* tag, heap, name */
            assert_int_equal(info[0], SUB_HEAP_INFO);
            assert_string_equal(dump_find_name(d, dump_big_endian(info + 5, 4))->text,
                                heaps[i].name);
        }
        dump_free(d);
    }
}

static void class_keeps_the_heap_that_it_was_declared_in(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id early = hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, 1);
    hprof_set_heap(w, HPROF_HEAP_ZYGOTE);
    const hprof_id text = write_text(w, "makes String");
    const hprof_id loaded = DECLARE(w, .name = "app.Loaded", .loader = text);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_begin_heap(w);
    const hprof_id late = hprof_instance(w, HPROF_NEW, loaded, NULL);

    dump *d = close_and_read(w);
    assert_int_equal(class_with_id(d, loaded)->heap, HPROF_HEAP_ZYGOTE);
    assert_int_equal(class_named(d, "java.lang.String")->heap, HPROF_HEAP_DEFAULT);
    assert_int_equal(object_with_id(d, early)->heap, HPROF_HEAP_DEFAULT);
    assert_int_equal(object_with_id(d, text)->heap, HPROF_HEAP_ZYGOTE);
    assert_int_equal(object_with_id(d, late)->heap, HPROF_HEAP_APP);
    dump_free(d);
}

static void every_segment_restates_its_heap(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_set_heap(w, HPROF_HEAP_IMAGE);
    with_list(w, LONG_LIST, STREAMED);
    hprof_array(w, HPROF_NEW, HPROF_INT32, NULL, MIB);
    dump *d = close_and_read(w);
    assert_true(d->segment_count >= 4);
    for (const dump_record *r = d->records; r < d->records + d->record_count; r++)
        if (r->tag == TAG_SEGMENT)
            assert_int_equal(d->subrecords[r->first_subrecord].tag, SUB_HEAP_INFO);
    for (size_t i = 0; i < d->object_count; i++)
        assert_int_equal(d->objects[i].heap, HPROF_HEAP_IMAGE);
    dump_free(d);
}

/* Android Studio lists only the roots of the default heap. */
static void roots_are_in_the_default_heap(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_root(w, write_text(w, "rooted"));
    dump *d = close_and_read(w);
    uint64_t heap = HPROF_HEAP_DEFAULT;
    for (const dump_record *s = d->subrecords; s < d->subrecords + d->subrecord_count; s++) {
        if (s->tag == SUB_HEAP_INFO)
            heap = dump_big_endian(s->body, 4);
        else if (s->tag < SUB_CLASS)
            assert_int_equal(heap, HPROF_HEAP_DEFAULT);
    }
    dump_free(d);
}

static void change_of_heap_leaves_an_open_object_where_it_began(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_set_heap(w, HPROF_HEAP_APP);
    const hprof_id open = hprof_begin_array(w, HPROF_NEW, HPROF_INT8, 2 * MIB);
    hprof_set_heap(w, HPROF_HEAP_IMAGE);
    hprof_add_elements(w, NULL, 2 * MIB);
    hprof_end(w);
    const hprof_id next = hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, 1);
    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, open)->heap, HPROF_HEAP_APP);
    assert_int_equal(object_with_id(d, next)->heap, HPROF_HEAP_IMAGE);
    dump_free(d);
}

static void subrecord_takes_the_heap_in_force_at_its_begin(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_begin_subrecord(w, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    hprof_set_heap(w, HPROF_HEAP_IMAGE);
    put_byte_array_body(w, 0x1000, 0);
    hprof_end(w);
    const hprof_id next = hprof_array(w, HPROF_NEW, HPROF_INT8, NULL, 1);
    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, 0x1000)->heap, HPROF_HEAP_APP);
    assert_int_equal(object_with_id(d, next)->heap, HPROF_HEAP_IMAGE);
    dump_free(d);
}

static void dump_that_uses_no_heap_states_none(void **state) {
    dump *d = close_and_read(with_list(open_memory(state), SHORT_LIST, SPOOLED));
    assert_int_equal(count_heap_infos(d), 0);
    dump_free(d);
}

static void standard_format_shows_no_heap(void **state) {
    hprof_writer *w = open_memory(state);
    hprof_set_heap(w, HPROF_HEAP_APP);
    dump *d = close_and_read(with_list(w, SHORT_LIST, SPOOLED));
    assert_int_equal(count_heap_infos(d), 0);
    dump_free(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_layout(heap_holds_for_the_next_objects_and_has_its_name, android_4),
        in_layout(class_keeps_the_heap_that_it_was_declared_in, android_4),
        in_layout(every_segment_restates_its_heap, android_4),
        in_layout(roots_are_in_the_default_heap, android_4),
        in_layout(change_of_heap_leaves_an_open_object_where_it_began, android_4),
        in_layout(subrecord_takes_the_heap_in_force_at_its_begin, android_4),
        in_layout(dump_that_uses_no_heap_states_none, android_4),
        in_layout(standard_format_shows_no_heap, standard_4),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
