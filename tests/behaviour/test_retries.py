"""A job that fails is retried by its task's rule, and its failures are recorded."""

import asyncio
import threading
from itertools import pairwise

import pytest

import duly
from support.jobs import counts


def pauses_of(app, jobs, retry):
    times = []

    @app.task(retry=retry)
    def fail():
        times.append(jobs.now)
        raise OSError

    fail.enqueue()
    jobs.advance(100_000)
    return [(later - earlier).total_seconds() for earlier, later in pairwise(times)]


def failing(app, error, **options):
    @app.task(**options)
    def fail():
        raise error

    return fail.enqueue()


@pytest.mark.parametrize(
    ("retry", "pauses"),
    [
        (0, []),
        (duly.Retry(5, base=2, cap=10, jitter=0), [2, 4, 8, 10, 10]),
        (duly.Retry(2, base=600, jitter=0), [600, 600]),
        (duly.Retry(2, base=0), [0, 0]),
        (duly.Retry(2, delay=lambda attempt, error: attempt * 1000 * isinstance(error, OSError)), [1000, 2000]),
        (duly.Retry(2, jitter=0, delay=lambda attempt, error: "soon"), [1, 2]),
        (duly.Retry(1, jitter=0, on=(KeyError, OSError)), [1]),
        (duly.Retry(5, on=KeyError), []),
    ],
)
def test_retries_follow_their_rule_and_then_the_job_is_dead(app, jobs, retry, pauses):
    assert pauses_of(app, jobs, retry) == pauses
    assert counts(app) == {"dead": 1}


def test_by_default_three_retries_double_from_a_second_with_jitter(app, jobs):
    shares = [pause / full for pause, full in zip(pauses_of(app, jobs, duly.Retry()), [1, 2, 4], strict=True)]
    assert all(0.75 <= share <= 1 for share in shares)
    assert len(set(shares)) > 1


def test_a_job_that_succeeds_late_keeps_its_history(app, jobs):
    @app.task
    async def flaky() -> int:
        if (attempt := duly.current().attempt) < 3:
            raise OSError(f"failure {attempt}")
        return attempt

    handle = flaky.enqueue()
    jobs.drain()
    job = app.get(handle.id)
    assert (job.state, job.attempts, job.reason, str(job.error)) == ("scheduled", 1, None, "OSError: failure 1")
    jobs.advance(60)
    job = app.get(handle.id)
    assert (handle.result(), job.attempts, job.error) == (3, 3, None)
    assert [(each.number, each.error.message) for each in job.history] == [(1, "failure 1"), (2, "failure 2")]
    assert all("in flaky" in each.error.traceback and each.started_at and each.worker for each in job.history)


def test_abort_ends_a_job_with_no_retry(app, jobs):
    handle = failing(app, duly.Abort("no such account"))
    assert jobs.advance(3600) == 1
    with pytest.raises(duly.JobFailed) as caught:
        handle.result()
    failure = caught.value
    assert (failure.id, failure.reason, failure.type) == (handle.id, "ABORTED", "Abort")
    assert failure.message == "no such account"
    assert "raise error" in failure.traceback


class Demanding(Exception):
    def __init__(self, code, *, account):
        super().__init__(f"code {code}")
        self.lock = threading.Lock()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_whatever_a_handler_raises_is_recorded_and_retried(app, jobs):
    errors = {
        Demanding(7, account="a"): "code 7",
        Unprintable(): "(its message cannot be shown)",
        ValueError("a\0b"): "a\0b",
        ValueError("a\udcffb"): "a\\udcffb",
        SystemExit(3): "3",
        KeyboardInterrupt(): "",
        StopIteration(): "",
        GeneratorExit(): "",
        asyncio.CancelledError(): "",
        ExceptionGroup("several", [OSError()]): "several (1 sub-exception)",
    }
    handles = [failing(app, error, name=f"fail{number}", retry=1) for number, error in enumerate(errors)]
    jobs.advance(60)
    for handle, (error, message) in zip(handles, errors.items(), strict=True):
        job = app.get(handle.id)
        assert (job.reason, job.attempts) == ("FAILED", 2)
        assert (job.error.type, job.error.message) == (type(error).__name__, message)


def test_a_huge_message_keeps_both_its_ends(app, jobs):
    handle = failing(app, ValueError(f"start {'x' * 1_000_000} end"), retry=0)
    jobs.drain()
    error = app.get(handle.id).error
    assert (error.message[:5], error.message[-3:]) == ("start", "end")
    assert len(error.message) + len(error.traceback) < 21_000


@pytest.mark.stores("sqlite")
def test_a_long_history_keeps_the_first_failure_and_the_latest(app, jobs):
    handle = failing(app, OSError, retry=duly.Retry(104, base=0))
    jobs.drain()
    assert [each.number for each in app.get(handle.id).history] == [1, *range(7, 106)]


def test_a_dead_job_can_be_retried_with_its_retries_restored(app, jobs):
    handle = failing(app, OSError, retry=1)
    jobs.advance(60)
    assert app.retry(handle.id)
    job = app.get(handle.id)
    assert (job.state, job.reason, job.finished_at) == ("ready", None, None)
    assert jobs.advance(60) == 2
    assert [each.number for each in app.get(handle.id).history] == [1, 2, 3, 4]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("raised, attempts", [(duly.Snooze(100), 0), (duly.Abort("no"), 1)])
def test_snooze_and_abort_work_inside_a_task_group(app, jobs, raised, attempts):
    @app.task
    async def fetch():
        async def part():
            raise raised

        async with asyncio.TaskGroup() as group:
            group.create_task(part())

    handle = fetch.enqueue()
    jobs.advance(20)
    assert app.get(handle.id).attempts == attempts


def group(*errors):
    return ExceptionGroup("several", errors)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    "on, raised, attempts, reason",
    [
        (KeyError | OSError, ConnectionError(), 3, "FAILED"),
        (KeyError | OSError, ValueError(), 1, "FAILED"),
        ((KeyError, (IndexError, OSError)), OSError(), 3, "FAILED"),
        ({OSError}, OSError(), 3, "FAILED"),
        (OSError, group(ConnectionError(), group(TimeoutError())), 3, "FAILED"),
        (OSError, group(OSError(), duly.Snooze(1)), 3, "FAILED"),
        (OSError, group(OSError(), ValueError()), 1, "FAILED"),
        (ExceptionGroup, group(ValueError()), 3, "FAILED"),
        (Exception, group(OSError(), group(duly.Abort())), 1, "ABORTED"),
    ],
)
def test_errors_are_matched_as_isinstance_and_except_star_match_them(app, jobs, on, raised, attempts, reason):
    handle = failing(app, raised, retry=duly.Retry(2, on=on))
    jobs.advance(60)
    assert (app.get(handle.id).attempts, app.get(handle.id).reason) == (attempts, reason)


@pytest.mark.stores("sqlite")
def test_a_delay_function_gets_the_errors_in_a_group_and_the_longest_pause_counts(app, jobs):
    retry = duly.Retry(1, on=OSError, delay=lambda attempt, error: error.errno)
    handle = failing(app, group(OSError(30, "busy"), OSError(90, "busy")), retry=retry)
    jobs.advance(89)
    assert app.get(handle.id).attempts == 1
    jobs.advance(1)
    assert app.get(handle.id).attempts == 2
