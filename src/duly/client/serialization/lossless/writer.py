"""Makes the function that writes an annotation's lossless values."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from duly.client.serialization.hints import NO_HINT, Hint, Written, hint_of_parts
from duly.client.serialization.introspection.annotations import Unresolved
from duly.client.serialization.introspection.instances import field_names
from duly.client.serialization.json_text import OWN_JSON_TYPES, to_text
from duly.client.serialization.lossless.converters import Converters, HasUnsetFields
from duly.client.serialization.lossless.pydantic_schemas import only_checks_types
from duly.client.serialization.serializers.base import Lookup, Serializer
from duly.client.serialization.serializers.pydantic_models import ModelSerializer
from duly.client.serialization.serializers.records import DataclassSerializer, RecordSerializer


def lossless_writer(serializer: Serializer) -> Callable[[Any], Written | None]:
    """Return a function that writes a lossless value, and gives None for any other.

    If reading runs validators, the value is also read back, since they might change it or reject it.
    """
    convert, convert_with_unset = Converters(allows_unset=False)[serializer], Converters(allows_unset=True)[serializer]
    must_read_back = any(map(_validates, serializer.walk()))

    def write(value: Any, read_back: bool = must_read_back) -> Written | None:
        try:
            try:
                data, hint = convert(value), NO_HINT
            except HasUnsetFields:
                data, hint = convert_with_unset(value), _unset_hint(value, serializer.serializer_for)
            if not read_back:
                return data, hint
            again = write(serializer.read(text := to_text(data), hint), False)
            return (Raw(text), hint) if again and to_text(again[0]) == text and again[1] == hint else None
        except RecursionError:
            raise
        except Exception:  # the serializer will find the cause
            return None

    return write


def _validates(serializer: Serializer) -> bool:
    if isinstance(serializer, ModelSerializer):  # pydantic may have resolved a name that duly could not
        return not only_checks_types(serializer.cls) or any(each.annotation is Unresolved for each in serializer.walk())
    return isinstance(serializer, DataclassSerializer) and serializer.post_init is not None


def _unset_hint(value: Any, lookup: Lookup) -> Hint:
    """Return the hint that marks the unset fields of all the models in a lossless value."""
    cls: type = type(value)
    if isinstance(value, dict | list | tuple | set | frozenset):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        parts = {str(key): hint for key, item in items if (hint := _unset_hint(item, lookup)) is not NO_HINT}
        return hint_of_parts(parts, len(value))
    if field_names(cls) is None:
        return NO_HINT
    serializer, parts = lookup(cls), {}
    assert isinstance(serializer, RecordSerializer)
    is_model = isinstance(serializer, ModelSerializer)
    for name, key, _ in serializer.fields:
        item = vars(value)[name] if is_model else getattr(value, name)
        if type(item) not in OWN_JSON_TYPES and (hint := _unset_hint(item, lookup)) is not NO_HINT:
            parts[key] = replace(hint, restore=is_model)  # a model's own validation knows no hints
        if is_model and name not in value.__pydantic_fields_set__:
            parts[key] = replace(parts.get(key, NO_HINT), unset=True)
    return Hint(parts=parts) if parts else NO_HINT
