"""The keeper of a schedule. Any worker may get its message, but not every worker may fire it.

A schedule that is declared in code is fired only by code that declares the same rule, so none fires once its code is
gone. One that was added at run time is fired by any worker that has its task, and so knows the task's options. Other
workers forward the message to a kind of keeper that only the right workers claim.
"""

from collections.abc import Iterable
from typing import Final

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.features.cron.declarations import Declarations
from duly.features.cron.firing import FiringTurn
from duly.features.cron.stored import KIND, StoredSchedule, decode_schedule, load, reminder, writes_to_save
from duly.model.clock import SECOND
from duly.model.rows import Record
from duly.model.writes import Put, Write
from duly.runtime.procedures import Procedure, Request
from duly.store.contract import KEEPER_NOTIFICATION

WANTED_KEY: Final = "cron:wanted:"
_ASK_AGAIN: Final = 60 * SECOND


class ScheduleKeeper:
    """The keeper function of all schedules. A message's body names its schedule."""

    def __init__(self, core: Core, declarations: Declarations) -> None:
        self._core = core
        self._declarations = declarations

    def __call__(self, turn: Turn) -> Procedure[None]:
        name = turn.messages[0].body.decode()
        record, _ = yield from load(name)
        if record is None:
            return
        schedule, wake_at, writes = decode_schedule(record.value), 0, list[Write]()
        if schedule.alarm <= turn.now:
            schedule.alarm = 0
        if schedule.passed_to == turn.kind:
            schedule.passed_to = ""
        if schedule.next <= turn.now and not schedule.paused:
            call = schedule.rule.call(self._core)
            if call and (not schedule.code_version or self._declarations.rules.get(name) == schedule.rule):
                firing = FiringTurn(self._core, turn, name, schedule, call)
                wake_at, writes, schedule.passed_to = (yield from firing.run()), firing.writes, ""
            else:
                wake_at, writes = turn.now + _ASK_AGAIN, _forward(name, schedule)
        turn.add((*writes_to_save(name, record, schedule, wake_at), *writes))

    def serve(self, code_version: str, wanted: Iterable[Record]) -> Procedure[None]:
        """From now on, claim the messages that are forwarded for this code version, and for this app's tasks."""
        kinds = [f"{KIND} {code_version}"] if code_version else []
        for record in wanted:
            version, _, task = (needs := record.key.removeprefix(WANTED_KEY)).partition(" ")
            if task in self._core.tasks and self._core.tasks[task].version >= int(version):
                kinds.append(f"{KIND} {needs}")
        if new := [kind for kind in kinds if kind not in self._core.hooks.keepers]:
            self._core.hooks.keepers.update(dict.fromkeys(new, self))
            yield Request(wake=[KEEPER_NOTIFICATION + kind for kind in new])


def _forward(name: str, schedule: StoredSchedule) -> list[Write]:
    """Return the writes that forward a firing to the workers that can make it.

    Each kind of keeper makes every claim a little slower, so workers take up a task's kind only once a record says that
    it is wanted.
    """
    needs = schedule.code_version or f"{schedule.rule.version} {schedule.rule.task}"
    writes: list[Write] = [] if schedule.code_version else [Put(WANTED_KEY + needs, b"", expires=-2 * _ASK_AGAIN)]
    if schedule.passed_to != (kind := f"{KIND} {needs}"):
        schedule.passed_to = kind
        writes.append(reminder(name, kind=kind))
    return writes
