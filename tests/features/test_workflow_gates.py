"""Workflows that have a tenant or a limit, and whose steps have them too."""

import pytest

import duly
from support.flows import assert_nothing_is_left

PER_ACCOUNT = duly.Limit(concurrency=1, by="account", name="account")


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, tenants=duly.Tenants({"free": duly.Tier(concurrency=1)})) as app:
        yield app


@pytest.fixture
def whose(app):
    @app.task
    def whose() -> str | None:
        return duly.current().tenant

    return whose


def test_waiting_workflows_hold_up_neither_treplacement_tenant_nor_another(app, jobs, whose):
    @app.workflow
    async def nap(flow: duly.Flow) -> None:
        await flow.sleep(100)

    naps = [nap.using(tenant=f"t{number % 5}").enqueue() for number in range(10)]
    jobs.drain()
    assert app.tenants.list() == []
    own, other = whose.using(tenant="t0").enqueue(), whose.using(tenant="other").enqueue()
    naps[0].cancel()
    app.retry(naps[0].id)
    jobs.drain()
    assert (own.result(0), other.result(0)) == ("t0", "other")
    jobs.advance(100)
    assert (app.counts()["done"], app.tenants.list()) == (12, [])


@pytest.mark.parametrize(
    "limit",
    [None, duly.Limit(concurrency=1), duly.Limit(concurrency=1, ordered=True), duly.Limit(rate=duly.Rate(1))],
    ids=["none", "concurrency", "order", "rate"],
)
def test_steps_get_the_only_slot_of_treplacement_workflows_tenant(app, jobs, whose, limit):
    @app.workflow(limit=limit)
    async def pair(flow: duly.Flow) -> None:
        await flow.all([whose.using(tenant="acme").bind() for _ in range(2)])

    app.enqueue_many(pair.using(tenant="acme").bind() for _ in range(3))
    app.send(pair.name, {}, tenant="acme")
    jobs.advance(5)
    assert (app.counts()["done"], app.tenants.list()) == (12, [])


def test_steps_children_and_undos_belong_to_the_workflows_tenant(app, jobs, whose):
    seen = []

    @app.task
    def undo() -> None:
        seen.append(duly.current().tenant)

    @app.workflow
    async def child(flow: duly.Flow) -> list[str | None]:
        return [flow.tenant, await flow.run(whose.bind()), await flow.run(whose.using(tenant="own").bind())]

    @app.workflow
    async def parent(flow: duly.Flow) -> None:
        raise ValueError(await flow.run(child.bind(), undo=undo.bind()))

    handle, nobodys = parent.using(tenant="acme").enqueue(), child.enqueue()
    jobs.drain()
    assert (app.get(handle.id).error.message, seen) == ("['acme', 'acme', 'own']", ["acme"])
    assert nobodys.result(0) == [None, None, "own"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_step_that_needs_its_workflows_permit_fails_at_once(app, jobs, nested):
    @app.task(limit=PER_ACCOUNT)
    def touch(account: str) -> None: ...

    @app.workflow
    async def child(flow: duly.Flow, account: str) -> None:
        await flow.run(touch.bind(account))

    @app.workflow(limit=PER_ACCOUNT)
    async def move(flow: duly.Flow, account: str, to: str) -> None:
        await flow.run((child if nested else touch).bind(to))

    same, different = move.enqueue("a", "a"), move.enqueue("b", "c")
    jobs.drain()
    with pytest.raises(duly.JobFailed, match="limit on concurrency by key named account, where its workflow"):
        same.result(0)
    assert (different.result(0), app.counts()["held"]) == (None, 0)


def test_a_workflow_cannot_wait_for_itself_through_its_key(app, jobs):
    @app.workflow(unique=True)
    async def again(flow: duly.Flow) -> None:
        await flow.run(again.bind())

    handle = again.enqueue()
    jobs.drain()
    with pytest.raises(duly.JobFailed, match="would wait for itself"):
        handle.result(0)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_workflow_and_a_task_cannot_share_a_plain_concurrency_limit(order):
    app, limit = duly.App(), duly.Limit(concurrency=5, name="db")

    async def run(flow: duly.Flow) -> None: ...

    declare = [lambda: app.workflow(limit=limit)(run), lambda: app.task(limit=limit, name="step")(lambda: None)]
    declare[order[0]]()
    with pytest.raises(duly.InvalidOption, match="cannot share the concurrency limit 'db'"):
        declare[order[1]]()


def test_a_breaker_belongs_on_the_steps():
    with pytest.raises(duly.InvalidOption, match="a workflow has no breaker"):
        duly.App().workflow(breaker=duly.Breaker("stripe"))


def test_a_retried_workflow_that_is_replaced_before_it_resumes_leaves_no_history(app, jobs, whose):
    @app.workflow
    async def run(flow: duly.Flow, fails: bool) -> None:
        await flow.run(whose.bind())
        assert not fails

    keyed = run.using(key="k", on_conflict="replace")
    first = keyed.enqueue(True)
    jobs.drain()
    app.pause("default")
    app.retry(first.id)
    jobs.drain()
    replacement = keyed.enqueue(False)
    app.resume("default")
    jobs.drain()
    assert (first.result(0), replacement.result(0)) == (None, None)
    jobs.advance(2 * 24 * 3600)
    assert_nothing_is_left(app, jobs)
