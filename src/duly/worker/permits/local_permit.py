"""A permit that passes from job to job inside one worker, without waiting for the store.

All along, its ticket is in the stored notes of one job that this worker holds. So no keeper gives the permit out again,
and if the worker is lost, it is recovered with that job. When that job's ending is stored while the permit is still in
use, the same change writes the ticket into the notes of the job that has the permit by then.
"""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from duly.client.extend.keepers import NO_PERMIT, PermitNotes
from duly.client.jobs.control import rewrite_notes
from duly.model.writes import Change, Move, Refusal, writes_of
from duly.runtime.procedures import Procedure, Request
from duly.worker.run import Run

if TYPE_CHECKING:
    from duly.worker.claimed_jobs import ClaimedJobs


class LocalPermit(Struct, eq=False):
    """`followers` wait for a permit of `line`. `runner` has this one; once that is None, nobody gets it again."""

    line: str
    permit_notes: PermitNotes
    standby: deque[Run]
    current_run: Run | None
    is_dropped: bool = False  # while followers were waiting for it

    def pass_on(self, run: Run) -> Run | None:
        """For the slot that has finished with `run`, before it says so. Gives the follower that may now start."""
        try:
            standby_run = self.standby.popleft()
        except IndexError:
            self.current_run = None
            return None
        # Judged after the follower is chosen, so that it is no newer than the lease which is found to hold.
        claimed_jobs = run.owner
        has_ended_here = run.started and not (run.stop or run.completed or run.is_closed)
        if has_ended_here and claimed_jobs.may_start(run, claimed_jobs.core.client.clock()):
            standby_run.permit, self.current_run = self, standby_run
            return standby_run
        self.standby.appendleft(standby_run)
        self.current_run, self.is_dropped = None, True
        return None

    def prepare_transfer(self, run: Run) -> "PermitTransfer | None":
        """Before the ending of `run` is planned: if its ticket is to stay in this worker, take that off its notes."""
        next_run = self.current_run
        if next_run is run:
            self.current_run = None
        elif next_run and (permit_id := self.permit_notes.read(run.notes)[1]):
            self.permit_notes.write(run.notes, NO_PERMIT)
            return PermitTransfer(self, run, next_run, permit_id)
        return None


class PermitTransfer(NamedTuple):
    permit: LocalPermit
    run: Run
    next_run: Run
    permit_id: int

    def move(self) -> Move:
        notes = replace(self.next_run.notes)
        self.permit.permit_notes.write(notes, self.permit_id)
        return rewrite_notes(self.next_run.row, notes)


def commit_apart(
    claimed_jobs: "ClaimedJobs", outcomes: list[Change], transfers: dict[int, PermitTransfer]
) -> Procedure[dict[int, Refusal]]:
    """Each ending by itself, with the bequest at its index. If an heir has changed, that one is to be planned anew."""
    moves = {index: transfer.move() for index, transfer in transfers.items()}
    for index, move in moves.items():
        outcomes[index] = (move, *writes_of(outcomes[index]))
    answer = yield Request(outcomes)
    refusals = dict(answer.refusals)
    for index, (permit, run, next_run, _) in transfers.items():
        refusal = refusals.get(index)
        if refusal is None:
            if not (next_run.cause or answer.in_parts):  # otherwise, its next write finds out
                next_run.note_write(moves[index], answer.stamp)
        elif refusal.write == 0:
            refusals[index] = Refusal(job=run.row)
            if (
                not next_run.cause
                and not claimed_jobs.catch_up(next_run, refusal.job)
                and permit.current_run is next_run
            ):
                permit.current_run = None
    return refusals
