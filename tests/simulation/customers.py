"""What producers and operators do, at random."""

from itertools import count

import duly


class Customers:
    def __init__(self, dice, witness, scheduler):
        self._dice = dice
        self._witness = witness
        self._scheduler = scheduler
        self._tokens = (f"t{number}" for number in count())
        self._sagas = []
        enqueues = [self._plain, self._many, self._mixed, self._ordered, self._rated, self._members, self._saga]
        enqueues.append(self._crowd)
        steering = [self._signal, self._cancel, self._cancel, self._remove, self._retry, self._pause]
        self._acts = [*dice.choices(enqueues, k=8), *dice.choices(steering, k=3), self._saga, self._cancel]

    def act(self, shop):
        """If the store does not answer, a job may or may not have been stored, and the witness allows both."""
        try:  # noqa: SIM105
            self._dice.choice(self._acts)(shop)
        except duly.StoreUnavailable:
            pass

    def _accepted(self, *handles):
        self._witness.accepted.update(handle.id for handle in handles)

    def _account(self):
        return self._dice.choice("ab")

    def _tenant(self):
        return self._dice.choice([None, "free-1", "free-2", "pro-1"])

    def _some_job(self):
        return self._dice.choice([*self._witness.jobs][-12:] or ["0" * 24])

    def _plain(self, shop):
        task, delay = self._dice.choice([shop.plain, shop.fragile, shop.hurried]), self._dice.choice([None, 0.8])
        self._accepted(task.using(delay=delay, deadline=1.5, tenant=self._tenant()).enqueue(next(self._tokens)))

    def _many(self, shop):
        self._accepted(*shop.app.enqueue_many([shop.plain.bind(next(self._tokens)) for _ in range(4)]))

    def _crowd(self, shop):
        options = [{"queue": "other"}, {"tenant": "pro-1"}, {"priority": 1}, {"deadline": 1}, *[{}] * 16]
        tasks = [shop.brisk.using(**each) for each in self._dice.choices(options, k=16)]
        self._accepted(*shop.app.enqueue_many([task.bind(next(self._tokens)) for task in tasks]))

    def _mixed(self, shop):
        key, conflict = self._dice.choice("xy"), self._dice.choice(["keep", "keep", "replace", "debounce"])
        delay = 0.5 if conflict == "debounce" else None
        task = shop.mixed.using(key=key, on_conflict=conflict, delay=delay, deadline=2, tenant=self._tenant())
        self._accepted(task.enqueue(next(self._tokens), self._account(), key))

    def _ordered(self, shop):
        for _ in range(2):
            task = shop.ordered.using(priority=self._dice.randrange(3), tenant=self._tenant())
            self._accepted(task.enqueue(next(self._tokens), self._account()))

    def _rated(self, shop):
        self._accepted(*shop.app.enqueue_many([shop.rated.bind(next(self._tokens)) for _ in range(3)]))

    def _members(self, shop):
        for _ in range(2):
            self._accepted(shop.notify.enqueue(self._account(), next(self._tokens)))

    def _saga(self, shop):
        self._sagas.append(token := next(self._tokens))
        self._accepted(shop.saga.using(tenant=self._tenant()).enqueue(token, self._account()))

    def _signal(self, shop):
        if self._sagas:
            shop.paid.send(token := self._dice.choice(self._sagas), token)

    def _cancel(self, shop):
        self._witness.steered.add(id := self._some_job())
        shop.app.cancel(id)

    def _remove(self, shop):
        self._witness.steered.add(id := self._some_job())
        shop.app.remove(id)

    def _retry(self, shop):
        if ended := [id for id, job in self._witness.jobs.items() if job.state in ("dead", "cancelled")]:
            self._witness.retried[id := self._dice.choice(ended)] += 1
            shop.app.retry(id)

    def _pause(self, shop):
        shop.app.pause(queue := self._dice.choice(["default", "other"]))
        self._scheduler.sleep(self._dice.random())
        shop.app.resume(queue)
