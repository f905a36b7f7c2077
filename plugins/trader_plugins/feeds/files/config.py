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

    bars: ConfigPath | None = Field(
        default=None, description="The prices: a CSV or Parquet file, or a folder of them."
    )
    news: ConfigPath | None = Field(default=None, description="The news: a file or a folder.")
    analyst: ConfigPath | None = Field(
        default=None, description="Analysts' ratings: a file or a folder."
    )
    earnings: ConfigPath | None = Field(
        default=None, description="Earnings dates: a file or a folder."
    )

    tables: dict[str, ConfigPath] = Field(
        default_factory=dict,
        description="Files of your own data, each under the name by which plugins ask for it. "
        "Each needs a known_at column.",
    )

    date_order: DateOrder | None = Field(
        default=None,
        description="How to read 03/04/2024 or 03-04-24 in a file whose other dates do not show "
        "it.",
    )
    decimal: DecimalMark | None = Field(
        default=None,
        description="The decimal mark, for a file whose numbers do not show how to read 1,234.",
    )
    timezone: ZoneInfo | None = Field(
        default=None,
        description="The time zone of news times that name none. It also decides on which day a "
        "bar's timestamp falls.",
    )
    rates_per: str | None = Field(
        None,
        pattern="^[A-Z]{3}$",
        exclude_if=lambda code: code is None,
        description='The base currency of a file of exchange rates. With "EUR", a column headed '
        "JPY holds yen per euro.",
    )
    basis: Basis | None = Field(
        default=None,
        description="What the prices are adjusted for. Without it, the columns decide.",
    )
    columns: dict[str, str] = Field(
        default_factory=dict,
        description='The headings of columns that are not recognised, as in { close = "PX" }.',
    )
    symbol_files: dict[Symbol, ConfigPath] = Field(
        default_factory=dict,
        description="The price file of each symbol whose file is not named after it.",
    )
    thinly_traded: tuple[Symbol, ...] = Field(
        default=(),
        description="Symbols whose bars are daily, though they are mostly a week or more apart.",
    )

    @field_validator("columns")
    @classmethod
    def _known_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        """Refuse a key of `columns` that is no field of any file."""
        for field in columns:
            if field not in FIELDS:
                raise ValueError(f"{field!r} is not a field. {suggest(field, FIELDS)}")
        return columns
