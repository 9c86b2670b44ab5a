"""The worker of `app.testing()` has no thread of its own, and takes a step only when it is asked to."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Any, Final

from duly.client.core import Core
from duly.client.extend.events import Event
from duly.model.errors import JobFailed
from duly.runtime.procedures import write
from duly.worker.engine import Engine
from duly.worker.execution.handler_runner import HandlerRunner
from duly.worker.leases import lease_removal, new_worker
from duly.worker.mode import STEPPED
from duly.worker.run import Run
from duly.worker.settings import Settings
from duly.worker.timeouts.watchdog import Watchdog

_MOST_RUNS: Final = 100_000
_FAILURES: Final = ("job.retrying", "job.dead", "workflow.stalled")

__tracebackhide__ = True


class _OneAtATime:
    """Stands in for a worker's slots. Runs wait here until the test takes them."""

    def __init__(self) -> None:
        self.waiting: deque[Run] = deque()

    def offer(self, runs: list[Run]) -> None:
        self.waiting += runs

    def take_stale(self, claimed_before: int) -> list[Run]:
        return []


class _RecordingRunner(HandlerRunner):
    """A handler runner that remembers what the last handler raised, and the first failure that was stored."""

    raised: tuple[str, BaseException | None] = ("", None)
    failure: Event | None = None

    def _end(self, run: Run, value: object, error: BaseException | None) -> None:
        self.raised = (run.id, None if run.stop else error)
        super()._end(run, value, error)

    def hear(self, event: Event) -> None:
        self.failure = self.failure or event

    def exception_of(self, failure: Event) -> BaseException:
        """Return the exception behind a failure event: the handler's own, or else a `JobFailed`."""
        data, (id, error) = failure.data, self.raised
        if id != data["id"] or error is None:
            text = data["error"]
            error = JobFailed(data["id"], data.get("reason", "stalled"), text.type, text.message, text.traceback)
        error.add_note(f"In job {data['id']} of {data['task']}. To test what follows a failure, set `raises = False`.")
        return error


class SteppedWorker:
    """A worker that hands each run to its caller to perform.

    With `raises`, a job's exception is raised from `due_runs` once its failure is stored.
    """

    def __init__(self, core: Core, on_loop: Callable[[Awaitable[Any]], Future[Any]], raises: bool) -> None:
        self._core = core
        self._info = new_worker(None, 1)
        self._engine = Engine(core, Settings(concurrency=1), self._info, lambda error: False, mode=STEPPED)
        self._engine.slots = self._slots = _OneAtATime()
        self._watchdog = Watchdog(lambda run: None, lambda run: None)
        self._handler_runner = _RecordingRunner(
            self._engine.claimed_jobs, self._watchdog, lambda run, awaitable: on_loop(awaitable)
        )
        for name in _FAILURES if raises else ():
            core.events.on(name, self._handler_runner.hear)

    @property
    def next_due(self) -> int:
        return self._engine.next_due

    def run_maintenance(self) -> None:
        self._engine.maintenance.begin()

    def due_runs(self) -> Iterator[tuple[HandlerRunner, Run]]:
        """Yield runs until nothing is due at this instant. The caller performs each before it asks for the next."""
        engine, handler_runner, waiting, runs = self._engine, self._handler_runner, self._slots.waiting, 0
        while True:
            drained = engine.is_drained()
            if handler_runner.failure:
                engine.session.call(engine.claimed_jobs.store_outcomes(waiting))
                raise handler_runner.exception_of(handler_runner.failure)
            if drained:
                return
            if waiting:
                run = waiting.popleft()
                if not handler_runner.must_record_start(run) or engine.session.call(
                    engine.claimed_jobs.record_start(run)
                ):
                    yield handler_runner, run
                engine.claimed_jobs.finished.append(run)
                if (runs := runs + 1) > _MOST_RUNS:
                    raise AssertionError(f"jobs keep coming with no time passing; the last was of {run.task}.")

    def close(self) -> None:
        self._core.events.off(self._handler_runner.hear)
        self._watchdog.close()
        self._engine.session.close()
        self._core.client.run(self._engine.stats.write())
        self._core.client.run(write(lease_removal(self._info.id)))
