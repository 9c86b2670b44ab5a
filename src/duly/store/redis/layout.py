"""This module defines how jobs and records are laid out in Redis. The Lua files describe the keys that hold them."""

from struct import Struct
from typing import Final

FORMAT: Final = 2
"""Earlier formats have the same keys, so an upgrade only raises the number, which stops older processes."""

SEPARATOR: Final = "\x1f"
"""Stands between two names, which hold no control characters."""

RANK_BIAS: Final = 2**63
"""Added to a rank, so that ranks sort by their bytes."""

ROW_NUMBERS: Final = Struct(">4xqQ")  # the body's size, due, rank
RECORD_NUMBERS: Final = Struct(">qqq")  # stamp, expires, count


def key_prefix(namespace: str) -> str:
    """Return the start of a namespace's keys. The braces put them all in one slot of a cluster."""
    return f"duly:{{{namespace}}}"


def meta_key(namespace: str) -> str:
    """Return the key of the hash that has the namespace's format."""
    return f"{key_prefix(namespace)}:meta"


def channel_name(namespace: str, database: int, channel: str) -> str:
    """Return a channel's full name. It includes the database, because a server's databases share its channels."""
    return f"{key_prefix(namespace)}:{database}:{channel}"
