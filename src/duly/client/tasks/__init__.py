"""Declares tasks and calls them. Read `task.py` first, then `definition.py`."""
