"""An action does only what the operator saw. The tests that need a browser are in `test_actions_browser.py`."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import httpx
import pytest

import duly
from duly.features.inspection import bulk
from duly.runtime.procedures import write
from duly.web.pages import job_actions, receipts
from duly.worker.leases import lease_renewal, new_worker
from support.redis_servers import ask

on_sqlite = pytest.mark.stores("sqlite")


def form_on(response, action):
    """Return the path and the hidden fields of a page's first form for this action."""
    found = re.search(rf'action="[./]*do/{action}">(.*?)</form>', response.raise_for_status().text, re.S)[1]
    fields = {}
    for name, value in re.findall(r'type="hidden" name="([^"]*)" value="([^"]*)"', found):
        fields.setdefault(name, []).append(unescape(value))
    return f"/do/{action}", fields


def send(operator, form, **more):
    return operator.post(form[0], data=form[1] | more)


def notice_of(response):
    return unescape(re.search(r'id="notice"[^>]*>([^<]*)', response.raise_for_status().text)[1])


@pytest.fixture
def fail(app):
    @app.task(name="fail", retry=0)
    def fail() -> None:
        raise ValueError("no")

    return fail


def test_a_repeated_form_changes_nothing_even_if_the_job_is_again_as_it_was(app, operator):
    job = app.send("plain")
    form = form_on(operator.get(f"/jobs/{job.id}"), "cancel")
    assert notice_of(send(operator, form)) == "Cancelled 1 job."
    app.retry(job.id)
    assert notice_of(send(operator, form)) == "Cancelled 1 job. The form was sent again, which changed nothing more."
    assert app.get(job.id).state == "ready"
    assert notice_of(send(operator, form_on(operator.get(f"/jobs/{job.id}"), "cancel"))) == "Cancelled 1 job."


@on_sqlite
@pytest.mark.slow
def test_a_form_that_two_servers_get_at_once_acts_once(project):
    shop = project.module("""
        @app.task
        def sweep(): ...

        app.cron("0 2 * * *", sweep.bind())
    """)  # fmt: skip
    servers = [project.duly("web", "shop:app", "--port", 0, env={"DULY_TOKEN": "sesame"}) for _ in range(2)]
    for server in servers:
        server.wait_for_log("http://127.0.0.1:")
    roots = [re.search(r"http://127\.0\.0\.1:\d+", server.log)[0] for server in servers]
    options = {"headers": {"authorization": "Bearer sesame"}, "follow_redirects": True, "trust_env": False}
    with httpx.Client(timeout=30, **options) as client, ThreadPoolExecutor(8) as threads:
        path, fields = form_on(client.get(f"{roots[0]}/schedules"), "run-schedule")
        pages = list(threads.map(lambda root: client.post(root + path, data=fields), roots * 4))
    [job] = shop.app.jobs()
    assert {page.url.path for page in pages} == {f"/jobs/{job.id}"}
    assert sum("sent again" in notice_of(page) for page in pages) == 7


@on_sqlite
def test_a_form_is_refused_once_its_receipt_may_have_expired(app, jobs, operator):
    form = form_on(operator.get("/queue?name=mail"), "pause")
    jobs.advance(receipts.KEEP_SECONDS + 1)
    assert notice_of(send(operator, form)) == "Nothing was changed: that page was over a day old."
    assert app.paused() == []


@on_sqlite
def test_a_repeat_of_a_form_that_failed_midway_says_that_its_outcome_is_unknown(app, operator, monkeypatch):
    def fail(queue):
        raise duly.StoreUnavailable("the reply was lost")

    form = form_on(operator.get("/queue?name=mail"), "pause")
    with monkeypatch.context() as patch:
        patch.setattr(app, "pause", fail)
        assert send(operator, form).status_code == 503
    monkeypatch.setattr(receipts, "WAIT_SECONDS", 0)
    assert "may or may not have acted" in notice_of(send(operator, form))
    assert app.paused() == []


@on_sqlite
def test_a_damaged_form_is_refused_each_time(app, operator):
    form = form_on(operator.get(f"/jobs/{app.send('plain').id}"), "cancel")
    for wrong in ({"shown": "soon"}, {"id": "\0"}, {"id": "\0"}):
        assert send(operator, form, **wrong).status_code == 400
    for wrong in ({"count": "-1"}, {"seen": "a b"}):
        assert operator.post("/do/remove-all", data={"task": "plain", "confirmed": "yes"} | wrong).status_code == 400
    assert app.counts()["ready"] == 1


def test_of_the_ticked_jobs_only_those_that_are_still_as_shown_are_retried(app, jobs, fail, operator):
    same, again, waiting, gone = ids = [fail.enqueue().id for _ in range(4)]
    jobs.drain()
    seen = re.findall(r'name="seen" value="([^"]*)"', operator.get("/jobs?state=dead").text)
    app.retry(again), jobs.drain(), app.retry(waiting), app.remove(gone)
    assert notice_of(operator.post("/do/retry", data={"id": ids, "seen": seen})) == (
        "Sent 1 job to run. Left 3 jobs alone: 1 is dead after another attempt, 1 is now ready, 1 is gone."
    )
    assert [app.get(id).state for id in (same, again)] == ["ready", "dead"]


@on_sqlite
def test_a_job_that_only_waits_in_another_way_is_still_cancelled(app, fail, operator):
    id = fail.using(delay=60).enqueue().id
    page = operator.get(f"/jobs/{id}")
    app.retry(id)
    assert notice_of(send(operator, form_on(page, "retry"))) == "Nothing was changed: the job is already ready."
    assert notice_of(send(operator, form_on(page, "cancel"))) == "Cancelled 1 job."


@on_sqlite
def test_a_running_job_is_said_to_be_asked_to_stop_and_only_once(app, operator):
    id = app.send("plain").id
    waiting = operator.get(f"/jobs/{id}")
    worker = {"id": "node", "queues": ["default"], "tasks": {"plain": 1}}
    operator.post("/api/work/claim", json={"worker": worker}).raise_for_status()
    assert notice_of(send(operator, form_on(waiting, "cancel"))) == "Nothing was changed: the job is now running."
    first, second = (form_on(operator.get("/workers"), "cancel") for _ in range(2))
    assert notice_of(send(operator, first)).startswith("Asked 1 running job to stop.")
    assert notice_of(send(operator, second)) == "Nothing was changed: the job is already asked to stop."
    app.send("plain")
    asked = send(operator, form_on(operator.get("/jobs?task=plain"), "remove-all"))
    assert notice_of(send(operator, form_on(asked, "remove-all"))).startswith("Removed 1 job. Asked 1 running job")


@on_sqlite
def test_an_action_on_a_job_that_is_gone_leads_to_the_list_of_jobs(app, operator):
    id = app.send("plain").id
    page = operator.get(f"/jobs/{id}")
    app.remove(id)
    for action in ("cancel", "remove"):
        answer = send(operator, form_on(page, action))
        assert (answer.url.path, notice_of(answer)) == ("/jobs", "Nothing was changed: the job is gone.")


@pytest.mark.parametrize("most_listed", [1000, 2], ids=["few", "many"])
def test_a_removal_spares_old_jobs_that_die_after_its_confirmation(app, jobs, fail, operator, monkeypatch, most_listed):
    monkeypatch.setattr(job_actions, "MOST_LISTED", most_listed)
    older = fail.using(delay=5).enqueue().id
    first, *_ = [fail.enqueue().id for _ in range(4)]
    jobs.drain()
    form = form_on(send(operator, form_on(operator.get("/dead"), "remove-all")), "remove-all")
    assert ("seen" in form[1]) == (most_listed > 4)
    jobs.advance(10)
    newer = fail.enqueue().id
    jobs.drain()
    app.remove(first)
    assert notice_of(send(operator, form)) == "Removed 3 jobs. The other 1 had changed or gone since."
    assert {job.id for job in app.jobs(state="dead")} == {older, newer}


def test_a_removal_spares_jobs_that_have_run_since_its_confirmation(app, jobs, fail, operator):
    died_twice, died_once, waited = fail.enqueue().id, fail.enqueue().id, fail.using(delay=5).enqueue().id
    jobs.drain()
    form = form_on(send(operator, form_on(operator.get("/jobs?task=fail"), "remove-all")), "remove-all")
    app.retry(died_twice)
    jobs.advance(10)
    assert notice_of(send(operator, form)) == "Removed 1 job. The other 2 had changed or gone since."
    assert {job.id for job in app.jobs()} == {died_twice, waited}
    assert app.get(died_once) is None


@on_sqlite
@pytest.mark.parametrize("filters", ["state=ready", "search=fail&state=ready", "task=fail"])
def test_a_cancel_of_many_jobs_spares_those_that_come_later(app, jobs, fail, operator, monkeypatch, filters):
    monkeypatch.setattr(job_actions, "MOST_LISTED", 1)
    call = fail.using(label="fail")
    delayed, ids = call.using(delay=60).enqueue().id, [call.enqueue().id for _ in range(3)]
    form = form_on(send(operator, form_on(operator.get(f"/jobs?{filters}"), "cancel-all")), "cancel-all")
    jobs.instant += 10**6
    app.retry(delayed), app.remove(ids.pop()), call.using(priority=5).enqueue()
    send(operator, form)
    assert {job.id for job in app.jobs(state="cancelled")} == {*ids, *([] if "ready" in filters else [delayed])}


@on_sqlite
def test_a_confirmation_that_runs_out_of_time_gives_a_lower_bound(app, operator, monkeypatch):
    monkeypatch.setattr(bulk, "_COUNT_SECONDS", 0)
    monkeypatch.setattr(bulk, "_JOBS_PER_COMMIT", 2)
    for _ in range(5):
        app.send("plain", {"to": "ada"})
    asked = send(operator, form_on(operator.get("/jobs?search=ada"), "remove-all"))
    assert "Remove at least 2 jobs?" in asked.text
    later = app.send("plain", {"to": "ada"}).id
    assert notice_of(send(operator, form_on(asked, "remove-all"))) == "Removed 5 jobs."
    assert [job.id for job in app.jobs()] == [later]


def test_a_group_that_has_died_again_is_not_retried_from_the_old_page(app, jobs, fail, operator):
    fail.enqueue(), jobs.drain()
    form = form_on(operator.get("/dead"), "retry-all")
    jobs.advance(1), app.inspect.retry_all(), jobs.drain()
    assert notice_of(send(operator, form)).startswith("Nothing was changed: the jobs that you saw have changed")
    assert app.counts()["dead"] == 1


@on_sqlite
def test_each_other_button_says_so_if_someone_else_was_first(app, jobs, operator):
    @app.task(name="pay", retry=0, breaker=duly.Breaker("bank", failures=1), limit=duly.Limit(concurrency=3))
    def pay() -> None:
        raise ConnectionError

    pay.enqueue(), jobs.drain()
    app.schedules.add("nightly", "0 2 * * *", pay.bind())
    app.core.client.run(write(lease_renewal(new_worker(None, 1), None)))
    for path, action, more, why in [
        ("/", "pause", {}, "the queue was already paused"),
        ("/", "resume", {}, "the queue was not paused"),
        ("/schedules", "pause-schedule", {}, "the schedule was already paused"),
        ("/schedules", "resume-schedule", {}, "the schedule was not paused"),
        ("/limits", "pause-limit", {}, "the limit was already paused"),
        ("/limits", "resume-limit", {}, "the limit was not paused"),
        ("/limits", "override-limit", {"concurrency": 7}, "the limit has meanwhile been set to 7"),
        ("/limits", "clear-override", {}, "the limit has meanwhile been set to 3"),
        ("/limits", "reset-breaker", {}, "the breaker was already closed"),
        ("/workers", "dismiss", {"confirmed": "yes"}, "the worker has already left"),
    ]:
        theirs, mine = (form_on(operator.get(path), action) for _ in range(2))
        assert "Nothing" not in notice_of(send(operator, theirs, **more)), action
        assert notice_of(send(operator, mine, **more)) == f"Nothing was changed: {why}."

    first, second = (form_on(operator.get("/schedules"), "run-schedule") for _ in range(2))
    app.schedules.add("nightly", "0 2 * * *", app.task(name="refund")(lambda: None).bind())
    assert notice_of(send(operator, first)) == "Nothing was changed: the schedule now runs another task, refund."
    app.schedules.remove("nightly")
    assert notice_of(send(operator, second)) == "Nothing was changed: the schedule has been removed."


@pytest.mark.stores("redis")
def test_jobs_can_be_removed_from_a_full_server(own_server, app, operator):
    for _ in range(40):
        app.send("plain", {"text": os.urandom(50_000).hex()})
    ask(own_server, "CONFIG", "SET", "maxmemory", "2mb")
    with pytest.raises(duly.StoreFull):
        app.send("plain")
    asked = send(operator, form_on(operator.get("/jobs?task=plain"), "remove-all"))
    assert notice_of(send(operator, form_on(asked, "remove-all"))) == "Removed 40 jobs."


@on_sqlite
def test_an_action_goes_ahead_and_says_so_if_its_receipt_finds_no_room(app, operator, monkeypatch):
    def no_room(change):
        raise duly.StoreFull("the disk is full")

    monkeypatch.setattr(receipts, "write", no_room)
    page = send(operator, form_on(operator.get(f"/jobs/{app.send('plain').id}"), "cancel"))
    assert "Cancelled 1 job." in page.text and "Do not send it again" in page.text
    assert app.counts()["cancelled"] == 1
