"""This package reaches the right Redis server. It is the only Redis code that uses sockets.

Read `wire.py` (one socket) first, then `primary.py` (which server to use).
"""
