"""A Redis that would lose jobs in a crash takes none, and can still be drained."""

import asyncio
import io
import logging

import pytest

import duly
from duly.model.reads import Counts
from duly.runtime.procedures import read
from support.jobs import counts
from support.redis_servers import NO_DELAYS, ask, wait_for_sync
from support.servers import HOST, RedisServer
from support.waiting import wait_until

BOTH_REMEDIES = r"appendonly yes.*\?volatile=true"


@pytest.fixture
def volatile(redis_server):
    with RedisServer("--appendonly", "no", "--save", "3600 1", *NO_DELAYS) as server:
        yield server


def refused():
    return pytest.raises(duly.StoreError, match=BOTH_REMEDIES)


def test_every_way_to_enqueue_is_refused_until_the_file_is_on(volatile, tmp_path):
    with duly.App(volatile.url) as app, duly.App(volatile.url, offline=duly.Offline(tmp_path / "spool")) as offline:
        task = app.task(lambda n: None, name="work")
        for enqueue in (
            lambda: task.enqueue(1),
            lambda: task.using(key="k", delay=5).enqueue(1),
            lambda: asyncio.run(task.aenqueue(1)),
            lambda: app.enqueue_many(map(task.bind, range(5000))),
            lambda: app.send("work", {"n": 1}),
            lambda: offline.send("work", {"n": 1}),
        ):
            with refused() as raised:
                enqueue()
            assert not isinstance(raised.value, duly.StoreUnavailable)
        assert counts(app) == {}

        ask(volatile, "CONFIG", "SET", "appendonly", "yes")
        assert task.enqueue(1).created


def test_a_refused_enqueue_fails_no_call_that_shares_its_exchange(volatile):
    async def together():
        calls = [call for _ in range(10) for call in (app.asend("work"), app.core.client.arun(read(Counts())))]
        return await asyncio.gather(*calls, return_exceptions=True)

    with duly.App(volatile.url) as app:
        assert [isinstance(each, duly.StoreError) for each in asyncio.run(together())] == [True, False] * 10


def test_a_transfer_is_refused_before_it_changes_either_store(volatile, tmp_path):
    with duly.App(f"sqlite:///{tmp_path}/jobs.db") as source, duly.App(f"{volatile.url}?volatile=true") as trusting:
        source.send("moved")
        trusting.send("there already")
        source.transfer.dump(file := io.BytesIO())
        with refused():
            source.transfer.move(volatile.url, replace=True)
        with duly.App(volatile.url) as target, refused():
            target.transfer.load(io.BytesIO(file.getvalue()), replace=True)
        assert counts(source) == counts(trusting) == {"ready": 1}
        assert not source.transfer.unseal()
        assert not trusting.transfer.unseal()


def test_workers_drain_it_with_the_jobs_that_follow_but_feed_no_other_such_store(volatile, caplog):
    with duly.App(volatile.url) as app, duly.App(volatile.url, namespace="other") as other:
        step = app.task(lambda: "step", name="step")

        @app.task(name="parent")
        def parent():
            step.enqueue()
            with refused():
                other.send("step")

        @app.workflow(name="flow")
        async def flow(flow):
            return await flow.run(step.bind())

        with duly.App(f"{volatile.url}?volatile=true") as earlier:
            earlier.send("parent"), earlier.send("flow")
        with caplog.at_level(logging.WARNING, "duly"):
            app.work(burst=True)
        assert counts(app) == {"done": 4}
        assert caplog.text.count("neither an append-only file nor a replica") == 1
        with refused():
            step.enqueue()


def test_a_store_that_passed_with_a_replica_is_trusted_by_new_processes_while_that_is_away(volatile):
    with RedisServer(*NO_DELAYS, "--replicaof", HOST, volatile.port) as replica, duly.App(volatile.url) as app:
        wait_for_sync(replica)
        app.send("work")
        assert [each.level for each in app.checkup.doctor() if each.check == "durability"] == ["warning"]
    wait_until(lambda: "connected_slaves:0" in ask(volatile, "INFO", "replication"))
    with duly.App(volatile.url) as app, duly.App(volatile.url, namespace="new") as new:
        assert app.send("work").created
        with refused():
            new.send("work")


@pytest.mark.parametrize(
    "how", [("--rename-command", "INFO", ""), ("--user", "default", "on", "nopass", "+@all", "-info", "~*", "&*")]
)
def test_a_server_that_will_not_say_is_trusted_and_the_doctor_says_so(redis_server, how):
    with RedisServer("--appendonly", "no", *how) as server, duly.App(server.url) as app:
        task = app.task(lambda: 7, name="work")
        handle = task.enqueue()
        app.work(burst=True)
        assert handle.result(0) == 7
        (finding,) = [each for each in app.checkup.doctor() if each.check == "durability"]
        assert (finding.level, "INFO" in finding.text) == ("warning", True)


@pytest.mark.parametrize(("option", "level"), [("", "problem"), ("?volatile=true", "warning")])
def test_the_doctor_reports_the_risk(volatile, option, level):
    with duly.App(volatile.url + option) as app:
        (finding,) = [each for each in app.checkup.doctor() if each.check == "durability"]
    assert (finding.level, "appendonly yes" in finding.fix) == (level, True)
