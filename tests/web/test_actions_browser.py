"""An action does only what the operator saw, and a page says Live only while it is. These tests use Chromium."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import double_click_across_pages, wait_for_update

pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.slow]


@pytest.fixture
def plain_page(new_page):
    """A page without JavaScript, which therefore has only the style sheet and the server to protect it."""
    return new_page(java_script_enabled=False)


@pytest.fixture
def fail(app):
    @app.task(name="fail", retry=0)
    def fail(word: str) -> None:
        raise ValueError(word)

    return fail


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def settle(page):
    """Leave the page by a link, by which time the server has had any form that the page sent."""
    with page.expect_navigation(url="**/workers"):
        page.get_by_role("link", name="Workers", exact=True).click()


def is_under_the_pointer(page, name, spot):
    box = button(page, name).bounding_box()
    return all(
        box[axis] < spot[axis] + spot[size] / 2 < box[axis] + box[size]
        for axis, size in [("x", "width"), ("y", "height")]
    )


def test_a_double_click_on_cancel_does_not_press_the_retry_that_takes_its_place(app, plain_page):
    id = app.send("plain").id
    plain_page.goto(f"/jobs/{id}?token=sesame")
    spot = button(plain_page, "Cancel").bounding_box()
    double_click_across_pages(plain_page, button(plain_page, "Cancel"))
    expect(plain_page.get_by_role("status")).to_have_text("Cancelled 1 job.")
    assert is_under_the_pointer(plain_page, "Retry", spot)
    settle(plain_page)
    assert app.get(id).state == "cancelled"


def test_a_double_click_on_retry_does_not_retry_the_next_group(app, jobs, fail, plain_page):
    app.enqueue_many(fail.bind(word) for word in ("one", "one", "other"))
    jobs.drain()
    plain_page.goto("/dead?token=sesame")
    spot = button(plain_page, "Retry fail ValueError").first.bounding_box()
    double_click_across_pages(plain_page, button(plain_page, "Retry fail ValueError").first)
    expect(plain_page.get_by_role("status")).to_have_text("Sent 2 jobs to run.")
    assert is_under_the_pointer(plain_page, "Retry fail ValueError", spot)
    settle(plain_page)
    assert (app.counts()["ready"], app.counts()["dead"]) == (2, 1)


def test_the_script_ignores_the_second_click_of_a_double_click_however_late(app, page):
    id = app.send("plain").id
    page.goto(f"/jobs/{id}?token=sesame")
    button(page, "Cancel").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    settle(page)
    assert app.get(id).state == "ready"


def test_a_double_click_on_run_now_makes_one_job(app, fail, dashboard, plain_page):
    app.schedules.add("nightly", "0 2 * * *", fail.bind("x"))
    site, posts = dashboard.site, []

    async def lose_the_first_answer(scope, receive, send):
        """A 204 leaves the browser on its page, as it is when the second click comes before the first answer."""

        async def no_content(message):
            await send(message | {"status": 204, "headers": []})

        posts.extend([scope] if scope["method"] == "POST" else [])
        await site(scope, receive, no_content if posts == [scope] else send)

    dashboard.site = lose_the_first_answer
    plain_page.goto("/schedules?token=sesame")
    with plain_page.expect_response(lambda response: response.status == 204):
        button(plain_page, "Run now nightly").click()
    button(plain_page, "Run now nightly").click()
    expect(plain_page.get_by_role("status")).to_contain_text(
        "Enqueued this job for the schedule. The form was sent again"
    )
    assert len(list(app.jobs())) == 1

    plain_page.goto("/schedules")
    button(plain_page, "Run now nightly").dblclick()
    expect(plain_page.get_by_role("status")).to_contain_text("Enqueued this job")
    assert len(list(app.jobs())) == 2


def test_a_confirmation_names_its_jobs_and_removes_no_others(app, plain_page):
    ids = [app.send("plain", queue="mail").id for _ in range(15)]
    plain_page.goto("/jobs?queue=mail&token=sesame")
    button(plain_page, "Remove all…").click()
    expect(plain_page.get_by_role("heading")).to_have_text("Remove 15 jobs?")
    expect(plain_page.get_by_text("queue: mail")).to_be_visible()
    expect(plain_page.get_by_role("listitem")).to_contain_text([*(id[:13] for id in ids[:5]), "and 10 more"])
    later = [app.send("plain", queue="mail").id for _ in range(9)]
    button(plain_page, "Yes, remove").click()
    expect(plain_page.get_by_role("status")).to_contain_text("Removed 15 jobs.")
    assert [job.id for job in app.jobs()] == later


def test_an_action_on_a_job_that_has_changed_says_that_nothing_was_done_and_why(app, fail, page):
    id = fail.using(delay=60).enqueue("x").id
    page.goto(f"/jobs/{id}?token=sesame")
    button(page, "Live").click()
    app.cancel(id)
    button(page, "Run now").click()
    expect(page.get_by_role("status")).to_have_text("Nothing was changed: the job is now cancelled.")
    assert app.get(id).state == "cancelled"


def test_resuming_an_empty_queue_stays_on_its_page(app, page):
    app.pause("mail")
    page.goto("/queue?name=mail&token=sesame")
    button(page, "Resume mail").click()
    expect(page.get_by_role("status")).to_have_text("Resumed the queue.")
    expect(page.get_by_role("heading", level=1)).to_have_text("Queue mail")
    assert app.paused() == []


def test_an_update_waits_only_while_it_would_move_the_button_under_the_pointer(app, jobs, fail, page):
    fail.enqueue("first"), jobs.drain()
    page.goto("/dead?token=sesame")
    retry, size = page.locator("article", has_text="first").get_by_role("button").first, page.locator(".size").first
    retry.hover()
    spot = retry.bounding_box()
    fail.enqueue("first"), jobs.drain()
    wait_for_update(page, size, "2")

    app.enqueue_many(fail.bind("second") for _ in range(3)), jobs.drain()
    wait_for_update(page, page.locator("#offline"), "This page has changed")
    page.clock.run_for(60_000)
    assert retry.bounding_box() == spot
    page.mouse.move(0, 0)
    wait_for_update(page, size, "3")
    assert retry.bounding_box() != spot


def test_a_button_that_has_just_moved_takes_no_click(app, jobs, fail, page):
    fail.enqueue("first"), jobs.drain()
    page.goto("/dead?token=sesame")
    spot = button(page, "Retry fail ValueError").bounding_box()
    page.evaluate(
        """({x, y}) => new MutationObserver(() => {
            if (!document.querySelector("article + article")) return;
            window.hit ??= document.elementFromPoint(x + 9, y + 9).tagName;
        }).observe(document.body, {childList: true, subtree: true})""",
        spot,
    )
    app.enqueue_many(fail.bind("second") for _ in range(3)), jobs.drain()
    wait_for_update(page, page.locator(".size").first, "3")
    assert page.evaluate("hit") == "FORM"
    button(page, "Retry fail ValueError").first.click()
    expect(page.get_by_role("status")).to_have_text("Sent 3 jobs to run.")


def test_an_update_does_not_turn_the_focused_button_into_another(app, page):
    page.goto("/queue?name=mail&token=sesame")
    button(page, "Pause mail").focus()
    app.pause("mail")
    wait_for_update(page, page.locator("main"), "Resume")
    expect(button(page, "Resume mail")).not_to_be_focused()


def test_nothing_says_live_while_the_server_is_frozen_or_stopped(project, page):
    def says_live():
        return re.search(r"\blive\b", page.locator("body").text_content(), re.I)

    server = project.duly("web", "--url", project.url, "--port", 0, env={"DULY_TOKEN": ""})
    server.wait_for_log("http://127.0.0.1:")
    page.goto(re.search(r"http://127\.0\.0\.1:\S+", server.log)[0])
    assert says_live()
    server.freeze()
    with page.expect_request(page.url):
        page.clock.run_for(2000)
    page.clock.run_for(3000)
    assert not says_live()
    server.thaw()
    wait_for_update(page, page.locator("#live"), "Live")

    server.stop()
    wait_for_update(page, page.locator("#offline"), "server is not answering")
    for _ in range(3):  # pausing and resuming updates does not bring the server back
        assert not says_live() and page.locator("#offline").is_visible()
        page.locator("#live").click()
