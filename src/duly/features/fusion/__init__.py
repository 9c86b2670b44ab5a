"""Job fusion (`@app.batch`): many small calls with the same key become one job.

Each call is stored as a *member*: a held job in the line for its key, which never runs itself. The line's keeper waits
until there are `size` members or the window ends. It then stores one *fused job* with all their items, and in the same
commit ends the members as merged into it. If the fused job fails for good, a *split* takes it apart and runs its
members again in smaller batches, to find those at fault.

Read `members.py` first (joining a line), then `keeper.py` (when a batch goes out) and `fuser.py` (making the fused
job). The other files are:

- Declaring a batch task: `spec`, `task`, `decorators`.
- A result for each item: `each`, `item_outcomes`, `settlement`.
- Splitting a failed batch: `failures`, `split`.
- Members whose task is no longer a batch task: `orphans`.
"""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Final, TypeVar, Unpack, overload

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.extend.stages import Stage
from duly.client.tasks.definition import check_task_options
from duly.features import merging
from duly.features.fusion import failures, members, settlement
from duly.features.fusion.each import Each
from duly.features.fusion.orphans import OrphanRecovery
from duly.features.fusion.spec import BatchSpec, check_handler
from duly.features.fusion.task import BatchTask
from duly.features.options import TaskOptions
from duly.model.clock import SECOND
from duly.model.errors import InvalidOption

if TYPE_CHECKING:
    from duly.features.fusion.decorators import Plain, WithBoth, WithBy, WithFuse

__all__ = ["BatchTask", "Each", "Fusion"]

Item = TypeVar("Item")
Payload = TypeVar("Payload")

_LARGEST_BATCH: Final = 10_000  # its members all end in one commit
_OWN_OPTIONS: Final = ("size", "window", "by", "fuse")


class BatchOptions(TaskOptions, total=False):
    """The optional arguments of `@app.batch`, other than its functions."""

    split: bool


class Fusion:
    """An app's batch tasks. It provides `app.batch`."""

    def __init__(self, core: Core) -> None:
        self._core = core
        core.hooks.on_enqueue(members.on_enqueue, [members.OPTION], stage=Stage.BATCH)
        core.hooks.on_start(members.on_start, members.is_unsorted_member, stage=Stage.BATCH)
        core.hooks.on_move(members.on_move, members.MEMBER, stage=Stage.BATCH)
        core.hooks.on_move(settlement.on_move, members.FUSED, stage=Stage.BATCH)
        core.hooks.on_move(partial(failures.on_move, core), members.FUSED, stage=Stage.BATCH)
        core.hooks.on_worker.append(partial(OrphanRecovery, core))
        merging.install(core)

    @overload
    def declare(self, *, size: int, window: Duration, **options: Unpack[BatchOptions]) -> "Plain": ...
    @overload
    def declare(
        self, *, size: int, window: Duration, by: Callable[[Any], object], **options: Unpack[BatchOptions]
    ) -> "WithBy": ...
    @overload
    def declare(
        self, *, size: int, window: Duration, fuse: Callable[[list[Item]], Payload], **options: Unpack[BatchOptions]
    ) -> "WithFuse[Item, Payload]": ...
    @overload
    def declare(
        self,
        *,
        size: int,
        window: Duration,
        by: Callable[[Any], object],
        fuse: Callable[[list[Item]], Payload],
        **options: Unpack[BatchOptions],
    ) -> "WithBoth[Item, Payload]": ...
    def declare(self, *args: Any, **options: Any) -> Any:
        """Make a function a batch task: `@app.batch(size=50, window=5)`, with any of the options of `@app.task`.

        Members with the same key go out as one job when there are `size` of them, or `window` after the first. `by`
        takes the key from an item, and `fuse` merges the items into what the handler takes in place of their list.
        A batch that fails for good is run again in parts until the members at fault stand alone, unless `split=False`.
        A handler that knows how each item went can return `duly.Each`.
        """
        from duly.features.fusion.item_outcomes import store_each  # most apps have no batch task
        from duly.features.fusion.keeper import run_turn

        core = self._core
        size, window, by, fuse = (options.pop(name, None) for name in _OWN_OPTIONS)
        splits = checks.choice("split", options.pop("split", True), (False, True))
        check_task_options(options, core.hooks.task_options)
        if args or size is None or window is None:
            raise InvalidOption("@app.batch needs a size and a window, as in @app.batch(size=50, window=5).")
        size = checks.integer("size", size, 1, _LARGEST_BATCH)
        window = round(checks.duration("window", window) * SECOND)
        _check_function("by", by, "an item, and returns its key")
        _check_function("fuse", fuse, "the list of items, and returns the handler's payload")

        def decorate(function: Callable[..., Any]) -> BatchTask[..., Any, Any]:
            check_handler(function, by is not None)
            definition = core.declare(function, options)
            spec = BatchSpec(definition, size, window, by, fuse, splits, store_each)
            definition.options = definition.options.changed(extra=definition.options.extra | {members.OPTION: spec})
            core.hooks.keepers[members.kind_of(definition.name)] = partial(run_turn, core, spec)
            return BatchTask(core, spec)

        return decorate


def _check_function(option: str, value: object, takes: str) -> None:
    if value is not None and (not callable(value) or iscoroutinefunction(value)):
        raise InvalidOption(f"{option} must be a plain function that takes {takes}.")
