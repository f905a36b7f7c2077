"""The `signals` strategy."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PrivateAttr, field_serializer, model_validator

from trader_core import ConfigPath, Signals, SignalsStrategy, Strategy, hookimpl
from trader_plugins.feeds.files.config import DateOrder, DecimalMark, FilesConfig

_Column = Literal["date", "known_at", "symbol", "score", "strategy"]


class SignalsFile(SignalsStrategy):
    """Gives the scores in a CSV or Parquet file as its outlooks, and holds nothing."""

    name = "signals"
    version = "1"

    class Config(SignalsStrategy.Config):
        file: ConfigPath = Field(
            examples=["signals.csv"], description="The file of signals, or a folder of such files."
        )
        columns: dict[_Column, str] = Field(
            default_factory=dict,
            description='The headings of columns that are not recognised, as in { score = "alpha" '
            "}.",
        )
        date_order: DateOrder | None = Field(
            None, description="The order of day, month and year in a date such as 03/04/2024."
        )
        decimal: DecimalMark | None = Field(
            None, description="The decimal mark, which tells how to read 1,234."
        )
        timezone: ZoneInfo | None = Field(
            None, description="The time zone of times that name none."
        )

        _as_written: Path | None = PrivateAttr(None)

        @model_validator(mode="wrap")
        @classmethod
        def _keep_a_relative_path(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
            config = validate(given)
            if isinstance(given, Mapping) and not Path(given["file"]).is_absolute():
                config._as_written = Path(given["file"])
            return config

        @field_serializer("file")
        def _without_its_folder(self, file: Path) -> str:
            """Record the path without the config's folder, so that a move starts no segment."""
            return self._as_written.as_posix() if self._as_written else file.name

    config: Config

    def signals(self) -> Mapping[str, Signals]:
        """Read the file, or each file of the folder."""
        from trader_plugins.feeds.files.signals import read_signals  # It imports Arrow.

        config = self.config
        reading = FilesConfig(
            date_order=config.date_order, decimal=config.decimal, timezone=config.timezone
        )
        columns = {str(field): heading for field, heading in config.columns.items()}
        return read_signals(config.file, columns, reading)


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    """Register this module's strategies with the core."""
    return [SignalsFile]
