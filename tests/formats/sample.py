"""This module makes the data that the dumps hold: every feature in mid-flight, with work for each kind of keeper."""

from datetime import timedelta

from duly.features.audit import AuditLog
from support.jobs import counts
from support.midflight import BEGAN, NOW, MidFlight
from support.midflight_pipelines import Pipelines

NAMESPACE = "stored"


class SampleApp(MidFlight):
    """The sample app. `start` stores its unfinished work, and `finish` runs that work and checks the results."""

    def __init__(self):
        super().__init__(NAMESPACE)
        self.app.audit = AuditLog(self.app.core, True)
        self.keyed = self.app.task(lambda value: value, name="keyed")
        self.pipelines = Pipelines(self.app)

    def start(self, url):
        with self.at(url, BEGAN - timedelta(seconds=1)) as jobs:
            self.pipelines.start(jobs)
        super().start(url)
        with self.at(url):
            for value in ("replaced", "retried"):
                replacement = self.keyed.using(key="k", on_conflict="replace", delay=5, label=value).enqueue(value)
            replacement.cancel()
            self.app.retry(replacement.id)
            self.approved.send("unborn", "stored")
            with self.app.group():
                pass  # its keeper has yet to see that it is empty

    def finish(self, url, has_pipelines=True):
        """Format 1 came before groups and streams, so its dumps have no pipelines."""
        self.pipelines.is_mended = True
        with self.at(url):
            self.app.dismiss("lost-worker")
        super().finish(url)
        with self.at(url, NOW + timedelta(hours=1)) as jobs:
            assert self.job("replaced").result(0) == "retried"
            self.app.schedules.remove("tick")
            if has_pipelines:
                self.pipelines.finish(jobs)
            late = self.flow.enqueue("unborn")
            self.approved.send("unborn", "new")
            jobs.advance(10)
            assert late.result(0) == ["STEP OF UNBORN", "stored", "new"]
            assert self.app.audit.verify().ok
            assert self.app.audit.entries(job=self.job("forgotten").id).entries
            jobs.advance(timedelta(days=2))
            assert counts(self.app) == {"dead": 1}
