"""This module defines the reads that an exchange can make. Each is answered with a list.

Text sorts by its UTF-8 bytes.
"""

from typing import Final, Literal, TypeAlias

from msgspec import Struct

from duly.model.rows import SearchHit, State

LANE_START: Final = (-(2**63), "")
LANE_END: Final = (2**63 - 1, "~")

ALL_QUEUES: Final = ""
"""The queue under which `Counts` gives the totals of all queues. No real queue has this name."""

RARE: Final = 2000
"""A store indexes a task's jobs only while it has at most this many, so that a common task's jobs cost nothing."""


class JobsById(Struct, gc=False):
    """A read of jobs by id. The answer has the `Row` of each that exists, in any order.

    With `watch`, the store sends the id of each unfinished job on the "results" channel when it finishes or is removed.
    Watching changes no stamp, and lasts through any number of other moves. Jobs that nobody watches are not notified.

    Without `notes`, each row comes with empty notes. That is for polling: such a row must not be used for a write.
    """

    ids: list[str]
    bodies: bool = False
    watch: bool = False
    notes: bool = True


class JobsInLane(Struct, gc=False):
    """A read of the first `Row`s of a lane, or of the first past `after`, which is a `Row.cursor`.

    `notes` is as for `JobsById`.
    """

    state: State
    place: str
    limit: int
    after: tuple[int, str] | None = None
    bodies: bool = False
    notes: bool = True


class SearchFilter(Struct, frozen=True, gc=False):
    """The names that a job must all have to match a search. An empty name matches any."""

    queue: str = ""
    task: str = ""
    label: str = ""
    tenant: str = ""


class SearchLane(Struct, gc=False):
    """A search of one lane. It examines up to `budget` jobs, and gives a `SearchHit` for each match, up to `limit`.

    It goes in the lane's order, or with `reverse` against it, and starts past `after`, which is (position, id). A store
    may spend more of the budget on a job with large notes. An answer that has `limit` hits need not mark one as `last`.
    """

    state: State
    place: str
    filter: SearchFilter
    limit: int
    budget: int
    after: tuple[int, str] | None = None
    reverse: bool = False


class SearchState(Struct, gc=False):
    """A search like `SearchLane`, of every lane of a state in order of place. `after` is (place, position, id)."""

    state: State
    filter: SearchFilter
    limit: int
    budget: int
    after: tuple[str, int, str] | None = None


class SearchTag(Struct, gc=False):
    """A search like `SearchLane`, of the jobs that carry a tag, in order of id. If `state` is set, it must match.

    The tag "task" finds the jobs that were stored while their task was RARE, and perhaps others, in no order and with
    no `after`. A `Counts` in the same exchange tells whether those are all.
    """

    tag: Literal["label", "tenant", "task"]
    value: str
    state: State | None
    filter: SearchFilter
    limit: int
    budget: int
    after: str = ""


Search: TypeAlias = SearchLane | SearchState | SearchTag


class Scan(Struct, gc=False):
    """A read of the notes and bodies of the jobs that a search finds. The answer is one `ScannedJobs`.

    The search must name a state, and its `limit` is not used. It stops at its budget, or at the job with which the
    notes and bodies come to `most_bytes`. A store may stop sooner among large jobs that do not fit the filter.
    """

    search: Search
    most_bytes: int


class ScannedJobs(Struct, gc=False):
    """The jobs that a `Scan` found, in its order. They come as columns, since an object for each would take longer.

    `data` has each job's notes and then its body, end to end, and `sizes` has those two sizes for each job. `last` is
    the job at which the scan stopped, whether it fits or not, or None if the scan came to the end.
    """

    ids: list[str]
    places: list[str]
    positions: list[int]
    labels: list[str]
    sizes: list[int]
    data: bytes
    last: SearchHit | None


class LineSizes(Struct, gc=False):
    """A read of how many jobs are held in each of these lines, in the order given. Counting stops at `most`."""

    lines: list[str]
    most: int


class Places(Struct, gc=False):
    """A read of the places that start with `prefix` and have a job in this state, sorted, starting past `after`."""

    state: State
    prefix: str
    limit: int
    after: str | None = None


class RecordsByKey(Struct, gc=False):
    """A read of the `Record`s under these keys, in any order. Without `values`, each value comes empty."""

    keys: list[str]
    values: bool = True


class RecordsByPrefix(Struct, gc=False):
    """A read of the `Record`s whose keys start with `prefix`, in order of key, starting past `after`.

    With `reverse`, they come from the last key down, and `after` is still the last key that was seen.
    """

    prefix: str
    limit: int
    after: str = ""
    reverse: bool = False


class Messages(Struct, gc=False):
    """A read of every keeper's messages, due or not, in order of `AddressedMessage.cursor`, starting past `after`.

    To read one keeper's, start after (key, 0, 0) and stop at the first message with another key.
    """

    limit: int
    after: tuple[str, int, int] | None = None


class ClaimedKeepers(Struct, gc=False):
    """A read of (kind, key) for each keeper whose latest claim is this worker's and has had no `Ack`, in any order.

    It may scan every keeper that has messages, so it is only for a worker that has died.
    """

    worker_id: str


class Counts(Struct, gc=False):
    """A read of a `Count` for each queue, task and state that has jobs, in order of `cursor`, starting past `after`.

    It scans no jobs. With `queues` it counts only those, at a cost that does not depend on how many others there are.
    ALL_QUEUES is counted only if it is named there.
    """

    queues: list[str] | None = None
    after: tuple[str, str, str] | None = None


_OfJobs: TypeAlias = JobsById | JobsInLane | Search | Scan | LineSizes | Places | Counts
Read: TypeAlias = _OfJobs | RecordsByKey | RecordsByPrefix | Messages | ClaimedKeepers
