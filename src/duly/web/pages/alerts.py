"""This module finds the alerts at the top of the overview page: what needs an operator's attention."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain
from typing import Final, Literal, TypeAlias, get_args

from msgspec import Struct

from duly.features.cron.listing import overdue
from duly.features.history.failing import read_failing
from duly.features.inspection import QueueInfo
from duly.features.inspection.held_jobs import MOST_STALLED_COUNTED, longest_held, stalled_runs
from duly.features.inspection.queue_snapshot import QueueSnapshot, unknown
from duly.model.clock import to_instant
from duly.model.rows import FINISHED
from duly.model.wording import counted, relative
from duly.runtime.procedures import Procedure
from duly.web.formatting import duration
from duly.web.pages import bulk
from duly.web.pages.context import PageContext

QUEUE_BEHIND_AFTER: Final = timedelta(minutes=5)
SCHEDULE_LATE_AFTER: Final = timedelta(minutes=1)
_MOST_SCHEDULES: Final = 10_000  # more would slow the page down
_FAILURES_TO_BE_BAD: Final = 3

Level: TypeAlias = Literal["bad", "warn", "info"]
_LEVELS: Final = get_args(Level)


class Alert(Struct, frozen=True):
    """One warning on the dashboard. `remedy` is an optional button: its label, its action, and the name to act on."""

    level: Level
    title: str
    detail: str
    url: str
    remedy: tuple[str, str, str] | None = None


def all_alerts(context: PageContext, queues: list[QueueInfo], workers: int, more: list[list[Alert]]) -> list[Alert]:
    """Returns every alert, worst first. `more` has the alerts that the caller has already read from the store."""
    found = [*_job_alerts(context, workers), *chain(*more), *_breaker_alerts(context), *_bulk_action_alerts(context)]
    found += _limit_alerts(context)
    found += [alert for queue in queues for alert in _queue_alerts(context, queue, workers)]
    return sorted(found, key=lambda alert: _LEVELS.index(alert.level))


def _job_alerts(context: PageContext, workers: int) -> Iterator[Alert]:
    if not workers:
        waiting = sum(context.counts[state] for state in ("scheduled", "held", "ready", "running"))
        detail = f"{counted(waiting, 'job')} cannot run until one starts." if waiting else "No job is waiting for one."
        yield Alert("bad" if waiting else "warn", "No worker is running", detail, context.url("workers"))
    if dead := context.counts["dead"]:
        largest = context.app.inspect.dead_groups(limit=1)
        detail = "".join(f"{group.jobs:,} of {group.task}, with {group.error.type}." for group in largest)
        yield Alert("bad", counted(dead, "dead job"), detail, context.url("dead"))


def unknown_task_alerts(context: PageContext, snapshot: QueueSnapshot) -> Procedure[list[Alert]]:
    found = []
    for group in (yield from unknown(snapshot)):
        title = f"No worker can run {counted(group.jobs, 'job')} of {group.task}"
        found.append(Alert("bad", title, group.why.text, context.url("jobs", task=group.task, queue=group.queue)))
    return found


def failing_task_alerts(context: PageContext, snapshot: QueueSnapshot) -> Procedure[list[Alert]]:
    """Returns the alerts for tasks that fail with retries left. Those whose jobs have all died show as dead jobs."""
    unfinished = Counter[str]()
    for count in snapshot.counts:
        unfinished[count.task] += 0 if count.state in FINISHED else count.jobs
    found = []
    for name, task in (yield from read_failing()).items():
        if task.retried and unfinished[name]:
            if task.done:
                how = f"{task.failures:,} of its last {task.failures + task.done:,} attempts failed, the latest"
            elif task.failures > 1:
                how = f"Its last {task.failures:,} attempts all failed, the latest"
            else:
                how = "Its last attempt failed"
            detail = f"{how} {relative(task.failed_at, context.now)}. It has {counted(unfinished[name], 'job')} to go."
            level: Level = "bad" if task.failures >= _FAILURES_TO_BE_BAD else "warn"
            found.append(Alert(level, f"The task {name} is failing", detail, context.url("task", name=name)))
    return found


def stalled_workflow_alerts(context: PageContext) -> Procedure[list[Alert]]:
    found = []
    for name, runs in (yield from stalled_runs()).items():
        title = f"{'At least ' * (runs == MOST_STALLED_COUNTED)}{counted(runs, 'stalled run')} of {name}"
        detail = "The workflow's code no longer matches the steps that were taken."
        found.append(Alert("bad", title, detail, context.url("workflows", state="stalled")))
    return found


def long_hold_alerts(context: PageContext) -> Procedure[list[Alert]]:
    """Returns the alerts for limits and tenants that are behind. Each leads to a job, whose page gives the cause."""
    found = []
    for held in (yield from longest_held()):
        if (age := context.now - held.since) > QUEUE_BEHIND_AFTER:
            line = f"The limit on {held.name}" if held.kind == "limit" else f"The tenant {held.name}"
            detail = "The first job in its line has been held for that long."
            found.append(Alert("warn", f"{line} is {duration(age)} behind", detail, context.url(f"jobs/{held.id}")))
    return found


def _limit_alerts(context: PageContext) -> Iterator[Alert]:
    for name in context.app.limits.paused():
        remedy = "Resume", "resume-limit", name
        yield Alert("warn", f"The limit on {name} is paused", "Its jobs do not start.", context.url("limits"), remedy)


def _breaker_alerts(context: PageContext) -> Iterator[Alert]:
    now = context.now
    for breaker in context.app.breakers.list():
        if breaker.state != "closed":
            when = relative(breaker.probe_at, now) if breaker.probe_at and breaker.probe_at > now else "now"
            title = f"The breaker {breaker.name} is {breaker.state.replace('_', ' ')}"
            remedy = "Close now", "reset-breaker", breaker.name
            detail = f"Its jobs are stopped. A few may try again {when}."
            yield Alert("bad" if breaker.state == "open" else "warn", title, detail, context.url("limits"), remedy)


def _queue_alerts(context: PageContext, queue: QueueInfo, workers: int) -> Iterator[Alert]:
    page, waiting = context.url("queue", name=queue.name), counted(queue.waiting, "job")
    if queue.paused:
        remedy = "Resume", "resume", queue.name
        yield Alert("warn", f"The queue {queue.name} is paused", f"It has {waiting} waiting.", page, remedy)
    elif workers and queue.oldest_due and (age := context.now - queue.oldest_due) > QUEUE_BEHIND_AFTER:
        detail = f"It has {waiting} waiting for {counted(queue.workers, 'worker')}."
        yield Alert("warn", f"The queue {queue.name} is {duration(age)} behind", detail, page)


def schedule_alerts(context: PageContext) -> Procedure[list[Alert]]:
    now, page = context.now, context.url("schedules")
    late, is_complete = yield from overdue(to_instant(now - SCHEDULE_LATE_AFTER), _MOST_SCHEDULES)
    found = []
    if late:
        name = min(late, key=late.__getitem__)
        others = f" In all, {len(late):,} schedules are late." if len(late) > 1 else ""
        title = f"The schedule {name} is {duration(now - late[name])} late"
        found.append(Alert("warn", title, f"No worker that can fire it is up.{others}", page))
    if not is_complete:
        title = f"Only the first {_MOST_SCHEDULES:,} schedules were checked"
        found.append(Alert("info", title, "`duly doctor` checks them all.", page))
    return found


def _bulk_action_alerts(context: PageContext) -> Iterator[Alert]:
    for report in bulk.reports(context.app):
        if report.state == "running":
            title, detail = f"An action to {report.verb} jobs is under way", f"{counted(report.done, 'job')} so far."
            yield Alert("info", title, detail, context.url(f"bulk/{report.id}"))
