"""Rescues members whose line has no keeper, because a deploy has made their batch task a plain task."""

from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.extend.keepers import Turn
from duly.features.fusion import settlement
from duly.features.fusion.members import MEMBER, OPTION, kind_of, line_of, membership_of
from duly.model.clock import NEVER, SECOND
from duly.model.notes import decode_notes, own_rank
from duly.model.reads import JobsInLane, Places
from duly.model.rows import Inbox, Record, State
from duly.model.writes import ABSENT
from duly.runtime.procedures import Procedure, Request, read, write

_PAGE: Final = 250
_PAST_EVERY_KEY: Final = "g"  # keys are hexadecimal
_BETWEEN_SEARCHES: Final = 30 * SECOND
_GRACE: Final = 60 * SECOND  # in a deploy that adds @app.batch, the workers that have it come first


class OrphanRecovery:
    """A worker's maintenance step that sends such members on as plain jobs."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._due = 0

    def __call__(self) -> Procedure[None]:
        if (now := self._core.client.clock()) >= self._due:
            self._due = now + _BETWEEN_SEARCHES
            yield from self._search("held")
            yield from self._search("scheduled")

    def _search(self, state: State) -> Procedure[None]:
        """Go through the lines of members, skipping all those of a task at once if it is still a batch task."""
        prefix, after = kind_of(""), None
        while lines := (yield from read(Places(state, prefix, _PAGE, after))):
            for line in lines:
                task = line.removeprefix(prefix).rpartition(" ")[0]
                definition = self._core.tasks.get(task)
                if definition and OPTION not in definition.options.extra:
                    after = line
                    if line.endswith(settlement.SETTLING):
                        yield from self._settle(line)
                    else:
                        yield from self._release(state, line, definition.version)
                else:
                    after = line_of(task, _PAST_EVERY_KEY)
            if len(lines) < _PAGE:
                return

    def _settle(self, line: str) -> Procedure[None]:
        """Stand in for the keeper that would have given a finished batch's members their outcomes."""
        turn = Turn(Inbox("", Record(line, ABSENT, NEVER), []), self._core.client.clock(), [])
        yield from settlement.run_turn(self._core, 0, turn)
        if turn.writes and not (yield from write(tuple(turn.writes))):
            for name, data in turn.events:
                self._core.events.emit(name, **data)

    def _release(self, state: State, line: str, version: int) -> Procedure[None]:
        """Make a line's members ready, if they are long overdue and this worker has their version."""
        from duly.features.fusion.split import abandon  # it imports worker code, which producers need not load

        while True:
            answer = yield Request(reads=[JobsInLane(state, line, _PAGE)])
            changes = []
            for job in answer.reads[0]:
                notes = decode_notes(job.notes)
                if notes.version <= version and job.due + membership_of(notes).window + _GRACE <= answer.now:
                    notes.features.pop(MEMBER, None)
                    ranked, notes.rank = replace(job, rank=own_rank(job, notes)), None
                    changes.append(self._core.move(ranked, notes, "release", "ready"))
            if changes and (count := len(changes) - len((yield Request(changes)).refusals)):
                log.warning("%s is no longer a batch task, so %d of its members go on as plain jobs", job.task, count)
                yield from abandon(line)
            if len(changes) < _PAGE:
                return
