"""The fixture of the tests that call hprof_dump.dump."""

import importlib.util
import pathlib
import subprocess
import sys
import tempfile
import textwrap
import unittest

import hprof_dump

HEADER = b"JAVA PROFILE 1.0.2\0"
HEAP_DUMP_END = b"\x2c" + bytes(8)
TIMEOUT_SECONDS = 300


def requires(module):
    return unittest.skipUnless(importlib.util.find_spec(module), f"requires {module}")


class DumpTestCase(unittest.TestCase):
    def setUp(self):
        self.directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.directory / "heap.hprof"

    def dump(self, **options):
        """Dumps this process, and returns the file's contents."""
        hprof_dump.dump(self.path, **options)
        contents = self.path.read_bytes()
        self.path.unlink()
        return contents

    def make_command(self, source, *options):
        """Returns the command for a program that has `path`, and `dump()` to dump to it."""
        prologue = f"import functools, hprof_dump; path = {str(self.path)!r}\n"
        prologue += "dump = functools.partial(hprof_dump.dump, path)\n"
        return [sys.executable, "-B", *options, "-c", prologue + textwrap.dedent(source)]

    def run_program(self, source, *options):
        """Runs such a program, which must succeed, and returns what it printed."""
        command = self.make_command(source, *options)
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def assert_complete(self, contents):
        self.assertEqual((contents[: len(HEADER)], contents[-9:]), (HEADER, HEAP_DUMP_END))
