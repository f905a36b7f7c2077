"""Records a book's setup: its strategy, settings, limits and costs. A change starts a segment."""

import json
from collections.abc import Mapping
from datetime import date
from typing import Any

from trader_core.analysis.segments import as_a_source, changed_settings, setup_changes
from trader_core.api.plugin import at_default
from trader_core.books.limits import caps_positions
from trader_core.common.json_text import digest, dump
from trader_core.common.problems import Problems
from trader_core.config.code import code_fingerprint
from trader_core.config.setup import (
    MODELS_LARGEST_WEIGHT,
    BookSetup,
    ModelBookSetup,
    Setup,
    SignalsBookSetup,
)
from trader_core.journal.journal import Journal
from trader_core.market.signals import content_hash
from trader_core.prompt.sections import OF_A_BOOK
from trader_core.prompt.template import stamps_in


def record_setup(
    setup: Setup, book: BookSetup, day: date, journal: Journal, problems: Problems
) -> None:
    """Record the book's strategy, settings, limits, costs and guards as of this day.

    Its sources' are part of that. Warn if the strategy's code has changed without a new version.
    """
    name, books = book.name, journal.books
    record = {**setup_record(setup, book), "live": name == setup.live}
    if record["live"] and journal.header.at_broker_since:
        record["broker"] = setup.broker_name
    books.record_setup(name, day, record)
    if fingerprint := code_fingerprint(type(book.strategy)):
        books.record_code(name, day, book.version, fingerprint)
        known = [row for row in books.code(name) if row.fingerprint]
        first = next(row for row in known if row.version == book.version)
        if first.fingerprint != fingerprint:
            message = (
                f"The code of {book.strategy.stamp()} has changed since {first.day}, so its "
                "track record is not all its own. Raise its version, or restore the code."
            )
            problems.warn("code_changed", message, name)


def setup_record(setup: Setup, book: BookSetup) -> dict[str, Any]:
    """Return what determines a book's decisions and those of its sources, as plain JSON."""
    record = _describe(setup, book)
    if book.sources:
        record["sources"] = {
            source.name: as_a_source(_describe(setup, source))
            for source in setup.sources_of(book.name)
        }
    return dict(json.loads(dump(record)))


def prompt_record(
    template: Mapping[str, Any], schema: Mapping[str, Any], model: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the part of a setup's record that its template's record, schema and model make up."""
    strategy = template["strategy"]
    settings = dict(strategy["settings"])
    if instructions := strategy.get("instructions"):
        settings["instructions"] = instructions  # Their hash.
    return {
        "strategy": strategy["stamp"],
        "settings": settings,
        "model": model,
        "template_id": digest(template),
        "stamps": stamps_in(template),
        "sections": template["sections"],
        "schema": digest(schema),
    }


def _strategy_record(book: BookSetup) -> dict[str, Any]:
    """Return the stamps and settings of a book's strategy, and of any prompt and model."""
    defaults: dict[str, Any] = {"settings": at_default(book.strategy.config)}
    if not isinstance(book, ModelBookSetup):
        return {
            "strategy": book.strategy.stamp(),
            "settings": book.strategy.config.model_dump(mode="json"),
            **dict.fromkeys(("model", "template_id", "stamps")),
            "defaults": defaults,
        }
    template, sections = book.template, [slot.section for slot in book.template.slots]
    defaults["model"] = at_default(book.endpoint.model.config)
    defaults["sections"] = [at_default(section.config) for section in sections]
    tools = {slot.section.name: slot.record() for slot in book.tool_sections}
    further = [endpoint.record for endpoint in book.further_endpoints]
    return {
        **prompt_record(template.record(), template.reply_schema(), book.endpoint.record),
        **({"further_models": further} if further else {}),
        **({"tools": tools} if tools else {}),
        "defaults": defaults,
        "shows_the_book": any(slot.section.scope in OF_A_BOOK for slot in book.slots),
    }


def _describe(setup: Setup, book: BookSetup) -> dict[str, Any]:
    """Return what determines a book's decisions, apart from its sources and whether it is live."""
    record = {
        **_strategy_record(book),
        "limits": _limits_in_force(book),
        "costs": [setup.costs.slippage, float(setup.costs.commission)],
    }
    if book.is_a_forecast:  # It makes no trade, so no limit or cost is part of it.
        record |= {"forecast": True, "limits": {}, "costs": None}
    if isinstance(book, SignalsBookSetup):  # New scores start no segment, but are a new try.
        record["signals"] = {
            "content": content_hash(book.signals),
            "knowledge_cutoff": book.strategy.config.knowledge_cutoff,
            "hindsight": book.signals.hindsight,
        }
    if book.guards:
        record["guards"] = [
            [guard.stamp(), guard.config.model_dump(mode="json", exclude_defaults=True)]
            for guard in book.guards
        ]
    if book.weekly:
        record["schedule"] = "weekly"
    if book.universe:
        record["universe"] = list(book.universe)
    return record


def aim_has_changed(setup: Setup, book: BookSetup, journal: Journal) -> bool:
    """Tell whether the book's strategy, settings, own symbols or sources differ from the record."""
    now = setup_record(setup, book)
    return any(
        was["strategy"].partition("@")[0] != book.strategy.name
        or changed_settings(was["settings"], now["settings"], now["defaults"]["settings"])
        or was.get("universe") != now.get("universe")
        or any(change.part == "source" for change in setup_changes(was, now))
        for _, was in journal.books.setups(book.name)[-1:]
    )


def outlooks_are_outdated(setup: Setup, book: BookSetup, journal: Journal) -> bool:
    """Tell whether the book's latest outlooks were given with another setup than it has now."""
    now = as_a_source(setup_record(setup, book))
    recorded = journal.books.setups(book.name)[-1:]
    return any(any(setup_changes(as_a_source(was), now)) for _, was in recorded)


def _limits_in_force(book: BookSetup) -> dict[str, float | None]:
    """Return the book's limits as they are recorded. None is a limit that is off.

    A strategy by symbol seldom gives weights, so their cap is left out unless the user has set
    it. A report would otherwise name it as a difference between every model's book and a rule's.
    """
    limits = {key: value if value is None else float(value) for key, value in book.limits}
    usual = MODELS_LARGEST_WEIGHT if isinstance(book, ModelBookSetup) else None
    if not book.by_weight and limits["max_position_pct"] == usual:
        del limits["max_position_pct"]
    if book.by_weight and not caps_positions(book.limits):
        limits["max_positions"] = None
    return limits
