"""Makes a converter for each serializer: a function that returns a lossless value's JSON, and raises for any other.

Converters are closures, because they run for every part of every value and a closure looks up no attributes.
"""

import marshal
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from math import isfinite
from typing import Any, Final, TypeAlias
from uuid import UUID

from msgspec import Raw, ValidationError, json

from duly.client.serialization.hints import NO_HINT, Json
from duly.client.serialization.introspection.instances import has_other_slots
from duly.client.serialization.json_text import OWN_JSON_TYPES, to_text
from duly.client.serialization.lossless.pydantic_schemas import has_own_format
from duly.client.serialization.serializers import containers, records, scalars
from duly.client.serialization.serializers.base import Serializer
from duly.client.serialization.serializers.pydantic_models import ModelSerializer
from duly.client.serialization.serializers.unions import UnionSerializer
from duly.client.serialization.time_zones import zone_hint

Converter: TypeAlias = Callable[[Any], Json]

_ALWAYS_LOSSLESS: Final = (*OWN_JSON_TYPES, UUID, date)
_KEY_TYPES: Final = frozenset({str, int, UUID, date})


class Lossy(Exception):
    """A value is not lossless."""


class HasUnsetFields(Exception):
    """A model has fields that were never set."""


class Converters(dict[Serializer, Converter]):
    """The converter of each serializer, made when it is first asked for.

    Unless `exact`, an `int` may stand for a `float`. A model would keep it as it is, and a union could misread it.
    """

    def __init__(self, allows_unset: bool, exact: bool = False) -> None:
        self._allows_unset = allows_unset
        self._float = _float if exact else _float_or_int
        self._exact = self if exact else Converters(allows_unset, exact=True)

    def __missing__(self, serializer: Serializer) -> Converter:
        self[serializer] = lambda value: self[serializer](value)  # for a type that contains itself
        self[serializer] = converter = self._make(serializer)
        return converter

    def _make(self, serializer: Serializer) -> Converter:
        match serializer:
            case scalars.DatetimeSerializer():
                return _datetime(serializer)
            case scalars.ScalarSerializer():
                return self._float if serializer.annotation is float else _scalar(serializer)
            case containers.TupleSerializer(exact_type=type()):
                return self._tuple(serializer)
            case containers.CollectionSerializer(exact_type=type()):
                return self._collection(serializer)
            case containers.DictSerializer(exact_type=type()):
                return self._dict(serializer)
            case containers.TypedDictSerializer():
                return self._typed_dict(serializer)
            case UnionSerializer():
                return self._exact._union(serializer)
            case ModelSerializer() if _is_only_fields(serializer):
                return self._exact._model(serializer)
            case records.DataclassSerializer() if not has_other_slots(serializer.cls):
                return self._record(serializer)
        return _untyped if serializer.is_untyped else _never

    def _part(self, serializer: Serializer) -> tuple[frozenset[type], Converter]:
        """Return the types for which a container need not call this serializer's converter, and the converter."""
        return unchecked_types(serializer), self[serializer]

    def _collection(self, serializer: containers.CollectionSerializer) -> Converter:
        [items] = serializer.children()
        cls, has_floats, (unchecked, convert_item) = serializer.cls, items.annotation is float, self._part(items)

        def convert(value: Any) -> Json:
            if type(value) is not cls:
                raise Lossy
            if has_floats and set(map(type, value)) == {float} and isfinite(sum(value)):  # such as an embedding
                return value
            return [item if type(item) in unchecked else convert_item(item) for item in value]

        return convert

    def _tuple(self, serializer: containers.TupleSerializer) -> Converter:
        cls, converters = serializer.cls, [self[each] for each in serializer.children()]

        def convert(value: Any) -> Json:
            if type(value) is not cls:
                raise Lossy
            return [convert_item(item) for convert_item, item in zip(converters, value, strict=True)]

        return convert

    def _dict(self, serializer: containers.DictSerializer) -> Converter:
        keys, items = serializer.children()
        key_types = frozenset({str}) if keys.is_untyped else _KEY_TYPES & {keys.cls} & unchecked_types(keys)
        unchecked, convert_item = self._part(items)

        def convert(value: Any) -> Json:
            if type(value) is not dict:
                raise Lossy
            data = {}
            for key, item in value.items():
                if type(key) not in key_types:
                    raise Lossy
                data[key] = item if type(item) in unchecked else convert_item(item)
            return data

        return convert

    def _typed_dict(self, serializer: containers.TypedDictSerializer) -> Converter:
        required, converters = serializer.required, {key: self[each] for key, each in serializer.by_key.items()}

        def convert(value: Any) -> Json:
            if type(value) is not dict or not required <= value.keys():
                raise Lossy
            return {key: converters[key](item) for key, item in value.items()}

        return convert

    def _union(self, serializer: UnionSerializer) -> Converter:
        converters = [self[member] for member in serializer.unambiguous_members]

        def convert(value: Any) -> Json:
            for convert_member in converters:
                try:
                    return convert_member(value)
                except (Lossy, ValidationError):
                    continue
            raise Lossy

        return convert

    def _record(self, serializer: records.DataclassSerializer) -> Converter:
        cls, fields = serializer.cls, [(name, key, *self._part(each)) for name, key, each in serializer.fields]
        are_fields = frozenset(field.name for field in serializer.fields).issuperset
        has_dict, lay_out = cls.__dictoffset__ != 0, serializer.lay_out if serializer.has_layout else None

        def convert(value: Any) -> Json:
            if type(value) is not cls or (has_dict and not are_fields(value.__dict__)):
                raise Lossy
            data = {}
            for name, key, unchecked, convert_item in fields:
                item = getattr(value, name)
                data[key] = item if type(item) in unchecked else convert_item(item)
            return lay_out(value, data, {}) if lay_out else data

        return convert

    def _model(self, serializer: ModelSerializer) -> Converter:
        cls, fields = serializer.cls, [(name, key, *self._part(each)) for name, key, each in serializer.fields]
        names, count, allows_unset = {field.name for field in serializer.fields}, len(fields), self._allows_unset

        def convert(value: Any) -> Json:
            if type(value) is not cls or len(own := value.__dict__) != count:
                raise Lossy
            if (assigned := value.__pydantic_fields_set__) != names and not (allows_unset and assigned < names):
                raise HasUnsetFields
            data = {}
            for name, key, unchecked, convert_item in fields:
                item = own[name]
                data[key] = item if type(item) in unchecked else convert_item(item)
            return data

        return convert


def unchecked_types(serializer: Serializer) -> frozenset[type]:
    """Return the types whose instances are all lossless under this serializer."""
    if isinstance(serializer, UnionSerializer):
        return frozenset(cls for member in serializer.unambiguous_members for cls in unchecked_types(member))
    if serializer.is_untyped:
        return OWN_JSON_TYPES
    return frozenset(cls for cls in _ALWAYS_LOSSLESS if cls is serializer.annotation)


def _is_only_fields(model: ModelSerializer) -> bool:
    """Whether a model's fields are all that an instance holds, and all that its own JSON would show."""
    cls = model.cls
    if not cls.__pydantic_complete__ or cls.__pydantic_root_model__:  # `BaseModel` itself is never complete
        return False
    holds_more = cls.__private_attributes__ or cls.model_config.get("extra") == "allow" or has_other_slots(cls)
    shares_key = len({field.key for field in model.fields}) < len(model.fields)
    return not (holds_more or shares_key or has_own_format(cls))


def _scalar(serializer: scalars.ScalarSerializer) -> Converter:
    annotated, unchecked = serializer.cls, unchecked_types(serializer)

    def convert(value: Any) -> Json:
        if (cls := type(value)) in unchecked:
            return value
        # A `Raw` could hold anything, even the mark of hints. pydantic reads only finite decimals.
        if annotated not in (cls, None) or cls is Raw or (cls is Decimal and not value.is_finite()):
            raise Lossy
        arrived = serializer.decode(to_text(value))
        if type(arrived) is not cls or arrived != value:
            raise Lossy
        return value

    return convert


def _datetime(serializer: scalars.DatetimeSerializer) -> Converter:
    annotation = serializer.annotation  # this is not a class if it has constraints

    def convert(value: Any) -> Json:
        if type(value) is not annotation or zone_hint(value) is not NO_HINT:
            raise Lossy
        return value

    return convert


def _float(value: Any) -> Json:
    if type(value) is not float or not isfinite(value):
        raise Lossy
    return value


def _float_or_int(value: Any) -> Json:
    return value if type(value) is int and abs(value) <= 2**53 else _float(value)


def _untyped(value: Any) -> Json:
    if type(value) in OWN_JSON_TYPES:
        return value
    if type(value) is not dict and type(value) is not list:
        return _float(value)
    if json.decode(text := to_text(value)) != value:
        raise Lossy
    marshal.dumps(value, 2)  # the quickest way to find subclasses, which it refuses; later formats are slower
    return Raw(text)


def _never(value: Any) -> Json:
    raise Lossy
