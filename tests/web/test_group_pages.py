"""Groups in the dashboard."""

import re

import pytest
from playwright.sync_api import expect

import duly
import duly.web
from duly.web.pages import groups
from support.browser import MARKUP, PHONE, scrolls_sideways, wait_for_update
from support.flows import Shop, assert_nothing_is_left

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def shop(app):
    return Shop(app)


@pytest.fixture
def mailing(app, jobs, shop):
    """A group with one member done, one dead and one that waits."""
    shop.broken.add(MARKUP)
    with app.group(then=app.task(lambda: None, name=MARKUP + "x" * 80).bind()) as group:
        group.add_many([shop.do.bind("a"), shop.do.bind(MARKUP), shop.do.using(delay=60).bind("b")])
    jobs.drain()
    return group


def listed(operator, address):
    """The ids in the rows of every page of a list."""
    ids, after = [], [""]
    while after:
        page = operator.get(address, params={"after": after[0]}).raise_for_status().text
        ids += re.findall(r'<tr data-row="(\w+)"', page)
        after = re.findall(r'after=(\w+)" rel="next"', page)
    return ids


def test_the_page_of_a_member_or_a_callback_has_its_group(app, jobs, operator):
    task = app.task(lambda: None, name="<b>task")
    with app.group(then=task.bind()) as group:
        member = group.add(task.bind())
    assert "1 member, 1 pending" in operator.get(f"/jobs/{member.id}").text
    jobs.drain()
    then = group.info().then_job
    for id in (member.id, then):
        page = operator.get(f"/jobs/{id}").text
        assert group.id in page and "1 member, 1 done" in page and f"jobs/{then}" in page and "<b>" not in page
    assert ">Group<" not in operator.get(f"/jobs/{task.enqueue().id}").text


def test_groups_and_their_dead_members_come_in_pages_until_retried_or_removed(app, jobs, shop, operator, monkeypatch):
    monkeypatch.setattr(groups, "PAGE_SIZE", 2)
    shop.broken.update("abcde")
    made = []
    for names in ("e", "abcdx", ""):
        with app.group() as group:
            made.append((group.id, [group.add(shop.do.bind(name)).id for name in names]))
    jobs.drain()
    id, (a, b, c, d, _) = made[1]
    assert listed(operator, "/groups") == [id for id, _ in reversed(made)]
    assert listed(operator, f"/groups/{id}") == [d, c, b, a]
    shop.broken.remove("a")
    app.retry(a), app.retry(b), app.remove(c)
    assert listed(operator, f"/groups/{id}") == [d]
    jobs.drain()
    assert listed(operator, f"/groups/{id}") == [d, b]
    assert_nothing_is_left(app, jobs)


@on_sqlite
def test_a_dead_batch_is_listed_for_its_members(app, jobs, operator):
    @app.batch(size=2, window=5, retry=0)
    def notify(user: str, messages: list[str]) -> None:
        raise duly.Abort("no route")

    with app.group() as group:
        group.add_many([notify.bind("ada", "one"), notify.bind("ada", "two")])
    jobs.advance(10)
    dead = sorted(job.id for job in app.jobs(state="dead"))
    assert sorted(listed(operator, f"/groups/{group.id}")) == dead != []
    assert_nothing_is_left(app, jobs)


@on_sqlite
def test_a_page_says_when_its_counts_are_behind(app, jobs, shop, operator, monkeypatch):
    monkeypatch.setattr(groups, "_BYTES_PER_PAGE", 100)
    with app.group() as group:
        for _ in range(20):
            group.add(shop.do.using(delay=60).bind("a"))
    for address in ("/groups", f"/groups/{group.id}"):
        assert "being counted" in operator.get(address).text
    jobs.drain()
    page = operator.get(f"/groups/{group.id}").text
    assert "being counted" not in page and "0 of 20 members" in page


@on_sqlite
def test_a_cancel_that_can_change_nothing_says_why(app, jobs, mailing, dashboard, operator):
    def cancel(id):
        return operator.post("/do/cancel-group", data={"id": id, "confirmed": "yes"})

    dashboard.site, writable = duly.web.create(app, auth=duly.web.Token("sesame"), read_only=True), dashboard.site
    assert cancel(mailing.id).status_code == 403 and "cancel-group" not in operator.get(f"/groups/{mailing.id}").text
    dashboard.site = writable
    jobs.advance(60)
    assert "the group has finished" in cancel(mailing.id).text and "the group is gone" in cancel("0" * 24).text
    assert [operator.get(each).status_code for each in ("/groups/%00", "/groups?after=%00")] == [404, 400]


@pytest.mark.slow
def test_an_operator_finds_a_dead_member_and_cancels_the_group(app, jobs, mailing, page):
    page.goto("/?token=sesame")
    page.get_by_role("link", name="Groups", exact=True).click()
    page.get_by_role("link", name=mailing.id[:13]).click()
    expect(page.locator("[data-row=progress]")).to_contain_text("2 of 3 members finished")
    expect(page.locator("[data-row=dead] tbody tr")).to_contain_text(f"{MARKUP} is broken")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#confirm")).to_contain_text("3 members, 1 pending")
    page.get_by_role("button", name="Cancel the group").click()
    expect(page.locator("#notice")).to_contain_text("Cancelled the group")
    jobs.drain()
    wait_for_update(page, page.locator("[data-row=progress]"), "1 cancelled")
    assert mailing.info().state == "cancelled"


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("options", [PHONE, {"color_scheme": "dark"}], ids=["phone", "dark"])
def test_the_pages_are_accessible_and_fit_a_phone(mailing, new_page, axe, options):
    page = new_page(**options)
    for address in ("/groups?token=sesame", f"/groups/{mailing.id}"):
        page.goto(address)
        assert (axe(page), scrolls_sideways(page), page.locator("#markup").count()) == ([], False, 0)
