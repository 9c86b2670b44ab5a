"""Random trees of branches, whose steps end in random orders, while coroutines are dropped and turns fail to commit."""

import random
from collections import Counter
from contextlib import suppress
from zlib import crc32

import pytest

import duly
from support.flows import Shop, assert_nothing_is_left
from support.rows import record_keys
from support.unreliable_keepers import make_unreliable

LEAVES = ["plain", "saga", "by result", "sleep", "wait", "shared"]
FORKS = ["all", "limited", "tolerant"]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


def random_tree(rng, name, forks, depth=0):
    """A list of [kind, name, children], where each child is a tree."""
    tree = []
    for number in range(rng.randint(1, 3)):
        kind, node = rng.choice(forks if rng.random() < (0.8, 0.4, 0)[depth] else LEAVES), f"{name}.{number}"
        children = range(rng.randint(2, 3) if kind in forks else 0)
        tree.append([kind, node, [random_tree(rng, f"{node}/{each}", forks, depth + 1) for each in children]])
    return tree


class Player:
    """A workflow that runs a tree. `effects` counts each step's runs, less its undos."""

    def __init__(self, app, rng, monkeypatch):
        self.shop = shop = Shop(app)
        self.effects, self.fails = Counter(), lambda name: False
        self.go = app.signal("go", int)
        shop._note = self._note

        @app.workflow(name="play")
        async def play(flow: duly.Flow, tree: list, timing: int, shares: bool) -> tuple[list, list[str], list[int]]:
            ended, signals = [], []

            async def leaf(kind, name):
                delay = crc32(f"{timing} {name}".encode()) % 4
                call = shop.do.using(delay=delay).bind(f"{timing} {name}")
                if kind == "sleep":
                    await flow.sleep(delay)
                elif kind == "wait":
                    with suppress(TimeoutError):
                        signals.append(await flow.wait(self.go, key=flow.id, timeout=delay))
                elif kind == "shared":
                    await flow.run(shop.do.using(key="shared", delay=delay).bind("shared"))
                elif kind == "plain":
                    await flow.run(call)
                else:
                    undo = shop.undo.bind(f"{timing} {name}") if kind == "saga" else shop.undo.bind
                    assert await flow.run(call, undo=undo) == f"{timing} {name}"
                    return f"{timing} {name}" if shares else name
                if shares:  # a replay in another order would give this step other arguments, and stall
                    await flow.run(shop.do.bind(f"seen {crc32(repr(ended).encode())}"))
                return None

            async def run(tree):
                results = []
                for kind, name, children in tree:
                    if kind == "race":
                        results.append(await flow.race(map(run, children)))
                    elif children:
                        errors, limit = "return" if kind == "tolerant" else "raise", 2 if kind == "limited" else None
                        values = await flow.all(map(run, children), limit=limit, errors=errors)
                        results.append([each for each in values if not isinstance(each, duly.DulyError)])
                    else:
                        results.append(await leaf(kind, name))
                    ended.append(name)
                return results

            return await run(tree), ended, signals

        self.play = play
        make_unreliable(app, rng, monkeypatch, ["workflow play 1", "signal"])

    def _note(self, name):
        if self.fails(name):
            raise ValueError(name)
        if name.startswith("-") and not self.effects[name[1:]]:  # its step must have been cancelled as it started
            app = self.shop.app
            started = (job for job in app.jobs(task="do", state="cancelled") if job.started_at)
            if any(app.inspect.job(job.id).arguments["name"] == name[1:] for job in started):
                return name
        self.effects[name.lstrip("-")] += -1 if name.startswith("-") else 1
        return name


def nodes(tree):
    for kind, name, children in tree:
        yield kind, name
        for child in children:
            yield from nodes(child)


def flat(value):
    return [leaf for each in value for leaf in flat(each)] if isinstance(value, list) else [value]


@pytest.mark.parametrize("seed", SEEDS)
def test_branches_give_the_same_result_in_any_order_and_each_step_runs_once(app, jobs, monkeypatch, seed):
    rng = random.Random(seed)
    player, tree = Player(app, rng, monkeypatch), [["all", "", [random_tree(rng, name, FORKS, 1) for name in "123"]]]
    handles = [player.play.enqueue(tree, timing, False) for timing in range(4)]
    jobs.advance(100)
    results, orders, _ = zip(*(handle.result(0) for handle in handles), strict=True)
    assert all(result == results[0] for result in results)
    assert len(set(map(tuple, orders))) > 1
    assert {count for name, count in player.effects.items() if name != "shared"} == {1}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_replay_decides_races_alike_and_losers_keep_no_work_or_signal(app, jobs, monkeypatch, seed):
    rng = random.Random(seed)
    player, trees = Player(app, rng, monkeypatch), [random_tree(rng, "", [*FORKS, "race", "race"]) for _ in range(3)]
    handles = [player.play.enqueue(tree, timing, True) for timing, tree in enumerate(trees)]
    for number in range(8):
        for handle in handles:
            player.go.send(handle.id, number)
        jobs.advance(1)
    jobs.advance(100)

    for timing, (tree, handle) in enumerate(zip(trees, handles, strict=True)):
        result, _, signals = handle.result(0)
        sagas = [f"{timing} {name}" for kind, name in nodes(tree) if kind in ("saga", "by result")]
        assert [player.effects[name] for name in sagas] == [name in flat(result) for name in sagas]
        kept = [key for key in record_keys(app) if key.startswith(player.go.keeper_key(handle.id) + ":")]
        assert (len(set(signals)), len(kept)) == (len(signals), 8 - len(signals))
    assert_nothing_is_left(app, jobs)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_branches_that_fail_and_are_cancelled_and_retried_end_whole_or_wholly_undone(app, jobs, monkeypatch, seed):
    rng = random.Random(seed)
    player, trees = Player(app, rng, monkeypatch), [random_tree(rng, "", ["all", "limited", "race"]) for _ in range(3)]
    handles = [player.play.enqueue(tree, timing, True) for timing, tree in enumerate(trees)]

    def check():
        for timing, (tree, handle) in enumerate(zip(trees, handles, strict=True)):
            job = app.get(handle.id)
            assert job.state in ("done", "dead", "cancelled"), (job.error, app.inspect.job(job.id).waiting)
            kept = flat(handle.result(0)[0]) if job.state == "done" else []
            sagas = [f"{timing} {name}" for kind, name in nodes(tree) if kind in ("saga", "by result")]
            assert [player.effects[name] for name in sagas] == [name in kept for name in sagas]

    player.fails = lambda name: rng.random() < 0.1
    for _ in range(20):
        if rng.random() < 0.5:
            rng.choice([app.cancel, app.retry, app.retry, app.retry])(rng.choice(handles).id)
        if rng.random() < 0.15:
            app.inspect.retry_all(task=rng.choice([None, "do"]))
        jobs.advance(1)
    player.fails = lambda name: False
    jobs.advance(100)
    app.inspect.retry_all(task="undo")
    jobs.advance(100)
    check()
    for handle in handles:
        app.retry(handle.id)
    jobs.advance(100)
    assert [app.get(handle.id).state for handle in handles] == ["done"] * 3
    check()
    assert_nothing_is_left(app, jobs)
