"""This module turns the input of `duly enqueue` into checked calls."""

from collections.abc import Sequence
from contextlib import suppress
from sys import maxsize
from typing import IO, Any

from duly.cli.output import progress, suggestion
from duly.client.checks import kind_of
from duly.client.core import Core
from duly.client.enqueue.job_spec import call_from_spec
from duly.client.enqueue.jsonfile import parse_value, read_values
from duly.client.serialization import codec
from duly.client.tasks.call import Call
from duly.model.errors import InvalidOption, InvalidValue


class CallParser:
    """A parser of calls, from command-line arguments or from a file of JSON.

    `options` come from the command line, and a job in a file may override them. With no `task`, each job names its own.
    """

    def __init__(self, core: Core, task: str | None, options: dict[str, Any]) -> None:
        self._core = core
        self._task = task
        self._options = options
        if task is not None:
            self._require_known(task)

    def from_arguments(self, positionals: Sequence[str]) -> Call[Any]:
        assert self._task is not None
        arguments: dict[str, Any] = {}
        for argument in positionals:
            given = self._arguments_in(self._task, argument)
            for name in given.keys() & arguments.keys():
                raise InvalidValue(f"the argument `{name}` is given twice.")
            arguments |= given
        return call_from_spec(self._core, self._task, arguments, {}, self._options)

    def from_file(self, file: IO[bytes], encoding: str | None) -> list[Call[Any]]:
        name = str(getattr(file, "name", "<stdin>")).replace("<stdin>", "standard input")
        calls: list[Call[Any]] = []
        try:
            with progress("Reading", hidden=file.isatty()) as advance:  # a bar would cover the typing
                for line, value in read_values(file, name, encoding):
                    try:
                        calls.append(self._from_value(value))
                    except (InvalidValue, InvalidOption) as error:
                        raise InvalidValue(f"{name}, line {line} (job {len(calls) + 1:,}): {error}") from None
                    advance(1)
        except InvalidValue as error:
            error.add_note("Nothing was stored.")
            raise
        return calls

    def _from_value(self, value: object) -> Call[Any]:
        if not isinstance(value, dict):
            raise InvalidValue(f'a job is an object, such as {{"name": 1}}; this is {kind_of(value)}.')
        if self._task is not None:
            if value.get("task") == self._task and "arguments" in value:
                raise InvalidValue(
                    f"this is a whole job, and not its arguments. Leave {self._task} out of the command."
                )
            return call_from_spec(self._core, self._task, value, {}, self._options)
        if not isinstance(task := value.pop("task", None), str):
            raise InvalidValue('it has no "task". If the file holds only arguments, name the task in the command.')
        self._require_known(task)
        arguments = value.pop("arguments", None)
        return call_from_spec(self._core, task, arguments, value, self._options)

    def _require_known(self, task: str) -> None:
        tasks, find = self._core.tasks, self._core.ports.find_task
        if (tasks or find) and task not in tasks and not (find and find(task)):
            raise InvalidOption(
                f"this app has no task {task!r}. {suggestion(task, tasks)} For another program's task, give the "
                "store's URL in place of the app."
            )

    def _arguments_in(self, task: str, argument: str) -> dict[str, Any]:
        """Parses one command-line argument: a JSON object, `name=text` or `name:=JSON`."""
        if argument.lstrip().startswith("{"):
            return dict(_json("the arguments", argument))
        name, equals, text = argument.partition("=")
        if not equals or not name.removesuffix(":"):
            raise InvalidValue("write each argument as name=text or name:=JSON, or give a file with --file.")
        if name.endswith(":"):
            return {name[:-1]: _json(f"`{name[:-1]}`", text)}
        return {name: self._text_or_value(task, name, text)}

    def _text_or_value(self, task: str, name: str, text: str) -> object:
        """Decides whether `name=17` means text or a JSON value, by which one the parameter's annotation accepts."""
        try:
            value = parse_value({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            return text
        if isinstance(value, str):
            return text
        definition = self._core.tasks.get(task)
        if definition and definition.version == self._options.get("version", definition.version):
            if (value_codec := definition.signature.codec_for(name)) is None:
                return text  # an unknown parameter, which is reported later
            accepted = []
            for each in (text, value):
                with suppress(*codec.DECODE_ERRORS):
                    accepted.append((each, value_codec.decode(codec.encode(each, maxsize))))
            if len(accepted) < 2 or accepted[0][1] == accepted[1][1]:
                return accepted[0][0] if accepted else value
        raise InvalidValue(
            f"`{name}` could be meant as text or as {kind_of(value)}, and no annotation settles it. Write {name}:=... "
            f"for {kind_of(value)}, or {name}:='\"...\"' for text."
        )


def _json(what: str, text: str) -> Any:
    try:
        return parse_value(text)
    except ValueError as error:
        cause = str(error).removesuffix(".")
        raise InvalidValue(f"{what}: not valid JSON: {cause}. Mind that the shell takes away quotes.") from None
