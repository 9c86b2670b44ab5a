"""The core holds what every part of an app shares, and plans every change of a job's state."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from duly.client.extend.events import Events
from duly.client.extend.hooks import Hooks
from duly.client.extend.plan import Cause, MovePlan
from duly.client.extend.ports import Ports
from duly.client.jobs import dead_groups
from duly.client.store_client import StoreClient
from duly.client.tasks.definition import Definition, retention
from duly.model.clock import NEVER, NOW, When, resolve
from duly.model.errors import InvalidOption
from duly.model.notes import Notes, encode_notes, own_rank, set_rank
from duly.model.rows import FINISHED, Row, State, rank_of, split_rank
from duly.model.writes import Change, Move

_ALWAYS_PLANNED: Final = frozenset({"start", "remove", "dead", "revive"})
_TO_THE_BACK: Final = frozenset({"retry", "snooze", "revive"})


class Core:
    """An app's settings, tasks, hooks, ports and events, and its client for the store.

    Workers and features are given the core, and never the `App`, which is in a higher layer.
    """

    def __init__(self, client: StoreClient, lease: float | None, keep: float | None, max_size: int) -> None:
        self.client = client
        self.lease = lease
        self.keep = keep
        self.max_size = max_size
        self.tasks: dict[str, Definition] = {}
        """Each task by its name, and by each of its aliases."""
        self.hooks = Hooks()
        self.ports = Ports()
        self.events = Events(lambda: self.client.clock())
        self.hooks.on_worker.append(self.check_tasks)

    def declare(self, function: Callable[..., Any], options: Mapping[str, Any]) -> Definition:
        """Add a task to the app, after the features have seen it."""
        definition = Definition(function, options, self.hooks.task_options, self.keep)
        if definition.name in self.tasks:
            raise InvalidOption(f"this app already has a task named {definition.name!r}. Give one of them a name=.")
        for hook in self.hooks.on_declare:
            hook(definition)
        for alias in self.tasks.keys() & definition.aliases:
            raise InvalidOption(f"{definition.name} cannot have the alias {alias!r}: this app has a task of that name.")
        self.tasks |= dict.fromkeys((definition.name, *definition.aliases), definition)
        return definition

    def check_tasks(self) -> None:
        """Raise now for a mistake in a task that would otherwise fail one job after another."""
        for definition in self.tasks.values():
            _ = definition.signature
            for check in self.hooks.task_checks:
                check(definition)

    def retention_of(self, task: str) -> When:
        """Return when a job of this task is to be pruned, once it is done or cancelled."""
        return definition.retention if (definition := self.tasks.get(task)) else retention(self.keep)

    def move(
        self,
        job: Row,
        notes: Notes,
        cause: Cause,
        state: State,
        due: When = NOW,
        place: str = "",
        is_unstarted: bool = False,
    ) -> Change:
        """Return the change that takes a job to `state`, with whatever the hooks add. They may edit `notes`.

        A finished job's `due` becomes its time to be pruned. A job that is retried, snoozed or revived goes behind the
        jobs that are due before it.
        """
        rank = job.rank
        if state in FINISHED:
            place, due = job.queue, NEVER if state == "dead" else self.retention_of(job.task)
            if not notes.finished:
                notes.finished = self.client.clock()
        elif state == "ready":
            place = job.queue
        if cause in _TO_THE_BACK:
            priority, _, lifo = split_rank(own_rank(job, notes))
            rank = set_rank(job, notes, rank_of(priority, resolve(due, self.client.ids.next()[1]), lifo))
        move = Move(job, state, place, rank, due, b"")
        hooks = self.hooks
        # Most moves meet no hook and touch no dead group, and are spared a plan.
        if notes.features or hooks.plans_every_move or job.queue in hooks.by_queue or cause in _ALWAYS_PLANNED:
            plan = MovePlan(cause, move, notes, self.tasks.get(job.task), is_unstarted)
            hooks.run_move_hooks(plan)
            if notes.dead_group and (move.state != "dead" or cause == "remove"):
                plan.writes += dead_groups.remove_job(job.id, notes)
            elif move.state == "dead" and job.state != "dead" and cause != "remove":
                plan.writes += dead_groups.add_job(job.id, job.task, notes)
            if move.state == "dead":
                move.due = dead_groups.due_of(notes)
            return plan.change()
        move.notes = encode_notes(notes)
        return move


class HasCore:
    """The base class of `App`, by which lower layers recognise one. Plugins reach hooks and events through `core`."""

    core: Core
