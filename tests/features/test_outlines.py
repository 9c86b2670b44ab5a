"""How large values are laid out for reading."""

import pytest
from msgspec import Raw, json

from duly.features.inspection.outlines import outline_of

LARGE = "x" * 2000


@pytest.mark.parametrize(
    ("value", "paths"),
    [
        ({"a": LARGE, "b": 1}, ["a"]),
        ({"order": {"id": 7, "files": [1, LARGE]}}, ["order.files[1]"]),
        ({"rows": list(range(1000)), "b": 1}, ["rows"]),
        ({"rows": [LARGE] * 4, "b": 1}, ["rows"]),
        ({"rows": ["y" * 900] * 50 + [LARGE], "b": 1}, ["rows"]),
        ({"": LARGE}, [""]),
    ],
)
def test_the_smallest_parts_that_make_a_value_large_are_folded(value, paths):
    outline = outline_of(Raw(json.encode(value)))
    assert [fold.path for fold in outline.folds] == paths
    assert json.decode(outline.text).keys() == value.keys() and len(outline.text) < 200


def test_a_value_with_no_large_part_has_no_outline():
    assert outline_of(Raw(json.encode({str(number): "y" * 900 for number in range(3)}))) is None


@pytest.mark.parametrize(
    "stored",
    [
        json.encode("é" * 500_000),
        json.encode({str(number): LARGE for number in range(200)}),
        json.encode({str(number): "y" * 990 for number in range(200)}),
        json.encode({LARGE * 100: 1}),
        b"[" * 5000 + b"]" * 5000,
        b'{"a": "\xff' + LARGE.encode(),
    ],
    ids=["long", "many large", "many small", "long name", "deep", "damaged"],
)
def test_an_outline_is_bounded_whatever_the_value(stored):
    outline = outline_of(Raw(stored))
    assert len(outline.text) + sum(len(fold.text) for fold in outline.folds) < 70_000
