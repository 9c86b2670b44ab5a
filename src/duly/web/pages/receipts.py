"""This module makes a form act once, however often it is sent and whichever web process gets it.

The first request stores a receipt, acts, and adds the outcome to the receipt. A repeat finds the receipt, and is given
that outcome. The next page reads its notice from the receipt too, so a link cannot bring text of its own.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Final

from msgspec import Struct, json
from starlette.exceptions import HTTPException

from duly.client.store_client import StoreClient
from duly.model.clock import after
from duly.model.errors import DulyError, StoreError, StoreFull
from duly.model.reads import RecordsByKey
from duly.model.writes import ABSENT, Delete, Put
from duly.runtime.procedures import read, write

KEEP_SECONDS: Final = 24 * 3600
WAIT_SECONDS = 5.0  # how long a repeat waits for the first request's outcome
_POLL_SECONDS: Final = 0.05
_KEY: Final = "web:receipt:"
_ID_LENGTH: Final = 24


class Outcome(Struct, frozen=True):
    """What came of a form. `page` is where the operator goes next, if not back to the form's page."""

    notice: str
    changed: bool = True
    page: str | None = None


_UNKNOWN: Final = Outcome(
    "This form was already sent, and may or may not have acted. Check before you try again.", False
)


class Receipt(Struct, frozen=True):
    """The outcome of a request. `id` finds it again, and is None if the store could not keep it."""

    id: str | None
    outcome: Outcome
    is_repeat: bool = False


def act_once(client: StoreClient, form: object, act: Callable[[], Outcome]) -> Receipt:
    """Calls `act`, unless a form with the same content, which is any JSON value, has been sent before."""
    id = sha256(json.encode(form)).hexdigest()[:_ID_LENGTH]
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            refusal = client.run(write(Put(_KEY + id, b"", ABSENT, after(KEEP_SECONDS))))
        except StoreFull:  # an operator must still be able to remove jobs
            return Receipt(None, act())
        if refusal is None:
            return _act_and_store(client, id, act)
        if (refusal.record and refusal.record.value) or time.monotonic() > deadline:
            return Receipt(id, outcome_of(client, id) or _UNKNOWN, is_repeat=True)
        time.sleep(_POLL_SECONDS)


def outcome_of(client: StoreClient, id: str) -> Outcome | None:
    """Returns the outcome in a receipt, or None if there is no such receipt."""
    if not re.fullmatch(f"[0-9a-f]{{{_ID_LENGTH}}}", id):
        return None
    for record in client.run(read(RecordsByKey([_KEY + id]))):
        return json.decode(record.value, type=Outcome) if record.value else _UNKNOWN
    return None


def _act_and_store(client: StoreClient, id: str, act: Callable[[], Outcome]) -> Receipt:
    try:
        outcome = act()
    except (HTTPException, DulyError) as error:
        if not isinstance(error, StoreError):  # the form was refused, so a repeat should be told why too
            client.run(write(Delete(_KEY + id)))
        raise
    with suppress(StoreError):
        client.run(write(Put(_KEY + id, json.encode(outcome), expires=after(KEEP_SECONDS))))
        return Receipt(id, outcome)
    return Receipt(None, outcome)
