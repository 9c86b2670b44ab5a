"""This module holds the result of a health check. The checks themselves are described in `admin.py`."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """What one check found. A "problem" loses or stalls jobs, and a "warning" may. Each of those has a `fix`."""

    level: Literal["ok", "warning", "problem"]
    check: str
    text: str
    fix: str | None = None
