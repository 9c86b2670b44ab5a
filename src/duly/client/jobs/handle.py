"""A handle lets a caller wait for a stored job's result, read its stream, or cancel the job."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeAlias, TypeVar, cast

from msgspec import Struct

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.extend.streams import AsyncStream, Stream, StreamReader
from duly.client.jobs import control
from duly.client.jobs.results import Lookup
from duly.client.serialization import codec
from duly.client.serialization.codec import DECODE_ERRORS
from duly.client.serialization.errors import explain
from duly.client.tasks.acting_job import acting_job
from duly.client.tasks.definition import Definition
from duly.model.errors import (
    InvalidValue,
    JobCancelled,
    JobFailed,
    JobNotFound,
    ResultTimeout,
    StoreError,
    StoreUnavailable,
)
from duly.model.notes import Error, decode_notes
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Procedure
from duly.runtime.threads import Wakeup

R_co = TypeVar("R_co", covariant=True)

Watch: TypeAlias = Callable[[Callable[[], object]], AbstractContextManager[Callable[[], bool]]]
"""Has a function called when something may have happened to a job. Its context gives the test of whether it has."""


class Handle(Struct, Generic[R_co], gc=False, eq=False):
    """A reference to a job, as `enqueue` returns it.

    `created` is false if that call stored no new job. `vetoed` is true if the reason is that a hook refused it.
    """

    id: str
    _core: Core
    _definition: Definition | None
    created: bool = False
    vetoed: bool = False

    def __repr__(self) -> str:
        return f"<duly.Handle {self.id}>"

    def __deepcopy__(self, memo: object) -> "Handle[R_co]":
        """Return a copy that shares the app. Django's `TestCase` copies whatever `setUpTestData` has made."""
        return self.__copy__()  # type: ignore[attr-defined,no-any-return]

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job, and return its result.

        Raises `JobFailed`, `JobCancelled`, `JobNotFound` or `TimeoutError`. A handler that calls this gives up its slot
        while it waits.
        """
        deadline, handle, gone = deadline_in(timeout), self, {self.id}
        while target := self._next_to_await(handle, lookups := handle._wait(deadline), gone):
            handle = target
        return handle._unpack(lookups)

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        """`result`, for async code."""
        deadline, handle, gone = deadline_in(timeout), self, {self.id}
        while target := self._next_to_await(handle, lookups := await handle._await(deadline), gone):
            handle = target
        return handle._unpack(lookups)

    def stream(self, after: int | str = 0, *, timeout: Duration | None = None) -> Stream:
        """Iterate over the items that the job emits, in order, until it ends.

        `after` is how many items to skip, or the `cursor` of an earlier reader. After the last item, a job that is
        dead, cancelled or gone raises as for `result`. `timeout` bounds each wait for an item: the iterator raises
        `TimeoutError`, and can be asked again.
        """
        return self._reader(after, timeout)

    def astream(self, after: int | str = 0, *, timeout: Duration | None = None) -> AsyncStream:
        """`stream`, for `async for`."""
        return self._reader(after, timeout)

    def cancel(self) -> bool:
        """Cancel the job. Return False if it had already finished. A running job ends once its handler stops."""
        return self._core.client.run(control.cancel(self._core, self.id))

    async def acancel(self) -> bool:
        """`cancel`, for async code."""
        return await self._core.client.arun(control.cancel(self._core, self.id))

    def _reader(self, after: int | str, timeout: Duration | None) -> StreamReader:
        return self._core.ports.streams.reader(self, after, checks.duration_or_none("timeout", timeout))

    def _until_stored(self, deadline: float | None) -> Procedure[None]:
        """Wait until the job has reached the store. Only the handles of jobs that may wait in an outbox need to."""
        yield from ()

    def _wait(self, deadline: float | None) -> list[Lookup]:
        """Wait for this very job. Return a list of the lookup that ended the wait, which is empty at a timeout."""
        if not (lookups := self._core.client.run(self._peek(deadline))):
            wait_for_wakeup(self.id, self._definition, partial(self._watching, lookups), deadline)
        return lookups

    async def _await(self, deadline: float | None) -> list[Lookup]:
        if not (lookups := await self._core.client.arun(self._peek(deadline))):
            await await_wakeup(self.id, partial(self._watching, lookups), deadline)
        return lookups

    @contextmanager
    def _watching(self, lookups: list[Lookup], wake: Callable[[], object]) -> Iterator[Callable[[], bool]]:
        """A `Watch` for the job's end, which it appends to `lookups`."""

        def waiter(lookup: Lookup) -> None:
            lookups.append(lookup)
            wake()

        results = self._core.client.results
        try:
            results.add(self.id, waiter)
            yield lambda: bool(lookups)
        finally:
            results.discard(self.id, waiter)

    def _peek(self, deadline: float | None) -> Procedure[list[Lookup]]:
        """Read the job once. Return a list of the lookup, which is empty if the caller must wait."""
        with suppress(StoreUnavailable):
            job = yield from control.find_job(self.id)
            if job is None or job.state in FINISHED:
                return [job]
            if deadline is None and self._core.client.test_clock:
                raise ResultTimeout(f"job {self.id} is {job.state}. Call jobs.drain() or jobs.advance(...) to run it.")
        return []

    def _next_to_await(self, last: "Handle[Any]", lookups: list[Lookup], gone: set[str]) -> "Handle[R_co] | None":
        """Return a handle for the job that `last` was merged into, or None if `lookups` is the answer.

        A batch that is split is removed, and its members are merged anew. So when a job is missing, the search starts
        over from this one, unless that job is already in `gone`.
        """
        if lookups == [None] and last.id not in gone:
            gone.add(last.id)
            return self
        job = lookups[0] if lookups else None
        target = decode_notes(job.notes).merged_into if isinstance(job, Row) else ""
        return Handle(target, self._core, self._definition) if target else None

    def _unpack(self, lookups: list[Lookup]) -> R_co:
        if not lookups:
            raise ResultTimeout(f"job {self.id} has not finished yet. It goes on; ask again, or cancel it.")
        if isinstance(lookup := lookups[0], StoreError):
            raise type(lookup)(*lookup.args)
        if lookup is None:
            raise JobNotFound(f"there is no job {self.id}: {self._why_missing()}.")
        result: R_co = result_of(lookup, self._definition or self._core.tasks.get(lookup.task))
        return result

    def _why_missing(self) -> str:
        if self.vetoed:
            return "a hook vetoed it"
        why = "it was never stored, was removed, or has outlived `keep`"
        if self._core.client.store.has_memory_limit:
            why += ". If Redis is short of memory, finished jobs are also deleted early; raise maxmemory to keep them"
        return why


def handle_of(core: Core, id: str, definition: Definition | None) -> Handle[Any]:
    """Return a handle for a job that was enqueued earlier, or elsewhere."""
    offline = core.ports.offline
    return cast("Handle[Any]", offline.handle(id, definition)) if offline else Handle(id, core, definition)


def wait_for_wakeup(id: str, definition: Definition | None, watch: Watch, deadline: float | None) -> None:
    """Block until `watch` has news of job `id`, or until the deadline. `definition` is that job's task."""
    wakeup = Wakeup()
    with _without_slot(id, definition, watch, wakeup.set) as is_over:
        while not is_over() and wakeup.wait(time_left(deadline)):
            pass


async def await_wakeup(id: str, watch: Watch, deadline: float | None) -> None:
    """`wait_for_wakeup`, for async code."""
    import asyncio  # sync programs never need it, and it is slow to import

    loop, found = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(found.set)

    with _without_slot(id, None, watch, wake) as is_over, suppress(TimeoutError):
        async with asyncio.timeout(time_left(deadline)):
            while not is_over():
                await found.wait()
                found.clear()


@contextmanager
def _without_slot(
    id: str, blocks_for: Definition | None, watch: Watch, wake: Callable[[], object]
) -> Iterator[Callable[[], bool]]:
    """Enter `watch`, and yield a function to ask, after each `wake`, whether to go on.

    A caller that is itself a job gives up its slot meanwhile, and may go on only once it has one again.
    """
    wait = job.begin_wait(id, blocks_for, wake) if (job := acting_job()) else None
    try:
        with watch(wake) as has_news:
            yield lambda: wait.is_over(has_news()) if wait else has_news()
    finally:
        if wait:
            wait.end()


def deadline_in(timeout: Duration | None) -> float | None:
    """Return when a timeout ends, by `time.monotonic`."""
    return None if timeout is None else monotonic() + checks.duration("timeout", timeout)


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - monotonic(), 0)


def result_of(job: Row, definition: Definition | None) -> Any:
    """Return a finished job's result, in the type that its task annotates, or raise its failure."""
    notes = decode_notes(job.notes)
    if job.state == "cancelled":
        raise JobCancelled(f"job {job.id} was cancelled.")
    if job.state == "dead" or notes.reason:
        reason = notes.reason or "FAILED"
        error = notes.failures[-1].error if notes.failures else Error(reason, "")
        raise JobFailed(job.id, reason, error.type, error.message, error.traceback)
    if notes.result_error:
        raise InvalidValue(f"job {job.id} is done, but has no result: {notes.result_error}")
    try:
        return definition.signature.result.decode(notes.result) if definition else codec.decode(notes.result)
    except DECODE_ERRORS as error:
        raise InvalidValue(
            f"the result of job {job.id} does not fit its task's annotation: {explain(error)}."
        ) from None
