"""The means by which duly's code runs: procedures, threads, and what forks and gevent demand of them.

Read `procedures.py` first: nearly all code that talks to the store is written in its style.
"""
