"""The way from a call to a stored job. Read `pipeline.py` first."""
