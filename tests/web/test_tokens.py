"""Several named tokens, and what the sign-in page says to someone whose session has ended."""

import httpx
import pytest

import duly
import duly.web
from duly.client.jobs.queries import records
from duly.web import Token
from duly.web.auth import TemporaryToken

pytestmark = pytest.mark.stores("sqlite")
ADA, BO = "s3cret-of-the-first-one", "s3cret:of=the-second-one"


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, audit=True) as app:
        yield app


@pytest.fixture
def dashboard(app, host):
    host.site = duly.web.create(app, auth=[Token(ADA, name="ada"), Token(BO, name="bo"), Token("sesame")])
    return host


def actors(app):
    return [entry.actor for entry in reversed(app.audit.entries().entries)]


def test_the_log_tells_operators_apart_and_no_token_is_shown_or_stored(app, anonymous):
    anonymous.follow_redirects = True
    shown = []
    for secret in (BO, ADA, BO, "sesame"):  # each sign-in replaces the one before
        shown.append(anonymous.get("/audit", params={"token": secret}))
        shown.append(anonymous.post("/do/pause", data={"name": f"queue {len(shown)}", "back": "audit"}))
        assert len(anonymous.cookies) == 1
    anonymous.post("/api/jobs", json={"task": "plain"}, headers={"authorization": f"Bearer {ADA}"})
    assert actors(app) == ["web:bo", "web:ada", "web:bo", "web:token", "web:ada"]

    shown += [anonymous.post("/sign-out"), anonymous.post("/sign-in", data={"token": f"{ADA}?"})]
    assert [each.status_code for each in shown[-3:]] == [200, 401, 401] and "signed out" not in shown[-2].text
    assert "s3cret" not in str([(each.text, [step.headers for step in each.history]) for each in shown])
    assert "s3cret" not in str(app.core.client.run(records("")))


def test_withdrawing_a_token_ends_only_its_sessions_and_says_so(app, dashboard, anonymous):
    with httpx.Client(base_url=dashboard.url, trust_env=False) as bo:
        anonymous.get("/", params={"token": ADA}), bo.get("/", params={"token": BO})
        dashboard.site = duly.web.create(app, auth=[Token(ADA, name="ada")])
        assert anonymous.get("/").status_code == 200
        refused = bo.post("/do/pause", data={"name": "mail"})
    assert "no longer takes the token" in refused.text and "Nothing was changed" in refused.text
    assert (refused.status_code, app.paused()) == (401, [])


def test_a_restart_is_blamed_only_for_a_session_at_the_same_address(app, dashboard, anonymous):
    dashboard.site = duly.web.create(app, auth=TemporaryToken())
    assert "signed out" not in anonymous.get("/").text
    dashboard.site = duly.web.create(app, auth=(earlier := TemporaryToken()))
    cookie = anonymous.get("/", params={"token": earlier.secret}).headers["set-cookie"].partition(";")[0]
    dashboard.site = duly.web.create(app, auth=(later := TemporaryToken()))
    assert "restarted at" in anonymous.get("/").text

    another_port = {"host": "127.0.0.1:1", "cookie": cookie}
    assert "signed out" not in anonymous.get("/", headers=another_port).text
    assert "set-cookie" not in anonymous.post("/sign-out", headers=another_port).headers

    anonymous.get("/", params={"token": later.secret}), anonymous.post("/sign-out")
    assert "signed out" not in anonymous.get("/").text


def test_tokens_that_would_not_tell_operators_apart_are_refused(app):
    for auth, cause in [
        ([], "one or more"),
        ([ADA], "one or more"),
        ([Token(ADA), Token(BO)], "two tokens are named 'token'"),
        ([Token(ADA, name="ada"), Token(ADA, name="bo")], "'ada' and 'bo' have the same token"),
        ([Token(ADA, name=BO), Token(BO, name=BO)], "also used as a name"),
    ]:
        with pytest.raises(duly.InvalidOption, match=cause) as refused:
            duly.web.create(app, auth=auth)
        assert "s3cret" not in str(refused.value)


@pytest.mark.slow
def test_the_command_takes_named_tokens_and_never_prints_them(app, project):
    app.pause("first")
    command = "web", "--url", project.url, "--namespace", project.namespace, "--port", 0
    server = project.duly(*command, env={"DULY_TOKENS": f"ada:{ADA},\n bo:{BO}", "DULY_TOKEN": "s3cret"})
    swapped = project.duly(*command, env={"DULY_TOKENS": f"bo:{BO},{ADA}:ada"})
    server.wait_for_log("sign in with")
    address = server.log.splitlines()[-1].split()[0]
    for secret in (ADA, BO, "s3cret"):
        headers = {"authorization": f"Bearer {secret}"}
        httpx.post(f"{address}api/jobs", json={"task": "plain"}, headers=headers, trust_env=False).raise_for_status()
    assert actors(app)[1:] == ["web:ada", "web:bo", "web:token"]
    assert swapped.wait() == 1 and "entry 2 of $DULY_TOKENS must be NAME:TOKEN" in swapped.log
    assert "s3cret" not in server.log + swapped.log
