"""A task is what `@app.task` makes of a function. A job begins its life here, in `Producer.enqueue`."""

from collections.abc import Callable, Coroutine
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack

from duly.client import checks
from duly.client.core import Core
from duly.client.enqueue.pipeline import check_transaction, enqueue
from duly.client.jobs.control import clean_id
from duly.client.jobs.handle import Handle, handle_of
from duly.client.options import JobOptions, Options
from duly.client.tasks.call import Call
from duly.client.tasks.callables import is_method_of, unbound_method
from duly.client.tasks.definition import Definition, Migration
from duly.model.errors import InvalidOption, InvalidValue

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=Migration)


class Producer(Generic[P, R]):
    """A task together with options for its jobs. `using` and `within` return a new producer."""

    def __init__(self, core: Core, definition: Definition, options: Options, transaction: object = None) -> None:
        self._core = core
        self._definition = definition
        self._options = options
        self._transaction = transaction
        self.name = definition.name

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Store a job that calls the task with these arguments, and return its handle once it is stored."""
        return self._core.client.run(enqueue(self._core, (self._call(args, kwargs),)), self._transaction)[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """`enqueue`, for async code."""
        return (await self._core.client.arun(enqueue(self._core, (self._call(args, kwargs),)), self._transaction))[0]

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Return a call with these arguments, checked but not stored, as for `app.enqueue_many`."""
        return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call[R]:
        signature = self._definition.signature
        try:
            body = signature.dump(signature.name_arguments(args, kwargs), self._core.max_size)
        except InvalidValue as error:
            raise InvalidValue(f"cannot enqueue {self.name}: {error}") from None
        return Call(self.name, self._options, body, self._definition, self._core, self._transaction)

    def using(self, **options: Unpack[JobOptions]) -> "Producer[P, R]":
        """Return the same task with other options for its jobs. The original is unchanged."""
        changed = self._options.using(options, self._core.hooks.job_options)
        self._definition.check_job_options(changed)
        return Producer(self._core, self._definition, changed, self._transaction)

    def within(self, transaction: object) -> "Producer[P, R]":
        """Enqueue through the caller's connection, so that the job commits or rolls back with the caller's rows."""
        check_transaction(self._core, transaction)
        return Producer(self._core, self._definition, self._options, transaction)

    def handle(self, id: str) -> Handle[R]:
        """Return a handle for a job that was enqueued earlier, or elsewhere."""
        return handle_of(self._core, clean_id(id), self._definition)

    def migrate(self, *, from_version: int, arguments: type | None = None, fused: bool = False) -> Callable[[M], M]:
        """Declare the step that converts stored arguments, as a dict by name, from this version to the next.

        `arguments` is a class with a field for each parameter of that version, such as a dataclass or a `TypedDict`.
        Stored arguments are checked against it before the step gets them.

        A batch task's step takes the arguments of one member. With `fused`, it takes those of a job that `fuse=` has
        made.
        """
        definition, version = self._definition, checks.integer("from_version", from_version, 1)
        if version >= definition.version:
            raise InvalidOption(
                f"{self.name} is at version {definition.version}, so no step can start from {version}. Give the task "
                f"version={version + 1}."
            )

        def declare(step: M) -> M:
            definition.add_migration(version, step, fused, arguments)
            return step

        return declare

    def __reduce__(self) -> str:
        """Pickle the task by name, like a plain function, so that a process pool can call it."""
        if name := vars(self).get("__qualname__"):
            return str(name)
        raise InvalidOption(f"{self.name} cannot be pickled with options or a transaction. Pass the task itself.")

    def __repr__(self) -> str:
        return f"<duly task {self.name}>"


class _Declared(Producer[P, R]):
    """The base of tasks: a producer with the task's own options, and the function's name and docstring."""

    def __init__(self, core: Core, definition: Definition) -> None:
        super().__init__(core, definition, definition.options)
        update_wrapper(self, definition.function, updated=())  # type: ignore[arg-type]

    def __get__(self, instance: object, owner: type) -> Self:
        """Refuse a method as a task. One whose first parameter is not `self` shows only when an instance uses it."""
        function, is_static = self._definition.function, self._definition.is_static
        if instance is not None and not is_static and any(is_method_of(function, base) for base in owner.__mro__):
            raise unbound_method(function)
        return self


class Task(_Declared[P, R]):
    """A task whose handler is a `def`. Calling it runs the handler at once, like the plain function."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._definition.function(*args, **kwargs)
        return result


class AsyncTask(_Declared[P, R]):
    """A task whose handler is an `async def`. Calling it returns a coroutine, like the plain function."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        coroutine: Coroutine[Any, Any, R] = self._definition.function(*args, **kwargs)
        return coroutine
