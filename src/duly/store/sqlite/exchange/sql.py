"""This module loads the named statements in this package's `.sql` files, and runs them."""

import sqlite3
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Final

import msgspec

from duly.store.scripts import load_statements

_MOST_ROWS: Final = 512


@cache
def _statements(namespace: str) -> dict[str, str]:
    """Load a namespace's statements, and wrap those that find rows in the statements that pack them."""
    statements: dict[str, str] = {}
    for name in ("writes", "claims", "reads", "searches"):
        statements |= load_statements(Path(__file__).with_name(f"{name}.sql"), namespace)
    for name, text in list(statements.items()):
        if name.startswith(("jobs_", "records_", "counts_")):
            statements[name] = statements[f"pack_{name.partition('_')[0]}"].replace("$found", text)
        elif name.startswith("walk_"):
            for use in ("spots", "last_spot", "scan"):
                pasted = statements[use].replace("$walk", text).replace("$fits", statements["fits"])
                statements[name.replace("walk", f"{use}_of")] = pasted
    statements["insert_job"] = _for_rows(statements["insert_jobs"], 14, 1)
    statements["put_new_record"] = _for_rows(statements["put_new_records"], 5, 1)
    return statements


def _for_rows(statement: str, width: int, rows: int) -> str:
    """Return the statement with placeholders for this many rows in place of `$values`."""
    return statement.replace("$values", ",".join([f"({','.join('?' * width)})"] * rows))


@lru_cache(1024)
def _parts(statement: str, width: int, values: int) -> list[tuple[str, slice]]:
    """Split rows into powers of two, so that any batch needs few statements and SQLite has few shapes to prepare."""
    parts, start = [], 0
    while left := (values - start) // width:
        rows = min(1 << left.bit_length() - 1, _MOST_ROWS)
        parts.append((_for_rows(statement, width, rows), slice(start, start := start + rows * width)))
    return parts


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Sql:
    """A runner of named statements on one connection."""

    def __init__(self, connection: sqlite3.Connection, namespace: str) -> None:
        self.connection = connection
        self.namespace = namespace
        self._statements = _statements(namespace)
        self.cursor = connection.cursor()
        self.cursor.row_factory = None  # the connection may be a caller's
        self.execute = self.cursor.execute

    def run(self, name: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> int:
        """Run a statement, and return how many rows it changed."""
        return self.execute(self._statements[name], parameters).rowcount

    def row(self, name: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> Any:
        """Run a statement, and return its one row. It is read to its end, or it would keep its snapshot open."""
        return self.execute(self._statements[name], parameters).fetchall()[0]

    def run_rows(self, name: str, width: int, values: list[Any], *leading: object) -> int:
        """Run a statement over `values`, which are rows of `width` laid end to end. Return how many rows it changed."""
        changed = 0
        for statement, part in _parts(self._statements[name], width, len(values)):
            changed += self.execute(statement, [*leading, *values[part]] if leading else values[part]).rowcount
        return changed
