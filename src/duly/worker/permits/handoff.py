"""Claims *standby jobs*: jobs that wait in a limit's line, and start here when a running job passes its permit on.

Without this, each quick job under a limit would wait for its keeper to take the last permit back and give it out again.
"""

from collections import defaultdict, deque
from collections.abc import Container
from typing import Final

from duly.client.extend.keepers import NO_PERMIT, PermitNotes, Turn
from duly.client.jobs.control import PAUSE_KEY
from duly.model.clock import NEVER, SECOND
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.store.contract import Lane
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.claiming.prefetch import Prefetch, take_stale
from duly.worker.permits.local_permit import LocalPermit
from duly.worker.run import Run

_PAUSE_AFTER_A_RETURN: Final = SECOND


class _Line:
    """A limit's line that this worker may take standby jobs from."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.queue = ""
        self.returned_at = 0  # when a job that was claimed from it last had to go back
        self.standby: deque[Run] = deque()
        self.pace = Prefetch()  # of this line's jobs alone


class PermitHandoff:
    """Keeps a worker's standby jobs. This implements `StandbyJobs`, and does nothing if `permit_notes` is None.

    Standby jobs are claimed only in an exchange that commits a turn of their keeper. At any other time, the keeper
    might be reading the same jobs, and its turn would be refused if it lost even one of them.
    """

    def __init__(self, claimed_jobs: ClaimedJobs, permit_notes: PermitNotes | None) -> None:
        self._claimed_jobs = claimed_jobs
        self._permit_notes = permit_notes
        self._lines: dict[str, _Line] = {}
        self._open: list[_Line] = []  # their keepers' turns commit in the next exchange
        self._claiming: _Line | None = None  # the current claim takes standby jobs from it

    @property
    def standby_count(self) -> int:
        return sum([len(line.standby) for line in self._lines.values()]) if self._lines else 0

    @property
    def is_claiming(self) -> bool:
        return self._claiming is not None

    def note_turn(self, turn: Turn) -> None:
        """Note a turn that the next exchange commits, so that the claim in that exchange may use its line."""
        if turn.handoff_queue and self._permit_notes and not turn.refused:
            line = self._lines.setdefault(turn.key, _Line(turn.key))
            line.queue = turn.handoff_queue
            self._open.append(line)

    def lane_to_claim(self, queues: Container[str], pace: int, now: int) -> tuple[Lane, int] | None:
        """Choose a line whose jobs make up most of the worker's `pace`, which is its prefetch.

        Lanes share a claim evenly, so a slower line would get more standby jobs than it could start.
        """
        lines, self._open, self._claiming = self._open, [], None
        for line in lines if pace else ():
            line_pace, is_paused = line.pace.size(now), 0 <= now - line.returned_at < _PAUSE_AFTER_A_RETURN
            if 2 * line_pace > max(pace, 4 * len(line.standby)) and line.queue in queues and not is_paused:
                self._claiming = line
                return Lane("held", line.key, PAUSE_KEY + line.queue), line_pace - len(line.standby)
        return None

    def must_return(self, job: Row, notes: Notes, can_run: bool, now: int) -> bool:
        """Return whether a job from the line cannot stand by. If so, the line is left alone for a while."""
        line, permit_notes = self._claiming, self._permit_notes
        if not (line and permit_notes):
            return False
        can_stand_by = can_run and job.queue == line.queue and permit_notes.read(notes)[0] == line.key
        if can_stand_by or not permit_notes.lacks_any(notes):
            return False
        line.returned_at = now
        return True

    def keep_standby(self, runs: list[Run]) -> list[Run]:
        """Give a `LocalPermit` to each run that came with a permit, keep the standby jobs, and return all but those."""
        if not (self._lines and self._permit_notes):
            return runs
        others = []
        for run in runs:
            key, permit_id = self._permit_notes.read(run.notes) if run.notes.features else ("", NO_PERMIT)
            line = self._lines.get(key)
            if line and permit_id:
                run.permit = LocalPermit(key, self._claimed_jobs, self._permit_notes, line.standby, run)
            elif line and line is self._claiming:
                self._permit_notes.write(run.notes, NO_PERMIT)
                line.standby.append(run)
                continue
            others.append(run)
        return others

    def group_finished(self, finished: list[Run], now: int) -> list[list[Run]]:
        """Split finished runs into the batches in which to store their outcomes.

        A run with no permit id in its notes sends its keeper nothing, so those go in a batch of their own.
        """
        if not self._lines:
            return [finished]
        by_line = defaultdict(list)
        without_id: list[Run] = []
        others: list[Run] = []
        for run in finished:
            if not isinstance(permit := run.permit, LocalPermit):
                others.append(run)
                continue
            if permit.is_dropped:  # hand the standby jobs back, or the keeper would give the permit to a later job
                others += take_stale(permit.standby, NEVER)
            if not run.completed:  # a job that completes itself also returns its permit itself
                by_line[permit.line].append(run)
            (others if permit.permit_notes.read(run.notes)[1] else without_id).append(run)
        for key, runs in by_line.items():
            self._lines[key].pace.note_finished(runs, now)
        return [others, without_id]

    def take_stale(self, claimed_before: int) -> list[Run]:
        return [run for line in self._lines.values() for run in take_stale(line.standby, claimed_before)]
