"""SIGINT stops a dump, which leaves no file, and then reaches the program's own handler."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import termios
import textwrap
import time

from dump_test_case import TIMEOUT_SECONDS, DumpTestCase

# One list, whose 200 MB in the dump take long enough to be interrupted.
HEAP = """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
is_waiting = threading.Event()
heap = [None] * 25_000_000
"""


def count_unread_bytes(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {TIMEOUT_SECONDS} seconds")
        time.sleep(0.001)


class InterruptTest(DumpTestCase):
    @contextlib.contextmanager
    def start_program(self, source):
        command = self.make_command(HEAP + textwrap.dedent(source))
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.kill()

    def interrupt_dump(self, source):
        """Returns the program's exit status and the last line that it printed."""
        with self.start_program(source) as process:
            wait_until(lambda: os.listdir(self.directory))
            (partial_path,) = self.directory.iterdir()
            with partial_path.open("rb") as partial:
                process.send_signal(signal.SIGINT)
                self.size_at_signal = os.fstat(partial.fileno()).st_size
                output = b"".join(process.communicate(timeout=TIMEOUT_SECONDS)).decode()
                self.final_size = os.fstat(partial.fileno()).st_size
        return process.returncode, "".join(output.splitlines()[-1:])

    def assert_stopped_at_once(self):
        self.assertEqual(os.listdir(self.directory), [])
        # The library may be writing one part of the list, which is a million ids.
        self.assertLess(self.final_size - self.size_at_signal, 20_000_000)

    def test_default_handler_raises_keyboard_interrupt(self):
        self.assertEqual(self.interrupt_dump("dump()"), (-signal.SIGINT, "KeyboardInterrupt"))
        self.assert_stopped_at_once()

    def test_handler_that_returns_runs_once_and_dump_raises(self):
        result = self.interrupt_dump("""
            calls = []
            signal.signal(signal.SIGINT, lambda number, frame: calls.append(number))
            try:
                dump()
            except InterruptedError:
                print(len(calls), end=" ")
            signal.raise_signal(signal.SIGINT)
            print(len(calls))
        """)
        self.assertEqual(result, (0, "1 2"))
        self.assert_stopped_at_once()

    def test_default_action_kills_the_process_after_the_cleanup(self):
        result = self.interrupt_dump("signal.signal(signal.SIGINT, signal.SIG_DFL); dump()")
        self.assertEqual(result, (-signal.SIGINT, ""))
        self.assert_stopped_at_once()

    def test_dump_on_another_thread_stops(self):
        result = self.interrupt_dump("""
            import concurrent.futures, time
            try:
                future = concurrent.futures.ThreadPoolExecutor().submit(
                    lambda: (is_waiting.wait(), dump()))
                is_waiting.set()
                while True:
                    time.sleep(0.01)
            except KeyboardInterrupt:
                print(type(future.exception()).__name__)
        """)
        self.assertEqual(result, (0, "InterruptedError"))
        self.assert_stopped_at_once()

    def test_ignored_signal_does_not_stop_the_dump(self):
        result = self.interrupt_dump("signal.signal(signal.SIGINT, signal.SIG_IGN); dump()")
        self.assertEqual(result, (0, ""))
        self.assertEqual(os.listdir(self.directory), [self.path.name])

    def test_write_to_a_full_pipe_stops(self):
        for is_blocking in True, False:
            source = f"import os; os.set_blocking(1, {is_blocking}); hprof_dump.dump(1)"
            with self.start_program(source) as process:
                wait_until(lambda: count_unread_bytes(process.stdout) > 30_000)
                process.send_signal(signal.SIGINT)
                self.assertEqual(process.wait(TIMEOUT_SECONDS), -signal.SIGINT)
                self.assertEqual(process.stderr.read().split()[-1], b"KeyboardInterrupt")
