"""Keeps workers off a store that is *sealed*: jobs are being moved into or out of it, so only some are there."""

from typing import Final

from msgspec import json

from duly.model.errors import StoreError
from duly.model.reads import RecordsByKey
from duly.runtime.procedures import Procedure, read

SEAL_KEY: Final = "transfer:seal"
"""Its value is a JSON object, whose "notice" says what is under way and how to finish it."""


def refuse_if_sealed() -> Procedure[None]:
    for record in (yield from read(RecordsByKey([SEAL_KEY]))):
        raise StoreError(f"no worker may start on this store: {json.decode(record.value)['notice']}")
