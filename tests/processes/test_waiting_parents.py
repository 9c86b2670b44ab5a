"""A job that waits for another job's result gives up its slot meanwhile."""

import pytest

from support.jobs import counts, reasons, wait_for_state
from support.waiting import wait_until

SHOP = """
    from concurrent.futures import ThreadPoolExecutor

    @app.task
    def one() -> int:
        return 1

    @app.task(queue="nobody")
    def never() -> None: ...

    @app.task(retry=0)
    def tree(depth: int) -> int:
        return sum(each.result() for each in [atree.enqueue(depth - 1), tree.enqueue(depth - 1)]) if depth else 1

    @app.task(retry=0)
    async def atree(depth: int) -> int:
        if not depth:
            return 1
        children = [await tree.aenqueue(depth - 1), await atree.aenqueue(depth - 1)]
        return sum(await asyncio.gather(*[each.aresult() for each in children]))

    @app.task(retry=0)
    def in_a_pool() -> int:
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(lambda _: one.enqueue().result(), range(3)))

    @app.task(retry=0)
    def parent(delay: float = 0) -> int:
        note(threading.active_count())
        return one.using(delay=delay).enqueue().result()

    @app.task(retry=0)
    def forlorn() -> None:
        child = never.enqueue()
        try:
            note(os.getpid())
            child.result()
        finally:
            note("unwound", to="ends")

    @app.task(retry=0)
    async def aforlorn() -> None:
        child = await never.aenqueue()
        try:
            note(os.getpid())
            await child.aresult()
        finally:
            note("unwound", to="ends")
"""
only_sqlite = pytest.mark.stores("sqlite")


def test_one_slot_serves_parents_at_any_depth(project):
    shop = project.module(SHOP)
    handles = [shop.tree.enqueue(4), shop.atree.enqueue(3), shop.in_a_pool.enqueue()]
    project.work(concurrency=1)
    assert [handle.result(30) for handle in handles] == [16, 8, 3]


@only_sqlite
def test_a_parent_that_has_its_result_waits_for_a_slot(project):
    shop = project.module(
        SHOP
        + """
    busy = []

    def work():
        busy.append(1)
        note(len(busy))
        time.sleep(0.01)
        busy.pop()

    @app.task
    def child():
        work()

    @app.task
    def family():
        work()
        child.enqueue().result()
        work()
    """
    )
    shop.app.enqueue_many([shop.family.bind()] * 30)
    assert project.work(concurrency=3, burst=True).wait() == 0
    assert (counts(shop.app), max(map(int, project.lines()))) == ({"done": 60}, 3)


@only_sqlite
def test_a_parent_goes_on_though_the_job_in_its_slot_waits_for_a_lock_that_it_holds(project):
    shop = project.module("""
        lock = threading.Lock()

        @app.task
        def rival():
            with lock:
                pass

        @app.task
        def child(): ...

        @app.task
        def parent():
            with lock:
                app.enqueue_many([child.bind(), rival.bind()])[0].result()
    """)
    shop.parent.enqueue()
    assert project.work(concurrency=1, burst=True).wait() == 0
    assert counts(shop.app) == {"done": 3}


@only_sqlite
def test_a_wait_that_is_in_line_for_a_slot_ends_when_its_job_begins_another(project):
    shop = project.module(
        SHOP
        + """
    @app.task
    def sit():
        release("sitting")
        hold()

    @app.task
    async def two_branches():
        async def later():
            await ahold("sitting")
            await asyncio.sleep(0.3)  # the first branch hears of its result, and has a second to wait for a slot
            await never.enqueue().aresult()

        branch = asyncio.create_task(later())
        child, _ = app.enqueue_many([one.bind(), sit.bind()])
        note(await child.aresult())
        branch.cancel()
    """
    )
    shop.two_branches.enqueue()
    project.work(queues=["default"], concurrency=1)
    assert project.wait_for_lines(1) == ["1"]


def test_children_go_before_the_parents_that_have_not_started(project):
    shop = project.module(SHOP)
    shop.app.enqueue_many([shop.parent.bind()] * 200)
    assert project.work(concurrency=4, burst=True).wait(60) == 0
    assert counts(shop.app) == {"done": 400}
    assert max(map(int, project.lines())) < 80


@only_sqlite
def test_parents_whose_children_cannot_run_yet_take_a_bounded_number_of_threads(project):
    shop = project.module(SHOP.replace("one.using(delay=delay)", 'one.using(queue="later")'))
    shop.app.pause("later")
    shop.app.enqueue_many([shop.parent.bind()] * 330)
    worker = project.work(concurrency=8, burst=True)
    wait_until(lambda: counts(shop.app).get("scheduled"), 40)
    assert shop.one.enqueue().result(20) == 1
    shop.app.resume("later")
    assert worker.wait(60) == 0
    assert counts(shop.app) == {"done": 661}
    assert max(map(int, project.lines())) < 300


@only_sqlite
def test_parents_do_not_fill_the_share_of_their_tenant(project):
    shop = project.module(
        f"""
    tenants = duly.Tenants({{"free": duly.Tier(concurrency=1)}})
    app = duly.App({project.url!r}, tenants=tenants)
    """
        + SHOP
    )
    handles = [shop.tree.using(tenant="acme").enqueue(1) for _ in range(3)]
    project.work(concurrency=1)
    assert [handle.result(30) for handle in handles] == [2] * 3


@only_sqlite
@pytest.mark.parametrize("cause", ["timeout", "cancel", "stop"])
def test_a_wait_ends_when_its_job_is_stopped_and_leaves_the_slots_as_they_were(project, cause):
    shop = project.module(SHOP + "\n    @app.task\n    def sit():\n        note('sits', to='sitters')\n        hold()")
    options = {"timeout": 1} if cause == "timeout" else {}
    handles = [task.using(**options).enqueue() for task in (shop.forlorn, shop.aforlorn)]
    worker = project.work(queues=["default"], concurrency=1, grace=0.1)
    project.wait_for_lines(2)
    if cause == "stop":
        assert worker.stop() == 0
    for handle in handles:
        if cause == "cancel":
            handle.cancel()
        wait_for_state(shop.app, handle, {"timeout": "dead", "cancel": "cancelled", "stop": "ready"}[cause])
        assert reasons(shop.app, handle) == ["TIMEOUT"] * (cause == "timeout")
    project.wait_for_lines(2, of="ends")
    if cause != "stop":
        _, second = shop.app.enqueue_many([shop.sit.bind()] * 2)
        project.wait_for_lines(1, of="sitters")
        wait_for_state(shop.app, second, "ready")
        assert len(project.lines("sitters")) == 1


@only_sqlite
def test_blocking_the_loop_for_a_job_that_needs_the_loop_is_refused(project):
    shop = project.module(
        SHOP
        + """
    @app.task(retry=0)
    async def blocking(on_loop: bool) -> int:
        return (atree.enqueue(0) if on_loop else one.enqueue()).result()
    """
    )
    project.work(concurrency=1)
    assert shop.blocking.enqueue(False).result(20) == 1
    assert "await handle.aresult()" in wait_for_state(shop.app, shop.blocking.enqueue(True), "dead").error.message


@pytest.mark.slow
@only_sqlite
def test_a_parent_does_not_keep_alive_the_process_in_which_its_child_is_stuck(project):
    shop = project.module("""
        @app.task(timeout=0.1, retry=duly.Retry(1, base=0))
        def child():
            time.sleep(3600 * (duly.current().attempt == 1))

        @app.task(retry=0)
        def parent():
            job = duly.current()
            if job.state is None:
                job.save(child.enqueue().id)
            child.handle(job.state).result()
    """)
    handle = shop.parent.enqueue()
    project.worker("--grace", 0.1)
    handle.result(30)
    assert reasons(shop.app, handle) == []
