"""The caller's hold on a stored job."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, TypeVar

from msgspec import Struct

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.jobs import control
from duly.client.jobs.results import Finding
from duly.client.serialization import codec
from duly.client.serialization.codec import DECODE_ERRORS, explain
from duly.client.tasks.current import ResultWait, acting_job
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


class Handle(Struct, Generic[R_co], gc=False, eq=False):
    """`created` is false if this call stored no new job. `vetoed` is true if that is because a hook refused it."""

    id: str
    _core: Core
    _definition: Definition | None
    created: bool = False
    vetoed: bool = False

    def __repr__(self) -> str:
        return f"<duly.Handle {self.id}>"

    def __deepcopy__(self, memo: object) -> "Handle[R_co]":
        """The copy shares the app. Django's `TestCase` copies whatever `setUpTestData` has put on the class."""
        return self.__copy__()  # type: ignore[attr-defined,no-any-return]

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the job. Raises `JobFailed`, `JobCancelled`, `JobNotFound` or `TimeoutError`.

        A handler that calls this gives up its slot while it waits.
        """
        deadline, handle, gone = deadline_in(timeout), self, {self.id}
        while heir := self._heir(handle, findings := handle._wait(deadline), gone):
            handle = heir
        return handle._unpack(findings)

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        """`result`, for async code."""
        deadline, handle, gone = deadline_in(timeout), self, {self.id}
        while heir := self._heir(handle, findings := await handle._await(deadline), gone):
            handle = heir
        return handle._unpack(findings)

    def cancel(self) -> bool:
        """False if the job had already finished. A running job is cancelled once its handler stops."""
        return self._core.link.run(control.cancel(self._core, self.id))

    async def acancel(self) -> bool:
        """`cancel`, for async code."""
        return await self._core.link.arun(control.cancel(self._core, self.id))

    def _wait(self, deadline: float | None) -> list[Finding]:
        link, findings, wakeup = self._core.link, list[Finding](), Wakeup()
        link.run(self._peek(deadline, findings))

        def waiter(finding: Finding) -> None:
            findings.append(finding)
            wakeup.set()

        if not findings:
            wait = _begin_wait(self.id, self._definition, wakeup.set)
            try:
                link.results.add(self.id, waiter)
                while not wait.is_over(bool(findings)) and wakeup.wait(time_left(deadline)):
                    pass
            finally:
                wait.end()
                link.results.discard(self.id, waiter)
        return findings

    async def _await(self, deadline: float | None) -> list[Finding]:
        import asyncio  # sync programs never need it, and it is slow to import

        link, findings, found = self._core.link, list[Finding](), asyncio.Event()
        await link.arun(self._peek(deadline, findings))
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(found.set)

        def waiter(finding: Finding) -> None:
            findings.append(finding)
            wake()

        if not findings:
            wait = _begin_wait(self.id, None, wake)
            try:
                link.results.add(self.id, waiter)
                with suppress(TimeoutError):
                    async with asyncio.timeout(time_left(deadline)):
                        while not wait.is_over(bool(findings)):
                            await found.wait()
                            found.clear()
            finally:
                wait.end()
                link.results.discard(self.id, waiter)
        return findings

    def _peek(self, deadline: float | None, findings: list[Finding]) -> Procedure[None]:
        with suppress(StoreUnavailable):
            job = yield from control.find(self.id)
            if job is None or job.state in FINISHED:
                findings.append(job)
            elif deadline is None and self._core.link.test_clock:
                raise ResultTimeout(f"job {self.id} is {job.state}. Call jobs.drain() or jobs.advance(...) to run it.")

    def _heir(self, last: "Handle[Any]", findings: list[Finding], gone: set[str]) -> "Handle[R_co] | None":
        """The job to wait for after `last`. A batch that is split is removed, so the search then starts over, once."""
        if findings == [None] and last.id not in gone:
            gone.add(last.id)
            return self
        job = findings[0] if findings else None
        heir = decode_notes(job.notes).merged_into if isinstance(job, Row) else ""
        return Handle(heir, self._core, self._definition) if heir else None

    def _unpack(self, findings: list[Finding]) -> R_co:
        if not findings:
            raise ResultTimeout(f"job {self.id} has not finished yet. It goes on; ask again, or cancel it.")
        if isinstance(finding := findings[0], StoreError):
            raise type(finding)(*finding.args)
        if finding is None:
            raise JobNotFound(f"there is no job {self.id}: {self._why_missing()}.")
        result: R_co = result_of(finding, self._definition or self._core.tasks.get(finding.task))
        return result

    def _why_missing(self) -> str:
        if self.vetoed:
            return "a hook vetoed it"
        why = "it was never stored, was removed, or has outlived `keep`"
        if self._core.link.store.has_memory_limit:
            why += ". If Redis is short of memory, finished jobs are also deleted early; raise maxmemory to keep them"
        return why


class _PlainWait:
    """The wait of a caller that has no slot to give up."""

    def is_over(self, has_result: bool) -> bool:
        return has_result

    def end(self) -> None:
        pass


def _begin_wait(id: str, blocks_for: Definition | None, wake: Callable[[], object]) -> ResultWait:
    job = acting_job()
    return (job.begin_wait(id, blocks_for, wake) if job else None) or _PlainWait()


def deadline_in(timeout: Duration | None) -> float | None:
    return None if timeout is None else monotonic() + checks.duration("timeout", timeout)


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - monotonic(), 0)


def result_of(job: Row, definition: Definition | None) -> Any:
    """The result of a finished job, as its task annotates it."""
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
