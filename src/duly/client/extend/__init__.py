"""Features and plugins plug into what this package defines. Read `hooks.py` first, and then `keepers.py`."""
