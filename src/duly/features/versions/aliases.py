"""A task's former names."""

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
    """The option is taken out of the jobs' own, which would put them on the slower path for features."""
    extra = dict(definition.options.extra)
    if OPTION in extra:
        definition.aliases = extra.pop(OPTION)
        definition.options = definition.options.changed(extra=extra)


def add_batch_keepers(core: Core) -> None:
    """Members wait for a keeper that is named after the task as it was called then."""
    keepers = core.hooks.keepers
    for name, definition in core.tasks.items():
        if keeper := keepers.get(kind_of(definition.name)):
            keepers.setdefault(kind_of(name), keeper)
