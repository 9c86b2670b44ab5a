"""Tracing with OpenTelemetry."""

import asyncio
import json

import pytest
from opentelemetry import baggage, context, propagate
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased
from opentelemetry.trace import SpanKind, StatusCode
from starlette.testclient import TestClient

import duly
import duly.web
from duly.client.jobs.control import find_job
from duly.contrib import otel
from support.flows import Shop
from support.leftovers import callers_transaction
from support.rows import damage

on_sqlite = pytest.mark.stores("sqlite")
AT_ONCE = duly.Retry(1, delay=lambda attempt, error: 0)


class Traces:
    """An in-memory exporter of an app's spans."""

    def __init__(self, app, sampler=None, **options):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(sampler, shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span
        otel.instrument(app, tracer_provider=self.provider, **options)

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None):
        """Returns each span's name, task and outcome, above its indented children, in the order in which they ended."""
        lines = []
        for span in self.spans:
            if (span.parent and span.parent.span_id) == (parent and parent.context.span_id):
                assert parent is None or span.context.trace_id == parent.context.trace_id
                parts = span.name, span.attributes.get("duly.task"), span.attributes.get("duly.outcome")
                lines += [" ".join(filter(None, parts)), *(f"  {line}" for line in self.tree(span))]
        return lines


@pytest.fixture
def traces(app):
    return Traces(app)


def test_a_trace_runs_from_the_enqueue_through_each_attempt(app, jobs, traces):
    @app.task(name="pay", queue="money", retry=AT_ONCE)
    def pay(card: str) -> str:
        with traces.span("bank"):
            assert duly.current().meta == {"by": "ada"}
        if duly.current().attempt == 1:
            raise ValueError(card)
        return card

    with traces.span("request"):
        handle = pay.using(meta={"by": "ada"}).enqueue("4111-secret")
    jobs.drain()

    assert traces.tree() == [
        "request",
        "  send money pay",
        "    process money pay retried",
        "      bank",
        "    process money pay done",
        "      bank",
    ]
    (sent,), (failed, done) = traces.named("send money"), traces.named("process money")
    assert (sent.kind, done.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert dict(done.attributes) == {
        "messaging.system": "duly",
        "messaging.system.name": "duly",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "money",
        "messaging.message.id": handle.id,
        "duly.task": "pay",
        "duly.attempt": 2,
        "duly.outcome": "done",
    }
    assert sent.attributes["messaging.message.id"] == handle.id
    assert [link.context.span_id for link in done.links] == [sent.context.span_id]
    assert (failed.status.status_code, done.status.status_code) == (StatusCode.ERROR, StatusCode.UNSET)
    assert failed.attributes["error.type"] == "ValueError"
    assert not [span for span in traces.spans if "secret" in span.to_json()]
    assert app.get(handle.id).meta == {"by": "ada"}


@on_sqlite
def test_error_messages_are_there_when_asked_for(app, jobs):
    traces = Traces(app, error_messages=True)
    app.task(lambda: int("seven"), name="count", retry=0).enqueue()
    jobs.drain()
    (span,) = traces.named("process default")
    assert "'seven'" in span.status.description
    assert "Traceback" in span.events[0].attributes["exception.stacktrace"]


@on_sqlite
def test_every_way_to_enqueue_carries_the_trace(app, jobs, traces, url):
    one = app.task(lambda: None, name="one")
    with traces.span("request"):
        asyncio.run(one.aenqueue())
        app.send("one")
        with callers_transaction(url) as connection:
            one.within(connection).enqueue()
        app.enqueue_many([one.bind(), one.using(queue="mail").bind()])
    jobs.drain()
    single = ["  send default one", "    process default one done"]
    tree = traces.tree()
    assert tree[:8] == ["request", *single * 3, "  send one"]
    assert sorted(tree[8:]) == ["    process default one done", "    process mail one done"]
    assert traces.named("send")[0].attributes["messaging.batch.message_count"] == 2


@on_sqlite
def test_a_trace_comes_in_over_http(app, jobs, traces):
    app.task(lambda: None, name="one")
    site = duly.web.create(app, auth=duly.web.OPEN)

    async def instrumented(scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        with traces.span("POST", propagate.extract(headers)):
            await site(scope, receive, send)

    client = TestClient(instrumented, base_url="http://localhost")
    answer = client.post("/api/jobs", json={"task": "one"}, headers={"traceparent": f"00-{7:032x}-{9:016x}-01"})
    assert answer.is_success, answer.text
    jobs.drain()
    assert {span.context.trace_id for span in traces.spans} == {7}
    assert traces.tree(traces.named("POST")[0]) == ["send default one", "  process default one done"]


@on_sqlite
def test_a_job_that_takes_anothers_key_keeps_its_own_trace(app, jobs, traces):
    one = app.task(lambda: None, name="one").using(key="k", on_conflict="replace")
    one.enqueue()
    one.enqueue()
    jobs.drain()
    assert traces.tree() == ["send default one", "send default one", "  process default one done"]


@on_sqlite
def test_an_enqueue_that_fails_is_an_error(app, jobs, traces):
    one = app.task(lambda: None, name="one").using(key="k", on_conflict="raise")
    one.enqueue()
    with pytest.raises(duly.DuplicateJob):
        one.enqueue()
    assert [span.attributes.get("error.type") for span in traces.spans] == [None, "DuplicateJob"]


@on_sqlite
def test_a_snooze_is_no_error_and_failures_outside_the_handler_are(app, jobs, traces):
    @app.task(name="odd", retry=0)
    def odd(how: str):
        if how == "snooze":
            raise duly.Snooze(60)

    odd.enqueue("snooze")
    notes = app.core.client.run(find_job((mismatched := odd.enqueue("")).id)).notes
    damage(app, mismatched.id, body=b"[]", notes=notes)
    jobs.drain()
    snoozed, *failed = traces.named("process default")
    assert (snoozed.attributes["duly.outcome"], snoozed.status.status_code) == ("snoozed", StatusCode.UNSET)
    assert [span.status.description.split(",")[0] for span in failed] == ["SCHEMA_MISMATCH"]


@on_sqlite
def test_a_timeout_is_an_error(app, traces):
    @app.task(timeout=0.01, retry=0)
    async def hang() -> None:
        await asyncio.Event().wait()

    hang.enqueue()
    app.work(burst=True)
    (span,) = traces.named("process default")
    assert (span.attributes["error.type"], span.attributes["duly.outcome"]) == ("TimeoutError", "dead")


@on_sqlite
@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_handlers_spans_belong_to_its_job_and_to_no_other(app, traces, concurrency):
    def inside():
        with traces.span(f"in {duly.current().id}"):
            pass
        context.attach(baggage.set_baggage("left", "behind", context.get_current()))

    @app.task(name="threaded")
    def threaded() -> None:
        assert baggage.get_all() == {}
        inside()

    @app.task(name="awaited")
    async def awaited() -> None:
        assert baggage.get_all() == {}
        await asyncio.sleep(0)
        inside()

    handles = [task.enqueue() for task in (threaded, awaited) * 10]
    otel.uninstrument(app)
    untraced = [threaded.enqueue(), awaited.enqueue()]
    otel.instrument(app, tracer_provider=traces.provider)
    with traces.span("the worker's own"):
        app.work(burst=True, concurrency=concurrency)

    of_job = {span.attributes["messaging.message.id"]: span for span in traces.named("process default")}
    for handle in handles + untraced:
        assert traces.tree(of_job[handle.id]) == [f"in {handle.id}"]
    assert [of_job[handle.id].parent for handle in untraced] == [None, None]
    assert len({span.context.trace_id for span in of_job.values()}) == 22


@on_sqlite
def test_baggage_and_the_choice_not_to_sample_reach_the_handler(app, jobs):
    traces = Traces(app, ParentBased(ALWAYS_OFF))
    whose = app.task(lambda: baggage.get_baggage("user"), name="whose")
    token = context.attach(baggage.set_baggage("user", "ada"))
    handle = whose.enqueue()
    context.detach(token)
    at_worker = Traces(app)
    jobs.drain()
    assert (handle.result(), traces.spans, at_worker.spans) == ("ada", (), ())


@on_sqlite
def test_a_batch_links_to_each_member(app, jobs, traces):
    @app.batch(name="notify", size=3, window=5)
    def notify(messages: list[str]) -> None: ...

    handles = [notify.enqueue(text) for text in "abc"]
    jobs.drain()
    (batch,) = traces.named("process default")
    linked = [(link.attributes["messaging.message.id"], link.context.span_id) for link in batch.links]
    sent = [span.context.span_id for span in traces.named("send default")]
    assert linked == list(zip([handle.id for handle in handles], sent, strict=True))
    assert (batch.parent, batch.attributes["messaging.batch.message_count"]) == (None, 3)

    app.enqueue_many(map(notify.bind, "def"))
    jobs.drain()
    assert traces.tree()[-2:] == ["send default notify", "  process default notify done"]


def test_a_workflow_is_one_trace_with_its_children_and_undos_however_often_it_is_replayed(app, jobs, traces):
    shop, replays = Shop(app), []
    shop.broken.add("c")

    @app.workflow(name="child")
    async def child(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("b"))

    @app.workflow(name="order")
    async def order(flow: duly.Flow) -> None:
        with traces.span("in code that is replayed"):
            replays.append(flow.id)
        await shop.saga(flow, "a")
        await flow.sleep(60)
        await flow.run(child.bind())
        await shop.saga(flow, "c")

    order.enqueue()
    jobs.drain()
    jobs.advance(60)  # a new worker, which has no cached coroutine

    assert len(replays) > 1
    assert traces.tree() == [
        "send default order",
        "  start default order",
        "    process default do done",
        "    start default child",
        "      process default do done",
        "      process default child done",
        "    process default do dead",
        *["    process default undo done"] * shop.log.count("-c"),
        "    process default undo done",
        "    process default order dead",
    ]
    whole = traces.spans[-1]
    assert (whole.end_time - whole.start_time, whole.status.status_code) == (60e9, StatusCode.ERROR)


@on_sqlite
def test_a_repeated_turn_makes_no_second_span(app, jobs, traces):
    step = app.task(lambda: None, name="step").using(key="taken")

    @app.workflow(name="order")
    async def order(flow: duly.Flow) -> None:
        await flow.run(step.bind())

    step.using(delay=5).enqueue()
    order.enqueue()
    jobs.advance(5)
    assert traces.tree()[2:] == ["send default order", "  start default order", "    process default order done"]


@on_sqlite
def test_a_workflow_that_is_cancelled_says_so(app, jobs, traces):
    @app.workflow(name="nap")
    async def nap(flow: duly.Flow) -> None:
        await flow.sleep(60)

    handle = nap.enqueue()
    jobs.drain()
    handle.cancel()
    jobs.advance(60)
    assert traces.tree() == ["send default nap", "  start default nap", "    process default nap cancelled"]


@on_sqlite
def test_an_error_in_tracing_fails_no_job(app, jobs, caplog):
    class Faulty(ParentBased):
        def should_sample(self, *_):
            return 1 / 0

    Traces(app, Faulty(ALWAYS_OFF))
    seven = app.task(lambda: 7, name="seven")

    @app.workflow
    async def outer(flow: duly.Flow) -> int:
        return await flow.run(seven.bind())

    handle = outer.enqueue()
    jobs.drain()
    assert handle.result() == 7
    assert "tracing raised ZeroDivisionError" in caplog.text


@on_sqlite
def test_with_no_sdk_nothing_is_added_to_a_job(app):
    otel.instrument(app)
    assert app.core.client.run(find_job(app.send("one").id)).notes == b""


def test_a_trace_crosses_processes_and_outlives_a_worker(project):
    shop = project.module("""
        import json
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
        from duly.contrib import otel

        class Noting(SpanProcessor):
            def on_end(self, span):
                ids = span.context.trace_id, span.context.span_id, span.parent and span.parent.span_id
                note(json.dumps([span.name, os.getpid(), *ids]), to="spans")

        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(Noting())
        otel.instrument(app, tracer_provider=provider)
        go = app.signal("go")

        @app.task(queue="steps")
        async def pack() -> None: ...

        @app.workflow(queue="flows")
        async def order(flow: duly.Flow) -> None:
            await flow.run(pack.bind())
            await flow.wait(go, key="k")
            await flow.run(pack.bind())
    """)
    handle = shop.order.enqueue()
    assert project.work(burst=True).wait() == 0
    shop.go.send("k")
    assert project.work(burst=True).wait() == 0
    assert handle.result(timeout=0) is None

    names, pids, trace_ids, ids, parents = zip(
        *sorted(map(json.loads, project.lines("spans")), reverse=True), strict=True
    )
    assert names == ("start flows", "send flows", "process steps", "process steps", "process flows")
    assert parents == (ids[1], None, ids[0], ids[0], ids[0])
    assert (len(set(trace_ids)), len(set(pids))) == (1, 3)
