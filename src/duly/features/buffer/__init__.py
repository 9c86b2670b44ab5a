"""The event buffer: it collects small items in a producer, and hands them to a function or a task in batches.

It uses no store. `add` puts an item in memory, and in a SQLite file too if the buffer has a path. One thread for each
buffer sends a batch when it is full or old enough, retries it if that fails, and sets aside the items that keep
failing.

Read `buffer.py` first (what users call), then `flusher.py` (the thread). `contents.py` holds the items, `journal.py` is
the file, and `sender.py` calls the user's function.
"""

from duly.features.buffer.buffer import Buffer, BufferFull
from duly.features.buffer.item import Item

__all__ = ["Buffer", "BufferFull", "Item"]
