"""The keeper that boosts waiting jobs, and handles those that miss their deadlines.

It has no state but its messages.
"""

from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.keepers import Turn
from duly.client.jobs.control import rewrite_notes
from duly.features.deadline.notes import FEATURE, STARTED_LATE, TOO_LATE, Deadline, reminder, urgency_of
from duly.features.deadline.timing import earliest_boost, fraction_left, next_check
from duly.model.clock import SECOND, to_datetime
from duly.model.notes import Error, Failure, Notes, decode_notes, own_rank, set_rank
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row, rank_of, split_rank
from duly.runtime.procedures import Procedure, read, together

_MISSED: Final = Error("DeadlineMissed", "the job was still waiting at its deadline")
_FUNCTION_TIMEOUT: Final = 2.0  # seconds for a task's urgency function; well within a keeper's claim

_Job = tuple[Row, Notes]


def run_turn(core: Core, turn: Turn) -> Procedure[None]:
    """Check each job that a message names."""
    del turn.messages[turn.batch_size(len(turn.messages)) :]
    ids: dict[str, None] = {}
    for message in turn.messages:
        id, started_late, details = message.body.partition(STARTED_LATE)
        if started_late:
            task, queue, at = details.decode().split("\n")
            about = {"id": id.decode(), "task": task, "queue": queue}
            turn.emit("job.deadline_missed", **about, deadline=to_datetime(int(at)), action="run")
        else:
            ids[id.decode()] = None
    jobs = [
        (job, notes)
        for job in ((yield from read(JobsById(list(ids)))) if ids else ())
        if job.state not in FINISHED and FEATURE in (notes := decode_notes(job.notes)).features
    ]
    priorities = yield from _ask_functions(core, turn, jobs)
    for job, notes in jobs:
        _check_job(core, turn, job, notes, priorities)


def _ask_functions(core: Core, turn: Turn, jobs: list[_Job]) -> Procedure[dict[str, int]]:
    """Return, by job id, the priorities that tasks' own urgency functions give in time. They run on other threads."""
    by_task: dict[str, list[_Job]] = {}
    for job, notes in jobs:
        urgency = urgency_of(core.tasks.get(job.task), notes.features[FEATURE])
        if not _has_started(job, notes) and callable(urgency.curve):
            by_task.setdefault(job.task, []).append((job, notes))
    asking = (
        turn.run_in_thread(task, _call_function(core, some, turn.now), _FUNCTION_TIMEOUT)
        for task, some in by_task.items()
    )
    priorities: dict[str, int] = {}
    for (task, some), given in zip(by_task.items(), (yield from together(asking)), strict=True):
        priorities.update(given)
        if len(given) < len(some):
            text = "the urgency function of %s is too slow: %d jobs keep their priority"
            log.error(text, task, len(some) - len(given))
    return priorities


def _call_function(core: Core, jobs: list[_Job], now: int) -> Iterator[tuple[str, int]]:
    for job, notes in jobs:
        deadline: Deadline = notes.features[FEATURE]
        priority = deadline["base"]
        try:
            priority = urgency_of(core.tasks.get(job.task), deadline).priority(fraction_left(deadline, now), priority)
        except BaseException as error:
            log.error("the urgency function of %s gave no priority for job %s: %s", job.task, job.id, locate(error))
        yield job.id, priority


def _check_job(core: Core, turn: Turn, job: Row, notes: Notes, priorities: dict[str, int]) -> None:
    """Boost a job, report its miss or end it, as its urgency says, and schedule its next check."""
    deadline: Deadline = notes.features[FEATURE]
    urgency = urgency_of(core.tasks.get(job.task), deadline)
    overdue = turn.now >= deadline["at"]
    priority, instant, lifo = split_rank(own_rank(job, notes))
    if _has_started(job, notes):  # if it goes back to waiting when overdue, the move hook posts a message
        if not overdue:
            turn.add(reminder(job.id, next_check(deadline, urgency, priority, turn.now)))
        return
    if (overdue and urgency.on_miss == "dead") or (job.state, job.place) == ("held", TOO_LATE):
        _end(core, turn, job, notes)
        return
    if callable(urgency.curve):
        wanted = priorities.get(job.id, priority)
    else:
        wanted = urgency.priority(fraction_left(deadline, turn.now), deadline["base"])
    boosts = wanted > priority and turn.now >= earliest_boost(deadline, urgency)
    misses = overdue and not deadline.get("missed")
    rank = job.rank
    if boosts:
        seconds, fraction = max(deadline["at"] - turn.now, 0) / SECOND, fraction_left(deadline, turn.now)
        turn.emit_for_job(
            "job.boosted", job, old_priority=priority, new_priority=wanted, time_left=seconds, fraction_left=fraction
        )
        priority, deadline["boosted"] = wanted, turn.now
        rank = set_rank(job, notes, rank_of(priority, instant, lifo))
    if misses:
        deadline["missed"] = True
        turn.emit_for_job("job.deadline_missed", job, deadline=to_datetime(deadline["at"]), action="run")
    if boosts or misses:
        turn.add(replace(rewrite_notes(job, notes), rank=rank))
    if not overdue:
        turn.add(reminder(job.id, next_check(deadline, urgency, priority, turn.now)))
    elif wanted > priority:
        turn.add(reminder(job.id, earliest_boost(deadline, urgency)))


def _has_started(job: Row, notes: Notes) -> bool:
    """Whether a job has started. Its state alone does not tell, since a workflow is held while it runs."""
    return job.state == "running" or notes.begun


def _end(core: Core, turn: Turn, job: Row, notes: Notes) -> None:
    """End a job as dead for missing its deadline.

    If that clashes with another write of this turn, do it in the next.
    """
    deadline: Deadline = notes.features[FEATURE]
    was_reported, deadline["missed"] = deadline.get("missed"), True
    notes.reason = "DEADLINE_MISSED"
    notes.record(Failure(notes.attempts + 1, notes.reason, _MISSED, ended=turn.now))
    if not turn.add_if_disjoint(core.move(job, notes, "dead", "dead")):
        turn.add(reminder(job.id))
        return
    if not notes.reason:  # a hook has kept it from dying, as for a batch whose other members go on
        return
    if not was_reported:
        turn.emit_for_job("job.deadline_missed", job, deadline=to_datetime(deadline["at"]), action="dead")
    turn.emit_death(job, notes)
