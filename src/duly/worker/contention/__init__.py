"""Measures how the jobs in one process slow each other down, so that timeouts and claims can allow for it.

Read `monitor.py` first. No job depends on this folder for its outcome to be stored, so a first reading can skip it.
"""
