"""Runs workers as child processes: starts, replaces and scales them. Read `supervisor.py` first, then `child.py`."""
