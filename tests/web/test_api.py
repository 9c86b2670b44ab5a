"""The HTTP API, as a client sees it."""

import asyncio
import json
from datetime import UTC, datetime
from uuid import UUID

import httpx
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

import duly
import duly.web
from duly.client.options import JobOptions
from duly.features.audit import recorder
from duly.web.api.new_job import OPTIONS

TOKEN = "a-token-that-is-long-enough-0123456789"
WORKER = {"id": "node-1", "queues": ["default"], "tasks": {"resize": 1}}
NO_ID = "0" * 24
sqlite_only = pytest.mark.stores("sqlite")


class Client:
    """A client of the API that checks every reply against the OpenAPI document."""

    def __init__(self, app, **options):
        self.site = duly.web.create(app, auth=duly.web.Token(TOKEN), **options)
        self.document = None
        self.document = self.get("/openapi.json").json()

    def get(self, path, **params):
        return self.request("GET", path, params=params)

    def post(self, path, body=None, **options):
        return self.request("POST", path, json=body, **options)

    def request(self, method, path, headers={}, **options):  # noqa: B006
        async def send():
            transport, signed = httpx.ASGITransport(self.site), {"authorization": f"Bearer {TOKEN}"} | headers
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost/api") as client:
                return await client.request(method, path, headers=signed, **options)

        response = asyncio.run(send())
        assert response.headers["content-type"] == "application/json"
        if self.document:
            schema = self._schema(method, path, response.status_code)
            Draft202012Validator(schema | {"components": self.document["components"]}).validate(response.json())
        return response

    def _schema(self, method, path, status):
        if status >= 400:
            return {"$ref": "#/components/schemas/Problem"}
        parts = path.split("/")
        if path not in self.document["paths"]:
            parts[2] = "{id}" if parts[1] == "jobs" else "{name}"
        responses = self.document["paths"]["/".join(parts)][method.lower()]["responses"]
        return responses[str(status)]["content"]["application/json"]["schema"]


@pytest.fixture
def api(app):
    @app.task(name="resize", remote=True)
    def resize(image: UUID, sizes: tuple[int, ...] = ()) -> int: ...

    return Client(app)


def job(**fields):
    return {"task": "resize", "arguments": {"image": str(UUID(int=1))}} | fields


def problem(response):
    error = response.json()["error"]
    return response.status_code, error["code"], error.get("path")


@sqlite_only
def test_the_openapi_document_is_valid_and_has_every_option(api):
    validate(api.document)
    assert api.document["openapi"] == "3.1.0"
    assert set(OPTIONS) == JobOptions.__optional_keys__
    assert api.document["components"]["schemas"]["NewJob"]["additionalProperties"] is False


def test_a_job_goes_from_enqueue_to_result(api):
    response = api.post("/jobs", job(priority=3, label="cat", meta={"by": "ada"}))
    id = response.json()["id"]
    assert response.status_code == 201
    assert api.get("/counts", queue="default").json()["ready"] == 1
    assert [each["id"] for each in api.get("/jobs", label="cat").json()["jobs"]] == [id]

    (claimed,) = api.post("/work/claim", {"worker": WORKER, "limit": 5}).json()["jobs"]
    held = {"id": id, "token": claimed["token"]}
    assert claimed["arguments"] == job()["arguments"] | {"sizes": []}
    assert [worker["id"] for worker in api.get("/workers").json()["workers"]] == ["remote:node-1"]
    assert api.post("/work/renew", {"worker": WORKER, "jobs": [held]}).json() == {"stop": [], "renew_every": 2}
    api.post("/work/progress", {"jobs": [held | {"fraction": 0.5, "message": "half"}]})
    assert api.get(f"/jobs/{id}", wait=0.01).json()["progress"] == {"fraction": 0.5, "message": "half"}

    receipts = api.post("/work/complete", {"jobs": [held | {"result": 7}, {"id": NO_ID, "token": "1"}]}).json()
    assert [(each["accepted"], each["state"]) for each in receipts["jobs"]] == [(True, "done"), (False, None)]
    found = api.get(f"/jobs/{id}", wait=20).json()
    assert (found["state"], found["result"], found["priority"], found["meta"]) == ("done", 7, 3, {"by": "ada"})
    api.post("/work/leave", {"id": "node-1"})
    assert api.get("/workers").json() == {"workers": []}


@sqlite_only
def test_a_job_is_released_snoozed_failed_retried_and_cancelled(api):
    id = api.post("/jobs", job()).json()["id"]
    for verb, fields, state in [
        ("release", {}, "ready"),
        ("snooze", {"delay": 0}, "ready"),
        ("fail", {"error": {"message": "no"}, "abort": True}, "dead"),
    ]:
        (claimed,) = api.post("/work/claim", {"worker": WORKER}).json()["jobs"]
        reply = api.post(f"/work/{verb}", {"jobs": [{"id": id, "token": claimed["token"]} | fields]}).json()
        assert reply == {"jobs": [{"id": id, "accepted": True, "state": state}]}
    assert api.get(f"/jobs/{id}", wait=20).json()["error"]["message"] == "no"
    assert api.post(f"/jobs/{id}/cancel").json() == {"changed": False, "state": "dead"}
    assert api.post(f"/jobs/{id}/retry").json() == {"changed": True, "state": "ready"}
    assert api.post(f"/jobs/{id}/cancel").json() == {"changed": True, "state": "cancelled"}


@sqlite_only
def test_times_are_read_from_json(api, app):
    id = api.post("/jobs", job(at="2099-01-01T02:00:00+02:00", deadline=10**9, timeout=None)).json()["id"]
    assert app.get(id).due_at == datetime(2099, 1, 1, tzinfo=UTC)


@sqlite_only
def test_a_thousand_jobs_go_in_one_call_and_are_listed_in_pages(api):
    ids = [each["id"] for each in api.post("/jobs/batch", {"jobs": [job()] * 1000}).json()["jobs"]]
    first = api.get("/jobs", state="ready", limit=2).json()
    second = api.get("/jobs", state="ready", limit=2, after=first["next"]).json()
    listed = {each["id"] for each in first["jobs"] + second["jobs"]}
    assert (len(set(ids)), len(listed & set(ids))) == (1000, 4)


@sqlite_only
def test_a_bad_field_is_named_and_nothing_is_stored(api, app):
    bad_size = {"image": str(UUID(int=1)), "sizes": [1, "secret"]}
    for path, body, field in [
        ("/jobs", {}, "$.task"),
        ("/jobs", [], "$"),
        ("/jobs", job(task="a\n"), "$.task"),
        ("/jobs", job(task="é" * 200), "$.task"),
        ("/jobs", job(label="é" * 200), "$.label"),
        ("/jobs", job(priorty=1), "$.priorty"),
        ("/jobs", job(priority=1001), "$.priority"),
        ("/jobs", job(timeout=0), "$.timeout"),
        ("/jobs", job(delay=1e30), "$.delay"),
        ("/jobs", job(at="2030-01-01T00:00:00"), "$.at"),
        ("/jobs", job(at="2030-01-01T00:00:00Z", delay=1), "$.delay"),
        ("/jobs", job(on_conflict="replace"), "$.on_conflict"),
        ("/jobs", job(arguments={}), "$.arguments.image"),
        ("/jobs", job(arguments=bad_size), "$.arguments.sizes[1]"),
        ("/jobs/batch", {"jobs": [job(), job(arguments=bad_size)]}, "$.jobs[1].arguments.sizes[1]"),
        ("/jobs/batch", {"jobs": [job(), job(queue=5)]}, "$.jobs[1].queue"),
        ("/jobs/batch", {"jobs": [job()] * 1001}, "$.jobs"),
        (f"/jobs/{NO_ID}/cancel", {"force": True}, "$"),
        ("/work/claim", {"worker": WORKER | {"queues": []}}, "$.worker.queues"),
        ("/work/claim", {"worker": WORKER | {"tasks": {"": 1}}}, "$.worker.tasks"),
        ("/work/claim", {"worker": WORKER, "wait": 61}, "$.wait"),
        ("/work/complete", {"jobs": [{"id": NO_ID, "token": "nope"}]}, "$.jobs[0].token"),
        ("/work/fail", {"jobs": [{"id": NO_ID, "token": "1"}]}, "$.jobs[0].error"),
    ]:
        response = api.post(path, body)
        assert problem(response) == (422, "invalid", field)
        assert "secret" not in response.text
    assert problem(api.get("/jobs", state="lost")) == (422, "invalid", "state")
    assert problem(api.get("/jobs", after="?")) == (422, "invalid", "after")
    assert problem(api.get("/jobs", state=["dead", "done"])) == (422, "invalid", "state")
    assert problem(api.get("/counts", qeue="a")) == (422, "invalid", "qeue")
    assert problem(api.post("/jobs", job(), params={"delay": 5})) == (422, "invalid", "delay")
    assert not any(app.counts().values())


@sqlite_only
def test_other_errors_are_json_too(api):
    deep = b'{"task": "a", "arguments": {"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}"
    for content in [b"", b"task=a", b'{"task": "a"', b'{"task": "\xff"}', b'{"task": "\\ud800"}', deep]:
        assert problem(api.request("POST", "/jobs", content=content)) == (400, "bad_request", None)
    for path in [f"/jobs/{NO_ID}", "/jobs/nonsense", "/nowhere", "/"]:
        assert problem(api.get(path)) == (404, "not_found", None)
    assert problem(api.get(f"/jobs/{NO_ID}", wait=20))[0] == problem(api.post(f"/jobs/{NO_ID}/retry"))[0] == 404
    refused = api.get("/work/claim")
    assert (refused.status_code, refused.headers["allow"]) == (405, "POST")
    assert api.post("/jobs", job(), headers={"authorization": "Bearer wrong"}).status_code == 401

    first = api.post("/jobs", job(key="cat")).json()
    again = api.post("/jobs", job(key="cat"))
    assert (again.status_code, again.json()["id"], again.json()["created"]) == (200, first["id"], False)
    taken = api.post("/jobs", job(key="cat", on_conflict="raise"))
    assert (taken.status_code, taken.json()["error"]["id"]) == (409, first["id"])


@sqlite_only
def test_a_tenant_over_its_rate_is_told_when_to_come_back(url):
    tiers = {"free": duly.Tier(enqueue_rate=duly.Rate(1, per=3600))}
    with duly.App(url, tenants=duly.Tenants(tiers, tier_of=lambda tenant: "free")) as app, app.testing(url):
        api = Client(app)
        sent = [api.post("/jobs", job(tenant="acme"), headers={"idempotency-key": key}) for key in "aab"]
    assert [response.status_code for response in sent] == [201, 200, 429]
    assert int(sent[2].headers["retry-after"]) >= 1


@sqlite_only
def test_a_body_over_the_limit_is_refused_however_it_comes(url):
    read = []

    async def chunks():
        for _ in range(100):
            read.append(1)
            yield b" " * 2**17

    with duly.App(url, max_size=1000) as app:
        api = Client(app)
        assert problem(api.request("POST", "/jobs", content=b" " * 2**21)) == (413, "too_large", None)
        assert problem(api.request("POST", "/jobs", content=chunks())) == (413, "too_large", None)
        assert problem(api.post("/jobs", job(arguments={"a": "x" * 1000}))) == (422, "invalid", "$.arguments")
    assert len(read) == 9


@sqlite_only
def test_a_read_only_server_takes_no_post(app):
    api = Client(app, read_only=True)
    paths = [path for path, methods in api.document["paths"].items() if "post" in methods]
    assert {problem(api.post(path, {})) for path in paths} == {(403, "read_only", None)}
    assert api.get(f"/jobs/{app.send('resize').id}").json()["state"] == "ready"


def test_a_request_with_an_idempotency_key_can_be_sent_again(api, app):
    batch, key = {"jobs": [job(), job(label="b")]}, {"idempotency-key": "order-17"}
    first = api.post("/jobs/batch", batch, headers=key)
    app.remove(first.json()["jobs"][0]["id"])
    again = Client(app).request("POST", "/jobs/batch", content=json.dumps(batch, indent=2, sort_keys=True), headers=key)
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.json()["jobs"] == [each | {"created": False} for each in first.json()["jobs"]]
    assert problem(api.post("/jobs", job(label="c"), headers=key)) == (422, "key_reused", None)
    assert app.counts()["ready"] == 1


@sqlite_only
def test_a_signal_reaches_its_workflow(api, app, jobs):
    approved = app.signal("order/approved", UUID)

    @app.workflow(name="order")
    async def order(flow: duly.Flow) -> int:
        return (await flow.wait(approved, key="17")).int

    id = api.post("/jobs", {"task": "order"}).json()["id"]
    assert problem(api.post("/signals/aproved", {"key": "17"}))[0] == 404
    assert problem(api.post("/signals/order%2Fapproved", {"key": "17", "value": 5})) == (422, "invalid", "$.value")
    api.post("/signals/order%2Fapproved", {"key": "17", "value": str(UUID(int=5))})
    jobs.drain()
    assert api.get(f"/jobs/{id}").json()["result"] == 5


@sqlite_only
def test_a_fused_job_runs_remotely_and_its_members_lead_to_it(api, app, jobs):
    @app.batch(name="notify", size=2, window=5, remote=True)
    def notify(user: str, messages: list[str]) -> int: ...

    ids = [notify.enqueue("ada", text).id for text in "ab"]
    jobs.drain()
    (fused,) = api.post("/work/claim", {"worker": WORKER | {"tasks": {"notify": 1}}}).json()["jobs"]
    assert fused["arguments"] == {"user": "ada", "messages": ["a", "b"]}
    api.post("/work/complete", {"jobs": [{"id": fused["id"], "token": fused["token"], "result": 2}]})
    assert [api.get(f"/jobs/{id}").json()["result"] for id in ids] == [2, 2]


@pytest.mark.stores("redis")
def test_a_store_that_is_down_gives_503_and_delays_no_other_request(own_server, app, api, monkeypatch):
    monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0.5)
    own_server.kill()

    async def ask():
        transport, headers = httpx.ASGITransport(api.site), {"authorization": f"Bearer {TOKEN}"}
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost/api", headers=headers) as client:
            calls = [client.post("/jobs", json=job()), client.post("/work/claim", json={"worker": WORKER})]
            calls += [client.get("/counts"), client.get(f"/jobs/{NO_ID}"), client.get("/openapi.json")]
            return [await reply for reply in asyncio.as_completed([asyncio.create_task(call) for call in calls])]

    replies = asyncio.run(ask())
    assert [reply.status_code for reply in replies] == [200, 503, 503, 503, 503]
    assert replies[1].headers["retry-after"] == "1"


@sqlite_only
def test_a_long_poll_works_under_wsgi(app):
    transport = httpx.WSGITransport(duly.web.wsgi(app, auth=duly.web.OPEN))
    with httpx.Client(transport=transport, base_url="http://localhost/api") as client:
        id = client.post("/jobs", json=job(delay=0.1)).json()["id"]
        claimed = client.post("/work/claim", json={"worker": WORKER, "wait": 20}).json()
        assert [each["id"] for each in claimed["jobs"]] == [id]
        assert client.get(f"/jobs/{id}", params={"wait": 0.05}).json()["state"] == "running"


@sqlite_only
def test_null_is_the_same_as_left_out(app):
    app.task(name="once", queue="rare", unique=True, timeout=5)(lambda: None)
    api, nulls = Client(app), dict.fromkeys([*OPTIONS, "arguments", "version"])
    first, second = (api.post("/jobs", {"task": "once"} | each).json() for each in (nulls, {}))
    assert (second["id"], second["created"], app.get(first["id"]).queue) == (first["id"], False, "rare")
    claimed = api.post("/work/claim", {"worker": {"id": "w", "queues": ["rare"], "tasks": {"once": 1}}}).json()
    assert claimed["jobs"][0]["timeout"] == 5


@sqlite_only
def test_a_deep_value_that_does_not_fit_a_signal_is_refused(app, api):
    app.signal("paid", int)
    body = '{"key": "k", "value": ' + "[" * 600 + "]" * 600 + "}"
    assert problem(api.request("POST", "/signals/paid", content=body)) == (422, "invalid", "$.value")


@sqlite_only
def test_asking_for_an_audit_log_never_blocks_the_event_loop(app, api, monkeypatch):
    """In an outage each such call would hold up every other request for seconds."""
    app.audit.follow_store()
    monkeypatch.setattr(recorder, "_ASK_AGAIN", 0)
    with monkeypatch.context() as patch:
        patch.setattr(app.core.client, "run", lambda *_: pytest.fail("a blocking call"))
        assert api.post("/jobs/batch", {"jobs": [job(), job()]}).status_code == 201
    assert app.audit.entries().entries == []
    with duly.App(app.core.client.url, namespace=app.core.client.namespace, audit=True) as audited:
        audited.pause("mail")
    api.post("/jobs", job())
    assert [(each.action, each.actor) for each in app.audit.entries(1).entries] == [("job.enqueued", "web:token")]
