"""An aiohttp service with four leaks, which serves some requests on loopback and dumps itself.

    service.py PATH [REQUEST_COUNT]

The largest leak is a cache of pandas frames. The service then clears it, and prints the cache's id
and the bytes that the allocators got back. It prints nothing if a library is missing.
"""

import asyncio
import functools
import gc
import logging.handlers
import sys
import tracemalloc

import hprof_dump

try:
    import pandas
    import pyarrow
    from aiohttp import test_utils, web
except ImportError:
    sys.exit()

ROW_COUNT = 10_000

logger = logging.getLogger("service")
logger.addHandler(logging.handlers.BufferingHandler(capacity=10**9))
background_tasks = set()


@functools.lru_cache(maxsize=4096)
def load_report(customer):
    notes = [f"note {row} for customer {customer}".ljust(300, ".") for row in range(ROW_COUNT)]
    return pandas.DataFrame({"note": notes, "amount": range(ROW_COUNT)})


def make_audit_middleware():
    history = []

    @web.middleware
    async def audit(request, handler):
        history.append(await request.read())
        return await handler(request)

    return audit


async def notify_subscriber(message):
    await asyncio.Event().wait()
    return message


async def handle_report(request):
    customer = request.match_info["customer"]
    logger.warning("report for %s: %s", customer, "details " * 25_000 + customer)
    background_tasks.add(asyncio.create_task(notify_subscriber(customer.ljust(50_000))))
    return web.json_response({"total": int(load_report(customer)["amount"].sum())})


def count_allocated_bytes():
    gc.collect()
    return tracemalloc.get_traced_memory()[0] + pyarrow.total_allocated_bytes()


async def main(path, request_count="20"):
    app = web.Application(middlewares=[make_audit_middleware()])
    app.router.add_post("/reports/{customer}", handle_report)
    tracemalloc.start()
    async with test_utils.TestClient(test_utils.TestServer(app)) as client:
        for customer in range(int(request_count)):
            async with client.post(f"/reports/{customer}", data=bytes(100_000)) as response:
                response.raise_for_status()
        hprof_dump.dump(path)
    size_with_cache = count_allocated_bytes()
    load_report.cache_clear()
    print(id(load_report), size_with_cache - count_allocated_bytes())


asyncio.run(main(*sys.argv[1:]))
