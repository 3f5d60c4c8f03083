#include "fixtures.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* cmocka leaves a failed test by longjmp, but does not tell the compiler so. */
#define FAIL_AT(file, line, ...)  \
    do {                          \
        print_error(__VA_ARGS__); \
        print_error("\n");        \
        _fail(file, line);        \
        abort();                  \
    } while (0)
#define FAIL(...) FAIL_AT(__FILE__, __LINE__, __VA_ARGS__)

/* ---- Opening ------------------------------------------------------------------------------- */

const hprof_options standard_8 = {.id_size = 8, .time_ms = FIXED_TIME_MS};
const hprof_options standard_4 = {.id_size = 4, .time_ms = FIXED_TIME_MS};
const hprof_options android_4 = {.format = HPROF_ANDROID, .id_size = 4, .time_ms = FIXED_TIME_MS};

void require_os(void) {
    if (!HAS_OS)
        skip();
}

hprof_options options_for(void **state) {
    return state && *state ? *(const hprof_options *)*state : standard_8;
}

hprof_writer *open_memory(void **state) {
    hprof_options options = options_for(state);
    return hprof_open_memory(&options);
}

FILE *expect_open(FILE *file) {
    if (!file)
        FAIL("cannot open a FILE: %s", strerror(errno));
    return file;
}

/* ---- Closing ------------------------------------------------------------------------------- */

hprof_result close_ok(hprof_writer *w) {
    hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK || result.message[0])
        FAIL("the dump ended with status %d: %s", result.status, result.message);
    return result;
}

static dump *checked(dump *d, unsigned allow) {
    const char *fault = dump_check(d, allow);
    if (fault)
        FAIL("the strict reader rejects the dump %s", fault);
    return d;
}

dump *read_strictly(const void *bytes, size_t size, unsigned allow) {
    return checked(dump_parse(bytes, size), allow);
}

dump *read_file_strictly(const char *path, unsigned allow) {
    return checked(dump_parse_file(path), allow);
}

dump *close_and_read_allowing(hprof_writer *w, unsigned allow) {
    hprof_result result = close_ok(w);
    if (!result.data)
        FAIL("the writer returned no data");
    dump *d = read_strictly(result.data, (size_t)result.size, allow);
    d->owned = result.data;
    return d;
}

dump *close_and_read(hprof_writer *w) { return close_and_read_allowing(w, 0); }

static bool begins_with_call_name(const char *message) {
    const size_t length = strspn(message, "abcdefghijklmnopqrstuvwxyz0123456789_");
    return strncmp(message, "hprof_", 6) == 0 && strncmp(message + length, ": ", 2) == 0;
}

hprof_result expect_failure(hprof_writer *w, hprof_status status, const char *const *fragments,
                            const char *file, int line) {
    hprof_result result = hprof_close(w);
    if (result.status != status)
        FAIL_AT(file, line, "status %d, not %d: \"%s\"", result.status, status, result.message);
    if (result.data || !result.message[0])
        FAIL_AT(file, line, "a failed dump has data, or no message");
    if (status == HPROF_MISUSE && !begins_with_call_name(result.message))
        FAIL_AT(file, line, "\"%s\" does not begin with the name of a call", result.message);
    for (; *fragments; fragments++)
        if (!strstr(result.message, *fragments))
            FAIL_AT(file, line, "no \"%s\" in \"%s\"", *fragments, result.message);
    return result;
}

void expect_call_and_id(hprof_result result, const char *call, hprof_id offending_id,
                        const char *file, int line) {
    const size_t length = strlen(call);
    if (strncmp(result.message, call, length) != 0 || result.message[length] != ':')
        FAIL_AT(file, line, "\"%s\" does not begin with %s", result.message, call);
    if (result.id != offending_id)
        FAIL_AT(file, line, "result.id is 0x%" PRIx64 ", not 0x%" PRIx64 ": \"%s\"", result.id,
                offending_id, result.message);
}

/* ---- Reading ------------------------------------------------------------------------------- */

static const void *found(const void *item, const char *what, uint64_t key) {
    if (!item)
        FAIL("the dump has no %s 0x%" PRIx64, what, key);
    return item;
}

static const void *found_named(const void *item, const char *what, const char *name) {
    if (!item)
        FAIL("the dump has no %s %s", what, name);
    return item;
}

const dump_object *object_with_id(const dump *d, hprof_id id) {
    return found(dump_find_object(d, id), "object", id);
}

const dump_class *class_with_id(const dump *d, hprof_id id) {
    return found(dump_find_class(d, id), "class", id);
}

const dump_class *class_named(const dump *d, const char *name) {
    return found_named(dump_find_class_named(d, name), "class", name);
}

const dump_root *root_of(const dump *d, hprof_id id) {
    return found(dump_find_root(d, id), "root", id);
}

const dump_root *thread_with_serial(const dump *d, hprof_serial serial) {
    return found(dump_find_thread(d, serial), "thread", serial);
}

const dump_trace *trace_with_serial(const dump *d, hprof_serial serial) {
    return found(dump_find_trace(d, serial), "trace", serial);
}

const dump_frame *frame_of(const dump *d, hprof_serial trace, size_t depth) {
    return found(dump_trace_frame(d, trace_with_serial(d, trace), depth), "frame at depth", depth);
}

uint64_t field_of(const dump *d, hprof_id instance, const char *name) {
    dump_field field = dump_field_named(d, object_with_id(d, instance), name);
    if (!field.type)
        FAIL("object 0x%" PRIx64 " has no field %s", instance, name);
    return field.bits;
}

uint64_t static_of(const dump *d, hprof_id class_id, const char *name) {
    const dump_class *c = class_with_id(d, class_id);
    const dump_field *field = found_named(dump_find_static(c, name), "static", name);
    return field->bits;
}

uint64_t element_of(const dump *d, hprof_id array, size_t index) {
    const dump_object *object = object_with_id(d, array);
    if (index >= object->count)
        FAIL("object 0x%" PRIx64 " has no element %zu", array, index);
    return dump_element(d, object, index);
}

void expect_text(const dump *d, hprof_id string_id, const char *utf8, const char *file, int line) {
    size_t size;
    char *text = dump_text(d, string_id, &size);
    if (!text)
        FAIL_AT(file, line, "0x%" PRIx64 " is no String with text", string_id);
    if (size != strlen(utf8) || strcmp(text, utf8) != 0)
        FAIL_AT(file, line, "the text is \"%.200s\" (%zu bytes), not \"%.200s\"", text, size, utf8);
    free(text);
}

bool contains_bytes(const void *bytes, size_t size, const void *part, size_t part_size) {
    for (size_t i = 0; i + part_size <= size; i++)
        if (memcmp((const char *)bytes + i, part, part_size) == 0)
            return true;
    return false;
}
