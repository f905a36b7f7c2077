"""Chooses the decider for a book. Nothing in the engine asks what kind of book it has."""

from trader_core.config.setup import BookSetup, ModelBookSetup
from trader_core.deciders.by_portfolio import PortfolioDecider
from trader_core.deciders.by_symbol import SymbolDecider
from trader_core.deciders.decider import Advisor, Decider
from trader_core.deciders.model_advisor import ModelAdvisors


def decider_for(book: BookSetup, advisors: ModelAdvisors) -> Decider:
    """Return the book's decider, with an advisor if its strategy asks a model."""
    return rule_decider(book, advisors.add(book) if isinstance(book, ModelBookSetup) else None)


def rule_decider(book: BookSetup, advisor: Advisor | None = None) -> Decider:
    return PortfolioDecider(book, advisor) if book.by_weight else SymbolDecider(book, advisor)
