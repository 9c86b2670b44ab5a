"""Finds a task under another name: a former one, from the `aliases` option, or one that its script's file can have."""

from collections.abc import Iterable

from duly.client import checks
from duly.client.core import Core
from duly.client.tasks.definition import Definition
from duly.client.tasks.naming import script_names
from duly.features.fusion.members import kind_of
from duly.features.workflow import names as workflow_names
from duly.model.errors import InvalidOption

OPTION = "aliases"


def check_aliases(option: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InvalidOption(f'{option} must be a list of names, as in {option}=["mail.send_old"].')
    return tuple(checks.name("an alias", alias) for alias in value)


def on_declare(definition: Definition) -> None:
    """Move the option to the definition. Among a job's options, it would make each enqueue go through the hooks."""
    extra = dict(definition.options.extra)
    if OPTION in extra:
        definition.aliases = extra.pop(OPTION)
        definition.options = definition.options.changed(extra=extra)


def add_batch_keepers(core: Core) -> None:
    """Serve a batch task's keepers under its aliases too, since old members wait for a keeper with the old name."""
    keepers = core.hooks.keepers
    for name, definition in core.tasks.items():
        if keeper := keepers.get(kind_of(definition.name)):
            keepers.setdefault(kind_of(name), keeper)


class ScriptNames:
    """The other names that tasks in scripts can have.

    shop/jobs.py is `jobs` when it is run, and `shop.jobs` when it is imported, so its jobs come under both. Such a name
    becomes an alias when a job turns up under it, unless it would fit two tasks.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._candidates: dict[str, list[Definition]] = {}

    def on_declare(self, definition: Definition) -> None:
        names = script_names(definition.function)
        if definition.name in names:  # it has no name= of its own
            for name in names:
                self._candidates.setdefault(name, []).append(definition)
            self._core.ports.find_task = self._core.ports.find_task or self._find

    def _find(self, name: str) -> Definition | None:
        """Return the task that has this other name, if exactly one does.

        The script's other tasks get their aliases too, since a workflow's history names the tasks of its steps.
        """
        if len(self._candidates.get(name, ())) != 1:
            return None
        module = name.rpartition(".")[0]
        for alias, (definition, *rivals) in list(self._candidates.items()):
            if alias.rpartition(".")[0] == module and not rivals and alias not in self._core.tasks:
                self._add_alias(definition, alias)
        return self._core.tasks[name]

    def _add_alias(self, definition: Definition, alias: str) -> None:
        """Register a task under another name, with its keepers if it is a batch task or a workflow."""
        keepers = self._core.hooks.keepers
        kinds = {kind_of(alias): kind_of(definition.name)}
        for version in range(1, definition.version + 1):
            kinds[workflow_names.keeper_kind(alias, version)] = workflow_names.keeper_kind(definition.name, version)
        keepers.update({new: keepers[old] for new, old in kinds.items() if old in keepers})
        definition.aliases += (alias,)
        self._core.tasks[alias] = definition
