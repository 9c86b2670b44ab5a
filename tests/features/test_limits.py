"""Concurrency limits and strict order, on the test clock.

That clock's worker runs one job at a time, so a handler sees a limit as the number of jobs that have been let through.
"""

import logging
from dataclasses import dataclass
from uuid import UUID

import pytest

import duly
from duly import Limit, Rate
from support.jobs import counts
from support.leftovers import callers_transaction, leftovers

PATIENT = duly.Retry(1, base=10, jitter=0)


def let_through(app):
    now = app.counts()
    return now["ready"] + now["running"]


def test_no_more_than_the_limit_are_let_through(app, jobs):
    seen = []

    @app.task(limit=Limit(concurrency=3))
    def work(number: int) -> None:
        seen.append((number, let_through(app)))

    app.enqueue_many(work.bind(number) for number in range(10))
    assert counts(app) == {"held": 10}
    jobs.drain()
    assert [number for number, _ in seen] == list(range(10))
    assert max(through for _, through in seen) == 3
    assert {job.attempts for job in app.jobs()} == {1}
    assert leftovers(app) == []


def test_each_key_has_its_own_limit_and_held_jobs_delay_nothing(app, jobs):
    @app.task(limit=Limit(concurrency=2, by="account"), queue="stuck")
    def sync(account: str) -> None: ...

    @app.task
    def other() -> None: ...

    app.pause("stuck")
    app.enqueue_many(sync.bind(account) for account in "aaaaabbbc")
    other.enqueue()
    jobs.drain()
    assert counts(app) == {"ready": 5, "held": 4, "done": 1}


def test_tasks_with_one_name_share_the_limit(app, jobs):
    @app.task(limit=Limit(concurrency=1, by="account", name="ledger"))
    def credit(account: int) -> None: ...

    @app.task(limit=Limit(concurrency=1, by="owner", name="ledger"))
    def debit(owner: int) -> None: ...

    app.pause("default")
    handles = [credit.enqueue(1), debit.enqueue(1), debit.enqueue(2)]
    jobs.drain()
    assert [app.get(handle.id).state for handle in handles] == ["ready", "held", "ready"]


def test_a_line_goes_by_priority_unless_it_is_ordered(app, jobs):
    ran = []

    @app.task(limit=Limit(concurrency=1))
    def loose(priority: int) -> None:
        ran.append(priority)

    @app.task(limit=Limit(ordered=True))
    def strict(priority: int) -> None:
        ran.append(priority)

    for task in (loose, strict):
        handles = [task.using(priority=priority).enqueue(priority) for priority in (1, 9, -5, 4)]
        assert [app.get(handle.id).priority for handle in handles] == [1, 9, -5, 4]
        jobs.drain()
        assert [app.get(handle.id).priority for handle in handles] == [1, 9, -5, 4]
    assert ran == [9, 4, 1, -5, 1, 9, -5, 4]


def test_a_job_that_waits_for_its_key_holds_nothing_that_other_keys_need(app, jobs):
    @app.task(limit=[Limit(concurrency=2), Limit(rate=Rate(1, per=60), by="user")])
    def mail(user: str) -> None: ...

    app.enqueue_many(mail.bind("busy") for _ in range(10))
    jobs.drain()
    quiet = mail.enqueue("quiet")
    jobs.drain()
    assert app.get(quiet.id).state == "done"
    assert counts(app) == {"done": 2, "held": 9}


def test_limits_listed_in_opposite_orders_do_not_deadlock(app, jobs):
    disk, network = Limit(concurrency=1, name="disk"), Limit(concurrency=1, name="network")
    seen = []
    upload = app.task(lambda: seen.append(let_through(app)), name="upload", limit=[disk, network])
    download = app.task(lambda: seen.append(let_through(app)), name="download", limit=[network, disk])
    app.enqueue_many([upload.bind(), download.bind()] * 3)
    jobs.drain()
    assert seen == [1] * 6


OUTCOMES = {
    "done": (lambda app: None, "done"),
    "failed": (lambda app: 1 / 0, "dead"),
    "aborted": (lambda app: throw(duly.Abort("no")), "dead"),
    "bad result": (lambda app: object(), "done"),
    "cancelled while running": (lambda app: app.cancel(duly.current().id), "cancelled"),
    "removed while running": (lambda app: app.remove(duly.current().id), None),
}
EVERYTHING = [Limit(ordered=True, by="key"), Limit(concurrency=1), Limit(rate=Rate(2, per=5))]


def throw(error):
    raise error


def test_every_end_of_a_run_frees_every_limit(app, jobs):
    @app.task(limit=EVERYTHING, retry=0)
    def work(key: str, outcome: str):
        return OUTCOMES[outcome][0](app)

    for outcome, (_, state) in OUTCOMES.items():
        first, second = work.enqueue("a", outcome), work.enqueue("a", "done")
        jobs.advance(5)
        assert [getattr(app.get(each.id), "state", None) for each in (first, second)] == [state, "done"], outcome
        assert leftovers(app) == [], outcome


@pytest.mark.parametrize("end", ["cancel", "remove"])
def test_a_job_that_is_ended_wherever_it_waits_frees_what_it_holds(app, jobs, end):
    @app.task(limit=EVERYTHING)
    def work(key: str) -> None: ...

    app.pause("default")
    ready = work.enqueue("a")
    jobs.drain()
    in_order, at_second_gate, delayed = work.enqueue("a"), work.enqueue("b"), work.using(delay=3).enqueue("a")
    survivors = [work.enqueue("a"), work.enqueue("b")]
    jobs.drain()
    doomed = [delayed, in_order, at_second_gate, ready]
    assert [app.get(each.id).state for each in doomed] == ["scheduled", "held", "held", "ready"]
    assert all(getattr(app, end)(each.id) for each in doomed)
    app.resume("default")
    assert jobs.drain() == 2
    assert {app.get(each.id).state for each in survivors} == {"done"}
    assert jobs.advance(5) == 0
    assert leftovers(app) == []


@pytest.mark.parametrize("error", [ValueError(), duly.Snooze(10)], ids=["retry", "snooze"])
@pytest.mark.parametrize(
    ("limit", "meanwhile"),
    [(Limit(concurrency=1), [0, 1, 2]), (Limit(ordered=True), [0]), ([Limit(ordered=True), Limit(rate=Rate(9))], [0])],
    ids=["lock", "ordered", "ordered with a rate"],
)
def test_only_the_head_of_an_order_keeps_its_place_while_it_pauses(app, jobs, limit, meanwhile, error):
    ran = []

    @app.task(limit=limit, retry=PATIENT)
    def work(number: int) -> None:
        ran.append(number)
        if ran == [0]:
            raise error

    app.enqueue_many(work.bind(number) for number in range(3))
    jobs.advance(9)
    assert ran == meanwhile
    jobs.advance(2)
    assert ran == ([0, 0, 1, 2] if meanwhile == [0] else [0, 1, 2, 0])
    assert leftovers(app) == []


def test_a_retry_waits_for_a_permit_like_any_job(app, jobs):
    @app.task(limit=Limit(concurrency=1), retry=PATIENT)
    def work() -> None:
        raise ValueError

    failing = work.enqueue()
    jobs.drain()
    app.pause("stuck")
    work.using(queue="stuck").enqueue()
    jobs.advance(20)
    assert (app.get(failing.id).state, app.get(failing.id).attempts) == ("held", 1)


def test_a_delayed_job_joins_the_end_of_an_order_when_it_falls_due(app, jobs):
    ran = []

    @app.task(limit=Limit(ordered=True))
    def work(word: str) -> None:
        ran.append(word)

    app.pause("default")
    work.using(delay=6, priority=9).enqueue("later")
    work.using(delay=5).enqueue("delayed")
    work.enqueue("first")
    work.enqueue("second")
    jobs.advance(6)
    work.enqueue("last")
    app.resume("default")
    jobs.drain()
    assert ran == ["first", "second", "delayed", "later", "last"]


def test_retrying_by_hand_skips_the_pause_but_no_limit(app, jobs):
    ran = []

    @app.task(limit=Limit(ordered=True), retry=PATIENT)
    def work(word: str) -> None:
        ran.append(word)
        if word == "head" and len(ran) == 1:
            raise ValueError

    head, held, cancelled = work.enqueue("head"), work.enqueue("held"), work.enqueue("cancelled")
    delayed = work.using(delay=60).enqueue("delayed")
    work.enqueue("behind")
    cancelled.cancel()
    jobs.drain()
    assert [app.retry(each.id) for each in (held, delayed, cancelled)] == [False, True, True]
    assert jobs.drain() == 0
    assert app.retry(head.id)
    jobs.advance(60)
    assert ran == ["head", "head", "held", "behind", "delayed", "cancelled"]
    assert leftovers(app) == []


def test_a_missed_deadline_frees_the_line(app, jobs):
    @app.task(limit=Limit(ordered=True), urgency=duly.Urgency(on_miss="dead"))
    def work() -> None: ...

    app.pause("stuck")
    late, behind = work.using(queue="stuck", deadline=10).enqueue(), work.enqueue()
    jobs.advance(11)
    assert (app.get(late.id).reason, app.get(behind.id).state) == ("DEADLINE_MISSED", "done")


def test_a_boost_breaks_no_order(app, jobs):
    ran = []

    @app.task(limit=Limit(ordered=True))
    def work(number: int) -> None:
        ran.append(number)

    app.pause("default")
    *_, urgent = work.enqueue(0), work.enqueue(1), work.using(deadline=100).enqueue(2)
    jobs.advance(90)
    app.resume("default")
    jobs.drain()
    assert ran == [0, 1, 2]
    assert app.get(urgent.id).priority > 0


def test_fused_and_replacement_jobs_meet_their_limits(app, jobs):
    ran, one_a_minute = [], Limit(rate=Rate(1, per=60), by="user")

    @app.batch(size=2, window=5, limit=one_a_minute)
    def notify(user: str, messages: list[int]) -> None:
        ran.append(messages)

    @app.task(limit=one_a_minute)
    def index(user: str, edition: int) -> None:
        ran.append(edition)

    for number in range(4):
        notify.enqueue("ada", number)
    jobs.drain()
    for edition in range(3):
        index.using(key="ada", on_conflict="replace").enqueue("ada", edition)
        jobs.drain()
    assert ran == [[0, 1], 0]
    jobs.advance(60)
    assert sorted(ran[2:], key=str) == [2, [2, 3]]


@dataclass
class Region:
    name: str
    zones: set[str]


def test_equal_values_have_one_key_however_they_were_given(app, jobs):
    id = UUID("6f1c1f0e-8d55-4a0b-9d5e-3d1f2b7c9a10")

    @app.task(limit=Limit(concurrency=1, by="account"), name="sync")
    def sync(account: UUID = id) -> None: ...

    @app.task(limit=Limit(concurrency=1, by="where"))
    def move(where: dict[str, Region]) -> None: ...

    same = [sync.enqueue(), sync.enqueue(id), app.send("sync", {"account": str(id).upper()})]
    assert len({app.get(each.id).line for each in same}) == 1
    one, two = Region("eu", set("abcdefgh")), Region("us", set())
    lines = [app.get(move.enqueue(where).id).line for where in ({"a": one, "b": two}, {"b": two, "a": one}, {"a": one})]
    assert lines[0] == lines[1] != lines[2]


def test_a_key_may_be_long_and_shows_in_no_name_or_log(app, jobs, caplog):
    caplog.set_level(logging.DEBUG)

    @app.task(limit=Limit(ordered=True, by="token"), retry=0)
    def work(token: str) -> None:
        raise ValueError

    handle = work.enqueue("hunter2\0" * 10_000)
    assert "hunter2" not in app.get(handle.id).line
    assert jobs.drain() == 1
    assert handle.id in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.stores("sqlite", "postgres")
def test_limits_hold_for_jobs_enqueued_within_a_transaction(app, jobs, url):
    ran = []

    @app.task(limit=EVERYTHING)
    def work(key: str, number: int) -> None:
        ran.append((number, let_through(app)))

    app.counts()
    with pytest.raises(KeyError), callers_transaction(url) as connection:
        work.within(connection).enqueue("a", -1)
        raise KeyError
    assert leftovers(app) == []
    with callers_transaction(url) as connection:
        for number in range(4):
            work.within(connection).enqueue("a", number)
    jobs.advance(10)
    assert ran == [(number, 1) for number in range(4)]
    assert leftovers(app) == []


@pytest.mark.stores("postgres")
def test_an_open_transaction_holds_up_no_job_of_the_same_key(app, jobs, url):
    ran = []

    @app.task(limit=Limit(ordered=True))
    def work(word: str) -> None:
        ran.append(word)

    app.counts()
    with callers_transaction(url) as connection:
        work.within(connection).enqueue("slow to commit")
        work.enqueue("quick")
        jobs.drain()
    jobs.drain()
    assert ran == ["quick", "slow to commit"]


@pytest.mark.stores("sqlite", "postgres")
def test_a_job_completed_within_a_transaction_frees_its_permit_once(app, jobs, url):
    seen = []

    @app.task(limit=Limit(concurrency=1))
    def work() -> None:
        seen.append(let_through(app))
        with callers_transaction(url) as connection:
            duly.current().complete(connection)

    app.enqueue_many(work.bind() for _ in range(3))
    jobs.drain()
    assert seen == [1, 1, 1]
    assert leftovers(app) == []
