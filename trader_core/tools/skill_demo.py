"""`trader demo --skill` makes up a market in which the headlines foretell a little."""

from datetime import date
from importlib.resources import files
from pathlib import Path

import numpy as np

from trader_core.api.bars import Series
from trader_core.common.progress import Progress
from trader_core.market.calendar import calendar_of
from trader_core.research import Results
from trader_core.tools.demo import start_folder

SYMBOLS = [f"FAKE{number:02}" for number in range(1, 51)]
EDGE = 0.15
"""The correlation of a company's hidden prospects with its next return. Real edges are smaller."""
_INDEX = "FAKE-INDEX"
_HISTORY_FROM = date(2022, 12, 1)
_FIRST_DAY = date(2024, 1, 2)
_LAST_DAY = date(2024, 6, 28)
_PRICES_TO = date(2024, 7, 12)
_TONES = ("dismal", "weak", "steady", "good", "booming")

_CONFIG = f"""\
# Written by `trader demo --skill`. The prices and the news are made up, and no model is asked.

live = "top10"
plugins = ["stand_ins.py"]

[universe]
symbols = {SYMBOLS}
benchmark = "{_INDEX}"

[data]
made_up = true
bars = "files"
news = "files"

[feeds.files]
bars = "made-up-prices.csv"
news = "made-up-news.csv"

[sections.news]
max_items = 1

[models.planted]
provider = "headline_reader"     # A stand-in: it follows the headline, where the edge is planted.

[models.no_edge]
provider = "coin"                # A stand-in: it tosses a coin.

[books.planted]                  # A forecast gives outlooks, and holds nothing.
strategy = "forecast"
model = "planted"
sections = ["news"]

[books.no_edge]
like = "planted"
model = "no_edge"

[books.top10]                    # Each week, equal weights in the ten that planted ranks best.
strategy = "top_ranked"
outlooks = ["planted"]
top = 10

[books.coin10]
like = "top10"
outlooks = ["no_edge"]
""".replace("'", '"')


def run_skill_demo(folder: Path, progress: Progress) -> tuple[Results, int]:
    """Write a made-up market to the folder, and backtest two forecasts by stand-ins on it.

    One follows the headlines, which foretell a little, and one answers at random. Each has a book
    that trades on it. Return the results, and the id of a decision to show.
    """
    days = calendar_of("XNYS", _HISTORY_FROM, _PRICES_TO).between(_HISTORY_FROM, _PRICES_TO)
    random = np.random.default_rng(0)
    prospects = random.standard_normal((len(days), len(SYMBOLS)))
    for row in range(1, len(days)):
        prospects[row] = 0.9 * prospects[row - 1] + np.sqrt(1 - 0.9**2) * prospects[row]
    stand_ins = files(__package__) / "demo_data" / "stand_ins.py"
    contents = {
        "trader.toml": _CONFIG,
        "stand_ins.py": stand_ins.read_text(encoding="utf-8"),
        "made-up-prices.csv": _prices_csv(days, prospects, random),
        "made-up-news.csv": _news_csv(
            days, prospects + 0.5 * random.standard_normal(prospects.shape)
        ),
    }
    span = _FIRST_DAY, _LAST_DAY
    return start_folder(folder, contents, span, lambda estimates: False, progress)


def _prices_csv(days: list[date], prospects: Series, random: np.random.Generator) -> str:
    """Return a CSV of made-up bars, in which each evening's prospects move the next session.

    `prospects` has a hidden score for each day and symbol: the higher, the better the next return.
    """
    own = random.standard_normal(prospects.shape) + EDGE * np.roll(prospects, 1, axis=0)
    sessions = 0.012 * own + 0.006 * random.standard_normal((len(days), 1))
    nights = 0.003 * random.standard_normal(prospects.shape)
    sessions, nights = (np.column_stack([part, part.mean(axis=1)]) for part in (sessions, nights))
    closes = 100 * np.exp(np.cumsum(nights + sessions, axis=0))
    opens = closes * np.exp(-sessions)
    bars = np.stack(
        [opens, np.maximum(opens, closes) * 1.002, np.minimum(opens, closes) * 0.998, closes], -1
    )
    return "Symbol,Date,Open,High,Low,Close,Volume\n" + "".join(
        f"{symbol},{day},{','.join(f'{price:.2f}' for price in bars[row, column])},1000000\n"
        for column, symbol in enumerate([*SYMBOLS, _INDEX])
        for row, day in enumerate(days)
    )


def _news_csv(days: list[date], hints: Series) -> str:
    """Return a CSV of made-up headlines, one a day for each symbol, whose tone follows `hints`.

    `hints` has a score for each day and symbol: the higher, the better the news.
    """
    tones = np.digitize(hints, [-1.2, -0.4, 0.4, 1.2])
    return "symbol,published_at,headline,source\n" + "".join(
        f"{symbol},{day}T15:00:00Z,Business at {symbol} is {_TONES[tone]} as of {day},Made up\n"
        for row, day in enumerate(days)
        for symbol, tone in zip(SYMBOLS, tones[row], strict=True)
        if day >= _FIRST_DAY
    )
