"""The stages that fix the order of hooks. Within a stage, hooks run in the order in which they were added."""

from enum import IntEnum, auto


class Stage(IntEnum):
    """When an enqueue hook, a start hook or a move hook runs, earliest first."""

    PREPARE = auto()
    """Notes what the job needs, before anything holds it back: offline receipts, schedules and deadlines."""
    BATCH = auto()
    """Holds a member for its batch: fusion and merged jobs."""
    DEDUPLICATE = auto()
    """Takes the job's key, or holds the job until the key is free: unique jobs."""
    GATE = auto()
    """Holds the job for a permit, which it must not take while it waits for the above: limits, breakers, tenants."""
    ADMITTED = auto()
    """Acts on a job that has passed its gates: a key that is freed at the start, and workflows."""
    AUDIT = auto()
    """Records what the stages above have decided."""
    DEFAULT = auto()
    """Plugins, integrations, and whatever else names no stage."""


class AdmitStage(IntEnum):
    """When a check of new jobs runs, earliest first."""

    BACKPRESSURE = auto()
    QUOTA = auto()
    """After backpressure, so that no tenant is charged for a job that is rejected."""
