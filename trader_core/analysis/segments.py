"""The stretches in which a book's setup stayed the same."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import Any, NamedTuple

from trader_core.journal.books import CodeRow
from trader_core.journal.database import IsoDay
from trader_core.journal.journal import Journal

STAND_IN = "stand_in"
"""The label of exported outlooks that a stand-in gave. Their days count."""
# A reply that `max_tokens` cuts off is a counted fault, and never another decision.
_COSMETIC = {"name", "base_url", "knowledge_cutoff", "max_tokens"}


class SetupChange(NamedTuple):
    """One difference between two of a book's setups, with the old value and the new."""

    part: str
    """`setting`, or else the key of the setup that has changed.

    For `source`, the key is that book's name, and `new` lists its own changes.
    """
    key: str
    old: Any
    new: Any


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of days in which a book's setup stayed the same, with what changed to start it."""

    first: IsoDay
    """The first day that was decided with this setup."""
    changes: Sequence[SetupChange]
    """It is empty for a book's first segment."""
    setup: Mapping[str, Any]


def models_of(setup: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the models behind a setup's decisions: its own, and those of its sources."""
    setups = [setup, *setup.get("sources", {}).values()]
    own = [one["model"] for one in setups if one.get("model")]
    return own + [model for one in setups for model in one.get("further_models", ())]


def signals_of(setup: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the records of the signals behind a setup's decisions: its own, and its sources'."""
    setups = [setup, *setup.get("sources", {}).values()]
    return [one["signals"] for one in setups if one.get("signals")]


def has_a_stand_in(setup: Mapping[str, Any]) -> bool:
    """Tell whether a stand-in is behind a setup's decisions, or gave the outlooks that it reads."""
    labels = {label for signals in signals_of(setup) for *_, label in signals["hindsight"]}
    return STAND_IN in labels or any(model["stand_in"] for model in models_of(setup))


def forecasts_in(journal: Journal, *, always: bool = False) -> list[str]:
    """Return the books that are forecasts now or, with `always`, in each of their segments."""
    found = []
    for name in journal.books.names():
        kinds = [setup.get("forecast") for _, setup in journal.books.setups(name)]
        if kinds and (all(kinds) if always else kinds[-1]):
            found.append(name)
    return found


def segments_of(journal: Journal, book: str) -> list[Segment]:
    """Return a book's segments, oldest first.

    A change that cannot alter a decision, such as of a model's `base_url`, starts none.
    """
    segments: list[Segment] = []
    for day, setup in journal.books.setups(book):
        changes = list(setup_changes(segments[-1].setup, setup)) if segments else []
        if changes or not segments:
            segments.append(Segment(day, changes, setup))
        else:
            segments[-1] = replace(segments[-1], setup=setup)
    return segments


def as_a_source(setup: Mapping[str, Any]) -> dict[str, Any]:
    """Return a setup without what cannot change its outlooks.

    That is whether it is live and, for a book that asks no model, its limits, costs and guards.
    """
    left_out = {"live", "broker"} if setup["model"] else {"live", "broker", "guards"}
    kept = {key: value for key, value in setup.items() if key not in left_out}
    return kept if setup["model"] else kept | {"limits": {}, "costs": None}


def of_the_outlooks(setup: Mapping[str, Any]) -> dict[str, Any]:
    """Return what determines a setup's outlooks, and those of its sources.

    Limits, costs and guards are no part of that, unless its prompt shows the book.
    """
    kept = {key: value for key, value in setup.items() if key not in ("live", "broker")}
    if not setup.get("shows_the_book"):
        kept |= {"limits": {}, "costs": None, "guards": None}
    if model := setup["model"]:
        kept["model"] = _what_answers(model)
    if further := setup.get("further_models"):
        kept["further_models"] = list(map(_what_answers, further))
    if sources := setup.get("sources"):
        kept["sources"] = {name: of_the_outlooks(source) for name, source in sources.items()}
    return kept


def same_outlooks_since(journal: Journal, book: str) -> IsoDay:
    """Return the day of the last change in a book's setup that can alter its outlooks."""
    segments = segments_of(journal, book)
    since = segments[0].first if segments else str(date.max)
    for old, new in pairwise(segments):
        if any(setup_changes(as_a_source(old.setup), as_a_source(new.setup))):
            since = new.first
    return since


def unversioned_edits(journal: Journal, book: str) -> list[CodeRow]:
    """Return each change of a strategy's code that came without a new version."""
    return [new for old, new in pairwise(journal.books.code(book)) if new.version == old.version]


def changed_settings(
    old: Mapping[str, Any], new: Mapping[str, Any], defaults: Collection[str] = ()
) -> list[SetupChange]:
    """Return a change for each key whose value differs, but for new keys that are in `defaults`.

    Those are keys that an upgrade has added, and that the user has left at their default.
    """
    return [
        SetupChange("setting", key, old.get(key), new.get(key))
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key) and (key in old or key not in defaults)
    ]


def setup_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[SetupChange]:
    """Yield each difference between two setups that starts a new segment."""

    def differing(key: str) -> list[SetupChange]:
        """Return the change of that key in a list, which is empty if there is none."""
        if old.get(key) == new.get(key):
            return []
        return [SetupChange(key, key, old.get(key), new.get(key))]

    defaults = new.get("defaults", {})
    settings = changed_settings(old["settings"], new["settings"], defaults.get("settings", ()))
    yield from differing("live") or differing("broker")
    yield from differing("strategy") or settings
    if not (old.get("forecast") or new.get("forecast")):
        yield from changed_settings(old["limits"], new["limits"])
        yield from differing("costs")
    yield from differing("schedule")
    yield from differing("guards")
    yield from differing("universe")
    for name in sorted(old.get("sources", {}).keys() & new.get("sources", {}).keys()):
        if changes := list(setup_changes(old["sources"][name], new["sources"][name])):
            yield SetupChange("source", name, None, changes)
    if old["model"] and new["model"]:
        was, now = _what_answers(old["model"]), _what_answers(new["model"])
        yield from changed_settings(was, now, defaults.get("model", ()))
        yield from _changes_of_further_models(old, new)
        yield from differing("schema")
        yield from differing("tools")
        if old["template_id"] != new["template_id"] and (settings or not _same_sections(old, new)):
            templates = ((setup["template_id"], setup["stamps"]) for setup in (old, new))
            yield SetupChange("template", "template", *templates)


def _what_answers(model: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's record without what cannot change its answers."""
    return {key: value for key, value in model.items() if key not in _COSMETIC}


def _changes_of_further_models(
    old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[SetupChange]:
    """Yield each change in the tables that an agent's `models` lists in both setups."""
    earlier = {model["name"]: model for model in old.get("further_models", ())}
    for model in new.get("further_models", ()):
        was = earlier.get(model["name"], model)
        for change in changed_settings(_what_answers(was), _what_answers(model)):
            yield change._replace(key=f"{model['name']}.{change.key}")


def _same_sections(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Tell whether two setups have the same stamps, and sections with the same feeds and settings.

    Journal format 1 recorded only the template's id, so its setups never count as the same.
    """
    if old["stamps"] != new["stamps"] or "sections" not in old or "sections" not in new:
        return False
    return all(
        was["feeds"] == now["feeds"]
        and not changed_settings(was["settings"], now["settings"], keys)
        for was, now, keys in zip(
            old["sections"], new["sections"], new["defaults"]["sections"], strict=True
        )
    )
