"""This module defines how a stream is stored: in records, each with a chunk of consecutive items.

A chunk's key ends in the number of its last item, so one read finds the items after any number. A chunk never changes.

A run's first write is guarded by its job's stamp. It marks the job's notes, and creates a *writer record*. Later writes
are guarded by that record, which is deleted by whichever change ends the run. So a run that has lost its job can write
nothing, and a busy stream does not keep changing the job's stamp, which a cancel would then never match.
"""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct, msgpack
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.jobs.control import rewrite_notes
from duly.client.tasks.definition import Definition
from duly.model.errors import InvalidValue
from duly.model.notes import Notes
from duly.model.reads import RecordsByPrefix
from duly.model.rows import Record, Row
from duly.model.writes import Put, Write

FEATURE: Final = "stream"
"""The note on a job that has emitted, and the kind of the keeper that deletes streams."""
OPTION: Final = "max_stream"

_CHUNK_BYTES: Final = 32 * 1024


class Chunk(Struct, array_like=True, gc=False):
    """Consecutive items of one run, each as its stored JSON. The default stands for the end of an empty stream."""

    last: int = 0  # the number of its last item
    attempt: int = 0
    before_run: int = 0  # how many items earlier runs emitted
    run_bytes: int = 0  # how much this run has emitted, up to the end of this chunk
    items: list[bytes] = []

    def numbered(self) -> Iterator[tuple[int, bytes]]:
        return enumerate(self.items, self.last - len(self.items) + 1)

    def follows_restart(self, number: int) -> bool:
        """Return whether this item is its run's first, and an earlier run has emitted too."""
        return number == self.before_run + 1 > 1


_decode: Final = msgpack.Decoder(Chunk).decode


def decode(record: Record) -> Chunk:
    return _decode(record.value)


def writer_key(id: str) -> str:
    return f"stream writer:{id}"


def notification(id: str) -> str:
    """Return the notification that a job's stream has new items."""
    return f"stream {id}"


def chunks_after(id: str, number: int, limit: int) -> RecordsByPrefix:
    """Return the read of the first chunks that have items past `number`."""
    return RecordsByPrefix(_prefix(id), limit, _key(id, number))


def last_chunks(id: str, limit: int = 1) -> RecordsByPrefix:
    """Return the read of a stream's last chunks, newest first."""
    return RecordsByPrefix(_prefix(id), limit, reverse=True)


def start_of_run(newest: Sequence[Record], attempt: int) -> Chunk:
    """Return the empty chunk that a new run continues from, given the answer to `last_chunks`."""
    count = decode(newest[0]).last if newest else 0
    return Chunk(count, attempt, count)


def append(id: str, end: Chunk, items: Sequence[bytes]) -> tuple[list[Put], Chunk]:
    """Return the writes that store items after the chunk `end`, in the same run, and the new last chunk."""
    puts, start, size = [], 0, 0
    for stop, item in enumerate(items, 1):
        if (size := size + len(item)) >= _CHUNK_BYTES or stop == len(items):
            end = replace(end, last=end.last + stop - start, run_bytes=end.run_bytes + size, items=items[start:stop])
            puts.append(Put(_key(id, end.last), msgpack.encode(end)))
            start, size = stop, 0
    return puts, end


def mark(notes: Notes) -> None:
    notes.features = notes.features | {FEATURE: True}  # a copy, because a run's other notes may share these


def opening(job: Row, notes: Notes) -> tuple[Write, ...]:
    """Return the writes that let a running job's current run append. They commit with its first items."""
    mark(notes := replace(notes))
    return rewrite_notes(job, notes), Put(writer_key(job.id), b"")


def size_limit(core: Core, definition: Definition) -> int:
    """Return the most bytes that one run of a task may emit."""
    limit: int = definition.options.extra.get(OPTION) or core.max_size
    return limit


def too_long(id: str, limit: int) -> InvalidValue:
    return InvalidValue(
        f"cannot emit to the stream of job {id}: this run's items would take over {limit:,} bytes. Emit less, or raise "
        "@app.task(max_stream=...)."
    )


def _prefix(id: str) -> str:
    return f"stream:{id}:"


def _key(id: str, number: int) -> str:
    return f"{_prefix(id)}{number:014x}"
