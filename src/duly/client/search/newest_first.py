"""Searches all states side by side, so that the newest matches come first, whatever their state."""

from collections import deque
from collections.abc import Sequence

from duly.client.search.filters import Cursor
from duly.client.search.job_search import JobSearch
from duly.model.rows import SearchHit
from duly.runtime.procedures import Procedure


class _StateSearch:
    """The search of one state: how far its hits have been taken, those that wait, and how far it has looked."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.hits: deque[SearchHit] = deque()
        self.reached: SearchHit | None = None

    @property
    def newest_left(self) -> str:
        """About the highest id that is still to come. It is exact if the state is searched in order of id."""
        return self.hits[0].id if self.hits else self.cursor.id or "~"


class NewestFirst:
    """A merge of the searches of several states. No store can list all its jobs by age, since that would cost each one.

    It always goes on with the state that has the newest job left. Call `step` until `cursors` is empty.
    """

    def __init__(self, search: JobSearch, cursors: Sequence[Cursor]) -> None:
        self._search = search
        self._states = [_StateSearch(cursor) for cursor in cursors]
        self.has_advanced = False

    @property
    def cursors(self) -> list[Cursor]:
        """Where to go on from, in each state that is not finished."""
        return [state.cursor for state in self._states]

    @property
    def must_read(self) -> bool:
        """Whether the next step reads the store."""
        return not self._next().hits

    def step(self, limit: int) -> Procedure[SearchHit | None]:
        """Return the next hit, or else search a little further, for up to `limit` hits."""
        state, hit = self._next(), None
        if state.hits:
            hit = state.hits.popleft()
            state.cursor = state.cursor.moved_to(hit)
        else:
            state.cursor = yield from self._search.with_order(state.cursor)
            hits, state.reached = yield from self._search.following(state.cursor, limit)
            state.hits.extend(hits)
        if not state.hits and state.reached:
            state.cursor = state.cursor.moved_to(state.reached)
        elif not state.hits:
            self._states.remove(state)
        self.has_advanced |= hit is not None or not state.hits
        return hit

    def _next(self) -> _StateSearch:
        return max(self._states, key=lambda state: state.newest_left)
