"""Stores a handler's arguments by name, and reads them back for the call."""

import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from duly.client.serialization import codec
from duly.client.serialization.codec import ValueCodec
from duly.client.serialization.errors import missing_field, unknown_field
from duly.client.serialization.hints import NO_HINT, Hint, has_hints, unpack
from duly.client.serialization.json_text import decoder, read_object
from duly.client.serialization.lossless.converters import unchecked_types
from duly.client.tasks.callables import Wrapping, annotation_in, signature_of, takes_keywords, wrapping_of
from duly.client.tasks.parameters import CallArguments, Parameters
from duly.model.errors import InvalidOption, InvalidValue


class Signature:
    """Checks and stores the arguments of a call, reads them back, and calls the handler with them.

    `returns` is the type of the result, if that is not the function's annotation.
    """

    def __init__(self, function: Callable[..., Any], task: str, returns: Any = Parameter.empty) -> None:
        try:
            signature = signature_of(function)
        except ValueError:
            raise InvalidOption(f"{task} has no signature that can be read. Wrap it in a `def` of your own.") from None
        wrapping = wrapping_of(function)
        self._function = function
        self._is_opaque = wrapping is Wrapping.OPAQUE
        self._parameters = parameters = Parameters(signature, takes_keywords(function))
        self.parameters: Mapping[str, Parameter] = dict(signature.parameters)
        self.positional, self.var_positional = parameters.positional, parameters.var_positional
        self.split = parameters.split
        """Turns the arguments that `load` returned into the positional and the keyword arguments of a call."""
        self.replays_calls = wrapping is not Wrapping.NONE
        """Whether a decorator could tell how each argument was passed, in which case that is stored too."""
        self.name_arguments: Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]] = parameters.name
        """Takes the positional and the keyword arguments of a call, and returns them by name, for `dump`."""
        if self.replays_calls:
            guess = partial(parameters.name_by_guess, fits=self._fits)
            self.name_arguments = guess if self._is_opaque else parameters.name_as_called
        self._required = frozenset(() if self._is_opaque else parameters.required)  # a decorator may supply any
        self._is_called_by_name = not (self.replays_calls or parameters.by_position_only)

        codec_of = partial(_codec_of, function, task, lenient=wrapping in (Wrapping.NAMED, Wrapping.OPAQUE))
        declared = self.parameters.values()
        self._codecs = {each.name: codec_of(each) for each in declared if each.kind is not each.VAR_KEYWORD}
        self._kwargs_codec = next((codec_of(each) for each in declared if each.kind is each.VAR_KEYWORD), None)
        returns = signature.return_annotation if returns is Parameter.empty else returns
        result = Parameter("result", Parameter.KEYWORD_ONLY, annotation=returns)
        self.result = codec_of(result, is_result=True)

        by_name = {name: each.serializer for name, each in self._codecs.items()}
        self._unchecked_types = {name: unchecked_types(each) for name, each in by_name.items()}
        self._decode_all = None
        """msgspec's decoder for all the arguments at once, if it supports them. Most jobs are read by this alone."""
        if not (self.replays_calls or self._kwargs_codec) and all(each.native_decode for each in by_name.values()):
            fields = [(name, each.annotation, _field(parameters.defaults, name)) for name, each in by_name.items()]
            self._decode_all = decoder(msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True))

    def codec_for(self, name: str) -> ValueCodec | None:
        """Return the codec for the argument `name`, or None if the handler takes no such argument."""
        return self._codecs.get(name, self._kwargs_codec)

    def dump(self, arguments: dict[str, Any], limit: int, exact: bool = True) -> bytes:
        """Return the job's body, of at most `limit` bytes. Raises `InvalidValue`.

        Unless `exact`, a value may also be given as its JSON: a UUID as a string, or a dataclass as a dict.
        """
        positional = None
        if isinstance(arguments, CallArguments):
            positional, arguments = arguments.positional, self._parameters.given(arguments)
        data, hints = {**arguments}, {}
        for name, value in arguments.items():
            if type(value) in self._unchecked_types.get(name, ()):
                continue
            if value_codec := self._codecs.get(name, self._kwargs_codec):
                data[name], hint = value_codec.write(value, exact)
            elif self._is_opaque and exact:  # it may be for the decorator
                data[name], hint = ValueCodec(name).write(value)
                hint = replace(hint, open=True)
            else:
                summary = self._parameters.summary
                raise InvalidValue(f"it has no parameter {name!r}. {summary}; options for a job go in .using(...).")
            if hint is not NO_HINT:
                hints[name] = hint
        if not data.keys() >= self._required:
            raise InvalidValue(f"missing `{self._first_missing(data)}`. {self._parameters.summary}.")
        hint = Hint(parts=hints, positional=positional) if hints or positional else NO_HINT
        return codec.pack_checked(data, hint, limit)

    def load(self, body: bytes) -> dict[str, Any]:
        """Return every argument in a job's body by name, with defaults filled in. Raises one of `DECODE_ERRORS`."""
        if self._decode_all:
            try:
                return asdict(self._decode_all(body))
            except msgspec.ValidationError:
                if not has_hints(body):
                    raise
        text, hint = unpack(body)
        given = {}
        for name, part in read_object(text).items():
            own = hint.part(name)
            if (value_codec := self.codec_for(name)) is None and not (self._is_opaque and own.open):
                raise unknown_field(name)
            # Any codec will do for a decorator's own argument, since its hint says to ignore the annotation.
            given[name] = (value_codec or self.result).serializer.read_part(part, own, f".{name}")
        if not given.keys() >= self._required:
            raise missing_field(self._first_missing(given))
        defaults = self._parameters.defaults
        arguments = {name: defaults.get(name) for name in self._codecs if name in given or name in defaults} | given
        if self.replays_calls:
            arguments = CallArguments(arguments)
            arguments.positional, arguments.omitted = hint.positional, frozenset(defaults.keys() - given.keys())
        return arguments

    def call(self, arguments: dict[str, Any]) -> Any:
        """Call the handler with the arguments that `load` returned."""
        if self._is_called_by_name:
            return self._function(**arguments)
        args, kwargs = self.split(arguments)
        return self._function(*args, **kwargs)

    def _first_missing(self, arguments: Mapping[str, Any]) -> str:
        return next(name for name in self._parameters.required if name not in arguments)

    def _fits(self, name: str, value: Any) -> bool | None:
        """Whether a value fits a parameter's annotation. None if there is no annotation."""
        if (value_codec := self._codecs.get(name)) is None or value_codec.serializer.is_untyped:
            return None
        with suppress(InvalidValue):
            return not value_codec.write(value)[1].open or hasattr(value, "__html__")
        return False


def _field(defaults: Mapping[str, Any], name: str) -> Any:
    return msgspec.field(default_factory=lambda: defaults[name]) if name in defaults else msgspec.field()


def _codec_of(
    function: Callable[..., Any], task: str, parameter: Parameter, is_result: bool = False, *, lenient: bool
) -> ValueCodec:
    label, annotation = parameter.name, annotation_in(function, parameter.annotation)
    advice = "Annotate the result, as in `-> {}`." if is_result else f"Annotate it, as in `{label}: {{}}`."
    try:
        if parameter.default is None and annotation is not Any:
            annotation = typing.Optional[annotation]  # noqa: UP045
        if parameter.kind is Parameter.VAR_POSITIONAL:
            annotation = tuple[annotation, ...]  # type: ignore[valid-type]
        return ValueCodec(label, annotation, advice, lenient)
    except Exception as error:  # it runs the code of the user's classes and their libraries
        raise InvalidOption(f"{task}: `{label}` cannot be stored by its annotation: {error}.") from None
