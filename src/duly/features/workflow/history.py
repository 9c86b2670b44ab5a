"""What the store holds of a workflow's run: a record for each step, one for each outcome, and the keeper's state."""

from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal, TypeAlias

from msgspec import Raw, Struct, field, json

from duly.model.notes import NOTHING, Error, Notes, Reason
from duly.model.reads import RecordsByKey
from duly.model.rows import Record
from duly.runtime.procedures import Procedure, read

StepKind: TypeAlias = Literal["run", "sleep", "wait"]


class Undo(Struct, omit_defaults=True, gc=False):
    """A call, stored so that undoing needs no replay."""

    task: str
    version: int
    body: Raw
    queue: str
    priority: int = 0
    timeout: float | None = None
    due: int = 0
    label: str = ""
    tenant: str = ""
    meta: Raw = NOTHING
    extra: dict[str, Any] = {}


class StepRecord(Struct, omit_defaults=True, gc=False):
    """`mark` stands for the arguments, or for a signal's key. `epoch` counts the resumptions before it was made.

    `job` is the job that was made for the step, or the one that held its key.
    """

    kind: StepKind
    began: int
    name: str = ""
    fingerprint: str = field(default="", name="mark")
    version: int = 1
    epoch: int = 0
    job: str = ""
    due: int = 0
    undo: Undo | None = None
    caught: bool = False  # it failed, and the code went on
    fields: dict[str, list[str]] | None = None  # those that `mark` covers, for each class of record in the arguments
    shared: bool = False  # its job has a key, so other steps and callers may need it too
    retry: bool = False  # its run has been retried, and takes its job up again when the code reaches it

    def __str__(self) -> str:
        return {"run": f"run {self.name}", "sleep": "sleep", "wait": f"wait for {self.name}"}[self.kind]


class Outcome(Struct, omit_defaults=True, gc=False):
    """How a step ended. "follows" is not an end: another job does the step's work, and must be asked to report."""

    state: Literal["done", "dead", "cancelled", "removed", "timeout", "follows"]
    at: int
    job: str = ""
    result: Raw = NOTHING
    reason: Reason | None = None
    error: Error | None = None
    ran: bool = False  # it was cancelled after its handler had started, so its work may have been done
    completed: bool = False  # its work was done after all, with `result`, which a retry of the run takes
    result_apart: bool = False  # the result is large, and in a record that all the job's steps share
    revive: bool = False  # with "follows": if that job has failed, it is to be retried


def outcome_of(id: str, state: str, notes: Notes, now: int, ran: bool = False) -> Outcome:
    if notes.merged_into:
        return Outcome("follows", now, notes.merged_into)
    if state == "done":
        unstored = Error("InvalidValue", notes.result_error) if notes.result_error else None
        return Outcome("done", now, id, notes.result, error=unstored)
    if state == "dead":
        return Outcome("dead", now, id, reason=notes.reason, error=notes.failures[-1].error if notes.failures else None)
    ending: Literal["removed", "cancelled"] = "removed" if state == "removed" else "cancelled"
    return Outcome(ending, now, id, notes.result if notes.returned else NOTHING, ran=ran, completed=notes.returned)


def step_index(outcome_key: str) -> int:
    """The index of the step that an outcome's key belongs to."""
    return int(outcome_key.split(":")[2], 16)


_decode_step: Final = json.Decoder(StepRecord).decode
_decode_outcome: Final = json.Decoder(Outcome).decode


class History:
    """The records of one run that have been read so far."""

    def __init__(self, id: str) -> None:
        self.prefix = f"step:{id}:"
        self.steps: dict[int, StepRecord | None] = {}
        self._outcomes: dict[str, Outcome] = {}

    @property
    def stop_key(self) -> str:
        """Of a record that exists from when something else ends the run's job until the run is retried."""
        return f"{self.prefix}stop"

    def step_key(self, index: int) -> str:
        return f"{self.prefix}{index:08x}"

    def outcome_key(self, index: int, step: StepRecord, undo: bool = False) -> str:
        """It has the epoch in it, so that a late word about a step that was given up touches no other."""
        return f"{self.prefix}{index:08x}:{step.epoch}{'u' if undo else ''}"

    def outcome(self, index: int, step: StepRecord, undo: bool = False) -> Outcome | None:
        outcome = self._outcomes.get(self.outcome_key(index, step, undo))
        return None if outcome is None or outcome.state == "follows" else outcome

    def job_of(self, index: int, step: StepRecord, undo: bool = False) -> str:
        """The job that does this step's work, or did, as far as is known. For its undo, "" until that has reported."""
        outcome = self._outcomes.get(self.outcome_key(index, step, undo))
        return outcome.job if outcome else "" if undo else step.job

    def is_open(self, index: int, step: StepRecord) -> bool:
        """Whether the step still waits for a job or a signal."""
        return step.kind != "sleep" and self.outcome(index, step) is None

    def followed(self, index: int, step: StepRecord) -> str:
        """The other job that does this step's work, if there is one and it has not reported."""
        outcome = self._outcomes.get(self.outcome_key(index, step))
        return outcome.job if outcome and outcome.state == "follows" else ""

    def add_from_messages(self, news: Iterable[bytes]) -> list[str]:
        """Learn the outcomes that these messages enclose, and give the keys of the others."""
        unread = {}
        for body in news:
            _, key, enclosed = body.split(b" ", 2)
            if enclosed:
                self._outcomes[key.decode()] = _decode_outcome(enclosed)
            else:
                unread[key.decode()] = True
        return list(unread)

    def add_from_records(self, records: Iterable[Record]) -> dict[str, Outcome]:
        outcomes = {record.key: _decode_outcome(record.value) for record in records}
        self._outcomes |= outcomes
        return outcomes

    def parse(self, records: Iterable[Record]) -> tuple[list[tuple[int, StepRecord]], list[Outcome]]:
        """The steps and the outcomes among records of this history that are of any sort."""
        steps, outcomes = [], []
        for record in records:
            index, has_epoch, _ = record.key.removeprefix(self.prefix).partition(":")
            if record.value and has_epoch:
                outcomes.append(_decode_outcome(record.value))
            elif record.value:
                steps.append((int(index, 16), _decode_step(record.value)))
        return steps, outcomes

    def load(self, indices: Sequence[int], undos: bool = False) -> Procedure[list[tuple[int, StepRecord]]]:
        """Those of these steps that are recorded, in the order given. Their outcomes are read too."""
        keys = {self.step_key(index): index for index in indices}
        found = (
            {keys[r.key]: _decode_step(r.value) for r in (yield from read(RecordsByKey(list(keys))))} if keys else {}
        )
        self.steps |= {index: found.get(index) for index in indices}
        steps = [(index, found[index]) for index in indices if index in found]
        yield from self.load_outcomes(steps, undos)
        return steps

    def load_outcomes(self, steps: Sequence[tuple[int, StepRecord]], undos: bool = False) -> Procedure[None]:
        wanted = [self.outcome_key(index, step) for index, step in steps if step.kind != "sleep"]
        wanted += [self.outcome_key(index, step, undo=True) for index, step in steps if undos and step.undo]
        if wanted:
            self.add_from_records((yield from read(RecordsByKey(wanted))))
