"""The hooks of deadlines: at a job's enqueue, at a late start, and when it goes back to waiting."""

from datetime import datetime
from functools import partial

from duly.client import checks
from duly.client.core import Core
from duly.client.extend.plan import EnqueuePlan, MovePlan
from duly.client.extend.stages import Stage
from duly.client.tasks.definition import Definition
from duly.features.deadline.keeper import run_turn
from duly.features.deadline.notes import FEATURE, STARTED_LATE, TOO_LATE, Deadline, reminder, to_plain, urgency_of
from duly.features.deadline.timing import next_check
from duly.features.deadline.urgency import check_urgency
from duly.model.clock import NOW, When, after, resolve
from duly.model.notes import Notes
from duly.model.rows import FINISHED


def install(core: Core) -> None:
    hooks = core.hooks
    hooks.task_options["urgency"] = check_urgency
    hooks.job_options["deadline"] = _check_deadline
    hooks.keepers[FEATURE] = partial(run_turn, core)
    hooks.on_enqueue(partial(_on_enqueue, core), ["deadline"], stage=Stage.PREPARE)
    hooks.on_start(_on_late_start, partial(_is_late, core), stage=Stage.PREPARE)
    hooks.on_move(partial(_on_move, core), FEATURE, stage=Stage.PREPARE)


def _check_deadline(option: str, value: object) -> When:
    if isinstance(value, datetime):
        return checks.instant(option, value)
    return after(checks.duration(f"{option}, unless it is a datetime with a time zone,", value))


def _on_enqueue(core: Core, plan: EnqueuePlan) -> None:
    """Note a job's deadline, and schedule its first check."""
    call, now = plan.call, core.client.clock()
    deadline = Deadline(at=resolve(call.options.extra["deadline"], now), since=now, base=call.options.priority)
    if urgency := call.options.extra.get("urgency"):
        deadline["urgency"] = to_plain(urgency)
    plan.notes.features[FEATURE] = deadline
    # A producer that does not have the task cannot know its urgency, so a worker checks the job at once.
    due = call.definition and next_check(deadline, urgency_of(call.definition, deadline), deadline["base"], now)
    plan.add(reminder(plan.job.id, due or NOW))


def _is_late(core: Core, definition: Definition, notes: Notes) -> bool:
    """Whether a job that is about to start is past its deadline, and that still has to be reported or to stop it."""
    deadline: Deadline | None = notes.features.get(FEATURE)
    if deadline is None or core.client.clock() < deadline["at"]:
        return False
    return not deadline.get("missed") or urgency_of(definition, deadline).on_miss == "dead"


def _on_late_start(plan: MovePlan) -> None:
    """Stop or report a job that starts late, before the keeper has checked it.

    The keeper still ends the job or emits the event, so that other features' hooks see a normal death.
    """
    job, notes = plan.job, plan.notes
    deadline: Deadline = notes.features[FEATURE]
    if urgency_of(plan.definition, deadline).on_miss == "dead":
        plan.move.state, plan.move.place = "held", TOO_LATE
        plan.call_off_start()
        plan.writes.append(reminder(job.id))
    else:
        notes.features = notes.features | {FEATURE: {**deadline, "missed": True}}  # a copy: the worker shares these
        details = STARTED_LATE + f"{job.task}\n{job.queue}\n{deadline['at']}".encode()
        plan.writes.append(reminder(job.id, details=details))


def _on_move(core: Core, plan: MovePlan) -> None:
    """Have a job that goes back to waiting checked again. One that is retried when overdue loses its deadline."""
    if plan.move.state in FINISHED:
        return
    job, notes = plan.job, plan.notes
    deadline: Deadline = notes.features[FEATURE]
    overdue = deadline.get("missed") or core.client.clock() >= deadline["at"]
    if job.state in FINISHED and overdue and plan.cause == "revive":  # someone wants it run, late as it is
        notes.features = {name: data for name, data in notes.features.items() if name != FEATURE}
    elif job.state in FINISHED or (job.state == "running" and overdue and not deadline.get("missed")):
        plan.writes.append(reminder(job.id))
