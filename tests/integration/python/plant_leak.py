"""Plants leaks in a program that has imported much of the standard library, and dumps it.

    plant_leak.py PATH [NAME...]

By default it plants all the KINDS and HOLDERS; a leak that is named is ten times as
large. For each it prints the holder's id, the bytes that the allocators report, and its name.
"""

import atexit
import contextvars
import ctypes
import gc
import importlib
import signal
import sys
import threading
import tracemalloc

import hprof_dump
from leak_kinds import EXTERNAL_COUNTERS, KINDS, SOLITARY_KINDS, make_closure

MODULES = """argparse ast asyncio collections concurrent.futures configparser csv dataclasses
    datetime decimal difflib doctest email.message enum fractions functools gzip hashlib http.client
    http.server inspect ipaddress json logging multiprocessing pathlib pickle pydoc random re shutil
    statistics subprocess tarfile tempfile typing unittest urllib.request uuid xml.dom.minidom
    xml.etree.ElementTree zipfile"""

LEAK_SIZE = 1_000_000

variable = contextvars.ContextVar("variable")
thread_local = threading.local()


def hold_as_argument(leak):
    def wait():
        is_ready.release()
        threading.Event().wait()

    is_ready = threading.Semaphore(0)
    threading.Thread(target=lambda: print(leak.pop(), wait()), daemon=True).start()
    is_ready.acquire()


def hold_in_c(leak):
    cycle = [leak.pop()]
    cycle.append([cycle])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(cycle))


# Each holder takes the leak out of a list, and is then all that keeps it alive.
HOLDERS = {
    "a signal handler": lambda leak: signal.signal(signal.SIGUSR1, make_closure(leak.pop())),
    "a context variable": lambda leak: variable.set(leak.pop()),
    "a thread-local": lambda leak: setattr(thread_local, "leak", leak.pop()),
    "an atexit argument": lambda leak: atexit.register(id, leak.pop()),
    "an atexit keyword": lambda leak: atexit.register(dict, leak=leak.pop()),
    "an argument of a call": hold_as_argument,
    "C code": hold_in_c,
}


def count_allocated_bytes(name):
    external_size = EXTERNAL_COUNTERS[name]() if name in EXTERNAL_COUNTERS else 0
    return tracemalloc.get_traced_memory()[0] + external_size


def collect_garbage():
    """Also empties the free lists, stops tracking plain containers, and freezes the rest."""
    gc.collect()
    gc.freeze()


def plant_held_leak(name):
    before = count_allocated_bytes(name)
    leak = [bytes(LEAK_SIZE)]
    print(id(leak[0]), count_allocated_bytes(name) - before, "bytes held by", name)
    HOLDERS[name](leak)


def plant_list(name, size):
    make_item = (KINDS | SOLITARY_KINDS)[name]
    for number in range(2):
        make_item(number)  # This fills the caches that the first calls leave behind.
    holder = globals()[name] = []
    collect_garbage()
    before = count_allocated_bytes(name)
    while count_allocated_bytes(name) - before < size:
        for _ in range(1 + len(holder) // 8):
            holder.append(make_item(len(holder)))
    collect_garbage()
    print(id(holder), count_allocated_bytes(name) - before, name)


def main(path, *names):
    for module in MODULES.split():
        importlib.import_module(module)
    tracemalloc.start()
    for name in names or [*KINDS, *HOLDERS]:
        if name in HOLDERS:
            plant_held_leak(name)
        else:
            plant_list(name, 10 * LEAK_SIZE if names else LEAK_SIZE)
    tracemalloc.stop()
    collect_garbage()
    hprof_dump.dump(path)


main(*sys.argv[1:])
