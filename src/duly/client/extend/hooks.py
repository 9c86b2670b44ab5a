"""Where features and plugins join in. A job pays only for the hooks that apply to it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.keepers import Keeper
from duly.client.extend.lifespan import Lifespan
from duly.client.extend.middleware import Middleware
from duly.client.extend.plan import EnqueuePlan, MovePlan
from duly.client.extend.ports import Sent
from duly.client.options import Check, Options
from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.model.notes import Notes
from duly.model.rows import AddressedMessage
from duly.model.writes import Change, Insert
from duly.runtime.procedures import Procedure

EnqueueHook: TypeAlias = Callable[[EnqueuePlan], None]
Shortcut: TypeAlias = Callable[[Call[Any], Insert], Change | None]
MoveHook: TypeAlias = Callable[[MovePlan], None]
StartTest: TypeAlias = Callable[[Definition, Notes], bool]
MaintenanceStep: TypeAlias = Callable[[], Procedure[None]]


class Hooks:
    """Hooks run in the order in which they were added."""

    def __init__(self) -> None:
        # Declaring
        self.task_options: dict[str, Check] = {}
        """Options that features add to `@app.task`, each with its check."""
        self.job_options: dict[str, Check] = {}
        """The same for `.using`."""
        self.on_declare: list[Callable[[Definition], None]] = []
        """Called as each task is declared; may raise."""
        self.task_checks: list[Callable[[Definition], None]] = []
        """For what can be judged only once every module is imported. They may raise, and must change nothing."""

        # Enqueueing, in the order in which a call meets them
        self.admit: list[Callable[[Sequence[Call[Any]], Sent], Procedure[None] | None]] = []
        """Each sees the jobs of an `enqueue`, never a keeper's, before the commit. What it gives may wait or raise."""

        # Working
        self.lifespans: list[Lifespan[Any]] = []
        """They run around each worker, in this order."""
        self.on_worker: list[Callable[[], MaintenanceStep | None]] = []
        """Called as a worker starts; may raise. What it returns runs then and at each of the worker's heartbeats."""
        self.on_wait: list[MoveHook] = []
        """Called when a running job with features' notes first gives up its slot, to wait for another job's result."""
        self.middleware: list[Middleware] = []
        """Around every handler. The first is the outermost."""
        self.keepers: dict[str, Keeper] = {}
        """By the kind of message that each takes."""
        self.unrepeatable: list[Callable[[AddressedMessage], bool]] = []
        """Each picks out messages that must not come twice. After a clock is set back, any other message may."""

        # Planning
        self.by_queue: dict[str, MoveHook] = {}
        """What `on_move_in` has added."""
        self.plans_every_enqueue = False
        """This and the next three tell the hot paths when a plain job cannot skip planning."""
        self.plans_tenants = False
        self.plans_every_start = False
        self.plans_every_move = False
        self._enqueue: list[tuple[Collection[str], EnqueueHook]] = []
        self._enqueue_by_options: dict[tuple[str, ...], list[EnqueueHook]] = {}
        self._shortcuts: list[tuple[frozenset[str], Shortcut]] = []
        self._shortcut_by_options: dict[tuple[str, ...], Shortcut | None] = {}
        self._start: list[tuple[StartTest | None, MoveHook]] = []
        self._move: list[tuple[str | None, MoveHook]] = []
        self._move_by_features: dict[tuple[str, ...], list[MoveHook]] = {}

    def on_enqueue(self, hook: EnqueueHook, options: Collection[str] = ()) -> None:
        """For jobs that have one of these options, or for all. What the hook raises reaches the caller."""
        self._enqueue.append((options, hook))
        self._enqueue_by_options, self._shortcut_by_options = {}, {}
        self.plans_every_enqueue |= not options
        self.plans_tenants |= "tenant" in options

    def add_shortcut(self, shortcut: Shortcut, options: Collection[str]) -> None:
        """For jobs that have no options but these, and meet only the one hook that owns them.

        It gives the very change that their plan would, or None to have it planned. The plan is made only if the
        change is refused, for its fallbacks.
        """
        self._shortcuts.append((frozenset(options), shortcut))
        self._shortcut_by_options = {}

    def on_start(self, hook: MoveHook, when: StartTest | None = None) -> None:
        """For jobs that satisfy `when`, or for all. The change commits before the handler runs.

        `when` is asked only if the job has features' notes or its task has features' options. If the hook moves the
        job to another state, the handler does not run.
        """
        self._start.append((when, hook))
        self.plans_every_start |= when is None

    def on_move(self, hook: MoveHook, feature: str | None = None) -> None:
        """For jobs with notes of this feature's, or for all: each `Cause` but "start", in whichever process."""
        self._move.append((feature, hook))
        self._move_by_features = {}
        self.plans_every_move |= feature is None

    def on_move_in(self, queues: Collection[str], hook: MoveHook) -> None:
        """Like `on_move`, for every job of these queues. A queue has one such hook, which runs last."""
        self.by_queue |= dict.fromkeys(queues, hook)

    def for_enqueue(self, options: Options) -> list[EnqueueHook]:
        given = (*options.extra, "tenant") if options.tenant else tuple(options.extra)
        if (hooks := self._enqueue_by_options.get(given)) is None:
            hooks = [hook for names, hook in self._enqueue if not names or not set(given).isdisjoint(names)]
            self._enqueue_by_options[given] = hooks
        return hooks

    def may_plan(self, options: Options) -> bool:
        """False if a new job with these options surely meets no hook."""
        return self.plans_every_enqueue or bool(options.extra or (options.tenant and self.plans_tenants))

    def shortcut_for(self, options: Options) -> Shortcut | None:
        if self.plans_every_enqueue or (options.tenant and self.plans_tenants):
            return None
        if (given := tuple(options.extra)) not in self._shortcut_by_options:
            fitting = (shortcut for names, shortcut in self._shortcuts if names.issuperset(given))
            self._shortcut_by_options[given] = next(fitting, None) if len(self.for_enqueue(options)) == 1 else None
        return self._shortcut_by_options[given]

    def for_start(self, definition: Definition, notes: Notes) -> list[MoveHook]:
        featured = notes.features or definition.options.extra
        return [hook for when, hook in self._start if when is None or (featured and when(definition, notes))]

    def run_move_hooks(self, plan: MovePlan) -> None:
        """A hook's error is logged and passed over: a job that could not move would be lost."""
        notes = plan.notes
        if plan.cause == "start" and plan.definition:
            hooks = self.for_start(plan.definition, notes)
        else:
            features = tuple(notes.features)
            if features not in self._move_by_features:
                self._move_by_features[features] = [hook for name, hook in self._move if name in (None, *features)]
            hooks = self._move_by_features[features]
            if self.by_queue and (last := self.by_queue.get(plan.job.queue)):
                hooks = [*hooks, last]
        for hook in hooks:
            try:
                hook(plan)
            except Exception as error:
                log.error("a hook for job %s (%s) raised %s", plan.job.id, plan.cause, locate(error), exc_info=error)
