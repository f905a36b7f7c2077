"""Strategies whose outlooks were made elsewhere, such as in a notebook or another framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.api.plugin import Settings
from trader_core.api.strategy import Moment, Strategy


class Scores(NamedTuple):
    """One symbol's scores, on any scale on which higher is better."""

    known: NDArray[np.datetime64]
    """For each, a date (`datetime64[D]`) for "before the next open", or else a time in UTC."""
    values: Series


@dataclass(frozen=True, slots=True)
class Signals:
    """One strategy's scores on many symbols and days."""

    scores: Mapping[str, Scores]
    """By symbol."""
    warnings: Sequence[str] = ()
    """A sentence for the user on each thing that was left out."""
    until: Mapping[date, date] = field(default_factory=dict)
    """For exported outlooks, the last day on which those of each date stand."""
    hindsight: Sequence[tuple[date, date, str]] = ()
    """For exported outlooks, the first day, the last day and the label of each labelled stretch."""


class SignalsStrategy(Strategy):
    """A strategy that hands the core scores which were made elsewhere. Its book holds nothing.

    The core records each score as an outlook of its day. Nobody can check when the scores were
    made, so a verdict on past days is labelled unverified.
    """

    class Config(Settings):
        """The keys that choose among several strategies, and say what a model may have known."""

        pick: str | None = Field(None, description="The strategy to take, if there are several.")
        knowledge_cutoff: date | None = Field(
            None, exclude=True, description="The cut-off of any model that made the scores."
        )

    def signals(self) -> Mapping[str, Signals]:
        """Return the scores of each strategy, by its name. It is called once in a command.

        It may read files and call services. Raise `InputError` for what the user must correct.
        """
        raise NotImplementedError

    def decide(self, moment: Moment) -> Decision:
        """Hold. To trade on the scores, name this book as a source of another."""
        return Decision("hold", "No signal")
