"""This module turns a URL into libpq's parameters.

libpq's own parser is not used for URLs: it misreads unescaped passwords, and quotes them in its errors.
"""

import os
import re
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import unquote

from psycopg import ProgrammingError, pq
from psycopg.conninfo import conninfo_to_dict

from duly.model.errors import InvalidOption
from duly.store.credentials import Credentials
from duly.store.postgres.url_dialects import FOREIGN_PARAMETERS, in_libpq_terms

_KEYWORDS: Final = frozenset(option.keyword.decode() for option in pq.Conninfo.get_defaults())
_PARAMETERS: Final = _KEYWORDS | FOREIGN_PARAMETERS
_FILES: Final = ("passfile", "sslcert", "sslcrl", "sslcrldir", "sslkey", "sslrootcert")
_FIRST_PARAMETER: Final = re.compile(rf"\?(?:{'|'.join(sorted(_PARAMETERS))})=")
_HOST: Final = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]\s]*))(?::(?P<port>\d{0,5}))?")
_EXAMPLE: Final = "postgresql://user:password@host:5432/database?sslmode=require"


@dataclass(frozen=True)
class Address:
    """Where a database is, and how to log in. `description` holds no password."""

    description: str
    parameters: dict[str, str] = field(repr=False)
    credentials: Credentials | None = field(default=None, repr=False)


def parse_url(url: str, credentials: Credentials | None = None) -> Address:
    """Read a URL, or libpq's other form, `host=db dbname=shop`."""
    hosts, parameters = _split_url(url) if re.match(r"[\w:+-]+://", url) else ("", _split_settings(url))
    if "\0" in url or any("\0" in value for value in parameters.values()):
        raise InvalidOption("the PostgreSQL URL holds a NUL character. If %00 is part of a password, write %2500.")
    if not re.fullmatch(r"-?\d+", parameters.get("connect_timeout", "0")):
        raise InvalidOption("connect_timeout in the PostgreSQL URL must be a whole number of seconds, such as 5.")
    for key in _FILES:  # so that os.chdir changes nothing. "system" and "ENGINE:KEY" are not paths
        if (path := parameters.get(key)) and path != "system" and ":" not in path:
            parameters[key] = os.path.abspath(os.path.expanduser(path))

    if "," in parameters.get("host", ""):
        parameters.setdefault("target_session_attrs", "read-write")
    parameters.setdefault("fallback_application_name", "duly")
    parameters["client_encoding"] = "UTF8"
    who = f"{parameters['user']}@" if "user" in parameters else ""
    where = hosts or ":".join(parameters[key] for key in ("host", "port") if key in parameters)
    return Address(f"postgresql://{who}{where}/{parameters.get('dbname', '')}", parameters, credentials)


def _split_settings(text: str) -> dict[str, str]:
    try:
        return {key: str(value) for key, value in conninfo_to_dict(text).items()}
    except (ProgrammingError, UnicodeError):  # its message may quote a password
        raise InvalidOption(
            "cannot read the PostgreSQL settings. Write them like host=db dbname=shop password='two words', with only "
            "keywords that libpq knows."
        ) from None


def _split_url(url: str) -> tuple[str, dict[str, str]]:
    """Return the URL's hosts as they are written, and all its parameters."""
    rest = url.partition("://")[2]
    # A password may hold any of "@/?#:", and a parameter may hold "@". So the login ends at the last "@" before the
    # first "?" that a real parameter follows.
    query_start = _FIRST_PARAMETER.search(rest)
    login = rest[: query_start.start() if query_start else None].rpartition("@")[0]
    location, _, query = rest[len(login) :].removeprefix("@").partition("?")
    hosts, _, database = location.partition("/")
    user, _, password = login.partition(":")

    given = {"user": _decode(user), "password": _decode(password), "dbname": _decode(database.rstrip("/"))}
    given |= _parse_hosts(hosts)
    parameters = {key: value for key, value in given.items() if value.strip(",") or (key == "password" and value)}
    return hosts, parameters | _parse_query(query.replace("+", "%20") if url.startswith("jdbc:") else query)


def _decode(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text  # its "%" was meant as it stands


def _parse_hosts(hosts: str) -> dict[str, str]:
    names, ports = [], []
    for host in hosts.split(","):
        found = _HOST.fullmatch(host)
        if found is None or not 0 < int(found["port"] or 1) < 2**16:
            raise InvalidOption(f"the PostgreSQL URL has a bad host or port. Write it like {_EXAMPLE}.")
        names.append(_decode(found["ipv6"] or found["name"]))
        ports.append(found["port"] or "")
    return {"host": ",".join(names), "port": ",".join(ports)}


def _parse_query(query: str) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        key, equals, value = pair.partition("=")
        if key not in _PARAMETERS or not equals:
            # After a password, it could be the rest of that password.
            named = f" `{key}`" if equals and key.isidentifier() and "password=" not in query else ""
            raise InvalidOption(
                f"the PostgreSQL URL has a parameter{named} that libpq does not know. Write it like {_EXAMPLE}, "
                f'with %26 for any "&" in a value.'
            )
        value = _decode(value.replace("+", " ") if key == "options" else value)
        is_another_host = key == "host" and key in parameters  # how SQLAlchemy lists several
        parameters[key] = f"{parameters[key]},{value}" if is_another_host else value
    parameters = {key: value for key, value in in_libpq_terms(parameters).items() if key in _KEYWORDS}
    if re.search(r"^[^:/]+:\d+(,|$)", parameters.get("host", "")):
        parameters |= _parse_hosts(parameters["host"])
    return parameters
