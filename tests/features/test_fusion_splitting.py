"""A failed batch is split, so that one bad member does not harm the others."""

import random

import pytest

import duly
from support.flows import DAY, assert_nothing_is_left
from support.leftovers import leftovers


class Service:
    """Takes a batch whole or not at all. It refuses those with an item in `bad`, and every one while it is down."""

    def __init__(self, app, size, bad=(), error=ValueError, **options):
        self.bad, self.is_down, self.calls, self.taken = set(bad), False, [], []

        @app.batch(size=size, window=5, name="ingest", **options)
        def ingest(key: str, items: list[int]) -> list[int]:
            self.calls.append((duly.current().id, items))
            if self.is_down or self.bad.intersection(items):
                raise error("refused")
            self.taken += items
            return items

        self.ingest = ingest
        self.enqueue = lambda items: app.enqueue_many(ingest.bind("k", item) for item in items)


def failed(members):
    """The positions of the members whose handles raise. Each of the others has a result with its own item in it."""
    positions = set()
    for item, member in enumerate(members):
        try:
            assert item in member.result(0)
        except duly.JobFailed:
            positions.add(item)
    return positions


def test_retrying_a_member_retries_the_job_that_has_its_work(app, jobs):
    service = Service(app, 3, bad=[1], retry=0)
    members = service.enqueue(range(3))
    jobs.advance(600)
    poison = app.get(members[1].id)
    assert (poison.state, app.get(poison.merged_into).state) == ("done", "dead")
    service.bad.clear()
    assert [app.retry(member.id) for member in members] == [False, True, False]
    jobs.drain()
    assert (failed(members), sorted(service.taken)) == (set(), [0, 1, 2])


@pytest.mark.parametrize("error", [ValueError, duly.Abort])
def test_a_poison_item_dies_alone_and_can_be_retried(app, jobs, error):
    events = []
    app.on("job.*")(events.append)
    service = Service(app, 20, bad=[13], error=error)
    members = service.enqueue(range(20))
    jobs.advance(600)
    assert (failed(members), sorted(service.taken)) == ({13}, [n for n in range(20) if n != 13])
    [dead] = app.jobs(state="dead")
    assert (dead.meta["members"], dead.attempts) == ([members[13].id], 4 if error is ValueError else 1)
    assert [event.data["id"] for event in events if event.name == "job.dead"] == [dead.id]
    assert next(event.data["members"] for event in events if event.name == "job.split") == [m.id for m in members]
    assert len({id for id, _ in service.calls}) == len({(id, *items) for id, items in service.calls})
    assert leftovers(app) == []

    service.bad.clear()
    app.retry(dead.id)
    jobs.drain()
    assert (failed(members), len(service.taken)) == (set(), 20)
    jobs.advance(2 * DAY)
    assert (list(app.jobs()), leftovers(app)) == ([], [])


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    "bad", [[0], [63], range(20), range(0, 64, 2), *(random.Random(seed).sample(range(64), 9) for seed in range(3))]
)
@pytest.mark.slow
def test_any_number_of_poison_items_are_each_found(app, jobs, bad):
    service = Service(app, 64, bad, retry=0)
    members = service.enqueue(range(64))
    jobs.advance(DAY / 2)
    assert (failed(members), len(service.taken)) == (set(bad), 64 - len(bad))
    assert len(service.calls) <= 16 * len(bad)


def test_a_service_that_is_down_gets_few_calls_and_leaves_one_dead_batch(app, jobs):
    service = Service(app, 200)
    service.is_down = True
    members = service.enqueue(range(200))
    jobs.advance(60)
    assert len(service.calls) <= 12
    jobs.advance(3600)
    [dead] = app.jobs(state="dead")
    assert (len(service.calls) <= 20, dead.meta["members"], leftovers(app)) == (True, [m.id for m in members], [])

    service.is_down, service.bad = False, {7}
    app.retry(dead.id)
    jobs.advance(3600)
    assert failed(members) == {7}


def test_a_service_that_comes_back_during_a_split_gets_every_item_once(app, jobs):
    service = Service(app, 30)
    service.is_down = True
    members = service.enqueue(range(30))
    jobs.advance(60)
    service.is_down = False
    jobs.advance(600)
    assert (failed(members), sorted(service.taken), leftovers(app)) == (set(), list(range(30)), [])


@pytest.mark.parametrize("more", [[], [duly.Limit(concurrency=1)]])
def test_under_an_ordered_limit_no_item_overtakes_another(app, jobs, more):
    service = Service(app, 10, bad=[2, 7, 15], limit=[duly.Limit(ordered=True, by="key"), *more])
    members = service.enqueue(range(30))
    jobs.advance(3600)
    assert (failed(members), service.taken) == ({2, 7, 15}, [n for n in range(30) if n not in (2, 7, 15)])
    assert leftovers(app) == []


def test_a_batch_that_must_not_be_split_dies_whole(app, jobs):
    service = Service(app, 4, bad=[1], split=False)
    members = service.enqueue(range(4))
    jobs.advance(600)
    assert (failed(members), len(service.calls)) == ({0, 1, 2, 3}, 4)


def test_a_batch_dies_whole_rather_than_lose_the_item_of_a_removed_member(app, jobs):
    service = Service(app, 3, bad=[0])
    members = service.enqueue(range(3))
    jobs.drain()
    app.remove(members[2].id)
    jobs.advance(600)
    service.bad.clear()
    app.retry(app.get(members[0].id).merged_into)
    jobs.drain()
    assert (service.taken, leftovers(app)) == ([0, 1, 2], [])


def test_members_and_parts_can_be_cancelled_during_a_split(app, jobs):
    service = Service(app, 8, bad=[0], retry=0, limit=duly.Limit(ordered=True, by="key"))
    members = service.enqueue(range(9))
    jobs.drain()
    assert "in parts" in app.inspect.job(members[7].id).waiting.text
    assert members[7].cancel() and app.cancel(app.get(members[0].id).merged_into)
    jobs.advance(600)
    assert service.taken == [4, 5, 6, 8]
    app.retry(members[7].id)
    jobs.advance(5)
    assert (members[7].result(0), leftovers(app)) == ([7], [])


def test_only_the_poison_member_loses_its_idempotency_key(app, jobs):
    service = Service(app, 3, bad=[1])

    def enqueue():
        return [service.ingest.using(key=str(n), until=DAY).enqueue("k", n).created for n in range(3)]

    enqueue()
    jobs.advance(600)
    assert enqueue() == [False, True, False]


def test_workflow_steps_follow_their_members_through_a_split(app, jobs):
    service = Service(app, 6, bad=[4])

    @app.workflow
    async def load(flow: duly.Flow, item: int) -> list[int]:
        return await flow.run(service.ingest.bind("k", item))

    runs = [load.enqueue(item) for item in range(6)]
    jobs.advance(600)
    assert failed(runs) == {4}
    assert_nothing_is_left(app, jobs)


def test_a_schedule_does_not_overlap_a_member_whose_batch_is_being_split(app, jobs):
    service = Service(app, 2, bad=[0], retry=duly.Retry(1, base=100, jitter=0))
    service.enqueue([0])
    app.schedules.add("often", service.ingest.bind("k", 1), every=2)
    jobs.advance(190)
    assert [items for _, items in service.calls] == [[0, 1], [0, 1], [0]]


def test_a_member_that_makes_fuse_raise_dies_alone_whatever_fuse_did_to_the_others(app, jobs):
    def total(orders: list[dict[str, int]]) -> int:
        return sum(order.pop("cents") for order in orders)

    @app.batch(size=5, window=5, fuse=total)
    def book(cents: int) -> int:
        return cents

    members = [book.enqueue({"cents": 10} if n != 3 else {}) for n in range(5)]
    jobs.drain()
    assert [app.get(member.id).state for member in members] == ["done", "done", "done", "dead", "done"]
    assert sum(app.handle(job.id).result(0) for job in app.jobs(state="done") if not job.merged_into) == 40


def test_a_member_whose_key_a_migration_changes_takes_no_other_along(app, jobs, url, namespace):
    sent = []

    @app.batch(size=2, window=5, name="mail", version=2)
    def mail(user: str, texts: list[str]) -> None:
        sent.append((user, texts))

    with duly.App(url, namespace=namespace) as old, old.testing(url, now=jobs.now):

        @old.batch(size=2, window=5, name="mail")
        def old_mail(user: str, texts: list[str]) -> None: ...

        old_mail.enqueue("ada", "old")
    mail.migrate(from_version=1)(lambda arguments: arguments | {"user": "former ada"})
    mail.enqueue("ada", "new")
    jobs.drain()
    assert sorted(sent) == [("ada", ["new"]), ("former ada", ["old"])]


def test_a_batch_goes_out_in_time_for_its_earliest_deadline(app, jobs):
    missed = []
    app.on("job.deadline_missed")(missed.append)
    service = Service(app, 9, urgency=duly.Urgency(on_miss="dead"))
    service.ingest.enqueue("k", 0)
    jobs.advance(1)
    service.ingest.using(deadline=2).enqueue("k", 1)
    jobs.advance(0.9)
    assert service.taken == []
    jobs.advance(0.2)
    assert service.taken == [0, 1]
    jobs.advance(10)
    assert (missed, leftovers(app)) == ([], [])


@pytest.mark.parametrize("delay", ["a pause", "an ordered line", "no worker"])
def test_a_member_that_misses_its_deadline_dies_alone(app, jobs, delay):
    missed = []
    app.on("job.deadline_missed")(missed.append)
    service = Service(app, 3, urgency=duly.Urgency(on_miss="dead"), limit=duly.Limit(ordered=True, by="key"))
    late = 4 if delay == "an ordered line" else 1
    members = [service.ingest.using(deadline=60 if n == late else None).enqueue("k", n) for n in range(9)]
    if delay == "no worker":
        jobs.instant += 100 * 10**6
    else:
        app.pause("default")
        jobs.advance(100)
        app.resume("default")
    jobs.advance(10)
    assert service.taken == [n for n in range(9) if n != late]
    assert app.get(members[late].id).reason == "DEADLINE_MISSED"
    assert ([event.data["id"] for event in missed], leftovers(app)) == ([members[late].id], [])


def test_a_split_frees_its_ordered_line_when_its_task_stops_being_a_batch(app, jobs, url, namespace):
    limit = duly.Limit(ordered=True, by="key")
    service = Service(app, 4, bad=[0], retry=0, limit=limit)
    members = service.enqueue(range(4))
    jobs.drain()
    with duly.App(url, namespace=namespace) as other, other.testing(url, now=jobs.now) as later:

        @other.task(name="ingest", limit=limit)
        def plain(key: str, items: int | list[int]) -> None: ...

        later.advance(600)
        assert [other.handle(member.id).result(0) for member in members[2:]] == [None, None]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("poison", ["os._exit(1)", "time.sleep(60)"])
@pytest.mark.slow
def test_a_member_that_crashes_or_hangs_its_handler_dies_alone_while_others_are_awaited(project, poison):
    shop = project.module(f"""
        @app.batch(size=3, window=60, timeout={0.3 if "sleep" in poison else None}, retry=duly.Retry(0, base=0))
        async def ingest(items: list[int]) -> list[int]:
            if 1 in items:
                {poison.replace("time.", "await asyncio.")}
            return items
    """)
    members = shop.app.enqueue_many(shop.ingest.bind(n) for n in range(3))
    project.worker("--processes", "1")
    assert 0 in members[0].result(90) and 2 in members[2].result(90)
    with pytest.raises(duly.JobFailed, match="TIMEOUT" if "sleep" in poison else "WORKER_LOST"):
        members[1].result(90)
