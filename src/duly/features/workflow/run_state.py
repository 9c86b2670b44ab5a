"""The state that the keeper of a workflow's run stores between its turns."""

from typing import Final, Literal, TypeAlias

from msgspec import Struct, field, json

from duly.features.workflow.addresses import Address
from duly.features.workflow.history import Outcome
from duly.features.workflow.names import KEEPER_PREFIX
from duly.model.notes import Error, Progress, Reason, Trace
from duly.model.reads import RecordsByKey
from duly.runtime.procedures import Procedure, read

Phase: TypeAlias = Literal["running", "cancelling", "settling", "undoing", "stuck", "over", "rewinding", "restarting"]
"""What the keeper is doing with a run.

- "running": it drives the workflow's code.
- "cancelling": the run has failed or been cancelled, and the keeper cancels the steps that are under way.
- "settling": it waits for those steps to end.
- "undoing": it runs the steps' undos, from the last to the first.
- "stuck": an undo has failed, and the keeper waits for someone to retry it.
- "over": the run has ended. Its history is kept for as long as its job is.
- "rewinding": the run has been retried, and the keeper prepares its history for "running".
- "restarting": the code has called `flow.restart`, and the keeper deletes the history.
"""


class PendingNotice(Struct, array_like=True):
    """The outcome of a cancelled run, which its parents get only after it has undone its steps."""

    addresses: list[Address]
    outcome: Outcome


class RunState(Struct, omit_defaults=True):
    """The stored state of one run. Its steps and their outcomes are stored apart, in its `History`."""

    started: int
    phase: Phase = "running"
    # New at each turn, so that a worker can tell whether the last turn was its own.
    turn_id: str = field(default="", name="token")
    epoch: int = 0  # how many times the run has been retried or restarted, or has had a failed step retried
    first_epoch: int = 0  # the epoch of the latest restart
    steps: int = 0  # no step is recorded at this index or past it
    reached: int = 0  # how many steps the code has made in this epoch
    # From this index on, the code may make other steps than it did in an earlier epoch.
    replaceable_from: int | None = field(default=None, name="loose_from")
    stalled: bool = False  # the code does not match the history
    pauses: int = 0  # how many turns in a row have run out of time in a replay
    # The most steps with unique keys that one turn may make, after a conflict over a key. 0 is no limit.
    keyed_step_limit: int = field(default=0, name="stride")
    cursor: int = 0  # the index that a phase has reached, if it goes through the steps page by page
    undoing: str = ""  # the id of the job that is undoing the step before the cursor, or `undoing_dropped`
    failure: Error | None = None  # the error with which the job will end, once its steps are undone
    reason: Reason = "FAILED"  # the reason that goes with `failure`
    pending_notices: list[PendingNotice] = field(default_factory=list, name="owed")
    reminder: int = 0  # when the message that `remind_at` last posted is due
    latest: int = 0  # the latest time that a turn has seen, which shows whether the clock has been set back
    wakes: dict[int, int] = {}  # by index, the new end of each sleep that restarted when the clock was set back
    trace: Trace | None = None  # the trace that the steps continue
    holds_retried: bool = False  # retried jobs of its steps may be waiting in its line (see `retries`)
    resumes: bool = False  # because of such a job, the run is to be retried as soon as it is dead
    exclusive: bool = False  # the run has a unique key or a permit, so other jobs may be waiting for it
    check_at: int = 0  # when the next check for a deadlock is due, or 0
    check_gap: int = 0  # the time from the last such check to the next
    # Those checks have found that every step before this index has ended.
    ended_below: int = field(default=0, name="settled")
    has_job_copy: bool = False  # see `History.job_key`
    progress: Progress | None = None  # as last stored in the job
    progress_at: int = 0  # when it may next be stored

    # Once the code has forked
    has_forked: bool = False
    resumed: int = 0  # the length of the order in which steps were given their outcomes (see `order`)
    order: list[int] = []  # its last page, which is not full
    order_is_old: bool = False  # it is from before a retry, so it holds only up to the first step that runs again
    # Apart from those whose messages are still to come, the only awaited steps that may have ended. None if any may.
    announced: list[int] | None = None
    racing: int = 0  # while a race is undecided, how many steps are open

    # How far the cleanup of dropped steps has got (see `cleanup`)
    dropped_cancelled: int = 0
    dropped_cleaned: int = 0
    undoing_dropped: int | None = None  # the index of the one whose undo is under way

    @property
    def generation(self) -> tuple[int, int]:
        """A value that changes whenever coroutines that workers have cached for this run become invalid."""
        return self.started, self.epoch


decode_state: Final = json.Decoder(RunState).decode
encode_state: Final = json.Encoder().encode


def read_state(id: str) -> Procedure[RunState]:
    """Return the state of the run with this id. If none is stored, that is a state with no steps."""
    records = yield from read(RecordsByKey([KEEPER_PREFIX + id]))
    return decode_state(records[0].value) if records and records[0].value else RunState(0)
