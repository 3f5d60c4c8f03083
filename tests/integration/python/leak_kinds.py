"""The kinds of object that plant_leak.py leaks. Each is a function from a number to an object."""

import array
import builtins
import collections
import ctypes
import datetime
import decimal
import functools
import importlib.util
import io
import mmap
import pickle
import tempfile
import types

import exporter

LARGE_SIZE = 400_000


class Plain:
    def __init__(self, number):
        self.number = number + 2000
        self.ratio = number / 7


class Slotted:
    __slots__ = ("number", "ratio")
    __init__ = Plain.__init__


class WithDict:
    def __init__(self, number):
        Plain.__init__(self, number)
        vars(self)


class Wide:
    def __init__(self, number):
        for i in range(12):
            setattr(self, f"field{i}", number / (i + 1))


class Base:
    """A class is listed in a table of its base, and that of `object` grows in large steps."""


class Text(str):
    pass


Pair = collections.namedtuple("Pair", "number ratio")


def make_closure(payload):
    return lambda *arguments: payload


def generate(payload):
    yield payload


async def return_later(payload):
    await types.coroutine(generate)(None)
    return payload


def start_coroutine(payload):
    coroutine = return_later(payload)
    coroutine.send(None)
    return coroutine


def catch_exception(payload):
    try:
        return 1 / 0
    except ZeroDivisionError as error:
        return error


def fill_cache(maxsize):
    cached = functools.lru_cache(maxsize)(bytes)
    for size in range(1000, 1100):
        cached(size)
    return cached


def write_in_parts(stream, part):
    for number in range(LARGE_SIZE // 100):
        stream.write(part(number))
    return stream


def fill_anonymous_map(flags):
    memory = mmap.mmap(-1, 20 * LARGE_SIZE, flags)
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1
    return memory


def map_file(map_path):
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(100 * LARGE_SIZE)
        # The list gives the leak a size, against which the file's would stand out.
        return [map_path(file), bytes(LARGE_SIZE)]


def share_buffer(base):
    """Returns the base, and overlapping views of it in every way of making one."""
    views = [exporter.View(base, start, LARGE_SIZE // 2) for start in (0, 0, 1000)]
    return [base, *views, memoryview(base)[1:], pickle.PickleBuffer(base)]


def read_resident_size():
    with open("/proc/self/smaps_rollup") as lines:
        return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Rss:"))


KINDS = {
    "floats": lambda i: i / 7,
    "ints": lambda i: i + 2000,
    "large ints": lambda i: 1 << 40 + i % 300,
    "empty lists": lambda i: [],
    "small lists": lambda i: [i + 2000, i / 7],
    "large lists": lambda i: [k + 2000 for k in range(5000)],
    "tuples": lambda i: (i + 2000, i / 7),
    "namedtuples": lambda i: Pair(i + 2000, i / 7),
    "sets": lambda i: {i + 2000, i / 7, -i - 2000},
    "large sets": lambda i: {k / 7 for k in range(3000)},
    "deques": lambda i: collections.deque([i + 2000, i / 7]),
    "small dicts": lambda i: {"number": i + 2000, "name": f"user {i}"},
    "large dicts": lambda i: {f"key {k}": k / 7 for k in range(3000)},
    "dicts with int keys": lambda i: {k + 2000: None for k in range(300)},
    "ordered dicts": lambda i: collections.OrderedDict((f"key {k}", k / 7) for k in range(30)),
    "default dicts": lambda i: collections.defaultdict(list, {i / 7: [i / 3]}),
    "short strings": lambda i: f"{i}" + "x" * (i % 16),
    "short bytes": lambda i: bytes(2 + i % 16),
    "medium strings": lambda i: f"{i}" + "x" * (50 + i % 50),
    "long strings": lambda i: f"{i}" + "x" * 10_000,
    "truncated strings": lambda i: f"{i}" + "x" * LARGE_SIZE,
    "Latin-1 strings": lambda i: f"{i}" + "é" * (1 + i % 1000),
    "short Japanese strings": lambda i: f"{i}" + "語" * (1 + i % 200),
    "emoji strings": lambda i: f"{i}😀" + "x" * (i % 200),
    "str subclasses": lambda i: Text("x" * (i % 200)),
    "long bytes": lambda i: bytes(100_000),
    "bytearrays": lambda i: bytearray(i % 1000),
    "arrays": lambda i: array.array("d", range(i % 1000)),
    "decimals": lambda i: decimal.Decimal(i),
    "datetimes": lambda i: datetime.datetime.fromtimestamp(i, datetime.UTC),
    "instances": Plain,
    "instances with a dict": WithDict,
    "instances with slots": Slotted,
    "wide instances": Wide,
    "namespaces": lambda i: types.SimpleNamespace(number=i + 2000, ratio=i / 7),
    "classes": lambda i: type(f"Leaked{i}", (Base,), {"table": bytes(20_000)}),
    "classes of instances": lambda i: type("Leaked", (Base,), {"table": bytes(20_000)})(),
    "closures": lambda i: make_closure(bytes(100 + i % 100)),
    "generators": lambda i: generate(bytes(100 + i % 100)),
    "coroutines": lambda i: start_coroutine(bytes(100 + i % 100)),
    "exceptions": lambda i: catch_exception(bytes(100 + i % 100)),
    "bounded caches": lambda i: fill_cache(1000),
    "unbounded caches": lambda i: fill_cache(None),
    "BytesIO": lambda i: io.BytesIO(bytes(LARGE_SIZE)),
    "written BytesIO": lambda i: write_in_parts(io.BytesIO(), lambda k: b"%100d" % k),
    "exported BytesIO": lambda i: io.BytesIO(bytes(LARGE_SIZE)).getbuffer(),
    "StringIO": lambda i: io.StringIO("x" * LARGE_SIZE),
    "written StringIO": lambda i: write_in_parts(io.StringIO(), lambda k: f"{k:100}"),
    "written wide StringIO": lambda i: write_in_parts(io.StringIO(), lambda k: f"{k:500}語"),
    "ctypes arrays": lambda i: (ctypes.c_char * LARGE_SIZE)(),
    "ctypes rows": lambda i: list((ctypes.c_char * LARGE_SIZE * 3)()),
    "ctypes views": lambda i: (ctypes.c_char * LARGE_SIZE).from_buffer(bytearray(LARGE_SIZE)),
    "shared anonymous maps": lambda i: fill_anonymous_map(mmap.MAP_SHARED),
    "private anonymous maps": lambda i: fill_anonymous_map(mmap.MAP_PRIVATE),
    "mapped files": lambda i: map_file(lambda file: mmap.mmap(file.fileno(), 0)),
    "extension buffers": lambda i: exporter.Block(LARGE_SIZE),
    "hidden bases": lambda i: exporter.View(bytes(LARGE_SIZE), 0, LARGE_SIZE),
    "shared extension buffers": lambda i: share_buffer(exporter.Block(LARGE_SIZE)),
    "shared bytes": lambda i: share_buffer(bytes(LARGE_SIZE)),
    "shared bytearrays": lambda i: share_buffer(bytearray(LARGE_SIZE)),
    "shared arrays": lambda i: share_buffer(array.array("b", bytes(LARGE_SIZE))),
}

# All the Strings of a dump share one header size, but CPython's is larger for text that is not
# ASCII. Such tiny strings have their size only when they are most of the strings, as in a leak.
SOLITARY_KINDS = {"short Latin-1 strings": lambda i: f"{i}" + "é" * (1 + i % 16)}

# For the kinds with memory that tracemalloc does not see, a function that measures that memory.
EXTERNAL_COUNTERS = dict.fromkeys(
    ["shared anonymous maps", "private anonymous maps"], read_resident_size
)

if hasattr(builtins, "frozendict"):
    KINDS["frozendicts"] = lambda i: builtins.frozendict({f"{k:100}": None for k in range(30)})

if importlib.util.find_spec("greenlet"):
    import greenlet

    def suspend_greenlet(number):
        def run():
            payload = bytes(LARGE_SIZE)
            any(map(greenlet.getcurrent().parent.switch, [len(payload)]))

        task = greenlet.greenlet(lambda: run())
        task.switch()
        return task

    KINDS["greenlets"] = suspend_greenlet

if importlib.util.find_spec("numpy"):
    import numpy

    class Matrix(numpy.ndarray):
        pass

    def make_object_array(make_item):
        return numpy.fromiter(map(make_item, range(200)), object, 200)

    def make_strided_views(number):
        base = numpy.ones(LARGE_SIZE)
        windows = numpy.lib.stride_tricks.sliding_window_view(base, 100)
        return [base[::-1], base[::2], numpy.broadcast_to(base, (50, LARGE_SIZE)), windows]

    KINDS |= {
        "numpy arrays": lambda i: numpy.ones(25_000),
        "numpy views": lambda i: numpy.ones(25_000).reshape(50, 500),
        "numpy strided views": make_strided_views,
        "numpy subclasses": lambda i: numpy.ones(25_000).view(Matrix)[::2],
        "numpy buffers": lambda i: numpy.frombuffer(bytearray(LARGE_SIZE)),
        "numpy extension buffers": lambda i: numpy.frombuffer(exporter.Block(LARGE_SIZE)),
        "numpy mapped files": lambda i: map_file(lambda file: numpy.memmap(file)),
        "numpy strings": lambda i: make_object_array(lambda k: f"{k}" + "x" * 100),
        "numpy lists": lambda i: make_object_array(lambda k: [k / 7]).reshape(10, 20).copy("F").T,
        "shared numpy arrays": lambda i: share_buffer(numpy.ones(LARGE_SIZE, "b")),
    }

    def make_string_array(number):
        strings = numpy.array([f"{k:100}" for k in range(2000)], numpy.dtypes.StringDType())
        strings[::2] = "x" * 300
        return strings

    if hasattr(numpy.dtypes, "StringDType"):
        KINDS["numpy StringDType arrays"] = make_string_array

if importlib.util.find_spec("pyarrow") and importlib.util.find_spec("pandas"):
    import pandas
    import pyarrow

    TEXTS = [f"{k:200}" for k in range(LARGE_SIZE // 100)]

    def make_texts(number):
        return pyarrow.array(TEXTS)

    def make_table(number):
        return pyarrow.table({"text": make_texts(number), "number": range(len(TEXTS))})

    def share_table(number):
        table = make_table(number)
        parts = [table.slice(10), table["text"], table["text"].chunk(0)[5:], *table.to_batches()]
        return [
            table,
            *parts,
            *table["text"].chunk(0).buffers(),
            pyarrow.concat_tables([table] * 3),
        ]

    def share_with_numpy(number):
        numbers = numpy.ones(LARGE_SIZE)
        copy = pyarrow.concat_arrays([pyarrow.array(numbers)] * 2)
        return [numbers, pyarrow.array(numbers), copy, copy.to_numpy()]

    def make_frame(number):
        return pandas.DataFrame({"text": pandas.array(TEXTS, "string[pyarrow]"), "ratio": 0.5})

    def share_frame(number):
        frame = make_frame(number)
        return [frame, frame[10:], frame["text"], frame.copy(deep=False)]

    ARROW_KINDS = {
        "Arrow buffers": lambda i: pyarrow.allocate_buffer(LARGE_SIZE),
        "Arrow buffer slices": lambda i: pyarrow.allocate_buffer(LARGE_SIZE).slice(10, 10),
        "Arrow views of bytes": lambda i: pyarrow.py_buffer(bytes(LARGE_SIZE)),
        "Arrow mapped files": lambda i: map_file(
            lambda f: pyarrow.memory_map(f.name).read_buffer()
        ),
        "Arrow arrays": make_texts,
        "Arrow array slices": lambda i: make_texts(i)[:10],
        "Arrow nested arrays": lambda i: pyarrow.array([{"texts": TEXTS}]),
        "Arrow dictionaries": lambda i: make_texts(i).dictionary_encode(),
        "Arrow chunked arrays": lambda i: pyarrow.chunked_array([TEXTS, TEXTS]),
        "Arrow tables": make_table,
        "Arrow record batches": lambda i: make_table(i).to_batches(),
        "shared Arrow tables": share_table,
        "Arrow arrays shared with numpy": share_with_numpy,
        "numpy views of Arrow": lambda i: pyarrow.array(range(LARGE_SIZE)).to_numpy(),
        "pandas frames": make_frame,
        "shared pandas frames": share_frame,
        "pandas frames from Arrow": lambda i: make_table(i).to_pandas(),
    }
    KINDS |= ARROW_KINDS
    EXTERNAL_COUNTERS |= dict.fromkeys(ARROW_KINDS, pyarrow.total_allocated_bytes)
