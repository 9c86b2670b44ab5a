"""This package finds stored jobs by filters and by text. Read `filters.py` first, and then `job_search.py`."""
