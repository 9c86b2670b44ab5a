"""The names that `duly` exports are listed here. `__init__.py` loads them at first use."""

from duly.app import App
from duly.client.extend.events import Event
from duly.client.extend.lifespan import Lifespan
from duly.client.jobs.handle import Handle
from duly.client.jobs.job import Attempt, Job
from duly.client.retry import Abort, Retry, Snooze
from duly.client.tasks.call import Call
from duly.client.tasks.current import CurrentJob, current
from duly.client.tasks.task import AsyncTask, Producer, Task
from duly.features.audit import Audit
from duly.features.backpressure import Backpressure, Pressure, QueueFull
from duly.features.breakers import Breaker, BreakerInfo
from duly.features.buffer import Buffer, BufferFull, Item
from duly.features.cron import Cron, InvalidSchedule, Schedule
from duly.features.deadline import Urgency
from duly.features.fusion.task import BatchTask
from duly.features.history import Point
from duly.features.limits import Limit, Rate
from duly.features.offline import Offline, OfflineFull, SpooledJob
from duly.features.plugins import NewJob, Outcome, Plugin, Vetoed
from duly.features.tenants import RateLimited, TenantInfo, Tenants, Tier
from duly.features.unique import DuplicateJob
from duly.features.workflow import Flow, Signal, Step, StepInfo, WaitTimeout, Workflow
from duly.model.errors import (
    DulyError,
    InvalidOption,
    InvalidValue,
    JobCancelled,
    JobFailed,
    JobNotFound,
    LeaseLost,
    NoCurrentJob,
    ResultTimeout,
    StoreError,
    StoreFull,
    StoreUnavailable,
)
from duly.model.notes import Error, Progress

__all__ = [
    "Abort",
    "App",
    "AsyncTask",
    "Attempt",
    "Audit",
    "Backpressure",
    "BatchTask",
    "Breaker",
    "BreakerInfo",
    "Buffer",
    "BufferFull",
    "Call",
    "Cron",
    "CurrentJob",
    "DulyError",
    "DuplicateJob",
    "Error",
    "Event",
    "Flow",
    "Handle",
    "InvalidOption",
    "InvalidSchedule",
    "InvalidValue",
    "Item",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "LeaseLost",
    "Lifespan",
    "Limit",
    "NewJob",
    "NoCurrentJob",
    "Offline",
    "OfflineFull",
    "Outcome",
    "Plugin",
    "Point",
    "Pressure",
    "Producer",
    "Progress",
    "QueueFull",
    "Rate",
    "RateLimited",
    "ResultTimeout",
    "Retry",
    "Schedule",
    "Signal",
    "Snooze",
    "SpooledJob",
    "Step",
    "StepInfo",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "Task",
    "TenantInfo",
    "Tenants",
    "Tier",
    "Urgency",
    "Vetoed",
    "WaitTimeout",
    "Workflow",
    "current",
]
