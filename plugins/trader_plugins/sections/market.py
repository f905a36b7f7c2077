"""The state of the whole market."""

from datetime import date

from trader_core import Bars, Context, Facts, NoCoverage, Section, fmt

_RETURNS, _AVERAGES = (1, 5, 20), (50, 200)
_MOST_WATCHED = 40
_SAMPLE = {
    "symbol": "INDEX",
    "close": 412.5,
    "returns": [0.004, -0.012, 0.031],
    "from_averages": [0.021, 0.064],
    "last_bar": None,
}


class WholeMarket(Section):
    """The trend of the benchmark and of each watched symbol."""

    name = "market"
    version = "1"
    scope = "day"
    uses = ("benchmark", "watch")
    samples = (
        {"benchmark": _SAMPLE, "watched": [{**_SAMPLE, "symbol": "FUND"}], "left_out": 0},
        {
            "benchmark": None,
            "watched": [{"symbol": "FUND", "last_bar": "2024-03-01"}],
            "left_out": 3,
        },
    )

    def gather(self, context: Context) -> Facts:
        """Return the recent returns and trend of the benchmark and of each watched symbol.

        Watched ones past `_MOST_WATCHED` are only counted. With neither, raise `NoCoverage`.
        """
        market, day = context.market, context.as_of.day
        if not market.benchmark and not market.watched:
            raise NoCoverage("[universe] names no benchmark, and nothing to watch")
        name = market.benchmark
        watched = [symbol for symbol in market.watched if symbol != name]
        return {
            "benchmark": name and _trend(name, market.bars(name), day),
            "watched": [_trend(one, market.bars(one), day) for one in watched[:_MOST_WATCHED]],
            "left_out": len(watched[_MOST_WATCHED:]),
        }

    def render(self, facts: Facts) -> str:
        """Write a line on the benchmark's trend, and one on each watched symbol's."""
        lines = [f"Benchmark {_trend_line(facts['benchmark'])}"] if facts["benchmark"] else []
        lines += [f"Watched {_trend_line(trend)}" for trend in facts["watched"] or ()]
        if facts["left_out"]:
            lines.append(f"More watched symbols, not shown: {fmt.count(facts['left_out'])}")
        return "\n".join(lines)


def _trend(symbol: str, bars: Bars, day: date) -> Facts:
    """Return a symbol's close, returns and distances from its averages on that day.

    Without a bar on that day, return only the date of its last one.
    """
    if not bars or bars.day(-1) != day:
        return {"symbol": symbol, "last_bar": bars.day(-1) if bars else None}
    closes, count = bars.close, len(bars)
    return {
        "symbol": symbol,
        "close": closes[-1],
        "returns": [
            _change_from(closes[-1], closes[-1 - n]) if n < count else None for n in _RETURNS
        ],
        "from_averages": [
            _change_from(closes[-1], closes[-n:].mean()) if n <= count else None for n in _AVERAGES
        ],
    }


def _change_from(close: float, base: float) -> float:
    """Return how far the close is above `base`, as a fraction."""
    return round(close / base - 1, 6)


def _trend_line(trend: Facts) -> str:
    """Return the line on one symbol's trend, or on its last bar if it has none today."""
    name = fmt.text(trend["symbol"])
    if trend["returns"] is None or trend["from_averages"] is None:
        return f"{name}: {fmt.ABSENT} (its last bar: {fmt.text(trend['last_bar'])})"
    day, week, month = map(fmt.percent, trend["returns"])
    short, long = map(fmt.percent, trend["from_averages"])
    return (
        f"{name}: close {fmt.price(trend['close'])}; {day} in 1 day, {week} in 5, {month} in 20; "
        f"{short} from its 50-day average, {long} from its 200-day"
    )
