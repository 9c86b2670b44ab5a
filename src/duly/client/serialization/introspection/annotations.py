"""Resolves annotations at run time. A name that cannot be found counts as no annotation."""

import builtins
import inspect
import sys
import typing
from collections import abc
from collections.abc import Mapping
from functools import partial
from typing import Any, Final

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    # By default these raise for an annotation that they cannot evaluate.
    written_signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
    _written_in = partial(get_annotations, format=Format.FORWARDREF)
else:
    written_signature, _written_in = inspect.signature, inspect.get_annotations

# Linters move the imports of these names under `if TYPE_CHECKING`, so a module may lack them at run time.
_STANDARD_NAMES: Final = {
    **{name: getattr(abc, name) for name in ("Iterable", "Collection", "Sequence", "Set", "Mapping")},
    **{name: getattr(abc, name) for name in ("MutableSequence", "MutableSet", "MutableMapping")},
    **{name: getattr(typing, name) for name in ("Annotated", "Any", "Literal", "Optional", "Union")},
    **{name: getattr(typing, name) for name in ("AbstractSet", "Dict", "FrozenSet", "List", "Tuple")},
}


class _UnresolvedType(type):
    """The metaclass that lets an annotation subscript or call `Unresolved`, or take an attribute of it."""

    def __getitem__(cls, arguments: object) -> type:
        return cls

    def __call__(cls, *args: object, **kwargs: object) -> type:
        return cls

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):  # `typing` looks for its own marks
            raise AttributeError(name)
        return cls


class Unresolved(metaclass=_UnresolvedType):
    """A placeholder in an annotation for an undefined name, such as one imported under `if TYPE_CHECKING`."""


class _Names(dict[str, Any]):
    """The namespace of an annotation: local names, then the module's, then built-in and standard ones."""

    def __init__(self, module: Mapping[str, Any], local: Mapping[str, Any]) -> None:
        super().__init__(local)
        self._module = module

    def __missing__(self, name: str) -> Any:
        return self._module.get(name, getattr(builtins, name, _STANDARD_NAMES.get(name, Unresolved)))


def resolve(written: Any, module: Mapping[str, Any], local: Mapping[str, Any] = {}) -> Any:
    """Evaluate an annotation. Each part that cannot be evaluated becomes `Unresolved`."""
    if written is inspect.Parameter.empty:
        return Any
    if isinstance(written, typing.ForwardRef) and (home := sys.modules.get(written.__forward_module__ or "")):
        module = vars(home)
    names = _Names(module, local)
    try:
        return _evaluated(written, names, frozenset())
    except Exception:  # it is the user's expression, so it may raise anything
        return Unresolved


def _evaluated(written: Any, names: _Names, under_way: frozenset[str]) -> Any:
    if isinstance(written, typing.ForwardRef):
        # Python 3.14 keeps here the parts of a deferred annotation that it could evaluate.
        names.update(getattr(written, "__extra_names__", None) or {})
        written = written.__forward_arg__
    if isinstance(written, str):
        if written in under_way:  # an alias that refers to itself, such as `Json = list["Json"] | int`
            return Any
        return _evaluated(eval(written, {}, names), names, under_way | {written})
    origin, arguments = typing.get_origin(written), typing.get_args(written)
    if origin is typing.Annotated:
        return typing.Annotated[(_evaluated(arguments[0], names, under_way), *arguments[1:])]
    if origin is None or origin is typing.Literal:
        return written
    resolved = tuple(_evaluated(argument, names, under_way) for argument in arguments)
    if all(new is old for new, old in zip(resolved, arguments, strict=True)):
        return written
    if is_union(written):
        return typing.Union[resolved]  # noqa: UP007
    return origin[resolved[0] if len(resolved) == 1 else resolved]


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, type(int | str))


def annotations_of(cls: type) -> dict[str, Any]:
    """Return the resolved annotations of a class and its bases, with each base's type parameters filled in."""
    found: dict[str, Any] = {}
    bound: dict[type, dict[Any, Any]] = {}
    for base in cls.__mro__:
        for generic in vars(base).get("__orig_bases__", ()):
            if origin := typing.get_origin(generic):
                bound[origin] = bind_parameters(substitute(generic, bound.get(base, {})))
    for base in reversed(cls.__mro__):
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        nested = {name: value for name, value in vars(base).items() if isinstance(value, type)}
        parameters = {each.__name__: each for each in getattr(base, "__type_params__", ())}
        local = {**nested, **parameters, base.__name__: base}
        for name, written in _written_in(base).items():
            found[name] = substitute(resolve(written, module, local), bound.get(base, {}))
    return found


def bind_parameters(generic: Any) -> dict[Any, Any]:
    """Map a generic's type variables to its arguments: `Box[int]` gives `{T: int}`."""
    variables = getattr(typing.get_origin(generic), "__parameters__", ())
    return dict(zip(variables, typing.get_args(generic), strict=False))


def substitute(annotation: Any, bound: Mapping[Any, Any]) -> Any:
    """Replace the type variables in an annotation by their values in `bound`."""
    if isinstance(annotation, typing.TypeVar):
        return bound.get(annotation, annotation)
    if bound and typing.get_origin(annotation) and (variables := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(bound.get(variable, variable) for variable in variables)]
    return annotation
