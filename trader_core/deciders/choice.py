"""Chooses the decider for a book. Nothing in the engine's loop asks what kind of book it has."""

from trader_core.config.setup import BookSetup, ModelBookSetup
from trader_core.deciders.by_portfolio import PortfolioDecider
from trader_core.deciders.by_symbol import SymbolDecider
from trader_core.deciders.decider import Decider
from trader_core.deciders.model_advisor import ModelAdvisors


def decider_for(book: BookSetup, advisors: ModelAdvisors | None = None) -> Decider:
    """Return the book's decider. One whose strategy asks a model needs `advisors`."""
    advisor = None
    if isinstance(book, ModelBookSetup):
        assert advisors
        advisor = advisors.add(book)
    return PortfolioDecider(book, advisor) if book.by_weight else SymbolDecider(book, advisor)
