"""Strategies advise; the core sizes, gates and trades."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trader_core.api import fmt
from trader_core.api.bars import Bars, Series
from trader_core.api.chat import Chat
from trader_core.api.decision import DECISION_SCHEMA, Decision, Holding, Permissions
from trader_core.api.feed import AsOf
from trader_core.api.market import Market
from trader_core.api.plugin import Plugin, Settings
from trader_core.api.portfolio import Portfolio
from trader_core.api.section import Feeds

MIN_WARMUP = 300
MAX_WARMUP = 100_000
_MAX_CALLS = 20


@dataclass(frozen=True, slots=True)
class Study:
    """What a strategy computes for all bars at once: named columns, such as an RSI for each day.

    `entries` and `exits` mark the days on which to call `decide`. One left out means every day.
    """

    columns: Mapping[str, Series]
    """One value for each bar, by name. A column `outlook` is scored as the strategy's view."""
    entries: NDArray[np.bool_] | None = None
    """The days on which to call `decide` while the symbol is not held."""
    exits: NDArray[np.bool_] | None = None
    """The days on which to call `decide` while it is held."""


class Moment(Protocol):
    """One symbol at one close, as one book sees it."""

    def __getitem__(self, column: str, /) -> float:
        """Return that day's value in a column of the study; NaN where there is none."""

    @property
    def symbol(self) -> str:
        """The symbol to decide on, in its canonical spelling."""

    @property
    def day(self) -> date:
        """The session whose close is decided on."""

    @property
    def close(self) -> float:
        """That session's closing price, in the symbol's currency."""

    @property
    def bars(self) -> Bars:
        """Adjusted bars up to this day. Far slower than `moment["name"]`, which reads `study`."""

    @property
    def position(self) -> Holding | None:
        """What the book holds of the symbol; None if nothing."""

    @property
    def permissions(self) -> Permissions:
        """What the book's limits permit for the symbol today."""

    @property
    def budget(self) -> float:
        """The most that a buy would spend now. `size_pct` is a share of it."""

    @property
    def rate(self) -> float:
        """What one unit of the symbol's currency is in the account's; NaN if that is not known."""

    @property
    def market(self) -> Market:
        """The bars, sectors and tables of all symbols, as known at this moment."""

    @property
    def book(self) -> Portfolio:
        """The whole book: its cash, holdings and pending orders."""

    @property
    def feeds(self) -> Feeds:
        """The symbol's news, analyst ratings and earnings dates."""

    @property
    def as_of(self) -> AsOf:
        """The moment of the decision."""

    @property
    def advice(self) -> Decision | None:
        """The model's well-formed answer for a `ModelStrategy`; None for any other."""


class Strategy(Plugin):
    """A rule that decides on one symbol at a time, in `decide`. It keeps no state."""

    added_settings: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """Settings under which `explain` has other wording, for its fingerprint. See `Section`."""
    fingerprint_with_added: ClassVar[str | None] = None
    """As for a `Section`."""
    price_columns: ClassVar[Collection[str] | None] = None
    """The columns of `study` that are prices. Set it, even to (), only if the rest of the study
    stays the same when all prices, or all volumes, are multiplied by any number.

    A backtest then runs `study` once for each symbol, and not once for each dividend and split.
    """

    @property
    def warmup(self) -> int:
        """How many earlier bars a value may depend on. At least 300 are given, if they exist."""
        return MIN_WARMUP

    def study(self, bars: Bars) -> Study:
        """Compute indicators for all bars at once. Row `i` may use rows up to `i` only."""
        return Study({})

    def decide(self, moment: Moment) -> Decision:
        """Return the advice for one symbol at one close. The core sizes it, and may block it."""
        raise NotImplementedError

    def explain(self, readings: Mapping[str, Any]) -> str:
        """Return the text that shows this strategy's view in a model's prompt.

        It may use only `readings`: the day's `close`, and the last value in each column of `study`.
        """
        return "\n".join(f"{name}: {fmt.number(value)}" for name, value in readings.items())


def warmup_of(plugin: Plugin) -> int:
    """Return how many earlier bars to give a plugin. Raise if its `warmup` is no such number."""
    warmup: object = plugin.warmup  # type: ignore[attr-defined]
    if callable(warmup):
        raise TypeError("warmup is a method. Put @property above it")
    if not isinstance(warmup, Real) or not float(warmup) <= MAX_WARMUP:
        raise TypeError(f"warmup must be a number of bars up to {MAX_WARMUP:,}, not {warmup!r:.40}")
    return math.ceil(max(MIN_WARMUP, float(warmup)))


def price_columns_of(strategy: Strategy) -> Collection[str] | None:
    """Return the `price_columns` that hold for a strategy's `study`; None if it has none.

    A subclass with a `study` of its own does not inherit them.
    """
    for kind in type(strategy).__mro__:
        if kind is Strategy:
            return ()
        if "price_columns" in vars(kind):
            break
        if "study" in vars(kind):
            return None
    names: object = strategy.price_columns
    return [str(names)] if isinstance(names, str | int) else strategy.price_columns


class ModelStrategy(Strategy):
    """A strategy for which the core builds a prompt, asks a model and checks the reply.

    `decide` is called only with a well-formed reply, so a faulty one can never trade. One that
    overrides `advise` is an agent.
    """

    class Config(Settings):
        """The keys that choose the model and the prompt's sections."""

        model: str = Field(description="The name of a [models.NAME] table.")
        sections: tuple[str, ...] = Field(description="The prompt's blocks, in order.")
        extra_sections: tuple[str, ...] = Field(
            default=(), description="Blocks to add after `sections`."
        )
        models: tuple[str, ...] = Field(
            default=(),
            exclude_if=lambda names: not names,
            description="Further [models.NAME] tables that an agent may ask.",
        )
        max_calls: int = Field(
            default=_MAX_CALLS,
            ge=1,
            le=1000,
            exclude_if=lambda calls: calls == _MAX_CALLS,
            description="The most calls of an agent for one decision.",
        )

    def instructions(self) -> str:
        """Return the system text, which gives the task and the answer's format.

        It must be the same on every call, so it may read no clock or file. An agent that has none
        gets a sentence with its `reply_schema`.
        """
        if not is_an_agent(self):
            raise NotImplementedError
        schema = json.dumps(dict(self.reply_schema()))
        return f"Answer with exactly one JSON object and nothing else, of this schema: {schema}"

    def advise(self, chat: Chat) -> str:
        """Return the reply on `chat.prompt`, which the core reads as it does any model's.

        Override this to make several calls, or to use tools. It runs on a thread for each decision.
        """
        return chat.ask(self.instructions(), chat.prompt, schema=self.reply_schema())

    def own_instructions(self) -> str:
        """Return what the blind twin is told beside its own task: by default the whole system text.

        It must have all that could hold hindsight, such as a favourite stock.
        """
        return self.instructions()

    def reply_schema(self) -> Mapping[str, Any]:
        """Return the JSON schema that a server is asked to hold the reply to."""
        return DECISION_SCHEMA

    def decide(self, moment: Moment) -> Decision:
        """Return the model's advice as it is. Override this to check or change it."""
        return moment.advice or Decision.faulted("no_reply", "The model was not asked.")


def is_an_agent(strategy: ModelStrategy) -> bool:
    """Tell whether a strategy has an `advise` of its own."""
    return type(strategy).advise is not ModelStrategy.advise


def further_models(strategy: ModelStrategy) -> list[str]:
    """Return the names of the [models] tables that an agent may ask beside its book's own."""
    names = strategy.config.models if is_an_agent(strategy) else ()
    return [name for name in dict.fromkeys(names) if name != strategy.config.model]
