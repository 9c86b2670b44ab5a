"""Checks and applies a task's migration steps, each of which takes its arguments from one version to the next."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from sys import maxsize

from msgspec import Raw, json

from duly.client import checks
from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.serialization import codec
from duly.client.serialization.hints import NO_HINT, Hint, unpack
from duly.client.serialization.json_text import parse, read_object, to_text
from duly.client.serialization.migration import as_if_annotated, carry_hints, has_types
from duly.client.serialization.serializers.untyped import OwnClass
from duly.client.tasks.current import current_job
from duly.client.tasks.definition import Definition, Migration
from duly.features.fusion.members import FUSED
from duly.features.fusion.members import OPTION as BATCH
from duly.features.fusion.spec import BatchSpec
from duly.features.versions import argument_types
from duly.model.errors import InvalidOption, InvalidValue


def check(definition: Definition) -> None:
    """Reject a task whose steps leave a gap or declare a bad type, or are for batches that it does not have."""
    argument_types.check(definition)
    name, steps = definition.name, definition.migrations
    if definition.fused_migrations and BATCH not in definition.options.extra:
        raise InvalidOption(f"{name} is not a batch task, so none of its steps can be fused=True.")
    versions = range(definition.min_version, definition.version)
    if steps and (gaps := list(islice((version for version in versions if version not in steps), 10))):
        raise InvalidOption(
            f"{name} is at version {definition.version}, but has no step from version {', '.join(map(str, gaps))}. "
            f"Add one with @task.migrate(from_version={gaps[-1]}), or, if no job that old is left, give the task "
            f"min_version={gaps[-1] + 1}."
        )


def warn_of_missing_migrations(core: Core) -> None:
    for name, definition in core.tasks.items():
        if name == definition.name and not definition.migrations and definition.min_version < definition.version:
            text = "%s is at version %d with no migration steps, so older jobs that fit it will run unchanged"
            log.warning(text, name, definition.version)


def on_declare(definition: Definition) -> None:
    if definition.version > 1:
        definition.upgrade = partial(_upgrade, definition)


def _upgrade(definition: Definition, body: bytes, version: int) -> bytes:
    """Return an older job's body as the task's current version would have stored it."""
    if not (definition.migrations or definition.fused_migrations) and version >= definition.min_version:
        return body  # its version was raised only to keep new jobs from old workers
    if spec := _spec_if_fused(definition):
        return _upgrade_fused(spec, body, version)
    return _apply_steps(definition, definition.migrations, body, version)


def _apply_steps(definition: Definition, steps: Mapping[int, Migration], body: bytes, version: int) -> bytes:
    """Apply the steps from `version` on. Each gets its input as it would have been stored, whoever made it."""
    for start in range(version, definition.version):
        if start not in steps:
            raise InvalidValue(
                f"they are of version {version}, and there is no step from version {start}. Add one with "
                f"@task.migrate(from_version={start}), then retry the job."
            )
        if declared := definition.earlier_arguments.get((start, steps is definition.fused_migrations)):
            argument_types.check_body(declared, body, start)
        body = _apply(definition, steps[start], start, body)
    return body


def _apply(definition: Definition, step: Migration, version: int, body: bytes) -> bytes:
    """Run one step on a body. Return the new body, which keeps the type hints of values that the step left alone."""
    which = f"the step from version {version}"
    text, old_hint = unpack(body)
    read_object(text)  # raises here if the body is damaged, so that the step is not blamed
    try:
        changed = step(codec.decode(body))
    except (Exception, SystemExit) as error:
        raise InvalidValue(f"{which} raised {locate(error)}") from error
    if not isinstance(changed, Mapping):
        raise InvalidValue(f"{which} must return the arguments as a dict; got {checks.kind_of(changed)}.")
    try:
        data, hint = codec.ValueCodec("arguments", OwnClass).write(dict(changed))
        new_text = codec.encode(data, maxsize)
    except InvalidValue as error:
        raise InvalidValue(f"what {which} returned cannot be stored: {error}") from None
    if old_hint is not NO_HINT or to_text(json.decode(text)) != text:  # there are hints or exact digits to keep
        data, hint = carry_hints((parse(text), old_hint), (parse(new_text), hint))
    parts = {}
    for name in read_object(new_text):
        # The next version's annotations are gone, so today's must say how it would have stored the argument.
        shape = definition.signature.codec_for(name)
        is_annotated = not (shape.serializer.has_untyped_part if shape else has_types(old_hint))
        if (part := hint.part(name)) is not NO_HINT:
            parts[name] = as_if_annotated(part) if is_annotated and not has_types(old_hint.part(name)) else part
    return codec.pack_checked(data, Hint(parts=parts, positional=hint.positional), maxsize)


def _spec_if_fused(definition: Definition) -> BatchSpec | None:
    """Return the task's `BatchSpec` if the body being upgraded is a fused job's, and None if it is a member's.

    Members are read by a keeper, where there is no current job.
    """
    job = current_job.get(None)
    is_fused = job and FUSED in job.features and job.task in (definition.name, *definition.aliases)
    return definition.options.extra.get(BATCH) if is_fused else None


def _upgrade_fused(spec: BatchSpec, body: bytes, version: int) -> bytes:
    """Apply the steps for whole batches if there are any. Otherwise migrate each member, and fuse them again.

    A batch task's ordinary steps are written for one member, and a job may have been fused before the deploy.
    """
    definition = spec.definition
    if any(start >= version for start in definition.fused_migrations):
        return _apply_steps(definition, definition.fused_migrations, body, version)
    if spec.fuse:
        raise InvalidValue(
            f"version {version} has merged its members, so they cannot be migrated one by one. Add a step with "
            f"@task.migrate(from_version={version}, fused=True), then retry the job."
        )
    bodies = _members_of(body, with_key=not spec.by)
    upgraded = (_apply_steps(definition, definition.migrations, member, version) for member in bodies)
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
