"""Serializers for lists, tuples, sets and dicts."""

from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Final, get_args, get_origin

from msgspec import Raw, ValidationError, json
from msgspec.structs import replace

from duly.client.checks import kind_of
from duly.client.serialization.errors import Unstorable, missing_field
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written, hint_of_parts
from duly.client.serialization.introspection.annotations import annotations_of, bind_parameters, substitute
from duly.client.serialization.introspection.subclasses import find_loaded, name_of
from duly.client.serialization.json_text import decoder, read_object, to_text
from duly.client.serialization.serializers.base import Lookup, Serializer

_COLLECTIONS: Final = (list, tuple, Set, deque)
_CONTAINERS: Final = {
    cls.__name__: cls for cls in (list, tuple, set, frozenset, deque, dict, OrderedDict, Counter, defaultdict)
}
_FACTORIES: Final = {cls.__name__: cls for cls in (list, set, dict, int, float, str, bool, Counter)}


class ContainerSerializer(Serializer):
    """The base for containers. An instance of the annotation keeps its own type, and any other arrives as `cls`."""

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any, arguments: tuple[Any, ...]) -> None:
        super().__init__(annotation, lookup, cls)
        self._arguments = arguments
        bare = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
        self._annotated_class = get_origin(bare) or bare
        self.is_native = cls not in (deque, OrderedDict, Counter, defaultdict) and self._annotated_class is not Iterable
        self.exact_type = cls if self.is_native and bare is annotation else None
        """`cls`, if any instance of it fits and needs no hint of its own."""

    @cached_property
    def _children(self) -> list[Serializer]:
        """The serializers of the type arguments. They are made at first use, since a type may contain itself."""
        return [self.serializer_for(argument) for argument in self._arguments]

    def children(self) -> Iterable[Serializer]:
        return self._children

    @cached_property
    def name(self) -> str:
        """The name with its arguments, so that a union can tell `list[Cat]` from `list[Dog]`."""
        return f"{self.cls.__name__}[{', '.join(getattr(each, '__name__', '?') for each in self._arguments)}]"

    def _with_type(self, value: Any, hint: Hint) -> Hint:
        """Add to the items' hint what a reader needs to put them in the same kind of container."""
        cls = type(value)
        base = next((each for each in cls.__mro__ if _CONTAINERS.get(each.__name__) is each), None)
        if base is None or not issubclass(base, self._annotated_class):
            return hint
        if base in (set, frozenset) and self._annotated_class is abc.Collection:
            return hint  # stored unique keys count it as a list
        if base is not self.cls:
            hint = replace(hint, container=base.__name__)
        if base is tuple and hasattr(cls, "_fields"):
            return replace(hint, subclass=name_of(cls))
        if base is deque and value.maxlen is not None:
            return replace(hint, maxlen=value.maxlen)
        if base is defaultdict and value.default_factory in _FACTORIES.values():
            return replace(hint, factory=value.default_factory.__name__)
        return hint

    def _class_for(self, hint: Hint) -> Any:
        cls = _CONTAINERS.get(hint.container or hint.type)
        return cls if cls and issubclass(cls, self._annotated_class) else self.cls

    @cached_property
    def _split(self) -> Callable[[Text], Any]:
        """A decoder that parses one level of the JSON, and checks any constraint on its length."""
        kind = dict[str, Raw] if issubclass(self.cls, dict) else list[Raw]
        constraints = get_args(self.annotation)[1:] if get_origin(self.annotation) is Annotated else ()
        return decoder(Annotated[(kind, *constraints)] if constraints else kind)


class CollectionSerializer(ContainerSerializer):
    """Serializes any number of items of one type. The annotation may turn one kind of collection into another."""

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        return self._children if isinstance(key, int) else ()

    def _children_for(self, count: int) -> Sequence[Serializer] | None:
        """Return a serializer for each of `count` items, or None if that is a wrong number."""
        return self._children * count

    def _write(self, value: Any) -> Written:
        if not isinstance(value, _COLLECTIONS) or (children := self._children_for(len(value))) is None:
            self.refuse(value)
        items: list[Any] = []
        hints = {}
        try:
            for serializer, item in zip(children, value, strict=True):
                data, hint = serializer.write(item)
                if hint is not NO_HINT:
                    hints[str(len(items))] = hint
                items.append(data)
        except Unstorable as error:
            raise error.at_step("[...]" if isinstance(value, Set) else f"[{len(items)}]") from None
        return items, self._with_type(value, hint_of_parts(hints, len(items)))

    def _read(self, text: Text, hint: Hint) -> Any:
        parts = self._split(text)
        if (children := self._children_for(len(parts))) is None:
            raise ValidationError(f"Expected `array` of length {len(self._children)}, got {len(parts)}")
        return self._make([children[n].read_part(part, hint.part(n), f"[{n}]") for n, part in enumerate(parts)], hint)

    def _make(self, items: list[Any], hint: Hint) -> Any:
        cls = self._class_for(hint)
        if cls is tuple and hint.subclass and (named := find_loaded(hint.subclass)):
            with suppress(TypeError):  # the class is no longer a tuple
                return tuple.__new__(named, items)
        return deque(items, hint.maxlen) if cls is deque else cls(items)


class TupleSerializer(CollectionSerializer):
    """Serializes a tuple that has a type for each item."""

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        return self._children[key : key + 1] if isinstance(key, int) else ()

    def _children_for(self, count: int) -> Sequence[Serializer] | None:
        return self._children if count == len(self._children) else None


class NamedTupleSerializer(TupleSerializer):
    """Serializes a named tuple as an array. Fields that have defaults may be missing at the end."""

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any) -> None:
        types, bound = annotations_of(cls), bind_parameters(annotation)
        super().__init__(annotation, lookup, cls, tuple(substitute(types.get(n, Any), bound) for n in cls._fields))

    def _children_for(self, count: int) -> Sequence[Serializer] | None:
        return self._children[:count] if 0 <= len(self._children) - count <= len(self.cls._field_defaults) else None

    def _make(self, items: list[Any], hint: Hint) -> Any:
        return self.cls(*items)


class DictSerializer(ContainerSerializer):
    """Serializes a mapping with one type of key and one type of value.

    A `defaultdict` keeps only a built-in factory.
    """

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        return self._children[1:] if isinstance(key, str) else ()

    def _write(self, value: Any) -> Written:
        if not isinstance(value, Mapping):
            self.refuse(value)
        if isinstance(value, dict) and type(value) is not dict and dict(value.items()) != dict(dict.items(value)):
            raise Unstorable(f"is {kind_of(value)}, which holds more than a dict would. Pass a plain dict")
        items, hints = {}, {}
        for key, item in value.items():
            name, key_hint = self._write_key(key)
            if name in items:
                raise Unstorable('has two keys that JSON writes alike, such as 1 and "1". Use keys of one type')
            items[name], hint = self._children[1].write_part(item, "[...]")
            if hint is not NO_HINT or key_hint is not NO_HINT:
                hints[name] = hint if key_hint is NO_HINT else replace(hint, key=key_hint)
        return items, self._with_type(value, hint_of_parts(hints, len(items)))

    def _write_key(self, key: Any) -> tuple[str, Hint]:
        serializer = self._children[0]
        if type(key) is str and (serializer.is_untyped or serializer.passthrough_type is str):
            return key, NO_HINT
        data, hint = serializer.write_part(key, ".keys()[...]")
        if (text := to_text(data)).startswith(b'"'):
            return json.decode(text), hint
        if serializer.cls is int:  # msgspec takes these out of their quotes by itself
            return text.decode(), hint
        return text.decode(), replace(hint, quoted=True, type=hint.type or ("json" if serializer.is_untyped else ""))

    def _read(self, text: Text, hint: Hint) -> Any:
        cls = self._class_for(hint)
        items = defaultdict(_FACTORIES.get(hint.factory)) if cls is defaultdict else cls()
        for name, part in self._split(text).items():
            part_hint = hint.part(name)
            key = self._read_key(name, part_hint.key or NO_HINT)
            items[key] = self._children[1].read_part(part, part_hint, "[...]")
        return items

    def _read_key(self, name: str, hint: Hint) -> Any:
        serializer = self._children[0]
        if serializer.is_untyped and not hint.type:
            return name
        first, second = (name.encode(), to_text(name)) if hint.quoted else (to_text(name), name.encode())
        try:
            return serializer.read_part(first, hint, "[...]")
        except ValidationError as error:
            try:
                return serializer.read(second, hint)
            except ValueError:
                raise error from None


class TypedDictSerializer(Serializer):
    """Serializes a `TypedDict`. An unknown key is refused when it is written, and ignored when it is read."""

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any) -> None:
        super().__init__(annotation, lookup, cls)
        self._types = {key: substitute(each, bind_parameters(annotation)) for key, each in annotations_of(cls).items()}
        # The class itself cannot see these marks in annotations that are strings.
        marks = {key: _requirement(each) for key, each in self._types.items()}
        self.required = {key for key, mark in marks.items() if (key in cls.__required_keys__ if mark is None else mark)}

    @cached_property
    def by_key(self) -> dict[str, Serializer]:
        return {key: self.serializer_for(each) for key, each in self._types.items()}

    def children(self) -> Iterable[Serializer]:
        return self.by_key.values()

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        return (self.by_key[key],) if key in self.by_key else ()

    def ignored_keys(self, text: Text) -> int:
        return len(read_object(text).keys() - self._types.keys())

    def _write(self, value: Any) -> Written:
        if not isinstance(value, Mapping):
            self.refuse(value)
        if not value.keys() <= self._types.keys():
            raise Unstorable("has a key that its annotation does not allow, which would be lost")
        for key in sorted(self.required - value.keys()):
            raise Unstorable(f"does not fit its annotation: {missing_field(key)}")
        items, hints = {}, {}
        for key, item in value.items():
            items[key], hint = self.by_key[key].write_part(item, f"[{key!r}]")
            if hint is not NO_HINT:
                hints[key] = hint
        return items, Hint(parts=hints) if hints else NO_HINT

    def _read(self, text: Text, hint: Hint) -> Any:
        parts, children = read_object(text), self.by_key
        for key in sorted(self.required - parts.keys()):
            raise missing_field(key)
        return {key: children[key].read_part(parts[key], hint.part(key), f".{key}") for key in parts if key in children}


def _requirement(annotation: Any) -> bool | None:
    """Return True for `Required`, False for `NotRequired`, and None for an annotation that says neither."""
    name = getattr(get_origin(annotation), "__name__", "")
    if name in ("Annotated", "ReadOnly"):
        return _requirement(get_args(annotation)[0])
    return {"Required": True, "NotRequired": False}.get(name)
