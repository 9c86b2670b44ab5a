"""The dashboard's pages and actions, without a browser."""

import re
import threading
from html import unescape

import pytest

import duly
from duly.runtime.procedures import write
from duly.web import formatting
from duly.web.pages import alerts, bulk
from duly.worker.leases import lease_renewal, new_worker
from support.waiting import wait_until

on_sqlite = pytest.mark.stores("sqlite")
PAGES = ("/", "/?span=day", "/jobs", "/dead", "/workers", "/schedules", "/limits", "/tenants", "/audit")


def text_of(response):
    assert response.status_code == 200, response.text[-2000:]
    return " ".join(unescape(re.sub("<[^>]+>", " ", response.text)).split())


def test_an_empty_store_has_every_page(operator):
    for path in PAGES:
        assert "No " in text_of(operator.get(path)), path


def test_the_overview_says_what_is_wrong(app, jobs, operator):
    @app.task(retry=0, breaker=duly.Breaker("bank", failures=2))
    def pay():
        raise ConnectionError

    app.enqueue_many(pay.bind() for _ in range(3))
    jobs.drain()
    app.pause("mail")
    text = text_of(operator.get("/"))
    for alert in ("No worker is running", "2 dead jobs", "The breaker bank is open", "The queue mail is paused"):
        assert alert in text
    assert "2 failed attempts" in text and "pay, with ConnectionError" in text

    operator.post("/do/reset-breaker", data={"name": "bank"})
    operator.post("/do/resume", data={"name": "mail"})
    operator.post("/do/retry-all", data={"state": "dead", "count": 2})
    assert not re.search(r"\d dead job|is open|is paused", text_of(operator.get("/")))


@on_sqlite
def test_the_dashboard_shows_running_jobs_late_queues_and_unknown_tasks(app, project, operator):
    shop = project.module("""
        @app.task
        def pack():
            duly.current().progress(0.5, "half way")
            hold()
    """, lease=2)  # fmt: skip
    project.worker("--concurrency", 1).ready()
    assert "All is well" in text_of(operator.get("/"))
    shop.pack.enqueue()
    wait_until(lambda: "50% half way" in text_of(operator.get("/workers")))
    app.send("ghost", queue="attic")
    with app.testing(project.url, now=app.workers()[0].started_at.replace(year=2020)):
        app.send("shop.pack")
    text = text_of(operator.get("/"))
    assert "No worker can run 1 job of ghost" in text and re.search(r"The queue default is \d+ d.* behind", text)

    worker = {"name": app.workers()[0].id}
    assert "Dismiss this worker?" in text_of(operator.post("/do/dismiss", data=worker))


def test_jobs_are_filtered_and_paged(app, operator):
    task = app.task(name="plain")(lambda number: None)
    ids = {handle.id for handle in app.enqueue_many(task.using(queue="a/b ?").bind(n) for n in range(120))}
    labelled = task.using(label="order #1", tenant="acme", delay=60).enqueue(0).id

    seen, address = [], operator.base_url.join("/jobs").copy_with(params={"queue": "a/b ?", "state": "ready"})
    while address:
        page = operator.get(address)
        seen += re.findall(r'name="id" value="(\w+)"', page.text)
        address = (found := re.search(r'href="([^"]+)" rel="next"', page.text)) and page.url.join(unescape(found[1]))
    assert sorted(seen) == sorted(ids)
    for filters in ({"label": "order #1"}, {"tenant": "acme"}, {"task": "plain", "state": "scheduled"}):
        assert re.findall(r'name="id" value="(\w+)"', operator.get("/jobs", params=filters).text) == [labelled]


@on_sqlite
def test_the_search_box_tells_an_id_from_a_name(app, operator):
    id = app.send("plain", queue="mail").id
    for text, page in {f" {id} ": f"jobs/{id}", "plain": "jobs?task=plain", "mail": "queue?name=mail"}.items():
        assert operator.get("/find", params={"q": text}).url.raw_path.decode() == f"/{page}"
    assert operator.get("/find?q=x").url.query == b"search=x"


@on_sqlite
def test_a_job_shows_its_data_its_attempts_and_why_it_waits(app, jobs, operator):
    @app.task(retry=duly.Retry(1, base=60))
    def convert(path: str) -> int:
        if duly.current().attempt == 1:
            raise OSError("disk is busy")
        return 4242

    page = f"/jobs/{convert.enqueue('a.png').id}"
    jobs.drain()
    text = text_of(operator.get(page))
    assert '"path": "a.png"' in text and 'raise OSError("disk is busy")' in text and "Why it is waiting" in text
    jobs.advance(120)
    text = text_of(operator.get(page))
    assert "Result 4242" in text and "Attempt 2 done" in text and "Why it is waiting" not in text


@on_sqlite
def test_a_workflow_is_drawn_to_scale(app, jobs, operator):
    @app.workflow
    async def nap(flow: duly.Flow) -> None:
        await flow.sleep(10)
        await flow.sleep(30)

    id = nap.enqueue().id
    jobs.advance(40)
    bars = re.findall(r'class="area done" x="([\d.]+)" width="([\d.]+)"', operator.get(f"/workflows/{id}").text)
    assert bars == [("0.0", "25.0"), ("25.0", "75.0")]


@on_sqlite
def test_a_schedule_is_run_paused_and_resumed(app, operator):
    app.schedules.add("../night ly", "0 2 * * *", app.task(name="sweep")(lambda: None).bind())
    name = {"name": "../night ly", "back": "schedules"}
    assert operator.post("/do/run-schedule", data=name).url.path == f"/jobs/{next(app.jobs(task='sweep')).id}"
    assert "paused" in text_of(operator.post("/do/pause-schedule", data=name))
    operator.post("/do/resume-schedule", data=name)
    assert not app.schedules.list()[0].paused
    assert "Nothing was changed" in text_of(operator.post("/do/pause-schedule", data={"name": "gone"}))


def test_removal_asks_first(app, operator):
    ids = [app.send("plain", queue=queue).id for queue in "aabc"]
    assert "Remove 2 jobs?" in text_of(operator.post("/do/remove-all", data={"queue": "a"}))
    assert "Remove 1 job?" in text_of(operator.post("/do/remove", data={"id": ids[2]}))
    assert operator.post("/do/remove-all", data={"confirmed": "yes", "queue": ""}).status_code == 400
    assert app.counts()["ready"] == 4
    assert "Removed 2 jobs." in text_of(operator.post("/do/remove-all", data={"queue": "a", "confirmed": "yes"}))
    operator.post("/do/remove", data={"id": ids[2], "confirmed": "yes"})
    assert [job.id for job in app.jobs()] == ids[3:]


@on_sqlite
@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_long_action_shows_its_progress_and_can_be_stopped(app, operator, monkeypatch, is_stopped):
    monkeypatch.setattr(bulk, "REPORT_INTERVAL", 0)
    task, go_on = app.task(name="plain")(lambda: None), threading.Event()
    app.enqueue_many(task.bind() for _ in range(2500))
    app.on("job.cancelled")(lambda event: go_on.wait(20))

    page = operator.post("/do/cancel-all", data={"state": "ready", "count": 2500, "confirmed": "yes"})
    assert "of 2,500 so far" in text_of(page)
    assert "An action to cancel jobs is under way" in text_of(operator.get("/"))
    if is_stopped:
        operator.post("/do/stop-bulk", data={"name": page.url.path.rpartition("/")[2]})
    go_on.set()
    [shown] = wait_until(lambda: re.findall(r"Cancelled ([\d,]+) jobs", text_of(operator.get(page.url))))
    assert shown == f"{app.counts()['cancelled']:,}"
    assert (shown != "2,500") == is_stopped


@on_sqlite
def test_bad_input_gets_a_page_that_says_so(operator):
    for path in ("/jobs?state=gone", "/jobs?after=%00", "/jobs?label=%0A", "/audit?after=x"):
        assert operator.get(path).status_code == 400, path
    for path in ("/jobs/nothing", "/queue", "/bulk/nothing", "/nothing"):
        assert operator.get(path).status_code == 404, path
    assert operator.get("/?start=-1&span=year&did=hello&n=%C2%B2").status_code == 200
    assert operator.post("/do/nothing").status_code == 404
    assert operator.post("/do/pause").status_code == 400
    assert operator.post("/do/pause", content=b"x" * 70_000).status_code == 413


@pytest.mark.slow
def test_a_store_that_is_down_gives_a_clear_page_until_it_is_back(own_server, operator):
    assert operator.get("/").status_code == 200
    own_server.stop()
    page, probe = operator.get("/"), operator.get("/healthz")
    assert page.status_code == 503 and "The store is not answering" in page.text
    assert (probe.status_code, probe.json()) == (503, {"status": "unavailable"})
    own_server.start()
    wait_until(lambda: operator.get("/").status_code == 200)


def test_durations_and_numbers_read_well():
    shown = [formatting.duration(seconds) for seconds in (0, 0.0042, 0.25, 0.9999, 9.97, 59.6, 3605, 90_000)]
    assert shown == ["0 s", "4.2 ms", "250 ms", "1 s", "10 s", "1 min", "1 h", "1 d 1 h"]
    assert [formatting.compact(value) for value in (0, 999, 1234, 999_999)] == ["0", "999", "1.23k", "1M"]


@on_sqlite
def test_the_overview_finds_a_late_schedule_behind_hundreds(app, jobs, operator, monkeypatch):
    task = app.task(name="tick")(lambda: None)
    for number in range(210):
        app.schedules.add(f"yearly {number}", task.bind(), every=365 * 86400)
    app.schedules.add("zealous", task.bind(), every=60)
    app.core.client.run(write(lease_renewal(new_worker(None, 1), None)))
    jobs.instant += 600 * 10**6
    assert re.search("The schedule zealous is .* late", text_of(operator.get("/")))
    monkeypatch.setattr(alerts, "_MOST_SCHEDULES", 100)
    assert "Only the first 100 schedules were checked" in text_of(operator.get("/"))


@on_sqlite
def test_a_confirmation_counts_only_the_jobs_that_would_change(app, operator):
    app.send("any").cancel(), app.send("any")
    assert "Cancel 1 job?" in text_of(operator.post("/do/cancel-all", data={"task": "any"}))
