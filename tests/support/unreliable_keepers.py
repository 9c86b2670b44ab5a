"""Makes workflows lose their cached coroutines, and keepers' turns fail to commit, at random."""

from duly.features.workflow.cache import ExecutionCache
from duly.model.writes import Check


def make_unreliable(app, rng, monkeypatch, kinds):
    """The app gets two caches and uses either at each turn, so its runs go back and forth as between two workers."""
    caches, take, put = [ExecutionCache(), ExecutionCache()], ExecutionCache.take, ExecutionCache.put
    last_taken = {}

    def take_from_either(_, id):
        last_taken[id] = caches[rng.random() < 0.3]
        return take(last_taken[id], id)

    def put_or_drop(_, id, execution, now):
        put(last_taken[id], id, execution, now) if rng.random() < 0.8 else execution.close()

    def unreliable(keeper):
        def keep(turn):
            yield from keeper(turn)
            if len(turn.refused) < 3 and rng.random() < 0.15:
                turn.add(Check("nothing", 1))

        return keep

    monkeypatch.setattr(ExecutionCache, "take", take_from_either)
    monkeypatch.setattr(ExecutionCache, "put", put_or_drop)
    app.core.hooks.keepers |= {kind: unreliable(app.core.hooks.keepers[kind]) for kind in kinds}
