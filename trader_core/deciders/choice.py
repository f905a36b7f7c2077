"""Chooses the decider for a book. Nothing past this point asks what kind of book it has."""

from trader_core.config.setup import BookSetup, ModelBookSetup
from trader_core.deciders.decider import Decider
from trader_core.deciders.llm.decider import ModelDecider, ModelSession
from trader_core.deciders.llm.portfolio import PortfolioModelDecider
from trader_core.deciders.portfolio import PortfolioDecider
from trader_core.deciders.rules import RuleDecider


def decider_for(book: BookSetup, models: ModelSession) -> Decider:
    if isinstance(book, ModelBookSetup):
        return (PortfolioModelDecider if book.by_weight else ModelDecider)(book, models)
    return rule_decider(book)


def rule_decider(book: BookSetup) -> Decider:
    return PortfolioDecider(book) if book.by_weight else RuleDecider(book)
