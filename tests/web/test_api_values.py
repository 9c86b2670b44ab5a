"""Values through the HTTP API: their digits, their versions, and what large ones cost the server."""

import json
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import httpx
import psutil
import pydantic
import pytest
from markupsafe import Markup

import duly
from duly.web.api.new_job import NewJob, request_fingerprint
from support.values import BARE, echo_task
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")
DIGITS = "12345678901234567.890"
WORKER = {"id": "node-1", "queues": ["default"], "tasks": {"echo": 1}}


class Price(pydantic.BaseModel):
    amounts: list[Decimal]


@dataclass
class Row:
    count: int
    text: str


def post(client, path, text, status=None, **options):
    response = client.post(f"/api{path}", content=text, **options)
    assert response.status_code == status if status else response.is_success, response.text[:500]
    return response.json()


def echo_of(text):
    return f'{{"task": "echo", "arguments": {{"x": {text}}}}}'


def array(item, size):
    return f"[{','.join([item] * (size // (len(item) + 1)))}]"


def claim_one(client):
    [job] = post(client, "/work/claim", json.dumps({"worker": WORKER}))["jobs"]
    return f'"id": "{job["id"]}", "token": "{job["token"]}"'


@pytest.mark.parametrize("is_known", [True, False])
def test_a_number_keeps_its_digits_for_a_decimal(app, jobs, operator, is_known):
    def declare():
        return echo_task(app, tuple[Decimal, Price, float])

    task = is_known and declare()
    id = post(operator, "/jobs", echo_of(f'[19.90, {{"amounts": [{DIGITS}]}}, 1.50]'))["id"]
    handle = (task or declare()).handle(id)
    jobs.drain()
    assert repr(handle.result(0)) == repr((Decimal("19.90"), Price(amounts=[Decimal(DIGITS)]), 1.5))


def test_a_result_and_a_signal_keep_their_digits(app, jobs, operator):
    paid = app.signal("paid", Price)

    @app.workflow(queue="flows")
    async def order(flow: duly.Flow) -> Price:
        return await flow.wait(paid, key="k")

    result = echo_task(app, Decimal, remote=True).enqueue(Decimal(1))
    post(operator, "/work/complete", f'{{"jobs": [{{{claim_one(operator)}, "result": {DIGITS}}}]}}')
    post(operator, "/signals/paid", f'{{"key": "k", "value": {{"amounts": [{DIGITS}]}}}}')
    run = order.enqueue()
    jobs.drain()
    assert str(result.result(0)) == str(run.result(0).amounts[0]) == DIGITS


@pytest.mark.parametrize("size", [10, 400_000])
def test_no_request_can_write_hints(app, jobs, operator, size):
    forged = f'[ "duly:hints",{{"type":"tuple"}},{array("0", size)}]'
    handle = echo_task(app, BARE, remote=True).handle(post(operator, "/jobs", echo_of(forged))["id"])
    post(operator, "/work/complete", f'{{"jobs": [{{{claim_one(operator)}, "result": {forged}}}]}}')
    assert handle.result(0) == operator.get(f"/api/jobs/{handle.id}").json()["arguments"]["x"] == json.loads(forged)


def test_a_job_is_shown_as_plain_json_without_its_secrets(app, jobs, operator):
    handle = echo_task(app, tuple[pydantic.SecretStr, object]).enqueue((pydantic.SecretStr("hunter2"), {Decimal(1)}))
    jobs.drain()
    shown = operator.get(f"/api/jobs/{handle.id}").json()
    assert shown["arguments"]["x"] == shown["result"] == ["**********", ["1"]]
    page = operator.get(f"/jobs/{handle.id}").text
    assert "**********" in page and "hunter2" not in page and "duly:hints" not in page


def test_meta_of_any_type_is_shown_as_plain_json(app, operator):
    id = app.send("other", meta={"rich": {(1, 2): Markup("a"), None: deque([Path("b")])}}).id
    [listed], shown = operator.get("/api/jobs").json()["jobs"], operator.get(f"/api/jobs/{id}").json()
    assert listed["meta"] == shown["meta"] == {"rich": {"[1,2]": "a", "null": ["b"]}}
    assert "[1,2]" in operator.get(f"/jobs/{id}").text


def test_a_job_must_name_its_version_once_the_task_is_past_the_first(app, operator):
    echo_task(app, int, version=2)
    assert post(operator, "/jobs", echo_of(1), 422)["error"]["path"] == "$.version"
    post(operator, "/jobs", '{"task": "echo", "version": 2, "arguments": {"x": 1}}', 201)


@pytest.mark.parametrize(
    ("text", "status"), [(b'"\xff"', 400), (b'"\\ud800"', 400), (b"1e999", 422), (b"[" * 200 + b"]" * 200, 422)]
)
def test_a_value_that_no_worker_could_read_is_refused(app, operator, text, status):
    post(operator, "/jobs", echo_of("?").encode().replace(b"?", text), status)
    assert not any(app.counts().values())


@pytest.mark.slow
def test_a_long_list_is_checked_and_converted_item_by_item(app, jobs, operator):
    task, rows = echo_task(app, list[Row] | None), array(r'{"count": 2.0, "text": "],\"\\"}', 1_200_000)
    count = len(json.loads(rows))
    error = post(operator, "/jobs", echo_of(rows[:-1] + ', {"count": "x"}]'), 422)["error"]
    assert f"$[{count}].count" in error["message"]
    key = {"headers": {"idempotency-key": "k"}}
    [id] = {post(operator, "/jobs", echo_of(rows), **key)["id"] for _ in range(2)}
    jobs.drain()
    assert task.handle(id).result(0) == [Row(2, '],"\\')] * count


def test_arguments_that_make_a_key_must_be_few_enough_to_read(app, operator):
    echo_task(app, BARE, unique=True)
    assert "items" in post(operator, "/jobs", echo_of(array("{}", 400_000)), 413)["error"]["message"]
    post(operator, "/jobs", echo_of(json.dumps("{}, " * 100_000)), 201)


SERVER = """
    import pydantic

    class Row(pydantic.BaseModel):
        n: int = 0

    app.signal("ping", list)
    app.task(lambda x: None, name="echo", remote=True)

    @app.task(name="rows")
    def rows(x: list[Row]) -> None: ...
"""


SIZE = 3_000_000


def large_requests(kind, attempt):
    empties = array("{}", SIZE)
    if kind == "enqueueing":
        yield from (("/jobs", echo_of(array(item, SIZE)), 201) for item in ("{}", '"ab"', "1.50"))
        yield "/jobs/batch", f'{{"jobs": {array(echo_of(array("{}", SIZE // 100)), SIZE)}}}', 201
    elif kind == "checked or refused":
        yield "/jobs", echo_of(array('{"n":1}', SIZE)).replace("echo", "rows"), 201
        yield "/jobs", echo_of(empties).replace("arguments", "meta"), 413
        yield "/jobs", json.dumps({"task": "other", "arguments": dict.fromkeys(range(SIZE // 14), 0)}), 413
        yield "/jobs/batch", '{"jobs": ' + array('{"task":"a"}', SIZE) + "}", 413
        yield "/signals/ping", f'{{"key": "k", "value": {empties}}}', 413
        yield "/work/claim", '{"worker": {"queues": ' + array('"ab"', SIZE) + "}}", 413
    else:
        path = {"state": "/work/progress", "result": "/work/complete"}[kind]
        yield path, f'{{"jobs": [{{{attempt}, "{kind}": {empties}}}]}}', 200


@pytest.mark.skipif(not psutil.LINUX, reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("kind", ["enqueueing", "checked or refused", "state", "result"])
@pytest.mark.slow
def test_a_request_costs_the_server_under_ten_times_its_size(project, kind):
    project.module(SERVER)
    token = "a-token-that-is-long-enough-0123456789"
    # Without this, glibc keeps what each thread has freed, and the peak would be the sum of several requests.
    env = {"DULY_TOKEN": token, "MALLOC_MMAP_THRESHOLD_": "131072"}
    server = project.duly("web", "shop:app", "--port", 0, env=env)
    wait_until(lambda: "http://" in server.log, 60)
    [port] = [each.laddr.port for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
    headers = {"authorization": f"Bearer {token}"}

    def peak():
        return 1024 * int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0])

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=100) as client:
        for text in (echo_of(1), echo_of("[{}]").replace("echo", "rows")):
            post(client, "/jobs", text)
        attempt, before = claim_one(client), peak()
        for path, text, status in large_requests(kind, attempt):
            post(client, path, text, status, headers={"idempotency-key": str(hash(text))})
            assert (peak() - before) / SIZE < 10, f"{path} {text[:60]}"


def test_a_request_keeps_the_fingerprint_that_format_1_stored_with_its_idempotency_key():
    unset = "at deadline delay key label max_wait meta on_conflict priority queue tenant timeout until wait_for_room"
    stored = dict.fromkeys(unset.split()) | {"task": "send", "arguments": None, "version": 1}
    assert request_fingerprint([NewJob("send")]) == json.dumps([stored], sort_keys=True, separators=",:").encode()
    assert request_fingerprint([NewJob("send", retry=0)]) != request_fingerprint([NewJob("send")])
