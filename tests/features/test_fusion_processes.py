"""Fusion among real processes, some of which are killed."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.waiting import wait_until


@pytest.mark.slow
def test_each_member_is_in_exactly_one_batch_whoever_is_killed(project):
    shop = project.module(
        """
        import json

        def fuse(numbers: list[int]) -> list[int]:
            if 400 in numbers and not lines("kills"):  # between a keeper's reads and its commit
                note(os.getpid(), to="kills")
                os.kill(os.getpid(), signal.SIGKILL)
            return numbers

        @app.batch(size=7, window=0.1, fuse=fuse)
        def gather(key: int, numbers: list[int]):
            note(json.dumps([duly.current().id, key, numbers]))
        """,
        lease=1,
    )
    workers = [project.work() for _ in range(3)]
    handles = [shop.gather.enqueue(n % 5, n) for n in range(300)]
    project.wait_for_lines(10)
    workers[0].kill()
    handles += [shop.gather.enqueue(n % 5, n) for n in range(300, 600)]
    wait_until(lambda: (counts := shop.app.counts())["done"] == sum(counts.values()), timeout=40)

    assert project.lines("kills")
    batches = {id: (key, numbers) for id, key, numbers in map(json.loads, project.lines())}
    assert max(len(numbers) for _, numbers in batches.values()) == 7
    for wanted in range(5):
        in_order = sorted(numbers for key, numbers in batches.values() if key == wanted)
        assert [n for numbers in in_order for n in numbers] == list(range(wanted, 600, 5))
    assert all(n in batches[shop.app.get(handle.id).merged_into][1] for n, handle in enumerate(handles))


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_a_slow_fuse_does_not_cost_the_worker_its_other_jobs(project):
    shop = project.module(
        """
        @app.task
        def long():
            note("began")
            hold()

        def merge(items):
            note("fusing", to="fuse")
            time.sleep(3)
            return len(items)

        @app.batch(size=1, window=0, fuse=merge)
        def count_items(count: int): ...
        """,
        lease=1,
    )
    project.work().ready()
    shop.long.enqueue()
    project.wait_for_lines(1)
    member = shop.count_items.enqueue(1)
    project.wait_for_lines(1, of="fuse")
    project.work().ready()
    member.result(15)
    assert project.lines() == ["began"]


@pytest.mark.stores("sqlite")
def test_a_fuse_that_exits_does_not_end_the_worker(project):
    shop = project.module("""
        @app.batch(size=1, window=0, fuse=lambda items: sys.exit(1))
        def count_items(count: int): ...
    """)
    worker = project.work().ready()
    member = shop.count_items.enqueue(1)
    wait_until(lambda: not worker.running or shop.app.get(member.id).state == "dead")
    assert worker.running


@pytest.mark.stores("sqlite")
@pytest.mark.slow
def test_a_fuse_that_outlasts_its_keepers_claim_still_goes_out(project):
    shop = project.module("""
        def merge(items):
            time.sleep(5.3)
            return sum(items)

        @app.batch(size=2, window=60, fuse=merge)
        def count_items(total: int) -> int:
            return total
    """)
    members = shop.app.enqueue_many(shop.count_items.bind(n) for n in (1, 2))
    project.work()
    assert [member.result(30) for member in members] == [3, 3]


@pytest.mark.slow
def test_members_get_their_own_outcomes_though_a_worker_dies_between_a_batch_and_its_members(project):
    shop = project.module(
        """
        import json
        from duly.features.fusion import settlement

        def die_once(*arguments, dissolve=settlement.merging.dissolve):  # the last step before the keeper's commit
            if not lines("kills"):
                note(os.getpid(), to="kills")
                os.kill(os.getpid(), signal.SIGKILL)
            return dissolve(*arguments)

        if os.getpid() != TEST_PID:
            settlement.merging.dissolve = die_once

        @app.batch(size=10, window=0.1, retry=duly.Retry(1, base=0))
        def square(numbers: list[int]) -> duly.Each[int]:
            note(json.dumps(numbers))
            return duly.Each(OSError(n) if n == 3 else n * n for n in numbers)
        """.replace("TEST_PID", str(os.getpid())),
        lease=1,
    )
    members = shop.app.enqueue_many(shop.square.bind(n) for n in range(10))
    with ThreadPoolExecutor(10) as pool:
        results = [pool.submit(member.result, 40) for member in members]  # they wait from before the batch exists
        project.work()
        project.wait_for_lines(1, of="kills")
        project.work()
        assert [each.exception().type if each.exception() else each.result() for each in results] == [
            "OSError" if n == 3 else n * n for n in range(10)
        ]
    assert list(map(json.loads, project.lines())) == [list(range(10)), [3]]
