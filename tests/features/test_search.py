"""Jobs are found by any text that people are shown of them, and by when they were created."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, SecretStr

import duly
from duly.client.search import job_search, lane_merge
from duly.client.search.text_matcher import TextMatcher
from duly.features.inspection import pages
from duly.model.writes import Insert
from duly.runtime.procedures import write

on_sqlite = pytest.mark.stores("sqlite")


class Login(BaseModel):
    user: str
    password: SecretStr


def found(app, text=None, limit=50, **filters):
    ids, after = [], None
    while True:
        page = app.inspect.page(limit, after, search=text, **filters)
        ids += [job.id for job in page.jobs]
        if not (after := page.next):
            return ids


def store_raw(app, body, notes=b""):
    id, now = app.core.client.ids.next()
    app.core.client.run(write(Insert(id, "default", "raw", "ready", "default", now, now, body, notes)))
    return id


@pytest.fixture
def small_steps(monkeypatch):
    """Makes a few dozen jobs behave as millions do: no state is read whole, and a page ends after one read."""
    monkeypatch.setattr(job_search, "_FEW", 1)
    monkeypatch.setattr(pages, "_SMALL_STORE", 0)
    monkeypatch.setattr(pages, "_SEARCH_SECONDS", 0)
    for module in (job_search, lane_merge):
        monkeypatch.setattr(module, "BUDGET", 5)
    monkeypatch.setattr(lane_merge, "_LEAST_BUDGET", 2)


def test_text_is_found_in_arguments_results_labels_and_the_errors_of_any_attempt(app, jobs):
    @app.task(retry=duly.Retry(1, base=1))
    def ship(to: str, order: int) -> dict:
        if order == 3 and duly.current().attempt == 1:
            raise LookupError("No Carrier serves " + to[::-1])
        return {"parcel": f"DHL-{order * 111}"}

    ada, bob = ship.enqueue("Ada@Example.com", 1).id, ship.using(label="Rush job").enqueue("bob", 20_417).id
    eve = ship.enqueue("olso", 3).id
    jobs.drain()
    jobs.advance(60)
    assert app.counts()["done"] == 3
    assert found(app, "  ada@EXAMPLE ") == found(app, "dhl-111") == [ada]
    assert found(app, "rush J") == found(app, '"order": 20417') == found(app, '"order":20417') == [bob]
    assert found(app, "lookuperror: no carrier serves oslo") == found(app, "raise LookupError(") == [eve]
    assert found(app, "parcel") == [eve, bob, ada]
    assert app.inspect.page(search="parcel").total == 3 and found(app, "nobody") == []


@on_sqlite
def test_either_end_of_an_id_finds_its_job(app, jobs):
    first = app.send("any").id
    jobs.advance(123_456.789123)
    second = app.send("any").id
    assert found(app, second) == found(app, second[:13].upper()) == found(app, second[7:13]) == [second]
    assert found(app, first[:8]) == [first]
    assert found(app, first[-6:]) == [second, first]  # one process made both
    assert found(app, first[:3]) == found(app, first[2:11]) == []


@on_sqlite
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_letter_case_and_the_escapes_of_json_make_no_difference(app, ensure_ascii):
    searches = {
        "ÉCOLE Straße": ["école", "STRASSE", "e\N{COMBINING ACUTE ACCENT}cole"],
        "ΟΔΟΣ Москва": ["οδος мОСКВА"],
        "İzmir ısparta": ["izmir", "ISPARTA"],  # noqa: RUF001
        "a 🎉 東京": ["🎉 東"],
        'say "hi"\nbye': ['SAY "HI"', '"\nb'],
        "C:\\new\\u0041": ["c:\\NEW", "\\u0041"],
        "x/y 100%_": ["x/y", "%_"],
    }
    for value, texts in searches.items():
        id = store_raw(app, json.dumps([value], ensure_ascii=ensure_ascii).replace("/", "\\/").encode())
        assert [found(app, text) for text in texts] == [[id]] * len(texts), value
    for text in ("u00c9", "ud83c", "nbye", '\\"', "\\\\", "\\/", "newA", "\new", ".*"):
        assert found(app, text.replace("\new", ":\new")) == [], text


@on_sqlite
def test_neither_duly_s_own_data_nor_a_secret_can_be_found(app, jobs):
    @app.task(retry=0)
    def sign_in(login: Login, at: datetime, fee) -> Login:
        return Login(user="grace", password="swordfish")

    at = datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Oslo"))
    id = sign_in.enqueue(Login(user="ada", password="hunter2"), at, Decimal("1.5")).id
    app.send("plain")
    jobs.drain()
    assert app.handle(id).result().password.get_secret_value() == "swordfish"
    assert found(app, "ada") == found(app, "grace") == [id]
    for text in ("hunter2", "hunt", "swordfish", "***", "secret", "duly:hints", "Oslo", "decimal", "finished", "null"):
        assert found(app, text) == [], text
        assert app.inspect.count_for("remove", search=text) == app.inspect.remove_all(search=text) == 0


def test_a_secret_takes_the_same_path_whether_or_not_the_text_is_in_it():
    stored = b'[ "duly:hints",{"parts":{"key":{"secret":true}}},{"key":"hunter2"}]'
    assert TextMatcher("hunter").may_match([], [], stored) == TextMatcher("gatherer").may_match([], [], stored)


@on_sqlite
def test_damaged_jobs_are_searched_as_far_as_is_safe(app):
    broken = store_raw(app, b'\xff{"needle\\x', b"\0\xfe")
    store_raw(app, b'[ "duly:hints",{"secret":true},"needle')
    assert found(app, "needle") == found(app, "needle\\x") == [broken]


def mixed_jobs(app, jobs):
    """Return the ids of the jobs with "wanted", newest first. They are in five states and three queues."""

    @app.task(name="mixed", retry=0)
    def mixed(word: str, fails: bool) -> None:
        assert not fails

    wanted = []
    for n in range(60):
        options = {"queue": f"q{n % 3}", "tenant": "acme" if n % 4 else None, "delay": 9000 if n % 5 == 0 else None}
        handle = mixed.using(**options).enqueue("wanted" if n % 2 else "other", n % 5 == 1)
        wanted += [handle.id] * (n % 2)
        if n % 5 == 2:
            handle.cancel()
        if n < 45:
            jobs.advance(1)
    return wanted[::-1]


@pytest.mark.parametrize("has_many", [False, True])
def test_the_newest_come_first_whatever_their_state_and_filters_combine(app, jobs, request, has_many):
    if has_many:
        request.getfixturevalue("small_steps")
    wanted = mixed_jobs(app, jobs)
    by_id = {job.id: job for job in app.jobs()}
    assert len({by_id[id].state for id in wanted}) == 5
    assert found(app, "wanted", limit=4) == wanted
    for name, value in [("state", "dead"), ("queue", "q1"), ("tenant", "acme"), ("task", "mixed")]:
        assert found(app, "wanted", 4, **{name: value}) == [id for id in wanted if getattr(by_id[id], name) == value]
    [group] = app.inspect.dead_groups()
    assert found(app, "wanted", error=group.key) == found(app, "wanted", state="dead")
    assert found(app, "wanted", error="0" * 16) == []


@on_sqlite
def test_priorities_do_not_change_the_order_among_a_few_thousand_jobs(app):
    ids = [app.send("any", {"word": "wanted"}, priority=n % 3).id for n in range(9)]
    assert found(app, "wanted", limit=2) == ids[::-1]


@on_sqlite
def test_a_long_search_gives_what_it_has_and_goes_on_from_there(app, small_steps):
    ids = [app.send("any", {"n": f"job {n}."}).id for n in range(40)]
    page = app.inspect.page(search="job 0.")
    assert (page.jobs, page.total) == ([], None) and page.next
    assert found(app, "job 0.") == ids[:1]


@on_sqlite
def test_held_jobs_and_large_jobs_are_found(app, jobs, monkeypatch):
    monkeypatch.setattr(job_search, "_PROBE", 4)
    task = app.task(name="one", limit=duly.Limit(concurrency=1))(lambda text: None)
    ids = [task.enqueue("x" * 3000 + f"needle {n}").id for n in range(6)]
    assert app.counts()["held"] >= 5
    assert found(app, "needle", limit=2) == ids[::-1]


@on_sqlite
def test_a_range_of_time_includes_its_start_and_not_its_end(app, jobs):
    ids = []
    for _ in range(4):
        ids.append(app.send("any", {"word": "wanted"}, delay=10**6).id)
        jobs.advance(3600)
    made = [app.get(id).created_at for id in ids]
    assert found(app, since=made[1], until=made[3]) == [ids[2], ids[1]]
    assert found(app, "wanted", since="150m") == found(app, since=timedelta(hours=2.5)) == [ids[3], ids[2]]
    assert found(app, until="3.5h") == found(app, until=made[1].isoformat()) == [ids[0]]
    assert found(app, since=f"{made[3].astimezone(UTC).replace(tzinfo=None)} UTC") == [ids[3]]
    assert found(app, since="999999999d") == ids[::-1]


@pytest.mark.parametrize("has_many", [False, True])
def test_a_bulk_action_takes_exactly_what_the_search_finds(app, jobs, request, has_many):
    if has_many:
        request.getfixturevalue("small_steps")
    wanted, everything = mixed_jobs(app, jobs), {job.id for job in app.jobs()}
    filters = {"search": "WANTED", "tenant": "acme", "since": app.get(wanted[-3]).created_at}
    doomed = found(app, filters["search"], tenant="acme", since=filters["since"])
    assert doomed == wanted[:-2] and app.inspect.count_for("remove", **filters) == len(doomed)
    assert app.inspect.remove_all(**filters) == len(doomed)
    assert {job.id for job in app.jobs()} == everything - set(doomed)


def test_the_audit_log_does_not_keep_the_text_of_a_search(url, namespace):
    with duly.App(url, namespace=namespace, audit=True) as app:
        app.send("any", {"to": "ada@example.com"})
        assert app.inspect.cancel_all(search="ada@example.com", since=timedelta(days=1)) == 1
        app.work(burst=True)
        [entry] = [entry for entry in app.audit.entries().entries if entry.action == "jobs.cancel_all"]
        assert entry.details["search"] == "(not recorded)"


@on_sqlite
@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"search": " "}, "search must be 1 to 1,000 characters"),
        ({"search": "x" * 1001}, "search must be 1 to 1,000 characters"),
        ({"search": "\ud800"}, "search must be 1 to 1,000 characters"),
        ({"search": 17}, "search must be a string"),
        ({"since": "yesterday"}, "since must be a time with its zone"),
        ({"until": "2030-01-31 09:00"}, "until must be a time with its zone"),
        ({"until": datetime(2030, 1, 1)}, "until is a naive datetime"),
        ({"since": "1h", "until": "2h"}, "since is later than until"),
    ],
)
def test_a_bad_search_is_refused_and_removes_nothing(app, filters, message):
    app.send("any")
    with pytest.raises(duly.InvalidOption, match=message):
        app.inspect.remove_all(**filters)
    assert app.counts()["ready"] == 1
