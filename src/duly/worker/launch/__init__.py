"""The ways to start and end a worker's process: loading the app, logging, signals and exit.

Read `signals.py` first, or `embedded.py` for a worker inside a web server.
"""
