"""This package converts an exchange to the arguments of the Lua script, and the script's answer to a reply.

Read `request.py` first. Nothing here does I/O.
"""
