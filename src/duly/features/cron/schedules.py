"""The public API of schedules."""

import builtins
from typing import Any, TypeAlias, Unpack

from duly.client import checks
from duly.client.core import Core
from duly.client.enqueue.pipeline import enqueue
from duly.client.enqueue.tenant_inheritance import current_tenant, with_tenant
from duly.client.extend.hooks import MaintenanceStep
from duly.client.extend.stages import Stage
from duly.client.jobs.audit import audited
from duly.client.jobs.handle import Handle
from duly.client.tasks.call import Call
from duly.features.cron.declarations import Declarations
from duly.features.cron.expression import Cron, InvalidSchedule
from duly.features.cron.firing import wake_on_end
from duly.features.cron.keeper import ScheduleKeeper
from duly.features.cron.listing import Schedule, find_schedule, list_schedules
from duly.features.cron.rule import Rule, ScheduleOptions, checked_rule
from duly.features.cron.stored import KIND, StoredSchedule, decode_schedule, edit, load, with_rule
from duly.runtime.procedures import Procedure

CronOrCall: TypeAlias = str | Cron | Call[Any] | None
"""A cron expression, which the call follows. With `every=`, the call itself."""


class Schedules:
    """`app.schedules`, which manages recurring jobs. Each firing makes one job, however many workers run.

    `missed` says which firings run after downtime: the "latest", "all" or none ("skip"). Unless `overlap`, a firing is
    skipped while the last one's job is unfinished.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.default_tz = "UTC"
        """The time zone of an expression that is given no `tz`. In a Django project it is `TIME_ZONE`."""
        self._declared = Declarations(core.tasks)
        self._keeper = core.hooks.keepers[KIND] = ScheduleKeeper(core, self._declared)
        core.hooks.on_worker.append(self._on_worker)
        core.hooks.on_move(wake_on_end, KIND, stage=Stage.PREPARE)

    def declare(
        self,
        when: CronOrCall = None,
        call: Call[Any] | None = None,
        *,
        name: str | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Declare a schedule in code: `app.cron("0 2 * * *", cleanup.bind())` or `app.cron(poll.bind(), every=30)`.

        This does no I/O. Workers store it as they start, and change or remove it when the code does. Its name is its
        task's, unless one is given.
        """
        rule = checked_rule(self._core, when, call, options, self.default_tz)
        self._declared.add(None if name is None else _checked_name(name), rule)

    def add(
        self, name: str, when: CronOrCall = None, call: Call[Any] | None = None, **options: Unpack[ScheduleOptions]
    ) -> None:
        """Store a schedule, or change the one of that name. It stays until it is removed."""
        self._core.client.run(self._add(name, self._rule(when, call, options)))

    async def aadd(
        self, name: str, when: CronOrCall = None, call: Call[Any] | None = None, **options: Unpack[ScheduleOptions]
    ) -> None:
        """`add`, for async code."""
        await self._core.client.arun(self._add(name, self._rule(when, call, options)))

    def remove(self, name: str) -> bool:
        """Remove a schedule that was added at run time. Jobs that it has made go on. False if there is none."""
        return self._core.client.run(self._remove(name))

    async def aremove(self, name: str) -> bool:
        """`remove`, for async code."""
        return await self._core.client.arun(self._remove(name))

    def pause(self, name: str) -> bool:
        """Stop a schedule until it is resumed, whatever is restarted or deployed. False if there is none."""
        return self._core.client.run(self._set_paused(name, True))

    async def apause(self, name: str) -> bool:
        """`pause`, for async code."""
        return await self._core.client.arun(self._set_paused(name, True))

    def resume(self, name: str) -> bool:
        """Let a paused schedule fire again. Firings within the pause are not made up for. False if there is none."""
        return self._core.client.run(self._set_paused(name, False))

    async def aresume(self, name: str) -> bool:
        """`resume`, for async code."""
        return await self._core.client.arun(self._set_paused(name, False))

    def run_now(self, name: str) -> Handle[Any]:
        """Enqueue a schedule's call, even if it is paused. That is not a firing, and does not change the schedule."""
        return self._core.client.run(self._run_now(name))

    async def arun_now(self, name: str) -> Handle[Any]:
        """`run_now`, for async code."""
        return await self._core.client.arun(self._run_now(name))

    def get(self, name: str) -> Schedule | None:
        """Return the schedule with this name, or None if there is none."""
        return self._core.client.run(find_schedule(self._declared, _checked_name(name)))

    async def aget(self, name: str) -> Schedule | None:
        """`get`, for async code."""
        return await self._core.client.arun(find_schedule(self._declared, _checked_name(name)))

    def list(self, *, after: str = "", limit: int | None = None) -> builtins.list[Schedule]:
        """Return the schedules, with their last and next runs, in order of name: up to `limit` past `after`."""
        return self._core.client.run(list_schedules(self._declared, self._core.client.clock(), after, limit))

    async def alist(self, *, after: str = "", limit: int | None = None) -> builtins.list[Schedule]:
        """`list`, for async code."""
        return await self._core.client.arun(list_schedules(self._declared, self._core.client.clock(), after, limit))

    def _on_worker(self) -> MaintenanceStep:
        from duly.features.cron.sync import ScheduleSync  # producers need not load it

        return ScheduleSync(self._core, self._declared, self._keeper)

    def _rule(self, when: CronOrCall, call: Call[Any] | None, options: ScheduleOptions) -> Rule:
        """Check a rule. A schedule that a job adds belongs to that job's tenant, unless its call names one."""
        tenant = current_tenant()
        first, last = (with_tenant([each], tenant)[0] if isinstance(each, Call) else each for each in (when, call))
        return checked_rule(self._core, first, last, options, self.default_tz)

    def _add(self, name: str, rule: Rule) -> Procedure[bool]:
        adding = edit(name := self._checked_undeclared(name), lambda old, now: with_rule(old, rule, now))
        return audited(self._core, adding, "schedule.added", schedule=name, task=rule.task)

    def _remove(self, name: str) -> Procedure[bool]:
        removing = edit(name := self._checked_undeclared(name), lambda old, now: None)
        return audited(self._core, removing, "schedule.removed", schedule=name)

    def _set_paused(self, name: str, paused: bool) -> Procedure[bool]:
        rule = self._declared.rules.get(name := _checked_name(name))

        def editor(schedule: StoredSchedule | None, now: int) -> StoredSchedule | None:
            if schedule is None:  # no worker has stored it yet, and the first to do so finds the pause
                return StoredSchedule(rule, now, paused=paused, dormant=True) if rule else None
            if schedule.paused and not paused:
                schedule.next = schedule.rule.timing.following(now, schedule.next)
            schedule.paused = paused
            return schedule

        action = "schedule.paused" if paused else "schedule.resumed"
        return audited(self._core, edit(name, editor), action, schedule=name)

    def _run_now(self, name: str) -> Procedure[Handle[Any]]:
        rule = self._declared.rules.get(name := _checked_name(name))
        if rule is None:
            record, _ = yield from load(name)
            if record is None or (schedule := decode_schedule(record.value)).dormant:
                raise InvalidSchedule(f"there is no schedule named {name!r}. app.schedules.list() shows them all.")
            rule = schedule.rule
        if (call := rule.call(self._core)) is None:
            raise InvalidSchedule(
                f"schedule {name!r} needs {rule.task}, version {rule.version}. Use an app that has it."
            )
        return (yield from audited(self._core, enqueue(self._core, [call]), "schedule.run_now", schedule=name))[0]

    def _checked_undeclared(self, name: str) -> str:
        if (name := _checked_name(name)) in self._declared.rules:
            raise InvalidSchedule(f"schedule {name!r} is declared in code. Change or remove it there, or pause it.")
        return name


def _checked_name(name: object) -> str:
    return checks.name("a schedule's name", name)
