"""Inspects the user's classes and objects: their annotations, fields, attributes and subclasses.

Nothing here reads or writes JSON. Read `annotations.py` first.
"""
