"""Ends a run's right to write when its job moves, and deletes a stream once its job has gone.

The store prunes jobs without telling anyone. So when a job with a stream ends, it posts a message for its pruning time.
"""

from collections.abc import Iterable
from typing import Final
from zlib import crc32

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import MovePlan
from duly.client.jobs.dead_groups import pruned_at
from duly.features.merging import is_dissolved
from duly.features.streams import chunks
from duly.features.streams.chunks import FEATURE
from duly.model.clock import NEVER, NOW, When, after, resolve
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED
from duly.model.writes import Delete, Post, Remove
from duly.runtime.procedures import Procedure, Request, read

_KEEPERS: Final = 4
_JOBS_PER_TURN: Final = 100
_CHUNKS_PER_TURN: Final = 1000
_TIME_TO_READ: Final = after(60)
"""How long a stream stays at least, once its job has ended or its batch is taken apart, for live readers."""


def on_move(core: Core, plan: MovePlan) -> None:
    id, move = plan.job.id, plan.move
    if plan.job.state == "running":
        plan.writes.append(Delete(chunks.writer_key(id)))
    if is_dissolved(plan.notes):
        plan.writes.append(_reminder(id, _TIME_TO_READ))
    elif plan.cause == "remove" or plan.notes.merged_into:  # the reader of a merged job reads its target's stream
        plan.writes.append(_reminder(id, NOW))
    elif plan.ends and move.due != NEVER:
        now = core.client.clock()
        plan.writes.append(_reminder(id, max(move.due, _TIME_TO_READ, key=lambda due: resolve(due, now))))


def _reminder(id: str, due: When) -> Post:
    return Post(FEATURE, f"stream pruner:{crc32(id.encode()) % _KEEPERS}", id.encode(), due, wakes=due == NOW)


def prune(turn: Turn) -> Procedure[None]:
    """Take a turn of the keeper: delete the stream of each job that is gone, merged or due to be pruned."""
    del turn.messages[turn.batch_size(_JOBS_PER_TURN) :]
    ids = list(dict.fromkeys(message.body.decode() for message in turn.messages))
    jobs = {job.id: job for job in (yield from read(JobsById(ids)))}
    unwanted = []
    for id in ids:
        if (job := jobs.get(id)) is None or decode_notes(job.notes).merged_into:
            unwanted.append(id)
        elif job.state not in FINISHED:
            continue  # it has been retried, and will post again when it ends
        elif job.due <= turn.now:
            turn.add(Remove(job))  # in the same change, or a retry could go on from half a stream
            unwanted.append(id)
        elif pruned_at(job) != NEVER:
            turn.schedule(job.due, id.encode())
    deletions, unfinished = yield from _next_deletions(unwanted)
    turn.writes += deletions
    for id in unfinished:
        turn.schedule(NOW, id.encode())


def delete_now(ids: Iterable[str]) -> Procedure[None]:
    """Delete the streams of jobs that have been removed, without waiting for the keeper."""
    unfinished = list(ids)
    while unfinished:
        deletions, unfinished = yield from _next_deletions(unfinished)
        yield Request(deletions)


def _next_deletions(ids: list[str]) -> Procedure[tuple[list[Delete], list[str]]]:
    """Return the deletions of a page of each stream, and the ids of the streams that may have more."""
    if not ids:
        return [], []
    limit = max(_CHUNKS_PER_TURN // len(ids), 2)
    pages = (yield Request(reads=[chunks.chunks_after(id, 0, limit) for id in ids])).reads
    unfinished = [id for id, page in zip(ids, pages, strict=True) if len(page) == limit]
    return [Delete(record.key) for page in pages for record in page], unfinished
