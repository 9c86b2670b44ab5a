"""Stores what remote workers report. Each write is guarded by the attempt's token, and by the job's stamp."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import UNSET, Raw

from duly.client.core import Core
from duly.client.error_text import LONGEST_TRACEBACK, storable
from duly.client.extend.plan import Cause
from duly.client.jobs.control import rewrite_notes
from duly.client.serialization.codec import DECODE_ERRORS, ValueCodec, encode, pack_checked, untyped_codec
from duly.client.serialization.errors import explain
from duly.client.serialization.external_json import unparsed
from duly.features.remote.attempts import is_late, is_under_way, jobs_of, run_of
from duly.features.remote.types import Done, Failed, Held, Progressed, Receipt, Snoozed
from duly.model.notes import Error, Notes, Progress, decode_notes
from duly.model.rows import Row
from duly.model.writes import Move, writes_of
from duly.runtime.procedures import Procedure, Request, together, write
from duly.worker.completion import failures
from duly.worker.completion.outcomes import plan_outcome
from duly.worker.completion.reporter import JobReporter
from duly.worker.completion.stats import SharedStatsBuffer
from duly.worker.run_state import AttemptFailure, RunState

H = TypeVar("H", bound=Held)


class OutcomeRecorder:
    """Stores the outcomes and the progress that HTTP workers report. Any thread may use it."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.reporter = JobReporter(core.events, inline=core.client.test_clock is not None)
        self._stats = SharedStatsBuffer(core)

    def report(self, outcomes: Sequence[Held]) -> Procedure[list[Receipt]]:
        return _for_each(outcomes, self._store_outcome)

    def progress(self, updates: Sequence[Progressed]) -> Procedure[list[Receipt]]:
        """Store progress and saved state. A state that cannot be stored raises before anything is written."""
        states = {
            id(each): self.stored(untyped_codec("state"), each.state) for each in updates if each.state is not UNSET
        }
        return _for_each(updates, lambda each, job, now: self._store_progress(each, job, states.get(id(each))))

    def end(self, run: RunState) -> Procedure[Receipt | Row | None]:
        """Store a run's outcome and return a receipt. If the job has changed meanwhile, return its row, or None."""
        cause, change = plan_outcome(self.core, run)
        if refusal := (yield from write(change)):
            return refusal.job
        self.record(cause, run.row, run.notes, run.failure, run.started, run.ended)
        move = writes_of(change)[0]
        return Receipt(run.id, True, move.state if isinstance(move, Move) else None)

    def record(
        self,
        cause: Cause,
        job: Row,
        notes: Notes,
        failure: AttemptFailure | None = None,
        started: int = 0,
        ended: int = 0,
    ) -> None:
        """Count a stored outcome in the metrics, and report it."""
        self._stats.note([job], cause, started, ended)
        if cause != "done" or notes.result_error or self.reporter.wants_successes:
            self.reporter.report(cause, job, notes, failure)

    def close(self) -> None:
        self._stats.write()
        self.reporter.close()

    def _store_outcome(self, outcome: Held, job: Row | None, now: int) -> Procedure[Receipt]:
        token = int(outcome.token, 16)
        while job:
            notes = decode_notes(job.notes)
            if not is_under_way(job, notes, token):
                is_repeat = token != 0 and notes.token == -token
                return Receipt(job.id, is_repeat, job.state)
            run = run_of(self.core, job, notes, now)
            notes.token = -token  # so that the same report, sent again, is recognised
            self._apply(run, outcome)
            if isinstance(found := (yield from self.end(run)), Receipt):
                return found
            job = found
        return Receipt(outcome.id, False, None)

    def _apply(self, run: RunState, outcome: Held) -> None:
        """Put a reported outcome on the run, as a handler would leave it. A late one is a timeout, whatever it says."""
        if is_late(run):
            run.failure = failures.from_timeout(run, None)
        elif isinstance(outcome, Done):
            try:
                run.result = self.stored(run.definition.signature.result, outcome.result)
            except DECODE_ERRORS as error:
                run.result_error = storable(f"cannot store the result of {run.task}: {explain(error)}")
        elif isinstance(outcome, Failed):
            reported = outcome.error
            text = Error(reported.type, storable(reported.message), storable(reported.traceback, LONGEST_TRACEBACK))
            run.failure = failures.from_remote_error(run, text, outcome.abort)
        elif isinstance(outcome, Snoozed):
            run.snooze = outcome.delay
        else:
            run.stop = "shutdown"

    def stored(self, codec: ValueCodec, value: object) -> Raw:
        """Encode a reported value for the store."""
        limit = self.core.max_size
        received = unparsed(value if isinstance(value, Raw) else encode(value, limit))
        return Raw(pack_checked(*codec.write(received), limit))

    def _store_progress(self, update: Progressed, job: Row | None, state: Raw | None) -> Procedure[Receipt]:
        while job and is_under_way(job, notes := decode_notes(job.notes), int(update.token, 16)):
            if update.fraction is not None:
                notes.progress = Progress(update.fraction, storable(update.message, 1000))
            notes.state = notes.state if state is None else state
            if (refusal := (yield from write(rewrite_notes(job, notes)))) is None:
                if update.fraction is not None:
                    self.reporter.emit_for_job("job.progress", job, progress=notes.progress)
                return Receipt(job.id, True, job.state)
            job = refusal.job
        return Receipt(update.id, False, job.state if job else None)


def _for_each(
    attempts: Sequence[H], act: Callable[[H, Row | None, int], Procedure[Receipt]]
) -> Procedure[list[Receipt]]:
    """Read the jobs of these attempts in one exchange, and `act` on them all in another."""
    if not attempts:
        return []
    answer = yield Request(reads=[jobs_of(attempts)])
    jobs = {job.id: job for job in answer.reads[0]}
    return (yield from together(act(attempt, jobs.get(attempt.id), answer.now) for attempt in attempts))
