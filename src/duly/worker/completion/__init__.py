"""Turns the end of a run into a stored outcome, then into logs, events and metrics. Read `outcomes.py` first."""
