"""The run's producers and workers."""

import sys

from duly.worker.supervisor.process_limits import memory_of
from support.waiting import wait_until
from torture import event_log

TIMEOUT = 60


class Fleet:
    """The running workers and producers. The `survivor` is never killed, so a leak has the whole run to show."""

    def __init__(self, project, backlog):
        self._project = project
        self._backlog = backlog
        self._env = {"DULY_URL": project.url}
        self.started = []
        self.survivor, *self.killable = [self.start_worker().ready() for _ in range(3)]
        self._survivors_child = self.survivor.children[0]
        self.producers = [self.start_producer() for _ in range(2)]

    @property
    def workers(self):
        return [self.survivor, *self.killable]

    def start_worker(self):
        self.started.append(self._project.worker(app="torture.workload:app", env=self._env))
        return self.started[-1]

    def start_producer(self):
        self.started.append(self._project.start(sys.executable, "-m", "torture.producer", self._backlog, env=self._env))
        return self.started[-1]

    def at_work(self, process, role):
        """Wait until a process of this group has logged an event, and return its pid."""

        def with_a_log():
            return [pid for pid in process.pids if event_log.has_logged(self._project.folder, role, pid)]

        return wait_until(with_a_log, TIMEOUT, f"a {role} of process {process.pid} to get to work")[0]

    def memory(self):
        return {"worker": memory_of(self._survivors_child), "supervisor": memory_of(self.survivor.pid)}

    def stop_producing(self):
        self._project.release("enough")
        assert [producer.wait(TIMEOUT) for producer in self.producers] == [0, 0], "a producer failed"

    def stop_working(self):
        assert self._survivors_child in self.survivor.children, "a worker process ended though nothing killed it"
        assert [worker.ready().stop() for worker in self.workers] == [0, 0, 0], "a worker failed"
