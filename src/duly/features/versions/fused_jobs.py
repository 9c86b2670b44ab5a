"""Migrates a job that was fused before a deploy. A batch task's steps are written for one member, not for a batch."""

from collections.abc import Iterator
from sys import maxsize

from msgspec import Raw, json

from duly.client.serialization import codec
from duly.client.serialization.hints import NO_HINT, Hint, unpack
from duly.client.serialization.json_text import read_object
from duly.client.tasks.current import current_job
from duly.client.tasks.definition import Definition
from duly.features.fusion.members import FUSED, OPTION
from duly.features.fusion.spec import BatchSpec
from duly.features.versions.migrations import upgrade
from duly.model.errors import InvalidValue


def spec_if_fused(definition: Definition) -> BatchSpec | None:
    """Return the task's `BatchSpec` if the body being upgraded is a fused job's, and None if it is a member's.

    Members are read by a keeper, where there is no current job.
    """
    job = current_job.get(None)
    is_fused = job and FUSED in job.features and job.task in (definition.name, *definition.aliases)
    return definition.options.extra.get(OPTION) if is_fused else None


def upgrade_fused(spec: BatchSpec, body: bytes, version: int) -> bytes:
    """Apply the steps for whole batches if there are any. Otherwise migrate each member, and fuse them again."""
    definition = spec.definition
    if any(start >= version for start in definition.fused_migrations):
        return upgrade(definition, definition.fused_migrations, body, version)
    if spec.fuse:
        raise InvalidValue(
            f"version {version} has merged its members, so they cannot be migrated one by one. Add a step with "
            f"@task.migrate(from_version={version}, fused=True), then retry the job."
        )
    bodies = _members_of(body, with_key=not spec.by)
    upgraded = (upgrade(definition, definition.migrations, member, version) for member in bodies)
    members = [spec.read(member, definition.version) for member in upgraded]
    if any(key != members[0][0] for key, _ in members):
        raise InvalidValue(
            "its members no longer have the same key. Add a step for the whole job with "
            f"@task.migrate(from_version={version}, fused=True), then retry it."
        )
    return spec.fused(members[0][0], [item for _, item in members])


def _members_of(body: bytes, with_key: bool) -> Iterator[bytes]:
    """Yield the body of each member of a fused job, whose last argument holds their items."""
    text, hint = unpack(body)
    *key, (name, items) = read_object(text).items()
    shared = dict(key) if with_key else {}
    for index, item in enumerate(json.decode(items, type=list[Raw])):
        hints = {each: hint.part(each) for each in shared} | {name: hint.part(name).part(index)}
        parts = {each: part for each, part in hints.items() if part is not NO_HINT}
        yield codec.pack_checked(shared | {name: item}, Hint(parts=parts), maxsize)
