"""What features and plugins plug into: hooks, ports, middleware, events and keepers. Read `hooks.py` first."""
