"""Inline turns, which save a keeper a round trip. They exist only for speed, so a first reading can skip them."""
