"""`duly enqueue`, and the reading of JSON files."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from support.jobs import counts

pytestmark = pytest.mark.stores("sqlite")

JOBS = [{"to": "Zoë \u2028 日本 🙂"}, {"to": 'a "b" ] \\'}]
LINES = "".join(json.dumps(job, ensure_ascii=False) + "\n" for job in JOBS)
PRETTY = json.dumps(JOBS, indent=2, ensure_ascii=False)
FILES = {
    "lines": LINES.encode(),
    "no last line end": LINES.strip().encode(),
    "byte order mark": LINES.encode("utf-8-sig"),
    "joined files": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES.strip().split("\n")),
    "powershell": LINES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no byte order mark": LINES.encode("utf-16-be"),
    "utf-32": PRETTY.encode("utf-32"),
    "carriage returns": LINES.replace("\n", "\r").encode(),
    "blank lines": ("\n" + LINES.replace("\n", " \r\n\t\r\n")).encode(),
    "a list": json.dumps(JOBS).encode(),
    "a pretty list": PRETTY.replace("\n", "\r\n").encode("utf-8-sig"),
    "as jq prints": "\n".join(json.dumps(job, indent=2) for job in JOBS).encode(),
}


def stored(shop, result):
    return [shop.app.inspect.job(id).arguments for id in result.stdout.split()]


@pytest.mark.parametrize("form", FILES)
def test_a_file_is_read_however_it_was_saved(cli, shop, tmp_path, form):
    (tmp_path / "jobs.json").write_bytes(FILES[form])
    assert stored(shop, cli("enqueue", "send", "--file", "jobs.json")) == JOBS
    assert stored(shop, cli("enqueue", "send", "-", input=FILES[form])) == JOBS


def test_an_encoding_that_cannot_be_detected_must_be_given(cli, shop):
    data = '{"to": "Zoë"}'.encode("cp1252")
    assert "--encoding cp1252" in cli("enqueue", "send", "-", input=data, code=2).stderr
    assert stored(shop, cli("enqueue", "send", "-", "--encoding", "cp1252", input=data)) == [{"to": "Zoë"}]
    assert "no text encoding" in cli("enqueue", "send", "-", "--encoding", "hex", input=data, code=2).stderr


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"a": 1', "not valid JSON"),
        ('{"a": "secret"}', "`a` does not fit"),
        ('{"a": 2.5}', "`a` does not fit"),
        ('{"a": 9007199254740993.0}', "`a` does not fit"),
        ('{"a": 1, "c": 1}', "no parameter 'c'"),
        ('{"a": 1, "a": 2}', "same key twice"),
        ('{"a": NaN}', "NaN"),
        ('{"a": 1e999}', "too large"),
        ('{"a": 1,}', "comma before"),
        ("{'a': 1}", "double quotes"),
        ("// note", "comments"),
        ('"secret"', "this is a string"),
        ('[{"a": 1} {"a": 2}]', "expecting ','"),
        ('{"a":' * 500_000, "too deeply"),
        ('{"task": "add", "arguments": {"a": 1}}', "whole job"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named_and_nothing_is_stored(cli, shop, bad, message):
    printed = cli("enqueue", "add", "-", input='{"a": 1}\n' * 1200 + f'\n{bad}\n{{"a": 2}}\n', code=2).stderr
    assert "line 1202" in printed
    assert message in printed
    assert "secret" not in printed
    assert counts(shop.app) == {}


@pytest.mark.parametrize("cut", ['[{"a": 1}', '[{"a": 1},', "[", '{"a": 1}\n{"a'])
def test_a_file_that_was_cut_short_is_refused(cli, shop, cut):
    assert "not valid JSON" in cli("enqueue", "add", "-", input=cut, code=2).stderr
    assert counts(shop.app) == {}


def test_a_job_can_have_its_own_retries(cli, shop):
    ids = cli("enqueue", "send", "to=ada", "--retry", 1).stdout.split()
    ids += cli("enqueue", "-", input='{"task": "send", "arguments": {"to": "bob"}, "retry": 2.0}').stdout.split()
    shop.app.work(burst=True)
    assert [shop.app.get(id).error.type for id in ids] == ["ValueError"] * 2
    assert counts(shop.app).get("dead", 0) == 0  # as they would be, with the task's retry=0
    assert [cli.json("show", id)["retries"] for id in ids] == [1, 2]
    assert "own retries  1" in cli("show", ids[0]).stdout


def test_a_job_in_a_file_may_name_its_task_and_options(cli, shop):
    jobs = [
        {"task": "add", "arguments": {"a": 1}, "at": "2099-01-31T09:00+01:00", "label": "own"},
        {"task": "send", "arguments": {"to": "ada"}, "priority": 5, "queue": None},
    ]
    first, second = map(shop.app.get, cli("enqueue", "-", "--label", "all", input=json.dumps(jobs)).stdout.split())
    assert (first.task, first.due_at, first.label) == ("add", datetime(2099, 1, 31, 8, tzinfo=UTC), "own")
    assert (second.queue, second.priority, second.label) == ("mail", 5, "all")


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (["add", "a=1", "b:=-2"], {"a": 1, "b": -2}),
        (["add", '{"a": 1}', "b=2"], {"a": 1, "b": 2}),
        (["add", '{"a": 2.0}'], {"a": 2}),
        (["send", "to=007", "price=19.90"], {"to": "007", "price": "19.90"}),
        (["send", "to=17", "extra=a=b"], {"to": "17", "extra": "a=b"}),
        (["send", "to=", "price=null", "extra:=[1]"], {"to": "", "price": None, "extra": [1]}),
    ],
)
def test_arguments_in_the_command_are_read_by_their_annotations(cli, shop, command, arguments):
    assert stored(shop, cli("enqueue", *command)) == [arguments]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["ad", "a=1"], "Did you mean add?"),
        (["add"], "missing `a`"),
        (["add", "1"], "name=text"),
        (["add", "a=1", "a=2"], "twice"),
        (["add", "{a: 1}"], "not valid JSON"),
        (["send", "to=ada", "extra=17"], "extra:="),
        (["add", "a=1", "--at", "2099-01-01 09:00"], "zone"),
        (["add", "--file", "nowhere.json"], "nowhere.json"),
        ([], "name a task"),
    ],
)
def test_a_mistake_in_the_command_stores_nothing(cli, shop, command, message):
    assert message in cli("enqueue", *command, code=2).stderr
    assert counts(shop.app) == {}


def test_a_taken_key_gives_the_first_job_and_a_dry_run_stores_none(cli, shop):
    assert json.loads(cli("enqueue", "add", "a=1", "--dry-run").stdout)["arguments"] == {"a": 1}
    [first], [second] = (cli.json("enqueue", "add", "a=1", "--key", "k") for _ in range(2))
    assert (first["created"], second["created"], second["id"]) == (True, False, first["id"])
    assert counts(shop.app) == {"ready": 1}


def test_a_number_keeps_its_digits_for_a_decimal(cli, shop, project):
    prices = ["19.90", "20.00", "12345678901234567.89"]
    lines = "".join(f'{{"to": "é", "price": {price}}}\n' for price in prices)
    arrived = []

    @shop.app.task(name="pay")
    def pay(to: str, price: Decimal) -> None:
        arrived.append(str(price))

    cli("enqueue", "pay", "-", input=lines)
    cli("enqueue", "pay", "to=a", "price:=0.10")
    shop.app.work(burst=True, concurrency=1, queues=["default"])
    assert arrived == [*prices, "0.10"]
    without_the_app = cli("enqueue", project.url, "send", "-", "--dry-run", input=lines).stdout
    assert [line.partition('"price": ')[2].partition("}")[0] for line in without_the_app.splitlines()] == prices
    assert without_the_app.isascii()


def test_the_version_must_be_given_once_the_task_is_past_the_first(cli, shop):
    shop.app.task(lambda: None, name="later", version=2)
    assert "version is missing" in cli("enqueue", "later", code=2).stderr
    [job] = cli.json("enqueue", "later", "--version", 2)
    assert shop.app.get(job["id"]).version == 2


def test_values_of_any_type_are_shown_as_plain_json(cli, shop):
    rich = {(1, 2): Decimal("1.50")}
    id = shop.app.send("other", {"rich": rich}, meta={"rich": rich}).id
    for output in (cli("show", id), cli("show", id, "--json"), cli("jobs", "--json")):
        assert '"[1,2]": "1.50"' in output.stdout and "duly:hints" not in output.stdout
