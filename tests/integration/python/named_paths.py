"""Holds a list in each way that a function can, and dumps.

For each list it prints its id, the name of the variable, and the class name of the variable's
holder.
"""

import asyncio
import importlib.util
import sys
import threading

import hprof_dump


def make_list(variable, holder):
    leak = [None] * 1000
    print(id(leak), variable, holder)
    return leak


def make_handler():
    history = make_list("history", "function __main__.make_handler.<locals>.handle")

    def handle(event):
        history.append(event)

    return handle


def load(key, flag=False, cache=make_list("cache", "function __main__.load"), limit=3):  # noqa: B008
    pass


def store(*, index=make_list("index", "function __main__.store")):  # noqa: B008
    pass


def read_rows(batch):
    yield batch


def read_pages():
    page = make_list("page", "generator __main__.read_pages")
    yield None
    yield lambda: page


async def stream_events():
    backlog = make_list("backlog", "async_generator __main__.stream_events")
    yield None
    yield backlog


async def receive_upload():
    chunks = make_list("chunks", "coroutine __main__.receive_upload")
    await asyncio.Event().wait()
    return chunks


async def handle_request():
    await receive_upload()


def parse():
    tokens = make_list("tokens", "frame __main__.parse")
    raise ValueError(len(tokens))


def catch_error():
    try:
        parse()
    except ValueError as error:
        return error


def run_worker():
    pending = make_list("pending", "frame __main__.run_worker")
    is_started.release()
    threading.Event().wait()
    return pending


def run_greenlet():
    waiting = make_list("waiting", "frame __main__.run_greenlet")
    greenlet.getcurrent().parent.switch()
    return waiting


async def main():
    running = make_list("running", "frame __main__.main")
    events = stream_events()
    await anext(events)
    task = asyncio.create_task(handle_request())
    await asyncio.sleep(0)
    hprof_dump.dump(sys.argv[1])
    return running, task


handler = make_handler()
rows = read_rows(make_list("batch", "generator __main__.read_rows"))
pages = read_pages()
next(pages)
error = catch_error()
state = {"level": 1, "sessions": make_list("sessions", "dict")}

is_started = threading.Semaphore(0)
threading.Thread(target=run_worker, daemon=True).start()
is_started.acquire()

if importlib.util.find_spec("greenlet"):
    import greenlet

    suspended = greenlet.greenlet(run_greenlet)
    suspended.switch()

asyncio.run(main())
