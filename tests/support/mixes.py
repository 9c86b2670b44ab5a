"""Draws a random mix of features for one task, and declares the program that uses it."""

from contextlib import suppress
from dataclasses import dataclass

import duly

LIMITS = {
    "slots": lambda: duly.Limit(concurrency=2, name="slots"),
    "weight": lambda: duly.Limit(concurrency=4, cost=lambda item: 1 + len(item) % 3, name="weight"),
    "host": lambda: duly.Limit(concurrency=1, by=lambda site: site.upper(), name="host"),
    "order": lambda: duly.Limit(ordered=True, by="site", name="order"),
    "short rate": lambda: duly.Limit(rate=duly.Rate(2, per=1), by="site", name="short rate"),
    "tokens": lambda: duly.Limit(rate=duly.Rate(9, per=12), cost=lambda item: len(item) % 4, name="tokens"),
}
RATES = ("short rate", "tokens")
FEATURES = ("keys", "deadlines", "tenants", "groups", "workflows", "streams", "own retries")
OPERATIONS = ("cancel", "remove", "retry", "pause", "override", "kill", "freeze", "second worker")
STEPS = ("run", "undo", "optional", "start", "all", "branches", "race", "child", "restart")


@dataclass
class Mix:
    """What one example uses. Each leaves much out, since a fault often hides behind another feature's effects."""

    kind: str
    limits: list[str]
    features: list[str]
    operations: list[str]
    options: dict

    @classmethod
    def draw(cls, rng):
        kind = rng.choice(["task", "task", "batch", "each", "each"])
        options = {"retry": rng.randint(0, 2), "on_miss": rng.choice(["run", "dead"])}
        options |= rng.choice([{}, {}, {"keep": 0}, {"keep": 3}]) | rng.choice([{}, {}, {}, {"on_crash": "dead"}])
        if kind != "task":
            options |= {"size": rng.randint(2, 4), "window": rng.choice([0.5, 2]), "split": rng.random() < 0.8}
        features, operations = ([each for each in some if rng.random() < 0.6] for some in (FEATURES, OPERATIONS))
        return cls(kind, rng.sample(sorted(LIMITS), rng.choice([0, 1, 1, 2, 3])), features, operations, options)

    def draw_options(self, rng):
        """Return options for `.using`, as plain data that a workflow can take as an argument."""
        options = rng.choice([{}, {}, {"delay": 1}, {"delay": 3}, {"priority": 5}])
        if "keys" in self.features and rng.random() < 0.6:
            policy = rng.choice(["keep", "raise", "replace", "debounce"])
            options |= {"key": rng.choice("kl"), "on_conflict": policy, "until": rng.choice(["finished", "started", 6])}
            options |= {"delay": 1, "max_wait": 3} if policy == "debounce" else {}
        if "deadlines" in self.features and rng.random() < 0.5:
            options["deadline"] = rng.choice([4, 8, 30])
        if "tenants" in self.features and rng.random() < 0.7:
            options["tenant"] = rng.choice(["acme", "acme", "bolt"])
        if "own retries" in self.features and rng.random() < 0.5:
            options["retry"] = rng.randint(0, 3)
        return options


class Program:
    """An app with a mix's task, a workflow whose steps are its jobs, and groups' callbacks.

    `script` decides what handlers do. A *call* is `[site, item, options]`, and a *plan* is a list of `[step, detail]`.
    """

    def __init__(self, mix, namespace, script):
        tiers = {"free": duly.Tier(concurrency=2, rate=duly.Rate(4, per=2))}
        self.app = app = duly.App(
            namespace=namespace, tenants=duly.Tenants(tiers) if "tenants" in mix.features else None
        )
        options = mix.options | {"name": "work", "limit": [LIMITS[name]() for name in mix.limits]}
        options["retry"] = duly.Retry(options["retry"], base=1, jitter=0)
        options["urgency"] = duly.Urgency(on_miss=options.pop("on_miss"), interval=2)

        def one(site: str, item: str) -> str:
            return script.run(self, [item])[0]

        def batch(site: str, item: list[str]) -> list[str]:
            return script.run(self, item)

        def each(site: str, item: list[str]) -> duly.Each[str]:
            return duly.Each(script.outcome(value) for value in script.run(self, item))

        if mix.kind == "task":
            self.work = app.task(one, **options)
        else:
            self.work = app.batch(**options)(batch if mix.kind == "batch" else each)

        @app.task(name="callback")
        def callback(name: str) -> None:
            script.called_back(name, duly.current().group)

        @app.workflow(name="play")
        async def play(flow: duly.Flow, plan: list) -> None:
            await self._follow(flow, plan)

        self.callback, self.play = callback, play

    def using(self, options):
        if "retry" in options:
            options = options | {"retry": duly.Retry(options["retry"], base=1, jitter=0)}
        return self.work.using(**options)

    def bind(self, call):
        site, item, options = call
        return self.using(options).bind(site, item)

    async def _follow(self, flow, plan):
        for step, detail in plan:
            if step == "run":
                await flow.run(self.bind(detail[0]))
            elif step == "undo":
                await flow.run(self.bind(detail[0]), undo=self.bind(detail[1]))
            elif step == "optional":
                with suppress(duly.DulyError):
                    await flow.run(self.bind(detail[0]))
            elif step == "start":
                flow.start(self.bind(detail[0]))
            elif step == "all":
                await flow.all([self.bind(call) for call in detail])
            elif step == "branches":
                plans, limit, errors = detail
                await flow.all([self._follow(flow, each) for each in plans], limit=limit, errors=errors)
            elif step == "race":
                call, branch, timeout = detail
                await flow.race([self.bind(call), self._follow(flow, branch), flow.sleep(timeout)])
            elif step == "child":
                await flow.run(self.play.bind(detail))
            else:
                await flow.restart(detail)


def draw_plan(rng, draw_call, depth=0):
    """Return a workflow's plan. Only its top level restarts, and nesting ends at the second level."""
    plan = []
    for _ in range(rng.randint(1, 3 - min(depth, 1))):
        step = rng.choice(STEPS[: (None, -1, 5)[depth]])
        if step == "branches":
            plans = [draw_plan(rng, draw_call, depth + 1) for _ in range(2)]
            detail = [plans, rng.choice([None, 1]), rng.choice(["raise", "return"])]
        elif step == "race":
            detail = [draw_call(), draw_plan(rng, draw_call, depth + 1), rng.choice([1, 4, 20])]
        elif step in ("child", "restart"):
            detail = draw_plan(rng, draw_call, depth + 1)
        else:
            detail = [draw_call() for _ in range(2 if step in ("undo", "all") else 1)]
        plan.append([step, detail])
    return plan
