"""Payload versions: jobs that older code stored keep running, whatever became of their arguments or their name."""

from functools import partial

from duly.client.core import Core
from duly.client.definition import Definition
from duly.features.versions import aliases, batches, chain
from duly.features.versions.scripts import ScriptNames

__all__ = ["install"]


def install(core: Core) -> None:
    core.hooks.task_options[aliases.OPTION] = aliases.checked
    core.hooks.on_declare += [aliases.on_declare, _on_declare, ScriptNames(core).on_declare]
    core.hooks.on_worker += [partial(aliases.serve_batches, core), partial(chain.warn_of_missing_chains, core)]
    core.hooks.task_checks.append(chain.check)


def _on_declare(definition: Definition) -> None:
    if definition.version > 1:
        definition.upgrade = partial(_upgrade, definition)


def _upgrade(definition: Definition, body: bytes, version: int) -> bytes:
    if not (definition.migrations or definition.fused_migrations) and version >= definition.min_version:
        return body  # its version was raised only to keep new jobs from old workers
    if batching := batches.fused_by(definition):
        return batches.upgrade_fused(batching, body, version)
    return chain.upgrade(definition, definition.migrations, body, version)
