"""The metrics for Prometheus."""

from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import duly
import duly.web
from duly.contrib.prometheus import Collector, exposition
from duly.features.history import totals
from duly.store.batching import request_batcher
from support.waiting import wait_until

on_sqlite = pytest.mark.stores("sqlite")


class Scrape:
    """The samples of one scrape. Calling it returns the sum of those with a name and labels."""

    def __init__(self, body):
        families = text_string_to_metric_families(body.decode())
        self.samples = [sample for family in families for sample in family.samples]
        assert len({(each.name, *sorted(each.labels.items())) for each in self.samples}) == len(self.samples)

    def __call__(self, name, **labels):
        fitting = [each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items()]
        return sum(fitting) if fitting else None

    def values_of(self, label, name):
        return {sample.labels[label] for sample in self.samples if sample.name == name}


def scrape(app):
    return Scrape(exposition(app)[0])


def test_a_scrape_reports_queues_outcomes_and_times(app, jobs):
    @app.task(name="take", retry=duly.Retry(1, delay=lambda attempt, error: 0))
    def take(seconds: int) -> None:
        jobs.instant += seconds * 1_000_000
        assert seconds

    app.pause("mail")
    take.using(queue="mail").enqueue(1)
    app.enqueue_many([take.bind(2), take.bind(20)])
    take.using(delay=30).enqueue(0)
    jobs.advance(90)

    value = scrape(app)
    assert (value("duly_up"), value("duly_workers")) == (1, 0)
    assert [value("duly_jobs", state=state) for state in ("ready", "running", "done", "dead")] == [1, 0, 2, 1]
    for name, of_mail in (("duly_queue_paused", 1), ("duly_queue_oldest_due_age_seconds", 90)):
        assert (value(name, queue="mail"), value(name, queue="default")) == (of_mail, 0)
    outcomes = [value("duly_outcomes_total", task="take", outcome=each) for each in ("done", "retried", "dead")]
    assert outcomes == [2, 1, 1]
    assert [value("duly_run_seconds_bucket", le=le) for le in ("1.0", "2.5", "30.0", "+Inf")] == [2, 3, 4, 4]
    assert (value("duly_run_seconds_sum"), value("duly_run_seconds_count")) == (22, 4)
    assert (value("duly_wait_seconds_sum"), value("duly_wait_seconds_bucket", le="0.005")) == (2, 3)


def test_counters_add_up_over_workers_and_outlast_them_and_their_jobs(project):
    shop = project.module("pack = app.task(lambda: None, name='pack', keep=0)")
    for done in (50, 100):
        shop.app.enqueue_many(shop.pack.bind() for _ in range(50))
        worker = project.script("""
            from duly.worker.completion import stats
            from shop import app
            stats._GAP = 0
            app.work()
        """)
        wait_until(lambda done=done: scrape(shop.app)("duly_outcomes_total", outcome="done") == done)
        assert scrape(shop.app)("duly_workers") >= 1
        worker.kill()
    assert scrape(shop.app)("duly_run_seconds_count") == 100


@on_sqlite
def test_names_made_at_run_time_cannot_flood_the_labels(app, jobs, monkeypatch):
    monkeypatch.setattr(totals, "MOST_PAIRS", 2)
    nothing = app.task(lambda: None, name="nothing", keep=None)

    def run_in(*queues):
        for queue in queues:
            nothing.using(queue=queue).enqueue()
            jobs.drain()
        registry = CollectorRegistry()
        registry.register(Collector(app, max_queues=2))
        return Scrape(generate_latest(registry))

    value = run_in("x", "y", "a", "b", "c")
    assert value.values_of("queue", "duly_jobs") == value.values_of("queue", "duly_outcomes_total")
    assert value.values_of("queue", "duly_jobs") == {"x", "y", "(other)"}
    assert value("duly_jobs", queue="(other)") == value("duly_outcomes_total", queue="(other)", task="(other)") == 3

    jobs.advance(timedelta(days=2))
    value = run_in("y", "d", "e")
    counted = {queue: value("duly_outcomes_total", queue=queue) for queue in ("x", "y", "d", "(other)")}
    assert counted == {"x": None, "y": 2, "d": 1, "(other)": 4}


@on_sqlite
def test_an_awkward_name_stays_one_label(app, jobs):
    name = 'a"} 7 \\n é'
    app.task(lambda: None, name=name, queue=name).enqueue()
    jobs.drain()
    assert scrape(app)("duly_outcomes_total", queue=name, task=name) == 1


def test_a_store_that_is_down_gives_only_a_zero_for_up(own_server, app, monkeypatch):
    monkeypatch.setattr(request_batcher, "RETRY_TIMEOUT", 0.1)
    app.send("pack")
    own_server.stop()
    registry = CollectorRegistry(auto_describe=True)
    registry.register(Collector(app))
    assert [(each.name, each.value) for each in Scrape(generate_latest(registry)).samples] == [("duly_up", 0)]
    own_server.start()
    wait_until(lambda: scrape(app)("duly_up") == 1)


@on_sqlite
def test_two_apps_share_a_registry_under_two_prefixes(app):
    registry = CollectorRegistry()
    registry.register(Collector(app))
    with pytest.raises(ValueError, match="duly_jobs"):
        registry.register(Collector(app))
    registry.register(Collector(app, prefix="shop"))
    assert registry.get_sample_value("shop_up") == registry.get_sample_value("duly_up") == 1
    with pytest.raises(duly.InvalidOption, match="prefix must be"):
        Collector(app, prefix="my shop")


@on_sqlite
def test_the_web_app_serves_the_metrics(app):
    app.send("pack")
    with TestClient(duly.web.create(app, auth=duly.web.OPEN), base_url="http://localhost") as client:
        answer = client.get("/metrics")
    assert answer.headers["content-type"].startswith("text/plain; version=")
    assert Scrape(answer.content)("duly_jobs", state="ready") == 1


@on_sqlite
def test_jobs_that_are_cancelled_or_removed_while_they_wait_are_counted_once(app, url, namespace):
    with duly.App(url, namespace=namespace) as operator:
        one, two, *_ = (operator.send("any") for _ in range(5))
        one.cancel(), one.cancel(), operator.remove(two.id)
        assert operator.inspect.cancel_all() == 3
        assert operator.inspect.remove_all() == 4
    assert scrape(app)("duly_outcomes_total", outcome="cancelled") == 5
