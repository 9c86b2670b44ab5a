"""Provides the event loop on which `async def` handlers run."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from duly.runtime.gevent_loops import cooperative_loop


class EventLoop:
    """The caller's event loop if one is given, and otherwise one that starts on its own thread at first use."""

    def __init__(self, given: asyncio.AbstractEventLoop | None) -> None:
        self._loop = given
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._closed = False

    def get(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            with self._starting:
                if self._loop is None:
                    library = "uvloop" if find_spec("uvloop") else "asyncio"
                    loop = cooperative_loop() or import_module(library).new_event_loop()
                    self._thread = threading.Thread(target=self._run, args=[loop], name="duly-loop", daemon=True)
                    self._thread.start()
                    self._loop = loop
        return self._loop

    def call(self, callback: Callable[[], object]) -> None:
        """Schedule a callback on the loop, from any thread."""
        if (loop := self.get()) is asyncio._get_running_loop():
            loop.call_soon(callback)
        else:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(callback)

    def task_starter(self) -> Callable[..., object]:
        """Return a `create_task` whose tasks begin at once if they can, which spares each a trip through the loop."""
        loop = self.get()
        if sys.version_info >= (3, 12) and loop.get_task_factory() is None:
            return partial(asyncio.Task, loop=loop, eager_start=True)
        return loop.create_task

    def submit(self, awaitable: Awaitable[Any]) -> Future[Any]:
        """Await something on the loop, from any thread."""

        async def wait() -> Any:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), self.get())

    def close(self) -> None:
        if self._thread:
            self._closed = True
            self.call(self.get().stop)
            self._thread.join(1)  # a handler may be blocking it

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which clears up the tasks that handlers left
            asyncio.set_event_loop(runner.get_loop())
            while not self._closed:
                with suppress(SystemExit, KeyboardInterrupt):  # a task that a handler started has raised one
                    loop.run_forever()
