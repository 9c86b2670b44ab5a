"""Fixtures for a real server on loopback, its clients, and Chromium."""

import shutil
import socket
import threading

import httpx
import pytest
import uvicorn

import duly.web
from support.missing import skip_or_fail
from support.waiting import wait_until

_NO_CHROMIUM = "Chromium is not installed. To test the dashboard in it, run: sudo apt-get install chromium"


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
def page(browser, dashboard):
    """A browser page whose timers the test controls. A script error or a content policy violation fails the test."""
    errors = []
    with browser.new_context(base_url=dashboard.url) as context:
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
    assert not errors
