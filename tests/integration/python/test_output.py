"""The outputs of dump(), its errors, and the summary that it returns."""

import bz2
import errno
import gzip
import io
import lzma
import os
import resource
import socket
import ssl
import subprocess

import hprof_dump
from dump_test_case import DumpTestCase


class PathTest(DumpTestCase):
    def test_path_may_be_text_bytes_or_path_like(self):
        for path in self.path, f"{self.path}日本\udcff", bytes(self.path) + b"\xfe":
            hprof_dump.dump(path)
            with open(path, "rb") as file:
                self.assert_complete(file.read())

    def test_other_arguments_are_rejected(self):
        for output in None, True, 1.5, []:
            with self.assertRaisesRegex(TypeError, "a path, a file descriptor or an object with"):
                hprof_dump.dump(output)
        self.assertRaises(ValueError, hprof_dump.dump, f"{self.path}\0")
        self.assertRaises(TypeError, hprof_dump.dump, self.path, True)

    def test_existing_file_stays(self):
        self.path.write_text("kept")
        with self.assertRaises(FileExistsError) as raised:
            self.dump()
        self.assertEqual(raised.exception.filename, self.path)
        self.assertEqual(self.path.read_text(), "kept")

    def test_missing_directory_is_an_os_error(self):
        self.assertRaises(FileNotFoundError, hprof_dump.dump, self.path / "below")

    def test_failed_write_is_an_os_error_and_leaves_nothing(self):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        try:
            with self.assertRaises(OSError) as raised:
                hprof_dump.dump(self.path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertEqual(raised.exception.errno, errno.EFBIG)
        self.assertEqual(os.listdir(self.directory), [])


class StreamTest(DumpTestCase):
    def start_copying(self, command, source):
        """Starts a process that reads `source` and writes to self.path."""
        with self.path.open("wb") as file:
            return subprocess.Popen(command, stdin=source, stdout=file)

    def test_descriptor_stays_open_at_the_end_of_the_dump(self):
        with self.path.open("wb") as file:
            summary = hprof_dump.dump(file.fileno())
            self.assertEqual(os.lseek(file.fileno(), 0, os.SEEK_CUR), summary.file_size)
        self.assert_complete(self.path.read_bytes())

    def test_buffered_bytes_precede_the_dump(self):
        with self.path.open("wb") as file:
            file.write(b"prefix")
            hprof_dump.dump(file)
        contents = self.path.read_bytes()
        self.assertEqual(contents[:6], b"prefix")
        self.assert_complete(contents[6:])

    def test_pipe_to_gzip(self):
        with self.start_copying(["gzip", "-1"], subprocess.PIPE) as compressor:
            summary = hprof_dump.dump(compressor.stdin)
        contents = gzip.decompress(self.path.read_bytes())
        self.assert_complete(contents)
        self.assertEqual(len(contents), summary.file_size)

    def test_non_blocking_socket(self):
        sender, receiver = socket.socketpair()
        with receiver, self.start_copying(["cat"], receiver), sender:
            sender.setblocking(False)
            summary = hprof_dump.dump(sender)
        self.assert_complete(self.path.read_bytes())
        self.assertEqual(self.path.stat().st_size, summary.file_size)

    def test_pipe_needs_no_temporary_file(self):
        printed = self.run_program("""
            import resource, subprocess
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
            floats = [i / 7 for i in range(200_000)]
            with subprocess.Popen(["wc", "-c"], stdin=subprocess.PIPE) as counter:
                summary = hprof_dump.dump(counter.stdin)
            print(summary.file_size)
        """)
        received_size, file_size = map(int, printed.split())
        self.assertEqual(received_size, file_size)
        self.assertGreater(file_size, 5_000_000)

    def test_closed_pipe_is_a_broken_pipe_error(self):
        read_end, write_end = os.pipe()
        os.close(read_end)
        self.addCleanup(os.close, write_end)
        self.assertRaises(BrokenPipeError, hprof_dump.dump, write_end)

    def test_unusable_descriptors_are_errors(self):
        self.path.touch()
        with self.path.open("rb") as file:
            descriptor = file.fileno()
            with self.assertRaises(OSError) as read_only:
                hprof_dump.dump(descriptor)
        with self.assertRaises(OSError) as closed:
            hprof_dump.dump(descriptor)
        self.assertEqual([read_only.exception.errno, closed.exception.errno], [errno.EBADF] * 2)
        self.assertRaises(ValueError, hprof_dump.dump, -1)
        self.assertRaises(ValueError, hprof_dump.dump, file)
        self.assertRaises(io.UnsupportedOperation, hprof_dump.dump, io.BytesIO())

    def test_stream_that_would_be_bypassed_is_rejected(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        encrypted = context.wrap_socket(socket.socket(socket.AF_UNIX))
        streams = [module.open(self.path, "wb") for module in (gzip, bz2, lzma)]
        streams += [io.BufferedWriter(gzip.open(self.path, "wb")), gzip.open(self.path, "wt")]
        streams += [encrypted.makefile("wb"), encrypted]
        for stream in streams:
            with stream, self.assertRaisesRegex(TypeError, "would bypass the .* such as gzip"):
                hprof_dump.dump(stream)

    def test_no_descriptor_leaks(self):
        descriptors = os.listdir("/proc/self/fd")
        with self.path.open("wb") as file:
            hprof_dump.dump(file)
        self.assertEqual(os.listdir("/proc/self/fd"), descriptors)


class SummaryTest(DumpTestCase):
    def test_file_size_is_exact(self):
        summary = hprof_dump.dump(self.path)
        self.assertIsInstance(summary, hprof_dump.Summary)
        self.assertEqual(summary.file_size, self.path.stat().st_size)

    def test_invisible_memory_is_resident_but_not_accounted(self):
        printed = self.run_program("""
            import ctypes, os
            malloc = ctypes.CDLL(None).malloc
            malloc.restype = ctypes.c_void_p
            before = dump()
            os.remove(path)
            visible = bytearray(b"x") * 30_000_000
            ctypes.memset(malloc(50_000_000), 1, 50_000_000)
            after = dump()
            print(after.accounted_size - before.accounted_size)
            print(after.resident_size - before.resident_size)
        """)
        accounted_growth, resident_growth = map(int, printed.split())
        self.assertAlmostEqual(accounted_growth, 30_000_000, delta=100_000)
        self.assertAlmostEqual(resident_growth, 80_000_000, delta=8_000_000)

    def test_stream_accounts_for_the_same_bytes_as_a_path(self):
        with open(os.devnull, "wb") as null:
            sizes = [hprof_dump.dump(output).accounted_size for output in (self.path, null)]
        self.assertAlmostEqual(*sizes, delta=1000)
