"""A gate keeps a job from running until a keeper lets it through. Limits, tenants and breakers are all gates.

A job's notes hold its *route*, an ordered list of gates, and a permit id for each gate that it has passed. The job
waits in the line of the first gate that it has not passed. A permit goes back to its gate, as a message, in the same
commit that takes its id off the notes. So a crash can neither lose a permit nor return it twice.

Read `gate.py` first. `routing.py` is the job's side of a gate, and `line.py` is the keeper's side. `controls.py`
has pauses and overrides, which both sides obey.

To add a kind of gate, append a `GateSource` to `Gates.sources`, and add a keeper that uses `Line`.
"""
