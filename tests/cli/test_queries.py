"""`duly status`, `jobs`, `dead`, `show`, `workers` and `schedules`."""

import pytest

sqlite_only = pytest.mark.stores("sqlite")


def test_a_dead_job_is_found_read_and_retried(cli, shop):
    dead = [shop.send.enqueue("ada").id for _ in range(2)]
    done = shop.add.enqueue(1, 2).id
    shop.app.work(burst=True)

    queues = {queue["name"]: queue["counts"] for queue in cli.json("status")["queues"]}
    assert (queues["mail"]["dead"], queues["default"]["done"]) == (2, 1)
    assert ["mail", "0", "0", "0", "0", "2", "-", "0"] in [line.split() for line in cli("status").stdout.splitlines()]
    [group] = cli.json("dead")
    assert (group["task"], group["jobs"]) == ("send", 2)
    assert "ValueError: no mailbox ada" in cli("dead").stdout
    assert sorted(cli("jobs", "--error", group["key"], "--ids").stdout.split()) == dead
    shown = cli("show", dead[0].upper()).stdout
    assert '"to": "ada"' in shown
    assert "Traceback" in shown
    assert cli.json("show", done)["result"] == 3
    assert cli.json("retry", "--error", group["key"])["retried"] == 2
    assert shop.app.counts()["ready"] == 2


@sqlite_only
@pytest.mark.parametrize(("limit", "listed"), [(2, 2), (500, 500), (600, 600), (9000, 600)])
def test_a_list_says_when_it_is_cut_short(cli, shop, limit, listed):
    ids = {handle.id for handle in shop.app.enqueue_many(shop.add.bind(n) for n in range(600))}
    assert len({job["id"] for job in cli.json("jobs", "-n", limit)} & ids) == listed
    result = cli("jobs", "-n", limit)
    assert len(result.stdout.splitlines()) == 1 + listed
    assert ("--all" in result.stderr) == (listed < 600)
    assert set(cli("jobs", "--all", "--ids").stdout.split()) == ids


@sqlite_only
def test_nothing_to_show_is_still_valid_json(cli, shop):
    assert cli.json("jobs") == cli.json("dead") == cli.json("workers") == []
    assert "there is no job" in cli("show", "0" * 24, code=1).stderr
    assert "24 hex digits" in cli("show", "17", code=2).stderr


@sqlite_only
def test_a_waiting_job_says_why(cli, shop):
    id = shop.send.enqueue("ada").id
    shop.app.pause("mail")
    assert cli.json("show", id)["waiting"]["kind"] == "paused"
    assert "paused" in cli("show", id).stdout
    assert "mail (paused)" in cli("status").stdout


@sqlite_only
def test_workers_are_listed_with_what_they_run(cli, project):
    shop = project.module("@app.task\ndef pack():\n    note('began')\n    hold()")
    id = shop.pack.enqueue().id
    project.work(concurrency=3)
    project.wait_for_lines(1)
    [worker] = cli.json("workers", "shop:app")
    assert (worker["concurrency"], [job["id"] for job in worker["running"]]) == (3, [id])
    assert "1 shop.pack" in cli("workers", "shop:app").stdout
    assert cli("health", "shop:app", "--worker").stdout == "ok\n"


@sqlite_only
def test_schedules_are_listed_paused_resumed_and_run(cli, shop):
    assert "0 2 * * * (UTC)" in cli("schedules").stdout
    cli("schedules", "pause", "nightly")
    assert [each["paused"] for each in cli.json("schedules", "shop:app")] == [True]
    cli("schedules", "shop:app", "resume", "nightly")
    assert [each["paused"] for each in cli.json("schedules", "list")] == [False]
    assert shop.app.get(cli("schedules", "run", "shop:app", "nightly").stdout).task == "add"
    for verb in ("pause", "resume", "run"):
        assert "Did you mean nightly?" in cli("schedules", verb, "nigthly", code=1).stderr
