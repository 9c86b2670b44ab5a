"""The stored format of the audit log.

An *event* is one line of JSON, posted to the keeper in the commit that it records. The keeper numbers events, and
stores them in *blocks*: the SHA-256 of the block before, then a line "NUMBER CHECK EVENT" for each entry. The hashes
show that a block has changed. The check, a CRC-32 of the event, only shows where.
"""

from binascii import hexlify
from collections.abc import Iterable, Sequence
from operator import itemgetter
from struct import pack
from typing import Any, Final
from zlib import crc32

from msgspec import Struct, json

from duly.model.errors import StoreError
from duly.model.reads import Messages, RecordsByKey
from duly.model.rows import AddressedMessage, Message, Record
from duly.runtime.procedures import Procedure, read

KIND: Final = "audit"
PREFIX: Final = "~audit:"  # it sorts late, so a read of this keeper's messages seldom runs on into others'
HEAD: Final = PREFIX + "head"
BLOCK: Final = PREFIX + "block:"
ENTRIES_PER_BLOCK: Final = 500
PRUNED: Final = "audit.pruned"

_HIGHEST_NUMBER: Final = 16**13 - 1
_ID_PREFIX_LENGTH: Final = 8  # jobs whose ids start with the same digits were made within about a second


class Event(Struct, array_like=True, gc=False):
    """One thing that happened, as it is stored. `job` comes first, so that `index_keys` need not decode the line."""

    job: str
    at: int
    action: str
    actor: str
    task: str
    queue: str
    details: dict[str, Any] | None


class Head(Struct):
    """The keeper's state: the number of the last entry, and the hash of the last block.

    Entries before `first` have been pruned. Blocks that start before `indexed` are in the index of `sections.py`.
    """

    last: int = 0
    hash: str = "0" * 64
    first: int = 1
    prune_at: int = 0
    indexed: int = 0


encode: Final = json.Encoder().encode
decode_event: Final = json.Decoder(Event).decode


def decode_head(stored: bytes) -> Head:
    try:
        return json.decode(stored, type=Head) if stored else Head()
    except ValueError:
        raise StoreError(f"the head of the audit log, the record {HEAD}, is damaged.") from None


def waiting_messages(limit: int, after: AddressedMessage | Message | None = None) -> Procedure[list[AddressedMessage]]:
    """Return messages that the keeper has yet to take, whether or not they are due."""
    messages = yield from read(Messages(limit, (HEAD, after.due, after.id) if after else (HEAD, 0, 0)))
    return [message for message in messages if message.key == HEAD]


def read_head() -> Procedure[list[Record]]:
    return read(RecordsByKey([HEAD]))


def current_head() -> Procedure[Head]:
    records = yield from read_head()
    return decode_head(records[0].value if records else b"")


def block_key(first: int, prefix: str = BLOCK) -> str:
    """Return the key of the block that starts at this entry. The newest block sorts first."""
    return f"{prefix}{_HIGHEST_NUMBER - min(first, _HIGHEST_NUMBER):013x}"


def first_number(key: str) -> int:
    """Return the number of the first entry of the block that a key names."""
    try:
        return _HIGHEST_NUMBER - int(key.rpartition(":")[2], 16)
    except ValueError:
        raise StoreError(f"the audit log has been tampered with: duly did not write the record {key!r}.") from None


def index_prefix(job: str) -> str:
    """Return the prefix of the index records that list the blocks about jobs made in the same second as this one."""
    return f"{PREFIX}jobs:{job[:_ID_PREFIX_LENGTH]}:"


def index_keys(first: int, events: Iterable[bytes]) -> list[str]:
    """Return the keys of the empty index records that lead from these events' jobs to their block."""
    groups = set(map(itemgetter(slice(2, 2 + _ID_PREFIX_LENGTH)), events))
    return [block_key(first, index_prefix(group.decode())) for group in groups if group.isalnum()]


def numbered(first: int, events: Sequence[bytes]) -> list[bytes]:
    """Return the block's lines for these events. Building a column at a time makes `verify` about 15% quicker."""
    numbers = encode([*range(first, first + len(events))])[1:-1].split(b",")
    checks = hexlify(pack(f">{len(events)}I", *map(crc32, events)), b" ", 4).split()
    return [*map(b" ".join, zip(numbers, checks, events, strict=False))]  # with no events, `numbers` has a blank


def lines_of(block: bytes) -> list[bytes]:
    return block.split(b"\n")[1:]


def event_of(line: bytes) -> bytes:
    return line.split(b" ", 2)[-1]
