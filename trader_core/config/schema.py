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

    calendar: str | None = None
    currency: Currency | None = None


class UniverseTable(Settings):
    """The [universe] table: the symbols to trade or watch, and their calendar."""

    symbols: Symbols | None = None
    members: ConfigPath | None = None
    """A file of an index's members by date."""
    benchmark: Symbol | None = None
    calendar: str = "XNYS"
    watch: Symbols = ()
    sectors: Any = None
    """A table, or the name of a feed or a file. The builder checks which."""
    markets: dict[Symbol, MarketTable] = Field(default_factory=dict)


class DataTable(Settings):
    """The [data] table: the feed for each kind of data, and corrections to the prices."""

    bars: str
    made_up: bool = False
    news: Names = ()
    analyst: str | None = None
    earnings: str | None = None
    splits: dict[Symbol, dict[date, Annotated[float, Field(gt=0)]]] = Field(default_factory=dict)
    real_moves: dict[Symbol, Days] = Field(default_factory=dict)
    real_dividends: dict[Symbol, Days] = Field(default_factory=dict)


class DiscoveryTable(Settings):
    """The [discovery] table: the screener whose candidates join each run's universe."""

    feed: str
    screens: Names = ("most_active", "movers")
    min_price: float = Field(5, ge=0)
    max_symbols: int = Field(10, ge=1, le=200)


class BrokerTable(PluginTable):
    """The [broker] table: where the live book trades."""

    name: str = "sim"
    shared: StrictBool = False


class AccountTable(Settings):
    """The [account] table: a new book's cash, and the costs of a simulated fill."""

    cash: Decimal = Field(Decimal(100_000), gt=0, le=10**13)
    slippage_bps: Decimal = Field(Decimal(5), ge=0, le=1000)
    commission_bps: Decimal = Field(Decimal(0), ge=0, le=1000)
    currency: Currency | None = None

    @property
    def costs(self) -> Costs:
        """The slippage and the commission, as shares of a fill's value."""
        return Costs(float(self.slippage_bps) / 10_000, self.commission_bps / 10_000)


class BudgetTable(Settings):
    """The [budget] table: the daily cap on model calls, and on their cost in dollars."""

    daily_calls: int = Field(300, ge=0)
    daily_cost: Decimal = Field(Decimal(5), ge=0)


class ModelTable(PluginTable):
    """A [models.NAME] table."""

    provider: str


class BookLimits(Limits):
    """A [books.NAME.limits] table, which overrides the shared limits."""

    inherit: StrictBool = True
    """False leaves out the shared [limits] and [guards]."""


class BookUniverse(Settings):
    """The `universe` key of a book that has its own symbols."""

    symbols: Symbols = Field(min_length=1)


class BookTable(PluginTable):
    """A [books.NAME] table. Its other keys are `BookOptions` and the strategy's settings."""

    strategy: str
    like: None = None
    """Always None: `ConfigFile` has already put the other book's keys in its place."""
    limits: BookLimits = BookLimits()


class BookOptions(Settings):
    """Keys of a book's table that the core takes. No strategy may have a setting so named."""

    schedule: Literal["daily", "weekly"] = "daily"
    without_sections: Names = ()
    universe: BookUniverse | None = None
    guards: dict[str, Any] = Field(default_factory=dict)
    timeout_seconds: float = Field(60, gt=0, le=86_400)


class SectionTable(PluginTable):
    """A [sections.NAME] table."""

    required: bool = False
    timeout_seconds: float = Field(30, gt=0, le=600)


class Tables(Settings):
    """The whole config file."""

    live: str | None = None
    journal: ConfigPath = Field(Path("trader.db"), validate_default=True)
    report: Annotated[ConfigPath, AfterValidator(_require_html)] | None = None
    plugins: Annotated[tuple[ConfigPath, ...], BeforeValidator(_as_list)] = ()
    universe: UniverseTable = UniverseTable()
    data: DataTable
    discovery: DiscoveryTable | None = None
    broker: BrokerTable = BrokerTable()
    account: AccountTable = AccountTable()
    limits: Limits = Limits()
    guards: dict[str, dict[str, Any]] = Field(default_factory=dict)
    budget: BudgetTable = BudgetTable()
    books: dict[Name, BookTable] = Field(min_length=1)
    models: dict[Name, ModelTable] = Field(default_factory=dict)
    sections: dict[str, SectionTable] = Field(default_factory=dict)
    feeds: dict[str, dict[str, Any]] = Field(default_factory=dict)
    observers: dict[str, dict[str, Any]] = Field(default_factory=dict)
