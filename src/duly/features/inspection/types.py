"""This module has the data classes that `app.inspect` returns. `msgspec.to_builtins` turns each into JSON data."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from duly.client.jobs.job import Job
from duly.features.groups.info import GroupInfo
from duly.features.inspection.outlines import Outline
from duly.features.streams.tail import ShownItem
from duly.model.notes import Error, Reason
from duly.model.rows import State

WaitKind: TypeAlias = Literal[
    "delay",
    "backoff",
    "snooze",
    "paused",
    "no_worker",
    "unserved_queue",
    "unknown_task",
    "unknown_version",
    "concurrency",
    "rate",
    "order",
    "paused_limit",
    "breaker",
    "tenant",
    "fusion",
    "unique",
    "step",
    "sleep",
    "signal",
    "stalled",
    "alone",
    "lost_worker",
    "turn",
    "line",
]


class QueueInfo(Struct, frozen=True):
    """The state of one queue.

    `counts` has every state. `oldest_due` is when the oldest ready job became due. `workers` is how many serve it.
    """

    name: str
    counts: dict[State, int]
    paused: bool
    oldest_due: datetime | None
    workers: int

    @property
    def waiting(self) -> int:
        """The jobs that wait for something other than their time: the ready ones and the held ones."""
        return self.counts["ready"] + self.counts["held"]


class Page(Struct, frozen=True):
    """One page of a list of jobs.

    Pass `next` as `after` to continue. While it is set, a page may be short or even empty, because each search has a
    time limit. `total` counts the jobs of all pages. It is None where that would take a long scan.
    """

    jobs: list[Job]
    next: str | None
    total: int | None


class Wait(Struct, frozen=True):
    """The reason why a job is not running. `text` gives the cause and, where there is one, the fix.

    `name` is the queue, task, limit, breaker, tenant or signal at fault. `until` is when the wait should end, if that
    is known. `jobs` has the ids of a few jobs that it waits for.
    """

    kind: WaitKind
    text: str
    name: str | None = None
    until: datetime | None = None
    jobs: list[str] = []


class JobDetails(Struct, frozen=True):
    """A job with its data.

    `arguments`, `result` and `saved` are plain data, as stored. A value that is damaged or too large to show is given
    as truncated text, and its field is named in `cut`. `parent` is the id of the workflow that made the job.
    `outlines` has each of those three values, and "meta", that has large parts, laid out for reading.
    `causes` has every reason why the job is not running. `waiting` is the first, with the text of them all.
    `stream` has the last items that the job has emitted.
    `group` is the group that it is a member or a callback of.
    `retries` is set if the job has its own, from `.using(retry=...)`.
    `restarts` is how many times a workflow has called `flow.restart`. Its arguments and steps date from the last.
    """

    job: Job
    arguments: Any
    result: Any
    saved: Any
    waiting: Wait | None
    is_workflow: bool
    parent: str | None
    cut: list[str] = []
    stream: list[ShownItem] = []
    group: GroupInfo | None = None
    retries: int | None = None
    restarts: int = 0
    causes: list[Wait] = []
    outlines: dict[str, Outline] = {}


class DeadGroup(Struct, frozen=True):
    """The dead jobs of one task that failed with the same kind of error.

    `key` is the value for the `error` filter. `example` is the id of one of the jobs, and `error` is that job's error.
    """

    key: str
    task: str
    reason: Reason
    error: Error
    jobs: int
    example: str


class LimitInfo(Struct, frozen=True):
    """A limit that is in use, or that this app declares.

    It has `size` permits. Those of a rate limit come back after `per` seconds. A limit with `by` has a line for each
    key. `keys` counts the lines, `in_use` the permits that are out, and `waiting` the jobs in line, with those
    that wait for it in tenants' lines. If it is `weighted`, `size` and `in_use` are sums of costs. Unless `exact`,
    counting was cut short and the true figures may be higher.

    If it is `overridden`, `size` is an operator's. `declared` is the size in this app's code, if that has the limit.
    `size` is 0 if nothing tells it, as for an idle limit that is paused and is not in this app's code.
    `paused` says that the whole limit is paused, and `paused_keys` counts the keys that jobs have paused.
    """

    name: str
    kind: Literal["concurrency", "rate", "order"]
    size: int
    per: float | None
    by: str | None
    keys: int
    in_use: int
    waiting: int
    exact: bool
    weighted: bool = False
    overridden: bool = False
    declared: int | None = None
    paused: bool = False
    paused_until: datetime | None = None
    paused_keys: int = 0


class UnknownJobs(Struct, frozen=True):
    """A group of unfinished jobs that no live worker can run. `version` is None if that holds for every version."""

    task: str
    version: int | None
    queue: str
    jobs: int
    why: Wait
