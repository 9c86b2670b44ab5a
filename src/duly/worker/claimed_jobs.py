"""The jobs that one worker holds, and every write that it makes to them. Each write is fenced by the job's stamp."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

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
from duly.model.writes import Change, Move, Refusal, writes_of
from duly.runtime.procedures import Procedure, Request, read, write
from duly.runtime.threads import Wakeup
from duly.worker.completion import failures
from duly.worker.completion.outcomes import plan_outcome, record_failure
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import StatsBuffer, due_since
from duly.worker.contention.admission import CpuAdmission
from duly.worker.execution.job_threads import JobThread
from duly.worker.permits.local_permit import commit_apart
from duly.worker.run import Run
from duly.worker.store_session import StoreSession
from duly.worker.timeouts.interrupts import stop

if TYPE_CHECKING:
    from duly.worker.execution.result_waits import ResultWaits


class ClaimedJobs:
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
        self.core = core
        self.session = session
        self.wakeup = wakeup
        self.reporter = reporter
        self.stats = stats
        self.runs: dict[str, Run] = {}
        self.finished: deque[Run] = deque()
        self.overdue: set[Run] = set()
        self.lost: set[Run] = set()
        """Their jobs have been taken away, but their handlers still run."""
        self.admission = CpuAdmission()
        self.awaiting_results: set[Run] = set()
        """They wait for the results of other jobs, and need no slot meanwhile."""
        self.waits: ResultWaits | None = None
        """None if the worker has no slots to give up, as in a test."""
        self.postponed_until = 0.0
        """By `monotonic`, when the last job that this worker has postponed is due."""
        self.threads: set[JobThread] = set()
        """The threads that work for these jobs."""
        self.progressed: set[Run] = set()
        self.storing: list[list[Run]] = []
        """Their endings are on their way to the store."""
        self.is_stopping = False
        self.leased_until = NEVER
        """No handler may begin after this instant: the lease may have lapsed."""
        self.lapsed_at = 0
        """Nor may one that was claimed by this instant, when a renewal came late: another worker may have it now."""

    @property
    def is_only_waiting(self) -> bool:
        """Whether every run that is not overdue waits for another job's result."""
        return all(run.overdue or run in self.awaiting_results for run in self.runs.values())

    def may_start(self, run: Run, now: int) -> bool:
        return not self.is_stopping and self.is_lease_valid(run, now)

    def is_lease_valid(self, run: Run, now: int) -> bool:
        return now <= self.leased_until and run.claimed_at > self.lapsed_at

    def take_finished(self) -> list[Run]:
        """The runs that slots have finished with since the last call."""
        finished = [self.finished.popleft() for _ in range(len(self.finished))]
        if self.overdue or self.lost:
            self.overdue.difference_update(finished)
            self.lost.difference_update(finished)
        return finished

    def store_outcomes(
        self, runs: Iterable[Run], commit: Callable[[list[Change]], Procedure[dict[int, Refusal]]] = commit_coalesced
    ) -> Procedure[None]:
        """Store how these runs ended. A run that has not started is handed back.

        `commit` is for endings that come with other writes.
        """
        core, held, clock = self.core, self.runs, self.core.client.clock
        pending = [run for run in runs if not run.is_closed and not run.cause]
        while pending:
            changes: list[Change] = []
            transfers = {}
            for run in pending:
                held.pop(run.row.id, None)
                if run.permit and (transfer := run.permit.prepare_transfer(run)):
                    transfers[len(changes)] = transfer
                run.cause, change = plan_outcome(core, run)
                changes.append(change)
            self.storing.append(pending)
            # A job that was completed may still be locked by its handler's transaction, and must hold up no other.
            if transfers or tuple not in map(type, changes) or any(run.completed for run in pending):
                refusals = yield from commit_apart(self, changes, transfers)
            else:
                refusals = yield from commit(changes)
            self.storing.remove(pending)
            every, times, again = self.reporter.wants_successes, self.stats.times_for(len(pending)), []
            for index, run in enumerate(pending):
                if refusals and index in refusals:
                    found = refusals[index].job
                    if self.catch_up(run, found):
                        again.append(run)
                    elif run.completed and (found is None or found.state == "done"):
                        self.stats.note(run.row, "done", run.started, run.ended or clock())
                        self.reporter.report("done", run.row, decode_notes(found.notes) if found else run.notes)
                    continue
                run.is_closed = True
                job, cause, started = run.row, run.cause or "done", run.started
                if started:
                    due = due_since(job, run.notes) if job.notes else job.due
                    times[job.queue, job.task, cause].extend((started - due, (run.ended or clock()) - started))
                    if every or cause != "done" or run.result_error:
                        self.reporter.report(cause, job, run.notes, run.failure)
                        if run.ended:
                            run.failure = None  # its traceback holds the run, and a cycle would wait for the collector
                elif cause != "interrupt":
                    self.reporter.count_and_report(cause, job, run.notes, run.failure)
            pending = again

    def record_start(self, run: Run) -> Procedure[bool]:
        """Record that the handler is about to run. False if it must not."""

        def plan() -> Change:
            notes = replace(
                run.notes, started=self.core.client.clock(), begun=True, at_most_once=run.definition.fragile
            )
            return self.core.move(run.row, notes, "start", "running", run.row.due, self.worker_id)

        if not self.may_start(run, self.core.client.clock()):
            return False
        return (yield from self.rewrite(run, plan))

    def save(self, run: Run, state: Raw) -> Procedure[None]:
        if not (yield from self._update_notes(run, state=state)):
            raise LeaseLost(f"cannot save the state of job {run.id}: this attempt no longer holds it.")

    def note_progress(self, run: Run) -> None:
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
        """A handler has ignored its timeout. The timeout is recorded now; a retry waits until the handler stops."""
        log.warning("job %s of %s has timed out, but its handler is still running", run.id, run.task)
        if run.stop == "timeout":
            run.failure = failures.from_timeout(run, None)
            failures.report_to_tracker(self.core, run.row, run.failure)
        self.session.submit(self._record_overdue(run))

    def _record_overdue(self, run: Run) -> Procedure[None]:
        if run.cause or run.ended:
            return
        self.overdue.add(run)
        if (failure := run.failure) is None:
            return
        if failure.retry_in is None and not run.notes.features:  # nothing waits for the handler
            yield from self.store_outcomes([run])
            return

        def plan() -> Change:
            notes = replace(run.notes, failures=list(run.notes.failures), started=run.started, overdue=True)
            record_failure(notes, run, failure)
            return rewrite_notes(run.row, notes)

        yield from self.rewrite(run, plan)

    def complete(self, run: Run, transaction: object, result: Any) -> Procedure[None]:
        """This runs on the handler's thread, so it works on a copy of what the worker's thread owns."""
        if transaction is None:
            raise InvalidOption("complete() needs the connection that holds your transaction; got None.")
        stored, job = run.stored_result(result), run.row
        while not run.stop and self._is_mine(run, job) and not (notes := decode_notes(job.notes)).cancel:
            done = replace(run, row=job, notes=notes, result=stored, ended=self.core.client.clock())
            if (refusal := (yield from write(plan_outcome(self.core, done)[1]))) is None:
                run.completed = True
                return
            if refusal.job is None:
                break
            job = refusal.job
        raise LeaseLost(
            f"cannot complete job {run.id}: it has ended, timed out, been cancelled or gone to another worker."
        )

    def reread(self, ids: list[str]) -> Procedure[None]:
        """Find out whether these jobs have been cancelled or taken away."""
        runs = [self.runs[id] for id in ids if id in self.runs]
        found = {row.id: row for row in (yield from read(JobsById([run.id for run in runs])))} if runs else {}
        for run in runs:
            if not run.started and (row := found.get(run.id)) and row.stamp == run.row.stamp:
                continue  # adopting it would drop what `ports.check_claimed` has noted
            if not run.cause and self.catch_up(run, found.get(run.id)) and run.started and not run.notes.begun:
                self.session.start(self._update_notes(run))

    def mark_lost(self, run: Run) -> None:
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
        def plan() -> Change:
            progress = run.reported_progress or run.notes.progress
            return rewrite_notes(
                run.row, replace(run.notes, started=run.started, begun=True, progress=progress, **fields)
            )

        return self.rewrite(run, plan)

    def rewrite(self, run: Run, plan: Callable[[], Change]) -> Procedure[bool]:
        """Write to a job that goes on running. False if it is no longer this run's."""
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
        """Catch up with a write of someone else's, unless that has taken the job from this run."""
        if found is None or not self._is_mine(run, found):
            if run.cause or not run.completed:  # a handler that has completed its job is still this worker's business
                self.mark_lost(run)
            return False
        run.row, run.notes = replace(found, body=run.row.body), decode_notes(found.notes)
        if run.notes.cancel:
            stop(run, "cancel")
        return True

    def _is_mine(self, run: Run, job: Row) -> bool:
        held = job.state == "running" and job.place == self.worker_id
        return held and not run.is_closed and self.runs.get(job.id, run) is run
