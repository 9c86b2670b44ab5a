"""Gates keep a job from running until a keeper lets it through.

A job's notes hold its *route*, an ordered list of gates, and a ticket for each that it has passed. It waits in the line
of the first gate for which it has none. A ticket goes back to its gate in the same commit that takes it off the notes.

To add a kind of gate, give `Gates.add` a `GateSource` that says which jobs must pass it, and a keeper that uses `Line`.
"""

from duly.features.gates.gate import AHEAD_OF_ARRIVALS, LEFT, Gate, gate_key, gate_name, read_route
from duly.features.gates.line import Line, WaitingJob
from duly.features.gates.long_running import gates_held, is_long_running, mark_long_running, return_scheduler_permits
from duly.features.gates.ordering import BORROWED_PLACE, PlaceInOrder, is_ordered, take_place
from duly.features.gates.routing import Gates, GateSource

__all__ = [
    "AHEAD_OF_ARRIVALS",
    "BORROWED_PLACE",
    "LEFT",
    "Gate",
    "GateSource",
    "Gates",
    "Line",
    "PlaceInOrder",
    "WaitingJob",
    "gate_key",
    "gate_name",
    "gates_held",
    "is_long_running",
    "is_ordered",
    "mark_long_running",
    "read_route",
    "return_scheduler_permits",
    "take_place",
]
