"""The `aliases` option: former names of a task, under which its old jobs still run."""

from collections.abc import Iterable

from duly.client import checks
from duly.client.core import Core
from duly.client.tasks.definition import Definition
from duly.features.fusion.members import kind_of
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
