"""Groups, with a clock that the test moves."""

import asyncio
import io
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

import duly
from duly.client.store_client import StoreClient
from duly.client.tasks.call import with_option
from duly.features.groups import stored
from duly.model.writes import Insert, Post, writes_of
from duly.runtime.procedures import Request
from duly.worker.maintenance.recovery import recover_ended_worker
from support.jobs import counts
from support.leftovers import callers_transaction, leftovers

DAY = 24 * 3600


def tally(group):
    return group.state, group.total, group.done, group.dead, group.cancelled


@pytest.fixture
def site(app, jobs):
    """Tasks for a crawl. A negative page fails, and `log` has what ran."""
    log = []

    @app.task(retry=0)
    def fetch(page: int, links: tuple[int, ...] = ()) -> int:
        log.append(page)
        for link in links:
            duly.current().group.add(fetch.bind(link))
        if page < 0 and "mended" not in log:
            raise ValueError
        return page

    @app.task
    def finish() -> None:
        log.append(tally(duly.current().group))

    @app.task
    def alert() -> None:
        log.append(f"{duly.current().group.dead} dead")

    return SimpleNamespace(log=log, fetch=fetch, finish=finish, alert=alert)


def test_then_runs_once_after_the_block_and_every_member(app, jobs, site):
    with app.group(then=site.finish.bind()) as group:
        first = group.add(site.fetch.bind(1, (2, 3)))
        jobs.drain()
        assert site.log == [1, 2, 3]
        assert tally(group) == ("open", 3, 3, 0, 0)
        group.add(site.fetch.using(delay=60).bind(4))
    jobs.drain()
    assert (group.state, group.pending) == ("running", 1)
    jobs.advance(3600)
    assert site.log == [1, 2, 3, 4, ("done", 4, 4, 0, 0)]
    assert first.result() == 1
    assert app.get(group.wait().then_job).task == site.finish.name


def test_an_empty_group_finishes_at_once(app, jobs, site):
    with app.group(then=site.finish.bind()):
        pass
    jobs.drain()
    assert site.log == [("done", 0, 0, 0, 0)]


def test_a_job_outside_a_group_has_none(app, jobs):
    seen = []
    child = app.task(lambda: seen.append(duly.current().group), name="child")
    parent = app.task(lambda: child.enqueue().id, name="parent")
    with app.group() as group:
        group.add(parent.bind())
    jobs.drain()
    assert (seen, group.total) == ([None], 1)


def test_on_dead_comes_once_and_then_comes_however_members_end(app, jobs, site):
    with app.group(then=site.finish.bind(), on_dead=site.alert.bind()) as group:
        group.add(site.fetch.bind(-1))
        group.add(site.fetch.using(delay=1).bind(-2))
        group.add(site.fetch.bind(5)).cancel()
        app.remove(group.add(site.fetch.bind(6)).id)
        done = group.add(site.fetch.bind(7))
    jobs.drain()
    app.remove(done.id)
    jobs.advance(1)
    assert [each for each in site.log if type(each) is not int] == ["1 dead", ("done", 5, 1, 2, 2)]


def test_counts_are_right_before_any_worker_has_run(app, jobs, site):
    with app.group() as group:
        assert group.add_many(site.fetch.bind(page) for page in range(1500)) == 1500
        handles = [group.add(site.fetch.bind(page)) for page in range(70)]
        handles[0].cancel()
    snapshot = app.groups.get(group.id)
    handles[1].cancel()
    assert (tally(snapshot), group.cancelled) == (("running", 1570, 0, 0, 1), 2)


def test_a_member_that_runs_twice_adds_twice_and_does_not_close_the_group(app, jobs, site):
    @app.task(retry=1)
    def flaky() -> None:
        duly.current().group.add(site.fetch.using(delay=DAY).bind(1))
        duly.current().group.add(site.fetch.using(delay=DAY, key="two").bind(2))
        assert duly.current().attempt == 2

    with app.group(then=site.finish.bind()) as group:
        group.add(flaky.bind())
    jobs.advance(2 * DAY)
    assert site.log == [1, 2, 1, ("done", 4, 4, 0, 0)]


def test_a_group_does_not_finish_while_an_add_is_beyond_its_keepers_turn(app, jobs, site):
    with app.group(then=site.finish.bind()) as group:
        pass
    app.core.client.batcher.call(Request([stored.writes_to_close(group.id)[1]] * 1000))  # a turn takes no more
    late = site.fetch.using(delay=60).bind(1)
    app.enqueue_many([with_option(late, "group", group.id)])
    jobs.advance(60)
    assert site.log == [1, ("done", 1, 1, 0, 0)]


def test_a_call_that_is_turned_away_or_vetoed_is_no_member(app, jobs, site):
    class Screen(duly.Plugin):
        def before_enqueue(self, job):
            return job.label != "spam"

    app.use(Screen())
    outsider = site.fetch.using(key="a", delay=DAY).enqueue(1)
    with app.group(then=site.finish.using(label="fine").bind()) as group:
        assert group.add(site.fetch.using(key="a").bind(2)).id == outsider.id
        assert group.add(site.fetch.using(label="spam").bind(3)).vetoed
        assert group.add_many([site.fetch.using(key="b").bind(4)] * 3) == 1
    jobs.drain()
    assert site.log == [4, ("done", 1, 1, 0, 0)]


def test_a_replaced_member_ends_as_the_job_that_replaced_it_does(app, jobs, site):
    keyed = site.fetch.using(key="a", on_conflict="replace", delay=60)
    with app.group(then=site.finish.bind()) as group:
        group.add(keyed.bind(1))
        group.add(keyed.bind(2))
    keyed.enqueue(-3, (4,))
    jobs.drain()
    assert group.pending == 2
    jobs.advance(60)
    assert site.log == [-3, 4, ("done", 3, 1, 2, 0)]


def test_members_of_a_batch_end_with_their_fused_job_even_if_it_is_split(app, jobs, site):
    @app.batch(size=8, window=5, retry=0)
    def save(rows: list[int]) -> None:
        assert 3 not in rows

    with app.group(then=site.finish.bind()) as one, app.group(then=site.finish.bind()) as other:
        one.add_many(save.bind(row) for row in range(5))
        other.add_many(save.bind(row) for row in (5, 6))
    save.enqueue(7)
    jobs.advance(3600)
    assert sorted(site.log) == [("done", 2, 2, 0, 0), ("done", 5, 4, 1, 0)]


def test_a_workflow_is_a_member_until_it_ends(app, jobs, site):
    @app.workflow
    async def order(flow: duly.Flow, waits: bool = True) -> int:
        if waits:
            await flow.sleep(60)
            return await flow.restart(False)
        return await flow.run(site.fetch.bind(1))

    with app.group(then=site.finish.bind()) as group:
        group.add(order.bind())
    jobs.advance(60)
    assert site.log == [1, ("done", 1, 1, 0, 0)]


def test_a_dead_member_that_is_retried_holds_the_group_open_again(app, jobs, site):
    with app.group(then=site.finish.bind()) as group:
        dead = group.add(site.fetch.bind(-1))
        jobs.drain()
        app.retry(dead.id)
        site.log.append("mended")
    jobs.drain()
    assert site.log == [-1, "mended", -1, ("done", 1, 1, 0, 0)]


@pytest.mark.parametrize("later", [0, 2 * DAY])
def test_a_retry_after_the_end_runs_and_repeats_no_callback(app, jobs, site, later):
    with app.group(then=site.finish.bind(), on_dead=site.alert.bind()) as group:
        dead = group.add(site.fetch.bind(-1, (2,)))
    jobs.advance(later)
    site.log[:] = ["mended"]
    app.retry(dead.id)
    jobs.drain()
    assert site.log == ["mended", -1, 2]
    assert later or tally(group) == ("done", 3, 3, 0, 0)
    jobs.advance(DAY)
    assert (app.groups.get(group.id), leftovers(app)) == (None, [])


def test_a_block_that_raises_cancels_its_group(app, jobs, site):
    with pytest.raises(KeyError), app.group(then=site.finish.bind()) as group:
        group.add(site.fetch.bind(1))
        raise KeyError
    assert group.state == "cancelling"
    jobs.drain()
    assert site.log == [("cancelled", 1, 0, 0, 1)]
    assert not group.cancel()


def test_no_member_starts_after_a_cancel_however_many_there_are(app, jobs, site):
    with app.group(then=site.finish.bind()) as group:
        group.add_many(site.fetch.using(delay=DAY).bind(page) for page in range(2400))
        group.add_many(site.fetch.bind(page) for page in range(10))
    site.fetch.enqueue(99_999)
    assert app.groups.get(group.id).cancel()
    jobs.drain()
    assert site.log == [99_999, ("cancelled", 2410, 0, 0, 2410)]
    assert counts(app) == {"cancelled": 2410, "done": 2}


def test_what_a_block_adds_to_a_cancelled_group_is_cancelled_but_a_retry_runs(app, jobs, site):
    with app.group(then=site.finish.bind()) as group:
        group.cancel()
        jobs.drain()
        late = group.add(site.fetch.bind(1))
    jobs.drain()
    assert (site.log, app.get(late.id).state) == ([("cancelled", 0, 0, 0, 0)], "cancelled")
    app.retry(late.id)
    jobs.advance(DAY + 1)
    assert (site.log[1:], leftovers(app)) == ([1], [])


def test_a_cancel_takes_a_fused_job_only_if_it_has_no_other_work(app, jobs, site):
    saved = []

    @app.batch(size=2, window=5)
    def save(rows: list[int]) -> None:
        saved.append(rows)

    app.pause("default")
    with app.group(then=site.finish.bind()) as group:
        group.add_many(save.bind(row) for row in range(3))
    save.enqueue(3)
    jobs.drain()
    group.cancel()
    jobs.drain()
    app.resume("default")
    jobs.drain()
    assert (saved, site.log) == ([[2, 3]], [("cancelled", 3, 1, 0, 2)])


def test_on_dead_can_cancel_the_rest(app, jobs, site):
    give_up = app.task(lambda: duly.current().group.cancel(), name="give_up")
    with app.group(then=site.finish.bind(), on_dead=give_up.bind()) as group:
        group.add_many([site.fetch.bind(-1), site.fetch.using(delay=60).bind(2)])
    jobs.advance(60)
    assert site.log == [-1, ("cancelled", 2, 0, 1, 1)]


def test_a_callback_keeps_its_options_and_its_delay_starts_at_the_end(app, jobs, site):
    then = site.finish.using(delay=60, deadline=600, queue="reports", label="x", meta={"a": 1}, priority=3)
    with app.group(then=then.bind()) as group:
        group.add(site.fetch.using(delay=3600).bind(1))
    jobs.advance(3659)
    job = app.get(group.info().then_job)
    assert (job.state, job.queue, job.label, job.meta, job.priority) == ("scheduled", "reports", "x", {"a": 1}, 3)
    jobs.advance(1)
    assert site.log == [1, ("done", 1, 1, 0, 0)]


@pytest.mark.parametrize(("on_conflict", "state"), [("keep", "scheduled"), ("replace", "done"), ("raise", "dead")])
def test_a_callback_whose_key_is_taken_does_as_any_call(app, jobs, site, on_conflict, state):
    owner = site.finish.using(key="k", delay=DAY).enqueue()
    with app.group(then=site.finish.using(key="k", on_conflict=on_conflict).bind()) as group:
        pass
    jobs.drain()
    job = app.get(group.wait().then_job)
    assert (job.state, job.id == owner.id) == (state, on_conflict == "keep")


def test_only_the_block_and_running_members_can_add(app, jobs, site):
    seen = []
    keep = app.task(lambda: seen.append(duly.current().group), name="keep")
    with app.group(then=keep.bind()) as group:
        group.add(keep.bind())
    jobs.drain()
    of_member, of_callback = seen
    for closed in (group, app.groups.get(group.id), of_callback):
        with pytest.raises(duly.GroupClosed, match="member"):
            closed.add(site.fetch.bind(1))
    with pytest.raises(duly.LeaseLost):
        of_member.add(site.fetch.bind(1))
    assert group.total == 1


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"key": "k", "on_conflict": "replace"}], ids=str)
def test_an_add_that_is_on_its_way_when_its_run_loses_the_job_is_refused(app, jobs, site, options):
    client, errors = app.core.client, []

    def dismiss_first(worker, exchange, send):
        if any(type(write) is Insert for change in exchange.changes for write in writes_of(change)):
            client.store.interceptor = None
            with closing(StoreClient(client.url, client.namespace, client.test_clock)) as rival:
                rival.run(recover_ended_worker(app.core, worker))
        return send(exchange)

    @app.task
    def spread() -> None:
        if not errors:
            client.store.interceptor = partial(dismiss_first, duly.current().row.place)
        try:
            duly.current().group.add_many(site.fetch.using(**options).bind(len(errors)) for _ in range(9))
        except duly.LeaseLost as error:
            errors.append(error)

    with app.group(then=site.finish.bind()) as group:
        group.add(spread.bind())
    jobs.advance(60)
    assert len(errors) == 1
    assert set(site.log[:-1]) == {1}
    assert site.log[-1] == tally(group)


def test_a_members_adds_share_their_exchanges_and_messages(app, jobs, site):
    plain = [site.fetch.bind(page) for page in range(50)]
    keyed = [site.fetch.using(key=str(page)).bind(page) for page in range(50)]
    sent = []

    def count_posts(exchange, send):
        writes = [type(write) for change in exchange.changes for write in writes_of(change)]
        if Insert in writes:
            sent.append((writes.count(Insert), writes.count(Post)))
        return send(exchange)

    with app.group() as group:
        group.add(app.task(lambda: duly.current().group.add_many(plain + keyed), name="spread").bind())
    app.core.client.store.interceptor = count_posts
    jobs.drain()
    assert sent == [(100, 51)]


def test_a_wait_that_could_never_end_is_refused(app, jobs):
    wait = app.task(lambda: duly.current().group.wait(), name="wait", retry=0)
    with app.group() as group:
        member = group.add(wait.bind())
        with pytest.raises(duly.InvalidOption, match="after the block"):
            group.wait()
    with pytest.raises(duly.ResultTimeout, match="drain"):
        group.wait()
    with pytest.raises(duly.ResultTimeout, match="goes on"):
        group.wait(0.01)
    jobs.drain()
    assert "its own group" in app.get(member.id).error.message


def test_bad_input_is_named(app, jobs, site):
    foreign = duly.App().task(lambda: None, name="foreign")
    with pytest.raises(duly.InvalidOption, match=r"then must be a call made with task\.bind"):
        app.group(then=site.finish)
    with pytest.raises(duly.InvalidOption, match="needs a key"):
        app.group(on_dead=site.alert.using(on_conflict="raise").bind())
    with pytest.raises(duly.InvalidOption, match="a group's id is a string"):
        app.groups.get(7)
    assert app.groups.get("nonsense") is None
    with app.group() as group:
        with pytest.raises(duly.InvalidOption, match="another app"):
            group.add(foreign.bind())
        with pytest.raises(duly.InvalidOption, match="got an int"):
            group.add_many([site.fetch.bind(1), 2])
        with pytest.raises(duly.InvalidOption, match="list or an iterator"):
            group.add_many(site.fetch.bind(1))
        assert group.total == 0


def test_async_code_has_the_same(app, jobs, site):
    @app.task
    async def spread() -> None:
        await duly.current().group.aadd_many([site.fetch.bind(1)])

    async def pages():
        yield site.fetch.bind(2)

    async def main():
        async with app.group(then=site.finish.bind()) as group:
            await group.aadd(spread.bind())
            assert await group.aadd_many(pages()) == 1
        found = await app.groups.aget(group.id)
        await jobs.adrain()
        assert (await found.async_wait()).done == found.done == 3
        assert not await found.acancel()

    asyncio.run(main())
    assert site.log == [2, 1, ("done", 3, 3, 0, 0)]


@pytest.mark.stores("sqlite", "postgres")
def test_a_group_commits_or_rolls_back_with_the_callers_transaction(app, jobs, site, url):
    app.counts()
    for page in (1, 2):
        with callers_transaction(url) as connection:
            with app.group(then=site.finish.bind()).within(connection) as group:
                group.add(site.fetch.bind(page))
                group.add(site.fetch.within(connection).bind(page))
                assert group.total == 2
            if page == 1:
                connection.rollback()
    jobs.drain()
    assert site.log == [2, 2, ("done", 2, 2, 0, 0)]
    assert [each.id for each in app.groups.list()] == [group.id]
    with app.group() as group, callers_transaction(url) as connection, pytest.raises(ValueError, match=r"\)\.within"):
        group.add(site.fetch.within(connection).bind(3))


@pytest.mark.stores("sqlite", "postgres")
def test_a_member_adds_in_the_transaction_that_completes_it(app, jobs, site, url):
    @app.task
    def spread() -> None:
        with callers_transaction(url) as connection:
            duly.current().group.add(site.fetch.within(connection).bind(1))
            duly.current().complete(connection)
            duly.current().group.add(site.fetch.within(connection).bind(2))

    with app.group(then=site.finish.bind()) as group:
        group.add(spread.bind())
    jobs.drain()
    assert site.log == [1, 2, ("done", 3, 3, 0, 0)]


def test_a_finished_group_is_pruned_with_all_its_records(app, jobs, site):
    with app.group(then=site.finish.bind()) as group:
        group.add_many(site.fetch.bind(page) for page in range(260))
    jobs.advance(DAY - 1)
    assert group.done == 260
    jobs.advance(1)
    assert leftovers(app) == []
    with pytest.raises(duly.GroupNotFound):
        group.wait()


def test_groups_are_listed_newest_first(app, jobs, site):
    ids = []
    for members in range(3):
        with app.group() as group:
            group.add_many(site.fetch.bind(page) for page in range(members))
        ids.append(group.id)
    assert [(each.id, each.total) for each in app.groups.list(2)] == [(ids[2], 2), (ids[1], 1)]
    assert [each.id for each in app.groups.list(after=ids[1])] == [ids[0]]


def test_a_moved_group_goes_on(app, jobs, site):
    with app.group(then=site.finish.bind()) as group:
        group.add_many(site.fetch.using(delay=60).bind(page) for page in range(300))
    jobs.drain()
    app.transfer.dump(file := io.BytesIO())
    file.seek(0)
    with app.testing(now=jobs.now) as elsewhere:
        app.transfer.load(file)
        assert app.groups.get(group.id).cancel()
        elsewhere.drain()
    assert site.log == [("cancelled", 300, 0, 0, 300)]


def test_each_member_of_a_batch_counts_with_its_own_result(app, jobs, site):
    @app.batch(size=4, window=5, retry=1)
    def save(rows: list[int]) -> duly.Each[int]:
        if 0 in rows:
            app.remove(members[0].id)
        return duly.Each([ValueError() if row == 3 else row for row in rows])

    with app.group(then=site.finish.bind(), on_dead=site.alert.bind()) as group:
        members = [group.add(save.bind(row)) for row in range(4)]
    jobs.drain()
    assert (site.log, group.pending) == ([], 1)
    jobs.advance(3600)
    assert site.log == ["1 dead", ("done", 4, 2, 1, 1)]


def test_a_callback_keeps_its_retries_and_its_tenant(app, jobs, site):
    @app.task
    def start() -> str:
        with app.group(then=site.fetch.using(retry=2).bind(-1)) as group:
            return group.id

    started = start.using(tenant="acme").enqueue()
    jobs.advance(3600)
    job = app.get(app.groups.get(started.result()).info().then_job)
    assert (job.attempts, job.tenant) == (3, "acme")


def test_a_callback_whose_limit_raises_is_stored_as_dead(app, jobs):
    @app.task(limit=duly.Limit(concurrency=1, by=lambda site: 1 / 0))
    def finish(site: str) -> None: ...

    with app.group(then=finish.bind("a")) as group:
        pass
    jobs.drain()
    assert app.get(group.wait().then_job).state == "dead"
