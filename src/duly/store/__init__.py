"""The store keeps jobs, records and messages. Read `contract.py` first: it says what every store must do.

- `sqlite/`, `postgres/` and `redis/` each implement the contract, and `urls.py` picks one.
- `batching/` turns the requests of a process into exchanges, and resends those that fail.
- `transactions/` sends requests through the caller's own database transaction instead.
"""
