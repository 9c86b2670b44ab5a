"""Dead jobs, grouped by what killed them.

Each group has a counter, and each of its jobs a record that sorts under the group. Both commit with the move to or from
dead, so they are exact, and a job that never dies pays nothing.

A dead job is never pruned, so its `due` is free to say when it died. Its lane and its group are both in that order.
"""

from typing import Final

from duly.client.serialization.fingerprint import digest
from duly.model.clock import NEVER
from duly.model.notes import Notes
from duly.model.rows import Row, SearchHit
from duly.model.writes import Add, Delete, Put, Write

PREFIX: Final = "dead "
GROUP: Final = PREFIX + "group "
KEY_LENGTH: Final = 16

_VARYING: Final = frozenset("0123456789@/\\")
_WORDS: Final = 12
_FIRST_DUE: Final = NEVER - 2**43  # the last 100 days of time have a microsecond for each millisecond since 1970


def job_prefix(key: str) -> str:
    """What the records of a group's jobs start with."""
    return f"{PREFIX}job {key} "


def record_key(key: str, due: int, id: str) -> str:
    return f"{job_prefix(key)}{due:014x} {id}"


def hit_of(record: str) -> SearchHit:
    due, id = record.split()[-2:]
    return SearchHit("dead", "", int(due, 16), id, 0)


def group_key(notes: Notes) -> str:
    """Of the job's group. Empty if it is in none."""
    return notes.dead_group[:KEY_LENGTH]


def due_of(notes: Notes) -> int:
    return _FIRST_DUE + notes.finished // 1000


def pruned_at(job: Row) -> int:
    """Of a finished job."""
    return NEVER if job.state == "dead" else job.due


def add_job(id: str, task: str, notes: Notes) -> list[Write]:
    """For a job that becomes dead. It edits the notes."""
    error = notes.failures[-1].error if notes.failures else None
    likeness = (error.type, _blurred(error.message)) if error else ()
    key, due = digest(task, notes.reason, *likeness)[:KEY_LENGTH], due_of(notes)
    notes.dead_group = f"{key}{due:x}"
    return [Put(record_key(key, due, id), b""), Add(GROUP + key, 1)]


def remove_job(id: str, notes: Notes) -> list[Write]:
    """For a job that stops being dead. It edits the notes."""
    key, due, notes.dead_group = group_key(notes), int(notes.dead_group[KEY_LENGTH:] or "0", 16), ""
    return [Delete(record_key(key, due, id)), Add(GROUP + key, -1)] if key else []


def _blurred(message: str) -> list[str]:
    """The first words, without those that look like a number, an id, an address or a path."""
    words = message[:1000].partition("\n")[0].split()[:_WORDS]
    return [word if _VARYING.isdisjoint(word) else "" for word in words]
