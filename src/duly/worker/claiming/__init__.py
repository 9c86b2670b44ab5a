"""Decides what a worker claims, and what it does with each job that it gets. Read `dispatch.py` first."""
