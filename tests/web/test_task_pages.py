"""The Tasks page and the page of one task, with and without a browser."""

import re

import pytest
from playwright.sync_api import expect

import duly
import duly.web
from duly.features.history import task_records
from duly.web import formatting
from support.browser import MARKUP, PHONE, scrolls_sideways, wait_for_update
from support.history import record_runs

on_sqlite = pytest.mark.stores("sqlite")
LONG = MARKUP + "x" * 100


@pytest.fixture
def shop(app, jobs):
    """`resize` got slower 20 minutes ago. Of two jobs of the task `LONG`, one is dead and one was slow and retried."""
    for ago in range(50, -1, -5):
        record_runs(app, {"resize": [3 if ago <= 20 else 1] * 10, "mail": [0.25] * 30}, ago)

    @app.task(name=LONG, retry=duly.Retry(1, delay=lambda attempt, error: 1))
    def parse(is_broken: bool) -> None:
        if is_broken:
            raise duly.Abort(MARKUP)
        if duly.current().attempt == 1:
            jobs.instant += 9_000_000
            raise TimeoutError("no answer")

    handles = parse.enqueue(True), parse.enqueue(False)
    jobs.advance(20)
    return handles


def listed(operator, **query):
    return re.findall(r'<tr data-row="(\w*)', operator.get("/tasks", params=query).raise_for_status().text)


def test_the_page_names_the_task_that_got_slower_and_sorts_by_each_figure(shop, operator):
    text = operator.get("/tasks").text
    assert "resize takes 3\N{MULTIPLICATION SIGN} as long" in text and "went from 1 s to 3 s" in text
    assert listed(operator) == listed(operator, sort="nonsense") == ["resize", "mail", ""]
    assert listed(operator, sort="task") == ["", "mail", "resize"]
    assert listed(operator, sort="throughput", span="day") == ["mail", "resize", ""]
    assert listed(operator, sort="failed") == ["", "mail", "resize"]
    assert listed(operator, sort="run-median", reverse=1) == ["", "mail", "resize"]
    assert listed(operator, sort="run-p99") == ["", "resize", "mail"]
    assert listed(operator, sort="wait-median") == ["mail", "resize", ""]
    assert listed(operator, q=" SIZE") == ["resize"]


@on_sqlite
def test_many_tasks_come_in_pages_and_the_page_says_if_some_are_left_out(app, jobs, operator, monkeypatch):
    monkeypatch.setattr(task_records, "COMPACT_AFTER", 1)
    monkeypatch.setattr(task_records, "MOST_TASKS", 52)
    record_runs(app, {f"t{n}": [n] for n in range(55)})
    text = operator.get("/tasks?sort=run-p95").text
    assert "leave out 3 attempts" in text and "No lasting slowdown found" in text
    assert 'href="./tasks?span=hour&amp;start=50&amp;sort=run-p95" rel="next"' in text
    assert listed(operator, sort="run-p95", start=50) == ["t1", "t0"]


@on_sqlite
def test_the_pages_say_when_there_is_nothing_to_show(app, operator):
    assert "No task has ended a job in the last day" in operator.get("/tasks?span=day").text
    assert "No task matches" in operator.get("/tasks?q=x").text
    assert "No attempt failed in the last hour" in operator.get("/task?name=x").text
    assert (operator.get("/task").status_code, operator.get("/task?name=%00").status_code) == (404, 400)


@on_sqlite
def test_a_job_that_is_gone_is_not_linked(app, shop, operator):
    dead, retried = shop
    app.inspect.remove_all(state="dead")
    text = operator.get("/task", params={"name": LONG}).text
    assert f"jobs/{retried.id}" in text and f"jobs/{dead.id}" not in text and "no longer stored" in text


def test_a_share_is_rounded_to_none_or_all_only_if_it_is():
    shares = (0, 1e-6, 0.0123, 0.5, 0.9999, 1)
    assert list(map(formatting.percentage, shares)) == ["0%", "<0.1%", "1.2%", "50%", ">99%", "100%"]


@pytest.mark.slow
def test_a_failed_job_is_reached_by_keyboard_with_no_javascript_read_only_under_a_prefix(
    app, shop, dashboard, new_page
):
    site = duly.web.create(app, auth=duly.web.Token("sesame"), read_only=True)

    async def proxy(scope, receive, send):
        assert scope["path"].startswith("/ops/")
        await site(scope | {"path": scope["path"].removeprefix("/ops")}, receive, send)

    dashboard.site = proxy
    page = new_page(java_script_enabled=False)
    page.goto("/ops/?token=sesame")
    page.get_by_role("link", name="Tasks", exact=True).press("Enter")
    page.get_by_role("link", name="Sort by Failed").press("Enter")
    expect(page.locator("[aria-sort=descending]")).to_contain_text("Failed")
    expect(page.locator("tbody tr").first).to_contain_text("67%")
    page.get_by_role("link", name="failed jobs of").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {LONG}")
    expect(page.get_by_role("row").filter(has_text="9 s").first).to_contain_text(shop[1].id[:13])
    expect(page.locator("#markup")).to_have_count(0)
    page.get_by_role("row").filter(has_text="no answer").get_by_role("link").press("Enter")
    expect(page).to_have_url(f"{dashboard.url}/ops/jobs/{shop[1].id}")


@on_sqlite
@pytest.mark.slow
def test_the_pages_fit_a_phone_stay_live_and_pass_axe(app, shop, new_page, axe):
    desktop = new_page()
    desktop.goto("/tasks?token=sesame")
    assert axe(desktop) == []

    page = new_page(**PHONE, color_scheme="dark")
    page.goto("/tasks?token=sesame")
    page.get_by_text("Sorted by Slowdown").tap()
    page.get_by_role("link", name="Sort by Run, 99th").tap()
    expect(page.locator("tbody tr").first).to_contain_text(LONG)
    record_runs(app, {"export": [60]})
    wait_for_update(page, page.locator("tbody tr").first, "export")
    assert (scrolls_sideways(page), axe(page), page.locator("#markup").count()) == (False, [], 0)
    page.get_by_role("link", name=f"slowest jobs of {LONG}").tap()
    expect(page.get_by_role("heading", name="Slowest jobs")).to_be_in_viewport()
    assert (scrolls_sideways(page), axe(page)) == (False, [])
