"""Catches a strategy whose `price_columns` are wrong, by running its study on scaled bars."""

from trader_core.api.bars import Bars
from trader_core.api.errors import suggest
from trader_core.api.strategy import Strategy, price_columns_of
from trader_core.deciders.studies import read_study
from trader_core.deciders.vetting.lookahead import first_difference

_SCALES = ((2.0**10, 2.0**-16), (2.0**-12, 2.0**12))
"""Factors for the prices and the volumes. A power of two changes no digit of a float."""


def find_dependence_on_scale(strategy: Strategy, bars: Bars) -> str | None:
    """Return a message if scaling the bars changes more than the `price_columns`, or None."""
    names = price_columns_of(strategy)
    if names is None:
        return None
    usual = read_study(strategy, bars)
    start = f"{strategy.stamp()} has wrong `price_columns`"
    if "outlook" in names:
        return f"{start}: an 'outlook' is compared across symbols, so make it a ratio, not a price."
    if wrong := [str(name) for name in names if name not in usual.columns]:
        return f"{start}: its study has no {wrong[0]!r}. {suggest(wrong[0], usual.columns)}".strip()
    *prices, volume = bars.columns()
    for by, volume_by in _SCALES:
        other = Bars(bars.dates, *(one * by for one in prices), volume * volume_by)  # type: ignore[call-arg]
        scaled = read_study(strategy, other)
        columns = {n: one / by if n in names else one for n, one in scaled.columns.items()}
        everywhere = slice(None)
        if changed := first_difference(
            usual, scaled._replace(columns=columns), everywhere, everywhere
        ):
            name, row = changed
            does = "does not follow" if name in names else "changes with"
            return (
                f"{start}: its {name!r} on {bars.day(row)} {does} the scale of the prices or "
                "volumes. List exactly the columns that are prices. If the study has a column "
                "that is a volume, or a fixed level such as `close > 5`, remove `price_columns`."
            )
    return None
