"""This module defines what an operator can ask of a store outside any exchange: its format and its health."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from duly.store.caretaker import Finding


class StoreAdmin(ABC):
    """A store's format and health checks.

    Each call makes one try on a connection of its own, changes nothing, and raises only `StoreError`s.
    """

    @abstractmethod
    def stored_format(self) -> int:
        """Return the number of the namespace's format, or 0 if it has never been used."""

    @abstractmethod
    def migration_sql(self, stored: int, roles: Sequence[str] | None) -> str:
        """Return a script that takes the namespace from format `stored` to the newest, and lets `roles` use it.

        It does no I/O. If `roles` is None, the role in the store's URL is used. Raises `InvalidOption` if this store
        has no SQL or no roles.
        """

    @abstractmethod
    def examine(self) -> list[Finding]:
        """Check whether the store is set up to keep jobs safe."""
