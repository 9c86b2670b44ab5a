"""Reads a pydantic model's core schema, to learn what the model does as it is written and validated."""

from collections.abc import Iterator, Mapping
from typing import Any, Final

# Anything that is not listed here, as from a later pydantic, counts as a validator.
_PLAIN_TYPES: Final = {
    *("any", "none", "bool", "int", "float", "decimal", "str", "uuid", "date", "datetime", "literal", "enum"),
    *("list", "tuple", "set", "frozenset", "dict", "nullable", "default", "definitions", "definition-ref"),
    *("model", "model-fields", "model-field", None),  # a model's `config` has no type
}
_PLAIN_KEYS: Final = {
    *("type", "cls", "ref", "metadata", "schema", "schema_ref", "definitions", "expected", "members", "sub_type"),
    *("items_schema", "keys_schema", "values_schema", "variadic_item_index", "microseconds_precision"),
    *("default", "default_factory", "default_factory_takes_data", "validation_alias", "serialization_alias"),
    *("fields", "computed_fields", "model_name", "generic_origin", "custom_init", "root_model", "frozen", "config"),
    *("title", "extra_fields_behavior", "from_attributes", "validate_by_name", "validate_by_alias"),
}
_NOT_SCHEMAS: Final = ("metadata", "default", "expected", "members", "computed_fields")


def has_own_format(cls: Any) -> bool:
    """Whether the model's JSON may be more than its fields' values as msgspec writes them."""
    return _overrides(cls, "model_dump_json") or any(
        part.get("type") in ("timedelta", "bytes")
        or any(key.startswith(("serialization", "ser_json")) and key != "serialization_alias" for key in part)
        for part in _parts(cls.__pydantic_core_schema__)
    )


def only_checks_types(cls: Any) -> bool:
    """Whether validation surely accepts the JSON of any values that have their fields' types, and changes none."""
    if not cls.__pydantic_complete__ or _overrides(cls, "model_validate_json"):
        return False
    return all(
        part.get("type") in _PLAIN_TYPES
        and part.keys() <= _PLAIN_KEYS
        and part.get("validation_alias") == part.get("serialization_alias")
        and part.get("validate_by_alias", True)
        and not part.get("custom_init")
        for part in _parts(cls.__pydantic_core_schema__)
    )


def _overrides(cls: type, method: str) -> bool:
    return sum(method in vars(base) for base in cls.__mro__) > 1


def _parts(schema: Any) -> Iterator[Mapping[str, Any]]:
    """Yield a schema, and all the schemas and configs inside it."""
    if isinstance(schema, Mapping):
        yield schema
        for key, value in schema.items():
            if key not in _NOT_SCHEMAS:
                is_by_name = key in ("fields", "choices") and isinstance(value, dict)
                yield from _parts(list(value.values()) if is_by_name else value)
    elif isinstance(schema, list | tuple):
        for each in schema:
            yield from _parts(each)
