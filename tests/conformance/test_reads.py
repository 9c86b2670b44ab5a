"""Each kind of read gives the right items in the right order, a page at a time."""

import pytest
from msgspec.structs import replace

from duly.model.clock import NEVER
from duly.model.reads import Counts, JobsById, JobsInLane, Places, RecordsByKey, RecordsByPrefix
from duly.model.rows import ORDERED_BY_DUE, STATES
from duly.model.writes import Put, Remove
from support import awkward
from support.sender import START, ids, ids_of, insert, job_id, move, place_for, tagged

PREFIXES = ["", "b", "%", "_", "*", "\\", *awkward.NAMES]


def pages(sender, read, cursor_of):
    """Return everything that a read finds, asking a page at a time."""
    found = []
    while page := sender.read(read):
        assert len(page) <= read.limit
        assert page[0] not in found
        found += page
        read = replace(read, after=cursor_of(page[-1]))
    return found


def put_in_state(sender, state, jobs):
    """Store jobs by way of a move, which can reach any state."""
    rows = sender.apply(*jobs, reads=[JobsById(ids_of(jobs))]).reads[0]
    sender.apply(*(move(row, state, due=row.due) for row in rows))


def test_each_read_of_an_empty_store_has_an_empty_answer(sender):
    reads = [
        *(JobsById([]), JobsById(ids(1)), JobsInLane("ready", "mail", 10), tagged("label", "a")),
        *(Places("ready", "", 10), RecordsByKey([]), RecordsByKey(["key"]), RecordsByPrefix("", 10), Counts()),
    ]
    assert sender.apply(reads=reads).reads == [[]] * len(reads)


def test_a_limit_of_zero_finds_nothing(sender):
    reads = [JobsInLane("ready", "mail", 0), tagged("label", "a", 0), Places("ready", "", 0), RecordsByPrefix("", 0)]
    assert sender.apply(insert(1, label="a"), Put("key", b""), reads=reads).reads == [[]] * len(reads)


def test_reads_of_one_kind_are_answered_each_on_its_own(sender):
    sender.apply(insert(1), insert(2, "done"))
    answers = sender.apply(reads=[JobsById(ids(2)), JobsById(ids(3)), JobsById(ids(1, 2, 3)), JobsById(ids(1))]).reads
    assert [sorted(ids_of(answer)) for answer in answers] == [ids(2), [], ids(1, 2), ids(1)]


@pytest.mark.parametrize("state", ["ready", "done"])
def test_bodies_come_only_when_asked_for_and_notes_always(sender, state):
    job = sender.stored(insert(1, state, notes=b"notes"))
    bodiless = [JobsById(ids(1)), JobsInLane(state, "mail", 1)]
    assert sender.apply(reads=bodiless).reads == [[replace(job, body=None)]] * 2
    assert sender.read(JobsInLane(state, "mail", 1, bodies=True)) == [job]


@pytest.mark.parametrize("watch", [False, True])
def test_any_text_may_be_asked_for_as_an_id(sender, watch):
    real = job_id(0xABC)
    sender.apply(insert(0xABC))
    for text in ["", "abc", real.upper(), f"{real} ", real[:-1], real + "0", "z" * 24, "x" * 5000, "\n", f"{real}\0"]:
        assert sender.read(JobsById([text], watch=watch)) == []
    assert ids_of(sender.read(JobsById([*awkward.NAMES, real], watch=watch))) == [real]


@pytest.mark.parametrize("state", STATES)
def test_a_lane_is_read_in_its_order_a_page_at_a_time(sender, state):
    dues = [1, 9, 10, START, START + 1, NEVER - 1, NEVER] * 4
    fields = zip(awkward.shuffled(range(28)), awkward.RANKS * 2, dues, strict=True)
    jobs = [insert(number, rank=rank, due=due) for number, rank, due in fields]
    put_in_state(sender, state, jobs)
    sender.apply(insert(99, "held", place="elsewhere"))
    cursors = sorted((job.due if state in ORDERED_BY_DUE else job.rank, job.id) for job in jobs)
    found = pages(sender, JobsInLane(state, place_for(state, "mail"), 3), lambda row: row.cursor)
    assert [row.cursor for row in found] == cursors


@pytest.mark.parametrize("state", ["scheduled", "ready", "dead"])
def test_a_cursor_outlives_its_job(sender, state):
    first, second, third = (sender.stored(insert(number, state)) for number in (1, 2, 3))
    sender.apply(Remove(second))
    assert ids_of(sender.read(JobsInLane(state, first.place, 10, after=second.cursor))) == [third.id]


@pytest.mark.parametrize(("tag", "other"), [("label", "tenant"), ("tenant", "label")])
def test_a_tag_finds_its_jobs_in_any_state_in_order_of_id(sender, tag, other):
    for number, state in enumerate(STATES):
        put_in_state(sender, state, [insert(n, rank=-n, **{tag: "a"}) for n in (20 - number, number)])
    sender.apply(insert(30, **{other: "a"}), insert(31, **{tag: "ab"}), insert(32))
    assert ids_of(pages(sender, tagged(tag, "a", 3), lambda row: row.id)) == ids(*range(7), *range(14, 21))
    assert ids_of(sender.read(tagged(tag, "a", 3))) == ids(0, 1, 2)


def test_empty_text_is_no_tag(sender):
    sender.apply(insert(1))
    assert sender.apply(reads=[tagged("label", ""), tagged("tenant", "")]).reads == [[], []]


@pytest.mark.parametrize("state", STATES)
def test_a_place_is_listed_once_and_only_while_it_holds_a_job(sender, state):
    put_in_state(sender, state, [insert(1), insert(2)])
    reads = [Places(each, "", 10) for each in STATES]
    for number in (1, 2):
        assert sender.apply(reads=reads).reads == [[place_for(state, "mail")] if s == state else [] for s in STATES]
        sender.apply(Remove(sender.job(number)))
    assert sender.apply(reads=reads).reads == [[]] * len(STATES)


def test_a_claim_takes_emptied_places_off_the_list(sender):
    sender.apply(insert(1, "scheduled"), insert(2, queue="other"))
    sender.take("other")
    reads = [Places(state, "", 10) for state in ("scheduled", "ready", "running")]
    assert sender.apply(reads=reads).reads == [[], ["mail"], ["worker"]]


def test_places_can_be_read_past_the_unnamed_one(sender):
    sender.apply(insert(1, "scheduled"), insert(2, "scheduled", place="keeper"))
    assert sender.read(Places("scheduled", "", 10)) == ["", "keeper"]
    assert sender.read(Places("scheduled", "", 10, after="")) == ["keeper"]


@pytest.fixture(params=["held", "done", "records"])
def names(request, sender):
    """Store the awkward names as places or as keys, and return a function that lists them."""
    if request.param == "records":
        sender.apply(*(Put(name, b"") for name in awkward.NAMES))
        return lambda *args: [record.key for record in sender.read(RecordsByPrefix(*args))]
    sender.apply(*(insert(n, request.param, queue=name, place=name) for n, name in enumerate(awkward.NAMES)))
    return lambda *args: sender.read(Places(request.param, *args))


def test_a_prefix_is_plain_text_and_names_sort_by_their_bytes(names):
    for prefix in PREFIXES:
        assert names(prefix, 100) == awkward.by_bytes(name for name in awkward.NAMES if name.startswith(prefix))


def test_a_listing_goes_on_past_any_name_inside_or_outside_its_prefix(names):
    for prefix in ("", "a"):
        matching = awkward.by_bytes(name for name in awkward.NAMES if name.startswith(prefix))
        for after in PREFIXES:
            assert names(prefix, 3, after) == [name for name in matching if name.encode() > after.encode()][:3]


def test_expired_records_do_not_use_up_the_limit(sender):
    sender.apply(*(Put(f"key {number:03}", b"", expires=NEVER if number % 100 == 99 else -1) for number in range(300)))
    sender.now += 1
    assert [record.key for record in sender.read(RecordsByPrefix("key", 2))] == ["key 099", "key 199"]


def test_jobs_are_counted_by_queue_task_and_state(sender):
    groups = [
        ("a:b", "c", "ready"),
        ("a", "b:c", "ready"),
        ("a", "b:c", "held"),
        ("a", "d", "held"),
        ("a", "d", "dead"),
    ]
    for size, (queue, task, state) in enumerate(groups, 1):
        sender.apply(*(insert(size * 10 + number, state, queue=queue, task=task) for number in range(size)))
    assert sender.counts() == {group: size for size, group in enumerate(groups, 1)}


def test_counts_add_up_over_connections_and_outlive_them(connect):
    producer, worker = connect(), connect()
    producer.apply(insert(1), insert(2))
    producer.close()
    worker.apply(*(move(job, "done") for job in worker.take("mail")))
    worker.close()
    assert connect().counts() == {("mail", "send", "done"): 2}
