"""Signals, grace, and the end of a supervisor."""

import signal

import pytest

from support.jobs import counts
from support.waiting import wait_until

SHOP = """
    @app.task(retry=0)
    def pack(gate):
        note("began")
        try:
            hold(gate)
        finally:
            note("unwound", to="ends")

    @app.task(retry=0)
    async def ship(gate):
        note("began")
        try:
            await ahold(gate)
        finally:
            note("unwound", to="ends")

    @app.task(retry=0)
    def doze():
        note("began")
        time.sleep(3600)
"""
only_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture(params=["command", "work"])
def start(request, project):
    def start(**options):
        flags = [f"--{name}={value}" for name, value in options.items()]
        return project.worker(*flags) if request.param == "command" else project.work(**options)

    return start


def untouched(app):
    return sum((job.attempts, job.history) == (0, []) for job in app.jobs(state="ready"))


def test_a_signal_lets_running_jobs_finish_and_starts_no_more(project, start):
    shop = project.module(SHOP)
    shop.app.enqueue_many([shop.pack.bind("gate"), shop.ship.bind("gate")] * 2)
    worker = start(concurrency=2)
    project.wait_for_lines(2)
    worker.signal_group(signal.SIGINT)  # every process gets a Ctrl-C, and it counts once
    worker.wait_for_log("is stopping")
    project.release()
    assert worker.wait() == 0
    assert (counts(shop.app), untouched(shop.app)) == ({"done": 2, "ready": 2}, 2)
    assert "Traceback" not in worker.log


def test_what_outlasts_the_grace_is_handed_back_with_no_attempt_used(project):
    shop = project.module(SHOP)
    shop.app.enqueue_many([shop.pack.bind("gate"), shop.ship.bind("gate")])
    worker = project.worker("--grace", 0.2)
    project.wait_for_lines(2)
    worker.signal_group(signal.SIGTERM)
    assert worker.wait() == 0
    assert (untouched(shop.app), len(project.lines("ends")), shop.app.workers()) == (2, 2, [])


@only_sqlite
def test_a_second_signal_stops_it_though_a_thread_is_blocked(project, start):
    shop = project.module(SHOP)
    shop.app.enqueue_many([shop.doze.bind(), shop.ship.bind("gate")])
    worker = start(grace=3600)
    project.wait_for_lines(2)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("is stopping")
    worker.signal(signal.SIGINT)
    assert worker.wait() == 0
    assert (untouched(shop.app), worker.pids) == (2, [])


@pytest.mark.stores("redis")
def test_the_lease_is_kept_through_the_grace(project):
    shop = project.module(SHOP + "\n    app.task(name='wait')(lambda: None)", lease=0.6)
    job = shop.pack.enqueue("gate")
    worker = project.work()
    project.wait_for_lines(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("is stopping")
    project.work()
    shop.app.send("wait", delay=1.5).result(20)
    project.release()
    job.result(20)
    assert (worker.wait(), project.lines()) == (0, ["began"])


def test_children_hand_back_their_jobs_and_end_when_the_supervisor_is_killed(project):
    shop = project.module(SHOP)
    shop.app.enqueue_many([shop.pack.bind("gate"), shop.ship.bind("gate")])
    worker = project.worker("--processes", 2, "--concurrency", 1, "--grace", 0.2)
    project.wait_for_lines(2)
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not worker.pids)
    assert (untouched(shop.app), shop.app.workers()) == (2, [])


@only_sqlite
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_child_that_is_still_importing_ends_with_its_supervisor(project, number):
    project.module(SHOP + "\n    if sys.argv[0].endswith('child.py'):\n        note('importing')\n        hold()")
    worker = project.worker("--grace", 3600)
    project.wait_for_lines(1)
    worker.signal(number)
    wait_until(lambda: not worker.pids)
    assert "Traceback" not in worker.log


@only_sqlite
def test_ctrl_c_as_children_start_shows_no_traceback(project):
    project.module(SHOP)
    worker = project.worker("--processes", 2)
    wait_until(lambda: worker.children)
    worker.signal_group(signal.SIGINT)
    assert (worker.wait(), worker.pids) == (0, [])
    assert "KeyboardInterrupt" not in worker.log


@only_sqlite
def test_a_signal_that_comes_while_it_is_frozen_is_obeyed(project):
    project.module(SHOP)
    worker = project.worker().ready()
    worker.freeze()
    worker.signal(signal.SIGTERM)
    worker.thaw()
    assert worker.wait() == 0


@pytest.mark.slow
@only_sqlite
def test_no_thread_of_the_app_keeps_the_command_from_exiting(project):
    project.module(SHOP)
    project.write(
        "busy", "import threading\nfrom shop import app\nthreading.Thread(target=threading.Event().wait).start()"
    )
    worker = project.worker(app="busy:app").ready()
    assert (worker.stop(), worker.pids) == (0, [])


@only_sqlite
def test_a_failure_whose_retry_delay_is_still_being_computed_is_not_taken_for_a_success(project):
    shop = project.module("""
        @app.task(retry=duly.Retry(delay=lambda attempt, error: note("computing") or hold()))
        def fail():
            raise ValueError
    """)
    shop.fail.enqueue()
    worker = project.work(grace=0)
    project.wait_for_lines(1)
    assert (worker.stop(), counts(shop.app)) == (0, {"ready": 1})


@pytest.mark.stores("sqlite")
def test_ctrl_c_inside_enqueue_leaves_the_app_usable(project):
    project.module("""
        @app.task
        def quick(): ...
    """)
    script = project.script("""
        import sys
        from shop import quick

        def interrupt(frame, event, called):  # Python runs signal handlers just after a C call returns
            if event == "c_return" and called.__name__ == "acquire" and frame.f_code.co_filename.endswith("batcher.py"):
                raise KeyboardInterrupt

        quick.enqueue()
        try:
            sys.setprofile(interrupt)
            quick.enqueue()
        except KeyboardInterrupt:
            pass
        sys.setprofile(None)
        quick.enqueue()
    """)
    assert script.wait() == 0


@pytest.mark.stores("sqlite")
def test_enqueue_in_a_signal_handler_does_not_hang(project):
    project.module("""
        @app.task
        def quick(): ...
    """)
    script = project.script("""
        import signal
        import duly
        from shop import quick

        seen = []

        def on_signal(*_):
            try:
                seen.append(quick.enqueue())
            except duly.DulyError as error:  # a clear refusal would do
                seen.append(error)

        signal.signal(signal.SIGALRM, on_signal)
        for count in range(30):
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            while len(seen) == count:
                quick.enqueue()
    """)
    assert script.wait() == 0
