"""The list of workflows' runs and the page of one run, with and without a browser."""

import html
import re
from dataclasses import dataclass

import pytest
from playwright.sync_api import expect
from pydantic import SecretStr

import duly
import duly.web
from duly.features.inspection import workflow_runs, workflow_waits
from duly.web.pages import workflows
from support.browser import MARKUP, PHONE, scrolls_sideways, wait_for_update
from support.flows import DAY, Shop

on_sqlite = pytest.mark.stores("sqlite")


@dataclass
class Payment:
    cents: int


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, audit=True) as app:
        yield app


@pytest.fixture
def shop(app):
    return Shop(app)


@pytest.fixture
def wait_for_payment(app):
    paid = app.signal("paid", Payment)

    @app.workflow(name="wait")
    async def wait(flow: duly.Flow) -> int:
        return (await flow.wait(paid, key="same for all", timeout=60)).cents

    return wait


@pytest.fixture
def order(app, jobs, shop):
    """A run that has two branches and a child behind it, waits for a signal, and then fails and undoes its steps."""
    approved = app.signal("approved", str)

    @app.workflow(name="ship")
    async def ship(flow: duly.Flow) -> str:
        return await flow.run(shop.do.bind("ship"))

    @app.workflow(name="order" + MARKUP + "x" * 80)
    async def order(flow: duly.Flow, note: str) -> None:
        async def branch(name):
            await shop.saga(flow, f"{name}1")
            await flow.run(shop.do.bind(f"{name}2"))

        await flow.all([branch("a"), branch("b")])
        await flow.run(ship.bind())
        await flow.run(shop.do.bind(await flow.wait(approved, key="k")))

    shop.broken.add(MARKUP[1:])
    handle = order.enqueue(MARKUP)
    jobs.drain()
    return handle


def text_of(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.raise_for_status().text)).split())


def listed(operator, **query):
    """The ids of the runs on every page of a list."""
    ids, address = [], str(operator.build_request("GET", "/workflows", params=query).url)
    while address:
        page = operator.get(address).raise_for_status().text
        ids += re.findall(r'<tr data-row="([0-9a-f]{24})"', page)
        address = next(map(html.unescape, re.findall(r'href="\.([^"]*)" rel="next"', page)), None)
    return ids


def signal_form(operator, id):
    page = operator.get(f"/workflows/{id}").text
    (form,) = re.findall(r'<form class="signal".*?</form>', page, re.DOTALL)
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))


def test_runs_are_listed_once_each_with_the_stalled_and_the_dead_first(app, jobs, shop, operator, monkeypatch):
    monkeypatch.setattr(workflows, "PAGE_SIZE", 2)
    monkeypatch.setattr(workflow_runs, "_MOST_SOURCES_PER_PAGE", 1)
    renamed = {}

    @app.workflow(name="b", limit=duly.Limit(concurrency=1, by="name"))
    async def second(flow: duly.Flow, name: str, sleep: int = 0) -> None:
        await flow.run(shop.do.bind(renamed.get(name, name)))
        await flow.sleep(sleep)

    @app.workflow(name="a")
    async def first(flow: duly.Flow) -> None:
        await flow.sleep(3 * 3600)

    shop.broken.add("dead")
    done, dead, stalled = second.enqueue("done"), second.enqueue("dead"), second.enqueue("stalled", 120)
    begun = [*reversed([first.enqueue() for _ in range(3)]), second.enqueue("busy", DAY)]
    held, later, cancelled = second.enqueue("busy"), first.using(delay=DAY).enqueue(), first.enqueue()
    cancelled.cancel()
    jobs.drain()
    renamed["stalled"] = "other"
    jobs.advance(90)  # the cached coroutine expires
    jobs.advance(90)
    active = [each.id for each in (*begun, held, later)]
    assert listed(operator) == [stalled.id, dead.id, *active, done.id, cancelled.id]
    assert listed(operator, state="stalled") == [stalled.id]
    assert listed(operator, state="active", workflow="b") == [begun[-1].id, held.id]
    assert "b 1 1 2 1 0 a 0 0 4 0 1" in text_of(operator.get("/workflows"))
    assert "It has stalled" in text_of(operator.get(f"/workflows/{stalled.id}"))
    assert "It has not begun" in text_of(operator.get(f"/workflows/{held.id}"))


def test_a_dashboard_with_no_tasks_lists_finished_runs_and_offers_no_signal(
    app, jobs, url, namespace, dashboard, operator, wait_for_payment
):
    dead = wait_for_payment.enqueue()
    jobs.advance(61)
    with duly.App(url, namespace=namespace) as bare:
        bare.core.client.clock = app.core.client.clock
        dashboard.site = duly.web.create(bare, auth=duly.web.Token("sesame"))
        assert listed(operator) == [dead.id]
        waiting = wait_for_payment.enqueue()
        jobs.drain()
        page = text_of(operator.get(f"/workflows/{waiting.id}"))
        assert "with the app that declares it" in page and "Send signal" not in page


def test_a_step_stays_readable_after_its_job_is_pruned(app, jobs, operator):
    @app.task(name="log in", keep=5)
    def log_in(user: str, password: SecretStr, photo: str = "") -> SecretStr:
        return password

    @app.workflow
    async def visit(flow: duly.Flow) -> None:
        await flow.run(log_in.bind("ada", SecretStr("hunter2")))
        await flow.run(log_in.bind("bo", SecretStr("hunter2"), "x" * 100_000))
        await flow.sleep(DAY)

    handle = visit.enqueue()
    jobs.drain()
    address, job = f"/workflows/{handle.id}", app.steps(handle.id)[1].job
    (link,) = re.findall(rf'href="\.\.(/jobs/{job}[^"]*)"', operator.get(address).text)
    assert operator.get(html.unescape(link)).url.path == f"/jobs/{job}"
    jobs.advance(120)
    assert app.get(job) is None
    page = operator.get(html.unescape(link))
    assert (page.url.path, page.url.params["step"]) == (address, "2")
    for shown in ('"user": "ada"', '"user": "bo"', "(100,002 bytes)", "is no longer stored"):
        assert shown in text_of(page)
    assert "hunter2" not in page.text and f"jobs/{job}" not in page.text
    assert "step of a workflow" in operator.get(f"/jobs/{job}").text


@on_sqlite
def test_a_long_run_comes_in_pages_and_large_results_make_them_shorter(app, jobs, operator, monkeypatch):
    monkeypatch.setattr(workflows, "_STEPS_PER_PAGE", 10)
    make = app.task(lambda size: "x" * size, name="make")

    @app.workflow
    async def fan(flow: duly.Flow) -> None:
        await flow.all(make.bind(size) for size in [1] * 10 + [300_000] * 6)

    address = f"/workflows/{fan.enqueue().id}"
    jobs.drain()
    for query, steps in [("", "1 to 10"), ("after=10", "11 to 14"), ("step=12", "11 to 14"), ("step=16", "16 to 16")]:
        assert f"Steps {steps} of 16" in text_of(operator.get(f"{address}?{query}"))
    assert "x" * 2001 not in operator.get(f"{address}?after=10").text
    assert "x" * 40_000 in operator.get(f"{address}?step=12").text


@on_sqlite
def test_a_run_shows_a_failing_step_and_then_an_undo_that_waits_and_fails(app, jobs, shop, operator):
    @app.workflow
    async def saga(flow: duly.Flow) -> None:
        await flow.run(shop.do.bind("a"), undo=shop.undo.using(delay=30).bind("a"))
        await flow.run(shop.do.using(retry=duly.Retry(1, base=5)).bind("b"))

    shop.broken.update(["b", "-a"])
    address = f"/workflows/{saga.enqueue().id}"
    jobs.drain()
    for each in (address, "/workflows"):
        assert "do is failing: ValueError: b is broken" in text_of(operator.get(each))
    jobs.advance(20)
    page = text_of(operator.get(address))
    assert "It waits for the undo of step 1" in page and "undo undo waiting" in page
    jobs.advance(30)
    page = text_of(operator.get(address))
    assert "partly undone" in page and "undo undo dead ValueError: -a is broken" in page
    assert "The undo of step 1 has failed" in page and "also runs the workflow again" in page


@pytest.mark.slow
def test_a_cancelled_run_says_that_its_undos_are_owed_and_shows_them_as_they_run(app, jobs, order, page):
    order.cancel()
    page.goto(f"/workflows/{order.id}?token=sesame")
    expect(page.locator("#now")).to_contain_text("Not yet undone")
    jobs.drain()
    wait_for_update(page, page.locator("#undo-1 summary"), "done")
    expect(page.locator("#now")).to_have_count(0)
    app.retry(order.id)
    wait_for_update(page, page.locator("#main .heading .pill"), "ready")


def test_a_signal_reaches_only_the_step_that_was_shown_once_and_is_audited(app, jobs, operator, wait_for_payment):
    older, chosen = wait_for_payment.enqueue(), wait_for_payment.enqueue()
    jobs.drain()
    form, other_tab = (signal_form(operator, chosen.id) | {"value": f'{{"cents": {cents}}}'} for cents in (5, 7))
    assert "Sent the signal paid to step 1" in text_of(operator.post("/do/send-signal", data=form))
    assert "changed nothing more" in text_of(operator.post("/do/send-signal", data=form))
    page = text_of(operator.post("/do/send-signal", data=other_tab))
    assert "Nothing was changed" in page and "waits for a worker to deliver it" in page
    jobs.advance(1)
    assert (chosen.result(0), app.get(older.id).state) == (5, "held")
    assert 'Value { "cents": 5 }' in text_of(operator.get(f"/workflows/{chosen.id}"))
    (entry,) = [entry for entry in app.audit.entries(job=chosen.id).entries if entry.action == "signal.sent"]
    assert (entry.actor, entry.details) == ("web:token", {"signal": "paid", "step": 1})


@pytest.mark.parametrize("fate", ["timeout", "cancel", "retry", "signal"])
def test_a_signal_for_a_wait_that_has_ended_is_not_sent(app, jobs, operator, wait_for_payment, fate):
    handle = wait_for_payment.enqueue()
    jobs.drain()
    form = signal_form(operator, handle.id) | {"value": '{"cents": 5}'}
    if fate == "signal":
        app.signals["paid"].send("same for all", Payment(1))
    elif fate != "timeout":
        handle.cancel()
    jobs.advance(61)
    if fate == "retry":
        app.retry(handle.id)
        jobs.drain()
    assert "Nothing was changed" in text_of(operator.post("/do/send-signal", data=form))


@on_sqlite
def test_a_wait_in_the_middle_of_a_long_run_is_reached_from_its_step(app, jobs, shop, operator, monkeypatch):
    monkeypatch.setattr(workflow_waits, "_STEPS_AT_EACH_END", 1)
    go = app.signal("go")

    @app.workflow
    async def long(flow: duly.Flow) -> None:
        await flow.all([flow.start(shop.do.bind("a")), flow.wait(go, key="k"), flow.start(shop.do.bind("b"))])

    handle = long.enqueue()
    jobs.drain()
    page = operator.get(f"/workflows/{handle.id}").text
    assert "some of its many steps" in page and '?step=2#now">Send it' in page
    operator.post("/do/send-signal", data=signal_form(operator, f"{handle.id}?step=2"))
    jobs.drain()
    assert app.get(handle.id).state == "done"


@on_sqlite
def test_a_signal_whose_wait_loses_a_race_reaches_no_later_wait(app, jobs, operator):
    first, second = app.signal("first"), app.signal("second")

    @app.workflow
    async def race(flow: duly.Flow) -> None:
        await flow.race([flow.wait(second, key="k"), flow.wait(first, key="k")])
        await flow.wait(second, key="k")

    handle = race.enqueue()
    jobs.drain()
    first.send("k")
    jobs.instant += 1000
    form = {"id": handle.id, "step": 1, "epoch": 0, "name": "second"}
    assert "Sent the signal" in text_of(operator.post("/do/send-signal", data=form))
    jobs.drain()
    assert [step.state for step in app.steps(handle.id)] == ["cancelled", "done", "waiting"]


@on_sqlite
def test_bad_input_is_refused_and_so_is_a_signal_when_read_only(app, jobs, dashboard, operator, wait_for_payment):
    handle = wait_for_payment.enqueue()
    jobs.drain()
    form = signal_form(operator, handle.id) | {"value": '{"cents": 5}'}
    for change, problem in [
        ({"value": '{"cents": "five"}'}, "$.cents"),
        ({"value": '{"cents": 5'}, "is not JSON"),
        ({"value": "[" * 20_000}, "is not JSON"),
        ({"value": ""}, "`value`"),
        ({"name": "unknown"}, "no such signal"),
        ({"step": "0"}, "damaged"),
    ]:
        refused = operator.post("/do/send-signal", data=form | change)
        assert problem in re.findall("id=.(?:problem|notice).[^>]*>(.*)", refused.text)[0]
        assert refused.status_code == (200 if "value" in change else 400)
        assert ("send-signal" in refused.text) == ("value" in change)  # a wrong value leads back to the form
    statuses = {"?state=lost": 400, "?after=x": 400, "?workflow=%00": 200, "/%00": 404, f"/{handle.id}?step=999": 200}
    assert {each: operator.get(f"/workflows{each}").status_code for each in statuses} == statuses
    dashboard.site = duly.web.create(app, auth=duly.web.Token("sesame"), read_only=True)
    assert "send-signal" not in operator.get(f"/workflows/{handle.id}").text
    assert operator.post("/do/send-signal", data=form).status_code == 403
    jobs.drain()
    assert app.get(handle.id).state == "held"


def test_a_run_shows_branches_and_restarts_and_the_api_ignores_a_repeated_signal(app, jobs, operator):
    go = app.signal("go")

    @app.workflow
    async def loop(flow: duly.Flow) -> None:
        async def branch():
            await flow.wait(go, key="k")

        await flow.race([flow.sleep(60), branch()])
        await flow.restart()

    handle = loop.enqueue()
    for id in ("a", "a", "b"):
        assert operator.post("/api/signals/go", json={"key": "k", "id": id}).status_code == 200
    jobs.drain()
    page = text_of(operator.get(f"/workflows/{handle.id}"))
    for text in ("Steps since the last restart", "branch 1.2", "Restarts 2"):
        assert text in page


@pytest.mark.slow
def test_an_operator_follows_a_run_to_its_child_sends_a_signal_and_sees_the_undos(app, jobs, order, page):
    page.goto("/?token=sesame")
    page.get_by_role("link", name="Workflows", exact=True).click()
    page.get_by_role("link", name=order.id[:13]).click()
    rows = page.locator(".timeline > li:not(.axis)").evaluate_all("rows => rows.map(row => row.dataset.row)")
    assert rows == ["branch-1.1", "step-1", "step-3", "branch-1.2", "step-2", "step-4", "step-5", "step-6"]
    page.click("#step-3 summary")
    expect(page.locator("#step-3 pre")).to_have_text(['{ "name": "a2" }', '"A2"'])

    page.click("#step-5 summary")
    page.click("#step-5 dd a")
    expect(page.locator("h1")).to_have_text("ship")
    page.get_by_role("link", name=order.id[:13]).click()

    page.get_by_label("Value for step 6").fill(MARKUP[1:])
    page.clock.run_for(4000)  # a live update leaves what is typed
    page.get_by_role("button", name="Send signal").dblclick()
    expect(page.locator("#notice")).to_contain_text("Sent the signal approved to step 6")
    jobs.drain()
    wait_for_update(page, page.locator("#undo-1 summary"), "done")
    expect(page.locator("#step-7 summary")).to_contain_text(f"{MARKUP[1:]} is broken")
    expect(page.locator("#markup")).to_have_count(0)


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("options", [PHONE, {"color_scheme": "dark"}], ids=["phone", "dark"])
def test_the_pages_are_accessible_and_fit_a_phone(app, jobs, order, new_page, axe, options):
    page = new_page(**options)

    def check(address):
        page.goto(address)
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        assert (axe(page), scrolls_sideways(page), page.locator("#markup").count()) == ([], False, 0)

    check("/workflows?token=sesame")
    check(f"/workflows/{order.id}")
    app.signals["approved"].send("k", MARKUP[1:])
    jobs.drain()
    check(f"/workflows/{order.id}")
