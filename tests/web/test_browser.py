"""The dashboard in real Chromium."""

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from duly.client.search import job_search, lane_merge
from duly.features.inspection import pages
from duly.web.pages import jobs as job_pages
from support.browser import wait_for_update
from support.waiting import wait_until

pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.slow]


@pytest.fixture
def dead(app, jobs):
    """Three jobs that died one way, and one that died another."""

    @app.task(name="parse", retry=0)
    def parse(text: str) -> None:
        raise KeyError(text) if text else ValueError("empty")

    app.enqueue_many(parse.bind(text) for text in ("a", "a", "a", ""))
    jobs.drain()


def test_an_operator_signs_in_retries_and_removes_dead_jobs_and_signs_out(app, dead, page):
    page.goto("/dead")
    page.get_by_label("Token").fill("sesame")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Retry parse KeyError").click()
    expect(page.get_by_role("status")).to_have_text("Sent 3 jobs to run.")
    page.get_by_role("button", name="Remove all").click()
    expect(page.get_by_role("heading")).to_have_text("Remove 1 job?")
    page.get_by_role("button", name="Yes, remove").click()
    expect(page.get_by_text("No dead jobs")).to_be_visible()
    assert [job.state for job in app.jobs()] == ["ready"] * 3
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_the_dashboard_works_by_keyboard_behind_a_proxy_that_strips_a_prefix(app, dead, dashboard, page):
    site = dashboard.site

    async def proxy(scope, receive, send):
        assert scope["path"].startswith("/ops/")
        await site(scope | {"path": scope["path"].removeprefix("/ops")}, receive, send)

    dashboard.site = proxy
    page.goto("/ops/?token=sesame")
    assert page.url == f"{dashboard.url}/ops/"
    with page.expect_navigation():
        page.keyboard.type("gj")
    page.get_by_label("Select every job").press("Space")
    page.get_by_role("button", name="Retry selected").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Sent 4 jobs to run.")
    page.wait_for_load_state()
    page.keyboard.type(f"/{next(app.jobs()).id}\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("parse")
    assert [cookie["path"] for cookie in page.context.cookies()] == ["/ops"]


def test_a_form_on_another_origin_changes_nothing(app, dashboard, page):
    site = dashboard.site
    form = HTMLResponse(f'<form method=post action="{dashboard.url}/do/pause"><button name=name value=mail>Go</button>')

    async def two_sites(scope, receive, send):
        await (form if scope["path"] == "/form" else site)(scope, receive, send)

    dashboard.site = two_sites
    page.goto("/?token=sesame")
    page.goto(dashboard.url.replace("127.0.0.1", "localhost") + "/form")
    page.get_by_role("button").click()
    expect(page.get_by_text("came from another site")).to_be_visible()
    assert app.paused() == []


def test_live_updates_keep_focus_scroll_and_selection_and_show_when_they_fail(app, dashboard, page):
    for number in range(20):
        app.send("plain", queue=f"queue{number:02}")
    page.goto("/?token=sesame")
    ready, button = page.locator(".tile strong").first, page.get_by_role("button", name="Pause queue19")
    button.focus()
    top = button.bounding_box()["y"]
    app.send("plain", queue="a new first row")
    wait_for_update(page, ready, "21")
    expect(button).to_be_focused()
    assert page.evaluate("scrollY") > 0 and button.bounding_box()["y"] == pytest.approx(top, abs=50)

    ready.select_text()
    app.send("plain")
    for _ in range(2):  # the second request shows that the first answer has been dealt with
        with page.expect_response("**/"):
            asked = []
            page.once("request", lambda request, asked=asked: asked.append(request))
            wait_until(lambda asked=asked: page.clock.run_for(2000) or asked)
    assert page.evaluate("getSelection().toString()") == "21"
    page.evaluate("getSelection().empty()")
    wait_for_update(page, ready, "22")

    page.context.set_offline(True)
    wait_for_update(page, page.locator("#offline"), "not answering")
    page.context.set_offline(False)
    wait_for_update(page, page.locator("#live"), "Live")


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    page.goto("/?token=sesame")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Light or dark").click()
    page.reload()
    assert not is_dark()


def test_a_long_search_continues_until_the_page_is_full(app, page, monkeypatch):
    for module, name, value in [(lane_merge, "BUDGET", 20), (pages, "_SMALL_STORE", 0), (pages, "_SEARCH_SECONDS", 0)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(job_pages, "_CONTINUED_SEARCH_SECONDS", 0)
    common, rare = (app.task(name=name)(lambda: None) for name in ("common", "rare"))
    ids = [handle.id for handle in app.enqueue_many((common if n % 6 else rare).bind() for n in range(1, 361))][5::6]

    def listed():
        expect(page.locator("[data-more]")).to_have_count(0)
        return [box.get_attribute("value") for box in page.locator("[name=id]").all()]

    page.goto("/jobs?task=rare&token=sesame")
    assert listed() == ids[:50]
    with page.expect_navigation():
        page.get_by_role("link", name="Next page").click()
    assert listed() == ids[50:]

    monkeypatch.setattr(job_search, "_FEW", 1)
    app.enqueue_many(common.using(label="other").bind() for _ in range(2))
    monkeypatch.setattr(job_search, "_PROBE", 1)
    page.goto("/jobs?task=rare&label=other")
    expect(page.get_by_text("No jobs")).to_be_visible()


def test_axe_passes_the_sign_in_page_and_finds_a_fault_put_into_it(page, axe):
    page.goto("/")
    assert axe(page) == []
    page.get_by_role("button").evaluate("button => button.textContent = ''")
    assert [line.split()[0] for line in axe(page)] == ["button-name"]
