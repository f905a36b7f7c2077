"""The list prices and knowledge cut-offs of the providers' models, as of December 2026."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

from trader_core import Model, NoCoverage, Price

# Both providers charge this multiple of the input price for a write of the default lifetime.
_CACHE_WRITE_MULTIPLE = Decimal("1.25")


class ListedModel(NamedTuple):
    """What a provider publishes about one of its models."""

    price: Price
    knowledge_cutoff: date


def _rates(input: str, output: str, cached_input: str | None = None) -> Price:
    """Return a price from dollars per million tokens. A rate for cached input may be unknown."""
    read = None if cached_input is None else Decimal(cached_input)
    return Price(Decimal(input), Decimal(output), read, Decimal(input) * _CACHE_WRITE_MULTIPLE)


def _tiered(usual: Price, threshold: int, dearer: Price) -> Price:
    """Return a price that changes to `dearer` for a prompt of more than `threshold` tokens."""
    return replace(usual, long_prompt=(threshold, dearer))


ANTHROPIC: Mapping[str, ListedModel] = {
    "claude-sonnet-5-6": ListedModel(_rates("2", "10"), date(2026, 10, 31)),
    "claude-sonnet-5-5": ListedModel(_rates("2", "10", "0.20"), date(2026, 6, 30)),
    "claude-sonnet-5": ListedModel(_rates("2", "10", "0.20"), date(2026, 1, 31)),
    "claude-opus-5-6": ListedModel(_rates("4", "20", "0.20"), date(2026, 10, 31)),
    "claude-opus-5-5": ListedModel(_rates("4", "20", "0.20"), date(2026, 6, 30)),
    "claude-fable-5-2": ListedModel(_rates("8", "40"), date(2026, 6, 30)),
    "claude-haiku-5-5": ListedModel(
        _tiered(_rates("0.10", "0.50", "0.01"), 100_000, _rates("0.50", "2.50", "0.05")),
        date(2026, 6, 30),
    ),
}

OPENAI: Mapping[str, ListedModel] = {
    "gpt-6.2-astra": ListedModel(
        _tiered(_rates("8", "40", "0.40"), 272_000, _rates("16", "60", "0.80")),
        date(2026, 5, 18),
    ),
    "gpt-6.2-sol": ListedModel(
        _tiered(_rates("2", "10", "0.10"), 272_000, _rates("4", "15", "0.20")),
        date(2026, 6, 1),
    ),
    "gpt-6.1-sol": ListedModel(
        _tiered(_rates("2", "10", "0.10"), 272_000, _rates("4", "15", "0.20")),
        date(2026, 4, 30),
    ),
    "gpt-6.1-terra": ListedModel(
        _tiered(_rates("1", "5", "0.05"), 272_000, _rates("2", "7.50", "0.10")),
        date(2026, 6, 1),
    ),
    "gpt-6-luna": ListedModel(
        _tiered(_rates("0.10", "0.50", "0.01"), 272_000, _rates("0.20", "0.75", "0.02")),
        date(2026, 5, 18),
    ),
}


def did_you_mean(model: str, listed: Mapping[str, ListedModel]) -> str:
    """Return a sentence to append, with the listed id near an unlisted one; no text without one."""
    near = [] if model in listed else get_close_matches(model.lower(), listed, n=1, cutoff=0.8)
    return f". Did you mean {near[0]!r}?" if near else ""


def warn_of_a_likely_typo(model: Model, listed: Mapping[str, ListedModel]) -> None:
    """Raise `NoCoverage` if a model lacks a price or cut-off, and its id is near a listed one."""
    name = model.config.model
    hint = did_you_mean(name, listed)
    if hint and None in (model.price(), model.knowledge_cutoff()):
        raise NoCoverage(f"{name} answers, but has no list price or knowledge cut-off{hint}")


def price_in_force(own: Price | None, listed: ListedModel | None) -> Price | None:
    """Return the user's own price or else the list price; None if there is neither.

    An own price with no rate for cache writes gets the providers' surcharge on its input rate.
    """
    if own is None:
        return listed.price if listed else None
    if own.cache_write is None:
        return replace(own, cache_write=own.input * _CACHE_WRITE_MULTIPLE)
    return own
