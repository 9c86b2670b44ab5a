"""This module puts the Lua files together into the script that runs one exchange."""

import re
from functools import cached_property
from hashlib import sha1
from pathlib import Path
from string import Template
from typing import Final, NamedTuple

from duly.model.reads import RARE
from duly.store.contract import BYTES_PER_COUNT, MESSAGES_PER_INBOX, PROMOTIONS_PER_CLAIM
from duly.store.redis.encoding.request import JOB_WRITE
from duly.store.redis.layout import FORMAT, key_prefix, meta_key
from duly.store.scripts import load_script

_FOLDER: Final = Path(__file__).with_name("lua")
_INCLUDE: Final = re.compile(r"#include (\w+)")

ACCESS_SCRIPT: Final = (_FOLDER / "access.lua").read_bytes()
"""The script that checks a user's permissions."""


class Script(NamedTuple):
    """A Lua script, and the SHA-1 digest by which Redis knows it."""

    text: bytes
    digest: bytes


class Scripts:
    """The scripts of one namespace."""

    def __init__(self, namespace: str, database: int) -> None:
        self._prefix = key_prefix(namespace)
        self._database = database
        # The second key never exists. While a cluster moves the namespace's slot, some of its keys are on each of two
        # nodes, and a command that names a missing key beside another is refused by both until the move is over.
        self.keys = (b"2", meta_key(namespace).encode(), f"{self._prefix}:absent".encode())
        # A third key tells the script to answer a resend and refuse anything else.
        self.keys_when_full = (b"3", *self.keys[1:], f"{self._prefix}:full".encode())

    @cached_property
    def needing_room(self) -> Script:
        """The exchange script, in a form that Redis refuses to start once it has reached `maxmemory`."""
        return self._exchange("#!lua")

    @cached_property
    def even_if_full(self) -> Script:
        """The exchange script, in a form that also runs on a full server."""
        return self._exchange("#!lua flags=allow-oom")

    def _exchange(self, shebang: str) -> Script:
        text = Template(f"{shebang}\n{self._source('exchange')}").safe_substitute(
            db=self._database,
            format=FORMAT,
            rare=RARE,
            job_write_size=JOB_WRITE.size,
            bytes_per_count=BYTES_PER_COUNT,
            messages_per_inbox=MESSAGES_PER_INBOX,
            promotions_per_claim=PROMOTIONS_PER_CLAIM,
        )
        return Script(text.encode(), sha1(text.encode(), usedforsecurity=False).hexdigest().encode())

    def _source(self, name: str) -> str:
        """Return the text of a Lua file, with the files that it includes."""
        return _INCLUDE.sub(lambda line: self._source(line[1]), load_script(_FOLDER / f"{name}.lua", self._prefix))
