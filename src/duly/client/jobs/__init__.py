"""This package reads and changes jobs that are already stored. Read `handle.py` first, and then `control.py`."""
