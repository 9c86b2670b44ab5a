"""Searching for jobs in the dashboard and through the HTTP API."""

import re
from html import unescape

import pytest
from playwright.sync_api import expect

from duly.client.search import job_search, lane_merge
from duly.features.audit import AuditLog
from duly.features.inspection import pages
from duly.web.pages import jobs as job_pages

on_sqlite = pytest.mark.stores("sqlite")


def listed(response):
    return re.findall(r'name="id" value="(\w+)"', response.text)


@on_sqlite
def test_the_search_box_lists_the_jobs_with_some_text_and_marks_it(app, operator):
    id = app.send("mail", {"to": "Straße <b>Ada</b> " + "x" * 300}).id
    app.send("mail", {"to": "bob"})
    response = operator.get("/find", params={"q": " <B>ada "})
    assert listed(response) == [id] and "Straße <mark>&lt;b&gt;Ada</mark>&lt;/b&gt;" in response.text
    assert listed(operator.get("/find", params={"q": id[7:13]})) == [id]
    assert listed(operator.get("/find", params={"q": "X" * 300})) == [id]
    assert len(listed(operator.get("/jobs", params={"search": " "}))) == 2
    refused = operator.get("/jobs", params={"since": "noon"})
    assert refused.status_code == 400 and 'value="noon"' in refused.text and "since must be a time" in refused.text


@on_sqlite
def test_the_search_box_finds_a_group_and_who_removed_a_job(app, operator):
    app.audit = AuditLog(app.core, True)
    with app.group() as group:
        pass
    for text in (group.id, group.id[:13].upper()):
        assert operator.get("/find", params={"q": text}).url.path == f"/groups/{group.id}"
    with app.audit.acting_as("web:ada"):
        app.remove(id := app.send("plain").id)
    found = operator.get("/find", params={"q": id})
    assert found.url.path == "/audit" and "job.removed" in found.text


@on_sqlite
def test_an_action_keeps_the_range_of_time_that_its_page_showed(app, jobs, operator):
    old = app.send("mail", {"to": "ada"}).id
    jobs.advance(7200)
    new = app.send("mail", {"to": "ada"}).id
    response = operator.get("/jobs", params={"search": "ada", "until": "1h"})
    assert listed(response) == [old]
    form = re.search(r'do/remove-all">(.*?)</form>', response.text, re.S)[1]
    [until] = map(unescape, re.findall(r'name="until" value="([^"]*)"', form))
    jobs.advance(7200)
    assert listed(operator.get("/jobs", params={"until": until})) == [old]
    assert listed(operator.get("/jobs", params={"since": until.removesuffix(" UTC")})) == [new]


@on_sqlite
def test_the_api_searches_too(app, operator):
    ids = [app.send("mail", {"to": to}).id for to in ("Ada", "bob", "ada")]
    page = operator.get("/api/jobs", params={"search": "ADA", "since": "1h", "patience": 1}).json()
    assert ([job["id"] for job in page["jobs"]], page["total"]) == ([ids[2], ids[0]], 2)
    refused = operator.get("/api/jobs", params={"until": "noon"})
    assert refused.is_client_error and "until must be a time" in refused.text


@pytest.mark.slow
def test_an_operator_searches_stops_goes_on_and_removes_what_was_found(app, page, monkeypatch, axe):
    for module, name, value in [
        (lane_merge, "BUDGET", 20),
        (job_search, "_FEW", 1),
        (pages, "_SMALL_STORE", 0),
        (pages, "_SEARCH_SECONDS", 0),
        (job_pages, "_CONTINUED_SEARCH_SECONDS", 0),
    ]:
        monkeypatch.setattr(module, name, value)
    task = app.task(name="mail")(lambda to: None)
    ids = [handle.id for handle in app.enqueue_many(task.bind("bob" if n % 40 else "Ada") for n in range(121))]
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/jobs?token=sesame")
    page.route(re.compile("has=[1-9]"), lambda route: None)  # the search hangs once it has found a job
    page.get_by_role("searchbox").fill("ada")
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text(["Ada"])
    page.get_by_role("button", name="Stop").press("Enter")
    expect(page.get_by_role("progressbar")).to_be_hidden()
    expect(page.get_by_role("link", name="Search further")).to_be_focused()
    assert axe(page) == [] and page.evaluate("document.documentElement.scrollWidth") <= 390

    page.unroute_all()
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_count(3)
    assert [box.get_attribute("value") for box in page.locator("[name=id]").all()] == ids[80::-40]
    page.get_by_role("button", name="Remove all").click()
    expect(page.get_by_role("heading")).to_have_text("Remove 4 jobs?")
    page.get_by_role("button", name="Yes, remove").click()
    expect(page.get_by_text("Removed 4 jobs.")).to_be_visible()
    assert app.counts()["ready"] == 117
