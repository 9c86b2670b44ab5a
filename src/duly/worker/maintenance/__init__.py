"""The periodic work of a worker, such as renewing its lease and recovering lost jobs. Read `maintenance.py` first."""
