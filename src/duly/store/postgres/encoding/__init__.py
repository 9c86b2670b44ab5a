"""This package converts an exchange to the arguments of the SQL function `exchange`, and its rows to a reply.

Read `requests.py` first. Nothing here does I/O.
"""
