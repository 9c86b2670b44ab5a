"""A simulation of groups, costs and pauses, streams, branching workflows and `Each`, on top of the main one.

`run.py` draws some scenarios for each seed. Each other file is one `Scenario`: a feature's tasks, actions and checks.
"""
