/* The libFuzzer target. Its first byte chooses between a sequence of calls and one text. */
#include "fuzz.h"

uint8_t take_byte(input *in) { return in->next < in->end ? *in->next++ : 0; }

uint64_t take_bits(input *in, size_t bytes) {
    uint64_t bits = 0;
    while (bytes--)
        bits = bits << 8 | take_byte(in);
    return bits;
}

hprof_options take_layout(input *in) {
    static const hprof_options layouts[] = {{.id_size = 8, .time_ms = 1},
                                            {.id_size = 4, .time_ms = 1},
                                            {.format = HPROF_ANDROID, .time_ms = 1}};
    return TAKE_ONE_OF(in, layouts);
}

void *allocate_list(input *in, size_t count, size_t item_size) {
    void *list = allocate_array(count, item_size);
    *APPEND(in->blocks, in->block_count) = list;
    return list;
}

void *allocate_block(input *in, size_t size) {
    return (uint8_t *)allocate_list(in, 1 + size, 1) + 1;
}

static void *fill(input *in, uint8_t *block, size_t size) {
    for (size_t i = 0; i < size && in->next < in->end; i++)
        block[i] = take_byte(in);
    return block;
}

void *take_bytes(input *in, size_t size) { return fill(in, allocate_block(in, size), size); }
char *take_text(input *in, size_t size) { return fill(in, allocate_block(in, size + 1), size); }

void free_blocks(input *in) {
    while (in->block_count)
        free(in->blocks[--in->block_count]);
    free(in->blocks);
    in->blocks = NULL;
}

size_t get_unit_size(hprof_encoding encoding) {
    return encoding == HPROF_UTF32 ? 4 : encoding == HPROF_UTF16 ? 2 : 1;
}

void expect_valid_result(const hprof_result *result) {
    const char *end = memchr(result->message, '\0', sizeof result->message);
    assert(end && dump_is_utf8(result->message, (size_t)(end - result->message)));
    assert((result->status == HPROF_OK) == (end == result->message));
    assert(result->status == HPROF_OK || !result->data);
    const size_t name_length = strspn(result->message, "abcdefghijklmnopqrstuvwxyz_1248");
    assert(result->status != HPROF_MISUSE ||
           (strncmp(result->message, "hprof_", 6) == 0 && result->message[name_length] == ':'));
}

dump *expect_valid_dump(const void *bytes, size_t size, unsigned allow) {
    dump *d = dump_parse(bytes, size);
    const char *fault = dump_check(d, allow);
    if (fault) {
        fprintf(stderr, "HPROF_OK, but the strict reader rejects the dump %s\n", fault);
        abort();
    }
    return d;
}

/* NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input in = {.next = data, .end = data + size};
    if (take_byte(&in) % 8 == 1)
        fuzz_text(in);
    else
        fuzz_calls(in);
    return 0;
}
