"""This package turns many small requests into few exchanges, on any store. Read `request_batcher.py` first.

The batcher queues requests, `batch.py` packs them into an exchange, and `sender.py` delivers that exactly once. The
other files deal with data that is too large for one exchange, or too large to read again and again.
"""
