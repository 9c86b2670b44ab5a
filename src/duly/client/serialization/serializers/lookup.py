"""Finds the form of an annotation."""

import dataclasses
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from datetime import datetime, time
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Final, TypeVar, get_args, get_origin

import msgspec

from duly.client.serialization.introspection.annotations import Unresolved, is_union, substitute
from duly.client.serialization.introspection.fields import is_model
from duly.client.serialization.introspection.subclasses import is_numpy_scalar
from duly.client.serialization.serializers import containers, records, scalars
from duly.client.serialization.serializers.base import Form
from duly.client.serialization.serializers.bounds import Bounded, bounds_in
from duly.client.serialization.serializers.pydantic_models import Model
from duly.client.serialization.serializers.unannotated import ByOwnClass, OwnClass, Unannotated
from duly.client.serialization.serializers.unions import Union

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

_forms: dict[object, tuple[Any, Form]] = {}


def form_of(annotation: Any) -> Form:
    """One form serves every use of an annotation, which is also what ends a type that contains itself."""
    # Unions that differ only in their order are equal, but are read differently.
    key: object = annotation if isinstance(annotation, type) else (annotation, repr(annotation))
    try:
        known = _forms.get(key)
    except TypeError:  # its metadata cannot be hashed
        known = _forms.get(key := id(annotation))
    return (known or _forms.setdefault(key, (annotation, _new_form(annotation))))[1]


def _new_form(annotation: Any) -> Form:
    bare, metadata = _bare(annotation)
    constraints = [each for each in metadata if isinstance(each, msgspec.Meta)]
    whole = Annotated[(bare, *constraints)] if constraints else bare
    cls, arguments = get_origin(bare) or bare, get_args(bare)
    if bare is OwnClass:
        return ByOwnClass(bare, form_of)
    if bare is Any or bare is Unresolved:
        return Unannotated(bare, form_of) if annotation is bare else form_of(bare)
    if bounds := bounds_in(metadata):
        if is_union(bare):
            return Union(annotation, form_of, tuple(Annotated[(each, *metadata)] for each in arguments))
        return form_of(bare) if bare is NoneType else Bounded(annotation, form_of, form_of(whole), bounds)
    if cls is typing.Literal and any(isinstance(each, Enum) for each in arguments):
        if len(arguments) > 1:
            plain_first = sorted(
                arguments, key=lambda each: isinstance(each, Enum)
            )  # a member would take its value too
            return Union(whole, form_of, tuple(cls[each] for each in plain_first))
        return scalars.EnumMember(whole, form_of, arguments[0])
    if is_union(bare):
        return Union(whole, form_of, arguments)
    if not isinstance(cls, type):
        return scalars.Scalar(whole, form_of, None)
    if cls in _COLLECTIONS:
        return containers.Collection(whole, form_of, _COLLECTIONS[cls], arguments or (Any,))
    if cls in _MAPPINGS:
        return containers.Dict(whole, form_of, _MAPPINGS[cls], (*arguments, Any, Any)[:2])
    if cls is tuple:
        if bare in (tuple, typing.Tuple) or arguments[-1:] == (...,):  # noqa: UP006
            return containers.Collection(whole, form_of, tuple, arguments[:1] or (Any,))
        return containers.FixedTuple(whole, form_of, tuple, arguments)
    return _form_of_class(cls, bare, whole)


def _form_of_class(cls: type, bare: Any, whole: Any) -> Form:
    if issubclass(cls, Enum):
        is_plain = any(all(isinstance(each.value, kind) for each in cls.__members__.values()) for kind in (str, int))
        return (scalars.Scalar if is_plain else scalars.EnumByName)(whole, form_of, cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return containers.NamedTuple(bare, form_of, cls)
    if issubclass(cls, dict) and hasattr(cls, "__total__"):
        return containers.TypedDict(bare, form_of, cls)
    if issubclass(cls, msgspec.Struct):
        return records.Struct(bare, form_of, cls)
    if is_model(cls):
        return Model(bare, form_of, cls)
    if dataclasses.is_dataclass(cls):
        return records.Dataclass(bare, form_of, cls)
    if hasattr(cls, "__attrs_attrs__"):
        return records.AttrsClass(bare, form_of, cls)
    if cls in (datetime, time):
        return scalars.Moment(whole, form_of, cls)
    if hasattr(cls, "get_secret_value"):
        return scalars.Secret(bare, form_of, cls)
    if hasattr(cls, "__get_pydantic_core_schema__"):
        return scalars.PydanticType(bare, form_of, cls)
    if is_numpy_scalar(cls) or (issubclass(cls, str | int | float) and cls.__module__ != "builtins"):
        base = next((each for each in (str, int, float) if issubclass(cls, each)), Any)
        return scalars.ScalarSubclass(bare, form_of, cls, base)
    return scalars.Scalar(whole, form_of, cls)


def _bare(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type that is left of an annotation without aliases and qualifiers, and the metadata of `Annotated`."""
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
