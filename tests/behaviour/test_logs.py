"""The log says what happened, and shows no job's data and no password."""

import logging

import pytest

import duly
from support.rows import damage

SECRET = "hunter2"


def test_the_log_says_what_happened_to_which_job_and_its_own_text_shows_none_of_its_data(app, caplog):
    caplog.set_level(logging.DEBUG)

    def fail_with_secret(*arguments):
        raise ValueError(SECRET)

    app.on("job.done")(fail_with_secret)
    app.core.hooks.on_move(fail_with_secret)

    @app.task(name="work", retry=duly.Retry(1, base=0, delay=fail_with_secret))
    def work(how: str, password: str) -> str:
        job = duly.current()
        job.save(password)
        job.progress(0.5, password)
        if how in ("fail", "abort"):
            raise (OSError if how == "fail" else duly.Abort)(password)
        return password if how == "succeed" else {password: password}

    producer = work.using(meta={"token": SECRET})
    ids = {how: producer.enqueue(how, SECRET).id for how in ("succeed", "fail", "abort", "bad result", "damaged")}
    ids["unknown"] = app.send("unknown", {"password": SECRET}).id
    damage(app, ids["damaged"], body=f'{{"{SECRET}": 1}}'.encode())
    app.work(burst=True)
    for how, text in [
        ("succeed", "work is done"),
        ("fail", "work failed, and will be tried again: FAILED on attempt 1, with OSError at"),
        ("fail", "work is dead: FAILED on attempt 2"),
        ("abort", "work is dead: ABORTED"),
        ("bad result", "work is done, but its result cannot be stored"),
        ("damaged", "work is dead: SCHEMA_MISMATCH"),
        ("unknown", "unknown is held"),
    ]:
        assert f"job {ids[how]} of {text}" in caplog.text
    shown = [*caplog.messages, *map(repr, app.jobs()), repr(producer), repr(producer.bind("", SECRET))]
    assert SECRET not in "".join(shown)
    (damaged,) = [record for record in caplog.records if "SCHEMA_MISMATCH" in record.getMessage()]
    assert SECRET not in logging.Formatter().formatException(damaged.exc_info)


@pytest.mark.stores("redis", "postgres")
def test_a_password_shows_in_no_log_and_no_error(url, namespace, caplog):
    caplog.set_level(logging.DEBUG)
    scheme, _, rest = url.partition("://")
    with duly.App(f"{scheme}://nobody:{SECRET}@{rest.rpartition('@')[2]}", namespace=namespace) as app:
        for action in (app.counts, lambda: app.work(burst=True)):
            with pytest.raises(duly.StoreError) as caught:
                action()
            assert SECRET not in f"{caught.value} {caught.value.__cause__} {app!r} {caplog.text}"
