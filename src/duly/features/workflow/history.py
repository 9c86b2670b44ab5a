"""The history of a run: one stored record for each step, and one for each step's outcome."""

from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal, TypeAlias

from msgspec import Raw, Struct, field, json

from duly.model.notes import NOTHING, Error, Notes, Reason, StoredRetry
from duly.model.reads import RecordsByKey
from duly.model.rows import Record
from duly.runtime.procedures import Procedure, read

StepKind: TypeAlias = Literal["run", "sleep", "wait"]


class Undo(Struct, omit_defaults=True, gc=False):
    """The call that undoes a step. It is stored with the step, so that undoing needs no replay."""

    task: str
    version: int
    body: Raw
    queue: str
    priority: int = 0
    timeout: float | None = None
    retry: StoredRetry | None = None
    due: int = 0
    label: str = ""
    tenant: str = ""
    meta: Raw = NOTHING
    extra: dict[str, Any] = {}


class StepRecord(Struct, omit_defaults=True, gc=False):
    """One step of a run, as it is stored."""

    kind: StepKind
    began: int
    name: str = ""  # of the task or the signal
    fingerprint: str = field(default="", name="mark")  # of the arguments; for a wait, the key of the signal's keeper
    version: int = 1  # of the task
    epoch: int = 0  # the run's epoch when the step was made
    job: str = ""  # the job that was made for the step, or the one that owned its key
    due: int = 0  # when a sleep ends, or a wait times out
    undo: Undo | None = None
    caught: bool = False  # the step failed, and the code went on
    fields: dict[str, list[str]] | None = None  # those that `fingerprint` covers, for each class of record
    shared: bool = False  # its job has a unique key, so other steps and callers may need it too
    retry: bool = False  # the run has been retried, and will reuse this step's job when the code reaches it
    undo_by_result: bool = False  # its undo is a function of its result, which has not been called yet
    branch: str = ""  # the name of the branch that made it
    position: int | None = None  # among that branch's steps; None if the code had not forked yet
    lost: int = 0  # when it was given up unfinished, as after losing a race
    vacant: bool = False  # a retry has discarded the step, and this record only keeps its index for it
    arguments: Raw = NOTHING  # only for people to read (see `step_arguments`)

    @property
    def has_undo(self) -> bool:
        return self.undo_by_result or self.undo is not None

    def __str__(self) -> str:
        return {"run": f"run {self.name}", "sleep": "sleep", "wait": f"wait for {self.name}"}[self.kind]


class Outcome(Struct, omit_defaults=True, gc=False):
    """How a step ended. "follows" is not an end: `job` does the step's work, and must be asked to report."""

    state: Literal["done", "dead", "cancelled", "removed", "timeout", "follows"]
    at: int
    job: str = ""
    result: Raw = NOTHING
    reason: Reason | None = None
    error: Error | None = None
    ran: bool = False  # it was cancelled after its handler had started, so its work may have been done
    completed: bool = False  # its work was done after all, so a retry of the run takes `result`
    result_apart: bool = False  # the result is large, and stored once for all the job's steps (see `results`)
    revive: bool = False  # with "follows": if that job has failed, it is to be retried
    signal: tuple[str, int] | None = None  # for a wait: the id and expiry with which its signal can be given back

    @property
    def has_result(self) -> bool:
        return (self.state == "done" or self.completed) and not (self.state == "done" and self.error)


def outcome_of(id: str, state: str, notes: Notes, now: int, ran: bool = False) -> Outcome:
    """Return the outcome that a job in this state reports to its steps."""
    if notes.merged_into:
        return Outcome("follows", now, notes.merged_into)
    if state == "done":
        unstored = Error("InvalidValue", notes.result_error) if notes.result_error else None
        return Outcome("done", now, id, notes.result, error=unstored)
    if state == "dead":
        return Outcome("dead", now, id, reason=notes.reason, error=notes.failures[-1].error if notes.failures else None)
    end: Literal["removed", "cancelled"] = "removed" if state == "removed" else "cancelled"
    return Outcome(end, now, id, notes.result if notes.returned else NOTHING, ran=ran, completed=notes.returned)


def step_index(outcome_key: str) -> int:
    """Return the index of the step that an outcome's key belongs to."""
    return int(outcome_key.split(":")[2], 16)


def step_epoch(outcome_key: str) -> int:
    """Return the epoch of the step that an outcome's key belongs to."""
    return int(outcome_key.split(":")[3].removesuffix("u"))


_decode_step: Final = json.Decoder(StepRecord).decode
_decode_outcome: Final = json.Decoder(Outcome).decode


class History:
    """The keys of one run's records, and the steps and outcomes that this turn has read so far."""

    def __init__(self, id: str) -> None:
        self.prefix = f"step:{id}:"
        self.steps: dict[int, StepRecord | None] = {}  # None if a read found no step at that index
        self.outcomes_read: set[int] = set()  # the indices of the steps whose outcomes have been looked for
        self._outcomes: dict[str, Outcome] = {}

    @property
    def stop_key(self) -> str:
        """The key of a record that exists from when the run's job is ended from outside until the run is retried."""
        return f"{self.prefix}stop"

    @property
    def job_key(self) -> str:
        """The key of a copy of the run's job, for a replay after the job has been removed (see `undo_functions`)."""
        return f"{self.prefix}job"

    def order_key(self, page: int) -> str:
        return f"{self.prefix}order:{page}"

    def step_key(self, index: int) -> str:
        return f"{self.prefix}{index:08x}"

    def outcome_key(self, index: int, step: StepRecord, undo: bool = False) -> str:
        """The key includes the epoch, so that a late outcome of an abandoned step cannot reach its replacement."""
        return f"{self.prefix}{index:08x}:{step.epoch}{'u' if undo else ''}"

    def outcome(self, index: int, step: StepRecord, undo: bool = False) -> Outcome | None:
        """Return how a step, or its undo, ended. None if it has not, as far as is known."""
        outcome = self._outcomes.get(self.outcome_key(index, step, undo))
        return None if outcome is None or outcome.state == "follows" else outcome

    def job_of(self, index: int, step: StepRecord, undo: bool = False) -> str:
        """Return the id of the job that does a step's work, as far as is known. For an undo, "" until it reports."""
        outcome = self._outcomes.get(self.outcome_key(index, step, undo))
        return outcome.job if outcome else "" if undo else step.job

    def is_open(self, index: int, step: StepRecord) -> bool:
        """Whether the step still waits for a job or a signal."""
        return step.kind != "sleep" and self.outcome(index, step) is None

    def followed(self, index: int, step: StepRecord) -> str:
        """Return the id of the other job that the step follows, or "" if there is none or it has reported."""
        outcome = self._outcomes.get(self.outcome_key(index, step))
        return outcome.job if outcome and outcome.state == "follows" else ""

    def add_from_message(self, body: bytes) -> str:
        """Take the outcome from an `OUTCOME_MESSAGE`. If the message does not carry it, return the key to read."""
        _, key, outcome = body.split(b" ", 2)
        if not outcome:
            return key.decode()
        self._outcomes[key.decode()] = _decode_outcome(outcome)
        return ""

    def add_from_records(self, records: Iterable[Record]) -> dict[str, Outcome]:
        """Take the outcomes from these records, and return them by key."""
        outcomes = {record.key: _decode_outcome(record.value) for record in records}
        self._outcomes |= outcomes
        return outcomes

    def parse(self, records: Iterable[Record]) -> tuple[list[tuple[int, StepRecord]], list[Outcome]]:
        """Return the steps and the outcomes among any records of this history."""
        steps, outcomes = [], []
        for record in records:
            index, has_epoch, _ = record.key.removeprefix(self.prefix).partition(":")
            if not index[0].isdigit():
                continue
            if has_epoch:
                outcomes.append(_decode_outcome(record.value))
            else:
                steps.append((int(index, 16), _decode_step(record.value)))
        return steps, outcomes

    def load(self, indices: Sequence[int], undos: bool = False) -> Procedure[list[tuple[int, StepRecord]]]:
        """Read these steps and their outcomes. Return the steps that are recorded, in the order given."""
        keys = {self.step_key(index): index for index in indices}
        records = (yield from read(RecordsByKey(list(keys)))) if keys else []
        found = {keys[record.key]: _decode_step(record.value) for record in records}
        self.steps |= {index: found.get(index) for index in indices}
        steps = [(index, found[index]) for index in indices if index in found and not found[index].vacant]
        yield from self.load_outcomes(steps, undos)
        return steps

    def load_outcomes(self, steps: Sequence[tuple[int, StepRecord]], undos: bool = False) -> Procedure[None]:
        wanted = [self.outcome_key(index, step) for index, step in steps if step.kind != "sleep"]
        wanted += [self.outcome_key(index, step, undo=True) for index, step in steps if undos and step.has_undo]
        self.outcomes_read.update(index for index, _ in steps)
        if wanted:
            self.add_from_records((yield from read(RecordsByKey(wanted))))
