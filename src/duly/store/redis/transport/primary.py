"""This module finds the primary: the server that takes a namespace's writes, alone, behind Sentinel or in a cluster."""

import socket
from collections.abc import Iterable
from time import monotonic
from typing import Final

from duly.model.errors import StoreError, StoreUnavailable
from duly.store.redis.address import Address, Node
from duly.store.redis.durability import DurabilityCheck
from duly.store.redis.failures import Moved, checked, code_of
from duly.store.redis.script import Scripts
from duly.store.redis.transport.handshake import check_access, current_login, log_in
from duly.store.redis.transport.wire import Wire

_SEARCH_TIMEOUT: Final = 1.5  # after this many seconds, a search tries no further node
_SENTINEL_TIMEOUT: Final = 1.0
_CONFIRM_EVERY: Final = 1.0
_CONFIRM_AFTER_FAILURE: Final = 10.0


class NodeList:
    """The nodes to try, the most promising first, and what else a store's connections share.

    Threads only ever replace `nodes` whole, so a race costs at most a worse order.
    """

    def __init__(self, address: Address, namespace: str) -> None:
        self.address = address
        self.namespace = namespace
        self.scripts = Scripts(namespace, address.database)
        self.nodes = address.nodes
        self.durability = DurabilityCheck(address, namespace)

    def learn(self, cluster: Iterable[Node]) -> None:
        """Take the current members of the cluster, keeping the order of those already known."""
        current = dict.fromkeys((*cluster, *self.address.nodes))
        self.nodes = tuple(dict.fromkeys(node for node in (*self.nodes, *current) if node in current))

    def ask_first(self, node: Node) -> None:
        self.nodes = tuple(dict.fromkeys((node, *self.nodes)))

    def ask_last(self, node: Node) -> None:
        self.nodes = tuple(sorted(self.nodes, key=node.__eq__))


class Primary:
    """A wire to the primary, and one to the sentinel that named it, if there is one."""

    def __init__(self, node_list: NodeList, alarm: socket.socket | None = None) -> None:
        self._node_list = node_list
        self._address = node_list.address
        self._alarm = alarm
        self._wire: Wire | None = None
        self._sentinel: Wire | None = None
        self._confirm_at = 0.0

    def wire(self) -> Wire:
        """Return a wire to the primary, connecting if need be. After any exception, call `drop`."""
        if self._address.service and self._wire is not None and monotonic() >= self._confirm_at:
            self._confirm(self._wire.node)
        return self._wire or self._search()

    def drop(self, reason: BaseException) -> None:
        """Close the wires, and let what went wrong decide where the next search begins."""
        if isinstance(reason, Moved):
            self._node_list.ask_first(reason.node)
        elif isinstance(reason, StoreUnavailable) and (asked := self._sentinel or self._wire):
            self._node_list.ask_last(asked.node)
        self.close()

    def close(self) -> None:
        wires, self._wire, self._sentinel = (self._wire, self._sentinel), None, None
        for wire in filter(None, wires):
            wire.close()

    def _search(self) -> Wire:
        give_up_at = monotonic() + _SEARCH_TIMEOUT
        failures: list[StoreError] = []
        for node in self._node_list.nodes:
            try:
                return self._connect(self._ask_sentinel(node)) if self._address.service else self._follow(node)
            except StoreError as error:
                self.close()
                self._node_list.ask_last(node)
                failures.append(error)
            if monotonic() > give_up_at:
                break
        # One misconfigured node among several that are merely away is no reason to stop trying.
        raise min(failures, key=lambda failure: not isinstance(failure, StoreUnavailable))

    def _follow(self, node: Node) -> Wire:
        try:
            return self._connect(node)
        except Moved as moved:
            self.close()
            return self._connect(moved.node)

    def _connect(self, node: Node) -> Wire:
        node_list = self._node_list
        wire = self._wire = Wire(node, self._address.tls, self._alarm)
        if cluster := log_in(wire, self._address, node_list.namespace):
            node_list.learn(cluster)
        check_access(wire, self._address, node_list.namespace, node_list.scripts)
        if not self._address.service:
            node_list.ask_first(node)
        return wire

    def _confirm(self, node: Node) -> None:
        """Ask Sentinel whether the node is still the primary, and disconnect if not.

        A replaced primary goes on taking writes until Sentinel demotes it, and then forgets them.
        """
        asked = self._sentinel.node if self._sentinel else self._node_list.nodes[0]
        try:
            if self._ask_sentinel(asked) != node:
                self.close()
        except StoreError:
            self._node_list.ask_last(asked)
            self._confirm_at = monotonic() + _CONFIRM_AFTER_FAILURE
            sentinel, self._sentinel = self._sentinel, None
            if sentinel is not None:
                sentinel.close()

    def _ask_sentinel(self, node: Node) -> Node:
        address = self._address
        if self._sentinel is None:
            self._sentinel = Wire(node, address.tls, self._alarm, _SENTINEL_TIMEOUT)
            if login := address.sentinel_login or current_login(address):
                # Sentinels often have no password though their servers do, so only the next reply can tell.
                self._sentinel.call(("AUTH", *login))
        reply = self._sentinel.call(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", address.service))
        if code_of(reply) == "NOAUTH" and address.credentials and not address.sentinel_login:
            raise StoreUnavailable(f"the Sentinel at {node} refused the login from the app's `credentials` function.")
        if code_of(reply) == "NOAUTH":
            raise StoreError(f"the Sentinel at {node} wants a password. Add ?sentinel_password=... to the URL.")
        if checked(reply, node) is None:
            raise StoreError(f"the Sentinel at {node} watches no service named {address.service!r}. Check the URL.")
        self._confirm_at = monotonic() + _CONFIRM_EVERY
        return Node(reply[0].decode(), int(reply[1]))
