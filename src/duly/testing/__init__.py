"""`app.testing()` gives a test a private store, a clock that it moves, and handlers that run on its own thread.

Read `Jobs` here first. `stepped_worker.py` is the worker that it drives.
"""

import asyncio
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import copy_context
from datetime import datetime
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec
from urllib.parse import quote

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.jobs.control import find_job
from duly.client.jobs.job import Job, job_of
from duly.client.search.job_search import iter_rows
from duly.client.serialization import codec
from duly.client.serialization.codec import DECODE_ERRORS
from duly.client.store_client import StoreClient
from duly.client.tasks.task import Producer
from duly.client.transaction_emulation import PrivateStoreClient
from duly.model.clock import SECOND, system_clock, to_datetime
from duly.model.errors import DulyError
from duly.model.rows import FINISHED, Row
from duly.testing.stepped_worker import SteppedWorker
from duly.worker.execution.event_loop import EventLoop
from duly.worker.execution.handler_runner import HandlerRunner
from duly.worker.execution.lifespans import Lifespans
from duly.worker.run import Run

P = ParamSpec("P")

_MOST_SHOWN = 20

__tracebackhide__ = True  # pytest then shows the test and the handler, and nothing of this module


class Jobs:
    """The object that `app.testing()` yields, with which a test runs jobs and moves the clock.

    Handlers run one at a time, in the order in which a worker would start them. While `raises` is true, `drain` and
    `advance` stop at a job's failure, once it is stored, and raise its exception.
    """

    def __init__(self, core: Core, now: int, stack: ExitStack, raises: bool) -> None:
        self.instant = now
        self.raises = raises
        self._core = core
        self._loop = EventLoop(None)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # one loop for all async handlers
        self._elsewhere = stack.enter_context(ThreadPoolExecutor(1))
        self._over = False
        stack.callback(setattr, self, "_over", True)
        stack.callback(self._off_loop, self._runner.close)
        stack.callback(self._loop.close)

    @property
    def now(self) -> datetime:
        """The store's time. It stands still until `advance`."""
        return to_datetime(self.instant)

    def drain(self) -> int:
        """Run every job that is due, and those that they enqueue. Returns the number of runs."""
        return self.advance(0)

    def advance(self, duration: Duration) -> int:
        """Move the clock, stopping to run each job at the moment it falls due. Returns the number of runs."""
        count = 0
        with self._life(), closing(self._runs(duration)) as runs:
            for handler_runner, run in runs:
                self._perform(handler_runner, run)
                count += bool(run.started)
        return count

    async def adrain(self) -> int:
        """Like `drain`, with async handlers on the test's own event loop, and `def` handlers on a thread."""
        return await self.aadvance(0)

    async def aadvance(self, duration: Duration) -> int:
        """`advance`, for async code."""
        count = 0
        async with self._life():
            with closing(self._runs(duration)) as runs:
                for handler_runner, run in runs:
                    await self._aperform(handler_runner, run)
                    count += bool(run.started)
        return count

    def assert_enqueued(self, task: Producer[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Return the first unfinished job of this task with these arguments, or fail with a list of the others."""
        if not isinstance(task, Producer) and (find := self._core.ports.find_task) and (found := find(task.name)):
            task = Producer(self._core, found, found.options)  # a Celery task
        call, others = task.bind(*args, **kwargs), []
        assert call.definition is not None
        load = call.definition.signature.load
        for row in self._unfinished():
            with suppress(*DECODE_ERRORS):  # it may be of another version
                if row.task == call.task and (row.body == call.body or load(row.body or b"") == load(call.body)):
                    return job_of(row)
            others.append(row)
        others.sort(key=lambda row: row.task != call.task)
        instead = f"These are:{''.join(map(_shown, others[:_MOST_SHOWN]))}" if others else "No job is."
        raise AssertionError(f"{call.task} {_excerpt(call.body)} is not enqueued. {instead}")

    def assert_not_enqueued(self, task: Producer[..., Any], /) -> None:
        """Fail if this task has an unfinished job, whatever its arguments."""
        if found := [_shown(row) for row in self._unfinished() if row.task == task.name]:
            raise AssertionError(f"{task.name} is enqueued:{''.join(found[:_MOST_SHOWN])}")

    def _perform(self, handler_runner: HandlerRunner, run: Run) -> None:
        if run.definition.is_async:
            self._off_loop(self._runner.run, handler_runner.arun(run), context=copy_context())
        else:
            self._off_loop(copy_context().run, handler_runner.run, run)

    async def _aperform(self, handler_runner: HandlerRunner, run: Run) -> None:
        if run.definition.is_async:
            await asyncio.create_task(handler_runner.arun(run))
        else:
            await asyncio.wrap_future(self._elsewhere.submit(copy_context().run, handler_runner.run, run))

    def _unfinished(self) -> Iterator[Row]:
        self._check_open()
        client = self._core.client
        for listed in iter_rows(client):
            if listed.state not in FINISHED and (row := client.run(find_job(listed.id, bodies=True))):
                yield row

    def _life(self) -> Lifespans:
        """Return the app's lifespans, to enter around one drain. Each drain is the life of one worker."""
        self._check_open()
        return Lifespans(self._core.hooks.lifespans, lambda hook: self._off_loop(self._runner.run, hook))

    def _check_open(self) -> None:
        if self._over:  # the app is back on its real store
            raise DulyError("this `with app.testing()` block has ended. Use `jobs` only inside it.")

    def _off_loop(self, action: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Call `action` on this thread, or on another if an event loop is running here, as none would in a worker."""
        if asyncio._get_running_loop():
            self._elsewhere.submit(action, *args, **kwargs).result()
        else:
            action(*args, **kwargs)

    def _runs(self, duration: Duration) -> Generator[tuple[HandlerRunner, Run], None, None]:
        """Move the clock by `duration`, and yield each run that falls due, for the caller to perform."""
        until = self.instant + round(checks.duration("the time to advance", duration) * SECOND)
        with closing(SteppedWorker(self._core, self._loop.submit, self.raises)) as worker:
            worker.run_maintenance()
            yield from worker.due_runs()
            while self.instant < until:
                self.instant = max(self.instant, min(worker.next_due, until))
                if self.instant == until:
                    worker.run_maintenance()
                yield from worker.due_runs()


def _shown(row: Row) -> str:
    return f"\n  {row.task} {_excerpt(row.body or b'')}"


def _excerpt(body: bytes) -> str:
    return bytes(codec.masked_json(body)).decode(errors="replace")[:500]


@contextmanager
def testing(
    core: Core, url: str | None, now: datetime | None, raises: bool, make_jobs: Callable[..., Jobs] = Jobs
) -> Iterator[Jobs]:
    """Give the core a test's store and clock for the length of the block. See `App.testing`."""
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="duly-")) if url is None else ""
        jobs = make_jobs(core, system_clock() if now is None else checks.instant("now", now), stack, raises)
        real, private = core.client, f"sqlite:///{quote(folder)}/jobs.db?synchronous=normal"
        clock = partial(getattr, jobs, "instant")
        callbacks = real.callbacks if url == real.url else None
        core.client = (
            PrivateStoreClient(private, real, clock)
            if url is None
            else StoreClient(url, real.namespace, clock, callbacks)
        )
        stack.callback(setattr, core, "client", real)
        stack.callback(core.client.close)
        yield jobs
