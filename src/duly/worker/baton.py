"""A permit that passes from job to job inside one worker, without waiting for the store.

All along, its ticket is in the stored notes of one job that this worker holds. So no keeper gives the permit out again,
and if the worker is lost, it is recovered with that job. When that job's ending is stored while the permit is still in
use, the same change writes the ticket into the notes of the job that has the permit by then.
"""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from duly.client.keepers import NO_TICKET, Tickets
from duly.client.steering import rewritten
from duly.model.writes import Change, Move, Refusal, writes_of
from duly.store.procedures import Procedure, Request
from duly.worker.run import Run

if TYPE_CHECKING:
    from duly.worker.holder import Holder


class Baton(Struct, eq=False):
    """`followers` wait for a permit of `line`. `runner` has this one; once that is None, nobody gets it again."""

    line: str
    tickets: Tickets
    followers: deque[Run]
    runner: Run | None
    is_dropped: bool = False  # while followers were waiting for it

    def pass_on(self, run: Run) -> Run | None:
        """For the slot that has finished with `run`, before it says so. Gives the follower that may now start."""
        try:
            follower = self.followers.popleft()
        except IndexError:
            self.runner = None
            return None
        # Judged after the follower is chosen, so that it is no newer than the lease which is found to hold.
        holder = run.holder
        has_ended_here = run.started and not (run.stop or run.completed or run.settled)
        if has_ended_here and holder.may_start(run, holder.core.link.clock()):
            follower.baton, self.runner = self, follower
            return follower
        self.followers.appendleft(follower)
        self.runner, self.is_dropped = None, True
        return None

    def part_with(self, run: Run) -> "Bequest | None":
        """Before the ending of `run` is planned: if its ticket is to stay in this worker, take that off its notes."""
        heir = self.runner
        if heir is run:
            self.runner = None
        elif heir and (ticket := self.tickets.read(run.notes)[1]):
            self.tickets.write(run.notes, NO_TICKET)
            return Bequest(self, run, heir, ticket)
        return None


class Bequest(NamedTuple):
    baton: Baton
    run: Run
    heir: Run
    ticket: int

    def move(self) -> Move:
        notes = replace(self.heir.notes)
        self.baton.tickets.write(notes, self.ticket)
        return rewritten(self.heir.row, notes)


def commit_apart(
    holder: "Holder", endings: list[Change], bequests: dict[int, Bequest]
) -> Procedure[dict[int, Refusal]]:
    """Each ending by itself, with the bequest at its index. If an heir has changed, that one is to be planned anew."""
    moves = {index: bequest.move() for index, bequest in bequests.items()}
    for index, move in moves.items():
        endings[index] = (move, *writes_of(endings[index]))
    answer = yield Request(endings)
    refusals = dict(answer.refusals)
    for index, (baton, run, heir, _) in bequests.items():
        refusal = refusals.get(index)
        if refusal is None:
            if not (heir.cause or answer.in_parts):  # otherwise, its next write finds out
                heir.follow(moves[index], answer.stamp)
        elif refusal.write == 0:
            refusals[index] = Refusal(job=run.row)
            if not heir.cause and not holder.adopt(heir, refusal.job) and baton.runner is heir:
                baton.runner = None
    return refusals
