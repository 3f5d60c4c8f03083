/* Another thread may change an object while it is being written. What shows is then not defined,
 * but the writer stays within the object, and the dump is valid or rejected.
 *
 * To be sure of the timing, the change comes from a signal handler: all the object's earlier
 * pages change when its last page is first read. */
#define _DEFAULT_SOURCE
#include "support/pages.h"
#include "support/samples.h"

#include <signal.h>

static pages object;
static size_t earlier_bytes;
static uint32_t later_word;
static volatile sig_atomic_t has_changed;
static struct sigaction usual_action;

static void fill_earlier_pages(uint32_t word) {
    for (size_t at = 0; at < earlier_bytes; at += sizeof word)
        memcpy(object.start + at, &word, sizeof word);
}

static void change_earlier_pages(int number) {
    (void)number;
    has_changed = true;
    fill_earlier_pages(later_word);
    mprotect(object.start + earlier_bytes, page_size(), PROT_READ | PROT_WRITE);
    sigaction(SIGSEGV, &usual_action, NULL);
}

typedef void object_call(hprof_writer *w, const void *bytes, size_t size);

/* The last page is zero. A call that is rejected before it reaches that page sees no change. */
static void write_while_it_changes(void **state, object_call *call, uint32_t from, uint32_t to) {
    for (int is_first_object = 0; is_first_object <= 1; is_first_object++) {
        hprof_writer *w = open_memory(state);
        if (!is_first_object) /* The segment buffer then has its full capacity. */
            hprof_array(w, HPROF_NEW, HPROF_INT32, nullptr, MIB / 2);
        object = pages_map(earlier_bytes + page_size());
        fill_earlier_pages(from);
        later_word = to;
        has_changed = false;
        mprotect(object.start + earlier_bytes, page_size(), PROT_NONE);
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = change_earlier_pages}, &usual_action);
        call(w, object.start, earlier_bytes + page_size());
        sigaction(SIGSEGV, &usual_action, NULL);
        write_text(w, "after");

        const hprof_result result = hprof_close(w);
        if (result.status == HPROF_OK) {
            assert_true(has_changed);
            dump_free(read_strictly(result.data, result.size, ALLOW_DANGLING_REFS));
        } else {
            assert_int_equal(result.status, HPROF_MISUSE);
            assert_non_null(strstr(result.message, "4 bytes"));
        }
        free(result.data);
        pages_unmap(object);
    }
}

static void as_array(hprof_writer *w, const void *bytes, size_t size) {
    hprof_ref_array(w, 0x1000, 0, HPROF_REF, bytes, size / 8);
}

static void as_block(hprof_writer *w, const void *bytes, size_t size) {
    hprof_block(w, 0x1000, 0, 4 * size, bytes, size / 8);
}

static void as_added_run(hprof_writer *w, const void *bytes, size_t size) {
    hprof_begin_ref_array(w, 0x1000, 0, HPROF_POINTER, size / sizeof(void *));
    hprof_add_elements(w, bytes, size / sizeof(void *));
    hprof_end(w);
}

static void as_id_list(hprof_writer *w, const void *bytes, size_t size) {
    hprof_begin_record(w, HPROF_TAG_TRACE, 0);
    hprof_put_u4_list(w, (const uint32_t[]){77, 0, (uint32_t)(size / 8)}, 3);
    hprof_put_id_list(w, bytes, size / 8);
    hprof_end(w);
}

static void as_struct(hprof_writer *w, const void *bytes, size_t size) {
    hprof_field *fields = numbered_fields(size / 8);
    for (size_t i = 0; i < size / 8; i++)
        fields[i].type = HPROF_REF;
    const hprof_id wide = DECLARE(w, .name = "Wide", .fields = fields, .field_count = size / 8);
    hprof_instance(w, 0x1000, wide, bytes);
    free(fields);
}

static void as_node(hprof_writer *w, const void *bytes, size_t size) {
    hprof_begin_node(w, 0x1000, "list", 0);
    hprof_add_elements(w, bytes, size / 8);
    hprof_end(w);
}

static void wide_references_may_turn_narrow_during_the_call(void **state) {
    object_call *const calls[] = {as_array, as_block, as_added_run, as_id_list, as_struct, as_node};
    earlier_bytes = page_size();
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        write_while_it_changes(state, calls[i], 0x11111111, 0);
}

static hprof_encoding encoding;
static size_t heap_size;

static void as_text(hprof_writer *w, const void *bytes, size_t size) {
    const size_t unit = encoding == HPROF_UTF32 ? 4 : encoding == HPROF_UTF16 ? 2 : 1;
    hprof_text(w, 0x1000, encoding, bytes, size / unit, heap_size);
}

/* The words are ASCII, or else a character past U+FFFF in one of the encodings. */
static void text_may_change_its_length_in_the_dump_during_the_call(void **state) {
    static const uint32_t words[] = {0, 0x80989FF0, 0xDE00D83D, 0x1F600};
    /* A short text is decoded once, and a long one is counted first. */
    for (size_t form = 0; form < 3; form++) {
        earlier_bytes = form == 2 ? 256 * KIB : page_size();
        heap_size = form == 1 ? 16 * page_size() : 0;
        for (encoding = HPROF_UTF8; encoding <= HPROF_UTF32; encoding++)
            for (size_t i = 1; i < 16; i++)
                write_while_it_changes(state, as_text, words[i / 4], words[i % 4]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_layout(wide_references_may_turn_narrow_during_the_call, standard_4),
        in_layout(wide_references_may_turn_narrow_during_the_call, android_4),
        in_each_layout(text_may_change_its_length_in_the_dump_during_the_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
