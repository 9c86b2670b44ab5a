"""Inspects a task's function: its parameters, whether a decorator wraps it, and whether it can be a task at all."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import partial
from inspect import Parameter
from typing import Any, Final

from duly.client.serialization.introspection.annotations import resolve, written_signature
from duly.model.errors import InvalidOption

_PROXY_FOR: Final = "_duly_stands_for"
_VARIADIC: Final = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Wrapping(Enum):
    """The kinds of decorator on a handler, by how much each reveals about the arguments that it takes."""

    NONE = "there is no decorator"
    DECLARED = "it sets `__signature__`"
    NAMED = "its wrapper names each parameter, but the annotations are the wrapped function's"
    OPAQUE = "its wrapper takes `*args` or `**kwargs`, and may add, drop or convert any"


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature that callers see, with unevaluated annotations. Use this in place of `inspect.signature`."""
    return written_signature(function, follow_wrapped=_wrapping_of(function) is not Wrapping.NAMED)


def annotation_in(function: Callable[..., Any], written: Any) -> Any:
    """Resolve one of the function's annotations. A missing one gives `Any`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return annotation_in(function.func, written)
    module = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    return resolve(written, module, {each.__name__: each for each in getattr(function, "__type_params__", ())})


def mark_proxy(proxy: Any, signature: inspect.Signature, function: Callable[..., Any] | None) -> None:
    """Mark a function of duly's own, which takes `signature` and passes its arguments on to the user's `function`.

    `function` is None if the arguments are only ever stored and read.
    """
    vars(proxy).update({"__signature__": signature, _PROXY_FOR: function})


def wrapping_of(function: Callable[..., Any]) -> Wrapping:
    return _wrapping_of(getattr(function, _PROXY_FOR, function))


def takes_keywords(function: Callable[..., Any]) -> bool:
    """Whether the function accepts keyword arguments. A wrapper that takes only `*args` does not."""
    function = getattr(function, _PROXY_FOR, function)
    if _wrapping_of(function) is not Wrapping.OPAQUE or not inspect.isfunction(function):
        return True
    return bool(function.__code__.co_flags & inspect.CO_VARKEYWORDS)


def _wrapping_of(function: Any) -> Wrapping:
    if isinstance(function, partial) and not hasattr(function, "__wrapped__"):
        return _wrapping_of(function.func)
    if function is None or isinstance(function, type):
        return Wrapping.NONE
    wrapped = getattr(function, "__wrapped__", None)
    declared = getattr(function, "__signature__", None)
    if declared is not None and declared is not getattr(wrapped, "__signature__", None):  # `wraps` copies it
        return Wrapping.DECLARED
    if wrapped is None:
        call = type(function).__call__
        return Wrapping.OPAQUE if inspect.isfunction(call) and hasattr(call, "__wrapped__") else Wrapping.NONE
    try:
        parameters = written_signature(function, follow_wrapped=False).parameters.values()
    except ValueError:  # it is written in C
        return Wrapping.OPAQUE
    return Wrapping.OPAQUE if declared or any(each.kind in _VARIADIC for each in parameters) else Wrapping.NAMED


def checked_handler(function: Any) -> Callable[..., Any]:
    """Return the function that a task runs. Raises `InvalidOption` if a worker could not call it as intended."""
    if isinstance(function, staticmethod):
        function = function.__func__
    if isinstance(function, classmethod) or _first_of_method(function) in ("self", "cls"):
        raise unbound_method(function)
    if not callable(function):
        raise InvalidOption('@app.task takes its options by name, as in @app.task(name="mail.send").')
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidOption(
            "a generator cannot be a task, because calling it runs nothing. To work in parts, use job.save and Snooze."
        )
    return function  # type: ignore[no-any-return]


def is_method_of(function: Any, owner: type) -> bool:
    """Whether Python would pass an instance of `owner` as the function's first argument."""
    return _first_of_method(function) is not None and function.__qualname__.rpartition(".")[0] == owner.__qualname__


def unbound_method(function: Any) -> InvalidOption:
    """Return the error for a task that was declared on a method."""
    scope, _, name = function.__qualname__.rpartition(".")
    owner = scope.rpartition(".")[2]
    return InvalidOption(
        f"{owner}.{name} is a method, and a job cannot carry its instance or its class. Make it a @staticmethod, or "
        f"declare a bound method below the class, as in app.task({owner}().{name})."
    )


def _first_of_method(function: Any) -> str | None:
    """Return the first parameter's name, if the function was defined in a class and is not bound."""
    function = getattr(function, _PROXY_FOR, function)
    if not callable(function):
        return None
    function = inspect.unwrap(function, stop=inspect.ismethod)
    if not inspect.isfunction(function) or not function.__code__.co_argcount:
        return None
    scope = function.__qualname__.rpartition(".")[0]
    return function.__code__.co_varnames[0] if scope and not scope.endswith("<locals>") else None
