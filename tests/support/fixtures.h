/* The one header that a cmocka test needs:
 *
 *     #include "support/fixtures.h"
 *
 *     static void string_shows_its_text(void **state) {
 *         hprof_writer *w = open_memory(state);
 *         hprof_id id = hprof_string(w, HPROF_NEW, "hi", 2);
 *         dump *d = close_and_read(w);
 *         assert_text(d, id, "hi");
 *         dump_free(d);
 *     }
 *
 *     int main(void) {
 *         const struct CMUnitTest tests[] = {in_each_layout(string_shows_its_text)};
 *         return cmocka_run_group_tests(tests, NULL, NULL);
 *     }
 *
 * Whatever a function here expects and does not find fails the test. */
#ifndef TESTS_FIXTURES_H
#define TESTS_FIXTURES_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "hprof_writer.h"
#include "random.h"
#include "scratch.h"
#include "support/fakes/doubles.h"
#include "support/parser/dump.h"

/* ---- Opening ------------------------------------------------------------------------------- */

enum { FIXED_TIME_MS = 1000000007 };

/* Whether the library has paths, descriptors and a clock. A test that needs them calls require_os
 * first, which skips it otherwise. */
#ifdef HPROF_NO_OS
enum { HAS_OS = 0 };
#else
enum { HAS_OS = 1 };
#endif
void require_os(void);

extern const hprof_options standard_8, standard_4, android_4;

/* Entries for a list of tests, in place of cmocka_unit_test. */
/* clang-format off */
#define in_layout(test, layout) {#test " (" #layout ")", test, NULL, NULL, (void *)&(layout)}
/* clang-format on */
#define in_each_layout(test) \
    in_layout(test, standard_8), in_layout(test, standard_4), in_layout(test, android_4)

/* The test's layout, with `id_size` and a fixed time; standard_8 for a plain cmocka_unit_test. */
hprof_options options_for(void **state);
hprof_writer *open_memory(void **state);

/* Returns the result of fopen or the like, which must not be NULL. */
FILE *expect_open(FILE *file);

/* ---- Closing ------------------------------------------------------------------------------- */

/* Expects HPROF_OK. Any `data` is yours to free. */
hprof_result close_ok(hprof_writer *w);

/* For a memory writer: close_ok, then read_strictly. dump_free frees the bytes too. */
dump *close_and_read(hprof_writer *w);
dump *close_and_read_allowing(hprof_writer *w, unsigned allow);

/* Parses, and expects every strict rule to hold but those in `allow`. The bytes are borrowed. */
dump *read_strictly(const void *bytes, size_t size, unsigned allow);
dump *read_file_strictly(const char *path, unsigned allow);

/* Closes the writer, expects the status and each of the fragments in the message ("" for any), and
 * returns the result: assert_rejected(w, "vm.Node", "weight"); */
#define assert_rejected(w, ...) assert_fails(w, HPROF_MISUSE, __VA_ARGS__)
#define assert_fails(w, status, ...) \
    expect_failure(w, status, (const char *const[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)
hprof_result expect_failure(hprof_writer *w, hprof_status status, const char *const *fragments,
                            const char *file, int line);

/* assert_rejected for a message that begins with this call's name, and a result with this id:
 * assert_rejected_by(w, "hprof_instance", 0x1000, "vm.Node", "weight"); */
#define assert_rejected_by(w, call, offending_id, ...) \
    expect_call_and_id(assert_rejected(w, __VA_ARGS__), call, offending_id, __FILE__, __LINE__)
void expect_call_and_id(hprof_result result, const char *call, hprof_id offending_id,
                        const char *file, int line);

/* ---- Reading: dump.h's look-ups, for what must be there ------------------------------------ */

const dump_object *object_with_id(const dump *d, hprof_id id);
const dump_class *class_with_id(const dump *d, hprof_id id);
const dump_class *class_named(const dump *d, const char *name);
const dump_root *root_of(const dump *d, hprof_id id);
const dump_root *thread_with_serial(const dump *d, hprof_serial serial);
const dump_trace *trace_with_serial(const dump *d, hprof_serial serial);
const dump_frame *frame_of(const dump *d, hprof_serial trace, size_t depth);

/* Zero-extended bits, as in hprof_value: compare with hprof_int16(-1).bits. */
uint64_t field_of(const dump *d, hprof_id instance, const char *name);
uint64_t static_of(const dump *d, hprof_id class_id, const char *name);
uint64_t element_of(const dump *d, hprof_id array, size_t index);

#define assert_text(d, string_id, utf8) expect_text(d, string_id, utf8, __FILE__, __LINE__)
void expect_text(const dump *d, hprof_id string_id, const char *utf8, const char *file, int line);

bool contains_bytes(const void *bytes, size_t size, const void *part, size_t part_size);

#endif
