"""Runs this package's named statements on one connection."""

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
    statements: dict[str, str] = {}
    for name in ("writes", "claims", "reads", "searches"):
        statements |= load_statements(Path(__file__).with_name(f"{name}.sql"), namespace)
    for name, text in list(statements.items()):
        if name.startswith(("jobs_", "records_", "counts_")):
            statements[name] = statements[f"pack_{name.partition('_')[0]}"].replace("$found", text)
        elif name.startswith("walk_"):
            for use in ("spots", "last_spot"):
                statements[name.replace("walk", f"{use}_of")] = statements[use].replace("$walk", text)
    statements["insert_job"] = _for_rows(statements["insert_jobs"], 14, 1)
    statements["put_new_record"] = _for_rows(statements["put_new_records"], 5, 1)
    return statements


@cache
def _for_rows(statement: str, width: int, rows: int) -> str:
    return statement.replace("$values", ",".join([f"({','.join('?' * width)})"] * rows))


@lru_cache(1024)
def _parts(statement: str, width: int, values: int) -> list[tuple[str, slice]]:
    """Rows go in powers of two: few statements for any batch, and few shapes for SQLite to prepare."""
    parts, start = [], 0
    while left := (values - start) // width:
        rows = min(1 << left.bit_length() - 1, _MOST_ROWS)
        parts.append((_for_rows(statement, width, rows), slice(start, start := start + rows * width)))
    return parts


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Sql:
    def __init__(self, connection: sqlite3.Connection, namespace: str) -> None:
        self.connection = connection
        self.namespace = namespace
        self._statements = _statements(namespace)
        self.cursor = connection.cursor()
        self.cursor.row_factory = None  # the connection may be a caller's
        self.execute = self.cursor.execute

    def run(self, name: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> int:
        """Run a statement, and say how many rows it changed."""
        return self.execute(self._statements[name], parameters).rowcount

    def row(self, name: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> Any:
        """The one row of a statement. It is read to its end, or it would keep its snapshot."""
        return self.execute(self._statements[name], parameters).fetchall()[0]

    def run_rows(self, name: str, width: int, values: list[Any], *leading: object) -> int:
        """Run a statement over `values`, which are rows of `width` laid end to end."""
        if len(values) == width and not leading:
            return self.execute(_for_rows(self._statements[name], width, 1), values).rowcount
        changed = 0
        for statement, part in _parts(self._statements[name], width, len(values)):
            changed += self.execute(statement, [*leading, *values[part]] if leading else values[part]).rowcount
        return changed
