"""Runs handlers, on a pool of threads or on the event loop. Read `slots.py` first, then `handler_runner.py`."""
