"""Serializers for dataclasses, attrs classes and msgspec structs, and the base that pydantic models share."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import NODEFAULT, UNSET, Raw, ValidationError, json
from msgspec.structs import replace

from duly.client.checks import kind_of
from duly.client.serialization.errors import Unstorable, missing_field, unknown_field
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.introspection.annotations import annotations_of, bind_parameters, substitute
from duly.client.serialization.introspection.instances import (
    ABSENT,
    attributes_of,
    field_names,
    is_identical,
    set_attribute,
)
from duly.client.serialization.introspection.subclasses import find_subclass, name_of
from duly.client.serialization.json_text import read_object, to_text
from duly.client.serialization.serializers.attributes import read_attributes, write_attributes
from duly.client.serialization.serializers.base import Lookup, Serializer


class Field(NamedTuple):
    """One field of a record."""

    name: str
    key: str  # in the JSON
    serializer: Serializer


class RecordSerializer(Serializer):
    """The base for classes with named fields. An instance of a subclass arrives as that subclass."""

    @cached_property
    def fields(self) -> list[Field]:
        types, bound = annotations_of(self.cls), bind_parameters(self.annotation)
        return [
            Field(name, key, self.serializer_for(substitute(types.get(name, Any), bound))) for name, key in self._keys()
        ]

    def _keys(self) -> Iterable[tuple[str, str]]:
        """Return each field's name, and its key in the JSON."""
        return [(name, name) for name in field_names(self.cls) or ()]

    def children(self) -> Iterable[Serializer]:
        return [field.serializer for field in self.fields]

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        return [field.serializer for field in self.fields if field.key == str(key)]

    def ignored_keys(self, text: Text) -> int:
        return len(self._split(text).keys() - {field.key for field in self.fields})

    def _split(self, text: Text) -> dict[str, Raw]:
        """Return the JSON of each field, by its key."""
        return read_object(text)

    def _write(self, value: Any) -> Written:
        if type(value) is self.cls:
            return self._write_instance(value)
        if not isinstance(value, self.cls):
            self.refuse(value)
        if find_subclass(self.cls, name := name_of(type(value))) is not type(value):
            raise Unstorable(f"is {kind_of(value)}, but another subclass of {self.name} has that name. Rename one")
        data, hint = self.serializer_for(type(value)).write(value)
        return data, replace(hint, subclass=name)

    def _read(self, text: Text, hint: Hint) -> Any:
        cls = self.cls
        if hint.subclass and not hint.type:
            if (cls := find_subclass(self.cls, hint.subclass)) is None:
                raise ValidationError(f"{hint.subclass} is no subclass of {self.name} here. Import its module")
        elif hint.member and hint.member != self.name:  # a migration step has made it
            cls = find_subclass(self.cls, hint.member) or cls
        serializer = self if cls is self.cls else self.serializer_for(cls)
        assert isinstance(serializer, RecordSerializer)
        instance = serializer._read_instance(text, hint)
        read_attributes(instance, hint, self.serializer_for)
        return instance

    def _write_instance(self, value: Any) -> Written:
        raise NotImplementedError

    def _read_instance(self, text: Text, hint: Hint) -> Any:
        raise NotImplementedError


class DataclassSerializer(RecordSerializer):
    """Serializes a dataclass.

    As in msgspec, reading assigns the fields without `__init__`, and runs `__post_init__`.
    """

    has_layout = False
    """Whether the JSON is anything but an object with a key for each field."""

    @cached_property
    def post_init(self) -> Callable[[Any], None] | None:
        """The class's `__post_init__`, if it can be run again.

        One that takes an `InitVar` cannot, since the instance has not kept it. What it assigned is stored instead.
        """
        kinds = [each._field_type.name for each in getattr(self.cls, "__dataclass_fields__", {}).values()]
        return None if "_FIELD_INITVAR" in kinds else getattr(self.cls, "__post_init__", None)

    def _write_instance(self, value: Any) -> Written:
        data, hints = {}, {}
        for name, key, serializer in self.fields:
            item = getattr(value, name, ABSENT)
            if type(item) is serializer.passthrough_type:
                data[key] = item
            elif item is ABSENT:
                hints[key] = Hint(unset=True)
            elif item is not UNSET:
                data[key], hint = serializer.write_part(item, f".{name}")
                if hint is not NO_HINT:
                    hints[key] = hint
        laid_out = self.lay_out(value, data, hints)
        if not (self.post_init or attributes_of(value)):
            return laid_out, Hint(parts=hints) if hints else NO_HINT
        arrived = self.read_back(text := to_text(laid_out), Hint(parts=hints) if hints else NO_HINT)
        for name, key, _ in self.fields if self.post_init else ():
            if key in data and not is_identical(getattr(value, name), getattr(arrived, name, ABSENT)):
                hints[key] = replace(hints.get(key, NO_HINT), restore=True)
        attributes = write_attributes(value, arrived, self.serializer_for)
        return Raw(text), Hint(parts=hints, attributes=attributes) if hints or attributes else NO_HINT

    def lay_out(self, value: Any, data: dict[str, Any], hints: dict[str, Hint]) -> Any:
        """Return the JSON data of an instance, given that of its fields."""
        return data

    def _read_instance(self, text: Text, hint: Hint) -> Any:
        parts = self._split(text)
        present = [field for field in self.fields if field.key in parts]
        values = {
            name: serializer.read_part(parts[key], hint.part(key), f".{key}") for name, key, serializer in present
        }
        try:
            instance = self._make(values, hint)
        except (ValueError, TypeError) as error:  # as msgspec reports a validator's
            raise ValidationError(str(error)) from None
        for name, key, serializer in present:
            if hint.part(key).restore:  # it is read again, since it may have been changed in place
                set_attribute(instance, name, serializer.read(parts[key], hint.part(key)))
        return instance

    def _make(self, values: dict[str, Any], hint: Hint) -> Any:
        instance = object.__new__(self.cls)
        for name, key, _ in self.fields:
            if name in values:
                object.__setattr__(instance, name, values[name])
            elif not hint.part(key).unset:
                object.__setattr__(instance, name, self._default(name, instance))
        if self.post_init:
            self.post_init(instance)
        return instance

    def _default(self, name: str, instance: Any) -> Any:
        field = self.cls.__dataclass_fields__[name]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        if field.default is dataclasses.MISSING:
            raise missing_field(name)
        return field.default


class AttrsSerializer(DataclassSerializer):
    """Serializes an attrs class. Reading runs its validators but not its converters, which have already run once."""

    @cached_property
    def post_init(self) -> Callable[[Any], None] | None:
        validated = [field for field in self.cls.__attrs_attrs__ if field.validator]
        own = getattr(self.cls, "__attrs_post_init__", None)

        def finish(instance: Any) -> None:
            for field in validated:
                if hasattr(instance, field.name):
                    field.validator(instance, field, getattr(instance, field.name))
            if own:
                own(instance)

        return finish if validated or own else None

    def _default(self, name: str, instance: Any) -> Any:
        from attr import NOTHING

        default = getattr(self.cls.__attrs_attrs__, name).default
        if default is NOTHING:
            raise missing_field(name)
        if not hasattr(default, "takes_self"):
            return default
        return default.factory(instance) if default.takes_self else default.factory()


class StructSerializer(DataclassSerializer):
    """Serializes a msgspec struct by its own options: renamed keys, a tag, an array, or omitted defaults."""

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any) -> None:
        super().__init__(annotation, lookup, cls)
        self._config = config = cls.__struct_config__
        self._tag = {} if config.tag is None else {"0" if config.array_like else config.tag_field: config.tag}
        self.has_layout = bool(self._tag or config.array_like or config.omit_defaults)
        defaults = zip(reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__), strict=False)
        self._defaults = {name: default for name, default in defaults if default is not NODEFAULT}

    def _keys(self) -> Iterable[tuple[str, str]]:
        if self._config.array_like:
            return [(name, str(index)) for index, name in enumerate(self.cls.__struct_fields__, len(self._tag))]
        return zip(self.cls.__struct_fields__, self.cls.__struct_encode_fields__, strict=True)

    def lay_out(self, value: Any, data: dict[str, Any], hints: dict[str, Hint]) -> Any:
        if self._config.array_like:
            return [*self._tag.values(), *data.values()]
        for name, key, _ in self.fields if self._config.omit_defaults else ():
            item, default = getattr(value, name), self._defaults.get(name, ABSENT)
            is_empty = type(item) in (list, set, dict) and type(item) is getattr(default, "factory", None) and not item
            if (item is default or is_empty) and not self.post_init:
                data.pop(key, None)
                hints.pop(key, None)
        return self._tag | data

    def _split(self, text: Text) -> dict[str, Raw]:
        if self._config.array_like:
            parts = {str(index): part for index, part in enumerate(json.decode(text, type=list[Raw]))}
        else:
            parts = read_object(text)
        for key, tag in self._tag.items():
            if key in parts and json.decode(parts.pop(key)) != tag:
                raise ValidationError(f"Invalid value - at `$.{key}`")
        if self._config.forbid_unknown_fields:
            for key in parts.keys() - {field.key for field in self.fields}:
                raise unknown_field(key)
        return parts

    def _make(self, values: dict[str, Any], hint: Hint) -> Any:
        for name, key, _ in self.fields:
            if name not in values and name not in self._defaults:
                raise missing_field(key)
        return self.cls(**values)
