"""How each kind of value is written as JSON and read back. The rest of duly uses it through `client/codec.py`."""
