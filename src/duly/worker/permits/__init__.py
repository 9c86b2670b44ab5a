"""Permit handoff: passes a limit's permit from job to job inside one worker. Read `handoff.py` first.

It exists only for speed, so a first reading can skip it.
"""
