"""Fair shares, on the test clock. Its worker has one slot, so two jobs of a queue are let through at a time."""

import random
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

import duly
from duly import Limit, Rate, Tenants, Tier
from support.jobs import counts
from support.leftovers import leftovers

TIERS = {"free": Tier(), "pro": Tier(weight=3), "capped": Tier(concurrency=1), "slow": Tier(rate=Rate(2, per=10))}


class Shop:
    """A tenant's tier is its name up to the first hyphen."""

    def __init__(self, stack, url, namespace, **options):
        options = {"tier_of": lambda tenant: tenant.partition("-")[0]} | options
        self.app = stack.enter_context(duly.App(url, namespace=namespace, tenants=Tenants(TIERS, **options)))
        self.jobs = stack.enter_context(self.app.testing(url))
        self.runs, self.during = [], lambda: None
        self.work = self.task("work")

    def task(self, name, **options):
        def work(number: int) -> None:
            self.runs.append((duly.current().tenant, number))
            self.during()

        return self.app.task(work, name=name, **options)

    def enqueue(self, tenant, count, task=None, **options):
        return self.app.enqueue_many(map((task or self.work).using(tenant=tenant, **options).bind, range(count)))

    @property
    def order(self):
        return [tenant for tenant, _ in self.runs]


@pytest.fixture
def open_shop(url, namespace):
    with ExitStack() as stack:
        yield lambda **options: Shop(stack, url, namespace, **options)


@pytest.fixture
def shop(open_shop):
    return open_shop()


@pytest.mark.parametrize(("policy", "pro"), [("weighted", 15), ("equal", 10), ("strict", 20)])
def test_each_policy_shares_the_slots_as_it_promises(open_shop, policy, pro):
    shop = open_shop(policy=policy)
    shop.enqueue("free", 20)
    shop.enqueue("pro", 20)
    assert shop.jobs.drain() == 40
    assert abs(shop.order[:20].count("pro") - pro) <= (policy != "strict")
    assert leftovers(shop.app) == []


@pytest.mark.stores("sqlite")
def test_a_newcomer_goes_ahead_of_everyones_backlog(shop):
    for number in range(5):
        shop.enqueue(f"free-{number}", 6, priority=9)
    shop.during = lambda: len(shop.runs) == 12 and shop.enqueue("free-new", 1)
    shop.jobs.drain()
    assert shop.order.index("free-new") <= 15


@pytest.mark.stores("sqlite")
def test_a_tenant_that_feeds_itself_one_job_at_a_time_gets_no_more_than_its_share(shop):
    shop.enqueue("pro", 18)
    shop.enqueue("free", 1)
    shop.during = lambda: shop.order[-1] == "free" and len(shop.runs) < 20 and shop.enqueue("free", 1)
    shop.jobs.drain()
    assert shop.order[:20].count("free") <= 6


def test_priorities_count_within_a_tenant(shop):
    for priority in (0, 5, 2):
        shop.work.using(tenant="free-a", priority=priority).enqueue(priority)
    shop.enqueue("free-b", 3, priority=100)
    shop.during = lambda: seen.append(shop.app.get(duly.current().id).priority)
    seen = []
    shop.jobs.drain()
    assert [number for tenant, number in shop.runs if tenant == "free-a"] == [5, 2, 0]
    assert Counter(shop.order[:4]) == {"free-a": 2, "free-b": 2}
    assert sorted(seen) == [0, 2, 5, 100, 100, 100]


@pytest.mark.stores("sqlite")
def test_a_job_with_no_tenant_is_plain(shop):
    shop.work.enqueue(0)
    assert counts(shop.app) == {"ready": 1}
    del shop.app.core.hooks.keepers["tenant"]
    assert shop.jobs.drain() == 1


def test_concurrency_is_capped_over_all_queues(shop):
    through = []
    shop.during = lambda: through.append(counts(shop.app).get("ready", 0) + 1)
    shop.enqueue("capped", 4)
    shop.enqueue("capped", 4, queue="mail")
    shop.jobs.drain()
    assert (through, leftovers(shop.app)) == ([1] * 8, [])


def test_a_rate_holds_its_tenant_alone(shop):
    shop.enqueue("slow", 5)
    shop.enqueue("free", 5)
    assert [shop.jobs.advance(seconds) for seconds in (0, 9, 1, 10, 10)] == [7, 0, 2, 1, 0]
    assert leftovers(shop.app) == []


def test_a_paused_queue_uses_up_nobodys_share(shop):
    """Not even with a job that was let through just before the pause."""
    shop.enqueue("capped", 3, queue="reports")
    shop.enqueue("free", 3, queue="reports")
    shop.during = lambda: len(shop.runs) == 1 and shop.app.pause("reports")
    shop.jobs.drain()
    shop.enqueue("capped", 2)
    shop.enqueue("free", 2)
    assert shop.jobs.drain() == 4
    assert counts(shop.app) == {"done": 5, "held": 5}
    shop.app.resume("reports")
    assert (shop.jobs.drain(), leftovers(shop.app)) == (5, [])


@pytest.mark.parametrize("limit", [Limit(concurrency=1), Limit(rate=Rate(1))], ids=["concurrency", "rate"])
@pytest.mark.stores("sqlite")
def test_a_limit_that_all_share_is_shared_fairly_and_holds_up_no_other_task(shop, limit):
    limited = shop.task("limited", limit=limit)
    shop.enqueue("free-a", 10, limited)
    shop.enqueue("free-b", 2, limited)
    plain = shop.enqueue("free-a", 3)
    shop.jobs.drain()
    assert {shop.app.get(handle.id).state for handle in plain} == {"done"}
    shop.jobs.advance(20)
    assert shop.order[:8].count("free-b") == 2
    assert (len(shop.runs), leftovers(shop.app)) == (15, [])


def test_delayed_retried_and_cancelled_jobs_pass_through_their_tenants_line(shop):
    late, cancelled = shop.enqueue("capped", 2, delay=5)
    failures = [ValueError(), duly.Snooze(3)]

    def fail():
        if failures:
            raise failures.pop()

    shop.during = fail
    cancelled.cancel()
    shop.enqueue("capped", 1)[0].cancel()
    assert shop.jobs.advance(4) == 0
    assert shop.jobs.advance(60) == 3
    assert (shop.app.get(late.id).state, leftovers(shop.app)) == ("done", [])


def test_batches_workflows_schedules_and_deadlines_use_their_tenants_share_too(shop):
    app, seen = shop.app, []

    @app.batch(size=2, window=5)
    def notify(user: str, messages: list[str]) -> None:
        seen.append((duly.current().tenant, messages))

    @app.workflow
    async def twice(flow: duly.Flow) -> None:
        await flow.all([shop.work.using(tenant="slow").bind(number) for number in (1, 2)])

    for text in "abc":
        notify.using(tenant="capped").enqueue("ada", text)
    flow = twice.using(tenant="capped").enqueue()
    shop.enqueue("slow", 3)
    shop.work.using(tenant="slow", deadline=9, key="urgent").enqueue(9)
    app.schedules.add("often", every=15, call=shop.work.using(tenant="slow").bind(15))
    assert shop.jobs.advance(10) > 0
    assert [number for _, number in shop.runs] == [0, 1, 9, 2]
    shop.jobs.advance(5)
    app.schedules.remove("often")
    shop.jobs.advance(3600)
    assert seen == [("capped", ["a", "b"]), ("capped", ["c"])]
    assert (len(shop.runs), app.get(flow.id).state) == (7, "done")


def test_any_text_names_a_tenant_or_a_queue(shop):
    names = ['a" in ["b', 'x","y', "c in [", "ü [all]", "\\" * 255, "left 1 done"]
    for name in names:
        shop.enqueue(name, 2, queue=name)
    assert [(each.name, each.waiting) for each in shop.app.tenants.list()] == [(name, 2) for name in sorted(names)]
    assert (shop.jobs.drain(), leftovers(shop.app)) == (12, [])


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: "gold", lambda: 7, lambda: None])
@pytest.mark.stores("sqlite")
def test_a_tier_of_that_fails_gives_the_default_tier(open_shop, answer):
    threads = []
    shop = open_shop(tier_of=lambda tenant: threads.append(threading.current_thread()) or answer(), default="slow")
    shop.enqueue("acme", 3)
    assert (shop.jobs.drain(), shop.jobs.advance(10)) == (2, 1)
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.stores("sqlite")
def test_tier_of_may_be_async_and_is_asked_again_after_refresh(open_shop):
    plans = ["slow"]

    async def tier_of(tenant):
        return plans[0]

    shop = open_shop(tier_of=tier_of, refresh=15)
    shop.enqueue("acme", 10)
    assert shop.jobs.drain() == 2
    plans[0] = "pro"
    assert (shop.jobs.advance(10), shop.jobs.advance(10)) == (2, 6)


def test_tiers_and_overrides_change_for_jobs_that_wait(shop):
    tenants = shop.app.tenants
    shop.enqueue("slow-a", 6)
    shop.enqueue("slow-b", 6)
    assert shop.jobs.drain() == 4
    assert [(each.name, each.tier, each.waiting, each.running) for each in tenants.list(count_to=3)] == [
        ("slow-a", "slow", 3, 0),
        ("slow-b", "slow", 3, 0),
    ]
    tenants.set_tier("slow", Tier(rate=Rate(3, per=10)))
    assert shop.jobs.drain() == 2
    tenants.override("slow-a", rate=Rate(4, per=10), weight=2)
    assert tenants.get("slow-a").terms == Tier(weight=2, rate=Rate(4, per=10))
    assert shop.jobs.drain() == 1
    tenants.override("slow-b", tier="pro")
    assert shop.jobs.drain() == 3
    tenants.override("slow-a"), tenants.override("slow-b"), tenants.set_tier("slow", None)
    assert tenants.tiers() == TIERS
    assert (shop.jobs.advance(30), leftovers(shop.app)) == (2, [])


@pytest.mark.stores("sqlite")
def test_a_turn_is_no_larger_for_many_tenants_and_a_deep_backlog(shop):
    shop.app.enqueue_many(shop.work.using(tenant=f"free-{number}").bind(0) for number in range(200) for _ in range(3))
    keepers, turns = shop.app.core.hooks.keepers, []
    keep = keepers["tenant"]

    def watched(turn):
        turns.extend([turn] * (len(shop.runs) > 2))
        return keep(turn)

    keepers["tenant"] = watched
    shop.during = lambda: len(shop.runs) == 8 and shop.app.pause("default")
    assert shop.jobs.drain() == 8
    assert 0 < max(len(turn.writes) for turn in turns) <= 10
    assert max(len(turn.state) for turn in turns) < 100


def test_a_random_mix_of_features_loses_nothing_and_passes_no_cap(shop):
    app, dice, handles = shop.app, random.Random(1), []
    breaker, retry = duly.Breaker("bank", failures=3, window=5, reset=4, probes=2), duly.Retry(2, base=1, jitter=0)
    limits = [[], [Limit(ordered=True, by="number"), Limit(concurrency=2)], [Limit(rate=Rate(2, per=3))]]
    tasks = [shop.task(f"task {n}", limit=limit, breaker=breaker, retry=retry) for n, limit in enumerate(limits)]
    most = []

    def during():
        most.append(sum(job.tenant == "capped" for state in ("ready", "running") for job in app.jobs(state=state)))
        if dice.random() < 0.35:
            raise dice.choice([ValueError(), ValueError(), ValueError(), duly.Abort("no"), duly.Snooze(1)])

    shop.during, opened = during, []
    app.on("breaker.opened")(opened.append)
    for _ in range(100):
        if (action := dice.random()) < 0.65 or not handles:
            options = {"priority": dice.randrange(3), "delay": dice.choice([0, 0, 2]), "queue": dice.choice("ab")}
            producer = dice.choice(tasks).using(tenant=dice.choice([*TIERS, None]), **options)
            handles.append(producer.enqueue(dice.randrange(2)))
        elif action < 0.77:
            dice.choice([app.cancel, app.remove, app.retry])(dice.choice(handles[-10:]).id)
        elif action < 0.85:
            dice.choice([app.pause, app.resume])("b")
        else:
            shop.jobs.advance(dice.choice([0, 1, 5]))
    app.resume("b")
    shop.jobs.advance(1000)
    app.breakers.reset("bank")
    shop.jobs.advance(10)
    assert (max(most), leftovers(app)) == (1, [])
    assert opened
    assert len(shop.runs) > 50


@pytest.mark.stores("sqlite")
def test_a_wrong_option_is_named_in_the_error(shop):
    for mistake, text in [
        (lambda: Tier(weight=0), "weight"),
        (lambda: Tier(rate=5), "must be a Rate"),
        (lambda: Tenants({"free": 1}), "dict of Tiers"),
        (lambda: Tenants(TIERS, default="gold"), "'free', 'pro'"),
        (lambda: Tenants(policy="fair"), "'weighted'"),
        (lambda: Tenants(tier_of={}), "must be a function"),
        (lambda: duly.App(tenants=TIERS), "must be a Tenants"),
        (lambda: duly.App().tenants.list(), "has no tiers"),
        (lambda: shop.app.tenants.override("acme", tier="gold"), "'free', 'pro'"),
        (lambda: shop.app.tenants.override("acme", wieght=2), "Did you mean weight"),
        (lambda: shop.app.tenants.override("acme", concurrency=0), "concurrency"),
    ]:
        with pytest.raises(duly.InvalidOption, match=text):
            mistake()
