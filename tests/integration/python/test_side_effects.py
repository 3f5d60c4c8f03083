"""A dump leaves the program as it was, and runs none of its code."""

import ctypes
import gc
import mmap
import sys
import threading
import types
import unittest
import warnings
import weakref

import exporter
import hprof_dump
from dump_test_case import DumpTestCase, requires


class Plain:
    def __init__(self) -> None:
        self.value = [1]


class SideEffectsTest(DumpTestCase):
    def test_no_user_code_runs(self) -> None:
        calls: list[object] = []

        def spy(*arguments: object) -> int:
            calls.append(arguments)
            return 0

        hooks = ["sizeof", "getattribute", "getattr", "len", "iter", "repr", "index", "del"]
        namespace = {f"__{hook}__": spy for hook in hooks}
        meta = type("Meta", (type,), namespace)
        bases = object, list, dict, str, int, float, bytes, tuple
        spies = [meta("Spy", (base,), namespace)() for base in bases]
        shadowed = type("Shadowed", (Plain,), {})()
        type(shadowed).value = property(spy)
        garbage = meta("Garbage", (list,), namespace)()
        list.append(garbage, garbage)
        gc.collect()
        del garbage
        calls.clear()
        gc.disable()
        self.addCleanup(gc.enable)
        self.dump()
        self.assertEqual(len(calls), 0)
        del spies

    def test_no_key_is_compared_or_hashed(self) -> None:
        calls: list[object] = []

        class Key(str):
            def __hash__(self) -> int:
                calls.append(self)
                return str.__hash__(self)

            def __eq__(self, other: object) -> bool:
                calls.append(self)
                return False

        names = [
            "__name__",
            "__module__",
            "__sizeof__",
            "value",
            "_name",
            "_active",
            "threading",
            "modules",
        ]
        instance, module = Plain(), types.ModuleType("keyed")
        module.__dict__.clear()
        for namespace in vars(instance), vars(module), vars(sys), vars(threading), sys.modules:
            for key in map(Key, names):
                namespace[key] = None
                self.addCleanup(namespace.pop, key)
        with warnings.catch_warnings(action="ignore"):
            keyed = type("Keyed", (), dict.fromkeys(map(Key, names)))()
        scope = {Key("__name__"): None, "self": self, "calls": calls, "dump": hprof_dump.dump}
        exec("calls.clear(); dump(self.path); count = len(calls)", scope)
        self.assertEqual(scope["count"], 0)
        del keyed

    def test_no_hook_is_called_and_nothing_is_imported(self) -> None:
        printed = self.run_program(
            """
            import gc, sys
            events = []
            sys.addaudithook(lambda event, arguments: events.append(event))
            gc.callbacks.append(lambda phase, info: events.append(phase))
            modules = set(sys.modules)
            gc.collect()
            events.clear()
            dump()
            print(events, set(sys.modules) - modules)
        """,
            "-S",
        )
        self.assertEqual(printed, "[] set()\n")

    def test_other_threads_see_no_error(self) -> None:
        errors: list[Exception] = []
        stop = threading.Event()

        def build_tuples() -> None:
            while not stop.is_set():
                try:
                    tuple(n for n in range(200))
                except Exception as error:
                    errors.append(error)

        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        lists = [[] for _ in range(300_000)]
        thread = threading.Thread(target=build_tuples)
        thread.start()
        try:
            for _ in range(10):
                self.dump()
        finally:
            stop.set()
            thread.join()
        self.assertEqual(errors, [])
        del lists

    def test_locals_may_be_iterated(self) -> None:
        first = second = 1
        names = []
        for name in locals():
            self.dump()
            names.append(name)
        self.assertEqual(names, ["self", "first", "second", "names"])

    def test_names_gain_no_cached_encoding(self) -> None:
        instance, name = Plain(), "名" + str(id(self))
        vars(instance)[name] = 1
        size = sys.getsizeof(name)
        self.assertTrue(name.encode() in self.dump())
        self.assertEqual(sys.getsizeof(name), size)

    def test_collector_stays_as_it_was(self) -> None:
        for switch, enabled in (gc.disable, False), (gc.enable, True):
            switch()
            self.dump()
            self.assertEqual(gc.isenabled(), enabled)

    def test_objects_keep_their_generations_order_and_counts(self) -> None:
        printed = self.run_program("""
            import gc, sys
            gc.disable()
            frozen = [[] for _ in range(100)]
            gc.freeze()
            old = [[] for _ in range(100)]
            gc.collect()
            young = [[] for _ in range(100)]
            ids = {id(item) for item in frozen + old + young}

            def state():
                return [(generation, id(item), sys.getrefcount(item)) for generation in range(3)
                        for item in gc.get_objects(generation) if id(item) in ids]

            before = state()
            dump()
            print(state() == before, len(before))
            gc.unfreeze()
            print(len(state()))
        """)
        self.assertEqual(printed, "True 200\n300\n")

    def test_finalizer_runs_once_though_it_dumps_during_a_collection(self) -> None:
        calls: list[int] = []
        revived: list[object] = []

        class Cycle:
            def __del__(cycle) -> None:
                calls.append(len(self.dump()))
                revived.append(cycle)

        for _ in range(3):
            cycle = Cycle()
            cycle.parts = [cycle, Plain(), self]
        del cycle
        gc.collect()
        self.dump()
        self.assertEqual([cycle.parts[1].value for cycle in revived], [[1]] * 3)
        revived.clear()
        gc.collect()
        self.assertEqual(len(calls), 3)
        self.assertFalse(any(type(item) is Cycle for item in gc.get_objects()))

    def test_freed_operands_are_not_read(self) -> None:
        printed = self.run_program("""
            import os

            class Dumper:
                def __del__(self):
                    dump()
                    print(os.path.getsize(path) > 0)
                    os.remove(path)

            def takes_nothing():
                pass

            for callee in takes_nothing, max:
                try:
                    callee(bytes(50_000_000), Dumper())
                except TypeError:
                    pass
        """)
        self.assertEqual(printed, "True\nTrue\n")

    @requires("numpy")
    def test_half_destroyed_element_is_not_read(self) -> None:
        printed = self.run_program("""
            import numpy

            class Dumper:
                def __del__(self):
                    print(dump().file_size > 0)

            array = numpy.empty(1, object)
            array[0] = [Dumper(), bytes(50_000_000)]
            array[0] = None
        """)
        self.assertEqual(printed, "True\n")

    def test_dump_at_shutdown(self) -> None:
        self.run_program("""
            class Dumper:
                def __del__(self, dump=dump):
                    dump()

            last = Dumper()
        """)
        self.assertTrue(b"__main__/Dumper" in self.path.read_bytes())

    @unittest.skipIf(sys.version_info < (3, 12), "needs a GIL for each interpreter")
    def test_running_subinterpreter_is_left_alone(self) -> None:
        self.run_program("""
            import os, sys, threading
            name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
            module = __import__(name)
            started, stop = os.pipe(), os.pipe()
            os.set_blocking(stop[0], False)
            work = f'''if True:
                import os
                text = "there" * int("3")
                os.write({started[1]}, b"x")
                while True:
                    lists = [[(n, str(n))] for n in range(5000)]
                    try:
                        os.read({stop[0]}, 1)
                        break
                    except BlockingIOError:
                        pass
            '''
            other = module.create()
            thread = threading.Thread(target=module.run_string, args=(other, work))
            thread.start()
            os.read(started[0], 1)
            text = "here" * int("3")
            for _ in range(30):
                if os.path.exists(path):
                    os.remove(path)
                dump()
            os.write(stop[1], b"x")
            thread.join()
            module.destroy(other)
        """)
        contents = self.path.read_bytes()
        self.assertEqual((b"here" * 3 in contents, b"there" * 3 in contents), (True, False))

    def test_local_is_not_kept_alive(self) -> None:
        local = Plain()
        reference = weakref.ref(local)
        self.dump()
        del local
        self.assertIsNone(reference())

    def test_dump_from_a_tracer_leaves_the_locals(self) -> None:
        def tracer(frame: types.FrameType, event: str, argument: object) -> None:
            if frame.f_code is traced.__code__:
                self.dump()

        def traced(argument: int) -> int:
            return argument

        sys.settrace(tracer)
        self.addCleanup(sys.settrace, None)
        self.assertEqual(traced(7), 7)

    def test_instances_do_not_gain_a_dict(self) -> None:
        instances = [Plain() for _ in range(1000)]
        self.dump()
        self.assertFalse(any(type(part) is dict for part in gc.get_referents(*instances)))

    def test_nothing_leaks(self) -> None:
        instance = Plain()

        def counts_after_a_dump() -> list[int]:
            self.dump()
            gc.collect()
            return [sys.getrefcount(item) for item in (instance, instance.value, Plain, self.path)]

        counts = counts_after_a_dump()
        blocks = sys.getallocatedblocks()
        for _ in range(10):
            self.assertEqual(counts_after_a_dump(), counts)
        self.assertLess(sys.getallocatedblocks() - blocks, 10)

    def test_python_buffer_methods_are_not_called(self):
        calls = []

        def spy(*arguments):
            calls.append(arguments)
            return memoryview(b"")

        hooks = dict.fromkeys(["__buffer__", "__release_buffer__", "__sizeof__"], spy)
        exporters = [
            type("Exporter", (), hooks)(),
            type("Block", (exporter.Block,), hooks)(5000),
            type("Map", (mmap.mmap,), hooks)(-1, 5000),
            type("Array", (ctypes.c_char * 5000,), hooks)(),
        ]
        self.dump()
        self.assertEqual(calls, [])
        del exporters

    def test_extension_cannot_call_back_into_python(self):
        calls = []
        block = exporter.Block(5000, lambda: calls.append("called"))
        self.dump()
        self.assertEqual(calls, [])
        memoryview(block)
        self.assertEqual(calls, ["called"])

    def test_every_export_is_released(self):
        memory = mmap.mmap(-1, 5000)
        reference_count = sys.getrefcount(memory)
        self.dump()
        self.assertEqual(sys.getrefcount(memory), reference_count)
        memory.close()  # This raises BufferError while an export remains.

    @requires("pyarrow")
    def test_arrow_extension_type_is_not_deserialized(self):
        printed = self.run_program("""
            import pyarrow
            calls = []

            class Spy(pyarrow.ExtensionType):
                def __init__(self):
                    super().__init__(pyarrow.int64(), "test.spy")

                def __arrow_ext_serialize__(self):
                    return b""

                @classmethod
                def __arrow_ext_deserialize__(cls, storage_type, serialized):
                    calls.append(cls)
                    return cls()

            column = pyarrow.ExtensionArray.from_storage(Spy(), pyarrow.array(range(1000)))
            table = pyarrow.table({"column": column})
            del column
            calls.clear()
            dump()
            print(calls)
        """)
        self.assertEqual(printed, "[]\n")
