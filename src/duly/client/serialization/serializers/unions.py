"""The serializer for unions."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, get_origin

from msgspec import UnsetType, ValidationError
from msgspec.structs import replace

from duly.client.serialization.errors import Unstorable
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.serializers.base import Lookup, Serializer


class UnionSerializer(Serializer):
    """Serializes a union. Where the JSON alone cannot tell which member a value belongs to, the hint names it.

    JSON with no hint, as from another language, is read by the member that accepts it and ignores fewest of its keys.
    """

    def __init__(self, annotation: Any, lookup: Lookup, members: tuple[Any, ...]) -> None:
        super().__init__(annotation, lookup)
        self._annotations = [each for each in members if each is not UnsetType]

    @cached_property
    def _members(self) -> list[Serializer]:
        members = [member for each in self._annotations for member in self.serializer_for(each).alternatives()]
        return sorted(dict.fromkeys(members), key=lambda member: not member.is_untyped)

    @cached_property
    def _non_null(self) -> list[Serializer]:
        """The members other than `None`, which needs no hint."""
        return [member for member in self._members if member.cls is not type(None)]

    @cached_property
    def _names(self) -> dict[Serializer, str]:
        names = [member.name for member in self._non_null]
        unique = (name if names.count(name) == 1 else f"{name}#{n}" for n, name in enumerate(names))
        return dict(zip(self._non_null, unique, strict=True))

    @cached_property
    def unambiguous_members(self) -> list[Serializer]:
        """The members whose JSON is read back as that member, with no hint to name it."""
        if self._members[0].is_untyped:
            return self._members[:1]
        is_optional = len(self._non_null) == 1
        # msgspec applies a constraint to every member of the same JSON type.
        if any(get_origin(each.annotation) is Annotated for each in (self, *(() if is_optional else self._members))):
            return []
        return self._members if is_optional or self.native_decode else []

    def children(self) -> Iterable[Serializer]:
        return self._members

    def alternatives(self) -> Sequence[Serializer]:
        return self._members

    def _write(self, value: Any) -> Written:
        if value is None and len(self._non_null) < len(self._members):
            return None, NO_HINT
        if len(self._non_null) == 1:
            return self._non_null[0].write(value)
        errors = []
        for member in sorted(self._non_null, key=lambda member: _write_order(member, value)):
            try:
                data, hint = member.write(value)
            except Unstorable as error:
                errors.append(error)
                continue
            is_unambiguous = member.is_untyped or (self.native_decode and not self.has_untyped_part and hint is NO_HINT)
            return data, hint if is_unambiguous else replace(hint, member=self._names[member])
        raise max(errors, key=lambda error: len(error.path))  # from the member that got furthest into the value

    def _read(self, text: Text, hint: Hint) -> Any:
        if len(self._non_null) < len(self._members) and bytes(text).strip() == b"null":
            return None
        if len(self._non_null) == 1:
            return self._non_null[0].read(text, hint)
        errors = []
        for member in sorted(self._non_null, key=lambda member: self._read_order(member, text, hint)):
            try:
                return member.read(text, hint)
            except ValidationError as error:
                errors.append(error)
                if self._names[member] == hint.member:  # it must not arrive as another
                    raise
        raise max(errors, key=lambda error: len(str(error).partition(" - at ")[2]))

    def _read_order(self, member: Serializer, text: Text, hint: Hint) -> float:
        if self._names[member] == hint.member:
            return -2
        if (named := hint.member or hint.type) and named == member.name.partition("[")[0]:
            return -1
        with suppress(ValidationError):
            return member.ignored_keys(text)
        return float("inf")


def _write_order(member: Serializer, value: Any) -> int:
    """Rank a member by how near its class is to the value's. One that would convert the value comes last."""
    cls = dict if hasattr(member.cls, "__total__") else member.cls
    if member.is_untyped or type(value) is cls:
        return 0
    return type(value).__mro__.index(cls) if cls in type(value).__mro__ else 1000
