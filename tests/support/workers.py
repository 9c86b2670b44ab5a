"""A worker that exists only in the store, for tests of what duly says about jobs that wait."""

from duly.runtime.procedures import write
from duly.worker.leases import lease_renewal, new_worker
from duly.worker.maintenance.capabilities import CapabilityPublisher


def add_idle_worker(app, queues=None):
    """Registers a worker with the app's present tasks. It stays alive, and claims nothing."""
    worker = new_worker(queues, 4)
    app.core.client.run(CapabilityPublisher(app.core, worker.id).publish())
    app.core.client.run(write(lease_renewal(worker, None)))
