"""Injects faults on purpose: `app.use(chaos.Chaos(enabled=True, scenarios=[chaos.Crash(0.1)]))`."""

from duly.features.chaos import Chaos, ChaosError, Crash, Duplicate, Kill, LostReply, Outage, Scenario, Slow

__all__ = ["Chaos", "ChaosError", "Crash", "Duplicate", "Kill", "LostReply", "Outage", "Scenario", "Slow"]
