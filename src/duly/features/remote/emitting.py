"""Appends the items that remote workers emit. Each call reads where the stream ends, so any server can take it."""

from collections.abc import Sequence

from duly.client.core import Core
from duly.client.serialization.codec import untyped_codec
from duly.features.remote.attempts import definition_for, is_under_way
from duly.features.remote.recorder import OutcomeRecorder
from duly.features.remote.types import Emitted, Receipt
from duly.features.streams import chunks
from duly.model.errors import InvalidValue
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, RecordsByKey
from duly.model.writes import Put
from duly.runtime.procedures import Procedure, Request, together


def emit(recorder: OutcomeRecorder, batches: Sequence[Emitted]) -> Procedure[list[Receipt]]:
    """Store each batch. One that cannot be stored raises before anything is written."""
    codec = untyped_codec("item")
    if len({batch.id for batch in batches}) < len(batches):
        raise InvalidValue("a job is listed twice. Put all its items in one entry.")
    encoded = [[bytes(recorder.stored(codec, item)) for item in batch.items] for batch in batches]
    return together(_append(recorder.core, batch, items) for batch, items in zip(batches, encoded, strict=True))


def _append(core: Core, batch: Emitted, items: list[bytes]) -> Procedure[Receipt]:
    id, key = batch.id, chunks.writer_key(batch.id)
    while True:
        writer, newest, jobs = (
            yield Request(reads=[RecordsByKey([key]), chunks.last_chunks(id), JobsById([id])])
        ).reads
        job = jobs[0] if jobs else None
        if job is None or not is_under_way(job, notes := decode_notes(job.notes), int(batch.token, 16)):
            return Receipt(id, False, job.state if job else None)
        end = chunks.decode(newest[0]) if writer else chunks.start_of_run(newest, notes.attempts + 1)
        if batch.offset > (count := end.last - end.before_run):
            raise InvalidValue(
                f"cannot emit to the stream of job {id} at offset {batch.offset}: this attempt has stored {count} "
                "items. Send the missing ones first, and wait for each reply."
            )
        puts, end = chunks.append(id, end, items[count - batch.offset :])
        if end.run_bytes > (limit := chunks.size_limit(core, definition_for(core, job))):
            raise chunks.too_long(id, limit)
        # The writer record gets a new stamp, which refuses a copy of this call on another server.
        guard = [Put(key, b"", writer[0].stamp)] if writer else chunks.opening(job, notes)
        if not puts or not (yield Request([(*guard, *puts)], announce=[chunks.notification(id)])).refusals:
            return Receipt(id, True, job.state)
