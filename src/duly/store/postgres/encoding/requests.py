"""This module packs an exchange into the arguments of the SQL function `exchange`. `1_lines.sql` unpacks them.

Writes go as lines of tab-separated text, and their bytes in one shared blob, because a driver spends more on one
element of an array than this module does on a whole write.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final, TypeAlias

from duly.model.clock import NEVER
from duly.model.errors import InvalidValue
from duly.model.rows import FINISHED
from duly.model.writes import ANY, ARRIVAL, Ack, Add, Change, Check, Delete, Insert, Move, Post, Put, Remove
from duly.store.contract import Claim, Exchange, Lane
from duly.store.postgres.encoding.reads import pack_reads
from duly.store.postgres.notifier import pack_notifications
from duly.store.postgres.wire import Value

_MAX_INTEGER: Final = 2**31 - 2
_PAST_EVERY_ID: Final = "g"
_NO_CHANGES: Final = (None,) * 8
_NO_CLAIM: Final = (None,) * 6
_NO_RECORD: Final = (None,) * 3

_Groups: TypeAlias = defaultdict[tuple[str, str, str, str, str], list[str]]


def pack_own(exchange: Exchange, lock_timeout: str | None, cursors: Mapping[Lane, int]) -> list[Value]:
    """Return the arguments for duly's own connection. `cursors` has the ranks from which to search lanes."""
    return [
        exchange.sender,
        exchange.sequence,
        exchange.stamp,
        exchange.now,
        lock_timeout,
        *(_pack_changes(exchange.changes) if exchange.changes else _NO_CHANGES),
        min(exchange.prune, _MAX_INTEGER) or None,
        *(_pack_claim(exchange.claim, cursors) if exchange.claim else _NO_CLAIM),
        pack_reads(exchange.reads) if exchange.reads else None,
        exchange.budget,
        None,
    ]


def pack_single_insert(exchange: Exchange) -> tuple[Value, ...] | None:
    """Return the arguments of the cheaper SQL function `insert_alone`, or None if the exchange needs more than that."""
    if (writes := exchange.single_insert()) is None:
        return None
    job, put = writes
    names = f"{job.queue}{job.task}{job.place}{job.label}{job.tenant}{put.key if put else ''}"
    if job.state in FINISHED or not names.isprintable():
        return None
    sent = exchange.sender, exchange.sequence, exchange.stamp, exchange.now
    row = job.id, job.queue, job.task, job.state, job.place, job.rank, job.due, job.label, job.tenant
    record = (put.key, put.expires, put.value) if put else _NO_RECORD
    return *sent, *row, job.notes, job.body, *record


def pack_within(exchange: Exchange) -> list[Value]:
    """Return the arguments for a caller's transaction: no sender, no lock timeout, and notifications at the commit."""
    return [None, *pack_own(exchange, None, {})[1:-1], pack_notifications(exchange.wake)]


def _pack_changes(changes: Sequence[Change]) -> tuple[Value, ...]:
    """Return the arguments for the changes.

    Each write `w` becomes a line that starts with the index of its change, `c`, and its index in that change, `n`. Its
    bytes go in the blob, at the offset `at`.
    """
    inserts: _Groups = defaultdict(list)
    moves: _Groups = defaultdict(list)
    edits: list[str] = []
    posts: list[str] = []
    acks: list[str] = []
    blob = bytearray()
    lowest_id: str | None = _PAST_EVERY_ID
    arrivals = 0
    rank: int | str
    for c, change in enumerate(changes):
        for n, w in enumerate(change) if type(change) is tuple else ((0, change),):
            at = len(blob) + 1
            if type(w) is Move or type(w) is Insert:
                if (rank := w.rank) == ARRIVAL:
                    arrivals += 1
                    rank = f"#{arrivals}"
                blob += w.notes
                size: int | str = ""
                if w.body is not None:
                    blob += w.body
                    size = len(w.body)
                if type(w) is Move:
                    job = w.job
                    moves[job.state, w.state, w.place, job.queue, job.task].append(
                        f"{c}\t{n}\t{job.id}\t{job.stamp}\t{rank}\t{w.due}\t{at}\t{len(w.notes)}\t{size}"
                    )
                elif type(w) is Insert:
                    inserts["", w.state, w.place, w.queue, w.task].append(
                        f"{c}\t{n}\t{w.id}\t{rank}\t{w.due}\t{at}\t{len(w.notes)}\t{size}\t{w.label}\t{w.tenant}"
                    )
                    if w.state in FINISHED:
                        lowest_id = None
                    elif lowest_id is not None and w.id < lowest_id:
                        lowest_id = w.id
            elif type(w) is Put:
                blob += w.value
                edits.append(f"{c}\t{n}\t{w.key}\tput\t{w.expect}\t0\t\t{w.expires}\t{at}\t{len(w.value)}")
            elif type(w) is Post:
                blob += w.body
                posts.append(f"{c}\t{w.kind}\t{w.key}\t{w.due}\t{at}\t{len(w.body)}")
            elif type(w) is Ack:
                acks.append(f"{c}\t{w.key}\t{','.join(map(str, w.messages))}")
            elif type(w) is Add:
                cap = "" if w.cap is None else w.cap
                edits.append(f"{c}\t{n}\t{w.key}\tadd\t{ANY}\t{w.amount}\t{cap}\t{w.expires}\t1\t0")
            elif type(w) is Delete or type(w) is Check:
                verb = "delete" if type(w) is Delete else "check"
                edits.append(f"{c}\t{n}\t{w.key}\t{verb}\t{w.expect}\t0\t\t{NEVER}\t1\t0")
            elif type(w) is Remove:
                job = w.job
                moves[job.state, "", "", job.queue, job.task].append(f"{c}\t{n}\t{job.id}\t{job.stamp}\t0\t0\t1\t0\t")
            else:
                raise TypeError(f"a {type(w).__name__} is not a write")
    return (
        _join_groups(inserts, 10) if inserts else None,
        lowest_id if inserts else None,
        _join_groups(moves, 9) if moves else None,
        _join(edits, 10) if edits else None,
        _join(posts, 6) if posts else None,
        _join(acks, 3) if acks else None,
        arrivals or None,
        bytes(blob),
    )


def _pack_claim(claim: Claim, cursors: Mapping[Lane, int]) -> tuple[Value, ...]:
    lanes = [
        f"{lane.state}\t{lane.place}\t{lane.unless}\t{cursors.get(lane, '') if cursors else ''}"
        for lane in (claim.lanes if claim.limit > 0 else ())
    ]
    return (
        claim.worker_id,
        _join(lanes, 4) if lanes else None,
        min(claim.limit, _MAX_INTEGER),
        _join(list(dict.fromkeys(claim.kinds)), 1) if claim.kinds else None,
        min(claim.keepers, _MAX_INTEGER),
        claim.keeper_timeout,
    )


def _join_groups(groups: _Groups, cells: int) -> str:
    """Join groups of lines about jobs. Each group starts with the names that its jobs share."""
    packed = []
    for (was, state, place, queue, task), lines in groups.items():
        shared = _join([f"{len(lines)}\t{was}\t{state}\t{place}\t{queue}\t{task}"], 6)
        packed.append(f"{shared}\f{_join(lines, cells)}")
    return "\r".join(packed)


def _join(lines: list[str], cells: int) -> str:
    """Join lines of `cells` cells each. Raises if a name holds a separator, which would let it pass for other cells."""
    text = "\n".join(lines)
    if (
        text.count("\n") != len(lines) - 1
        or text.count("\t") != len(lines) * (cells - 1)
        or "\r" in text
        or "\f" in text
    ):
        raise InvalidValue("the name of a queue, task, key or tag has a control character in it. Use one without.")
    return text
