"""Turns the arguments of a call into a dict by parameter name, and such a dict back into a call."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, Final

from duly.model.errors import InvalidValue

_NAME_CLASH: Final = "a keyword argument has the name of a positional parameter. Rename one of them."


class CallArguments(dict[str, Any]):
    """The arguments of a decorated function, with what is needed to pass them exactly as the caller did.

    `positional` is the index of the first parameter that was given by position, and how many were. `omitted` names the
    parameters whose defaults have been filled in.
    """

    positional: tuple[int, int] | None = None
    omitted: frozenset[str] = frozenset()


class Parameters:
    """A function's parameters, which give names to the arguments of a call.

    In the resulting dict, `*args` is a tuple under its own name, and `**kwargs` stand beside the named arguments.
    """

    def __init__(self, signature: inspect.Signature, takes_keywords: bool) -> None:
        self._signature = signature
        self.positional: list[str] = []
        self.var_positional: str | None = None
        self.defaults: dict[str, Any] = {}
        self.required: list[str] = []
        self.by_position_only: set[str] = set()
        for name, parameter in signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                continue
            if parameter.kind is Parameter.VAR_POSITIONAL:
                self.var_positional, self.defaults[name] = name, ()
            elif parameter.default is Parameter.empty:
                self.required.append(name)
            else:
                self.defaults[name] = parameter.default
            if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                self.positional.append(name)
            if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
                self.by_position_only.add(name)
        self._never_keywords = self.by_position_only if takes_keywords else set(self.positional)
        self.summary = f"It takes ({', '.join(signature.parameters)})"

    def name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name. Raises `InvalidValue` for too many, or for one that is given twice."""
        if len(args) == 1 and self.positional:  # the commonest call, in a third of the time
            arguments = {self.positional[0]: args[0]}
        else:
            arguments = dict(zip(self.positional, args))  # noqa: B905 - a keyword makes zip twice as slow
        if kwargs:
            if self.by_position_only and not self.by_position_only.isdisjoint(kwargs):
                self._bind(args, kwargs)
                raise InvalidValue(_NAME_CLASH)
            arguments.update(kwargs)
        if len(arguments) != len(args) + len(kwargs):  # some are left over, or given twice
            self._bind(args, kwargs)
            assert self.var_positional is not None
            arguments[self.var_positional] = args[len(self.positional) :]
        return arguments

    def name_as_called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallArguments:
        """Return the arguments by name, and remember which were given by position."""
        arguments = CallArguments(self.name(args, kwargs))
        if count := min(len(args), len(self.positional)):
            arguments.positional = 0, count
        return arguments

    def name_by_guess(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], fits: Callable[[str, Any], bool | None]
    ) -> CallArguments:
        """Guess the arguments' names, for a decorator that may add arguments before the caller's, or take some away.

        The guess only picks names and annotations: the call is repeated as it was made in any case. `fits` says whether
        a value fits a parameter's annotation, and gives None if there is no annotation.
        """
        if not self.by_position_only.isdisjoint(kwargs):
            raise InvalidValue(_NAME_CLASH)
        spare = len(self.positional) - len(args)
        starts = range(spare + 1) if spare >= 0 and args else (0,) if self.var_positional or not args else (0, spare)
        guesses = [guess for start in starts if (guess := self._named_from(start, args, kwargs)) is not None]
        if len(guesses) < 2:
            return guesses[0] if guesses else self._named_from(-len(args), args, kwargs) or CallArguments()

        def implausibility(guess: CallArguments) -> tuple[int, bool, int, bool]:
            start = guess.positional[0] if guess.positional else 0
            fitting = [fits(name, value) for name, value in guess.items() if name not in kwargs]
            lacks_required = any(
                name not in guess for name in self.required if name not in self.positional[: max(start, 0)]
            )
            # Prefer the fewest mismatches, then no shift, then the most matches, then no missing argument.
            return (
                fitting.count(False),
                bool(start) or lacks_required or spare < 0,
                -fitting.count(True),
                lacks_required,
            )

        return min(guesses, key=implausibility)

    def _named_from(self, start: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallArguments | None:
        """Name `args` from the parameter at index `start` on. Return None if a name would be given twice."""
        count = min(len(args), len(self.positional) - start) if self.var_positional else len(args)
        arguments = CallArguments({self._name_at(start + index): args[index] for index in range(count)})
        if self.var_positional and count < len(args):
            arguments[self.var_positional] = args[count:]
        if count:
            arguments.positional = start, count
        if not arguments.keys().isdisjoint(kwargs):
            return None
        arguments.update(kwargs)
        return arguments

    def _name_at(self, index: int) -> str:
        return self.positional[index] if 0 <= index < len(self.positional) else f"#{index}"

    def given(self, arguments: CallArguments) -> dict[str, Any]:
        """Return the arguments without the defaults that were filled in, unless something has changed them since."""
        omitted, defaults = arguments.omitted, self.defaults
        return {name: value for name, value in arguments.items() if name not in omitted or value is not defaults[name]}

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Turn named arguments back into the positional and the keyword arguments of a call."""
        if not isinstance(arguments, CallArguments):
            kwargs = dict(arguments)
            args = [kwargs.pop(name) for name in self.positional]
            return [*args, *(kwargs.pop(self.var_positional) if self.var_positional else ())], kwargs
        args, kwargs = [], self.given(arguments)
        var_positional = kwargs.pop(self.var_positional, ()) if self.var_positional else ()
        start, count = arguments.positional or (0, 0)
        # Every argument before `*args`, or up to one that cannot be a keyword, must go by position.
        not_keywords = self._never_keywords & kwargs.keys()
        forced = [n + 1 for n, name in enumerate(self.positional) if var_positional or name in not_keywords]
        least = max(forced, default=start)
        for index in range(start, max(start + count, least)):
            name = self._name_at(index)
            if name in kwargs or (index < least and name in arguments):
                args.append(kwargs.pop(name, arguments[name]))
            elif index >= least:  # the function has gained a parameter since, so the others go by name
                break
        return [*args, *var_positional], kwargs

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidValue(f"{error}. {self.summary}.") from None
