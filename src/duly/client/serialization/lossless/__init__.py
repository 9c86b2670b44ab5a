"""Writes values that need no conversion, several times as fast as their serializers would. A first reading can skip it.

A value is *lossless* if each part has the annotated type itself, and holds nothing that its JSON leaves out. Only a
model's record of its unset fields may need a hint. Any other value is left to its serializer, as are all errors.

Read `writer.py` first.
"""
