"""Payload versions: jobs that older code stored keep running, after their task's arguments or name have changed.

Each job stores its task's version. Before an older job's arguments are decoded, the task's migration steps bring them
up to date, one version at a time. Nothing is rewritten in the store.

Read `migrations.py` first. `argument_types.py` checks a step's input, and `aliases.py` finds a task under another name.
"""

from functools import partial

from duly.client.core import Core
from duly.features.versions import aliases, migrations

__all__ = ["install"]


def install(core: Core) -> None:
    core.hooks.task_options[aliases.OPTION] = aliases.check_aliases
    core.hooks.on_declare += [aliases.on_declare, migrations.on_declare, aliases.ScriptNames(core).on_declare]
    core.hooks.on_worker += [
        partial(aliases.add_batch_keepers, core),
        partial(migrations.warn_of_missing_migrations, core),
    ]
    core.hooks.task_checks.append(migrations.check)
