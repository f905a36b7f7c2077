"""The tables and keys of the config file."""

import re
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictBool

from trader_core.api.decision import Limits
from trader_core.api.plugin import ConfigPath, Settings
from trader_core.api.symbols import canonical_symbol
from trader_core.books.costs import Costs


def _as_list(value: object) -> object:
    """Wrap a single name or day in a list, so that the config may give one without brackets."""
    return [value] if isinstance(value, str | date) else value


def _unique(values: tuple[str, ...]) -> tuple[str, ...]:
    """Drop repeats, and keep the order."""
    return tuple(dict.fromkeys(values))


def _require_html(path: Path) -> Path:
    """Return the path, or refuse it unless it ends in .html or .htm."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError('this should name a page, such as "report.html"')
    return path


def _currency_code(code: str) -> str:
    """Check a currency code and put it in capitals, but for GBp (pence) and ZAc (cents)."""
    code = code.strip()
    if not re.fullmatch("[A-Za-z]{3}", code):
        raise ValueError('this should be a code of three letters, such as "EUR"')
    return code if code in ("GBp", "ZAc") else code.upper()


Symbol = Annotated[str, AfterValidator(canonical_symbol)]
Symbols = Annotated[tuple[Symbol, ...], BeforeValidator(_as_list), AfterValidator(_unique)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list), AfterValidator(_unique)]
Days = Annotated[tuple[date, ...], BeforeValidator(_as_list)]
Currency = Annotated[str, AfterValidator(_currency_code)]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,39}$")]


class SectorsTable(Settings):
    """`universe.sectors`, given as a table of each symbol's sector."""

    sectors: dict[Symbol, Annotated[str, Field(min_length=1)]]


class SectorsFile(Settings):
    """`universe.sectors`, given as the path of a file."""

    sectors: ConfigPath


class PluginTable(Settings):
    """A table of which the core takes the declared keys, and a plugin the rest."""

    model_config = ConfigDict(extra="allow")

    @property
    def rest(self) -> dict[str, Any]:
        """The keys that the class does not declare, with their values. They go to the plugin."""
        return self.model_extra or {}


class MarketTable(Settings):
    """One symbol's entry in [universe.markets]."""

    calendar: str | None = Field(
        default=None,
        description='The code of the exchange on which the symbol trades, such as "XPAR".',
    )
    currency: Currency | None = Field(
        default=None, description='The currency in which the symbol is priced, such as "EUR".'
    )


class UniverseTable(Settings):
    """The [universe] table: the symbols to trade or watch, and their calendar."""

    symbols: Symbols | None = Field(
        default=None, description="The symbols to trade. Without it, all that the feed lists."
    )
    members: ConfigPath | None = Field(
        default=None,
        description="A CSV file of an index's members by date. Only a day's members may be bought.",
    )
    benchmark: Symbol | None = Field(
        default=None,
        description="The symbol to compare with. It is traded only if it is among the symbols.",
    )
    calendar: str = Field(
        default="XNYS",
        description="The exchange on whose trading days books decide, as an exchange-calendars "
        "code.",
    )
    watch: Symbols = Field(
        default=(),
        description="Symbols that plugins can read, and that are never traded or asked about.",
    )
    sectors: Any = Field(
        default=None,
        description='Each symbol\'s sector: a table such as { AAPL = "XLK" }, the path of a CSV '
        'file, or the name of a feed such as "yahoo".',
    )
    markets: dict[Symbol, MarketTable] = Field(
        default_factory=dict,
        description="A symbol's calendar and currency, where neither its feed nor its suffix "
        "tells.",
    )


class DataTable(Settings):
    """The [data] table: the feed for each kind of data, and corrections to the prices."""

    bars: str = Field(description='The feed for prices: "files", "yahoo", "alpaca" or a plugin\'s.')
    made_up: bool = Field(
        default=False, description="With true, reports say that the data is made up."
    )
    news: Names = Field(default=(), description="The feeds for news. Their headlines are merged.")
    analyst: str | None = Field(default=None, description="The feed for analysts' ratings.")
    earnings: str | None = Field(default=None, description="The feed for earnings dates.")
    splits: dict[Symbol, dict[date, Annotated[float, Field(gt=0)]]] = Field(
        default_factory=dict,
        description="Splits that the prices are not adjusted for, as new shares for each old one: "
        "{ AAPL = { 2014-06-09 = 7 } }.",
    )
    real_moves: dict[Symbol, Days] = Field(
        default_factory=dict,
        description="For each symbol, the days on which a suspicious jump in price was real.",
    )
    real_dividends: dict[Symbol, Days] = Field(
        default_factory=dict,
        description="For each symbol, the days on which a suspicious dividend was real.",
    )


class DiscoveryTable(Settings):
    """The [discovery] table: the screener whose candidates join each run's universe."""

    feed: str = Field(
        description='The feed that screens: "yahoo", "alpaca", or any with a `screen` method.'
    )
    screens: Names = Field(
        default=("most_active", "movers"),
        description="The feed's lists of candidates. They are taken from each in turn.",
    )
    min_price: float = Field(
        5, ge=0, description="The lowest last close that a candidate may have."
    )
    max_symbols: int = Field(10, ge=1, le=200, description="The most symbols that one run adds.")


class BrokerTable(PluginTable):
    """The [broker] table: where the live book trades."""

    name: str = Field(
        default="sim",
        description='Where the live book trades: "sim" (the simulator), "alpaca" or a plugin\'s.',
    )
    shared: StrictBool = Field(
        default=False, description="Set it to true if another config trades the same account."
    )


class AccountTable(Settings):
    """The [account] table: a new book's cash, and the costs of a simulated fill."""

    cash: Decimal = Field(
        Decimal(100_000), gt=0, le=10**13, description="The cash with which a new book starts."
    )
    slippage_bps: Decimal = Field(
        Decimal(5),
        ge=0,
        le=1000,
        description="How much worse than the market's price each simulated fill is, in basis "
        "points (5 is 0.05%).",
    )
    commission_bps: Decimal = Field(
        Decimal(0),
        ge=0,
        le=1000,
        description="The commission on each simulated fill, in basis points of its value.",
    )
    currency: Currency | None = Field(
        default=None,
        description='The currency of the books, such as "EUR". Without it, that of the symbols.',
    )

    @property
    def costs(self) -> Costs:
        """The slippage and the commission, as shares of a fill's value."""
        return Costs(float(self.slippage_bps) / 10_000, self.commission_bps / 10_000)


class BudgetTable(Settings):
    """The [budget] table: the daily cap on model calls, and on their cost in dollars."""

    daily_calls: int = Field(300, ge=0, description="The most model calls for one day's decisions.")
    daily_cost: Decimal = Field(
        Decimal(5), ge=0, description="The most dollars that one day's model calls may cost."
    )


class ModelTable(PluginTable):
    """A [models.NAME] table."""

    provider: str = Field(
        description='The plugin that calls the model, such as "anthropic" or "openai".'
    )


class BookLimits(Limits):
    """A [books.NAME.limits] table, which overrides the shared limits."""

    inherit: StrictBool = Field(
        default=True,
        description="With false, the book has none of the shared [limits] and [guards].",
    )


class BookUniverse(Settings):
    """The `universe` key of a book that has its own symbols."""

    symbols: Symbols = Field(min_length=1, description="The symbols that this book trades.")


class BookTable(PluginTable):
    """A [books.NAME] table. Its other keys are `BookOptions` and the strategy's settings."""

    strategy: str = Field(description="The name of the strategy that decides for this book.")
    like: None = Field(
        default=None,
        description="The name of another book, whose keys this one takes unless it sets them.",
    )
    """Always None: `ConfigFile` has already put the other book's keys in its place."""
    limits: BookLimits = Field(
        default=BookLimits(), description="Limits for this book alone, on top of the shared ones."
    )


class BookOptions(Settings):
    """Keys of a book's table that the core takes. No strategy may have a setting so named."""

    schedule: Literal["daily", "weekly"] = Field(
        default="daily",
        description="Whether the book decides each day, or only on each week's last session.",
    )
    without_sections: Names = Field(
        default=(), description="Sections to leave out of this book's prompt."
    )
    universe: BookUniverse | None = Field(
        default=None,
        description='The book\'s own symbols, as in { symbols = ["SPY", "TLT"] }. Without it, the '
        "shared ones.",
    )
    guards: dict[str, Any] = Field(
        default_factory=dict,
        description="Guards for this book alone, or other settings for the shared ones. { "
        "trailing_stop = false } turns one off.",
    )
    timeout_seconds: float = Field(
        60,
        gt=0,
        le=86_400,
        description="The time limit for one call of the book's strategy or of a guard.",
    )


class SectionTable(PluginTable):
    """A [sections.NAME] table."""

    required: bool = Field(
        default=False,
        description="With true, the model is not asked where this block is not available. The "
        "decision is then a faulted HOLD.",
    )
    timeout_seconds: float = Field(
        30, gt=0, le=600, description="The time limit for one symbol's block."
    )


class Tables(Settings):
    """The whole config file."""

    live: str | None = Field(
        default=None,
        description="The book that trades the account. Without it, every book is only simulated.",
    )
    journal: ConfigPath = Field(
        Path("trader.db"), validate_default=True, description="The file in which runs are recorded."
    )
    report: Annotated[ConfigPath, AfterValidator(_require_html)] | None = Field(
        default=None, description='An HTML page that each run rewrites, such as "report.html".'
    )
    plugins: Annotated[tuple[ConfigPath, ...], BeforeValidator(_as_list)] = Field(
        default=(),
        description='Python files that hold plugins of your own, such as ["my_idea.py"].',
    )
    universe: UniverseTable = Field(
        default=UniverseTable(), description="The symbols to trade or watch, and their calendar."
    )
    data: DataTable = Field(
        description="The feed for each kind of data, and corrections to the prices."
    )
    discovery: DiscoveryTable | None = Field(
        default=None, description="A screener that adds symbols to each run."
    )
    broker: BrokerTable = Field(default=BrokerTable(), description="Where the live book trades.")
    account: AccountTable = Field(
        default=AccountTable(), description="A new book's cash, and the costs of a simulated fill."
    )
    limits: Limits = Field(
        default=Limits(),
        description="What every book may do. Days are trading days, and an unset limit is off.",
    )
    guards: dict[str, dict[str, Any]] = Field(
        default_factory=dict, description="Each table puts the guard of that name over every book."
    )
    budget: BudgetTable = Field(
        default=BudgetTable(), description="The daily cap on model calls, for all models together."
    )
    books: dict[Name, BookTable] = Field(
        min_length=1,
        description="Each table is a book: a strategy with its own cash, holdings and record.",
    )
    models: dict[Name, ModelTable] = Field(
        default_factory=dict,
        description="Each table sets up a language model, under a name that you choose.",
    )
    sections: dict[str, SectionTable] = Field(
        default_factory=dict,
        description="Each table sets up the section of that name, which writes a block of the "
        "prompt.",
    )
    feeds: dict[str, dict[str, Any]] = Field(
        default_factory=dict,
        description="Each table sets up the feed of that name, which supplies market data.",
    )
    observers: dict[str, dict[str, Any]] = Field(
        default_factory=dict,
        description="Each table turns on the observer of that name, which is told of each run.",
    )
