"""Members that are not where they belong: some have yet to find their line, and some wait in one that nobody keeps."""

from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.events import log
from duly.client.extend.keepers import Turn
from duly.client.jobs.control import rewrite_notes
from duly.features.fusion.members import ARRIVED, MEMBER, OPTION, arrival, key_of, kind_of, line_of, membership_of
from duly.features.fusion.spec import BatchSpec
from duly.model.clock import SECOND
from duly.model.notes import decode_notes, own_rank
from duly.model.reads import JobsById, JobsInLane, Places
from duly.model.rows import Row, State
from duly.model.writes import Change, Post
from duly.runtime.procedures import Procedure, Request, read

_PAGE: Final = 250
_BYTES_PER_TURN: Final = 2**20
_PAST_EVERY_KEY: Final = "g"  # keys are hexadecimal
_BETWEEN_SEARCHES: Final = 30 * SECOND
_GRACE: Final = 60 * SECOND  # in a deploy that adds @app.batch, the workers that have it come first


def sort_members(spec: BatchSpec, turn: Turn) -> Procedure[None]:
    """The turn of the line whose members have no key yet."""
    line: list[Row] = yield from read(JobsInLane("held", turn.key, _PAGE))
    ids, weight = [], 0
    for job in line:
        if weight <= _BYTES_PER_TURN:
            ids.append(job.id)
            weight += membership_of(decode_notes(job.notes)).size
    if ids:
        jobs = [job for job in (yield from read(JobsById(ids, bodies=True))) if job.place == turn.key]
        for change in (yield from turn.run_in_thread(spec.definition.name, _sorted(spec, jobs))):
            turn.add(change)
    if len(line) == _PAGE or len(ids) < len(line):
        turn.add(Post(turn.kind, turn.key, ARRIVED))


def _sorted(spec: BatchSpec, jobs: list[Row]) -> Iterator[Change]:
    for job in jobs:
        notes = decode_notes(job.notes)
        key = job.id  # alone in a line, whose keeper will record what is wrong with it, or wait for its version
        try:
            if notes.version <= spec.definition.version:
                key = key_of(job, spec.read(job.body or b"", notes.version)[0])
        except BaseException:
            pass
        notes.features[MEMBER] = membership_of(notes)._replace(key=key)
        line = line_of(job.task, key)
        yield replace(rewrite_notes(job, notes), place=line), arrival(job.task, line, notes)


class OrphanRecovery:
    """A worker's chore: members of a task that is no longer a batch task go on as plain jobs."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._due = 0

    def __call__(self) -> Procedure[None]:
        if (now := self._core.client.clock()) >= self._due:
            self._due = now + _BETWEEN_SEARCHES
            yield from self._search("held")
            yield from self._search("scheduled")

    def _search(self, state: State) -> Procedure[None]:
        prefix, after = kind_of(""), None
        while lines := (yield from read(Places(state, prefix, _PAGE, after))):
            for line in lines:
                task = line.removeprefix(prefix).rpartition(" ")[0]
                definition = self._core.tasks.get(task)
                if definition and OPTION not in definition.options.extra:
                    after = line
                    yield from self._release(state, line, definition.version)
                else:
                    after = line_of(task, _PAST_EVERY_KEY)
            if len(lines) < _PAGE:
                return

    def _release(self, state: State, line: str, version: int) -> Procedure[None]:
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
