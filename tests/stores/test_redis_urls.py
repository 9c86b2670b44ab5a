"""Redis URLs are read as people and other tools write them, and no error shows a password."""

import pytest

from duly.model.errors import InvalidOption
from duly.store.redis.address import parse_url
from duly.store.urls import open_store


@pytest.mark.parametrize(
    ("url", "description"),
    [
        ("redis://", "redis://localhost:6379/0"),
        ("redis://cache", "redis://cache:6379/0"),
        (" 'REDIS://cache:7000/'\n", "redis://cache:7000/0"),
        ("redis://:7000/3/", "redis://localhost:7000/3"),
        ("redis://my_cache.internal.?db=4", "redis://my_cache.internal.:6379/4"),
        ("redis://[::1]:7000/1", "redis://[::1]:7000/1"),
        ("redis://a:1, b:2", "redis://a:1,b:2/0"),
        ("redis://cache/0?health_check_interval=30&decode_responses=True", "redis://cache:6379/0"),
        ("rediss://ada:secret@cache/2?ssl_cert_reqs=CERT_NONE", "rediss://cache:6379/2"),
        ("redis+sentinel://:secret@a,b:2/jobs", "redis+sentinel://a:26379,b:2/jobs/0"),
        ("rediss+sentinel://a/jobs/5?sentinel_password=secret", "rediss+sentinel://a:26379/jobs/5"),
        ("unix://ada:secret@/run/redis.sock?db=2", "unix:///run/redis.sock?db=2"),
        ("redis+socket:///run/redis.sock?virtual_host=3", "unix:///run/redis.sock?db=3"),
        ("rediscache:///run/redis.sock", "unix:///run/redis.sock?db=0"),
        ("valkey://cache/1", "redis://cache:6379/1"),
        ("valkeys://cache?ssl_cert_reqs=ssl.CERT_NONE", "rediss://cache:6379/0"),
        ("redis://cache?ssl=True&family=0&timeout=5", "rediss://cache:6379/0"),
        ("rediscache://cache/1?client_class=django_redis.client.DefaultClient&password=a", "redis://cache:6379/1"),
        ("redis://:secret@a:1/2,redis://:secret@b:3/2", "redis://a:1,b:3/2"),
        ("rediscluster://a:1;rediscluster://b:2", "redis://a:1,b:2/0"),
        ("sentinel://:secret@a/4;sentinel://:secret@b/4?master_name=jobs", "redis+sentinel://a:26379,b:26379/jobs/4"),
        ("redis-sentinel://a,b/4?sentinelMasterId=jobs", "redis+sentinel://a:26379,b:26379/jobs/4"),
    ],
)
def test_a_url_as_people_write_it(url, description):
    assert open_store(url, "duly").description == description


@pytest.mark.parametrize("password", ["p@ss", "a/b", "12/3", "a?b=c", "a#b", "a:b", "@/?#:[]&+= ü", "100%", "x@h/0"])
def test_a_password_need_not_be_escaped(password):
    address = parse_url(f"redis://ada:{password}@cache:7000/2?replicas=1")
    assert address.login == (b"ada", password.encode())
    assert (str(address), address.replicas) == ("redis://cache:7000/2", 1)


@pytest.mark.parametrize(
    ("url", "login"),
    [
        ("redis://cache", ()),
        ("redis://:@cache", ()),
        ("redis://secret@cache", (b"secret",)),
        ("redis://:a%40b%25%ff@cache", (b"a@b%\xff",)),
        ("redis://ada:@cache", (b"ada", b"")),
        ("redis://cache/0?password=a@b+c&username=ada", (b"ada", b"a@b+c")),
    ],
)
def test_where_credentials_may_stand(url, login):
    assert parse_url(url).login == login


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("redis://:hunter2", "bad host or port"),
        ("redis://:hunter2@cache:70000", "bad host or port"),
        ("redis://:hunter2@" + "a" * 100 + "!", "bad host or port"),
        ("redis://:hunter2@" + "a" * 100, "bad host or port"),
        ("redis://:hunter2@cache/jobs", "database must be a whole number"),
        ("redis://:hunter2@cache/0/1", "database must be a whole number"),
        ("redis://:hunter2@cache/0#x", "cannot read"),
        ("redis://cache?hunter2", "option that duly does not know"),
        ("redis://:hunter2@cache?replicas=-1", "`replicas` must be a whole number"),
        ("redis://:hunter2@cache?ssl_ca_certs=ca.pem", "Use rediss"),
        ("rediss://:hunter2@cache?ssl_cert_reqs=maybe", "required or none"),
        ("rediss://:hunter2@cache?ssl_keyfile=key.pem", "no `ssl_certfile`"),
        ("redis+sentinel://:hunter2@a,b", "name of the service"),
        ("redis+udp://:hunter2@cache", "use one of redis, rediss"),
        ("redis+socket://:hunter2@cache", "path of a socket"),
        ("unix://:hunter2/run/redis.sock", "path of a socket"),
        ("sentinel://:hunter2@a/0;sentinel://:hunter2@b/0", "master_name"),
        ("redis://:hunter2@cache?volatile=maybe", "`volatile` must be true or false"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, complaint):
    with pytest.raises(InvalidOption, match=complaint) as raised:
        open_store(url, "duly")
    assert "hunter2" not in str(raised.value)


def test_relative_paths_start_where_the_url_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_url("unix://./redis.sock").nodes[0].host == str(tmp_path / "redis.sock")
    assert parse_url("rediss://cache?ssl_ca_certs=ca.pem").tls.ca_file == str(tmp_path / "ca.pem")


def test_an_address_does_not_print_its_passwords():
    assert "hunter2" not in repr(parse_url("redis+sentinel://:hunter2@a/jobs?sentinel_password=hunter2"))


def test_within_says_why_redis_cannot_join_a_transaction():
    with pytest.raises(InvalidOption, match="Redis, which cannot take part in your database's transaction"):
        open_store("redis://", "duly").within(object())
