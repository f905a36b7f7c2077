"""The settings under `[feeds.files]`."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, field_validator

from trader_core import Basis, ConfigPath, Settings, canonical_symbol, suggest
from trader_plugins.feeds.files.schemas import FIELDS

Symbol = Annotated[str, AfterValidator(canonical_symbol)]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
KINDS = ("bars", "news", "analyst", "earnings")


class FilesConfig(Settings):
    """Where the files are, and how to read what they leave open."""

    bars: ConfigPath | None = None
    """A folder with CSV or Parquet files, or one file. So are the next three."""
    news: ConfigPath | None = None
    analyst: ConfigPath | None = None
    earnings: ConfigPath | None = None

    tables: dict[str, ConfigPath] = Field(default_factory=dict)
    """Any file with a known_at column, under the name by which plugins ask for it."""

    date_order: DateOrder | None = None
    """How to read 03/04/2024 or 03-04-24 in a file whose other dates do not show it."""
    decimal: DecimalMark | None = None
    """How to read 1,234 or 1.234 in a file whose other numbers do not show it."""
    timezone: ZoneInfo | None = None
    """The zone of news times that name none, and of the days that bars' timestamps fall on."""
    rates_per: str | None = Field(None, pattern="^[A-Z]{3}$", exclude_if=lambda code: code is None)
    """The currency of which one unit buys the amounts in columns that are headed like JPY."""
    basis: Basis | None = None
    """What the prices are adjusted for, in place of what the columns suggest."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The heading of a field whose column has an unusual one."""
    symbol_files: dict[Symbol, ConfigPath] = Field(default_factory=dict)
    """The price file of a symbol that no file's name gives."""
    thinly_traded: tuple[Symbol, ...] = ()
    """Symbols whose bars are daily, though they are mostly a week or more apart."""

    @field_validator("columns")
    @classmethod
    def _known_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        """Refuse a key of `columns` that is no field of any file."""
        for field in columns:
            if field not in FIELDS:
                raise ValueError(f"{field!r} is not a field. {suggest(field, FIELDS)}")
        return columns
