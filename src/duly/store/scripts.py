"""This module loads a store's SQL and Lua files, and finds the migrations that are left to apply."""

import re
from pathlib import Path

from duly.model.errors import StoreError


def load_script(path: Path, namespace: str) -> str:
    """Return the text of a file, with the namespace wherever it says `$ns`."""
    return path.read_text(encoding="utf-8").replace("$ns", namespace)


def load_statements(path: Path, namespace: str) -> dict[str, str]:
    """Return the statements of a file by name. Each follows a line `-- name: NAME`."""
    _, *parts = re.split(r"^-- name: (\w+)\n", load_script(path, namespace), flags=re.MULTILINE)
    return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def check_format(stored: int, known: int, where: str) -> None:
    """Raise `StoreError` if the stored format is newer than this version of duly knows."""
    if stored > known:
        raise StoreError(
            f"{where} is in format {stored}, but this version of duly reads only up to format {known}. Upgrade duly."
        )


def pending_migrations(folder: Path, stored: int, where: str) -> list[tuple[int, Path]]:
    """Return, in order, the files `NUMBER_name.sql` that take a store from format `stored` (0: empty) to the newest."""
    known = sorted((int(path.name.partition("_")[0]), path) for path in folder.glob("[0-9]*_*.sql"))
    check_format(stored, known[-1][0], where)
    return [(number, path) for number, path in known if number > stored]
