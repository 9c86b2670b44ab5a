"""A step's mark is a digest of its arguments, by which a replay knows that the code still makes the same step."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any, Final, TypeAlias

from duly.client.serialization.fingerprint import FieldPicker, canonical_arguments, digest
from duly.client.tasks.call import Call
from duly.features.workflow.history import StepRecord

Fields: TypeAlias = dict[str, list[str]]
"""The names of fields, by the name of their record's class."""

_MOST_GUESSES: Final = 2000
_BYTES_FOR_GUESSES: Final = 2**21
_FEWEST_GUESSES: Final = 20


class _Arguments:
    def __init__(self, call: Call[Any]) -> None:
        assert call.definition is not None
        signature = call.definition.signature
        self._values, self._parameters = signature.load(call.body), signature.parameters
        self._fields: dict[str, dict[str, None]] = {}
        self.fingerprint = self._digest(self._record_fields)

    @property
    def fields(self) -> Fields:
        """Every field of the records among the arguments, in the order of their declaration."""
        return {kind: list(names) for kind, names in self._fields.items()}

    def fingerprint_with_only(self, fields: Fields) -> str:
        return self._digest(lambda record, names: [n for n in names if n in fields.get(type(record).__name__, ())])

    def _record_fields(self, record: Any, names: list[str]) -> list[str]:
        self._fields.setdefault(type(record).__name__, {}).update(dict.fromkeys(names))
        return names

    def _digest(self, pick: FieldPicker) -> str:
        return digest(canonical_arguments(self._values, self._parameters, pick))


def fingerprint_of(call: Call[Any] | str | None) -> tuple[str, Fields | None]:
    """The mark of a call or of a signal's key, and the fields of records that it covers."""
    if not isinstance(call, Call):
        return call or "", None
    arguments = _Arguments(call)
    return arguments.fingerprint, arguments.fields or None


def matches(call: Call[Any] | str | None, record: StepRecord) -> bool:
    """Whether a call has the recorded arguments. Fields that a record's class has gained since then do not count."""
    if not isinstance(call, Call):
        return (call or "") == record.fingerprint
    if (arguments := _Arguments(call)).fingerprint == record.fingerprint:
        return True
    if record.fields is not None:
        return arguments.fingerprint_with_only(record.fields) == record.fingerprint
    guesses = max(_FEWEST_GUESSES, min(_MOST_GUESSES, _BYTES_FOR_GUESSES // len(call.body)))
    return any(
        arguments.fingerprint_with_only(each) == record.fingerprint
        for each in islice(_guess_earlier_fields(arguments.fields), guesses)
    )


def _guess_earlier_fields(fields: Fields) -> Iterator[Fields]:
    """Guesses at the fields that the classes once had, likeliest first, for a step of format 1, which lists none."""
    for kind, names in fields.items():
        for length in reversed(range(len(names))):
            yield fields | {kind: names[:length]}
    pairs = [(kind, name) for kind, names in fields.items() for name in reversed(names)]
    for count in range(1, len(pairs)):
        for new in combinations(pairs, count):
            yield {kind: [name for name in names if (kind, name) not in new] for kind, names in fields.items()}
