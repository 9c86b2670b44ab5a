"""`duly retry`, `cancel`, `remove`, `pause` and `resume`."""

import pytest

from support.jobs import counts

pytestmark = pytest.mark.stores("sqlite")


def test_each_id_that_could_not_be_changed_is_named_and_the_rest_are_changed(cli, shop):
    first, second = (shop.add.enqueue(n).id for n in range(2))
    assert cli("cancel", first, first).stdout == "Cancelled 1 job.\n"
    answer = cli.json("cancel", first, "0" * 24, second, code=1)
    assert answer == {"cancelled": 1, "refused": {first: "it is cancelled", "0" * 24: "there is no such job"}}
    cli("retry", first)
    cli("remove", second)
    assert counts(shop.app) == {"ready": 1}


def test_filters_choose_only_the_jobs_that_match(cli, shop):
    shop.send.enqueue("ada")
    shop.add.using(label="x").enqueue(1)
    shop.add.enqueue(2)
    assert cli.json("cancel", "--task", "add")["cancelled"] == 2
    assert cli.json("retry", "--all")["retried"] == 0
    assert cli.json("retry", "--state", "cancelled", "--label", "x")["retried"] == 1
    assert cli.json("remove", "--queue", "mail", "--yes")["removed"] == 1
    assert counts(shop.app) == {"ready": 1, "cancelled": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["remove", "--yes"], "either"),
        (["cancel"], "either"),
        (["remove", "--yes", "--queue", ""], "empty"),
        (["remove", "--yes", "--error", ""], "empty"),
        (["remove", "{id}", "--all", "--yes"], "either"),
        (["remove", "{id}", "oops"], "24 hex digits"),
        (["remove", "--all"], "--yes"),
        (["remove", "--queue", "default"], "--yes"),
    ],
)
def test_an_ambiguous_or_unconfirmed_command_changes_nothing(cli, shop, arguments, message):
    id = shop.add.enqueue(1).id
    assert message in cli(*(argument.format(id=id) for argument in arguments), input="y\n", code=2).stderr
    assert counts(shop.app) == {"ready": 1}


def test_a_mistyped_queue_is_not_paused_or_resumed(cli, shop):
    assert "Did you mean mail?" in cli("pause", "default", "mial", code=1).stderr
    assert shop.app.paused() == []
    assert cli.json("pause", "mail") == {"paused": ["mail"]}
    assert cli.json("pause", "later", "--force") == {"paused": ["later", "mail"]}
    assert "Did you mean mail?" in cli("resume", "mial", code=1).stderr
    assert cli.json("resume", "mail", "later") == {"paused": []}


def test_a_dead_workers_jobs_are_taken_back_by_dismissing_it(cli, project):
    shop = project.module("@app.task\ndef pack():\n    note('began')\n    hold()", lease=None)
    shop.pack.enqueue()
    process = project.work()
    project.wait_for_lines(1)
    process.kill()
    [worker] = shop.app.workers()
    assert worker.id in cli("dismiss", "shop:app", "nobody", code=1).stderr
    cli("dismiss", "shop:app", worker.id)
    assert (shop.app.workers(), counts(shop.app)) == ([], {"ready": 1})
