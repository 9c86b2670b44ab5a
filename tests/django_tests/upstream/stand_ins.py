"""Puts duly's backend in the place of the two that Django's tests name. Every result is read from the store."""

from contextvars import Context

from django.tasks.backends import dummy, immediate

from duly.contrib.django import Backend, app

_enqueued = []


def remove_jobs():
    while _enqueued:
        app.remove(_enqueued.pop())


class NoWorker(Backend):
    """In place of `DummyBackend`: jobs wait. The tests list and delete them through that class's two extras."""

    clear = staticmethod(remove_jobs)

    @property
    def results(self):
        return [self.get_result(id) for id in _enqueued]

    def enqueue(self, task, args, kwargs):
        result = super().enqueue(task, args, kwargs)
        _enqueued.append(result.id)
        return result


class WorkerAfterEachEnqueue(Backend):
    """In place of `ImmediateBackend`: a real worker runs the job before `enqueue` returns."""

    def enqueue(self, task, args, kwargs):
        result = super().enqueue(task, args, kwargs)
        Context().run(app.work, burst=True)  # in `aenqueue`'s context, asgiref would send jobs' calls to this thread
        return self.get_result(result.id)


def install():
    dummy.DummyBackend, immediate.ImmediateBackend = NoWorker, WorkerAfterEachEnqueue
