"""Every page of the dashboard in Chromium: on a phone and a desktop, in light and dark, by touch and by keyboard."""

import threading
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from starlette.routing import Route

import duly
import duly.web
from duly.runtime.procedures import write
from duly.web.pages import bulk
from duly.worker.leases import lease_renewal, new_worker
from support.browser import MARKUP, PHONE, scrolls_sideways
from support.waiting import wait_until

pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.slow]
NAME = MARKUP + "w" * 50
"""A name that is not safe as HTML or in a URL, and is too long for a phone."""

NOT_PAGES = ("/healthz", "/metrics", "/static/", "/do/")
BROKEN_FORMS = """[...document.querySelectorAll("#main form[method=post]")].filter((form) => {
    const names = [...form.elements].map((field) => field.name);
    const actsOnJobs = names.includes("id") && /do\\/(retry|cancel|remove)$|^null$/.test(form.getAttribute("action"));
    return !names.includes("shown") || (actsOnJobs && !names.includes("seen"));
}).map((form) => form.outerHTML)"""
CLIPPED = """[...document.querySelectorAll("body *:not(pre, input, .unseen, .skip)")]
    .filter((each) => /auto|scroll/.test(getComputedStyle(each).overflowX) && each.scrollWidth > each.clientWidth)
    .map((each) => each.className)"""


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, audit=True, tenants=duly.Tenants({NAME: duly.Tier()})) as app:
        yield app


@pytest.fixture
def addresses(app, jobs, operator, monkeypatch):
    """The address of each kind of page, in a store that gives each something to show."""
    limit, signal = duly.Limit(concurrency=1, by="text", name=NAME), app.signal(NAME, str)

    @app.task(name=NAME, queue=NAME, retry=0, limit=limit, breaker=duly.Breaker(NAME, failures=3))
    def echo(text: str, fails: bool) -> str:
        duly.current().progress(0.5, text)
        duly.current().emit(text)
        if fails:
            raise ValueError(text + "x" * 300)
        return text

    @app.workflow(name=NAME + "flow")
    async def flow(flow: duly.Flow, fails: bool) -> None:
        await flow.run(echo.bind(NAME, fails))
        await flow.wait(signal, key=NAME)

    call = echo.using(label=NAME, tenant=NAME, meta={NAME: NAME})
    done, runs = call.enqueue(NAME, False), [flow.enqueue(False)]
    jobs.drain()
    dead = call.enqueue(NAME, True)
    runs.append(flow.enqueue(True))
    with app.group(then=echo.bind(NAME, False)) as group:
        group.add_many([call.bind(NAME, True), call.using(delay=3600).bind(NAME, False)])
    app.schedules.add(NAME, "0 2 * * *", echo.bind(NAME, False))
    jobs.advance(120)
    app.pause(NAME), app.limits.pause(NAME), app.limits.override(NAME, concurrency=2)
    waiting = call.using(key=NAME).enqueue(NAME, False)
    app.core.client.run(write(lease_renewal(new_worker([NAME], 1), None)))
    app.send(NAME + "remote", queue="remote")
    worker = {"id": "w" * 60, "queues": ["remote"], "tasks": {NAME + "remote": 1}}
    operator.post("/api/work/claim", json={"worker": worker}).raise_for_status()
    monkeypatch.setattr(bulk, "REPORT_INTERVAL", 0)
    has_answered = threading.Event()
    app.on("job.removed")(lambda event: has_answered.wait(20))  # only a slow action gets a page
    app.send(NAME + "spare")
    progress = operator.post("/do/remove-all", data={"task": NAME + "spare", "confirmed": "yes"}).url.path
    has_answered.set()
    wait_until(lambda: bulk.reports(app)[0].state == "finished")
    named = urlencode({"name": NAME})
    return [
        *("/", "/jobs", "/dead", "/tasks", "/workflows", "/groups", "/workers", "/schedules", "/limits", "/tenants"),
        *("/audit", f"/queue?{named}", f"/task?{named}", f"/find?{urlencode({'q': MARKUP})}", progress),
        *(f"/jobs/{job.id}" for job in (done, dead, waiting)),
        *(f"/workflows/{run.id}" for run in runs),
        f"/groups/{group.id}",
    ]


def test_the_addresses_cover_every_route(addresses, dashboard):
    routes = [each for each in dashboard.site.routes if isinstance(each, Route) and not each.path.startswith(NOT_PAGES)]
    paths = [address.partition("?")[0] for address in addresses]
    assert len(routes) > 15
    assert [route.path for route in routes if not any(map(route.path_regex.match, paths))] == []


@pytest.mark.parametrize("options", [PHONE | {"color_scheme": "dark"}, {}], ids=["dark phone", "light desktop"])
def test_every_page_fits_its_screen_passes_axe_and_keeps_markup_as_text(addresses, new_page, axe, options):
    page, faults = new_page(**options), {}

    def check(name):
        page.evaluate("document.getAnimations().forEach((each) => each.finish())")
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        found = [*axe(page), *page.evaluate(BROKEN_FORMS), *(page.evaluate(CLIPPED) if options else [])]
        found += ["it scrolls sideways"] * scrolls_sideways(page) + ["it has markup"] * page.locator("#markup").count()
        faults.update({name: found} if found else {})

    page.goto("/")
    check("sign-in")
    page.goto("/nothing?token=sesame")
    check("not found")
    page.get_by_role("link", name="Overview").first.click()
    for address in addresses:
        assert page.goto(address).status == 200, address
        assert MARKUP in page.locator("main").text_content(), address
        check(address)

    page.goto(f"/jobs?{urlencode({'label': NAME})}")
    page.get_by_role("button", name="Remove all").click()
    expect(page.locator(".chips")).to_contain_text(NAME)
    check("confirmation")
    page.goto("/schedules")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("status")).to_have_text("Paused the schedule.")
    check("notice")
    assert faults == {}


@pytest.fixture
def dead(app, jobs):
    @app.task(name="parse", retry=0)
    def parse() -> None:
        raise KeyError("price")

    id = parse.enqueue().id
    jobs.drain()
    return id


@pytest.mark.parametrize("by", ["touch", "keyboard"])
def test_on_a_phone_the_overview_leads_to_a_traceback_and_on_to_retry(app, dead, new_page, by):
    page = new_page(**PHONE)

    def press(control):
        if by == "keyboard":
            for _ in range(40):
                page.keyboard.press("Tab")
                if control.evaluate("(control) => control === document.activeElement"):
                    break
            expect(control).to_be_focused()
            expect(control).to_be_in_viewport()
            expect(control).to_have_css("outline-style", "solid")
        with page.expect_navigation():
            page.keyboard.press("Enter") if by == "keyboard" else control.tap()

    page.goto("/?token=sesame")
    press(page.get_by_role("link", name="1 dead job"))
    press(page.get_by_role("link", name="KeyError"))
    expect(page.get_by_text('raise KeyError("price")')).to_be_visible()
    press(page.get_by_role("button", name="Retry"))
    expect(page.get_by_role("status")).to_have_text("Sent 1 job to run.")
    assert app.get(dead).state == "ready"
