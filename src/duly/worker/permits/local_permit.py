"""A permit that passes from job to job inside one worker, without waiting for the store.

The permit's id is always in the stored notes of exactly one job that this worker has claimed. So the keeper never gives
the permit out again, and if the worker dies, the permit is recovered with that job. If the permit is still in use when
that job's outcome is stored, the same change moves the id to the job that has the permit by then.
"""

from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from duly.client.extend.keepers import NO_PERMIT, PermitNotes
from duly.client.jobs.control import rewrite_notes
from duly.model.writes import Change, Move, Refusal, writes_of
from duly.runtime.procedures import Answer
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.run import Run


class LocalPermit(Struct, eq=False):
    """One permit of a limit, and the run that has it now. This implements `run.Permit`."""

    line: str
    claimed_jobs: ClaimedJobs
    permit_notes: PermitNotes
    standby: deque[Run]  # shared by all of this line's permits
    current_run: Run | None  # once this is None, the permit goes back to the keeper
    is_dropped: bool = False  # it went back although standby jobs were waiting

    def pass_on(self, run: Run) -> Run | None:
        try:
            next_run = self.standby.popleft()
        except IndexError:
            self.current_run = None
            return None
        # The lease is checked after `next_run` is taken, so that the check also covers the claim of `next_run`.
        has_ended_normally = run.started and not (run.stop or run.completed or run.is_closed)
        if has_ended_normally and self.claimed_jobs.may_start(run, self.claimed_jobs.core.client.clock()):
            next_run.permit, self.current_run = self, next_run
            return next_run
        self.standby.appendleft(next_run)
        self.current_run, self.is_dropped = None, True
        return None

    def prepare_transfer(self, run: Run) -> "PermitTransfer | None":
        """If another run has the permit by now, take its id out of the notes of `run`, so that it is not returned."""
        next_run = self.current_run
        if next_run is run:
            self.current_run = None
        elif next_run and (permit_id := self.permit_notes.read(run.notes)[1]):
            self.permit_notes.write(run.notes, NO_PERMIT)
            return PermitTransfer(self, run, next_run, permit_id)
        return None


class PermitTransfer(Struct):
    """The write that puts a permit's id into the notes of `next_run`. It commits with the outcome of `finished`."""

    permit: LocalPermit
    finished: Run
    next_run: Run
    permit_id: int
    move: Move | None = None  # set by `add_to`

    def add_to(self, outcome: Change) -> Change:
        notes = replace(self.next_run.notes)
        self.permit.permit_notes.write(notes, self.permit_id)
        self.move = rewrite_notes(self.next_run.row, notes)
        return (self.move, *writes_of(outcome))

    def conclude(self, answer: Answer, refusal: Refusal | None) -> Refusal | None:
        permit, next_run = self.permit, self.next_run
        if refusal is None:
            if self.move and not (next_run.cause or answer.in_parts):  # otherwise its next write catches up
                next_run.note_write(self.move, answer.stamp)
            return None
        if refusal.write != 0:
            return refusal
        # The job of `next_run` has changed. The finished job has not, so its outcome is simply planned again.
        is_lost = not next_run.cause and not permit.claimed_jobs.catch_up(next_run, refusal.job)
        if is_lost and permit.current_run is next_run:
            permit.current_run = None
        return Refusal(job=self.finished.row)
