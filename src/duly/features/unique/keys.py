"""How a unique key is stored, and what a job's notes say about its key.

A taken key is a record whose value is its owner's id. Hooks cannot read the store, so they rely on one rule: a job
whose note says `holds` does own its key. Whoever takes a key from an unfinished job ends that job in the same change. A
key with a duration is the exception: it expires by itself, so no job ever deletes one.
"""

from typing import Final, Literal, Required, TypedDict

from duly.model.clock import NEVER, When, after
from duly.model.notes import Notes
from duly.model.writes import Post, Put

FEATURE: Final = "unique"
KIND: Final = "unique"
LINE: Final = "unique "
"""With a key: the line in which replacements and retried jobs wait for that key. It also names the key's keeper."""
KEY_RECORD: Final = "unique:"
"""With a key: the record that holds its owner's id."""
QUEUED_RECORD: Final = "unique queued:"
"""With a key: replacements wait in its line, so a later one must join them even if the key has come free."""
VOID_RECORD: Final = "unique void:"
"""With a job's id: the job did not succeed, so a key that it took for a duration counts as free."""
MEMBER_KEYS: Final = "unique members"
"""In a fused job's notes: for each member that took a key for a duration, that duration."""


class UniqueNote(TypedDict, total=False):
    """What a unique job's notes say about its key. The names are stored."""

    key: Required[str]  # a digest, which covers the task and the tenant too
    until: Literal["started"] | float  # or seconds; if it is absent, the key is freed when the job ends
    holds: bool  # the job owns the key
    followed: bool  # a replacement waits for this job to end
    shared: bool  # a workflow's step made it, so it may have a `SharedJob` record
    # Only on a job that was enqueued to replace or debounce:
    since: int  # when the first of the calls that it stands for was made
    due: When  # the delay that the call asked for; present only while the job waits in the line
    longest: int  # `max_wait`, in microseconds from `since`
    after: str  # the owner that it found; absent if it found the key free


def note_of(notes: Notes) -> UniqueNote:
    note: UniqueNote = notes.features[FEATURE]
    return note


def duration_of(note: UniqueNote) -> float | None:
    """Return the seconds for which the key is taken, or None if the job's start or end frees it."""
    until = note.get("until")
    return None if isinstance(until, str) else until


def records_start(note: UniqueNote) -> bool:
    """Whether the job's start must be stored, because it frees the key or ends the chance to replace the job."""
    return "since" in note or note.get("until") == "started"


def take_key(note: UniqueNote, id: str, expect: int) -> Put:
    """Make this job the owner, in its note and by the returned write. `expect` is the stamp of the key's record."""
    note["holds"] = True
    duration = duration_of(note)
    return Put(KEY_RECORD + note["key"], id.encode(), expect, NEVER if duration is None else after(duration))


def wake_keeper(key: str, due: When = 0) -> Post:
    """Return the message that makes the key's keeper resolve its line."""
    return Post(KIND, LINE + key, b"", due)
