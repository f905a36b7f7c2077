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


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | date) else value


def _unique(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


def _a_page(path: Path) -> Path:
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError('this should name a page, such as "report.html"')
    return path


def _currency(code: str) -> str:
    """GBp is pence and ZAc is cents, so the case of those two matters."""
    if not re.fullmatch("[A-Za-z]{3}", code := code.strip()):
        raise ValueError('this should be a code of three letters, such as "EUR"')
    return code if code in ("GBp", "ZAc") else code.upper()


Symbol = Annotated[str, AfterValidator(canonical_symbol)]
Symbols = Annotated[tuple[Symbol, ...], BeforeValidator(_listed), AfterValidator(_unique)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed), AfterValidator(_unique)]
Days = Annotated[tuple[date, ...], BeforeValidator(_listed)]
Currency = Annotated[str, AfterValidator(_currency)]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,39}$")]


class SectorsTable(Settings):
    sectors: dict[Symbol, Annotated[str, Field(min_length=1)]]


class SectorsFile(Settings):
    sectors: ConfigPath


class Shared(Settings):
    """A table whose other keys belong to a plugin."""

    model_config = ConfigDict(extra="allow")

    @property
    def rest(self) -> dict[str, Any]:
        return self.model_extra or {}


class MarketTable(Settings):
    calendar: str | None = None
    currency: Currency | None = None


class UniverseTable(Settings):
    symbols: Symbols | None = None
    benchmark: Symbol | None = None
    calendar: str = "XNYS"
    watch: Symbols = ()
    sectors: Any = None
    """A table, or the name of a feed or a file. The builder checks which."""
    markets: dict[Symbol, MarketTable] = Field(default_factory=dict)


class DataTable(Settings):
    bars: str
    made_up: bool = False
    news: Names = ()
    analyst: str | None = None
    earnings: str | None = None
    splits: dict[Symbol, dict[date, Annotated[float, Field(gt=0)]]] = Field(default_factory=dict)
    real_moves: dict[Symbol, Days] = Field(default_factory=dict)
    real_dividends: dict[Symbol, Days] = Field(default_factory=dict)


class DiscoveryTable(Settings):
    feed: str
    screens: Names = ("most_active", "movers")
    min_price: float = Field(5, ge=0)
    max_symbols: int = Field(10, ge=1, le=200)


class BrokerTable(Shared):
    name: str = "sim"
    shared: StrictBool = False


class AccountTable(Settings):
    cash: Decimal = Field(Decimal(100_000), gt=0, le=10**13)
    slippage_bps: Decimal = Field(Decimal(5), ge=0, le=1000)
    commission_bps: Decimal = Field(Decimal(0), ge=0, le=1000)
    currency: Currency | None = None


class BudgetTable(Settings):
    daily_calls: int = Field(300, ge=0)
    daily_cost: Decimal = Field(Decimal(5), ge=0)


class ModelTable(Shared):
    provider: str


class BookLimits(Limits):
    inherit: StrictBool = True
    """False leaves out the shared [limits] and [guards]."""


class BookUniverse(Settings):
    symbols: Symbols = Field(min_length=1)


class BookTable(Shared):
    strategy: str
    like: None = None
    """By now `with_likes_resolved` has put the other book's keys in its place."""
    limits: BookLimits = BookLimits()


class BookOptions(Settings):
    """Keys of a book's table that the core takes. No strategy may have a setting so named."""

    schedule: Literal["daily", "weekly"] = "daily"
    without_sections: Names = ()
    universe: BookUniverse | None = None
    guards: dict[str, Any] = Field(default_factory=dict)
    timeout_seconds: float = Field(60, gt=0, le=86_400)


class SectionTable(Shared):
    required: bool = False
    timeout_seconds: float = Field(30, gt=0, le=600)


class Tables(Settings):
    live: str | None = None
    journal: ConfigPath = Field(Path("trader.db"), validate_default=True)
    report: Annotated[ConfigPath, AfterValidator(_a_page)] | None = None
    plugins: Annotated[tuple[ConfigPath, ...], BeforeValidator(_listed)] = ()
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
