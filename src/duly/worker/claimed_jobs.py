"""The jobs that one worker has claimed, and every write that it makes to them."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.jobs.coalescing import commit_coalesced
from duly.client.jobs.control import rewrite_notes
from duly.model.clock import NEVER
from duly.model.errors import InvalidOption, LeaseLost
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.model.rows import Row
from duly.model.writes import Change, Move, writes_of
from duly.runtime.procedures import Procedure, Request, read, together, write
from duly.runtime.threads import Wakeup
from duly.worker.completion import failures
from duly.worker.completion.commit import BatchCommit, commit_outcomes, plan_with_stream, report_outcomes
from duly.worker.completion.outcomes import can_end_while_overdue, plan_outcome, plan_overdue, plan_start
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import StatsBuffer
from duly.worker.contention.admission import CpuAdmission
from duly.worker.execution.job_threads import JobThread
from duly.worker.run import BeginWait, Run
from duly.worker.store_session import StoreSession
from duly.worker.timeouts.interrupts import stop


class ClaimedJobs:
    """One worker's runs, and the procedures that store their starts, progress and outcomes.

    Each write is guarded by the job's stamp. If someone else has written to the job, the store refuses the write and
    returns the job as it stands. `catch_up` then decides whether to plan the write again or to give the job up.

    The procedures run on the worker's thread, through the `StoreSession`. The one exception is `complete`.
    """

    def __init__(
        self,
        worker_id: str,
        core: Core,
        session: StoreSession,
        wakeup: Wakeup,
        reporter: JobReporter,
        stats: StatsBuffer,
    ) -> None:
        self.worker_id = worker_id
        self.pid = os.getpid()
        self.core = core
        self.session = session
        self.wakeup = wakeup
        self.reporter = reporter
        self.stats = stats
        self.is_stopping = False
        self.count_start: Callable[[], bool] | None = None
        """Set if the worker may start only so many jobs. It counts one more, and returns whether that may start."""

        self.runs: dict[str, Run] = {}
        """By job id, from the claim until the outcome is planned."""
        self.finished: deque[Run] = deque()
        """Slots append the runs that they have finished with, and the worker's thread takes them."""
        self.storing: list[list[Run]] = []
        """The batches of runs whose outcomes are on their way to the store."""
        self.progressed: set[Run] = set()
        """Runs with progress that is not stored yet."""
        self.overdue: set[Run] = set()
        """Runs whose handlers are still running after their timeouts."""
        self.lost: set[Run] = set()
        """Runs whose handlers are still running after their jobs were taken away."""

        self.leased_until = NEVER
        """When the worker's lease lapses unless it is renewed."""
        self.lapsed_at = 0
        """When a renewal last came too late. Another worker may have any job that was claimed by then."""

        # The slots keep these, and claims depend on them.
        self.admission = CpuAdmission()
        self.threads: set[JobThread] = set()
        """The threads that work for these jobs."""
        self.begin_wait: BeginWait = lambda *wait: None
        """It does nothing if the worker has no slots to give up, as in a test."""
        self.awaiting_results: set[Run] = set()
        """Runs that wait for the results of other jobs, and need no slot meanwhile."""
        self.postponed_until = 0.0
        """By `monotonic`, when the last job that this worker has postponed is due."""

    @property
    def is_only_waiting(self) -> bool:
        """Whether every run that is not overdue waits for another job's result."""
        return all(run.overdue or run in self.awaiting_results for run in self.runs.values())

    def may_start(self, run: Run, now: int, even_if_stopping: bool = False) -> bool:
        """Return whether the handler of `run` may start now. Any thread may call this.

        The lease must have held ever since `run` was claimed, so that no other worker can have its job.
        """
        if self.is_stopping and not even_if_stopping:
            return False
        return now <= self.leased_until and run.claimed_at > self.lapsed_at

    def take_finished(self) -> list[Run]:
        """Return the runs that slots have finished with since the last call."""
        finished = [self.finished.popleft() for _ in range(len(self.finished))]
        if self.overdue or self.lost:
            self.overdue.difference_update(finished)
            self.lost.difference_update(finished)
        return finished

    def store_outcomes(self, runs: Iterable[Run], commit: BatchCommit = commit_coalesced) -> Procedure[None]:
        """Store how these runs ended. The job of a run that never started is handed back to its queue."""
        pending = [run for run in runs if not run.is_closed and not run.cause]
        while pending:
            streams = []
            for run in pending:
                self.runs.pop(run.row.id, None)
                if run.stream:
                    streams.append(run.stream.prepare())
            self.storing.append(pending)
            if streams:
                yield from together(streams)
            refusals = yield from commit_outcomes(self.core, pending, commit, self.is_stopping)
            self.storing.remove(pending)
            stored = [run for index, run in enumerate(pending) if index not in refusals] if refusals else pending
            report_outcomes(self.core, stored, self.reporter, self.stats)
            pending = [pending[at] for at in sorted(refusals) if self._must_plan_again(pending[at], refusals[at].job)]

    def _must_plan_again(self, run: Run, found: Row | None) -> bool:
        """Handle a refused outcome: someone else wrote to the job first, and left it as `found`."""
        if self.catch_up(run, found):
            return True
        # That was the handler's own transaction. A batch that gives each item a result is then held, and not done.
        if run.completed and (found is None or found.state in ("done", "held")):
            self.stats.note(run.row, "done", run.started, run.ended or self.core.client.clock())
            self.reporter.report("done", run.row, decode_notes(found.notes) if found else run.notes)
        return False

    def record_start(self, run: Run) -> Procedure[bool]:
        """Store that the handler is about to run, and return whether it still may.

        Only some jobs need this write: see `HandlerRunner.must_record_start`.
        """

        def plan() -> Change:
            notes, now = replace(run.notes), self.core.client.clock()
            return plan_start(self.core, run.row, notes, run.definition, self.worker_id, now).change()

        run.previous_start = run.notes.started
        return self.may_start(run, self.core.client.clock()) and (yield from self.rewrite(run, plan))

    def save(self, run: Run, state: Raw) -> Procedure[None]:
        """Store the state that a handler has saved for the job's next attempt."""
        if not (yield from self._update_notes(run, state=state)):
            raise LeaseLost(f"cannot save the state of job {run.id}: this attempt no longer holds it.")

    def note_progress(self, run: Run) -> None:
        """Ask the worker's thread to store a run's progress. The handler's thread calls this."""
        if run not in self.progressed:
            self.progressed.add(run)
            self.wakeup.set()

    def store_progress(self) -> None:
        while self.progressed:
            run = self.progressed.pop()
            self.reporter.emit_for_job("job.progress", run.row, progress=run.reported_progress)
            if not run.ended:
                self.session.start(self._update_notes(run))

    def note_overdue(self, run: Run) -> None:
        """Record the timeout of a handler that has not stopped. The watchdog's thread calls this.

        Any retry waits until the handler does stop.
        """
        log.warning("job %s of %s has timed out, but its handler is still running", run.id, run.task)
        if run.stop == "timeout":
            run.failure = failures.from_timeout(run, None)
            failures.report_to_tracker(self.core, run.row, run.failure)
        self.session.submit(self._record_overdue(run))

    def _record_overdue(self, run: Run) -> Procedure[None]:
        if run.cause or run.ended:
            return
        self.overdue.add(run)
        if (failure := run.failure) is None:  # it was being stopped for another reason
            return
        if can_end_while_overdue(self.core, run, failure):
            yield from self.store_outcomes([run])
        else:
            yield from self.rewrite(run, lambda: plan_overdue(run, failure, self.core.client.clock()))

    def complete(self, run: Run, transaction: object, result: Any) -> Procedure[None]:
        """Mark a job as done inside its handler's transaction.

        This runs on the handler's thread, so it works on a copy of the run.
        """
        if transaction is None:
            raise InvalidOption("complete() needs the connection that holds your transaction; got None.")
        stored, job = run.stored_result(result), run.row
        if run.stream:
            yield from run.stream.prepare()
        while not run.stop and self._is_mine(run, job) and not (notes := decode_notes(job.notes)).cancel:
            done = replace(run, row=job, notes=notes, result=stored, ended=self.core.client.clock())
            if (refusal := (yield from write(plan_with_stream(self.core, done, plan_outcome)[1]))) is None:
                run.completed = True
                return
            if refusal.job is None:
                break
            job = refusal.job
        raise LeaseLost(
            f"cannot complete job {run.id}: it has ended, timed out, been cancelled or gone to another worker."
        )

    def reread(self, ids: list[str]) -> Procedure[None]:
        """Read these jobs again, to find out whether they have been cancelled or taken away."""
        runs = [self.runs[id] for id in ids if id in self.runs]
        found = {row.id: row for row in (yield from read(JobsById([run.id for run in runs])))} if runs else {}
        for run in runs:
            if not run.started and (row := found.get(run.id)) and row.stamp == run.row.stamp:
                continue  # catching up would drop what `hooks.on_claim` has noted
            if not run.cause and self.catch_up(run, found.get(run.id)) and run.started and not run.notes.begun:
                self.session.start(self._update_notes(run))

    def mark_lost(self, run: Run) -> None:
        """Give up a run whose job is no longer this worker's, and tell its handler to stop."""
        run.is_closed = True
        if self.runs.get(run.id) is run:
            del self.runs[run.id]
            self.overdue.discard(run)
            if run.started and not run.cause:
                self.lost.add(run)
        if run.started and not run.completed:
            log.warning("job %s of %s was taken from this worker; its outcome here is dropped", run.id, run.task)
        if not run.completed:
            stop(run, "lost")

    def _update_notes(self, run: Run, **fields: Any) -> Procedure[bool]:
        """Store the start, the latest progress and `fields` in the job's notes."""

        def plan() -> Change:
            progress = run.reported_progress or run.notes.progress
            return rewrite_notes(
                run.row, replace(run.notes, started=run.started, begun=True, progress=progress, **fields)
            )

        return self.rewrite(run, plan)

    def rewrite(self, run: Run, plan: Callable[[], Change]) -> Procedure[bool]:
        """Write `plan()` to a job that goes on running. Return False if the job no longer belongs to this run."""
        while not run.cause and not run.is_closed:
            change = plan()
            answer = yield Request([change])
            if run.cause:
                return not answer.refusals
            if answer.refusals:
                if self.catch_up(run, answer.refusals[0].job):
                    continue
                return False
            move = writes_of(change)[0]
            assert isinstance(move, Move)
            if move.state != "running":  # a hook has sent it elsewhere
                self.mark_lost(run)
                return False
            run.note_write(move, answer.stamp)
            return True
        return False

    def catch_up(self, run: Run, found: Row | None) -> bool:
        """Update a run after someone else's write left its job as `found`. Return False if the job was taken away."""
        if found is None or not self._is_mine(run, found):
            if run.cause or not run.completed:  # a handler that completed its own job is left to finish
                self.mark_lost(run)
            return False
        run.row, run.notes = replace(found, body=run.row.body), decode_notes(found.notes)
        if run.notes.cancel:
            stop(run, "cancel")
        return True

    def _is_mine(self, run: Run, job: Row) -> bool:
        is_here = job.state == "running" and job.place == self.worker_id
        return is_here and not run.is_closed and self.runs.get(job.id, run) is run
