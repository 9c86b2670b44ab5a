"""A step's fingerprint is a digest of its arguments. With it, a replay checks that the code makes the same step.

A deploy may add a field to a record (such as a dataclass) among the arguments. That must not stall old runs, so a step
also stores which fields its fingerprint covers.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, islice
from typing import Any, Final, TypeAlias

from duly.client.serialization.fingerprint import canonical_arguments, digest
from duly.client.tasks.call import Call
from duly.features.workflow.history import StepRecord

Fields: TypeAlias = dict[str, list[str]]
"""The names of fields, by the name of their record's class."""

_MOST_GUESSES: Final = 2000
_BYTES_FOR_GUESSES: Final = 2**21
_FEWEST_GUESSES: Final = 20


def fingerprint_of(call: Call[Any] | str | None) -> tuple[str, Fields | None]:
    """Return the fingerprint of a call or of a signal's key, and the fields of records that it covers."""
    if not isinstance(call, Call):
        return call or "", None
    assert call.definition is not None
    signature = call.definition.signature
    fields: Fields = {}
    arguments = canonical_arguments(signature.load(call.body), signature.parameters, partial(_pick_all, fields))
    return digest(arguments), fields or None


def _pick_all(fields: Fields, record: Any, names: list[str]) -> list[str]:
    known = fields.setdefault(type(record).__name__, [])
    if known != names:
        known += [name for name in names if name not in known]
    return names


def matches(call: Call[Any] | str | None, step: StepRecord) -> bool:
    """Whether a call has a recorded step's arguments. Fields that a record's class has gained since do not count."""
    fingerprint, fields = fingerprint_of(call)
    if fingerprint == step.fingerprint:
        return True
    if not (isinstance(call, Call) and call.definition and fields):
        return False
    arguments, parameters = call.definition.signature.load(call.body), call.definition.signature.parameters

    def matches_with(only: Fields) -> bool:
        def pick(record: Any, names: list[str]) -> list[str]:
            return [name for name in names if name in only.get(type(record).__name__, ())]

        return digest(canonical_arguments(arguments, parameters, pick)) == step.fingerprint

    if step.fields is not None:
        return matches_with(step.fields)
    guesses = max(_FEWEST_GUESSES, min(_MOST_GUESSES, _BYTES_FOR_GUESSES // len(call.body)))
    return any(map(matches_with, islice(_guess_earlier_fields(fields), guesses)))


def _guess_earlier_fields(fields: Fields) -> Iterator[Fields]:
    """Yield the fields that the classes may once have had, likeliest first. A step of format 1 does not list them."""
    for kind, names in fields.items():
        for length in reversed(range(len(names))):
            yield fields | {kind: names[:length]}
    pairs = [(kind, name) for kind, names in fields.items() for name in reversed(names)]
    for count in range(1, len(pairs)):
        for new in combinations(pairs, count):
            yield {kind: [name for name in names if (kind, name) not in new] for kind, names in fields.items()}
