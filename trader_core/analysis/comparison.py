"""The books side by side: which of them, over which days, and how each did."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

import numpy as np

from trader_core.analysis import metrics
from trader_core.analysis.pairs import Duel
from trader_core.analysis.performance import Track
from trader_core.analysis.prices import RecordedPrices
from trader_core.analysis.segments import changed_keys
from trader_core.api.bars import Series
from trader_core.api.errors import InputError, suggest
from trader_core.journal.decisions import FILL_KINDS
from trader_core.journal.store import Journal
from trader_core.report.hindsight import hindsights

SURVIVORS = (
    "A backtest cannot know what it leaves out: these symbols are today's survivors, "
    "so every return here is likely too high."
)


@dataclass(frozen=True, slots=True)
class Scope:
    books: Sequence[str] = ()
    against: str | None = None
    first: date | None = None
    last: date | None = None
    pool: bool = False


class Comparison:
    """Days are ISO dates. `tracks` starts with the reference, and is empty if the journal is."""

    def __init__(self, journal: Journal, scope: Scope) -> None:
        self.journal, self._scope = journal, scope
        self._all = {name: Track.load(journal, name) for name in journal.book_names()}
        self.tracks: list[Track] = []
        self.duels: list[Duel] = []
        self.first = self.last = ""
        self.shadows = 1
        for name in filter(None, [*scope.books, scope.against]):
            if name not in self._all:
                raise InputError(f"{journal.path} has no book {name!r}. {suggest(name, self._all)}")
        if self._all:
            self._choose()

    def _choose(self) -> None:
        scope, everyone = self._scope, self._all
        first_running = max(everyone, key=lambda name: everyone[name].days[-1])
        reference = everyone[scope.against or self.journal.get("live") or first_running]
        low, high = str(scope.first or date.min), str(scope.last or date.max)
        if not (days := reference.days[reference.rows(low, high)]):
            span = f"{reference.days[0]} to {reference.days[-1]}"
            raise InputError(f"{reference.name} has no days in that range. It runs from {span}.")
        others = [track for track in everyone.values() if track is not reference]
        running = [track for track in others if track.days[0] <= days[-1] <= track.days[-1]]
        chosen = (
            [track for track in others if track.name in scope.books] if scope.books else running
        )
        self.tracks, self.shadows = [reference, *chosen], max(len(running), len(chosen), 1)

        common = sorted(set(days).intersection(*(track.days for track in chosen)))
        if not common:
            raise InputError("These books have no day in common. Name fewer, or other dates.")
        self.last = common[-1]
        since = {
            track.name: track.days[0] if scope.pool else track.comparable_since(self.last)
            for track in self.tracks
        }
        start = low if scope.first else max(since.values())
        self.first = next(day for day in common if day >= start)
        self.duels = [
            Duel.between(
                track,
                reference,
                max(low, since[track.name], since[reference.name]),
                self.last,
                self.shadows,
            )
            for track in chosen
        ]

    def summary(self) -> dict[str, Any]:
        """The table, the verdicts and what qualifies them."""
        duels = {duel.shadow.name: duel for duel in self.duels}
        benchmark = self.benchmark_returns()
        return {
            "from": self.first or None,
            "to": self.last or None,
            "against": self.tracks[0].name if self.tracks else None,
            "books": [self._row(t, self._counts(t.name), duels.get(t.name)) for t in self.tracks],
            "benchmark": benchmark
            and {"symbol": self.journal.get("benchmark"), **metrics.of_returns(benchmark[1])},
            "segments": [row for track in self.tracks for row in self._segments(track)],
            "notes": list(self._notes(benchmark)),
        }

    def benchmark_returns(self) -> tuple[list[str], Series] | None:
        """The window's days on which the benchmark has a bar, and the returns between them."""
        if not self.tracks or not (symbol := self.journal.get("benchmark")):
            return None
        prices = RecordedPrices(self.journal, [symbol])
        start, end = prices.row[self.first], prices.row[self.last]
        if np.isnan(prices.closes[start, 0]) or not prices.followed(symbol, self.first, self.last):
            return [], np.array([])
        later = [row for row in range(start + 1, end + 1) if not np.isnan(prices.growth[row, 0])]
        return [prices.days[row] for row in [start, *later]], prices.growth[later, 0] - 1

    def _row(self, track: Track, counts: dict[str, Any], duel: Duel | None) -> dict[str, Any]:
        first, last = self.first, self.last
        returns, net = track.returns(first, last), track.net_returns(first, last)
        setup, cost = track.setup_on(last), track.model_cost(first, last)
        model, closed = setup.get("model"), counts["closed"]
        years = len(returns) / metrics.TRADING_DAYS
        turnover = None
        if len(returns) >= metrics.FEWEST_DAYS_TO_ANNUALISE:
            turnover = counts["traded"] / 2 / track.equity[track.rows(first, last)].mean() / years
        return {
            "name": track.name,
            "live": track.name == self.journal.get("live"),
            "strategy": setup.get("strategy"),
            "stand_in": bool(model and model["stand_in"]),
            **metrics.of_returns(returns),
            "exposure": track.exposure(first, last),
            "turnover": turnover,
            "trades": counts["trades"],
            "win_rate": counts["won"] / closed if closed else None,
            "trading_costs": f"{counts['costs']:z.2f}",
            "model_cost": None if cost is None else f"{cost:f}",
            "net_return": None if net is None else metrics.total_return(net),
            **{outcome: counts.get(outcome, 0) for outcome in ("blocked", "outranked", "faulted")},
            "verdict": duel and duel.verdict.word,
            "gap": duel and _gap(duel),
            "hindsight": [asdict(one) for one in hindsights(track.models_used(first, last))],
        }

    def _counts(self, book: str) -> dict[str, Any]:
        window = book, self.first, self.last
        [fills] = self.journal.rows(
            "SELECT count(*) AS trades, total(abs(shares * price)) AS traded,"
            " total(fee) + total((price - market_price) * shares) AS costs,"
            " count(gain) AS closed, total(gain + 0 > 0) AS won"
            f" FROM events WHERE book = ? AND kind IN {FILL_KINDS} AND day > ? AND day <= ?",
            *window,
        )
        outcomes = self.journal.rows(
            "SELECT outcome, count(*) FROM decisions WHERE book = ? AND day BETWEEN ? AND ?"
            " AND outcome IN ('blocked', 'outranked', 'faulted') AND NOT retried GROUP BY outcome",
            *window,
        )
        return {**fills, **dict(map(tuple, outcomes))}

    def _segments(self, track: Track) -> Iterator[dict[str, Any]]:
        segments = [segment for segment in track.segments if segment.first <= self.last]
        ends = [*(segment.first for segment in segments[1:]), self.last]
        for segment, end in zip(segments, ends, strict=False):
            yield {
                "book": track.name,
                "from": segment.first,
                "to": end,
                "changed": segment.changed,
                "total_return": metrics.total_return(track.returns(segment.first, end)),
            }

    def _notes(self, benchmark: tuple[list[str], Series] | None) -> Iterator[str]:
        if not self.tracks:
            yield "The journal has no days yet. Run `trader run` or `trader backtest` first."
            return
        yield from self._window_notes()
        limits = self.tracks[0].setup_on(self.last).get("limits", {})
        for track in self.tracks:
            own = track.setup_on(self.last).get("limits", limits)
            if differing := ", ".join(changed_keys(limits, own)):
                yield f"{track.name} has other limits than {self.tracks[0].name}: {differing}."
        stale = [t.name for t in self.tracks if t.stale[t.rows(self.first, self.last)].any()]
        if stale:
            yield f"On some days a holding had no price, and stood at its last: {', '.join(stale)}."
        yield from self._absence_notes()
        if benchmark and benchmark[0][-1:] != [self.last]:
            days = benchmark[0]
            yield (
                f"The benchmark's bars end on {days[-1]}."
                if days
                else "The journal lacks the benchmark's bars for some of these days."
            )
        if self.journal.get("kind") == "backtest" or self.journal.get("began_as_backtest"):
            yield SURVIVORS

    def _window_notes(self) -> Iterator[str]:
        earliest = min(track.days[0] for track in self.tracks)
        for track in self.tracks:
            if track.days[0] == self.first > earliest:
                yield f"The table starts on {self.first}, the first day of {track.name}."
            for segment in track.segments[1:]:
                change = f"{track.name} changed on {segment.first} ({segment.changed})"
                if self.first < segment.first <= self.last:
                    where = "table and verdicts pool" if self._scope.pool else "table pools"
                    yield f"The {where} segments: {change}."
                elif segment.first == self.first:
                    yield f"The table starts where {change}. --pool includes earlier segments."
        if not self._scope.books:
            for track in self._all.values():
                if all(track is not shown for shown in self.tracks):
                    yield (
                        f"Left out: {track.name}, "
                        f"which ran from {track.days[0]} to {track.days[-1]}."
                    )

    def _absence_notes(self) -> Iterator[str]:
        """A book that was broken or out of the config stood still, and not by choice."""
        if self.journal.get("kind") == "backtest":
            return
        since = min([self.first, *(duel.days[0] for duel in self.duels)])
        sql = "SELECT DISTINCT day, book FROM decisions WHERE day BETWEEN ? AND ? AND day > ?"
        rows = self.journal.rows(sql, since, self.last, self.journal.get("began_as_backtest") or "")
        decided, days = set(map(tuple, rows)), sorted({day for day, _ in rows})
        for track in self.tracks:
            if absent := [d for d in days if d >= track.days[0] and (d, track.name) not in decided]:
                yield (
                    f"{track.name} did not decide on {len(absent)} day(s) on which others did, "
                    f"the last being {absent[-1]}. Those days count all the same."
                )


def _gap(duel: Duel) -> dict[str, Any]:
    verdict = duel.verdict
    return {
        "from": duel.days[0],
        "days": verdict.days,
        "annual": verdict.gap,
        "low": verdict.low,
        "high": verdict.high,
        "days_needed": verdict.days_needed,
        "sentence": duel.sentence(),
    }
