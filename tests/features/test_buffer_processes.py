"""The event buffer through exits, kills and forks."""

from textwrap import dedent

import pytest

import duly
from support.processes import Project

PREAMBLE = """
import asyncio, multiprocessing, os, signal, sys, threading
import duly
from support.shared_files import SharedFiles
files = SharedFiles(".")

def send(items):
    for item in items:
        files.note(item.data)
"""
PATHS = pytest.mark.parametrize("path", [None, "events.db"])


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path, "", "") as project:
        yield project


def start(project, source):
    return project.script(PREAMBLE + dedent(source))


def test_what_is_left_goes_at_exit_even_if_it_needs_a_thread_pool_or_comes_late(project):
    script = start(
        project,
        """
        async def asend(items):
            await asyncio.to_thread(send, items)

        duly.Buffer(asend).add("early")
        late = duly.Buffer(send)
        threading.Thread(target=lambda: (threading.main_thread().join(), late.add("late"))).start()
        raise SystemExit(3)
        """,
    )
    assert (script.wait(), project.lines()) == (3, ["early", "late"])


@PATHS
def test_a_signal_handler_may_close_the_buffer(project, path):
    source = f"""
        buffer = duly.Buffer(send, size=None, path={path!r})
        signal.signal(signal.SIGTERM, lambda *_: (buffer.close(), os._exit(0)))
        buffer.add("a")
        files.note("up", to="state")
        while True:
            len(buffer)
    """
    script = start(project, source)
    project.wait_for_lines(1, "state")
    assert (script.stop(), project.lines()) == (0, ["a"])


def test_items_survive_a_kill_until_their_send_has_succeeded(project):
    source = """
        def send_two_batches(items):
            if items[0].data == 4:
                files.hold("added")
                os.kill(os.getpid(), signal.SIGKILL)

        buffer = duly.Buffer(send_two_batches, size=2, path="events.db")
        for number in range(9):
            buffer.add(number)
        files.release("added")
        files.hold()
    """
    assert start(project, source).wait() == -9
    assert start(project, 'duly.Buffer(send, path="events.db")').wait() == 0
    assert project.lines() == ["4", "5", "6", "7", "8"]


def test_a_buffer_adopts_the_items_of_a_neighbour_only_once_that_is_dead(project):
    sent = []
    with duly.Buffer(sent.extend, path=project.folder / "events.db") as buffer:
        source = """
            files.note(duly.Buffer(send, interval=None, path="events.db").add("theirs"))
            files.hold()
        """
        neighbour = start(project, source)
        ids = project.wait_for_lines(1)
        assert buffer.flush() == 0
        neighbour.kill()
        assert (buffer.flush(), [item.id for item in sent]) == (1, ids)


@PATHS
def test_forks_of_a_busy_buffer_send_every_item_once(project, path):
    source = f"""
        buffer = duly.Buffer(send, size=7, when_full="block", path={path!r})

        def produce(name):
            for number in range(200):
                buffer.add(f"{{name}}-{{number}}")

        produce("before")
        thread = threading.Thread(target=produce, args=["during"])
        thread.start()
        children = [multiprocessing.get_context("fork").Process(target=produce, args=[n]) for n in range(3)]
        for child in children:
            child.start()
        for each in (thread, *children):
            each.join()
        produce("after")
    """
    assert start(project, source).wait() == 0
    names = ("before", "during", "after", 0, 1, 2)
    assert sorted(project.lines()) == sorted(f"{name}-{number}" for name in names for number in range(200))


def test_what_handlers_have_added_goes_when_their_worker_stops(tmp_path):
    with Project(tmp_path, f"sqlite:///{tmp_path}/jobs.db", "duly") as project:
        shop = project.module("""
            buffer = duly.Buffer(lambda items: note(items[0].data), interval=None)

            @app.task
            def track(event):
                buffer.add(event)
        """)
        shop.track.enqueue("click")
        assert (project.worker("--burst").wait(), project.lines()) == (0, ["click"])
