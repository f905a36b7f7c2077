"""Tells which JSON schemas the providers can enforce as they are."""

from collections.abc import Iterator
from typing import Any


def is_closed(schema: Any) -> bool:
    """Tell whether no object in a schema allows keys that it does not list."""
    return all(one.get("additionalProperties") is False for one in _objects_in(schema))


def is_strict(schema: Any) -> bool:
    """Tell whether a schema is closed, and each of its objects requires all of its keys."""
    return is_closed(schema) and all(
        set(one.get("properties", ())) <= set(one.get("required", ()))
        for one in _objects_in(schema)
    )


def _objects_in(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield each part of a schema that describes an object."""
    if isinstance(schema, dict):
        if schema.get("type") == "object":
            yield schema
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _objects_in(part)
