"""Runs the keepers that a worker has claimed. Read `turns.py` first."""
