"""The filters of the audit log, and the rule by which each matches an event."""

from msgspec import Struct

from duly.features.audit.blocks import Event, encode
from duly.model.clock import NEVER


class Filters(Struct, frozen=True):
    """What an entry must all match. None matches any. `since` and `until` are instants, and `until` is left out."""

    job: str | None = None
    actor: str | None = None
    action: str | None = None
    since: int = 0
    until: int = NEVER

    def match(self, event: Event) -> bool:
        return self.job in (None, event.job) and self.may_match(event.actor, event.action, event.at, event.at)

    def may_match(self, actor: str, action: str, earliest: int, latest: int) -> bool:
        """Return whether events with this actor and action, between these instants, may match."""
        return (
            self.since <= latest
            and earliest < self.until
            and self.action in (None, action, action.partition(".")[0])
            and self.actor in (None, actor, name_of(actor), kind_of(actor))
        )

    def needles(self) -> list[bytes]:
        """Return bytes that the stored line of every match contains, so that other lines need no decoding."""
        return [encode(text)[1:-1] for text in (self.job, self.actor, self.action) if text]


def name_of(actor: str) -> str:
    """Return the "ada" of "web:ada"."""
    return actor.rpartition(":")[2]


def kind_of(actor: str) -> str:
    """Return the "web:" of "web:ada"."""
    return actor[: actor.find(":") + 1]
