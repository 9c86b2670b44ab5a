"""Hooks are how features and plugins take part in a job's life. A job pays only for the hooks that apply to it."""

from bisect import insort
from collections.abc import Callable, Collection
from operator import itemgetter
from typing import Any, Final, TypeAlias

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.extend.keepers import Keeper
from duly.client.extend.lifespan import Lifespan
from duly.client.extend.middleware import Middleware
from duly.client.extend.plan import EnqueuePlan, MovePlan, PendingJob
from duly.client.extend.stages import AdmitStage, Stage
from duly.client.options import OptionCheck, Options
from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.model.notes import Notes
from duly.model.rows import AddressedMessage
from duly.model.writes import Change, Insert
from duly.runtime.procedures import Procedure

EnqueueHook: TypeAlias = Callable[[EnqueuePlan], None]
Shortcut: TypeAlias = Callable[[Call[Any], Insert], Change | None]
AdmitHook: TypeAlias = Callable[[list[PendingJob]], Procedure[None] | None]
MoveHook: TypeAlias = Callable[[MovePlan], None]
ClaimHook: TypeAlias = Callable[[list[Notes]], Procedure[None] | None]
StartTest: TypeAlias = Callable[[Definition, Notes], bool]
MaintenanceStep: TypeAlias = Callable[[], Procedure[None]]

_BY_STAGE: Final = itemgetter(0)


class Hooks:
    """An app's hooks, as `core.hooks`.

    Hooks that edit a job's plan are added by the `on_` methods, and run in the order of their stages (`stages.py`).
    The others are appended to the lists below, and run in that order. For single providers, see `ports.py`.
    """

    def __init__(self) -> None:
        # Declaring
        self.task_options: dict[str, OptionCheck] = {}
        """The options that features add to `@app.task`, each with its check."""
        self.job_options: dict[str, OptionCheck] = {}
        """The options that features add to `.using`, each with its check."""
        self.on_declare: list[Callable[[Definition], None]] = []
        """Called as each task is declared. They may raise."""
        self.task_checks: list[Callable[[Definition], None]] = []
        """Checks that must wait until every module is imported. They may raise, and must change nothing."""

        # Working
        self.lifespans: list[Lifespan[Any]] = []
        """Run around each worker. The first is the outermost."""
        self.on_worker: list[Callable[[], MaintenanceStep | None]] = []
        """Called as a worker starts, and may raise. A step that one returns runs then, and at each heartbeat."""
        self.on_broadcast: dict[str, Callable[[str], Procedure[None]]] = {}
        """By the first word of a notification, a step that each worker runs with the rest of it.

        The word starts with `BROADCAST`. A worker that may have missed notifications runs every step, with "".
        """
        self.on_claim: list[ClaimHook] = []
        """Called with the notes of newly claimed jobs, to edit. They start once any procedure it returns has ended."""
        self.on_wait: list[MoveHook] = []
        """Called when a running job with features' notes first gives up its slot, to wait for another job's result."""
        self.middleware: list[Middleware] = []
        """Run around every handler. The first is the outermost."""
        self.keepers: dict[str, Keeper] = {}
        """Each keeper's function, by the kind of message that it takes."""
        self.unrepeatable: list[Callable[[AddressedMessage], bool]] = []
        """Tests for messages that must not come twice. After the store's clock is set back, any other message may."""
        self.holding_nothing: set[str] = set()
        """Features' notes that make no other job wait. A job with only these can end while its handler is stuck."""

        # These tell the hot paths when a job with no features' options or notes must be planned all the same.
        self.plans_every_enqueue = False
        self.plans_tenants = False
        self.plans_every_start = False
        self.plans_every_move = False

        # What the methods below have added
        self.admit: list[tuple[AdmitStage, AdmitHook]] = []
        self.by_queue: dict[str, MoveHook] = {}
        self._enqueue: list[tuple[Stage, Collection[str], EnqueueHook]] = []
        self._shortcuts: list[tuple[frozenset[str], Shortcut]] = []
        self._start: list[tuple[Stage, StartTest | None, MoveHook]] = []
        self._move: list[tuple[Stage, str | None, MoveHook]] = []

        # Caches of which hooks apply, by the names of a job's options or features
        self._enqueue_by_options: dict[tuple[str, ...], list[EnqueueHook]] = {}
        self._shortcut_by_options: dict[tuple[str, ...], Shortcut | None] = {}
        self._move_by_features: dict[tuple[str, ...], list[MoveHook]] = {}

    def on_enqueue(self, hook: EnqueueHook, options: Collection[str] = (), *, stage: Stage = Stage.DEFAULT) -> None:
        """Add a hook for new jobs that have one of these options, or for all. What it raises reaches the caller."""
        insort(self._enqueue, (stage, options, hook), key=_BY_STAGE)
        self._enqueue_by_options, self._shortcut_by_options = {}, {}
        self.plans_every_enqueue |= not options
        self.plans_tenants |= "tenant" in options

    def add_shortcut(self, shortcut: Shortcut, options: Collection[str]) -> None:
        """Add a quicker way to plan a job that has no options but these, and meets only the hook that owns them.

        The shortcut returns the very change that the job's plan would, or None to have the job planned. If the change
        is refused, the plan is made after all, for its fallbacks.
        """
        self._shortcuts.append((frozenset(options), shortcut))
        self._shortcut_by_options = {}

    def on_admit(self, hook: AdmitHook, *, stage: AdmitStage) -> None:
        """Add a check of each enqueue's planned jobs, before their commit. A keeper's jobs skip it.

        The hook may return a procedure, which may wait, or raise to reject all the jobs.
        """
        insort(self.admit, (stage, hook), key=_BY_STAGE)

    def on_start(self, hook: MoveHook, when: StartTest | None = None, *, stage: Stage = Stage.DEFAULT) -> None:
        """Add a hook for starting jobs that satisfy `when`, or for all. The change commits before the handler runs.

        `when` is asked only if the job has features' notes or its task has features' options. If the hook moves the
        job to another state, the handler does not run.
        """
        insort(self._start, (stage, when, hook), key=_BY_STAGE)
        self.plans_every_start |= when is None

    def on_move(self, hook: MoveHook, feature: str | None = None, *, stage: Stage = Stage.DEFAULT) -> None:
        """Add a hook for jobs that have this feature's notes, or for all.

        It runs for each `Cause` but "start", in whichever process moves the job.
        """
        insort(self._move, (stage, feature, hook), key=_BY_STAGE)
        self._move_by_features = {}
        self.plans_every_move |= feature is None

    def on_move_in(self, queues: Collection[str], hook: MoveHook) -> None:
        """Add a move hook for every job of these queues. A queue has one such hook, which runs after every stage."""
        self.by_queue |= dict.fromkeys(queues, hook)

    def jobs_to_plan(self, jobs: list[PendingJob]) -> list[PendingJob]:
        """Leave out the new jobs that surely meet no hook."""
        if self.plans_every_enqueue:
            return jobs
        return [each for each in jobs if each.call.options.extra or (self.plans_tenants and each.job.tenant)]

    def for_enqueue(self, options: Options) -> list[EnqueueHook]:
        given = (*options.extra, "tenant") if options.tenant else tuple(options.extra)
        if (hooks := self._enqueue_by_options.get(given)) is None:
            hooks = [hook for _, names, hook in self._enqueue if not names or not set(given).isdisjoint(names)]
            self._enqueue_by_options[given] = hooks
        return hooks

    def shortcut_for(self, options: Options) -> Shortcut | None:
        if self.plans_every_enqueue or (options.tenant and self.plans_tenants):
            return None
        if (given := tuple(options.extra)) not in self._shortcut_by_options:
            fitting = (shortcut for names, shortcut in self._shortcuts if names.issuperset(given))
            self._shortcut_by_options[given] = next(fitting, None) if len(self.for_enqueue(options)) == 1 else None
        return self._shortcut_by_options[given]

    def for_start(self, definition: Definition, notes: Notes) -> list[MoveHook]:
        has_features = notes.features or definition.options.extra
        return [hook for _, when, hook in self._start if when is None or (has_features and when(definition, notes))]

    def run_move_hooks(self, plan: MovePlan) -> None:
        """Run the start or move hooks for a plan. An error is only logged: a job that could not move would be lost."""
        notes = plan.notes
        if plan.cause == "start" and plan.definition:
            hooks = self.for_start(plan.definition, notes)
        else:
            features = tuple(notes.features)
            if features not in self._move_by_features:
                self._move_by_features[features] = [hook for _, name, hook in self._move if name in (None, *features)]
            hooks = self._move_by_features[features]
            if self.by_queue and (last := self.by_queue.get(plan.job.queue)):
                hooks = [*hooks, last]
        for hook in hooks:
            try:
                hook(plan)
            except Exception as error:
                log.error("a hook for job %s (%s) raised %s", plan.job.id, plan.cause, locate(error), exc_info=error)
