"""Deadline priority: a waiting job's priority rises as its deadline nears.

Nothing polls. An enqueue posts a message for the first moment at which the job's priority can rise. A keeper then
boosts the job if it is still waiting, and posts the next message. The last one comes at the deadline, and reports a
miss.

Read `urgency.py` first (the rule), then `hooks.py` and `keeper.py`. `notes.py` has what is stored, and `timing.py`
says when to check next.
"""

from duly.features.deadline.hooks import install
from duly.features.deadline.urgency import Urgency

__all__ = ["Urgency", "install"]
