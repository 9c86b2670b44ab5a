"""One serializer class for each kind of annotation. Read `base.py` first, then `lookup.py`, which picks the class."""
