"""Every page of the dashboard, from request to HTML, with a million jobs in each state in turn."""

from datetime import UTC, datetime, timedelta

import httpx
from workloads.inspection import worst_times

import duly.web
from duly.runtime.procedures import write
from duly.worker.leases import lease_renewal, new_worker


def add_history(app, url):
    """An hour of history for 20 queues, 100 schedules, and 20 workers that know no task."""
    task = app.task(name="past")(lambda: None)
    with app.testing(url, now=datetime.now(UTC) - timedelta(hours=1)) as jobs:
        for _ in range(60):
            app.enqueue_many(task.using(queue=f"queue {number}").bind() for number in range(20))
            jobs.advance(60)
    for number in range(100):
        app.schedules.add(f"schedule {number}", "0 2 * * *", task.bind())
    for _ in range(20):
        app.core.client.run(write(lease_renewal(new_worker(None, 32), None)))


def pages(app, state):
    first = app.inspect.page(state=state)
    yield "the overview", "/"
    yield "the overview", "/?span=day"
    yield "a queue", "/queue?name=queue+0"
    for query in ("", f"state={state}", "task=rare", "queue=rare", "tenant=tenant+7", "label=half&state=cancelled"):
        yield "jobs", f"/jobs?{query}"
    for group in app.inspect.dead_groups(limit=1):
        yield "jobs", httpx.URL("/jobs", params={"state": "dead", "error": group.key})
    yield "a job", f"/jobs/{first.jobs[0].id}"
    yield "dead jobs", "/dead"
    yield "tasks", "/tasks"
    yield "a task", "/task?name=past"
    for name in ("workers", "schedules", "limits", "tenants"):
        yield name, f"/{name}"
    yield "the audit log", "/audit"


def visits(app, state):
    transport = httpx.WSGITransport(duly.web.wsgi(app, auth=duly.web.OPEN))
    with httpx.Client(transport=transport, base_url="http://localhost") as client:
        for name, address in pages(app, state):
            yield name, lambda address=address: client.get(address).raise_for_status()


def measure(bench):
    return worst_times(bench, visits, add_history)
