"""Chooses the decider for a book. Nothing past this point asks what kind of book it has."""

from trader_core.config.setup import BookSetup, ModelBookSetup
from trader_core.deciders.decider import Decider
from trader_core.deciders.llm.decider import ModelDecider, ModelSession
from trader_core.deciders.rules import RuleDecider


def decider_for(book: BookSetup, models: ModelSession) -> Decider:
    if isinstance(book, ModelBookSetup):
        return ModelDecider(book, models)
    return RuleDecider(book)
