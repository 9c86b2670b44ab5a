"""Stops running handlers, and the programs that they started, at a timeout, a cancel or a shutdown.

Read `watchdog.py` first, then `interrupts.py`.
"""
