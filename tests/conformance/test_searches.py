"""Searches find their matches within a budget, and lines, records and messages can be listed."""

from itertools import accumulate, pairwise, product

import pytest
from msgspec.structs import asdict

from duly.model.reads import (
    RARE,
    LineSizes,
    Messages,
    RecordsByPrefix,
    Scan,
    SearchFilter,
    SearchLane,
    SearchState,
    SearchTag,
)
from duly.model.writes import Ack, Post, Put, Remove
from support import awkward
from support.sender import START, acknowledge, ids, ids_of, insert, move

ANY = SearchFilter()


def matching_ids(sender, read_after):
    """Return the ids that a search finds, continuing from where each read stops."""
    found, hit = [], None
    while hits := sender.read(read := read_after(hit)):
        assert len(hits) <= read.limit
        assert all(hit.fits or hit.last for hit in hits)
        found += [hit.id for hit in hits if hit.fits]
        if len(hits) < read.limit and not hits[-1].last:
            break
        hit = hits[-1]
    return found


def test_every_search_finds_what_fits_in_order_whatever_its_limit_and_budget(sender):
    jobs = [
        insert(n, state, place="ab"[n % 2], rank=n % 5 - 2, due=START + n % 7, task="tu"[n % 3 == 0], tenant="x")
        for state, numbers in (("held", range(1, 15)), ("done", range(15, 29)))
        for n in numbers
    ]
    sender.apply(*jobs)
    for state, search_filter, (limit, budget) in product(
        ("held", "done"), (ANY, SearchFilter(task="u")), [(2, 99), (99, 3), (1, 1)]
    ):
        fit = [job for job in jobs if job.state == state and search_filter.task in ("", job.task)]
        by_id = ids_of(fit)
        fit.sort(key=lambda job: (job.place, job.rank if job.state == "held" else job.due, job.id))
        lane, terms = ids_of(job for job in fit if job.place == "a"), (search_filter, limit, budget)
        assert matching_ids(sender, lambda s: SearchLane(state, "a", *terms, s and (s.position, s.id))) == lane  # noqa: B023
        back = matching_ids(sender, lambda s: SearchLane(state, "a", *terms, s and (s.position, s.id), True))  # noqa: B023
        assert back == lane[::-1]
        whole = matching_ids(sender, lambda s: SearchState(state, *terms, s and (s.place, s.position, s.id)))  # noqa: B023
        assert whole == ids_of(fit)
        assert matching_ids(sender, lambda s: SearchTag("tenant", "x", state, *terms, s.id if s else "")) == by_id  # noqa: B023


def test_a_search_stops_at_its_budget_and_says_where(sender):
    sender.apply(*[insert(n, rank=n, notes=b"\0ab", task="rare" if n in (2, 9) else "common") for n in range(1, 10)])
    hit, stop = sender.read(SearchLane("ready", "mail", SearchFilter(task="rare"), 10, 5))
    assert (hit.state, hit.place, hit.position, hit.size, hit.fits, hit.last) == ("ready", "mail", 2, 3, True, False)
    assert ([stop.id], stop.fits, stop.last) == (ids(5), False, True)


def scanned_jobs(sender, search_after, most_bytes):
    """Return all that scans say of each job, continuing from where each stops."""
    found, last = [], None
    while True:
        [scanned] = sender.read(Scan(search := search_after(last), most_bytes))
        assert len(scanned.ids) <= search.budget and sum(scanned.sizes[:-2]) < most_bytes
        blobs = [scanned.data[start:end] for start, end in pairwise(accumulate(scanned.sizes, initial=0))]
        columns = scanned.places, scanned.positions, scanned.ids, scanned.labels, blobs[::2], blobs[1::2]
        found += zip(*columns, strict=True)
        if (last := scanned.last) is None:
            return found


@pytest.mark.parametrize("state", ["held", "done"])
def test_a_scan_gives_the_data_of_what_a_search_finds_whatever_its_budgets(sender, state):
    blobs = [b"", b"\0\xff\t", b"{}", b"\xc3" * 70_000, b"x\0"]
    jobs = [
        insert(
            n,
            state if n % 6 else "ready",
            place="aé"[n % 2],
            rank=n % 5 - 2,
            due=START + n % 7,
            task="tu"[n % 3 == 1],
            label=["", "é b"][n % 4 == 1],
            tenant="x",
            notes=blobs[n % 5],
            body=blobs[n % 4],
        )
        for n in range(1, 22)
    ]
    sender.apply(*jobs)
    for search_filter, (budget, most_bytes) in product(
        (ANY, SearchFilter(task="u")), [(99, 10**7), (3, 10**7), (9, 4)]
    ):
        fit = sorted(
            (job.place, job.rank if state == "held" else job.due, job.id, job.label, job.notes, job.body)
            for job in jobs
            if job.state == state and search_filter.task in ("", job.task)
        )
        lane, terms = [job for job in fit if job[0] == "a"], (search_filter, 1, budget)
        for search_after, expected in [
            (lambda s: SearchLane(state, "a", *terms, s and (s.position, s.id)), lane),  # noqa: B023
            (lambda s: SearchLane(state, "a", *terms, s and (s.position, s.id), True), lane[::-1]),  # noqa: B023
            (lambda s: SearchLane(state, "none", *terms), []),  # noqa: B023
            (lambda s: SearchState(state, *terms, s and (s.place, s.position, s.id)), fit),  # noqa: B023
            (lambda s: SearchTag("tenant", "x", state, *terms, s.id if s else ""), sorted(fit, key=lambda job: job[2])),  # noqa: B023
        ]:
            assert scanned_jobs(sender, search_after, most_bytes) == expected


def test_scans_spend_the_budget_of_their_exchange(sender):
    sender.apply(insert(1, body=b"x" * 5000))
    reply = sender.apply(reads=[Scan(SearchState("ready", ANY, 9, 9), 10**6)] * 3, budget=7000)
    assert ([len(answer) for answer in reply.reads], reply.cut) == ([1, 1, 0], 2)


def indexed_ids(sender, task, state=None):
    return sorted(ids_of(sender.read(SearchTag("task", task, state, SearchFilter(task=task), 9000, 9000))))


@pytest.mark.parametrize("prune", [0, 1], ids=["at once", "after upkeep"])
def test_a_rare_task_s_jobs_are_found_in_every_state_until_they_are_deleted(sender, prune):
    sender.apply(insert(1, task="rare"))
    sender.apply(*[insert(n, queue="other", task="common") for n in range(100, 100 + RARE + 500)])
    sender.apply(*[insert(n, "held", task="rare") for n in range(2, 80)], insert(80, "scheduled", task="rare"))
    sender.apply(prune=prune)
    assert indexed_ids(sender, "rare") == ids(*range(1, 81))

    first, last = sender.take("mail")
    assert indexed_ids(sender, "rare", "running") == ids(1, 80)
    sender.apply(move(first, "done", due=START + 5), move(last, "dead", due=START + 9), Remove(sender.job(2)))
    assert indexed_ids(sender, "rare", "done") == ids(1)
    sender.now = START + 5
    assert sender.apply(prune=9).pruned == 1
    sender.apply(insert(2, task="another"), prune=prune)
    assert indexed_ids(sender, "rare") == ids(*range(3, 81))


def test_the_index_of_a_common_task_stays_small(sender):
    for first in range(0, 2 * RARE, 500):
        sender.apply(*[insert(first + n, task="common") for n in range(1, 501)])
    assert len(indexed_ids(sender, "common")) <= RARE + 500


@pytest.mark.parametrize("name", awkward.NAMES)
def test_a_rare_task_may_have_any_name(sender, name):
    sender.apply(insert(1, task=name), insert(2, "done", task=name), prune=1)
    assert indexed_ids(sender, name)[:1] == ids(1)


def test_running_jobs_can_be_searched(sender):
    sender.apply(*[insert(n, rank=-n) for n in (1, 2, 3)])
    sender.take("mail")
    assert ids_of(sender.read(SearchState("running", ANY, 9, 9))) == ids(3, 2, 1)


@pytest.mark.parametrize("field", asdict(ANY))
def test_a_filter_takes_names_literally(sender, field):
    names = list(dict.fromkeys(["a", "a.", "a-", "aa", "%a", "[a]", "^a$", *awkward.NAMES]))
    sender.apply(*[insert(n, "held", **{field: name}) for n, name in enumerate(names, 1)])
    reads = [SearchState("held", SearchFilter(**{field: name}), 99, 99) for name in names]
    assert [ids_of(hits) for hits in sender.apply(reads=reads).reads] == [ids(n + 1) for n in range(len(names))]


def test_lines_are_counted_up_to_a_bound(sender):
    sender.apply(*[insert(n, "held", place="long" if n > 2 else "short") for n in range(1, 9)], insert(9))
    assert sender.read(LineSizes(["short", "mail", "long"], 4)) == [2, 0, 4]


def test_records_can_be_listed_backwards(sender):
    sender.apply(*[Put(key, b"") for key in ("a", "b1", "b2", "b3", "c")], Put("b4", b"", expires=START))
    for after, keys in {"": ["b3", "b2"], "b2": ["b1"], "b1": [], "z": ["b3", "b2"], "a": []}.items():
        assert [record.key for record in sender.read(RecordsByPrefix("b", 2, after, reverse=True))] == keys


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_all_messages_can_be_paged_through(sender, limit):
    posts = [
        Post(f"kind of {key}", key, b"\0\xff%d" % n, START + n % 2 * 10**9 + 1)
        for n in range(5)
        for key in ("b", "a b", "a", "é")
    ]
    sender.apply(*posts)
    messages = []
    while page := sender.read(Messages(limit, messages[-1].cursor if messages else None)):
        assert len(page) <= limit
        messages += page
    posts.sort(key=lambda post: (post.key, post.due))
    assert [(each.kind, each.key, each.due, each.body) for each in messages] == [
        (post.kind, post.key, post.due, post.body) for post in posts
    ]


def test_a_claimed_message_is_listed_until_it_is_acknowledged(sender):
    sender.apply(Post("k", "a", b"due"), Post("k", "a", b"later", START + 5), Post("k", "b", b"due"))
    inboxes = sender.inboxes("k")
    first, *others = sender.read(Messages(9))
    assert len(others) == 2
    sender.apply(*map(acknowledge, inboxes))
    assert sender.read(Messages(9)) == sender.read(Messages(9, first.cursor)) == others[:1]


def test_messages_can_be_acknowledged_without_a_claim(sender):
    sender.apply(*[Post("k", key, b"", START + n) for n, key in enumerate("abbc")])
    first, second = sender.read(Messages(2, ("b", 0, 0)))
    sender.apply((Put("b", b"state"), Ack("k", "b", [second.id])))
    assert sender.read(Messages(2, ("b", 0, 0)))[0] == first
    sender.apply((Put("b", b"state"), Ack("k", "b", [first.id])))
    assert [message.key for message in sender.read(Messages(9))] == ["a", "c"]
    sender.now += 10
    assert [inbox.record.key for inbox in sender.inboxes("k")] == ["a", "c"]
