"""An event loop on a thread of its own, for async hooks and listeners whose caller is not async."""

import threading
from collections.abc import Awaitable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Final, TypeVar

from duly.runtime.procedures import Procedure, wait
from duly.runtime.threads import ForkAware, start_thread

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

_TIME_TO_END: Final = 5.0


class BackgroundLoop(ForkAware):
    """An event loop for sync callers. It starts at its first use, and again after `close`. Thread-safe."""

    def __init__(self) -> None:
        self.watch_forks()

    def _reset(self) -> None:
        self._starting = threading.Lock()
        self._running: tuple[AbstractEventLoop, threading.Thread] | None = None

    def run(self, awaitable: Awaitable[T]) -> T:
        """Block until the awaitable is done, and return its result. It sees the caller's context variables."""
        import asyncio  # both are slow to import, and most programs never come here
        from concurrent.futures import Future

        loop, thread = self._start()
        if thread is threading.current_thread():  # a coroutine here has made a sync call, and is blocking this loop
            with closing(BackgroundLoop()) as another:
                return another.run(awaitable)
        ended = Future[T]()

        async def follow() -> None:
            try:
                ended.set_result(await awaitable)
            except BaseException as error:  # even SystemExit goes to the caller, and must not end the loop
                ended.set_exception(error)

        asyncio.run_coroutine_threadsafe(follow(), loop)
        return ended.result()

    def wait_for(self, awaitable: Awaitable[T]) -> Procedure[T]:
        """Await from a procedure: on the caller's own loop if the caller is async, and otherwise here."""
        return wait(lambda: self.run(awaitable), lambda: awaitable)

    def close(self) -> None:
        with self._starting:
            running, self._running = self._running, None
        if running:
            loop, thread = running
            loop.call_soon_threadsafe(loop.stop)
            with suppress(RuntimeError):  # a thread cannot join itself
                thread.join(_TIME_TO_END)

    def _start(self) -> "tuple[AbstractEventLoop, threading.Thread]":
        import asyncio

        from duly.runtime.gevent_loops import cooperative_loop

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:  # it cancels the tasks that are left
                runner.get_loop().run_forever()

        with self._starting:
            if self._running is None:
                loop = cooperative_loop() or asyncio.new_event_loop()
                self._running = loop, start_thread("hooks", serve)
            return self._running
