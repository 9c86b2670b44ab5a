"""PostgreSQL URLs are read as people and other tools write them, and no error shows a password."""

import pytest

from duly.model.errors import InvalidOption
from duly.store.postgres.address import parse_url
from duly.store.urls import open_store

ALWAYS = {"client_encoding": "UTF8", "fallback_application_name": "duly"}


@pytest.mark.parametrize(
    "scheme",
    [
        *("postgresql", "postgres", "POSTGRES", "postgresql+psycopg", "postgresql+psycopg2", "postgresql+asyncpg"),
        *("postgis", "pgsql", "psql", "timescale", "jdbc:postgresql"),
    ],
)
def test_every_spelling_of_the_scheme_is_the_same_store(scheme):
    assert open_store(f" '{scheme}://ada:secret@db:5433/shop' ", "duly").description == "postgresql://ada@db:5433/shop"


@pytest.mark.parametrize(
    ("rest", "parameters"),
    [
        ("", {}),
        ("/shop", {"dbname": "shop"}),
        ("db/shop/", {"host": "db", "dbname": "shop"}),
        ("[::1]:5433", {"host": "::1", "port": "5433"}),
        ("%2Frun%2Fpg/my%20shop", {"host": "/run/pg", "dbname": "my shop"}),
        ("/shop?host=/run/pg", {"host": "/run/pg", "dbname": "shop"}),
        ("ada@corp:pw@db", {"user": "ada@corp", "password": "pw", "host": "db"}),
        ("db?user=ada@corp&password=p@ss+1", {"host": "db", "user": "ada@corp", "password": "p@ss+1"}),
        ("db?options=-c+work_mem%3D8MB", {"host": "db", "options": "-c work_mem=8MB"}),
        ("db?ssl=true&pgbouncer=true", {"host": "db", "sslmode": "require"}),
        ("a:1,b", {"host": "a,b", "port": "1,", "target_session_attrs": "read-write"}),
        ("?host=a:1&host=b:2", {"host": "a,b", "port": "1,2", "target_session_attrs": "read-write"}),
        ("db?schema=public&connection_limit=5&pool_timeout=2", {"host": "db"}),
        ("db?sslaccept=strict&sslcert=/ca.pem", {"host": "db", "sslmode": "verify-full", "sslrootcert": "/ca.pem"}),
        ("db?sslmode=require&supa=base-pooler.x", {"host": "db", "sslmode": "require"}),
        (
            "db?channel_binding=require&options=endpoint%3De",
            {"host": "db", "channel_binding": "require", "options": "endpoint=e"},
        ),
        ("db?sslmode=no-verify", {"host": "db", "sslmode": "require"}),
        ("db?sslmode=verify-full&ssl=true", {"host": "db", "sslmode": "verify-full"}),
        ("/?unix_sock=/cloudsql/a:b:c/.s.PGSQL.5433", {"host": "/cloudsql/a:b:c", "port": "5433"}),
        ("db?sslrootcert=system", {"host": "db", "sslrootcert": "system"}),
    ],
)
def test_a_url_gives_libpq_its_parameters(rest, parameters):
    assert parse_url(f"postgresql://{rest}").parameters == ALWAYS | parameters


def test_a_jdbc_url_has_names_and_escapes_of_its_own():
    address = parse_url("jdbc:postgresql://db/shop?user=ada&password=a+b%2B&ApplicationName=web&currentSchema=shop")
    given = {"host": "db", "dbname": "shop", "user": "ada", "password": "a b+", "application_name": "web"}
    assert address.parameters == ALWAYS | given


def test_libpqs_settings_stand_for_a_url():
    settings = "host=db port=5433 dbname = shop user=ada password='a://b c'"
    assert open_store(settings, "duly").description == "postgresql://ada@db:5433/shop"
    assert parse_url(settings).parameters["password"] == "a://b c"
    with pytest.raises(InvalidOption, match="cannot read the PostgreSQL settings") as caught:
        open_store("host=db password=two hunter2", "duly")
    assert "hunter2" not in str(caught.value)


def test_relative_paths_start_where_the_url_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_url("postgresql://db?sslrootcert=ca.pem").parameters["sslrootcert"] == str(tmp_path / "ca.pem")


@pytest.mark.parametrize(
    ("written", "meant"),
    [(raw, raw) for raw in ("p@ss", "a/b", "a#b", "a?b=c", "a:b", "100%", "%zz", "%ff", "a b+c", "[x]", "ü", ",")]
    + [("p%40ss%2F%25", "p@ss/%")],
)
def test_a_password_may_hold_anything_and_is_never_shown(written, meant):
    address = parse_url(f"postgresql://ada:{written}@db/shop?sslmode=require")
    usual = {"user": "ada", "host": "db", "dbname": "shop", "sslmode": "require"}
    assert address.parameters == ALWAYS | usual | {"password": meant}
    assert repr(address) == "Address(description='postgresql://ada@db/shop')"


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        ("ada:hunter2", "host or port"),
        ("ada:hunter2@db:99999", "host or port"),
        ("ada:hunter2@db?sslmod=require", "`sslmod`"),
        ("db?password=a&hunter2=b", "%26"),
        ("ada:hunter2%00@db", "NUL"),
        ("ada:hunter2@db?connect_timeout=soon", "connect_timeout"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(rest, complaint):
    with pytest.raises(InvalidOption, match=complaint) as caught:
        open_store(f"postgresql://{rest}", "duly")
    assert "hunter2" not in str(caught.value)
