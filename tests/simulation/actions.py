"""The random actions of producers and operators."""

from itertools import count

import duly


class RandomActions:
    """Enqueues, cancels, retries and pauses at random. Each seed draws its own mix of actions."""

    def __init__(self, rng, observer, scheduler):
        self._rng = rng
        self._observer = observer
        self._scheduler = scheduler
        self._tokens = (f"t{number}" for number in count())
        self._sagas = []
        enqueues = [self._plain, self._many, self._mixed, self._ordered, self._rated, self._members, self._saga]
        enqueues.append(self._many_limited)
        controls = [self._signal, self._cancel, self._cancel, self._remove, self._retry, self._pause]
        self._choices = [*rng.choices(enqueues, k=8), *rng.choices(controls, k=3), self._saga, self._cancel]

    def favour(self, actions):
        """Take mostly these actions, and a few of the usual ones."""
        self._choices = [*actions, *self._rng.sample(self._choices, 2), self._rng.choice([self._cancel, self._retry])]
        self._choices += self._rng.sample([self._cancel, self._remove, self._retry], self._rng.randrange(3))

    def act(self, shop):
        """Take one action. If the store does not answer, a job may or may not be stored: the observer allows both."""
        try:  # noqa: SIM105
            self._rng.choice(self._choices)(shop)
        except duly.StoreUnavailable:
            pass

    def _accepted(self, *handles):
        self._observer.accepted.update(handle.id for handle in handles)

    def _account(self):
        return self._rng.choice("ab")

    def _tenant(self):
        return self._rng.choice([None, "free-1", "free-2", "pro-1"])

    def _some_job(self):
        return self._rng.choice([*self._observer.jobs][-12:] or ["0" * 24])

    def _plain(self, shop):
        task, delay = self._rng.choice([shop.plain, shop.fragile, shop.hurried]), self._rng.choice([None, 0.8])
        self._accepted(task.using(delay=delay, deadline=1.5, tenant=self._tenant()).enqueue(next(self._tokens)))

    def _many(self, shop):
        self._accepted(*shop.app.enqueue_many([shop.plain.bind(next(self._tokens)) for _ in range(4)]))

    def _many_limited(self, shop):
        options = [{"queue": "other"}, {"tenant": "pro-1"}, {"priority": 1}, {"deadline": 1}, *[{}] * 16]
        tasks = [shop.brisk.using(**each) for each in self._rng.choices(options, k=16)]
        self._accepted(*shop.app.enqueue_many([task.bind(next(self._tokens)) for task in tasks]))

    def _mixed(self, shop):
        key, conflict = self._rng.choice("xy"), self._rng.choice(["keep", "keep", "replace", "debounce"])
        delay = 0.5 if conflict == "debounce" else None
        task = shop.mixed.using(key=key, on_conflict=conflict, delay=delay, deadline=2, tenant=self._tenant())
        self._accepted(task.enqueue(next(self._tokens), self._account(), key))

    def _ordered(self, shop):
        for _ in range(2):
            task = shop.ordered.using(priority=self._rng.randrange(3), tenant=self._tenant())
            self._accepted(task.enqueue(next(self._tokens), self._account()))

    def _rated(self, shop):
        task = self._rng.choice([shop.rated, shop.slowly_rated])
        self._accepted(*shop.app.enqueue_many([task.bind(next(self._tokens)) for _ in range(3)]))

    def _members(self, shop):
        for _ in range(2):
            self._accepted(shop.notify.enqueue(self._account(), next(self._tokens)))

    def _saga(self, shop):
        self._sagas.append(token := next(self._tokens))
        self._accepted(shop.saga.using(tenant=self._tenant()).enqueue(token, self._account()))

    def _signal(self, shop):
        if self._sagas:
            shop.paid.send(token := self._rng.choice(self._sagas), token)

    def _cancel(self, shop):
        self._observer.ended_by_operator.add(id := self._some_job())
        shop.app.cancel(id)

    def _remove(self, shop):
        self._observer.ended_by_operator.add(id := self._some_job())
        shop.app.remove(id)

    def _retry(self, shop):
        if ended := [id for id, job in self._observer.jobs.items() if job.state in ("dead", "cancelled")]:
            self._observer.retried[id := self._rng.choice(ended)] += 1
            shop.app.retry(id)

    def _pause(self, shop):
        shop.app.pause(queue := self._rng.choice(["default", "other"]))
        self._scheduler.sleep(self._rng.random())
        shop.app.resume(queue)
