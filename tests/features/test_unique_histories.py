"""Random mixtures of every option, also from inside running jobs, never double a key or leave one taken."""

import random
from collections import Counter

import pytest

import duly
from support.leftovers import leftovers


@pytest.mark.parametrize("seed", range(3))
def test_a_key_has_one_job_and_at_most_one_replacement(app, jobs, seed):
    chance, handles, faults = random.Random(seed), [], []

    @app.task(retry=duly.Retry(1, base=2, jitter=0), limit=duly.Limit(concurrency=1))
    def work(key: str) -> None:
        while chance.random() < 0.5:
            act()
        if chance.random() < 0.3:
            raise ValueError

    def act():
        if handles and chance.random() < 0.25:
            chance.choice([app.cancel, app.remove])(chance.choice(handles[-4:]).id)
            return
        key, mode = chance.choice("ab"), chance.choice(["keep", "replace", "debounce"])
        options = {"delay": chance.choice([None, 1, 3]), "max_wait": 4 if mode == "debounce" else None}
        handles.append(work.using(key=key, label=key, on_conflict=mode, **options).enqueue(key))
        unfinished = [job for job in app.jobs(label=key) if job.finished_at is None]
        successors = Counter((job.line or "").startswith("unique") for job in unfinished)
        if max(successors.values()) > 1 or handles[-1].id not in [job.id for job in unfinished]:
            faults.append((mode, unfinished))

    for _ in range(60):
        act()
        if chance.random() < 0.4:
            jobs.advance(chance.choice([0, 1, 2]))
    jobs.advance(3600)
    assert (faults, leftovers(app)) == ([], [])
    assert {error.type for job in app.jobs() if (error := job.error)} <= {"ValueError"}
