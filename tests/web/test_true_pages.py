"""In Chromium: the overview and a job's page say what is so."""

import pytest
from playwright.sync_api import expect

import duly
from support.browser import MARKUP, PHONE, scrolls_sideways, wait_for_update
from support.workers import add_idle_worker

pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.slow]


@pytest.fixture
def app(url, namespace):
    with duly.App(url, namespace=namespace, tenants=duly.Tenants({"free": duly.Tier()})) as app:
        yield app


@pytest.fixture
def phone(new_page):
    return new_page(**PHONE)


def visit(page, path):
    assert page.goto(f"{path}?token=sesame").ok


def alerts(page):
    return page.get_by_role("region", name="What needs attention")


def causes(page):
    return page.get_by_role("region", name="Why it is waiting").get_by_role("listitem")


def claim(operator):
    """Starts a job as a remote worker, which goes on whatever it is told."""
    worker = {"id": "node-1", "queues": ["default"], "tasks": {"export": 1, "talk": 1}}
    (job,) = operator.post("/api/work/claim", json={"worker": worker}).json()["jobs"]
    return {"id": job["id"], "token": job["token"]}


def test_a_task_that_fails_with_retries_left_is_on_the_overview_until_it_works(app, jobs, phone):
    is_broken = False

    @app.task(name=MARKUP, retry=duly.Retry(10, base=7200, cap=7200, jitter=0))
    def sync() -> None:
        if is_broken:
            raise OSError

    app.enqueue_many(sync.bind() for _ in range(50))
    jobs.advance(10)
    is_broken = True
    app.enqueue_many(sync.bind() for _ in range(3))
    jobs.advance(3600)
    add_idle_worker(app)
    visit(phone, "/")
    expect(alerts(phone)).to_contain_text("Its last 3 attempts all failed, the latest 59 min ago")
    expect(alerts(phone)).not_to_contain_text("All is well")
    assert not scrolls_sideways(phone)
    phone.get_by_role("link", name=f"The task {MARKUP} is failing").click()
    expect(phone.get_by_role("heading", level=1)).to_contain_text(MARKUP)

    is_broken = False
    jobs.advance(3700)
    add_idle_worker(app)
    visit(phone, "/")
    expect(alerts(phone)).to_contain_text("All is well")


def test_a_stalled_workflow_is_on_the_overview(app, jobs, page):
    steps = [app.task(name=name)(lambda: None) for name in ("old", "new")]

    @app.workflow(name="order")
    async def order(flow: duly.Flow) -> None:
        await flow.run(steps[0].bind())
        await flow.sleep(7200)

    run = order.enqueue()
    jobs.drain()
    steps.reverse()
    jobs.advance(7200)
    add_idle_worker(app)
    visit(page, "/")
    expect(alerts(page)).not_to_contain_text("All is well")
    page.get_by_role("link", name="1 stalled run of order").click()
    expect(page.locator(f"main a[href$='workflows/{run.id}']").first).to_be_visible()


def test_a_cancel_of_a_job_that_goes_on_shows_who_asked_and_when(app, jobs, operator, phone, axe):
    handle = app.task(name="export", remote=True)(lambda: None).enqueue()
    claim(operator)
    visit(phone, f"/jobs/{handle.id}")
    phone.get_by_role("button", name="Cancel").click()
    request = phone.get_by_role("region", name="The request to stop it")
    expect(request).to_contain_text(f"A cancel was asked for By web:token, just now, at {jobs.now:%F %T} UTC.")
    expect(request).to_contain_text("goes on until its handler stops")
    expect(phone.get_by_role("button", name="Cancel")).to_have_count(0)
    assert axe(phone) == [] and not scrolls_sideways(phone)
    visit(phone, "/jobs")
    expect(phone.get_by_text("asked to stop")).to_be_visible()
    shown = operator.get(f"/api/jobs/{handle.id}").json()
    assert (shown["state"], shown["cancel_request"]["by"]) == ("running", "web:token")


def test_a_job_that_backs_off_behind_an_open_breaker_leads_to_the_breaker(app, jobs, phone):
    @app.task(retry=duly.Retry(3, base=5, jitter=0), breaker=duly.Breaker(MARKUP, failures=1, reset=600))
    def pay() -> None:
        raise OSError

    handle = pay.enqueue()
    jobs.drain()
    add_idle_worker(app)
    visit(phone, f"/jobs/{handle.id}")
    expect(causes(phone)).to_contain_text([f"The breaker {MARKUP} is open", "backing off"])
    assert not scrolls_sideways(phone)
    phone.get_by_role("link", name="See the breaker").click()
    expect(phone.locator(":target")).to_contain_text(MARKUP)


def test_a_job_behind_a_permit_in_a_paused_queue_leads_to_that_queue(app, jobs, phone, axe):
    export = app.task(name="export", limit=duly.Limit(concurrency=1))(lambda: None)
    app.pause("night")
    holder = export.using(queue="night").enqueue()
    jobs.drain()
    handle = export.enqueue()
    jobs.advance(600)
    add_idle_worker(app)
    visit(phone, "/")
    phone.get_by_role("link", name="The limit on export is 10 min behind").click()
    expect(causes(phone)).to_contain_text([f"Job {holder.id} has a permit", "The concurrency limit of export"])
    expect(causes(phone).first).to_contain_text("The queue night is paused")
    assert axe(phone) == [] and not scrolls_sideways(phone)
    phone.get_by_role("link", name="See the queue night").click()
    expect(phone.get_by_role("heading", level=1)).to_have_text("Queue night")
    phone.go_back()
    phone.get_by_role("button", name="Resume the queue night").click()
    expect(phone.get_by_role("status")).to_contain_text("Resumed")
    jobs.drain()
    assert app.get(handle.id).state == "done"


def test_counts_of_waiting_jobs_include_those_that_a_limit_holds_back(app, jobs, page):
    @app.task(limit=duly.Limit(rate=duly.Rate(1, per=3600), by="user"))
    def send(user: str) -> None: ...

    app.enqueue_many(send.using(tenant="acme").bind("ada") for _ in range(8))
    jobs.drain()
    app.pause("default")
    app.send("plain")
    visit(page, "/")
    expect(alerts(page)).to_contain_text("It has 8 jobs waiting")
    expect(page.locator("[data-label=Waiting]")).to_have_text("8")
    expect(page.locator(".tile").first).to_have_text("Waiting81 ready; 7 held")
    page.get_by_role("link", name="default", exact=True).click()
    expect(page.locator(".tile strong").first).to_have_text("8")
    for path in ("/tenants", "/limits"):
        visit(page, path)
        expect(page.locator("[data-label=Waiting]")).to_have_text("7")


def test_huge_parts_of_arguments_results_and_meta_are_folded_and_hide_nothing(app, jobs, phone, axe):
    @app.task
    def render(html: str, customer: int, note: str) -> dict[str, object]:
        return {"pages": [{"pdf": "p" * 300_000, "number": 31}], "ok": True}

    handle = render.using(meta={"dump": "m" * 5000, "region": "eu"}).enqueue(MARKUP + "h" * 400_000, 4711, "urgent")
    jobs.drain()
    visit(phone, f"/jobs/{handle.id}")
    for small in ('"customer": 4711', '"note": "urgent"', '"number": 31', '"ok": true', '"region": "eu"'):
        text = phone.locator("pre", has_text=small)
        assert text.evaluate("pre => pre.scrollHeight <= pre.clientHeight && pre.textContent.length < 200"), small
    expect(phone.locator(".fold summary .mono")).to_have_text(["html", "pages[0].pdf", "dump"])
    expect(phone.get_by_text("hhhh")).to_be_hidden()
    phone.locator("summary", has_text="html").tap()
    expect(phone.get_by_text("hhhh")).to_be_visible()
    assert axe(phone) == [] and not scrolls_sideways(phone) and not phone.locator("#markup").count()


def test_a_stream_grows_on_the_page_and_can_be_paged_without_javascript(app, operator, phone, new_page, axe):
    handle = app.task(name="talk", remote=True, retry=duly.Retry(1, base=0, cap=0))(lambda: None).enqueue()

    def report(verb, **body):
        operator.post(f"/api/work/{verb}", json={"jobs": [attempt | body]}).raise_for_status()

    attempt = claim(operator)
    visit(phone, f"/jobs/{handle.id}")
    stream = phone.locator("#stream")
    report("emit", offset=0, items=[f"word {number}" for number in range(1, 46)])
    wait_for_update(phone, stream, "word 45")
    report("fail", error={"type": "Oops", "message": "no"})
    attempt = claim(operator)
    wait_for_update(phone, stream, "No items from attempt 2 yet")
    report("emit", offset=0, items=[MARKUP * 40])
    wait_for_update(phone, stream, "Items 27 to 46 of 46 so far")
    expect(stream.get_by_role("listitem").nth(19)).to_have_text("Restarted, in attempt 2")
    assert axe(phone) == [] and not scrolls_sideways(phone) and not phone.locator("#markup").count()

    plain = new_page(java_script_enabled=False)
    visit(plain, f"/jobs/{handle.id}")
    for link, first in [("Earlier", 7), ("First", 1), ("Later", 21), ("Latest", 27)]:
        plain.get_by_role("link", name=link, exact=True).click()
        expect(plain.locator("#stream li").first).to_have_text(f'{first} "word {first}"')
        expect(plain.locator("#stream li.mono")).to_have_count(20)


def test_a_job_links_to_its_group_and_its_run(app, jobs, page):
    step = app.task(name="step")(lambda: None)

    @app.workflow(name="order")
    async def order(flow: duly.Flow) -> None:
        await flow.run(step.bind())

    with app.group() as group:
        run = group.add(order.bind())
    jobs.drain()
    links = [(run.id, f"groups/{group.id}"), (run.id, f"workflows/{run.id}")]
    for id, target in [*links, (app.steps(run.id)[0].job, f"workflows/{run.id}")]:
        visit(page, f"/jobs/{id}")
        with page.expect_navigation() as arrival:
            page.locator(f"main a[href$='{target}']").first.click()
        assert arrival.value.ok
