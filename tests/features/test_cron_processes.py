"""Schedules on real workers that run side by side, and are killed and frozen."""

from itertools import pairwise

import pytest

from support.waiting import wait_until

TICK = """
@app.task(name="tick")
def tick(word: str = "") -> None:
    note(round(duly.current().scheduled_for.timestamp() * 1e6), word, os.getpid())
"""
EVERY_TICK = "missed='all', overlap=True"


def more(project, count):
    """Wait for this many more runs, and return them as lists of words."""
    seen = len(project.lines())
    return [line.split() for line in project.wait_for_lines(seen + count)[seen:]]


def assert_one_job_for_each_firing(app, every):
    firings = sorted(job.scheduled_for for job in {job.id: job for job in app.jobs(task="tick")}.values())
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(firings)} == {every}


@pytest.mark.slow
def test_each_firing_makes_one_job_while_workers_die(project):
    shop = project.module(TICK + f"app.cron(tick.bind(), every=0.02, {EVERY_TICK})", lease=1)
    *doomed, survivor = [worker.ready() for worker in [project.work() for _ in range(3)]]
    for worker in doomed:
        more(project, 10)
        worker.kill()
    wait_until(lambda: {pid for _, pid in more(project, 5)} == {str(survivor.pid)})
    survivor.stop()
    assert_one_job_for_each_firing(shop.app, 0.02)


def test_a_worker_that_freezes_within_a_firing_cannot_repeat_it(project):
    source = f"""
def freeze_once(enqueuing):
    if os.environ.get("FREEZES") and not lines("frozen"):
        note(to="frozen")
        hold()

app.core.hooks.on_enqueue(freeze_once)
app.cron(tick.bind(), every=0.05, {EVERY_TICK})
if os.environ.get("FREEZES"):  # its claims last half a second, so that the test need not wait for five
    from duly.worker import engine
    engine.Claim = lambda *fields, Claim=engine.Claim, **more: Claim(*fields, **more, keeper_timeout=500_000)
"""
    shop = project.module(TICK + source, lease=1)
    frozen = project.script("from shop import app\napp.work()", env={"FREEZES": "1"})
    project.wait_for_lines(1, of="frozen")
    frozen.freeze()
    project.release()
    other = project.work()
    more(project, 4)
    frozen.thaw()
    other.stop()
    wait_until(lambda: more(project, 1)[0][-1] == str(frozen.pid))
    frozen.stop()
    assert_one_job_for_each_firing(shop.app, 0.05)


@pytest.mark.slow
def test_a_rolling_deploy_and_its_rollback(project):
    def version(word, extra):
        source = f"app.cron(tick.bind({word!r}), every=0.05, {EVERY_TICK})\n"
        source += f"app.cron('@yearly', tick.bind(), name={extra!r})"
        return project.module(TICK + source, word, lease=2).app

    def names():
        return [each.name for each in onlooker.schedules.list()]

    onlooker = project.module("", "onlooker").app
    version("old", "dropped"), version("new", "added")
    project.work("old")
    more(project, 2)
    new = project.work("new")
    wait_until(lambda: more(project, 1)[0][1] == "new")
    project.work("old").ready()  # an old worker restarts in the middle of the deploy
    more(project, 15)
    assert names() == ["added", "dropped", "tick"]
    new.kill()
    wait_until(lambda: names() == ["dropped", "tick"])
    wait_until(lambda: more(project, 1)[0][1] == "old")
    words = [word for _, word, _ in sorted(line.split() for line in project.lines())]
    assert [later for earlier, later in pairwise(words) if later != earlier] == ["new", "old"]
    onlooker.schedules.pause("tick")
    wait_until(lambda: onlooker.counts()["done"] == sum(onlooker.counts().values()))
    assert_one_job_for_each_firing(onlooker, 0.05)


def test_jobs_that_only_new_code_has_recur_beside_old_workers(project):
    project.module("@app.task\ndef other() -> None: ...", "old", lease=1)
    shop = project.module(TICK + f"app.cron(tick.bind('declared'), every=0.05, {EVERY_TICK})", lease=1)
    shop.app.schedules.add("added", shop.tick.bind("added"), every=0.05, missed="all", overlap=True)
    for old in [project.work("old") for _ in range(2)]:
        old.ready()
    new = project.work()
    wait_until(lambda: min(sum(word in line for line in project.lines()) for word in ("declared", "added")) >= 10)
    assert {line.split()[-1] for line in project.lines()} == {str(new.pid)}
    assert [each.name for each in shop.app.schedules.list()] == ["added", "tick"]
