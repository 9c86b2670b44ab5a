"""The hooks that post an event with each change. They name jobs, and never copy anything that a job carries."""

from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, Final

from duly.client.core import Core
from duly.client.extend.plan import Cause, EnqueuePlan, MovePlan
from duly.client.extend.stages import Stage
from duly.client.jobs.audit import named_actor, process_actor
from duly.features.audit.blocks import HEAD, KIND, encode, read_head, waiting_messages
from duly.model.clock import after
from duly.model.errors import StoreError
from duly.model.rows import Row
from duly.model.writes import Insert, Post
from duly.runtime.procedures import Procedure, together
from duly.runtime.threads import ForkAware

log_is_checked: Final[ContextVar[bool]] = ContextVar("duly.log_is_checked", default=False)
"""Set on an event loop, where a hook must not wait for the store."""

_BATCHING_DELAY: Final = after(0.25)
_ASK_AGAIN: Final = 1.0
_ACTIONS: Final[dict[Cause, str]] = {
    "done": "job.done",
    "retry": "job.retrying",
    "snooze": "job.snoozed",
    "dead": "job.dead",
    "cancel": "job.cancelled",
    "remove": "job.removed",
    "interrupt": "job.interrupted",
    "revive": "job.revived",
}


class Recorder(ForkAware):
    """Adds an event to each change that an app makes.

    Unless `always`, it records only what a named actor does, and only if the store already has a log.
    """

    def __init__(self, core: Core, always: bool) -> None:
        self._core = core
        self._always = always
        self._has_log: bool | None = None
        self._ask_at = 0.0
        core.hooks.on_enqueue(self._on_enqueue, stage=Stage.AUDIT)
        core.hooks.on_move(self._on_move, stage=Stage.AUDIT)
        core.ports.audit = self._record_action
        self.watch_forks()

    def _reset(self) -> None:
        self._process = process_actor()

    def _record_action(self, action: str, job: Insert | Row | None, details: Mapping[str, Any]) -> tuple[Post, ...]:
        return (self._event(action, job, details or None),) if self._always or self._is_audited_actor() else ()

    def _on_enqueue(self, plan: EnqueuePlan) -> None:
        if self._always or self._is_audited_actor():
            plan.writes.append(self._event("job.enqueued", plan.job, None))

    def _on_move(self, plan: MovePlan) -> None:
        cause, notes = plan.cause, plan.notes
        details: dict[str, Any] | None = None
        if (action := _ACTIONS.get(cause)) is None or not (self._always or self._is_audited_actor()):
            return
        if cause == "done":
            if notes.merged_into:
                action, details = "job.merged", {"into": notes.merged_into}
        elif cause in ("retry", "dead") and notes.failures:
            failure = notes.failures[-1]
            reason = notes.reason or failure.reason
            details = {"attempt": failure.attempt, "reason": reason, "error": failure.error.type}
        elif cause == "interrupt" and not (notes.started or notes.crashes):
            return  # it was only claimed ahead, and handed back
        plan.writes.append(self._event(action, plan.move.job, details))

    def _event(self, action: str, job: Insert | Row | None, details: Mapping[str, Any] | None) -> Post:
        at, who = self._core.client.clock(), named_actor.get() or self._process
        id, task, queue = (job.id, job.task, job.queue) if job else ("", "", "")
        event = id, at, action, who, task, queue, details  # the fields of an `Event`
        return Post(KIND, HEAD, encode(event), _BATCHING_DELAY, True, False)

    def _is_audited_actor(self) -> bool:
        """Whether an actor is named, and the store has a log."""
        if not named_actor.get():
            return False
        if not log_is_checked.get():
            self._core.client.run(self.check_for_log())
        return self._has_log is not False  # with no answer yet, a change that gets through must not go unrecorded

    def check_for_log(self) -> Procedure[None]:
        """Ask the store whether it has a log. If it cannot be reached, its last answer stands."""
        if not self._has_log and monotonic() >= self._ask_at:
            reads: list[Procedure[Any]] = [read_head(), waiting_messages(1)]
            with suppress(StoreError):
                self._has_log = any((yield from together(reads)))
            self._ask_at = monotonic() + _ASK_AGAIN
