"""A worker passes permits on in the commit that ends their jobs, to jobs that it has read ahead.

These run a real worker while the test clock stands still, so that what it has read never goes stale by chance.
"""

import pytest

import duly
from duly import Limit
from duly.client.extend.keepers import ANY_JOB, Turn, Watch
from duly.client.jobs.control import find_job
from duly.features.gates.gate import LEFT
from duly.model.clock import NEVER
from duly.model.rows import Inbox, Record
from duly.model.writes import ABSENT, Insert, Move, Post, Put
from duly.runtime.procedures import together, write
from duly.worker.keepers.inline.turns import InlineTurns
from duly.worker.settings import Settings
from duly.worker.worker import Worker
from support.jobs import counts
from support.leftovers import leftovers
from support.postgres import Database
from support.rows import watch_changes

LIMITS = {"ordered": Limit(ordered=True), "lock": Limit(concurrency=1, by="key")}  # neither uses permit handoff
either_limit = pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)


@pytest.fixture
def sent(app, jobs):
    return watch_changes(app)


def work(app):
    Worker(app.core, Settings(burst=True)).run()


def posts(sent):
    return [each for change in sent for each in change if type(each) is Post]


@either_limit
def test_permits_pass_on_with_no_message(app, sent, limit):
    ran = []
    task = app.task(name="task", limit=limit)(lambda number, key="": ran.append(number))
    app.enqueue_many(task.bind(number) for number in range(30))
    work(app)
    assert ran == list(range(30))
    assert sum(LEFT in post.body for post in posts(sent)) <= 1  # the end of the line may need a look
    assert leftovers(app) == []


@either_limit
def test_a_job_that_was_read_ahead_and_then_cancelled_does_not_run(app, sent, limit):
    ran = []

    @app.task(limit=limit)
    def task(number: int, key: str = "") -> None:
        ran.append(number)
        if number == 2:
            assert app.cancel(handles[3].id)

    handles = app.enqueue_many(task.bind(number) for number in range(6))
    work(app)
    assert ran == [0, 1, 2, 4, 5]
    assert (counts(app), leftovers(app)) == ({"done": 5, "cancelled": 1}, [])


@either_limit
def test_a_job_that_comes_straight_back_to_the_line_is_not_left_there(app, sent, limit):
    @app.task(limit=limit, retry=duly.Retry(3, base=0, jitter=0))
    def task(key: str = "") -> None:
        if duly.current().attempt < 3:
            raise ValueError

    task.enqueue()
    work(app)
    assert (counts(app), leftovers(app)) == ({"done": 1}, [])


@pytest.mark.stores("postgres")
@pytest.mark.parametrize("meets_a_lock", [False, True])
def test_a_turn_is_not_remembered_under_the_stamp_of_a_later_exchange(app, server, namespace, meets_a_lock):
    """A later turn may have written that stamp, which would then make this one's outdated state look current."""
    client = app.core.client
    inline = InlineTurns(app.core, keepers=None, on_commit=lambda turn: None, reads_ahead=True)
    turn = Turn(Inbox("kind", Record("keeper", ABSENT, NEVER), []), 0, [])
    turn.state, turn.watch = b"state", Watch(ANY_JOB)
    client.run(write(Put("neighbour", b"")))

    def let_go_after_one_try(exchange, send):
        reply = send(exchange)
        other.rollback()
        return reply

    with Database(server, namespace) as db:
        other = db.connect()
        if meets_a_lock:
            other.execute(f"select from {db.schema}.records where key = 'neighbour' for update")
        client.store.interceptor = let_go_after_one_try
        assert client.run(together([inline.commit(turn, turn.change()), write(Put("neighbour", b""))])) == [None, None]
    assert inline.watches == (0 if meets_a_lock else 1)


def move_to_the_front(app, handle):
    """As a deadline does, with no message to the limit's keeper."""
    job = app.core.client.run(find_job(handle.id))
    change = Move(job, job.state, job.place, -1, job.due, job.notes)
    assert app.core.client.run(write(change)) is None


@pytest.mark.parametrize(
    ("lasts", "order"), [(110_000, [0, 1, 7, 2, 3, 4, 5, 6]), (0, [0, 1, 2, 3, 4, 5, 6, 7])], ids=["slow", "quick"]
)
def test_a_job_that_moves_up_is_next_after_a_slow_job_and_is_never_left_behind(app, jobs, lasts, order):
    ran = []

    @app.task(limit=LIMITS["lock"])
    def task(number: int, key: str = "") -> None:
        ran.append(number)
        if number == 1:
            move_to_the_front(app, handles[7])
            jobs.instant += lasts

    handles = app.enqueue_many(task.bind(number) for number in range(8))
    work(app)
    assert (ran, leftovers(app)) == (order, [])


def test_a_bulk_enqueue_sends_one_message_for_each_change_and_no_change_is_huge(app, sent):
    task = app.task(name="task", limit=LIMITS["lock"])(lambda text, key="": None)
    app.enqueue_many([*(task.bind("") for _ in range(2500)), *(task.bind("x" * 900_000) for _ in range(12))])
    jobs = [[each for each in change if type(each) is Insert] for change in sent]
    assert [len(each) for each in jobs] == [1000, 1000, 510, 1, 1]
    assert len(posts(sent)) == 5
    assert counts(app) == {"held": 2512}


def test_jobs_with_and_without_keys_keep_their_order_in_one_bulk_enqueue(app, jobs):
    ran = []
    task = app.task(name="task", limit=LIMITS["ordered"])(lambda number: ran.append(number))
    app.enqueue_many((task.using(key=str(number)) if number % 5 == 4 else task).bind(number) for number in range(20))
    jobs.drain()
    assert ran == list(range(20))
