"""What a job's notes say about groups, and how that passes to a merge target."""

from collections import Counter
from typing import Final

from duly.model.notes import Notes

MEMBER: Final = "group"
"""In a call's options and in a member's notes: the id of its group."""
MERGED: Final = "groups of merged jobs"
"""In a merge target's notes: for each group, how many of its members wait for this job's outcome."""
CALLBACK: Final = "group callback"
"""In the notes of a `then` or `on_dead` job: the `GroupInfo` from when it was enqueued."""
RETRIED: Final = "group retried"
"""In a member's notes: someone has retried it after it finished, so it starts even if its group is cancelled."""
FENCED: Final = "group fenced"
"""In the notes of a member or a merge target: how many of its runs have been cut short."""
STOPPED: Final = "group stopped"
"""In a claimed member's notes: the worker has found that its group is cancelled."""


def pass_to_target(notes: Notes, target_notes: Notes) -> None:
    """Make the members that a job stands for wait for its merge target: itself, and those merged into it."""
    if MEMBER in notes.features or MERGED in notes.features:
        waiting = Counter[str](target_notes.features.get(MERGED))
        waiting.update(notes.features.get(MERGED))
        if MEMBER in notes.features:
            waiting[notes.features[MEMBER]] += 1
        target_notes.features[MERGED] = dict(waiting)


def group_in(notes: Notes) -> str | None:
    """Return the id of the group that a job is a member or a callback of, or whose members' work it has taken over."""
    features = notes.features
    if CALLBACK in features:
        return str(features[CALLBACK]["id"])
    groups = [features[MEMBER]] if MEMBER in features else list(features.get(MERGED, ()))
    return groups[0] if len(groups) == 1 else None
