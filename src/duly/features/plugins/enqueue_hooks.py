"""Runs plugins' `before_enqueue` and `after_enqueue`.

A keeper stores its jobs from the thread that sends a worker's heartbeats, which cannot wait for a user's code. So such
a job is only marked, and these hooks run late: in its slot, before its first attempt.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final, cast

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.enqueue.pipeline import build_job, plan_job
from duly.client.extend.middleware import Middleware, Steps
from duly.client.extend.plan import EnqueuePlan
from duly.client.options import Options
from duly.client.tasks.call import Call, with_option
from duly.client.tasks.current import CurrentJob
from duly.features.plugins import performing
from duly.features.plugins.lifecycle import Lifecycle
from duly.features.plugins.new_job import NewJob, StoredJob
from duly.features.plugins.plugin import PluginHooks
from duly.model.notes import Notes, own_rank
from duly.model.rows import split_rank
from duly.model.writes import Insert
from duly.runtime.procedures import Procedure, off_loop

OPTION: Final = "plugins"
_HOOKS_RAN: Final = "screened"  # an option of a call, so that it lasts when the call is planned again
_HOOKS_PENDING: Final = "unscreened"  # in a job's notes


class EnqueueHookRunner:
    """Runs the enqueue hooks of an app's plugins: first the app's own, then the task's."""

    def __init__(self, core: Core, lifecycle: Lifecycle) -> None:
        self._core = core
        self._lifecycle = lifecycle
        self._of_app: list[PluginHooks] = []
        self._of_task: dict[str, list[PluginHooks]] = {}

    def add(self, plugin: PluginHooks, task: str | None, chain: list[Middleware]) -> None:
        """Add a plugin to one task, or with None to all. `chain` is the middleware of that task, or of the app."""
        hooks = self._core.hooks
        if plugin.start or plugin.stop or plugin.before_enqueue or plugin.after_enqueue:
            self._core.ports.around_plan = self._plan
            hooks.plans_every_enqueue |= task is None
        if plugin.before_enqueue or plugin.after_enqueue:
            plugins = self._of_task.setdefault(task, []) if task else self._of_app
            if not plugins:
                chain.insert(0, self._run_pending_hooks)
                if task is None or len(self._of_task) == 1:
                    hooks.on_enqueue(self._mark, [OPTION] if task else ())
            plugins.append(plugin)

    def _plugins_of(self, task: str) -> list[PluginHooks]:
        return self._of_app + self._of_task[task] if task in self._of_task else self._of_app

    def _plan(self, call: Call[Any], job: Insert) -> Procedure[EnqueuePlan]:
        """Plan a job as its `before_enqueue` hooks leave it, and arrange for its `after_enqueue` hooks to run."""
        core = self._core
        if self._lifecycle.needs_start:
            yield from off_loop(self._lifecycle.start)
        if not (plugins := self._plugins_of(call.task)):
            return plan_job(core, call, job)
        view = NewJob(core, job.id, call)
        for plugin in plugins:
            answer = plugin.before_enqueue and plugin.before_enqueue(view)
            if answer is not None and isinstance(answer, Awaitable):
                answer = yield from core.events.background_loop.wait_for(answer)
            if answer is False:
                planned = EnqueuePlan(call, job, call.options.first_notes())
                planned.vetoed = True
                if core.events.observed:
                    yield from core.events.announce(
                        "job.vetoed", id=job.id, task=job.task, queue=job.queue, hook=plugin.title("before_enqueue")
                    )
                return planned
        if (edited := view.edited()) is not call:
            job = replace(build_job(core, edited), id=job.id)
        planned = plan_job(core, with_option(edited, _HOOKS_RAN, True), job)
        planned.afterwards += [
            partial(_after_enqueue, plugin, view) for plugin in reversed(plugins) if plugin.after_enqueue
        ]
        return planned

    def _mark(self, plan: EnqueuePlan) -> None:
        """Mark a job that has not been through its hooks, because a keeper is making it."""
        call = plan.call
        if _HOOKS_RAN not in call.options.extra and self._plugins_of(call.task):
            plan.notes.features[_HOOKS_PENDING] = True

    def _run_pending_hooks(self, job: CurrentJob) -> Steps:
        """Middleware that runs the enqueue hooks of a marked job."""
        if _HOOKS_PENDING in job.features:
            yield from self._run_hooks_late(job)
        yield

    def _run_hooks_late(self, job: CurrentJob) -> Steps:
        """Run the hooks on a running job, and store their edits of its arguments and `meta`."""
        run, plugins = performing.run_of(job), self._plugins_of(job.task)
        row, notes = run.row, run.notes
        priority = split_rank(own_rank(row, notes))[0]
        options = Options(
            row.queue, priority, version=notes.version, label=row.label, tenant=row.tenant, meta=notes.meta
        )
        view = StoredJob(self._core, row.id, Call(row.task, options, row.body or b"", run.definition, self._core))
        for plugin in plugins:
            if plugin.before_enqueue and (yield from performing.result_of(job, plugin.before_enqueue(view))) is False:
                yield from performing.veto(job, plugin.title("before_enqueue"))
        edited, definition = view.edited(), run.definition
        meta, body = edited.options.meta, None if edited.body == row.body else edited.body
        if body is not None:
            run.arguments = definition.signature.load(definition.current_body(body, notes.version))

        def without_mark(notes: Notes) -> Notes:
            features = {name: data for name, data in notes.features.items() if name != _HOOKS_PENDING}
            return replace(notes, meta=meta, features=features)

        yield from performing.amend(job, without_mark, body)
        for plugin in reversed(plugins):
            if plugin.after_enqueue:
                yield from performing.result_of(job, _after_enqueue(plugin, view))


def _after_enqueue(plugin: PluginHooks, job: NewJob) -> Awaitable[None] | None:
    """Call `after_enqueue`, and only log its error: a caller who saw one might enqueue the stored job again."""

    async def finish(rest: Awaitable[object]) -> None:
        try:
            await rest
        except Exception as error:
            performing.log_failure(plugin.title("after_enqueue"), job.id, error)

    try:
        result = cast(Callable[[NewJob], object], plugin.after_enqueue)(job)
    except Exception as error:
        performing.log_failure(plugin.title("after_enqueue"), job.id, error)
        return None
    return finish(result) if isinstance(result, Awaitable) else None
