"""The dashboard's main path in Chromium, as it is deployed: on each store, behind nginx, and through outages."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from duly.store.batching import request_batcher
from support.browser import wait_for_update
from support.manual import fences
from support.nginx import Nginx
from support.servers import reserve_port

pytestmark = pytest.mark.slow
on_sqlite = pytest.mark.stores("sqlite")
MANUAL = Path(__file__).parents[2] / "docs" / "dashboard.md"


@pytest.fixture
def dead(app, jobs):
    @app.task(name="fetch", retry=0)
    def fetch(status: int) -> None:
        raise ConnectionError(f"HTTP {status}")

    app.enqueue_many(map(fetch.bind, (404, 404, 503)))
    jobs.drain()


def behind_nginx(upstream, settings=""):
    """nginx as the manual sets it up: it serves the dashboard at /ops/jobs/, and strips that prefix."""
    (example,) = [fence for fence in fences(MANUAL) if fence.language == "nginx"]
    return Nginx(example.text.replace("http://127.0.0.1:8000", upstream) + settings)


def ready_count(page):
    return page.locator(".tile strong").first


def sign_in(page, root):
    page.goto(root)
    page.get_by_label("Token").fill("sesame")
    page.get_by_role("button", name="Sign in").click()
    expect(ready_count(page)).to_have_text("0")


def open_the_traceback(page):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name="Dead").click()
    expect(page.get_by_role("article")).to_have_count(2)
    page.get_by_role("link", name="ConnectionError: HTTP 503").click()
    expect(page.get_by_text('raise ConnectionError(f"HTTP {status}")')).to_be_visible()


def retry(app, page):
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("Sent 1 job to run.")
    assert [app.inspect.job(job.id).arguments for job in app.jobs(state="ready")] == [{"status": 503}]


def follow_the_main_path(app, page, root):
    responses = []
    page.on("response", lambda response: responses.append(response))
    sign_in(page, root)
    open_the_traceback(page)
    retry(app, page)
    page.get_by_role("link", name="Overview").click()
    expect(ready_count(page)).to_have_text("1")
    app.send("plain")
    wait_for_update(page, ready_count(page), "2")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in")
    asked = [each for each in responses if not each.url.endswith("/favicon.ico")]
    assert [each.url for each in asked if not each.url.startswith(root) or each.status > 401] == []


def test_the_main_path_on_each_store(app, dead, dashboard, page):
    follow_the_main_path(app, page, f"{dashboard.url}/")


def test_the_main_path_behind_nginx_that_strips_a_prefix(app, dead, dashboard, page):
    with behind_nginx(dashboard.url) as nginx:
        follow_the_main_path(app, page, f"{nginx.url}/ops/jobs/")


@on_sqlite
def test_the_main_path_behind_nginx_that_keeps_a_prefix_and_sets_no_header(app, dead, dashboard, page):
    dashboard.site = Starlette(routes=[Mount("/ops", dashboard.site)])
    with Nginx(f"location /ops/ {{ proxy_pass {dashboard.url}; }}") as nginx:
        follow_the_main_path(app, page, f"{nginx.url}/ops/")


@on_sqlite
def test_server_sent_events_pass_through_nginx_while_the_job_still_runs(project, dashboard, page):
    shop = project.module(
        """
        @app.task
        def talk():
            duly.current().emit("first")
            while not app.paused():
                time.sleep(0.01)
            duly.current().emit("second")
        """
    )
    project.work()
    job = shop.talk.enqueue()
    # Where it compresses, nginx holds events back, unless the reply tells it not to.
    with behind_nginx(dashboard.url, "gzip on; gzip_types *;") as nginx:
        page.goto(f"{nginx.url}/ops/jobs/audit?token=sesame")
        page.evaluate(
            """(id) => {
                const source = new EventSource(`api/jobs/${id}/stream`);
                source.onmessage = (event) => document.querySelector("h1").append(` ${JSON.parse(event.data)}`);
                source.addEventListener("end", () => document.querySelector("h1").append(" end"));
            }""",
            job.id,
        )
        expect(page.locator("h1")).to_have_text("Audit log first")
        shop.app.pause("the job waits for this")
        expect(page.locator("h1")).to_have_text("Audit log first second end")


def test_the_main_path_through_an_outage_of_the_store(own_server, app, dead, dashboard, page, monkeypatch):
    monkeypatch.setattr(request_batcher, "RETRY_TIMEOUT", 0.2)
    sign_in(page, "/")
    own_server.kill()
    wait_for_update(page, page.locator("#offline"), "The store is not answering")
    expect(page.locator("#live")).not_to_have_text("Live")
    own_server.start()
    wait_for_update(page, page.locator("#live"), "Live")
    expect(page.locator("#offline")).to_be_hidden()

    open_the_traceback(page)
    job_page = page.url
    own_server.kill()
    with page.expect_response(lambda response: response.request.method == "POST") as refused:
        page.get_by_role("button", name="Retry").click()
    assert refused.value.status == 503
    expect(page.locator("#problem")).to_be_visible()
    assert page.goto(job_page).status == 503
    own_server.start()
    wait_for_update(page, page.locator("h1"), "fetch")  # the page of the error becomes the page that was asked for
    assert app.counts()["dead"] == 3
    retry(app, page)


@on_sqlite
@pytest.mark.parametrize("token", ["", "sesame"], ids=["no token", "DULY_TOKEN"])
def test_after_a_restart_the_open_page_goes_on_or_says_why_it_is_signed_out(app, project, page, axe, token):
    def start():
        store = "--url", project.url, "--namespace", project.namespace
        server = project.duly("web", *store, "--port", port, env={"DULY_TOKEN": token})
        server.wait_for_log("http://127.0.0.1:")
        link = re.search(r"http://127\.0\.0\.1:\S+", server.log)[0]
        return server, f"{link}?token={token}" if token else link

    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        server, link = start()
        page.goto(link)
        server.stop()
        wait_for_update(page, page.locator("#offline"), "not answering")
        _, link = start()
        if not token:
            wait_for_update(page, page.locator("#offline"), "signed out because duly web restarted")
            expect(page.locator("#offline")).to_contain_text("start it with $DULY_TOKEN set")
            page.reload()
            expect(page.locator("#signed-out")).to_contain_text("$DULY_TOKEN")
            assert axe(page) == []
            page.get_by_label("Token").fill(link.partition("=")[2])
            page.keyboard.press("Enter")
        app.send("plain")
        wait_for_update(page, ready_count(page), "1")
        assert len(page.context.cookies()) == 1
