"""This module logs in to a Redis server, and makes sure that it is fit to hold jobs."""

from typing import Any, Final

from duly.model.errors import StoreError, StoreUnavailable
from duly.store.credentials import fetch_login
from duly.store.redis.address import Address, Node
from duly.store.redis.failures import checked, code_of
from duly.store.redis.layout import channel_name, key_prefix
from duly.store.redis.script import ACCESS_SCRIPT, Scripts
from duly.store.redis.transport.wire import Command, Wire

_COMMANDS: Final = "+@read +@write +@scripting +@pubsub +@connection +time +info +cluster|slots"
_HEROKU_USER: Final = b"h"  # older Heroku URLs have this placeholder, which is no user of the server


def current_login(address: Address) -> tuple[bytes, ...]:
    """Return the arguments of AUTH: from the app's `credentials` function if it has one, or else from the URL."""
    if address.credentials is None:
        return address.login
    user, password = fetch_login(address.credentials)
    return *((user.encode(),) if user else address.login[:-1]), password.encode()


def log_in(wire: Wire, address: Address, namespace: str) -> list[Node]:
    """Log in, check the server and select the database. Return the nodes of its cluster, if it is in one."""
    if login := current_login(address):
        _authenticate(wire, login, rotates=address.credentials is not None)
    info = read_info(wire)
    _check_settings(info, wire.node)
    in_cluster = info.get("cluster_enabled") == "1"
    if address.database:
        if in_cluster:
            raise StoreError(f"Redis at {wire.node} is a cluster, which has only database 0. End the URL with /0.")
        _ask(wire, ("SELECT", address.database), namespace)
    if not in_cluster:
        return []
    return [
        Node((host or b"").decode() or wire.node.host, port)
        for _, _, *nodes in _ask(wire, ("CLUSTER", "SLOTS"), namespace)
        for host, port, *_ in nodes
    ]


def read_info(wire: Wire, *sections: str) -> dict[str, str]:
    """Return the fields of INFO. There are none if the command has been renamed, or is forbidden to this user."""
    reply = wire.call(("INFO", *sections))
    if code_of(reply) == "NOPERM" or (code_of(reply) == "ERR" and "unknown command" in str(reply)):
        return {}
    lines = checked(reply, wire.node).decode(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}


def check_access(wire: Wire, address: Address, namespace: str, scripts: Scripts) -> None:
    """Raise unless this is the namespace's primary, and the user may do all that an exchange does."""
    channel = channel_name(namespace, address.database, "work")
    forbidden = _ask(wire, ("EVAL", ACCESS_SCRIPT, *scripts.keys, channel), namespace)
    if forbidden:
        raise _forbidden(wire.node, b", ".join(forbidden).decode(), namespace)


def _authenticate(wire: Wire, login: tuple[bytes, ...], rotates: bool) -> None:
    reply = wire.call(("AUTH", *login))
    if code_of(reply) == "WRONGPASS" and login[:-1] == (_HEROKU_USER,):
        reply = wire.call(("AUTH", login[-1]))
    if code_of(reply) == "WRONGPASS" and rotates:  # the server and the function may not change at the same moment
        raise StoreUnavailable(f"Redis at {wire.node} refused the login from the app's `credentials` function.")
    checked(reply, wire.node)


def _ask(wire: Wire, command: Command, namespace: str) -> Any:
    reply = wire.call(command)
    if code_of(reply) == "NOPERM":
        raise _forbidden(wire.node, str(command[0]), namespace)
    return checked(reply, wire.node)


def _forbidden(node: Node, commands: str, namespace: str) -> StoreError:
    prefix = key_prefix(namespace)
    return StoreError(
        f"Redis at {node} does not let this user run {commands} for duly. Allow it with: "
        f"ACL SETUSER name ~{prefix}:* &{prefix}:* {_COMMANDS}"
    )


def _check_settings(info: dict[str, str], node: Node) -> None:
    if info.get("redis_mode", info.get("server_mode")) == "sentinel":
        raise StoreError(f"the server at {node} is a Sentinel. Write the URL like redis+sentinel://{node}/service/0.")
    version = info.get("redis_version", "7")
    if int(version.partition(".")[0]) < 7:
        raise StoreError(f"Redis at {node} is version {version}, but duly needs 7.0 or later. Upgrade it.")
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys"):
        raise StoreError(
            f"Redis at {node} has maxmemory-policy {policy}, so it would silently delete jobs when it fills up. Set "
            f"maxmemory-policy to noeviction, or give duly a server that is not also a cache."
        )
