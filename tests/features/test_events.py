"""Events: the manual's table matches the code, and listeners get the data that it promises."""

import ast
import asyncio
import re
from collections import defaultdict
from pathlib import Path

import pytest

import duly

ROOT = Path(__file__).parents[2]
EVENT = re.compile(r"[a-z]+\.[a-z_]+")
EMITTERS = {"emit", "_emit", "announce", "about_job", "_report", "make"}
A_JOB = {"id", "task", "queue"}


def documented():
    rows = re.findall(r"^\| `(\w+\.\w+)` \|.*\|(.*)\|$", (ROOT / "docs/plugins.md").read_text(), re.MULTILINE)
    return {name: {*re.findall(r"`(\w+)`", data), *(A_JOB if "a job" in data else ())} for name, data in rows}


def texts(node):
    """Every string that an expression can give, or holds."""
    if isinstance(node, ast.JoinedStr) and len(node.values) == 2:
        return [head + tail for head in texts(node.values[0]) for tail in texts(node.values[1].value)]
    if isinstance(node, ast.IfExp):
        return texts(node.body) + texts(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def emitted():
    """For each event: the keys that its calls spell out, and all that the files which name it could spread in."""
    paths = [path for path in (ROOT / "src/duly").rglob("*.py") if path.parent.name != "audit"]
    trees = {path: list(ast.walk(ast.parse(path.read_text()))) for path in paths}
    certain, possible = defaultdict(set), defaultdict(lambda: set(A_JOB))
    for nodes in trees.values():
        for call in nodes:
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] in EMITTERS:
                for name in filter(EVENT.fullmatch, [text for argument in call.args for text in texts(argument)]):
                    certain[name] |= {keyword.arg for keyword in call.keywords if keyword.arg}
    families = {name.partition(".")[0] for name in certain}
    for nodes in trees.values():
        keys = {node.arg for node in nodes if isinstance(node, ast.keyword)}
        keys |= {text for node in nodes if isinstance(node, ast.Dict) for key in node.keys for text in texts(key)}
        for name in filter(EVENT.fullmatch, [text for node in nodes for text in texts(node)]):
            if name.partition(".")[0] in families and not name.endswith((".db", ".py", ".sql")):
                possible[name] |= keys
    return certain, possible


@pytest.mark.slow
def test_the_table_of_events_matches_the_code():
    table, (certain, possible) = documented(), emitted()
    audited = set(EVENT.findall((ROOT / "docs/audit.md").read_text()))  # the log's actions are named like events
    assert certain.keys() <= table.keys() == possible.keys() - (audited - table.keys())
    assert {name: keys for name in table if (keys := certain[name] - table[name])} == {}
    assert {name: keys for name in table if (keys := table[name] - possible[name])} == {}


def test_a_jobs_life_is_told_with_the_data_in_the_table(app, jobs):
    events, script = [], [duly.Snooze(1), OSError(), OSError(), None]
    app.on("job.*")(events.append)

    @app.task(retry=1)
    def work():
        if error := script.pop(0):
            raise error

    handle = work.enqueue()
    jobs.advance(60)
    app.retry(handle.id)
    jobs.drain()
    told = " ".join(event.name.removeprefix("job.") for event in events)
    assert told == "enqueued started snoozed started retrying started dead revived started done"
    assert [set(event.data) for event in events] == [documented()[event.name] for event in events]


@pytest.mark.stores("sqlite")
def test_async_listeners_are_waited_for_and_their_errors_reach_no_job(app, caplog):
    heard = []

    @app.on("job.*")
    async def failing(event):
        await asyncio.sleep(0.001)
        heard.append(event.name)
        raise ValueError("a secret")

    work = app.task(lambda: 1, name="work")
    handles = [work.enqueue(), asyncio.run(work.aenqueue())]
    assert heard == ["job.enqueued"] * 2
    app.work(burst=True)
    assert ([handle.result() for handle in handles], heard.count("job.done")) == ([1, 1], 2)
    assert caplog.text.count("raised ValueError") == 6
    assert "a secret" not in "".join(caplog.messages)
