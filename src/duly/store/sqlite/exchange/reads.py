"""This module answers an exchange's reads. Start at `answer_reads`, at the end.

Python gives up the GIL for each row that it fetches, so every statement returns one row: its items as JSON, and their
blobs *packed* end to end. A blob that is too large to pack is fetched later, if its item fits the budget.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain
from operator import add, attrgetter
from typing import Any, Final, TypeVar

from msgspec.json import Decoder, decode

from duly.model.reads import (
    LANE_START,
    ClaimedKeepers,
    Counts,
    JobsById,
    JobsInLane,
    LineSizes,
    Messages,
    Places,
    Read,
    RecordsByKey,
    RecordsByPrefix,
    Scan,
    ScannedJobs,
    Search,
)
from duly.model.rows import ORDERED_BY_DUE, AddressedMessage, Count, Message, Record, Row, SearchHit
from duly.store.contract import BYTES_PER_COUNT
from duly.store.ranges import name_range, search_range
from duly.store.sqlite.exchange.sql import Sql, as_json

T = TypeVar("T")

PACKABLE: Final = 32 * 1024
_ALWAYS_PACKABLE: Final = 128

_decode_rows = Decoder(list[Row]).decode
_decode_records = Decoder(list[Record]).decode
_decode_counts = Decoder(list[Count]).decode
_decode_messages = Decoder(list[AddressedMessage]).decode
_decode_hits = Decoder(list[SearchHit]).decode
_id_of = attrgetter("id")
_by_due, _by_rank = attrgetter("due", "id"), attrgetter("rank", "id")


class ByteBudget:
    """The bytes that one part of a reply may still take. `has_cut` says that something has been left out."""

    def __init__(self, size: int) -> None:
        self.left = size
        self.has_cut = False

    def take(self, items: list[T], sizes: Sequence[int]) -> list[T]:
        """Spend the budget on the first items, and return them. The item that uses it up is included."""
        totals = list(accumulate(sizes, initial=0))
        count = min(bisect_left(totals, self.left), len(items))
        self.left -= totals[count]
        self.has_cut |= count < len(items)
        return items[:count]


def packable_within(budget: int, blobs: int) -> int:
    """Return the size up to which blobs may be packed, given that it is not yet known which of them fit the budget."""
    return min(max(budget // max(blobs, 1), _ALWAYS_PACKABLE), PACKABLE)


def split(sizes: list[int], packed: bytes | None, packable: int) -> list[bytes]:
    """Split packed blobs. One that was too large to pack comes back empty."""
    if not packed:
        return [b""] * len(sizes)
    end = 0
    return [packed[end : (end := end + size)] if size <= packable else b"" for size in sizes]


class FoundJobs:
    """The jobs that one `jobs_` statement found. Their large blobs are missing until `load_large_blobs` is called."""

    def __init__(
        self, sql: Sql, statement: str, bodies: bool, notes: bool = True, packable: int = PACKABLE, **parameters: object
    ) -> None:
        self._sql, self._bodies, self._notes, self._packable = sql, bodies, notes, packable
        heads, rowids, self._lane_indices, notes_sizes, packed_notes, body_sizes, packed = sql.row(
            statement, parameters | {"bodies": bodies, "notes": notes, "packable": packable}
        )
        self.rows = _decode_rows(heads)
        self.rowids: list[int] = decode(rowids)
        self._notes_sizes: list[int] = decode(notes_sizes)
        self._body_sizes: list[int] = decode(body_sizes)
        self.size = sum(self._notes_sizes) + sum(self._body_sizes)
        if packed_notes:
            for row, blob in zip(self.rows, split(self._notes_sizes, packed_notes, packable), strict=True):
                row.notes = blob
        if bodies:
            for row, blob in zip(self.rows, split(self._body_sizes, packed, packable), strict=True):
                row.body = blob

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return dict(zip(map(_id_of, self.rows), map(add, self._notes_sizes, self._body_sizes), strict=True))

    def sizes_of(self, rows: list[Row]) -> list[int]:
        return [*map(self._sizes.__getitem__, map(_id_of, rows))]

    def by_lane(self, lanes: int) -> list[list[Row]]:
        """Return the rows of each lane that was asked for, in the lane's order."""
        found: list[list[Row]] = [[] for _ in range(lanes)]
        for lane_index, row in zip(decode(self._lane_indices), self.rows, strict=True):
            found[lane_index].append(row)
        for rows in filter(None, found):
            rows.sort(key=_by_due if rows[0].state in ORDERED_BY_DUE else _by_rank)
        return found

    def load_large_blobs(self, wanted: list[Row] | None = None) -> list[Row]:
        """Fetch the blobs that were too large to pack, for all the rows or those `wanted`, and return those rows."""
        wanted = self.rows if wanted is None else wanted
        if max(self._notes_sizes + self._body_sizes, default=0) <= self._packable:
            return wanted
        chosen = set(map(id, wanted))  # two reads may each have a row for the same job
        unpacked = [
            (row, notes_size, body_size)
            for row, notes_size, body_size in zip(self.rows, self._notes_sizes, self._body_sizes, strict=True)
            if max(notes_size, body_size) > self._packable and id(row) in chosen
        ]
        if self._packable < PACKABLE:
            asked = as_json([row.id for row, _, _ in unpacked])
            full = {
                row.id: row
                for row in FoundJobs(self._sql, "jobs_by_id", self._bodies, self._notes, ids=asked).load_large_blobs()
            }
            for row, _, _ in unpacked:
                row.notes, row.body = full[row.id].notes, full[row.id].body
            return wanted
        for row, notes_size, body_size in unpacked:
            if notes_size > PACKABLE:
                (row.notes,) = self._sql.row("notes_of", (row.id,))
            if body_size > PACKABLE:
                (row.body,) = self._sql.row("body_of", (row.id,))
        return wanted


def jobs_by_id(sql: Sql, ids: list[str], bodies: bool = False) -> list[Row]:
    return FoundJobs(sql, "jobs_by_id", bodies, ids=as_json(ids)).load_large_blobs()


def records_by_key(sql: Sql, keys: list[str], now: int) -> list[Record]:
    return _load_large_values(sql, _find_records(sql, "records_by_key", PACKABLE, keys=as_json(keys), now=now))


def _find_records(
    sql: Sql, statement: str, packable: int, values: bool = True, **parameters: object
) -> list[tuple[Record, int]]:
    """Return each record with the size of its value. A value that is too large to pack is left empty."""
    heads, listed, packed = sql.row(statement, parameters | {"packable": packable, "values": values})
    records, sizes = _decode_records(heads), decode(listed)
    for record, value in zip(records, split(sizes, packed, packable), strict=True):
        record.value = value
    return list(zip(records, sizes, strict=True))


def _load_large_values(sql: Sql, found: list[tuple[Record, int]]) -> list[Record]:
    """Fetch the values that `_find_records` left empty, and return the records."""
    if small := {record.key: record for record, size in found if not record.value and 0 < size <= PACKABLE}:
        for record, _ in _find_records(sql, "records_by_key", PACKABLE, keys=as_json(list(small)), now=0):
            small[record.key].value = record.value
    for record, size in found:
        if size > PACKABLE:
            (record.value,) = sql.row("value_of", (record.key,))
    return [record for record, _ in found]


def _records(sql: Sql, read: RecordsByKey | RecordsByPrefix, now: int, budget: ByteBudget) -> list[Record]:
    if isinstance(read, RecordsByKey):
        packable = packable_within(budget.left, len(read.keys))
        found = _find_records(sql, "records_by_key", packable, read.values, keys=as_json(read.keys), now=now)
    else:
        statement = "records_by_prefix_back" if read.reverse else "records_by_prefix"
        found = _find_records(sql, statement, packable_within(budget.left, read.limit), now=now, **name_range(read))
        found.sort(key=lambda each: each[0].key, reverse=read.reverse)
    return _load_large_values(sql, budget.take(found, [size for _, size in found]))


def load_bodies(sql: Sql, messages: Sequence[Message | AddressedMessage], sizes: list[int]) -> None:
    (packed,) = sql.row("message_bodies", (as_json([message.id for message in messages]),))
    for message, body in zip(messages, split(sizes, packed, len(packed or b"")), strict=True):
        message.body = body


def _messages(sql: Sql, read: Messages, budget: ByteBudget) -> list[AddressedMessage]:
    key, due, id = read.after or ("", 0, 0)
    heads, listed = sql.row("list_messages", {"key": key, "due": due, "id": id, "limit": read.limit})
    messages = budget.take(_decode_messages(heads), sizes := decode(listed))
    load_bodies(sql, messages, sizes[: len(messages)])
    return messages


def _counts(sql: Sql, read: Counts, budget: ByteBudget) -> list[Count]:
    asked = dict[str, object](zip(("queue", "task", "state"), read.after or ("", "", ""), strict=True))
    asked |= {"queues": as_json(read.queues), "limit": budget.left // BYTES_PER_COUNT + 2}
    counts = _decode_counts(sql.row("counts_of_all" if read.queues is None else "counts_of_some", asked)[0])
    return budget.take(counts, [BYTES_PER_COUNT] * len(counts))


def _search(sql: Sql, read: Search) -> list[SearchHit]:
    """Return the jobs that match. If the search used up its budget, the job at which it stopped comes last."""
    given = search_range(read)
    hits = _decode_hits(sql.row(f"spots_of_{given['walk']}", given)[0])
    if read.budget and (len(hits) < read.limit or len(hits) == read.budget):
        for last in _decode_hits(sql.row(f"last_spot_of_{given['walk']}", given)[0]):
            if not hits or hits[-1].id != last.id:
                last.fits = False
                hits.append(last)
            hits[-1].last = True
    return hits


def _scan(sql: Sql, read: Scan, budget: ByteBudget) -> list[ScannedJobs]:
    """Measure the jobs first, and then fetch the data of those that fit `most_bytes`."""
    given = search_range(read.search)
    listed, *columns = sql.row(f"scan_of_{given['walk']}", given)
    ids, places, positions, labels, notes_sizes, body_sizes = map(decode, columns)
    count = bisect_left(list(accumulate(map(add, notes_sizes, body_sizes))), read.most_bytes) + 1
    if count <= len(ids):
        listed = as_json(decode(listed)[:count])
        for column in (ids, places, positions, labels, notes_sizes, body_sizes):
            del column[count:]
    if len(ids) in (count, read.search.budget):
        stops = [SearchHit(given["state"], places[-1], positions[-1], ids[-1], 0)]
    else:
        stops = _decode_hits(sql.row(f"last_spot_of_{given['walk']}", given)[0])
    data = sql.row("scanned_data", (listed,))[0] or b""
    sizes = list(chain.from_iterable(zip(notes_sizes, body_sizes, strict=True)))
    return budget.take([ScannedJobs(ids, places, positions, labels, sizes, data, next(iter(stops), None))], [len(data)])


def _find_jobs(sql: Sql, reads: Sequence[Read], budget: int) -> dict[int, tuple[FoundJobs, list[Row]]]:
    """Return the rows for each read of jobs, by its index. Similar reads share a statement, as keepers make many."""
    lanes: dict[tuple[int, bool, bool], dict[int, tuple[object, ...]]] = defaultdict(dict)
    ids: dict[tuple[bool, bool], dict[int, list[str]]] = defaultdict(dict)
    most = 0
    for index, read in enumerate(reads):
        if type(read) is JobsInLane:
            lanes[read.limit, read.bodies, read.notes][index] = (read.state, read.place, *(read.after or LANE_START))
            most += read.limit
        elif type(read) is JobsById:
            ids[read.bodies, read.notes][index] = read.ids
            most += len(read.ids)
    packable = packable_within(budget, 2 * most)
    results: dict[int, tuple[FoundJobs, list[Row]]] = {}
    for (limit, bodies, notes), asked in lanes.items():
        found = FoundJobs(sql, "jobs_in_lanes", bodies, notes, packable, lanes=as_json([*asked.values()]), limit=limit)
        results |= {index: (found, rows) for index, rows in zip(asked, found.by_lane(len(asked)), strict=True)}
    for (bodies, notes), wanted in ids.items():
        every = as_json([id for some in wanted.values() for id in some])
        found = FoundJobs(sql, "jobs_by_id", bodies, notes, packable, ids=every)
        jobs = {row.id: row for row in found.rows}
        for index, some in wanted.items():
            results[index] = found, [jobs[id] for id in dict.fromkeys(some) if id in jobs]
    return results


def answer_reads(sql: Sql, reads: Sequence[Read], now: int, most_bytes: int) -> tuple[list[list[Any]], int | None]:
    """Return the answers, and the index of the read at which the budget ran out, if it did."""
    answers: list[list[Any]] = [[] for _ in reads]
    budget, cut = ByteBudget(most_bytes), None
    jobs, given = _find_jobs(sql, reads, most_bytes), defaultdict[FoundJobs, list[Row]](list)
    for index, read in enumerate(reads):
        match read:
            case _ if budget.left <= 0:
                budget.has_cut = True
            case JobsInLane() | JobsById():
                found, rows = jobs[index]
                answers[index] = budget.take(rows, found.sizes_of(rows))
                given[found] += answers[index]
            case Places(state):
                answers[index] = decode(sql.row("places", {"state": state, **name_range(read)})[0])
            case RecordsByKey() | RecordsByPrefix():
                answers[index] = _records(sql, read, now, budget)
            case Counts():
                answers[index] = _counts(sql, read, budget)
            case LineSizes(lines, most):
                answers[index] = decode(sql.row("line_sizes", {"lines": as_json(lines), "most": most})[0])
            case ClaimedKeepers(worker_id):
                answers[index] = decode(sql.row("claimed_keepers", (worker_id,))[0], type=list[tuple[str, str]])
            case Messages():
                answers[index] = _messages(sql, read, budget)
            case Scan():
                answers[index] = _scan(sql, read, budget)
            case _:
                answers[index] = _search(sql, read)
        if budget.has_cut:
            cut = index
            break
    for found, rows in given.items():
        found.load_large_blobs(rows)
    return answers, cut
