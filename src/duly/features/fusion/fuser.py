"""Turns members into a fused job. They end in the commit that stores it, so each is in exactly one."""

from collections.abc import Callable, Mapping
from sys import maxsize
from typing import Any

from msgspec import Raw, Struct, json

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.error_text import describe, locate
from duly.client.extend.events import log
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import EnqueuePlan
from duly.client.extend.ports import LINKS
from duly.client.job_retry import times_of
from duly.client.options import Options
from duly.client.serialization import codec
from duly.client.serialization.errors import explain
from duly.client.tasks.call import Call
from duly.features.deadline.timing import stop_if_late
from duly.features.fusion.failures import FusedNote
from duly.features.fusion.members import FUSED, MEMBER, OPTION, key_of, membership_of
from duly.features.fusion.spec import BatchSpec
from duly.features.merging import merge
from duly.features.unique.moves import pass_key_duration
from duly.model.errors import InvalidValue
from duly.model.notes import Failure, Notes, Reason, StoredRetry, decode_notes, own_rank
from duly.model.reads import JobsById, JobsInLane
from duly.model.rows import Row, split_rank
from duly.runtime.procedures import Procedure, read


class Member(Struct, gc=False):
    """A member that is being fused. Its `body`, `key` and `item` are filled in on the way."""

    job: Row
    notes: Notes
    body: bytes = b""
    key: Any = None
    item: Any = None


def members_in(line: str, limit: int, after: tuple[int, str] | None = None) -> Procedure[list[Member]]:
    """Return the first members of a line, without their bodies."""
    return [Member(job, decode_notes(job.notes)) for job in (yield from read(JobsInLane("held", line, limit, after)))]


class Fuser(Struct):
    """Makes the fused jobs of one keeper's turn. A member that cannot be fused dies alone, and the line moves on.

    A split passes a function that edits the plan of its next part, and more options for that job. Only one job is
    then made, and members that are not in it stay where they are.
    """

    _core: Core
    _spec: BatchSpec
    _turn: Turn
    _mark_part: Callable[[EnqueuePlan], None] | None = None
    _more_options: Mapping[str, Any] = {}
    _is_done: bool = False

    def fuse(self, batches: list[list[Member]]) -> Procedure[None]:
        """Read the members' bodies, and add a fused job for each batch to the turn."""
        members = [member for batch in batches for member in batch]
        rows = yield from read(JobsById([member.job.id for member in members], bodies=True))
        bodies = {row.id: row.body for row in rows}
        for member in members:  # one that has changed between the two reads fails its guard, and the turn starts over
            member.body = bodies.get(member.job.id) or b""
        spec, definition = self._spec, self._spec.definition
        # The user's code must not run on the worker's thread. Other options may hold some, as a limit's `by` does.
        if spec.fuse or definition.options.extra.keys() != {OPTION} or self._keys_may_differ(members):
            yield from self._turn.run_in_thread(definition.name, map(self._fuse, batches))
        else:
            for batch in batches:
                self._fuse(batch)

    def _keys_may_differ(self, members: list[Member]) -> bool:
        """Whether a member may have another key than its line's, because of a migration or a changed `by`."""
        version = self._spec.definition.version
        return self._spec.by is not None or any(member.notes.version != version for member in members)

    def _fuse(self, members: list[Member]) -> None:
        """Decode these members, and make one job for each key among them."""
        by_key: dict[str, list[Member]] = {}
        keys_may_differ = self._keys_may_differ(members)
        for member in members:
            if too_late := stop_if_late(member.job, member.notes, self._spec.definition, self._turn.now):
                self._turn.add(too_late)
                continue
            try:
                if member.notes.reason:
                    raise InvalidValue("this member's stored notes are damaged")
                member.key, member.item = self._spec.read(member.body, member.notes.version)
                by_key.setdefault(key_of(member.job, member.key) if keys_may_differ else "", []).append(member)
            except BaseException as error:
                mismatch = InvalidValue(f"its stored arguments do not fit {member.job.task}: {_explain(error)}")
                mismatch.__cause__ = error
                self._fail_member(member, "SCHEMA_MISMATCH", mismatch)
        for alike in by_key.values():
            if not self._is_done:
                self._send(alike)

    def _send(self, members: list[Member]) -> None:
        """Make one job of members with the same key. If that fails, halve them until the one at fault is alone."""
        try:
            planned, meta = self._plan(members)
        except BaseException as error:
            if len(members) == 1:
                self._fail_member(members[0], "FAILED", error)
                return
        else:
            self._store(members, planned, meta)
            return
        # The items are read again, because `fuse` may have changed them before it raised.
        self._fuse(members[: len(members) // 2])
        self._fuse(members[len(members) // 2 :])

    def _plan(self, members: list[Member]) -> tuple[EnqueuePlan, dict[str, Any]]:
        """Return the fused job's plan, and its `meta`. This runs the user's code, so it may raise anything."""
        core, definition, key = self._core, self._spec.definition, members[0].key
        body = self._spec.fused(key, [member.item for member in members])
        if len(body) > core.max_size:
            raise InvalidValue(
                f"even as a batch of one it takes {len(body):,} bytes, over the limit of {core.max_size:,}. Store "
                "the data elsewhere and pass its address, or raise App(max_size=...)."
            )
        meta = {
            "members": [member.job.id for member in members],
            "key": json.decode(codec.encode(key[0] if len(key) == 1 else key or None, maxsize)),
            "count": len(members),
        }
        call: Call[Any] = Call(definition.name, self._options(members, meta), body, definition, core)
        return plan_job(core, call, build_job(core, call)), meta

    def _store(self, members: list[Member], planned: EnqueuePlan, meta: dict[str, Any]) -> None:
        """Add a planned job to the turn, and merge its members into it."""
        core, turn = self._core, self._turn
        job = planned.job
        if planned.vetoed:
            for member in members:
                turn.add(core.move(member.job, member.notes, "cancel", "cancelled"))
                turn.emit("job.cancelled", id=member.job.id, task=job.task, queue=job.queue)
            return
        planned.notes.features[FUSED] = FusedNote(
            key=membership_of(members[0].notes).key,
            sizes=[len(member.body) for member in members],
            splits=self._spec.splits,
            repeats_after_crash=not self._spec.definition.fragile,
        )
        if retries := _retries_of(members):
            planned.notes.features[FUSED]["retries"] = retries
        if self._mark_part:
            self._mark_part(planned)
            self._is_done = True
        _link_traces(members, planned.notes)
        if "deadline" in planned.notes.features and _earliest_deadline(members).get("missed"):
            planned.notes.features["deadline"]["missed"] = True  # its event has been emitted for the member
        merges = []
        for member in members:
            member.notes.features.pop(MEMBER, None)
            pass_key_duration(member.job.id, member.notes, planned.notes)
            merges.append(merge(core, member.job, member.notes, job.id, planned.notes))
        for change in (planned.change(), *merges):
            turn.add(change)
        turn.emit_for_job("job.enqueued", job)
        turn.emit_for_job("job.fused", job, **meta)

    def _options(self, members: list[Member], meta: dict[str, Any]) -> Options:
        """Return the fused job's options: the task's, with its members' highest priority and earliest deadline."""
        definition, first = self._spec.definition, members[0].job
        extra = {name: value for name, value in definition.options.extra.items() if name not in (OPTION, "unique")}
        if deadline := _earliest_deadline(members):
            extra["deadline"] = deadline["at"]
        return definition.options.changed(
            queue=first.queue,
            tenant=first.tenant,
            label=first.label if all(member.job.label == first.label for member in members) else "",
            priority=split_rank(min(own_rank(member.job, member.notes) for member in members))[0],
            timeout=self._longest_timeout(members),
            retry=self._most_retries(members),
            meta=Raw(json.encode(meta)),
            extra={**extra, **self._more_options},
        )

    def _longest_timeout(self, members: list[Member]) -> float | None:
        given = {member.notes.timeout for member in members}
        if given == {None}:
            return None
        timeouts = [timeout or self._spec.definition.timeout for timeout in given]
        return max(timeouts) if min(timeouts) > 0 else -1.0  # -1 is no timeout, which is the longest

    def _most_retries(self, members: list[Member]) -> StoredRetry | None:
        given = [member.notes.retry for member in members]
        if given.count(None) == len(given):
            return None
        return max(given, key=lambda own: times_of(self._spec.definition.retry, own))

    def _fail_member(self, member: Member, reason: Reason, error: BaseException) -> None:
        job, notes, turn, task = member.job, member.notes, self._turn, self._spec.definition.name
        shown = None if reason == "SCHEMA_MISMATCH" else error  # a validator's message may quote the arguments
        text = "member %s of %s cannot be fused: %s"  # untrue if the turn starts over, as it does for a removed member
        turn.afterwards.append(lambda: log.error(text, job.id, task, locate(error), exc_info=shown))
        notes.reason = reason
        notes.record(Failure(notes.attempts, reason, describe(error), ended=turn.now))
        turn.add(self._core.move(job, notes, "dead", "dead"))
        turn.emit_death(job, notes)


def _retries_of(members: list[Member]) -> list[tuple[int, int, StoredRetry | None]]:
    """Return what the handler's worker must know to judge each member's failure. Most members need nothing."""
    return [
        (index, notes.attempts - notes.attempts_before_retry, notes.retry)
        for index, member in enumerate(members)
        if (notes := member.notes).attempts or notes.retry is not None
    ]


def _link_traces(members: list[Member], notes: Notes) -> None:
    """Link a fused job to its members' traces. It continues a trace only if they all have the same one."""
    traces = [member.notes.trace for member in members]
    if any(traces):
        notes.trace = traces[0] if traces.count(traces[0]) == len(traces) else None
        notes.features[LINKS] = {
            member.job.id: {name: value for name, value in (member.notes.trace or {}).items() if name != "baggage"}
            for member in members
        }


def _earliest_deadline(members: list[Member]) -> dict[str, Any]:
    deadlines = [member.notes.features["deadline"] for member in members if "deadline" in member.notes.features]
    return min(deadlines, key=lambda deadline: deadline["at"], default={})


def _explain(error: BaseException) -> str:
    return explain(error) if isinstance(error, Exception) else f"reading it raised {locate(error)}"
