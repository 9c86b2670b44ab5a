"""The store reaches Redis with passwords, ACL users and TLS, and explains each refusal."""

import shutil
from tempfile import TemporaryDirectory
from urllib.parse import quote

import pytest

from duly.model.errors import StoreError, StoreUnavailable
from duly.model.reads import JobsById, JobsInLane
from duly.model.writes import Post, Put
from duly.store.contract import ANYTHING
from support.redis_clients import clients_fixture  # noqa: F401
from support.redis_servers import ask, make_certificate, tls_server
from support.sender import acknowledge, ids, ids_of, insert, move
from support.servers import HOST, RedisServer

PASSWORD = "hunter2@/?#:% ü"


def assert_refused_for_good(clients, url, complaint):
    for attempt in (clients.sender(url).exchange, clients.listener(url).wait):
        with pytest.raises(StoreError, match=complaint) as raised:
            attempt()
        assert not isinstance(raised.value, StoreUnavailable)
        assert "hunter2" not in str(raised.value)
    return str(raised.value)


def assert_works(clients, url):
    sender, listener = clients.sender(url), clients.listener(url)
    assert listener.wait() == [ANYTHING]
    body = bytes(range(256)) * 2**14
    sender.apply(insert(1, body=body), wake=["mail"])
    assert listener.wait() == ["mail"]
    assert [job.body for job in sender.take("mail")] == [body]


@pytest.mark.parametrize("written", [PASSWORD, quote(PASSWORD, safe="")])
def test_a_password_with_special_characters(clients, written):
    with RedisServer("--requirepass", PASSWORD) as server:
        assert_works(clients, f"redis://:{written}@{HOST}:{server.port}")


def test_a_unix_socket(clients):
    with TemporaryDirectory() as folder, RedisServer("--unixsocket", f"{folder}/redis.sock") as server:
        assert_works(clients, f"unix://{folder}/redis.sock?db=2")
        assert "db2" in ask(server, "INFO", "keyspace")
        with pytest.raises(StoreUnavailable, match=r"missing\.sock"):
            clients.sender(f"unix://{folder}/missing.sock").apply()


def test_the_placeholder_user_of_an_older_heroku_url(clients):
    with RedisServer("--requirepass", "right") as server:
        assert_works(clients, f"redis://h:right@{HOST}:{server.port}")
        assert_refused_for_good(clients, f"redis://h:hunter2@{HOST}:{server.port}", "refused the user name or password")


def test_a_wrong_or_missing_password_is_no_outage(clients):
    with RedisServer("--requirepass", "right") as server:
        assert_refused_for_good(clients, f"redis://:hunter2@{HOST}:{server.port}", "refused the user name or password")
        assert_refused_for_good(clients, server.url, "wants a password")


def test_a_password_that_the_server_does_not_expect_is_not_quoted_back(clients, redis_server):
    assert_refused_for_good(clients, f"redis://:hunter2@{HOST}:{redis_server.port}", "without any password configured")
    with RedisServer("--rename-command", "AUTH", "") as server:
        assert_refused_for_good(clients, f"redis://:hunter2@{HOST}:{server.port}", "unknown command")


@pytest.mark.parametrize(
    ("rules", "forbidden"),
    [("+@all ~*", "SPUBLISH"), ("+@all -zadd ~* &*", "ZADD"), ("+@all &*", "EVAL")],
)
def test_a_user_who_may_do_too_little_is_refused_before_any_write_and_told_the_fix(clients, rules, forbidden):
    with RedisServer() as server:
        url = f"redis://ada:hunter2@{HOST}:{server.port}/1"
        ask(server, "ACL", "SETUSER", "ada", "on", ">hunter2", *rules.split())
        message = assert_refused_for_good(clients, url, f"does not let this user run {forbidden} for")
        assert "db1" not in ask(server, "INFO", "keyspace")

        ask(server, "ACL", "SETUSER", "ada", "reset", "on", ">hunter2", *message.partition("SETUSER name")[2].split())
        assert_works(clients, url)


def test_the_check_of_a_user_covers_every_command_that_exchanges_run(clients):
    with RedisServer() as server:
        sender = clients.sender(server.url)
        sender.apply(insert(1, label="a"), insert(2, "scheduled"), Put("key", b"", expires=-1), Post("kind", "k", b""))
        jobs = sender.take("mail")
        sender.apply(reads=[JobsById(ids(1), watch=True), JobsInLane("running", "worker", 5)])
        sender.apply(*(move(job, "done") for job in jobs), acknowledge(*sender.inboxes("kind")))
        sender.now += 5
        sender.apply(prune=10)
        used = {line[8:].partition(":")[0] for line in ask(server, "INFO", "commandstats").splitlines()[1:]}
        assert {"zunionstore", "smismember", "spublish"} <= used

        for command in used - {"ping", "eval", "info"}:
            ask(server, "ACL", "SETUSER", "ada", "reset", "on", ">hunter2", "+@all", "~*", "&*", f"-{command}")
            assert_refused_for_good(clients, f"redis://ada:hunter2@{HOST}:{server.port}", f"run {command.upper()} for")


def test_databases_share_neither_jobs_nor_notifications(clients, redis_server):
    urls = [f"redis://{HOST}:{redis_server.port}/{database}" for database in (1, 2)]
    one, two, listener = clients.sender(urls[0]), clients.sender(urls[1]), clients.listener(urls[1])
    listener.wait()
    one.apply(insert(1), wake=["one"])
    two.apply(insert(2), wake=["two"])
    assert listener.wait() == ["two"]
    assert ids_of(two.take("mail")) == ids(2)
    assert_refused_for_good(clients, f"redis://{HOST}:{redis_server.port}/99", "DB index is out of range")


@pytest.fixture
def certificate(tmp_path):
    if shutil.which("openssl") is None:
        pytest.skip("openssl is not installed")
    return make_certificate(tmp_path, "server")


def test_tls_with_a_private_authority(clients, certificate):
    with tls_server(*certificate, "--tls-auth-clients", "no") as (_, url):
        assert_works(clients, f"{url}?ssl_ca_certs={certificate[0]}")


def test_certificates_are_checked_unless_the_url_says_otherwise(clients, certificate):
    with tls_server(*certificate, "--tls-auth-clients", "no") as (_, url):
        assert_refused_for_good(clients, url, "cannot trust the certificate.*ssl_ca_certs")
        clients.sender(f"{url}?ssl_cert_reqs=none").apply()

        by_another_name = f"{url.replace(HOST, 'localhost')}?ssl_ca_certs={certificate[0]}"
        assert_refused_for_good(clients, by_another_name, "Hostname mismatch")
        clients.sender(f"{by_another_name}&ssl_check_hostname=false").apply()

        assert_refused_for_good(clients, f"{url}?ssl_ca_certs={certificate[0]}.missing", "cannot load")


def test_tls_with_a_client_certificate(clients, certificate):
    with tls_server(*certificate) as (_, url):
        url += f"?ssl_ca_certs={certificate[0]}"
        with pytest.raises(StoreError):  # the server's alert races with its closing of the connection
            clients.sender(url).apply()
        assert_works(clients, f"{url}&ssl_certfile={certificate[0]}&ssl_keyfile={certificate[1]}")


def test_a_tls_server_that_is_killed_is_an_outage(clients, certificate):
    with tls_server(*certificate, "--tls-auth-clients", "no") as (server, url):
        sender, listener = clients.sender(f"{url}?ssl_cert_reqs=none"), clients.listener(f"{url}?ssl_cert_reqs=none")
        sender.apply(insert(1))
        listener.wait()
        server.kill()
        for attempt in (sender.exchange, listener.wait):
            with pytest.raises(StoreUnavailable):
                attempt()
        server.start()
        assert sender.lane("ready", "mail") == ids(1)
