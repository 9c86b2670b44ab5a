"""Imports an app given its `module:name`, and finds that name given an app."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from duly.client.core import Core, HasCore
from duly.client.error_text import locate
from duly.client.tasks.naming import MAIN, has_main_part, importable_name
from duly.model.errors import DulyError, InvalidOption


def load_app(target: str) -> HasCore:
    """Import the app that `target` names. Raises `InvalidOption`, with advice, if that fails.

    Modules are also found in the current folder. `shop/jobs.py:app` and a bare `shop.jobs` work too. In place of an
    app, `target` may name an object whose method `__duly_app__` returns one.
    """
    path, _, name = target.strip().partition(":")
    if path.endswith(".py") or os.sep in path:
        folder, path = _module_of(path)
        sys.path.insert(0, str(folder))
    if not all(part.replace("-", "_").isidentifier() for part in path.split(".")):
        raise InvalidOption(f"{target!r} does not name an app. Write module:name, as in shop.jobs:app.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    with _explaining_import(path):
        module = import_module(path)
    apps = [key for key, value in vars(module).items() if _core_of(value) or _holds_app(value)]
    found: Any = getattr(module, name or (apps[0] if len(apps) == 1 else "app"), None)
    if _holds_app(found):
        with _explaining_import(path):
            found = found.__duly_app__()
    if found is None or not _core_of(found):
        hint = f"Did you mean {path}:{apps[0]}?" if apps else "Define one there with app = duly.App()."
        raise InvalidOption(f"the module {path} has no duly.App named {name or 'app'!r}. {hint}")
    return cast("HasCore", found)


def target_of(core: Core) -> str | None:
    """Return what another process can import to get the same app and tasks, or None if there is nothing.

    A script counts only if importing it does not run its main part again.
    """
    if core.ports.import_target:
        return core.ports.import_target
    functions = [definition.function for definition in core.tasks.values()]
    if any("<locals>" in getattr(function, "__qualname__", "<locals>") for function in functions):
        return None
    modules = {function.__module__ for function in functions}
    for name, module in sorted(sys.modules.copy().items(), key=lambda item: item[0] in MAIN):
        file = getattr(module, "__dict__", {}).get("__file__")
        for key, value in list(vars(module).items()) if file else ():
            if _core_of(value) is core:
                if MAIN & {name, *modules} and not _guards_its_main_part():
                    return None
                return f"{importable_name(name)}:{key}"
    return None


def _module_of(file: str) -> tuple[Path, str]:
    """Return the folder from which to import a file, and its module name there."""
    path = Path(os.path.abspath(file))  # a link is imported by its own name, so it is not followed
    parts = [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    written = Path(file).with_suffix("").parts
    if len(parts) == 1 and all(map(str.isidentifier, written)):
        parts = list(written)
    return path.parents[len(parts) - 1], ".".join(parts)


def _guards_its_main_part() -> bool:
    file = getattr(sys.modules["__main__"], "__file__", None)
    return file is not None and has_main_part(file)


def _core_of(value: object) -> Core | None:
    return value.core if issubclass(type(value), HasCore) else None  # type: ignore[attr-defined]


def _holds_app(value: object) -> bool:
    return hasattr(type(value), "__duly_app__")


@contextmanager
def _explaining_import(path: str) -> Iterator[None]:
    try:
        yield
    except DulyError:
        raise
    except SystemExit:
        raise InvalidOption(
            f'importing {path} called sys.exit(). Put its main part under if __name__ == "__main__".'
        ) from None
    except Exception as error:
        raise InvalidOption(_explain_import(path, error)) from error


def _explain_import(path: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{path}.".startswith(f"{error.name}."):
        return f"there is no module {error.name!r} in {os.getcwd()} or on Python's path. Run duly where {path} imports."
    where = f"{type(error).__name__} at {error.filename}:{error.lineno}" if isinstance(error, SyntaxError) else None
    return f"importing {path} raised {where or locate(error)}: {error}"
