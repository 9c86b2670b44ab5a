"""This module turns Redis's error replies into `StoreError`s that say what to do."""

from typing import Any, Final

from hiredis import ReplyError

from duly.model.errors import StoreError, StoreFull, StoreUnavailable
from duly.store.redis.address import Node
from duly.store.redis.layout import FORMAT
from duly.store.scripts import check_format

_MOVING: Final = "its cluster is moving this namespace to another node"
_TRANSIENT: Final = {
    "ASK": _MOVING,
    "TRYAGAIN": _MOVING,
    "BUSY": "it is busy with a long script",
    "CLUSTERDOWN": "its cluster is down",
    "LOADING": "it is loading its data",
    "MASTERDOWN": "it is a replica that has lost its primary",
    "MISCONF": "it cannot write to its disk, and takes no writes until it can",
    "NOREPLICAS": "it has fewer replicas than its min-replicas-to-write",
    "READONLY": "it is a replica, not the primary",
    "UNBLOCKED": "it has just become a replica",
}


class Moved(StoreUnavailable):
    """Nothing ran, because another node of the cluster has the namespace."""

    def __init__(self, node: Node) -> None:
        super().__init__(f"the Redis cluster has moved this namespace to {node}.")
        self.node = node


def code_of(reply: object) -> str:
    """Return the code that starts an error reply, or "" for any other reply."""
    return str(reply).partition(" ")[0] if isinstance(reply, ReplyError) else ""


def checked(reply: Any, node: Node) -> Any:
    """Return the reply, or raise the matching `StoreError` if it is an error."""
    if not isinstance(reply, ReplyError):
        return reply
    # An unknown command's error goes on to quote its arguments, which may be a password or a job.
    text = str(reply).partition(", with args")[0]
    code, _, detail = text.partition(" ")
    if code == "MOVED":
        host, _, port = detail.partition(" ")[2].rpartition(":")
        raise Moved(Node(host or node.host, int(port)))
    if code in _TRANSIENT:
        raise StoreUnavailable(f"Redis at {node} cannot be used for now: {_TRANSIENT[code]} ({code}).")
    if detail.startswith("max number of clients"):
        raise StoreUnavailable(f"Redis at {node} has as many clients as its maxclients allows.")
    if code == "OOM":
        raise StoreFull(
            f"Redis at {node} has reached its maxmemory, so it takes no new jobs. Raise maxmemory, run more workers, "
            f"or remove dead jobs."
        )
    if code == "FORMAT" and detail.isdecimal():
        check_format(int(detail), FORMAT, f"the namespace in Redis at {node}")
    if code == "NOAUTH":
        raise StoreError(f"Redis at {node} wants a password. Put it in the URL: redis://:password@host.")
    if code == "WRONGPASS":
        raise StoreError(f"Redis at {node} refused the user name or password in the URL. Write a % in it as %25.")
    raise StoreError(f"Redis at {node} refused: {text}")
