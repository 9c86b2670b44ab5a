"""Unique jobs among real processes, some of which are killed."""

import pytest

from support.leftovers import leftovers
from support.waiting import wait_until


def test_racing_producers_store_one_job_for_each_key(project):
    shop = project.module("""
        @app.task(unique=True)
        def charge(order: int): ...
    """)
    source = """
        from shop import *
        app.counts()
        note("ready", to="producers")
        hold()
        for order in range(200):
            handle = charge.enqueue(order)
            note(order, handle.id, handle.created)
    """
    producers = [project.script(source) for _ in range(3)]
    project.wait_for_lines(3, of="producers")
    project.release()
    assert [producer.wait() for producer in producers] == [0, 0, 0]
    answers = [line.split() for line in project.lines()]
    assert sorted(int(order) for order, _, created in answers if created == "True") == list(range(200))
    assert len({(order, id) for order, id, _ in answers}) == shop.app.counts()["ready"] == 200


@pytest.mark.slow
def test_a_key_outlives_its_worker_only_if_the_job_does(project):
    shop = project.module(
        """
        def handler():
            note(duly.current().task)
            hold()

        fragile = app.task(handler, name="fragile", unique=True, on_crash="dead")
        sturdy = app.task(handler, name="sturdy", unique=True)
        """,
        lease=1,
    )
    first = project.work()
    fragile, sturdy = shop.fragile.enqueue(), shop.sturdy.enqueue()
    project.wait_for_lines(2)
    first.kill()
    assert not shop.fragile.enqueue().created
    project.work()
    wait_until(lambda: shop.app.get(fragile.id).reason == "WORKER_LOST")
    assert shop.sturdy.enqueue().id == sturdy.id
    again = shop.fragile.enqueue()
    project.release()
    again.result(20), sturdy.result(20)
    assert sorted(project.lines()) == ["fragile", "fragile", "sturdy", "sturdy"]


def test_the_last_replacement_runs_last_whoever_is_killed(project):
    shop = project.module(
        """
        @app.task
        def sync(key: str, version: int):
            note(key, version)
            time.sleep(0.005)
        """,
        lease=1,
    )
    source = """
        from shop import *
        for version in range(10**9):
            sync.using(key=str(version % 4), on_conflict="replace").enqueue(str(version % 4), version)
    """
    workers, producer = [project.work(), project.work()], project.script(source)
    project.wait_for_lines(60)
    workers[0].kill()
    project.wait_for_lines(len(project.lines()) + 30)
    producer.kill()
    last = [shop.sync.using(key=key, on_conflict="replace").enqueue(key, 10**9) for key in "0123"]
    for handle in last:
        handle.result(30)
    wait_until(lambda: sum(shop.app.counts()[state] for state in ("scheduled", "held", "ready", "running")) == 0)
    for key in "0123":
        versions = [int(line.split()[1]) for line in project.lines() if line.startswith(key)]
        assert (versions, versions[-1]) == (sorted(versions), 10**9)
    assert not [each for each in leftovers(shop.app) if each.startswith("unique:")]
