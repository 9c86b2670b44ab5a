"""`BatchSpec`: a batch task's options, and how its members' arguments become its handler's."""

import typing
from collections import abc
from collections.abc import Callable
from functools import cached_property
from inspect import Parameter
from sys import maxsize
from typing import Any, Final, cast

from duly.client.serialization.introspection.annotations import Unresolved
from duly.client.tasks.callables import annotation_in, mark_proxy, signature_of
from duly.client.tasks.definition import Definition
from duly.client.tasks.signature import Signature
from duly.model.errors import InvalidOption

_COLLECTIONS: Final = (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.MutableSequence, abc.Set)
_POSITIONAL: Final = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BRACKETS: Final = len("[]")

Function = Callable[[Any], Any]


class BatchSpec:
    """A batch task as it was declared. Its handler's last parameter takes the items, and any others are the key."""

    def __init__(
        self, definition: Definition, size: int, window: int, by: Function | None, fuse: Function | None, splits: bool
    ) -> None:
        self.definition = definition
        self.size = size
        self.window = window  # microseconds
        self.by = by
        self.fuse = fuse
        self.splits = splits
        *self._key_names, self._items = signature_of(definition.function).parameters
        self.members = _MemberDefinition(self)
        """The task as producers see it: with one item in place of the list."""
        definition.signature = cast(Signature, _TaskSignature(self))

    @cached_property
    def handler_signature(self) -> Signature:
        return Signature(self.definition.function, self.definition.name)

    def member_signature(self) -> Signature:
        """Return the signature of `enqueue`, which takes one item where the handler takes many."""
        function = self.definition.function
        self.handler_signature  # noqa: B018 - built first, since it gives the clearest errors for bad annotations
        written = signature_of(function)
        *key, items = written.parameters.values()
        item = items.replace(annotation=self._item_type(), default=Parameter.empty)

        def member() -> None: ...

        parameters = [item] if self.by else [*(each.replace(default=Parameter.empty) for each in key), item]
        vars(member).update(__wrapped__=function)
        mark_proxy(member, written.replace(parameters=parameters), None)
        return _MemberSignature(member, self.definition.name)

    def read(self, body: bytes, version: int) -> tuple[list[Any], Any]:
        """Return a member's key and its item. This runs the user's code, so it may raise anything."""
        definition = self.definition
        body = definition.current_body(body, version)
        arguments = self.members.signature.load(body)
        item = arguments[self._items]
        return [self.by(item)] if self.by else [arguments[name] for name in self._key_names], item

    def fused(self, key: list[Any], items: list[Any]) -> bytes:
        """Return the body of the fused job for these items, however large. This too runs the user's code."""
        arguments = dict(zip(self._key_names, key, strict=False))
        arguments[self._items] = self.fuse(items) if self.fuse else items
        return self.handler_signature.dump(arguments, maxsize)

    def _item_type(self) -> Any:
        """Infer the type of one item, from the annotations of `fuse` and `by`, or else of the handler."""
        if self.fuse:
            from_fuse = _element_of(_first_annotation(self.fuse))
            return _first_annotation(self.by) if from_fuse in (None, Any) and self.by else from_fuse or Any
        function = self.definition.function
        annotation = annotation_in(function, signature_of(function).parameters[self._items].annotation)
        if (element := _element_of(annotation)) is None:
            raise InvalidOption(
                f"{self.definition.name}: `{self._items}` takes the items of a batch, so annotate it as a list, such "
                "as list[str]. For a payload of another type, give @app.batch a fuse= function that makes it."
            )
        return element


def check_handler(function: Callable[..., Any], has_by: bool) -> None:
    """Reject a handler whose parameters are not a key and then the items."""
    if not callable(function):
        raise InvalidOption("@app.batch takes its options by name, as in @app.batch(size=50, window=5).")
    parameters = signature_of(function).parameters.values()
    name = getattr(function, "__name__", "this handler")
    if not parameters or any(parameter.kind not in _POSITIONAL for parameter in parameters):
        raise InvalidOption(
            f"{name} must take the key, if there is one, and then the items, as in (user: str, messages: list[str]), "
            "with no *args, **kwargs or keyword-only parameters."
        )
    if has_by and len(parameters) > 2:
        raise InvalidOption(f"by= gives one key, so {name} must take either (key, items) or (items).")


def _element_of(annotation: Any) -> Any:
    """Return the type of a collection's elements, or None if the annotation is not a collection of one type."""
    if annotation in (Any, Unresolved):
        return Any
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _element_of(arguments[0])
    if origin not in (*_COLLECTIONS, abc.Iterable) or (origin is tuple and arguments and arguments[1:] != (...,)):
        return None
    return arguments[0] if arguments else Any


def _first_annotation(function: Function) -> Any:
    try:
        parameters = list(signature_of(function).parameters.values())
    except (ValueError, TypeError):  # many built-in functions have no signature
        return Any
    return annotation_in(function, parameters[0].annotation) if parameters else Any


class _MemberSignature(Signature):
    """The signature of one member, whose size limit leaves room for it to go out as a batch of one."""

    def dump(self, arguments: dict[str, Any], limit: int, exact: bool = True) -> bytes:
        return super().dump(arguments, limit - _BRACKETS, exact)


class _MemberDefinition(Definition):
    """The task's definition as producers see it: the same, but with the signature of one member."""

    def __init__(self, spec: BatchSpec) -> None:
        self._spec = spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._spec.definition, name)

    @cached_property
    def signature(self) -> Signature:
        return self._spec.member_signature()


class _TaskSignature:
    """The handler's signature, except that arguments which are sent by the task's name are stored as a member."""

    def __init__(self, spec: BatchSpec) -> None:
        self._spec = spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._spec.handler_signature, name)

    def dump(self, arguments: dict[str, Any], limit: int, exact: bool = True) -> bytes:
        return self._spec.members.signature.dump(arguments, limit, exact)
