/* Times hprof_text in each encoding, short and long, with and without a size. */
#include "bench.h"
#include "tests/support/random.h"

#include <stdlib.h>

enum { POOL_CHARACTERS = 300000, CHARACTERS_WRITTEN = 15000000, HEADER_SIZE = 32 };

typedef struct {
    const char *label;
    hprof_encoding encoding;
    uint32_t first_letter; /* The foreign letters are the 26 code points from this one. */
    unsigned percent;      /* This share of the letters is foreign, and the rest is ASCII. */
} language;

/* The size that is passed is none, or a header plus the text, or a header plus four times that. */
typedef enum { NO_SIZE, EXACT_SIZE, SPARE_CAPACITY, SIZE_KIND_COUNT } size_kind;

typedef struct {
    const uint8_t *units;
    size_t count, bytes;
} string;

/* The dump goes round these different strings until it has written enough. */
typedef struct {
    hprof_encoding encoding;
    uint8_t *memory;
    string *strings;
    size_t string_count, strings_written;
    size_kind size;
} pool;

static size_t get_unit_size(hprof_encoding encoding) {
    return encoding == HPROF_UTF32 ? 4 : encoding == HPROF_UTF16 ? 2 : 1;
}

static size_t encode_utf8(uint8_t *out, uint32_t c) {
    static const uint8_t lead_marks[] = {0, 0, 0xC0, 0xE0, 0xF0};
    const size_t size = c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, c >>= 6)
        out[i] = (uint8_t)(0x80 | (c & 0x3F));
    out[0] = (uint8_t)(lead_marks[size] | c);
    return size;
}

static size_t encode_utf16(uint8_t *out, uint32_t c) {
    const uint16_t single = (uint16_t)c;
    const uint16_t pair[] = {(uint16_t)(0xD7C0 + (c >> 10)), (uint16_t)(0xDC00 | (c & 0x3FF))};
    const size_t size = c < 0x10000 ? sizeof single : sizeof pair;
    memcpy(out, c < 0x10000 ? &single : pair, size);
    return size;
}

/* Returns the number of bytes that the code point took. */
static size_t encode_code_point(uint8_t *out, hprof_encoding encoding, uint32_t c) {
    switch (encoding) {
    case HPROF_UTF8: return encode_utf8(out, c);
    case HPROF_UTF16: return encode_utf16(out, c);
    case HPROF_UTF32: memcpy(out, &c, sizeof c); return sizeof c;
    default: *out = (uint8_t)c; return 1;
    }
}

static pool create_pool(const language *l, size_t length) {
    pool p = {.encoding = l->encoding,
              .memory = allocate_zeroed(POOL_CHARACTERS, 4),
              .string_count = POOL_CHARACTERS / length,
              .strings_written = CHARACTERS_WRITTEN / length};
    p.strings = allocate_zeroed(p.string_count, sizeof *p.strings);
    rng random = {1};
    uint8_t *top = p.memory;
    for (size_t i = 0; i < p.string_count; i++) {
        size_t bytes = 0;
        for (size_t n = 0; n < length; n++) {
            const uint32_t first = random_below(&random, 100) < l->percent ? l->first_letter : 'a';
            bytes += encode_code_point(top + bytes, l->encoding,
                                       first + (uint32_t)random_below(&random, 26));
        }
        p.strings[i] = (string){top, bytes / get_unit_size(l->encoding), bytes};
        top += bytes;
    }
    return p;
}

static size_t get_heap_size(size_kind kind, const string *s) {
    return kind == NO_SIZE ? 0 : HEADER_SIZE + (kind == SPARE_CAPACITY ? 4 : 1) * s->bytes;
}

static void write_strings(hprof_writer *w, const void *input, const setup *) {
    const pool *p = input;
    hprof_id id = 0x10000000;
    hprof_begin_heap(w);
    for (size_t written = 0; written < p->strings_written; written += p->string_count) {
        for (const string *s = p->strings; s < p->strings + p->string_count; s++) {
            const size_t size = get_heap_size(p->size, s);
            hprof_text(w, id, p->encoding, s->units, s->count, size);
            id += (get_heap_size(SPARE_CAPACITY, s) + 15) / 16 * 16;
        }
    }
}

static void time_sizes(const language *l, size_t length, timing timings[SIZE_KIND_COUNT]) {
    pool p = create_pool(l, length);
    for (p.size = NO_SIZE; p.size < SIZE_KIND_COUNT; p.size++)
        timings[p.size] =
            time_calls(write_strings, &p, (setup){.to = TO_DISCARD, .runs = SLOW_RUNS});
    free(p.memory);
    free(p.strings);
}

static void report_language(const language *l) {
    static const size_t lengths[] = {30, 3000};
    timing timings[COUNT_OF(lengths)][SIZE_KIND_COUNT];
    printf("%-22s", l->label);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        time_sizes(l, lengths[i], timings[i]);
        printf(" |");
        for (size_kind size = NO_SIZE; size < SIZE_KIND_COUNT; size++)
            printf(" %8.1f",
                   get_nanoseconds_each(timings[i][size], CHARACTERS_WRITTEN / lengths[i]));
    }
    if (timings[0][0].baseline_seconds) {
        printf("\n%-22s", "  times the baseline");
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            printf(" |");
            for (size_kind size = NO_SIZE; size < SIZE_KIND_COUNT; size++)
                printf(" %8.2f", timings[i][size].baseline_seconds / timings[i][size].seconds);
        }
    }
    putchar('\n');
}

void report_text() {
    enum { ACCENTED = 0xE0, JAPANESE = 0x3042, EMOJI = 0x1F600 };
    static const language languages[] = {
        {"UTF-8, ASCII", HPROF_UTF8, 0, 0},
        {"UTF-8, 10% accented", HPROF_UTF8, ACCENTED, 10},
        {"UTF-8, Japanese", HPROF_UTF8, JAPANESE, 100},
        {"UTF-8, 10% emoji", HPROF_UTF8, EMOJI, 10},
        {"Latin-1, ASCII", HPROF_LATIN1, 0, 0},
        {"Latin-1, 10% accented", HPROF_LATIN1, ACCENTED, 10},
        {"UTF-16, ASCII", HPROF_UTF16, 0, 0},
        {"UTF-16, Japanese", HPROF_UTF16, JAPANESE, 100},
        {"UTF-16, 10% emoji", HPROF_UTF16, EMOJI, 10},
        {"UTF-32, ASCII", HPROF_UTF32, 0, 0},
        {"UTF-32, Japanese", HPROF_UTF32, JAPANESE, 100},
        {"UTF-32, 10% emoji", HPROF_UTF32, EMOJI, 10},
    };
    puts("\nhprof_text, in ns a string to a callback that discards");
    printf("%-22s | %-26s | %s\n", "", "30 characters", "3,000 characters");
    printf("%-22s | %8s %8s %8s | %8s %8s %8s\n", "Size given", "none", "exact", "4 times", "none",
           "exact", "4 times");
    for (size_t i = 0; i < COUNT_OF(languages); i++)
        report_language(&languages[i]);
}
