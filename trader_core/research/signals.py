"""Scores signals that were made elsewhere, from a file or a DataFrame."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from trader_core.api.errors import InputError, suggest
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.build import Builder
from trader_core.config.file import ConfigFile
from trader_core.config.setup import Setup
from trader_core.engine.scoring import scored_signals
from trader_core.market.exchanges import usual_calendar
from trader_core.report.sheet import sheet_report
from trader_core.research import frames
from trader_core.research.arguments import parse_path, without_numpy
from trader_core.research.sheets import SkillSheet

if TYPE_CHECKING:
    from pandas import Series

_BOOK = "signals"
_WARNINGS = 4
_PLACE_IN_SETTINGS = re.compile(
    r"^settings: (books\.signals(\.|: )|universe\.|feeds\.files(\.|: feeds\.files\.bars: ))",
    re.MULTILINE,
)
_OF_BOTH = ("date_order", "decimal", "timezone")
"""The settings that apply to the signals and to the prices alike."""
_OF_SIGNALS = ("knowledge_cutoff", "columns", *_OF_BOTH)


def score(
    signals: "frames.Table",
    prices: "frames.Table | None" = None,
    *,
    benchmark: str | None = None,
    sectors: "str | PathLike[str] | Mapping[str, str] | Series[str] | None" = None,
    members: str | PathLike[str] | None = None,
    calendar: str | None = None,
    book: str | None = None,
    config: str | PathLike[str] = "trader.toml",
    warn: bool = True,
    progress: Progress = silently,
    **settings: Any,
) -> SkillSheet:
    """Return the skill sheet of some signals: a DataFrame, a Series, a file or a folder.

    `prices` is a folder, a file or a DataFrame of bars, and the next four arguments are the keys of
    [universe]. Without `prices`, all of that comes from the `config` file. `book` chooses among
    several strategies. `settings` are those of a `signals` book, such as `knowledge_cutoff`.
    It counts as a try, in the config's folder or else in the current one. Scores that are
    left out give a warning, unless `warn` is false.
    """
    given = {"benchmark": benchmark, "sectors": sectors, "members": members, "calendar": calendar}
    universe = {key: _plain(value) for key, value in given.items() if value is not None}
    if unknown := [key for key in settings if key not in _OF_SIGNALS]:
        raise InputError(
            f"Signals have no setting {unknown[0]!r}. {suggest(unknown[0], _OF_SIGNALS)}"
        )
    with TemporaryDirectory(prefix="trader-") as scratch, _in_the_users_words(Path(scratch)):
        file = frames.as_file(signals, Path(scratch, "signals.parquet"), frames.of_signals)
        table = {"strategy": "signals", "file": str(file), **without_numpy(settings)}
        if prices is None:
            setup = _setup_from_a_config(parse_path(config), table, universe)
        else:
            bars = frames.as_file(prices, Path(scratch, "prices.parquet"), frames.of_bars)
            setup = _setup_from_prices(bars, table, universe, cached=bars.parent != Path(scratch))
        names = [one.name for one in setup.books]
        if book is not None and book not in names:
            raise InputError(f"The signals have no strategy {book!r}. {suggest(book, names)}")
        names.sort(key=lambda name: name != book)
        problems = Problems()
        with scored_signals(setup, progress, problems) as skills:
            reports = [sheet_report(skills, skills.comparison.all_books[name]) for name in names]
    if warn and (listed := problems.listed()):
        more = f" `problems` has {len(listed) - _WARNINGS:,} more." if listed[_WARNINGS:] else ""
        warnings.warn(" ".join(map(str, listed[:_WARNINGS])) + more, stacklevel=2)
    return SkillSheet(reports, problems.listed())


def _setup_from_a_config(
    path: Path, table: Mapping[str, Any], universe: Mapping[str, Any]
) -> Setup:
    """Return the setup that scores the book in `table` on the symbols and prices of a config."""
    if not path.is_file():
        raise InputError(f"Give the prices to score on, as in --prices FOLDER. There is no {path}.")
    if universe:
        raise InputError(f"Without prices, {min(universe)} comes from [universe] in {path}.")
    table = {**table, "file": str(Path(table["file"]).absolute())}
    builder = Builder(ConfigFile.read(path).with_book(_BOOK, table, "settings"))
    return builder.for_scoring(builder.signals_books(_BOOK, _name_of(table)), narrowed=False)


def _setup_from_prices(
    bars: Path, table: Mapping[str, Any], universe: Mapping[str, Any], *, cached: bool
) -> Setup:
    """Return the setup that scores the book in `table` on those of its symbols that have bars."""
    reading = {key: table[key] for key in _OF_BOTH if key in table}
    settings = {
        "data": {"bars": "files"},
        "feeds": {"files": {"bars": str(bars), **reading}},
        "books": {_BOOK: table},
    }
    books = Builder(ConfigFile(settings, Path())).signals_books(_BOOK, _name_of(table))
    universe = {"calendar": usual_calendar(books[0].signals.scores), **universe}
    builder = Builder(ConfigFile({**settings, "universe": universe}, Path()))
    return builder.for_scoring(books, narrowed=True, write_cache=cached)


def _name_of(table: Mapping[str, Any]) -> str:
    """Return the name of a file's only strategy, which is that of the file."""
    return Path(table["file"]).absolute().stem


def _plain(value: Any) -> Any:
    """Return a path as text, and a Series as a dict, as a config would have them."""
    if isinstance(value, PathLike):
        return str(value)
    return value.dropna().to_dict() if hasattr(value, "dropna") else value


@contextmanager
def _in_the_users_words(scratch: Path) -> Iterator[None]:
    """Reword an `InputError` that names the files in `scratch`, or tables that nobody wrote."""
    try:
        yield
    except InputError as error:
        message = _PLACE_IN_SETTINGS.sub("", str(error))
        for name in ("signals", "prices"):
            message = message.replace(str(scratch / f"{name}.parquet"), f"The table of {name}")
        raise InputError(message) from None
