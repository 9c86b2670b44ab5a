"""One call can have retries of its own, which are stored with its job."""

from itertools import pairwise

import pytest

import duly


class Refused(OSError):
    pass


class Flaky:
    """A task that always raises `error`, and notes when it ran."""

    def __init__(self, app, jobs, error=None, **options):
        self.times = []

        @app.task(name="flaky", **options)
        def task():
            self.times.append(jobs.now)
            raise error or Refused()

        self.task = task

    @property
    def pauses(self):
        return [(later - earlier).total_seconds() for earlier, later in pairwise(self.times)]


@pytest.mark.parametrize(
    ("retry", "pauses"),
    [
        (0, []),
        (4, [7, 14, 21, 28]),  # a number keeps the rest of the task's policy
        (None, [7, 14]),
        (duly.Retry(3, base=2, cap=5, jitter=0), [2, 4, 5]),
        (duly.Retry(1, base=2, jitter=0, on=OSError), [2]),
        (duly.Retry(1, base=2, jitter=0, on=(KeyError, Refused)), [2]),
        (duly.Retry(1, on=KeyError), []),
    ],
)
def test_a_call_overrides_its_tasks_retries(app, jobs, retry, pauses):
    flaky = Flaky(app, jobs, retry=duly.Retry(2, delay=lambda attempt, error: 7 * attempt))
    handle = flaky.task.using(retry=9).using(retry=retry).enqueue()
    jobs.advance(1000)
    assert (flaky.pauses, app.get(handle.id).state) == (pauses, "dead")
    app.retry(handle.id)
    jobs.advance(1000)
    assert len(flaky.times) == 2 * (len(pauses) + 1)


@pytest.mark.parametrize(("other", "attempts"), [(Refused(), 2), (KeyError(), 1)])
def test_an_exception_group_is_retried_if_on_covers_all_of_it(app, jobs, other, attempts):
    error = ExceptionGroup("", [TimeoutError(), ExceptionGroup("", [other])])
    handle = Flaky(app, jobs, error, retry=5).task.using(retry=duly.Retry(1, on=OSError)).enqueue()
    jobs.advance(1000)
    assert app.get(handle.id).attempts == attempts


def test_a_producer_without_the_task_can_set_them(app, jobs, url, namespace):
    flaky = Flaky(app, jobs, retry=0)
    with duly.App(url, namespace=namespace) as other, other.testing(url, now=jobs.now):
        other.send("flaky", retry=duly.Retry(2, base=3, jitter=0, on=Refused))
    jobs.advance(1000)
    assert flaky.pauses == [3, 6]


def test_a_fused_job_has_the_most_retries_of_its_members(app, jobs):
    @app.batch(size=3, window=1, retry=1, split=False)
    def gather(numbers: list[int]):
        raise OSError

    members = [gather.using(retry=retry).enqueue(0) for retry in (0, 4, None)]
    jobs.advance(1000)
    assert app.get(app.get(members[0].id).merged_into).attempts == 5


def test_what_cannot_be_stored_or_would_have_no_effect_is_refused(app, jobs):
    task = Flaky(app, jobs).task

    @app.workflow(name="order")
    async def order(flow): ...

    for retry in (-1, 1.5, True, "3", 10**30):
        with pytest.raises(duly.InvalidOption, match="retry"):
            task.using(retry=retry)
    with pytest.raises(duly.InvalidOption, match="cannot have a delay function"):
        task.using(retry=duly.Retry(delay=lambda attempt, error: 1))
    for call in (lambda: order.using(retry=1), lambda: app.send("order", retry=1)):
        with pytest.raises(duly.InvalidOption, match="is a workflow"):
            call()


def test_schedules_steps_and_undos_keep_them(app, jobs):
    flaky = Flaky(app, jobs, retry=0)

    @app.task
    def book(): ...

    @app.workflow
    async def order(flow):
        await flow.run(book.bind(), undo=flaky.task.using(retry=duly.Retry(2, on=Refused)).bind())
        await flow.run(flaky.task.using(retry=1).bind())

    app.schedules.add("often", flaky.task.using(retry=duly.Retry(3)).bind(), every=600)
    order.enqueue()
    jobs.advance(1000)
    assert sorted(job.attempts for job in app.jobs(task="flaky")) == [2, 3, 4]


@pytest.mark.parametrize(("retry", "expected"), [(None, [False, False, True]), (0, [True]), (1, [False, True])])
def test_a_handler_knows_its_last_attempt(app, jobs, retry, expected):
    seen = []

    @app.task(retry=2)
    def fail():
        job = duly.current()
        if job.state is None:
            job.save("snoozed")
            raise duly.Snooze
        seen.append(job.last_attempt)
        raise OSError

    handle = fail.using(retry=retry).enqueue()
    jobs.advance(1000)
    app.retry(handle.id)
    jobs.advance(1000)
    assert seen == 2 * expected


def test_a_groups_callback_keeps_them(app, jobs):
    flaky = Flaky(app, jobs, retry=0)
    with app.group(then=flaky.task.using(retry=2).bind()):
        pass
    jobs.advance(1000)
    assert len(flaky.times) == 3
