"""`App` is the object that users hold. It wires the layers together, and has no logic of its own."""

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core, HasCore
from duly.client.enqueue.bulk import enqueue_many, gather_calls
from duly.client.enqueue.job_spec import call_by_name
from duly.client.enqueue.pipeline import enqueue
from duly.client.extend.events import L
from duly.client.extend.lifespan import Lifespan
from duly.client.extend.middleware import Middleware, checked_middleware
from duly.client.jobs import control, queries
from duly.client.jobs.audit import audited
from duly.client.jobs.control import clean_id
from duly.client.jobs.handle import Handle, handle_of
from duly.client.jobs.job import Job, job_of
from duly.client.options import JobOptions
from duly.client.store_client import StoreCallbacks, StoreClient
from duly.client.tasks.call import Call
from duly.client.tasks.definition import check_task_options
from duly.client.tasks.task import AsyncTask, Task
from duly.features import deadline, eviction, limits, sentry, streams, unique, versions
from duly.features.audit import Audit, AuditLog
from duly.features.backpressure import Backpressure, Pressures
from duly.features.breakers import Breakers
from duly.features.cron import Schedules
from duly.features.fusion import Fusion
from duly.features.gates.routing import Gates
from duly.features.groups import Groups
from duly.features.history import History
from duly.features.offline import Offline, Outbox
from duly.features.options import TaskOptions
from duly.features.plugins import Plugins
from duly.features.tenants import Tenancy, Tenants
from duly.features.workflow import Workflows
from duly.model.rows import State
from duly.store.credentials import Credentials

if TYPE_CHECKING:
    from duly.features.checkup import Checkup
    from duly.features.inspection import Inspector
    from duly.features.remote import RemoteWork
    from duly.features.transfer import Transfer
    from duly.testing import Jobs
    from duly.worker.leases import WorkerInfo

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=Middleware)


class TaskDecorator(Protocol):
    """The type of `app.task(...)` when it is called with options and no function."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App(HasCore):
    """An app has tasks, and a store that holds their jobs. Making one opens no connection and starts no thread.

    `url` defaults to $DULY_URL, and then to the SQLite file ./duly.db. A worker that sends no heartbeat for `lease`
    counts as lost (None: never). Done and cancelled jobs stay for `keep` (None: for ever). `max_size` is the most bytes
    that a job's arguments, its result or its saved state may take.

    With `offline`, a job that cannot reach the store waits in a local file. With `audit`, what happens to jobs and what
    operators do is kept in a hash-chained log. `credentials` is a function that returns the store's current password,
    or a user name and a password.
    """

    _core_type: ClassVar[type[Core]] = Core

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str = "duly",
        lease: Duration | None = 10,
        keep: Duration | None = 24 * 3600,
        max_size: int = 16 * 2**20,
        offline: Offline | None = None,
        tenants: Tenants | None = None,
        backpressure: Mapping[str, Backpressure] | None = None,
        audit: bool | Audit = False,
        credentials: Credentials | None = None,
    ) -> None:
        url = url if url is not None else os.environ.get("DULY_URL", "").strip() or "sqlite:///duly.db"
        self.core = self._core_type(
            StoreClient(url, namespace, callbacks=StoreCallbacks(credentials)),
            checks.duration_or_none("lease", lease, zero=False),
            checks.duration_or_none("keep", keep),
            checks.integer("max_size", max_size, 1, 256 * 2**20),
        )
        self._plugins = Plugins(self.core)
        self.use = self._plugins.use
        self.offline = Outbox(self.core, offline)
        versions.install(self.core)
        self.schedules = Schedules(self.core)
        self.cron = self.schedules.declare
        deadline.install(self.core)
        self.batch = Fusion(self.core).declare
        unique.install(self.core)
        gates = Gates(self.core, ["limit", "tenant"] if tenants else ["limit"])
        self.limits = limits.install(self.core, gates)
        self.breakers = Breakers(self.core, gates)
        self.tenants = Tenancy(self.core, gates, tenants)
        self.backpressure = Pressures(self.core, backpressure)
        workflows = Workflows(self.core)
        self.workflow, self.signal, self.steps = workflows.declare, workflows.signal, workflows.steps
        self.signals = workflows.signals
        streams.install(self.core)
        self.groups = Groups(self.core)
        self.group = self.groups.open
        sentry.install(self.core)
        self.history = History(self.core)
        self.audit = AuditLog(self.core, audit)
        eviction.install(self.core)

    def __repr__(self) -> str:
        return f"<duly.App {self.core.client.namespace} at {self.core.client.store.description}>"

    # Declaring

    @overload
    def task(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> AsyncTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Any = None, /, **options: Any) -> Any:
        """Make a function a task: `@app.task`, or `@app.task(queue="mail", retry=5)`."""
        check_task_options(options, self.core.hooks.task_options)
        if function is None:
            return lambda function: self.task(function, **options)
        definition = self.core.declare(function, options)
        return (AsyncTask if definition.is_async else Task)(self.core, definition)

    def on(self, pattern: str) -> Callable[[L], L]:
        """Call a function with each event whose name fits, as in `@app.on("job.*")`."""
        return self.core.events.decorator(pattern)

    def middleware(self, middleware: M) -> M:
        """Run a generator around every handler. The first one added is the outermost."""
        self.core.hooks.middleware.append(checked_middleware(middleware))
        return middleware

    def lifespan(self, function: Callable[[], Iterator[R] | AsyncIterator[R]]) -> Lifespan[R]:
        """Run a generator around the life of each worker process. Handlers find what it yields in `.value`."""
        self.core.hooks.lifespans.append(lifespan := Lifespan(function))
        return lifespan

    # Enqueueing

    def enqueue_many(self, calls: Iterable[Call[R]]) -> list[Handle[R]]:
        """Store many jobs, up to a thousand to a commit. If any call is wrong, none is stored."""
        gathered, transaction = gather_calls(self.core, calls)
        return self.core.client.run(enqueue_many(self.core, gathered), transaction)

    async def aenqueue_many(self, calls: Iterable[Call[R]]) -> list[Handle[R]]:
        """`enqueue_many`, for async code."""
        gathered, transaction = gather_calls(self.core, calls)
        return await self.core.client.arun(enqueue_many(self.core, gathered), transaction)

    def send(
        self, task: str, arguments: Mapping[str, Any] = {}, *, version: int | None = None, **options: Unpack[JobOptions]
    ) -> Handle[Any]:
        """Enqueue by the task's name. The arguments are checked if this app has the task, in that version.

        `version` is 1 if it is left out. It must be given if this app has the task at a later version.
        """
        return self.core.client.run(enqueue(self.core, [call_by_name(self.core, task, arguments, version, options)]))[0]

    async def asend(
        self, task: str, arguments: Mapping[str, Any] = {}, *, version: int | None = None, **options: Unpack[JobOptions]
    ) -> Handle[Any]:
        """`send`, for async code."""
        call = call_by_name(self.core, task, arguments, version, options)
        return (await self.core.client.arun(enqueue(self.core, [call])))[0]

    # Reading

    def counts(self, *, queue: str | None = None, task: str | None = None) -> dict[State, int]:
        """Return how many jobs are in each state. Running jobs include the few that workers have claimed ahead."""
        return self.core.client.run(queries.counts(queue, task))

    def get(self, id: str) -> Job | None:
        """Return a snapshot of the job, or None if there is no such job."""
        row = self.core.client.run(control.find_job(clean_id(id)))
        return job_of(row) if row else None

    async def aget(self, id: str) -> Job | None:
        """`get`, for async code."""
        row = await self.core.client.arun(control.find_job(clean_id(id)))
        return job_of(row) if row else None

    def handle(self, id: str) -> Handle[Any]:
        """Return a handle for any job, by its id. It does not check that the job exists."""
        return handle_of(self.core, clean_id(id), None)

    def jobs(
        self,
        *,
        state: State | None = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        tenant: str | None = None,
    ) -> Iterator[Job]:
        """Iterate over the jobs that fit. One that changes state meanwhile may be missed, or met twice."""
        from duly.client.search.job_search import iter_rows  # most programs never list jobs

        return map(job_of, iter_rows(self.core.client, state=state, task=task, queue=queue, label=label, tenant=tenant))

    def workers(self) -> "list[WorkerInfo]":
        """Return the workers that hold a lease."""
        from duly.worker.leases import live_workers

        return self.core.client.run(live_workers())

    def dismiss(self, worker: str) -> None:
        """Take back the jobs of a worker that you know has ended. With `lease=None`, nothing else does."""
        from duly.worker.maintenance.recovery import recover_ended_worker

        worker = checks.name("a worker's id", worker)
        self.core.client.run(
            audited(self.core, recover_ended_worker(self.core, worker), "worker.dismissed", worker=worker)
        )

    def paused(self) -> list[str]:
        """Return the queues that are paused."""
        return self.core.client.run(control.paused())

    # Managing jobs and queues

    def retry(self, id: str) -> bool:
        """Run a dead or cancelled job again, with its retries restored, or run a scheduled job now.

        Return False for any other job.
        """
        return self.core.client.run(control.revive(self.core, clean_id(id)))

    def cancel(self, id: str) -> bool:
        """Cancel a job, or return False if it has finished or is unknown. A running job ends once its handler stops."""
        return self.handle(id).cancel()

    async def acancel(self, id: str) -> bool:
        """`cancel`, for async code."""
        return await self.handle(id).acancel()

    def remove(self, id: str) -> bool:
        """Delete a job, or return False if it is unknown. A running job is cancelled, and goes when it stops."""
        return self.core.client.run(control.cancel(self.core, clean_id(id), remove=True))

    def pause(self, queue: str) -> None:
        """Stop workers from claiming this queue's jobs until it is resumed. Jobs can still be enqueued."""
        queue = checks.name("queue", queue)
        self.core.client.run(audited(self.core, control.pause(queue), "queue.paused", queue=queue))

    def resume(self, queue: str) -> None:
        """Let workers claim from a paused queue again."""
        queue = checks.name("queue", queue)
        self.core.client.run(audited(self.core, control.resume(queue), "queue.resumed", queue=queue))

    # Operating. Each part is loaded when first used, since most programs need none of them.

    @cached_property
    def inspect(self) -> "Inspector":
        """Lists queues and pages of jobs, explains why a job waits, and retries or cancels jobs in bulk."""
        from duly.features.inspection import Inspector

        return Inspector(self.core)

    @cached_property
    def checkup(self) -> "Checkup":
        """Checks the store's health, runs the doctor's checks, and migrates the store."""
        from duly.features.checkup import Checkup

        return Checkup(self.core)

    @cached_property
    def transfer(self) -> "Transfer":
        """Moves jobs to another store, or through a file."""
        from duly.features.transfer import Transfer

        return Transfer(self.core)

    @cached_property
    def remote(self) -> "RemoteWork":
        """Does the HTTP API's work for producers and workers in other languages."""
        from duly.features.remote import RemoteWork

        return RemoteWork(self.core)

    # Working

    def work(
        self,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int | None = None,
        grace: Duration | None = None,
        burst: bool = False,
    ) -> None:
        """Run a worker until SIGTERM or Ctrl-C, or with `burst` until nothing is due or running.

        By default it serves every queue, with a `concurrency` of 32 and a `grace` of 25 s.
        """
        from duly.worker.launch.signals import run_until_signalled
        from duly.worker.settings import checked_settings
        from duly.worker.worker import Worker

        run_until_signalled(Worker(self.core, checked_settings(self.core, queues, concurrency, grace, burst)))

    def worker(
        self, *, queues: Iterable[str] | None = None, concurrency: int | None = None, grace: Duration | None = None
    ) -> "AbstractAsyncContextManager[WorkerInfo]":
        """Run a worker for the length of an `async with` block. Async handlers run on the current event loop."""
        from duly.worker.launch.embedded import embedded
        from duly.worker.settings import checked_settings

        return embedded(self.core, checked_settings(self.core, queues, concurrency, grace, burst=False))

    def testing(
        self, url: str | None = None, *, now: datetime | None = None, raises: bool = False
    ) -> "AbstractContextManager[Jobs]":
        """For the length of a `with` block, use a private store (or the one at `url`) and a clock that stands still.

        With `raises`, a job's exception reaches the test.
        """
        from duly.testing import testing

        return testing(self.core, url, now, raises)

    def close(self) -> None:
        """Close connections and stop threads. The app opens them again if it is used again."""
        if "remote" in vars(self):
            self.remote.close()
        self.offline.close()
        self._plugins.close()
        self.history.close()
        self.core.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
