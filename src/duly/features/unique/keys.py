"""What a key is in the store, and what a job notes about its key.

A taken key is a record whose value is its holder's id. Hooks cannot read, so they rely on one rule: a job whose mark
says `holds` does hold its key. Whoever takes a key from an unfinished job ends that job in the same change. A key with
a duration is the exception, since it expires by itself; so no job ever deletes one.
"""

from typing import Final, Literal, Required, TypedDict

from duly.model.clock import NEVER, When, after
from duly.model.notes import Notes
from duly.model.writes import Post, Put

FEATURE: Final = "unique"
KIND: Final = "unique"
LINE: Final = "unique "
KEY_RECORD: Final = "unique:"
QUEUED_RECORD: Final = "unique queued:"
"""With a key: replacements wait in its line, so a later one must join them even if the key has come free."""
VOID_RECORD: Final = "unique void:"
"""With a job's id: the job did not succeed, so a key that it took for a duration counts as free."""
MEMBER_KEYS: Final = "unique members"
"""In a fused job's notes: for each member that took a key for a duration, that duration."""


class UniqueNote(TypedDict, total=False):
    key: Required[str]  # a digest, which covers the task and the tenant too
    until: Literal["started"] | float
    holds: bool
    followed: bool  # a successor waits for this job to end
    shared: bool  # a workflow's step made it, so it may have a `Share`
    # Only on a job that was enqueued to replace or debounce:
    since: int  # when the first of the calls that it stands for was made
    due: When
    longest: int  # microseconds from `since`
    after: str  # the holder that it found; absent if it found the key free


def note_of(notes: Notes) -> UniqueNote:
    note: UniqueNote = notes.features[FEATURE]
    return note


def duration_of(note: UniqueNote) -> float | None:
    until = note.get("until")
    return None if isinstance(until, str) else until


def records_start(note: UniqueNote) -> bool:
    return "since" in note or note.get("until") == "started"


def take_key(note: UniqueNote, id: str, expect: int) -> Put:
    note["holds"] = True
    duration = duration_of(note) if "until" in note else None
    return Put(KEY_RECORD + note["key"], id.encode(), expect, NEVER if duration is None else after(duration))


def wake_keeper(key: str, due: When = 0) -> Post:
    """Has a worker look at the key's line."""
    return Post(KIND, LINE + key, b"", due)
