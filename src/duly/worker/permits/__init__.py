"""Two ways in which a worker spares the store work for limits. They exist only for speed, so a reader can skip them.

`handoff.py` passes a concurrency limit's permit from job to job, and `starts.py` reports the starts under a rate.
"""
