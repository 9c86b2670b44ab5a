"""Logins from the app's `credentials` function may rotate."""

import pytest

import duly
from support.postgres import Database
from support.redis_servers import Cluster, Sentinel, ask
from support.servers import HOST, RedisServer

RULES = ("+@all", "~*", "&*")
WORKER = """
    import pathlib
    app = duly.App({url!r}, namespace={namespace!r}, credentials=lambda: ("ada", pathlib.Path({secret!r}).read_text()))

    @app.task
    def double(n):
        return 2 * n
"""


def rotate_redis(server, password):
    """Give ada a new password, and end the connections that used the old one."""
    ask(server, "ACL", "SETUSER", "ada", "reset", "on", f">{password}", *RULES)
    ask(server, "CLIENT", "KILL", "USER", "ada")


def connections_of(server, user):
    return ask(server, "CLIENT", "LIST").count(f"user={user}")


@pytest.fixture
def rotate(store_kind, own_server):
    if store_kind == "redis":
        return lambda password: rotate_redis(own_server, password)
    db = Database(own_server, "duly")
    db.sql("create role ada superuser login")
    rules = own_server.data / "pg_hba.conf"
    rules.write_text(f"host all ada {HOST}/32 scram-sha-256\n{rules.read_text()}")
    own_server.stop()
    own_server.start()

    def rotate(password):
        db.sql(f"alter role ada password '{password}'")
        db.sql("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'ada'")

    return rotate


def test_producers_and_a_workers_children_follow_a_rotation(own_server, rotate, project, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("first")
    rotate("first")
    shop = project.module(WORKER.format(url=project.url, namespace=project.namespace, secret=str(secret)))
    project.worker().ready()
    assert shop.double.enqueue(1).result(20) == 2
    rotate("second")
    secret.write_text("second")
    assert shop.double.enqueue(2).result(20) == 4


def test_a_stale_login_or_a_failing_function_is_an_outage_that_shows_no_secret(own_server, url, rotate, monkeypatch):
    monkeypatch.setattr("duly.store.batching.request_batcher.RETRY_TIMEOUT", 0)
    rotate("right")
    answers = [("ada", "hunter2"), KeyError("hunter2"), b"hunter2", ("ada", "right")]

    def credentials():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    with duly.App(url, credentials=credentials) as app:
        for kind, complaint in [
            (duly.StoreUnavailable, "refused the login from the app's `credentials` function"),
            (duly.StoreUnavailable, "`credentials` function raised KeyError"),
            (duly.StoreError, "must return a password"),
        ]:
            with pytest.raises(kind, match=complaint) as raised:
                app.send("work")
            assert raised.type is kind
            assert "hunter2" not in str(raised.value)
        assert app.send("work").created


@pytest.mark.parametrize("written", ["ada@", "ada:outdated@"])
def test_a_function_that_gives_only_a_password_goes_with_the_urls_user(redis_server, written):
    with RedisServer() as server:
        rotate_redis(server, "right")
        with duly.App(f"redis://{written}{HOST}:{server.port}", credentials=lambda: "right") as app:
            listener = app.core.client.store.listener("work")
            listener.wait()
            app.send("work")
            assert connections_of(server, "ada") == 2
            listener.close()


def test_sentinels_are_offered_the_functions_login(redis_server):
    with (
        RedisServer() as primary,
        Sentinel(primary, "requirepass other", f"user ada on >first {' '.join(RULES)}") as sentinel,
    ):
        login = ["ada", "first"]
        rotate_redis(primary, "first")
        with duly.App(sentinel.url, credentials=lambda: login) as app:
            app.send("work")
            ask(sentinel, "ACL", "SETUSER", "ada", "resetpass", ">second", password="other")
            rotate_redis(primary, "second")
            login[1] = "second"
            app.send("work")
            assert (app.counts()["ready"], connections_of(primary, "ada")) == (2, 1)


@pytest.mark.slow
def test_each_node_of_a_cluster_gets_the_functions_login(redis_server):
    with Cluster("duly:{duly}") as cluster:
        login = ["ada", ""]
        with duly.App(cluster.other.url, credentials=lambda: login) as app:
            for login[1] in ("first", "second"):
                for node in cluster.nodes:
                    rotate_redis(node, login[1])
                app.send("work")
            assert (app.counts()["ready"], connections_of(cluster.owner, "ada")) == (2, 1)


def test_an_async_function_is_refused_and_sqlite_needs_none(tmp_path):
    async def fetch(): ...

    for credentials in (fetch, "hunter2"):
        with pytest.raises(duly.InvalidOption, match="plain function") as raised:
            duly.App("redis://", credentials=credentials)
        assert "hunter2" not in str(raised.value)
    with duly.App(f"sqlite:///{tmp_path}/jobs.db", credentials=lambda: 1 / 0) as app:
        assert app.send("work").created
