"""Dead jobs are grouped by their task and their error: its type, its first words, and codes such as an HTTP status.

Each group has a counter, and each of its jobs has a record whose key sorts under the group. Both commit with the move
to or from dead, so they are exact, and a job that never dies pays nothing. A job's notes name its group, so it leaves
the group that it joined, even if the rule has changed since.

A dead job is never pruned, so its `due` is free to say when it died. Its lane and its group are both in that order.
"""

from typing import Final

from duly.client.error_codes import codes_of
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
_FIRST_DUE: Final = NEVER - 2**43  # leaves a microsecond before NEVER for each millisecond since 1970


def job_prefix(key: str) -> str:
    """Return the prefix of the records of a group's jobs."""
    return f"{PREFIX}job {key} "


def record_key(key: str, due: int, id: str) -> str:
    return f"{job_prefix(key)}{due:014x} {id}"


def hit_of(record: str) -> SearchHit:
    """Return the search hit that a job's record stands for, given the record's key."""
    due, id = record.split()[-2:]
    return SearchHit("dead", "", int(due, 16), id, 0)


def group_key(notes: Notes) -> str:
    """Return the key of a job's group, or "" if it is in none."""
    return notes.dead_group[:KEY_LENGTH]


def due_of(notes: Notes) -> int:
    """Return a dead job's `due`: an instant that is never reached, and that sorts by the time of death."""
    return _FIRST_DUE + notes.finished // 1000


def pruned_at(job: Row) -> int:
    """Return when a finished job will be pruned."""
    return NEVER if job.state == "dead" else job.due


def add_job(id: str, task: str, notes: Notes) -> list[Write]:
    """Return the writes that add a dying job to its group, and name the group in its notes."""
    error = notes.failures[-1].error if notes.failures else None
    likeness = (error.type, _blurred(error.message), *codes_of(error)) if error else ()
    key, due = digest(task, notes.reason, *likeness)[:KEY_LENGTH], due_of(notes)
    notes.dead_group = f"{key}{due:x}"
    return [Put(record_key(key, due, id), b""), Add(GROUP + key, 1)]


def remove_job(id: str, notes: Notes) -> list[Write]:
    """Return the writes that take a job out of its group, and clear the group from its notes."""
    key, due, notes.dead_group = group_key(notes), int(notes.dead_group[KEY_LENGTH:] or "0", 16), ""
    return [Delete(record_key(key, due, id)), Add(GROUP + key, -1)] if key else []


def _blurred(message: str) -> list[str]:
    """Return a message's first words, blanking those that look like a number, an id, an address or a path."""
    words = message[:1000].partition("\n")[0].split()[:_WORDS]
    return [word if _VARYING.isdisjoint(word) else "" for word in words]
