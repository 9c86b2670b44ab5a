"""Finds a job's key and its cost from its arguments, as a limit's `by` and `cost` say."""

from collections.abc import Callable, Mapping
from inspect import Parameter
from math import ceil
from typing import Any, Final

from duly.client import checks
from duly.client.error_text import locate
from duly.client.serialization.fingerprint import canonical, digest
from duly.client.tasks.callables import signature_of
from duly.client.tasks.definition import Definition
from duly.model.errors import InvalidOption, InvalidValue

_LARGEST_AMOUNT: Final = 2**40


class Selector:
    """One task's reading of a `by` or a `cost`: a parameter's name, a function of parameters, or a constant."""

    def __init__(self, option: str, given: str | int | Callable[..., Any], definition: Definition) -> None:
        self._option = option
        self._given = given
        self._task = definition.name
        self._positional: list[str] = []
        self._keywords: list[str] = []
        self._takes_all = False
        declared = signature_of(definition.function).parameters
        self._known = [name for name, each in declared.items() if each.kind is not Parameter.VAR_KEYWORD]
        if callable(given):
            self._match_parameters(given)
        elif isinstance(given, str):
            self._require(given, f"a limit by {given!r}" if option == "by" else f"a limit whose cost is {given!r}")

    @property
    def is_function(self) -> bool:
        return callable(self._given)

    @property
    def label(self) -> str:
        """What a limit's name says of it, as in "url" or "f(url)". It is stored, and has no spaces."""
        return f"f({','.join(self._positional + self._keywords)})" if self.is_function else str(self._given)

    def key(self, arguments: Mapping[str, Any]) -> str:
        """Return a digest of the job's key, since the value may be long or private."""
        value = self._select(arguments)
        try:
            return digest(canonical(value))
        except InvalidValue:
            if not self.is_function:  # a default that cannot be stored, such as a sentinel
                return "default"
            fault = f"the by function of a limit of {self._task} returned {checks.kind_of(value)}"
            raise InvalidValue(f"{fault}, which cannot be a key. Return plain data, such as a string.") from None

    def cost(self, arguments: Mapping[str, Any]) -> int:
        return whole_amount(f"the cost of a job of {self._task}", self._select(arguments))

    def _select(self, arguments: Mapping[str, Any]) -> Any:
        given = self._given
        if not callable(given):
            return arguments.get(given) if isinstance(given, str) else given
        keywords = {name: arguments.get(name) for name in self._keywords}
        if self._takes_all:
            keywords |= {name: value for name, value in arguments.items() if name not in self._positional}
        try:
            return given(*[arguments.get(name) for name in self._positional], **keywords)
        except Exception as error:
            fault = f"the {self._option} function of a limit of {self._task} raised {locate(error)}"
            raise InvalidValue(f"{fault}. Make it handle these arguments, or change them.") from error

    def _match_parameters(self, function: Callable[..., Any]) -> None:
        """Find which of the task's parameters the function takes. They are matched by name."""
        about = f"a limit whose {self._option} function"
        try:
            parameters = signature_of(function).parameters.values()
        except ValueError:
            raise InvalidOption(f"{self._task} has {about} has no signature. Wrap it in a lambda.") from None
        for each in parameters:
            is_optional = each.default is not each.empty and each.kind is not each.POSITIONAL_ONLY
            if each.kind is each.VAR_KEYWORD:
                self._takes_all = True
            elif each.name in self._known or not is_optional:
                self._require(each.name, f"{about} takes {each.name!r}")
                if each.kind is each.VAR_POSITIONAL:
                    raise InvalidOption(f"{self._task} has {about} takes *{each.name}. Leave out the star.")
                (self._positional if each.kind is each.POSITIONAL_ONLY else self._keywords).append(each.name)

    def _require(self, name: str, what: str) -> None:
        if name not in self._known:
            known = ", ".join(self._known)
            fix = f"Choose one of: {known}." if known else f"Add one, or leave out {self._option}=."
            raise InvalidOption(f"{self._task} has {what}, but no parameter of that name. {fix}")


def whole_amount(what: str, value: Any) -> int:
    """Return a cost as a whole number. A fraction is rounded up."""
    try:
        amount: int | None = None if isinstance(value, bool) or value < 0 else ceil(value)
    except (TypeError, ValueError, ArithmeticError):
        amount = None
    if amount is None or amount > _LARGEST_AMOUNT:
        shown = "" if type(value) in (int, float) else f"; got {checks.kind_of(value)}"
        raise InvalidValue(f"{what} must be a number from 0 to {_LARGEST_AMOUNT:,}{shown}.")
    return amount
