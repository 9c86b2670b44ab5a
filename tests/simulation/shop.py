"""The app of every simulated process: tasks that mix the features, with handlers that report to the observer."""

import asyncio
from contextlib import suppress

import duly
from simulation.network import LEASE
from simulation.threads import work_for

KEEP = 600
SHARED = 2
BRISK = 2
RATES = {"rated": duly.Rate(2, per=0.5), "slowly_rated": duly.Rate(4, per=LEASE + 0.1)}
FREE_TIER = 1
TICK = 1
RETRY = duly.Retry(2, base=0.2)
WORKFLOWS = "saga", "child", "pipeline"
_QUICK = "brisk", "weighted"


class Shop:
    """One process's copy of the app, with each task as an attribute."""

    def __init__(self, url, namespace, clock, connect, rng, observer, audit):
        tiers = {"free": duly.Tier(concurrency=FREE_TIER), "pro": duly.Tier(weight=3)}
        tenants = duly.Tenants(tiers, tier_of=lambda tenant: tenant.partition("-")[0])
        self.app = app = duly.App(url, namespace=namespace, lease=LEASE, keep=KEEP, tenants=tenants, audit=audit)
        app.core.client = connect(url, namespace, clock)
        self._rng, self._observer = rng, observer
        shared = duly.Limit(concurrency=SHARED, name="shared")

        def declare(name, **options):
            def handler(token: str, account: str = "", key: str = "") -> int:
                return self.handle()

            async def async_handler(token: str, account: str = "", key: str = "") -> int:
                with observer.running(duly.current(), ()) as number:
                    await asyncio.sleep(self.length())
                    return self.return_or_raise(number)

            setattr(self, name, app.task(rng.choice([handler, async_handler]), name=name, retry=RETRY, **options))

        declare("plain", timeout=1)
        declare("fragile", on_crash="dead", limit=shared, queue="other")
        declare("ordered", limit=duly.Limit(ordered=True, by="account"), timeout=1)
        for name, rate in RATES.items():
            declare(name, limit=duly.Limit(rate=rate))
        declare("undo", limit=shared)
        declare("brisk", limit=duly.Limit(concurrency=BRISK), timeout=1)  # quick enough for permit handoff
        declare(
            "mixed",
            limit=[duly.Limit(concurrency=1, by="account"), shared],
            urgency=duly.Urgency(interval=0.5),
            breaker=duly.Breaker("bank", failures=2, window=5, reset=1, probes=1),
        )
        declare("hurried", limit=shared, urgency=duly.Urgency(interval=0.5, on_miss="dead"))

        @app.batch(name="notify", size=3, window=0.7, retry=RETRY, limit=duly.Limit(ordered=True, by="account"))
        def notify(account: str, tokens: list[str]) -> int:
            return self.handle(tokens, is_poisoned=any(token.endswith("7") for token in tokens))

        @app.task(name="tick", retry=RETRY)
        def tick() -> int:
            return self.handle()

        self.notify, self.tick, self.paid = notify, tick, app.signal("paid", str, keep=KEEP)

        @app.workflow(name="child")
        async def child(flow: duly.Flow, token: str) -> dict[str, int]:
            step = f"{token}/only"
            return {step: await flow.run(self.plain.bind(step), undo=self.undo.bind(f"undo {step}"))}

        @app.workflow(name="saga")
        async def saga(flow: duly.Flow, token: str, account: str) -> dict[str, int]:
            first, fan = f"{token}/first", [f"{token}/ordered", f"{token}/rated"]
            everything = self.mixed.using(key=first, deadline=2).bind(first, account, first)
            results = {first: await flow.run(everything, undo=self.undo.bind(f"undo {first}"))}
            nested = flow.start(child.bind(f"{token}/child"))
            numbers = await flow.all([self.ordered.bind(fan[0], account), self.rated.bind(fan[1])])
            with suppress(duly.WaitTimeout):
                assert await flow.wait(self.paid, key=token, timeout=2) == token
            await flow.sleep(0.3)
            return results | dict(zip(fan, numbers, strict=True)) | await nested

        self.saga = saga

    def handle(self, items=(), is_poisoned=False):
        with self._observer.running(duly.current(), items) as number:
            work_for(self.length())
            if is_poisoned:
                raise ValueError("poison")
            if self._rng.random() < 0.1:
                duly.current().progress(0.5)
                duly.current().save({"part": number})
            return self.return_or_raise(number)

    def length(self):
        if duly.current().task in _QUICK and self._rng.random() < 0.9:
            return self._rng.choice([0, 0.01]) * self._rng.random()
        return self._rng.choice([0, 0.001, 0.05, 0.4, 1.5]) * self._rng.random()

    def return_or_raise(self, number):
        """A run returns a number that no other has, so that a stored result names the run that made it."""
        chance = self._rng.random()
        if chance < 0.15:
            raise OSError("flaky")
        if chance < 0.18:
            raise duly.Abort("hopeless")
        if chance < 0.23:
            raise duly.Snooze(0.3)
        return number
