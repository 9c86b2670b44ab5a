"""A store that holds every feature in mid-flight, and the check that all of it then ends as it should.

scene = MidFlight(namespace)
scene.start(url)        # the clock stands at NOW afterwards
scene.finish(other_url) # in this process or any other: it needs only the store
"""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import duly
from duly.store.contract import Claim, Exchange, Lane

BEGAN = datetime(2031, 3, 4, 5, 6, 7, tzinfo=UTC)
NOW = BEGAN + timedelta(seconds=2)
TEXT = "Zoë \u2028 \U0001f4e6 \r\n\x00"


class MidFlight:
    """An app that uses every feature. `start` leaves their jobs half done, and `finish` runs and checks the rest."""

    def __init__(self, namespace):
        self.app = app = duly.App(
            namespace=namespace, tenants=duly.Tenants({"free": duly.Tier(rate=duly.Rate(1, per=100))})
        )
        self.ran = ran = []
        self.is_mended = False
        self.approved = approved = app.signal("approved", str)

        def declare(name, fails=False, **options):
            def handler(value: str) -> str:
                if fails and not self.is_mended:
                    raise ConnectionError
                ran.append((name, value, self.jobs.now))
                return value.upper()

            setattr(self, name, app.task(handler, name=name, **options))

        declare("plain")
        declare("broken", fails=True, retry=0)
        declare("unique", unique=True)
        declare("ordered", fails=True, limit=duly.Limit(ordered=True), retry=duly.Retry(3, base=30, jitter=0))
        declare("rated", limit=duly.Limit(rate=duly.Rate(1, per=50)))
        declare("single", limit=duly.Limit(concurrency=1), queue="single")
        declare("guarded", fails=True, breaker=duly.Breaker("bank", failures=1, reset=70, probes=1), retry=5)
        declare("urgent", urgency=duly.Urgency(on_miss="dead"), queue="stopped")
        declare("tick")
        declare("undo")

        @app.batch(size=3, window=20, name="fused")
        def fused(user: str, items: list[str]) -> str:
            ran.append(("fused", "".join(items), self.jobs.now))
            return "".join(items)

        @app.workflow(name="flow")
        async def flow(flow: duly.Flow, key: str) -> list[str]:
            first = await flow.run(self.plain.bind(f"step of {key}"), undo=self.undo.bind(key))
            await flow.sleep(10)
            return [first, await flow.wait(approved, key=key), await flow.wait(approved, key=key)]

        self.fused, self.flow = fused, flow

    @contextmanager
    def at(self, url, now=NOW):
        with self.app.testing(url, now=now) as self.jobs:
            yield self.jobs

    def start(self, url):
        app = self.app
        with self.at(url, BEGAN) as jobs:
            self.plain.using(label="forgotten").enqueue("done before")
            self.plain.using(delay=40).enqueue(TEXT)
            self.broken.using(label="broken").enqueue("dead")
            self.unique.using(delay=45, label="unique").enqueue("once")
            self.unique.using(key="lasting", until=500, label="lasting").enqueue("done, with its key taken")
            for value in "xy":
                self.unique.using(key="k", on_conflict="debounce", delay=15, label=f"debounced {value}").enqueue(value)
            for priority, value in enumerate("abcdefg"):
                self.ordered.using(priority=priority).enqueue(value)
            for value in "abc":
                self.rated.enqueue(value)
                self.guarded.enqueue(value)
                self.plain.using(tenant="acme").enqueue(f"tenant {value}")
            app.tenants.override("vip", rate=None)
            app.pause("stopped")
            for value in "abcde":
                self.fused.using(queue="stopped", label=f"member {value}").enqueue("ada", value)
            self.urgent.using(deadline=BEGAN + timedelta(seconds=5), label="urgent").enqueue("missed")
            app.schedules.add("tick", self.tick.bind("tick"), every=400)
            for key in ("waits", "undoes"):
                self.flow.using(label=key).enqueue(key)
            self.approved.send("waits", "early")
            app.pause("single")
            for value in "abc":
                self.single.enqueue(value)
            jobs.advance(NOW - BEGAN)
            app.resume("single")
            self._lose_a_worker(jobs)
            self.job("undoes").cancel()
            for priority in (1, 9):
                self.plain.using(priority=priority, queue="stopped").enqueue(f"priority {priority}")
            assert all(app.counts()[state] for state in ("scheduled", "held", "ready", "running", "dead", "done"))
        self.ran.clear()

    def finish(self, url):
        app, self.is_mended = self.app, True
        with self.at(url, NOW + timedelta(seconds=1)) as jobs:
            assert app.paused() == ["stopped"]
            assert [tenant.name for tenant in app.tenants.list()] == ["acme", "vip"]
            assert app.breakers.get("bank").state == "open"
            assert self.unique.enqueue("once").id == self.job("unique").id
            assert self.unique.using(key="lasting", until=500).enqueue("again").result(0) == "DONE, WITH ITS KEY TAKEN"
            assert app.get(app.steps(self.job("waits").id)[0].job).state == "done"
            assert app.get(self.job("broken").id).error.type == "ConnectionError"
            assert app.retry(self.job("broken").id)
            self.ordered.enqueue("h")
            self.fused.using(queue="stopped").enqueue("ada", "f")
            self.approved.send("waits", "late")
            jobs.advance(7)
            app.resume("stopped")
            jobs.advance(400)
            self._check_runs()
            assert self.job("waits").result(0) == ["STEP OF WAITS", "early", "late"]
            assert [self.job(f"member {value}").result(0) for value in "ace"] == ["abc", "abc", "def"]
            assert self.job("debounced x").result(0) == "Y"
            assert [job.reason for job in app.jobs(state="dead")] == ["DEADLINE_MISSED"]
            assert not any(app.counts()[state] for state in ("scheduled", "held", "ready", "running"))

    def job(self, label):
        """Return the handle of the job with this label, and not of a workflow step that inherited it."""
        (job,) = [job for job in self.app.jobs(label=label) if not self.app.inspect.job(job.id).parent]
        return self.app.handle(job.id)

    def _check_runs(self):
        """Each job ran once, in its order, and at the second for which it was waiting."""
        runs = {}
        for task, value, at in self.ran:
            runs.setdefault(task, []).append((value, round((at - BEGAN).total_seconds())))
        assert sorted(at for _, at in runs.pop("guarded")) == [70, 70, 70]
        assert [value for value, _ in runs.pop("tick")] == ["tick"]
        assert runs == {
            "plain": [("priority 9", 10), ("priority 1", 10), (TEXT, 40), ("tenant b", 100), ("tenant c", 200)],
            "broken": [("dead", 3)],
            "unique": [("y", 15), ("once", 45)],
            "ordered": [(value, 30) for value in "abcdefgh"],
            "rated": [("b", 50), ("c", 100)],
            "single": [("a", 3), ("b", 3), ("c", 3)],
            "fused": [("abc", 10), ("def", 10)],
            "undo": [("undoes", 3)],
        }, runs

    def _lose_a_worker(self, jobs):
        """Claim the job that has a limit's only permit, as a worker that then disappears."""
        connection = self.app.core.client.store.connection()
        claim = Claim("lost-worker", [Lane("ready", "single")], 1)
        assert connection.exchange(Exchange("0" * 24, 1, 12345, claim=claim, now=jobs.instant)).jobs
        connection.close()
