"""The lanes that a worker claims from: the ready jobs of its queues, and some lines.

A job that a worker cannot run waits in a line for its queue, task and version. The workers that can run it claim it
from there, so the others never get it again.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable
from itertools import chain, islice, zip_longest
from typing import Final

from msgspec import json

from duly.client.jobs.control import PAUSE_KEY
from duly.model.rows import Row
from duly.store.contract import BROADCAST, Claim, Lane, Reply

FEW_LANES: Final = 64
"""Up to this many lanes cost a claim next to nothing, even if they are empty."""

UNKNOWN_TASK_LINE: Final = "unknown task "
RUN_ALONE_LINE: Final = "run alone "
LINES_NOTIFICATION: Final = BROADCAST + "lines"
"""Says that a job has been put in one of those lines."""


def line_for(prefix: str, job: Row, version: int) -> str:
    """Return the name of the line in which a job waits for a worker that can run it."""
    return prefix + json.encode([job.queue, job.task, version]).decode()


def parse_line(line: str) -> tuple[str, str, int]:
    """Return the queue, the task and the version in a name that `line_for` made."""
    return json.decode(line.removeprefix(UNKNOWN_TASK_LINE).removeprefix(RUN_ALONE_LINE), type=tuple[str, str, int])


def ready_lane(queue: str) -> Lane:
    """Return the lane of a queue's ready jobs. A claim skips it while the queue is paused."""
    return Lane("ready", queue, PAUSE_KEY + queue)


def line_lane(line: str, queue: str) -> Lane:
    return Lane("held", line, PAUSE_KEY + queue)


class Lanes:
    """The lanes that may have jobs for a worker, in the order in which it serves them: round robin.

    While they are few, every claim names them all. Otherwise a claim names only the next ones, and those that prove
    empty or paused are forgotten until `LaneFinder` adds them again. So no claim costs more for the number of queues.
    """

    def __init__(self) -> None:
        self._rotation: OrderedDict[Lane, None] = OrderedDict()  # those served longest ago come first
        self._arrivals: OrderedDict[Lane, None] = OrderedDict()  # not yet served; they get every other place in a claim
        self._arrivals_lead = True
        self.queues: set[str] = set()
        """The queues whose ready lanes are among these."""
        self.has_untried = False
        """Whether the last claim left out any lane."""

    def __len__(self) -> int:
        return len(self._rotation) + len(self._arrivals)

    def __contains__(self, lane: Lane) -> bool:
        return lane in self._rotation or lane in self._arrivals

    def add(self, lane: Lane, urgent: bool = False) -> None:
        """Add a lane. An `urgent` one has just got a job, and does not wait for a whole round."""
        if lane not in self:
            (self._arrivals if urgent else self._rotation)[lane] = None
            self.has_untried = True
            if lane.state == "ready":
                self.queues.add(lane.place)

    def forget(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            self._rotation.pop(lane, None)
            self._arrivals.pop(lane, None)
            if lane.state == "ready":
                self.queues.discard(lane.place)

    def upcoming(self, limit: int = 0) -> list[Lane]:
        """Return the lanes for a claim of `limit` jobs."""
        lanes: Iterable[Lane] = self._rotation
        if arrivals := self._arrivals:
            pairs = zip_longest(arrivals, lanes) if self._arrivals_lead else zip_longest(lanes, arrivals)
            lanes = filter(None, chain.from_iterable(pairs))
        return list(islice(lanes, max(limit, FEW_LANES)))

    def note_claim(self, claim: Claim, reply: Reply) -> None:
        """Move the lanes that a claim served to the back, and forget empty ones if there are many."""
        if not claim.limit or len(self) < 2:
            self.has_untried &= not claim.limit
            return
        tried = [lane for lane in claim.lanes if lane in self]
        self.has_untried = len(tried) < len(self)
        keys = {PAUSE_KEY + queue for queue in {job.queue for job in reply.jobs}}
        if served := [lane for lane in tried if lane.unless in keys]:
            self._arrivals_lead = served[0] not in self._arrivals
            # A queue and its lines share a key, so they rotate among themselves too.
            self._send_back([*served[1:], served[0]])
        if len(self) > FEW_LANES:
            if reply.next_due > reply.now:  # the claim has emptied them all
                self.forget(tried)
            elif reply.jobs:
                self.forget(_passed_over(tried, keys, PAUSE_KEY + reply.jobs[-1].queue))
            else:  # their jobs may be locked, or it is something else that is due
                self._send_back(tried)

    def _send_back(self, lanes: list[Lane]) -> None:
        for lane in lanes:
            self._arrivals.pop(lane, None)
            self._rotation[lane] = None
            self._rotation.move_to_end(lane)


def _passed_over(lanes: list[Lane], served: Collection[str], last: str) -> list[Lane]:
    """Return the lanes that gave no job although a later one did. `served` and `last` are lanes' `unless` keys."""
    end = next((index for index, lane in enumerate(lanes) if lane.unless == last), len(lanes))
    return [lane for lane in lanes[:end] if lane.unless not in served]
