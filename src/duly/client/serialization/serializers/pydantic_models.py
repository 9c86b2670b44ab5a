"""The serializer for pydantic models."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

from msgspec import Raw, ValidationError, json
from msgspec.structs import replace

from duly.client.checks import kind_of
from duly.client.serialization.errors import Unstorable, missing_field
from duly.client.serialization.external_json import fit_numbers
from duly.client.serialization.hints import NO_HINT, Hint, Text, Written
from duly.client.serialization.introspection.instances import ABSENT, is_identical
from duly.client.serialization.json_text import read_object, to_text
from duly.client.serialization.serializers.attributes import write_attributes, write_unconverted
from duly.client.serialization.serializers.base import Lookup, Serializer
from duly.client.serialization.serializers.records import Field, RecordSerializer


class ModelSerializer(RecordSerializer):
    """Stores a model as the JSON that it writes itself, and validates that JSON when it is read.

    That round trip can change a field: a secret is masked, an excluded field is lost, a value is rounded, a validator
    runs twice. Such a field is written by its annotation instead, and is assigned again after validation.
    """

    is_native = False

    def __init__(self, annotation: Any, lookup: Lookup, cls: Any) -> None:
        super().__init__(annotation, lookup, cls)
        self._is_root = cls.__pydantic_root_model__
        self._generic = getattr(cls, "__pydantic_generic_metadata__", {})  # `BaseModel` itself has none

    @cached_property
    def fields(self) -> list[Field]:
        if not self.cls.__pydantic_complete__ and self._generic:
            self.cls.model_rebuild(raise_errors=False)
        return [
            Field(name, field.serialization_alias or name, self.serializer_for(field.annotation))
            for name, field in self.cls.model_fields.items()
        ]

    def serializers_at(self, key: str | int) -> Iterable[Serializer]:
        if self._is_root:
            members = self.fields[0].serializer.alternatives()
            return [serializer for member in members for serializer in member.serializers_at(key)]
        declared = self.cls.model_fields
        return [
            serializer for name, own, serializer in self.fields if key in (name, own, declared[name].validation_alias)
        ]

    def ignored_keys(self, text: Text) -> int:
        return 0 if self._is_root else sum(not self.serializers_at(key) for key in read_object(text))

    def _write(self, value: Any) -> Written:
        if type(value) is self._generic.get("origin"):  # a `Box` for a `Box[int]`
            return self._write_instance(value)
        return super()._write(value)

    def _write_instance(self, value: Any) -> Written:
        text = arrived = None
        parts: dict[str, Any] = {}
        with suppress(Exception):  # its own serializers may raise anything
            text = json.decode(value.model_dump_json(by_alias=True, round_trip=True, warnings=False), type=Raw)
            arrived = self._try_validate(text)
            if is_identical(value, arrived):
                return text, NO_HINT
            parts = self._split(text)
        extras = [Field(name, name, self.serializer_for(Any)) for name in value.model_extra or ()]
        fields = [field for field in (*self.fields, *extras) if _field_value(value, field.name) is not ABSENT]
        hints: dict[str, Hint] = {}
        while changed := _changed_fields([field for field in fields if field.key not in hints], value, arrived, parts):
            for field in changed:
                parts[field.key], hints[field.key] = self._write_field(value, field)
            if (rewritten := Raw(to_text(parts["root"] if self._is_root else parts))) != text:
                text, arrived = rewritten, self._try_validate(rewritten)
        for name, key, _ in fields:
            if name not in value.model_fields_set:
                hints[key] = replace(hints.get(key, NO_HINT), unset=True)
        hint = Hint(root=hints.get("root")) if self._is_root else Hint(parts=hints)
        return self._finish(value, text or Raw(b"{}"), replace(hint, unvalidated=arrived is None))

    def _write_field(self, value: Any, field: Field) -> Written:
        try:
            data, hint = write_unconverted(field.serializer, _field_value(value, field.name))
        except Unstorable as error:
            raise error.at_step(f".{field.name}" if field.name in self.cls.model_fields else "[...]") from None
        is_hidden = getattr(self.cls.model_fields.get(field.name), "exclude", False)
        return data, replace(hint, restore=True, secret=hint.secret or bool(is_hidden))

    def _finish(self, value: Any, text: Raw, hint: Hint) -> Written:
        arrived = self.read_back(text, hint)
        if (value.model_extra or {}).keys() != (arrived.model_extra or {}).keys():
            raise Unstorable(f"is {kind_of(value)} that would arrive with other extra fields")
        hint = replace(hint, attributes=write_attributes(value, arrived, self.serializer_for))
        return text, NO_HINT if hint == NO_HINT else hint

    def _try_validate(self, text: Raw) -> Any:
        """Return the model that validation makes of the JSON, or None if it fails."""
        try:
            return self._validate(text)
        except Exception:
            return None

    def _split(self, text: Text) -> dict[str, Raw]:
        return {"root": Raw(text)} if self._is_root else read_object(text)

    def _read_instance(self, text: Text, hint: Hint) -> Any:
        instance = None if hint.unvalidated else self._validate(text)
        hints = {"root": hint.root} if hint.root else hint.parts
        if instance is not None and not hints:
            return instance
        is_restored = instance is None or any(each.restore or each.zone for each in hints.values())
        parts = self._split(text) if is_restored else {}
        fields = {field.key: field for field in self.fields}
        if self.cls.model_config.get("extra") == "allow":
            fields = {key: Field(key, key, self.serializer_for(Any)) for key in parts} | fields
        values = {
            name: serializer.read_part(parts[key], own, f".{key}")
            for name, key, serializer in fields.values()
            if key in parts and ((own := hints.get(key, NO_HINT)).restore or own.zone or instance is None)
        }
        if instance is None:
            instance = self._construct(values)
        self._assign(instance, values)
        instance.model_fields_set.difference_update(
            fields[key].name if key in fields else key for key, each in hints.items() if each.unset
        )
        return instance

    def _construct(self, values: dict[str, Any]) -> Any:
        for name, key, _ in self.fields:
            if name not in values and self.cls.model_fields[name].is_required():
                raise missing_field(key)
        return self.cls.model_construct(**values)

    def _assign(self, instance: Any, values: dict[str, Any]) -> None:
        extra, declared = instance.__pydantic_extra__, self.cls.model_fields
        for name, key, _ in self.fields if extra else ():
            if name in values and key in extra:  # validation knows the field by another alias
                del extra[key]
                instance.model_fields_set.discard(key)
        for name, value in values.items():
            (vars(instance) if name in declared else extra)[name] = value
        instance.model_fields_set.update(values)

    @cached_property
    def _has_decimal(self) -> bool:
        return any(serializer.cls is Decimal for serializer in self.walk())

    def _validate(self, text: Text) -> Any:
        if self._has_decimal:  # pydantic would read a number as a float first
            text = fit_numbers(self.fields[0].serializer if self._is_root else self, text)
        try:
            return self.cls.model_validate_json(bytes(text))
        except ValueError as error:
            first = error.errors()[0]  # type: ignore[attr-defined]  # its own text would show the data
            models = [serializer for serializer in self.walk() if isinstance(serializer, RecordSerializer)]
            known = {name for model in models for field in model.fields for name in field[:2]}
            # Any other text in the path may be a dict's key.
            path = ".".join(str(part) if part in known or isinstance(part, int) else "*" for part in first["loc"])
            field = f" field `{path}`:" if path else ""
            raise ValidationError(f"Invalid {self.name}:{field} {first['type']}") from None


def _field_value(model: Any, name: str) -> Any:
    """Return a field's value. `getattr` would warn of a deprecated field, and prefer a method to an extra field."""
    own = vars(model)
    return own[name] if name in own else (model.__pydantic_extra__ or {}).get(name, ABSENT)


def _changed_fields(fields: list[Field], given: Any, arrived: Any, parts: dict[str, Any]) -> list[Field]:
    """Return the fields that the round trip changed. If validation failed, first try those missing from the JSON."""
    if arrived is None:
        return [field for field in fields if field.key not in parts] or fields
    lost = given.model_fields_set - arrived.model_fields_set

    def is_changed(name: str) -> bool:
        return name in lost or not is_identical(_field_value(given, name), _field_value(arrived, name))

    return [field for field in fields if is_changed(field.name)]
