"""The index by which the audit log is filtered by actor, action and time.

A *section* is the blocks that start within one run of 1,024 entry numbers. Once it is full, the keeper stores a record
for each name that acted in it, and one for everyone. Each lists which blocks have which actions, and between which
times. So a search reads one small record for each section, and then only blocks that may match.

The index derives from the blocks alone. A log that was written without it is indexed by the same code, in steps.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from hashlib import sha256
from itertools import groupby
from operator import or_
from typing import Final

from msgspec import Struct, json

from duly.client.extend.keepers import Turn
from duly.features.audit import blocks
from duly.features.audit.blocks import PREFIX, Head
from duly.features.audit.filters import Filters, kind_of, name_of
from duly.model.clock import NEVER
from duly.model.errors import StoreError
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Procedure, Request, read

SIZE: Final = 1024
_KEYS: Final = PREFIX + "section:"  # a section's record here lists the keys of its others, for pruning
_BLOCKS_PER_PREFIX: Final = 256  # the keys of this many entry numbers differ only in their last two digits
_BACKLOG_PER_TURN: Final = 4 * SIZE


class Summary(Struct, array_like=True, gc=False):
    """The events of one section that share an actor and an action.

    `blocks` is a set of bits: bit N stands for the block that starts N entries into the section.
    """

    actor: str
    action: str
    earliest: int
    latest: int
    blocks: bytes


_decode: Final = json.Decoder(list[Summary]).decode


def prefix_for(name: str) -> str:
    """Return the prefix of a name's records, or for "" of everyone's, which give only the kind of each actor."""
    return f"{PREFIX}by:{name and sha256(name.encode()).hexdigest()[:16]}:"


def start_of(number: int) -> int:
    """Return the number at which the section around this one starts."""
    return number - number % SIZE


def candidates(record: Record, filters: Filters) -> list[int]:
    """Return the first numbers of the blocks that may match, according to one of the index's records, newest first."""
    wanted = [it for it in _summaries(record) if filters.may_match(it.actor, it.action, it.earliest, it.latest)]
    return _firsts(record, wanted) if wanted else []


def oldest_block(record: Record) -> int:
    """Return the first number of the oldest block that a record lists."""
    return _firsts(record, _summaries(record))[-1]


def extend(turn: Turn, head: Head, appended: list[tuple[int, bytes]]) -> Procedure[None]:
    """Index the sections that are full. `appended` has the first number and the bytes of each of this turn's blocks."""
    start, end = max(head.indexed, start_of(head.first)), start_of(head.last + 1)
    if start >= end:
        return
    stored_end = min(appended[0][0], end) if appended else end
    if stored_end > start + _BACKLOG_PER_TURN:
        stored_end = end = start + _BACKLOG_PER_TURN
        turn.schedule()
    prefixes = [blocks.block_key(number)[:-2] for number in range(start, stored_end, _BLOCKS_PER_PREFIX)]
    answer = yield Request(reads=[RecordsByPrefix(prefix, _BLOCKS_PER_PREFIX) for prefix in prefixes])
    stored = [(blocks.first_number(each.key), each.value) for records in answer.reads for each in records]
    for section, its_blocks in groupby(stored + appended, key=lambda block: start_of(block[0])):
        if section < end:
            turn.writes += _records(section, its_blocks)
    head.indexed = end


def prune(turn: Turn, head: Head, first_before: int) -> Procedure[None]:
    """Delete the records of the sections that pruning has emptied, now that the log starts at `head.first`."""
    emptied = range(start_of(first_before), start_of(head.first), SIZE)
    for record in (yield from read(RecordsByKey([blocks.block_key(section, _KEYS) for section in emptied]))):
        turn.writes += [Delete(key) for key in (record.key, *record.value.decode(errors="replace").split())]


def _summaries(record: Record) -> list[Summary]:
    try:
        return _decode(record.value)
    except ValueError:
        raise StoreError(f"the index of the audit log is damaged, in the record {record.key}.") from None


def _firsts(record: Record, summaries: list[Summary]) -> list[int]:
    start, bits = blocks.first_number(record.key), reduce(or_, (int.from_bytes(each.blocks) for each in summaries))
    return [start + bit for bit in reversed(range(bits.bit_length())) if bits >> bit & 1]


def _records(section: int, its_blocks: Iterable[tuple[int, bytes]]) -> Iterator[Put]:
    by_name: defaultdict[str, dict[tuple[str, str], tuple[int, int, int]]] = defaultdict(dict)
    for first, block in its_blocks:
        bit = 1 << first - section
        for (actor, action), times in _times_in(block).items():
            for name, shown in ((name_of(actor), actor), ("", kind_of(actor))):
                earliest, latest, bits = by_name[name].get((shown, action), (NEVER, 0, 0))
                by_name[name][shown, action] = min(earliest, *times), max(latest, *times), bits | bit
    keys = [blocks.block_key(section, prefix_for(name)) for name in by_name]
    for key, found in zip(keys, by_name.values(), strict=True):
        summaries = [
            Summary(actor, action, earliest, latest, bits.to_bytes((bits.bit_length() + 7) // 8))
            for (actor, action), (earliest, latest, bits) in found.items()
        ]
        yield Put(key, blocks.encode(summaries))
    yield Put(blocks.block_key(section, _KEYS), " ".join(keys).encode())


def _times_in(block: bytes) -> dict[tuple[str, str], list[int]]:
    """Return the times of a block's events, by actor and action."""
    times = defaultdict(list)
    for line in blocks.lines_of(block):
        try:
            event = blocks.decode_event(blocks.event_of(line))
        except ValueError:  # damage must not stop the log, and `verify` reports it
            continue
        times[event.actor, event.action].append(event.at)
    return times
