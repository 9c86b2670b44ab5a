"""Works out a task's default name, and the other names of a task that is declared in a script."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Final

from duly.model.errors import InvalidOption

MAIN: Final = frozenset({"__main__", "__mp_main__"})


def default_name(function: Callable[..., Any]) -> str:
    """Return `module.function`."""
    name = getattr(function, "__name__", "<lambda>")
    if name == "<lambda>":
        raise InvalidOption('this handler has no name of its own. Give it one, as in app.task(name="mail.send").')
    return f"{module_name(function)}.{_local_name(function)}"


def module_name(function: Callable[..., Any]) -> str:
    """Return the name by which another process imports the function's module."""
    return _script_name(_globals_of(function)) if function.__module__ in MAIN else function.__module__


def importable_name(module: str) -> str:
    """Return the name by which another process imports a module that is in `sys.modules` here."""
    return _script_name(vars(sys.modules[module])) if module in MAIN else module


def script_names(function: Callable[..., Any]) -> list[str]:
    """Return each name that a function may have in some process, if its file is both run and imported.

    /srv/shop/jobs.py is `jobs` as a script, and `shop.jobs` or `srv.shop.jobs` when it is imported from a folder above.
    """
    file = _globals_of(function).get("__file__")
    if not isinstance(file, str) or not hasattr(function, "__qualname__"):
        return []
    if function.__module__ not in MAIN and not has_main_part(file):
        return []
    path = Path(os.path.abspath(file))
    names = [f"{path.stem}.{_local_name(function)}"]
    for folder in path.parents:
        if not folder.name.replace("-", "_").isidentifier():
            break
        names.append(f"{folder.name}.{names[-1]}")
    return names


@cache
def has_main_part(file: str) -> bool:
    """Return whether a file seems to check if it is being run as a script."""
    try:
        return b"__main__" in Path(file).read_bytes()
    except OSError:
        return False


def _script_name(variables: Mapping[str, Any]) -> str:
    """Return a script's module name: its file's name alone, so that it does not matter where it was started."""
    if (spec := variables.get("__spec__")) and spec.name not in MAIN:  # `python -m` imports it
        return str(spec.name)
    if not (file := variables.get("__file__")):
        return "__main__"
    path = Path(os.path.abspath(file))  # a link is imported by its own name, so it is not followed
    return f"{path.parent.name}.__main__" if path.stem == "__main__" else path.stem


def _local_name(function: Callable[..., Any]) -> str:
    return function.__qualname__.rpartition("<locals>.")[2]


def _globals_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    """Return the variables of a function's module. Under a profiler, they are not in `sys.modules["__main__"]`."""
    variables = getattr(inspect.unwrap(function), "__globals__", {})
    if variables.get("__name__") == (module := getattr(function, "__module__", "")):
        return variables
    return getattr(sys.modules.get(module), "__dict__", {})
