"""The stretches in which a book's setup stayed the same."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trader_core.journal.store import Journal

_COSMETIC = {"name", "base_url", "knowledge_cutoff"}


@dataclass(frozen=True, slots=True)
class Segment:
    first: str
    """The first day that was decided with this setup."""
    changed: str
    setup: Mapping[str, Any]


def segments_of(journal: Journal, book: str) -> list[Segment]:
    segments: list[Segment] = []
    for day, text in journal.rows(
        "SELECT day, setup FROM segments WHERE book = ? ORDER BY day", book
    ):
        setup = json.loads(text)
        changed = "; ".join(_changes(segments[-1].setup, setup)) if segments else "start"
        if changed:
            segments.append(Segment(day, changed, setup))
        else:
            segments[-1] = replace(segments[-1], setup=setup)
    return segments


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    if old["live"] != new["live"]:
        yield "became live" if new["live"] else "became a shadow"
    if old["strategy"] != new["strategy"]:
        yield f"strategy {old['strategy']} -> {new['strategy']}"
    else:
        yield from changed_keys(old["settings"], new["settings"])
    yield from changed_keys(old["limits"], new["limits"])
    if old["costs"] != new["costs"]:
        yield "trading costs"
    if old["model"] and new["model"]:
        models = ({k: v for k, v in s["model"].items() if k not in _COSMETIC} for s in (old, new))
        yield from changed_keys(*models)
        if old["template_id"] != new["template_id"]:
            stamps = [f"-{stamp}" for stamp in old["stamps"] if stamp not in new["stamps"]]
            stamps += [f"+{stamp}" for stamp in new["stamps"] if stamp not in old["stamps"]]
            how = " ".join(stamps) or "settings, feeds or order"
            yield f"template {old['template_id']} -> {new['template_id']} ({how})"


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted({*old, *new}):
        if old.get(key) != new.get(key):
            yield f"{key} {_short(old.get(key))} -> {_short(new.get(key))}"


def _short(value: object) -> str:
    text = "off" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 30 else f"{text[:27]}..."
