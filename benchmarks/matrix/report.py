"""The matrix as lists. A result is `{store: {case: {way: [usual rate, rate at ten times the size]}}}`."""

from matrix.cases import CASES
from tables import number, table

_STEADY = 2 / 3
_BATCHED = ("bulk", "cli", "drain")


def cells(results):
    for store, cases in results.items():
        for case, ways in cases.items():
            for way, (usual, tenfold) in ways.items():
                yield store, case, way, usual, tenfold


def _baseline(results, store, case, way):
    """The name and rate of what this cell is compared with, at ten times the size."""
    name, worth = ("plain", 1) if way == "dashboard" else CASES[case].against
    if case == "plain":  # distance should cost little where calls are batched, and an interface little over `enqueue`
        if store.endswith("-far") and way in _BATCHED:
            store = store.removesuffix("-far")
        elif way in ("transaction", "django", "http", "cli"):
            way = "bulk" if way == "cli" else "sync"
        else:
            return None
    if rates := results.get(store, {}).get(name, {}).get(way):
        return f"{name}, {way}, {store}" + f", for {worth} jobs" * (worth > 1), rates[1] / worth
    return None


def gaps(results, limit=None):
    found = [
        (yardstick[1] / tenfold, case, way, store, usual, tenfold, yardstick[0])
        for store, case, way, usual, tenfold in cells(results)
        if case in CASES and (yardstick := _baseline(results, store, case, way))
    ]
    rows = [
        [f"{distance:.1f}", case, way, store, number(usual), number(tenfold), against]
        for distance, case, way, store, usual, tenfold, against in sorted(found, reverse=True)[:limit]
    ]
    return table(["times slower", "case", "way", "store", "a second", "at ten times the size", "than"], rows)


def growth(results):
    found = [(tenfold / usual, case, way, store, usual, tenfold) for store, case, way, usual, tenfold in cells(results)]
    rows = [
        [f"{share:.0%}", case, way, store, number(usual), number(tenfold)]
        for share, case, way, store, usual, tenfold in sorted(found)
        if share < _STEADY
    ]
    if not rows:
        return "At ten times the size, no rate falls under two thirds of its usual one."
    heading = ["share kept", "case", "way", "store", "a second", "at ten times the size"]
    return f"At ten times the size, these fall under two thirds of their usual rate:\n\n{table(heading, rows)}"
