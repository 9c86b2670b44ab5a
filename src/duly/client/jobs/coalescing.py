"""Commits many jobs' changes with a few messages for each keeper, not one for each job."""

from collections import defaultdict
from typing import Any, Final

from duly.model.writes import ARRIVAL, Change, Insert, Move, Post, Refusal, Write
from duly.runtime.procedures import Procedure, Request

_WORTH_JOINING: Final = 4
_LINES_PER_MESSAGE: Final = 100  # a claim bounds an inbox by its messages, not by their size
# A change cannot be split over two exchanges.
_JOBS_PER_CHANGE: Final = 2000
_BYTES_PER_CHANGE: Final = 8 * 2**20


def commit_coalesced(changes: list[Change]) -> Procedure[dict[int, Refusal]]:
    """Changes that share a message must commit as one. If that is refused, they go again one by one."""
    refusals: dict[int, Refusal] = {}
    start = 0
    while start < len(changes):
        count, refused = yield from _commit_some(changes[start : start + _JOBS_PER_CHANGE])
        refusals |= {start + index: refusal for index, refusal in refused.items()}
        start += count
    return refusals


def _commit_some(changes: list[Change]) -> Procedure[tuple[int, dict[int, Refusal]]]:
    """As many from the head as one change can hold. Gives their number too."""
    apart: list[int] = []
    jobs: list[Write] = []
    lines: dict[tuple[str, str, int, bool], list[bytes]] = defaultdict(list)
    room = _BYTES_PER_CHANGE
    change: Any
    for index, change in enumerate(changes):
        if room <= 0:
            changes = changes[:index]
            break
        if type(change) is not tuple:
            apart.append(index)
            continue
        job, posts = change[0], change[1:]
        for post in posts:
            if type(post) is not Post or not post.coalesces:
                if getattr(job, "rank", 0) == ARRIVAL:  # set apart, it would jump its line
                    return len(changes), (yield Request(changes)).refusals
                apart.append(index)
                break
        else:
            jobs.append(job)
            if type(job) is Move or type(job) is Insert:
                room -= len(job.notes) + len(job.body or b"")
            for post in posts:
                lines[post.kind, post.key, post.due, post.wakes].append(post.body)
    if sum(map(len, lines.values())) - len(lines) < _WORTH_JOINING:
        return len(changes), (yield Request(changes)).refusals
    messages = [
        Post(kind, key, b"\n".join(bodies[start : start + _LINES_PER_MESSAGE]), due, wakes=wakes)
        for (kind, key, due, wakes), every in lines.items()
        for bodies in [list(filter(None, every)) or [b""]]
        for start in range(0, len(bodies), _LINES_PER_MESSAGE)
    ]
    first = (yield Request([*(changes[index] for index in apart), (*jobs, *messages)])).refusals
    refusals = {apart[index]: refusal for index, refusal in first.items() if index < len(apart)}
    if len(apart) in first:
        joined = sorted(set(range(len(changes))).difference(apart))
        second = (yield Request([changes[index] for index in joined])).refusals
        refusals |= {joined[index]: refusal for index, refusal in second.items()}
    return len(changes), refusals
