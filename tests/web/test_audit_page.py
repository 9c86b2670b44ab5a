"""The page of the audit log."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

import duly
import duly.web
from duly.web.pages import audit
from support.browser import MARKUP, PHONE, scrolls_sideways


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, audit=True) as app:
        yield app


@pytest.fixture
def jobs(app, url):
    """Ada pauses a queue at 09:00, and enqueues 60 jobs at 10:00. At 11:00 someone else resumes the queue."""
    with app.testing(url, now=datetime(2030, 1, 31, 9, tzinfo=UTC)) as jobs:
        with app.audit.acting_as("web:ada"):
            app.pause("mail")
            app.audit.entries()
            jobs.advance(3600)
            for _ in range(60):
                app.send("plain", queue="mail", delay=86400)
        jobs.advance(3600)
        with app.audit.acting_as(MARKUP + "x" * 80):
            app.resume("mail")
        yield jobs


def test_the_page_filters_and_explains_a_bad_filter(jobs, operator):
    found = operator.get("/audit", params={"actor": "ada", "until": "2030-01-31T10:30+01:00"}).text
    assert "2030-01-31 09:00:00.000 UTC" in found and found.count("<time") == 1
    assert "No entries match" in operator.get("/audit?actor=bo").text
    refused = operator.get("/audit?actor=ada&since=noon")
    assert refused.status_code == 400 and "since must be a time" in refused.text and 'value="noon"' in refused.text


@pytest.mark.stores("sqlite")
def test_a_search_that_was_cut_short_does_not_say_that_nothing_matches(jobs, operator, monkeypatch):
    monkeypatch.setattr(audit, "_SEARCH_SECONDS", 0)
    first = operator.get("/audit?action=queue.paused").text
    assert "No entries" not in first and "Searched back to entry #62" in first
    assert (further := "audit?after=62&amp;further=yes&amp;action=queue.paused") in first
    assert "09:00:00.000 UTC" in operator.get(further.replace("&amp;", "&")).text


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_an_operator_filters_by_keyboard_on_a_phone_without_javascript(jobs, new_page):
    page = new_page(java_script_enabled=False, **PHONE)
    page.goto("/audit?token=sesame")
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text(MARKUP)
    assert not scrolls_sideways(page)
    page.get_by_label("Person").focus()
    for key in [*"ada", "Tab", "Tab", *"3h", "Enter"]:
        page.keyboard.press(key)
    expect(rows.first).to_contain_text("web:ada")
    page.get_by_role("link", name="Older entries").press("Enter")
    expect(rows).to_have_count(11)
    page.get_by_role("link", name="queue.paused").press("Enter")
    expect(rows).to_have_count(1)
    expect(page.get_by_label("Person")).to_have_value("ada")


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_the_page_passes_axe_and_names_who_is_signed_in(app, jobs, dashboard, new_page, axe):
    dashboard.site = duly.web.create(app, auth=[duly.web.Token("sesame", name="ada")], read_only=True)
    for options in (PHONE, {"color_scheme": "dark"}):
        page = new_page(**options)
        for query in ("since=2030-01-31T09:00Z&action=queue", "until=2030-01-31T10:01Z&after=4", "since=noon"):
            page.goto(f"/audit?token=sesame&{query}")
            assert axe(page) == [], query
        expect(page.locator("footer").get_by_text("ada", exact=True)).to_be_visible()
