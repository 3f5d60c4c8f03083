/* hprof_writer: write HPROF heap dumps from any runtime. MIT licence; see LICENSE.
 *
 * hprof_writer.h is the manual. This file has the modules below; search for "Module: NAME". A
 * module calls only those above it, writes only its own structs, and prefixes its functions with
 * its name.
 *
 * Leaf modules:
 *     bytes         big-endian loads and stores
 *     format        HPROF's types, and the headers of its records
 *     simd          vector code and copy plans
 *     utf           decoding and sanitizing text
 *     os            the clock, descriptors and files
 *     lock          the caller's lock, made recursive
 *     error         the first error and its message
 *     alloc         the allocator, the arena and pools
 *     buffer        growable byte buffers
 *     table         hash tables with integer keys
 *     interner      hash tables with byte strings as keys
 *     names         the formats of class names
 *     key_trie      sequences of keys, with an inline cache at each step
 *     quota         the bound on memory for generated classes
 *     id_allocator  generated ids, and their collisions with the caller's
 *     id_set        the state behind `check` and `follow`
 *
 * Modules that take their own state, and call other modules:
 *     output        the five outputs, and putting the metadata ahead of pending segments
 *     segments      the segment buffer, streaming, separators, Android's heaps
 *     classes       names, classes and their records
 *     stacks        frames, traces and threads
 *     sizes         chains of objects that add up to a size
 *     shapes        the classes that nodes are written as
 *     scope         what has been begun and not ended
 *
 * Modules that take the writer, which embeds their state:
 *     writer        struct hprof_writer; and, just above api, its lifetime
 *     objects       what all objects share: validating ids, sizes and references
 *     instances     instances from structs, and incremental ones
 *     bindings      instances from named values
 *     arrays        arrays and blocks
 *     strings       text
 *     nodes         nodes
 *     roots         roots, and threads' objects
 *     records       raw records
 *     passes        completing the metadata, in one pass or two
 *     api           the public calls, and the transitions between scopes
 *
 * A function that can fail reports the error itself, and returns false, 0 or NULL. The error is
 * sticky, so a caller may also go on and test error_is_ok later. */

/* These must precede every system header. They request all of the system's interfaces even under
 * -std=c99 or a stricter POSIX level, and large files and dates on 32-bit hosts. */
#undef _POSIX_C_SOURCE
#undef _XOPEN_SOURCE
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#define _TIME_BITS 64
#endif
#ifndef _CRT_SECURE_NO_WARNINGS
#define _CRT_SECURE_NO_WARNINGS
#endif

#include "hprof_writer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

#ifndef HPROF_ASSERT
#define HPROF_ASSERT(condition) ((void)0)
#endif

/* NOINLINE keeps a slow path out of its caller, so that the fast path need not save registers.
 * FLATTEN inlines all other calls into one of the functions that run for each object.
 * ALWAYS_INLINE is for functions that are specialized by constant arguments. */
#if defined(__GNUC__) || defined(__clang__)
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PREFETCH(address) __builtin_prefetch(address)
#define PRINTF_LIKE(index) __attribute__((format(PRINTF_DIALECT, index, (index) + 1)))
#else
#define NOINLINE
#define COLD
#define LIKELY(condition) (condition)
#define UNLIKELY(condition) (condition)
#define PREFETCH(address) ((void)(address))
#define PRINTF_LIKE(index)
#endif

#if (defined(__GNUC__) || defined(__clang__)) && !defined(__OPTIMIZE_SIZE__)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define FLATTEN __attribute__((flatten))
#else
#define ALWAYS_INLINE inline
#define FLATTEN
#endif

#ifdef __clang__
#define PRINTF_DIALECT printf
#else
#define PRINTF_DIALECT gnu_printf /* MinGW's default dialect has no %zu. */
#endif

#if defined(__GNUC__) && (__GNUC__ >= 8 || (defined(__clang__) && __clang_major__ >= 13))
#define UNROLLED _Pragma("GCC unroll 16")
#else
#define UNROLLED
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define MAX_OBJECT_SIZE ((uint64_t)1 << 40)

enum {
    /* Readers take counts and lengths as signed, which sets most of these limits. */
    MAX_FIELD_COUNT = 32767,
    MAX_NAME_SIZE = 1 << 24,
    MAX_FRAME_COUNT = 1 << 24,
    MAX_RECORD_SIZE = INT32_MAX - 63,

    /* Objects are written a chunk at a time. The record that crosses a chunk's end uses
     * the slack. */
    CHUNK_SIZE = 1 << 20,
    CHUNK_SLACK = 1 << 12,

    /* Every buffer is followed by this many bytes, so a store may write more than it appends. */
    BUFFER_PADDING = 64
};

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline uint64_t min_uint64(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* `unit` is a power of two. */
static inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) & ~(unit - 1); }

/* ==== Module: bytes ========================================================================== */

static inline bool bytes_host_is_big_endian(void) {
    const uint16_t one = 1;
    return *(const uint8_t *)&one == 0;
}

/* Converts between the host's byte order and big-endian. Compilers make one instruction of this. */
static inline uint64_t bytes_swap_uint64(uint64_t value) {
    if (bytes_host_is_big_endian())
        return value;
    value = (value & 0x00FF00FF00FF00FF) << 8 | (value >> 8 & 0x00FF00FF00FF00FF);
    value = (value & 0x0000FFFF0000FFFF) << 16 | (value >> 16 & 0x0000FFFF0000FFFF);
    return value << 32 | value >> 32;
}

/* Returns the index of the lowest set bit, by a de Bruijn sequence. `bits` is not 0. */
static inline unsigned bytes_find_lowest_bit(uint64_t bits) {
    static const uint8_t indices[] = {
        0,  1,  48, 2,  57, 49, 28, 3,  61, 58, 50, 42, 38, 29, 17, 4,  62, 55, 59, 36, 53, 51,
        43, 22, 45, 39, 33, 30, 24, 18, 12, 5,  63, 47, 56, 27, 60, 41, 37, 16, 54, 35, 52, 21,
        44, 32, 23, 11, 46, 26, 40, 15, 34, 20, 31, 10, 25, 14, 19, 9,  13, 8,  7,  6};
    return indices[(bits & (0 - bits)) * 0x03F79D71B4CB0A89 >> 58];
}

/* The stores return the end of what they stored. */

/* Stores the low `width` bytes of `bits`. To avoid a branch it always writes 8 bytes, the rest
 * being zeros, so use it only for appending. */
static inline uint8_t *bytes_store(uint8_t *p, uint64_t bits, size_t width) {
    HPROF_ASSERT(width >= 1 && width <= 8);
    bits = bytes_swap_uint64(bits << ((0 - 8 * width) & 63));
    memcpy(p, &bits, 8);
    return p + width;
}

/* Writes at least 16 bytes, so that a few zeros need no call. Use it only for appending. */
static inline uint8_t *bytes_store_zeros(uint8_t *p, size_t size) {
    memset(p, 0, 16);
    if (size > 16)
        memset(p, 0, size);
    return p + size;
}

/* Copies from one buffer to another in steps of 32 bytes, which the buffers' padding allows. */
static inline uint8_t *bytes_store_padded(uint8_t *p, const uint8_t *source, size_t size) {
    size_t offset = 0;
    do {
        memcpy(p + offset, source + offset, 32);
        offset += 32;
    } while (offset < size);
    return p + size;
}

/* The remaining stores write nothing past the value. */

static inline uint8_t *bytes_store_u1(uint8_t *p, unsigned value) {
    *p = (uint8_t)value;
    return p + 1;
}

static inline uint8_t *bytes_store_u2(uint8_t *p, uint32_t value) {
    const uint16_t bits = (uint16_t)value;
    const uint16_t swapped = bytes_host_is_big_endian() ? bits : (uint16_t)(bits << 8 | bits >> 8);
    memcpy(p, &swapped, 2);
    return p + 2;
}

static inline uint8_t *bytes_store_u4(uint8_t *p, uint64_t value) {
    uint32_t bits = (uint32_t)value;
    if (!bytes_host_is_big_endian())
        bits = bits << 24 | (bits & 0xFF00) << 8 | (bits >> 8 & 0xFF00) | bits >> 24;
    memcpy(p, &bits, 4);
    return p + 4;
}

static inline uint8_t *bytes_store_id(uint8_t *p, hprof_id id, size_t id_size) {
    return LIKELY(id_size == 8) ? bytes_store(p, id, 8) : bytes_store_u4(p, id);
}

static inline uint8_t *bytes_store_copy(uint8_t *p, const void *source, size_t size) {
    return (uint8_t *)memcpy(p, source, size) + size;
}

/* Stores a C string and its NUL, and returns the address of the NUL. */
static uint8_t *bytes_store_string(uint8_t *p, const char *text) {
    return bytes_store_copy(p, text, strlen(text) + 1) - 1;
}

/* Stores a number as text. snprintf would not be safe in a signal handler. */
static uint8_t *bytes_store_digits(uint8_t *p, uint64_t number, unsigned base) {
    uint64_t divisor = 1;
    while (number / divisor >= base)
        divisor *= base;
    for (; divisor; divisor /= base)
        p = bytes_store_u1(p, (uint8_t)"0123456789abcdef"[number / divisor % base]);
    return p;
}

/* Loads a big-endian value. It reads 8 bytes, whatever the width. */
static inline uint64_t bytes_load_big_endian(const uint8_t *p, size_t width) {
    uint64_t bits;
    HPROF_ASSERT(width >= 1 && width <= 8);
    memcpy(&bits, p, 8);
    return bytes_swap_uint64(bits) >> (64 - 8 * width);
}

/* As bytes_load_big_endian, but it reads only 4 bytes. */
static inline uint32_t bytes_load_u4(const uint8_t *p) {
    return (uint32_t)p[0] << 24 | (uint32_t)p[1] << 16 | (uint32_t)p[2] << 8 | p[3];
}

static inline hprof_id bytes_load_id(const uint8_t *p, size_t id_size) {
    return LIKELY(id_size == 8) ? bytes_load_big_endian(p, 8) : bytes_load_u4(p);
}

/* Loads a value in the host's byte order, at any alignment. */
static inline uint64_t bytes_load(const void *p, size_t size) {
    uint64_t u8;
    uint32_t u4;
    uint16_t u2;
    switch (size) {
    case 8: memcpy(&u8, p, 8); return u8;
    case 4: memcpy(&u4, p, 4); return u4;
    case 2: memcpy(&u2, p, 2); return u2;
    default: return *(const uint8_t *)p;
    }
}

/* Stores four bytes as four big-endian 16-bit units. */
static inline void bytes_widen_four(uint8_t *out, const uint8_t *in) {
    uint64_t units = bytes_load(in, 4);
    units = (units | units << 16) & 0x0000FFFF0000FFFF;
    units = (units | units << 8) & 0x00FF00FF00FF00FF;
    units <<= bytes_host_is_big_endian() ? 0 : 8;
    memcpy(out, &units, 8);
}

/* Returns the OR of the elements. */
static ALWAYS_INLINE uint64_t bytes_convert_loop(uint8_t *out, const uint8_t *in, size_t count,
                                                 size_t size, size_t width) {
    uint64_t all_bits = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = bytes_load(in + i * size, size);
        bytes_store(out + i * width, bits, width);
        all_bits |= bits;
    }
    return all_bits;
}

/* Stores `count` elements of `size` bytes as big-endian values of `width` bytes. The result is
 * above UINT32_MAX if an 8-byte element did not fit in 4. Each case becomes a loop with constant
 * sizes. */
static NOINLINE uint64_t bytes_convert(uint8_t *out, const uint8_t *in, size_t count, size_t size,
                                       size_t width) {
    switch (size << 4 | width) {
    case 0x84: return bytes_convert_loop(out, in, count, 8, 4);
    case 0x88: bytes_convert_loop(out, in, count, 8, 8); break;
    case 0x48: bytes_convert_loop(out, in, count, 4, 8); break;
    case 0x44: bytes_convert_loop(out, in, count, 4, 4); break;
    case 0x42: bytes_convert_loop(out, in, count, 4, 2); break;
    case 0x41: bytes_convert_loop(out, in, count, 4, 1); break;
    case 0x22: bytes_convert_loop(out, in, count, 2, 2); break;
    case 0x21: bytes_convert_loop(out, in, count, 2, 1); break;
    default:
        HPROF_ASSERT(size == 1 && width == 2);
        for (; count >= 4; count -= 4, in += 4, out += 8)
            bytes_widen_four(out, in);
        bytes_convert_loop(out, in, count, 1, 2);
    }
    return 0;
}

/* It takes two rounds to spread keys that come in regular steps. */
static inline uint64_t bytes_mix(uint64_t key) {
    key *= 0x9E3779B97F4A7C15;
    return (key ^ key >> 32) * 0x9E3779B97F4A7C15;
}

/* Packs up to 8 bytes into a word that differs for any two strings of that size. */
static inline uint64_t bytes_pack_short(const uint8_t *p, size_t size) {
    if (size >= 4)
        return bytes_load(p, 4) << 32 | bytes_load(p + size - 4, 4);
    return size ? (uint64_t)p[0] << 16 | (uint64_t)p[size / 2] << 8 | p[size - 1] : 0;
}

/* The result is not mixed; the hash tables do that. */
static inline uint64_t bytes_hash(const void *bytes, size_t size) {
    const uint8_t *p = (const uint8_t *)bytes;
    uint64_t hash = size;
    if (size <= 8)
        return hash ^ bytes_pack_short(p, size) * 0xD6E8FEB86659FD93;
    for (size_t i = 0; i < size - 8; i += 8)
        hash = bytes_mix(hash ^ bytes_load(p + i, 8));
    return hash ^ bytes_load(p + size - 8, 8);
}

/* As memcmp for equality, but up to 16 bytes need no call. */
static inline bool bytes_are_equal(const void *first, const void *second, size_t size) {
    const uint8_t *a = (const uint8_t *)first, *b = (const uint8_t *)second;
    if (size <= 8)
        return bytes_pack_short(a, size) == bytes_pack_short(b, size);
    if (size > 16)
        return memcmp(a, b, size) == 0;
    return bytes_load(a, 8) == bytes_load(b, 8) &&
           bytes_load(a + size - 8, 8) == bytes_load(b + size - 8, 8);
}

/* ==== Module: format ========================================================================= */

enum {
    RECORD_HEADER_SIZE = 9, /* tag, microseconds since the file's time, length */
    HEAP_INFO_SIZE = 9,     /* tag, heap, name; only with 4-byte ids */
    EMPTY_TRACE = 1,        /* The serial of the trace for objects that have none. */
    FIRST_NAME_ID = 0x40000001
};

/* What the options mean for the encoding. */
typedef struct {
    size_t id_size;
    hprof_id max_id;
    bool is_android, is_blank;
    uint8_t widths[HPROF_REF32 + 1]; /* Of each type in the dump. */

    /* A value of each type can be stored as it is if its bits are at most this. Others are
     * references that are too wide, or numbers that blank_arrays hides. */
    uint64_t max_bits[HPROF_REF32 + 1];
} dump_format;

/* The names of Android's heaps are the first in an Android dump, in this order. */
static const struct {
    int heap;
    char name[8];
} HEAPS[] = {{HPROF_HEAP_DEFAULT, "default"},
             {HPROF_HEAP_APP, "app"},
             {HPROF_HEAP_IMAGE, "image"},
             {HPROF_HEAP_ZYGOTE, "zygote"}};

/* Returns COUNT_OF(HEAPS) if there is no such heap. */
static size_t format_find_heap(int heap) {
    size_t index = 0;
    while (index < COUNT_OF(HEAPS) && HEAPS[index].heap != heap)
        index++;
    return index;
}

static inline bool format_is_primitive(hprof_type type) {
    return type >= HPROF_BOOL && type <= HPROF_INT64;
}

static inline bool format_is_number(hprof_type type) {
    return type > HPROF_BOOL && type <= HPROF_INT64;
}

static inline bool format_is_reference(hprof_type type) {
    return type == HPROF_REF || type == HPROF_POINTER || type == HPROF_REF32;
}

static inline bool format_is_known_type(hprof_type type) {
    return format_is_reference(type) || format_is_primitive(type);
}

static inline hprof_type format_get_dump_type(hprof_type type) {
    return format_is_reference(type) ? HPROF_REF : type;
}

/* Returns the size of a value in the caller's memory. */
static inline size_t format_get_memory_size(hprof_type type) {
    static const uint8_t sizes[] = {0, 0, 8, 0, 1, 2, 4, 8, 1, 2, 4, 8, sizeof(void *), 4};
    HPROF_ASSERT(format_is_known_type(type));
    return sizes[type];
}

static const char *format_get_type_name(hprof_type type) {
    static const char names[][14] = {
        "HPROF_REF",     "",           "HPROF_BOOL",  "HPROF_CHAR16", "HPROF_FLOAT32",
        "HPROF_FLOAT64", "HPROF_INT8", "HPROF_INT16", "HPROF_INT32",  "HPROF_INT64",
        "HPROF_POINTER", "HPROF_REF32"};
    return format_is_known_type(type) ? names[type - HPROF_REF] : "unknown";
}

static void format_init(dump_format *format, const hprof_options *options) {
    format->id_size = options->id_size;
    format->max_id = options->id_size == 4 ? UINT32_MAX : UINT64_MAX;
    format->is_android = options->format == HPROF_ANDROID;
    format->is_blank = options->blank_arrays;
    for (int i = HPROF_REF; i <= HPROF_REF32; i++) {
        const hprof_type type = (hprof_type)i;
        if (format_is_reference(type)) {
            format->widths[i] = (uint8_t)format->id_size;
            format->max_bits[i] = format->max_id;
        } else if (format_is_primitive(type)) {
            format->widths[i] = (uint8_t)format_get_memory_size(type);
            format->max_bits[i] = format->is_blank && format_is_number(type) ? 0 : UINT64_MAX;
        }
    }
}

/* Zeroes a number that blank_arrays hides. Returns false for a reference that is too wide. `type`
 * is a known one. */
static inline bool format_prepare_bits(const dump_format *format, unsigned type, uint64_t *bits) {
    if (LIKELY(*bits <= format->max_bits[type]))
        return true;
    *bits = 0;
    return format->max_bits[type] == 0;
}

/* ---- Sizes that readers show ---- */

/* Returns the size in MAT of an instance that has `values_size` bytes of fields. */
static inline uint64_t format_get_instance_size(const dump_format *format, uint64_t values_size) {
    return (2 * format->id_size + values_size + 7) / 8 * 8;
}

/* Returns the size in MAT of an array that has `elements_size` bytes of elements. */
static inline uint64_t format_get_array_size(const dump_format *format, uint64_t elements_size) {
    return (3 * format->id_size + elements_size + 7) / 8 * 8;
}

/* ---- Headers ---- */

static uint8_t *format_store_record_header(uint8_t *p, unsigned tag, uint32_t time_us,
                                           uint64_t length) {
    HPROF_ASSERT(length <= UINT32_MAX);
    return bytes_store_u4(bytes_store_u4(bytes_store_u1(p, tag), time_us), length);
}

static uint8_t *format_store_heap_info(uint8_t *p, int heap) {
    p = bytes_store_u4(bytes_store_u1(p, HPROF_TAG_HEAP_DUMP_INFO), (uint64_t)heap);
    return bytes_store_u4(p, FIRST_NAME_ID + format_find_heap(heap));
}

/* Every class and object starts with: tag, id, trace serial */
static inline uint8_t *format_store_object_header(uint8_t *p, size_t id_size, unsigned tag,
                                                  hprof_id id, hprof_serial trace) {
    return bytes_store_u4(bytes_store_id(bytes_store_u1(p, tag), id, id_size), trace);
}

static inline size_t format_get_instance_header_size(size_t id_size) { return 2 * id_size + 9; }

/* An instance goes on with its class and the size of its values. */
static inline uint8_t *format_store_instance_header(uint8_t *p, size_t id_size, hprof_id id,
                                                    hprof_serial trace, hprof_id class_id,
                                                    size_t values_size) {
    p = format_store_object_header(p, id_size, HPROF_TAG_INSTANCE_DUMP, id, trace);
    return bytes_store_u4(bytes_store_id(p, class_id, id_size), values_size);
}

static inline size_t format_get_array_header_size(size_t id_size, bool has_references) {
    return id_size + 9 + (has_references ? id_size : 1);
}

/* An array goes on with its count, and then its class or, if class_id is 0, its elements' type. */
static inline uint8_t *format_store_array_header(uint8_t *p, size_t id_size, hprof_id id,
                                                 hprof_serial trace, hprof_id class_id,
                                                 hprof_type type, size_t count) {
    const unsigned tag = class_id ? HPROF_TAG_OBJECT_ARRAY_DUMP : HPROF_TAG_PRIMITIVE_ARRAY_DUMP;
    HPROF_ASSERT(count <= INT32_MAX);
    p = bytes_store_u4(format_store_object_header(p, id_size, tag, id, trace), count);
    return class_id ? bytes_store_id(p, class_id, id_size) : bytes_store_u1(p, type);
}

/* Returns whether one segment can hold an array with `elements_size` bytes of elements. */
static inline bool format_array_fits_record(const dump_format *format, bool has_references,
                                            uint64_t elements_size) {
    const size_t header_size = format_get_array_header_size(format->id_size, has_references);
    return (format->is_android ? HEAP_INFO_SIZE : 0) + header_size + elements_size <= INT32_MAX;
}

/* Returns the size of a root's sub-record, or 0 if the tag is not a root's. After the id come a
 * handle; a thread and a frame or trace; a thread; or nothing. */
static inline size_t format_get_root_size(size_t id_size, unsigned tag) {
    switch (tag) {
    case HPROF_TAG_ROOT_JNI_GLOBAL: return 1 + 2 * id_size;
    case HPROF_TAG_ROOT_JNI_LOCAL:
    case HPROF_TAG_ROOT_JAVA_FRAME:
    case HPROF_TAG_ROOT_THREAD_OBJECT:
    case HPROF_TAG_ROOT_JNI_MONITOR: return 1 + id_size + 8;
    case HPROF_TAG_ROOT_NATIVE_STACK:
    case HPROF_TAG_ROOT_THREAD_BLOCK: return 1 + id_size + 4;
    case HPROF_TAG_ROOT_UNKNOWN:
    case HPROF_TAG_ROOT_STICKY_CLASS:
    case HPROF_TAG_ROOT_MONITOR_USED:
    case HPROF_TAG_ROOT_INTERNED_STRING:
    case HPROF_TAG_ROOT_FINALIZING:
    case HPROF_TAG_ROOT_DEBUGGER:
    case HPROF_TAG_ROOT_REFERENCE_CLEANUP:
    case HPROF_TAG_ROOT_VM_INTERNAL: return 1 + id_size;
    default: return 0;
    }
}

/* ==== Module: simd =========================================================================== */

/* One step of a copy plan, which turns 16 bytes of a struct into up to 16 bytes of its record. */
typedef struct {
    uint8_t shuffle[16];   /* For each byte of the record, a byte of the struct; 0x80 for a zero. */
    uint8_t high_mask[16]; /* 0xFF for the bytes of a reference that a 4-byte id cannot hold. */
    uint32_t source_offset, target_offset;
} copy_step;

static void simd_init_step(copy_step *step, size_t source_offset, size_t target_offset) {
    memset(step->shuffle, 0x80, sizeof step->shuffle);
    memset(step->high_mask, 0, sizeof step->high_mask);
    step->source_offset = (uint32_t)source_offset;
    step->target_offset = (uint32_t)target_offset;
}

/* Makes the step copy a little-endian member of `size` bytes to a value of `width` bytes. */
static void simd_add_member(copy_step *step, size_t source_offset, size_t size,
                            size_t target_offset, size_t width) {
    const size_t source = source_offset - step->source_offset;
    const size_t target = target_offset - step->target_offset;
    HPROF_ASSERT(source + size <= 16 && target + width <= 16);
    for (size_t i = 0; i < size; i++) {
        if (i < width)
            step->shuffle[target + width - 1 - i] = (uint8_t)(source + i);
        else
            step->high_mask[source + i] = 0xFF;
    }
}

/* Each architecture defines the following. Windows takes the portable code, because MinGW cannot
 * align the stack for AVX.
 *   simd_is_supported    whether this processor can run the other three
 *   simd_swap_prefix     makes a prefix of the elements big-endian, and returns the prefix's size
 *   simd_run_plan        copies a struct; with `is_narrowing`, returns false for a wide reference
 *   simd_decode_triples  decodes up to max_count (8 or more) 3-byte characters, and counts them
 *   SIMD_TARGET          marks a function that calls simd_run_plan */
#if !defined(HPROF_NO_SIMD) && defined(__GNUC__) && defined(__x86_64__) && defined(__SSE2__) && \
    !defined(_WIN32)
#include <cpuid.h>
#include <immintrin.h>

#define SIMD_TARGET __attribute__((target("avx2")))

/* The processor must have AVX2, and the operating system must save the SSE and AVX registers. */
static bool simd_is_supported(void) {
    unsigned a, b, c, d;
    __cpuid(1, a, b, c, d);
    if (!(c & bit_OSXSAVE) || !(c & bit_AVX))
        return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    const bool registers_are_saved = (a & 6) == 6;
    __cpuid_count(7, 0, a, b, c, d);
    return registers_are_saved && (b & bit_AVX2);
}

SIMD_TARGET static inline void simd_store_shuffled(uint8_t *out, __m256i bytes, __m256i shuffle) {
    _mm256_storeu_si256((__m256i *)(void *)out, _mm256_shuffle_epi8(bytes, shuffle));
}

SIMD_TARGET static size_t simd_swap_prefix(uint8_t *out, const uint8_t *in, size_t size,
                                           size_t width) {
    enum { MIN_PAGE_SIZE = 4096 };
    const __m128i indices = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m256i shuffle =
        _mm256_xor_si256(_mm256_broadcastsi128_si256(indices), _mm256_set1_epi8((char)(width - 1)));
    size_t offset = 0;
    for (; size - offset > 64; offset += 64) {
        const __m256i *source = (const __m256i *)(const void *)(in + offset);
        simd_store_shuffled(out + offset, _mm256_loadu_si256(source), shuffle);
        simd_store_shuffled(out + offset + 32, _mm256_loadu_si256(source + 1), shuffle);
    }
    /* Masked loads read only the words that exist, so a short array costs no branch on its length.
     * But AMD's manual lets the other words fault, so the 64 bytes must end in the page of the last
     * element. An empty array loads from the output instead. */
    const uintptr_t tail = size ? (uintptr_t)(in + offset) : (uintptr_t)out;
    if (UNLIKELY(((tail + 63) ^ (tail + size - offset - 1)) >= MIN_PAGE_SIZE))
        return offset;
    const __m256i count = _mm256_set1_epi32((int)((size - offset) / 4));
    const __m256i low = _mm256_cmpgt_epi32(count, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    const __m256i high = _mm256_cmpgt_epi32(count, _mm256_setr_epi32(8, 9, 10, 11, 12, 13, 14, 15));
    simd_store_shuffled(out + offset, _mm256_maskload_epi32((const int *)tail, low), shuffle);
    simd_store_shuffled(out + offset + 32, _mm256_maskload_epi32((const int *)(tail + 32), high),
                        shuffle);
    return size & ~(size_t)3;
}

static inline __m128i simd_load(const uint8_t *p) {
    return _mm_loadu_si128((const __m128i *)(const void *)p);
}

SIMD_TARGET static inline bool simd_run_plan(uint8_t *out, const uint8_t *in, const copy_step *step,
                                             const copy_step *end, bool is_narrowing) {
    __m128i high_bits = _mm_setzero_si128();
    do {
        const __m128i bytes = simd_load(in + step->source_offset);
        high_bits = _mm_or_si128(high_bits, _mm_and_si128(bytes, simd_load(step->high_mask)));
        _mm_storeu_si128((__m128i *)(void *)(out + step->target_offset),
                         _mm_shuffle_epi8(bytes, simd_load(step->shuffle)));
    } while (++step != end);
    return !is_narrowing || _mm_testz_si128(high_bits, high_bits);
}

SIMD_TARGET static inline __m256i simd_mask_words(__m256i words, int mask) {
    return _mm256_and_si256(words, _mm256_set1_epi32(mask));
}

SIMD_TARGET static inline __m256i simd_match_words(__m256i words, int mask, int expected) {
    return _mm256_cmpeq_epi32(simd_mask_words(words, mask), _mm256_set1_epi32(expected));
}

/* Decodes 24 bytes as 8 characters, and returns a bit for each that is a valid one of 3 bytes. */
SIMD_TARGET static inline unsigned simd_decode_eight(uint8_t *out, const uint8_t *in) {
    const __m256i bytes =
        _mm256_inserti128_si256(_mm256_castsi128_si256(simd_load(in)), simd_load(in + 8), 1);
    /* Each character gets 32 bits, in which its first byte is the highest of the three. */
    const __m256i triples =
        _mm256_shuffle_epi8(bytes, _mm256_setr_epi32(0x000102, 0x030405, 0x060708, 0x090A0B,
                                                     0x040506, 0x070809, 0x0A0B0C, 0x0D0E0F));
    const __m256i characters = simd_mask_words(triples, 0x3F) |
                               simd_mask_words(_mm256_srli_epi32(triples, 2), 0xFC0) |
                               simd_mask_words(_mm256_srli_epi32(triples, 4), 0xF000);
    const __m256i is_valid = simd_match_words(triples, 0xF0C0C0, 0xE08080) &
                             ~simd_match_words(characters, 0xF800, 0) &
                             ~simd_match_words(characters, 0xF800, 0xD800);
    const __m128i units = _mm_packus_epi32(_mm256_castsi256_si128(characters),
                                           _mm256_extracti128_si256(characters, 1));
    const __m128i swap = _mm_setr_epi8(1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14);
    _mm_storeu_si128((__m128i *)(void *)out, _mm_shuffle_epi8(units, swap));
    return (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(is_valid));
}

/* The last step overlaps the one before it, so that a run needs no tail of single characters. */
SIMD_TARGET static size_t simd_decode_triples(uint8_t *out, const uint8_t *in, size_t max_count) {
    for (size_t index = 0;; index = min_size(index + 8, max_count - 8)) {
        const unsigned valid_bits = simd_decode_eight(out + 2 * index, in + 3 * index);
        if (valid_bits != 0xFF)
            return index + bytes_find_lowest_bit(~valid_bits);
        if (index == max_count - 8)
            return max_count;
    }
}

#elif !defined(HPROF_NO_SIMD) && defined(__AARCH64EL__) && defined(__ARM_NEON)
#include <arm_neon.h>

#define SIMD_TARGET
#define simd_is_supported() true
#define simd_decode_triples(out, in, max_count) 0

static size_t simd_swap_prefix(uint8_t *out, const uint8_t *in, size_t size, size_t width) {
    static const uint8_t indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const uint8x16_t shuffle = veorq_u8(vld1q_u8(indices), vdupq_n_u8((uint8_t)(width - 1)));
    size_t offset = 0;
    for (; size - offset >= 16; offset += 16)
        vst1q_u8(out + offset, vqtbl1q_u8(vld1q_u8(in + offset), shuffle));
    return offset;
}

static inline bool simd_run_plan(uint8_t *out, const uint8_t *in, const copy_step *step,
                                 const copy_step *end, bool is_narrowing) {
    uint8x16_t high_bits = vdupq_n_u8(0);
    do {
        const uint8x16_t bytes = vld1q_u8(in + step->source_offset);
        high_bits = vorrq_u8(high_bits, vandq_u8(bytes, vld1q_u8(step->high_mask)));
        vst1q_u8(out + step->target_offset, vqtbl1q_u8(bytes, vld1q_u8(step->shuffle)));
    } while (++step != end);
    return !is_narrowing || vmaxvq_u8(high_bits) == 0;
}

#else
#define SIMD_TARGET
#define simd_is_supported() false
#define simd_decode_triples(out, in, max_count) 0
#define simd_swap_prefix(out, in, size, width) 0
#define simd_run_plan(out, in, step, end, is_narrowing) ((void)(out), (void)(in), false)
#endif

/* As bytes_convert, with vector code if `has_simd`. It stores zeros if `in` is NULL. */
static inline uint64_t simd_convert(uint8_t *out, const uint8_t *in, size_t count, size_t size,
                                    size_t width, bool has_simd) {
    if (!in) {
        memset(out, 0, count * width);
        return 0;
    }
    if (size == 1 && width == 1) {
        memcpy(out, in, count);
        return 0;
    }
    const size_t total_size = count * size;
    const size_t prefix_size =
        LIKELY(size == width && has_simd) ? simd_swap_prefix(out, in, total_size, width) : 0;
    if (LIKELY(prefix_size == total_size))
        return 0;
    return bytes_convert(out + prefix_size, in + prefix_size, (total_size - prefix_size) / size,
                         size, width);
}

/* ==== Module: utf ============================================================================ */

enum { REPLACEMENT_CHARACTER = 0xFFFD };

/* The part of a text that has not been read yet. */
typedef struct {
    const uint8_t *next, *end;
    hprof_encoding encoding;
} text_reader;

static inline size_t utf_get_unit_size(hprof_encoding encoding) {
    return encoding == HPROF_UTF32 ? 4 : encoding == HPROF_UTF16 ? 2 : 1;
}

static inline text_reader utf_create_reader(const void *units, size_t count,
                                            hprof_encoding encoding) {
    const uint8_t *start = (const uint8_t *)(count ? units : "");
    const text_reader reader = {start, start + count * utf_get_unit_size(encoding), encoding};
    return reader;
}

static inline size_t utf_get_remaining_size(const text_reader *text) {
    return (size_t)(text->end - text->next);
}

static ALWAYS_INLINE bool utf_is_ascii(const text_reader *text) {
    const size_t size = utf_get_remaining_size(text), unit = utf_get_unit_size(text->encoding);
    const uint8_t *p = text->next;
    const uint64_t high_bits = unit == 1   ? 0x8080808080808080
                               : unit == 2 ? 0xFF80FF80FF80FF80
                                           : 0xFFFFFF80FFFFFF80;
    uint64_t all_bits = 0;
    if (size < 8 && unit == 1) {
        all_bits = bytes_pack_short(p, size);
    } else if (size < 8) {
        for (size_t i = 0; i < size; i += unit)
            all_bits |= bytes_load(p + i, unit);
    } else {
        size_t offset = 0;
        for (; size - offset > 32 && !(all_bits & high_bits); offset += 32)
            all_bits = bytes_load(p + offset, 8) | bytes_load(p + offset + 8, 8) |
                       bytes_load(p + offset + 16, 8) | bytes_load(p + offset + 24, 8);
        /* The words of the last 8 to 32 bytes overlap, so that no branch depends on the size. */
        const size_t last = size - 8;
        all_bits |= bytes_load(p + min_size(offset, last), 8) |
                    bytes_load(p + min_size(offset + 8, last), 8) |
                    bytes_load(p + min_size(offset + 16, last), 8) | bytes_load(p + last, 8);
    }
    return !(all_bits & high_bits);
}

static inline bool utf_is_continuation(unsigned byte) { return (byte & 0xC0) == 0x80; }

/* Returns how many bytes of UTF-8 to keep so as not to split a character. The text has more than
 * max_size bytes. */
static NOINLINE size_t utf_find_boundary(const char *text, size_t max_size) {
    size_t size = max_size;
    while (size > max_size - 3 && utf_is_continuation((uint8_t)text[size]))
        size--;
    return size;
}

/* Adds the next byte to `character`, if that byte is a continuation. */
static ALWAYS_INLINE bool utf_read_continuation(text_reader *text, uint32_t *character) {
    if (text->next == text->end || !utf_is_continuation(*text->next))
        return false;
    *character = *character << 6 | (*text->next++ & 0x3Fu);
    return true;
}

/* As Unicode advises, the longest prefix of a valid sequence counts as one error. The first two
 * bytes are enough to detect an overlong form, a surrogate, or a value past U+10FFFF. */
static ALWAYS_INLINE uint32_t utf_read_utf8(text_reader *text) {
    const uint32_t lead = *text->next++;
    if (lead < 0x80)
        return lead;
    uint32_t c = lead & (lead < 0xE0 ? 0x1F : 0x0F);
    if (lead < 0xC2 || !utf_read_continuation(text, &c))
        return REPLACEMENT_CHARACTER;
    if (lead < 0xE0)
        return c;
    if (lead < 0xF0 ? (c < 0x20 || (c >> 5) == 0x1B) : (c < 0x10 || c > 0x10F)) {
        text->next--;
        return REPLACEMENT_CHARACTER;
    }
    if (!utf_read_continuation(text, &c))
        return REPLACEMENT_CHARACTER;
    return lead < 0xF0 || utf_read_continuation(text, &c) ? c : (uint32_t)REPLACEMENT_CHARACTER;
}

static ALWAYS_INLINE uint32_t utf_read_character(text_reader *text, hprof_encoding encoding) {
    if (encoding == HPROF_UTF8)
        return utf_read_utf8(text);
    const uint32_t c = (uint32_t)bytes_load(text->next, utf_get_unit_size(encoding));
    text->next += utf_get_unit_size(encoding);
    if (c >> 11 != 0x1B) /* Not a surrogate. */
        return c <= 0x10FFFF ? c : (uint32_t)REPLACEMENT_CHARACTER;
    const uint32_t low = text->next < text->end ? (uint32_t)bytes_load(text->next, 2) : 0;
    if (encoding != HPROF_UTF16 || c >= 0xDC00 || low >> 10 != 0x37)
        return REPLACEMENT_CHARACTER;
    text->next += 2;
    return 0x10000 + ((c & 0x3FF) << 10 | (low & 0x3FF));
}

/* Counts the ASCII bytes that the next eight start with. The high bit of the first other byte is
 * spread over the bytes after it, and a multiplication adds those bits up. */
static ALWAYS_INLINE size_t utf_count_leading_ascii(const uint8_t *p) {
    uint64_t high_bits = bytes_load_big_endian(p, 8) & 0x8080808080808080;
    if (!high_bits)
        return 8;
    high_bits |= high_bits >> 8;
    high_bits |= high_bits >> 16;
    high_bits |= high_bits >> 32;
    return 8 - (size_t)((high_bits >> 7) * 0x0101010101010101 >> 56);
}

/* Decodes what UTF-8 mostly consists of, without the tests that rare characters need. It may write
 * up to 8 units. Returns the number of units, or 0 if the next character is a rare one. */
static ALWAYS_INLINE size_t utf_decode_common(uint8_t *out, text_reader *text, const uint8_t *stop,
                                              bool has_simd) {
    const uint8_t *p = text->next;
    const size_t remaining = utf_get_remaining_size(text);
    size_t byte_count = 0, unit_count = 1;
    if (*p < 0x80 && remaining >= 8) {
        bytes_widen_four(out, p);
        bytes_widen_four(out + 8, p + 4);
        byte_count = unit_count = utf_count_leading_ascii(p);
    } else if (*p < 0x80) {
        bytes_store_u2(out, *p);
        byte_count = 1;
    } else if (*p >= 0xC2 && *p < 0xE0 && remaining >= 2 && utf_is_continuation(p[1])) {
        bytes_store_u2(out, (p[0] & 31u) << 6 | (p[1] & 63u));
        byte_count = 2;
    } else if (*p > 0xE0 && *p < 0xED && remaining >= 3 &&
               (bytes_load(p + 1, 2) & 0xC0C0) == 0x8080) {
        /* These are most of Asia's scripts, where any two continuation bytes are valid. */
        bytes_store_u2(out, (p[0] & 15u) << 12 | (p[1] & 63u) << 6 | (p[2] & 63u));
        if (has_simd && stop - p >= 24)
            unit_count = max_size(1, simd_decode_triples(out, p, (size_t)(stop - p) / 3));
        byte_count = 3 * unit_count;
    } else {
        return 0;
    }
    text->next += byte_count;
    return unit_count;
}

static ALWAYS_INLINE size_t utf_decode_loop(uint8_t *start, text_reader *reader, size_t size,
                                            hprof_encoding encoding, bool has_simd) {
    text_reader text = *reader;
    const uint8_t *stop = text.next + min_size(utf_get_remaining_size(&text), size);
    uint8_t *out = start;
    while (text.next < stop) {
        const size_t unit_count =
            encoding == HPROF_UTF8 ? utf_decode_common(out, &text, stop, has_simd) : 0;
        out += 2 * unit_count;
        if (unit_count)
            continue;
        const uint32_t c = utf_read_character(&text, encoding);
        if (c > 0xFFFF)
            out = bytes_store_u2(out, 0xD7C0 + (c >> 10));
        out = bytes_store_u2(out, c > 0xFFFF ? 0xDC00 | (c & 0x3FF) : c);
    }
    reader->next = text.next;
    return (size_t)(out - start) / 2;
}

/* Decodes about `size` bytes of UTF-8, UTF-16 or UTF-32 as big-endian UTF-16, and returns the
 * number of units. `out` needs the capacity for size + 8 units. */
static NOINLINE size_t utf_decode(uint8_t *out, text_reader *text, size_t size, bool has_simd) {
    HPROF_ASSERT(text->encoding != HPROF_LATIN1);
    switch (text->encoding) {
    case HPROF_UTF8: return utf_decode_loop(out, text, size, HPROF_UTF8, has_simd);
    case HPROF_UTF16: return utf_decode_loop(out, text, size, HPROF_UTF16, has_simd);
    default: return utf_decode_loop(out, text, size, HPROF_UTF32, has_simd);
    }
}

/* Counts the UTF-16 units of the shortest prefix that has both min_characters and min_units. */
static size_t utf_count_prefix_units(text_reader text, size_t min_characters, size_t min_units) {
    size_t unit_count = 0;
    for (size_t i = 0; text.next < text.end && (i < min_characters || unit_count < min_units); i++)
        unit_count += utf_read_character(&text, text.encoding) > 0xFFFF ? 2 : 1;
    return unit_count;
}

/* As utf_read_utf8, but it joins the two surrogates, of three bytes each, that a JVM uses for a
 * character past U+FFFF. */
static uint32_t utf_read_name_character(text_reader *text) {
    const uint8_t *p = text->next;
    if (text->end - p < 6 || p[0] != 0xED || p[1] >> 4 != 0xA || !utf_is_continuation(p[2]) ||
        p[3] != 0xED || p[4] >> 4 != 0xB || !utf_is_continuation(p[5]))
        return utf_read_utf8(text);
    text->next += 6;
    return 0x10000 + ((p[1] & 15u) << 16 | (p[2] & 63u) << 10 | (p[4] & 15u) << 6 | (p[5] & 63u));
}

/* These are the characters that end a line in Java's regular expressions. */
static bool utf_is_line_break(uint32_t c) {
    return c == '\n' || c == '\r' || c == 0x85 || c == 0x2028 || c == 0x2029;
}

typedef enum { KEEP_LINE_BREAKS, ESCAPE_LINE_BREAKS } line_break_rule;

/* Copies a name as valid UTF-8. The copy takes at most 3 bytes for each byte of the name. */
static uint8_t *utf_sanitize(uint8_t *out, const char *name, size_t size, line_break_rule rule) {
    text_reader text = utf_create_reader(name, size, HPROF_UTF8);
    while (text.next < text.end) {
        if (*text.next >= ' ' && *text.next < 0x80) {
            *out++ = *text.next++;
            continue;
        }
        const uint32_t c = utf_read_name_character(&text);
        if (rule == ESCAPE_LINE_BREAKS && utf_is_line_break(c)) {
            out = bytes_store_copy(out, c == '\r' ? "\\r" : "\\n", 2);
            continue;
        }
        unsigned continuations = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
        out = bytes_store_u1(out,
                             continuations ? 0xFF80u >> continuations | c >> 6 * continuations : c);
        while (continuations--)
            out = bytes_store_u1(out, 0x80 | (c >> 6 * continuations & 63));
    }
    return out;
}

/* ==== Module: os ============================================================================= */

/* Each platform defines the following. Those that return an int return 0 or an errno value.
 *   os_get_time_ms, os_get_process_id
 *   os_get_spool_directory   the default, if TMPDIR is not set
 *   os_use_binary_mode       prepares a FILE of the caller's
 *   os_prepare_descriptor    prepares a descriptor of the caller's
 *   os_write_descriptor      writes all the bytes to one, and counts them in `done`
 *   os_advise_huge_pages     a hint that a large block from malloc is about to be filled
 *   os_file                  a file in a directory, under a temporary name
 *   os_open_directory        fixes the directory, so that a later chdir does not matter
 *   os_probe_name            returns 0 if the name is free; else EEXIST, EISDIR or OS_SPECIAL_FILE
 *   os_create_file           creates the file if its temporary name is free; a spool is unlinked
 *   os_prepare_write         checks that the file may grow that far
 *   os_seek, os_read, os_write    as lseek, read and write
 *   os_publish_file          closes the file and renames it; or sets is_kept if only that fails
 *   os_close_file            closes whatever is open, and removes a file that is not complete */

/* These results are no errno values. */
enum { OS_SPECIAL_FILE = -1, OS_OTHER_PROCESS = -2 };

enum { TEMPORARY_NAME_CAPACITY = 48, MAX_TRANSFER_SIZE = 1 << 30 };

/* What every platform's os_file has. */
typedef struct {
    uint64_t position; /* Where the next write lands without a seek; or UINT64_MAX. */
    uint64_t size;
    long owner;             /* The process that created the file. */
    bool has_random_access; /* The file has been read, or written elsewhere than at its end. */
    bool is_kept;           /* It is complete, but has only its temporary name. */
    char temporary_name[TEMPORARY_NAME_CAPACITY];
} os_file_state;

/* stdio need not set errno. */
static int os_get_last_error(void) { return errno ? errno : EIO; }

static bool os_is_out_of_space(int error) {
#ifdef EDQUOT
    if (error == EDQUOT)
        return true;
#endif
    return error == ENOSPC;
}

#if !defined(HPROF_NO_OS) && defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <sys/stat.h>
#include <sys/timeb.h>

/* <windows.h> would define hundreds of macros for the sake of this one function. */
#ifdef __cplusplus
extern "C"
#endif
    __declspec(dllimport) void __stdcall Sleep(unsigned long milliseconds);

#define OS_PATH_SEPARATORS "/\\:"
#define os_get_spool_directory() (getenv("TEMP") ? getenv("TEMP") : ".")
#define os_get_process_id() _getpid()
#define os_advise_huge_pages(block, size) ((void)0)
#define os_prepare_write(file, offset, size) 0
#define os_seek(file, offset) _lseeki64((file)->descriptor, (__int64)(offset), SEEK_SET)
#define os_read(file, bytes, size) _read((file)->descriptor, bytes, (unsigned)(size))
#define os_write(file, bytes, size) _write((file)->descriptor, bytes, (unsigned)(size))

enum { DIRECTORY_CAPACITY = 2048, PATH_CAPACITY = 2 * DIRECTORY_CAPACITY };

typedef struct {
    os_file_state state;
    bool is_open, needs_removal;
    int descriptor;
    char directory[DIRECTORY_CAPACITY];
} os_file;

static uint64_t os_get_time_ms(void) {
    struct __timeb64 now;
    _ftime64(&now);
    return (uint64_t)now.time * 1000 + now.millitm;
}

static int os_prepare_descriptor(int descriptor) {
    return _setmode(descriptor, _O_BINARY) < 0 ? os_get_last_error() : 0;
}

static void os_use_binary_mode(FILE *stream) {
    fflush(stream);
    if (_fileno(stream) >= 0)
        os_prepare_descriptor(_fileno(stream));
}

static int os_write_descriptor(int descriptor, const uint8_t *bytes, size_t size, size_t *done) {
    while (*done < size) {
        const int count =
            _write(descriptor, bytes + *done, (unsigned)min_size(size - *done, MAX_TRANSFER_SIZE));
        if (count <= 0)
            return count ? os_get_last_error() : ENOSPC;
        *done += (size_t)count;
    }
    return 0;
}

static int os_open_directory(os_file *file, const char *directory) {
    return _fullpath(file->directory, directory, DIRECTORY_CAPACITY) ? 0 : os_get_last_error();
}

/* No file system takes a name so long that this would truncate it. */
static const char *os_join_path(char *path, const os_file *file, const char *name) {
    const bool has_separator = file->directory[strlen(file->directory) - 1] == '\\';
    snprintf(path, PATH_CAPACITY, "%s%s%.2000s", file->directory, has_separator ? "" : "\\", name);
    return path;
}

static int os_probe_name(const os_file *file, const char *name) {
    char path[PATH_CAPACITY];
    struct __stat64 status;
    if (_stat64(os_join_path(path, file, name), &status) != 0)
        return 0;
    return status.st_mode & _S_IFDIR ? EISDIR : EEXIST;
}

static int os_create_file(os_file *file, bool is_spool) {
    const int flags = _O_RDWR | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT;
    char path[PATH_CAPACITY];
    int placeholders[3], count = 0;
    /* Occupy any free descriptor of a standard stream, so that the file cannot get it. */
    while (count < 3 && (placeholders[count] = _open("NUL", _O_RDONLY)) >= 0)
        count++;
    file->descriptor = _open(os_join_path(path, file, file->state.temporary_name),
                             flags | (is_spool ? _O_TEMPORARY : 0), _S_IREAD | _S_IWRITE);
    const int error = file->descriptor < 0 ? errno : 0;
    while (count)
        _close(placeholders[--count]);
    file->is_open = !error;
    file->needs_removal = !error && !is_spool;
    return error;
}

/* rename never replaces a file on Windows. It fails with EACCES while another process has the file
 * open, as virus scanners and indexers do for a moment after it is closed. */
static int os_publish_file(os_file *file, const char *name) {
    enum { MAX_DELAY_MS = 1024 };
    char source[PATH_CAPACITY], target[PATH_CAPACITY];
    file->is_open = false;
    if (_close(file->descriptor) != 0)
        return os_get_last_error();
    file->needs_removal = false;
    os_join_path(source, file, file->state.temporary_name);
    for (unsigned long delay_ms = 1; rename(source, os_join_path(target, file, name)) != 0;
         delay_ms *= 2) {
        const int rename_error = os_get_last_error(), name_error = os_probe_name(file, name);
        if (name_error || rename_error != EACCES || delay_ms > MAX_DELAY_MS) {
            file->state.is_kept = rename_error != ENOENT;
            return name_error ? name_error : rename_error;
        }
        Sleep(delay_ms);
    }
    return 0;
}

static void os_close_file(os_file *file) {
    char path[PATH_CAPACITY];
    if (file->is_open)
        _close(file->descriptor);
    if (file->needs_removal)
        remove(os_join_path(path, file, file->state.temporary_name));
    file->is_open = file->needs_removal = false;
}

#elif !defined(HPROF_NO_OS) && (defined(__unix__) || defined(__APPLE__) || defined(__wasi__))
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define OS_PATH_SEPARATORS "/"
#define os_get_spool_directory() "/var/tmp" /* /tmp is often a tmpfs. */
#define os_use_binary_mode(stream) ((void)0)
#define os_prepare_descriptor(descriptor) 0
#define os_seek(file, offset) (lseek)((file)->descriptor, (off_t)(offset), SEEK_SET)
#define os_read(file, bytes, size) read((file)->descriptor, bytes, size)
#define os_write(file, bytes, size) write((file)->descriptor, bytes, size)

/* This fails to compile if a system header came before this file's request for large files. */
typedef char compile_this_file_on_its_own[sizeof(off_t) == 8 ? 1 : -1];

/* Where the system can, a directory is opened in a way that needs no permission to read it. */
#if defined(O_PATH)
#define OS_SEARCH_ONLY O_PATH
#elif defined(O_SEARCH)
#define OS_SEARCH_ONLY O_SEARCH
#else
#define OS_SEARCH_ONLY O_RDONLY
#endif

typedef struct {
    os_file_state state;
    bool has_directory, is_open;
    int directory, descriptor;
    uint64_t allowed_size;  /* How far the file may grow, as far as that has been checked. */
    uint64_t reserved_size; /* How far its blocks are allocated, which can be past its end. */
} os_file;

#ifdef __wasi__
#define os_get_process_id() 0
#define os_get_file_size_limit() UINT64_MAX
#define os_duplicate_above_stderr(descriptor) (errno = ENOTSUP, -1)
#else
#include <sys/resource.h>

#define os_get_process_id() getpid()
#define os_duplicate_above_stderr(descriptor) fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)

static uint64_t os_get_file_size_limit(void) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX : (uint64_t)limit.rlim_cur;
}
#endif

#if defined(__linux__) && defined(FALLOC_FL_KEEP_SIZE)
#include <sys/vfs.h>

/* ext4 writes a third faster into blocks that are already allocated. Other file systems may lose by
 * it: btrfs stops compressing. The look-ahead is an eighth of the file, and 16 MiB at most. */
static void os_reserve_blocks(os_file *file, uint64_t offset, size_t size) {
    enum { EXT4_MAGIC = 0xEF53, MAX_LOOK_AHEAD = 16 << 20 };
    const uint64_t end = offset + size;
    struct statfs file_system;
    if (size < CHUNK_SIZE / 4 || end <= file->reserved_size)
        return;
    file->reserved_size = end + min_uint64(end / 8, MAX_LOOK_AHEAD);
    if (fstatfs(file->descriptor, &file_system) == 0 && file_system.f_type == EXT4_MAGIC)
        fallocate(file->descriptor, FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)(file->reserved_size - offset));
}
#else
#define os_reserve_blocks(file, offset, size) ((void)(file))
#endif

#if defined(__linux__) && defined(__GLIBC__)
#include <malloc.h>
#include <sys/mman.h>

/* The advice outlives the block unless free unmaps it, so it is given only for a block that has a
 * mapping of its own. glibc's header for such a block takes the first 16 bytes of the first page,
 * and the block is usable to the end of the last; a block in its heap never ends on a page. */
static void os_advise_huge_pages(void *block, size_t size) {
    enum { HEADER_SIZE = 16 };
    const size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    const uintptr_t start = (uintptr_t)block - HEADER_SIZE;
    if (start % page_size == 0 && (HEADER_SIZE + malloc_usable_size(block)) % page_size == 0)
        madvise((void *)start, HEADER_SIZE + size, MADV_HUGEPAGE);
}
#else
#define os_advise_huge_pages(block, size) ((void)0)
#endif

/* Android's seccomp policy may kill a process that calls renameat2, and musl has no wrapper. */
#if defined(__GLIBC__) && defined(RENAME_NOREPLACE)
#define os_rename_exclusively(directory, source, target) \
    renameat2(directory, source, directory, target, RENAME_NOREPLACE)
#elif defined(__linux__) && !defined(__GLIBC__) && !defined(__ANDROID__)
#include <sys/syscall.h>

#define os_rename_exclusively(directory, source, target) \
    syscall(SYS_renameat2, directory, source, directory, target, 1 /* RENAME_NOREPLACE */)
#else
#define os_rename_exclusively(directory, source, target) (-1)
#endif

static uint64_t os_get_time_ms(void) {
    struct timespec now = {0, 0};
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* A blocking socket gives EAGAIN when its send timeout expires, and that is final. */
static int os_wait_until_writable(int descriptor) {
    struct pollfd request = {descriptor, POLLOUT, 0};
    if (!(fcntl(descriptor, F_GETFL) & O_NONBLOCK))
        return EAGAIN;
    return poll(&request, 1, -1) >= 0 || errno == EINTR ? 0 : errno;
}

static int os_write_descriptor(int descriptor, const uint8_t *bytes, size_t size, size_t *done) {
    int error = 0;
    while (*done < size && !error) {
        const ssize_t count =
            write(descriptor, bytes + *done, min_size(size - *done, MAX_TRANSFER_SIZE));
        if (count > 0)
            *done += (size_t)count;
        else if (count == 0)
            error = ENOSPC;
        else if (errno != EINTR)
            error = errno == EAGAIN ? os_wait_until_writable(descriptor) : errno;
    }
    return error;
}

static int os_open_at(int directory, const char *name, int flags) {
    int descriptor;
    do
        descriptor = openat(directory, name, flags | O_CLOEXEC, 0600);
    while (descriptor < 0 && errno == EINTR);
    return descriptor;
}

/* Gets the status of a name in the directory, or with a NULL name of the open file. */
static int os_get_status(const os_file *file, const char *name, struct stat *status) {
    int result;
    do
        result = name ? fstatat(file->directory, name, status, AT_SYMLINK_NOFOLLOW)
                      : fstat(file->descriptor, status);
    while (result != 0 && errno == EINTR);
    return result == 0 ? 0 : os_get_last_error();
}

/* A program that has closed stdout or stderr may still print to it, so no file may stay there. */
static int os_move_above_stderr(int *descriptor) {
    if (*descriptor > STDERR_FILENO)
        return 0;
    const int moved = os_duplicate_above_stderr(*descriptor);
    if (moved < 0)
        return errno;
    close(*descriptor);
    *descriptor = moved;
    return 0;
}

static int os_open_directory(os_file *file, const char *directory) {
    file->directory = os_open_at(AT_FDCWD, directory, OS_SEARCH_ONLY | O_DIRECTORY);
    file->has_directory = file->directory >= 0;
    return file->has_directory ? os_move_above_stderr(&file->directory) : errno;
}

static int os_probe_name(const os_file *file, const char *name) {
    struct stat status;
    const int error = os_get_status(file, name, &status);
    if (error)
        return error == ENOENT ? 0 : error;
    if (S_ISDIR(status.st_mode))
        return EISDIR;
    if (S_ISLNK(status.st_mode) && fstatat(file->directory, name, &status, 0) != 0)
        return EEXIST;
    return S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) ? EEXIST : OS_SPECIAL_FILE;
}

static int os_create_file(os_file *file, bool is_spool) {
    const char *name = file->state.temporary_name;
    file->descriptor = os_open_at(file->directory, name, O_RDWR | O_CREAT | O_EXCL);
    file->is_open = file->descriptor >= 0;
    if (!file->is_open)
        return errno;
    if (is_spool)
        unlinkat(file->directory, name, 0);
    return os_move_above_stderr(&file->descriptor);
}

/* A write past the limit on file sizes would not just fail: SIGXFSZ would kill the process. In a
 * large file, small writes share one getrlimit. */
static int os_prepare_write(os_file *file, uint64_t offset, size_t size) {
    if (offset < CHUNK_SIZE || offset + size > file->allowed_size)
        file->allowed_size = min_uint64(os_get_file_size_limit(), offset + size + CHUNK_SIZE / 8);
    if (offset + size > file->allowed_size)
        return EFBIG;
    os_reserve_blocks(file, offset, size);
    return 0;
}

/* Returns 0 if the name leads to the file whose status is `identity`, and ENOENT if it does not. */
static int os_verify_name(const os_file *file, const char *name, const struct stat *identity) {
    struct stat status;
    const int error = os_get_status(file, name, &status);
    if (error)
        return error;
    return status.st_dev == identity->st_dev && status.st_ino == identity->st_ino ? 0 : ENOENT;
}

/* Somebody may have removed the temporary name, and another dump may have taken it since. */
static int os_verify_temporary_name(const os_file *file, struct stat *identity) {
    const int error = os_get_status(file, NULL, identity);
    return error ? error : os_verify_name(file, file->state.temporary_name, identity);
}

/* Renames the file without replacing another. NFS may report a failure for an operation that it
 * has carried out, so the name itself is checked after each attempt. Without renameat2 and hard
 * links, as on FAT, all that POSIX offers is to probe first. */
static int os_rename_file(const os_file *file, const char *name, const struct stat *identity) {
    const char *source = file->state.temporary_name;
    if (os_rename_exclusively(file->directory, source, name) == 0)
        return 0;
    if (linkat(file->directory, source, file->directory, name, 0) == 0 ||
        os_verify_name(file, name, identity) == 0) {
        if (os_verify_name(file, source, identity) != ENOENT)
            unlinkat(file->directory, source, 0);
        /* A link raises no event that collectors watch for. This raises close_write. */
        const int descriptor =
            os_open_at(file->directory, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
        if (descriptor >= 0)
            close(descriptor);
        return 0;
    }
    int error = os_probe_name(file, name);
    while (!error && renameat(file->directory, source, file->directory, name) != 0)
        error = errno == EINTR ? os_probe_name(file, name) : os_get_last_error();
    return error && os_verify_name(file, name, identity) != 0 ? error : 0;
}

static int os_publish_file(os_file *file, const char *name) {
    struct stat identity;
    int error = os_verify_temporary_name(file, &identity);
    if (file->reserved_size) /* Release the blocks past the end. */
        (void)!ftruncate(file->descriptor, (off_t)file->state.size);
    file->is_open = false;
    if (close(file->descriptor) != 0 && errno != EINTR) {
        const int close_error = os_get_last_error();
        if (!error)
            unlinkat(file->directory, file->state.temporary_name, 0);
        return close_error;
    }
    if (!error)
        error = os_rename_file(file, name, &identity);
    file->state.is_kept = error && error != ENOENT;
    return error;
}

static void os_close_file(os_file *file) {
    struct stat identity;
    if (file->is_open) {
        const bool is_owner = file->state.owner == os_get_process_id();
        const bool has_name = is_owner && os_verify_temporary_name(file, &identity) == 0;
        close(file->descriptor);
        if (has_name)
            unlinkat(file->directory, file->state.temporary_name, 0);
    }
    if (file->has_directory)
        close(file->directory);
    file->is_open = file->has_directory = false;
}

#else /* ISO C can make a spool, but not a private file of a given name. */
#define OS_PATH_SEPARATORS "/"
#define os_get_spool_directory() "tmpfile"
#define os_get_process_id() 0
#define os_use_binary_mode(stream) ((void)0)
#define os_prepare_descriptor(descriptor) ENOSYS
#define os_write_descriptor(descriptor, bytes, size, done) \
    ((void)(bytes), (void)(size), (void)(done), ENOSYS)
#define os_advise_huge_pages(block, size) ((void)0)
#define os_open_directory(file, directory) ((void)(directory), 0)
#define os_probe_name(file, name) ENOSYS
#define os_publish_file(file, name) ENOSYS
#define os_prepare_write(file, offset, size) ((offset) + (size) > INT32_MAX ? EFBIG : 0)
#define os_seek(file, offset) fseek((file)->stream, (long)(offset), SEEK_SET)
#define os_read(file, bytes, size) (long)fread(bytes, 1, size, (file)->stream)
#define os_write(file, bytes, size) (long)fwrite(bytes, 1, size, (file)->stream)

typedef struct {
    os_file_state state;
    FILE *stream;
} os_file;

static uint64_t os_get_time_ms(void) {
    const time_t now = time(NULL);
    return now == (time_t)-1 ? 0 : (uint64_t)now * 1000;
}

static int os_create_file(os_file *file, bool is_spool) {
    (void)is_spool;
    file->stream = tmpfile();
    return file->stream ? 0 : os_get_last_error();
}

static void os_close_file(os_file *file) {
    if (file->stream)
        fclose(file->stream);
    file->stream = NULL;
}
#endif

/* Creates a file in the directory under the first free name of the form "hprof-PID-N.part". It will
 * be published as `name`, which must be free; or it is a spool, if `name` is NULL. */
static int os_create_temporary(os_file *file, const char *directory, const char *name) {
    int error = os_open_directory(file, directory);
    if (!error && name)
        error = os_probe_name(file, name);
    if (error)
        return error;
    file->state.owner = os_get_process_id();
    file->state.position = UINT64_MAX; /* Stray output may arrive before it is moved off stderr. */
    unsigned attempt = 0;
    do {
        uint8_t *p = bytes_store_string((uint8_t *)file->state.temporary_name, "hprof-");
        p = bytes_store_u1(bytes_store_digits(p, (uint64_t)file->state.owner, 10), '-');
        bytes_store_string(bytes_store_digits(p, attempt, 10), ".part");
        error = os_create_file(file, !name);
    } while (error == EEXIST && ++attempt < 100000);
    return error;
}

/* A forked child shares the file and its offset with the parent, so it may touch neither. */
static int os_verify_owner(const os_file *file) {
    return file->state.owner == os_get_process_id() ? 0 : OS_OTHER_PROCESS;
}

/* Writes `size` bytes from `source` at `offset`, or if `source` is NULL reads them
 * into `target`. */
static int os_transfer(os_file *file, uint64_t offset, const uint8_t *source, uint8_t *target,
                       size_t size) {
    os_file_state *state = &file->state;
    HPROF_ASSERT(source || target || !size);
    int error = os_verify_owner(file);
    if (!error && source)
        error = os_prepare_write(file, offset, size);
    if (!source || offset != state->size)
        state->has_random_access = true;
    /* Only a write that follows a write needs no seek; stdio demands one after a read. */
    if (!error && (!source || offset != state->position) && os_seek(file, offset) < 0)
        error = os_get_last_error();
    state->position = source ? offset + size : UINT64_MAX;
    if (source && offset + size > state->size)
        state->size = offset + size;
    for (size_t done = 0; !error && done < size;) {
        const size_t step = min_size(size - done, MAX_TRANSFER_SIZE);
        const long count =
            source ? os_write(file, source + done, step) : os_read(file, target + done, step);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            error = source ? ENOSPC : EIO;
        else if (errno != EINTR)
            error = os_get_last_error();
    }
    return error;
}

/* ==== Module: lock =========================================================================== */

/* One writer's hold on the caller's lock, which need not be recursive. */
typedef struct {
    const hprof_options *options; /* NULL until the dump has workers. */
    unsigned depth;
} dump_lock;

static void lock_enable(dump_lock *lock, const hprof_options *options) {
    HPROF_ASSERT(lock->depth == 0);
    lock->options = options;
}

static inline bool lock_is_enabled(const dump_lock *lock) { return lock->options != NULL; }

static void lock_acquire(dump_lock *lock) {
    if (lock->options && lock->depth++ == 0)
        lock->options->lock(lock->options->context);
}

static void lock_release(dump_lock *lock) {
    HPROF_ASSERT(!lock->options || lock->depth > 0);
    if (lock->options && --lock->depth == 0)
        lock->options->unlock(lock->options->context);
}

/* ==== Module: error ========================================================================== */

/* One writer's view of the dump's first error. */
typedef struct {
    hprof_status status; /* This writer's copy of result->status. */
    const char *call; /* The public call in progress. A fast path sets it only where it can fail. */
    hprof_result *result; /* Shared by all writers, under the lock. */
    dump_lock *lock;
    bool has_arena;

    /* Disables the writer's fast paths, so that none of them has to test `status`. */
    void (*stop_writer)(void *context);
    void *context;
} error_state;

static void error_init(error_state *error, hprof_result *result, dump_lock *lock, bool has_arena,
                       void (*stop_writer)(void *context), void *context) {
    error->result = result;
    error->lock = lock;
    error->has_arena = has_arena;
    error->stop_writer = stop_writer;
    error->context = context;
}

static inline bool error_is_ok(const error_state *error) {
    return LIKELY(error->status == HPROF_OK);
}

static inline void error_set_call(error_state *error, const char *call) { error->call = call; }

/* Stops this writer if any writer has failed the dump. The lock must be held. */
static bool error_synchronize(error_state *error) {
    error->status = error->result->status;
    if (!error_is_ok(error))
        error->stop_writer(error->context);
    return error_is_ok(error);
}

/* Stores a %s argument. Only the end of a long one is kept, so that the suggested fix still fits. A
 * few bytes too many are sanitized, so that a character that is split at the start is dropped. */
static uint8_t *error_store_text(uint8_t *out, const char *text) {
    enum { MAX_SIZE = 72, TAIL_SIZE = MAX_SIZE + 8 };
    uint8_t sanitized[3 * TAIL_SIZE];
    const size_t size = strlen(text), tail_size = min_size(size, TAIL_SIZE);
    const uint8_t *start = sanitized;
    const uint8_t *end =
        utf_sanitize(sanitized, text + size - tail_size, tail_size, ESCAPE_LINE_BREAKS);
    if (end - start > MAX_SIZE) {
        out = bytes_store_copy(out, "...", 3);
        for (start = end - MAX_SIZE; utf_is_continuation(*start);)
            start++;
    }
    return bytes_store_copy(out, start, (size_t)(end - start));
}

/* A vsnprintf that is safe in a signal handler. It knows %s, %d, %u, %zu, %llu and %llx. */
static void error_format_message(hprof_result *result, const char *call, const char *format,
                                 va_list arguments) {
    uint8_t text[2 * sizeof result->message] = {0};
    uint8_t *p = call ? bytes_store_string(bytes_store_string(text, call), ": ") : text;
    for (; *format && p < text + sizeof result->message; format++) {
        if (*format != '%') {
            p = bytes_store_u1(p, (uint8_t)*format);
        } else if (*++format == 's') {
            p = error_store_text(p, va_arg(arguments, const char *));
        } else if (*format == 'd') {
            const int64_t number = va_arg(arguments, int);
            p = number < 0 ? bytes_store_u1(p, '-') : p;
            p = bytes_store_digits(p, (uint64_t)(number < 0 ? -number : number), 10);
        } else if (*format == 'u') {
            p = bytes_store_digits(p, va_arg(arguments, unsigned), 10);
        } else if (*format == 'z') {
            format++;
            p = bytes_store_digits(p, va_arg(arguments, size_t), 10);
        } else {
            HPROF_ASSERT(format[0] == 'l' && format[1] == 'l');
            format += 2;
            p = bytes_store_digits(p, va_arg(arguments, unsigned long long),
                                   *format == 'x' ? 16 : 10);
        }
    }
    memcpy(result->message, text,
           utf_find_boundary((const char *)text, sizeof result->message - 1));
}

/* Fails the dump, unless it has failed already. `id` is the offending object or class, or 0. */
PRINTF_LIKE(5)
static COLD void error_fail(error_state *error, hprof_status status, int os_error, hprof_id id,
                            const char *format, ...) {
    hprof_result *result = error->result;
    lock_acquire(error->lock);
    if (result->status == HPROF_OK) {
        va_list arguments;
        va_start(arguments, format);
        error_format_message(result, status == HPROF_MISUSE ? error->call : NULL, format,
                             arguments);
        va_end(arguments);
        result->status = status;
        result->os_error = os_error;
        result->id = id;
    }
    error_synchronize(error);
    lock_release(error->lock);
}

/* Fails the dump with HPROF_MISUSE. The message gets the public call's name as a prefix. */
#define REJECT(error, id, ...) error_fail(error, HPROF_MISUSE, 0, id, __VA_ARGS__)

/* An argument for %llx or %llu. */
#define ULL(value) ((unsigned long long)(value))

static void error_fail_allocation(error_state *error, size_t size) {
    error_fail(error, HPROF_NO_MEMORY, 0, 0, "out of memory%s for a block of %zu bytes; %s",
               error->has_arena ? " in the arena" : "", size,
               error->has_arena ? "give a larger arena_size"
                                : "free some, or give the writer an arena");
}

/* `advice` is empty, or starts with a semicolon. strerror may lock or allocate, which an arena
 * rules out. */
static void error_fail_io(error_state *error, int os_error, const char *action, const char *target,
                          const char *advice) {
    uint8_t number[32] = "errno ";
    bytes_store_digits(number + 6, (unsigned)os_error, 10);
    error_fail(error, HPROF_IO_ERROR, os_error, 0, "cannot %s %s: %s%s", action, target,
               error->has_arena ? (const char *)number : strerror(os_error), advice);
}

static inline bool error_validate_pointer(error_state *error, const void *pointer,
                                          const char *parameter) {
    if (!pointer)
        REJECT(error, 0, "%s is NULL", parameter);
    return pointer != NULL;
}

/* ==== Module: alloc ========================================================================== */

enum { ARENA_ALIGNMENT = 16 };

/* Allocated blocks need no such header, since they are freed with their size. */
typedef struct free_block {
    struct free_block *next;
    size_t size;
} free_block;

/* Where a dump's memory comes from. All writers share it, under the lock. */
typedef struct {
    void *(*reallocate)(void *context, void *block, size_t old_size, size_t new_size);
    void *context;
    bool is_arena;
    free_block *free_list; /* In the order of their addresses. */
    size_t used_bytes, peak_bytes;
} memory_source;

typedef struct pool_block {
    struct pool_block *next;
    size_t used_bytes, size;
} pool_block;

/* Small allocations that are freed all at once. A zeroed pool is empty. */
typedef struct {
    pool_block *blocks;
} memory_pool;

/* One writer's access to the memory. */
typedef struct {
    memory_source *source;
    error_state *error;
    memory_pool pool; /* Lasts as long as the writer. */
} allocator;

/* ---- The arena ---- */

static void alloc_merge_with_next(free_block *block) {
    if (block && (uint8_t *)block + block->size == (uint8_t *)block->next) {
        block->size += block->next->size;
        block->next = block->next->next;
    }
}

static void alloc_return_to_arena(memory_source *source, void *start, size_t size) {
    free_block *previous = NULL, *block = (free_block *)start, **link = &source->free_list;
    HPROF_ASSERT(size >= sizeof *block && size % ARENA_ALIGNMENT == 0);
    for (; *link && *link < block; link = &previous->next)
        previous = *link;
    block->next = *link;
    block->size = size;
    *link = block;
    alloc_merge_with_next(block);
    alloc_merge_with_next(previous);
}

/* Takes the first free block that is large enough and, unless `start` is NULL, starts there. */
static void *alloc_take_from_arena(memory_source *source, const void *start, size_t size) {
    free_block **link = &source->free_list;
    while (*link && ((*link)->size < size || (start && start != *link)))
        link = &(*link)->next;
    free_block *block = *link;
    if (block) {
        *link = block->next;
        if (block->size > size)
            alloc_return_to_arena(source, (uint8_t *)block + size, block->size - size);
    }
    return block;
}

static void *alloc_resize_in_arena(memory_source *source, uint8_t *block, size_t old_size,
                                   size_t new_size) {
    old_size = round_up(old_size, ARENA_ALIGNMENT);
    new_size = round_up(new_size, ARENA_ALIGNMENT);
    if (new_size < old_size)
        alloc_return_to_arena(source, block + new_size, old_size - new_size);
    if (new_size <= old_size ||
        (block && alloc_take_from_arena(source, block + old_size, new_size - old_size)))
        return block;
    void *moved = alloc_take_from_arena(source, NULL, new_size);
    if (moved && block) {
        memcpy(moved, block, old_size);
        alloc_return_to_arena(source, block, old_size);
    }
    return moved;
}

/* ---- Blocks ---- */

static void alloc_init_source(memory_source *source, const hprof_options *options) {
    const size_t misalignment = (0 - (uintptr_t)options->arena) % ARENA_ALIGNMENT;
    memset(source, 0, sizeof *source);
    source->reallocate = options->reallocate;
    source->context = options->context;
    source->is_arena = options->arena != NULL;
    if (source->is_arena && options->arena_size >= misalignment + ARENA_ALIGNMENT)
        alloc_return_to_arena(source, (uint8_t *)options->arena + misalignment,
                              (options->arena_size - misalignment) &
                                  ~(size_t)(ARENA_ALIGNMENT - 1));
}

/* As hprof_options.reallocate. It neither locks nor reports a failure. */
static void *alloc_call_source(memory_source *source, void *block, size_t old_size,
                               size_t new_size) {
    void *result = NULL;
    if (source->is_arena)
        result = alloc_resize_in_arena(source, (uint8_t *)block, old_size, new_size);
    else if (source->reallocate)
        result = source->reallocate(source->context, block, old_size, new_size);
    else if (new_size)
        result = realloc(block, new_size);
    else
        free(block);
    if (result || !new_size) {
        source->used_bytes += new_size - old_size;
        source->peak_bytes = max_size(source->peak_bytes, source->used_bytes);
    }
    return result;
}

static void alloc_init(allocator *alloc, memory_source *source, error_state *error) {
    alloc->source = source;
    alloc->error = error;
}

static void *alloc_resize(allocator *alloc, void *block, size_t old_size, size_t new_size) {
    lock_acquire(alloc->error->lock);
    block = alloc_call_source(alloc->source, block, old_size, new_size);
    lock_release(alloc->error->lock);
    if (!block && new_size)
        error_fail_allocation(alloc->error, new_size);
    return block;
}

static void *alloc_create_zeroed(allocator *alloc, size_t size) {
    void *block = alloc_resize(alloc, NULL, 0, size);
    return block ? memset(block, 0, size) : NULL;
}

static void alloc_free(allocator *alloc, void *block, size_t size) {
    if (block)
        alloc_resize(alloc, block, size, 0);
}

/* ---- Pools ---- */

/* Returns zeroed memory. A large request gets a block of its own, behind the current one, so that
 * the rest of the current block is not wasted. */
static NOINLINE void *alloc_take_from_pool(allocator *alloc, memory_pool *pool, size_t size) {
    enum { BLOCK_SIZE = 4096 };
    const size_t header_size = round_up(sizeof(pool_block), 8);
    pool_block *block = pool->blocks;
    size = round_up(size, 8);
    if (!block || block->size - block->used_bytes < size) {
        const bool is_large = size > BLOCK_SIZE / 8;
        pool_block **link = is_large && block ? &block->next : &pool->blocks;
        const pool_block empty = {*link, header_size,
                                  is_large ? header_size + size : (size_t)BLOCK_SIZE};
        block = (pool_block *)alloc_resize(alloc, NULL, 0, empty.size);
        if (!block)
            return NULL;
        *block = empty;
        *link = block;
    }
    block->used_bytes += size;
    HPROF_ASSERT(block->used_bytes <= block->size);
    return memset((uint8_t *)block + block->used_bytes - size, 0, size);
}

/* Returns zeroed memory that lasts as long as the writer. */
static void *alloc_create_permanent(allocator *alloc, size_t size) {
    return alloc_take_from_pool(alloc, &alloc->pool, size);
}

static void alloc_free_pool(allocator *alloc, memory_pool *pool) {
    while (pool->blocks) {
        pool_block *block = pool->blocks;
        pool->blocks = block->next;
        alloc_free(alloc, block, block->size);
    }
}

/* ==== Module: buffer ========================================================================= */

/* The content is from `start` to `next`, and the capacity ends at `end`. BUFFER_PADDING bytes
 * follow that. A zeroed buffer is empty. */
typedef struct {
    uint8_t *next, *start, *end;
} buffer;

static inline size_t buffer_get_size(const buffer *b) {
    return (uintptr_t)b->next - (uintptr_t)b->start;
}

static inline size_t buffer_get_capacity(const buffer *b) {
    return (uintptr_t)b->end - (uintptr_t)b->start;
}

/* Returns whether `size` more bytes end at or before `limit`, which may be NULL. */
static inline bool buffer_fits_before(const buffer *b, size_t size, const uint8_t *limit) {
    HPROF_ASSERT(size > 0);
    return LIKELY((uint64_t)(uintptr_t)b->next + size <= (uintptr_t)limit);
}

/* Appends `size` bytes that have been reserved, and returns them for the caller to fill. */
static inline uint8_t *buffer_advance(buffer *b, size_t size) {
    uint8_t *p = b->next;
    HPROF_ASSERT(p && size <= (size_t)(b->end - p));
    b->next = p + size;
    return p;
}

static inline void buffer_clear(buffer *b) { b->next = b->start; }

static inline void buffer_truncate(buffer *b, size_t size) {
    HPROF_ASSERT(b->start && size <= buffer_get_size(b));
    b->next = b->start + size;
}

static bool buffer_set_capacity(buffer *b, allocator *alloc, size_t capacity) {
    const size_t size = buffer_get_size(b);
    const size_t old_block_size = b->start ? buffer_get_capacity(b) + BUFFER_PADDING : 0;
    HPROF_ASSERT(size <= capacity);
    uint8_t *start =
        (uint8_t *)alloc_resize(alloc, b->start, old_block_size, capacity + BUFFER_PADDING);
    if (!start)
        return false;
    b->start = start;
    b->next = start + size;
    b->end = start + capacity;
    return true;
}

/* Ten doublings lead from the first capacity to exactly a chunk and its slack. Past that, and in
 * an arena, a buffer grows by an eighth, so that it never takes much more than it holds. */
static NOINLINE bool buffer_grow(buffer *b, allocator *alloc, size_t size) {
    if (size > SIZE_MAX / 4 * 3 - buffer_get_size(b)) {
        error_fail_allocation(alloc->error, size);
        return false;
    }
    const size_t required = buffer_get_size(b) + size;
    size_t capacity = b->start ? buffer_get_capacity(b) : (CHUNK_SIZE + CHUNK_SLACK) >> 10;
    while (capacity < required && capacity < CHUNK_SIZE && !alloc->source->is_arena)
        capacity *= 2;
    if (capacity < required)
        capacity = max_size(required, capacity + capacity / 8);
    return buffer_set_capacity(b, alloc, capacity);
}

/* Returns where `size` bytes can be appended. */
static inline uint8_t *buffer_reserve(buffer *b, allocator *alloc, size_t size) {
    const bool fits = b->start && (size_t)(b->end - b->next) >= size;
    return fits || buffer_grow(b, alloc, size) ? b->next : NULL;
}

/* Appends `size` bytes, and returns them for the caller to fill. */
static inline uint8_t *buffer_extend(buffer *b, allocator *alloc, size_t size) {
    return buffer_reserve(b, alloc, size) ? buffer_advance(b, size) : NULL;
}

static inline bool buffer_append(buffer *b, allocator *alloc, const void *bytes, size_t size) {
    uint8_t *p = size ? buffer_extend(b, alloc, size) : NULL;
    if (p)
        memcpy(p, bytes, size);
    return p || !size;
}

/* Returns the buffer, and leaves an empty one. */
static buffer buffer_detach(buffer *b) {
    const buffer detached = *b;
    b->start = b->next = b->end = NULL;
    return detached;
}

static NOINLINE void buffer_free(buffer *b, allocator *alloc) {
    const buffer detached = buffer_detach(b);
    alloc_free(alloc, detached.start, buffer_get_capacity(&detached) + BUFFER_PADDING);
}

/* ==== Module: table ========================================================================== */

typedef struct {
    uint64_t key;   /* 0 in a free slot. */
    uint64_t value; /* A number or a pointer. */
} table_slot;

/* Open addressing with linear probing. A zeroed table is empty. */
typedef struct {
    table_slot *slots;
    size_t count, capacity;
    unsigned shift; /* Turns a 64-bit hash into an index. */
} hash_table;

/* Returns the slot at which the search for a key starts. The table has slots. */
static inline table_slot *table_get_home_slot(const hash_table *table, uint64_t key) {
    return &table->slots[(size_t)(bytes_mix(key) >> table->shift)];
}

/* Returns the slot that has the key, or else the free slot where it would go. */
static inline table_slot *table_probe(const hash_table *table, uint64_t key) {
    size_t index = (size_t)(bytes_mix(key) >> table->shift);
    while (table->slots[index].key != key && table->slots[index].key)
        index = (index + 1) & (table->capacity - 1);
    return &table->slots[index];
}

/* Returns 0 if the key is absent. */
static inline uint64_t table_find(const hash_table *table, uint64_t key) {
    return table->slots ? table_probe(table, key)->value : 0;
}

static inline void *table_find_pointer(const hash_table *table, uint64_t key) {
    return (void *)(uintptr_t)table_find(table, key);
}

static void table_free(hash_table *table, allocator *alloc) {
    alloc_free(alloc, table->slots, table->capacity * sizeof *table->slots);
    memset(table, 0, sizeof *table);
}

static NOINLINE bool table_grow(hash_table *table, allocator *alloc) {
    const unsigned shift = table->slots ? table->shift - 1 : 64 - 5;
    hash_table grown = {NULL, table->count, (size_t)1 << (64 - shift), shift};
    grown.slots = (table_slot *)alloc_create_zeroed(alloc, grown.capacity * sizeof(table_slot));
    if (!grown.slots)
        return false;
    for (size_t i = 0; table->slots && i < table->capacity; i++)
        if (table->slots[i].key)
            *table_probe(&grown, table->slots[i].key) = table->slots[i];
    table_free(table, alloc);
    *table = grown;
    return true;
}

/* Returns the address of the key's value, which is 0 for a new key. It holds until the next
 * insertion. */
static inline uint64_t *table_find_or_insert(hash_table *table, allocator *alloc, uint64_t key) {
    HPROF_ASSERT(key != 0);
    table_slot *slot = table->slots ? table_probe(table, key) : NULL;
    if (slot && slot->key)
        return &slot->value;
    if (!slot || table->count >= table->capacity / 8 * 5) {
        if (!table_grow(table, alloc))
            return NULL;
        slot = table_probe(table, key);
    }
    slot->key = key;
    table->count++;
    return &slot->value;
}

static bool table_set_pointer(hash_table *table, allocator *alloc, uint64_t key,
                              const void *pointer) {
    uint64_t *value = table_find_or_insert(table, alloc, key);
    if (value)
        *value = (uintptr_t)pointer;
    return value != NULL;
}

/* A table can be keyed by hashes. These return the first key for a hash, and the key to try if
 * that one belongs to other content. */
static inline uint64_t table_get_first_key(uint64_t hash) { return hash ? hash : 1; }
static inline uint64_t table_get_next_key(uint64_t key) { return bytes_mix(key) << 1 | 1; }

/* ==== Module: interner ======================================================================= */

/* A byte string in a hash_table. Its bytes and a NUL follow the struct. */
typedef struct {
    hprof_id id; /* The table's owner gives these two their meaning. */
    void *item;
    size_t size;
} interned_string;

static inline const char *interner_get_text(const interned_string *string) {
    return (const char *)(string + 1);
}

static void interner_set_id(interned_string *string, hprof_id id) { string->id = id; }
static void interner_set_item(interned_string *string, void *item) { string->item = item; }

static bool interner_has_content(const interned_string *string, const void *content, size_t size) {
    return string->size == size && bytes_are_equal(interner_get_text(string), content, size);
}

/* Also sets `key` to the string's key, or to the one that it would get. */
static interned_string *interner_probe(const hash_table *table, const void *content, size_t size,
                                       uint64_t *key) {
    for (*key = table_get_first_key(bytes_hash(content, size));; *key = table_get_next_key(*key)) {
        interned_string *string = (interned_string *)table_find_pointer(table, *key);
        if (!string || interner_has_content(string, content, size))
            return string;
    }
}

static interned_string *interner_find(const hash_table *table, const void *content, size_t size) {
    uint64_t key;
    return interner_probe(table, content, size, &key);
}

static interned_string *interner_find_or_insert(hash_table *table, allocator *alloc,
                                                const void *content, size_t size) {
    uint64_t key;
    interned_string *string = interner_probe(table, content, size, &key);
    if (string)
        return string;
    string = (interned_string *)alloc_create_permanent(alloc, sizeof *string + size + 1);
    if (!string)
        return NULL;
    string->size = size;
    memcpy(string + 1, content, size);
    return table_set_pointer(table, alloc, key, string) ? string : NULL;
}

/* ==== Module: names ========================================================================== */

/* The tables use one format for class names, the dotted one, which is also Android's:
 * "java.lang.Object[]". The JVM's is "[Ljava/lang/Object;". Functions that take `scratch` return a
 * name in that buffer, with a NUL after it. It holds until the buffer is used again. */

typedef struct {
    const char *text; /* NULL after a failure. */
    size_t size;
} name_span;

/* In the order of their types, from HPROF_BOOL. */
static const char PRIMITIVE_LETTERS[] = "ZCFDBSIJ";
static const char PRIMITIVE_NAMES[][8] = {"boolean", "char",  "float", "double",
                                          "byte",    "short", "int",   "long"};

static name_span names_create_span(const char *text) {
    const name_span name = {text, strlen(text)};
    return name;
}

static name_span names_get_span(const interned_string *string) {
    const name_span name = {interner_get_text(string), string->size};
    return name;
}

/* Reserves enough for any format of a name of `size` bytes. */
static uint8_t *names_reserve(buffer *scratch, allocator *alloc, name_span name) {
    if (name.size > MAX_NAME_SIZE) {
        REJECT(alloc->error, 0, "the name %s has %zu bytes, over the limit of 16 MiB", name.text,
               name.size);
        return NULL;
    }
    return buffer_reserve(scratch, alloc, 3 * name.size + sizeof "(unnamed)");
}

/* Returns the name from `start` to `end`, or a failure if `start` is NULL. */
static name_span names_finish(const uint8_t *start, uint8_t *end) {
    name_span name = {(const char *)start, 0};
    if (start) {
        name.size = (size_t)(end - start);
        *end = 0;
    }
    return name;
}

static name_span names_sanitize(buffer *scratch, allocator *alloc, const char *text,
                                line_break_rule rule) {
    const name_span name = names_create_span(text);
    uint8_t *start = names_reserve(scratch, alloc, name);
    return names_finish(start, start ? utf_sanitize(start, name.text, name.size, rule) : NULL);
}

/* Android's parsers take each L for the start of a class name, and crash if no ";" follows. */
static name_span names_sanitize_signature(buffer *scratch, allocator *alloc, const char *text) {
    const name_span name = names_sanitize(scratch, alloc, text, ESCAPE_LINE_BREAKS);
    const char *last_l = name.text ? strrchr(name.text, 'L') : NULL;
    if (!last_l || strchr(last_l, ';'))
        return name;
    return names_finish(scratch->next, bytes_store_u1(scratch->next + name.size, ';'));
}

static bool names_ends_in_brackets(name_span name) {
    return name.size >= 2 && memcmp(name.text + name.size - 2, "[]", 2) == 0;
}

/* Reduces an array's name, in either format, to its element's, and returns the dimensions. */
static size_t names_split_array(name_span *name) {
    size_t dimensions = min_size(strspn(name->text, "["), name->size);
    const char *rest = name->text + dimensions;
    const size_t rest_size = name->size - dimensions;
    const char *letter = rest_size == 1 && *rest ? strchr(PRIMITIVE_LETTERS, *rest) : NULL;
    if (dimensions && letter) {
        *name = names_create_span(PRIMITIVE_NAMES[letter - PRIMITIVE_LETTERS]);
    } else if (dimensions && rest_size >= 2 && *rest == 'L' && rest[rest_size - 1] == ';') {
        name->text = rest + 1;
        name->size = rest_size - 2;
    } else {
        for (dimensions = 0; names_ends_in_brackets(*name); dimensions++)
            name->size -= 2;
    }
    return dimensions;
}

/* Returns the JVM's letter for a primitive type's name, or 0. */
static char names_find_primitive(name_span name) {
    for (size_t i = 0; name.size < sizeof PRIMITIVE_NAMES[0] && i < COUNT_OF(PRIMITIVE_NAMES); i++)
        if (!PRIMITIVE_NAMES[i][name.size] && memcmp(PRIMITIVE_NAMES[i], name.text, name.size) == 0)
            return PRIMITIVE_LETTERS[i];
    return 0;
}

static void names_replace_all(uint8_t *p, const uint8_t *end, char old_byte, char new_byte) {
    while ((p = (uint8_t *)memchr(p, old_byte, (size_t)(end - p))) != NULL)
        *p = (uint8_t)new_byte;
}

static void names_replace_all_brackets(uint8_t *start, const uint8_t *end) {
    names_replace_all(start, end, '[', '(');
    names_replace_all(start, end, ']', ')');
}

/* Readers take a name that starts with "[" or ends in "[]" for an array's. */
static void names_replace_outer_brackets(uint8_t *start, uint8_t *end) {
    if (*start == '[') {
        uint8_t *closing = (uint8_t *)memchr(start, ']', (size_t)(end - start));
        *start = '(';
        if (closing)
            *closing = ')';
    }
    if (end - start >= 2 && memcmp(end - 2, "[]", 2) == 0)
        names_replace_all_brackets(end - 2, end);
}

/* Stores a class's or an element's name with dots. `out` is from names_reserve. */
static uint8_t *names_store_dotted(uint8_t *out, name_span name) {
    if (!name.size)
        name = names_create_span("(unnamed)");
    uint8_t *end = utf_sanitize(out, name.text, name.size, ESCAPE_LINE_BREAKS);
    names_replace_all(out, end, '/', '.');
    return end;
}

/* Converts from either format. A class with fields is no array, whatever its name. Shark fails on a
 * bracket inside an array's name. */
static name_span names_format_dotted(buffer *scratch, allocator *alloc, const char *text,
                                     bool has_fields) {
    name_span name = names_create_span(text);
    uint8_t *start = names_reserve(scratch, alloc, name);
    if (!start)
        return names_finish(NULL, NULL);
    size_t dimensions = has_fields ? 0 : names_split_array(&name);
    uint8_t *end = names_store_dotted(start, name);
    if (dimensions)
        names_replace_all_brackets(start, end);
    else
        names_replace_outer_brackets(start, end);
    while (dimensions--)
        end = bytes_store_copy(end, "[]", 2);
    return names_finish(start, end);
}

/* Converts from the dotted format. Dots after a parenthesis stay, because MAT would not turn those
 * slashes back. */
static name_span names_format_jvm(buffer *scratch, allocator *alloc, name_span name) {
    uint8_t *start = buffer_reserve(scratch, alloc, name.size + 2);
    if (!start)
        return names_finish(NULL, NULL);
    const size_t dimensions = names_split_array(&name);
    const char letter = dimensions ? names_find_primitive(name) : (char)0;
    uint8_t *p = (uint8_t *)memset(start, '[', dimensions) + dimensions;
    if (dimensions)
        p = bytes_store_u1(p, letter ? (uint8_t)letter : 'L');
    if (letter)
        return names_finish(start, p);
    uint8_t *end = bytes_store_copy(p, name.text, name.size);
    const uint8_t *parenthesis = (const uint8_t *)memchr(p, '(', name.size);
    names_replace_all(p, parenthesis ? parenthesis : end, '.', '/');
    return names_finish(start, dimensions ? bytes_store_u1(end, ';') : end);
}

/* Returns a node's class name as a dotted one that no reader mistakes for an array's or for Java's.
 * Readers assume Java's fields in classes with the reserved prefixes. */
static name_span names_format_node(buffer *scratch, allocator *alloc, const char *text) {
    static const char reserved_prefixes[][16] = {
        "java.",    "javax.",    "sun.",     "jdk.",         "com.sun.",       "com.oracle.",
        "android.", "androidx.", "libcore.", "com.android.", "com.squareup.",  "leakcanary.",
        "mortar.",  "kotlinx.",  "<method",  "<stack frame", "<native memory", "org.eclipse."};
    const name_span name = names_create_span(text);
    uint8_t *start = names_reserve(scratch, alloc, name);
    if (!start)
        return names_finish(NULL, NULL);
    uint8_t *end = names_store_dotted(start, name);
    names_replace_all_brackets(start, end);
    const name_span dotted = names_finish(start, end);
    for (size_t i = 0; i < COUNT_OF(reserved_prefixes); i++) {
        const char *prefix = reserved_prefixes[i];
        if (*dotted.text == *prefix && strncmp(dotted.text, prefix, strlen(prefix)) == 0)
            return names_finish(start, bytes_store_string(end, " (node)"));
    }
    return dotted;
}

/* `base` may not be in `scratch`. */
static name_span names_join(buffer *scratch, allocator *alloc, name_span base, const char *suffix) {
    uint8_t *start = buffer_reserve(scratch, alloc, base.size + strlen(suffix) + 1);
    if (!start)
        return names_finish(NULL, NULL);
    return names_finish(start,
                        bytes_store_string(bytes_store_copy(start, base.text, base.size), suffix));
}

/* ==== Module: key_trie ======================================================================= */

/* A path in the trie is a class name and then keys, each with a type. Every node has an inline
 * cache of the child that followed it last, so a caller that repeats itself only compares names.
 * Names are always compared by content, since the caller may reuse their memory.
 *
 * A path that is not in the trie is held as a signature. That has, for the class name and each key:
 * u1 type, u1 length, the name, a NUL. The class name has the type CLASS_NAME_KEY. */

enum { MAX_KEY_LENGTH = 255, CLASS_NAME_KEY = 0, KEY_OVERHEAD = 3, CLASS_CACHE_BITS = 8 };

/* The name, which contains no NUL, follows the struct and ends in one. */
typedef struct key_node {
    struct key_node *cached_child; /* NULL only if there is no child. */
    const struct key_node *parent;
    void *item; /* The owner's data for the path that ends here. */
    uint8_t type, length;
    uint8_t width;          /* Of the key's value in the dump. */
    bool children_in_table; /* An only child is just the cached one. */
    uint16_t key_count;     /* In the path, without the class name. */
} key_node;

/* A zeroed trie is empty. */
typedef struct {
    key_node *class_cache[1 << CLASS_CACHE_BITS];
    key_node root;
    hash_table children; /* Keyed by a hash of the parent, the type and the name. */
    size_t estimated_bytes;
} key_trie;

static inline const char *key_trie_get_name(const key_node *node) {
    return (const char *)(node + 1);
}

/* Compares four bytes of a C string, of which the first is known to exist. */
static inline bool key_trie_has_word(const char *expected, const char *name) {
    return name[0] && name[1] && name[2] && bytes_load(name, 4) == bytes_load(expected, 4);
}

/* Compares with a C string, and reads no byte past its NUL. The last word ends at the expected NUL
 * and overlaps the one before it, so that few branches depend on the length. A long name never
 * matches here, because strlen and memcmp on the slow path are faster for it. */
static inline bool key_trie_has_name(const key_node *node, const char *name) {
    enum { MAX_INLINE_LENGTH = 64 };
    const char *expected = key_trie_get_name(node);
    const size_t length = node->length;
    if (UNLIKELY(length < 3))
        return name[0] == expected[0] &&
               (length == 0 || (name[1] == expected[1] && (length == 1 || !name[2])));
    if (!key_trie_has_word(expected, name))
        return false;
    for (size_t offset = 4; UNLIKELY(offset + 3 < length); offset += 4)
        if (length > MAX_INLINE_LENGTH || !key_trie_has_word(expected + offset, name + offset))
            return false;
    return key_trie_has_word(expected + length - 3, name + length - 3);
}

static inline bool key_trie_has_key(const key_node *node, unsigned type, const char *name,
                                    size_t length) {
    return node && node->type == type && node->length == length &&
           bytes_are_equal(key_trie_get_name(node), name, length);
}

/* Returns the cached child if it has this key. `name` may be NULL. */
static ALWAYS_INLINE key_node *key_trie_match_key(const key_node *parent, hprof_type type,
                                                  const char *name) {
    key_node *child = parent->cached_child;
    const bool matches =
        child && child->type == (unsigned)type && name && key_trie_has_name(child, name);
    return LIKELY(matches) ? child : NULL;
}

/* The name's address tells most classes apart, and its first bytes those in a reused buffer. */
static inline size_t key_trie_get_cache_index(const char *class_name) {
    const uint32_t prefix = class_name[0] ? (uint32_t)bytes_load(class_name, 2) : 0;
    return ((uint32_t)(uintptr_t)class_name + (prefix << 4)) * 0x9E3779B1u >>
           (32 - CLASS_CACHE_BITS);
}

/* Returns the class name's node if it is cached. */
static ALWAYS_INLINE key_node *key_trie_match_class(const key_trie *trie, const char *class_name) {
    key_node *node = trie->class_cache[key_trie_get_cache_index(class_name)];
    return LIKELY(node && key_trie_has_name(node, class_name)) ? node : NULL;
}

/* Looks in the table. Also sets `key` to the child's key, or to the one that it would get. */
static inline key_node *key_trie_probe(const key_trie *trie, const key_node *parent, unsigned type,
                                       const char *name, size_t length, uint64_t *key) {
    const uint64_t hash = bytes_hash(name, length) + ((uint64_t)(uintptr_t)parent << 4) + type;
    for (*key = table_get_first_key(hash);; *key = table_get_next_key(*key)) {
        key_node *child = (key_node *)table_find_pointer(&trie->children, *key);
        if (!child || (child->parent == parent && key_trie_has_key(child, type, name, length)))
            return child;
    }
}

/* Returns the child with this key, and caches it; or returns NULL. */
static inline key_node *key_trie_find_key(key_trie *trie, key_node *parent, unsigned type,
                                          const char *name, size_t length) {
    uint64_t key;
    if (!parent->children_in_table)
        return key_trie_has_key(parent->cached_child, type, name, length) ? parent->cached_child
                                                                          : NULL;
    key_node *child = key_trie_probe(trie, parent, type, name, length, &key);
    if (child)
        parent->cached_child = child;
    return child;
}

/* Returns the node for the first `length` bytes of the name, and caches it; or returns NULL. */
static inline key_node *key_trie_find_class(key_trie *trie, const char *class_name, size_t length) {
    key_node *node = key_trie_find_key(trie, &trie->root, CLASS_NAME_KEY, class_name, length);
    trie->class_cache[key_trie_get_cache_index(class_name)] = node;
    return node;
}

static bool key_trie_add_to_table(key_trie *trie, allocator *alloc, const key_node *node) {
    uint64_t key;
    key_trie_probe(trie, node->parent, node->type, key_trie_get_name(node), node->length, &key);
    trie->estimated_bytes += 52;
    return table_set_pointer(&trie->children, alloc, key, node);
}

/* `parent` is NULL for a class name. */
static key_node *key_trie_find_or_insert(key_trie *trie, allocator *alloc, key_node *parent,
                                         unsigned type, const char *name, size_t length,
                                         size_t width) {
    HPROF_ASSERT(length <= MAX_KEY_LENGTH && !memchr(name, 0, length));
    parent = parent ? parent : &trie->root;
    key_node *node = key_trie_find_key(trie, parent, type, name, length);
    if (node)
        return node;
    node = (key_node *)alloc_create_permanent(alloc, sizeof *node + length + 1);
    if (!node)
        return NULL;
    trie->estimated_bytes += 32 + round_up(length + 1, 8);
    node->parent = parent;
    node->type = (uint8_t)type;
    node->length = (uint8_t)length;
    node->width = (uint8_t)width;
    node->key_count = parent == &trie->root ? 0 : (uint16_t)(parent->key_count + 1);
    memcpy(node + 1, name, length);
    if (parent->cached_child) {
        if (!parent->children_in_table)
            parent->children_in_table = key_trie_add_to_table(trie, alloc, parent->cached_child);
        if (!parent->children_in_table || !key_trie_add_to_table(trie, alloc, node))
            return NULL;
    }
    parent->cached_child = node;
    return node;
}

static void key_trie_set_item(key_node *node, void *item) { node->item = item; }

/* ---- Signatures ---- */

static inline void key_trie_store_key(uint8_t *p, unsigned type, const char *name, size_t length) {
    HPROF_ASSERT(length <= MAX_KEY_LENGTH);
    p = bytes_store_u1(bytes_store_u1(p, type), (unsigned)length);
    bytes_store_u1(bytes_store_copy(p, name, length), 0);
}

static inline void key_trie_append_key(buffer *signature, allocator *alloc, unsigned type,
                                       const char *name, size_t length) {
    uint8_t *p = buffer_extend(signature, alloc, KEY_OVERHEAD + length);
    if (p)
        key_trie_store_key(p, type, name, length);
}

/* Replaces the signature with the path to `node`. */
static NOINLINE void key_trie_copy_path(buffer *signature, allocator *alloc, const key_node *node) {
    size_t size = 0;
    for (const key_node *key = node; key->parent; key = key->parent)
        size += KEY_OVERHEAD + (size_t)key->length;
    buffer_clear(signature);
    uint8_t *start = buffer_extend(signature, alloc, size);
    for (const key_node *key = node; start && key->parent; key = key->parent) {
        size -= KEY_OVERHEAD + (size_t)key->length;
        key_trie_store_key(start + size, key->type, key_trie_get_name(key), key->length);
    }
}

/* One key of a signature. */
typedef struct {
    hprof_type type;
    const char *name;
    size_t length;
} signature_key;

/* Reads the key at `*cursor`, and advances the cursor. */
static inline signature_key key_trie_read_key(const uint8_t **cursor) {
    const uint8_t *p = *cursor;
    const signature_key key = {(hprof_type)p[0], (const char *)p + 2, p[1]};
    *cursor = p + KEY_OVERHEAD + key.length;
    return key;
}

/* ==== Module: quota ========================================================================== */

/* A heap can have any number of different names and keys, so the classes that the writer generates
 * for them need a bound. The general share goes to whatever comes first. High-cardinality keys can
 * use that up, so two more are reserved: for class names that have used little, and for shapes that
 * recur. Costs are fixed estimates of the memory, so that every platform writes the same dump. */

typedef enum { GENERAL_SHARE, SMALL_ACCOUNT_SHARE, RECURRING_SHARE, NO_SHARE } quota_share;

/* What one class name has used. */
typedef struct {
    size_t used_bytes;
} quota_account;

typedef struct {
    size_t unit; /* A 32nd of the quota. The shares have 29 units, and the filter half of one. */
    size_t used_bytes[NO_SHARE];
    uint32_t *admission_filter; /* The hashes of the shapes that were not admitted lately. */
} memory_quota;

static void quota_init(memory_quota *quota, const hprof_options *options) {
    quota->unit = options->max_shape_bytes ? options->max_shape_bytes / 32 : 1 << 20;
    if (options->arena)
        quota->unit = min_size(quota->unit, options->arena_size / 64);
}

/* Returns the first share that has `cost` bytes left and is open to the account, which is NULL for
 * a new class name. The caller must see to it that RECURRING_SHARE goes only to what recurs. */
static quota_share quota_find_share(const memory_quota *quota, const quota_account *account,
                                    size_t cost) {
    enum { SMALL_ACCOUNT_BYTES = 1 << 16 };
    const bool is_small = !account || account->used_bytes < SMALL_ACCOUNT_BYTES;
    if (quota->used_bytes[GENERAL_SHARE] + cost <= 21 * quota->unit)
        return GENERAL_SHARE;
    if (is_small && quota->used_bytes[SMALL_ACCOUNT_SHARE] + cost <= 4 * quota->unit)
        return SMALL_ACCOUNT_SHARE;
    return quota->used_bytes[RECURRING_SHARE] + cost <= 4 * quota->unit ? RECURRING_SHARE
                                                                        : NO_SHARE;
}

static void quota_charge(memory_quota *quota, quota_share share, quota_account *account,
                         size_t cost) {
    HPROF_ASSERT(share != NO_SHARE);
    quota->used_bytes[share] += cost;
    account->used_bytes += cost;
}

/* Adds a hash to the admission filter, and returns whether it was there. The hash picks a bucket,
 * which holds the last four hashes that came to it. */
static bool quota_record_request(memory_quota *quota, allocator *alloc, uint64_t hash) {
    enum { BUCKET_LENGTH = 4 };
    const size_t bucket_count = min_size(quota->unit / 32, 1 << 15) + 1;
    if (!quota->admission_filter)
        quota->admission_filter = (uint32_t *)alloc_create_permanent(
            alloc, bucket_count * BUCKET_LENGTH * sizeof(uint32_t));
    if (!quota->admission_filter)
        return false;
    hash = bytes_mix(hash);
    uint32_t *bucket =
        quota->admission_filter + BUCKET_LENGTH * (size_t)((hash >> 32) * bucket_count >> 32);
    for (size_t i = 0; i < BUCKET_LENGTH; i++)
        if (bucket[i] == (uint32_t)hash)
            return true;
    memmove(bucket + 1, bucket, (BUCKET_LENGTH - 1) * sizeof *bucket);
    bucket[0] = (uint32_t)hash;
    return false;
}

/* ==== Module: id_allocator =================================================================== */

/* The caller's ids must not collide with generated ones, and that has to hold without a table. An
 * id of the caller's that the generated ids could reach later becomes their upper bound. One that
 * has already been generated must have come from hprof_new_id, so those are counted. */

#define ID_THAT_MAT_REJECTS ((uint64_t)1 << 63)

/* The ids first + 8n, for n below count. */
typedef struct {
    hprof_id first;
    uint64_t count;
} id_range;

typedef struct {
    uint64_t plain_id_count; /* The ids from 1 to this one are valid, and never generated. */
    id_range own;            /* What this writer can generate without the lock. */
    hprof_id max_id;
    hprof_id first_generated_id, max_generated_id;

    int64_t outstanding_id_count; /* Ids from hprof_new_id that are not written yet. */
    hprof_id first_reserved_id, last_reserved_id; /* They all lie between these two. */

    /* With workers: */
    id_range *unallocated;  /* What no writer has acquired. It is shared, under the lock. */
    hprof_id generated_end; /* unallocated->first, when this writer last read it. */
    uint64_t acquired_count;

    error_state *error;
} id_allocator;

/* Shortens a range so that it ends before `id`, if it contains that id. */
static void id_allocator_end_range_before(id_range *range, hprof_id id) {
    const uint64_t distance = id - range->first;
    if (distance % 8 == 0 && distance / 8 < range->count)
        range->count = distance / 8;
}

/* `first_id` is 0 for the default. */
static void id_allocator_init(id_allocator *ids, error_state *error, hprof_id max_id,
                              hprof_id first_id) {
    const hprof_id last_id = min_uint64(max_id, HPROF_NEW - 1);
    if (!first_id)
        first_id = max_id == UINT32_MAX ? 0xC0000007 : 0x7F00000000000000;
    ids->error = error;
    ids->max_id = max_id;
    ids->first_generated_id = first_id;
    ids->max_generated_id = last_id;
    ids->plain_id_count = min_uint64(first_id, ID_THAT_MAT_REJECTS) - 1;
    ids->own.first = first_id + (first_id == ID_THAT_MAT_REJECTS ? 8 : 0);
    ids->own.count = ids->own.first > last_id ? 0 : (last_id - ids->own.first) / 8 + 1;
    id_allocator_end_range_before(&ids->own, ID_THAT_MAT_REJECTS);
}

/* From now on, the writer acquires its ids from `unallocated`. The parent first hands over
 * its own. */
static void id_allocator_share(id_allocator *ids, id_range *unallocated, bool is_parent) {
    if (is_parent)
        *unallocated = ids->own;
    ids->own.count = 0;
    ids->unallocated = unallocated;
}

static inline bool id_allocator_is_plain(const id_allocator *ids, hprof_id id) {
    return LIKELY(id - 1 < ids->plain_id_count);
}

/* Returns whether the id is one of first_id + 8n. */
static inline bool id_allocator_is_in_sequence(const id_allocator *ids, hprof_id id) {
    return id >= ids->first_generated_id && (id - ids->first_generated_id) % 8 == 0;
}

static inline bool id_allocator_is_generated(const id_allocator *ids, hprof_id id) {
    return id_allocator_is_in_sequence(ids, id) && (id < ids->own.first || id < ids->generated_end);
}

/* Returns this writer's unused ids, if nobody has acquired the ids after them. Needs the lock. */
static void id_allocator_release_own(id_allocator *ids) {
    if (ids->own.first + 8 * ids->own.count == ids->unallocated->first) {
        ids->unallocated->first = ids->own.first;
        ids->unallocated->count += ids->own.count;
    }
    ids->own.count = 0;
}

/* The ranges that a worker acquires grow with its use, so that it seldom locks and wastes
 * few ids. */
static NOINLINE bool id_allocator_acquire(id_allocator *ids, uint64_t count) {
    id_range *unallocated = ids->unallocated;
    if (unallocated) {
        lock_acquire(ids->error->lock);
        id_allocator_release_own(ids);
        ids->own.first = unallocated->first;
        ids->own.count =
            min_uint64(count + min_uint64(ids->acquired_count / 2, 16384), unallocated->count);
        ids->acquired_count += ids->own.count;
        unallocated->first += 8 * ids->own.count;
        unallocated->count -= ids->own.count;
        lock_release(ids->error->lock);
    }
    const bool is_bounded = ids->max_generated_id < min_uint64(ids->max_id, HPROF_NEW - 1);
    if (ids->own.count < count && is_bounded)
        REJECT(ids->error, ids->max_generated_id + 1,
               "the generated ids ran out, because they reached your id 0x%llx; set first_id "
               "(0x%llx) to a range that you do not use",
               ULL(ids->max_generated_id + 1), ULL(ids->first_generated_id));
    else if (ids->own.count < count)
        REJECT(ids->error, 0, "the generated ids ran out; lower first_id (0x%llx)%s",
               ULL(ids->first_generated_id), ids->max_id == UINT32_MAX ? ", or use id_size 8" : "");
    return ids->own.count >= count;
}

static inline hprof_id id_allocator_take_own(id_allocator *ids, uint64_t count) {
    const hprof_id id = ids->own.first;
    HPROF_ASSERT(count <= ids->own.count);
    ids->own.first = id + 8 * count;
    ids->own.count -= count;
    return id;
}

/* Returns the first of `count` consecutive generated ids. */
static inline hprof_id id_allocator_generate(id_allocator *ids, uint64_t count) {
    return LIKELY(ids->own.count >= count) || id_allocator_acquire(ids, count)
               ? id_allocator_take_own(ids, count)
               : 0;
}

/* Makes sure that the next generated id is not in the `size` bytes from `id` on. */
static inline void id_allocator_skip_extent(id_allocator *ids, hprof_id id, uint64_t size) {
    const uint64_t distance = ids->own.first - id;
    if (distance < size)
        id_allocator_generate(ids, (size - distance + 7) / 8);
}

/* Generates an id that the caller will write later. */
static hprof_id id_allocator_reserve(id_allocator *ids) {
    ids->outstanding_id_count++;
    ids->last_reserved_id = id_allocator_generate(ids, 1);
    if (!ids->first_reserved_id)
        ids->first_reserved_id = ids->last_reserved_id;
    return ids->last_reserved_id;
}

static void id_allocator_set_outstanding_count(id_allocator *ids, int64_t count) {
    ids->outstanding_id_count = count;
}

/* Keeps the generated ids below an id of the caller's, which is not one of them. */
static NOINLINE void id_allocator_exclude(id_allocator *ids, hprof_id id) {
    if (id_allocator_is_in_sequence(ids, id) && id <= ids->max_generated_id) {
        id_allocator_end_range_before(ids->unallocated ? ids->unallocated : &ids->own, id);
        ids->max_generated_id = id - 1;
    }
}

/* Returns the fix for an id that does not fit in 4 bytes. */
static const char *id_allocator_get_width_advice(hprof_id id) {
    return id == HPROF_NEW ? "HPROF_NEW is no id, so use the one that the object's call returned"
                           : "use smaller ids, or id_size 8 with HPROF_STANDARD";
}

static inline bool id_allocator_validate_width(id_allocator *ids, hprof_id id,
                                               const char *parameter) {
    if (id > ids->max_id)
        REJECT(ids->error, id, "%s 0x%llx does not fit in 4 bytes; %s", parameter, ULL(id),
               id_allocator_get_width_advice(id));
    return id <= ids->max_id;
}

/* Validates an object's id, or replaces HPROF_NEW with a generated one. It makes no call, so it
 * returns false, and changes nothing, for the ids that need id_allocator_validate_slow. */
static inline bool id_allocator_validate_fast(id_allocator *ids, hprof_id *id) {
    if (id_allocator_is_plain(ids, *id))
        return true;
    if (*id == HPROF_NEW && ids->own.count) {
        *id = id_allocator_take_own(ids, 1);
        return true;
    }
    if (!*id || *id > ids->max_id || *id == HPROF_NEW || *id == ID_THAT_MAT_REJECTS)
        return false;
    if (!id_allocator_is_generated(ids, *id))
        return !id_allocator_is_in_sequence(ids, *id) || *id > ids->max_generated_id;
    /* With workers, another writer may have reserved the id, so only the total counts. */
    if (!ids->unallocated && ids->outstanding_id_count <= 0)
        return false;
    ids->outstanding_id_count--;
    return true;
}

static NOINLINE hprof_id id_allocator_validate_slow(id_allocator *ids, hprof_id id) {
    if (id == HPROF_NEW)
        return id_allocator_generate(ids, 1);
    if (!id)
        REJECT(ids->error, 0, "id is 0, which means null; pass another id, or HPROF_NEW");
    else if (id == ID_THAT_MAT_REJECTS)
        REJECT(ids->error, id, "id is 0x%llx, on which MAT fails; pass another id", ULL(id));
    if (!id_allocator_validate_width(ids, id, "id") || !error_is_ok(ids->error))
        return 0;
    lock_acquire(ids->error->lock);
    if (ids->unallocated) /* Another writer may have generated the id since the last read. */
        ids->generated_end = ids->unallocated->first;
    if (!id_allocator_is_generated(ids, id))
        id_allocator_exclude(ids, id);
    else if (ids->unallocated)
        ids->outstanding_id_count--;
    else if (id < ids->first_reserved_id || id > ids->last_reserved_id)
        REJECT(ids->error, id,
               "id 0x%llx is written twice, or collides with the generated ids; write each object "
               "once, and set first_id (0x%llx) to a range that you do not use",
               ULL(id), ULL(ids->first_generated_id));
    else
        REJECT(ids->error, id,
               "an id from hprof_new_id is written twice, at the latest 0x%llx; write each once "
               "(`check` finds the repeat, or an id of your own in the range of first_id)",
               ULL(id));
    lock_release(ids->error->lock);
    return error_is_ok(ids->error) ? id : 0;
}

static inline hprof_id id_allocator_validate(id_allocator *ids, hprof_id id) {
    return id_allocator_validate_fast(ids, &id) ? id : id_allocator_validate_slow(ids, id);
}

/* A worker hands its count of outstanding ids to the parent, which is closed last. */
static void id_allocator_close_worker(id_allocator *ids, id_allocator *parent) {
    lock_acquire(ids->error->lock);
    if (ids->unallocated)
        id_allocator_release_own(ids);
    lock_release(ids->error->lock);
    parent->outstanding_id_count += ids->outstanding_id_count;
}

static void id_allocator_verify_count(const id_allocator *ids) {
    if (ids->outstanding_id_count < 0)
        REJECT(ids->error, 0,
               "%llu more generated ids were written than hprof_new_id returned: one is written "
               "twice, or your ids collide with the range of first_id 0x%llx",
               ULL(-ids->outstanding_id_count), ULL(ids->first_generated_id));
}

/* ==== Module: id_set ========================================================================= */

/* The set has two bits for each id. A page covers 512 ids that are 16 apart, as objects from malloc
 * are; ids that differ in their low four bits are on different pages. A page's value in the table
 * is either a list of up to five ids, with the lowest bit set, or the address of an id_page.
 *
 * Of the generated ids it holds only those that the caller has been given, so any other one that
 * the caller passes is a collision.
 *
 * The queue of hprof_next is a small stack, which follows the order of allocation on most heaps.
 * Ids that do not fit are only marked, and their page is queued. So the queue takes no memory for
 * each id, and scattered objects are visited a page at a time. */

typedef enum {
    ID_UNSEEN,
    ID_DEFERRED, /* It waits in a queued page; or it is from hprof_new_id, and not referred to. */
    ID_EXPECTED, /* It is referred to and, with `follow`, on the stack or already returned. */
    ID_WRITTEN
} id_state;

enum {
    IDS_PER_PAGE = 512,
    LIST_ITEM_BITS = 11, /* An id's index in the page, above its state. */
    LIST_END_BIT = 1 + 5 * LIST_ITEM_BITS,

    PAGE_TABLE_COUNT = 16, /* With several, only a small part of the slots is ever being copied. */
    PAGE_CACHE_LENGTH = 256,
    ID_STACK_LENGTH = IDS_PER_PAGE,
    PREFETCH_DISTANCE = 16,
    EVENT_BATCH_LENGTH = 64,
    REFERRER_BITS = 7
};

typedef struct id_page {
    uint64_t key;
    struct id_page *next_queued; /* NULL if the page is not queued; itself if it is the last. */
    uint64_t states[IDS_PER_PAGE / 32];
} id_page;

/* Where an id's state is. */
typedef struct {
    uint64_t *word; /* NULL after a failure. */
    unsigned shift;
    id_page *page; /* NULL in a list. */
} id_cell;

/* A reference to an id, by an owner and a member such as "vm.Node" and "next", or "a root" and
 * NULL. Without an owner, the id is being written, and `member` is the public call. */
typedef struct {
    hprof_id id;
    const char *owner, *member;
    bool is_counted; /* The write has been added to stale_count, until its state is known. */
} id_event;

typedef struct {
    uint64_t key;
    id_page *page;
} cached_page;

typedef struct {
    cached_page cache[PAGE_CACHE_LENGTH]; /* Neighbouring objects mostly come close together. */

    /* The ids from 1 to this one need only to be queued when first seen. */
    uint64_t inline_id_count;

    bool is_following, records_all_referrers, has_objects;

    size_t stack_length, ring_start, ring_end;
    hprof_id last_returned_id;

    /* At least the number of ids on the stack or in the ring that are written. */
    size_t stale_count;
    hprof_id stack[ID_STACK_LENGTH];
    hprof_id ring[PREFETCH_DISTANCE]; /* Each object is prefetched as its id enters the ring. */
    id_page *first_queued, *last_queued;
    buffer sparse_ids; /* The overflow of the stack, for ids that have no id_page. */

    /* Ids that miss the cache wait here while their slots are prefetched, so that the misses
     * overlap. That doubles the speed where ids are far apart. */
    size_t batch_length;
    id_event batch[EVENT_BATCH_LENGTH];

    hash_table pages[PAGE_TABLE_COUNT];
    memory_pool page_pool;
    size_t id_page_count;                   /* The other slots hold lists. */
    id_event referrers[1 << REFERRER_BITS]; /* For the unwritten ids that find a free entry. */

    /* In a second pass, the generated ids below first_pass_start are from before the loop, and
     * those from there to first_pass_end are stale. */
    hprof_id first_pass_start, first_pass_end;

    id_allocator *ids;
    allocator *alloc;
} id_set;

/* `set` is zeroed. */
static void id_set_init(id_set *set, id_allocator *ids, allocator *alloc, bool check, bool follow) {
    set->ids = ids;
    set->alloc = alloc;
    set->is_following = follow;
    set->records_all_referrers = check;
    set->inline_id_count = check ? 0 : ids->plain_id_count;
}

static void id_set_free(id_set *set) {
    for (size_t i = 0; i < PAGE_TABLE_COUNT; i++)
        table_free(&set->pages[i], set->alloc);
    alloc_free_pool(set->alloc, &set->page_pool);
    buffer_free(&set->sparse_ids, set->alloc);
}

/* Empties the set. The ids from first_pass_start to the allocator's next one become stale. */
static void id_set_start_second_pass(id_set *set, hprof_id first_pass_start) {
    id_allocator *ids = set->ids;
    allocator *alloc = set->alloc;
    const bool check = set->records_all_referrers, follow = set->is_following;
    id_set_free(set);
    memset(set, 0, sizeof *set);
    id_set_init(set, ids, alloc, check, follow);
    set->first_pass_start = first_pass_start;
    set->first_pass_end = ids->own.first;
}

/* ---- Finding an id's state ---- */

static inline uint64_t id_set_get_page_key(hprof_id id) { return (id & ~(hprof_id)0x1FF0) + 16; }
static inline unsigned id_set_get_index(hprof_id id) { return id >> 4 & (IDS_PER_PAGE - 1); }

static inline hprof_id id_set_get_id(uint64_t page_key, size_t index) {
    return page_key - 16 + 16 * index;
}

static inline hash_table *id_set_get_table(id_set *set, hprof_id id) {
    return &set->pages[(bytes_mix(id_set_get_page_key(id)) >> 24) % PAGE_TABLE_COUNT];
}

static inline cached_page *id_set_get_cache_entry(id_set *set, hprof_id id) {
    return &set->cache[(id >> 13 ^ id << 4) % PAGE_CACHE_LENGTH];
}

static inline id_cell id_set_get_page_cell(id_page *page, unsigned index) {
    const id_cell cell = {&page->states[index / 32], index % 32 * 2, page};
    return cell;
}

static inline id_state id_set_read_cell(id_cell cell) {
    return (id_state)(*cell.word >> cell.shift & 3);
}

static inline void id_set_write_cell(id_cell cell, id_state state) {
    *cell.word = (*cell.word & ~((uint64_t)3 << cell.shift)) | (uint64_t)state << cell.shift;
}

static inline unsigned id_set_get_list_item(uint64_t list, unsigned shift) {
    return list >> shift & ((1 << LIST_ITEM_BITS) - 1);
}

/* Returns the shift of the index's item, or else of the first free item; or LIST_END_BIT. */
static unsigned id_set_search_list(uint64_t list, unsigned index) {
    unsigned shift = 1;
    while (shift < LIST_END_BIT && id_set_get_list_item(list, shift) &&
           id_set_get_list_item(list, shift) >> 2 != index)
        shift += LIST_ITEM_BITS;
    return shift;
}

static void id_set_expand_list(id_page *page, uint64_t key, uint64_t list) {
    page->key = key;
    for (unsigned shift = 1; shift < LIST_END_BIT; shift += LIST_ITEM_BITS) {
        const unsigned item = id_set_get_list_item(list, shift);
        if (item)
            id_set_write_cell(id_set_get_page_cell(page, item >> 2), (id_state)(item & 3));
    }
}

static inline void id_set_cache_page(id_set *set, uint64_t key, id_page *page) {
    cached_page *entry = id_set_get_cache_entry(set, id_set_get_id(key, 0));
    entry->key = key;
    entry->page = page;
}

/* Returns the id's cell, which is added if need be. The caller must then set a state. */
static inline id_cell id_set_find_or_insert(id_set *set, hprof_id id) {
    const uint64_t key = id_set_get_page_key(id);
    const unsigned index = id_set_get_index(id);
    const cached_page *entry = id_set_get_cache_entry(set, id);
    if (entry->key == key)
        return id_set_get_page_cell(entry->page, index);
    id_cell cell = {table_find_or_insert(id_set_get_table(set, id), set->alloc, key), 0, NULL};
    if (!cell.word)
        return cell;
    if (!*cell.word || *cell.word % 2) {
        cell.shift = id_set_search_list(*cell.word, index);
        if (cell.shift < LIST_END_BIT) {
            *cell.word |= (uint64_t)index << (cell.shift + 2) | 1;
            return cell;
        }
        id_page *page = (id_page *)alloc_take_from_pool(set->alloc, &set->page_pool, sizeof *page);
        if (!page) {
            cell.word = NULL;
            return cell;
        }
        id_set_expand_list(page, key, *cell.word);
        set->id_page_count++;
        *cell.word = (uintptr_t)page;
    }
    id_page *page = (id_page *)(uintptr_t)*cell.word;
    id_set_cache_page(set, key, page);
    return id_set_get_page_cell(page, index);
}

/* It does not see the events in the batch. */
static id_state id_set_find_state(id_set *set, hprof_id id) {
    const uint64_t key = id_set_get_page_key(id);
    const unsigned index = id_set_get_index(id);
    const cached_page *entry = id_set_get_cache_entry(set, id);
    const uint64_t value =
        entry->key == key ? (uintptr_t)entry->page : table_find(id_set_get_table(set, id), key);
    if (value && value % 2 == 0)
        return id_set_read_cell(id_set_get_page_cell((id_page *)(uintptr_t)value, index));
    return (id_state)(id_set_get_list_item(value, id_set_search_list(value, index)) & 3);
}

/* ---- Events ---- */

static inline id_event *id_set_get_referrer(id_set *set, hprof_id id) {
    return &set->referrers[id * 0x9E3779B97F4A7C15 >> (64 - REFERRER_BITS)];
}

static inline void id_set_push(id_set *set, hprof_id id) {
    HPROF_ASSERT(set->stack_length < ID_STACK_LENGTH);
    set->stack[set->stack_length++] = id;
}

/* Queues an unseen id that has an id_page. */
static inline void id_set_queue(id_set *set, id_cell cell, hprof_id id) {
    if (LIKELY(set->stack_length < ID_STACK_LENGTH)) {
        *cell.word |= (uint64_t)ID_EXPECTED << cell.shift;
        id_set_push(set, id);
        return;
    }
    *cell.word |= (uint64_t)ID_DEFERRED << cell.shift;
    if (!cell.page->next_queued) {
        *(set->first_queued ? &set->last_queued->next_queued : &set->first_queued) = cell.page;
        set->last_queued = cell.page->next_queued = cell.page;
    }
}

/* Rejects a generated id that the caller has not been given in this pass. */
static NOINLINE bool id_set_validate_generated(id_set *set, hprof_id id, id_state state) {
    if (state != ID_UNSEEN || id < set->first_pass_start)
        return true;
    if (id < set->first_pass_end)
        REJECT(set->ids->error, id,
               "id 0x%llx was generated in the first pass; get generated ids anew in each pass",
               ULL(id));
    else
        REJECT(
            set->ids->error, id,
            "id 0x%llx collides with the generated ids, which start at 0x%llx; set first_id to a "
            "range that you do not use",
            ULL(id), ULL(set->ids->first_generated_id));
    return false;
}

static inline void id_set_apply_reference(id_set *set, const id_event *event, id_cell cell) {
    const hprof_id id = event->id;
    const id_state state = id_set_read_cell(cell);
    const bool is_generated = id_allocator_is_generated(set->ids, id);
    if (state >= (is_generated ? ID_EXPECTED : ID_DEFERRED))
        return;
    if (is_generated && !id_set_validate_generated(set, id, state))
        return;

    const bool is_queued = set->is_following && !is_generated;
    if (is_queued && cell.page) {
        id_set_queue(set, cell, id);
    } else {
        id_set_write_cell(cell, ID_EXPECTED);
        if (is_queued)
            buffer_append(&set->sparse_ids, set->alloc, &id, sizeof id);
    }
    if ((set->records_all_referrers || !is_queued || !cell.page) &&
        !id_set_get_referrer(set, id)->id)
        *id_set_get_referrer(set, id) = *event;
}

static inline void id_set_apply_write(id_set *set, const id_event *event, id_cell cell) {
    const hprof_id id = event->id;
    const id_state state = id_set_read_cell(cell);
    const bool is_generated = id_allocator_is_generated(set->ids, id);
    if (state == ID_WRITTEN) {
        error_set_call(set->ids->error, event->member);
        REJECT(set->ids->error, id, "id 0x%llx is written twice; write each object and class once",
               ULL(id));
    } else if (!is_generated || id_set_validate_generated(set, id, state)) {
        id_set_write_cell(cell, ID_WRITTEN);
        if (event->is_counted && state != ID_EXPECTED)
            set->stale_count--;
        if (id_set_get_referrer(set, id)->id == id)
            id_set_get_referrer(set, id)->id = 0;
    }
}

static void id_set_apply_event(id_set *set, const id_event *event) {
    const id_cell cell = id_set_find_or_insert(set, event->id);
    if (cell.word && event->owner)
        id_set_apply_reference(set, event, cell);
    else if (cell.word)
        id_set_apply_write(set, event, cell);
}

static NOINLINE FLATTEN void id_set_apply_batch(id_set *set) {
    const id_event *end = set->batch + set->batch_length;
    const bool is_dense = set->id_page_count > set->pages[0].count * (PAGE_TABLE_COUNT / 2);
    for (const id_event *event = set->batch; is_dense && event < end; event++) {
        const uint64_t key = id_set_get_page_key(event->id);
        const uint64_t value = table_find(id_set_get_table(set, event->id), key);
        if (value && value % 2 == 0) {
            id_page *page = (id_page *)(uintptr_t)value;
            PREFETCH(id_set_get_page_cell(page, id_set_get_index(event->id)).word);
            id_set_cache_page(set, key, page);
        }
    }
    for (const id_event *event = set->batch; event < end && error_is_ok(set->ids->error); event++)
        id_set_apply_event(set, event);
    set->batch_length = 0;
}

/* Events wait in the batch only once the tables have outgrown the processor's cache. So a small
 * dump reports a repeated id in the call that made it. */
static NOINLINE FLATTEN void id_set_add_event(id_set *set, hprof_id id, const char *owner,
                                              const char *member) {
    enum { MIN_BATCHED_CAPACITY = 1024 };
    const bool may_be_queued = !owner && set->is_following && id != set->last_returned_id &&
                               !id_allocator_is_generated(set->ids, id);
    const id_event event = {id, owner, owner ? member : set->ids->error->call, may_be_queued};
    set->stale_count += may_be_queued;
    const uint64_t key = id_set_get_page_key(id);
    if (!id_allocator_is_plain(set->ids, id)) {
        if (id == HPROF_NEW) {
            REJECT(set->ids->error, 0,
                   "%s%s%s refers to HPROF_NEW, which is no id; use the id that the object's call "
                   "returned, or hprof_new_id",
                   owner ? owner : "", member ? "." : "", member ? member : "");
            return;
        }
        if (id == ID_THAT_MAT_REJECTS && owner) {
            REJECT(set->ids->error, id,
                   "%s refers to id 0x%llx, on which MAT fails; use another id", owner, ULL(id));
            return;
        }
        if (!id_allocator_is_generated(set->ids, id))
            id_allocator_exclude(set->ids, id);
    } else if (id_set_get_cache_entry(set, id)->key != key) {
        const hash_table *table = id_set_get_table(set, id);
        if (table->capacity >= MIN_BATCHED_CAPACITY) {
            PREFETCH(table_get_home_slot(table, key));
            HPROF_ASSERT(set->batch_length < EVENT_BATCH_LENGTH);
            set->batch[set->batch_length++] = event;
            if (set->batch_length == EVENT_BATCH_LENGTH)
                id_set_apply_batch(set);
            return;
        }
    }
    id_set_apply_event(set, &event);
}

/* A null id is skipped. `owner` is not NULL, and the two names last as long as the writer. */
static inline void id_set_mark_reference(id_set *set, hprof_id id, const char *owner,
                                         const char *member) {
    if (!id)
        return;
    const cached_page *entry = id_set_get_cache_entry(set, id);
    if (LIKELY(entry->key == id_set_get_page_key(id))) {
        const id_cell cell = id_set_get_page_cell(entry->page, id_set_get_index(id));
        const id_state state = id_set_read_cell(cell);
        if (state >= ID_EXPECTED)
            return;
        if (LIKELY(id <= set->inline_id_count)) {
            if (state == ID_DEFERRED)
                return;

            id_set_queue(set, cell, id);
            return;
        }
    }
    id_set_add_event(set, id, owner, member);
}

/* Marks an id on a cached page, if it is unseen or hprof_next has just returned it. It cannot fail.
 * Returns false, and changes nothing, for any other id. */
static inline bool id_set_mark_written_fast(id_set *set, hprof_id id) {
    const cached_page *entry = id_set_get_cache_entry(set, id);
    if (UNLIKELY(entry->key != id_set_get_page_key(id)))
        return false;
    const id_cell cell = id_set_get_page_cell(entry->page, id_set_get_index(id));
    const id_state state = id_set_read_cell(cell);
    if (LIKELY(id == set->last_returned_id)) {
        if (state != ID_EXPECTED || set->records_all_referrers)
            return false;
    } else if (state != ID_UNSEEN || !id_allocator_is_plain(set->ids, id)) {
        return false;
    }
    *cell.word |= (uint64_t)ID_WRITTEN << cell.shift;
    return true;
}

/* `id` is not 0 or HPROF_NEW. */
static void id_set_mark_written(id_set *set, hprof_id id) { id_set_add_event(set, id, NULL, NULL); }

static inline void id_set_count_object(id_set *set) { set->has_objects = true; }

/* Adds a generated id that the caller is given: as ID_DEFERRED, or ID_WRITTEN. */
static NOINLINE FLATTEN void id_set_add_generated(id_set *set, hprof_id id, id_state state) {
    const id_cell cell = id_set_find_or_insert(set, id);
    if (cell.word)
        id_set_write_cell(cell, state);
}

static inline bool id_set_is_written(id_set *set, hprof_id id) {
    if (set->batch_length)
        id_set_apply_batch(set);
    return id && id != HPROF_NEW && id_set_find_state(set, id) == ID_WRITTEN;
}

/* ---- The queue ---- */

/* Moves the first queued page's deferred ids to the stack, which is empty, with the lowest
 * on top. */
static void id_set_scan_page(id_set *set) {
    id_page *page = set->first_queued;
    hprof_id *top = set->stack + ID_STACK_LENGTH;
    const bool may_have_generated =
        id_set_get_id(page->key, IDS_PER_PAGE - 1) >= set->ids->first_generated_id;
    set->first_queued = page->next_queued == page ? NULL : page->next_queued;
    page->next_queued = NULL;
    if (set->first_queued) {
        PREFETCH(set->first_queued);
        PREFETCH(&set->first_queued->states[7]);
        PREFETCH(&set->first_queued->states[15]);
    }
    id_set_cache_page(set, page->key, page);
    for (size_t i = 0; i < COUNT_OF(page->states); i++) {
        const uint64_t word = page->states[i];
        for (uint64_t bits = word & ~(word >> 1) & 0x5555555555555555; bits; bits &= bits - 1) {
            const unsigned shift = bytes_find_lowest_bit(bits);
            const hprof_id id = id_set_get_id(page->key, 32 * i + shift / 2);
            if (UNLIKELY(may_have_generated) && id_allocator_is_generated(set->ids, id))
                continue;
            page->states[i] ^= (uint64_t)(ID_DEFERRED ^ ID_EXPECTED) << shift;
            HPROF_ASSERT(top > set->stack);
            *--top = id;
        }
    }
    set->stack_length = (size_t)(set->stack + ID_STACK_LENGTH - top);
    memmove(set->stack, top, set->stack_length * sizeof *top);
}

/* Puts ids on the empty stack, and returns false if none is queued. The batch is applied only if
 * the ring is empty too, so that it can fill up. */
static bool id_set_refill_stack(id_set *set) {
    while (!set->stack_length && error_is_ok(set->ids->error)) {
        const size_t sparse_size = buffer_get_size(&set->sparse_ids);
        if (sparse_size) {
            buffer_truncate(&set->sparse_ids, sparse_size - sizeof(hprof_id));
            id_set_push(set, bytes_load(set->sparse_ids.next, sizeof(hprof_id)));
        } else if (set->first_queued) {
            id_set_scan_page(set);
        } else if (set->batch_length && set->ring_start == set->ring_end) {
            id_set_apply_batch(set);
        } else {
            break;
        }
    }
    return set->stack_length != 0;
}

static inline bool id_set_has_overflow(const id_set *set) {
    return set->first_queued || set->sparse_ids.next != set->sparse_ids.start;
}

static inline void id_set_move_to_ring(id_set *set) {
    const hprof_id id = set->stack[--set->stack_length];
    PREFETCH((const void *)(uintptr_t)id);
    set->ring[set->ring_end++ % PREFETCH_DISTANCE] = id;
}

static inline hprof_id id_set_take_from_ring(id_set *set) {
    set->last_returned_id = set->ring[set->ring_start++ % PREFETCH_DISTANCE];
    return set->last_returned_id;
}

/* Returns the next id for the walker to write. It makes no call, and returns 0 if the queue is
 * empty or needs id_set_pop_slow. */
static inline hprof_id id_set_pop_fast(id_set *set) {
    if (UNLIKELY(set->stale_count))
        return 0;
    if (set->ring_start == set->ring_end && set->stack_length == 1) { /* As in a linked list. */
        set->stack_length = 0;
        set->last_returned_id = set->stack[0];
        return set->last_returned_id;
    }
    while (set->ring_end - set->ring_start < PREFETCH_DISTANCE) {
        if (!set->stack_length && (set->ring_start == set->ring_end || id_set_has_overflow(set)))
            return 0;
        if (!set->stack_length)
            break;
        id_set_move_to_ring(set);
    }
    return id_set_take_from_ring(set);
}

/* Returns 0 only if the queue is empty, or after a failure. */
static NOINLINE FLATTEN hprof_id id_set_pop_slow(id_set *set) {
    for (;;) {
        while (set->ring_end - set->ring_start < PREFETCH_DISTANCE &&
               (set->stack_length || id_set_refill_stack(set)))
            id_set_move_to_ring(set);
        if (set->ring_start == set->ring_end)
            return 0;
        const hprof_id id = id_set_take_from_ring(set);
        if (!set->stale_count || !id_set_is_written(set, id))
            return error_is_ok(set->ids->error) ? id : 0;
        set->stale_count--;
    }
}

/* ---- The end of the dump ---- */

/* Tests a table's value. The two bits of a state differ unless it is ID_UNSEEN or ID_WRITTEN. */
static bool id_set_may_have_unwritten(uint64_t value) {
    const uint64_t list_state_bits = 0x0000200400801002; /* The low bit of each item. */
    return value % 2 ? ((value ^ value >> 1) & list_state_bits) != 0 : value != 0;
}

/* Returns the lowest id of a table's slot that is referred to and not written, or UINT64_MAX. */
static hprof_id id_set_find_unwritten(const id_set *set, const table_slot *slot) {
    id_page expanded = {0, NULL, {0}};
    id_page *page = slot->value % 2 ? &expanded : (id_page *)(uintptr_t)slot->value;
    if (page == &expanded)
        id_set_expand_list(page, slot->key, slot->value);
    for (size_t i = 0; page && i < COUNT_OF(page->states); i++) {
        const uint64_t word = page->states[i];
        for (uint64_t bits = (word ^ word >> 1) & 0x5555555555555555; bits; bits &= bits - 1) {
            const unsigned shift = bytes_find_lowest_bit(bits);
            const hprof_id id = id_set_get_id(slot->key, 32 * i + shift / 2);
            if ((word >> shift & 3) == ID_EXPECTED || !id_allocator_is_generated(set->ids, id))
                return id;
        }
    }
    return UINT64_MAX;
}

static void id_set_verify_all_written(id_set *set) {
    id_set_apply_batch(set);
    if (!error_is_ok(set->ids->error))
        return;
    hprof_id id = UINT64_MAX;
    for (const hash_table *table = set->pages; table < set->pages + PAGE_TABLE_COUNT; table++)
        for (size_t i = 0; i < table->capacity; i++)
            if (id_set_may_have_unwritten(table->slots[i].value))
                id = min_uint64(id, id_set_find_unwritten(set, &table->slots[i]));
    if (id == UINT64_MAX)
        return;
    const id_event *referrer = id_set_get_referrer(set, id);
    const char *owner = referrer->id == id ? referrer->owner : "an object or a root";
    const char *member = referrer->id == id ? referrer->member : NULL;
    const bool is_generated = id_allocator_is_generated(set->ids, id);
    const bool is_queued = set->is_following && !is_generated;
    REJECT(set->ids->error, id, "id 0x%llx is never written, but %s%s%s refers to it; %s", ULL(id),
           owner, member ? "." : "", member ? member : "",
           is_queued      ? "write every id from hprof_next, until it returns 0"
           : is_generated ? "write it, or if it is your own id, move first_id"
                          : "write it, or refer to 0");
}

/* ==== Module: output ========================================================================= */

/* A dump is a metadata section (the file's header, names, stacks and class dumps) and then the
 * segments of objects. Segments that come before the metadata is complete are pending:
 *
 *     path, memory      take them at once; the rest of the metadata waits, and is inserted later
 *     a stream          has them wait in the spool
 *     a first pass      only counts them */

typedef enum {
    OUTPUT_PATH,
    OUTPUT_MEMORY,
    OUTPUT_DESCRIPTOR, /* The streams start here. */
    OUTPUT_FILE,
    OUTPUT_CALLBACK
} output_kind;

/* All writers share this, under the lock. */
typedef struct {
    output_kind kind;
    uint64_t size;
    bool is_truncated; /* The output ends inside a record, or takes no more. */

    const char *path, *file_name;
    os_file file; /* The dump's own file, or the spool. */
    buffer memory;
    int descriptor;
    FILE *stream;
    hprof_write_fn *callback;
    void *context;

    buffer metadata; /* Records that are not in the output yet. */
    bool is_metadata_complete, is_discarding, has_pending_segments;
    uint64_t pending_size;
    uint64_t metadata_end, pending_start; /* In a path or memory. Between the two is the gap. */
} output_sink;

/* One writer's access to the sink. */
typedef struct {
    output_sink *sink;
    allocator *alloc;
    error_state *error;
} output_state;

/* The stride of the three separator segments that moving a run of segments needs. */
enum { MAX_SEPARATOR_SEGMENT_SIZE = 64 };

static void output_init(output_state *out, output_sink *sink, allocator *alloc) {
    out->sink = sink;
    out->alloc = alloc;
    out->error = alloc->error;
}

static bool output_is_stream(const output_sink *sink) { return sink->kind >= OUTPUT_DESCRIPTOR; }

static bool output_is_metadata_waiting(const output_sink *sink) {
    return sink->has_pending_segments && !output_is_stream(sink);
}

/* Returns whether segments that are written now may later be moved within the file. */
static bool output_can_move_segments(const output_sink *sink) {
    return sink->kind == OUTPUT_PATH && sink->has_pending_segments && !sink->is_metadata_complete;
}

/* ---- Errors ---- */

static const char *output_get_spool_directory(void) {
    const char *directory = getenv("TMPDIR");
    return directory && *directory ? directory : os_get_spool_directory();
}

static const char *output_get_write_advice(const output_sink *sink, int os_error) {
    if (os_error == EPIPE)
        return "; its reader has closed it";
    if (os_error == EFBIG)
        return "; it exceeds RLIMIT_FSIZE or the file system's limit";
    if (os_is_out_of_space(os_error))
        return "; free some space, or stream the dump elsewhere with hprof_open_fd";
    if (sink->kind == OUTPUT_PATH && sink->file.state.has_random_access)
        return "; if it takes only sequential writes, use hprof_open_fd";
    return "";
}

/* Fails the dump unless os_error is 0. `is_spool` says which file the operation was on. */
static bool output_check_write(output_state *out, int os_error, bool is_spool) {
    const output_sink *sink = out->sink;
    if (os_error == OS_OTHER_PROCESS)
        REJECT(out->error, 0,
               "the dump's file belongs to process %llu; open the dump after the fork",
               ULL(sink->file.state.owner));
    else if (os_error && is_spool)
        error_fail_io(out->error, os_error, "use a spool in", output_get_spool_directory(),
                      "; use the loop of hprof_start_pass, which needs none, or set TMPDIR");
    else if (os_error)
        error_fail_io(out->error, os_error, "write", sink->path ? sink->path : "the dump",
                      output_get_write_advice(sink, os_error));
    return !os_error;
}

static void output_fail_creation(output_state *out, int os_error) {
    const char *advice = "; choose a writable directory, or stream with hprof_open_fd";
    if (os_error == OS_SPECIAL_FILE)
        advice = "; it is a FIFO, socket or device, so open it and use hprof_open_fd";
    else if (os_error == EISDIR)
        advice = "; give the name of a new file in it";
    else if (os_error == EEXIST)
        advice = "; remove it, or choose a new name";
    else if (os_error == ENOSYS)
        advice = "; this system has no paths, so use another output";
    error_fail_io(out->error, os_error == OS_SPECIAL_FILE ? EEXIST : os_error, "create",
                  out->sink->path, advice);
}

/* ---- Appending ---- */

/* Touching new pages takes most of the time, so a large dump asks for huge ones. Linux aligns a
 * mapping for them if its size is a multiple of theirs, so the block is just under such a size. */
static uint8_t *output_extend_memory(output_state *out, size_t size) {
    enum { HUGE_PAGE_SIZE = 2 << 20, MALLOC_OVERHEAD = 1024 };
    buffer *memory = &out->sink->memory;
    const size_t old_size = buffer_get_size(memory), new_size = old_size + size;
    if (new_size > buffer_get_capacity(memory) && new_size > CHUNK_SIZE &&
        new_size < SIZE_MAX / 4) {
        const size_t block_size = round_up(new_size + old_size + MALLOC_OVERHEAD, HUGE_PAGE_SIZE);
        if (!buffer_set_capacity(memory, out->alloc, block_size - MALLOC_OVERHEAD))
            return NULL;
        if (!out->alloc->source->reallocate)
            os_advise_huge_pages(memory->start, buffer_get_capacity(memory) + BUFFER_PADDING);
    }
    return buffer_extend(memory, out->alloc, size);
}

/* The bytes that went out before a failure count towards the size. */
static int output_write_descriptor(output_sink *sink, const uint8_t *bytes, size_t size) {
    size_t written_size = 0;
    const int os_error = os_write_descriptor(sink->descriptor, bytes, size, &written_size);
    sink->size += os_error ? written_size : 0;
    return os_error;
}

/* Returns 0 or an errno value. */
static int output_call_sink(output_state *out, const uint8_t *bytes, size_t size) {
    output_sink *sink = out->sink;
    uint8_t *target;
    switch (sink->kind) {
    case OUTPUT_PATH: return os_transfer(&sink->file, sink->size, bytes, NULL, size);
    case OUTPUT_MEMORY:
        target = output_extend_memory(out, size);
        if (target)
            memcpy(target, bytes, size);
        return target ? 0 : ENOMEM;
    case OUTPUT_DESCRIPTOR: return output_write_descriptor(sink, bytes, size);
    case OUTPUT_FILE:
        errno = 0;
        return fwrite(bytes, 1, size, sink->stream) == size && !ferror(sink->stream)
                   ? 0
                   : os_get_last_error();
    default: return sink->callback(sink->context, bytes, size);
    }
}

/* `is_partial` says that the bytes end inside a record. */
static void output_append(output_state *out, const uint8_t *bytes, size_t size, bool is_partial) {
    output_sink *sink = out->sink;
    lock_acquire(out->error->lock);
    if (error_synchronize(out->error) && size) {
        const int os_error = output_call_sink(out, bytes, size);
        sink->is_truncated = is_partial || os_error;
        if (os_error && sink->kind == OUTPUT_CALLBACK)
            error_fail_io(out->error, os_error, "write", "the dump to the callback",
                          output_get_write_advice(sink, os_error));
        else if (output_check_write(out, os_error, false))
            sink->size += size;
    }
    lock_release(out->error->lock);
}

static void output_flush_stdio(output_state *out) {
    output_sink *sink = out->sink;
    lock_acquire(out->error->lock);
    if (error_synchronize(out->error) && sink->kind == OUTPUT_FILE) {
        errno = 0;
        if (!output_check_write(out, fflush(sink->stream) ? os_get_last_error() : 0, false))
            sink->is_truncated = true;
    }
    lock_release(out->error->lock);
}

/* Appends whatever comes next in the finished dump, pending segments aside. */
static void output_append_in_order(output_state *out, const uint8_t *bytes, size_t size,
                                   bool is_partial) {
    if (output_is_metadata_waiting(out->sink))
        buffer_append(&out->sink->metadata, out->alloc, bytes, size);
    else
        output_append(out, bytes, size, is_partial);
}

/* ---- The metadata ---- */

static void output_flush_metadata(output_state *out) {
    buffer *metadata = &out->sink->metadata;
    if (!output_is_metadata_waiting(out->sink)) {
        output_append(out, metadata->start, buffer_get_size(metadata), false);
        buffer_clear(metadata);
    }
}

/* Records up to this size are collected, and buffers up to this size are kept. */
static size_t output_get_batch_size(const allocator *alloc) {
    return alloc->source->is_arena ? 1024 : CHUNK_SIZE / 16;
}

/* Appends bytes to the metadata, and returns them for the caller to fill. They go out
 * in batches. */
static uint8_t *output_extend_metadata(output_state *out, size_t size) {
    buffer *metadata = &out->sink->metadata;
    if (buffer_get_size(metadata) + size > output_get_batch_size(out->alloc))
        output_flush_metadata(out);
    return error_is_ok(out->error) ? buffer_extend(metadata, out->alloc, size) : NULL;
}

/* Appends a top-level record, and returns its body for the caller to fill. */
static uint8_t *output_append_record(output_state *out, unsigned tag, size_t length) {
    uint8_t *p = output_extend_metadata(out, RECORD_HEADER_SIZE + length);
    return p ? format_store_record_header(p, tag, 0, length) : NULL;
}

/* Appends a whole record. A large one is not copied unless it has to wait. */
static void output_copy_record(output_state *out, const uint8_t *record, size_t size) {
    if (size > output_get_batch_size(out->alloc)) {
        output_flush_metadata(out);
        output_append_in_order(out, record, size, false);
    } else {
        uint8_t *p = output_extend_metadata(out, size);
        if (p)
            memcpy(p, record, size);
    }
}

/* ---- Segments ---- */

/* These two work anywhere in the dump's own file, or in the spool. */
static bool output_read_at(output_state *out, uint64_t offset, uint8_t *bytes, size_t size) {
    return error_is_ok(out->error) &&
           output_check_write(out, os_transfer(&out->sink->file, offset, NULL, bytes, size),
                              output_is_stream(out->sink));
}

static bool output_write_at(output_state *out, uint64_t offset, const uint8_t *bytes, size_t size) {
    return error_is_ok(out->error) &&
           output_check_write(out, os_transfer(&out->sink->file, offset, bytes, NULL, size),
                              output_is_stream(out->sink));
}

/* Prepares for the first pending segment. In a path it follows a gap of gap_size bytes. */
static void output_begin_pending(output_state *out, size_t gap_size) {
    output_sink *sink = out->sink;
    output_flush_metadata(out);
    if (output_is_stream(sink) && error_is_ok(out->error))
        output_check_write(
            out, os_create_temporary(&sink->file, output_get_spool_directory(), NULL), true);
    sink->metadata_end = sink->size;
    sink->size += sink->kind == OUTPUT_PATH ? gap_size : 0;
    sink->pending_start = sink->size;
    sink->has_pending_segments = true;
}

/* All segments pass through this function, under the lock. */
static void output_write_segments(output_state *out, const uint8_t *bytes, size_t size,
                                  bool is_partial, size_t chunk_size) {
    output_sink *sink = out->sink;
    if (sink->is_metadata_complete) {
        output_append_in_order(out, bytes, size, is_partial);
        return;
    }
    if (error_synchronize(out->error) && size && !sink->is_discarding) {
        if (!sink->has_pending_segments) /* Up to 52 KB, which holds most dumps' metadata. */
            output_begin_pending(out, chunk_size / 20);
        if (output_is_stream(sink))
            output_write_at(out, sink->pending_size, bytes, size);
        else
            output_append(out, bytes, size, false);
    }
    sink->pending_size += size;
}

/* Returns the position of the next segment, to which the chunks are aligned. The first chunk of
 * pending segments is the same for every output, so that a small dump has the same bytes in all. */
static uint64_t output_get_segment_position(const output_sink *sink) {
    if (!sink->is_metadata_complete)
        return output_can_move_segments(sink) ? sink->size : sink->pending_size;
    return output_is_metadata_waiting(sink) ? sink->metadata_end + buffer_get_size(&sink->metadata)
                                            : sink->size;
}

static uint64_t output_get_size(const output_sink *sink) {
    return sink->size + buffer_get_size(&sink->metadata) +
           (output_is_stream(sink) ? sink->pending_size : 0);
}

static void output_start_discarding(output_state *out) {
    HPROF_ASSERT(output_is_stream(out->sink) && !out->sink->pending_size);
    out->sink->is_discarding = true;
}

/* From here on, segments go behind the metadata and ahead of any pending ones. */
static void output_complete_metadata(output_state *out) {
    output_sink *sink = out->sink;
    output_flush_metadata(out);
    sink->is_metadata_complete = true;
    if (sink->is_discarding)
        sink->pending_size = 0;
    sink->is_discarding = false;
}

/* ---- Putting the pending segments behind the metadata ---- */

/* What the copying below needs from the segments' module. */
typedef struct {
    uint8_t *chunk; /* Space for chunk_size bytes. */
    size_t chunk_size;
    bool can_reorder; /* No segment depends on an earlier one. */
    const uint8_t *separators;
    size_t separator_size; /* 0 if the dump needs none. */
    hprof_id padding_id;   /* An unused id for a STRING record. */
    size_t id_size;
} merge_plan;

typedef struct {
    uint64_t start, end;
} file_range;

/* Returns where the segment that starts at `offset` ends, in the dump's file or the spool. */
static uint64_t output_find_segment_end(output_state *out, uint64_t offset) {
    uint8_t header[16] = {0};
    output_read_at(out, offset, header, RECORD_HEADER_SIZE);
    return offset + RECORD_HEADER_SIZE + bytes_load_big_endian(header + RECORD_HEADER_SIZE - 4, 4);
}

/* It follows the segments' lengths, so that after a failure is_truncated is right. */
static void output_copy_spool(output_state *out, const merge_plan *plan) {
    const output_sink *sink = out->sink;
    uint64_t segment_end = 0;
    for (uint64_t offset = 0; offset < sink->pending_size && error_is_ok(out->error);) {
        const size_t size = (size_t)min_uint64(sink->pending_size - offset,
                                               plan->chunk_size - sink->size % plan->chunk_size);
        while (segment_end < offset + size && error_is_ok(out->error))
            segment_end = output_find_segment_end(out, segment_end);
        if (output_read_at(out, offset, plan->chunk, size))
            output_append(out, plan->chunk, size, segment_end != offset + size);
        offset += size;
    }
    os_close_file(&out->sink->file);
}

static void output_insert_in_memory(output_state *out) {
    output_sink *sink = out->sink;
    const size_t size = buffer_get_size(&sink->metadata);
    if (output_extend_memory(out, size)) {
        uint8_t *segments = sink->memory.start + sink->metadata_end;
        memmove(segments + size, segments, (size_t)sink->pending_size);
        memcpy(segments, sink->metadata.start, size);
        sink->size += size;
    }
}

/* In a path, the gap is widened if the rest of the metadata does not fit:
 *
 *     before:   metadata | gap | A | B | C
 *     after:    metadata | padding record | rest of the metadata | A | C | B
 *
 * B is the first run of segments that is as large as the shortfall, and not much larger. It moves
 * to the end of the file. A holds the segments before B, which slide up by B's size; usually that
 * is just the first chunk. If there is no such run, all the segments slide. */

/* Copies from the end backwards, so the destination may overlap the range's end. */
static void output_copy_range(output_state *out, const merge_plan *plan, file_range range,
                              uint64_t distance) {
    while (range.end > range.start && error_is_ok(out->error)) {
        const size_t size = (size_t)min_uint64(range.end - range.start, plan->chunk_size);
        range.end -= size;
        output_read_at(out, range.end, plan->chunk, size);
        output_write_at(out, range.end + distance, plan->chunk, size);
    }
}

/* Finds B. It may exceed min_run_size by 60 KiB or 1/128 of the file, which becomes padding. If
 * there is none, the run that is returned is too short. */
static file_range output_find_movable_run(output_state *out, uint64_t min_run_size) {
    const output_sink *sink = out->sink;
    const size_t share = (size_t)min_uint64(sink->size / 128, MAX_NAME_SIZE / 2);
    const uint64_t max_run_size = min_run_size + max_size(share, 60 << 10);
    file_range run = {sink->pending_start, sink->pending_start};
    while (run.end - run.start < min_run_size && run.end < sink->size && error_is_ok(out->error)) {
        run.end = output_find_segment_end(out, run.end);
        if (run.end - run.start > max_run_size)
            run.start = run.end;
    }
    return run;
}

static void output_write_separator(output_state *out, const merge_plan *plan, size_t index,
                                   uint64_t offset) {
    if (plan->separator_size)
        output_write_at(out, offset, plan->separators + index * MAX_SEPARATOR_SEGMENT_SIZE,
                        plan->separator_size);
}

/* Widens the gap by at least `shortfall` bytes, and returns by how many. */
static uint64_t output_widen_gap(output_state *out, const merge_plan *plan, uint64_t shortfall) {
    output_sink *sink = out->sink;
    const uint64_t min_run_size = shortfall + MAX_SEPARATOR_SEGMENT_SIZE;
    const file_range all = {sink->pending_start, sink->size};
    const file_range run = plan->can_reorder ? output_find_movable_run(out, min_run_size) : all;
    const uint64_t run_size = run.end - run.start;
    if (!plan->can_reorder || run_size < min_run_size) {
        output_copy_range(out, plan, all, shortfall);
        sink->size += shortfall;
        return shortfall;
    }
    const file_range before_run = {all.start, run.start};
    const uint64_t run_target = all.end + plan->separator_size;
    output_write_separator(out, plan, 0, all.end);
    output_copy_range(out, plan, run, run_target - run.start);
    output_write_separator(out, plan, 1, run_target + run_size);
    output_write_separator(out, plan, 2, run.end - plan->separator_size);
    output_copy_range(out, plan, before_run, run_size - plan->separator_size);
    sink->size = run_target + run_size + plan->separator_size;
    return run_size - plan->separator_size;
}

/* The padding record is a STRING that nothing uses. Its text is NULs, so that it equals no name. */
static void output_write_padding(output_state *out, const merge_plan *plan, size_t size) {
    for (size_t offset = 0; offset < size && error_is_ok(out->error);) {
        const size_t step = min_size(size - offset, plan->chunk_size);
        memset(plan->chunk, 0, step);
        if (offset == 0)
            bytes_store(format_store_record_header(plan->chunk, HPROF_TAG_STRING, 0,
                                                   size - RECORD_HEADER_SIZE),
                        plan->padding_id, plan->id_size);
        output_write_at(out, out->sink->metadata_end + offset, plan->chunk, step);
        offset += step;
    }
}

static void output_insert_in_file(output_state *out, const merge_plan *plan) {
    enum { MIN_PADDING_SIZE = RECORD_HEADER_SIZE + 8 + 1 };
    const output_sink *sink = out->sink;
    const size_t size = buffer_get_size(&sink->metadata);
    uint64_t gap_size = sink->pending_start - sink->metadata_end;
    if (gap_size < (uint64_t)size + MIN_PADDING_SIZE)
        gap_size += output_widen_gap(out, plan, (uint64_t)size + MIN_PADDING_SIZE - gap_size);
    const size_t padding_size = (size_t)(gap_size - size);
    output_write_padding(out, plan, padding_size);
    output_write_at(out, sink->metadata_end + padding_size, sink->metadata.start, size);
}

static void output_merge_pending(output_state *out, const merge_plan *plan) {
    output_sink *sink = out->sink;
    HPROF_ASSERT(sink->has_pending_segments && sink->is_metadata_complete && plan->chunk);
    if (output_is_stream(sink))
        output_copy_spool(out, plan);
    else if (sink->kind == OUTPUT_MEMORY)
        output_insert_in_memory(out);
    else
        output_insert_in_file(out, plan);
    buffer_free(&sink->metadata, out->alloc);
    sink->pending_size = 0;
    sink->has_pending_segments = false;
}

/* ---- Opening and closing ---- */

static void output_open_path(output_state *out, const char *path) {
    output_sink *sink = out->sink;
    const size_t size = strlen(path);
    size_t directory_size = size;
    while (directory_size && !strchr(OS_PATH_SEPARATORS, path[directory_size - 1]))
        directory_size--;
    char *copy = (char *)alloc_create_permanent(out->alloc, size + 1);
    char *directory = (char *)alloc_create_permanent(out->alloc, directory_size + 1);
    if (!copy || !directory)
        return;
    sink->kind = OUTPUT_PATH;
    sink->path = (const char *)memcpy(copy, path, size + 1);
    sink->file_name = sink->path + directory_size;
    memcpy(directory, path, directory_size);
    /* A path that ends in a separator names its directory. */
    const char *name = *sink->file_name || !size ? sink->file_name : ".";
    const int os_error =
        *name ? os_create_temporary(&sink->file, *directory ? directory : ".", name) : ENOENT;
    if (os_error)
        output_fail_creation(out, os_error);
}

static void output_open_memory(output_state *out) { out->sink->kind = OUTPUT_MEMORY; }

static void output_open_descriptor(output_state *out, int descriptor) {
    out->sink->kind = OUTPUT_DESCRIPTOR;
    out->sink->descriptor = descriptor;
    output_check_write(out, os_prepare_descriptor(descriptor), false);
}

static void output_open_file(output_state *out, FILE *stream) {
    out->sink->kind = OUTPUT_FILE;
    out->sink->stream = stream;
    os_use_binary_mode(stream);
}

static void output_open_callback(output_state *out, hprof_write_fn *callback, void *context) {
    out->sink->kind = OUTPUT_CALLBACK;
    out->sink->callback = callback;
    out->sink->context = context;
}

static void output_publish_file(output_state *out) {
    output_sink *sink = out->sink;
    if (!output_check_write(out, os_verify_owner(&sink->file), false))
        return;
    const int os_error = os_publish_file(&sink->file, sink->file_name);
    if (os_error && sink->file.state.is_kept) {
        uint8_t advice[64 + TEMPORARY_NAME_CAPACITY];
        bytes_store_string(bytes_store_string(advice, "; it is kept in that directory as "),
                           sink->file.state.temporary_name);
        error_fail_io(out->error, os_error == OS_SPECIAL_FILE ? EEXIST : os_error,
                      "rename the complete dump to", sink->path, (const char *)advice);
    } else if (os_error == ENOENT) {
        error_fail_io(out->error, os_error, "publish", sink->path,
                      "; its temporary file was removed during the dump");
    } else if (os_error) {
        error_fail_io(out->error, os_error, "close", sink->path,
                      os_is_out_of_space(os_error) ? "; free some space" : "");
    }
}

/* Returns the dump in a block of exactly its size, which is then the caller's. */
static void *output_release_memory(output_state *out) {
    buffer *memory = &out->sink->memory;
    void *data =
        alloc_resize(out->alloc, memory->start, buffer_get_capacity(memory) + BUFFER_PADDING,
                     buffer_get_size(memory));
    if (data)
        buffer_detach(memory);
    return data;
}

/* Most readers would open a dump that only lacks its end record. So a failed stream is ended with a
 * segment that claims 256 bytes and has only the start of an instance. */
static void output_end_failed_stream(output_state *out) {
    static const uint8_t truncated_segment[] = {HPROF_TAG_HEAP_DUMP_SEGMENT, 0, 0, 0, 0, 0, 0, 1, 0,
                                                HPROF_TAG_INSTANCE_DUMP,     0};
    output_sink *sink = out->sink;
    if (!sink->is_truncated && !output_call_sink(out, truncated_segment, sizeof truncated_segment))
        sink->size += sizeof truncated_segment;
    if (sink->kind == OUTPUT_FILE && !ferror(sink->stream))
        fflush(sink->stream);
}

/* Returns the data of a complete dump to memory, and otherwise NULL. */
static void *output_close(output_state *out) {
    output_sink *sink = out->sink;
    void *data = NULL;
    output_flush_metadata(out);
    output_flush_stdio(out);
    if (error_is_ok(out->error) && sink->kind == OUTPUT_PATH)
        output_publish_file(out);
    if (error_is_ok(out->error) && sink->kind == OUTPUT_MEMORY)
        data = output_release_memory(out);
    if (!error_is_ok(out->error) && !output_is_stream(sink))
        sink->size = 0;
    if (!error_is_ok(out->error) && sink->size)
        output_end_failed_stream(out);
    os_close_file(&sink->file);
    buffer_free(&sink->memory, out->alloc);
    buffer_free(&sink->metadata, out->alloc);
    return data;
}

/* ==== Module: segments ======================================================================= */

/* Every sub-record is built in place in the writer's buffer, inside a segment whose length is
 * filled in when the segment ends. A sub-record that is too big for the buffer is streamed: it gets
 * a segment of its own, whose length is known ahead, and passes through the buffer in chunks. */

enum {
    MAX_SEGMENT_HEADER_SIZE = RECORD_HEADER_SIZE + HEAP_INFO_SIZE,
    UNSTATED_HEAP = -1,
    MOVABLE_SEGMENT_SIZE =
        1 << 15 /* Pending segments of a path are small, so that few need move. */
};

/* The ids that MAT takes a reference array to cover. */
typedef struct {
    hprof_id id;
    uint64_t size;
} array_extent;

/* Where an object was allocated, as hprof_set_trace and hprof_set_heap have said. */
typedef struct {
    hprof_serial trace;
    int heap;
} object_origin;

static const object_origin NO_ORIGIN = {EMPTY_TRACE, HPROF_HEAP_DEFAULT};

typedef struct {
    /* A sub-record that ends at or before write_limit can be appended at once. It is NULL after an
     * error, while is_suspended, if no segment is open, and if the heap has to be restated. So a
     * fast path makes no other test of the writer's state. */
    uint8_t *write_limit;
    buffer data;
    uint8_t *resumed_limit; /* What write_limit is when not suspended. */
    size_t id_size;
    object_origin origin;
    bool is_suspended, has_simd;
    bool is_discarding; /* A first pass needs only the sizes of the sub-records. */

    size_t chunk_size, normal_capacity; /* The buffer's usual size, without and with the slack. */
    size_t chunk_end;                   /* The offset at which the output's next chunk ends. */
    size_t segment_start, first_subrecord; /* Offsets, if has_segment. */
    bool has_segment, is_streaming, holds_lock;
    bool is_order_fixed; /* Sub-records depend on an earlier raw one, so no segment may move. */

    int stated_heap; /* The last that the segment has named. */
    bool states_heaps;

    array_extent last_array;
    uint64_t max_extent_size;
    hprof_id separator_class_id; /* java.lang.Object[], once a separator may be needed. */

    /* With workers: */
    bool has_concurrent_writers;
    hprof_id first_array_id;         /* The first reference array in the buffer. */
    array_extent *shared_last_array; /* The last one in the output; under the lock. */

    output_state *output;
    id_allocator *ids;
    allocator *alloc;
    error_state *error;
} segment_state;

/* ---- The write limit ---- */

/* Returns the offset that the open segment should not grow past. `hprof-conv -z` strips the zygote
 * and image heaps, so their objects do not start a small segment, which it would leave empty. */
static size_t segments_get_bound(const segment_state *s) {
    const bool is_movable =
        !s->shared_last_array && output_can_move_segments(s->output->sink) && !s->is_order_fixed &&
        (s->origin.heap == HPROF_HEAP_DEFAULT || s->origin.heap == HPROF_HEAP_APP);
    return is_movable ? s->segment_start + MOVABLE_SEGMENT_SIZE : SIZE_MAX;
}

static NOINLINE void segments_update_limit(segment_state *s) {
    s->resumed_limit = NULL;
    if (error_is_ok(s->error) && s->has_segment && s->stated_heap == s->origin.heap) {
        const size_t capacity = buffer_get_capacity(&s->data);
        s->resumed_limit =
            s->data.start + min_size(min_size(s->chunk_end, capacity), segments_get_bound(s));
    }
    s->write_limit = s->is_suspended ? NULL : s->resumed_limit;
}

static inline void segments_suspend(segment_state *s) {
    s->is_suspended = true;
    s->write_limit = NULL;
}

static inline void segments_resume(segment_state *s) {
    s->is_suspended = false;
    s->write_limit = s->resumed_limit;
}

static inline bool segments_fits(const segment_state *s, size_t size) {
    return buffer_fits_before(&s->data, size, s->write_limit);
}

/* Appends bytes that have been reserved, and returns them for the caller to fill. */
static inline uint8_t *segments_advance(segment_state *s, size_t size) {
    return buffer_advance(&s->data, size);
}

/* Sets the trace and heap for the next sub-records, and returns the ones that it replaces. */
static inline object_origin segments_swap_origin(segment_state *s, object_origin origin) {
    const object_origin previous = s->origin;
    s->origin = origin;
    if (UNLIKELY(origin.heap != previous.heap)) {
        s->states_heaps = true;
        segments_update_limit(s);
    }
    return previous;
}

/* ---- Separators ----
 *
 * If a reference array's id lies within the reference array before it in the file, MAT concludes
 * that references are compressed, and halves them all. It does so only for 8-byte ids. A separator
 * array is an empty Object[] that keeps two such arrays apart. */

enum { EMPTY_EXTENT_SIZE = 16 };

static void segments_set_separator_class(segment_state *s, hprof_id class_id) {
    s->separator_class_id = class_id;
}

static inline bool segments_is_within(array_extent extent, hprof_id id) {
    return id != extent.id && id - extent.id < extent.size;
}

static inline bool segments_needs_separator(const segment_state *s, hprof_id id) {
    return segments_is_within(s->last_array, id);
}

/* Call this for each reference array. The generated ids then skip it, and so need no separator. */
static inline void segments_track_array(segment_state *s, hprof_id id, uint64_t count) {
    const array_extent extent = {id, s->id_size == 8 ? EMPTY_EXTENT_SIZE + 8 * count : 0};
    if (!s->last_array.id)
        s->first_array_id = id;
    s->last_array = extent;
    if (extent.size > s->max_extent_size)
        s->max_extent_size = extent.size;
    id_allocator_skip_extent(s->ids, id, extent.size);
}

/* Stores a separator array that is not within `previous`, and returns its id. */
static hprof_id segments_store_separator(segment_state *s, uint8_t *p, array_extent previous) {
    hprof_id id = id_allocator_generate(s->ids, EMPTY_EXTENT_SIZE / 8);
    if (segments_is_within(previous, id) && id_allocator_generate(s->ids, previous.size / 8))
        id = id_allocator_generate(s->ids, EMPTY_EXTENT_SIZE / 8);
    HPROF_ASSERT(s->separator_class_id);
    format_store_array_header(p, s->id_size, id, EMPTY_TRACE, s->separator_class_id, HPROF_REF, 0);
    return id;
}

/* A separator segment goes between two segments that were not written one after the other. It holds
 * a separator array, and resets Android's heap. This returns its size. */
static size_t segments_store_separator_segment(segment_state *s, uint8_t *start,
                                               array_extent previous) {
    uint8_t *p = start + RECORD_HEADER_SIZE;
    if (s->states_heaps)
        p = format_store_heap_info(p, HPROF_HEAP_DEFAULT);
    segments_store_separator(s, p, previous);
    const size_t size = (size_t)(p - start) + format_get_array_header_size(s->id_size, true);
    HPROF_ASSERT(size <= MAX_SEPARATOR_SEGMENT_SIZE);
    format_store_record_header(start, HPROF_TAG_HEAP_DUMP_SEGMENT, 0, size - RECORD_HEADER_SIZE);
    return size;
}

/* With workers, the array that precedes a buffer's first one is known only now, under the lock. */
static void segments_join_other_writers(segment_state *s) {
    const array_extent none = {0, 0};
    if (s->first_array_id && segments_is_within(*s->shared_last_array, s->first_array_id)) {
        uint8_t segment[MAX_SEPARATOR_SEGMENT_SIZE];
        const size_t size = segments_store_separator_segment(s, segment, *s->shared_last_array);
        output_write_segments(s->output, segment, size, false, s->chunk_size);
    }
    if (s->last_array.id)
        *s->shared_last_array = s->last_array;
    s->first_array_id = 0;
    s->last_array = none;
}

/* ---- Segments and the buffer ---- */

/* Files take whole, aligned chunks fastest. Workers must write whole segments instead. A first pass
 * writes nothing, so it keeps to a part of the buffer that stays in the processor's
 * nearest cache. */
static void segments_update_chunk_end(segment_state *s) {
    enum { DISCARDED_CHUNK_SIZE = 1 << 14 };
    const output_sink *sink = s->output->sink;
    HPROF_ASSERT(s->chunk_size > 0);
    s->is_discarding = sink->is_discarding;
    s->chunk_end = s->chunk_size;
    if (s->shared_last_array)
        return;
    if (s->is_discarding)
        s->chunk_end = min_size(s->chunk_size, DISCARDED_CHUNK_SIZE);
    else
        s->chunk_end -= (size_t)(output_get_segment_position(sink) % s->chunk_size);
}

/* Opens a segment if none is open, and states the heap if need be. The buffer has the capacity. */
static void segments_begin_segment(segment_state *s) {
    const bool is_new = !s->has_segment;
    if (is_new) {
        s->has_segment = true;
        s->segment_start = buffer_get_size(&s->data);
        s->stated_heap = s->states_heaps ? (int)UNSTATED_HEAP : (int)HPROF_HEAP_DEFAULT;
        segments_advance(s, RECORD_HEADER_SIZE);
    }
    if (s->stated_heap != s->origin.heap)
        format_store_heap_info(segments_advance(s, HEAP_INFO_SIZE), s->origin.heap);
    s->stated_heap = s->origin.heap;
    if (is_new)
        s->first_subrecord = buffer_get_size(&s->data);
    segments_update_limit(s);
}

/* Fills in the open segment's length, of which streamed_size bytes are not in the buffer yet. A
 * segment with no sub-record is removed, because VisualVM fails on one. */
static void segments_end_segment(segment_state *s, uint64_t streamed_size) {
    const size_t size = buffer_get_size(&s->data);
    if (s->has_segment && size == s->first_subrecord && !streamed_size)
        buffer_truncate(&s->data, s->segment_start);
    else if (s->has_segment)
        format_store_record_header(s->data.start + s->segment_start, HPROF_TAG_HEAP_DUMP_SEGMENT, 0,
                                   size - s->segment_start - RECORD_HEADER_SIZE + streamed_size);
    s->has_segment = false;
    segments_update_limit(s);
}

static void segments_write_bytes(segment_state *s, const uint8_t *bytes, size_t size,
                                 bool is_partial) {
    lock_acquire(s->error->lock);
    if (s->shared_last_array)
        segments_join_other_writers(s);
    output_write_segments(s->output, bytes, size, is_partial || s->is_streaming, s->chunk_size);
    lock_release(s->error->lock);
    segments_update_chunk_end(s);
}

/* Ends the segment and writes the buffer out, except for its last kept_size bytes. */
static void segments_write_buffer(segment_state *s, size_t kept_size) {
    segments_end_segment(s, 0);
    HPROF_ASSERT(kept_size <= buffer_get_size(&s->data));
    segments_write_bytes(s, s->data.start, buffer_get_size(&s->data) - kept_size, kept_size != 0);
    if (kept_size)
        memmove(s->data.start, s->data.next - kept_size, kept_size);
    if (s->data.start)
        buffer_truncate(&s->data, kept_size);
}

static void segments_flush(segment_state *s) { segments_write_buffer(s, 0); }

static void segments_write_whole_chunks(segment_state *s) {
    /* The first write to a path skips the gap, so what is kept can fill another chunk. */
    while (buffer_get_size(&s->data) >= s->chunk_end && error_is_ok(s->error)) {
        segments_end_segment(s, 0);
        const size_t size = buffer_get_size(&s->data);
        const size_t excess = size > s->chunk_end ? size - s->chunk_end : 0;
        const bool is_aligned = !s->shared_last_array && !s->is_discarding;
        segments_write_buffer(s, is_aligned ? excess % s->chunk_size : 0);
    }
}

/* Frees the memory of a buffer that grew for one large record. */
static NOINLINE void segments_shrink_buffer(segment_state *s) {
    if (buffer_get_capacity(&s->data) <= s->normal_capacity)
        return;
    if (buffer_get_size(&s->data) > s->normal_capacity)
        segments_flush(s);
    buffer_set_capacity(&s->data, s->alloc, s->normal_capacity);
    segments_update_limit(s);
}

static bool segments_fits_buffer(const segment_state *s, uint64_t size) {
    return buffer_get_size(&s->data) + MAX_SEGMENT_HEADER_SIZE + size <= s->normal_capacity;
}

static NOINLINE bool segments_reserve_slow(segment_state *s, size_t size) {
    const output_sink *sink = s->output->sink;
    if (s->alloc->source->is_arena && output_is_stream(sink) && !sink->is_metadata_complete &&
        !sink->is_discarding) {
        REJECT(s->error, 0,
               "an arena has no spool for objects and roots; write them in the loop "
               "`while (hprof_start_pass(w))`, or after hprof_begin_heap");
        return false;
    }
    segments_shrink_buffer(s);
    segments_write_whole_chunks(s);
    if (!segments_fits_buffer(s, size))
        segments_flush(s);
    if (buffer_get_size(&s->data) + size > segments_get_bound(s))
        segments_end_segment(s, 0);
    if (!error_is_ok(s->error) ||
        !buffer_reserve(&s->data, s->alloc, MAX_SEGMENT_HEADER_SIZE + size))
        return false;
    segments_begin_segment(s);
    return true;
}

/* Reserves a whole sub-record at data.next, in a segment of the current heap. */
static inline bool segments_reserve(segment_state *s, size_t size) {
    return segments_fits(s, size) || segments_reserve_slow(s, size);
}

/* Appends a sub-record, and returns it for the caller to fill. */
static inline uint8_t *segments_append(segment_state *s, size_t size) {
    return segments_reserve(s, size) ? segments_advance(s, size) : NULL;
}

/* Appends an instance, and returns its values for the caller to fill. */
static inline uint8_t *segments_append_instance(segment_state *s, hprof_id id, hprof_id class_id,
                                                size_t values_size) {
    const size_t id_size = s->id_size;
    const hprof_serial trace = s->origin.trace;
    uint8_t *p = segments_append(s, format_get_instance_header_size(id_size) + values_size);
    return p ? format_store_instance_header(p, id_size, id, trace, class_id, values_size) : NULL;
}

/* Roots go in the default heap, because Android Studio lists no others. The thread and the index
 * are always stored: what a kind lacks falls after the record, and two zeros are a null handle. */
static void segments_write_root(segment_state *s, unsigned tag, hprof_id id, hprof_serial thread,
                                uint32_t frame_or_trace) {
    const object_origin origin = segments_swap_origin(s, NO_ORIGIN);
    uint8_t *p = segments_append(s, format_get_root_size(s->id_size, tag));
    if (p) {
        p = bytes_store_id(bytes_store_u1(p, tag), id, s->id_size);
        bytes_store_u4(bytes_store_u4(p, thread), frame_or_trace);
    }
    segments_swap_origin(s, origin);
}

static NOINLINE void segments_write_separator(segment_state *s) {
    const array_extent previous = s->last_array;
    uint8_t *p = segments_append(s, format_get_array_header_size(s->id_size, true));
    if (p)
        segments_track_array(s, segments_store_separator(s, p, previous), 0);
}

static void segments_fix_order(segment_state *s) { s->is_order_fixed = true; }

/* ---- Streaming ---- */

/* No other writer's segment may follow half of a streamed one, so with workers streaming needs the
 * lock. That is never held between two calls, so a body that takes several stays in the buffer. */
static NOINLINE bool segments_reserve_or_stream_slow(segment_state *s, size_t header_size,
                                                     size_t body_size, bool is_one_call) {
    const bool needs_lock = s->has_concurrent_writers;
    segments_write_whole_chunks(s);
    if (segments_fits_buffer(s, (uint64_t)header_size + body_size) ||
        (needs_lock && (!is_one_call || body_size <= s->chunk_size)))
        return segments_reserve_slow(s, header_size + body_size);
    segments_end_segment(s, 0);
    if (!segments_reserve_slow(s, header_size))
        return false;
    segments_end_segment(s, (uint64_t)header_size + body_size);
    s->is_streaming = true;
    s->holds_lock = needs_lock;
    if (needs_lock)
        lock_acquire(s->error->lock);
    return true;
}

/* Reserves a sub-record's header. Append its body with segments_append_values, and then call
 * segments_end_values. */
static inline bool segments_reserve_or_stream(segment_state *s, size_t header_size,
                                              size_t body_size, bool is_one_call) {
    return segments_fits(s, header_size + body_size) ||
           segments_reserve_or_stream_slow(s, header_size, body_size, is_one_call);
}

/* Returns how many of the body's next `count` values can be appended now; 0 after a failure. */
static size_t segments_reserve_values(segment_state *s, size_t count, size_t width) {
    if (s->is_streaming) {
        segments_write_whole_chunks(s);
        if (!error_is_ok(s->error))
            return 0;
        count = min_size(count, (s->chunk_end - buffer_get_size(&s->data) + width - 1) / width);
        buffer_reserve(&s->data, s->alloc, count * width);
    }
    return error_is_ok(s->error) ? count : 0;
}

/* Bytes need no swap, so whole chunks of them skip the buffer. The last byte never does, so that
 * every write during streaming ends inside the record. */
static NOINLINE uint64_t segments_stream_values(segment_state *s, const uint8_t *values,
                                                size_t count, size_t size, size_t width) {
    uint64_t all_bits = 0;
    while (count) {
        size_t step = segments_reserve_values(s, count, width);
        if (!step)
            break;
        if (s->is_discarding) {
            segments_advance(s, step * width);
        } else if (values && size == 1 && width == 1 && !buffer_get_size(&s->data) &&
                   count > s->chunk_size) {
            step = (count - 1) / s->chunk_size * s->chunk_size;
            segments_write_bytes(s, values, step, true);
        } else {
            all_bits |= simd_convert(segments_advance(s, step * width), values, step, size, width,
                                     s->has_simd);
        }
        values = values ? values + step * size : NULL;
        count -= step;
    }
    return all_bits;
}

/* Appends to the body of the sub-record that has been begun, as simd_convert stores. */
static inline uint64_t segments_append_values(segment_state *s, const void *values, size_t count,
                                              size_t size, size_t width) {
    const uint8_t *in = (const uint8_t *)values;
    if (UNLIKELY(s->is_streaming))
        return segments_stream_values(s, in, count, size, width);
    return simd_convert(segments_advance(s, count * width), in, count, size, width, s->has_simd);
}

static NOINLINE void segments_end_streaming(segment_state *s) {
    s->is_streaming = false;
    if (s->shared_last_array)
        segments_flush(s);
    if (s->holds_lock)
        lock_release(s->error->lock);
    s->holds_lock = false;
}

static inline void segments_end_values(segment_state *s) {
    if (UNLIKELY(s->is_streaming))
        segments_end_streaming(s);
}

/* ---- The end of the metadata ---- */

static bool segments_has_content(const segment_state *s) {
    return buffer_get_size(&s->data) || s->output->sink->pending_size;
}

/* Forgets the first pass. */
static void segments_discard(segment_state *s) {
    const array_extent none = {0, 0};
    segments_end_segment(s, 0);
    buffer_clear(&s->data);
    s->last_array = none;
    s->first_array_id = 0;
    if (s->shared_last_array)
        *s->shared_last_array = none;
}

/* Empties the buffer, so that the next sub-records belong to the metadata. If the buffer holds all
 * the pending segments, they never reach the output early: they are returned instead. */
static buffer segments_begin_metadata(segment_state *s) {
    buffer held = {NULL, NULL, NULL};
    segments_end_segment(s, 0);
    if (s->output->sink->has_pending_segments)
        segments_flush(s);
    else if (buffer_get_size(&s->data))
        held = buffer_detach(&s->data);
    if (held.start && s->alloc->source->is_arena) {
        buffer_set_capacity(&held, s->alloc, buffer_get_size(&held));
        buffer_set_capacity(&s->data, s->alloc, s->normal_capacity);
    }
    output_complete_metadata(s->output);
    segments_update_chunk_end(s);
    return held;
}

/* Any array may precede a separator segment here, so each skips as many ids as the
 * largest covers. */
static void segments_merge_pending(segment_state *s, hprof_id padding_id) {
    uint8_t separators[3 * MAX_SEPARATOR_SEGMENT_SIZE];
    size_t separator_size = 0;
    segments_flush(s);
    const bool needs_separators =
        s->output->sink->kind == OUTPUT_PATH && (s->max_extent_size || s->states_heaps);
    for (size_t i = 0; needs_separators && i < 3; i++) {
        const array_extent any = {s->ids->own.first - 8, s->max_extent_size};
        separator_size =
            segments_store_separator_segment(s, separators + i * MAX_SEPARATOR_SEGMENT_SIZE, any);
    }
    const merge_plan plan = {buffer_reserve(&s->data, s->alloc, s->chunk_size),
                             s->chunk_size,
                             !s->is_order_fixed,
                             separators,
                             separator_size,
                             padding_id,
                             s->id_size};
    if (error_is_ok(s->error))
        output_merge_pending(s->output, &plan);
    segments_update_chunk_end(s);
}

/* Writes and frees the segments that segments_begin_metadata returned, behind the metadata. */
static void segments_write_held(segment_state *s, buffer *held) {
    if (held->start) {
        segments_flush(s);
        segments_write_bytes(s, held->start, buffer_get_size(held), false);
    }
    buffer_free(held, s->alloc);
}

/* ---- Starting, and workers ---- */

static void segments_init(segment_state *s, output_state *output, id_allocator *ids, size_t id_size,
                          bool has_simd) {
    s->output = output;
    s->ids = ids;
    s->alloc = output->alloc;
    s->error = output->error;
    s->id_size = id_size;
    s->has_simd = has_simd;
    s->origin = NO_ORIGIN;
    s->chunk_size = s->chunk_end = CHUNK_SIZE;
    s->normal_capacity = CHUNK_SIZE + CHUNK_SLACK;
}

/* In an arena the buffer is allocated at once, in a block of up to block_size bytes. */
static void segments_allocate_in_arena(segment_state *s, size_t block_size) {
    const size_t slack = 256;
    block_size = max_size(min_size(block_size, CHUNK_SIZE + slack + BUFFER_PADDING), 2 * slack);
    s->normal_capacity = block_size - BUFFER_PADDING;
    s->chunk_size = s->chunk_end = s->normal_capacity - slack;
    buffer_set_capacity(&s->data, s->alloc, s->normal_capacity);
}

/* With workers, no writer knows which segment will precede its next one. The buffer is empty. */
static void segments_share(segment_state *s, array_extent *shared_last_array, bool is_android) {
    s->shared_last_array = shared_last_array;
    s->states_heaps = is_android;
    s->first_array_id = 0;
    segments_join_other_writers(s);
    segments_update_chunk_end(s);
}

static void segments_set_concurrent(segment_state *s, bool has_concurrent_writers) {
    s->has_concurrent_writers = has_concurrent_writers;
}

static void segments_stop(segment_state *s) { s->write_limit = s->resumed_limit = NULL; }

/* ==== Module: classes ======================================================================== */

/* A class's fields form a list in the order of an instance's values. The list ends in the fields of
 * the superclass, so a deep hierarchy takes linear memory. */
typedef struct field_def {
    const struct field_def *next;
    const struct field_def *next_reference; /* The next field that is a reference. */
    const interned_string *name;
    uint32_t struct_offset;
    uint32_t distance_to_end; /* From the value to the end of all values; the same in a subclass. */
    uint8_t type;             /* As in the dump, so HPROF_REF for all references. */
    uint8_t size;             /* In the caller's struct, or 0. */
    uint8_t width;            /* In the dump. */
    bool is_blank;
} field_def;

typedef struct {
    const interned_string *name;
    hprof_value value;
} static_def;

typedef enum { CLASS_ORDINARY, CLASS_REFERENCE_ARRAY, CLASS_PRIMITIVE_ARRAY } class_kind;
typedef enum { CLASS_UNLINKED, CLASS_LINKING, CLASS_LINKED } link_state;

/* The references that a class has besides its statics. */
enum { CLASS_LOADER, CLASS_SIGNERS, CLASS_PROTECTION_DOMAIN, CLASS_REFERENCE_COUNT };

typedef struct class_def {
    /* What hprof_instance reads comes first, to share a cache line. */
    hprof_id id;
    uint32_t values_size, record_size;
    bool has_fast_instances, has_fast_structs; /* Both imply is_prepared. */
    bool is_prepared; /* It is linked, and no class dump of its hierarchy is pending. */
    bool is_thread;   /* It is or extends java.lang.Thread. */
    bool is_built_in;
    bool is_sized; /* It extends <method>, and instance_size counts even if it is 0. */
    uint8_t kind, state;
    const copy_step *plan, *plan_end;
    const field_def *fields, *references;

    const interned_string *name; /* In the dotted format. */
    struct class_def *next, *super, *next_to_link;
    field_def *own_fields;
    const field_def *unsized_field;
    static_def *statics;
    uint32_t own_field_count, field_count, static_count;
    uint32_t instance_size, natural_size; /* The second is what MAT computes, before alignment. */
    hprof_id super_id, class_references[CLASS_REFERENCE_COUNT];
    object_origin origin;

    /* The classes that look-ups find form a ring for each name. The first has a cursor in it. */
    struct class_def *next_with_name, *name_cursor;

    bool is_from_loop;    /* hprof_class declared it in a first pass. */
    bool is_undeclared;   /* The second pass has not declared it yet. */
    bool is_dump_pending; /* It has statics or references, which the second pass may change. */
} class_def;

/* The tables do not change after hprof_begin_heap, so each worker has a shallow copy. */
typedef struct class_table {
    hash_table by_id;
    hash_table names; /* Interned. An id is that of the STRING record. */

    /* Interned. An item is the class that a look-up finds, and an id the class serial
     * for frames. */
    hash_table class_names;

    class_def *first, *last;
    const class_def *object_array, *sized_superclass;
    hprof_serial class_count;
    hprof_id name_id_count;
    size_t estimated_bytes; /* Of the tables and their records, for the quota. */
    bool has_reference_static;

    const char *frozen_since; /* NULL while names and classes can be added. */
    bool is_in_loop, is_redeclaring;
    /* Set for the second pass, so that only hprof_start_pass links classes_restore_dump. */
    void (*restore_dump)(struct class_table *t, class_def *c, bool is_final);
    hprof_id first_pass_start; /* The first id that the first pass generated. */

    buffer scratch;
    const dump_format *format;
    segment_state *segments;
    output_state *output;
    id_allocator *ids;
    id_set *seen; /* NULL without `check` and `follow`. */
    allocator *alloc;
    error_state *error;
} class_table;

/* Estimates of memory. Each byte of a name counts about three times besides. */
enum { CLASS_COST = 330, FIELD_COST = 40, FIELD_RECORD_COST = 11, NAME_COST = 90 };

/* `parent` is NULL, except for a worker. */
static void classes_init(class_table *t, const class_table *parent, const dump_format *format,
                         segment_state *segments, id_set *seen) {
    if (parent) {
        *t = *parent;
        buffer_detach(&t->scratch);
    }
    t->format = format;
    t->segments = segments;
    t->output = segments->output;
    t->ids = segments->ids;
    t->seen = seen;
    t->alloc = segments->alloc;
    t->error = segments->error;
}

static void classes_free(class_table *t, bool is_copy) {
    buffer_free(&t->scratch, t->alloc);
    if (!is_copy) {
        table_free(&t->by_id, t->alloc);
        table_free(&t->names, t->alloc);
        table_free(&t->class_names, t->alloc);
    }
}

/* `since` completes the message "X is new ...", or is NULL to unfreeze the tables. */
static void classes_freeze(class_table *t, const char *since) {
    t->frozen_since = since;
    t->is_redeclaring = false;
}

static inline bool classes_is_frozen(const class_table *t) { return t->frozen_since != NULL; }

static inline const char *classes_get_name(const class_def *c) {
    return interner_get_text(c->name);
}

static inline bool classes_has_name(const class_def *c, const char *name) {
    return interner_has_content(c->name, name, strlen(name));
}

static inline class_def *classes_find_by_id(const class_table *t, hprof_id id) {
    return (class_def *)table_find_pointer(&t->by_id, id);
}

static inline class_def *classes_require(class_table *t, hprof_id class_id) {
    class_def *c = classes_find_by_id(t, class_id);
    if (!c)
        REJECT(t->error, class_id, "class_id 0x%llx is not declared; call hprof_class first",
               ULL(class_id));
    return c;
}

/* ---- Names ---- */

/* Strings and frames take their ids from one counter. VisualVM takes quadratic time on a long run
 * of consecutive ids, so after a short run every other id is skipped. */
static hprof_id classes_generate_name_id(class_table *t) {
    const hprof_id index = t->name_id_count++;
    return FIRST_NAME_ID + (index < 1024 ? index : 2 * index);
}

/* `kind` is "name" or "class", for the message. */
static interned_string *classes_intern(class_table *t, hash_table *table, name_span name,
                                       const char *kind) {
    if (!name.text)
        return NULL;
    const size_t old_count = table->count;
    interned_string *string = classes_is_frozen(t)
                                  ? interner_find(table, name.text, name.size)
                                  : interner_find_or_insert(table, t->alloc, name.text, name.size);
    if (!string && classes_is_frozen(t))
        REJECT(t->error, 0, "the %s %s is new %s", kind, name.text, t->frozen_since);
    if (table->count != old_count)
        t->estimated_bytes += NAME_COST + name.size + name.size / 2;
    return string;
}

/* Interns a name, and on first use writes its record: id, text */
static const interned_string *classes_write_name(class_table *t, name_span name) {
    const size_t id_size = t->format->id_size;
    interned_string *string = name.text ? classes_intern(t, &t->names, name, "name") : NULL;
    if (!string || string->id)
        return string;
    uint8_t *p = output_append_record(t->output, HPROF_TAG_STRING, id_size + name.size);
    if (!p)
        return NULL;
    t->estimated_bytes += 20 + name.size;
    interner_set_id(string, classes_generate_name_id(t));
    memcpy(bytes_store_id(p, string->id, id_size), name.text, name.size);
    return string;
}

static name_span classes_sanitize_name(class_table *t, const char *text, line_break_rule rule) {
    return names_sanitize(&t->scratch, t->alloc, text, rule);
}

/* Returns the STRING record of a field's name, or NULL if there is none. */
static const interned_string *classes_find_name(class_table *t, const char *text) {
    const name_span name = classes_sanitize_name(t, text, KEEP_LINE_BREAKS);
    return name.text ? interner_find(&t->names, name.text, name.size) : NULL;
}

static name_span classes_format_name(class_table *t, const char *text, bool has_fields) {
    return names_format_dotted(&t->scratch, t->alloc, text, has_fields);
}

static interned_string *classes_intern_class_name(class_table *t, name_span dotted) {
    return classes_intern(t, &t->class_names, dotted, "class");
}

/* ---- Fields and statics ---- */

static field_def *classes_create_fields(class_table *t, size_t count) {
    t->estimated_bytes += FIELD_COST * count;
    return (field_def *)alloc_create_permanent(t->alloc, count * sizeof(field_def));
}

/* `type` is a known one. */
static bool classes_init_field(class_table *t, field_def *field, const char *name,
                               hprof_type type) {
    HPROF_ASSERT((unsigned)type < COUNT_OF(t->format->widths));
    field->name = classes_write_name(t, classes_sanitize_name(t, name, KEEP_LINE_BREAKS));
    field->type = (uint8_t)format_get_dump_type(type);
    field->width = t->format->widths[type];
    return field->name != NULL;
}

/* Returns whether blank_arrays hides the member. It spares the numbers that readers need. */
static bool classes_is_blank(const class_table *t, const class_def *c, const char *member,
                             hprof_type type) {
    if (!t->format->is_blank || !format_is_number(type))
        return false;
    if (classes_has_name(c, "java.lang.String"))
        return strcmp(member, "coder") != 0 && strcmp(member, "count") != 0 &&
               strcmp(member, "offset") != 0;
    if (classes_has_name(c, "android.os.Build$VERSION"))
        return strcmp(member, "SDK_INT") != 0;
    return !classes_has_name(c, "java.lang.StringUTF16") || !strstr(member, "_BYTE_SHIFT");
}

/* `list` is the parameter that has the member at `index`. */
static bool classes_validate_member(class_table *t, const class_def *c, const char *list,
                                    size_t index, const char *name, hprof_type type) {
    if (!name)
        REJECT(t->error, c->id, "%s[%zu].name is NULL in class %s", list, index,
               classes_get_name(c));
    else if (!format_is_known_type(type))
        REJECT(t->error, c->id, "%s.%s has the unknown type %d; use an hprof_type",
               classes_get_name(c), name, (int)type);
    return error_is_ok(t->error);
}

static bool classes_declare_field(class_table *t, class_def *c, const char *list,
                                  const hprof_field *given) {
    if (!classes_validate_member(t, c, list, c->own_field_count, given->name, given->type))
        return false;
    if (given->size && given->size != format_get_memory_size(given->type))
        REJECT(t->error, c->id,
               "%s.%s has size %zu, but its type %s takes %zu; use a type that fits",
               classes_get_name(c), given->name, given->size, format_get_type_name(given->type),
               format_get_memory_size(given->type));
    else if (given->size && given->offset > INT32_MAX)
        REJECT(t->error, c->id, "%s.%s has offset %zu, outside any struct; count from its start",
               classes_get_name(c), given->name, given->offset);
    field_def *field = &c->own_fields[c->own_field_count++];
    field->struct_offset = (uint32_t)given->offset;
    field->size = (uint8_t)given->size;
    field->is_blank = classes_is_blank(t, c, given->name, given->type);
    return error_is_ok(t->error) && classes_init_field(t, field, given->name, given->type);
}

/* Declares a field that is no member of a struct. */
static bool classes_declare_plain_field(class_table *t, class_def *c, const char *name,
                                        hprof_type type) {
    const hprof_field field = {name, type, 0, 0};
    return classes_declare_field(t, c, "values", &field);
}

static bool classes_validate_reference(class_table *t, const class_def *c, const char *member,
                                       hprof_id owner, hprof_id id) {
    if (id > t->format->max_id)
        REJECT(t->error, owner, "%s.%s is 0x%llx, which does not fit in 4 bytes; %s",
               classes_get_name(c), member, ULL(id), id_allocator_get_width_advice(id));
    return id <= t->format->max_id;
}

static const char CLASS_REFERENCE_NAMES[CLASS_REFERENCE_COUNT][18] = {"loader", "signers",
                                                                      "protection_domain"};

static void classes_mark_references(class_table *t, const class_def *c) {
    for (size_t i = 0; t->seen && i < CLASS_REFERENCE_COUNT; i++)
        id_set_mark_reference(t->seen, c->class_references[i], classes_get_name(c),
                              CLASS_REFERENCE_NAMES[i]);
    for (const static_def *s = c->statics; t->seen && s < c->statics + c->static_count; s++)
        if (s->value.type == HPROF_REF)
            id_set_mark_reference(t->seen, s->value.bits, classes_get_name(c),
                                  interner_get_text(s->name));
}

/* Sets what a class dump has besides the layout: the references, the statics and the origin. */
static bool classes_set_values(class_table *t, class_def *c, const hprof_class_info *info) {
    const hprof_id references[] = {info->loader, info->signers, info->protection_domain};
    for (size_t i = 0; i < CLASS_REFERENCE_COUNT; i++) {
        classes_validate_reference(t, c, CLASS_REFERENCE_NAMES[i], references[i], references[i]);
        c->class_references[i] = references[i];
    }
    for (size_t i = 0; i < c->static_count && error_is_ok(t->error); i++) {
        const hprof_named_value given = info->statics[i];
        const hprof_type type = format_get_dump_type(given.value.type);
        if (!classes_validate_member(t, c, "statics", i, given.name, type))
            return false;
        const hprof_value value = {classes_is_blank(t, c, given.name, type) ? 0 : given.value.bits,
                                   type};
        if (type == HPROF_REF && classes_validate_reference(t, c, given.name, c->id, value.bits))
            t->has_reference_static |= value.bits != 0;
        c->statics[i].name =
            classes_write_name(t, classes_sanitize_name(t, given.name, KEEP_LINE_BREAKS));
        c->statics[i].value = value;
    }
    c->origin = t->segments->origin;
    if (error_is_ok(t->error))
        classes_mark_references(t, c);
    return error_is_ok(t->error);
}

/* ---- Declaring ---- */

static class_kind classes_get_kind(name_span dotted) {
    const size_t dimensions = names_split_array(&dotted);
    if (dimensions == 1 && names_find_primitive(dotted))
        return CLASS_PRIMITIVE_ARRAY;
    return dimensions ? CLASS_REFERENCE_ARRAY : CLASS_ORDINARY;
}

/* Creates a class that no look-up finds, with a generated id if `id` is 0. It writes the LOAD_CLASS
 * record: class serial, class id, trace serial, name */
static class_def *classes_create(class_table *t, interned_string *name, hprof_id id) {
    const size_t id_size = t->format->id_size;
    class_def *c = name ? (class_def *)alloc_create_permanent(t->alloc, sizeof *c) : NULL;
    if (!c)
        return NULL;
    HPROF_ASSERT(!classes_is_frozen(t));
    c->id = id ? id : id_allocator_generate(t->ids, 1);
    const name_span dotted = names_get_span(name);
    const interned_string *record_name = classes_write_name(
        t, t->format->is_android ? dotted : names_format_jvm(&t->scratch, t->alloc, dotted));
    uint8_t *p = output_append_record(t->output, HPROF_TAG_LOAD_CLASS, 8 + 2 * id_size);
    if (!p || !record_name)
        return NULL;
    p = bytes_store_id(bytes_store_u4(p, ++t->class_count), c->id, id_size);
    bytes_store_id(bytes_store_u4(p, EMPTY_TRACE), record_name->id, id_size);
    if (!name->item)
        interner_set_id(name, t->class_count);

    c->name = name;
    c->kind = (uint8_t)classes_get_kind(dotted);
    c->origin = NO_ORIGIN;
    t->estimated_bytes += CLASS_COST;
    *(t->last ? &t->last->next : &t->first) = c;
    t->last = c;
    return c;
}

/* Lets look-ups find the class. */
static bool classes_register(class_table *t, class_def *c, interned_string *name) {
    class_def *first = (class_def *)name->item;
    if (!first) {
        first = c->name_cursor = c;
        interner_set_item(name, c);
    }

    c->next_with_name = first;
    first->name_cursor->next_with_name = c;
    first->name_cursor = c;
    return table_set_pointer(&t->by_id, t->alloc, c->id, c);
}

static bool classes_validate_id_is_new(class_table *t, const hprof_class_info *info) {
    const class_def *c = classes_find_by_id(t, info->id);
    if (c && !c->is_undeclared)
        REJECT(t->error, info->id,
               "class %s has id 0x%llx, already declared as %s; ask hprof_has_class first",
               info->name, ULL(info->id), classes_get_name(c));
    return !c || c->is_undeclared;
}

static bool classes_validate_declaration(class_table *t, const hprof_class_info *info,
                                         const interned_string *name) {
    const class_def *namesake = (const class_def *)name->item;
    const char *text = interner_get_text(name);
    if (classes_is_frozen(t))
        REJECT(t->error, info->id, "the class %s is new %s", text, t->frozen_since);
    else if (namesake && namesake->is_built_in)
        REJECT(t->error, info->id,
               "class %s is already built in; declare yours before any object or look-up", text);
    else if (namesake && (namesake->kind == CLASS_PRIMITIVE_ARRAY ||
                          classes_has_name(namesake, "java.lang.String")))
        REJECT(t->error, info->id,
               "class %s is declared twice, and readers take only one; rename the other", text);
    else if (info->field_count > MAX_FIELD_COUNT || info->static_count > MAX_FIELD_COUNT)
        REJECT(t->error, info->id,
               "class %s has field_count %zu and static_count %zu, but the limit of each is 32767; "
               "move some to an array",
               text, info->field_count, info->static_count);
    else if (info->instance_size > INT32_MAX)
        REJECT(t->error, info->id,
               "class %s has instance_size %u, over the limit of 2 GiB; write a node instead", text,
               (unsigned)info->instance_size);
    return error_is_ok(t->error) && id_allocator_validate_width(t->ids, info->super, "super");
}

/* Declares a class that look-ups find; the caller then declares its fields. `id` has been
 * validated, or is 0 for one that the caller of the library is not given. */
static class_def *classes_add(class_table *t, const hprof_class_info *info, interned_string *name,
                              hprof_id id) {
    class_def *c = classes_create(t, name, id);
    if (!c || !classes_register(t, c, name))
        return NULL;
    c->super_id = info->super;
    c->instance_size = info->instance_size;
    c->own_fields = classes_create_fields(t, info->field_count);
    c->statics =
        (static_def *)alloc_create_permanent(t->alloc, info->static_count * sizeof(static_def));
    c->static_count = (uint32_t)info->static_count;
    c->origin = t->segments->origin;
    return error_is_ok(t->error) ? c : NULL;
}

/* As classes_add, for a class with only a name, a superclass, fields and statics. */
static class_def *classes_add_by_name(class_table *t, const char *text, hprof_id super,
                                      size_t field_count, const hprof_named_value *statics,
                                      size_t static_count) {
    const hprof_class_info info = {text, 0, super, NULL, field_count, statics, static_count,
                                   0,    0, 0,     0};
    interned_string *name =
        classes_intern_class_name(t, classes_format_name(t, text, field_count != 0));
    class_def *c = name && classes_validate_declaration(t, &info, name)
                       ? classes_add(t, &info, name, 0)
                       : NULL;
    for (size_t i = 0; c && i < static_count; i++) {
        c->statics[i].name = classes_write_name(t, names_create_span(statics[i].name));
        c->statics[i].value = statics[i].value;
    }
    return error_is_ok(t->error) ? c : NULL;
}

/* ---- Built-in classes, and finding a class by name ---- */

/* Readers fail without these classes. The ones that the code asks for come first. */
typedef enum {
    OBJECT_CLASS,
    STRING_CLASS,
    THREAD_CLASS,
    OBJECT_ARRAY_CLASS,
    CLASS_LOADER_CLASS,
    UTF16_CLASS,
    REFERENCE_CLASS,
    WEAK_REFERENCE_CLASS,
    SOFT_REFERENCE_CLASS,
    FINAL_REFERENCE_CLASS,
    PHANTOM_REFERENCE_CLASS
} built_in_class;

/* clang-format off */
static const char BUILT_IN_NAMES[][32] = {
    "java.lang.Object", "java.lang.String", "java.lang.Thread", "java.lang.Object[]",
    "java.lang.ClassLoader", "java.lang.StringUTF16", "java.lang.ref.Reference",
    "java.lang.ref.WeakReference", "java.lang.ref.SoftReference", "java.lang.ref.FinalReference",
    "java.lang.ref.PhantomReference", "java.lang.Class",
    "boolean[]", "char[]", "float[]", "double[]", "byte[]", "short[]", "int[]", "long[]"};

/* VisualVM casts a thread's fields to exactly these types. */
static const struct { uint8_t owner, type; char name[20]; } BUILT_IN_FIELDS[] = {
    {STRING_CLASS, HPROF_REF, "value"},
    {STRING_CLASS, HPROF_INT8, "coder"},
    {STRING_CLASS, HPROF_INT32, "count"},
    {REFERENCE_CLASS, HPROF_REF, "referent"},
    {THREAD_CLASS, HPROF_REF, "name"},
    {THREAD_CLASS, HPROF_REF, "group"},
    {THREAD_CLASS, HPROF_REF, "contextClassLoader"},
    {THREAD_CLASS, HPROF_INT64, "tid"},
    {THREAD_CLASS, HPROF_INT32, "priority"},
    {THREAD_CLASS, HPROF_INT32, "threadStatus"},
    {THREAD_CLASS, HPROF_BOOL, "daemon"},
    {THREAD_CLASS, HPROF_REF, "target"}};
/* clang-format on */

/* Android's String has no coder. Android Studio needs a String's count, but beside a coder and a
 * 4-byte id the count would make every String 8 bytes larger. */
static bool classes_has_built_in_field(const class_table *t, size_t which, size_t field_index) {
    enum { CODER_INDEX = 1, COUNT_INDEX = 2 };
    const bool is_omitted = t->format->is_android
                                ? field_index == CODER_INDEX
                                : t->format->id_size == 4 && field_index == COUNT_INDEX;
    return BUILT_IN_FIELDS[field_index].owner == which && !is_omitted;
}

static class_def *classes_find_by_dotted_name(const class_table *t, name_span dotted) {
    const interned_string *name = interner_find(&t->class_names, dotted.text, dotted.size);
    return name ? (class_def *)name->item : NULL;
}

static class_def *classes_find_built_in(const class_table *t, size_t which) {
    return classes_find_by_dotted_name(t, names_create_span(BUILT_IN_NAMES[which]));
}

static class_def *classes_find_or_add_built_in(class_table *t, size_t which, hprof_id super) {
    class_def *c = classes_find_built_in(t, which);
    if (c || !error_is_ok(t->error))
        return c;
    /* From these statics VisualVM learns the byte order of a String with the coder 1. */
    const hprof_named_value shifts[] = {{"HI_BYTE_SHIFT", hprof_int32(0)},
                                        {"LO_BYTE_SHIFT", hprof_int32(8)}};
    size_t field_count = 0;
    for (size_t i = 0; i < COUNT_OF(BUILT_IN_FIELDS); i++)
        field_count += classes_has_built_in_field(t, which, i);
    c = classes_add_by_name(t, BUILT_IN_NAMES[which], super, field_count, shifts,
                            which == UTF16_CLASS ? COUNT_OF(shifts) : 0);
    if (!c)
        return NULL;
    c->is_built_in = true;
    c->origin = NO_ORIGIN;
    for (size_t i = 0; i < COUNT_OF(BUILT_IN_FIELDS); i++)
        if (classes_has_built_in_field(t, which, i))
            classes_declare_plain_field(t, c, BUILT_IN_FIELDS[i].name,
                                        (hprof_type)BUILT_IN_FIELDS[i].type);
    return error_is_ok(t->error) ? c : NULL;
}

/* Returns the caller's class of that name, or else the writer's. */
static NOINLINE class_def *classes_get_built_in(class_table *t, size_t which) {
    const bool extends_reference = which > REFERENCE_CLASS && which <= PHANTOM_REFERENCE_CLASS;
    const class_def *super =
        extends_reference ? classes_find_or_add_built_in(t, REFERENCE_CLASS, 0) : NULL;
    return classes_find_or_add_built_in(t, which, super ? super->id : 0);
}

static inline const class_def *classes_get_object_array(class_table *t) {
    if (UNLIKELY(!t->object_array))
        t->object_array = classes_get_built_in(t, OBJECT_ARRAY_CLASS);
    return t->object_array;
}

/* Takes either format of the name, and adds the class if it is a built-in one. */
static class_def *classes_find_by_any_format(class_table *t, const char *text, bool has_fields) {
    const name_span name = classes_format_name(t, text, has_fields);
    if (!name.text)
        return NULL;
    class_def *c = classes_find_by_dotted_name(t, name);
    for (size_t i = 0; !c && !classes_is_frozen(t) && i < COUNT_OF(BUILT_IN_NAMES); i++)
        if (strcmp(name.text, BUILT_IN_NAMES[i]) == 0)
            return classes_get_built_in(t, i);
    return c;
}

/* A name like "Node[]" means an array class, or else a class with fields of that name. */
static class_def *classes_find_by_name(class_table *t, const char *text, bool has_fields) {
    class_def *c = classes_find_by_dotted_name(t, names_create_span(text));
    if (c && (!has_fields || c->kind == CLASS_ORDINARY))
        return c;
    c = has_fields ? NULL : classes_find_by_any_format(t, text, false);
    return c ? c : classes_find_by_any_format(t, text, true);
}

/* ---- Linking: inheritance and copy plans ---- */

/* Plans one step, for as many fields as fit in 16 bytes on both sides, and returns the next field.
 * The step reads nothing past struct_end, where the class's last member ends. */
static const field_def *classes_plan_step(copy_step *step, const class_def *c,
                                          const field_def *field, size_t struct_end) {
    size_t low = SIZE_MAX, high = 0, width = 0;
    const field_def *end = field;
    for (; end; end = end->next) {
        const size_t new_low = min_size(low, end->struct_offset);
        const size_t new_high = max_size(high, (size_t)end->struct_offset + end->size);
        if (new_high - new_low > 16 || width + end->width > 16)
            break;
        low = new_low;
        high = new_high;
        width += end->width;
    }
    simd_init_step(step, min_size(low, struct_end - 16), c->values_size - field->distance_to_end);
    for (; field != end; field = field->next)
        if (!field->is_blank)
            simd_add_member(step, field->struct_offset, field->size,
                            c->values_size - field->distance_to_end, field->width);
    return end;
}

/* A class whose members span less than 16 bytes gets no plan, since a step would read outside them.
 * The steps are worked out twice, first to count them. */
static void classes_plan_copy(class_table *t, class_def *c) {
    size_t struct_start = SIZE_MAX, struct_end = 0, step_count = 0;
    for (const field_def *field = c->fields; field; field = field->next) {
        struct_start = min_size(struct_start, field->struct_offset);
        struct_end = max_size(struct_end, (size_t)field->struct_offset + field->size);
    }
    if (struct_end < 16 || struct_end - 16 < struct_start)
        return;
    copy_step trial;
    for (const field_def *field = c->fields; field; step_count++)
        field = classes_plan_step(&trial, c, field, struct_end);
    copy_step *step = (copy_step *)alloc_create_permanent(t->alloc, step_count * sizeof trial);
    c->plan = step;
    for (const field_def *field = c->fields; step && field; step++)
        field = classes_plan_step(step, c, field, struct_end);
    c->plan_end = step;
}

/* Puts fields ahead of the list `rest`, which may be NULL. Returns the first reference of all. */
static const field_def *classes_link_fields(field_def *fields, size_t count,
                                            const field_def *rest) {
    const field_def *reference = !rest || rest->type == HPROF_REF ? rest : rest->next_reference;
    while (count--) {
        field_def *field = &fields[count];
        field->next = rest;
        field->next_reference = reference;
        field->distance_to_end = field->width + (rest ? rest->distance_to_end : 0);
        rest = field;
        reference = field->type == HPROF_REF ? field : reference;
    }
    return reference;
}

/* The superclass is already linked. */
static bool classes_lay_out(class_table *t, class_def *c) {
    enum { MAX_PLANNED_FIELDS = 64 }; /* Each subclass repeats the plan, so plans are bounded. */
    const class_def *super = c->super;
    const size_t id_size = t->format->id_size;
    size_t own_size = 0;
    c->unsized_field = super ? super->unsized_field : NULL;
    for (size_t i = c->own_field_count; i--;) {
        own_size += c->own_fields[i].width;
        if (!c->own_fields[i].size)
            c->unsized_field = &c->own_fields[i];
    }
    const size_t values_size = own_size + (super ? super->values_size : 0);
    if (values_size > MAX_RECORD_SIZE) {
        REJECT(t->error, c->id,
               "an instance of %s has %zu bytes of fields, over the limit of 2 GiB",
               classes_get_name(c), values_size);
        return false;
    }
    const field_def *inherited = super ? super->fields : NULL;
    c->references = classes_link_fields(c->own_fields, c->own_field_count, inherited);
    c->fields = c->own_field_count ? c->own_fields : inherited;
    c->field_count = c->own_field_count + (super ? super->field_count : 0);
    c->values_size = (uint32_t)values_size;
    c->record_size = (uint32_t)(format_get_instance_header_size(id_size) + values_size);
    c->natural_size = (uint32_t)min_size(
        super ? round_up(super->natural_size + own_size, id_size) : 2 * id_size, MAX_RECORD_SIZE);
    c->is_thread = (super && super->is_thread) || classes_has_name(c, BUILT_IN_NAMES[THREAD_CLASS]);
    c->state = CLASS_LINKED;
    if (t->segments->has_simd && !c->unsized_field && c->field_count <= MAX_PLANNED_FIELDS)
        classes_plan_copy(t, c);
    return error_is_ok(t->error);
}

static bool classes_resolve_super(class_table *t, class_def *c) {
    class_def *super =
        c->super_id ? classes_find_by_id(t, c->super_id) : classes_get_built_in(t, OBJECT_CLASS);
    if (!super)
        REJECT(t->error, c->super_id,
               "super 0x%llx of class %s is not declared; declare it before any instance",
               ULL(c->super_id), classes_get_name(c));
    c->super = super == c && !c->super_id ? NULL : super;
    return super != NULL;
}

/* Climbs to the first linked ancestor, and lays the classes out on the way back down. */
static bool classes_link(class_table *t, class_def *c) {
    class_def *top = NULL;
    for (; c && c->state != CLASS_LINKED; c = c->super) {
        if (c->state == CLASS_LINKING) {
            REJECT(t->error, c->id,
                   "class %s is in a cycle of superclasses; end the chain with super 0",
                   classes_get_name(c));
            return false;
        }
        if (!classes_resolve_super(t, c))
            return false;
        c->state = CLASS_LINKING;
        c->next_to_link = top;
        top = c;
    }
    while (top && classes_lay_out(t, top))
        top = top->next_to_link;
    return error_is_ok(t->error);
}

/* Returns a field's offset in an instance's values, or values_size if there is no such field. */
static size_t classes_find_field_offset(const class_def *c, const char *name, hprof_type type) {
    for (const field_def *field = c->fields; field; field = field->next)
        if (field->type == type && strcmp(interner_get_text(field->name), name) == 0)
            return c->values_size - field->distance_to_end;
    return c->values_size;
}

static bool classes_has_reference_field(const class_def *c, const char *name) {
    return classes_find_field_offset(c, name, HPROF_REF) < c->values_size;
}

static bool classes_require_reference_field(class_table *t, const class_def *c, const char *name) {
    if (!classes_has_reference_field(c, name))
        REJECT(t->error, c->id, "readers need class %s to have the reference field %s; declare it",
               classes_get_name(c), name);
    return error_is_ok(t->error);
}

/* ---- Classes with a declared size ----
 *
 * MAT works an instance's size out from its fields, unless the direct superclass is named <method>.
 * The other readers always take the declared size. */

/* Makes readers show `size` for each instance. The class has no fields but its own and Object's. */
static bool classes_set_declared_size(class_table *t, class_def *c, uint32_t size) {
    if (!t->sized_superclass) {
        class_def *method =
            classes_create(t, classes_intern_class_name(t, names_create_span("<method>")), 0);
        if (!method || !classes_link(t, method))
            return false;
        t->sized_superclass = method;
    }
    c->is_sized = true;
    c->instance_size = size;
    return true;
}

/* Returns the size of the fields that every instance inherits from the
 * caller's java.lang.Object. */
static inline size_t classes_get_inherited_size(const class_table *t) {
    return t->sized_superclass->values_size;
}

/* Shark follows no field of a class that is no larger than it takes Object to be. That is 0 bytes,
 * unless Object has fields of the size that they have in ART. */
static inline uint32_t classes_get_min_size(const class_table *t) {
    const size_t inherited_size = classes_get_inherited_size(t);
    return 1 + (inherited_size == t->format->id_size + 4 ? (uint32_t)inherited_size : 0);
}

/* Adds a class that only the writer instantiates, or an array class. It is never linked, so several
 * classes can share `fields`. */
static const class_def *classes_add_generated(class_table *t, name_span dotted, field_def *fields,
                                              size_t field_count, uint32_t size) {
    class_def *c = classes_create(t, classes_intern_class_name(t, dotted), 0);
    if (!c || c->kind != CLASS_ORDINARY)
        return c;
    t->estimated_bytes += FIELD_RECORD_COST * field_count;
    c->own_fields = fields;
    c->own_field_count = (uint32_t)field_count;
    c->state = CLASS_LINKED;
    if (!classes_set_declared_size(t, c, size))
        return NULL;
    if (field_count && size < classes_get_min_size(t))
        c->instance_size = classes_get_min_size(t);
    return c;
}

/* ---- Class dumps ---- */

/* VisualVM takes the size of Object for that of a header, and derives a reference's from it. */
static size_t classes_get_instance_size(const class_table *t, const class_def *c) {
    if (!c->is_sized && classes_has_name(c, BUILT_IN_NAMES[OBJECT_CLASS]))
        return 2 * t->format->id_size;
    return c->is_sized || c->instance_size ? c->instance_size : round_up(c->natural_size, 8);
}

static size_t classes_get_dump_size(const class_table *t, const class_def *c) {
    const size_t id_size = t->format->id_size;
    size_t size = 15 + 7 * id_size + ((size_t)c->static_count + c->own_field_count) * (id_size + 1);
    for (size_t i = 0; i < c->static_count; i++)
        size += t->format->widths[c->statics[i].value.type];
    return size;
}

/* superclass, loader, signers, protection domain, two reserved ids, instance size, then counted
 * lists of constants (none), of statics (name, type, value) and of fields (name, type) */
static void classes_write_dump(class_table *t, const class_def *c) {
    const size_t id_size = t->format->id_size, size = classes_get_dump_size(t, c);
    const class_def *super = c->is_sized ? t->sized_superclass : c->super;
    const object_origin origin = segments_swap_origin(t->segments, c->origin);
    uint8_t *p = segments_append(t->segments, size);
    segments_swap_origin(t->segments, origin);
    if (!p)
        return;
    p = format_store_object_header(p, id_size, HPROF_TAG_CLASS_DUMP, c->id, c->origin.trace);
    p = bytes_store_id(p, super ? super->id : 0, id_size);
    for (size_t i = 0; i < CLASS_REFERENCE_COUNT; i++)
        p = bytes_store_id(p, c->class_references[i], id_size);
    p = bytes_store_u4(bytes_store_zeros(p, 2 * id_size), classes_get_instance_size(t, c));
    p = bytes_store_u2(bytes_store_u2(p, 0), c->static_count);
    for (size_t i = 0; i < c->static_count; i++) {
        const hprof_value value = c->statics[i].value;
        p = bytes_store_u1(bytes_store_id(p, c->statics[i].name->id, id_size), value.type);
        p = bytes_store(p, value.bits, t->format->widths[value.type]);
    }
    p = bytes_store_u2(p, c->own_field_count);
    for (size_t i = 0; i < c->own_field_count; i++)
        p = bytes_store_u1(bytes_store_id(p, c->own_fields[i].name->id, id_size),
                           c->own_fields[i].type);
    HPROF_ASSERT(p == t->segments->data.next);
}

/* Only MAT assumes that a loader holds its classes. In the other readers, what the statics hold
 * would be unreachable, unless the loaders really refer to their classes. */
static void classes_write_root(class_table *t, const class_def *c) {
    bool is_root = !c->class_references[CLASS_LOADER];
    for (size_t i = 0; !is_root && i < c->static_count; i++)
        is_root = c->statics[i].value.type == HPROF_REF && c->statics[i].value.bits;
    if (is_root && c->class_references[CLASS_LOADER])
        is_root =
            !classes_has_reference_field(classes_find_built_in(t, CLASS_LOADER_CLASS), "classes");
    if (is_root)
        segments_write_root(t->segments, HPROF_TAG_ROOT_STICKY_CLASS, c->id, 0, 0);
}

/* Writes the dump and the root of each class whose dump is not pending. */
static void classes_write_dumps(class_table *t) {
    for (const class_def *c = t->first; c && error_is_ok(t->error); c = c->next)
        if (!c->is_dump_pending)
            classes_write_dump(t, c);
    for (const class_def *c = t->first; c && error_is_ok(t->error); c = c->next)
        if (!c->is_dump_pending)
            classes_write_root(t, c);
}

/* ---- Pending dumps ----
 *
 * In a second pass a class keeps its id, but its statics may refer to other ids than in the first.
 * So its dump waits until the walker declares it again. If the walker does not, the dump has the
 * values of the first pass, as far as those are still valid. */

static void classes_write_pending_dump(class_table *t, class_def *c) {
    c->is_dump_pending = false;
    classes_write_dump(t, c);
    classes_write_root(t, c);
}

/* Returns a reference of the first pass, or 0 if its object is not in the second. `is_final` says
 * that the walk is over. */
static hprof_id classes_restore_reference(class_table *t, const class_def *c, hprof_id id,
                                          bool is_final) {
    if (classes_find_by_id(t, id))
        return id;
    const bool is_stale = id >= t->first_pass_start && id_allocator_is_generated(t->ids, id);
    if (is_stale && !is_final)
        REJECT(t->error, c->id,
               "class %s refers to id 0x%llx, which the first pass generated; call hprof_class for "
               "it in the second pass too",
               classes_get_name(c), ULL(id));
    return is_stale || (is_final && t->seen && !id_set_is_written(t->seen, id)) ? 0 : id;
}

static void classes_restore_dump(class_table *t, class_def *c, bool is_final) {
    for (size_t i = 0; i < CLASS_REFERENCE_COUNT; i++)
        c->class_references[i] = classes_restore_reference(t, c, c->class_references[i], is_final);
    for (static_def *s = c->statics; s < c->statics + c->static_count; s++)
        if (s->value.type == HPROF_REF)
            s->value.bits = classes_restore_reference(t, c, s->value.bits, is_final);
    classes_mark_references(t, c);
    classes_write_pending_dump(t, c);
}

static NOINLINE bool classes_prepare_slow(class_table *t, class_def *c) {
    if (!classes_link(t, c))
        return false;
    for (; c && !c->is_prepared; c = c->super) {
        if (c->is_dump_pending)
            t->restore_dump(t, c, false);
        c->is_prepared = true;
        c->has_fast_instances = c->kind == CLASS_ORDINARY && !c->is_thread;
        c->has_fast_structs = c->has_fast_instances && !c->unsized_field;
    }
    return error_is_ok(t->error);
}

/* Makes the class ready for instances. `c` may be NULL after a failure. */
static inline bool classes_prepare(class_table *t, class_def *c) {
    return c && (LIKELY(c->is_prepared) || classes_prepare_slow(t, c));
}

/* Adds the built-in classes that are missing, and prepares all classes. */
static void classes_complete(class_table *t) {
    for (size_t i = 0; i < COUNT_OF(BUILT_IN_NAMES); i++)
        if (i != UTF16_CLASS)
            classes_get_built_in(t, i);
    classes_get_object_array(t);
    class_def *string = classes_find_built_in(t, STRING_CLASS);
    if (classes_prepare(t, string) &&
        classes_find_field_offset(string, "coder", HPROF_INT8) < string->values_size)
        classes_get_built_in(t, UTF16_CLASS);
    for (class_def *c = t->first; c && error_is_ok(t->error); c = c->next)
        classes_prepare(t, c);
    if (error_is_ok(t->error)) /* VisualVM computes no retained sizes without this field. */
        classes_require_reference_field(t, classes_find_built_in(t, REFERENCE_CLASS), "referent");
}

static void classes_mark_declared(class_table *t, const class_def *c) {
    if (t->seen && id_allocator_is_generated(t->ids, c->id))
        id_set_add_generated(t->seen, c->id, ID_WRITTEN);
    else if (t->seen)
        id_set_mark_written(t->seen, c->id);
}

static void classes_start_first_pass(class_table *t) {
    t->is_in_loop = true;
    t->first_pass_start = t->ids->own.first;
}

/* Tells the emptied id set about the classes, and returns the size of the pending dumps. */
static uint64_t classes_start_second_pass(class_table *t) {
    uint64_t pending_size = 0;
    classes_freeze(t, "in the second pass; make the same declarations in both passes");
    t->is_redeclaring = true;
    t->restore_dump = classes_restore_dump;
    for (class_def *c = t->first; c; c = c->next) {
        const hprof_id *references = c->class_references;
        c->is_prepared = c->has_fast_instances = c->has_fast_structs = false;
        c->is_undeclared = c->is_from_loop;
        c->is_dump_pending =
            c->is_from_loop && (c->static_count || references[CLASS_LOADER] ||
                                references[CLASS_SIGNERS] || references[CLASS_PROTECTION_DOMAIN]);
        if (c->is_dump_pending)
            pending_size += classes_get_dump_size(t, c) + 1 + t->format->id_size;
        if (c->next_with_name && !c->is_from_loop)
            classes_mark_declared(t, c);
        else if (c->is_from_loop && t->seen && id_allocator_is_generated(t->ids, c->id))
            id_set_add_generated(t->seen, c->id, ID_DEFERRED);
    }
    for (const class_def *c = t->first; c; c = c->next)
        if (c->statics && !c->is_from_loop)
            classes_mark_references(t, c);
    return pending_size;
}

/* Writes the classes that the second pass has not declared, and prepares all classes. */
static void classes_end_redeclaring(class_table *t, bool is_final) {
    for (class_def *c = t->first; c && error_is_ok(t->error); c = c->next) {
        if (c->is_undeclared)
            classes_mark_declared(t, c);
        c->is_undeclared = false;
        if (c->is_dump_pending)
            classes_restore_dump(t, c, is_final);
    }
    for (class_def *c = t->first; c && error_is_ok(t->error); c = c->next)
        classes_prepare(t, c);
}

/* ---- hprof_class ---- */

/* A superclass whose id is from hprof_new_id may not have been declared in this pass yet. */
static bool classes_has_same_layout(class_table *t, const class_def *c,
                                    const hprof_class_info *info) {
    const class_def *super = classes_find_by_id(t, info->super);
    const bool has_same_super =
        super ? super->id == c->super_id
              : info->super == c->super_id || id_allocator_is_generated(t->ids, info->super);
    const bool has_references = info->loader || info->signers || info->protection_domain;
    if (!has_same_super || (has_references && !c->is_dump_pending) ||
        c->own_field_count != info->field_count || c->static_count != info->static_count ||
        c->instance_size != info->instance_size)
        return false;
    for (size_t i = 0; i < info->field_count; i++) {
        const hprof_field *given = &info->fields[i];
        const field_def *field = &c->own_fields[i];
        if (!given->name || classes_find_name(t, given->name) != field->name ||
            format_get_dump_type(given->type) != field->type || given->size != field->size ||
            (given->size && given->offset != field->struct_offset))
            return false;
    }
    return true;
}

/* Finds the first pass's class by its id, or if that is generated by its name and layout. The
 * search goes on from the last match, so it takes constant time if the order is the same. */
static class_def *classes_find_undeclared(class_table *t, const hprof_class_info *info,
                                          const interned_string *name) {
    class_def *c = classes_find_by_id(t, info->id), *first = (class_def *)name->item;
    if (c)
        return c->name == name && classes_has_same_layout(t, c, info) ? c : NULL;
    if (!first ||
        (info->id && info->id != HPROF_NEW && !id_allocator_is_generated(t->ids, info->id)))
        return NULL;
    c = first->name_cursor;
    do {
        c = c->next_with_name;
        if (c->is_undeclared && id_allocator_is_generated(t->ids, c->id) &&
            classes_has_same_layout(t, c, info)) {
            first->name_cursor = c;
            return c;
        }
    } while (c != first->name_cursor);
    return NULL;
}

/* The class keeps the id of its LOAD_CLASS record, so an id from this pass's hprof_new_id becomes
 * an alias. References to the alias lead to an Object[] that holds the class. */
static void classes_add_alias(class_table *t, const class_def *c, hprof_id alias) {
    segment_state *segments = t->segments;
    const size_t id_size = segments->id_size;
    table_set_pointer(&t->by_id, t->alloc, alias, c);
    if (t->seen)
        id_set_mark_written(t->seen, alias);
    if (segments_needs_separator(segments, alias))
        segments_write_separator(segments);
    uint8_t *p = segments_append(segments, format_get_array_header_size(id_size, true) + id_size);
    if (!p)
        return;
    p = format_store_array_header(p, id_size, alias, EMPTY_TRACE, t->object_array->id, HPROF_REF,
                                  1);
    bytes_store_id(p, c->id, id_size);
    segments_track_array(segments, alias, 1);
}

static const class_def *classes_redeclare(class_table *t, const hprof_class_info *info,
                                          const interned_string *name) {
    class_def *c = classes_find_undeclared(t, info, name);
    if (!c) {
        REJECT(t->error, info->id, "the class %s, with this id and layout, is new %s",
               interner_get_text(name), t->frozen_since);
        return NULL;
    }
    if (info->id && id_allocator_is_generated(t->ids, info->id))
        id_allocator_validate(t->ids, info->id);
    if (info->id && info->id != HPROF_NEW && info->id != c->id)
        classes_add_alias(t, c, info->id);
    c->is_undeclared = false;
    classes_mark_declared(t, c);
    if (c->is_dump_pending && classes_set_values(t, c, info))
        classes_write_pending_dump(t, c);
    return error_is_ok(t->error) ? c : NULL;
}

static const class_def *classes_declare(class_table *t, const hprof_class_info *info) {
    if (!classes_validate_id_is_new(t, info))
        return NULL;
    const name_span dotted = classes_format_name(t, info->name, info->field_count != 0);
    if (dotted.text && classes_is_frozen(t) && !classes_find_by_dotted_name(t, dotted))
        REJECT(t->error, info->id, "the class %s is new %s", dotted.text, t->frozen_since);
    interned_string *name = classes_intern_class_name(t, dotted);
    if (!name || !error_is_ok(t->error))
        return NULL;
    if (t->is_redeclaring)
        return classes_redeclare(t, info, name);
    if (!classes_validate_declaration(t, info, name))
        return NULL;
    const bool has_id = info->id && info->id != HPROF_NEW;
    if (has_id && t->seen && id_allocator_validate_width(t->ids, info->id, "id"))
        id_set_mark_written(t->seen, info->id);
    const hprof_id id = id_allocator_validate(t->ids, has_id ? info->id : HPROF_NEW);
    if (id && !has_id && t->seen)
        id_set_add_generated(t->seen, id, ID_WRITTEN);
    class_def *c = id && error_is_ok(t->error) ? classes_add(t, info, name, id) : NULL;
    if (!c || !classes_set_values(t, c, info))
        return NULL;
    c->is_from_loop = t->is_in_loop;
    for (size_t i = 0; i < info->field_count; i++) {
        const hprof_field field = info->fields[i];
        if (!classes_declare_field(t, c, "fields", &field))
            return NULL;
    }
    return c;
}

/* ==== Module: stacks ========================================================================= */

typedef struct {
    hprof_serial serial, trace;
    int32_t number; /* From 1. */
    size_t frame_count;
    const char *name;
    hprof_id object;         /* The caller's, or 0. */
    bool is_object_a_thread; /* It is a java.lang.Thread. Known once the metadata is complete. */
    hprof_id rooted_id;      /* The object of its root, once that is written. */
    bool is_complete;        /* That object is written too, or is the caller's. */
    bool is_from_loop, is_undeclared; /* As in class_def. */
} thread_def;

/* Threads and traces take their serials from one counter, so passing one in place of the other is
 * detected. This says which of the two a serial is. */
typedef struct {
    thread_def *thread;
    const interned_string *trace;
} serial_def;

/* A frame is interned as the bytes of this struct. */
typedef struct {
    hprof_id method, signature, file;
    interned_string *class_name;
    int32_t line;
} frame_key;

/* Frames and traces are written only when they must be, since their classes may yet be declared.
 * Each worker has a shallow copy. */
typedef struct {
    hash_table frames, traces; /* Interned. An id is a frame's id, or a trace's serial. */
    buffer serials;            /* Of serial_def. */
    buffer unwritten_frames;   /* Of pointers to interned frames. */
    hprof_serial written_serial_count;
    int32_t thread_count;
    hprof_serial last_redeclared;
    hash_table thread_objects; /* The ids of the instances of java.lang.Thread. */
    bool has_root;

    buffer trace_key; /* The trace that is being looked up. */
    class_table *classes;
    allocator *alloc;
    error_state *error;
} stack_table;

/* `parent` is NULL, except for a worker. */
static void stacks_init(stack_table *t, const stack_table *parent, class_table *classes) {
    if (parent) {
        *t = *parent;
        buffer_detach(&t->trace_key);
    }
    t->classes = classes;
    t->alloc = classes->alloc;
    t->error = classes->error;
}

static void stacks_free(stack_table *t, bool is_copy) {
    buffer_free(&t->trace_key, t->alloc);
    if (!is_copy) {
        table_free(&t->frames, t->alloc);
        table_free(&t->traces, t->alloc);
        table_free(&t->thread_objects, t->alloc);
        buffer_free(&t->serials, t->alloc);
        buffer_free(&t->unwritten_frames, t->alloc);
    }
}

static hprof_serial stacks_get_serial_count(const stack_table *t) {
    return (hprof_serial)(buffer_get_size(&t->serials) / sizeof(serial_def));
}

/* Both members are NULL for an unknown serial. */
static serial_def stacks_find_serial(const stack_table *t, hprof_serial serial) {
    serial_def def = {NULL, NULL};
    if (serial && serial <= stacks_get_serial_count(t))
        memcpy(&def, t->serials.start + (serial - 1) * sizeof def, sizeof def);
    return def;
}

static hprof_serial stacks_add_serial(stack_table *t, thread_def *thread,
                                      const interned_string *trace) {
    const serial_def def = {thread, trace};
    return buffer_append(&t->serials, t->alloc, &def, sizeof def) ? stacks_get_serial_count(t) : 0;
}

static bool stacks_validate_thread(stack_table *t, hprof_serial thread) {
    if (thread && !stacks_find_serial(t, thread).thread)
        REJECT(t->error, 0, "thread %u is unknown; use a serial from hprof_thread, or 0",
               (unsigned)thread);
    return error_is_ok(t->error);
}

/* ---- Frames and traces ----
 *
 * Once the tables are frozen, these only look up, and return 0 or NULL for what is new. */

static interned_string *stacks_intern(stack_table *t, hash_table *table, const void *content,
                                      size_t size) {
    return classes_is_frozen(t->classes) ? interner_find(table, content, size)
                                         : interner_find_or_insert(table, t->alloc, content, size);
}

static hprof_id stacks_intern_name(stack_table *t, name_span name) {
    const interned_string *string = classes_is_frozen(t->classes) && name.text
                                        ? interner_find(&t->classes->names, name.text, name.size)
                                        : classes_write_name(t->classes, name);
    return string ? string->id : 0;
}

static hprof_id stacks_intern_frame(stack_table *t, const hprof_frame *frame) {
    class_table *classes = t->classes;
    const char *signature = frame->signature ? frame->signature : "";
    const char *file = frame->file ? frame->file : "";
    frame_key key;
    memset(&key, 0, sizeof key);
    key.method =
        stacks_intern_name(t, classes_sanitize_name(classes, frame->method, ESCAPE_LINE_BREAKS));
    key.signature =
        stacks_intern_name(t, names_sanitize_signature(&classes->scratch, t->alloc, signature));
    key.file = stacks_intern_name(t, classes_sanitize_name(classes, file, ESCAPE_LINE_BREAKS));
    key.line = frame->line < HPROF_LINE_NATIVE ? (int32_t)HPROF_LINE_UNKNOWN : frame->line;
    if (frame->class_name && *frame->class_name) {
        const name_span name = classes_format_name(classes, frame->class_name, false);
        key.class_name =
            name.text ? stacks_intern(t, &classes->class_names, name.text, name.size) : NULL;
        if (!key.class_name)
            return 0;
    }
    interned_string *interned =
        error_is_ok(t->error) ? stacks_intern(t, &t->frames, &key, sizeof key) : NULL;
    if (interned && !interned->id) {
        interner_set_id(interned, classes_generate_name_id(classes));
        buffer_append(&t->unwritten_frames, t->alloc, &interned, sizeof(interned_string *));
    }
    return interned ? interned->id : 0;
}

/* A trace is interned as the rest of its record: thread serial, count, frame ids. This builds that
 * in trace_key, and reserves one more frame. */
static bool stacks_build_trace(stack_table *t, hprof_serial thread, const hprof_frame *frames,
                               size_t count) {
    const size_t id_size = t->classes->format->id_size;
    if (count > MAX_FRAME_COUNT)
        REJECT(t->error, 0, "the count of frames is %zu, over the limit of 16777216", count);
    else if (count && !frames)
        REJECT(t->error, 0, "frames is NULL, but their count is %zu", count);
    buffer_clear(&t->trace_key);
    if (!error_is_ok(t->error) ||
        !buffer_reserve(&t->trace_key, t->alloc, 8 + (count + 1) * id_size))
        return false;
    bytes_store_u4(bytes_store_u4(buffer_advance(&t->trace_key, 8), thread), count);
    for (size_t i = 0; i < count && error_is_ok(t->error); i++) {
        HPROF_ASSERT(frames);
        const hprof_frame frame = frames[i];
        if (!frame.method)
            REJECT(t->error, 0, "frames[%zu].method is NULL", i);
        else
            bytes_store_id(buffer_advance(&t->trace_key, id_size), stacks_intern_frame(t, &frame),
                           id_size);
    }
    return error_is_ok(t->error);
}

/* Returns whether trace_key has the frames of the thread's own stack. */
static bool stacks_is_own_stack(const stack_table *t, const thread_def *thread) {
    const interned_string *stack = stacks_find_serial(t, thread->trace).trace;
    return stack && stack->size == buffer_get_size(&t->trace_key) &&
           memcmp(interner_get_text(stack) + 4, t->trace_key.start + 4, stack->size - 4) == 0;
}

/* MAT takes any trace that names a thread for that thread's stack. So in another trace, the
 * thread's serial is replaced with an outermost frame that names the thread. */
static void stacks_move_thread_into_frame(stack_table *t, const thread_def *thread, size_t count) {
    const hprof_frame outermost = {thread->name, NULL, "thread", "(thread)", thread->number};
    const size_t id_size = t->classes->format->id_size;
    bytes_store_u4(bytes_store_u4(t->trace_key.start, 0), count + 1);
    bytes_store_id(buffer_advance(&t->trace_key, id_size), stacks_intern_frame(t, &outermost),
                   id_size);
}

/* Returns the trace's serial. If !can_add, a new one gives 0 and no error. `thread` may be NULL. */
static hprof_serial stacks_intern_trace(stack_table *t, const thread_def *thread,
                                        const hprof_frame *frames, size_t count, bool can_add) {
    if (!stacks_build_trace(t, thread ? thread->serial : 0, frames, count))
        return 0;
    if (thread && thread->trace && !stacks_is_own_stack(t, thread))
        stacks_move_thread_into_frame(t, thread, count);
    interned_string *trace =
        stacks_intern(t, &t->traces, t->trace_key.start, buffer_get_size(&t->trace_key));
    if (!trace && classes_is_frozen(t->classes))
        REJECT(t->error, 0, "the trace of %zu frames at %s is new %s", count,
               count ? frames[0].method : "(no frame)", t->classes->frozen_since);
    if (trace && !trace->id && can_add)
        interner_set_id(trace, stacks_add_serial(t, NULL, trace));
    return trace && error_is_ok(t->error) ? (hprof_serial)trace->id : 0;
}

/* Every frame needs a whole class, so an empty one stands in for one that was never declared. The
 * record is: id, method, signature, file, class serial, line */
static void stacks_write_frame(stack_table *t, const interned_string *frame) {
    class_table *classes = t->classes;
    const size_t id_size = classes->format->id_size;
    frame_key key;
    memcpy(&key, interner_get_text(frame), sizeof key);
    if (!key.class_name)
        key.class_name = classes_intern_class_name(classes, names_create_span("(no class)"));
    if (!key.class_name)
        return;
    if (!key.class_name->id) /* The look-up adds the class if it is a built-in one. */
        classes_find_by_any_format(classes, interner_get_text(key.class_name), false);
    if (!key.class_name->id)
        classes_create(classes, key.class_name, 0);
    uint8_t *p = output_append_record(classes->output, HPROF_TAG_FRAME, 4 * id_size + 8);
    if (!p)
        return;
    const hprof_id ids[] = {frame->id, key.method, key.signature, key.file};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        p = bytes_store_id(p, ids[i], id_size);
    bytes_store_u4(bytes_store_u4(p, key.class_name->id), (uint32_t)key.line);
}

/* Writes the frames and traces that are not written yet. */
static void stacks_write_records(stack_table *t) {
    const size_t step = sizeof(interned_string *);
    for (size_t i = 0; i < buffer_get_size(&t->unwritten_frames) && error_is_ok(t->error);
         i += step)
        stacks_write_frame(
            t, (const interned_string *)(uintptr_t)bytes_load(t->unwritten_frames.start + i, step));
    buffer_clear(&t->unwritten_frames);
    while (t->written_serial_count < stacks_get_serial_count(t)) {
        const interned_string *trace = stacks_find_serial(t, ++t->written_serial_count).trace;
        uint8_t *p =
            trace ? output_append_record(t->classes->output, HPROF_TAG_TRACE, 4 + trace->size)
                  : NULL;
        if (p)
            memcpy(bytes_store_u4(p, trace->id), interner_get_text(trace), trace->size);
    }
}

/* Adds EMPTY_TRACE, which is the first, and writes it. */
static void stacks_add_empty_trace(stack_table *t) {
    static const uint8_t no_thread_and_no_frames[8] = {0};
    interned_string *trace =
        interner_find_or_insert(&t->traces, t->alloc, no_thread_and_no_frames, 8);
    if (trace)
        interner_set_id(trace, stacks_add_serial(t, NULL, trace));
    stacks_write_records(t);
}

/* ---- Threads ---- */

static void stacks_set_thread_object(stack_table *t, thread_def *thread, hprof_id object) {
    class_table *classes = t->classes;
    thread->object = object == HPROF_NEW ? 0 : object;
    if (id_allocator_validate_width(classes->ids, thread->object, "object") && classes->seen)
        id_set_mark_reference(classes->seen, thread->object, "a thread", NULL);
}

static thread_def *stacks_add_thread(stack_table *t, const hprof_thread_info *info) {
    uint8_t number[32];
    *bytes_store_digits(bytes_store_string(number, "thread "), (uint64_t)t->thread_count + 1, 10) =
        0;
    const char *text = t->classes->format->is_blank ? (const char *)number : info->name;
    const name_span name = classes_sanitize_name(t->classes, text ? text : "", KEEP_LINE_BREAKS);
    thread_def *thread =
        name.text ? (thread_def *)alloc_create_permanent(t->alloc, sizeof *thread + name.size + 1)
                  : NULL;
    if (!thread)
        return NULL;
    thread->name = (const char *)memcpy(thread + 1, name.text, name.size);
    thread->number = ++t->thread_count;
    thread->frame_count = info->frame_count;
    thread->is_from_loop = t->classes->is_in_loop;
    thread->serial = stacks_add_serial(t, thread, NULL);
    thread->trace = stacks_intern_trace(t, thread, info->frames, info->frame_count, true);
    return thread;
}

/* Finds the first pass's thread by its name and stack. The search goes on from the last match. */
static thread_def *stacks_find_undeclared(stack_table *t, const hprof_thread_info *info) {
    const hprof_serial serial_count = stacks_get_serial_count(t);
    if (!stacks_build_trace(t, 0, info->frames, info->frame_count))
        return NULL;
    const name_span name =
        classes_sanitize_name(t->classes, info->name ? info->name : "", KEEP_LINE_BREAKS);
    for (hprof_serial i = 0; name.text && i < serial_count; i++) {
        thread_def *thread =
            stacks_find_serial(t, (t->last_redeclared + i) % serial_count + 1).thread;
        if (thread && thread->is_undeclared && stacks_is_own_stack(t, thread) &&
            (t->classes->format->is_blank || strcmp(thread->name, name.text) == 0)) {
            t->last_redeclared = thread->serial;
            thread->is_undeclared = false;
            return thread;
        }
    }
    return NULL;
}

static hprof_serial stacks_declare_thread(stack_table *t, const hprof_thread_info *info) {
    thread_def *thread = NULL;
    if (t->classes->is_redeclaring)
        thread = stacks_find_undeclared(t, info);
    else if (!classes_is_frozen(t->classes))
        thread = stacks_add_thread(t, info);
    if (!thread && classes_is_frozen(t->classes))
        REJECT(t->error, 0, "the thread \"%s\", with this stack, is new %s",
               info->name ? info->name : "", t->classes->frozen_since);
    if (!thread || !error_is_ok(t->error))
        return 0;
    stacks_set_thread_object(t, thread, info->object);
    return error_is_ok(t->error) ? thread->serial : 0;
}

/* Call this for each instance of java.lang.Thread. */
static NOINLINE void stacks_add_thread_object(stack_table *t, hprof_id id) {
    if (!classes_is_frozen(t->classes) || t->classes->is_redeclaring)
        table_set_pointer(&t->thread_objects, t->alloc, id, t);
}

/* Decides which threads' objects are instances of java.lang.Thread. If objects may still follow,
 * one that is not written yet is taken for a Thread if the caller has that class. */
static void stacks_classify_threads(stack_table *t, bool objects_may_follow) {
    const bool is_class_known = classes_find_built_in(t->classes, THREAD_CLASS) != NULL;
    for (hprof_serial serial = 1; serial <= stacks_get_serial_count(t); serial++) {
        thread_def *thread = stacks_find_serial(t, serial).thread;
        if (!thread || !thread->object)
            continue;
        const bool may_follow =
            objects_may_follow &&
            !(t->classes->seen && id_set_is_written(t->classes->seen, thread->object));
        thread->is_object_a_thread =
            table_find(&t->thread_objects, thread->object) || (may_follow && is_class_known);
    }
}

/* A second pass may have had to root a thread's object before it was written, going by
 * the first. */
static void stacks_reclassify_threads(stack_table *t) {
    for (hprof_serial serial = 1; serial <= stacks_get_serial_count(t); serial++) {
        thread_def *thread = stacks_find_serial(t, serial).thread;
        if (!thread || !thread->object)
            continue;
        thread->is_object_a_thread = table_find(&t->thread_objects, thread->object) != 0;
        if (thread->rooted_id == thread->object && !thread->is_object_a_thread)
            REJECT(
                t->error, thread->object,
                "the object 0x%llx of thread \"%s\" is a java.lang.Thread only in the first pass",
                ULL(thread->object), thread->name);
    }
}

static void stacks_set_rooted_id(thread_def *thread, hprof_id id) { thread->rooted_id = id; }
static void stacks_mark_thread_complete(thread_def *thread) { thread->is_complete = true; }
static void stacks_count_root(stack_table *t) { t->has_root = true; }

/* A thread that the second pass does not declare again keeps no object of the caller's. */
static void stacks_start_second_pass(stack_table *t) {
    t->has_root = false;
    table_free(&t->thread_objects, t->alloc);
    for (hprof_serial serial = 1; serial <= stacks_get_serial_count(t); serial++) {
        thread_def *thread = stacks_find_serial(t, serial).thread;
        if (thread) {
            thread->is_undeclared = thread->is_from_loop;
            stacks_set_thread_object(t, thread, thread->is_from_loop ? 0 : thread->object);
        }
    }
}

/* ==== Module: sizes ========================================================================== */

/* A class has one size, so an object of any other size holds a chain of objects that add up to it.
 * Their sizes come from a ladder, with a class for each step, named like "Row (96 bytes)". In units
 * of 8 bytes the steps are 1 to 15, and then 4, 5, 6 and 7 times each power of two. So the first
 * link has at least 80% of the size, and a name's bytes fill few rows of a histogram.
 *
 * Where a name can get no more classes, the shared ladder stands in. It has only the powers of two,
 * so that all its classes can be declared in advance. */

enum {
    MAX_STEP_UNITS = 1 << 27, /* 1 GiB */
    LADDER_LENGTH = 16 + 4 * 23 + 1
};

/* A name that the writer generates classes for. */
typedef struct {
    name_span name;
    quota_account account;
    hprof_id *step_class_ids; /* LADDER_LENGTH of them, or NULL. */
} size_ladder;

/* Each worker has a shallow copy. */
typedef struct {
    size_ladder shared_ladder, text_ladder;
    hash_table block_ladders; /* By the id of the array class. */
    field_def *link_fields;
    hprof_id text_wrapper_id;
    memory_quota quota;

    class_table *classes;
    segment_state *segments;
} size_table;

/* `parent` is NULL, except for a worker. */
static void sizes_init(size_table *t, const size_table *parent, class_table *classes,
                       const hprof_options *options) {
    if (parent)
        *t = *parent;
    else
        quota_init(&t->quota, options);
    t->shared_ladder.name = names_create_span("");
    t->text_ladder.name = names_create_span(BUILT_IN_NAMES[STRING_CLASS]);
    t->classes = classes;
    t->segments = classes->segments;
}

static void sizes_init_ladder(size_ladder *ladder, name_span name) { ladder->name = name; }

/* ---- Generated classes ---- */

/* `names` has `count` names, each with its NUL. */
static NOINLINE field_def *sizes_create_reference_fields(size_table *t, const char *names,
                                                         size_t count) {
    field_def *fields = classes_create_fields(t->classes, count);
    for (size_t i = 0; fields && i < count; i++, names += strlen(names) + 1)
        if (!classes_init_field(t->classes, &fields[i], names, HPROF_REF))
            return NULL;
    return fields;
}

/* Adds a class whose name is the ladder's and a suffix. It returns NULL, with no error, if the
 * tables are frozen or, unless is_prepaid, the quota is used up. */
static NOINLINE const class_def *sizes_add_class(size_table *t, size_ladder *ladder,
                                                 const char *suffix, field_def *fields,
                                                 size_t field_count, uint32_t size,
                                                 bool is_prepaid) {
    class_table *classes = t->classes;
    const size_t max_cost = 1000 + 5 * ladder->name.size + FIELD_RECORD_COST * field_count;
    const quota_share share = quota_find_share(&t->quota, &ladder->account, max_cost);
    if (classes_is_frozen(classes) || !error_is_ok(classes->error) ||
        (share == NO_SHARE && !is_prepaid))
        return NULL;
    const size_t old_bytes = classes->estimated_bytes;
    const class_def *c = classes_add_generated(
        classes, names_join(&classes->scratch, classes->alloc, ladder->name, suffix), fields,
        field_count, size);
    if (!is_prepaid)
        quota_charge(&t->quota, share, &ladder->account, classes->estimated_bytes - old_bytes);
    return c;
}

/* Appends an instance of a generated class whose own fields are these references. */
static inline void sizes_write_instance(size_table *t, hprof_id id, hprof_id class_id,
                                        const hprof_id *references, size_t count) {
    if (!error_is_ok(t->segments->error))
        return;
    const size_t id_size = t->segments->id_size;
    const size_t inherited_size = classes_get_inherited_size(t->classes);
    uint8_t *p =
        segments_append_instance(t->segments, id, class_id, count * id_size + inherited_size);
    for (size_t i = 0; p && i < count; i++)
        p = bytes_store_id(p, references[i], id_size);
    if (p && UNLIKELY(inherited_size))
        memset(p, 0, inherited_size);
}

/* ---- Steps ---- */

typedef struct {
    uint32_t units;
    unsigned index; /* In a ladder. */
} size_step;

/* Returns the largest step of at most `units`, which is not 0. */
static inline size_step sizes_find_step(uint64_t units, bool is_shared) {
    size_step step = {(uint32_t)min_uint64(units, MAX_STEP_UNITS), 0};
    while (is_shared && (step.units & (step.units - 1)))
        step.units &= step.units - 1;
    if (step.units < 16) {
        step.index = step.units;
        return step;
    }
    unsigned exponent = 2;
    while ((step.units >> exponent) > 7)
        exponent++;
    const unsigned mantissa = step.units >> exponent;
    step.units = mantissa << exponent;
    step.index = 16 + 4 * (exponent - 2) + (mantissa - 4);
    return step;
}

/* The largest step has two references, so that a huge size is a shallow tree. */
static inline size_t sizes_get_link_count(size_step step) {
    return step.units == MAX_STEP_UNITS ? 2 : 1;
}

/* Stores a suffix such as " (96 bytes)" or " (20 KiB)". */
static void sizes_format_suffix(uint8_t *p, const size_ladder *ladder, size_step step) {
    static const char unit_names[][8] = {" bytes)", " KiB)", " MiB)", " GiB)"};
    uint64_t amount = 8 * (uint64_t)step.units;
    size_t unit_index = 0;
    for (; amount % 1024 == 0; amount /= 1024)
        unit_index++;
    p = bytes_store_string(p, ladder->name.size ? " (" : "(");
    bytes_store_string(bytes_store_digits(p, amount, 10), unit_names[unit_index]);
}

static NOINLINE hprof_id sizes_add_step_class(size_table *t, size_ladder *ladder, size_step step) {
    const bool is_shared = ladder == &t->shared_ladder;
    const size_t array_size = LADDER_LENGTH * sizeof(hprof_id);
    if (classes_is_frozen(t->classes))
        return 0;
    if (!ladder->step_class_ids) {
        const quota_share share = quota_find_share(&t->quota, &ladder->account, array_size);
        if (!is_shared && share == NO_SHARE)
            return 0;
        if (!is_shared)
            quota_charge(&t->quota, share, &ladder->account, array_size);
        ladder->step_class_ids = (hprof_id *)alloc_create_permanent(t->classes->alloc, array_size);
    }
    if (!t->link_fields)
        t->link_fields = sizes_create_reference_fields(t, "(more)\0(and more)", 2);
    uint8_t suffix[32];
    sizes_format_suffix(suffix, ladder, step);
    const class_def *c = sizes_add_class(t, ladder, (const char *)suffix, t->link_fields,
                                         sizes_get_link_count(step), 8 * step.units, is_shared);
    if (!c || !ladder->step_class_ids)
        return 0;
    ladder->step_class_ids[step.index] = c->id;
    return c->id;
}

/* Returns the class of the next link for `units`, and sets `step`; or returns 0 after a failure. */
static inline hprof_id sizes_get_step_class(size_table *t, size_ladder *ladder, uint64_t units,
                                            size_step *step) {
    for (;; ladder = &t->shared_ladder) {
        const bool is_shared = ladder == &t->shared_ladder;
        *step = sizes_find_step(units, is_shared);
        HPROF_ASSERT(step->index < LADDER_LENGTH);
        hprof_id class_id = ladder->step_class_ids ? ladder->step_class_ids[step->index] : 0;
        if (UNLIKELY(!class_id))
            class_id = sizes_add_step_class(t, ladder, *step);
        if (LIKELY(class_id) || is_shared)
            return class_id;
    }
}

/* ---- Chains ---- */

/* Writes `count` links of the largest step as a binary tree, with consecutive ids. The last one
 * holds tail_id. Returns the root's id. */
static NOINLINE hprof_id sizes_write_tree(size_table *t, size_ladder *ladder, uint64_t count,
                                          hprof_id tail_id) {
    size_step step;
    const hprof_id class_id = sizes_get_step_class(t, ladder, MAX_STEP_UNITS, &step);
    const hprof_id root_id = id_allocator_generate(t->segments->ids, count);
    for (uint64_t i = 0; i < count; i++) {
        hprof_id children[] = {i + 1 == count ? tail_id : 0, 0};
        for (size_t k = 0; k < 2 && 2 * i + 1 + k < count; k++)
            children[k] = root_id + 8 * (2 * i + 1 + k);
        sizes_write_instance(t, root_id + 8 * i, class_id, children, 2);
    }
    return root_id;
}

static inline uint64_t sizes_round_to_units(uint64_t size) { return (size + 3) / 8; }

/* Writes objects that retain `size`, to the nearest 8 bytes, with the largest first. Returns the id
 * of the first, or 0 if none is needed. */
static NOINLINE FLATTEN hprof_id sizes_write_chain(size_table *t, size_ladder *ladder,
                                                   uint64_t size) {
    id_allocator *ids = t->segments->ids;
    const uint64_t total_units = sizes_round_to_units(size);
    uint64_t units = total_units % MAX_STEP_UNITS;
    const hprof_id first_id = units ? id_allocator_generate(ids, 1) : 0;
    for (hprof_id id = first_id; id;) {
        size_step step;
        const hprof_id class_id = sizes_get_step_class(t, ladder, units, &step);
        units -= step.units;
        const hprof_id next_id = units && class_id ? id_allocator_generate(ids, 1) : 0;
        sizes_write_instance(t, id, class_id, &next_id, 1);
        id = next_id;
    }
    if (UNLIKELY(total_units >= MAX_STEP_UNITS))
        return sizes_write_tree(t, ladder, total_units / MAX_STEP_UNITS, first_id);
    return first_id;
}

/* Adds the classes that a chain of this size needs, which is under 2 GiB. */
static void sizes_prepare_chain(size_table *t, size_ladder *ladder, uint64_t size) {
    size_step step;
    for (uint64_t units = sizes_round_to_units(size); units; units -= step.units)
        sizes_get_step_class(t, ladder, units, &step);
}

/* Returns the ladder for blocks of an array class, which is named after the elements. */
static NOINLINE size_ladder *sizes_get_block_ladder(size_table *t, const class_def *array_class) {
    size_ladder *ladder = (size_ladder *)table_find_pointer(&t->block_ladders, array_class->id);
    if (ladder || classes_is_frozen(t->classes))
        return ladder ? ladder : &t->shared_ladder;
    ladder = (size_ladder *)alloc_create_permanent(t->classes->alloc, sizeof *ladder);
    if (!ladder ||
        !table_set_pointer(&t->block_ladders, t->classes->alloc, array_class->id, ladder))
        return &t->shared_ladder;
    ladder->name = names_get_span(array_class->name);
    names_split_array(&ladder->name);
    return ladder;
}

static hprof_id sizes_get_text_wrapper(size_table *t) {
    if (!t->text_wrapper_id) {
        field_def *fields = sizes_create_reference_fields(t, "(text)\0(size)", 2);
        const class_def *c = sizes_add_class(t, &t->text_ladder, " (sized)", fields, 2, 0, true);
        t->text_wrapper_id = c ? c->id : 0;
    }
    return t->text_wrapper_id;
}

/* Adds what blocks and texts of any size need once the tables are frozen. */
static void sizes_add_shared_classes(size_table *t) {
    size_step step;
    for (uint64_t units = 1; units <= MAX_STEP_UNITS; units *= 2)
        sizes_get_step_class(t, &t->shared_ladder, units, &step);
    sizes_get_text_wrapper(t);
}

/* ==== Module: shapes ========================================================================= */

/* A node is written in one of two forms. A direct node is one instance of a class that has its keys
 * and its size. A wrapped node is an instance of its name's wrapper class, which refers to the
 * fields, the elements and a chain for the size.
 *
 * MAT's leak report groups objects by class, not by name, and finds no leak among objects that are
 * spread over many classes. So only a few pairs of shape and size in each class group are direct at
 * one time: the first two, and those that prove to be common. */

enum {
    MAX_KEY_COUNT = 4096,

    /* A shape's layout is its number of elements, which are fields; or ARRAY_LAYOUT for more. */
    MAX_INLINE_ELEMENTS = 8,
    ARRAY_LAYOUT = MAX_INLINE_ELEMENTS + 1,

    MAX_DIRECT_VARIANTS = 4,
    UNCONDITIONAL_VARIANTS = 2,
    MIN_PROMOTION_COUNT = 16,
    VARIANT_SLOTS = MAX_DIRECT_VARIANTS + 2,

    /* A shape with this many keys, of which half are new names, is taken for a one-off such as a
     * module. Its first node is direct, so that paths through it are short. */
    MIN_ONE_OFF_KEYS = 8,
    MAX_ONE_OFF_SHAPES = 32
};

/* One size of a shape. The slots without a class find the frequent sizes, by Misra-Gries. */
typedef struct {
    uint32_t size, count;
    hprof_id class_id; /* 0 unless the variant is direct. */
} size_variant;

/* What the shapes of one class name share. */
typedef struct class_group {
    size_ladder ladder;
    hprof_id wrapper_id;
    const class_def *array_class;
    size_variant *direct_variants[MAX_DIRECT_VARIANTS];
    unsigned promotion_count, one_off_count;
    struct class_group *next;
} class_group;

typedef enum { NOT_ONE_OFF, ONE_OFF_UNUSED, ONE_OFF_USED } one_off_state;

typedef struct node_shape {
    class_group *group;
    const field_def *references; /* Among the keys. */
    size_t record_size; /* Of a direct node without an array; 0 if java.lang.Object has fields. */
    size_variant variants[VARIANT_SLOTS];

    field_def *fields; /* The keys, and then the inline elements or the reference to the array. */
    uint16_t key_count;
    uint8_t layout;
    bool is_class_prepaid; /* The quota for the shape included its first class. */
    one_off_state one_off;
    size_variant one_off_variant;
    hprof_id fields_class_id;
    struct node_shape *next;
} node_shape;

/* The item of a key_node: the shapes with those keys. */
typedef struct {
    node_shape *by_layout[ARRAY_LAYOUT + 1];
} shape_set;

typedef struct {
    key_trie trie;
    hash_table groups; /* Interned class names. An item is the class_group. */
    class_group *first_group;
    node_shape *first_shape;
    field_def *wrapper_fields, *element_fields;
    hprof_id element_class_ids[MAX_INLINE_ELEMENTS + 1];

    size_table *sizes;
    class_table *classes;
} shape_table;

/* What a node is written as. Without a shape it has lost its keys. */
typedef struct {
    node_shape *shape;
    class_group *group;
    bool is_renamed;
} shape_match;

static const char OTHER_CLASS_NAME[] = "(other)";

static void shapes_init(shape_table *t, size_table *sizes) {
    t->sizes = sizes;
    t->classes = sizes->classes;
}

static void shapes_free(shape_table *t) {
    table_free(&t->trie.children, t->classes->alloc);
    table_free(&t->groups, t->classes->alloc);
}

static inline node_shape *shapes_find(const key_node *last_key, size_t layout) {
    const shape_set *set = (const shape_set *)last_key->item;
    return set ? set->by_layout[layout] : NULL;
}

/* ---- The classes of a group ----
 *
 * They are added on first use. These return 0 or NULL if the quota or frozen tables
 * prevent that. */

static NOINLINE hprof_id shapes_add_wrapper(shape_table *t, class_group *group) {
    if (!t->wrapper_fields && !classes_is_frozen(t->classes))
        t->wrapper_fields =
            sizes_create_reference_fields(t->sizes, "(fields)\0(elements)\0(size)", 3);
    const class_def *c =
        sizes_add_class(t->sizes, &group->ladder, "", t->wrapper_fields, 3, 0, true);
    group->wrapper_id = c ? c->id : 0;
    return group->wrapper_id;
}

static inline hprof_id shapes_get_wrapper(shape_table *t, class_group *group) {
    return LIKELY(group->wrapper_id) ? group->wrapper_id : shapes_add_wrapper(t, group);
}

static inline const class_def *shapes_get_array_class(shape_table *t, class_group *group) {
    if (UNLIKELY(!group->array_class)) {
        const char *suffix = names_find_primitive(group->ladder.name) ? " (node)[]" : "[]";
        group->array_class = sizes_add_class(t->sizes, &group->ladder, suffix, NULL, 0, 0, true);
    }
    return group->array_class;
}

static const field_def *shapes_get_element_fields(shape_table *t) {
    if (!t->element_fields)
        t->element_fields = sizes_create_reference_fields(
            t->sizes, "[0]\0[1]\0[2]\0[3]\0[4]\0[5]\0[6]\0[7]", MAX_INLINE_ELEMENTS);
    return t->element_fields;
}

/* Returns the class that all groups share for `count` inline elements. */
static inline hprof_id shapes_get_element_class(shape_table *t, size_t count) {
    HPROF_ASSERT(count >= 1 && count <= MAX_INLINE_ELEMENTS);
    if (UNLIKELY(!t->element_class_ids[count]) && shapes_get_element_fields(t)) {
        const class_def *c = sizes_add_class(t->sizes, &t->sizes->shared_ladder, "(elements)",
                                             t->element_fields, count, 0, true);
        t->element_class_ids[count] = c ? c->id : 0;
    }
    return t->element_class_ids[count];
}

/* Adds a direct class, or the class for a wrapped node's fields. */
static NOINLINE hprof_id shapes_add_shape_class(shape_table *t, node_shape *shape, bool is_direct,
                                                uint32_t size) {
    const size_t element_field_count =
        shape->layout == ARRAY_LAYOUT ? (size_t)is_direct : shape->layout;
    const class_def *c = sizes_add_class(
        t->sizes, &shape->group->ladder, is_direct ? "" : " (fields)", shape->fields,
        shape->key_count + element_field_count, size, shape->is_class_prepaid);
    shape->is_class_prepaid &= !c;
    return c ? c->id : 0;
}

static inline hprof_id shapes_get_fields_class(shape_table *t, node_shape *shape) {
    if (UNLIKELY(!shape->fields_class_id))
        shape->fields_class_id = shapes_add_shape_class(t, shape, false, 0);
    return shape->fields_class_id;
}

/* ---- Choosing the direct variants ---- */

/* Counts a node that is not direct. Returns its variant, or NULL if no slot is free for it. */
static size_variant *shapes_count_candidate(node_shape *shape, uint32_t size) {
    size_variant *free_slot = NULL, *end = shape->variants + VARIANT_SLOTS;
    for (size_variant *variant = shape->variants; variant < end; variant++) {
        if (variant->class_id)
            continue;
        if (variant->count && variant->size == size) {
            variant->count++;
            return variant;
        }
        if (!variant->count && !free_slot)
            free_slot = variant;
    }
    if (free_slot) {
        free_slot->size = size;
        free_slot->count = 1;
        return free_slot;
    }
    for (size_variant *variant = shape->variants; variant < end; variant++)
        variant->count -= !variant->class_id;
    return NULL;
}

static size_t shapes_get_record_size(const node_shape *shape, size_t id_size) {
    return format_get_instance_header_size(id_size) + shape->layout * id_size +
           (shape->key_count ? shape->fields[0].distance_to_end : 0);
}

/* Makes the variant direct if it has earned that. It must have twice the nodes of any variant that
 * it replaces, so the replaced classes together hold few of the group's nodes. */
static hprof_id shapes_promote(shape_table *t, node_shape *shape, size_variant *variant) {
    class_group *group = shape->group;
    size_variant **slot = &group->direct_variants[0];
    for (size_t i = 1; *slot && i < MAX_DIRECT_VARIANTS; i++)
        if (!group->direct_variants[i] || group->direct_variants[i]->count < (*slot)->count)
            slot = &group->direct_variants[i];
    size_variant *replaced = *slot;
    if (replaced && variant->count < MIN_PROMOTION_COUNT + 2 * (uint64_t)replaced->count)
        return 0;
    variant->class_id = shapes_add_shape_class(t, shape, true, variant->size);
    if (!variant->class_id)
        return 0;
    if (replaced) {
        replaced->class_id = 0;
        sizes_prepare_chain(t->sizes, &group->ladder, replaced->size); /* For a second pass. */
    }
    *slot = variant;
    group->promotion_count++;
    if (!classes_get_inherited_size(t->classes))
        shape->record_size = shapes_get_record_size(shape, t->classes->format->id_size);
    return variant->class_id;
}

static inline hprof_id shapes_select_class_slow(shape_table *t, node_shape *shape, uint64_t size) {
    size_variant *variant = &shape->one_off_variant;
    if (size > INT32_MAX)
        return 0;
    if (shape->one_off == ONE_OFF_UNUSED) {
        shape->one_off = ONE_OFF_USED;
        if (!variant->class_id) {
            variant->size = (uint32_t)size;
            variant->class_id = shapes_add_shape_class(t, shape, true, variant->size);
        }
        if (variant->size == size)
            return variant->class_id;
    }
    variant = classes_is_frozen(t->classes) ? NULL : shapes_count_candidate(shape, (uint32_t)size);
    if (!variant || (variant->count < MIN_PROMOTION_COUNT &&
                     shape->group->promotion_count >= UNCONDITIONAL_VARIANTS))
        return 0;
    return shapes_promote(t, shape, variant);
}

static inline size_variant *shapes_find_direct(node_shape *shape, uint64_t size) {
    for (size_t i = 0; i < VARIANT_SLOTS; i++)
        if (LIKELY(shape->variants[i].size == size && shape->variants[i].class_id))
            return &shape->variants[i];
    return NULL;
}

/* Counts a node of a direct variant, and returns its class. */
static inline hprof_id shapes_use_direct(size_variant *variant) {
    variant->count += variant->count < UINT32_MAX;
    return variant->class_id;
}

/* Counts a node of this shape and size, and returns its direct class; or 0 if it is to
 * be wrapped. */
static inline hprof_id shapes_select_class(shape_table *t, node_shape *shape, uint64_t size) {
    size_variant *variant = shapes_find_direct(shape, size);
    return variant ? shapes_use_direct(variant) : shapes_select_class_slow(t, shape, size);
}

/* ---- Admitting groups and shapes ---- */

/* A group pays in advance for its wrapper and its array class. */
static size_t shapes_get_group_cost(size_t name_size) {
    return 130 + 2 * CLASS_COST + 3 * FIELD_RECORD_COST + 5 * NAME_COST + 10 * name_size;
}

/* Returns a share that has max_cost bytes left, or NO_SHARE. `hash` identifies the request. */
static quota_share shapes_request_quota(shape_table *t, const class_group *group, size_t max_cost,
                                        uint64_t hash) {
    memory_quota *quota = &t->sizes->quota;
    if (classes_is_frozen(t->classes))
        return NO_SHARE;
    const quota_share share =
        quota_find_share(quota, group ? &group->ladder.account : NULL, max_cost);
    return share != RECURRING_SHARE || quota_record_request(quota, t->classes->alloc, hash)
               ? share
               : NO_SHARE;
}

/* Returns the class name's group, which is added if the quota allows. "(other)" needs no quota. */
static class_group *shapes_find_or_add_group(shape_table *t, const char *class_name) {
    allocator *alloc = t->classes->alloc;
    const name_span name = names_format_node(&t->classes->scratch, alloc, class_name);
    if (!name.text)
        return NULL;
    interned_string *interned = interner_find(&t->groups, name.text, name.size);
    if (interned)
        return (class_group *)interned->item;
    const size_t cost = class_name == OTHER_CLASS_NAME ? 0 : shapes_get_group_cost(name.size);
    const quota_share share =
        cost ? shapes_request_quota(t, NULL, cost, bytes_hash(name.text, name.size))
             : GENERAL_SHARE;
    if (share == NO_SHARE)
        return NULL;
    interned = interner_find_or_insert(&t->groups, alloc, name.text, name.size);
    class_group *group =
        interned ? (class_group *)alloc_create_permanent(alloc, sizeof *group) : NULL;
    if (!group)
        return NULL;
    interner_set_item(interned, group);
    sizes_init_ladder(&group->ladder, names_get_span(interned));
    quota_charge(&t->sizes->quota, share, &group->ladder.account, cost);
    group->next = t->first_group;
    t->first_group = group;
    return group;
}

/* Returns the group for the class name, or else that of "(other)". */
static shape_match shapes_match_group(shape_table *t, const char *class_name) {
    shape_match match = {NULL, shapes_find_or_add_group(t, class_name), false};
    if (!match.group && error_is_ok(t->classes->error)) {
        match.group = shapes_find_or_add_group(t, OTHER_CLASS_NAME);
        match.is_renamed = true;
    }
    return match;
}

/* The keys of a signature, and the rest of what makes a shape. */
typedef struct {
    const char *class_name;
    const uint8_t *keys, *keys_end;
    size_t key_count, layout;
} shape_request;

static node_shape *shapes_find_requested(shape_table *t, const shape_request *request) {
    key_node *node = key_trie_find_key(&t->trie, &t->trie.root, CLASS_NAME_KEY, request->class_name,
                                       strlen(request->class_name));
    for (const uint8_t *cursor = request->keys; node && cursor < request->keys_end;) {
        const signature_key key = key_trie_read_key(&cursor);
        node = key_trie_find_key(&t->trie, node, key.type, key.name, key.length);
    }
    return node ? shapes_find(node, request->layout) : NULL;
}

/* Adds the keys to the trie and declares them as fields. Returns the last key's node. */
static key_node *shapes_add_keys(shape_table *t, const shape_request *request, field_def *field) {
    allocator *alloc = t->classes->alloc;
    key_node *node = key_trie_find_or_insert(&t->trie, alloc, NULL, CLASS_NAME_KEY,
                                             request->class_name, strlen(request->class_name), 0);
    for (const uint8_t *cursor = request->keys; node && cursor < request->keys_end; field++) {
        const signature_key key = key_trie_read_key(&cursor);
        if (!classes_init_field(t->classes, field, key.name, key.type))
            return NULL;
        node = key_trie_find_or_insert(&t->trie, alloc, node, key.type, key.name, key.length,
                                       field->width);
    }
    return node;
}

static node_shape *shapes_create(shape_table *t, const shape_request *request, class_group *group) {
    allocator *alloc = t->classes->alloc;
    const size_t key_count = request->key_count, old_name_count = t->classes->names.count;
    const size_t element_field_count = request->layout == ARRAY_LAYOUT ? 1 : request->layout;
    field_def *fields = classes_create_fields(t->classes, key_count + element_field_count);
    node_shape *shape = (node_shape *)alloc_create_permanent(alloc, sizeof *shape);
    key_node *last_key = fields && shape ? shapes_add_keys(t, request, fields) : NULL;
    const size_t new_name_count = t->classes->names.count - old_name_count;
    if (last_key && !last_key->item)
        key_trie_set_item(last_key, alloc_create_permanent(alloc, sizeof(shape_set)));
    if (!last_key || !last_key->item)
        return NULL;
    for (size_t i = 0; i < element_field_count; i++) {
        const char index_name[] = {'[', (char)('0' + i), ']', 0};
        const char *name = request->layout == ARRAY_LAYOUT ? "(elements)" : index_name;
        if (!classes_init_field(t->classes, &fields[key_count + i], name, HPROF_REF))
            return NULL;
    }
    shape->group = group;
    shape->fields = fields;
    shape->references = classes_link_fields(fields, key_count, NULL);
    shape->key_count = (uint16_t)key_count;
    shape->layout = (uint8_t)request->layout;
    shape->is_class_prepaid = true;
    if (key_count >= MIN_ONE_OFF_KEYS && 2 * new_name_count >= key_count &&
        group->promotion_count >= UNCONDITIONAL_VARIANTS &&
        group->one_off_count < MAX_ONE_OFF_SHAPES) {
        shape->one_off = ONE_OFF_UNUSED;
        group->one_off_count++;
    }
    shape->next = t->first_shape;
    t->first_shape = shape;
    ((shape_set *)last_key->item)->by_layout[request->layout] = shape;
    return shape;
}

/* The cost is known only afterwards, so the request assumes the worst: that every key is a new
 * name, and all invalid UTF-8. */
static node_shape *shapes_admit(shape_table *t, const shape_request *request, class_group *group) {
    const size_t shape_cost = 260, max_key_cost = 310;
    const size_t keys_size = (size_t)(request->keys_end - request->keys);
    const size_t field_count = request->key_count + request->layout;
    const size_t prepaid_cost =
        shape_cost + CLASS_COST + FIELD_RECORD_COST * field_count + (group->ladder.name.size + 8);
    const uint64_t hash = bytes_mix(bytes_hash(request->keys, keys_size) + request->layout) +
                          bytes_hash(group->ladder.name.text, group->ladder.name.size);
    const quota_share share = shapes_request_quota(
        t, group, prepaid_cost + max_key_cost * (field_count + 1) + 9 * keys_size, hash);
    if (share == NO_SHARE)
        return NULL;
    const size_t old_bytes = t->classes->estimated_bytes + t->trie.estimated_bytes;
    node_shape *shape = shapes_create(t, request, group);
    quota_charge(&t->sizes->quota, share, &group->ladder.account,
                 prepaid_cost + t->classes->estimated_bytes + t->trie.estimated_bytes - old_bytes);
    return shape;
}

/* Finds or admits the shape of a signature. The group is NULL only after a failure. */
static shape_match shapes_match_signature(shape_table *t, const buffer *signature, size_t key_count,
                                          size_t layout) {
    const uint8_t *keys = signature->start;
    const char *class_name = key_trie_read_key(&keys).name;
    shape_match match = shapes_match_group(t, class_name);
    const shape_request request = {match.is_renamed ? OTHER_CLASS_NAME : class_name, keys,
                                   signature->next, key_count, layout};
    if (match.group)
        match.shape = shapes_find_requested(t, &request);
    if (match.group && !match.shape)
        match.shape = shapes_admit(t, &request, match.group);
    return match;
}

/* Adds the classes that nodes may need if the second pass differs from the first. */
static void shapes_prepare_second_pass(shape_table *t) {
    shapes_find_or_add_group(t, OTHER_CLASS_NAME);
    for (size_t count = 1; count <= MAX_INLINE_ELEMENTS; count++)
        shapes_get_element_class(t, count);
    for (class_group *group = t->first_group; group; group = group->next) {
        shapes_get_wrapper(t, group);
        shapes_get_array_class(t, group);
    }
    for (node_shape *shape = t->first_shape; shape; shape = shape->next) {
        if (shape->key_count)
            shapes_get_fields_class(t, shape);
        if (shape->one_off == ONE_OFF_USED)
            shape->one_off = ONE_OFF_UNUSED;
    }
}

/* ==== Module: scope ========================================================================== */

/* A node is not in the segment buffer until it ends, so one other scope can be open inside it. The
 * others suspend the segments' fast path. */

typedef enum {
    SCOPE_NONE,
    SCOPE_NODE,
    SCOPE_INSTANCE,
    SCOPE_ARRAY,
    SCOPE_RECORD,
    SCOPE_SUBRECORD
} scope_kind;

/* Ends a scope for the public function `call`. The call that begins a scope supplies it, so that a
 * program links only the code for the kinds of scope that it begins. */
typedef void scope_end_fn(hprof_writer *w, const char *call);

typedef struct {
    scope_kind kind;  /* The innermost. */
    bool is_in_node;  /* A node is open outside that. */
    bool needs_flush; /* hprof_flush was called inside it. */
    scope_end_fn *end_node, *end_other;
} scope_state;

static const char *scope_get_name(scope_kind kind) {
    static const char names[][14] = {"nothing",  "a node",   "an instance",
                                     "an array", "a record", "a sub-record"};
    return names[kind];
}

static inline void scope_begin(scope_state *scope, segment_state *segments, scope_kind kind,
                               scope_end_fn *end) {
    HPROF_ASSERT(scope->kind <= SCOPE_NODE && kind > SCOPE_NODE);
    scope->is_in_node = scope->kind == SCOPE_NODE;
    scope->kind = kind;
    scope->end_other = end;
    segments_suspend(segments);
}

static inline void scope_end(scope_state *scope, segment_state *segments) {
    scope->kind = scope->is_in_node ? SCOPE_NODE : SCOPE_NONE;
    segments_resume(segments);
}

static inline void scope_begin_node(scope_state *scope, scope_end_fn *end) {
    scope->end_node = end;
    HPROF_ASSERT(scope->kind == SCOPE_NONE);
    scope->kind = SCOPE_NODE;
}

static inline void scope_end_node(scope_state *scope) { scope->kind = SCOPE_NONE; }

static void scope_set_needs_flush(scope_state *scope, bool needs_flush) {
    scope->needs_flush = needs_flush;
}

static void scope_reset(scope_state *scope) { memset(scope, 0, sizeof *scope); }

/* The remaining modules each have two sections. Their state is here, because the writer embeds it,
 * so that a fast path reaches it without loading a pointer. */

/* ==== Module: instances ====================================================================== */

typedef struct {
    const field_def *next_field; /* Of the open instance; NULL if there is none, or it is full. */
    const class_def *open_class;
    hprof_id open_id;
    class_def *cached_class; /* The last one used. */
} instance_state;

/* ==== Module: bindings ======================================================================= */

/* Each writer has its own cache, so workers need no lock. */
typedef struct {
    key_trie trie; /* An item is a binding. */
    size_t binding_bytes;
    bool is_last_in_order; /* The last binding was, so the next call tries the fast path. */
} binding_cache;

/* ==== Module: arrays ========================================================================= */

/* An array that is being written incrementally, or in parts. */
typedef struct {
    hprof_id id;
    const class_def *array_class; /* NULL for a primitive array. */
    hprof_type type;
    size_t count, part_length;
    size_t reserved_count; /* The elements to come that the buffer has been reserved for. */
    size_t part_remaining; /* Those that follow them in the current part. */
    size_t later_count;    /* Those in later parts. */
    hprof_id next_part_id;
    object_origin origin;
    bool is_one_call;
} array_state;

/* ==== Module: strings ======================================================================== */

/* A text's residual is its size less that of its array. The String has to make up for that, and all
 * Strings have one size. So the built-in class gets the mean residual as its size, in the end. */
typedef struct {
    class_def *string_class; /* NULL until the first text. */

    /* In an instance's values. A field that the class lacks is at their end, where a store is
     * harmless. */
    size_t value_offset, coder_offset, count_offset;
    bool has_coder;

    int64_t string_size;                /* An estimate, while is_adapting. */
    int64_t min_residual, max_residual; /* A text outside these is truncated, or wrapped. */
    bool is_adapting;
    int64_t max_string_size; /* What keeps all texts so far within the tolerance. */
    int64_t residual_sum;
    uint64_t sized_count;
} string_state;

/* ==== Module: nodes ========================================================================== */

/* References, in parts of part_length that are written as they fill up. */
typedef struct {
    buffer ids;
    buffer part_ids;
    size_t part_length;
} element_list;

typedef struct {
    key_node *last_key;     /* The keys so far; or &untracked_key, if they are in `signature`. */
    buffer values;          /* The named values, as they go into the dump. */
    uint8_t *element_limit; /* An element that ends at or before this can be appended at once. */
    element_list elements;
    hprof_id id;
    uint64_t size;

    /* The node needs the slow path: it has parts or dropped keys, or the origin has changed. */
    bool is_irregular;
    bool has_origin, has_dropped_keys;
    object_origin origin;  /* That of hprof_begin_node, if has_origin. */
    uint64_t parts_size;   /* Of the parts so far, as readers show it. */
    uint64_t dropped_size; /* Of the numbers past MAX_KEY_COUNT. */

    element_list unnamed; /* The references of dropped keys. */
    buffer signature;
    size_t key_count; /* In the signature. */
    key_node untracked_key;
    uint64_t degraded_count;
} node_state;

/* ==== Module: records ======================================================================== */

typedef struct {
    uint8_t *write_limit; /* As the segments' is; NULL unless a record or sub-record is open. */
    buffer data;          /* The open record, with its header or tag. */
    size_t header_size;
    object_origin origin; /* That of hprof_begin_subrecord. */
} record_state;

/* ==== Module: passes ========================================================================= */

/* The steps of completing a dump that only a dump with objects needs. */
typedef enum { PREPARE_TABLES, MERGE_PENDING_SEGMENTS, END_SECOND_PASS, VERIFY_IDS } object_step;

typedef enum { BEFORE_LOOP, FIRST_PASS, SECOND_PASS, AFTER_LOOP } pass_number;

typedef struct {
    pass_number number;
    bool is_heap_begun; /* hprof_begin_heap has been called, in this pass. */
    bool are_tables_complete;
    bool is_replaying; /* The second pass has begun. */
    uint64_t expected_size;

    /* NULL until the first call for a class or an object, so that raw records do not link them. */
    void (*run_object_step)(hprof_writer *w, object_step step);

    /* What the second pass starts from, as the first did. */
    object_origin origin;
    int64_t outstanding_id_count;
} pass_state;

/* ==== Module: writer ========================================================================= */

/* What belongs to one thread. The members that the fast paths use come first. */
struct hprof_writer {
    segment_state segments;
    scope_state scope;
    instance_state instance;
    id_set *seen; /* NULL without `check` and `follow`. */
    id_allocator ids;
    error_state error;
    record_state record;
    node_state node;
    dump_format format;

    array_state array;
    string_state strings;
    class_table classes;
    stack_table stacks;
    size_table sizes;
    shape_table shapes;
    binding_cache bindings;
    pass_state passes;
    output_state output;
    allocator alloc;
    dump_lock lock;
    struct dump *dump;

    /* Set by the first hprof_thread, so that a program without threads does not link the code. */
    void (*write_threads)(hprof_writer *w);
};

/* What the writers of a dump share. With workers it changes only under the lock, or on the parent's
 * thread. */
typedef struct dump {
    hprof_writer parent;
    hprof_options options;
    hprof_result result;
    memory_source memory;
    output_sink sink;

    size_t worker_count;
    bool is_parent_closed;
    id_range unallocated_ids;
    array_extent last_array;
    size_t worker_arena_size; /* What was free in the arena at the first worker. */
} dump_state;

static inline bool writer_is_ok(const hprof_writer *w) { return error_is_ok(&w->error); }
static bool writer_is_worker(const hprof_writer *w) { return w != &w->dump->parent; }

/* ==== Module: objects ======================================================================== */

/* The id set goes first, because it can tell a repeated id from a collision. */
static NOINLINE FLATTEN hprof_id objects_validate_tracked_id(hprof_writer *w, hprof_id id) {
    if (id && id != HPROF_NEW && id <= w->format.max_id)
        id_set_mark_written(w->seen, id);
    const hprof_id valid_id = writer_is_ok(w) ? id_allocator_validate(&w->ids, id) : 0;
    if (valid_id && id == HPROF_NEW)
        id_set_add_generated(w->seen, valid_id, ID_WRITTEN);
    return writer_is_ok(w) ? valid_id : 0;
}

/* Validates the id of the caller's object, or replaces HPROF_NEW. It makes no call and cannot fail;
 * it returns false for the ids that need objects_validate_id. */
static inline bool objects_validate_id_fast(hprof_writer *w, hprof_id *id) {
    if (LIKELY(!w->seen))
        return id_allocator_validate_fast(&w->ids, id);
    id_set_count_object(w->seen);
    return id_set_mark_written_fast(w->seen, *id);
}

/* Returns the id that the caller's object is written under. */
static inline hprof_id objects_validate_id(hprof_writer *w, hprof_id id) {
    if (LIKELY(objects_validate_id_fast(w, &id)))
        return id;
    return w->seen ? objects_validate_tracked_id(w, id) : id_allocator_validate_slow(&w->ids, id);
}

static inline bool objects_is_valid_size(uint64_t size) { return size <= MAX_OBJECT_SIZE; }

/* Checks `count` units of unit_size bytes against the limit for one object. */
static inline bool objects_validate_size(hprof_writer *w, hprof_id id, const char *parameter,
                                         uint64_t count, size_t unit_size) {
    if (LIKELY(count <= MAX_OBJECT_SIZE / 8) || count <= MAX_OBJECT_SIZE / unit_size)
        return true;
    id = id == HPROF_NEW ? 0 : id;
    REJECT(&w->error, id, "%s is %llu for object 0x%llx, which is over the limit of 1 TiB",
           parameter, ULL(count), ULL(id));
    return false;
}

/* Tells the id set about the references among big-endian values that end at values_end. */
static inline void objects_mark_fields(id_set *seen, size_t id_size, const field_def *reference,
                                       const uint8_t *values_end, const char *owner) {
    for (; reference; reference = reference->next_reference) {
        const hprof_id id = bytes_load_id(values_end - reference->distance_to_end, id_size);
        id_set_mark_reference(seen, id, owner, interner_get_text(reference->name));
    }
}

/* As objects_mark_fields, for elements of `size` bytes in the host's byte order; or NULL. */
static NOINLINE FLATTEN void objects_mark_elements(id_set *seen, const void *elements, size_t count,
                                                   size_t size, const char *owner) {
    const uint8_t *p = (const uint8_t *)elements;
    hprof_id previous_id = 0;
    for (; p && count && error_is_ok(seen->ids->error); count--, p += size) {
        const hprof_id id = size == 8 ? bytes_load(p, 8) : bytes_load(p, 4);
        if (id != previous_id) /* Arrays are often filled with one value. */
            id_set_mark_reference(seen, id, owner, NULL);
        previous_id = id;
    }
}

/* Rejects a run of 8-byte ids in which one does not fit in 4. Another thread may have changed them
 * since, so `offending_id` is what to report if the search finds none. */
static NOINLINE void objects_reject_wide_element(hprof_writer *w, hprof_id owner_id,
                                                 const void *elements, size_t count,
                                                 hprof_id offending_id) {
    size_t index = 0;
    while (index < count && bytes_load((const uint8_t *)elements + 8 * index, 8) <= UINT32_MAX)
        index++;
    if (index < count)
        offending_id = bytes_load((const uint8_t *)elements + 8 * index, 8);
    REJECT(&w->error, owner_id ? owner_id : offending_id,
           "element %zu is 0x%llx in object 0x%llx, and does not fit in 4 bytes; %s", index,
           ULL(offending_id), ULL(owner_id), id_allocator_get_width_advice(offending_id));
}

/* ==== Module: instances ====================================================================== */

/* Finishes the instance that ends the segment buffer, and returns its id. */
static inline hprof_id instances_finish(hprof_writer *w, hprof_id id, const class_def *c) {
    if (w->seen)
        objects_mark_fields(w->seen, w->format.id_size, c->references, w->segments.data.next,
                            classes_get_name(c));
    return writer_is_ok(w) ? id : 0;
}

/* As classes_find_by_id, with an inline cache. */
static inline class_def *instances_find_class(hprof_writer *w, hprof_id class_id) {
    instance_state *state = &w->instance;
    if (UNLIKELY(!state->cached_class || state->cached_class->id != class_id))
        state->cached_class = classes_find_by_id(&w->classes, class_id);
    return state->cached_class;
}

/* Validates an instance and reserves its record. It makes no call, and returns NULL if anything
 * needs instances_reserve_slow. */
static inline const class_def *instances_reserve_fast(hprof_writer *w, hprof_id *id,
                                                      hprof_id class_id, bool is_from_struct) {
    const class_def *c = instances_find_class(w, class_id);
    if (LIKELY(c && (is_from_struct ? c->has_fast_structs : c->has_fast_instances) &&
               segments_fits(&w->segments, c->record_size) && objects_validate_id_fast(w, id)))
        return c;
    return NULL;
}

/* Returns the instance's id. `c` may be NULL after a failure. */
static inline hprof_id instances_reserve_slow(hprof_writer *w, hprof_id id, class_def *c) {
    if (!classes_prepare(&w->classes, c))
        return 0;
    if (c->kind != CLASS_ORDINARY) {
        REJECT(&w->error, c->id,
               "%s is an array class; write its objects with hprof_ref_array or hprof_array",
               classes_get_name(c));
        return 0;
    }
    id = objects_validate_id(w, id);
    if (id && c->is_thread)
        stacks_add_thread_object(&w->stacks, id);
    return id && segments_reserve(&w->segments, c->record_size) ? id : 0;
}

/* Stores the header of a reserved instance, and returns where its values go. */
static inline uint8_t *instances_store_header(const segment_state *segments, size_t id_size,
                                              hprof_id id, const class_def *c) {
    HPROF_ASSERT(c->record_size <= (size_t)(segments->data.end - segments->data.next));
    return format_store_instance_header(segments->data.next, id_size, id, segments->origin.trace,
                                        c->id, c->values_size);
}

/* Checks a value against its field. */
static NOINLINE bool instances_validate_value(class_table *classes, hprof_id id, const class_def *c,
                                              const field_def *field, hprof_value value) {
    const char *name = interner_get_text(field->name);
    if (format_get_dump_type(value.type) != field->type) {
        REJECT(classes->error, id, "%s.%s has type %s, but the value has type %s (object 0x%llx)",
               classes_get_name(c), name, format_get_type_name((hprof_type)field->type),
               format_get_type_name(value.type), ULL(id));
        return false;
    }
    return field->type != HPROF_REF || classes_validate_reference(classes, c, name, id, value.bits);
}

/* ---- From a struct ---- */

/* Copies without vector code. It also finds the reference that a plan reported as too wide. */
static NOINLINE hprof_id instances_copy_fields(hprof_writer *w, hprof_id id, const class_def *c,
                                               const uint8_t *object) {
    const hprof_id max_id = w->format.max_id;
    uint8_t *p = instances_store_header(&w->segments, w->format.id_size, id, c);
    for (const field_def *field = c->fields; field; field = field->next) {
        const uint64_t bits =
            field->is_blank ? 0 : bytes_load(object + field->struct_offset, field->size);
        if (UNLIKELY(bits > max_id) && field->type == HPROF_REF) {
            error_set_call(&w->error, "hprof_instance"); /* Its fast path has not done so. */
            return instances_validate_value(&w->classes, id, c, field, hprof_ref(bits));
        }
        p = bytes_store(p, bits, field->width);
    }
    segments_advance(&w->segments, c->record_size);
    return id;
}

SIMD_TARGET static ALWAYS_INLINE bool instances_run_plan(const segment_state *segments,
                                                         size_t id_size, hprof_id id,
                                                         const class_def *c,
                                                         const uint8_t *object) {
    uint8_t *values = instances_store_header(segments, id_size, id, c);
    return simd_run_plan(values, object, c->plan, c->plan_end, id_size == 4);
}

/* With id_size a constant, 8-byte ids skip the test for references that are too wide. */
SIMD_TARGET static hprof_id instances_copy_by_plan(hprof_writer *w, hprof_id id, const class_def *c,
                                                   const uint8_t *object) {
    segment_state *segments = &w->segments;
    if (!(segments->id_size == 8 ? instances_run_plan(segments, 8, id, c, object)
                                 : instances_run_plan(segments, 4, id, c, object)))
        return instances_copy_fields(w, id, c, object);
    segments_advance(segments, c->record_size);
    return id;
}

/* Appends an instance that has been reserved. */
static inline hprof_id instances_copy_struct(hprof_writer *w, hprof_id id, const class_def *c,
                                             const void *object) {
    const uint8_t *bytes = (const uint8_t *)object;
    return LIKELY(c->plan) ? instances_copy_by_plan(w, id, c, bytes)
                           : instances_copy_fields(w, id, c, bytes);
}

static hprof_id instances_write_struct(hprof_writer *w, hprof_id id, hprof_id class_id,
                                       const void *object) {
    class_def *c = classes_require(&w->classes, class_id);
    id = instances_reserve_slow(w, id, c);
    if (!id || !c)
        return 0;
    if (c->unsized_field)
        REJECT(&w->error, c->id,
               "%s.%s has size 0, so it is no member of a struct; declare it with HPROF_FIELD, or "
               "use hprof_begin_instance",
               classes_get_name(c), interner_get_text(c->unsized_field->name));
    else if (!object && c->fields)
        REJECT(&w->error, id, "object is NULL for id 0x%llx of class %s", ULL(id),
               classes_get_name(c));
    else if (instances_copy_struct(w, id, c, object ? object : ""))
        return instances_finish(w, id, c);
    return 0;
}

/* ---- Incrementally ---- */

/* Begins an instance that has been reserved. */
static inline void instances_begin(hprof_writer *w, hprof_id id, const class_def *c) {
    const size_t id_size = w->segments.id_size;
    w->instance.open_id = id;
    w->instance.open_class = c;
    w->instance.next_field = c->fields;
    instances_store_header(&w->segments, id_size, id, c);
    segments_advance(&w->segments, format_get_instance_header_size(id_size));
}

static inline void instances_store_next_field(hprof_writer *w, uint64_t bits) {
    const field_def *field = w->instance.next_field;
    const size_t width = field->width;
    w->instance.next_field = field->next;
    bytes_store(segments_advance(&w->segments, width), bits, width);
}

/* Returns false, and changes nothing, if the value needs instances_add_slow. */
static inline bool instances_add_fast(hprof_writer *w, hprof_value value) {
    const field_def *field = w->instance.next_field;
    if (!field || (unsigned)value.type != field->type)
        return false;
    const bool is_over_limit = value.bits > w->format.max_bits[field->type];
    if (UNLIKELY(is_over_limit) && !field->is_blank)
        return false;
    instances_store_next_field(w, UNLIKELY(is_over_limit) ? 0 : value.bits);
    return true;
}

static void instances_add_slow(hprof_writer *w, hprof_value value) {
    const instance_state *state = &w->instance;
    const class_def *c = state->open_class;
    if (!state->next_field)
        REJECT(
            &w->error, state->open_id,
            "class %s has only %u fields, and object 0x%llx has a value for each; call hprof_end",
            classes_get_name(c), (unsigned)c->field_count, ULL(state->open_id));
    else if (instances_validate_value(&w->classes, state->open_id, c, state->next_field, value))
        instances_store_next_field(w, state->next_field->is_blank ? 0 : value.bits);
}

static void instances_end(hprof_writer *w) {
    const instance_state *state = &w->instance;
    if (state->next_field)
        REJECT(&w->error, state->open_id,
               "%s.%s has no value in object 0x%llx; call hprof_add once for each field",
               classes_get_name(state->open_class), interner_get_text(state->next_field->name),
               ULL(state->open_id));
    else
        instances_finish(w, state->open_id, state->open_class);
}

static void instances_stop(instance_state *state) { state->next_field = NULL; }

/* ==== Module: bindings ======================================================================= */

/* A binding says which field of a declared class each value of an hprof_object call goes to. It is
 * cached under the call's class name and keys. */

typedef struct {
    const field_def *field;
    uint64_t max_bits; /* As in dump_format, but for this field. */
    uint32_t offset;   /* In the record's values. */
    uint32_t width;
    size_t value_index; /* In the call. */
} value_target;

/* A value_target for each value follows the struct, in the order of the fields. */
typedef struct {
    class_def *bound_class;
    /* The call has a value for each field, in their order, and blank_arrays spares no number. */
    bool is_in_order;
} binding;

/* Fills a table from the id of each value's name to the value's index plus 1. */
static bool bindings_index_values(class_table *classes, hash_table *indices, hprof_id id,
                                  const class_def *c, const hprof_named_value *values,
                                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!values[i].name) {
            REJECT(classes->error, id, "values[%zu].name is NULL for class %s", i,
                   classes_get_name(c));
            return false;
        }
        /* A name that the dump lacks gets a key that no field has. */
        const interned_string *name = classes_find_name(classes, values[i].name);
        uint64_t *index =
            table_find_or_insert(indices, classes->alloc, name ? name->id : ~(uint64_t)i);
        if (index && *index)
            REJECT(classes->error, id, "%s.%s is given twice, as values[%zu] and values[%zu]",
                   classes_get_name(c), values[i].name, (size_t)*index - 1, i);
        if (!index || !error_is_ok(classes->error))
            return false;
        *index = i + 1;
    }
    return true;
}

/* Appends a binding to `result`, in linear time. It rejects a value that has no field. */
static void bindings_build(class_table *classes, buffer *result, hprof_id id, class_def *c,
                           const hprof_named_value *values, size_t count) {
    binding header = {c, count == c->field_count};
    hash_table indices = {NULL, 0, 0, 0};
    size_t field_index = 0;
    buffer_extend(result, classes->alloc, round_up(sizeof header, 8));
    bindings_index_values(classes, &indices, id, c, values, count);
    for (const field_def *field = c->fields; field && error_is_ok(classes->error);
         field = field->next) {
        const size_t index = (size_t)table_find(&indices, field->name->id);
        if (!index || !instances_validate_value(classes, id, c, field, values[index - 1].value))
            continue;
        const uint64_t max_bits = field->type == HPROF_REF ? classes->format->max_id
                                  : field->is_blank        ? 0
                                                           : UINT64_MAX;
        const value_target target = {field, max_bits, c->values_size - field->distance_to_end,
                                     field->width, index - 1};
        buffer_append(result, classes->alloc, &target, sizeof target);
        header.is_in_order &= target.value_index == field_index++ &&
                              max_bits == classes->format->max_bits[field->type];
        table_set_pointer(&indices, classes->alloc, field->name->id, NULL);
    }
    for (size_t i = 0; i < indices.capacity; i++)
        if (indices.slots[i].value)
            REJECT(classes->error, id, "class %s has no field %s; declare it with all its fields",
                   classes_get_name(c), values[indices.slots[i].value - 1].name);
    table_free(&indices, classes->alloc);
    if (result->start)
        memcpy(result->start, &header, sizeof header);
}

/* `id` is valid, and the record is reserved. */
static inline hprof_id bindings_store(hprof_writer *w, hprof_id id, const binding *bound,
                                      const hprof_named_value *values, size_t count) {
    const class_def *c = bound->bound_class;
    const value_target *target =
        (const value_target *)(const void *)((const uint8_t *)bound + round_up(sizeof *bound, 8));
    uint8_t *p = instances_store_header(&w->segments, w->segments.id_size, id, c);
    if (UNLIKELY(count < c->field_count))
        memset(p, 0, c->values_size);
    for (const value_target *end = target + count; target < end; target++) {
        uint64_t bits = values[target->value_index].value.bits;
        if (UNLIKELY(bits > target->max_bits)) {
            if (target->field->type == HPROF_REF)
                return instances_validate_value(&w->classes, id, c, target->field, hprof_ref(bits));
            bits = 0;
        }
        HPROF_ASSERT(target->offset + target->width <= c->values_size);
        bytes_store(p + target->offset, bits, target->width);
    }
    segments_advance(&w->segments, c->record_size);
    return instances_finish(w, id, c);
}

/* Returns the length of a name, or MAX_KEY_LENGTH + 1 if it is too long for the trie. */
static size_t bindings_get_key_length(const char *name) {
    return name ? min_size(strlen(name), MAX_KEY_LENGTH + 1) : MAX_KEY_LENGTH + 1;
}

/* A class can be given its values in very many orders, so the cache is bounded. */
static void bindings_add_to_cache(hprof_writer *w, const char *class_name,
                                  const hprof_named_value *values, size_t count,
                                  const buffer *bound) {
    binding_cache *cache = &w->bindings;
    const size_t per_class = w->dump->options.arena ? 0 : 4096;
    size_t longest = bindings_get_key_length(class_name), cost = buffer_get_size(bound) + longest;
    for (size_t i = 0; i < count; i++) {
        const size_t length = bindings_get_key_length(values[i].name);
        longest = max_size(longest, length);
        cost += 48 + length;
    }
    if (longest > MAX_KEY_LENGTH || count > MAX_KEY_COUNT ||
        cache->binding_bytes + cache->trie.estimated_bytes + cost >
            w->segments.chunk_size / 4 + per_class * w->classes.by_id.count)
        return;
    key_node *node = key_trie_find_or_insert(&cache->trie, &w->alloc, NULL, CLASS_NAME_KEY,
                                             class_name, strlen(class_name), 0);
    for (size_t i = 0; node && i < count; i++)
        node = key_trie_find_or_insert(&cache->trie, &w->alloc, node, values[i].value.type,
                                       values[i].name, strlen(values[i].name),
                                       w->format.widths[values[i].value.type]);
    void *copy = node ? alloc_create_permanent(&w->alloc, buffer_get_size(bound)) : NULL;
    if (copy)
        key_trie_set_item(node, memcpy(copy, bound->start, buffer_get_size(bound)));
    cache->binding_bytes += buffer_get_size(bound);
}

static class_def *bindings_find_or_declare_class(class_table *classes, const char *class_name,
                                                 const hprof_named_value *values, size_t count) {
    class_def *c = classes_find_by_name(classes, class_name, count != 0);
    if (c || !error_is_ok(classes->error))
        return c;
    c = classes_add_by_name(classes, class_name, 0, count, NULL, 0);
    for (size_t i = 0; c && i < count; i++)
        if (!classes_declare_plain_field(classes, c, values[i].name, values[i].value.type))
            return NULL;
    return c;
}

static NOINLINE hprof_id bindings_write_uncached(hprof_writer *w, hprof_id id,
                                                 const char *class_name,
                                                 const hprof_named_value *values, size_t count) {
    class_def *c = bindings_find_or_declare_class(&w->classes, class_name, values, count);
    id = instances_reserve_slow(w, id, c);
    if (!id)
        return 0;
    buffer bound = {NULL, NULL, NULL};
    bindings_build(&w->classes, &bound, id, c, values, count);
    if (writer_is_ok(w))
        bindings_add_to_cache(w, class_name, values, count, &bound);
    if (writer_is_ok(w))
        bindings_store(w, id, (const binding *)(void *)bound.start, values, count);
    buffer_free(&bound, &w->alloc);
    return writer_is_ok(w) ? id : 0;
}

/* Looks up a key that the inline cache does not have. */
static NOINLINE key_node *bindings_find_key(key_trie *trie, key_node *parent,
                                            const hprof_named_value *value) {
    return value->name ? key_trie_find_key(trie, parent, value->value.type, value->name,
                                           strlen(value->name))
                       : NULL;
}

/* Stores the values as it compares their names, which is right if the binding turns out to be in
 * order. Returns the class, or NULL if the call needs bindings_write_slow. It cannot fail. */
static inline const class_def *bindings_store_fast(hprof_writer *w, hprof_id *id,
                                                   const char *class_name,
                                                   const hprof_named_value *values, size_t count) {
    segment_state *segments = &w->segments;
    const size_t header_size = format_get_instance_header_size(segments->id_size);
    const key_node *node = key_trie_match_class(&w->bindings.trie, class_name);
    if (!node || count > MAX_KEY_COUNT || !segments_fits(segments, header_size + 8 * count))
        return NULL;
    uint8_t *p = segments->data.next + header_size;
    for (const hprof_named_value *given = values; count; count--, given++) {
        node = key_trie_match_key(node, given->value.type, given->name);
        uint64_t bits = given->value.bits;
        if (UNLIKELY(!node || !format_prepare_bits(&w->format, node->type, &bits)))
            return NULL;
        HPROF_ASSERT(p + node->width <= segments->data.end);
        p = bytes_store(p, bits, node->width);
    }
    const binding *bound = (const binding *)node->item;
    if (!bound || !bound->is_in_order || !bound->bound_class->has_fast_instances ||
        !objects_validate_id_fast(w, id))
        return NULL;
    const class_def *c = bound->bound_class;
    instances_store_header(segments, segments->id_size, *id, c);
    segments_advance(segments, c->record_size);
    return c;
}

static NOINLINE FLATTEN hprof_id bindings_write_slow(hprof_writer *w, hprof_id id,
                                                     const char *class_name,
                                                     const hprof_named_value *values,
                                                     size_t count) {
    key_trie *trie = &w->bindings.trie;
    key_node *node = key_trie_match_class(trie, class_name);
    if (!node)
        node = key_trie_find_class(trie, class_name, strlen(class_name));
    for (size_t i = 0; node && i < count; i++) {
        key_node *child = key_trie_match_key(node, values[i].value.type, values[i].name);
        node = LIKELY(child) ? child : bindings_find_key(trie, node, &values[i]);
    }
    const binding *bound = node ? (const binding *)node->item : NULL;
    if (!bound)
        return bindings_write_uncached(w, id, class_name, values, count);
    w->bindings.is_last_in_order = bound->is_in_order;
    id = instances_reserve_slow(w, id, bound->bound_class);
    return id ? bindings_store(w, id, bound, values, count) : 0;
}

/* ==== Module: arrays ========================================================================= */

/* In all of these, array_class is NULL for a primitive array. */

/* ---- One record ---- */

static NOINLINE void arrays_write_separator(hprof_writer *w) {
    const class_def *object_array = classes_get_object_array(&w->classes);
    if (object_array) {
        segments_set_separator_class(&w->segments, object_array->id);
        segments_write_separator(&w->segments);
    }
}

static inline size_t arrays_get_width(const dump_format *format, bool has_references,
                                      hprof_type type) {
    return has_references ? format->id_size : format_get_memory_size(type);
}

/* Writes an array's header. Append its elements, and then call segments_end_values. */
static inline bool arrays_begin_record(hprof_writer *w, hprof_id id, const class_def *array_class,
                                       hprof_type type, size_t count, bool is_one_call) {
    segment_state *segments = &w->segments;
    const size_t id_size = segments->id_size;
    const size_t header_size = format_get_array_header_size(id_size, array_class != NULL);
    if (array_class && UNLIKELY(segments_needs_separator(segments, id)))
        arrays_write_separator(w);
    const size_t width = arrays_get_width(&w->format, array_class != NULL, type);
    if (!segments_reserve_or_stream(segments, header_size, count * width, is_one_call))
        return false;
    if (array_class)
        segments_track_array(segments, id, count);
    format_store_array_header(segments_advance(segments, header_size), id_size, id,
                              segments->origin.trace, array_class ? array_class->id : 0, type,
                              count);
    return true;
}

static inline void arrays_append_elements(hprof_writer *w, hprof_id id, bool has_references,
                                          hprof_type type, const void *elements, size_t count) {
    const uint64_t all_bits = segments_append_values(
        &w->segments, !has_references && w->format.is_blank ? NULL : elements, count,
        format_get_memory_size(type), arrays_get_width(&w->format, has_references, type));
    if (UNLIKELY(has_references && all_bits > UINT32_MAX))
        objects_reject_wide_element(w, id, elements, count, all_bits);
}

static inline bool arrays_fits_record(const dump_format *format, hprof_type type, size_t count) {
    return LIKELY(count <= CHUNK_SIZE) ||
           format_array_fits_record(format, format_is_reference(type),
                                    (uint64_t)count * format->widths[type]);
}

/* ---- An open array, which is split into parts if it is too big for one record ---- */

enum { PART_SIZE = 1 << 28 };

/* Returns how far apart the parts' ids are, so that they need no separators. */
static uint64_t arrays_get_part_stride(const array_state *array, size_t id_size) {
    const bool has_extent = array->array_class && id_size == 8;
    return has_extent ? EMPTY_EXTENT_SIZE + 8 * (uint64_t)array->part_length : 8;
}

/* An array of ordinary size is its own only part. */
static bool arrays_begin_part(hprof_writer *w) {
    array_state *array = &w->array;
    const hprof_id id = array->next_part_id;
    array->part_remaining = min_size(array->later_count, array->part_length);
    array->later_count -= array->part_remaining;
    array->next_part_id += arrays_get_part_stride(array, w->format.id_size);
    segments_end_values(&w->segments);
    const object_origin origin = segments_swap_origin(&w->segments, array->origin);
    arrays_begin_record(w, id, array->array_class, array->type, array->part_remaining,
                        array->is_one_call);
    segments_swap_origin(&w->segments, origin);
    return writer_is_ok(w);
}

/* Writes the reference array that has the whole array's id and holds its parts. */
static NOINLINE bool arrays_write_part_list(hprof_writer *w) {
    array_state *array = &w->array;
    array->part_length = PART_SIZE / w->format.widths[array->type];
    const size_t part_count = (array->count - 1) / array->part_length + 1;
    const uint64_t stride = arrays_get_part_stride(array, w->format.id_size);
    const class_def *list_class =
        array->array_class ? array->array_class : classes_get_object_array(&w->classes);
    if (!list_class || !arrays_begin_record(w, array->id, list_class, HPROF_REF, part_count, true))
        return false;
    array->next_part_id = id_allocator_generate(&w->ids, part_count * (stride / 8));
    for (size_t i = 0; i < part_count && writer_is_ok(w); i++) {
        const hprof_id part_id = array->next_part_id + i * stride;
        arrays_append_elements(w, array->id, true, HPROF_REF, &part_id, 1);
    }
    segments_end_values(&w->segments);
    return writer_is_ok(w);
}

/* `id` has been validated. */
static bool arrays_begin(hprof_writer *w, hprof_id id, const class_def *array_class,
                         hprof_type type, size_t count, bool is_one_call) {
    const array_state array = {id, array_class,        type,       count, count, 0, 0, count,
                               id, w->segments.origin, is_one_call};
    array_state *state = &w->array;
    *state = array;
    return (arrays_fits_record(&w->format, type, count) || arrays_write_part_list(w)) &&
           arrays_begin_part(w);
}

static size_t arrays_get_missing_count(const array_state *array) {
    return array->reserved_count + array->part_remaining + array->later_count;
}

/* Checks that `count` more elements fit, and makes sure that the current part takes at
 * least one. */
static bool arrays_prepare_part(hprof_writer *w, size_t count) {
    array_state *array = &w->array;
    const size_t missing_count = arrays_get_missing_count(array);
    if (count > missing_count)
        REJECT(
            &w->error, array->id,
            "array 0x%llx was begun with count %zu and has %zu elements, so %zu more are too many",
            ULL(array->id), array->count, array->count - missing_count, count);
    array->part_remaining += array->reserved_count;
    array->reserved_count = 0;
    return writer_is_ok(w) && (array->part_remaining || arrays_begin_part(w));
}

static void arrays_append_run(hprof_writer *w, const uint8_t *elements, size_t count) {
    array_state *array = &w->array;
    while (count && arrays_prepare_part(w, count)) {
        const size_t step = min_size(count, array->part_remaining);
        arrays_append_elements(w, array->id, array->array_class != NULL, array->type, elements,
                               step);
        elements = elements ? elements + step * format_get_memory_size(array->type) : NULL;
        array->part_remaining -= step;
        count -= step;
    }
}

static inline void arrays_mark_elements(hprof_writer *w, const class_def *array_class,
                                        hprof_type type, const void *elements, size_t count) {
    if (w->seen && array_class)
        objects_mark_elements(w->seen, elements, count, format_get_memory_size(type),
                              classes_get_name(array_class));
}

static void arrays_add_elements(hprof_writer *w, const void *elements, size_t count) {
    arrays_append_run(w, (const uint8_t *)elements, count);
    arrays_mark_elements(w, w->array.array_class, w->array.type, elements, count);
}

static NOINLINE bool arrays_reserve_elements(hprof_writer *w) {
    array_state *array = &w->array;
    if (arrays_prepare_part(w, 1)) {
        array->reserved_count = segments_reserve_values(&w->segments, array->part_remaining,
                                                        w->format.widths[array->type]);
        array->part_remaining -= array->reserved_count;
    }
    return writer_is_ok(w);
}

static inline void arrays_add(hprof_writer *w, hprof_value value) {
    array_state *array = &w->array;
    const class_def *array_class = array->array_class;
    if (array_class ? !format_is_reference(value.type) : value.type != array->type) {
        REJECT(&w->error, array->id, "array 0x%llx has type %s, but the value has type %s",
               ULL(array->id), format_get_type_name(format_get_dump_type(array->type)),
               format_get_type_name(value.type));
    } else if (array_class && value.bits > w->format.max_id) {
        REJECT(&w->error, array->id,
               "the value 0x%llx for array 0x%llx does not fit in 4 bytes; %s", ULL(value.bits),
               ULL(array->id), id_allocator_get_width_advice(value.bits));
    } else if (LIKELY(array->reserved_count) || arrays_reserve_elements(w)) {
        const size_t width = w->format.widths[array->type];
        const uint64_t bits = !array_class && w->format.is_blank ? 0 : value.bits;
        array->reserved_count--;
        bytes_store(segments_advance(&w->segments, width), bits, width);
        if (array_class && w->seen)
            id_set_mark_reference(w->seen, bits, classes_get_name(array_class), NULL);
    }
}

static void arrays_end(hprof_writer *w) {
    const array_state *array = &w->array;
    if (arrays_get_missing_count(array))
        REJECT(&w->error, array->id,
               "array 0x%llx was begun with count %zu, but has only %zu elements; add the rest",
               ULL(array->id), array->count, array->count - arrays_get_missing_count(array));
    segments_end_values(&w->segments);
}

/* ---- Whole arrays ---- */

static NOINLINE void arrays_write_in_parts(hprof_writer *w, hprof_id id,
                                           const class_def *array_class, hprof_type type,
                                           const void *elements, size_t count, const hprof_id *tail,
                                           size_t tail_count) {
    if (elements && count > SIZE_MAX / format_get_memory_size(type)) {
        REJECT(&w->error, id, "count is %zu for array 0x%llx, which is over the address space",
               count, ULL(id));
    } else if (arrays_begin(w, id, array_class, type, count + tail_count, true)) {
        arrays_append_run(w, (const uint8_t *)elements, count);
        arrays_append_run(w, (const uint8_t *)tail, tail_count);
    }
    segments_end_values(&w->segments);
}

/* Writes `count` elements and then tail_count more, which are zeros if `tail` is NULL. It marks no
 * references. `id` has been validated, or is 0 after a failure. */
static ALWAYS_INLINE hprof_id arrays_write(hprof_writer *w, hprof_id id,
                                           const class_def *array_class, hprof_type type,
                                           const void *elements, size_t count, const hprof_id *tail,
                                           size_t tail_count) {
    if (!id)
        return 0;
    if (!arrays_fits_record(&w->format, type, count + tail_count)) {
        arrays_write_in_parts(w, id, array_class, type, elements, count, tail, tail_count);
    } else if (arrays_begin_record(w, id, array_class, type, count + tail_count, true)) {
        arrays_append_elements(w, id, array_class != NULL, type, elements, count);
        if (tail_count)
            arrays_append_elements(w, id, array_class != NULL, type, tail, tail_count);
        segments_end_values(&w->segments);
    }
    return writer_is_ok(w) ? id : 0;
}

/* As arrays_write, and it marks the first `count` elements. */
static hprof_id arrays_write_references(hprof_writer *w, hprof_id id, const class_def *array_class,
                                        hprof_type type, const void *elements, size_t count,
                                        const hprof_id *tail, size_t tail_count) {
    if (!array_class || !arrays_write(w, id, array_class, type, elements, count, tail, tail_count))
        return 0;
    arrays_mark_elements(w, array_class, type, elements, count);
    return writer_is_ok(w) ? id : 0;
}

/* Checks a primitive array, and returns its id. */
static inline hprof_id arrays_validate_primitives(hprof_writer *w, hprof_id id, hprof_type type,
                                                  size_t count) {
    if (!format_is_primitive(type)) {
        REJECT(&w->error, 0, "type is %s (%d), which is no primitive type%s",
               format_get_type_name(type), (int)type,
               format_is_reference(type) ? "; use hprof_ref_array or hprof_begin_ref_array" : "");
        return 0;
    }
    return objects_validate_size(w, id, "count", count, format_get_memory_size(type))
               ? objects_validate_id(w, id)
               : 0;
}

static inline hprof_id arrays_write_primitives(hprof_writer *w, hprof_id id, hprof_type type,
                                               const void *elements, size_t count) {
    id = arrays_validate_primitives(w, id, type, count);
    return arrays_write(w, id, NULL, type, elements, count, NULL, 0);
}

/* Checks a reference array, and returns its class. It replaces `id` with the validated one. */
static inline const class_def *arrays_validate_references(hprof_writer *w, hprof_id *id,
                                                          hprof_id class_id, hprof_type type,
                                                          size_t count) {
    class_table *classes = &w->classes;
    if (!format_is_reference(type)) {
        REJECT(&w->error, 0, "type is %s (%d), which is no reference type%s",
               format_get_type_name(type), (int)type,
               format_is_primitive(type) ? "; use hprof_array or hprof_begin_array" : "");
        return NULL;
    }
    const class_def *c =
        class_id ? classes_require(classes, class_id) : classes_get_object_array(classes);
    if (!c)
        return NULL;
    if (c->kind != CLASS_REFERENCE_ARRAY)
        REJECT(&w->error, c->id,
               "class_id 0x%llx is %s, which is no class of reference arrays; use one named like "
               "Node[], or 0",
               ULL(class_id), classes_get_name(c));
    else if (UNLIKELY(c->is_dump_pending))
        classes_prepare(classes, classes_find_by_id(classes, c->id));
    if (!writer_is_ok(w) || !objects_validate_size(w, *id, "count", count, w->format.id_size))
        return NULL;
    *id = objects_validate_id(w, *id);
    return *id ? c : NULL;
}

/* A few null elements take less time and space than a chain would. */
static hprof_id arrays_write_block(hprof_writer *w, hprof_id id, hprof_id class_id, size_t size,
                                   const hprof_id *references, size_t count) {
    enum { MAX_NULL_BYTES = 256 };
    const size_t id_size = w->format.id_size;
    const class_def *c = objects_validate_size(w, id, "size", size, 1)
                             ? arrays_validate_references(w, &id, class_id, HPROF_REF, count)
                             : NULL;
    if (!c)
        return 0;
    const uint64_t used_size = (3 + (uint64_t)count) * id_size;
    if (size <= used_size + MAX_NULL_BYTES) {
        const size_t unused_size = size > used_size ? (size_t)(size - used_size) : 0;
        const size_t null_count = id_size == 8 ? (unused_size + 7) / 8 : (unused_size + 3) / 4;
        return arrays_write_references(w, id, c, HPROF_REF, references, count, NULL, null_count);
    }
    const uint64_t array_size = format_get_array_size(&w->format, ((uint64_t)count + 1) * id_size);
    const hprof_id chain_id =
        sizes_write_chain(&w->sizes, sizes_get_block_ladder(&w->sizes, c), size - array_size);
    return arrays_write_references(w, id, c, HPROF_REF, references, count, &chain_id, 1);
}

/* ==== Module: strings ======================================================================== */

enum {
    TEXT_TOLERANCE = 64,  /* How far from its size a text may show. */
    VISUALVM_DEFICIT = 8, /* VisualVM may show a primitive array this much smaller than MAT does. */
    MIN_CHARACTERS = 64,  /* A text is not truncated below this. */
    DECODE_STEP = 512     /* Bytes of a long text that are decoded at a time. */
};

/* How a text is held in its array. */
typedef struct {
    size_t width;          /* Of a unit: 1 for ASCII in a byte[], 2 for a char[]. */
    size_t unit_count;     /* Of the text itself, or of what is left after truncating it. */
    size_t ellipsis_count; /* The units that mark the truncation. */
    bool needs_decoding;
    bool is_decoded; /* The units are in the segment buffer already, where the elements go. */
} text_layout;

static inline uint64_t strings_get_elements_size(const text_layout *layout) {
    return ((uint64_t)layout->unit_count + layout->ellipsis_count) * layout->width;
}

/* ---- The String class and its size ---- */

/* While the size adapts, it stays between 0 and max_string_size. */
static void strings_set_size(string_state *s, int64_t size, bool is_declared) {
    const int64_t max_excess = TEXT_TOLERANCE - VISUALVM_DEFICIT;
    s->string_size = size;
    s->min_residual = size - (is_declared ? TEXT_TOLERANCE / 2 : TEXT_TOLERANCE);
    s->max_residual = is_declared ? max_excess : size + max_excess;
}

static NOINLINE bool strings_bind_class(string_state *s, class_table *classes) {
    class_def *c = classes_get_built_in(classes, STRING_CLASS);
    if (!classes_prepare(classes, c) || !classes_require_reference_field(classes, c, "value"))
        return false;
    if (!s->string_class) {
        s->string_class = c;
        s->value_offset = classes_find_field_offset(c, "value", HPROF_REF);
        s->coder_offset = classes_find_field_offset(c, "coder", HPROF_INT8);
        s->count_offset = classes_find_field_offset(c, "count", HPROF_INT32);
        s->has_coder = s->coder_offset < c->values_size;
        s->is_adapting = c->is_built_in && !classes_is_frozen(classes);
        s->max_string_size = TEXT_TOLERANCE - VISUALVM_DEFICIT;
        strings_set_size(s, s->is_adapting ? 0 : (int64_t)round_up(c->natural_size, 8),
                         s->is_adapting);
    }
    return true;
}

static NOINLINE void strings_update_size(string_state *s) {
    const uint64_t sum = s->residual_sum > 0 ? (uint64_t)s->residual_sum : 0;
    const uint64_t mean = (sum + s->sized_count / 2) / s->sized_count;
    strings_set_size(s, (int64_t)min_uint64(mean, (uint64_t)s->max_string_size), true);
}

/* Adds a text's residual in MAT to the mean, which lies halfway between MAT and VisualVM. */
static inline void strings_count_residual(string_state *s, const dump_format *format,
                                          int64_t residual, uint64_t elements_size) {
    if (residual < s->min_residual) /* The text is at its minimum, and no size would help. */
        residual = s->min_residual;
    if (residual + TEXT_TOLERANCE < s->max_string_size)
        s->max_string_size = residual + TEXT_TOLERANCE;
    const bool is_smaller_in_visualvm = format->id_size == 8 && (elements_size - 1) % 8 < 4;
    s->residual_sum += residual + (is_smaller_in_visualvm ? VISUALVM_DEFICIT / 2 : 0);
    s->sized_count++;
    if (UNLIKELY(!(s->sized_count & (s->sized_count - 1))))
        strings_update_size(s);
}

/* Call this before the class dumps are written. Without sized texts, String keeps its
 * natural size. */
static void strings_fix_size(string_state *s, class_table *classes) {
    if (s->is_adapting && s->sized_count) {
        strings_update_size(s);
        classes_set_declared_size(classes, s->string_class, (uint32_t)s->string_size);
    } else if (s->is_adapting) {
        strings_set_size(s, (int64_t)round_up(s->string_class->natural_size, 8), false);
    }
    s->is_adapting = false;
}

static void strings_init_worker(string_state *s, const string_state *parent) { *s = *parent; }

/* ---- Measuring and fitting ---- */

static NOINLINE size_t strings_count_units(text_reader text, bool has_simd) {
    uint8_t units[2 * (DECODE_STEP + 8)];
    size_t count = 0;
    if (text.encoding == HPROF_UTF16)
        return utf_get_remaining_size(&text) / 2;
    while (utf_get_remaining_size(&text))
        count += utf_decode(units, &text, DECODE_STEP, has_simd);
    return count;
}

/* An array's length precedes its elements. So a text that needs decoding is decoded in place, past
 * where its header will go, or if it is long is decoded twice. */
static ALWAYS_INLINE text_layout strings_measure(segment_state *segments, text_reader text,
                                                 size_t count, bool has_coder) {
    const bool is_ascii = utf_is_ascii(&text);
    text_layout layout = {has_coder && is_ascii ? (size_t)1 : 2, count, 0, false, false};
    layout.needs_decoding = layout.width == 2 && text.encoding != HPROF_LATIN1 && !is_ascii;
    if (!layout.needs_decoding)
        return layout;
    const size_t size = utf_get_remaining_size(&text);
    const size_t header_size = format_get_array_header_size(segments->id_size, false);
    if (size > segments->chunk_size / 16) {
        layout.unit_count = strings_count_units(text, segments->has_simd);
    } else if (segments_reserve(segments, header_size + 2 * (size + 8))) {
        layout.unit_count =
            utf_decode(segments->data.next + header_size, &text, size, segments->has_simd);
        layout.is_decoded = true;
    }
    return layout;
}

/* Truncates a text after a whole character, so that its array takes about array_size bytes. */
static NOINLINE text_layout strings_truncate(const dump_format *format, text_reader text,
                                             text_layout whole, int64_t array_size) {
    text_layout layout = whole;
    layout.unit_count = 0;
    layout.ellipsis_count = whole.width == 1 ? 3 : 1;
    const int64_t overhead = (int64_t)(3 * format->id_size + strings_get_elements_size(&layout));
    uint64_t capacity = array_size > overhead ? (uint64_t)(array_size - overhead) : 0;
    if (!format_array_fits_record(format, false, capacity + 8))
        capacity = PART_SIZE;
    const size_t max_count = (size_t)capacity / whole.width;
    layout.unit_count = whole.needs_decoding
                            ? utf_count_prefix_units(text, MIN_CHARACTERS, max_count)
                            : max_size(max_count, MIN_CHARACTERS);
    return strings_get_elements_size(&layout) < strings_get_elements_size(&whole) ? layout : whole;
}

static inline int64_t strings_get_residual(const dump_format *format, const text_layout *layout,
                                           size_t size) {
    return (int64_t)size -
           (int64_t)format_get_array_size(format, strings_get_elements_size(layout));
}

static inline bool strings_needs_truncation(const string_state *s, const text_layout *layout,
                                            int64_t residual) {
    return residual < s->min_residual && layout->unit_count > MIN_CHARACTERS;
}

/* Fits a text to its size, and returns the bytes that a chain has to add; or 0. */
static ALWAYS_INLINE uint64_t strings_fit(string_state *s, const dump_format *format,
                                          text_reader text, text_layout *layout, size_t size,
                                          bool is_too_big) {
    int64_t residual = strings_get_residual(format, layout, size);
    if (is_too_big || strings_needs_truncation(s, layout, residual)) {
        *layout = strings_truncate(format, text, *layout, (int64_t)size - s->string_size);
        residual = strings_get_residual(format, layout, size);
    }
    const uint64_t chain_size =
        residual > s->max_residual ? (uint64_t)(residual - s->string_size + 4) / 8 * 8 : 0;
    if (s->is_adapting)
        strings_count_residual(s, format, residual - (int64_t)chain_size,
                               strings_get_elements_size(layout));
    return chain_size;
}

/* ---- Writing ---- */

/* If another thread has changed the text since its units were counted, it is truncated or filled up
 * to that count. */
static NOINLINE void strings_append_decoded(segment_state *segments, text_reader text,
                                            size_t unit_count) {
    uint8_t units[2 * (DECODE_STEP + 8)];
    while (unit_count && utf_get_remaining_size(&text) && error_is_ok(segments->error)) {
        const size_t count =
            min_size(utf_decode(units, &text, DECODE_STEP, segments->has_simd), unit_count);
        segments_append_values(segments, units, 2 * count, 1, 1);
        unit_count -= count;
    }
    if (unit_count && error_is_ok(segments->error))
        segments_append_values(segments, NULL, unit_count, 2, 2);
}

/* The array's header has been written. */
static ALWAYS_INLINE void strings_append_elements(segment_state *segments, text_reader text,
                                                  const text_layout *layout, bool is_blank) {
    static const uint8_t char_ellipsis[] = {0x20, 0x26};
    if (is_blank) {
        segments_append_values(segments, NULL, (size_t)strings_get_elements_size(layout), 1, 1);
        return;
    }
    if (layout->is_decoded)
        segments_advance(segments, 2 * layout->unit_count);
    else if (layout->needs_decoding)
        strings_append_decoded(segments, text, layout->unit_count);
    else
        segments_append_values(segments, text.next, layout->unit_count,
                               utf_get_unit_size(text.encoding), layout->width);
    if (UNLIKELY(layout->ellipsis_count) && error_is_ok(segments->error))
        segments_append_values(segments, layout->width == 1 ? (const void *)"..." : char_ellipsis,
                               layout->ellipsis_count * layout->width, 1, 1);
}

/* Stores a reserved String. The coder 0 is HotSpot's for Latin-1; VisualVM takes -1 to mean a
 * char[], and the other readers go by the array's type. */
static ALWAYS_INLINE void strings_store_instance(hprof_writer *w, size_t id_size, hprof_id id,
                                                 hprof_id array_id, size_t length, size_t width) {
    const string_state *s = &w->strings;
    const size_t values_size = s->string_class->values_size, value_offset = s->value_offset;
    const size_t coder_offset = s->coder_offset, count_offset = s->count_offset;
    uint8_t *p = instances_store_header(&w->segments, id_size, id, s->string_class);
    segments_advance(&w->segments, format_get_instance_header_size(id_size) + values_size);
    bytes_store_zeros(p, values_size);
    bytes_store_id(p + value_offset, array_id, id_size);
    bytes_store_u1(p + coder_offset, width == 1 ? 0 : 0xFF);
    bytes_store_u4(p + count_offset, length);
}

/* Writes a text's array, and then its String. */
static ALWAYS_INLINE void strings_write_objects(hprof_writer *w, hprof_id id, text_reader text,
                                                const text_layout *layout, bool is_blank) {
    segment_state *segments = &w->segments;
    const size_t id_size = segments->id_size, length = layout->unit_count + layout->ellipsis_count;
    const hprof_type type = layout->width == 1 ? HPROF_INT8 : HPROF_CHAR16;
    const hprof_id array_id = id_allocator_generate(&w->ids, 1);
    if (layout->is_decoded)
        format_store_array_header(
            segments_advance(segments, format_get_array_header_size(id_size, false)), id_size,
            array_id, segments->origin.trace, 0, type, length);
    else if (!arrays_begin_record(w, array_id, NULL, type, length, true))
        return;
    strings_append_elements(segments, text, layout, is_blank);
    segments_end_values(segments);
    if (segments_reserve(segments, w->strings.string_class->record_size))
        strings_store_instance(w, id_size, id, array_id, length, layout->width);
}

static NOINLINE hprof_id strings_write_as_bytes(hprof_writer *w, hprof_id id, text_reader text) {
    return arrays_write_primitives(w, id, HPROF_INT8, text.next, utf_get_remaining_size(&text));
}

static NOINLINE void strings_write_wrapper(size_table *sizes, hprof_id id, hprof_id string_id,
                                           uint64_t chain_size) {
    const hprof_id references[] = {string_id,
                                   sizes_write_chain(sizes, &sizes->text_ladder, chain_size)};
    sizes_write_instance(sizes, id, sizes_get_text_wrapper(sizes), references, 2);
}

/* The arguments have been validated, except for `id`. A text of the writer's own, which is
 * is_internal, is never blanked. */
static ALWAYS_INLINE hprof_id strings_write(hprof_writer *w, hprof_id id, hprof_encoding encoding,
                                            const void *units, size_t count, size_t size,
                                            bool is_internal) {
    string_state *s = &w->strings;
    if (UNLIKELY(!s->string_class || !s->string_class->is_prepared) &&
        !strings_bind_class(s, &w->classes))
        return 0;
    const text_reader text = utf_create_reader(units, count, encoding);
    text_layout layout = strings_measure(&w->segments, text, count, s->has_coder);
    const bool is_too_big =
        UNLIKELY(layout.unit_count > CHUNK_SIZE) &&
        !format_array_fits_record(&w->format, false, strings_get_elements_size(&layout));
    if (is_too_big && !size)
        return strings_write_as_bytes(w, id, text);
    const uint64_t chain_size =
        size ? strings_fit(s, &w->format, text, &layout, size, is_too_big) : 0;
    id = is_internal ? id_allocator_generate(&w->ids, 1) : objects_validate_id(w, id);
    if (!id || !writer_is_ok(w))
        return 0;
    const hprof_id string_id = UNLIKELY(chain_size) ? id_allocator_generate(&w->ids, 1) : id;
    strings_write_objects(w, string_id, text, &layout, w->format.is_blank && !is_internal);
    if (UNLIKELY(chain_size))
        strings_write_wrapper(&w->sizes, id, string_id, chain_size);
    return writer_is_ok(w) ? id : 0;
}

/* With the encoding a constant, the compiler drops the tests for the others. */
static NOINLINE FLATTEN hprof_id strings_write_utf8(hprof_writer *w, hprof_id id, const void *units,
                                                    size_t count, size_t size, bool is_internal) {
    return strings_write(w, id, HPROF_UTF8, units, count, size, is_internal);
}

/* Writes the usual text: ASCII bytes that fit the buffer whole, and need no truncation or wrapper.
 * It returns 0, and changes nothing, for any other text. */
static inline hprof_id strings_write_fast(hprof_writer *w, hprof_id id, const void *bytes,
                                          size_t count, size_t size, const char *call) {
    string_state *s = &w->strings;
    segment_state *segments = &w->segments;
    const size_t header_size = format_get_array_header_size(8, false);
    if (!s->has_coder || segments->id_size != 8 || w->format.is_blank || !bytes ||
        count > CHUNK_SIZE || size > CHUNK_SIZE || !s->string_class->is_prepared ||
        !segments_fits(segments, header_size + count + s->string_class->record_size))
        return 0;
    const text_reader text = utf_create_reader(bytes, count, HPROF_UTF8);
    const text_layout layout = {1, count, 0, false, false};
    const int64_t residual = strings_get_residual(&w->format, &layout, size);
    if ((size && (residual > s->max_residual || strings_needs_truncation(s, &layout, residual))) ||
        !utf_is_ascii(&text))
        return 0;
    if (UNLIKELY(w->ids.own.count < 2 || !objects_validate_id_fast(w, &id))) {
        error_set_call(&w->error, call);
        id = objects_validate_id(w, id);
    }
    const hprof_id array_id = id_allocator_generate(&w->ids, 1);
    if (!writer_is_ok(w))
        return 0;
    if (size && s->is_adapting)
        strings_count_residual(s, &w->format, residual, count);

    uint8_t *p = format_store_array_header(segments_advance(segments, header_size + count), 8,
                                           array_id, segments->origin.trace, 0, HPROF_INT8, count);
    memcpy(p, bytes, count);
    strings_store_instance(w, 8, id, array_id, count, 1);
    return id;
}

/* ==== Module: nodes ========================================================================== */

/* An open node is kept outside the segment buffer, so that other objects can be written meanwhile.
 * Each key advances last_key through the trie of shapes. If the trie lacks a key, the node goes on
 * as a signature, and its shape is admitted, or not, when it ends. */

static void nodes_init(node_state *node, const hprof_options *options) {
    enum { MAX_PART_LENGTH = 1000000, MIN_PART_LENGTH = 100 };
    size_t length = MAX_PART_LENGTH;
    while (options->arena && length > MIN_PART_LENGTH && 64 * length > options->arena_size)
        length /= 10;
    node->elements.part_length = length;
    node->unnamed.part_length = min_size(length, MAX_PART_LENGTH / 10);
    node->last_key = &node->untracked_key;
}

static void nodes_free_list(element_list *list, allocator *alloc) {
    buffer_free(&list->ids, alloc);
    buffer_free(&list->part_ids, alloc);
}

static void nodes_free(node_state *node, allocator *alloc) {
    buffer_free(&node->values, alloc);
    buffer_free(&node->signature, alloc);
    nodes_free_list(&node->elements, alloc);
    nodes_free_list(&node->unnamed, alloc);
}

static void nodes_start_second_pass(node_state *node) { node->degraded_count = 0; }

static inline size_t nodes_get_id_count(const buffer *ids) {
    return buffer_get_size(ids) / sizeof(hprof_id);
}

/* Returns the length of a C string as a key: a longer one than the trie takes is truncated. */
static inline size_t nodes_get_key_length(const char *name) {
    const size_t length = strlen(name);
    return LIKELY(length <= MAX_KEY_LENGTH) ? length : utf_find_boundary(name, MAX_KEY_LENGTH);
}

static const char *nodes_get_class_name(const node_state *node) {
    const key_node *key = node->last_key;
    const uint8_t *cursor = node->signature.start;
    if (key == &node->untracked_key)
        return key_trie_read_key(&cursor).name;
    while (key->type != CLASS_NAME_KEY)
        key = key->parent;
    return key_trie_get_name(key);
}

/* Makes the signature hold the node's class name and keys. */
static void nodes_leave_trie(node_state *node, allocator *alloc) {
    if (node->last_key != &node->untracked_key) {
        node->key_count = node->last_key->key_count;
        key_trie_copy_path(&node->signature, alloc, node->last_key);
        node->last_key = &node->untracked_key;
    }
}

/* ---- Beginning ---- */

/* Starts at a class name that the inline cache does not have. */
static NOINLINE FLATTEN void nodes_find_class(node_state *node, key_trie *trie, allocator *alloc,
                                              const char *class_name) {
    const size_t length = nodes_get_key_length(class_name);
    node->last_key = key_trie_find_class(trie, class_name, length);
    if (!node->last_key) {
        node->last_key = &node->untracked_key;
        node->key_count = 0;
        buffer_clear(&node->signature);
        key_trie_append_key(&node->signature, alloc, CLASS_NAME_KEY, class_name, length);
        buffer_reserve(&node->values, alloc, 0);
    }
}

/* `id` and `size` have been validated. */
static inline void nodes_begin(node_state *node, key_node *class_key, hprof_id id, size_t size) {
    node->last_key = class_key;
    node->id = id;
    node->size = size;
}

static void nodes_add_size(hprof_writer *w, size_t size) {
    node_state *node = &w->node;
    if (size > MAX_OBJECT_SIZE - node->size)
        REJECT(&w->error, node->id,
               "size %zu and the %llu bytes so far of node 0x%llx are over the limit of 1 TiB",
               size, ULL(node->size), ULL(node->id));
    node->size += size;
}

/* Call this before the origin changes inside a node, which keeps the one that it was begun with. */
static void nodes_save_origin(node_state *node, object_origin origin) {
    if (!node->has_origin)
        node->origin = origin;
    node->has_origin = node->is_irregular = true;
}

/* Makes the node's origin the current one, and returns the one that it replaces. */
static object_origin nodes_restore_origin(const node_state *node, segment_state *segments) {
    return segments_swap_origin(segments, node->has_origin ? node->origin : segments->origin);
}

/* ---- Elements ---- */

/* Writes the list's ids as one part of the node's array, and empties it. */
static NOINLINE void nodes_write_part(hprof_writer *w, element_list *list) {
    node_state *node = &w->node;
    const size_t count = nodes_get_id_count(&list->ids);
    if (!count || !writer_is_ok(w))
        return;
    class_group *group = shapes_match_group(&w->shapes, nodes_get_class_name(node)).group;
    const object_origin origin = nodes_restore_origin(node, &w->segments);
    const class_def *array_class = group ? shapes_get_array_class(&w->shapes, group) : NULL;
    const hprof_id id = arrays_write_references(w, id_allocator_generate(&w->ids, 1), array_class,
                                                HPROF_REF, list->ids.start, count, NULL, 0);
    segments_swap_origin(&w->segments, origin);
    buffer_append(&list->part_ids, &w->alloc, &id, sizeof id);
    buffer_clear(&list->ids);
    node->parts_size += format_get_array_size(&w->format, (uint64_t)count * w->format.id_size);
    node->is_irregular = true;
}

/* Appends elements: valid ids, or zeros if `ids` is NULL. A full part is written when the next id
 * comes. */
static NOINLINE void nodes_append_ids(hprof_writer *w, const void *ids, size_t count) {
    element_list *list = &w->node.elements;
    const uint8_t *source = (const uint8_t *)ids;
    while (count && writer_is_ok(w)) {
        if (nodes_get_id_count(&list->ids) == list->part_length)
            nodes_write_part(w, list);
        const size_t step = min_size(count, list->part_length - nodes_get_id_count(&list->ids));
        uint8_t *p = buffer_extend(&list->ids, &w->alloc, step * sizeof(hprof_id));
        if (p)
            simd_convert(p, source, step * sizeof(hprof_id), 1, 1, false);
        source = source ? source + step * sizeof(hprof_id) : NULL;
        count -= step;
    }
    if (list->ids.start)
        w->node.element_limit = list->ids.start + min_size(buffer_get_capacity(&list->ids),
                                                           list->part_length * sizeof(hprof_id));
}

static inline void nodes_append_unnamed(hprof_writer *w, hprof_id id) {
    element_list *list = &w->node.unnamed;
    if (nodes_get_id_count(&list->ids) == list->part_length)
        nodes_write_part(w, list);
    buffer_append(&list->ids, &w->alloc, &id, sizeof id);
}

/* `key` is NULL for an element. */
static NOINLINE void nodes_reject_value(hprof_writer *w, const char *key, hprof_value value) {
    const hprof_id id = w->node.id;
    const char *class_name = nodes_get_class_name(&w->node);
    if (format_is_known_type(value.type))
        REJECT(&w->error, id, "%s%s%s of node 0x%llx is 0x%llx, which does not fit in 4 bytes; %s",
               key ? class_name : "an element", key ? "." : "", key ? key : "", ULL(id),
               ULL(value.bits), id_allocator_get_width_advice(value.bits));
    else
        REJECT(&w->error, id, "%s%s%s of node 0x%llx has the unknown type %d; use an hprof_type",
               key ? class_name : "an element", key ? "." : "", key ? key : "", ULL(id),
               (int)value.type);
}

static inline bool nodes_is_valid_value(const dump_format *format, hprof_value value) {
    return format_is_reference(value.type) ? value.bits <= format->max_id
                                           : format_is_primitive(value.type);
}

/* Returns false, and changes nothing, if the element needs nodes_add_element_slow. */
static inline bool nodes_add_element_fast(hprof_writer *w, hprof_value value) {
    buffer *ids = &w->node.elements.ids;
    const hprof_id id = value.type == HPROF_REF ? value.bits : 0;
    if ((value.type != HPROF_REF && !format_is_primitive(value.type)) || id > w->format.max_id ||
        !buffer_fits_before(ids, sizeof id, w->node.element_limit))
        return false;
    memcpy(buffer_advance(ids, sizeof id), &id, sizeof id);
    return true;
}

static NOINLINE void nodes_add_element_slow(hprof_writer *w, hprof_value value) {
    const hprof_id id = format_is_reference(value.type) ? value.bits : 0;
    if (nodes_is_valid_value(&w->format, value))
        nodes_append_ids(w, &id, 1);
    else
        nodes_reject_value(w, NULL, value);
}

/* Returns false, and changes nothing, if the elements need nodes_add_elements_slow. */
static inline bool nodes_add_elements_fast(hprof_writer *w, const void *elements, size_t count) {
    buffer *ids = &w->node.elements.ids;
    if (count - 1 >= CHUNK_SIZE || !elements || w->format.id_size != 8 ||
        !buffer_fits_before(ids, count * sizeof(hprof_id), w->node.element_limit))
        return false;
    memcpy(buffer_advance(ids, count * sizeof(hprof_id)), elements, count * sizeof(hprof_id));
    return true;
}

static NOINLINE void nodes_add_elements_slow(hprof_writer *w, const void *elements, size_t count) {
    if (!objects_validate_size(w, w->node.id, "count", count, w->format.id_size))
        return;
    for (size_t i = 0; elements && w->format.id_size == 4 && i < count; i++) {
        const hprof_id id = bytes_load((const uint8_t *)elements + i * sizeof id, sizeof id);
        if (id > UINT32_MAX) {
            objects_reject_wide_element(w, w->node.id, elements, count, id);
            return;
        }
    }
    nodes_append_ids(w, elements, count);
}

/* ---- Named values ---- */

/* Appends the value of a key that the trie has. The buffer has held the values of that path before,
 * when its shape was admitted, so it has the capacity. */
static inline void nodes_store_value(node_state *node, key_node *key, uint64_t bits) {
    const size_t width = key->width;
    node->last_key = key;
    bytes_store(buffer_advance(&node->values, width), bits, width);
}

/* Returns false, and changes nothing, unless the key is the one that the inline cache expects. */
static ALWAYS_INLINE bool nodes_add_named_fast(hprof_writer *w, const char *name,
                                               hprof_value value) {
    key_node *key = key_trie_match_key(w->node.last_key, value.type, name);
    uint64_t bits = value.bits;
    if (UNLIKELY(!key || !format_prepare_bits(&w->format, key->type, &bits)))
        return false;
    nodes_store_value(&w->node, key, bits);
    return true;
}

static NOINLINE void nodes_add_untracked_key(hprof_writer *w, const char *name, size_t length,
                                             hprof_value value) {
    node_state *node = &w->node;
    const bool is_tracked = node->last_key != &node->untracked_key;
    if ((is_tracked ? node->last_key->key_count : node->key_count) == MAX_KEY_COUNT) {
        node->has_dropped_keys = node->is_irregular = true;
        if (value.type == HPROF_REF)
            nodes_append_unnamed(w, value.bits);
        else
            node->dropped_size += w->format.widths[value.type];
        return;
    }
    nodes_leave_trie(node, &w->alloc);
    const size_t width = w->format.widths[value.type];
    uint8_t *p = buffer_extend(&node->values, &w->alloc, width);
    if (p)
        bytes_store(p, value.bits, width);
    key_trie_append_key(&node->signature, &w->alloc, value.type, name, length);
    node->key_count++;
}

/* The name has at most MAX_KEY_LENGTH bytes, and no NUL among them. Returns false, and changes
 * nothing, if the value is not valid. */
static inline bool nodes_add_key(hprof_writer *w, const char *name, size_t length,
                                 hprof_value value) {
    if (!nodes_is_valid_value(&w->format, value))
        return false;
    const hprof_type type = format_get_dump_type(value.type);
    uint64_t bits = value.bits;
    format_prepare_bits(&w->format, type, &bits);
    const hprof_value stored = {bits, type};
    key_node *key = key_trie_find_key(&w->shapes.trie, w->node.last_key, type, name, length);
    if (key)
        nodes_store_value(&w->node, key, stored.bits);
    else
        nodes_add_untracked_key(w, name, length, stored);
    return true;
}

static inline void nodes_add_named_slow(hprof_writer *w, const char *name, hprof_value value) {
    if (!name)
        nodes_add_element_slow(w, value);
    else if (!nodes_add_key(w, name, nodes_get_key_length(name), value))
        nodes_reject_value(w, name, value);
}

static const char BLANK_KEY[] = "(key)";

/* Returns false, and changes nothing, unless the trie has the key as it is given. */
static inline bool nodes_add_entry_fast(hprof_writer *w, const char *name, size_t length,
                                        hprof_value value) {
    key_node *key = w->node.last_key->cached_child;
    if (w->format.is_blank) {
        name = BLANK_KEY;
        length = sizeof BLANK_KEY - 1;
    }
    uint64_t bits = value.bits;
    if (!key_trie_has_key(key, value.type, name, length) ||
        !format_prepare_bits(&w->format, key->type, &bits))
        return false;
    nodes_store_value(&w->node, key, bits);
    return true;
}

static void nodes_add_entry_slow(hprof_writer *w, const char *key, size_t length,
                                 hprof_value value) {
    char escaped[MAX_KEY_LENGTH + 3];
    size_t size = 0;
    if (length > MAX_KEY_LENGTH)
        length = utf_find_boundary(key, MAX_KEY_LENGTH);
    if (!w->format.is_blank && !memchr(key, 0, length) && nodes_add_key(w, key, length, value))
        return;
    for (size_t i = 0; i < length && size <= MAX_KEY_LENGTH && !w->format.is_blank; i++) {
        if (!key[i])
            escaped[size++] = '\\';
        escaped[size++] = key[i] ? key[i] : '0';
    }
    HPROF_ASSERT(size < sizeof escaped);
    escaped[size] = 0;
    nodes_add_named_slow(w, w->format.is_blank ? BLANK_KEY : escaped, value);
}

/* ---- Writing ---- */

/* Returns the size that the node's id is to retain. */
static inline uint64_t nodes_get_size(const node_state *node, const dump_format *format,
                                      size_t element_count) {
    if (LIKELY(node->size))
        return node->size;
    const size_t values_size = buffer_get_size(&node->values), id_size = format->id_size;
    if (!element_count)
        return format_get_instance_size(format, values_size);
    return (values_size ? format_get_instance_size(format, values_size + id_size) : 0) +
           format_get_array_size(format, (uint64_t)element_count * id_size) + node->parts_size;
}

/* Stores a reserved instance that has the named values, then id_count ids, which are in the host's
 * byte order, and zeros for the fields of the caller's java.lang.Object. */
static ALWAYS_INLINE void nodes_store_instance(hprof_writer *w, size_t id_size, hprof_id id,
                                               hprof_id class_id, const uint8_t *ids,
                                               size_t id_count, size_t inherited_size) {
    const size_t named_size = buffer_get_size(&w->node.values);
    const size_t values_size = named_size + id_count * id_size + inherited_size;
    const uint8_t *named_values = w->node.values.start;
    const hprof_serial trace = w->segments.origin.trace;
    uint8_t *p =
        segments_advance(&w->segments, format_get_instance_header_size(id_size) + values_size);
    p = format_store_instance_header(p, id_size, id, trace, class_id, values_size);
    p = bytes_store_padded(p, named_values, named_size);
    for (size_t i = 0; i < id_count; i++)
        p = bytes_store_id(p, bytes_load(ids + i * sizeof(hprof_id), sizeof(hprof_id)), id_size);
    if (inherited_size)
        memset(p, 0, inherited_size);
}

static inline void nodes_write_instance(hprof_writer *w, hprof_id id, hprof_id class_id,
                                        const void *ids, size_t id_count) {
    if (!class_id)
        return;
    const size_t id_size = w->segments.id_size;
    const size_t inherited_size = classes_get_inherited_size(&w->classes);
    if (segments_reserve(&w->segments, format_get_instance_header_size(id_size) +
                                           buffer_get_size(&w->node.values) + id_count * id_size +
                                           inherited_size))
        nodes_store_instance(w, id_size, id, class_id, (const uint8_t *)ids, id_count,
                             inherited_size);
}

/* Marks the references of the keys and of inline_count elements. */
static ALWAYS_INLINE void nodes_mark_references(hprof_writer *w, size_t id_size,
                                                const class_group *group,
                                                const field_def *references, size_t inline_count) {
    id_set *seen = w->seen;
    const char *owner = group->ladder.name.text;
    const uint8_t *elements = w->node.elements.ids.start;
    objects_mark_fields(seen, id_size, references, w->node.values.next, owner);
    for (size_t i = 0; i < inline_count; i++)
        id_set_mark_reference(seen, bytes_load(elements + i * sizeof(hprof_id), sizeof(hprof_id)),
                              owner, NULL);
}

/* Writes the elements, or if there are parts the list of those. */
static NOINLINE FLATTEN hprof_id nodes_write_array(hprof_writer *w, hprof_id id,
                                                   class_group *group) {
    const element_list *list = &w->node.elements;
    const class_def *array_class = shapes_get_array_class(&w->shapes, group);
    const size_t part_count = nodes_get_id_count(&list->part_ids);
    if (part_count) /* As the tail, so that the parts' generated ids are not marked. */
        return arrays_write_references(w, id, array_class, HPROF_REF, NULL, 0,
                                       (const hprof_id *)(const void *)list->part_ids.start,
                                       part_count);
    return arrays_write_references(w, id, array_class, HPROF_REF, list->ids.start,
                                   nodes_get_id_count(&list->ids), NULL, 0);
}

/* Writes a wrapper with the node's id, and the objects behind it. */
static NOINLINE FLATTEN void nodes_write_wrapped(hprof_writer *w, class_group *group,
                                                 hprof_id fields_class_id, size_t inline_count,
                                                 hprof_id array_id, uint64_t own_size) {
    enum { FIELDS, ELEMENTS, SIZE };
    const uint8_t *elements = w->node.elements.ids.start;
    hprof_id references[] = {0, array_id, 0};
    if (fields_class_id || inline_count) {
        const hprof_id id = id_allocator_generate(&w->ids, 1);
        references[fields_class_id ? FIELDS : ELEMENTS] = id;
        nodes_write_instance(w, id,
                             fields_class_id ? fields_class_id
                                             : shapes_get_element_class(&w->shapes, inline_count),
                             elements, inline_count);
    }
    const hprof_id wrapper_id = shapes_get_wrapper(&w->shapes, group);
    if (!writer_is_ok(w))
        return;
    const uint64_t used_size =
        (uint64_t)classes_get_min_size(&w->classes) * (fields_class_id || inline_count ? 2 : 1);
    references[SIZE] =
        sizes_write_chain(&w->sizes, &group->ladder, own_size - min_uint64(own_size, used_size));
    sizes_write_instance(&w->sizes, w->node.id, wrapper_id, references, COUNT_OF(references));
}

/* Returns the number of elements, or if there are parts the number of those. */
static inline size_t nodes_get_array_length(const node_state *node) {
    const size_t part_count = nodes_get_id_count(&node->elements.part_ids);
    return part_count ? part_count : nodes_get_id_count(&node->elements.ids);
}

static inline size_t nodes_get_layout(const node_state *node) {
    return buffer_get_size(&node->elements.part_ids)
               ? (size_t)ARRAY_LAYOUT
               : min_size(nodes_get_id_count(&node->elements.ids), ARRAY_LAYOUT);
}

/* Writes the node in whichever form suits it. `shape` is NULL only if it has no keys. Returns
 * false, and writes nothing, if no class can be had for the keys. */
static bool nodes_write(hprof_writer *w, class_group *group, node_shape *shape) {
    const node_state *node = &w->node;
    const size_t count = nodes_get_array_length(node);
    const bool has_array = nodes_get_layout(node) == ARRAY_LAYOUT;
    const bool has_keys = buffer_get_size(&node->values) != 0;
    const size_t inline_count = has_array ? 0 : count;
    const uint64_t size = nodes_get_size(node, &w->format, count);
    const uint64_t array_size =
        has_array ? format_get_array_size(&w->format, (uint64_t)count * w->format.id_size) +
                        node->parts_size
                  : 0;
    const uint64_t own_size = size > array_size ? size - array_size : 0;
    if (has_array && !has_keys && own_size < 8) {
        nodes_write_array(w, node->id, group);
        return true;
    }
    const hprof_id class_id = shape ? shapes_select_class(&w->shapes, shape, own_size) : 0;
    const hprof_id fields_class_id =
        shape && has_keys && !class_id ? shapes_get_fields_class(&w->shapes, shape) : 0;
    if (has_keys && !class_id && !fields_class_id)
        return false;
    if (w->seen)
        nodes_mark_references(w, w->segments.id_size, group, shape ? shape->references : NULL,
                              inline_count);
    const hprof_id array_id =
        has_array ? nodes_write_array(w, id_allocator_generate(&w->ids, 1), group) : 0;
    if (!class_id)
        nodes_write_wrapped(w, group, fields_class_id, inline_count, array_id, own_size);
    else if (has_array)
        nodes_write_instance(w, node->id, class_id, &array_id, 1);
    else
        nodes_write_instance(w, node->id, class_id, node->elements.ids.start, inline_count);
    return true;
}

/* Puts the references of dropped keys after the elements. With parts, all the rest
 * becomes parts. */
static void nodes_collect_elements(hprof_writer *w) {
    element_list *elements = &w->node.elements, *unnamed = &w->node.unnamed;
    const size_t unnamed_count = nodes_get_id_count(&unnamed->ids);
    if (!w->node.parts_size &&
        nodes_get_id_count(&elements->ids) + unnamed_count <= elements->part_length) {
        nodes_append_ids(w, unnamed->ids.start, unnamed_count);
        buffer_clear(&unnamed->ids);
        return;
    }
    nodes_write_part(w, elements);
    nodes_write_part(w, unnamed);
    buffer_append(&elements->part_ids, &w->alloc, unnamed->part_ids.start,
                  buffer_get_size(&unnamed->part_ids));
    buffer_clear(&unnamed->part_ids);
}

/* Turns the named references into elements, and drops the named numbers. */
static void nodes_drop_keys(hprof_writer *w) {
    node_state *node = &w->node;
    const uint8_t *cursor = node->signature.start, *value = node->values.start;
    key_trie_read_key(&cursor); /* The class name. */
    while (cursor < node->signature.next) {
        const hprof_type type = key_trie_read_key(&cursor).type;
        const hprof_id id = bytes_load_big_endian(value, w->format.widths[type]);
        if (type == HPROF_REF)
            nodes_append_unnamed(w, id);
        value += w->format.widths[type];
        node->has_dropped_keys = true;
    }
    buffer_clear(&node->values);
    nodes_collect_elements(w);
}

/* Writes a node whose shape has to be admitted, or else degrades it. Returns whether it has lost
 * its class name. */
static bool nodes_write_by_signature(hprof_writer *w) {
    node_state *node = &w->node;
    nodes_leave_trie(node, &w->alloc);
    if (!writer_is_ok(w))
        return false;
    const shape_match match = shapes_match_signature(&w->shapes, &node->signature, node->key_count,
                                                     nodes_get_layout(node));
    if (match.group && !(match.shape && nodes_write(w, match.group, match.shape))) {
        nodes_drop_keys(w);
        if (writer_is_ok(w))
            nodes_write(w, match.group, NULL);
    }
    return match.is_renamed;
}

/* Ends a node whose shape is new, or which is_irregular. */
static NOINLINE void nodes_end_irregular(hprof_writer *w) {
    node_state *node = &w->node;
    const object_origin origin = nodes_restore_origin(node, &w->segments);
    if (node->is_irregular)
        nodes_collect_elements(w);
    if (!node->size) /* The natural size counts the values that are dropped, too. */
        node->size = nodes_get_size(node, &w->format, nodes_get_array_length(node)) +
                     (node->dropped_size + 7) / 8 * 8;
    node_shape *shape = shapes_find(node->last_key, nodes_get_layout(node));
    const bool is_written = !writer_is_ok(w) || (shape && nodes_write(w, shape->group, shape));
    const bool is_renamed = !is_written && nodes_write_by_signature(w);
    node->degraded_count += is_renamed || node->has_dropped_keys;
    segments_swap_origin(&w->segments, origin);
    node->is_irregular = node->has_origin = node->has_dropped_keys = false;
    node->parts_size = node->dropped_size = 0;
    buffer_clear(&node->elements.part_ids);
}

static inline void nodes_clear(node_state *node) {
    buffer_clear(&node->values);
    buffer_clear(&node->elements.ids);
}

/* Writes a direct node that is one record, if that fits, and returns its shape. It makes no call,
 * and returns NULL, changing nothing, for any other node. */
static ALWAYS_INLINE const node_shape *nodes_write_fast(hprof_writer *w, size_t id_size) {
    const node_state *node = &w->node;
    const size_t count = nodes_get_id_count(&node->elements.ids);
    if (UNLIKELY(node->is_irregular || count > MAX_INLINE_ELEMENTS))
        return NULL;
    node_shape *shape = shapes_find(node->last_key, count);
    size_variant *variant =
        shape ? shapes_find_direct(shape, nodes_get_size(node, &w->format, count)) : NULL;
    if (UNLIKELY(!variant || !shape->record_size) ||
        !segments_fits(&w->segments, shape->record_size))
        return NULL;
    nodes_store_instance(w, id_size, node->id, shapes_use_direct(variant), node->elements.ids.start,
                         count, 0);
    return shape;
}

/* Finishes a node after nodes_write_fast, with `check` or `follow`. */
static NOINLINE FLATTEN void nodes_mark_and_clear(hprof_writer *w, const node_shape *shape) {
    if (LIKELY(w->segments.id_size == 8))
        nodes_mark_references(w, 8, shape->group, shape->references, shape->layout);
    else
        nodes_mark_references(w, 4, shape->group, shape->references, shape->layout);
    nodes_clear(&w->node);
}

static void nodes_end_slow(hprof_writer *w) {
    node_state *node = &w->node;
    node_shape *shape =
        node->is_irregular ? NULL : shapes_find(node->last_key, nodes_get_layout(node));
    if (!shape || !nodes_write(w, shape->group, shape))
        nodes_end_irregular(w);
    nodes_clear(node);
    if (UNLIKELY(buffer_get_capacity(&node->elements.ids) > CHUNK_SIZE + CHUNK_SLACK)) {
        buffer_free(&node->elements.ids, &w->alloc);
        node->element_limit = NULL;
    }
}

/* ==== Module: roots ========================================================================== */

/* Writes a java.lang.Thread for a thread that has none. Missing fields are stored past
 * the values. */
static void roots_write_thread_instance(hprof_writer *w, hprof_id id, const class_def *c,
                                        const thread_def *thread) {
    enum { NORMAL_PRIORITY = 5, ALIVE_AND_RUNNABLE = 5 };
    const size_t id_size = w->format.id_size;
    if (!classes_require_reference_field(&w->classes, c, "name"))
        return;
    const hprof_id name_id = strings_write_utf8(w, 0, thread->name, strlen(thread->name), 0, true);
    uint8_t *p = segments_append_instance(&w->segments, id, c->id, c->values_size);
    if (!p)
        return;
    memset(p, 0, c->values_size);
    bytes_store_id(p + classes_find_field_offset(c, "name", HPROF_REF), name_id, id_size);
    bytes_store_id(p + classes_find_field_offset(c, "target", HPROF_REF), thread->object, id_size);
    bytes_store(p + classes_find_field_offset(c, "tid", HPROF_INT64), (uint64_t)thread->number, 8);
    bytes_store_u4(p + classes_find_field_offset(c, "priority", HPROF_INT32), NORMAL_PRIORITY);
    bytes_store_u4(p + classes_find_field_offset(c, "threadStatus", HPROF_INT32),
                   ALIVE_AND_RUNNABLE);
    if (thread->object && !classes_has_reference_field(c, "target"))
        segments_write_root(&w->segments, HPROF_TAG_ROOT_NATIVE_STACK, thread->object,
                            thread->serial, 0);
}

/* Writes the root of the caller's java.lang.Thread, or of the one that the writer will add. */
static NOINLINE void roots_write_thread_root(hprof_writer *w, thread_def *thread) {
    const bool is_callers = thread->object && thread->is_object_a_thread;
    stacks_set_rooted_id(thread, is_callers ? thread->object : id_allocator_generate(&w->ids, 1));
    segments_write_root(&w->segments, HPROF_TAG_ROOT_THREAD_OBJECT, thread->rooted_id,
                        thread->serial, thread->trace);
}

static void roots_write_threads(hprof_writer *w) {
    const object_origin origin = segments_swap_origin(&w->segments, NO_ORIGIN);
    class_def *c = classes_find_built_in(&w->classes, THREAD_CLASS);
    for (hprof_serial serial = 1; serial <= stacks_get_serial_count(&w->stacks); serial++) {
        thread_def *thread = stacks_find_serial(&w->stacks, serial).thread;
        if (!thread || thread->is_complete || !writer_is_ok(w))
            continue;
        if (!thread->rooted_id)
            roots_write_thread_root(w, thread);
        if (thread->rooted_id != thread->object && classes_prepare(&w->classes, c))
            roots_write_thread_instance(w, thread->rooted_id, c, thread);
        stacks_mark_thread_complete(thread);
    }
    segments_swap_origin(&w->segments, origin);
}

/* Returns the tag that all readers take for a kind of root, or 0 if the kind is unknown. */
static unsigned roots_get_tag(const dump_format *format, hprof_root_kind kind) {
    if (kind == HPROF_ROOT_JNI_MONITOR)
        return HPROF_TAG_ROOT_MONITOR_USED;
    if (kind >= HPROF_ROOT_INTERNED_STRING && kind <= HPROF_ROOT_VM_INTERNAL) {
        if (!format->is_android)
            return HPROF_TAG_ROOT_JNI_GLOBAL;
        return kind == HPROF_ROOT_REFERENCE_CLEANUP ? HPROF_ROOT_VM_INTERNAL : kind;
    }
    const bool is_standard =
        (unsigned)kind <= HPROF_ROOT_MONITOR_USED || kind == HPROF_ROOT_UNKNOWN;
    return is_standard ? (unsigned)kind : 0;
}

static inline void roots_write(hprof_writer *w, hprof_id id, hprof_root_kind kind,
                               hprof_serial serial, int32_t frame) {
    const unsigned tag = roots_get_tag(&w->format, kind);
    const bool has_frame = kind == HPROF_ROOT_JNI_LOCAL || kind == HPROF_ROOT_JAVA_FRAME;
    const bool has_thread =
        has_frame || kind == HPROF_ROOT_NATIVE_STACK || kind == HPROF_ROOT_THREAD_BLOCK;
    thread_def *thread = has_thread ? stacks_find_serial(&w->stacks, serial).thread : NULL;
    if (!tag)
        REJECT(&w->error, id, "kind %d is unknown, for id 0x%llx; use an hprof_root_kind",
               (int)kind, ULL(id));
    else if (id == HPROF_NEW)
        REJECT(&w->error, 0, "id is HPROF_NEW; root the id that the object's call returned");
    else if (thread && has_frame && frame != -1 && (uint32_t)frame >= thread->frame_count)
        REJECT(&w->error, id,
               "frame %d is out of range; thread %u has frame_count %zu (pass -1 for no frame)",
               (int)frame, (unsigned)serial, thread->frame_count);
    else if (has_thread || kind == HPROF_ROOT_JNI_MONITOR)
        stacks_validate_thread(&w->stacks, serial);
    if (!id || !id_allocator_validate_width(&w->ids, id, "id") || !writer_is_ok(w))
        return;
    stacks_count_root(&w->stacks);
    if (w->seen)
        id_set_mark_reference(w->seen, id, "a root", NULL);
    if (thread && w->passes.is_replaying && !thread->rooted_id)
        roots_write_thread_root(w, thread); /* A thread's own root must come first. */
    if (thread)
        segments_write_root(&w->segments, tag, id, serial, (uint32_t)frame);
    else
        segments_write_root(&w->segments, has_thread ? (unsigned)HPROF_TAG_ROOT_JNI_GLOBAL : tag,
                            id, 0, 0);
}

/* ==== Module: records ======================================================================== */

/* A raw record has no known length, so it grows in a buffer of its own, and is copied when
 * it ends. */

static inline size_t records_get_body_size(const record_state *record) {
    return buffer_get_size(&record->data) - record->header_size;
}

static inline size_t records_get_max_size(const hprof_writer *w) {
    return w->dump->options.raw ? UINT32_MAX - 63 : (size_t)MAX_RECORD_SIZE;
}

/* Appends `count` values of `width` bytes to the open record, and returns them to be filled. */
static NOINLINE uint8_t *records_extend(hprof_writer *w, size_t count, size_t width) {
    record_state *record = &w->record;
    const size_t max_body_size = records_get_max_size(w), body_size = records_get_body_size(record);
    if (count > (max_body_size - body_size) / width) {
        REJECT(&w->error, 0,
               "count %zu, at %zu bytes each, puts the record of %zu bytes over the limit of %s; "
               "split it",
               count, width, body_size, w->dump->options.raw ? "4 GiB" : "2 GiB");
        return NULL;
    }
    uint8_t *p = buffer_extend(&record->data, &w->alloc, count * width);
    if (p)
        record->write_limit =
            record->data.start + min_size(buffer_get_capacity(&record->data), max_body_size);
    return p;
}

/* Starts a record, and returns its header to be filled. */
static inline uint8_t *records_begin(record_state *record, allocator *alloc, size_t header_size,
                                     object_origin origin) {
    record->header_size = header_size;
    record->origin = origin;
    uint8_t *p = buffer_extend(&record->data, alloc, header_size);
    HPROF_ASSERT(p == record->data.start || !p);
    record->write_limit = p ? record->data.end : NULL;
    return p;
}

static inline void records_clear(record_state *record) {
    record->write_limit = NULL;
    buffer_clear(&record->data);
}

static void records_stop(record_state *record) { record->write_limit = NULL; }

/* Returns false, and changes nothing, if no record is open or its buffer must grow. */
static inline bool records_put_fast(record_state *record, uint64_t bits, size_t width) {
    if (!buffer_fits_before(&record->data, width, record->write_limit))
        return false;
    bytes_store(buffer_advance(&record->data, width), bits, width);
    return true;
}

static void records_patch(record_state *record, error_state *error, size_t offset, uint32_t value) {
    const size_t size = records_get_body_size(record);
    if (size < 4 || offset > size - 4)
        REJECT(error, 0, "offset %zu is outside the %zu bytes put so far; put the u4 first", offset,
               size);
    else
        bytes_store_u4(record->data.start + record->header_size + offset, value);
}

/* ---- Sub-records ---- */

static void records_follow(hprof_writer *w, const uint8_t *id, const char *owner) {
    if (w->seen && w->seen->is_following)
        id_set_mark_reference(w->seen, bytes_load_big_endian(id, w->format.id_size), owner, NULL);
}

/* Returns the width of a value in a sub-record, or 0 if the type is not one of the format's. */
static size_t records_get_width(hprof_writer *w, unsigned type) {
    if (type == HPROF_REF || (type >= HPROF_BOOL && type <= HPROF_INT64))
        return w->format.widths[type];
    REJECT(&w->error, 0, "the sub-record with tag 0x%llx has the unknown type %u",
           ULL(*w->record.data.start), type);
    return 0;
}

/* Follows and blanks a class dump's values. Returns the size that its layout implies, as far as
 * `size` bytes tell. */
static NOINLINE size_t records_walk_class_dump(hprof_writer *w, uint8_t *p, size_t size) {
    enum { CONSTANTS, STATICS, FIELDS };
    const size_t id_size = w->format.id_size;
    size_t offset = 9 + 7 * id_size;
    for (size_t i = 0; offset <= size && i < CLASS_REFERENCE_COUNT; i++)
        records_follow(w, p + 5 + (2 + i) * id_size, "a class");
    for (int list = CONSTANTS; list <= FIELDS; list++) {
        offset += 2;
        size_t count = offset <= size ? (size_t)bytes_load_big_endian(p + offset - 2, 2) : 0;
        for (; count && writer_is_ok(w); count--) {
            offset += (list == CONSTANTS ? 2 : id_size) + 1;
            if (offset > size)
                return offset;
            const unsigned type = p[offset - 1];
            const size_t width = records_get_width(w, type);
            if (list == FIELDS || !width)
                continue;
            offset += width;
            if (offset <= size && type == HPROF_REF)
                records_follow(w, p + offset - width, "a class");
            else if (offset <= size && !w->format.max_bits[type])
                memset(p + offset - width, 0, width);
        }
    }
    return offset;
}

/* Returns the size that a sub-record's layout implies, or 0 if its tag is unknown. */
static uint64_t records_get_expected_size(hprof_writer *w, uint8_t *p, size_t size) {
    const size_t id_size = w->format.id_size;
    const bool is_instance = *p == HPROF_TAG_INSTANCE_DUMP;
    const bool has_class = is_instance || *p == HPROF_TAG_OBJECT_ARRAY_DUMP;
    const size_t header_size = format_get_array_header_size(id_size, has_class);
    switch (*p) {
    case HPROF_TAG_CLASS_DUMP: return records_walk_class_dump(w, p, size);
    case HPROF_TAG_UNREACHABLE: return 1 + id_size;
    case HPROF_TAG_HEAP_DUMP_INFO: return 5 + id_size;
    case HPROF_TAG_PRIMITIVE_ARRAY_NODATA: return header_size;
    case HPROF_TAG_INSTANCE_DUMP:
    case HPROF_TAG_OBJECT_ARRAY_DUMP:
    case HPROF_TAG_PRIMITIVE_ARRAY_DUMP: break;
    default: return format_get_root_size(id_size, *p);
    }
    if (size < header_size)
        return header_size;
    if (!has_class && p[header_size - 1] == HPROF_REF)
        REJECT(&w->error, 0,
               "the primitive array has the type HPROF_REF; use tag 0x22 for references");
    const uint64_t count =
        bytes_load_big_endian(p + (is_instance ? header_size - 4 : id_size + 5), 4);
    return header_size + count * (is_instance ? 1
                                  : has_class ? id_size
                                              : records_get_width(w, p[header_size - 1]));
}

/* Returns the declared class whose id is at `p`, or NULL. It replaces an alias with the real id. */
static class_def *records_resolve_class(hprof_writer *w, uint8_t *p) {
    class_def *c = classes_find_by_id(&w->classes, bytes_load_id(p, w->format.id_size));
    if (c)
        bytes_store_id(p, c->id, w->format.id_size);
    if (c && c->is_undeclared && c->is_dump_pending)
        REJECT(&w->error, c->id,
               "in a second pass, class %s must be declared before its raw objects, since it has "
               "statics or a loader",
               classes_get_name(c));
    return c && !c->is_undeclared ? c : NULL;
}

static void records_inspect_instance(hprof_writer *w, hprof_id id, uint8_t *p, size_t size) {
    const size_t id_size = w->format.id_size,
                 header_size = format_get_instance_header_size(id_size);
    const hprof_id class_id = bytes_load_big_endian(p + id_size + 5, id_size);
    const bool is_following = w->seen && w->seen->is_following;
    class_def *c = records_resolve_class(w, p + id_size + 5);

    if (c && !classes_prepare(&w->classes, c))
        return;
    if (c && c->kind != CLASS_ORDINARY)
        REJECT(&w->error, id, "instance 0x%llx has the array class %s; use the tag 0x22 or 0x23",
               ULL(id), classes_get_name(c));
    else if (c && c->values_size != size - header_size)
        REJECT(&w->error, id,
               "instance 0x%llx has %zu bytes of values, but class %s has %u of fields", ULL(id),
               size - header_size, classes_get_name(c), (unsigned)c->values_size);
    else if (!c && w->format.is_blank)
        REJECT(&w->error, id,
               "blank_arrays cannot find the numbers of instance 0x%llx; declare class 0x%llx with "
               "hprof_class",
               ULL(id), ULL(class_id));
    if (!c || !writer_is_ok(w))
        return;
    if (c->is_thread && id)
        stacks_add_thread_object(&w->stacks, id);
    if (is_following)
        objects_mark_fields(w->seen, id_size, c->references, p + size, classes_get_name(c));
    for (const field_def *field = c->fields; w->format.is_blank && field; field = field->next)
        if (field->is_blank)
            memset(p + size - field->distance_to_end, 0, field->width);
}

/* Does for a well-formed sub-record what the other calls do for theirs. Returns its id. */
static hprof_id records_inspect(hprof_writer *w, uint8_t *p, size_t size) {
    const size_t id_size = w->format.id_size;
    const unsigned tag = *p;
    const hprof_id id = size > id_size ? bytes_load_big_endian(p + 1, id_size) : 0;
    if (tag == HPROF_TAG_CLASS_DUMP || tag == HPROF_TAG_ROOT_THREAD_OBJECT ||
        tag == HPROF_TAG_HEAP_DUMP_INFO)
        segments_fix_order(&w->segments);
    const bool is_object = (tag >= HPROF_TAG_CLASS_DUMP && tag <= HPROF_TAG_PRIMITIVE_ARRAY_DUMP) ||
                           tag == HPROF_TAG_PRIMITIVE_ARRAY_NODATA;
    if (is_object && (!id || id == HPROF_NEW))
        REJECT(&w->error, 0, "the sub-record's id is %s; put your own id, or one from hprof_new_id",
               id ? "HPROF_NEW" : "0, which means null");
    else if (is_object)
        objects_validate_id(w, id);
    if (tag == HPROF_TAG_INSTANCE_DUMP) {
        records_inspect_instance(w, id, p, size);
    } else if (tag == HPROF_TAG_OBJECT_ARRAY_DUMP) {
        records_resolve_class(w, p + id_size + 9);
        for (size_t i = format_get_array_header_size(id_size, true); w->seen && i < size;
             i += id_size)
            records_follow(w, p + i, "an array");
    } else if (tag == HPROF_TAG_PRIMITIVE_ARRAY_DUMP && w->format.is_blank) {
        const size_t header_size = format_get_array_header_size(id_size, false);
        memset(p + header_size, 0, size - header_size);
    } else if (format_get_root_size(id_size, tag) && id) {
        stacks_count_root(&w->stacks);
        records_follow(w, p + 1, "a root");
    }
    return id;
}

static FLATTEN void records_end_subrecord_slow(hprof_writer *w) {
    segment_state *segments = &w->segments;
    uint8_t *p = w->record.data.start;
    const size_t size = buffer_get_size(&w->record.data), id_size = w->format.id_size;
    const uint64_t expected_size = records_get_expected_size(w, p, size);
    if (expected_size && expected_size != size)
        REJECT(&w->error, size > id_size ? bytes_load_big_endian(p + 1, id_size) : 0,
               "the sub-record with tag 0x%llx has a body of %zu bytes, but its layout needs %llu",
               ULL(*p), size - 1, ULL(expected_size - 1));
    else if (!expected_size && w->format.is_blank)
        REJECT(&w->error, 0, "blank_arrays cannot find the numbers in a sub-record with tag 0x%llx",
               ULL(*p));
    const hprof_id id = writer_is_ok(w) ? records_inspect(w, p, size) : 0;
    const bool is_reference_array = id && *p == HPROF_TAG_OBJECT_ARRAY_DUMP;
    const object_origin origin = segments_swap_origin(segments, w->record.origin);
    if (is_reference_array && segments_needs_separator(segments, id))
        arrays_write_separator(w);
    if (writer_is_ok(w) && segments_reserve_or_stream(segments, 1, size - 1, true)) {
        if (is_reference_array)
            segments_track_array(segments, id, bytes_load_big_endian(p + id_size + 5, 4));
        bytes_store_u1(segments_advance(segments, 1), *p);
        segments_append_values(segments, p + 1, size - 1, 1, 1);
        segments_end_values(segments);
    }
    segments_swap_origin(segments, origin);
}

/* Ends an instance that needs no inspection, as most do. Returns false, and changes nothing, for
 * any other sub-record. */
static ALWAYS_INLINE bool records_end_subrecord_fast(hprof_writer *w, size_t id_size) {
    segment_state *segments = &w->segments;
    const uint8_t *p = w->record.data.start;
    const size_t size = buffer_get_size(&w->record.data);
    const size_t header_size = format_get_instance_header_size(id_size);
    if (*p != HPROF_TAG_INSTANCE_DUMP || size < header_size || w->seen || w->format.is_blank)
        return false;
    hprof_id id = bytes_load_id(p + 1, id_size);
    const hprof_id class_id = bytes_load_id(p + id_size + 5, id_size);
    const size_t values_size = size - header_size;
    const class_def *c = instances_find_class(w, class_id);
    if ((c && (!c->has_fast_instances || c->values_size != values_size || c->id != class_id)) ||
        bytes_load_u4(p + header_size - 4) != values_size ||
        w->record.origin.heap != segments->origin.heap ||
        !buffer_fits_before(&segments->data, size, segments->resumed_limit) || id == HPROF_NEW ||
        !id_allocator_validate_fast(&w->ids, &id))
        return false;
    /* A load that spans two of the stores just made would stall, so the copy follows the fields. */
    uint8_t *values =
        format_store_instance_header(segments_advance(segments, size), id_size, id,
                                     bytes_load_u4(p + 1 + id_size), class_id, values_size);
    for (size_t offset = 0; offset < values_size; offset += 8)
        bytes_store(values + offset, bytes_load_big_endian(p + header_size + offset, 8), 8);
    records_clear(&w->record);
    return true;
}

/* A second pass repeats the top-level records of the first, which are already in the metadata. */
static void records_end_record(hprof_writer *w) {
    const buffer *data = &w->record.data;
    bytes_store_u4(data->start + RECORD_HEADER_SIZE - 4, records_get_body_size(&w->record));
    if (!w->passes.is_replaying)
        output_copy_record(&w->output, data->start, buffer_get_size(data));
}

/* Empties the buffer, and frees it if it grew for one large record. */
static void records_release(record_state *record, allocator *alloc) {
    records_clear(record);
    if (buffer_get_capacity(&record->data) > output_get_batch_size(alloc))
        buffer_free(&record->data, alloc);
}

/* ==== Module: passes ========================================================================= */

static const char AFTER_BEGIN_HEAP[] =
    "after hprof_begin_heap; declare it earlier, or drop that call";

static void passes_prepare_tables(hprof_writer *w) {
    if (!w->passes.are_tables_complete)
        stacks_classify_threads(&w->stacks, w->passes.is_heap_begun);
    stacks_write_records(&w->stacks);
    strings_fix_size(&w->strings, &w->classes);
}

/* Writes what the second pass has left to the values of the first. */
static void passes_end_redeclaring(hprof_writer *w, bool is_final) {
    if (!w->classes.is_redeclaring)
        return;
    classes_end_redeclaring(&w->classes, is_final);
    if (is_final)
        stacks_reclassify_threads(&w->stacks);
    classes_freeze(&w->classes, AFTER_BEGIN_HEAP);
    if (w->write_threads)
        w->write_threads(w);
}

static void passes_verify_ids(hprof_writer *w) {
    const bool has_root =
        w->stacks.has_root || w->stacks.thread_count || w->classes.has_reference_static;
    if (w->seen)
        id_set_verify_all_written(w->seen);
    if (w->seen && w->seen->has_objects && !has_root)
        REJECT(&w->error, 0,
               "the dump has objects but no root, so readers would drop them all; call hprof_root");
    id_allocator_verify_count(&w->ids);
}

static void passes_dispatch_step(hprof_writer *w, object_step step) {
    switch (step) {
    case PREPARE_TABLES: passes_prepare_tables(w); break;
    case MERGE_PENDING_SEGMENTS:
        segments_merge_pending(&w->segments, classes_generate_name_id(&w->classes));
        break;
    case END_SECOND_PASS: passes_end_redeclaring(w, true); break;
    case VERIFY_IDS: passes_verify_ids(w); break;
    }
}

static void passes_enable_objects(pass_state *passes) {
    passes->run_object_step = passes_dispatch_step;
}

static void passes_run_step(hprof_writer *w, object_step step) {
    if (w->passes.run_object_step && writer_is_ok(w))
        w->passes.run_object_step(w, step);
}

/* After this nothing about a class or a stack changes, so workers can share them. */
static void passes_complete_tables(hprof_writer *w) {
    passes_run_step(w, PREPARE_TABLES);
    w->passes.are_tables_complete = true;
    classes_complete(&w->classes);
    if (writer_is_ok(w))
        segments_set_separator_class(&w->segments, w->classes.object_array->id);
    classes_freeze(&w->classes, AFTER_BEGIN_HEAP);
}

/* Writes the sub-records that must precede all objects, and puts the pending segments
 * behind them. */
static void passes_write_metadata(hprof_writer *w) {
    if (!writer_is_ok(w))
        return;
    buffer held = segments_begin_metadata(&w->segments);
    classes_write_dumps(&w->classes);
    if (w->write_threads && !w->passes.is_replaying)
        w->write_threads(w);
    segments_write_held(&w->segments, &held);
    if (w->output.sink->has_pending_segments)
        passes_run_step(w, MERGE_PENDING_SEGMENTS);
}

/* In a first pass that has discarded objects, the metadata waits for the second. */
static void passes_begin_heap(hprof_writer *w) {
    if (w->passes.is_heap_begun)
        return;
    w->passes.is_heap_begun = true;
    if (w->passes.is_replaying) {
        passes_end_redeclaring(w, false);
        return;
    }
    sizes_add_shared_classes(&w->sizes);
    passes_complete_tables(w);
    if (!w->output.sink->is_discarding || !segments_has_content(&w->segments))
        passes_write_metadata(w);
}

static void passes_start_first(hprof_writer *w) {
    pass_state *passes = &w->passes;
    passes->number = FIRST_PASS;
    if (passes->is_heap_begun || w->dump->options.raw)
        return;
    if (segments_has_content(&w->segments)) {
        REJECT(
            &w->error, 0,
            "an object or root precedes the loop, so a second pass would lack it; write it inside "
            "the loop");
    } else if (output_is_stream(w->output.sink)) {
        passes->origin = w->segments.origin;
        passes->outstanding_id_count = w->ids.outstanding_id_count;
        classes_start_first_pass(&w->classes);
        output_start_discarding(&w->output);
        segments_update_chunk_end(&w->segments);
    }
}

static void passes_start_second(hprof_writer *w) {
    enum { THREAD_SIZE = 180 }; /* About what its root, its instance and its name take. */
    pass_state *passes = &w->passes;
    const output_sink *sink = w->output.sink;
    const uint64_t objects_size = sink->pending_size + buffer_get_size(&w->segments.data);
    passes_enable_objects(passes);
    classes_freeze(&w->classes, NULL);
    sizes_add_shared_classes(&w->sizes);
    shapes_prepare_second_pass(&w->shapes);
    passes_complete_tables(w);
    if (!writer_is_ok(w))
        return;

    passes->number = SECOND_PASS;
    passes->is_replaying = true;

    passes->is_heap_begun = false;
    segments_discard(&w->segments);
    segments_swap_origin(&w->segments, passes->origin);
    id_allocator_set_outstanding_count(&w->ids, passes->outstanding_id_count);
    nodes_start_second_pass(&w->node);
    if (w->seen)
        id_set_start_second_pass(w->seen, w->classes.first_pass_start);
    const uint64_t pending_dumps_size = classes_start_second_pass(&w->classes);
    stacks_start_second_pass(&w->stacks);
    passes_write_metadata(w);
    passes->expected_size = output_get_size(sink) + buffer_get_size(&w->segments.data) +
                            pending_dumps_size + objects_size + RECORD_HEADER_SIZE +
                            THREAD_SIZE * (uint64_t)w->stacks.thread_count;
}

/* Returns whether the walker has to run. */
static bool passes_advance(hprof_writer *w) {
    if (w->passes.number == BEFORE_LOOP)
        passes_start_first(w);
    else if (w->output.sink->is_discarding)
        passes_start_second(w);
    else
        w->passes.number = AFTER_LOOP;
    return writer_is_ok(w) && w->passes.number != AFTER_LOOP;
}

/* Completes a dump that is not `raw`. */
static void passes_finish(hprof_writer *w) {
    if (w->output.sink->is_discarding) {
        REJECT(&w->error, 0,
               "the first pass only learnt the metadata; call hprof_start_pass until it returns "
               "false");
        return;
    }
    if (w->passes.is_replaying) {
        passes_run_step(w, END_SECOND_PASS);
    } else if (!w->passes.is_heap_begun) {
        passes_complete_tables(w);
        passes_write_metadata(w);
    }
    passes_run_step(w, VERIFY_IDS);
    segments_flush(&w->segments);
    output_append_record(&w->output, HPROF_TAG_HEAP_DUMP_END, 0);
}

static void passes_init_worker(pass_state *passes, const pass_state *parent) { *passes = *parent; }

/* ==== Module: writer ========================================================================= */

/* Disables the fast paths after an error. */
static void writer_stop(void *context) {
    hprof_writer *w = (hprof_writer *)context;
    segments_stop(&w->segments);
    scope_reset(&w->scope);
    instances_stop(&w->instance);
    records_stop(&w->record);
}

/* Connects a zeroed writer's modules. `parent` is NULL, except for a worker. */
static void writer_init(hprof_writer *w, dump_state *dump, const hprof_writer *parent) {
    const hprof_options *options = &dump->options;
    w->dump = dump;
    format_init(&w->format, options);
    error_init(&w->error, &dump->result, &w->lock, options->arena != NULL, writer_stop, w);
    alloc_init(&w->alloc, &dump->memory, &w->error);
    output_init(&w->output, &dump->sink, &w->alloc);
    id_allocator_init(&w->ids, &w->error, w->format.max_id, options->first_id);
    segments_init(&w->segments, &w->output, &w->ids, w->format.id_size,
                  parent ? parent->segments.has_simd : simd_is_supported());
    if (!parent && (options->check || options->follow))
        w->seen = (id_set *)alloc_create_permanent(&w->alloc, sizeof *w->seen);
    if (w->seen)
        id_set_init(w->seen, &w->ids, &w->alloc, options->check, options->follow);
    classes_init(&w->classes, parent ? &parent->classes : NULL, &w->format, &w->segments, w->seen);
    stacks_init(&w->stacks, parent ? &parent->stacks : NULL, &w->classes);
    sizes_init(&w->sizes, parent ? &parent->sizes : NULL, &w->classes, options);
    shapes_init(&w->shapes, &w->sizes);
    nodes_init(&w->node, options);
}

/* Frees what the writer holds, but not the writer. */
static void writer_free_modules(hprof_writer *w) {
    const bool is_worker = writer_is_worker(w);
    nodes_free(&w->node, &w->alloc);
    shapes_free(&w->shapes);
    table_free(&w->bindings.trie.children, &w->alloc);
    if (!is_worker)
        table_free(&w->sizes.block_ladders, &w->alloc);
    stacks_free(&w->stacks, is_worker);
    classes_free(&w->classes, is_worker);
    buffer_free(&w->record.data, &w->alloc);
    buffer_free(&w->segments.data, &w->alloc);
    if (w->seen)
        id_set_free(w->seen);
    alloc_free_pool(&w->alloc, &w->alloc.pool);
}

static bool writer_validate_options(hprof_writer *w) {
    const hprof_options *o = &w->dump->options;
    error_state *error = &w->error;
    if ((unsigned)o->format > HPROF_LEGACY)
        REJECT(error, 0, "format %d is unknown; use an hprof_format", (int)o->format);
    else if (o->id_size != 4 && (o->id_size != 8 || o->format == HPROF_ANDROID))
        REJECT(error, 0, "id_size is %u; use 4 or 8, and only 4 with HPROF_ANDROID", o->id_size);
    else if (o->format == HPROF_LEGACY && !o->raw)
        REJECT(error, 0, "format HPROF_LEGACY has no segments; set raw, or use HPROF_STANDARD");
    else if (o->raw && o->blank_arrays)
        REJECT(error, 0, "blank_arrays cannot see into raw records; drop raw or blank_arrays");
    else if (!o->lock != !o->unlock)
        REJECT(error, 0, "%s is NULL, but %s is not; set both", o->lock ? "unlock" : "lock",
               o->lock ? "lock" : "unlock");
    else if (o->arena_size && !o->arena)
        REJECT(error, 0, "arena is NULL, but arena_size is %zu", o->arena_size);
    return writer_is_ok(w) && id_allocator_validate_width(&w->ids, o->first_id, "first_id");
}

/* Returns the parent writer, which may have failed; or NULL. Its output is not open yet. */
static hprof_writer *writer_create(const hprof_options *given, const char *call) {
    hprof_options options;
    memory_source memory;
    memset(&options, 0, sizeof options);
    if (given)
        options = *given;
    if (!options.id_size)
        options.id_size = options.format == HPROF_ANDROID ? 4 : 8;
    alloc_init_source(&memory, &options);
    dump_state *dump = (dump_state *)alloc_call_source(&memory, NULL, 0, sizeof *dump);
    if (!dump)
        return NULL;
    memset(dump, 0, sizeof *dump);
    dump->memory = memory;
    dump->options = options;
    hprof_writer *w = &dump->parent;
    writer_init(w, dump, NULL);
    error_set_call(&w->error, call);
    if (writer_validate_options(w) && options.arena)
        segments_allocate_in_arena(&w->segments, options.arena_size / 8);
    return w;
}

/* The header is "JAVA PROFILE 1.0.x", a NUL, the id size and the time. It goes out at once, so that
 * a bad output shows early. Returns `w`, which may be NULL. */
static hprof_writer *writer_write_header(hprof_writer *w) {
    if (!w || !writer_is_ok(w))
        return w;
    const hprof_options *o = &w->dump->options;
    uint8_t header[31] = "JAVA PROFILE 1.0.";
    header[17] = o->format == HPROF_STANDARD ? '2' : o->format == HPROF_ANDROID ? '3' : '1';
    bytes_store(bytes_store_u4(header + 19, o->id_size),
                o->time_ms || o->raw ? o->time_ms : os_get_time_ms(), 8);
    output_append(&w->output, header, sizeof header, false);
    if (o->raw)
        return w;
    stacks_add_empty_trace(&w->stacks);
    for (size_t i = 0; w->format.is_android && i < COUNT_OF(HEAPS); i++)
        classes_write_name(&w->classes, names_create_span(HEAPS[i].name));
    return w;
}

static void writer_enable_threads(hprof_writer *w) { w->write_threads = roots_write_threads; }

/* ---- Workers ---- */

static void writer_share(hprof_writer *w) {
    dump_state *dump = w->dump;
    lock_enable(&w->lock, &dump->options);
    lock_acquire(&w->lock);
    id_allocator_share(&w->ids, &dump->unallocated_ids, !writer_is_worker(w));
    segments_share(&w->segments, &dump->last_array, w->format.is_android);
    lock_release(&w->lock);
}

/* The parent's buffer goes out first, since it may hold class dumps and threads' roots. */
static void writer_prepare_for_workers(hprof_writer *w) {
    dump_state *dump = w->dump;
    segments_flush(&w->segments);
    if (!lock_is_enabled(&w->lock))
        writer_share(w);
    segments_set_concurrent(&w->segments, true);
    if (dump->options.arena)
        dump->worker_arena_size = dump->options.arena_size - dump->memory.used_bytes;
}

/* The worker is returned even if the dump has failed. In an arena, the buffers of the open workers
 * take 1/8, 1/13, 1/20 and so on of what was free, which adds up to under a half. */
static hprof_writer *writer_create_worker(hprof_writer *parent) {
    dump_state *dump = parent->dump;
    const size_t index = dump->worker_count;
    if (writer_is_ok(parent) && index == 0)
        writer_prepare_for_workers(parent);
    hprof_writer *w = (hprof_writer *)alloc_create_zeroed(&parent->alloc, sizeof *w);
    if (!w)
        return NULL;
    dump->worker_count++;
    writer_init(w, dump, parent);
    strings_init_worker(&w->strings, &parent->strings);
    passes_init_worker(&w->passes, &parent->passes);
    segments_set_separator_class(&w->segments, parent->segments.separator_class_id);
    segments_set_concurrent(&w->segments, true);
    if (lock_is_enabled(&parent->lock))
        writer_share(w);
    segments_swap_origin(&w->segments, parent->segments.origin);
    if (dump->options.arena && writer_is_ok(parent))
        segments_allocate_in_arena(&w->segments,
                                   dump->worker_arena_size / (index + 3) / (index + 4) / 2 * 3);
    lock_acquire(&w->lock);
    error_synchronize(&w->error);
    lock_release(&w->lock);
    return w;
}

/* ---- Closing ---- */

static void writer_close_worker(hprof_writer *w) {
    dump_state *dump = w->dump;
    hprof_writer *parent = &dump->parent;
    if (writer_is_ok(w))
        segments_flush(&w->segments);
    id_allocator_close_worker(&w->ids, &parent->ids);
    writer_free_modules(w);
    alloc_free(&parent->alloc, w, sizeof *w);
    dump->worker_count--;
    segments_set_concurrent(&parent->segments, dump->worker_count != 0);
}

static void writer_close_parent(hprof_writer *w) {
    dump_state *dump = w->dump;
    if (writer_is_ok(w) && !dump->options.raw)
        passes_finish(w);
    dump->result.data = output_close(&w->output);
    dump->is_parent_closed = true;
}

/* If workers outlive their parent, the dump has failed, and it is freed with the last of them. */
static hprof_result writer_close(hprof_writer *w) {
    dump_state *dump = w->dump;
    hprof_writer *parent = &dump->parent;
    const bool is_worker = writer_is_worker(w);
    if (is_worker)
        writer_close_worker(w);
    lock_acquire(&parent->lock);
    if (!is_worker)
        writer_close_parent(parent);
    error_synchronize(&parent->error);
    hprof_result result = dump->result;
    result.size = dump->sink.size;
    result.degraded_node_count = parent->node.degraded_count;
    result.peak_memory = dump->memory.peak_bytes;
    lock_release(&parent->lock);
    if (dump->is_parent_closed && !dump->worker_count) {
        writer_free_modules(parent);
        memory_source memory = dump->memory;
        alloc_call_source(&memory, dump, sizeof *dump, 0);
    }
    return result;
}

/* ==== Module: api ============================================================================ */

/* A public call first tries its fast path, if it has one. Otherwise it enters through one of the
 * functions below, which record its name for messages, and check the scope. */

static inline bool api_enter(hprof_writer *w, const char *call) {
    if (!w || !writer_is_ok(w))
        return false;
    error_set_call(&w->error, call);
    return true;
}

static NOINLINE bool api_enable_objects(hprof_writer *w) {
    if (w->dump->options.raw)
        REJECT(&w->error, 0, "the option raw allows only raw records; use those, or drop raw");
    else
        passes_enable_objects(&w->passes);
    return writer_is_ok(w);
}

/* For the calls that a `raw` dump does not have. */
static inline bool api_enter_typed(hprof_writer *w, const char *call) {
    return w && api_enter(w, call) && (LIKELY(w->passes.run_object_step) || api_enable_objects(w));
}

/* Rejects a call because of the innermost scope, which is not SCOPE_NONE. The two strings are
 * empty, or say what the call needs instead. */
static NOINLINE void api_reject_open_scope(hprof_writer *w, const char *prefix, const char *need) {
    const scope_kind kind = w->scope.kind;
    const class_def *c = kind == SCOPE_INSTANCE ? w->instance.open_class : w->array.array_class;
    const hprof_id id = kind == SCOPE_NODE       ? w->node.id
                        : kind == SCOPE_INSTANCE ? w->instance.open_id
                                                 : w->array.id;
    const char *separator = *need ? ", but " : "";
    if (kind >= SCOPE_RECORD)
        REJECT(&w->error, 0, "%s%s%s%s is still open; call hprof_end first", prefix, need,
               separator, scope_get_name(kind));
    else
        REJECT(&w->error, id, "%s%s%s%s of %s, 0x%llx, is still open; call hprof_end first", prefix,
               need, separator, scope_get_name(kind),
               kind == SCOPE_NODE ? nodes_get_class_name(&w->node)
               : c                ? classes_get_name(c)
                                  : format_get_type_name(w->array.type),
               ULL(id));
}

/* `outermost` is SCOPE_NODE if the call may be made inside a node, and otherwise SCOPE_NONE. */
static inline bool api_require_closed(hprof_writer *w, scope_kind outermost) {
    if (w->scope.kind > outermost)
        api_reject_open_scope(w, "", "");
    return writer_is_ok(w);
}

static NOINLINE bool api_enter_writing_slow(hprof_writer *w, const char *call) {
    return api_enter_typed(w, call) && api_require_closed(w, SCOPE_NODE);
}

/* For the calls that write or declare something. A write_limit implies the other conditions. */
static inline bool api_enter_writing(hprof_writer *w, const char *call) {
    if (LIKELY(w && w->segments.write_limit)) {
        error_set_call(&w->error, call);
        return true;
    }
    return w && api_enter_writing_slow(w, call);
}

/* Rejects a call that adds to something that is not the innermost scope. */
static void api_reject_scope(hprof_writer *w, const char *expected) {
    if (w->scope.kind == SCOPE_NONE)
        REJECT(&w->error, 0, "nothing is open; begin %s first", expected);
    else
        api_reject_open_scope(w, "this call needs ", expected);
}

static inline bool api_enter_node(hprof_writer *w, const char *call) {
    if (api_enter(w, call) && w->scope.kind != SCOPE_NODE)
        api_reject_scope(w, "a node");
    return w && writer_is_ok(w);
}

static bool api_require_no_workers(hprof_writer *w) {
    if (w->dump->worker_count)
        REJECT(&w->error, 0, "%zu workers are still open; close them first", w->dump->worker_count);
    return writer_is_ok(w);
}

/* ---- Opening and closing ---- */

hprof_writer *hprof_open_path(const char *path, const hprof_options *options) {
    hprof_writer *w = writer_create(options, __func__);
    if (hprof_ok(w) && error_validate_pointer(&w->error, path, "path"))
        output_open_path(&w->output, path);
    return writer_write_header(w);
}

hprof_writer *hprof_open_fd(int descriptor, const hprof_options *options) {
    hprof_writer *w = writer_create(options, __func__);
    if (hprof_ok(w) && descriptor < 0)
        error_fail_io(&w->error, EBADF, "write to", "a negative descriptor", "");
    if (hprof_ok(w))
        output_open_descriptor(&w->output, descriptor);
    return writer_write_header(w);
}

hprof_writer *hprof_open_file(FILE *file, const hprof_options *options) {
    hprof_writer *w = writer_create(options, __func__);
    if (hprof_ok(w) && error_validate_pointer(&w->error, file, "file"))
        output_open_file(&w->output, file);
    return writer_write_header(w);
}

hprof_writer *hprof_open_callback(hprof_write_fn *write, void *context,
                                  const hprof_options *options) {
    hprof_writer *w = writer_create(options, __func__);
    if (hprof_ok(w) && !write)
        REJECT(&w->error, 0, "write is NULL");
    if (hprof_ok(w))
        output_open_callback(&w->output, write, context);
    return writer_write_header(w);
}

hprof_writer *hprof_open_memory(const hprof_options *options) {
    hprof_writer *w = writer_create(options, __func__);
    if (hprof_ok(w) && w->dump->options.arena)
        REJECT(&w->error, 0, "an arena cannot hold the dump; drop arena, or use another output");
    if (hprof_ok(w))
        output_open_memory(&w->output);
    return writer_write_header(w);
}

hprof_result hprof_close(hprof_writer *w) {
    if (!w) {
        hprof_result result;
        memset(&result, 0, sizeof result);
        result.status = HPROF_NO_MEMORY;
        bytes_store_string((uint8_t *)result.message,
                           "out of memory for the writer; free some, or give it an arena of the "
                           "stated size");
        return result;
    }
    if (api_enter(w, __func__) && (writer_is_worker(w) || api_require_no_workers(w)))
        api_require_closed(w, SCOPE_NONE);
    return writer_close(w);
}

bool hprof_ok(const hprof_writer *w) { return w && writer_is_ok(w); }

uint64_t hprof_size(const hprof_writer *w) {
    if (!w)
        return 0;
    dump_lock lock = {w->lock.options, 0}; /* The writer's own is const, and not held. */
    lock_acquire(&lock);
    const uint64_t size = output_get_size(w->output.sink);
    lock_release(&lock);
    return size + buffer_get_size(&w->segments.data);
}

void hprof_flush(hprof_writer *w) {
    if (!api_enter(w, __func__))
        return;
    const bool has_objects = w->passes.is_replaying || w->passes.is_heap_begun;
    scope_set_needs_flush(&w->scope, has_objects && w->scope.kind > SCOPE_NODE);
    if (!has_objects)
        output_flush_metadata(&w->output);
    else if (!w->scope.needs_flush)
        segments_flush(&w->segments);
    output_flush_stdio(&w->output);
}

void hprof_abort(hprof_writer *w) {
    if (w)
        error_fail(&w->error, HPROF_ABORTED, 0, 0, "the dump was aborted by hprof_abort");
}

/* ---- Passes and workers ---- */

bool hprof_start_pass(hprof_writer *w) {
    if (api_enter(w, __func__) && writer_is_worker(w))
        REJECT(&w->error, 0, "w is a worker; call this on its parent");
    return hprof_ok(w) && api_require_closed(w, SCOPE_NONE) && api_require_no_workers(w) &&
           passes_advance(w);
}

uint64_t hprof_expected_size(const hprof_writer *w) {
    return w && w->passes.number == SECOND_PASS ? w->passes.expected_size : 0;
}

void hprof_begin_heap(hprof_writer *w) {
    if (api_enter_typed(w, __func__) && api_require_closed(w, SCOPE_NONE))
        passes_begin_heap(w);
}

hprof_writer *hprof_worker(hprof_writer *w) {
    if (!w)
        return NULL;
    if (api_enter_writing(w, __func__)) {
        if (writer_is_worker(w))
            REJECT(&w->error, 0, "w is itself a worker; call this on its parent");
        else if (w->seen)
            REJECT(&w->error, 0, "check and follow work on one thread only; drop those options");
        else if (!w->dump->options.lock)
            REJECT(&w->error, 0, "the options lock and unlock are NULL; set both");
        else if (!w->passes.is_heap_begun)
            REJECT(&w->error, 0, "the classes are not complete; call hprof_begin_heap first");
    }
    return writer_is_worker(w) ? NULL : writer_create_worker(w);
}

/* ---- Rules for all objects ---- */

FLATTEN hprof_id hprof_new_id(hprof_writer *w) {
    const hprof_id id = api_enter_typed(w, __func__) ? id_allocator_reserve(&w->ids) : 0;
    if (id && w->seen)
        id_set_add_generated(w->seen, id, ID_DEFERRED);
    return hprof_ok(w) ? id : 0;
}

FLATTEN bool hprof_has_object(hprof_writer *w, hprof_id id) {
    if (UNLIKELY(!w || !w->seen) && api_enter_typed(w, __func__))
        REJECT(&w->error, 0, "the ids are not recorded; set the option check or follow");
    return hprof_ok(w) && id_set_is_written(w->seen, id) && writer_is_ok(w);
}

/* Ends any scope but a node. `finish` completes its object or record. */
static NOINLINE void api_end_slow(hprof_writer *w, const char *call,
                                  void (*finish)(hprof_writer *w)) {
    if (!api_enter(w, call))
        return;
    finish(w);
    scope_end(&w->scope, &w->segments);
    records_release(&w->record, &w->alloc);
    segments_shrink_buffer(&w->segments);
    if (w->scope.needs_flush)
        hprof_flush(w);
}

static NOINLINE FLATTEN void api_end_node_slow(hprof_writer *w, const char *call) {
    error_set_call(&w->error, call);
    nodes_end_slow(w);
}

static FLATTEN void api_end_node(hprof_writer *w, const char *call) {
    const node_shape *shape =
        LIKELY(w->segments.id_size == 8) ? nodes_write_fast(w, 8) : nodes_write_fast(w, 4);
    scope_end_node(&w->scope);
    if (UNLIKELY(!shape)) {
        api_end_node_slow(w, call);
    } else if (w->seen) {
        error_set_call(&w->error, call);
        nodes_mark_and_clear(w, shape);
    } else {
        nodes_clear(&w->node);
    }
}

static void api_end_instance(hprof_writer *w, const char *call) {
    if (!w->instance.next_field && !w->seen && !w->scope.needs_flush)
        scope_end(&w->scope, &w->segments);
    else
        api_end_slow(w, call, instances_end);
}

static void api_end_array(hprof_writer *w, const char *call) { api_end_slow(w, call, arrays_end); }

static void api_end_record(hprof_writer *w, const char *call) {
    api_end_slow(w, call, records_end_record);
}

static FLATTEN void api_end_subrecord(hprof_writer *w, const char *call) {
    if (!w->scope.needs_flush &&
        (LIKELY(w->segments.id_size == 8) ? records_end_subrecord_fast(w, 8)
                                          : records_end_subrecord_fast(w, 4)))
        scope_end(&w->scope, &w->segments);
    else
        api_end_slow(w, call, records_end_subrecord_slow);
}

void hprof_end(hprof_writer *w) {
    if (!w)
        return;
    if (w->scope.kind == SCOPE_NODE)
        w->scope.end_node(w, __func__);
    else if (w->scope.kind != SCOPE_NONE)
        w->scope.end_other(w, __func__);
    else if (api_enter(w, __func__))
        api_reject_scope(w, "an object or a record");
}

/* ---- Nodes and following ---- */

static NOINLINE hprof_id api_next_slow(hprof_writer *w, const char *call) {
    if (api_enter_writing(w, call) && !(w->seen && w->seen->is_following))
        REJECT(&w->error, 0, "there is no queue of ids; set the option follow");
    return hprof_ok(w) && api_require_closed(w, SCOPE_NONE) ? id_set_pop_slow(w->seen) : 0;
}

/* Without `follow` the queue is empty, so the slow path rejects the call. */
FLATTEN hprof_id hprof_next(hprof_writer *w) {
    const bool is_ready = w && w->segments.write_limit && w->scope.kind == SCOPE_NONE && w->seen;
    const hprof_id id = LIKELY(is_ready) ? id_set_pop_fast(w->seen) : 0;
    return LIKELY(id) ? id : api_next_slow(w, __func__);
}

static NOINLINE FLATTEN hprof_id api_begin_node_slow(hprof_writer *w, hprof_id id,
                                                     const char *class_name, size_t size,
                                                     const char *call) {
    if (!api_enter_writing(w, call) ||
        (UNLIKELY(w->scope.kind != SCOPE_NONE) && !api_require_closed(w, SCOPE_NONE)) ||
        !error_validate_pointer(&w->error, class_name, "class_name") ||
        !objects_validate_size(w, id, "size", size, 1))
        return 0;
    if (w->passes.is_heap_begun) {
        REJECT(
            &w->error, 0,
            "a node, here of class %s, cannot follow hprof_begin_heap; drop that call, and use the "
            "loop of hprof_start_pass",
            class_name);
        return 0;
    }
    id = objects_validate_id(w, id);
    nodes_find_class(&w->node, &w->shapes.trie, &w->alloc, class_name);
    if (!writer_is_ok(w))
        return 0;
    nodes_begin(&w->node, w->node.last_key, id, size);
    scope_begin_node(&w->scope, api_end_node);
    return id;
}

FLATTEN hprof_id hprof_begin_node(hprof_writer *w, hprof_id id, const char *class_name,
                                  size_t size) {
    const bool is_ready = w && w->segments.write_limit && w->scope.kind == SCOPE_NONE &&
                          !w->passes.is_heap_begun && class_name && objects_is_valid_size(size);
    key_node *key = LIKELY(is_ready) ? key_trie_match_class(&w->shapes.trie, class_name) : NULL;
    if (UNLIKELY(!key) || !objects_validate_id_fast(w, &id))
        return api_begin_node_slow(w, id, class_name, size, __func__);
    nodes_begin(&w->node, key, id, size);
    scope_begin_node(&w->scope, api_end_node);
    return id;
}

static NOINLINE FLATTEN void api_add_named_slow(hprof_writer *w, const char *name,
                                                hprof_value value, const char *call) {
    if (api_enter_node(w, call))
        nodes_add_named_slow(w, name, value);
}

void hprof_add_named(hprof_writer *w, const char *name, hprof_value value) {
    if (UNLIKELY(!w || w->scope.kind != SCOPE_NODE || !nodes_add_named_fast(w, name, value)))
        api_add_named_slow(w, name, value, __func__);
}

static NOINLINE FLATTEN void api_add_entry_slow(hprof_writer *w, const char *key, size_t key_length,
                                                hprof_value value) {
    if (!api_enter_node(w, "hprof_add_entry"))
        return;
    if (!key && key_length)
        REJECT(&w->error, w->node.id, "key is NULL, but key_length is %zu, in node 0x%llx",
               key_length, ULL(w->node.id));
    else
        nodes_add_entry_slow(w, key ? key : "", key_length, value);
}

FLATTEN void hprof_add_entry(hprof_writer *w, const char *key, size_t key_length,
                             hprof_value value) {
    if (UNLIKELY(!w || w->scope.kind != SCOPE_NODE || !key ||
                 !nodes_add_entry_fast(w, key, key_length, value)))
        api_add_entry_slow(w, key, key_length, value);
}

void hprof_add_size(hprof_writer *w, size_t size) {
    if (api_enter_node(w, __func__))
        nodes_add_size(w, size);
}

/* ---- Text ---- */

/* The three parameters have these names in the call. */
static inline bool api_validate_text(hprof_writer *w, hprof_id id, const void *units, size_t count,
                                     size_t unit_size, const char *units_name,
                                     const char *count_name) {
    return (!count || error_validate_pointer(&w->error, units, units_name)) &&
           objects_validate_size(w, id, count_name, count, unit_size);
}

static NOINLINE FLATTEN hprof_id api_write_text_slow(hprof_writer *w, hprof_id id,
                                                     hprof_encoding encoding, const void *units,
                                                     size_t count, size_t size) {
    if (!api_enter_writing(w, "hprof_text"))
        return 0;
    if ((unsigned)encoding > HPROF_UTF32) {
        REJECT(&w->error, 0, "encoding %d is unknown; use an hprof_encoding", (int)encoding);
        return 0;
    }
    if (!api_validate_text(w, id, units, count, utf_get_unit_size(encoding), "units", "count") ||
        !objects_validate_size(w, id, "size", size, 1))
        return 0;
    if (encoding == HPROF_UTF8)
        return strings_write_utf8(w, id, units, count, size, false);
    return strings_write(w, id, encoding, units, count, size, false);
}

FLATTEN hprof_id hprof_text(hprof_writer *w, hprof_id id, hprof_encoding encoding,
                            const void *units, size_t count, size_t size) {
    const bool has_bytes = encoding == HPROF_UTF8 || encoding == HPROF_LATIN1;
    const hprof_id written_id =
        w && has_bytes ? strings_write_fast(w, id, units, count, size, __func__) : 0;
    return LIKELY(written_id) ? written_id
                              : api_write_text_slow(w, id, encoding, units, count, size);
}

FLATTEN hprof_id hprof_string(hprof_writer *w, hprof_id id, const char *utf8, size_t length) {
    const hprof_id written_id = w ? strings_write_fast(w, id, utf8, length, 0, __func__) : 0;
    if (LIKELY(written_id))
        return written_id;
    if (!api_enter_writing(w, __func__) ||
        !api_validate_text(w, id, utf8, length, 1, "utf8", "length"))
        return 0;
    return strings_write_utf8(w, id, utf8, length, 0, false);
}

/* ---- Classes and their instances ---- */

hprof_id hprof_class(hprof_writer *w, const hprof_class_info *info) {
    if (!api_enter_writing(w, __func__) || !error_validate_pointer(&w->error, info, "info"))
        return 0;
    const hprof_class_info copy = *info;
    if (!copy.name)
        REJECT(&w->error, copy.id, "info->name is NULL");
    else if (copy.field_count && !copy.fields)
        REJECT(&w->error, copy.id, "fields is NULL, but field_count is %zu, in class %s",
               copy.field_count, copy.name);
    else if (copy.static_count && !copy.statics)
        REJECT(&w->error, copy.id, "statics is NULL, but static_count is %zu, in class %s",
               copy.static_count, copy.name);
    const class_def *c = writer_is_ok(w) ? classes_declare(&w->classes, &copy) : NULL;
    return c ? c->id : 0;
}

bool hprof_has_class(const hprof_writer *w, hprof_id id) {
    const class_def *c = hprof_ok(w) ? classes_find_by_id(&w->classes, id) : NULL;
    return c && (LIKELY(!w->classes.is_redeclaring) || !c->is_undeclared);
}

/* A class that the second pass has yet to declare is not found, as it was not in the first. */
hprof_id hprof_find_class(hprof_writer *w, const char *name) {
    if (!api_enter_typed(w, __func__) || !error_validate_pointer(&w->error, name, "name"))
        return 0;
    const class_def *c = classes_find_by_name(&w->classes, name, false);
    if (!c || c->is_undeclared)
        return 0;
    if (w->seen && id_allocator_is_generated(&w->ids, c->id))
        id_set_add_generated(w->seen, c->id, ID_WRITTEN);
    return writer_is_ok(w) ? c->id : 0;
}

static NOINLINE FLATTEN hprof_id api_write_instance_slow(hprof_writer *w, hprof_id id,
                                                         hprof_id class_id, const void *object) {
    return api_enter_writing(w, "hprof_instance") ? instances_write_struct(w, id, class_id, object)
                                                  : 0;
}

static NOINLINE FLATTEN hprof_id
api_write_tracked_instance(hprof_writer *w, hprof_id id, const class_def *c, const void *object) {
    error_set_call(&w->error, "hprof_instance");
    return instances_copy_struct(w, id, c, object) ? instances_finish(w, id, c) : 0;
}

FLATTEN hprof_id hprof_instance(hprof_writer *w, hprof_id id, hprof_id class_id,
                                const void *object) {
    const class_def *c = w && object ? instances_reserve_fast(w, &id, class_id, true) : NULL;
    if (UNLIKELY(!c))
        return api_write_instance_slow(w, id, class_id, object);
    if (UNLIKELY(w->seen) && c->references)
        return api_write_tracked_instance(w, id, c, object);
    if (UNLIKELY(w->segments.is_discarding)) {
        segments_advance(&w->segments, c->record_size);
        return id;
    }
    return instances_copy_struct(w, id, c, object);
}

FLATTEN hprof_id hprof_object(hprof_writer *w, hprof_id id, const char *class_name,
                              const hprof_named_value *values, size_t count) {
    if (!api_enter_writing(w, __func__) ||
        !error_validate_pointer(&w->error, class_name, "class_name"))
        return 0;
    if (count && !values) {
        REJECT(&w->error, 0, "values is NULL, but count is %zu, for class %s", count, class_name);
        return 0;
    }
    const class_def *c = w->bindings.is_last_in_order
                             ? bindings_store_fast(w, &id, class_name, values, count)
                             : NULL;
    return LIKELY(c) ? instances_finish(w, id, c)
                     : bindings_write_slow(w, id, class_name, values, count);
}

static inline hprof_id api_begin_instance(hprof_writer *w, hprof_id id, const class_def *c) {
    scope_begin(&w->scope, &w->segments, SCOPE_INSTANCE, api_end_instance);
    instances_begin(w, id, c);
    return id;
}

static NOINLINE hprof_id api_begin_instance_slow(hprof_writer *w, hprof_id id, hprof_id class_id) {
    class_def *c = api_enter_writing(w, "hprof_begin_instance")
                       ? classes_require(&w->classes, class_id)
                       : NULL;
    id = c ? instances_reserve_slow(w, id, c) : 0;
    return id ? api_begin_instance(w, id, c) : 0;
}

FLATTEN hprof_id hprof_begin_instance(hprof_writer *w, hprof_id id, hprof_id class_id) {
    const class_def *c = w ? instances_reserve_fast(w, &id, class_id, false) : NULL;
    return LIKELY(c) ? api_begin_instance(w, id, c) : api_begin_instance_slow(w, id, class_id);
}

static NOINLINE void api_add_slow(hprof_writer *w, hprof_value value) {
    if (!api_enter(w, "hprof_add"))
        return;
    switch (w->scope.kind) {
    case SCOPE_NODE: nodes_add_element_slow(w, value); break;
    case SCOPE_INSTANCE: instances_add_slow(w, value); break;
    case SCOPE_ARRAY: arrays_add(w, value); break;
    default: api_reject_scope(w, "a node, an instance or an array");
    }
}

FLATTEN void hprof_add(hprof_writer *w, hprof_value value) {
    if (LIKELY(w && (instances_add_fast(w, value) ||
                     (w->scope.kind == SCOPE_NODE && nodes_add_element_fast(w, value)))))
        return;
    api_add_slow(w, value);
}

/* ---- Arrays ---- */

FLATTEN hprof_id hprof_array(hprof_writer *w, hprof_id id, hprof_type type, const void *elements,
                             size_t count) {
    return api_enter_writing(w, __func__) ? arrays_write_primitives(w, id, type, elements, count)
                                          : 0;
}

FLATTEN hprof_id hprof_ref_array(hprof_writer *w, hprof_id id, hprof_id class_id, hprof_type type,
                                 const void *elements, size_t count) {
    if (!api_enter_writing(w, __func__))
        return 0;
    const class_def *c = arrays_validate_references(w, &id, class_id, type, count);
    return arrays_write_references(w, id, c, type, elements, count, NULL, 0);
}

FLATTEN hprof_id hprof_block(hprof_writer *w, hprof_id id, hprof_id class_id, size_t size,
                             const hprof_id *refs, size_t count) {
    return api_enter_writing(w, __func__) ? arrays_write_block(w, id, class_id, size, refs, count)
                                          : 0;
}

static hprof_id api_begin_array(hprof_writer *w, hprof_id id, const class_def *array_class,
                                hprof_type type, size_t count) {
    if (!id || !arrays_begin(w, id, array_class, type, count, false))
        return 0;
    scope_begin(&w->scope, &w->segments, SCOPE_ARRAY, api_end_array);
    return id;
}

hprof_id hprof_begin_array(hprof_writer *w, hprof_id id, hprof_type type, size_t count) {
    if (!api_enter_writing(w, __func__))
        return 0;
    return api_begin_array(w, arrays_validate_primitives(w, id, type, count), NULL, type, count);
}

hprof_id hprof_begin_ref_array(hprof_writer *w, hprof_id id, hprof_id class_id, hprof_type type,
                               size_t count) {
    if (!api_enter_writing(w, __func__))
        return 0;
    const class_def *c = arrays_validate_references(w, &id, class_id, type, count);
    return c ? api_begin_array(w, id, c, type, count) : 0;
}

void hprof_add_elements(hprof_writer *w, const void *elements, size_t count) {
    if (!api_enter(w, __func__))
        return;
    if (w->scope.kind == SCOPE_ARRAY)
        arrays_add_elements(w, elements, count);
    else if (w->scope.kind != SCOPE_NODE)
        api_reject_scope(w, "an array or a node");
    else if (!nodes_add_elements_fast(w, elements, count))
        nodes_add_elements_slow(w, elements, count);
}

/* ---- Roots, threads and traces ---- */

FLATTEN void hprof_root(hprof_writer *w, hprof_id id) {
    if (api_enter_writing(w, __func__))
        roots_write(w, id, HPROF_ROOT_JNI_GLOBAL, 0, -1);
}

void hprof_root_as(hprof_writer *w, hprof_id id, hprof_root_kind kind, hprof_serial thread,
                   int32_t frame) {
    if (api_enter_writing(w, __func__))
        roots_write(w, id, kind, thread, frame);
}

hprof_serial hprof_thread(hprof_writer *w, const hprof_thread_info *info) {
    if (!api_enter_writing(w, __func__) || !error_validate_pointer(&w->error, info, "info"))
        return 0;
    const hprof_thread_info copy = *info;
    writer_enable_threads(w);
    return stacks_declare_thread(&w->stacks, &copy);
}

hprof_serial hprof_trace(hprof_writer *w, hprof_serial thread, const hprof_frame *frames,
                         size_t count) {
    if (!api_enter_typed(w, __func__) || !stacks_validate_thread(&w->stacks, thread))
        return 0;
    const hprof_serial serial =
        stacks_intern_trace(&w->stacks, stacks_find_serial(&w->stacks, thread).thread, frames,
                            count, w->scope.kind <= SCOPE_NODE);
    if (!serial) /* It is new, and that needs the scope closed. */
        api_require_closed(w, SCOPE_NODE);
    return serial;
}

static void api_set_origin(hprof_writer *w, hprof_serial trace, int heap) {
    const object_origin origin = {trace, heap};
    const object_origin previous = segments_swap_origin(&w->segments, origin);
    const bool is_in_node =
        w->scope.kind == SCOPE_NODE || (w->scope.kind > SCOPE_NODE && w->scope.is_in_node);
    if (is_in_node && (previous.trace != trace || previous.heap != heap))
        nodes_save_origin(&w->node, previous);
}

void hprof_set_trace(hprof_writer *w, hprof_serial allocated_at) {
    if (!api_enter_typed(w, __func__))
        return;
    if (allocated_at && !stacks_find_serial(&w->stacks, allocated_at).trace)
        REJECT(&w->error, 0, "allocated_at %u is no trace; use a serial from hprof_trace, or 0",
               (unsigned)allocated_at);
    else
        api_set_origin(w, allocated_at ? allocated_at : (hprof_serial)EMPTY_TRACE,
                       w->segments.origin.heap);
}

FLATTEN void hprof_set_heap(hprof_writer *w, hprof_heap heap) {
    if (!api_enter_typed(w, __func__))
        return;
    if (format_find_heap((int)heap) == COUNT_OF(HEAPS))
        REJECT(&w->error, 0, "heap %d is unknown; use an hprof_heap", (int)heap);
    else if (w->format.is_android)
        api_set_origin(w, w->segments.origin.trace, (int)heap);
}

/* ---- Raw records ---- */

void hprof_begin_record(hprof_writer *w, uint8_t tag, uint32_t time_us) {
    if (!api_enter(w, __func__) || !api_require_closed(w, SCOPE_NODE))
        return;
    if (!w->dump->options.raw) {
        if (tag == HPROF_TAG_HEAP_DUMP || tag == HPROF_TAG_HEAP_DUMP_SEGMENT ||
            tag == HPROF_TAG_HEAP_DUMP_END)
            REJECT(
                &w->error, 0,
                "tag 0x%llx is a heap record's, which the writer makes; use hprof_begin_subrecord, "
                "or the option raw",
                ULL(tag));
        else if (w->passes.is_heap_begun)
            REJECT(&w->error, 0, "the record with tag 0x%llx is new %s", ULL(tag),
                   AFTER_BEGIN_HEAP);
        else
            stacks_write_records(&w->stacks); /* The record may name them. */
    }
    uint8_t *p = writer_is_ok(w)
                     ? records_begin(&w->record, &w->alloc, RECORD_HEADER_SIZE, NO_ORIGIN)
                     : NULL;
    if (!p)
        return;
    format_store_record_header(p, tag, time_us, 0);
    scope_begin(&w->scope, &w->segments, SCOPE_RECORD, api_end_record);
}

void hprof_begin_subrecord(hprof_writer *w, uint8_t tag) {
    uint8_t *p = api_enter_writing(w, __func__)
                     ? records_begin(&w->record, &w->alloc, 1, w->segments.origin)
                     : NULL;
    if (!p)
        return;
    scope_begin(&w->scope, &w->segments, SCOPE_SUBRECORD, api_end_subrecord);
    *p = tag;
}

hprof_id hprof_name(hprof_writer *w, const char *utf8) {
    if (!api_enter(w, __func__) || !api_require_closed(w, SCOPE_NODE) ||
        !error_validate_pointer(&w->error, utf8, "utf8"))
        return 0;
    const interned_string *name =
        classes_write_name(&w->classes, classes_sanitize_name(&w->classes, utf8, KEEP_LINE_BREAKS));
    return name ? name->id : 0;
}

/* Appends `count` values to the open record, or with `raw` to the file, and returns them. */
static uint8_t *api_extend_record(hprof_writer *w, size_t count, size_t width) {
    if (w->scope.kind >= SCOPE_RECORD)
        return records_extend(w, count, width);
    if (!w->dump->options.raw)
        api_reject_scope(w, "a record or a sub-record");
    else if (count > records_get_max_size(w) / width)
        REJECT(&w->error, 0, "count %zu is over the limit of 4 GiB for one call", count);
    return writer_is_ok(w) ? output_extend_metadata(&w->output, count * width) : NULL;
}

static NOINLINE void api_put_slow(hprof_writer *w, uint64_t bits, size_t width, const char *call) {
    uint8_t *p = api_enter(w, call) ? api_extend_record(w, 1, width) : NULL;
    if (p)
        bytes_store(p, bits, width);
}

static inline void api_put(hprof_writer *w, uint64_t bits, size_t width, const char *call) {
    if (UNLIKELY(!w || !records_put_fast(&w->record, bits, width)))
        api_put_slow(w, bits, width, call);
}

static void api_put_list(hprof_writer *w, const void *values, size_t count, size_t size,
                         size_t width, const char *call) {
    uint8_t *p = api_enter(w, call) ? api_extend_record(w, count, width) : NULL;
    const uint64_t all_bits =
        p ? simd_convert(p, (const uint8_t *)values, count, size, width, w->segments.has_simd) : 0;
    if (all_bits > UINT32_MAX)
        objects_reject_wide_element(w, 0, values, count, all_bits);
}

void hprof_put_u1(hprof_writer *w, uint8_t value) { api_put(w, value, 1, __func__); }
void hprof_put_u2(hprof_writer *w, uint16_t value) { api_put(w, value, 2, __func__); }
void hprof_put_u4(hprof_writer *w, uint32_t value) { api_put(w, value, 4, __func__); }
void hprof_put_u8(hprof_writer *w, uint64_t value) { api_put(w, value, 8, __func__); }

static NOINLINE void api_put_narrow_id(hprof_writer *w, hprof_id value, const char *call) {
    if (value <= UINT32_MAX)
        api_put(w, value, 4, call);
    else if (api_enter(w, call))
        id_allocator_validate_width(&w->ids, value, "value");
}

void hprof_put_id(hprof_writer *w, hprof_id value) {
    if (LIKELY(w && w->segments.id_size == 8))
        api_put(w, value, 8, __func__);
    else
        api_put_narrow_id(w, value, __func__);
}

void hprof_put_u1_list(hprof_writer *w, const uint8_t *values, size_t count) {
    api_put_list(w, values, count, 1, 1, __func__);
}

void hprof_put_u2_list(hprof_writer *w, const uint16_t *values, size_t count) {
    api_put_list(w, values, count, 2, 2, __func__);
}

void hprof_put_u4_list(hprof_writer *w, const uint32_t *values, size_t count) {
    api_put_list(w, values, count, 4, 4, __func__);
}

void hprof_put_u8_list(hprof_writer *w, const uint64_t *values, size_t count) {
    api_put_list(w, values, count, 8, 8, __func__);
}

void hprof_put_id_list(hprof_writer *w, const hprof_id *values, size_t count) {
    if (w)
        api_put_list(w, values, count, 8, w->format.id_size, __func__);
}

size_t hprof_offset(const hprof_writer *w) {
    return w && w->scope.kind >= SCOPE_RECORD ? records_get_body_size(&w->record) : 0;
}

void hprof_patch_u4(hprof_writer *w, size_t offset, uint32_t value) {
    if (!api_enter(w, __func__))
        return;
    if (w->scope.kind >= SCOPE_RECORD)
        records_patch(&w->record, &w->error, offset, value);
    else
        api_reject_scope(w, "a record or a sub-record");
}
