"""Sentry's and OpenTelemetry's Celery integrations, and Django, with real workers."""

import json

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]

OBSERVED = """
import json, sentry_sdk
from celery import signals
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider, export
from duly.contrib.celery import Celery
from support.shared_files import SharedFiles

note = SharedFiles(".").note
app = Celery("shop", broker={url!r})

class Spans(export.SpanExporter):
    def export(self, spans):
        for span in spans:
            note(span.name, span.context.trace_id, span.status.status_code.name, to="spans")

class Events(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            error, tags = (event.get("exception") or {{"values": [{{}}]}})["values"][-1], event.get("tags", {{}})
            facts = [error.get("type"), error.get("mechanism", {{}}).get("type"), tags.get("celery_task_id")]
            note(json.dumps([*facts, event["contexts"]["trace"]["trace_id"]]), to="events")

@signals.worker_process_init.connect
def observe(**rest):
    sentry_sdk.init("http://key@localhost/1", transport=Events, traces_sample_rate=1)
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(export.SimpleSpanProcessor(Spans()))
    CeleryInstrumentor().instrument()

@app.task(bind=True)
def pay(self):
    if not self.request.retries:
        raise self.retry(exc=OSError(), countdown=0)
    raise KeyError

@app.task(throws=(KeyError,))
def expected():
    raise KeyError

def send():
    observe()
    expected.delay()
    with sentry_sdk.start_span(name="request") as span:
        note(span.trace_id)
        pay.apply_async(task_id="payment")
"""


def test_sentry_and_opentelemetry_report_as_they_do_on_celery(project):
    project.write("shop", OBSERVED.format(url=project.url))
    assert project.script("import shop; shop.send()").wait() == 0
    assert project.worker("--burst").wait() == 0
    (sentry_trace,) = project.lines()
    assert list(map(json.loads, project.lines("events"))) == [["KeyError", "celery", "payment", sentry_trace]]
    names, traces, statuses = zip(*(line.split() for line in project.lines("spans") if "pay" in line), strict=True)
    assert names == ("apply_async/shop.pay", "apply_async/shop.pay", "run/shop.pay", "run/shop.pay")
    assert (len(set(traces)), statuses[-1]) == (1, "ERROR")


def test_a_django_project_keeps_its_settings_its_tasks_and_its_clean_up(project):
    for package in ("site_", "orders"):
        (project.folder / package).mkdir()
    project.write("site_/__init__", "from site_.celery import app")
    project.write("orders/__init__", "")
    settings = f"""
        INSTALLED_APPS = ["orders"]
        DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}}}
        CELERY_BROKER_URL = {project.url!r}
        CELERY_TASK_DEFAULT_QUEUE = "site"
        CELERY_DULY = {{"namespace": "site"}}
    """
    project.write("site_/settings", settings)
    app = """
        import os
        from duly.contrib.celery import Celery

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site_.settings")
        app = Celery("site")
        app.config_from_object("django.conf:settings", namespace="CELERY")
        app.autodiscover_tasks()
    """
    project.write("site_/celery", app)
    tasks = """
        from celery import shared_task
        from django.db import connection
        from support.shared_files import SharedFiles

        @shared_task(bind=True)
        def ship(self, order):
            SharedFiles(".").note(order, self.request.delivery_info["routing_key"], connection.connection is None)
            connection.ensure_connection()
    """
    project.write("orders/tasks", tasks)
    producer = project.script("""
        import django, site_
        from django.db import transaction

        django.setup()
        from orders.tasks import ship

        for order in (1, 2, 3):
            with transaction.atomic():
                ship.delay_on_commit(order)
                transaction.set_rollback(order == 2)
    """)
    assert producer.wait() == 0
    assert project.worker("--burst", app="site_.celery:app").wait() == 0
    assert project.lines() == ["1 site True", "3 site True"]
