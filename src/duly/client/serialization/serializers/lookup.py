"""Picks the serializer for an annotation."""

import dataclasses
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from datetime import datetime, time
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Final, TypeVar, get_args, get_origin

import msgspec

from duly.client.serialization.introspection.annotations import Unresolved, is_union, substitute
from duly.client.serialization.introspection.instances import is_model
from duly.client.serialization.introspection.subclasses import is_numpy_scalar
from duly.client.serialization.lossless.writer import lossless_writer
from duly.client.serialization.serializers import containers, records, scalars
from duly.client.serialization.serializers.base import Serializer
from duly.client.serialization.serializers.bounds import BoundsSerializer, EnumLiteralSerializer, bounds_in
from duly.client.serialization.serializers.pydantic_models import ModelSerializer
from duly.client.serialization.serializers.unions import UnionSerializer
from duly.client.serialization.serializers.untyped import OwnClass, OwnClassSerializer, UntypedSerializer

_QUALIFIERS: Final = ("Final", "ClassVar", "Required", "NotRequired", "ReadOnly")
_COLLECTIONS: Final[dict[Any, type]] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    deque: deque,
}
_MAPPINGS: Final[dict[Any, type]] = {
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    OrderedDict: OrderedDict,
    Counter: Counter,
    defaultdict: defaultdict,
}

_serializers: dict[object, tuple[Any, Serializer]] = {}  # the annotation is kept alive, since its id may be the key


def serializer_for(annotation: Any) -> Serializer:
    """Return the annotation's serializer. All uses share one, which also ends the recursion in a recursive type."""
    # Unions that differ only in their order are equal, but are read differently.
    key: object = annotation if isinstance(annotation, type) else (annotation, repr(annotation))
    try:
        known = _serializers.get(key)
    except TypeError:  # its metadata cannot be hashed
        known = _serializers.get(key := id(annotation))
    if known is None:
        serializer = _new_serializer(annotation)
        serializer.make_lossless_writer = lossless_writer
        known = _serializers.setdefault(key, (annotation, serializer))
    return known[1]


def _new_serializer(annotation: Any) -> Serializer:
    bare, metadata = _bare(annotation)
    constraints = [each for each in metadata if isinstance(each, msgspec.Meta)]
    constrained = Annotated[(bare, *constraints)] if constraints else bare
    cls, arguments = get_origin(bare) or bare, get_args(bare)
    if bare is OwnClass:
        return OwnClassSerializer(bare, serializer_for)
    if bare is Any or bare is Unresolved:
        return UntypedSerializer(bare, serializer_for) if annotation is bare else serializer_for(bare)
    if bounds := bounds_in(metadata):
        if is_union(bare):
            bounded_members = tuple(Annotated[(each, *metadata)] for each in arguments)
            return UnionSerializer(annotation, serializer_for, bounded_members)
        if bare is NoneType:
            return serializer_for(bare)
        return BoundsSerializer(annotation, serializer_for, serializer_for(constrained), bounds)
    if cls is typing.Literal and any(isinstance(each, Enum) for each in arguments):
        if len(arguments) > 1:
            # Plain values come first, because an enum's member would also accept its own value.
            plain_first = sorted(arguments, key=lambda each: isinstance(each, Enum))
            return UnionSerializer(constrained, serializer_for, tuple(cls[each] for each in plain_first))
        return EnumLiteralSerializer(constrained, serializer_for, arguments[0])
    if is_union(bare):
        return UnionSerializer(constrained, serializer_for, arguments)
    if not isinstance(cls, type):
        return scalars.ScalarSerializer(constrained, serializer_for)
    if cls in _COLLECTIONS:
        return containers.CollectionSerializer(constrained, serializer_for, _COLLECTIONS[cls], arguments or (Any,))
    if cls in _MAPPINGS:
        return containers.DictSerializer(constrained, serializer_for, _MAPPINGS[cls], (*arguments, Any, Any)[:2])
    if cls is tuple:
        if bare in (tuple, typing.Tuple) or arguments[-1:] == (...,):  # noqa: UP006
            return containers.CollectionSerializer(constrained, serializer_for, tuple, arguments[:1] or (Any,))
        return containers.TupleSerializer(constrained, serializer_for, tuple, arguments)
    return _serializer_for_class(cls, bare, constrained)


def _serializer_for_class(cls: type, bare: Any, constrained: Any) -> Serializer:
    if issubclass(cls, Enum):
        is_plain = any(all(isinstance(each.value, kind) for each in cls.__members__.values()) for kind in (str, int))
        return (scalars.ScalarSerializer if is_plain else scalars.EnumNameSerializer)(constrained, serializer_for, cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return containers.NamedTupleSerializer(bare, serializer_for, cls)
    if issubclass(cls, dict) and hasattr(cls, "__total__"):
        return containers.TypedDictSerializer(bare, serializer_for, cls)
    if issubclass(cls, msgspec.Struct):
        return records.StructSerializer(bare, serializer_for, cls)
    if is_model(cls):
        return ModelSerializer(bare, serializer_for, cls)
    if dataclasses.is_dataclass(cls):
        return records.DataclassSerializer(bare, serializer_for, cls)
    if hasattr(cls, "__attrs_attrs__"):
        return records.AttrsSerializer(bare, serializer_for, cls)
    if cls in (datetime, time):
        return scalars.DatetimeSerializer(constrained, serializer_for, cls)
    if hasattr(cls, "get_secret_value"):
        return scalars.SecretSerializer(bare, serializer_for, cls)
    if hasattr(cls, "__get_pydantic_core_schema__"):
        return scalars.PydanticTypeSerializer(bare, serializer_for, cls)
    if is_numpy_scalar(cls) or (issubclass(cls, str | int | float) and cls.__module__ != "builtins"):
        base = next((each for each in (str, int, float) if issubclass(cls, each)), Any)
        return scalars.SubclassSerializer(bare, serializer_for, cls, base)
    return scalars.ScalarSerializer(constrained, serializer_for, cls)


def _bare(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Strip aliases and qualifiers from an annotation. Return the type, and any metadata of `Annotated`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        bare, metadata = _bare(arguments[0])
        return bare, (*metadata, *arguments[1:])
    if isinstance(annotation, typing.NewType):
        return _bare(annotation.__supertype__)
    if isinstance(annotation, TypeVar):
        choices = annotation.__constraints__
        return _bare(typing.Union[choices] if choices else annotation.__bound__ or Any)  # noqa: UP007
    if type(alias := origin or annotation).__name__ == "TypeAliasType":
        try:
            return _bare(substitute(alias.__value__, dict(zip(alias.__type_params__, arguments, strict=False))))
        except NameError:
            return Unresolved, ()
    if not isinstance(alias, type) and getattr(alias, "__name__", "") in _QUALIFIERS:
        return _bare(arguments[0] if arguments else Any)
    if isinstance(annotation, str | typing.ForwardRef):
        return Unresolved, ()
    if any(annotation is each for each in (object, typing.NoReturn, typing.Never, typing.Self)):
        return Any, ()
    return NoneType if annotation is None else str if annotation is typing.LiteralString else annotation, ()
