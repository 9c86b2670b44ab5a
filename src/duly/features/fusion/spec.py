"""`BatchSpec`: a batch task's options, and how its members' arguments become its handler's."""

import typing
from collections import abc
from collections.abc import Callable
from functools import cached_property
from inspect import Parameter
from sys import maxsize
from typing import Any, Final, cast

from duly.client.serialization.codec import ValueCodec
from duly.client.serialization.introspection.annotations import Unresolved
from duly.client.tasks.callables import annotation_in, mark_proxy, signature_of
from duly.client.tasks.definition import Definition
from duly.client.tasks.signature import Signature
from duly.features.fusion.each import Each, mentions_each, result_type
from duly.model.errors import InvalidOption

_COLLECTIONS: Final = (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.MutableSequence, abc.Set)
_UNORDERED: Final = (set, frozenset, abc.Set)
_POSITIONAL: Final = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BRACKETS: Final = len("[]")

Function = Callable[[Any], Any]


class BatchSpec:
    """A batch task as it was declared. Its handler's last parameter takes the items, and any others are the key."""

    def __init__(
        self,
        definition: Definition,
        size: int,
        window: int,
        by: Function | None,
        fuse: Function | None,
        splits: bool,
        store_each: "Callable[[BatchSpec, Each[Any], int], bytes]",
    ) -> None:
        self.definition = definition
        self.size = size
        self.window = window  # microseconds
        self.by = by
        self.fuse = fuse
        self.splits = splits
        self.store_each = store_each
        """Encodes an `Each` that the handler has returned. See `item_outcomes.py`."""
        *self._key_names, self._items = signature_of(definition.function).parameters
        self.members = _MemberDefinition(self)
        """The task as producers see it: with one item in place of the list."""
        definition.signature = cast(Signature, _TaskSignature(self))

    @cached_property
    def handler_signature(self) -> Signature:
        return Signature(self.definition.function, self.definition.name, self._result_type())

    @cached_property
    def keeps_order(self) -> bool:
        """Whether the handler can know the order of its items. With `fuse`, that is for the payload to keep."""
        annotation = self._items_annotation()
        if typing.get_origin(annotation) is typing.Annotated:
            annotation = typing.get_args(annotation)[0]
        return self.fuse is not None or (typing.get_origin(annotation) or annotation) not in _UNORDERED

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
        return _MemberSignature(member, self.definition.name, self._result_type())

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
        if (element := _element_of(self._items_annotation())) is None:
            raise InvalidOption(
                f"{self.definition.name}: `{self._items}` takes the items of a batch, so annotate it as a list, such "
                "as list[str]. For a payload of another type, give @app.batch a fuse= function that makes it."
            )
        return element

    def _items_annotation(self) -> Any:
        function = self.definition.function
        return annotation_in(function, signature_of(function).parameters[self._items].annotation)

    def _result_type(self) -> Any:
        """Return the type of a member's result, if the handler is annotated with `Each`."""
        function, name = self.definition.function, self.definition.name
        if not mentions_each(annotation := annotation_in(function, signature_of(function).return_annotation)):
            return Parameter.empty
        if self.definition.remote:
            raise InvalidOption(f"{name} is remote, and an HTTP worker reports one outcome for a batch. Remove Each.")
        if not self.keeps_order:
            raise InvalidOption(
                f"{name} returns an Each, whose values go by order, so `{self._items}` cannot be a set."
            )
        return result_type(annotation)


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

    @cached_property
    def result(self) -> ValueCodec:
        return cast(ValueCodec, _ResultCodec(self._spec))


class _ResultCodec:
    """The codec of the handler's result, except that an `Each` is stored as its items' outcomes."""

    def __init__(self, spec: BatchSpec) -> None:
        self._spec = spec
        self._codec = spec.handler_signature.result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codec, name)

    def dump(self, value: object, limit: int) -> bytes:
        if isinstance(value, Each):
            return self._spec.store_each(self._spec, value, limit)
        return self._codec.dump(value, limit)
