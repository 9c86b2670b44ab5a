"""This module parses a Redis URL. No error quotes the URL, since the password of a malformed one could be anywhere."""

import os
import re
from dataclasses import dataclass, field
from typing import Final, NamedTuple
from urllib.parse import unquote, unquote_to_bytes

from duly.model.errors import InvalidOption
from duly.store.credentials import Credentials

# Each spelling of a scheme, and duly's own.
_SCHEMES: Final = {
    **dict.fromkeys(("redis", "valkey", "rediscache", "rediscluster", "redis+cluster", "redis-cluster"), "redis"),
    **dict.fromkeys(("rediss", "valkeys", "redisscluster", "rediss+cluster", "rediss-cluster"), "rediss"),
    **dict.fromkeys(("redis+sentinel", "valkey+sentinel", "redis-sentinel", "sentinel"), "redis+sentinel"),
    **dict.fromkeys(("rediss+sentinel", "valkeys+sentinel", "rediss-sentinel"), "rediss+sentinel"),
    **dict.fromkeys(("unix", "redis+socket", "redis-socket", "redis+unix", "valkey+socket", "valkey+unix"), "unix"),
}
_TLS_FILES: Final = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS: Final = (*_TLS_FILES, "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_LOGIN_OPTIONS: Final = ("username", "password", "sentinel_username", "sentinel_password")
_OPTIONS: Final = ("db", "replicas", "volatile", "master_name", *_LOGIN_OPTIONS, "ssl", *_TLS_OPTIONS)
_ALIASES: Final = {
    "database": "db",
    "virtual_host": "db",
    "user": "username",
    "pass": "password",
    "tls": "ssl",
    "service_name": "master_name",
    "sentinelMasterId": "master_name",
}
# A URL is often shared with other clients. These tune them, and mean nothing here.
_IGNORED: Final = (
    "client_class",
    "client_name",
    "compressor",
    "decode_responses",
    "encoding",
    "encoding_errors",
    "family",
    "global_keyprefix",
    "health_check_interval",
    "ignore_exceptions",
    "is_master",
    "key_prefix",
    "lib_name",
    "lib_version",
    "max_connections",
    "parser_class",
    "pool_class",
    "protocol",
    "retry_on_error",
    "retry_on_timeout",
    "serializer",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_read_size",
    "socket_timeout",
    "timeout",
    "visibility_timeout",
)
_KNOWN: Final = (*_OPTIONS, *_ALIASES, *_IGNORED)
# People paste passwords without escaping them, so the credentials end at the first @ after which the rest makes sense.
_URL: Final = re.compile(
    rf"(?:(?P<credentials>.*?)@)??(?P<nodes>[^@/?#]*)(?P<path>/[^@?#]*)?"
    rf"(?:\?(?P<query>[^@]*|(?:{'|'.join(_KNOWN)})=.*))?",
    re.DOTALL,
)
_NODE: Final = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>(?:[\w-]{1,63}(?:\.|(?![\w-])))*))(?::(?P<port>[0-9]{0,5}))?"
)
_SWITCHES: Final = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_CERT_REQS: Final = _SWITCHES | {"none": False, "optional": True, "required": True, "2": True}


class Node(NamedTuple):
    """A server's host and port, or the path of its Unix socket and the port 0."""

    host: str
    port: int

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Tls:
    """The TLS options of a URL."""

    ca_file: str | None
    ca_folder: str | None
    cert_file: str | None
    key_file: str | None
    key_password: str = field(repr=False)
    verify: bool
    check_hostname: bool


@dataclass(frozen=True)
class Address:
    """A parsed URL. If there is a `service`, the `nodes` are sentinels. A login is the arguments of AUTH, or empty."""

    nodes: tuple[Node, ...]
    service: str
    database: int
    replicas: int
    volatile: bool
    tls: Tls | None
    login: tuple[bytes, ...] = field(repr=False)
    sentinel_login: tuple[bytes, ...] = field(repr=False)
    credentials: Credentials | None = field(repr=False)

    def __str__(self) -> str:
        if not self.nodes[0].port:
            return f"unix://{self.nodes[0]}?db={self.database}"
        scheme = ("rediss" if self.tls else "redis") + ("+sentinel" if self.service else "")
        service = f"/{self.service}" if self.service else ""
        return f"{scheme}://{','.join(map(str, self.nodes))}{service}/{self.database}"


def parse_url(url: str, credentials: Credentials | None = None) -> Address:
    written, _, rest = url.partition("://")
    if (scheme := _SCHEMES.get(written)) is None:
        usual = ", ".join(dict.fromkeys(_SCHEMES.values()))
        raise InvalidOption(f"duly has no store for {written}:// URLs. For Redis, use one of {usual}.")
    sentinel = scheme.endswith("+sentinel")
    example = f"{scheme}://:password@" + ("host1:26379,host2:26379/service/0" if sentinel else "localhost:6379/0")
    if scheme == "unix":
        example = "unix:///run/redis/redis.sock?db=0"
    # Celery and Django name several servers with a whole URL for each.
    matches = [_URL.fullmatch(each) for each in re.split(rf"[;,]\s*{re.escape(written)}://", rest)]
    if not all(matches):
        raise InvalidOption(f"cannot read the Redis URL. Write it like {example}.")
    urls = list(filter(None, matches))
    options = _options("&".join(each["query"] or "" for each in urls))

    nodes: tuple[Node, ...]
    if scheme == "unix" or (not urls[0]["nodes"] and (urls[0]["path"] or "").endswith(".sock")):
        nodes, path = (_socket(urls[0]["nodes"], urls[0]["path"] or "", example),), []
    else:
        hosts = ",".join(each["nodes"] for each in urls).split(",")
        nodes = tuple(_node(host, 26379 if sentinel else 6379, example) for host in hosts)
        longest_path = max((each["path"] or "" for each in urls), key=len)
        path = [unquote(segment) for segment in longest_path.split("/") if segment]
    service = _service(written, path, options, example) if sentinel else ""

    # As for redis-cli, credentials without a colon are a password.
    user, colon, password = (urls[0]["credentials"] or "").partition(":")
    if not colon:
        user, password = ("", user) if credentials is None else (user, "")
    return Address(
        nodes=nodes,
        service=service,
        database=_number(unquote(options.get("db", "/".join(path) or "0")), "database", example),
        replicas=_number(options.get("replicas", "0"), "`replicas`", f"{example}?replicas=1"),
        volatile=_switch(options, "volatile", False),
        tls=_tls(scheme, options),
        login=_login(options.get("username", user), options.get("password", password)),
        sentinel_login=_login(options.get("sentinel_username", ""), options.get("sentinel_password", "")),
        credentials=credentials,
    )


def _options(query: str) -> dict[str, str]:
    """Return the options of a query string by duly's names for them. The values stay escaped."""
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    options = {_ALIASES.get(name, name): value for name, _, value in pairs}
    if options.keys() - _KNOWN:
        raise InvalidOption(f"the Redis URL has an option that duly does not know. It knows {', '.join(_OPTIONS)}.")
    return options


def _socket(host: str, path: str, example: str) -> Node:
    path = unquote(path)
    if host not in ("", "localhost", ".", "..") or not path.strip("/") or "\0" in path:
        raise InvalidOption(f"the Redis URL needs the path of a socket, after three slashes. Write it like {example}.")
    return Node(os.path.abspath(host + path if host.startswith(".") else "/" + path.lstrip("/")), 0)


def _node(text: str, default_port: int, example: str) -> Node:
    found = _NODE.fullmatch(text.strip())
    if found is None or not 0 < (port := int(found["port"] or default_port)) < 2**16:
        raise InvalidOption(f"the Redis URL has a bad host or port. Write it like {example}.")
    return Node(found["ipv6"] or found["name"] or "localhost", port)


def _service(scheme: str, path: list[str], options: dict[str, str], example: str) -> str:
    """Return the name by which the sentinels know the primary. If it is in `path`, it is removed from there."""
    if service := unquote(options.get("master_name", "")):
        return service
    if not path or (scheme == "sentinel" and path[0].isdecimal()):  # Celery's URL has only the database
        raise InvalidOption(
            f"a Sentinel URL needs the name of the service. Add ?master_name=NAME, or write it like {example}."
        )
    return path.pop(0)


def _number(text: str, what: str, example: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InvalidOption(f"the Redis URL's {what} must be a whole number, as in {example}.")
    return int(text)


def _switch(options: dict[str, str], name: str, default: bool) -> bool:
    if (on := _SWITCHES.get(options[name].lower()) if name in options else default) is None:
        raise InvalidOption(f"the Redis URL's `{name}` must be true or false.")
    return on


def _login(user: str, password: str) -> tuple[bytes, ...]:
    parts = (user, password) if user else (password,) if password else ()
    return tuple(unquote_to_bytes(part.encode(errors="surrogateescape")) for part in parts)


def _tls(scheme: str, options: dict[str, str]) -> Tls | None:
    if not (_switch(options, "ssl", False) or scheme.startswith("rediss")):
        if options.keys() & _TLS_OPTIONS:
            raise InvalidOption(f"the Redis URL has ssl_ options, but {scheme}:// is not encrypted. Use rediss.")
        return None
    verify = _CERT_REQS.get(options.get("ssl_cert_reqs", "required").lower().rpartition("cert_")[2])
    if verify is None:
        raise InvalidOption("the Redis URL's `ssl_cert_reqs` must be required or none.")
    ca_file, ca_folder, cert_file, key_file = (
        os.path.abspath(unquote(path)) if (path := options.get(name)) else None for name in _TLS_FILES
    )
    if key_file and not cert_file:
        raise InvalidOption("the Redis URL has `ssl_keyfile` but no `ssl_certfile`. Add the client's certificate.")
    check_hostname = _switch(options, "ssl_check_hostname", True) and verify
    return Tls(
        ca_file, ca_folder, cert_file, key_file, unquote(options.get("ssl_password", "")), verify, check_hostname
    )
