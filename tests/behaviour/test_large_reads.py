"""Reads and writes that are too large for one exchange, and large values that are polled for."""

import asyncio
from collections import deque
from contextlib import closing

import pytest
from msgspec import msgpack

from duly.model.errors import StoreUnavailable
from duly.model.reads import Counts, JobsById, JobsInLane, Messages, RecordsByKey, RecordsByPrefix
from duly.model.writes import ABSENT, Add, Post, Put
from duly.runtime.procedures import Request, read, together, write
from duly.store.batching.batch import Batch, PendingRequest
from duly.store.batching.partial_reads import READS_PER_EXCHANGE
from duly.store.batching.sender import Sender
from support.redis_servers import ask
from support.sender import claim, ids, ids_of, insert, move
from support.traffic import Traffic

NUMBERS = range(20)
KEYS = [f"key {number:02}" for number in NUMBERS]
READS = [
    JobsInLane("ready", "mail", 15, bodies=True),
    JobsById(ids(*NUMBERS, 99), bodies=True),
    RecordsByKey(KEYS),
    RecordsByPrefix("key", 100),
    RecordsByPrefix("key", 15, reverse=True),
    Messages(15),
    Counts(),
]
KIB = 1024


@pytest.fixture
def client(app):
    client = app.core.client
    changes = [
        (insert(n, task=f"t{n}", body=bytes([n]) * 100), Put(KEYS[n], bytes([n]) * 100), Post("kind", "k", bytes(100)))
        for n in NUMBERS
    ]
    client.batcher.call(Request(changes))
    return client


def allow(client, budget, between=lambda: None):
    """Give every exchange this budget. Returns a list, which gets the number of items that each one reads."""
    items = []

    def intercept(exchange, send):
        exchange.budget = budget
        reply = send(exchange)
        items.append(sum(map(len, reply.reads)))
        between()
        return reply

    client.store.interceptor = intercept
    return items


def in_order(answers):
    return [sorted(found, key=repr) if index in (1, 2) else found for index, found in enumerate(answers)]


def test_a_procedure_gets_whole_answers_however_small_the_budget(client):
    async def many():
        return await asyncio.gather(*(client.arun(together(map(read, READS))) for _ in range(3)))

    whole = in_order(client.run(together(map(read, READS))))
    items = allow(client, 250)
    assert in_order(client.run(together(map(read, READS)))) == whole
    assert [in_order(answers) for answers in asyncio.run(many())] == [whole] * 3
    assert max(items) <= 4


def test_the_changes_of_a_request_apply_once_while_its_reads_go_on(client):
    allow(client, 250)
    answer = client.batcher.call(Request([Add("sum", 1), Put(KEYS[0], b"", ABSENT)], [READS[0], RecordsByKey(["sum"])]))
    jobs, [counter] = answer.reads
    assert (len(jobs), counter.count, counter.stamp, list(answer.refusals)) == (15, 1, answer.stamp, [1])


def test_requests_that_fit_the_budget_are_each_read_at_one_instant(client):
    """Three of them ask for more than the budget together, and a counter rises after each exchange."""
    reads = [RecordsByKey(["sum"]), JobsInLane("ready", "mail", 3, bodies=True), RecordsByKey(["sum"])]
    requests = [PendingRequest(Request(reads=reads), ()) for _ in range(3)]
    with closing(Sender(client.store, None)) as sender:
        allow(client, 450)
        sender.queue += requests
        while sender.queue:
            client.run(write(Add("sum", 1)))
            sender.send(sender.next_batch(), lambda error: False)
    sums = [[found[0].count for found in request.result().reads[:3:2]] for request in requests]
    assert [first for first, _ in sums] == [last for _, last in sums]
    assert len({first for first, _ in sums}) > 1


def test_a_job_that_moves_back_in_its_lane_meanwhile_is_given_once(client):
    [first] = client.run(read(JobsById(ids(0))))
    moves = deque([move(first, "ready", rank=1)])
    with closing(Sender(client.store, None)) as other:
        allow(client, 250, lambda: moves and other.exchange(Request([moves.pop()]), lambda error: False))
        jobs = client.run(read(JobsInLane("ready", "mail", 21, bodies=True)))
    assert ids_of(jobs) == ids(*NUMBERS[1:], 0)


def test_a_request_may_have_more_reads_than_an_exchange(client):
    reads = [RecordsByKey([KEYS[n % 20]]) for n in range(READS_PER_EXCHANGE + 30)]
    for changes in (), [Put("a", b""), Put("b", b"")]:  # the first has an exchange to itself
        assert [[found.key] for [found] in client.batcher.call(Request(changes, reads)).reads] == [
            r.keys for r in reads
        ]


def limit_size(client, requests=float("inf"), replies=float("inf")):
    """Make exchanges time out if they are over so many bytes, as on a slow network."""

    def intercept(exchange, send):
        if len(msgpack.encode(exchange)) > requests or len(msgpack.encode(reply := send(exchange))) > replies:
            raise StoreUnavailable("it timed out.")
        return reply

    client.store.interceptor = intercept


def test_a_reply_that_does_not_get_through_is_asked_for_in_parts(client):
    client.batcher.call(Request([insert(n, queue="large", body=bytes([n]) * 200 * KIB) for n in range(100, 120)]))
    limit_size(client, replies=700 * KIB)
    jobs = client.run(read(JobsInLane("ready", "large", 100, bodies=True)))
    assert [job.body for job in jobs] == [bytes([n]) * 200 * KIB for n in range(100, 120)]


@pytest.mark.stores("redis", "postgres")
def test_a_claim_whose_reply_does_not_get_through_still_gives_all_its_jobs(client):
    client.batcher.call(Request([insert(n, queue="large", body=bytes([n]) * 200 * KIB) for n in range(100, 120)]))
    limit_size(client, replies=700 * KIB)
    with closing(Sender(client.store, None)) as sender:
        jobs = sender.exchange(Batch(), lambda error: True, claim("large")).jobs
    assert [job.body for job in jobs] == [bytes([n]) * 200 * KIB for n in range(100, 120)]


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_large_changes_that_time_out_apply_once(client, lost):
    changes = [(insert(n, queue="large", body=bytes(300 * KIB)), Add("sum", 1)) for n in (*range(100, 120), 3)]
    if lost == "request":
        limit_size(client, requests=700 * KIB)
    else:

        def lose_one_reply(exchange, send):
            send(exchange)
            limit_size(client, requests=700 * KIB)
            raise StoreUnavailable("it timed out.")

        client.store.interceptor = lose_one_reply
    with closing(Sender(client.store, None)) as sender:
        reply = sender.exchange(Batch(changes, [RecordsByKey(["sum"])]), lambda error: True, claim("large", limit=1))
        assert ids_of(reply.jobs) == ids(100)
        assert {job.stamp for job in client.run(read(JobsInLane("ready", "large", 100)))} == {sender.stamp}
    assert (list(reply.refusals), reply.reads[0][0].count) == ([20], 20)


@pytest.mark.stores("redis")
def test_batches_all_run_although_redis_will_not_deliver_their_members_at_once(own_server, project):
    ask(own_server, "CONFIG", "SET", "client-output-buffer-limit", "normal 3mb 0 0")
    shop = project.module("""
        @app.batch(size=2, window=60)
        def gather(key: int, parts: list[str]) -> None:
            note(f"{key} {sum(map(len, parts))}")
    """)
    shop.app.enqueue_many(shop.gather.bind(key, "x" * 200 * KIB) for key in range(50) for _ in range(2))
    project.work()
    assert set(project.wait_for_lines(50, timeout=60)) == {f"{key} {400 * KIB}" for key in range(50)}


def test_a_large_value_is_not_read_again_until_it_changes(client):
    client.batcher.call(
        Request([insert(100, notes=bytes(50 * KIB), body=bytes(50 * KIB)), Put("large", bytes(50 * KIB))])
    )
    reads = [JobsById(ids(1, 100), bodies=True), RecordsByKey([KEYS[0], "large"])]

    def look():
        return [sorted(found, key=repr) for found in client.run(together(map(read, reads)))]

    first = look()
    look()
    traffic = Traffic(client.store)
    assert [look(), look()] == [first, first]
    assert traffic.received < 2 * KIB
    client.batcher.call(Request([move(first[0][1], "dead", notes=b"new"), Put("large", bytes(60 * KIB))]))
    (_, job), (_, record) = look()
    assert (job.notes, len(job.body), len(record.value)) == (b"new", 50 * KIB, 60 * KIB)
