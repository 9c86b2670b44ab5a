"""Recurring jobs: schedules that are declared in code or added at run time.

A schedule is one record, with a delayed message to its keeper for the next *firing*. The keeper's turn commits the new
job together with the schedule's step forward. So each firing makes one job, however many workers run.

Read `stored.py` first, then `keeper.py` and `firing.py`.

- `schedules.py` is `app.schedules`, and `listing.py` reads schedules for it.
- `rule.py` and `expression.py` say when a schedule fires, and which job it makes.
- `declarations.py` holds the schedules in the code, and `sync.py` stores them as code is deployed.
"""

from duly.features.cron.expression import Cron, InvalidSchedule
from duly.features.cron.listing import Schedule
from duly.features.cron.schedules import Schedules

__all__ = ["Cron", "InvalidSchedule", "Schedule", "Schedules"]
