"""An instance of a C type that is uninitialized, or closed, does not harm a dump."""

import subprocess

from dump_test_case import DumpTestCase

# These modules have the types that the dumper has handlers for, or that export a buffer. The
# program never deallocates the instances, because some of the types would crash then.
PROGRAM = """
import contextlib, gc, importlib, os, warnings
warnings.simplefilter("ignore")
gc.disable()
types = []
for name in '''_collections _ctypes _decimal _elementtree _functools _io _pickle _queue _struct
        array builtins ctypes exporter greenlet mmap numpy pyarrow'''.split():
    with contextlib.suppress(ImportError):
        members = vars(importlib.import_module(name)).values()
        types += [member for member in members if isinstance(member, type)]

instances = []
for cls in types:
    with contextlib.suppress(Exception):
        instances.append(cls.__new__(cls))
        instances.append(cls.__new__(cls))
        with contextlib.suppress(Exception):
            instances[-1].__init__(object(), object(), object(), unknown=object())
        instances.append(cls.__new__(type("Subclass", (cls,), {})))
dump()
print(*{type(instance).__name__ for instance in instances}, flush=True)
os._exit(0)
"""


class UninitializedTest(DumpTestCase):
    def test_instance_of_every_c_type(self):
        type_names = self.run_program(PROGRAM).split()
        expected = {"Struct", "StringIO", "BytesIO", "BufferedReader", "Pickler", "Block", "deque"}
        self.assertEqual(expected - set(type_names), set())
        self.assert_complete(self.path.read_bytes())

    def test_struct_with_an_invalid_format(self):
        self.run_program("""
            import struct, warnings
            warnings.simplefilter("ignore")

            class Format(struct.Struct):
                def __init__(self, text):
                    try:
                        super().__init__("not a format")
                    except struct.error:
                        pass

            failed = Format("i")
            dump()
        """)
        self.assertTrue(b"__main__/Format" in self.path.read_bytes())

    def test_program_keeps_its_fault_handler(self):
        source = "import ctypes, exporter; bare = exporter.Block.__new__(exporter.Block); dump()"
        source += "; import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
        command = self.make_command(source + "; ctypes.string_at(0)", "-Xfaulthandler")
        result = subprocess.run(command, capture_output=True, text=True)
        self.assertIn("Fatal Python error: Segmentation fault", result.stderr)
        self.assert_complete(self.path.read_bytes())

    def test_closed_and_released_objects(self):
        self.run_program(
            """
            import io, mmap, pickle
            closed = [io.StringIO("x" * 5000), io.StringIO(), io.BytesIO(bytes(5000))]
            closed += [mmap.mmap(-1, 5000), open("/dev/null", "rb"), (x for x in "ab")]
            closed[1].write("x" * 5000)
            for item in closed:
                item.close()
            released = [memoryview(bytearray(5000)), pickle.PickleBuffer(bytearray(5000))]
            for item in released:
                item.release()
            dump()
            """,
            "-Xdev",
        )
        self.assert_complete(self.path.read_bytes())

    def test_list_during_its_sort(self):
        self.run_program("items = [1]; items.sort(key=lambda item: dump())")
        self.assert_complete(self.path.read_bytes())
