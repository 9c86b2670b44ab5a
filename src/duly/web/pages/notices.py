"""This module has the notices that a page shows after an action.

The URL only selects one of these sentences, so a crafted link cannot put its own text on the page.
"""

from typing import Final

from duly.model.wording import counted

_NOTICES: Final = {
    "retry": "Sent {jobs} to run.",
    "cancel": "Cancelled {jobs}. A running job ends once its handler stops.",
    "remove": "Removed {jobs}.",
    "pause": "Paused the queue. Jobs that are running will finish.",
    "resume": "Resumed the queue.",
    "run-schedule": "Enqueued this job for the schedule.",
    "pause-schedule": "Paused the schedule.",
    "resume-schedule": "Resumed the schedule.",
    "reset-breaker": "Closed the breaker.",
    "dismiss": "Took back the worker's jobs.",
    "unchosen": "Nothing was changed: tick some jobs first.",
}


def notice_of(action: str, changed: int) -> str | None:
    if action not in _NOTICES:
        return None
    if not changed and action != "unchosen":
        return "Nothing was changed: it had already moved on, or is gone."
    return _NOTICES[action].format(jobs=counted(changed, "job"))
