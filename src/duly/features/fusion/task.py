"""`BatchTask`, which `@app.batch` makes of a function."""

from functools import update_wrapper
from typing import TYPE_CHECKING, Final, Generic, ParamSpec, TypeVar

from duly.client.core import Core
from duly.client.tasks.task import Producer
from duly.features.fusion.members import OPTION
from duly.features.fusion.spec import BatchSpec

P = ParamSpec("P")
R = TypeVar("R")
Handler = TypeVar("Handler")

_FOR_MEMBERS: Final = (OPTION, "unique", "urgency")  # the task's other options, such as limits, are the fused job's


class BatchTask(Producer[P, R], Generic[P, R, Handler]):
    """A function declared with `@app.batch`. Each `enqueue` stores one member.

    Calling the task runs its handler here and now, on a whole batch.
    """

    def __init__(self, core: Core, spec: BatchSpec) -> None:
        options = spec.definition.options
        extra = {name: value for name, value in options.extra.items() if name in _FOR_MEMBERS}
        super().__init__(core, spec.members, options.changed(extra=extra))
        update_wrapper(self, spec.definition.function, updated=())  # type: ignore[arg-type]

    if TYPE_CHECKING:
        __call__: Handler
    else:

        def __call__(self, /, *args, **kwargs):
            return self._definition.function(*args, **kwargs)
