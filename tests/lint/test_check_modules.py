"""Runs check_modules.py on a small library that follows the rules, and on changes to it."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECKER = Path(__file__).with_name("check_modules.py")

HEADER = """
void *memset(void *, int, __SIZE_TYPE__);
void *memcpy(void *, const void *, __SIZE_TYPE__);
typedef struct hprof_writer hprof_writer;
typedef struct { int id_size; } hprof_options;
"""

LIBRARY = """/* Leaf modules:
 *     buffer    a description that continues
 *               on a second line
 *     bytes     has no struct
 *
 * Other modules:
 *     output    its struct is embedded in the writer */
#include "library.h"
/* PREAMBLE */
/* ==== Module: bytes ==== */
static int bytes_get_zero(void) { return 0; }
/* ==== Module: buffer ==== */
typedef struct {
    int size, counts[4], grid[2][2];
    char *data;
    union { int whole; char parts[4]; } word;
} buffer;
typedef struct buffer_page page;
struct buffer_page { int used; };
#define CLEAR(b) ((b)->size = 0)
static void buffer_clear(buffer *b) { CLEAR(b); }
static int buffer_get_size(const buffer *b) { return b->size; }
/* BUFFER */
/* ==== Module: output ==== */
struct output { int position; buffer pending; };
/* ==== Module: writer ==== */
struct hprof_writer { int status; struct output output; hprof_options options; };
static void writer_fail(hprof_writer *w) { w->status = 1; }
/* ==== Module: output ==== */
static void output_flush(hprof_writer *w, buffer *b, page *pages) {
    /* STATEMENT */
}
void hprof_flush(hprof_writer *w) { w->output.position++; }
/* END */
"""

FOREIGN_WRITES = {
    "w->status = 1;": "hprof_writer.status of module writer",
    "b->size += 2;": "buffer.size",
    "b->size++;": "buffer.size",
    "--(*b).size;": "buffer.size",
    "for (;; b->data++) {}": "buffer.data",
    "int size = b->size = 1;": "buffer.size",
    "CLEAR(b);": "buffer.size",
    "w->output.pending.size = 0;": "buffer.size",
    "b->word.whole = 0;": "(unnamed).whole of module buffer",
    "b->counts[1] = 0;": "buffer.counts",
    "b->grid[1][0] |= 1;": "buffer.grid",
    "*(b->counts + 1) = 0;": "buffer.counts",
    "*(w ? &b->size : &w->output.position) = 0;": "buffer.size",
    "pages[1].used = 0;": "buffer_page.used",
    "pages[1] = pages[0];": "buffer_page.*",
    "*b = w->output.pending;": "buffer.*",
    "buffer copy = *b; copy.size = 0;": "buffer.size",
    "memset(&b->size, 0, sizeof b->size);": "buffer.size",
    "memset(b->counts, 0, sizeof b->counts);": "buffer.counts",
    "memset(b, 0, sizeof *b);": "buffer.*",
    "memcpy((char *)&b->counts[1] + 1, w, 1);": "buffer.counts",
    "__builtin_memmove(b->counts + 1, b->counts, 4);": "buffer.counts",
}

PERMITTED_STATEMENTS = [
    "w->output.position = b->size;",
    "w->output.pending = *b;",
    "w->options.id_size = 8;",
    "buffer_clear(&w->output.pending);",
    "buffer empty = {0}; empty = *b;",
    "buffer empty; memset(&empty, 0, sizeof empty);",
    "b->data[b->size] = 0;",
    "memcpy(b->data + b->size, b->counts, 4);",
    "b++;",
]


def run_checker(marker="/* END */", replacement=""):
    """Checks LIBRARY with marker replaced, and returns the completed process."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "library.h").write_text(HEADER)
        Path(directory, "library.c").write_text(LIBRARY.replace(marker, replacement))
        command = [sys.executable, "-B", CHECKER, "library.c", os.environ.get("CLANG", "clang-22")]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


class CheckModulesTest(unittest.TestCase):
    def assert_accepted(self, result):
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def assert_rejected(self, result, expected_message):
        self.assertEqual(result.returncode, 1)
        self.assertIn(expected_message, result.stderr)
        self.assertEqual(result.stderr.count("error:"), 1, result.stderr)

    def test_writer_share_at_the_limit_is_printed_and_accepted(self):
        result = run_checker()
        self.assert_accepted(result)
        self.assertIn(
            "4 modules; 2 of 5 static functions take hprof_writer *: 40.0%", result.stdout
        )

    def test_writer_share_above_the_limit_is_rejected(self):
        result = run_checker("/* END */", "static void output_end(const struct hprof_writer *w) {}")
        self.assert_rejected(result, "3 of 6 static functions take hprof_writer *: 50.0%, above")

    def test_write_to_a_foreign_struct_is_rejected_with_its_line(self):
        line = LIBRARY.split("\n").index("    /* STATEMENT */") + 1
        for statement, target in FOREIGN_WRITES.items():
            with self.subTest(statement):
                result = run_checker("/* STATEMENT */", statement)
                self.assert_rejected(result, f".c:{line}: error: module output writes {target}")

    def test_write_in_a_public_function_is_rejected(self):
        result = run_checker("w->output.position++", "w->status++")
        self.assert_rejected(result, "module output writes hprof_writer.status")

    def test_reads_initializers_and_own_writes_are_accepted(self):
        for statement in PERMITTED_STATEMENTS:
            with self.subTest(statement):
                self.assert_accepted(run_checker("/* STATEMENT */", f"{statement} (void)0;"))

    def test_static_function_without_the_prefix_is_rejected(self):
        for code in [
            "static void outputs(void) {}",
            "static void outputs(void); void outputs() {}",
        ]:
            with self.subTest(code):
                result = run_checker("/* END */", code)
                self.assert_rejected(result, "function outputs lacks the prefix output_")

    def test_definition_above_the_first_module_is_rejected(self):
        for code in [
            "static void stray(void) {}",
            "static int stray(int *a) { return *a; }",
            "struct stray { int x; };",
        ]:
            with self.subTest(code):
                result = run_checker("/* PREAMBLE */", code)
                self.assert_rejected(result, "stray is outside every module")

    def test_integer_function_above_the_first_module_is_accepted(self):
        self.assert_accepted(run_checker("/* PREAMBLE */", "static int neg(int a) { return -a; }"))

    def test_leaf_below_the_writer_is_rejected(self):
        result = run_checker("/* END */", "/* ==== Module: bytes ==== */")
        self.assert_rejected(result, "leaf module bytes is not above struct hprof_writer")

    def test_leaf_that_takes_the_writer_is_rejected(self):
        result = run_checker("/* BUFFER */", "void hprof_clear(hprof_writer *w) {}")
        self.assert_rejected(result, "leaf function hprof_clear takes hprof_writer *")

    def test_index_that_does_not_match_the_modules_is_rejected(self):
        self.assert_rejected(run_checker("Leaf modules:", "Leaves:"), "no module is listed")
        self.assert_rejected(run_checker("bytes     has", "bytes, utf  has"), "utf has no section")


if __name__ == "__main__":
    unittest.main()
