"""This package holds what SQLite and PostgreSQL share for `within()`, which writes in the caller's own transaction.

Read `caller_transaction.py` first. Each store's own part is its `transaction.py`.
"""
