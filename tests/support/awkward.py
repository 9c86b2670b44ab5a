"""Data that the store contract allows, and that a careless store would mangle."""

import random

BYTES = [b"", b"\0", b"a\0b", b"\xff\xfe\x80 not UTF-8", bytes(range(256)), b"\\x00 '\"\r\n$1", b"null", b"007"]

NAMES = [
    *("a", "A", "a ", " a", "a:", "a:b", "a:b:c", "a/b", "a|b", "a,b", "ab", "a_", "a%", "a*", "a?", "a[b]", "a\\"),
    *("it's", '"quoted"', "'; drop table jobs; --", "%s", "%(a)s", "$1", "$ns", "{a}", "{", "[", "(", "+", "-"),
    *("NULL", "null", "1", "01", "1.0", "1e3", "\\u0041"),
    # One letter in two spellings, then the edges of UTF-8's lengths and of the surrogates.
    *("\xe9", "e\u0301", "\xff", "\u07ff", "\u2028", "\ud7ff", "\ud7ffa", "\ue000", "\uffff", "\uffffa"),
    *("\U0001f600", "a\U0001f600", "\U0010ffff", "\U0010ffffa", "a\U0010ffff", "a\U0010ffffb"),
]

RANKS = [-(2**63), -(2**63) + 2, -(2**53) - 1, -(2**53), -10, -9, -1, 0, 9, 10, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]


def longest_name(seed):
    """Return a name of 1,500 bytes that does not compress."""
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x9FFF), k=500)))


def noise(size):
    return random.Random(size).randbytes(size)


def shuffled(items):
    items = list(items)
    random.Random(0).shuffle(items)
    return items


def by_bytes(names):
    return sorted(names, key=str.encode)
