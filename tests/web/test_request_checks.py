"""Authentication, cross-site requests, redirects and URL prefixes."""

import logging
import time
from html import unescape
from re import findall

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import duly
import duly.web

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def job(app):
    return app.send("later", delay=3600).id


def test_only_healthz_needs_no_authentication(anonymous, job):
    assert anonymous.get("/healthz").json() == {"status": "ok"}
    for path in ("/", f"/jobs/{job}", "/metrics", "/static/live.js", f"/api/jobs/{job}", "/nothing", "/healthz/x"):
        for headers in ({}, {"authorization": "Bearer sesam"}, {"authorization": "Bearer \xe9".encode("latin-1")}):
            response = anonymous.get(path, headers=headers)
            assert (response.status_code, "later" in response.text) == (401, False), path
    assert anonymous.get("/api/jobs").json()["error"]["code"] == "unauthorized"


def test_a_bearer_token_opens_every_route(operator, job):
    for path in ("/", f"/jobs/{job}", "/metrics", "/static/live.js", f"/api/jobs/{job}"):
        assert operator.get(path).status_code == 200, path
    assert operator.get("/api/nothing").json()["error"]["code"] == "not_found"
    assert "default-src 'none'" in operator.get("/").headers["content-security-policy"]


def test_a_token_in_a_link_becomes_a_cookie_and_stays_out_of_the_log(anonymous, caplog):
    caplog.set_level(logging.INFO, "uvicorn.access")
    response = anonymous.get("/jobs?state=dead&token=sesame")
    assert (response.status_code, response.headers["location"]) == (303, "./jobs?state=dead")
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "sesame" not in cookie and "Secure" not in cookie
    assert anonymous.get("/").status_code == 200
    logged = [record.getMessage() for record in caplog.records if record.name == "uvicorn.access"]
    assert logged and "sesame" not in str(logged)
    assert "Secure" in anonymous.get("/?token=sesame", headers={"x-forwarded-proto": "https"}).headers["set-cookie"]


def test_a_wrong_token_or_one_in_an_api_url_gets_no_cookie(anonymous):
    for path in ("/?token=wrong", "/?token=", "/?token=%C3%A9", "/api/jobs?token=sesame"):
        assert anonymous.get(path).status_code == 401
    assert not anonymous.cookies


def test_a_session_cannot_be_extended_and_ends(anonymous, monkeypatch):
    anonymous.get("/?token=sesame")
    [(name, value)] = anonymous.cookies.items()
    assert anonymous.get("/", headers={"cookie": f"{name}=9{value}"}).status_code == 401
    with monkeypatch.context() as patch:
        later = time.time() + 8 * 24 * 3600
        patch.setattr(time, "time", lambda: later)
        assert anonymous.get("/", headers={"cookie": f"{name}={value}"}).status_code == 401
    assert anonymous.get("/", headers={"cookie": f"{name}={value}"}).status_code == 200


@pytest.mark.parametrize("verb", ["retry", "remove"])
def test_a_change_is_refused_if_it_is_anonymous_cross_site_or_a_get(app, anonymous, job, verb):
    form = {"id": job, "confirmed": "yes"}
    assert anonymous.post(f"/do/{verb}", data=form).status_code == 401
    anonymous.get("/?token=sesame")
    assert anonymous.get(f"/do/{verb}", params=form).status_code == 405
    for headers in (
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "authorization": "Bearer sesame"},
    ):
        assert anonymous.post(f"/do/{verb}", data=form, headers=headers).status_code == 403
        response = anonymous.post("/api/jobs", json={"task": "other"}, headers=headers)
        assert response.json()["error"]["code"] == "forbidden"
    assert [each.state for each in app.jobs()] == ["scheduled"]

    anonymous.post(f"/do/{verb}", data=form, headers={"origin": str(anonymous.base_url)})
    assert app.counts()["scheduled"] == 0


def test_a_proxy_may_rewrite_the_host(app, operator):
    outside = {"origin": "https://ops.example"}
    operator.post("/do/pause", data={"name": "a"}, headers=outside | {"x-forwarded-host": "ops.example"})
    operator.post("/do/pause", data={"name": "b"}, headers=outside | {"sec-fetch-site": "same-origin"})
    assert app.paused() == ["a", "b"]


def test_no_redirect_leaves_the_site(anonymous):
    for back in ("https://other.example", "//other.example", "/\\other.example", "../../x", "jobs\r\nx: y", "a:b"):
        assert anonymous.post("/sign-in", data={"token": "sesame", "back": back}).headers["location"] == "./"
        response = anonymous.post("/do/resume", data={"name": "mail", "back": back})
        assert response.headers["location"].partition("=")[0] == "../?did"


def test_read_only_offers_and_allows_no_change(app, dashboard, operator, job):
    dashboard.site = duly.web.create(app, auth=duly.web.OPEN, read_only=True)
    for path in ("/", "/jobs?state=scheduled", f"/jobs/{job}"):
        response = operator.get(path)
        assert response.status_code == 200 and "do/" not in response.text
    assert operator.post("/do/cancel", data={"id": job}).status_code == 403
    assert operator.post("/api/jobs", json={"task": "other"}).status_code == 403
    assert [each.state for each in app.jobs()] == ["scheduled"]


def by_header(request):
    return request.headers.get("x-user")


async def by_header_async(request):
    return by_header(request)


@pytest.mark.parametrize("auth", [by_header, by_header_async, lambda request: by_header_async(request)])
def test_a_function_names_the_operator_for_the_audit_log(url, dashboard, anonymous, auth):
    with duly.App(url, audit=True) as app:
        dashboard.site = duly.web.create(app, auth=auth)
        assert anonymous.post("/do/pause", data={"name": "mail"}).status_code == 403
        assert app.paused() == []
        anonymous.post("/do/pause", data={"name": "mail"}, headers={"x-user": "ada"})
        assert [entry.actor for entry in app.audit.entries().entries] == ["web:ada"]
        assert "web:ada" in anonymous.get("/audit", headers={"x-user": "bob"}).text


def test_an_auth_function_that_breaks_lets_no_one_in(app, dashboard, anonymous):
    for auth in (lambda request: 1 / 0, lambda request: object()):
        dashboard.site = duly.web.create(app, auth=auth)
        response = anonymous.post("/api/jobs", json={"task": "plain"}, headers={"connection": "close"})
        assert (response.status_code, response.json()["error"]["code"]) == (500, "internal_server_error")
    assert not list(app.jobs())


def test_authentication_must_be_chosen(app):
    for auth in (None, "sesame", duly.web.Token):
        with pytest.raises(duly.InvalidOption, match=r"duly\.web\.OPEN"):
            duly.web.create(app, auth=auth)
    for secret in ("", None, "two words"):
        with pytest.raises(duly.InvalidOption, match="token must be"):
            duly.web.Token(secret)


def test_every_link_stays_under_the_prefix(dashboard, anonymous, job):
    dashboard.site = Starlette(routes=[Mount("/ops/my jobs", dashboard.site)])
    anonymous.follow_redirects = True
    page = anonymous.get(f"/ops/my jobs/jobs/{job}?token=sesame")
    assert page.url.raw_path.decode() == f"/ops/my%20jobs/jobs/{job}"
    for address in {unescape(found) for found in findall(r'(?:href|src)="([^"]+)"', page.text)}:
        response = anonymous.get(page.url.join(address))
        assert response.status_code == 200 and response.url.path.startswith("/ops/my jobs/"), address


def test_the_site_runs_under_wsgi(app, job):
    transport = httpx.WSGITransport(duly.web.wsgi(app, auth=duly.web.OPEN), script_name="/ops")
    with httpx.Client(transport=transport, base_url="http://127.0.0.1") as client:
        assert "later" in client.get("/jobs").text
        assert client.post("/do/cancel", data={"id": job}).status_code == 303
    assert app.get(job).state == "cancelled"
