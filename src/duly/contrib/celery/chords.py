"""Chords, whichever backend has the results.

Each chord has a keeper. A part of the header posts it a message, in the commit that ends the part's job. When every
part has returned, the keeper stores a *join*: a job that sends the body, or fails it. So nothing polls, and the body is
sent once.
"""

from functools import partial
from typing import Any, Final

from celery import maybe_signature, states
from celery.exceptions import ChordError
from celery.result import GroupResult, allow_join_result, result_from_tuple
from celery.utils.log import get_logger
from kombu import serialization
from kombu.exceptions import EncodeError
from kombu.utils.encoding import ensure_bytes
from msgspec import Struct, json

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.jobs.queries import records
from duly.contrib.celery.commit import Commit, current_commit, perform, store, urgent_job
from duly.contrib.celery.control import key_for
from duly.model.clock import SECOND
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.writes import Delete, Post, Put
from duly.runtime.procedures import Procedure, read

_KIND: Final = "celery chord"
_JOIN: Final = "celery.join_chord"
_FIRST_CHECK: Final = 3600 * SECOND
_FORGOTTEN_AFTER: Final = 30 * 24 * 3600 * SECOND
_DELETES_PER_TURN: Final = 1000

_log: Final = get_logger("celery.backends.duly")


class Part(Struct, frozen=True):
    """What one task of a header has returned. Each is a record, so that a part which returns twice counts once."""

    id: str
    index: int | None
    has_failed: bool
    result: bytes


class Body(Struct, frozen=True):
    """A chord's body in Celery's encoding, and the queue for the join."""

    content_type: str
    content_encoding: str
    data: bytes
    queue: str


class Event(Struct, frozen=True, omit_defaults=True):
    """A message to a chord's keeper. One with no field set is the keeper's own check for a forgotten chord."""

    size: int | None = None
    added: int = 0
    header: Any = None
    part: Part | None = None
    body: Body | None = None
    is_joined: bool = False


class Chord(Struct, omit_defaults=True):
    """The state of a chord's keeper."""

    active_at: int
    size: int | None = None
    added: int = 0
    header: Any = None  # the header's results, as a tuple, if they nest
    returned: int = 0
    failed: int = 0
    is_failure_reported: bool = False
    is_body_sent: bool = False


class Chords:
    """The methods with which Celery runs a chord. They replace those of the app's result backend."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._celery = backend.app
        for name in ("ensure_chords_allowed", "apply_chord", "set_chord_size", "add_to_chord", "on_chord_part_return"):
            setattr(backend, name, getattr(self, name))

    def ensure_chords_allowed(self) -> None:
        pass

    def apply_chord(self, header_result_args: Any, body: Any, **options: Any) -> None:
        group, results = header_result_args
        # A generator's results are not a list, and must not be consumed here.
        if type(results) is list and any(isinstance(each, GroupResult) for each in results):
            self._post(group, Event(header=self._celery.GroupResult(group, results).as_tuple()))

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        self._post(group_id, Event(size=chord_size))

    def add_to_chord(self, group_id: str, result: Any) -> None:
        if commit := current_commit(self._celery.duly.core):  # a crash must not leave a part that was never sent
            commit.with_next_job.append(_message(group_id, Event(added=1)))
        else:
            self._post(group_id, Event(added=1))

    def on_chord_part_return(self, request: Any, state: str, result: Any, **options: Any) -> None:
        if not (request.group and request.id):
            return
        backend, commit = self._backend, current_commit(self._celery.duly.core)
        encoded = ensure_bytes(backend.encode([state, backend.encode_result(result, state)]))
        part = Part(str(request.id), request.group_index, state in states.PROPAGATE_STATES, encoded)
        queue = commit.run.queue if commit else self._celery.conf.task_default_queue
        self._post(request.group, Event(part=part, body=Body(*self._encode_body(request), queue)))

    def _encode_body(self, request: Any) -> tuple[str, str, bytes]:
        """Encode the body, with the options that it would get if the part's own task sent it."""
        conf = self._celery.conf
        options = {"root_id": request.root_id or request.id, "parent_id": request.id}
        if conf.task_inherit_parent_priority and request.delivery_info:
            options["priority"] = request.delivery_info.get("priority")
        try:
            content_type, encoding, data = serialization.dumps([request.chord, options], conf.task_serializer)
        except EncodeError:  # the part came pickled, which the join will accept only if the app does
            content_type, encoding, data = serialization.dumps([request.chord, options], "pickle")
        return content_type, encoding, ensure_bytes(data)

    def _post(self, group: str, event: Event) -> None:
        store(self._celery.duly.core, _message(group, event))


def install(celery: Any, core: Core) -> None:
    """Add the keeper and the join task."""

    def join(chord: str, body: Body, header: Any, has_failed: bool) -> None:
        with Commit() as commit:
            if _join(celery, chord, body, header, has_failed):
                commit.add(Post(_KIND, chord, json.encode(Event(is_joined=True))))

    core.declare(join, {"name": _JOIN, "queue": celery.conf.task_default_queue})
    core.hooks.keepers[_KIND] = partial(_run_turn, core)


def _message(group: str, event: Event) -> Post:
    return Post(_KIND, key_for(f"chord:{group}"), json.encode(event))


def _part_key(chord: str, id: str = "") -> str:
    return f"{chord} {id and key_for(id)}"


def _run_turn(core: Core, turn: Turn) -> Procedure[None]:
    chord = json.decode(turn.state, type=Chord) if turn.state else Chord(turn.now)
    events = [json.decode(message.body, type=Event) for message in turn.messages]
    if _starts_afresh(events[0], chord, turn.now):
        return (yield from _clear(turn, keep_message=events[0].size is not None))
    keys = list({_part_key(turn.key, event.part.id) for event in events if event.part})
    stored = (yield from read(RecordsByKey(keys))) if keys else []
    parts = {record.key: json.decode(record.value, type=Part) for record in stored}
    changed, is_active = {}, False
    for index, event in enumerate(events):
        if _starts_afresh(event, chord, turn.now):
            del turn.messages[index:]
            break
        if event == Event():
            if turn.state:
                turn.schedule(turn.now + max(_FIRST_CHECK, turn.now - chord.active_at), b"{}")
            continue
        is_active, chord.active_at = True, turn.now
        chord.size = chord.size if event.size is None else event.size
        chord.header, chord.added = event.header or chord.header, chord.added + event.added
        if event.part and event.body and not chord.is_body_sent:
            before = parts.get(key := _part_key(turn.key, event.part.id))
            parts[key] = changed[key] = event.part
            chord.returned += before is None
            chord.failed += event.part.has_failed - bool(before and before.has_failed)
            _join_if_due(core, turn, chord, event.body)
    turn.writes += [Put(key, json.encode(part)) for key, part in changed.items()]
    if is_active:
        if not turn.state:
            turn.schedule(turn.now + _FIRST_CHECK, b"{}")
        turn.state = json.encode(chord)
    return None


def _starts_afresh(event: Event, chord: Chord, now: int) -> bool:
    """Return whether the chord is over: joined, long idle, or sent again under the same id after a failure."""
    is_sent_again = event.size is not None and chord.is_failure_reported
    return event.is_joined or is_sent_again or (event == Event() and now - chord.active_at > _FORGOTTEN_AFTER)


def _clear(turn: Turn, keep_message: bool) -> Procedure[None]:
    """Delete a chord's parts and then its state. The first message comes again until that is done."""
    parts = yield from read(RecordsByPrefix(_part_key(turn.key), _DELETES_PER_TURN))
    turn.writes += [Delete(record.key) for record in parts]
    is_clear = len(parts) < _DELETES_PER_TURN
    del turn.messages[int(is_clear and not keep_message) :]
    if is_clear:
        turn.state = b""


def _join_if_due(core: Core, turn: Turn, chord: Chord, body: Body) -> None:
    """Store a join once all parts have returned. If some failed, store another once they have been retried."""
    if chord.size is None or chord.returned != chord.size + chord.added or (chord.failed and chord.is_failure_reported):
        return
    chord.is_failure_reported, chord.is_body_sent = bool(chord.failed), not chord.failed
    arguments = {"chord": turn.key, "body": body, "header": chord.header, "has_failed": bool(chord.failed)}
    turn.add(urgent_job(core, _JOIN, body.queue, json.encode(arguments)))


def _join(celery: Any, chord: str, body: Body, header: Any, has_failed: bool) -> bool:
    """Send a chord's body, or fail it. Return whether the chord is over, and does not wait for a part's retry."""
    accept, backend = celery.duly_tasks.accept, celery.backend
    signature, options = serialization.loads(body.data, body.content_type, body.content_encoding, accept=accept)
    callback = maybe_signature(signature, app=celery)
    stored = perform(celery.duly.core, records(_part_key(chord)))
    step = "Join"
    try:
        results = _nested_results(celery, header) if header else _flat_results(backend, [each.value for each in stored])
        if not has_failed:  # if it has, its parts have been retried since, and another join follows
            step = "Callback"
            callback.apply_async((results,), **{k: v for k, v in options.items() if not callback.options.get(k)})
    except Exception as error:
        _log.exception("Chord %s raised: %r", chord, error)
        backend.chord_error_from_stack(
            callback, error if isinstance(error, ChordError) else ChordError(f"{step} error: {error!r}")
        )
    return not has_failed


def _flat_results(backend: Any, stored: list[bytes]) -> list[Any]:
    results = []
    parts = [json.decode(each, type=Part) for each in stored]
    for part in sorted(parts, key=lambda part: (part.index is None, part.index or 0)):
        state, result = backend.decode(part.result)
        if state in states.EXCEPTION_STATES:
            result = backend.exception_to_python(result)
        if part.has_failed:
            raise ChordError(f"Dependency {part.id} raised {result!r}") from result
        results.append(result)
    return results


def _nested_results(celery: Any, header: Any) -> Any:
    with allow_join_result():
        return result_from_tuple(header, celery).get(timeout=celery.conf.result_chord_join_timeout)
