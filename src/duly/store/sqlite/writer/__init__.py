"""The writer is a child process that makes a worker's writes while its handlers run.

Read `routing.py` first: it says why. `process.py` is the worker's side, and `__main__.py` is the child's.
"""
