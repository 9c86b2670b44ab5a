"""This package turns calls into stored jobs. Read `pipeline.py` first."""
