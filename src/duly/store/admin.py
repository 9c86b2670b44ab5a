"""What an operator asks of a store, outside any exchange."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from duly.store.caretaker import Finding


class StoreAdmin(ABC):
    """Each call makes one try on a connection of its own, changes nothing, and raises only `StoreError`s."""

    @abstractmethod
    def stored_format(self) -> int:
        """0 if the namespace has never been used."""

    @abstractmethod
    def migration_sql(self, stored: int, roles: Sequence[str] | None) -> str:
        """A script that takes the namespace from that format to the newest, and lets `roles` use it. It does no I/O.

        None stands for the role in the store's URL. Raises `InvalidOption` for what this store does not have.
        """

    @abstractmethod
    def examine(self) -> list[Finding]:
        """Whether the store is set up to keep jobs safe."""
