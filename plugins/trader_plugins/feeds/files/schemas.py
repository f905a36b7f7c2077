"""The columns of each kind of file, and the headings that they go by."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

OHLC = ("open", "high", "low", "close")
OTHER = "column "
"""The prefix of a field that stands for one of the user's own columns."""
RATING_COUNTS = ("strong_buy", "buy", "hold", "sell", "strong_sell")


@lru_cache(maxsize=1024)
def fold_heading(heading: str) -> str:
    """Return a heading without case, accents, punctuation or unit: `Clôture (€)` gives cloture."""
    plain = unicodedata.normalize("NFKD", heading.casefold())
    return re.sub(r"\((?!adj)[^()]*\)|\[[^\[\]]*\]|[\W_]", "", plain)


@dataclass(frozen=True)
class Schema:
    """The fields of one kind of file, the headings that each may have, and which are required."""

    headings: Mapping[str, str]
    """Each field's folded headings, best first, with spaces between them."""
    required: tuple[str, ...]
    date_field: str = "date"
    allows_short_rows: bool = False
    excused: tuple[str, ...] = ()
    """Required fields that the file's name can give, if no row of the file names them."""
    keeps_other_columns: bool = False
    """Each column that is no field becomes one, named `OTHER` and its heading."""
    rates_in: Callable[[Sequence[str]], list[str]] | None = None
    """Gives the exchange rate that each heading names, in a file with a column for each."""

    @cached_property
    def _field_by_heading(self) -> dict[str, str]:
        """The field that each known heading stands for."""
        return {h: field for field, usual in self._headings_by_field.items() for h in usual}

    @cached_property
    def _headings_by_field(self) -> dict[str, list[str]]:
        """The headings that each field may have, the preferred one first."""
        return {field: usual.split() for field, usual in self.headings.items()}

    def field_of(self, heading: str) -> str | None:
        """Return the field that a heading stands for, or None if it is unknown."""
        return self._field_by_heading.get(fold_heading(heading))

    def preferring(self, chosen: Mapping[str, str]) -> "Schema":
        """Return this schema, with the user's own headings ahead of the usual ones."""
        if not chosen:
            return self
        taken = {fold_heading(chosen[field]) for field in self.headings if field in chosen}
        headings = {
            field: " ".join(
                [fold_heading(chosen.get(field, "")), *(h for h in usual.split() if h not in taken)]
            )
            for field, usual in self.headings.items()
        }
        return replace(self, headings=headings)

    def match(self, cells: Sequence[str]) -> dict[str, list[int]]:
        """Return the column numbers of each field that a row of headings names.

        If a field is there under several of its headings, only the most preferred one counts.
        """
        columns: dict[str, list[int]] = {}
        for index, cell in enumerate(cells):
            columns.setdefault(fold_heading(cell), []).append(index)
        found = {
            field: columns.pop(best)
            for field, headings in self._headings_by_field.items()
            if (best := next(filter(columns.__contains__, headings), None))
        }
        if self.keeps_other_columns:
            for index in sorted(index for some in columns.values() for index in some):
                if cells[index].strip():
                    found.setdefault(OTHER + cells[index].strip(), []).append(index)
        return found


_SURELY_SYMBOL = "symbol ticker tickersymbol stocksymbol symbols tickers symbole simbolo tic sym"
_SYMBOL = f"{_SURELY_SYMBOL} stock"
_DATE = "date datetime timestamp day datum fecha data dato time"

BARS = Schema(
    {
        "date": f"tradedate tradingdate {_DATE} date1",
        "symbol": _SYMBOL,
        "open": "open openprice openingprice opening o eroffnung eroffnungskurs erster ouverture"
        " ouv apertura abertura otwarcie",
        "high": "high highprice h hoch hochst hochstkurs tageshoch plushaut haut maximo maxima"
        " massimo hoog najwyzszy max",
        "low": "low lowprice l tief tiefst tiefstkurs tagestief plusbas bas minimo minima laag"
        " najnizszy min",
        "close": "close closelast closeprice closingprice closing last lastprice price c schluss"
        " schlusskurs zuletzt cloture dernier cierre ultimo chiusura fechamento slot zamkniecie",
        "volume": "volume vol totalvolume sharestraded v volumen stuck stucke volumi wolumen"
        " totaltradedquantity totaltradequantity tottrdqty ttltrdqnty tradedquantity noofshares"
        " totaltradedvolume tradedvolume tradingvolume volumetraded",
        "adj_close": "adjclose adjustedclose closeadj closeadjusted adjcloseprice adjusted",
        "dividend": "dividend dividends dividendamount divcash exdividend div dividende",
        "split": "split splits stocksplit stocksplits splitcoefficient splitfactor splitratio",
        "series": "series",
        "currency": "currency currencycode ccy curcdd wahrung devise divisa moneda valuta",
    },
    required=("date", *OHLC),
)

RATES = Schema(
    {
        **BARS.headings,
        "date": f"{BARS.headings['date']} observationdate timeperiod",
        "close": f"{BARS.headings['close']} rate exchangerate fxrate value obsvalue mid kurs",
    },
    required=("date", "close"),
)

NEWS = Schema(
    {
        "symbol": _SYMBOL,
        "published_at": f"publishedat published publishedutc publisheddate timepublished pubdate"
        f" createdat {_DATE}",
        "time": "time uhrzeit datetime timestamp",
        "headline": "headline title headlines schlagzeile titel titre summary",
        "source": "source publisher provider quelle",
        "url": "url link articleurl",
        "summary": "summary description snippet teaser abstract",
    },
    required=("symbol", "published_at", "headline"),
    date_field="published_at",
    allows_short_rows=True,
)

ANALYST = Schema(
    {
        "symbol": _SYMBOL,
        "as_of": f"asof asofdate {_DATE}",
        **{count: fold_heading(count) for count in RATING_COUNTS},
        "mean": "mean meanrating recommendationmean",
        "target_price": "targetprice pricetarget targetmeanprice target kursziel",
    },
    required=("symbol", "as_of"),
    date_field="as_of",
)

EARNINGS = Schema(
    {"symbol": _SYMBOL, "date": f"earningsdate reportdate reporteddate {_DATE}"},
    required=("symbol", "date"),
)

OWN_TABLE = Schema(
    {"symbol": _SURELY_SYMBOL, "known_at": "knownat"},
    required=("known_at",),
    date_field="known_at",
    keeps_other_columns=True,
)

_KINDS = BARS, NEWS, ANALYST, EARNINGS, OWN_TABLE
FIELDS = frozenset(field for kind in _KINDS for field in kind.headings)
