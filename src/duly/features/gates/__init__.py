"""Gates keep a job from running until a keeper lets it through.

A job's notes hold its *route*, an ordered list of gates, and a ticket for each that it has passed. It waits in the line
of the first gate for which it has none. A ticket goes back to its gate in the same commit that takes it off the notes.

To add a kind of gate, give `Gates.add` a `Source` that says which jobs must pass it, and a keeper that uses `Line`.
"""

from duly.features.gates.gate import AHEAD_OF_ARRIVALS, LEFT, Gate, key_of, name_in, noted
from duly.features.gates.lasting import end_turn, gates_held, is_lasting, mark_lasting
from duly.features.gates.line import Line, Waiting
from duly.features.gates.places import BORROWED_PLACE, Place, is_ordered, take_place
from duly.features.gates.routing import Gates, Source

__all__ = [
    "AHEAD_OF_ARRIVALS",
    "BORROWED_PLACE",
    "LEFT",
    "Gate",
    "Gates",
    "Line",
    "Place",
    "Source",
    "Waiting",
    "end_turn",
    "gates_held",
    "is_lasting",
    "is_ordered",
    "key_of",
    "mark_lasting",
    "name_in",
    "noted",
    "take_place",
]
