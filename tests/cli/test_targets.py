"""How commands find their app or store, and how they fail."""

import subprocess
import sys

import pytest

import duly
from duly.cli.options import STATES
from duly.model import rows

sqlite_only = pytest.mark.stores("sqlite")


@sqlite_only
def test_an_app_or_a_store_is_named_in_any_of_the_usual_ways(cli, shop, url, namespace):
    id = shop.add.enqueue(1).id
    cli.env.clear()
    for arguments, env in [
        (["shop:app"], {}),
        (["shop.py"], {}),
        (["--app", "shop"], {}),
        ([], {"DULY_APP": "shop:app", "DULY_URL": "sqlite:///other.db"}),
        ([url, "--namespace", namespace], {}),
        (["--url", url, "--namespace", namespace], {"DULY_APP": "nowhere:app"}),
        (["--namespace", namespace], {"DULY_URL": url}),
    ]:
        assert cli.json("status", *arguments, env=env)["counts"]["ready"] == 1
        assert cli.json("show", *arguments, id, env=env)["job"]["id"] == id
    assert cli.json("status", "shop")["counts"]["ready"] == 1
    assert "not both" in cli("status", "--app", "shop", "--url", url, code=2).stderr
    assert "has its own" in cli("status", "shop", "--namespace", "other", code=2).stderr
    assert "sqlite:///jobs.db" in cli("status", "jobs.db", code=2).stderr


@sqlite_only
def test_a_queue_whose_name_looks_like_an_app_follows_the_app(cli, shop):
    shop.add.using(queue="mail:high").enqueue(1)
    assert "name the app first" in cli("pause", "mail:high", code=2).stderr
    assert cli.json("pause", "shop:app", "mail:high") == {"paused": ["mail:high"]}


@pytest.mark.parametrize("command", ["status", "jobs", "doctor", "schedules", "enqueue add", "retry --all", "health"])
def test_no_store_is_made_by_a_mistyped_name(cli, app, url, namespace, command):
    app.checkup.migrate()
    result = cli(*command.split(), "--url", url, "--namespace", f"{namespace}x", code=1 if command == "health" else 3)
    assert "there is no store" in result.stderr
    with duly.App(url, namespace=f"{namespace}x") as other:
        assert other.checkup.format() == 0


def test_status_in_an_empty_folder_creates_no_file(cli, tmp_path):
    assert "duly.db" in cli("status", code=3).stderr
    assert list(tmp_path.iterdir()) == []


@sqlite_only
@pytest.mark.parametrize(
    "arguments",
    [
        "worker {}",
        "status --app {}",
        "status shop:app {}",
        "show shop:app {}",
        "pause mail {}",
        "resume mail {}",
        "enqueue shop:app {}",
        "enqueue add --file {}",
        "schedules run shop:app {}",
        "jobs --state={}",
        "{}",
    ],
)
def test_a_url_in_the_wrong_place_does_not_show_its_password(cli, shop, arguments):
    code = 1 if arguments.startswith(("resume", "schedules")) else 2
    assert "wordfish" not in cli(*arguments.format("redis://:Swordfish@127.0.0.1:1/0").split(), code=code).output


def test_a_store_that_is_down_is_one_line_with_no_password(cli, own_server):
    url = own_server.url.replace("postgres@", "").replace("://", "://ada:swordfish@")
    own_server.stop()
    for command, code in [("status", 3), ("doctor", 3), ("migrate", 3), ("health", 1)]:
        [line] = cli(command, url, code=code).output.splitlines()
        assert "cannot reach" in line
        assert "swordfish" not in line


def test_help_loads_nothing_heavy():
    source = "import sys; from duly.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout.split()
    assert "doctor" in loaded
    assert not {"duly.app", "msgspec", "rich", "asyncio", "watchfiles", "starlette", "sqlite3"} & set(loaded)
    assert STATES == rows.STATES
