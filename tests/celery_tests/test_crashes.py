"""Real workers that are killed in the middle of a chain, a chord and a retry."""

import pytest
from celery.exceptions import WorkerLostError

from support.waiting import wait_until

pytestmark = pytest.mark.slow

TASKS = """
    def die_once(point):
        if point not in lines("deaths"):
            note(point, to="deaths")
            os.kill(os.getpid(), signal.SIGKILL)

    @app.task(bind=True)
    def step(self, value, name):
        note(name)
        if name == "retrying" and not self.request.retries:
            raise self.retry(countdown=0)
        return value

    @signals.task_postrun.connect
    def after_celery_has_sent_what_follows(args, **rest):
        if args[-1] in ("second", "last part", "retrying"):
            die_once(args[-1])

    @signals.after_task_publish.connect
    def after_the_join_has_sent_the_body(body, **rest):
        if body[0][-1] == "body":
            die_once("join")
"""


def test_a_kill_neither_loses_nor_repeats_what_follows_a_task(project, shop):
    module = shop(TASKS, task_acks_late=True)
    step = module.step
    chained = (step.s(1, "first") | step.s("second") | step.s("third")).delay()
    project.worker()
    assert chained.get(timeout=30) == 1
    assert project.lines() == ["first", "second", "second", "third"]

    assert module.chord([step.s(1, "part"), step.s(2, "last part")])(step.s("body")).get(timeout=30) == [1, 2]
    assert project.lines()[4:] == ["part", "last part", "last part", "body"]

    assert step.delay(3, "retrying").get(timeout=30) == 3
    wait_until(lambda: not any(module.app.duly.counts()[state] for state in ("ready", "running")))
    assert project.lines()[8:] == ["retrying"] * 3
    assert project.lines("deaths") == ["second", "last part", "join", "retrying"]


@pytest.mark.stores("sqlite")
def test_a_task_without_acks_late_is_dead_after_a_crash_until_a_person_retries_it(project, shop):
    module = shop(TASKS + "\n    alarm = task(app, 'alarm', lambda request, error, trace: note('alarm'))")
    app, step = module.app, module.step
    result = (step.s(1, "second").on_error(module.alarm.s()) | step.s("third")).delay()
    project.worker()
    with pytest.raises(WorkerLostError):
        result.get(timeout=30)
    (dead,) = app.duly.jobs(state="dead")
    assert (dead.reason, project.lines()) == ("WORKER_LOST", ["second", "alarm"])
    app.duly.retry(dead.id)
    wait_until(lambda: app.AsyncResult(result.id).state == "SUCCESS")
    assert project.lines()[2:] == ["second", "third"]
