"""The project's views and its dashboard's permissions, through a real server."""

from contextlib import contextmanager, suppress

import httpx
import pytest
from live import app

# isort: split
from django.conf import settings
from django.contrib.auth.models import Permission, User
from django.test import Client
from probe.tasks import add

from support.waiting import wait_until


@contextmanager
def visitor(name=None, *permissions, **fields):
    browser = Client()
    if name:
        user = User.objects.get_or_create(username=name, defaults=fields)[0]
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        browser.force_login(user)
    cookies = {name: cookie.value for name, cookie in browser.cookies.items()}
    with httpx.Client(base_url=settings.SITE, cookies=cookies, trust_env=False, timeout=20) as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def serving():
    def answers():
        with suppress(httpx.TransportError), visitor() as client:
            return client.get("/admin/login/").is_success

    wait_until(answers)


def test_the_shop_enqueues_from_sync_and_async_views():
    with visitor() as client:
        assert client.post("/orders/", data={"email": "a@example.com", "item": "gold"}).status_code == 400
        assert app.counts(queue="mail")["ready"] == 0
        order = client.post("/orders/", data={"email": "a@example.com", "item": "tea"}).json()["order"]
        receipt = client.post(f"/orders/{order}/receipt/").json()["receipt"]
        assert client.get(f"/receipts/{receipt}/").json() == {"status": "READY"}
        assert app.counts(queue="mail")["ready"] == 2


@pytest.mark.parametrize("name", [None, "customer"])
def test_only_staff_get_in(name):
    with visitor(name) as client:
        for response in (client.get("/jobs/"), client.get("/jobs/metrics"), client.post("/jobs/api/jobs", json={})):
            assert response.headers["location"].startswith("/admin/login/?next=/jobs/")


def test_staff_with_no_permission_see_nothing():
    job = add.enqueue("private", "")
    with visitor("intern", "change_order", is_staff=True) as client:
        for path in ("", f"jobs/{job.id}", f"api/jobs/{job.id}", "metrics"):
            assert client.get(f"/jobs/{path}").status_code == 403


def test_the_permission_to_view_allows_no_change():
    job = add.enqueue("thé", "")
    with visitor("auditor", "view_job", is_staff=True) as client:
        assert "thé" in client.get(f"/jobs/jobs/{job.id}").text
        assert client.post(f"/jobs/api/jobs/{job.id}/cancel").status_code == 403
        assert client.post("/jobs/api/jobs", json={"task": "probe.tasks.count"}).status_code == 403
    assert app.get(job.id).state == "ready"


@pytest.mark.parametrize(("name", "permissions"), [("owner", []), ("operator", ["change_job"])])
def test_a_superuser_or_the_permission_to_change_allows_changes(name, permissions):
    job = add.enqueue("thé", "")
    with visitor(name, *permissions, is_staff=True, is_superuser=not permissions) as client:
        assert "mail" in client.get("/jobs", follow_redirects=True).text
        assert "thé" in client.get(f"/jobs/jobs/{job.id}").text
        assert job.id not in client.get("/jobs/jobs?state=dead").text
        assert client.get("/jobs/static/style.css").headers["content-type"].startswith("text/css")
        new = {"task": "probe.tasks.double", "arguments": {"number": 1}}
        assert app.get(client.post("/jobs/api/jobs", json=new).json()["id"]).state == "ready"
        cancel = f"/jobs/api/jobs/{job.id}/cancel"
        assert client.post(cancel, headers={"origin": "https://example.com"}).status_code == 403
        assert app.get(job.id).state == "ready"
        assert client.post(cancel, headers={"origin": settings.SITE}).is_success
        assert app.get(job.id).state == "cancelled"


def test_a_dashboard_with_its_own_permission_can_be_read_only():
    with visitor("assistant", "change_job", is_staff=True) as client:
        assert client.get("/guarded/").status_code == 403
        User.objects.get(username="assistant").user_permissions.add(Permission.objects.get(codename="change_order"))
        assert client.get("/guarded/").status_code == 200
        assert client.post(f"/guarded/api/jobs/{add.enqueue(1, 2).id}/cancel").status_code == 403
