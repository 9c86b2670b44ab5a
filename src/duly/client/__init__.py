"""The client is what producers and handlers use, and what workers and features build on.

Read `core.py` first. Then follow a job through `tasks/` (declaring and calling), `enqueue/` (storing it) and `jobs/`
(reading and changing it). `search/` finds jobs, `serialization/` turns values into JSON, and `extend/` is what features
plug into.
"""
