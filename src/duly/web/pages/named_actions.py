"""This module has the actions on a thing that the form names: a queue, a worker, a schedule, a limit or a breaker."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.features.inspection import LimitInfo
from duly.model.wording import counted
from duly.web.pages.context import PageContext
from duly.web.pages.forms import Form, Outcome, confirmation, unchanged

_NO_SCHEDULE = unchanged("the schedule has been removed")
_NO_WORKER = unchanged("the worker has already left")
_NO_LIMIT = unchanged("the limit is no longer in use")
_MOST_CLAIMED = 10_000


def pause_queue(context: PageContext, form: Form) -> Outcome:
    if _name(form) in context.app.paused():
        return unchanged("the queue was already paused")
    context.app.pause(_name(form))
    return Outcome("Paused the queue. Jobs that are running will finish.")


def resume_queue(context: PageContext, form: Form) -> Outcome:
    if _name(form) not in context.app.paused():
        return unchanged("the queue was not paused")
    context.app.resume(_name(form))
    return Outcome("Resumed the queue.")


def confirm_dismissal(context: PageContext, form: Form) -> Response | Outcome:
    if not _has_worker(context, form):
        return _NO_WORKER
    jobs = context.app.inspect.running(_name(form), _MOST_CLAIMED)
    consequence = (
        f"It has {counted(len(jobs), 'job')}. Whatever it has is taken back, as after a crash. Do this only if its "
        "process has ended: if it is alive, its jobs may run twice."
    )
    about = {"worker": _name(form)}
    return confirmation(
        context, form, "Dismiss this worker?", consequence, "Yes, dismiss", about=about, jobs=jobs, total=len(jobs)
    )


def dismiss_worker(context: PageContext, form: Form) -> Outcome:
    if not _has_worker(context, form):
        return _NO_WORKER
    context.app.dismiss(_name(form))
    return Outcome("Dismissed the worker, and took back any jobs that it had.")


def run_schedule(context: PageContext, form: Form) -> Outcome:
    """Enqueues a schedule's job. `seen` is the task that the page showed."""
    if (schedule := context.app.schedules.get(_name(form))) is None:
        return _NO_SCHEDULE
    if form.get("seen", schedule.task) != schedule.task:
        return unchanged(f"the schedule now runs another task, {schedule.task}")
    return Outcome(
        "Enqueued this job for the schedule.", page=f"jobs/{context.app.schedules.run_now(schedule.name).id}"
    )


def set_schedule_paused(paused: bool, context: PageContext, form: Form) -> Outcome:
    schedules = context.app.schedules
    if (schedule := schedules.get(_name(form))) and schedule.paused == paused:
        return unchanged("the schedule was already paused" if paused else "the schedule was not paused")
    if not (schedules.pause if paused else schedules.resume)(_name(form)):
        return _NO_SCHEDULE
    return Outcome("Paused the schedule." if paused else "Resumed the schedule.")


def pause_limit(context: PageContext, form: Form) -> Outcome:
    if _name(form) in context.app.limits.paused():
        return unchanged("the limit was already paused")
    context.app.limits.pause(_name(form))
    return Outcome("Paused the limit. Jobs that are running will finish.")


def resume_limit(context: PageContext, form: Form) -> Outcome:
    was_paused = context.app.limits.resume(_name(form))
    return Outcome("Resumed the limit.") if was_paused else unchanged("the limit was not paused")


def override_limit(context: PageContext, form: Form) -> Outcome:
    """Gives a limit the `concurrency` or `rate` in the form. `seen` is the size that the page showed."""
    option = "rate" if "rate" in form else "concurrency"
    size = form.get(option, "").strip()
    if not size.isdecimal() or len(size) > 15:
        raise HTTPException(400, "An override must be a whole number of 1 or more.")
    if isinstance(limit := _limit_as_seen(context, form), Outcome):
        return limit
    if limit.overridden and limit.size == int(size):
        return unchanged(f"the limit was already overridden to {limit.size:,}")
    context.app.limits.override(limit.name, **{option: int(size)})
    return Outcome(f"Overrode the limit to {int(size):,}.")


def clear_override(context: PageContext, form: Form) -> Outcome:
    if isinstance(limit := _limit_as_seen(context, form), Outcome):
        return limit
    was_overridden = context.app.limits.clear_override(limit.name)
    return Outcome("Cleared the override.") if was_overridden else unchanged("the limit had no override")


def reset_breaker(context: PageContext, form: Form) -> Outcome:
    if context.app.breakers.get(_name(form)).state == "closed":
        return unchanged("the breaker was already closed")
    context.app.breakers.reset(_name(form))
    return Outcome("Closed the breaker.")


def _name(form: Form) -> str:
    if not form.get("name"):
        raise HTTPException(400, "The form does not name what to act on.")
    return form["name"]


def _has_worker(context: PageContext, form: Form) -> bool:
    return any(worker.id == _name(form) for worker in context.app.workers())


def _limit_as_seen(context: PageContext, form: Form) -> LimitInfo | Outcome:
    """Returns the form's limit, or else the outcome that says how it differs from what the page showed."""
    for limit in context.app.inspect.limits():
        if limit.name == _name(form):
            is_as_seen = form.get("seen", str(limit.size)) == str(limit.size)
            return limit if is_as_seen else unchanged(f"the limit has meanwhile been set to {limit.size:,}")
    return _NO_LIMIT
