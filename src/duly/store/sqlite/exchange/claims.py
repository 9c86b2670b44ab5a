"""This module claims and prunes: the parts of an exchange in which the store chooses the jobs."""

from itertools import chain, islice
from operator import attrgetter
from typing import Final

from msgspec.json import Decoder, decode

from duly.model.clock import NEVER
from duly.model.reads import LANE_START
from duly.model.rows import Inbox, Message, Row
from duly.store.contract import MESSAGES_PER_INBOX, PROMOTIONS_PER_CLAIM, Claim, Lane, Reply
from duly.store.sqlite.exchange.commit import Commit
from duly.store.sqlite.exchange.reads import ByteBudget, FoundJobs, load_bodies, packable_within, records_by_key
from duly.store.sqlite.exchange.sql import as_json

_decode_keepers: Final = Decoder(list[tuple[str, str, int, list[tuple[int, int, int]]]]).decode
_decode_tuples: Final = Decoder(list[tuple[str, ...]]).decode
_counted_as: Final = attrgetter("queue", "task", "state")


def claim_work(commit: Commit, claim: Claim, reply: Reply, budget: int) -> None:
    """Carry out a `Claim`, and put the jobs and keepers that it takes in the reply."""
    now = commit.now
    lanes, scheduled_due, keeper_due = _find_work(commit, claim)
    if scheduled_due <= now:
        reply.promoted = _promote(commit)
        lanes, scheduled_due, keeper_due = _find_work(commit, claim)
    if keeper_due <= now and claim.keepers:
        reply.keepers = _take_keepers(commit, claim, budget)
        keeper_due = _find_work(commit, claim)[2]
    reply.next_due = min(scheduled_due, keeper_due)
    if lanes and claim.limit:
        reply.jobs, more = _take_jobs(commit, claim, lanes, budget)
        if more:
            reply.next_due = min(now, reply.next_due)


def _find_work(commit: Commit, claim: Claim) -> tuple[list[Lane], int, int]:
    """Return the unpaused lanes that have jobs, and when the next scheduled job and the next keeper are due."""
    lanes = as_json([(lane.state, lane.place, lane.unless) for lane in claim.lanes])
    found, job_due, keeper_due = commit.sql.row(
        "survey", {"lanes": lanes, "kinds": as_json(list(claim.kinds)), "now": commit.now}
    )
    return [claim.lanes[index] for index in decode(found)], job_due or NEVER, keeper_due or NEVER


def _promote(commit: Commit) -> list[str]:
    """Make due jobs ready, and return their queues."""
    rowids, jobs = commit.sql.row("due_jobs", {"now": commit.now, "limit": PROMOTIONS_PER_CLAIM})
    commit.sql.run("advance_jobs", {"state": "ready", "place": None, "stamp": commit.stamp + 1, "rowids": rowids})
    promoted = _decode_tuples(jobs)
    commit.recount(promoted, "ready")
    return list({queue for queue, _, _ in promoted})


def _take_jobs(commit: Commit, claim: Claim, lanes: list[Lane], budget: int) -> tuple[list[Row], bool]:
    """Make jobs from the heads of the lanes running. Return them, and whether any are left."""
    heads = [(lane.state, lane.place, *LANE_START) for lane in lanes[: claim.limit]]
    share = -(-claim.limit // len(heads))  # rounded up
    packable = packable_within(budget, claim.limit)
    found = FoundJobs(commit.sql, "jobs_in_lanes", True, True, packable, lanes=as_json(heads), limit=share)
    shares = found.by_lane(len(heads))
    jobs = list(islice(chain.from_iterable(shares), claim.limit))
    if found.size >= budget:
        jobs = ByteBudget(budget).take(jobs, found.sizes_of(jobs))
    found.load_large_blobs(jobs)
    commit.recount(map(_counted_as, jobs), "running")
    worker_id, stamp = claim.worker_id, commit.stamp + 1
    for job in jobs:
        job.state, job.place, job.stamp = "running", worker_id, stamp
    rowids = [number for number, row in zip(found.rowids, found.rows, strict=True) if row.state == "running"]
    commit.sql.run("advance_jobs", {"state": "running", "place": worker_id, "stamp": stamp, "rowids": as_json(rowids)})
    has_left_jobs = len(heads) < len(lanes) or len(jobs) < len(found.rows)
    return jobs, has_left_jobs or (share in map(len, shares) and bool(_find_work(commit, claim)[0]))


def _take_keepers(commit: Commit, claim: Claim, budget: int) -> list[Inbox]:
    """Claim the keepers that have due messages, and return their inboxes."""
    sql, now = commit.sql, commit.now
    asked = {"kinds": as_json(list(claim.kinds)), "now": now, "limit": claim.keepers, "messages": MESSAGES_PER_INBOX}
    taken: dict[str, tuple[str, list[Message]]] = {}
    sizes: list[int] = []
    left = budget
    for key, kind, value_size, due in _decode_keepers(sql.row("due_keepers", asked)[0]):
        inbox = ByteBudget(budget)
        due = inbox.take(due, [size for _, _, size in due])
        taken[key] = kind, [Message(id, instant) for id, instant, _ in due]
        sizes += [size for _, _, size in due]
        if (left := left - value_size - (budget - inbox.left)) <= 0:
            break
    keys = as_json(list(taken))
    sql.run("hold_inboxes", {"keys": keys, "until": now + claim.keeper_timeout, "worker": claim.worker_id})
    sql.run("stamp_records", {"keys": keys, "stamp": commit.stamp + 1, "now": now, "never": NEVER})
    records = {record.key: record for record in records_by_key(sql, list(taken), now)}
    load_bodies(sql, [message for _, messages in taken.values() for message in messages], sizes)
    return [Inbox(kind, records[key], messages) for key, (kind, messages) in taken.items()]


def prune(commit: Commit, limit: int) -> int:
    """Delete up to `limit` expired jobs and as many expired records, and return how many went."""
    sql, expiry = commit.sql, {"now": commit.now, "limit": limit}
    sql.run("count_new_jobs")
    stamps, jobs = sql.row("expired_jobs", expiry)
    commit.recount(_decode_tuples(jobs), None)
    return (commit.delete_jobs(stamps) if stamps != "{}" else 0) + sql.run("delete_expired_records", expiry)
