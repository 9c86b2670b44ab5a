"""Turns arguments, results and other values into stored JSON and back.

Read `codec.py` first, which the rest of duly calls. Then read `hints.py`, which defines the stored format.
"""
