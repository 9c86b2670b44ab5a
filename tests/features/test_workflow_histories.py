"""Random workflows, cancelled and retried at random, while coroutines are dropped and turns fail to commit."""

import random
from collections import Counter
from contextlib import suppress

import pytest

import duly
from support.flows import Shop, assert_nothing_is_left
from support.unreliable_keepers import make_unreliable

KINDS = ["plain", "saga", "saga", "started", "all", "optional", "sleep", "wait", "shared", "common", "child"]
SAGAS = ("saga", "started", "all")
KEEPERS = ("workflow play 1", "signal")


def random_plan(rng, name, depth=0):
    plan = []
    for number in range(rng.randint(2, 6)):
        kind, step = rng.choice(KINDS[: -1 if depth == 2 else None]), f"{name}.{number}"
        plan.append([kind, step, random_plan(rng, step, depth + 1) if kind == "child" else rng.randint(0, 3)])
    return plan


def names_in(plan, kinds):
    for kind, name, detail in plan:
        if kind in kinds:
            yield name
        if kind == "child":
            yield from names_in(detail, kinds)


@pytest.mark.parametrize("seed", range(2))
def test_every_run_ends_whole_or_wholly_undone(app, jobs, monkeypatch, store_kind, seed):
    rng, shop, go = random.Random(f"{store_kind} {seed}"), Shop(app), app.signal("go")

    @app.workflow(name="play")
    async def play(flow: duly.Flow, plan: list) -> None:
        for kind, name, detail in plan:
            if kind == "saga":
                await shop.saga(flow, name, delay=detail)
            elif kind == "started":
                shop.saga(flow, name, delay=detail)
            elif kind == "all":
                await flow.all([shop.saga(flow, name), shop.do.using(delay=detail).bind(f"{flow.now()}")])
            elif kind == "plain":
                assert await flow.run(shop.do.bind(name)) == name.upper()
            elif kind == "optional":
                with suppress(duly.JobFailed):
                    await flow.run(shop.do.bind(name))
            elif kind == "shared":
                await flow.run(shop.do.using(key="shared", delay=detail).bind("shared"))
            elif kind == "common":
                await shop.saga(flow, "common", key="common", until=3600, delay=detail)
            elif kind == "sleep":
                await flow.sleep(detail)
            elif kind == "wait":
                with suppress(TimeoutError):
                    await flow.wait(go, key="k", timeout=detail)
            else:
                # A finished child is not undone with its parent, so its own steps have no undo here.
                await flow.run(play.bind([["optional" if k in SAGAS else k, n, d] for k, n, d in detail]))

    make_unreliable(app, rng, monkeypatch, KEEPERS)
    plans = [random_plan(rng, str(number)) for number in range(8)]
    names = [name for plan in plans for name in names_in(plan, KINDS)]
    handles = [play.enqueue(plan) for plan in plans]

    def check(plan, handle):
        job = app.get(handle.id)
        assert job.state in ("done", "dead", "cancelled"), (job, job.error, app.steps(job.id))
        for kind, name, _ in plan:
            if kind in SAGAS:
                assert effects[name] == (job.state == "done"), (name, job)
            elif kind == "common":
                assert effects["common"] == 1 or job.state != "done", job
            elif kind == "plain":
                assert effects[name] == 1 or (effects[name] == 0 and job.state != "done")

    effects, note = Counter(), shop._note

    def count(name):
        note(name)
        effects[name.lstrip("-")] += -1 if name.startswith("-") else 1
        return name

    shop._note = count
    for _ in range(25):
        shop.broken = set(rng.sample([*names, "common"], 4)) | {
            f"-{name}" for name in rng.sample([*names, "common"], 8)
        }
        for _ in range(rng.randint(0, 2)):
            rng.choice([app.cancel, app.retry, app.retry])(rng.choice(handles).id)
        if rng.random() < 0.2:
            app.inspect.retry_all(task=rng.choice([None, "do"]), state=rng.choice(["dead", "dead", "cancelled"]))
        if rng.random() < 0.3:
            go.send("k")
        jobs.advance(rng.choice([0, 0.5, 1]))
        assert all(effects[name] in (0, 1) for plan in plans for kind, name, _ in plan if kind in SAGAS)
        assert effects["common"] in (0, 1)
    shop.broken = set()
    jobs.advance(200)
    for job in list(app.jobs(task="undo", state="dead")):
        app.retry(job.id)
    jobs.advance(200)
    for plan, handle in zip(plans, handles, strict=True):
        check(plan, handle)
    for plan, handle in zip(plans, handles, strict=True):
        app.retry(handle.id)
        jobs.advance(200)
        assert app.get(handle.id).state == "done"
        check(plan, handle)
    assert_nothing_is_left(app, jobs)
