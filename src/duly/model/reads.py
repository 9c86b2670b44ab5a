"""What an exchange can ask for. Each read is answered with a list. Text sorts by its UTF-8 bytes."""

from typing import Final, Literal, TypeAlias

from msgspec import Struct

from duly.model.rows import State

LANE_START: Final = (-(2**63), "")
LANE_END: Final = (2**63 - 1, "~")

ALL_QUEUES: Final = ""
"""The queue under which `Counts` gives the totals of all queues. No real queue has this name."""


class JobsById(Struct, gc=False):
    """The `Row` of each of these jobs that exists, in any order.

    With `watch`, the id of each unfinished one is announced on the "results" channel once it finishes or is removed.
    Watching changes no stamp, and lasts through any number of other moves. No other job is announced.

    Without `notes`, each row comes with empty notes. That is for polling: such a row must not be used for a write.
    """

    ids: list[str]
    bodies: bool = False
    watch: bool = False
    notes: bool = True


class JobsInLane(Struct, gc=False):
    """The first `Row`s of a lane, or the first past the `Row.cursor` given as `after`. `notes` is as for `JobsById`."""

    state: State
    place: str
    limit: int
    after: tuple[int, str] | None = None
    bodies: bool = False
    notes: bool = True


class SearchFilter(Struct, frozen=True, gc=False):
    """The jobs that have all of these names. "" is any."""

    queue: str = ""
    task: str = ""
    label: str = ""
    tenant: str = ""


class SearchLane(Struct, gc=False):
    """Look at up to `budget` jobs of a lane, and give a `Spot` for each that fits, until there are `limit`.

    It goes in the lane's order, or with `reverse` against it, from past the (position, id) given as `after`. A store
    may spend more of the budget on a job with large notes. An answer that has `limit` spots need not mark a `last`.
    """

    state: State
    place: str
    filter: SearchFilter
    limit: int
    budget: int
    after: tuple[int, str] | None = None
    reverse: bool = False


class SearchState(Struct, gc=False):
    """Like `SearchLane`, through every lane of a state in order of place. `after` is (place, position, id)."""

    state: State
    filter: SearchFilter
    limit: int
    budget: int
    after: tuple[str, int, str] | None = None


class SearchTag(Struct, gc=False):
    """Like `SearchLane`, through the jobs that carry a tag, in order of id. Only those in `state` fit, if it is set."""

    tag: Literal["label", "tenant"]
    value: str
    state: State | None
    filter: SearchFilter
    limit: int
    budget: int
    after: str = ""


class LineSizes(Struct, gc=False):
    """How many jobs are held in each of these lines, in the order given. None is counted past `most`."""

    lines: list[str]
    most: int


class Places(Struct, gc=False):
    """The places that start with `prefix` and hold a job in this state, sorted; only those past `after`, if given."""

    state: State
    prefix: str
    limit: int
    after: str | None = None


class RecordsByKey(Struct, gc=False):
    """The `Record` under each of these keys that has one, in any order. Without `values`, each value is empty."""

    keys: list[str]
    values: bool = True


class RecordsByPrefix(Struct, gc=False):
    """The `Record`s whose keys start with `prefix` and sort past `after`, in order of key.

    With `reverse`, they come from the last key down, and `after` is still the last that was seen.
    """

    prefix: str
    limit: int
    after: str = ""
    reverse: bool = False


class Messages(Struct, gc=False):
    """A `Letter` for each message of every keeper, due or not, in order of `Letter.cursor`; only those past `after`.

    For one keeper's, start after (key, 0, 0) and stop at the first letter with another key.
    """

    limit: int
    after: tuple[str, int, int] | None = None


class Counts(Struct, gc=False):
    """A `Count` for each queue, task and state that has any jobs, in order of `Count.cursor`; only those past `after`.

    It scans no jobs. With `queues` it counts only those, at a cost that does not depend on how many others there are.
    ALL_QUEUES is counted only if it is named there.
    """

    queues: list[str] | None = None
    after: tuple[str, str, str] | None = None


Search: TypeAlias = SearchLane | SearchState | SearchTag
_OfJobs: TypeAlias = JobsById | JobsInLane | Search | LineSizes | Places | Counts
Read: TypeAlias = _OfJobs | RecordsByKey | RecordsByPrefix | Messages
