"""Runs a worker inside an async program, such as a web server, whose event loop the handlers share."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.runtime.threads import start_thread
from duly.worker.leases import WorkerInfo
from duly.worker.settings import Settings
from duly.worker.worker import Worker

_WAIT_FOR_STORE = 5.0


@asynccontextmanager
async def embedded(core: Core, settings: Settings) -> AsyncIterator[WorkerInfo]:
    """Run a worker on its own thread for the length of the block.

    Entering raises if a lifespan fails or the store refuses the worker. If the store is only unreachable, the block
    begins after a few seconds anyway.
    """
    worker = Worker(core, settings, asyncio.get_running_loop())
    prepared, started, ended = Future[None](), Future[None](), Future[None]()
    for future in (prepared, started, ended):
        future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            worker.run(lambda: started.set_result(None), lambda: prepared.set_result(None))
        except BaseException as error:
            if started.done():  # the error is raised only when the block ends, which may be much later
                log.error("worker %s has stopped, because of %s", worker.info.id, locate(error))
            ended.set_exception(error)
        else:
            ended.set_result(None)

    thread = start_thread("worker", run)
    starting, ending = asyncio.wrap_future(started), asyncio.wrap_future(ended)
    try:
        await asyncio.wait([asyncio.wrap_future(prepared), ending], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([starting, ending], timeout=_WAIT_FOR_STORE, return_when=asyncio.FIRST_COMPLETED)
        if ending.done():
            ending.result()
        yield worker.info
    finally:
        worker.stop()
        try:
            await asyncio.shield(ending)
        except asyncio.CancelledError:
            worker.stop(0)
            await ending
            raise
        thread.join()
