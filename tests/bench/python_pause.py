"""Measures how long hprof_dump.dump pauses a program, and how much memory it takes.

    python_pause.py DIRECTORY [OBJECT_COUNT...] [HEAP_NAME...]

Each heap is built in a new process, and dumped to DIRECTORY. The pause is compared with
gc.collect() on the same heap and, if Node.js is installed, with V8's writeHeapSnapshot on an
equivalent of the heap `records`. "Copied" is the share of a forked child's inherited pages that its
dump writes to.
"""

import gc
import json
import multiprocessing
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import hprof_dump

DEFAULT_OBJECT_COUNTS = [3_000_000, 30_000_000]
ROUND_COUNT = 5

# V8 needs minutes and most of a machine's memory for a larger heap.
MAX_OBJECT_COUNT_FOR_NODE = 3_000_000
NODE_PROGRAM = """
const [path, count] = process.argv.slice(1);
class Record {
    constructor(number) {
        this.name = `user ${number}`;
        this.scores = [number % 100, 7];
        this.options = {level: number % 10};
    }
}
globalThis.records = Array.from({length: count / 4}, (_, number) => new Record(number));
const before = process.memoryUsage().rss, start = performance.now();
require("v8").writeHeapSnapshot(path);
const seconds = (performance.now() - start) / 1000;
console.log(JSON.stringify([seconds, process.resourceUsage().maxRSS * 1024 / before - 1]));
"""


class Record:
    def __init__(self, number: int) -> None:
        self.name = f"user {number}"
        self.scores = [number % 100, 7]
        self.options = {"level": number % 10}


class MixedRecord:
    def __init__(self, number: int) -> None:
        self.name = f"user {number}"
        self.ratio = number / 7
        self.scores = [number / 3, number / 5]
        self.options = {"level": number % 10, "label": f"label {number}"}


class Box:
    def __init__(self, first: object, second: object) -> None:
        self.first = first
        self.second = second


# For each heap, the objects that one number adds, and a function from the numbers to the heap.
HEAPS: dict[str, tuple[int, Callable[[range], object]]] = {
    "records": (4, lambda numbers: [Record(n) for n in numbers]),
    "mixed": (8, lambda numbers: [MixedRecord(n) for n in numbers]),
    "floats": (3, lambda numbers: [Box(n / 7, n / 3) for n in numbers]),
    "strings": (3, lambda numbers: [Box(f"user {n}", f"{n}@example.com") for n in numbers]),
    "lists": (3, lambda numbers: [Box([n % 100, 7], []) for n in numbers]),
    "dicts": (3, lambda numbers: [Box({"level": n % 10}, {"x": 1, "y": 2}) for n in numbers]),
    "huge-list": (1, lambda numbers: [n / 7 for n in numbers]),
    "huge-dict": (2, lambda numbers: {f"key {n}": n / 7 for n in numbers}),
    "huge-set": (1, lambda numbers: set(numbers)),
}

COLUMNS = "{:<11}{:>12}{:>10}{:>11}{:>8}{:>16}{:>13}{:>8}{:>9}"


def read_size(file: str, field: str) -> int:
    text = pathlib.Path("/proc/self", file).read_text()
    return int(text.split(f"{field}:")[1].split()[0]) * 1024


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_copied_share(path: pathlib.Path) -> float:
    """A page that the child writes to is no longer shared with its parent."""
    read_end, write_end = os.pipe()
    if os.fork() == 0:
        before = read_size("smaps_rollup", "Shared_Dirty")
        hprof_dump.dump(path)
        os.write(write_end, b"%f" % (1 - read_size("smaps_rollup", "Shared_Dirty") / before))
        os._exit(0)
    os.close(write_end)
    os.wait()
    path.unlink()
    with open(read_end) as pipe:
        return float(pipe.read())


def print_row(
    name: str,
    object_count: int,
    seconds: float,
    growth: float,
    file_size: int,
    collection_seconds: float | None = None,
    copied_share: float | None = None,
) -> None:
    cells = [
        name,
        f"{object_count:,}",
        f"{seconds * 1000:,.0f}",
        f"{seconds / object_count * 1e9:,.0f}",
        "" if collection_seconds is None else f"{collection_seconds * 1000:,.0f}",
        "" if collection_seconds is None else f"{seconds / collection_seconds:.2f}",
        f"{growth:+.1%}",
        "" if copied_share is None else f"{copied_share:.1%}",
        f"{file_size / 1e6:,.0f}",
    ]
    print(COLUMNS.format(*cells), flush=True)


def measure_python(path: pathlib.Path, name: str, object_count: int) -> None:
    gc.disable()
    objects_per_number, build_heap = HEAPS[name]
    heap = build_heap(range(object_count // objects_per_number))
    gc.collect()
    copied_share = measure_copied_share(path)
    # This resets the peak, which a growing table may have raised.
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = read_size("status", "VmRSS")
    collections, dumps = [], []
    for _ in range(ROUND_COUNT):
        collections.append(measure_seconds(gc.collect))
        dumps.append(measure_seconds(lambda: hprof_dump.dump(path)))
        file_size = path.stat().st_size
        path.unlink()
    growth = read_size("status", "VmHWM") / before - 1
    pause, collection = statistics.median(dumps), statistics.median(collections)
    print_row(name, object_count, pause, growth, file_size, collection, copied_share)
    del heap


def measure_node(path: pathlib.Path, object_count: int) -> None:
    command = ["node", "--max-old-space-size=8192", "-e", NODE_PROGRAM, path, str(object_count)]
    seconds, growth = json.loads(subprocess.check_output(list(map(str, command))))
    print_row("V8 records", object_count, seconds, growth, path.stat().st_size)
    path.unlink()


def main(directory: pathlib.Path, arguments: list[str]) -> None:
    object_counts = [int(word) for word in arguments if word.isdigit()] or DEFAULT_OBJECT_COUNTS
    names = [word for word in arguments if not word.isdigit()] or list(HEAPS)
    if not HEAPS.keys() >= set(names):
        sys.exit(f"the heaps are {', '.join(HEAPS)}, but the arguments are {' '.join(arguments)}")
    print(f"\nPython {sys.version.split()[0]}: the median of {ROUND_COUNT}, and one run of V8")
    headings = "heap|objects|pause ms|ns/object|gc ms|x gc.collect()|peak memory|copied|file MB"
    print(COLUMNS.format(*headings.split("|")), flush=True)
    for object_count in object_counts:
        for name in names:
            process = multiprocessing.get_context("spawn").Process(
                target=measure_python, args=(directory / "python.hprof", name, object_count)
            )
            process.start()
            process.join()
            if process.exitcode != 0:
                sys.exit(f"measuring {object_count:,} objects of the heap {name} failed")
        if (
            "records" in names
            and shutil.which("node")
            and object_count <= MAX_OBJECT_COUNT_FOR_NODE
        ):
            measure_node(directory / "node.heapsnapshot", object_count)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]), sys.argv[2:])
