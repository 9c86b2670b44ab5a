"""This package looks after the ORM's connections in a worker. Read `connection_cleanup.py` first."""
