"""The audit log's page with a million entries, in full blocks as a busy app writes them, and one to a block."""

import httpx
from stores import store
from workloads.inspection import milliseconds

import duly
import duly.web
from duly.client.extend.keepers import Turn
from duly.features.audit import blocks, keeper, sections
from duly.model.clock import NEVER, SECOND, to_datetime
from duly.model.rows import Inbox, Record
from duly.model.writes import ABSENT, Put
from duly.runtime.procedures import Request

_ENTRIES_PER_COMMIT = 2000


def event(number, at):
    """Twenty processes enqueue and finish jobs. One entry in 10,000 is Ada's, and only the first is Bo's."""
    actor, action = f"process:host-{number // 2 % 20}", ("job.enqueued", "job.done")[number % 2]
    if number % 10_000 == 0:
        actor, action = ("web:ada", "job.cancelled") if number else ("cli:bo", "job.removed")
    return blocks.encode(blocks.Event(f"{at:013x}{number:011x}", at, action, actor, "shop.ship", "default", None))


def fill(app, entries, per_block):
    """Chain one entry for each second up to now, and return the instant of the first."""
    client, head = app.core.client, blocks.Head()
    began = client.clock() - entries * SECOND
    for start in range(0, entries, _ENTRIES_PER_COMMIT):
        events = [event(n, began + n * SECOND) for n in range(start, min(start + _ENTRIES_PER_COMMIT, entries))]
        turn = Turn(Inbox(blocks.KIND, Record(blocks.HEAD, ABSENT, NEVER), []), 0, [])
        appended = [keeper._append(turn, head, events[n : n + per_block]) for n in range(0, len(events), per_block)]
        client.run(sections.extend(turn, head, appended))
        client.batcher.call(Request([*turn.writes, Put(blocks.HEAD, blocks.encode(head))]))
    return began


def queries(began, entries):
    since, until = (to_datetime(began + (entries // 10 + seconds) * SECOND).isoformat() for seconds in (0, 20))
    yield "no filter", {}
    yield "a person with one entry in 10,000", {"actor": "ada"}
    yield "a person with only the oldest entry", {"actor": "bo"}
    yield "an action with only the oldest entry", {"action": "job.removed"}
    yield "a person and an action that never meet", {"actor": "process:", "action": "job.cancelled"}
    yield "20 seconds long ago", {"since": since, "until": until}
    yield "all three filters", {"actor": "host-1", "action": "job.done", "until": until}


def times(app, began, entries):
    transport = httpx.WSGITransport(duly.web.wsgi(app, auth=duly.web.OPEN))
    with httpx.Client(transport=transport, base_url="http://localhost") as client:
        for name, query in queries(began, entries):

            def visit(query=query):  # without `further`, a slow search would be cut short, and seem quick
                page = client.get("/audit", params=query | {"further": "yes"}).raise_for_status()
                assert "Search further" not in page.text

            yield name, milliseconds(visit)


def measure(bench):
    entries, worst = bench.size(1_000_000), {}
    for per_block in (blocks.ENTRIES_PER_BLOCK, 1):
        with store(bench.kind) as url, duly.App(url) as app:
            for name, figure in times(app, fill(app, entries, per_block), entries):
                worst[name] = max(worst.get(name, 0), figure)
    return [(name, figure, "ms") for name, figure in worst.items()]
