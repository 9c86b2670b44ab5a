"""Groups among real processes, some of which are killed."""

import pytest

import duly
from support.waiting import wait_until

CRAWL = """
    @app.task
    def fetch(page: int, pages: int):
        note(page)
        time.sleep(0.002)
        links = [link for link in (2 * page + 1, 2 * page + 2) if link < pages]
        duly.current().group.add_many(fetch.using(key=str(link), until=600).bind(link, pages) for link in links)

    @app.task
    def finish():
        group = duly.current().group
        note(duly.current().id, len(set(lines())), group.total, group.done, to="ends")
"""


def findings(app):
    return [finding.text for finding in app.checkup.doctor() if finding.check == "abandoned groups"]


@pytest.mark.slow
def test_then_comes_once_and_last_however_many_workers_are_killed(project):
    shop = project.module(CRAWL, lease=1)
    with shop.app.group(then=shop.finish.bind()) as group:
        group.add(shop.fetch.bind(0, 1000))
    for progress in (100, 400, 800):
        worker = project.work(concurrency=4)
        project.wait_for_lines(progress)
        worker.kill()
    project.work(), project.work()
    then = group.wait(60).then_job
    shop.app.handle(then).result(20)
    assert project.lines("ends") == [f"{then} 1000 1000 1000"]
    assert sum(shop.app.counts(task=shop.finish.name).values()) == 1


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_stuck_callback_dies_at_its_timeout(project):
    shop = project.module(
        """
        @app.task(retry=0, timeout=0.2)
        def doze():
            time.sleep(3600)
        """
    )
    with shop.app.group(then=shop.doze.bind()) as group:
        pass
    project.work()
    with pytest.raises(duly.JobFailed, match="TIMEOUT"):
        shop.app.handle(group.wait(20).then_job).result(10)


@pytest.mark.slow
@pytest.mark.stores("postgres")
def test_a_member_whose_lease_was_lost_cannot_add_to_its_finished_group(project):
    shop = project.module(
        """
        @app.task
        def leaf(): ...

        @app.task
        def spread():
            note("began")
            if len(lines()) == 1:
                hold()
            try:
                duly.current().group.add(leaf.bind())
            except duly.LeaseLost:
                note("refused")
        """,
        lease=1,
    )
    with shop.app.group() as group:
        group.add(shop.spread.bind())
    first = project.work()
    project.wait_for_lines(1)
    first.freeze()
    project.work()
    assert group.wait(30).total == 2
    project.release()
    first.thaw()
    assert (project.wait_for_lines(3)[-1], group.total) == ("refused", 2)


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_the_doctor_reports_a_group_whose_producer_was_killed_and_no_other(project):
    shop = project.module(CRAWL, lease=2)
    source = """
        from shop import *
        with app.group(then=finish.bind()) as group:
            group.add(fetch.bind(0, 1))
            note(group.id, to="groups")
            hold()
    """
    project.script(source)
    project.wait_for_lines(1, of="groups")
    doomed = project.script(source)
    alive, abandoned = project.wait_for_lines(2, of="groups")
    doomed.kill()
    (text,) = wait_until(lambda: findings(shop.app))
    assert abandoned in text and alive not in text
    project.work()
    assert project.duly("cancel", abandoned, env={"DULY_APP": "shop:app"}).wait() == 0
    assert shop.app.groups.get(abandoned).wait(20).state == "cancelled"
    assert findings(shop.app) == []


def test_a_job_that_waits_for_a_group_gives_up_its_slot_and_a_cancel_stops_running_members(project):
    shop = project.module("""
        @app.task
        async def stuck():
            note("began")
            await ahold()

        @app.task
        def parent():
            with app.group() as group:
                group.add_many(stuck.bind() for _ in range(3))
            return group.wait().cancelled
    """)
    parent = shop.parent.enqueue()
    project.work(concurrency=1)
    project.wait_for_lines(1)
    assert shop.app.groups.get(shop.app.groups.list()[0].id).cancel()
    assert (parent.result(20), project.lines()) == (3, ["began"])


@pytest.mark.slow
@pytest.mark.stores("redis")
def test_a_member_never_waits_in_the_spool(project, own_server, tmp_path):
    with duly.App(project.url, offline=duly.Offline(tmp_path / "spool.db")) as app:
        task = app.task(lambda: None, name="task")
        with pytest.raises(duly.StoreUnavailable), app.group() as group:
            own_server.kill()
            group.add(task.bind())
        assert app.offline.count() == 0
