"""How jobs and records are laid out in Redis. The Lua files describe the keys that hold them."""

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
    """The braces put every key of a namespace in one slot of a cluster."""
    return f"duly:{{{namespace}}}"


def channel_name(namespace: str, database: int, channel: str) -> str:
    """A server's databases share its channels, so the name has to keep them apart."""
    return f"{key_prefix(namespace)}:{database}:{channel}"
