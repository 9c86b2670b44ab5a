"""A job's stream over HTTP: as server-sent events, from a remote worker, and on the dashboard."""

import gc
import json

import httpx
import pytest

import duly
import duly.web
from support.waiting import wait_until

WORKER = {"id": "node-1", "queues": ["default"], "tasks": {"talk": 1}}
DONE = ("end", "end", {"state": "done", "reason": None, "error": None})


def events(lines):
    """Yield the type, the id and the data of each event."""
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield fields.get("event", "message"), fields.get("id"), json.loads(fields["data"])
            fields = {}


def read(client, id, **options):
    return list(events(client.get(f"/api/jobs/{id}/stream", **options).text.split("\n")))


def claim(client):
    (job,) = client.post("/api/work/claim", json={"worker": WORKER}).json()["jobs"]
    return {"id": job["id"], "token": job["token"]}


def report(client, verb, attempt, **fields):
    return client.post(f"/api/work/{verb}", json={"jobs": [attempt | fields]})


def test_a_client_follows_a_remote_workers_items_live_and_resumes(app, operator):
    id = app.send("talk").id
    with operator.stream("GET", f"/api/jobs/{id}/stream") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        live = events(response.iter_lines())
        attempt = claim(operator)
        spaced = json.dumps({"jobs": [attempt | {"offset": 0, "items": [{"text": "a\n\nb"}]}]}, indent=2)
        assert operator.post("/api/work/emit", content=spaced).json()["jobs"][0]["accepted"]
        assert next(live) == ("message", "1", {"text": "a\n\nb"})
        report(operator, "release", attempt)
        report(operator, "emit", attempt := claim(operator), offset=0, items=["c", None])
        report(operator, "complete", attempt)
        rest = [("restart", None, {"attempt": 1}), ("message", "2", "c"), ("message", "3", None), DONE]
        assert list(live) == rest
    assert read(operator, id, params={"after": 1}) == rest
    assert read(operator, id, params={"after": 1}, headers={"Last-Event-ID": "2"}) == rest[2:]
    assert operator.get(f"/api/jobs/{id}/stream", headers={"Last-Event-ID": "end"}).status_code == 204


def test_the_last_event_says_why_a_job_is_dead(app, operator):
    id = app.send("talk").id
    report(operator, "fail", claim(operator), error={"type": "Oops", "message": "no"}, abort=True)
    ending = {"state": "dead", "reason": "ABORTED", "error": {"type": "Oops", "message": "no"}}
    assert read(operator, id) == [("end", "end", ending)]


@pytest.mark.stores("sqlite")
def test_bad_requests_are_refused_before_any_event_or_write(app, operator):
    app.task(name="talk", remote=True, max_stream=10)(lambda: None)
    path = f"/api/jobs/{app.send('talk').id}/stream"
    assert operator.get(f"/api/jobs/{'0' * 24}/stream").status_code == 404
    assert operator.get(path, params={"after": "-1"}).json()["error"]["path"] == "after"
    assert operator.get(path, headers={"Last-Event-ID": "x"}).json()["error"]["path"] == "Last-Event-ID"
    assert operator.head(path).status_code == 200
    attempt = claim(operator)
    assert "max_stream" in report(operator, "emit", attempt, offset=0, items=["a", "b" * 10]).text
    assert report(operator, "emit", attempt, offset=1, items=[1]).status_code == 422
    assert report(operator, "emit", attempt, offset=0, items=[1] * 30_000).status_code == 413
    assert app.inspect.job(attempt["id"]).stream == []


@pytest.mark.stores("sqlite")
def test_a_quiet_stream_is_kept_alive_until_its_client_leaves(app, operator, monkeypatch):
    monkeypatch.setattr("duly.web.api.streams._KEEP_ALIVE_GAP", 0.02)
    subscriptions = app.core.client.results
    with operator.stream("GET", f"/api/jobs/{app.send('talk').id}/stream") as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        assert any(subscriptions._subscriptions.values())
    wait_until(lambda: (gc.collect(), not any(subscriptions._subscriptions.copy().values()))[1])


@pytest.mark.stores("sqlite")
def test_under_wsgi_a_reply_stops_once_it_has_had_items(app):
    transport = httpx.WSGITransport(duly.web.wsgi(app, auth=duly.web.OPEN))
    with httpx.Client(transport=transport, base_url="http://localhost") as client:
        id = app.send("talk").id
        report(client, "emit", attempt := claim(client), offset=0, items=["a"])
        assert read(client, id) == [("message", "1", "a")]
        report(client, "emit", attempt, offset=1, items=["b"])
        report(client, "complete", attempt)
        assert read(client, id, headers={"Last-Event-ID": "1"}) == [("message", "2", "b"), DONE]


@pytest.mark.stores("sqlite")
def test_the_openapi_document_describes_the_events(operator):
    described = operator.get("/api/openapi.json").json()["paths"]["/jobs/{id}/stream"]["get"]
    assert [each["name"] for each in described["parameters"]] == ["id", "after", "Last-Event-ID"]
    assert list(described["responses"]["200"]["content"]) == ["text/event-stream"]


@pytest.mark.stores("sqlite")
def test_the_dashboard_shows_items_as_text(app, operator):
    id = app.send("talk").id
    report(operator, "emit", claim(operator), offset=0, items=["<script>alert(1)</script>"])
    page = operator.get(f"/jobs/{id}").text
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
