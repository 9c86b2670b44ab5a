"""`duly web`, and the example dashboard, as real processes."""

import re
import sys
from pathlib import Path

import httpx
import pytest

from support.servers import reserve_port
from support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")


def link_of(process):
    process.wait_for_log("http://127.0.0.1:")
    return re.search(r"http://127\.0\.0\.1:\S+", process.log)[0]


def get(address, **options):
    return httpx.get(address, trust_env=False, follow_redirects=True, timeout=20, **options)


def test_the_command_prints_a_link_that_signs_in_and_stops_cleanly(project):
    project.module("").app.send("plain", queue="mail")
    server = project.duly("web", "shop:app", "--port", 0, env={"DULY_TOKEN": ""})
    address, token = link_of(server).split("?token=")
    assert get(address).status_code == 401
    assert "mail" in get(f"{address}?token={token}").text

    second = project.duly("web", "shop:app", "--port", httpx.URL(address).port)
    assert second.wait() == 1 and "Choose another --host or --port" in second.log
    assert server.stop() == 0
    assert server.log.count(token) == 1 and "Traceback" not in server.log


def test_the_command_serves_a_url_read_only_and_never_prints_a_given_token(project):
    server = project.duly("web", "--url", project.url, "--port", 0, "--read-only", env={"DULY_TOKEN": "sesame"})
    assert "read-only" in get(link_of(server), headers={"authorization": "Bearer sesame"}).text
    assert "sesame" not in server.log


@pytest.mark.slow
def test_the_example_has_something_on_every_page(project, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "dashboard.py"
    with reserve_port() as reserved:
        server = project.start(sys.executable, example, reserved.getsockname()[1], env={"TMPDIR": str(tmp_path)})
        wait_until(lambda: "http://" in server.log or not server.running, 90)
        with httpx.Client(trust_env=False, follow_redirects=True, transport=httpx.HTTPTransport(retries=5)) as client:
            overview = client.get(link_of(server))
            assert "The queue search is paused" in overview.text
            for page in ("jobs", "dead", "workers", "schedules", "limits", "tenants", "audit"):
                assert "<h2" in (text := client.get(overview.url.join(page)).text) or "<table" in text, page
