"""Chaos testing: faults that strike jobs by chance, and the same ones again for the same seed.

`Chaos` is a plugin. Its hooks draw a job's faults as it is enqueued and as it starts, and record them in the job's
`meta`. Its middleware then applies those that affect the handler, and a store interceptor those that affect the
connection.

Read `scenarios.py` first, then `plugin.py`.
"""

from duly.features.chaos.plugin import Chaos
from duly.features.chaos.scenarios import ChaosError, Crash, Duplicate, Kill, LostReply, Outage, Scenario, Slow

__all__ = ["Chaos", "ChaosError", "Crash", "Duplicate", "Kill", "LostReply", "Outage", "Scenario", "Slow"]
