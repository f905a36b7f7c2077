"""Fills in the books that are `like` another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trader_core.api.errors import InputError, suggest

_MERGED = {"limits", "guards"}


def with_likes_resolved(
    raw: Mapping[str, Any], error: Callable[[Sequence[str], str], InputError]
) -> Mapping[str, Any]:
    """Return the config with each book's table written out. The schema finds other mistakes."""
    books = raw.get("books")
    if not isinstance(books, Mapping):
        return raw
    for name in (name for name, table in books.items() if not isinstance(table, Mapping)):
        raise error(["books", name], "this should be a [table].")
    whole = {name: table for name, table in books.items() if "like" not in table}
    for name in books:
        chain: dict[str, None] = {}
        while name not in whole:
            chain[name], model, place = None, books[name]["like"], ["books", name, "like"]
            if not isinstance(model, str):
                raise error(place, "this should be the name of one book, in quotes.")
            if model not in books:
                raise error(place, f"there is no book {model!r}. {suggest(model, books)}")
            if model in chain:
                raise error(place, f"this leads back to {name}. Name a book that has a strategy.")
            name = model
        for one in reversed(chain):
            whole[one] = _on_top(whole[books[one]["like"]], books[one])
    return {**raw, "books": {name: whole[name] for name in books}}


def _on_top(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    if own.get("strategy", base.get("strategy")) != base.get("strategy"):
        base = {
            key: base[key]
            for key in (*_MERGED, "schedule", "timeout_seconds", "universe")
            if key in base
        }
    table = {**base, **own}
    del table["like"]
    for key in _MERGED & base.keys() & own.keys():
        table[key] = merged(base[key], own[key])
    return table


def merged(base: Any, own: Any) -> Any:
    """Put `own` on top of `base`, key by key where both are tables."""
    if not isinstance(base, Mapping) or not isinstance(own, Mapping):
        return own
    return {**base, **{key: merged(base.get(key), value) for key, value in own.items()}}
