"""Prefetches the jobs that wait behind a limit. They are *followers*: each starts only when a baton reaches it."""

from collections import defaultdict, deque
from collections.abc import Container
from typing import Final

from duly.client.extend.keepers import NO_PERMIT, PermitNotes, Turn
from duly.client.jobs.control import PAUSE_KEY
from duly.model.clock import NEVER, SECOND
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.store.contract import Lane
from duly.worker.claiming.prefetch import Prefetch, take_stale
from duly.worker.permits.local_permit import LocalPermit
from duly.worker.run import Run

_PAUSE_AFTER_A_RETURN: Final = SECOND


class _Line:
    def __init__(self, key: str) -> None:
        self.key = key
        self.queue = ""
        self.returned_at = 0
        self.standby: deque[Run] = deque()
        self.pace = Prefetch()


class PermitHandoff:
    """Followers are claimed only in an exchange that commits their keeper's turn. At any other time, a keeper might be
    reading the same jobs, and a turn that loses even one of them is refused.
    """

    def __init__(self, permit_notes: PermitNotes | None) -> None:
        self._permit_notes = permit_notes
        self._lines: dict[str, _Line] = {}
        self._open: list[_Line] = []
        self._claiming: _Line | None = None

    @property
    def standby_count(self) -> int:
        return sum([len(line.standby) for line in self._lines.values()]) if self._lines else 0

    @property
    def is_claiming(self) -> bool:
        return self._claiming is not None

    def note_turn(self, turn: Turn) -> None:
        """For a turn that the next exchange commits."""
        if turn.handoff_queue and self._permit_notes and not turn.refused:
            line = self._lines.setdefault(turn.key, _Line(turn.key))
            line.queue = turn.handoff_queue
            self._open.append(line)

    def lane_to_claim(self, queues: Container[str], pace: int, now: int) -> tuple[Lane, int] | None:
        """A lane for the next claim, and how many to take from it. `pace` is the worker's, as `Prefetch` measures it.

        Lanes share a claim evenly, so this is only for a line that makes most of that pace.
        """
        lines, self._open, self._claiming = self._open, [], None
        for line in lines if pace else ():
            own, is_resting = line.pace.size(now), 0 <= now - line.returned_at < _PAUSE_AFTER_A_RETURN
            if 2 * own > max(pace, 4 * len(line.standby)) and line.queue in queues and not is_resting:
                self._claiming = line
                return Lane("held", line.key, PAUSE_KEY + line.queue), own - len(line.standby)
        return None

    def must_return(self, job: Row, notes: Notes, can_run: bool, now: int) -> bool:
        """Whether a job has just been claimed from the line, and cannot follow. That line is then left for a while."""
        line, permit_notes = self._claiming, self._permit_notes
        if not (line and permit_notes):
            return False
        if (
            can_run and job.queue == line.queue and permit_notes.read(notes)[0] == line.key
        ) or not permit_notes.lacks_any(notes):
            return False
        line.returned_at = now
        return True

    def keep_standby(self, runs: list[Run]) -> list[Run]:
        """Keep the followers, and give the rest."""
        if not (self._lines and self._permit_notes):
            return runs
        others = []
        for run in runs:
            key, permit_id = self._permit_notes.read(run.notes) if run.notes.features else ("", NO_PERMIT)
            line = self._lines.get(key)
            if line and permit_id:
                run.permit = LocalPermit(key, self._permit_notes, line.standby, run)
            elif line and line is self._claiming:
                self._permit_notes.write(run.notes, NO_PERMIT)
                line.standby.append(run)
                continue
            others.append(run)
        return others

    def group_finished(self, finished: list[Run], now: int) -> list[list[Run]]:
        """Gives the runs in groups to settle. Followers with no ticket have no part in a turn, so they stand apart."""
        if not self._lines:
            return [finished]
        by_line = defaultdict(list)
        standby: list[Run] = []
        others: list[Run] = []
        for run in finished:
            if (permit := run.permit) and permit.is_dropped:  # or the keeper would give its permit to a later job
                others += take_stale(permit.standby, NEVER)
            if permit and not run.completed:  # such a job frees its permit itself
                by_line[permit.line].append(run)
            (standby if permit and not permit.permit_notes.read(run.notes)[1] else others).append(run)
        for key, runs in by_line.items():
            self._lines[key].pace.note_finished(runs, now)
        return [others, standby]

    def take_stale(self, claimed_before: int) -> list[Run]:
        return [run for line in self._lines.values() for run in take_stale(line.standby, claimed_before)]
