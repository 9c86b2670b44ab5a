"""Payload versions: jobs that older code stored keep running, after their task's arguments or name have changed.

Each job stores its task's version. Before an older job's arguments are decoded, the task's migration steps bring them
up to date, one version at a time. Nothing is rewritten in the store.

Read `migrations.py` first. `fused_jobs.py` applies the steps to a batch. `aliases.py` and `script_names.py` find a task
under another name.
"""

from functools import partial

from duly.client.core import Core
from duly.client.tasks.definition import Definition
from duly.features.versions import aliases, fused_jobs, migrations
from duly.features.versions.script_names import ScriptNames

__all__ = ["install"]


def install(core: Core) -> None:
    core.hooks.task_options[aliases.OPTION] = aliases.check_aliases
    core.hooks.on_declare += [aliases.on_declare, _on_declare, ScriptNames(core).on_declare]
    core.hooks.on_worker += [
        partial(aliases.add_batch_keepers, core),
        partial(migrations.warn_of_missing_migrations, core),
    ]
    core.hooks.task_checks.append(migrations.check)


def _on_declare(definition: Definition) -> None:
    if definition.version > 1:
        definition.upgrade = partial(_upgrade, definition)


def _upgrade(definition: Definition, body: bytes, version: int) -> bytes:
    """Return an older job's body as the task's current version would have stored it."""
    if not (definition.migrations or definition.fused_migrations) and version >= definition.min_version:
        return body  # its version was raised only to keep new jobs from old workers
    if spec := fused_jobs.spec_if_fused(definition):
        return fused_jobs.upgrade_fused(spec, body, version)
    return migrations.upgrade(definition, definition.migrations, body, version)
