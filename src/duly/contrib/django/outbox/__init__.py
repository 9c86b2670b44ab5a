"""This package is the outbox, which makes a job commit with a transaction of a database that is not its store.

The job is planned at the call (`../atomic.py`) and written to a table in that transaction (`table.py`). Its producer
sends it after the commit (`sender.py`; read it first), and workers send whatever is left (`sweeper.py`). Each delivery
commits with a receipt, so the store takes a job once however many processes send it, and nobody needs a lock.

A receipt must last while anyone may still send its job. So a sweeper marks a row before it reads it, and the producer
discards the receipts only of rows that it has deleted unmarked. All other receipts are left to expire.
"""
