"""This package holds the plain data that every other layer shares. Nothing in it does I/O.

Read `rows.py` first (what a store keeps), then `writes.py` and `reads.py` (what it can be asked to do).
"""
