"""Commits many jobs' changes with a few messages for each keeper, instead of one message for each job.

A coalesced message has the bodies of the original ones, one on each line.
"""

from collections import defaultdict
from typing import Any, Final

from duly.model.writes import ARRIVAL, Change, Check, Insert, Move, Post, Refusal, Write
from duly.runtime.procedures import Procedure, Request

_FEWEST_MESSAGES_SAVED: Final = 4
_ENTRIES_PER_MESSAGE: Final = 100  # a claim limits the number of messages, but not their size
# A change cannot be split over two exchanges.
_JOBS_PER_CHANGE: Final = 2000
_BYTES_PER_CHANGE: Final = 8 * 2**20


def commit_coalesced(changes: list[Change]) -> Procedure[dict[int, Refusal]]:
    """Commit the changes, and return the refusals by the index of their change.

    Changes that share a message must commit as one, with each of their `Check`s once. If that is refused, they are
    sent again one by one.
    """
    refusals: dict[int, Refusal] = {}
    start = 0
    while start < len(changes):
        count, refused = yield from _commit_some(changes[start : start + _JOBS_PER_CHANGE])
        refusals |= {start + index: refusal for index, refusal in refused.items()}
        start += count
    return refusals


def _commit_some(changes: list[Change]) -> Procedure[tuple[int, dict[int, Refusal]]]:
    """Commit as many of the first changes as fit in one. Return their number, and their refusals."""
    separate: list[int] = []  # the indices of the changes that cannot be coalesced
    jobs: list[Write] = []
    checks: dict[tuple[str, int], Check] = {}
    entries: dict[tuple[str, str, int, bool], list[bytes]] = defaultdict(list)
    room = _BYTES_PER_CHANGE
    change: Any
    for index, change in enumerate(changes):
        if room <= 0:
            changes = changes[:index]
            break
        if type(change) is not tuple:
            separate.append(index)
            continue
        job, posts = change[0], change[1:]
        for post in posts:
            if not (post.coalesces if type(post) is Post else type(post) is Check):
                if getattr(job, "rank", 0) == ARRIVAL:  # sent separately, it would jump its line
                    return len(changes), (yield Request(changes)).refusals
                separate.append(index)
                break
        else:
            jobs.append(job)
            if type(job) is Move or type(job) is Insert:
                room -= len(job.notes) + len(job.body or b"")
            for post in posts:
                if type(post) is Check:
                    checks[post.key, post.expect] = post
                else:
                    entries[post.kind, post.key, post.due, post.wakes].append(post.body)
    if sum(map(len, entries.values())) - len(entries) < _FEWEST_MESSAGES_SAVED:
        return len(changes), (yield Request(changes)).refusals
    messages = [
        Post(kind, key, b"\n".join(bodies[start : start + _ENTRIES_PER_MESSAGE]), due, wakes=wakes)
        for (kind, key, due, wakes), every in entries.items()
        for bodies in [list(filter(None, every)) or [b""]]
        for start in range(0, len(bodies), _ENTRIES_PER_MESSAGE)
    ]
    together = *jobs, *checks.values(), *messages
    first = (yield Request([*(changes[index] for index in separate), together])).refusals
    refusals = {separate[index]: refusal for index, refusal in first.items() if index < len(separate)}
    if len(separate) in first:
        coalesced = sorted(set(range(len(changes))).difference(separate))
        second = (yield Request([changes[index] for index in coalesced])).refusals
        refusals |= {coalesced[index]: refusal for index, refusal in second.items()}
    return len(changes), refusals
