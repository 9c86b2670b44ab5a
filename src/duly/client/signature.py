"""A handler's parameters and result, as stored. Arguments are kept by name."""

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import asdict

from duly.client import codec
from duly.client.codec import DECODE_ERRORS, Shape
from duly.model.errors import InvalidOption, InvalidValue


class Signature:
    """`*args` is stored as a list under its own name, and `**kwargs` beside the named arguments."""

    def __init__(self, function: Callable[..., Any], task: str) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:
            raise InvalidOption(f"{task} has no signature that can be read. Wrap it in a `def` of your own.") from None
        self._shapes: dict[str, Shape] = {}
        self._others: Shape | None = None
        self._positional: list[str] = []
        self._rest: str | None = None
        fields = []
        for name, parameter in self._signature.parameters.items():
            shape = _shape(function, task, name, parameter)
            if parameter.kind is Parameter.VAR_KEYWORD:
                self._others = shape
                continue
            self._shapes[name] = shape
            default = parameter.default
            if parameter.kind is Parameter.VAR_POSITIONAL:
                self._rest, default = name, ()
            elif parameter.kind is not Parameter.KEYWORD_ONLY:
                self._positional.append(name)
            fields.append((name, shape.annotation, _field(default)))
        self._decode = _decoder(fields, closed=self._others is None)
        by_position = (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL)
        self.parameters: Mapping[str, Parameter] = dict(self._signature.parameters)
        self._by_position = {name for name, parameter in self.parameters.items() if parameter.kind in by_position}
        self.is_flat = self._others is None and all(
            shape.annotation in (int, str, bool) and self.parameters[name].default is Parameter.empty
            for name, shape in self._shapes.items()
        )
        """Whether each argument is an int, a str or a bool that has no default, and so has only one spelling."""
        self.result = _shape(function, task, "return", Parameter("result", Parameter.KEYWORD_ONLY))
        self.replays_calls = False
        self.invoke = self._spreading(function) if self._by_position else function

    def shape_of(self, name: str) -> Shape | None:
        return self._shapes.get(name, self._others)

    def name_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) == 1 and self._positional:  # in a third of the time
            arguments = {self._positional[0]: args[0]}
        else:
            arguments = dict(zip(self._positional, args))  # noqa: B905 - a keyword makes zip twice as slow
        if kwargs:
            if self._by_position and not self._by_position.isdisjoint(kwargs):
                self._bind(args, kwargs)
                raise InvalidValue("a keyword argument has the name of a positional parameter. Rename one of them.")
            arguments.update(kwargs)
        if len(arguments) != len(args) + len(kwargs):  # some are left over, or given twice
            self._bind(args, kwargs)
            assert self._rest is not None
            arguments[self._rest] = args[len(self._positional) :]
        return arguments

    def dump(self, arguments: dict[str, Any], limit: int, exact: bool = True) -> bytes:
        """Unless `exact`, a value may also be given in its stored form: a UUID as a string, a dataclass as a dict."""
        body = codec.encode(arguments, limit)
        try:
            arrived = self._decode(body) if self._others is None else SimpleNamespace(**self.load(body))
        except DECODE_ERRORS as error:
            raise self._misfit(arguments, limit, error) from None
        for name, value in arguments.items():
            shape = self._shapes.get(name, self._others)
            assert shape is not None
            if exact or not _is_stored_form(value, limit):
                shape.check(value, getattr(arrived, name))
        return body

    def load(self, body: bytes) -> dict[str, Any]:
        """Every argument by name, defaults too. Raises one of `DECODE_ERRORS`."""
        arguments = asdict(self._decode(body))
        if self._others is not None:
            for name, stored in msgspec.json.decode(body, type=dict[str, msgspec.Raw]).items():
                if name not in arguments:
                    arguments[name] = self._others.decode(stored)
        return arguments

    def call(self, arguments: dict[str, Any]) -> Any:
        """Call the handler with what `load` gave."""
        return self.invoke(**arguments)

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """What `load` gave, as the positional and the keyword arguments of the call."""
        kwargs = dict(arguments)
        args = [kwargs.pop(name) for name in self._positional]
        return [*args, *(kwargs.pop(self._rest) if self._rest else ())], kwargs

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidValue(f"{error}. It takes ({', '.join(self.parameters)}).") from None

    def _misfit(self, arguments: dict[str, Any], limit: int, error: Exception) -> InvalidValue:
        takes = f"It takes ({', '.join(self.parameters)})"
        for name, value in arguments.items():
            if (shape := self.shape_of(name)) is None:
                return InvalidValue(f"it has no parameter {name!r}. {takes}; options for a job go in .using(...).")
            try:
                shape.decode(codec.encode(value, limit))
            except DECODE_ERRORS as misfit:
                return shape.misfit(value, misfit)
        return InvalidValue(f"{codec.explain(error).replace('Object missing required field', 'missing')}. {takes}.")

    def _spreading(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def spread(**arguments: Any) -> Any:
            leading = [arguments.pop(name) for name in self._positional]
            return function(*leading, *(arguments.pop(self._rest) if self._rest else ()), **arguments)

        return spread


def _decoder(fields: list[tuple[str, Any, Any]], closed: bool) -> Callable[[bytes], Any]:
    """A parameter that is a pydantic model reads its own JSON, which msgspec would decode and encode again for it."""

    def reading(as_raw: Collection[str]) -> Callable[[bytes], Any]:
        typed = [(name, msgspec.Raw if name in as_raw else kind, default) for name, kind, default in fields]
        return codec.decoder(msgspec.defstruct("Arguments", typed, kw_only=True, forbid_unknown_fields=closed))

    decode = reading(())
    models = {name: kind for name, kind, _ in fields if isinstance(kind, type) and hasattr(kind, "model_validate_json")}
    if not models:
        return decode
    decode_others = reading(models)

    def decode_models(body: bytes) -> Any:
        arguments = decode_others(body)
        with suppress(*DECODE_ERRORS):
            for name, kind in models.items():
                if type(stored := getattr(arguments, name)) is msgspec.Raw:  # or it is the default
                    setattr(arguments, name, kind.model_validate_json(bytes(stored)))
            return arguments
        return decode(body)  # which says where the misfit is, and does not show the data

    return decode_models


def _is_stored_form(value: object, limit: int) -> bool:
    return bool(msgspec.json.decode(codec.encode(value, limit)) == value)


def _field(default: object) -> Any:
    return msgspec.field() if default is Parameter.empty else msgspec.field(default_factory=lambda: default)


def _shape(function: Callable[..., Any], task: str, name: str, parameter: Parameter) -> Shape:
    label = parameter.name
    try:
        annotation: Any = _annotation(function, name)
        if parameter.default is None:
            annotation = annotation if annotation is Any else typing.Optional[annotation]  # noqa: UP045
        if parameter.kind is Parameter.VAR_POSITIONAL:
            annotation = tuple[annotation, ...]
        advice = "Annotate the result, as in `-> {}`." if name == "return" else f"Annotate it, as in `{name}: {{}}`."
        return Shape(label, annotation, advice)
    except NameError as error:
        raise InvalidOption(
            f"{task}: the annotation of `{label}` cannot be resolved ({error}). duly reads annotations as it runs, so "
            "define or import that name at the top of the module, outside `if TYPE_CHECKING`."
        ) from None
    except (TypeError, SyntaxError, AttributeError) as error:
        advice = " Choose one of those types, or a union of tagged structs." if "union" in str(error) else ""
        raise InvalidOption(f"{task}: `{label}` cannot be stored by its annotation: {error}.{advice}") from None


def _annotation(function: Callable[..., Any], name: str) -> Any:
    """One at a time, so that an error can name the parameter."""
    signature = inspect.signature(function)
    written = signature.return_annotation if name == "return" else signature.parameters[name].annotation
    if written is Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {name: written}})
    resolved = typing.get_type_hints(holder, {}, _globals_of(function), include_extras=True)[name]
    return Any if resolved in (typing.NoReturn, typing.Never) else resolved


def _globals_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _globals_of(function.func)
    return getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
