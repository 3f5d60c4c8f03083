"""Dumps the heap that PythonHeapTest.java expects.

It prints the id of `user`, the line of the call, the Python version and the dump's summary.
"""

import builtins
import gc
import platform
import sys
import threading

import hprof_dump


class User:
    registry = ["class attribute"]

    def __init__(self, name: str) -> None:
        self.name = name
        self.age = 41
        self.height = 1.75


class Slotted:
    __slots__ = ("first", "unset")


class Link:
    def __init__(self, following: object) -> None:
        self.following = following


# More garbage refers to this list than a 16-bit counter can count.
garbage_table = [type("Orphan", (), {})()]


class Garbage:
    def __init__(self, table: object) -> None:
        self.cycle = self
        self.table = table


def wait_for_dump() -> None:
    local = f"held by {threading.current_thread().name}"
    started.release()
    finished.acquire()
    del local


user, other_user = User("Ada"), User("Grace")
other_user.名前 = "added later"
user_with_dict = User("Edsger")
vars(user_with_dict)[1] = "under a number"
slotted = Slotted()
slotted.first = user
texts = ["", "ASCII", "café", "日本語", "a😀b", "lone \ud800", "nul \0 inside"]
texts.append("café " + "x" * 50)
impostor = type("String", (), {"__module__": "java.lang"})()
impostor.value = "no real text"
namesake = type("numpy.ndarray", (), {})()
namesake.value = "no real array"
numbers = (-5, 2**40, 2**100, -(2**100), True)
mapping = {"key": "value"}
frozen_mapping = getattr(builtins, "frozendict", dict)(key="value")
data = b"\x01\x02\xff"
globals()["odd \udc80"] = "odd name"
globals().update({1: "number", 2: "number", "": "empty", "x" * 2**25: "long"})
attributes = {f"attribute{k}": "found" for k in range(40)}
large_program = [type(f"Class{i}", (), attributes) for i in range(15_000)]

chain = None
for _ in range(300_000):
    chain = Link(chain)

started, finished = threading.Semaphore(0), threading.Lock()
with finished:
    threading.Thread(target=wait_for_dump, name="作業").start()
    started.acquire()
    gc.disable()
    Garbage(None).children = [Garbage(garbage_table) for _ in range(70_000)]
    del garbage_table
    line, summary = sys._getframe().f_lineno, hprof_dump.dump(sys.argv[1])
print(id(user), line, platform.python_version(), *summary)
