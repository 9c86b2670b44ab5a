"""This module has the checks of `app.checkup.doctor()` that are the same on every store."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Final

from duly.client.core import Core
from duly.client.jobs import queries
from duly.features.breakers.circuit import PREFIX, decode_circuit
from duly.features.cron.declarations import Declarations
from duly.features.cron.listing import list_schedules, overdue
from duly.features.groups.producers import abandoned_groups
from duly.features.inspection import Inspector, QueueInfo
from duly.features.limits.operations import paused_limits
from duly.features.workflow.names import STALLED_LINE
from duly.model.clock import SECOND, to_datetime, to_instant
from duly.model.errors import InvalidOption, StoreUnavailable
from duly.model.notes import decode_notes
from duly.model.reads import JobsInLane, LineSizes, RecordsByKey
from duly.runtime.procedures import Procedure, Request
from duly.store.caretaker import Finding
from duly.worker.leases import WorkerInfo, live_workers, without_lease

_MAX_CLOCK_SKEW: Final = 1.0
_SLOW_TRIP: Final = 0.05
_LATE: Final = timedelta(minutes=10)
_MOST_NAMED: Final = 10
_MOST_COUNTED: Final = 10_000


def examine(core: Core) -> list[Finding]:
    """Run the store's own checks, and then all those in this module."""
    inspector, admin = Inspector(core), core.client.store.admin()
    try:
        queues = inspector.queues()
    except StoreUnavailable as error:  # the store's settings may say why. If it is unreachable, `examine` raises too
        text = "The store turns duly's requests away, so its jobs and workers were not checked."
        return [*admin.examine(), Finding("problem", "requests", text, str(error))]
    return [
        *admin.examine(),
        *core.client.run(_clock(core)),
        *_tasks(core),
        *_workers(core, inspector, queues),
        *_queues(core, queues),
        *_schedules(core),
        *_limits(core),
        *_breakers(core),
        *core.client.run(_stalled_workflows()),
        *_groups(core),
    ]


def _clock(core: Core) -> Procedure[list[Finding]]:
    """Measure the round trip to the store, and how far this machine's clock is from the store's."""
    if not core.client.store.has_server:
        return []
    samples = []
    for _ in range(5):
        sent = core.client.clock()
        answer = yield Request(reads=[RecordsByKey(["checkup:"])])
        trip = core.client.clock() - sent
        samples.append((trip / SECOND, (sent + trip / 2 - answer.now) / SECOND))
    seconds, ahead = min(samples)  # the quickest trip leaves the least doubt
    off = f"This machine's clock is {abs(ahead):,.3f} s {'ahead of' if ahead > 0 else 'behind'} the store's."
    took = f"A round trip to the store takes {seconds * 1000:,.1f} ms."
    return [
        Finding("ok", "clock", off)
        if abs(ahead) < _MAX_CLOCK_SKEW + seconds / 2
        else Finding("warning", "clock", f"{off} Jobs' order and times are off by that.", "Run NTP on both machines."),
        Finding("ok", "latency", took)
        if seconds < _SLOW_TRIP
        else Finding("warning", "latency", f"{took} Each enqueue waits that long.", "Run the app nearer to the store."),
    ]


def _tasks(core: Core) -> Iterator[Finding]:
    try:
        core.check_tasks()
    except InvalidOption as error:
        yield Finding("problem", "tasks", "No worker can start with this app.", str(error))


def _workers(core: Core, inspector: Inspector, queues: list[QueueInfo]) -> Iterator[Finding]:
    run = core.client.run
    if workers := run(live_workers()):
        hosts = len({worker.host for worker in workers})
        yield Finding("ok", "workers", f"Workers: {len(workers):,}. Hosts: {hosts:,}.")
        yield from _clocks_of(workers)
        yield from _unknown(inspector)
    else:
        waiting = sum(queue.counts[state] for queue in queues for state in ("scheduled", "held", "ready", "running"))
        text = f"No worker is up. Unfinished jobs: {waiting:,}."
        yield Finding("problem" if waiting else "warning", "workers", text, "Start one with `duly worker module:app`.")
    worker_ids = run(queries.places("running"))
    if worker_ids and (lost := run(without_lease(worker_ids))):
        text = f"Jobs are still marked as running on workers that are gone: {_name_list(lost)}."
        yield Finding("warning", "lost workers", text, "Any live worker takes them back within seconds. Keep one up.")


def _clocks_of(workers: list[WorkerInfo]) -> Iterator[Finding]:
    ahead = {worker.host: worker.clock_ahead for worker in workers if abs(worker.clock_ahead) >= _MAX_CLOCK_SKEW}
    if hosts := [f"{host} ({abs(by):,.0f} s {'ahead' if by > 0 else 'behind'})" for host, by in sorted(ahead.items())]:
        text = f"These differ from the store's clock, and so do their jobs' order and times: {_name_list(hosts)}."
        yield Finding("warning", "workers' clocks", text, "Run NTP on those machines, and on the store's.")


def _unknown(inspector: Inspector) -> Iterator[Finding]:
    """Report the jobs that no live worker can run."""
    unknown = sorted(inspector.unknown(), key=lambda each: -each.jobs)
    for each in unknown[:_MOST_NAMED]:
        version = "" if each.version is None else f", version {each.version},"
        text = f"No worker can run {each.task}{version} in the queue {each.queue}. Jobs waiting: {each.jobs:,}."
        yield Finding("problem", "unknown jobs", text, each.why.text)
    if rest := sorted({each.task for each in unknown[_MOST_NAMED:]}):
        text = f"Nor can any run jobs of {_name_list(rest)}."
        yield Finding("problem", "unknown jobs", text, "`duly show` says why, for any one of their jobs.")
    if not unknown:
        yield Finding("ok", "unknown jobs", "Some worker can run each waiting job.")


def _queues(core: Core, queues: list[QueueInfo]) -> Iterator[Finding]:
    if paused := [queue.name for queue in queues if queue.paused]:
        fix = "Run `duly resume QUEUE` when they may go on."
        yield Finding("warning", "queues", f"Paused: {_name_list(paused)}.", fix)
    long_ago = to_datetime(core.client.clock()) - _LATE
    served = [queue for queue in queues if queue.workers and not queue.paused]
    if behind := [queue.name for queue in served if queue.oldest_due and queue.oldest_due < long_ago]:
        text = f"Jobs have been ready for over 10 minutes in {_name_list(behind)}."
        yield Finding("warning", "backlog", text, "Run more workers, or raise --concurrency or --processes.")
    if dead := sum(queue.counts["dead"] for queue in queues):
        fix = "`duly dead` groups them by error. Then `duly retry` or `duly remove` them."
        yield Finding("warning", "dead jobs", f"Dead jobs: {dead:,}.", fix)


def _schedules(core: Core) -> Iterator[Finding]:
    now = core.client.clock()
    schedules = core.client.run(list_schedules(Declarations(core.tasks), now))
    if late := list(core.client.run(overdue(to_instant(to_datetime(now) - _LATE)))[0]):
        text = f"Over 10 minutes late: {_name_list(late)}."
        yield Finding("problem", "schedules", text, "Start a worker that has their tasks.")
    if paused := [each.name for each in schedules if each.paused]:
        fix = "Run `duly schedules resume NAME` when they may go on."
        yield Finding("warning", "schedules", f"Paused: {_name_list(paused)}.", fix)


def _limits(core: Core) -> Iterator[Finding]:
    if paused := core.client.run(paused_limits()):
        fix = "Run `duly limits resume NAME` when their jobs may go on."
        yield Finding("warning", "limits", f"Paused: {_name_list(paused)}.", fix)


def _breakers(core: Core) -> Iterator[Finding]:
    stored = core.client.run(queries.records(PREFIX))
    if tripped := [each.key.removeprefix(PREFIX) for each in stored if decode_circuit(each.value).position != "closed"]:
        fix = "Mend the service that their jobs call. A breaker closes by itself once its probes succeed."
        yield Finding("warning", "breakers", f"Open, and holding jobs back: {_name_list(tripped)}.", fix)


def _stalled_workflows() -> Procedure[list[Finding]]:
    findings = []
    for line in (yield from queries.places("held", STALLED_LINE)):
        reads = LineSizes([line], _MOST_COUNTED), JobsInLane("held", line, 1)
        (count,), jobs = (yield Request(reads=reads)).reads
        for job in jobs:
            cause = "".join(f": {failure.error.message}" for failure in decode_notes(job.notes).failures[-1:])
            more = " or more" if count == _MOST_COUNTED else ""
            text = f"Runs of {job.task} that have stalled: {count:,}{more}. One is {job.id}{cause}"
            fix = "Deploy code that fits their stored steps, or cancel them. They go on by themselves once it fits."
            findings.append(Finding("problem", "stalled workflows", text, fix))
    return findings


def _groups(core: Core) -> Iterator[Finding]:
    if abandoned := core.client.run(abandoned_groups(core)):
        text = f"These will never finish, as their producers died inside the `with` block: {_name_list(abandoned)}."
        fix = "They may lack members. `duly show ID` has a group's counts, and `duly cancel ID` ends it."
        yield Finding("problem", "abandoned groups", text, fix)


def _name_list(names: list[str]) -> str:
    """Join the first few names, and count the rest."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
