"""The parts that one command needs, as the config describes them. They never change afterwards."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.batches import Batches
from trader_core.api.broker import Broker
from trader_core.api.decision import Limits
from trader_core.api.errors import InputError
from trader_core.api.feed import Feed
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.guard import Guard
from trader_core.api.model import Model, ModelSettings, Price
from trader_core.api.plugin import Plugin
from trader_core.api.signals import Signals, SignalsStrategy
from trader_core.api.strategy import MIN_WARMUP, Strategy, is_an_agent
from trader_core.books.book import week_of
from trader_core.books.costs import Costs
from trader_core.config.schema import BudgetTable
from trader_core.market.calendar import Calendar
from trader_core.market.dated_universe import MemberRules
from trader_core.market.discovery import Discovery
from trader_core.market.exchanges import Exchanges
from trader_core.market.feeds import Sources
from trader_core.market.loading import BarLoader
from trader_core.prompt.blind_twin import blind_template
from trader_core.prompt.template import Slot, Template

# Settings that say how a model is reached or billed, and cannot change what it answers.
_OPERATIONAL = {*ModelSettings.model_fields, "api_key_env", "retries"} - {"model", "max_tokens"}


HOLDS_NOTHING = ForecastStrategy, SignalsStrategy
"""The kinds of strategy whose books are forecasts."""
MODELS_LARGEST_WEIGHT = 25.0
"""The `max_position_pct` of a book that asks a model, unless the config has one."""


class Endpoint:
    """A model built from a [models.NAME] table, with its price and what the journal keeps of it."""

    def __init__(self, name: str, model: Model, table: Mapping[str, Any]) -> None:
        self.name, self.model = name, model
        self.table = table
        """Its table without secrets, as JSON from which a later command can build it again."""
        self.price = model.price()
        if not isinstance(self.price, Price | None):
            raise TypeError("price must return a Price or None")
        settings = model.config.model_dump(mode="json", exclude=_OPERATIONAL)
        self.identity: dict[str, Any] = {"provider": model.stamp(), **settings}
        """All that can change what the model answers."""
        cutoff = model.knowledge_cutoff()
        self.record: dict[str, Any] = {
            "name": name,
            **self.identity,
            "stand_in": model.stand_in,
            "knowledge_cutoff": cutoff and str(cutoff),
        }
        """What the journal keeps about the model."""

    @cached_property
    def batches(self) -> Batches | None:
        """What submits and reads its batches, also with `batch` off; None if it offers none."""
        return self.model.batches()

    @property
    def uses_batches(self) -> bool:
        """Whether a backtest of a forecast, and a replay, ask it in batches."""
        return self.model.config.batch is True and not self.model.stand_in

    @property
    def discount(self) -> Decimal:
        """What a request costs in one of its batches, as a share of its price."""
        return self.batches.price_factor if self.batches else Decimal(1)


OpenModel = Callable[[str, Mapping[str, Any]], Endpoint]
"""Builds a model from a name and an `Endpoint.table`, whatever the config has become."""


@dataclass(frozen=True, slots=True)
class BookSetup:
    """A book as its table in the config sets it up."""

    name: str
    strategy: Strategy
    limits: Limits
    warmup: int
    version: str
    """The strategy's stamp and, where a package supplies it, that package's version."""
    weekly: bool
    guards: Sequence[Guard]
    timeout_seconds: float
    """For one call of its strategy or of a guard."""
    universe: Mapping[str, None] | None
    """Its own symbols, in order; None if it has the shared ones."""
    sources: Sequence[str]
    """The books whose outlooks it reads."""

    @property
    def by_weight(self) -> bool:
        """Whether its strategy allocates the whole portfolio."""
        return isinstance(self.strategy, PortfolioStrategy)

    @property
    def is_a_forecast(self) -> bool:
        """Whether it only gives outlooks, and holds nothing."""
        return isinstance(self.strategy, HOLDS_NOTHING)

    @property
    def plugins(self) -> list[Plugin]:
        """Every plugin that takes part in its decisions."""
        return [self.strategy, *self.guards]

    @property
    def stand_in(self) -> bool:
        """Whether its model is a stand-in, which only imitates one. Always False for a rule."""
        return False

    @property
    def sessions_per_decision(self) -> int:
        """How many trading days lie between two of its decisions."""
        return 5 if self.weekly else 1

    def is_due(self, day: date, calendar: Calendar) -> bool:
        """Tell whether its schedule has it decide on this session."""
        return not self.weekly or week_of(calendar.after(day)) != week_of(day)


@dataclass(frozen=True, slots=True)
class ModelBookSetup(BookSetup):
    """A book whose strategy asks a model, with the template of its prompts."""

    template: Template
    endpoint: Endpoint
    further_endpoints: Sequence[Endpoint]
    """The other models that it may ask, if it is an agent."""
    tool_slot: Callable[[str], Slot]
    """Builds the section of that name, for an agent's use as a tool."""
    tool_sections: Sequence[Slot]
    """The sections that an agent's code or settings name as tools, less `without_sections`."""
    without_sections: Sequence[str]

    @property
    def slots(self) -> list[Slot]:
        """The sections of its prompt, and then those that it uses as tools."""
        return [*self.template.slots, *self.tool_sections]

    @property
    def is_an_agent(self) -> bool:
        """Whether its strategy makes its own calls, in `advise`."""
        return is_an_agent(self.template.strategy)

    @property
    def endpoints(self) -> list[Endpoint]:
        """All models that it may ask, with its own first."""
        return [self.endpoint, *self.further_endpoints]

    @property
    def real_endpoints(self) -> list[Endpoint]:
        """Those of its models that are no stand-ins."""
        return [endpoint for endpoint in self.endpoints if not endpoint.model.stand_in]

    @property
    def latest_endpoint(self) -> Endpoint | None:
        """The real model with the latest knowledge cut-off, or one whose cut-off is unknown."""
        real = self.real_endpoints
        return max(real, key=lambda one: one.model.knowledge_cutoff() or date.max, default=None)

    @property
    def plugins(self) -> list[Plugin]:
        """Its strategy, its guards and its sections."""
        return [self.strategy, *self.guards, *(slot.section for slot in self.template.slots)]

    @property
    def stand_in(self) -> bool:
        """Whether any of its models only imitates one."""
        return any(endpoint.model.stand_in for endpoint in self.endpoints)

    def blind_template(self, endpoint: Endpoint) -> Template:
        """Return the template of one model's blind twin. This calls a strategy, which may raise."""
        added = self.template.strategy.own_instructions()
        return blind_template(added, endpoint.model, self.template.group_size)


@dataclass(frozen=True, slots=True)
class SignalsBookSetup(BookSetup):
    """A book whose outlooks were made elsewhere."""

    signals: Signals


@dataclass(frozen=True, slots=True)
class MarketSetup:
    """The symbols, calendars and feeds that all books share."""

    calendar: str
    symbols: Sequence[str]
    """The fixed part of the universe or, with `members`, the latest of them."""
    benchmark: str | None
    feed: Feed
    loader: BarLoader
    sources: Sources
    discovery: Discovery | None
    watched: Sequence[str]
    exchanges: Exchanges
    """Its `traded` are the symbols of the shared universe and of each book's own."""
    prompt_warmup: int = MIN_WARMUP
    """The most bars that a block of any prompt depends on."""
    bills_in_dollars: bool = False
    """A book asks a model, whose bill needs a rate if the account is in another currency."""
    at_a_broker: bool = False
    """Nothing is converted at a real broker, so the account is in its symbols' own unit."""
    members: MemberRules | None = None
    """None unless the universe goes by a list of members."""

    @property
    def feeds(self) -> list[Feed]:
        """Each feed in use, once: that of the bars, and those of the sections."""
        feeds = [self.feed, *(feed for kind in self.sources.in_use.values() for feed in kind)]
        return list({feed.name: feed for feed in feeds}.values())

    @property
    def configured(self) -> set[str]:
        """Every symbol that the config names: traded, watched or the benchmark.

        One that is in the universe only as a member does not count, as it may lack prices.
        """
        members = self.members
        traded = {*members.own, *members.previewed} if members else self.exchanges.traded
        return {*traded, *self.watched, *filter(None, [self.benchmark])}

    @property
    def listed(self) -> list[str]:
        """The shared symbols as the config lists them. It is empty for all of a list's members."""
        return list(self.members.chosen or () if self.members else self.symbols)

    def universe_between(self, first: date, last: date) -> set[str]:
        """Return the symbols that are in the shared universe on any day from `first` to `last`."""
        if self.members:
            return self.members.listed.between(first, last) & self.members.shared
        return set(self.symbols)


@dataclass(frozen=True, slots=True)
class Setup:
    """Everything that one command takes from the config, with its plugins built."""

    market: MarketSetup
    books: Sequence[BookSetup]
    """The books that can decide, live first."""
    broken: Mapping[str, InputError]
    """The shadows that could not be built, with the cause."""
    config_hashes: Mapping[str, str]
    """For every book in the config, live first, a hash of the tables that describe it."""
    live: str | None
    cash: Decimal
    costs: Costs
    budget: BudgetTable
    reply_store: Path
    tries_file: Path
    open_model: OpenModel
    warnings: Sequence[tuple[str, str]]
    """A code and a message for each thing in the config that the command has to leave out."""
    broker_name: str = "sim"
    broker: Broker | None = None
    """None for the simulator."""
    shared: bool = False
    made_up: bool = False
    config_path: Path | None = None
    """None for settings that were given in Python."""
    rebuild: "Callable[[], Setup] | None" = None
    """Builds this setup in another process, less the books `in_python`. It can be pickled."""
    in_python: Collection[str] = ()
    """The books with a plugin that a script or a notebook has defined, or may have changed."""

    @property
    def model_books(self) -> list[ModelBookSetup]:
        """The books that ask a model."""
        return [book for book in self.books if isinstance(book, ModelBookSetup)]

    def sources_of(self, name: str | None) -> list[BookSetup]:
        """Return the books that this one reads, also through others, each after its own sources."""
        return _after_their_sources(self.books, [name])[:-1]

    @property
    def in_order_of_deciding(self) -> list[BookSetup]:
        """The books with the live one first, except that each comes after its sources."""
        return _after_their_sources(self.books, [book.name for book in self.books])

    @property
    def warmup(self) -> int:
        """The most bars that any strategy, guard or prompt depends on."""
        return max([self.market.prompt_warmup, *(book.warmup for book in self.books)])


def _after_their_sources(
    books: Sequence[BookSetup], names: Iterable[str | None]
) -> list[BookSetup]:
    """Return the named ones of these books and all that they read, each after its sources."""
    by_name = {book.name: book for book in books}
    ordered: dict[str, BookSetup] = {}

    def add(name: str | None) -> None:
        if name in by_name and name not in ordered:
            for source in by_name[name].sources:
                add(source)
            ordered[name] = by_name[name]

    for name in names:
        add(name)
    return list(ordered.values())


def stopped(stamp: str, cause: Exception, book: str) -> str:
    """Return the message that a book's plugin, named by `stamp`, has run out of time."""
    return (
        f"{stamp} was stopped: {cause}. If it is only slow, raise "
        f"timeout_seconds in [books.{book}]."
    )
