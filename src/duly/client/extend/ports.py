"""Ports are the places where the core calls on one feature or integration, without importing it.

A hook has any number of subscribers, but a port has at most one provider. An empty port costs one test for None.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Final, Protocol, TypeAlias

from msgspec import Struct

from duly.client.extend.keepers import PermitNotes, Turn
from duly.client.extend.plan import EnqueuePlan, PendingJob
from duly.client.extend.streams import StreamPort
from duly.client.retry import LimitLike
from duly.client.tasks.call import Call
from duly.client.tasks.current_group import CurrentGroup
from duly.client.tasks.definition import Definition
from duly.model.notes import Error, Notes, Trace
from duly.model.rows import Row, State
from duly.model.writes import Change, Insert, Post, Write
from duly.runtime.procedures import Procedure

if TYPE_CHECKING:
    from duly.model.stats import StatsByMinute

LINKS: Final = "links"
"""The key, in a fused job's notes, of its members' traces by id."""


class EnqueueResult(Protocol):
    """The part of a `Handle` that ports use."""

    id: str
    created: bool
    vetoed: bool


Enqueue: TypeAlias = Callable[[Sequence[Call[Any]]], Procedure[Sequence[EnqueueResult]]]


class AmbientTransaction(Protocol):
    """Ties new jobs to whichever transaction a web framework has open, with no call of `within`."""

    def knows(self, transaction: object) -> bool:
        """Return whether this is one of the framework's own connections."""

    def is_open(self) -> bool:
        """Return whether the framework has a transaction open, which a new job would join or wait for."""

    def enqueue(self, calls: Sequence[Call[Any]]) -> Procedure[Sequence[EnqueueResult]]:
        """Store the jobs, now or after the framework's commit, and return their handles. Replaces `store_jobs`."""

    def send(self, change: Change, transaction: object) -> Procedure[None]:
        """Do the same for a change with no guards, such as a signal. `transaction` is what `within` got, or None."""


class OfflinePort(Protocol):
    """Commits new jobs, or keeps them in a local file while the store is unavailable."""

    @property
    def is_spooling(self) -> bool:
        """Whether the last jobs went to the local file. If so, the store is not worth asking."""

    @property
    def outage(self) -> Error | None:
        """The store's error, if it was unavailable when this process last tried it."""

    def commit(self, jobs: list[PendingJob]) -> Procedure[bool]:
        """Return True if the jobs are in the store, and False if they are in the local file."""

    def handle(self, id: str, definition: Definition | None) -> EnqueueResult:
        """Return a handle that looks in the local file as well as in the store."""


class Tracer(Protocol):
    """Makes spans for enqueues, attempts and workflows. It raises no error of its own, which could cost a job."""

    def send(self, calls: Sequence[Call[Any]], enqueue: Enqueue) -> Procedure[Sequence[EnqueueResult]]:
        """Give every call a trace, and pass the calls to `enqueue`."""

    def begin(self, run: Any) -> Callable[[], None] | None:
        """Begin the span of a worker's `Run`, and return what ends it. Both are called in the run's own context."""

    def begin_workflow(self, job: Row, notes: Notes) -> tuple[Trace, Callable[[], None]] | None:
        """Return the trace for a workflow's steps, and what to call if the keeper's turn commits."""

    def end_workflow(self, job: Row, notes: Notes, state: State, trace: Trace) -> None:
        """Record a workflow whose outcome has been stored."""

    def mute(self) -> None:
        """Record no span that begins in the current context, because its code will be replayed."""


class ErrorReporter(Protocol):
    """Sends jobs' failures to an error tracker. Neither method raises."""

    def begin(self, job: Row, attempt: int) -> None:
        """Give the attempt a scope of its own. This is called in the attempt's context, before its handler."""

    def report(self, job: Row, error: BaseException, is_final: bool) -> None:
        """Report one failed attempt. `is_final` says that no retry follows."""


class LimitFeedback(Protocol):
    """Tells a job's limits what its handler has learned. `run` is a worker's `Run`. Neither method waits."""

    def pause(self, run: Any, limit: LimitLike | str, seconds: float) -> None:
        """Pause one of the job's limits, for the job's key."""

    def spend(self, run: Any, limit: LimitLike | str, amount: float) -> None:
        """Count what the job has really used of a rate."""


class WorkerDefaults(Struct, frozen=True):
    """The options that a worker has unless it is given others. They mean what those of `duly worker` do."""

    queues: list[str] | None = None
    concurrency: int = 32
    grace: float = 25.0
    processes: str = "auto"
    max_memory: str | None = None
    max_jobs: int | None = None
    main_thread: bool = False
    """Whether a supervised process with one slot runs `def` handlers on its main thread, where signals work."""


class Ports:
    """An app's ports, as `core.ports`. Each docstring ends with the name of the provider."""

    def __init__(self) -> None:
        # Enqueueing, in the order in which a call meets them
        self.tracer: Tracer | None = None
        """Makes spans, here and in workers. From `contrib/otel`."""
        self.ambient: AmbientTransaction | None = None
        """Ties new jobs to the transaction that a framework has open. From `contrib/django`."""
        self.around_plan: Callable[[Call[Any], Insert], Procedure[EnqueuePlan]] | None = None
        """Wraps `plan_job`. Unlike a hook it may wait, so a keeper's jobs skip it. From `features/plugins`."""
        self.charge_tenant: Callable[[Turn, Insert], Procedure[int]] | None = None
        """Counts a keeper's new job against its tenant's enqueue rate.

        It returns 0, or else the instant to wait for. From `features/tenants`.
        """
        self.offline: OfflinePort | None = None
        """Replaces the commit of new jobs. It needs `hooks.plans_every_enqueue`. From `features/offline`."""

        # Working
        self.import_target: str | None = None
        """What a child process loads to get this app, if importing its module is not enough. From `contrib/django`."""
        self.worker_defaults: Callable[[], WorkerDefaults] = WorkerDefaults
        """Returns the defaults of the app's workers. From `contrib/celery`."""
        self.around_supervisor: Callable[[], AbstractContextManager[None]] = nullcontext
        """Runs around `duly worker`'s own process, as a lifespan does around each worker. From `contrib/celery`."""
        self.find_task: Callable[[str], Definition | None] | None = None
        """Looks for a task that the app does not know, and may declare it.

        From `contrib/celery`, `contrib/django` or `features/versions`.
        """
        self.throttle: Callable[[Collection[str]], float] | None = None
        """Returns the share of its slots that a worker of these queues may use. From `features/backpressure`."""
        self.group_of: Callable[[Any], CurrentGroup | None] = lambda run: None
        """Returns the group of a worker's `Run`. From `features/groups`."""
        self.spend_rate_permits: Callable[[Notes], list[Post]] | None = None
        """Takes rates' permits off a started job's notes, and returns the messages for them. From `features/limits`."""
        self.limit_feedback: LimitFeedback | None = None
        """Carries out `Snooze(limit=...)` and `spent`. From `features/limits`."""
        self.permit_notes: PermitNotes | None = None
        """Reads and writes the permit id in a job's notes. From `features/gates`."""
        self.streams: StreamPort
        """Writes and reads the items that handlers emit. Every app has it. From `features/streams`."""

        # Observing
        self.audit: Callable[[str, Insert | Row | None, Mapping[str, Any]], tuple[Write, ...]] | None = None
        """Returns the writes that record an action, given its name, its job and its details. From `features/audit`."""
        self.error_reporter: Callable[[], ErrorReporter | None] = lambda: None
        """Returns the error tracker's reporter, if the program has set one up by now. From `features/sentry.py`."""
        self.store_stats: Callable[[StatsByMinute], Procedure[None]] | None = None
        """Stores the statistics that a worker has gathered. From `features/history`."""
        self.count_cancelled: Callable[[Sequence[Row]], None] = lambda jobs: None
        """Counts jobs that were cancelled or removed without a worker, given as they were. From `features/history`."""
