"""The trades that the page marks, with the prices around them and the decisions behind them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

import numpy as np

from trader_core.analysis.comparison import Comparison
from trader_core.api import fmt
from trader_core.journal.database import Damaged, IsoDay
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.report.live import outcome

_MOST_FILLS, _MOST_CLOSES, _MOST_PROMPT_CHARS = 40_000, 250_000, 5_000_000


class Stories:
    """To keep the page small, it has the latest of each, and says how far back they go."""

    def __init__(self, comparison: Comparison, linked: Collection[int]) -> None:
        """`linked` are other decisions that the page can open. Their prompts come first."""
        self._comparison, self._journal = comparison, comparison.journal
        self._fills_after: IsoDay | None = None
        self._prompts_after: IsoDay | None = None
        self._symbols_left_out = 0
        self._prompts: dict[int, list[Any]] = {}
        self._systems: dict[str, int] = {}
        fills = self._fills()
        ids = {fill[-1] for of_a_symbol in fills.values() for fill in of_a_symbol}
        decisions = self._journal.decisions.among({*filter(None, ids), *linked})
        self._read_prompts(sorted(decisions, key=lambda row: row.id not in linked), linked)
        self.data = {
            **self._prices(list(fills)),
            "fills": fills,
            "decisions": {row.id: _told(row) for row in decisions},
            "prompts": self._prompts,
            "systems": list(self._systems),
        }

    def reach(self) -> list[str]:
        """Return a sentence on each thing of which the page has only a part."""
        said = []
        if self._fills_after:
            said.append(f"Trades after {self._fills_after} are included. `trader trades` has all.")
        if self._symbols_left_out:
            said.append(
                f"The {self._symbols_left_out:,} symbols that were traded least are left out."
            )
        if self._prompts_after:
            said.append(
                f"Prompts are included for the trades decided after {self._prompts_after}. "
                "For an earlier one, use `trader why` with its number."
            )
        elif self._prompts:
            said.append(f"Prompts are included for all of these, back to {self._comparison.first}.")
        return said

    def _fills(self) -> dict[str, list[list[Any]]]:
        """Return them by symbol, the most traded first."""
        comparison, by_symbol = self._comparison, defaultdict(list)
        first, last = map(date.fromisoformat, (comparison.first, comparison.last))
        wanted = Filter([book.name for book in comparison.books], (), first, last)
        fills = self._journal.events.fills(wanted, _MOST_FILLS + 1)
        if len(fills) > _MOST_FILLS:
            self._fills_after = fills[0].day
        for fill in (fill for fill in fills if fill.day > (self._fills_after or "")):
            price, shares = float(fill.price or 0), abs(float(fill.shares))
            by_symbol[fill.symbol].append(
                [fill.day, fill.book, fill.kind, shares, price, fill.decision]
            )
        counts = Counter({str(symbol): len(own) for symbol, own in by_symbol.items()})
        kept = counts.most_common(max(_MOST_CLOSES // len(self._rows()), 1))
        self._symbols_left_out = len(counts) - len(kept)
        return {symbol: by_symbol[symbol] for symbol, _ in kept}

    def _rows(self) -> range:
        prices, comparison = self._comparison.prices, self._comparison
        return range(
            prices.row[self._fills_after or comparison.first], prices.row[comparison.last] + 1
        )

    def _prices(self, symbols: Sequence[str]) -> dict[str, Any]:
        prices, rows = self._comparison.prices, self._rows()
        closes = prices.closes[rows.start : rows.stop, [prices.column[s] for s in symbols]].T
        known = np.where(closes > 0, closes.round(4), None).tolist()  # type: ignore[call-overload]
        return {
            "days": prices.days[rows.start : rows.stop],
            "closes": dict(zip(symbols, known, strict=True)),
        }

    def _read_prompts(self, decisions: Sequence[DecisionRow], linked: Collection[int]) -> None:
        calls, room = self._journal.calls, _MOST_PROMPT_CHARS
        for row in decisions:
            if not row.call or row.call in self._prompts or not (call := calls.get(row.call)):
                continue
            if room < 0 and row.id not in linked:
                self._prompts_after = row.day
                return
            try:
                messages = calls.prompt(call).messages
            except Damaged:
                continue  # `trader verify` names it.
            system = self._systems.setdefault(fmt.printable(messages.system), len(self._systems))
            reply = call.outcome.reply and fmt.printable(call.outcome.reply)
            self._prompts[row.call] = [
                system,
                fmt.printable(messages.user),
                reply,
                call.prompt_hash,
            ]
            room -= len(messages.user) + len(reply or "")


def _told(row: DecisionRow) -> list[Any]:
    """Return its book, day, symbol, what it said, its reason, its outcome, and its call."""
    parts = [
        row.action + (f" to {row.weight_pct:g}% of equity" if row.weight_pct is not None else ""),
        row.size_pct and f"size {row.size_pct:g}%",
        row.confidence is not None and f"confidence {row.confidence:g}",
        row.guard and f"by the guard {row.guard}",
    ]
    said, result = (
        ", ".join(map(str, filter(None, parts))),
        outcome(row.outcome, row.fault or row.detail),
    )
    return [row.book, row.day, row.symbol, said, fmt.printable(row.reason), result, row.call]
