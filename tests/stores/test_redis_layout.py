"""The store leaves in Redis only the keys that it should, and checks their format."""

import pytest

from duly.model.clock import SECOND
from duly.model.errors import StoreError, StoreUnavailable
from duly.model.reads import JobsById, JobsInLane, SearchFilter, SearchTag
from duly.model.writes import ARRIVAL, Add, Delete, Post, Put, Remove
from support.redis_clients import clients_fixture  # noqa: F401
from support.redis_servers import ask
from support.sender import acknowledge, ids, ids_of, insert, job_id, move

HOUR = 3600 * SECOND


@pytest.fixture
def sender(clients, redis_server):
    return clients.sender(redis_server.url)


@pytest.fixture
def prefix(namespace):
    return f"duly:{{{namespace}}}:"


def test_no_key_expires_and_only_the_format_and_receipts_outlast_the_data(redis_server, sender, prefix):
    sender.apply(
        insert(1, label="a", tenant="b"),
        insert(2, "scheduled", label="a"),
        insert(3, "held", rank=ARRIVAL, tenant="b"),
        Put("lasting", b""),
        Add("passing", 1, expires=-5),
        Post("kind", "keeper", b""),
    )
    first, second = sender.take("mail")
    (inbox,) = sender.inboxes("kind")
    sender.apply(reads=[JobsById(ids(1, 2, 3, 4), watch=True), JobsInLane("running", "worker", 1)])
    keys = ask(redis_server, "KEYS", f"{prefix}*")
    assert len(keys) == 21
    assert {ask(redis_server, "TTL", key) for key in keys} == {-1}

    outcomes = move(first, "done"), move(second, "dead"), Remove(sender.job(3))
    sender.apply(*outcomes, Delete("lasting"), acknowledge(inbox, retire=True))
    sender.now += 5
    assert sender.apply(prune=10).pruned == 3
    assert sorted(ask(redis_server, "KEYS", f"{prefix}*")) == [f"{prefix}meta", f"{prefix}senders"]


@pytest.mark.parametrize("sweep", ["a newcomer", "pruning"])
def test_receipts_go_once_their_senders_have_long_been_silent(clients, redis_server, sender, prefix, sweep):
    silent, active = clients.sender(redis_server.url), clients.sender(redis_server.url)
    for each in (silent, active) if sweep == "a newcomer" else (silent, active, sender):
        each.apply()
    active.now += 2 * HOUR
    active.apply(insert(1))
    sender.now += 3 * HOUR
    sender.apply(prune=int(sweep == "pruning"))

    remembered = {f"sender:{active.name}", f"sender:{sender.name}"}
    assert set(ask(redis_server, "HKEYS", f"{prefix}meta")) == {"format", *remembered}
    assert set(ask(redis_server, "ZRANGE", f"{prefix}senders", 0, -1)) == remembered
    assert active.connection.exchange(active.last).refusals == {}


def test_an_older_format_is_raised_by_the_first_exchange(redis_server, sender, prefix):
    sender.apply(insert(1))
    ask(redis_server, "HSET", f"{prefix}meta", "format", 1)
    assert ids_of(sender.take("mail")) == ids(1)
    assert ask(redis_server, "HGET", f"{prefix}meta", "format") == "2"


def test_the_old_jobs_of_a_large_namespace_are_indexed_by_task_as_it_is_pruned(redis_server, sender, prefix):
    sender.apply(*[insert(n, task="common" if n % 500 else "rare", notes=b"x" * 2000) for n in range(1, 5001)])
    ask(redis_server, "DEL", f"{prefix}task:rare", f"{prefix}task:common")
    ask(redis_server, "HSET", f"{prefix}meta", "format", 1)
    sender.apply()
    assert ask(redis_server, "HEXISTS", f"{prefix}meta", "indexed up to")
    for _ in range(5):
        sender.apply(prune=1)
    assert not ask(redis_server, "HEXISTS", f"{prefix}meta", "indexed up to")
    assert len(sender.read(SearchTag("task", "rare", None, SearchFilter(), 99, 99))) == 10


def test_a_newer_format_is_refused_even_on_an_open_connection(redis_server, sender, prefix):
    sender.apply()
    assert ask(redis_server, "HGET", f"{prefix}meta", "format") == "2"
    ask(redis_server, "HSET", f"{prefix}meta", "format", 12)
    with pytest.raises(StoreError, match=r"format 12, but .* only up to format 2\.") as raised:
        sender.apply(insert(1))
    assert not isinstance(raised.value, StoreUnavailable)
    assert ask(redis_server, "EXISTS", f"{prefix}jobs") == 0


def test_a_row_or_a_body_that_was_deleted_by_hand_blocks_nothing(redis_server, sender, prefix):
    sender.apply(insert(1), insert(2, "scheduled"), insert(3, "done"), insert(4), insert(5))
    ask(redis_server, "HDEL", f"{prefix}jobs", *ids(1, 2, 3))
    ask(redis_server, "HDEL", f"{prefix}bodies", job_id(4))
    sender.apply(prune=10)
    jobs = sender.take("mail")
    assert ids_of(jobs) == ids(4, 5)
    assert [job.body for job in jobs] == [None, b"body"]


def test_moves_do_not_write_the_body_again(redis_server, sender):
    def bytes_logged():
        return int(ask(redis_server, "INFO", "persistence").partition("aof_current_size:")[2].split()[0])

    ask(redis_server, "CONFIG", "SET", "auto-aof-rewrite-percentage", 0)
    sender.apply(insert(1, "scheduled", body=b"x" * 2**20))
    before = bytes_logged()
    sender.apply(move(*sender.take("mail"), "done"))
    assert 0 < bytes_logged() - before < 10_000
