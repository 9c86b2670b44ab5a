"""The base class of the scenarios."""

from itertools import count

from simulation.threads import work_for


class Scenario:
    """The tasks, actions and checks of one feature. All the processes of a seed share one instance."""

    def __init__(self, rng, observer, scheduler, counts):
        self._rng = rng
        self._observer = observer
        self._scheduler = scheduler
        self._counts = counts
        self._tokens = (f"{type(self).__name__.lower()}{number}" for number in count())

    def declare(self, shop):
        """Add tasks to one process's shop."""

    def actions(self):
        """Return what producers may do. Each is a function of a shop."""
        return []

    def call(self, shop):
        """Return a new call of one of the tasks. Other scenarios use it as a member or a step."""
        raise NotImplementedError

    def before_change(self, process, writes):
        """See a change that the store has applied, while the observer's jobs are as they were before it."""

    def after_change(self, writes):
        """See the same change, once the observer has applied it."""

    def on_start(self, run):
        """See a handler begin."""

    def let_work_end(self, shop):
        """Undo whatever would keep a job waiting for ever. The faults have stopped."""

    def is_busy(self, shop):
        """Return whether something other than a job has yet to end."""
        return False

    def check(self, shop):
        """Check the final state, and tell the observer which jobs duly had a reason to cancel or retry."""

    def _work_or_hang(self, seconds):
        """Take time in a `def` handler. Now and then, stay in a call that its timeout cannot interrupt."""
        if self._rng.random() < 0.04:
            self._counts["stuck handlers"] += 1
            self._scheduler.sleep(2)
        else:
            work_for(seconds)

    def _jobs_of(self, *tasks):
        return [job for job in self._observer.jobs.values() if job.task in tasks]

    def _enqueue(self, shop, *calls):
        handles = shop.app.enqueue_many(calls)
        self._observer.accepted.update(handle.id for handle in handles)
        return handles
