"""Streams between processes, with workers that are killed, frozen or stopped while they emit."""

import itertools

import pytest

import duly
from support.waiting import wait_until

pytestmark = pytest.mark.slow

SHOP = """
    import itertools

    @app.task(max_stream=2**30, retry=0)
    def count():
        job = duly.current()
        try:
            for number in itertools.count():
                job.emit([os.getpid(), number])
                if lines("enough") or job.cancelled:
                    return number
                time.sleep(0.0005)
        finally:
            note(os.getpid(), number, to="ended")

    @app.task(retry=0, timeout=0.3, max_stream=2**30)
    def spin():
        for number in itertools.count():
            duly.current().emit(number)

    @app.task(retry=0, timeout=0.3)
    def doze():
        duly.current().emit("asleep")
        time.sleep(3600)
"""


def runs_in(stream):
    """Read a stream to its end. Check that each run's items have no gap, and return each run's process and length."""
    runs = []
    for pid, number in stream:
        if stream.restarted or not runs:
            runs.append([pid, 0])
        assert [pid, number] == runs[-1]
        runs[-1][1] += 1
    return runs


@pytest.mark.parametrize("fault", ["kill", "freeze", "stop"])
def test_another_worker_goes_on_with_the_stream_and_the_first_adds_nothing(project, fault):
    shop = project.module(SHOP, lease=0.8)
    handle = shop.count.enqueue()
    first, live = project.work(grace=0), handle.stream(timeout=20)
    seen = list(itertools.islice(live, 50))
    project.work().ready()
    getattr(first, fault)()
    while not live.restarted:
        seen.append(next(live))
    if fault == "freeze":
        first.thaw()
        project.wait_for_lines(1, of="ended")
    project.note(to="enough")
    seen += live
    assert seen == list(handle.stream())
    (old, _), (new, length) = runs_in(handle.stream())
    assert (old != new, length, live.attempt) == (True, handle.result() + 1, 1)


def test_a_job_that_emits_all_the_time_can_be_cancelled(project):
    shop = project.module(SHOP)
    handle = shop.count.enqueue()
    project.work()
    stream = handle.stream(timeout=20)
    next(stream)
    assert handle.cancel()
    with pytest.raises(duly.JobCancelled):
        list(stream)
    assert stream.number == int(project.lines("ended")[0].split()[1]) + 1


def test_a_timeout_that_strikes_inside_emit_leaves_no_gap(project):
    shop = project.module(SHOP)
    handle, items = shop.spin.enqueue(), []
    project.work()
    wait_until(lambda: shop.app.get(handle.id).state == "dead")
    with pytest.raises(duly.JobFailed, match="TIMEOUT"):
        items.extend(handle.stream())
    assert items == list(range(len(items))) != []


def test_a_stuck_handler_that_has_emitted_does_not_keep_its_job_running(project):
    shop = project.module(SHOP)
    stream = shop.doze.enqueue().stream(timeout=10)
    project.work()
    assert next(stream) == "asleep"
    with pytest.raises(duly.JobFailed, match="TIMEOUT"):
        next(stream)


def test_a_reader_and_a_handler_wait_out_a_restart_of_the_store(project, own_server):
    shop = project.module(SHOP)
    handle = shop.count.enqueue()
    project.work()
    stream = handle.stream(timeout=30)
    next(stream)
    own_server.stop()
    own_server.start()
    project.note(to="enough")
    assert [number for _, number in stream] == list(range(1, handle.result() + 1))
