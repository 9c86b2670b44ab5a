"""Fixtures for a real server on loopback, its clients, Chromium and axe-core.

`support/browser.py` has the steps that browser tests share.
"""

import shutil
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import uvicorn

import duly.web
from support.missing import skip_or_fail
from support.waiting import wait_until

_NO_CHROMIUM = "Chromium is not installed. To test the dashboard in it, run: sudo apt-get install chromium"
_NO_AXE = "axe-core is not installed. To check accessibility with it, run: npm ci --prefix tests/web"
_AXE = Path(__file__).parent / "node_modules" / "axe-core" / "axe.min.js"


class Host:
    """An ASGI app that forwards to whichever app a test puts in `site`."""

    site = None

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    async def __call__(self, scope, receive, send):
        await self.site(scope, receive, send)


@pytest.fixture(scope="module")
def host():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = Host(listener.getsockname()[1])
        server = uvicorn.Server(uvicorn.Config(host, lifespan="off", log_config=None, loop="asyncio"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        wait_until(lambda: server.started)
        yield host
        server.should_exit = True
        thread.join()


@pytest.fixture
def dashboard(app, host):
    """The dashboard of `app`, whose token is "sesame"."""
    host.site = duly.web.create(app, auth=duly.web.Token("sesame"))
    return host


@pytest.fixture
def anonymous(dashboard):
    with httpx.Client(base_url=dashboard.url, trust_env=False, verify=False, timeout=30) as client:
        yield client


@pytest.fixture
def operator(anonymous):
    anonymous.headers["authorization"] = "Bearer sesame"
    anonymous.follow_redirects = True
    return anonymous


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (program := shutil.which("chromium")):
        skip_or_fail(_NO_CHROMIUM)
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def new_page(browser, dashboard):
    """A function that opens a page with its own cookies, whose timers the test controls.

    It takes the options of a Playwright context, such as `java_script_enabled=False`, `color_scheme="dark"` or
    `**PHONE`. A script error or a content policy violation fails the test.
    """
    errors = []

    def new_page(**options):
        page = contexts.enter_context(browser.new_context(**{"base_url": dashboard.url} | options)).new_page()
        if options.get("java_script_enabled", True):
            page.clock.install()
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        return page

    with ExitStack() as contexts:
        yield new_page
    assert not errors


@pytest.fixture
def page(new_page):
    """A page that has not signed in. Going to any address with `?token=sesame` signs it in."""
    return new_page()


@pytest.fixture(scope="session")
def axe():
    """A function that runs axe-core on a page as it now is, and returns a line for each element that breaks a rule.

    The page needs JavaScript. Write `assert axe(page) == []`.
    """
    if not _AXE.exists():
        skip_or_fail(_NO_AXE)
    source = _AXE.read_text()

    def violations(page):
        if not page.evaluate("'axe' in window"):
            page.evaluate(source)  # a script tag would break the page's content policy
        # Of the rules for WCAG 2.2 AA, only the size of targets is off by default.
        options = {"resultTypes": ["violations"], "preload": False, "rules": {"target-size": {"enabled": True}}}
        rules = page.evaluate("async (options) => (await axe.run(options)).violations", options)
        return [
            f"{rule['id']} at {node['target']}: {node['failureSummary']}" for rule in rules for node in rule["nodes"]
        ]

    return violations
