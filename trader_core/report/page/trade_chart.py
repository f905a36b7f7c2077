"""The trades that the page marks, with the prices around them and the decisions behind them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

import numpy as np

from trader_core.analysis.comparison import Comparison
from trader_core.api import fmt
from trader_core.journal.calls import Call
from trader_core.journal.database import Damaged, IsoDay
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.report.conversations import calls_behind, transcript
from trader_core.report.live import outcome

_MOST_FILLS = 40_000
_MOST_CLOSES = 250_000
_MOST_PROMPT_CHARS = 5_000_000


class TradeChart:
    """The data of the page's chart of trades: fills, closes, decisions and prompts.

    To keep the page small, it has only the latest of each, and says how far back they go.
    """

    def __init__(self, comparison: Comparison, linked: Collection[int]) -> None:
        """Read the data. `linked` are the ids of other decisions that the page can open.

        Their prompts are included first.
        """
        self._comparison = comparison
        self._journal = comparison.journal
        self._fills_after: IsoDay | None = None
        self._prompts_after: IsoDay | None = None
        self._symbols_left_out = 0
        self._prompts: dict[int, list[Any]] = {}
        self._texts: dict[str, int] = {}
        fills = self._read_fills()
        ids = {fill[-1] for of_a_symbol in fills.values() for fill in of_a_symbol}
        decisions = self._journal.decisions.among({*filter(None, ids), *linked})
        self._read_prompts(sorted(decisions, key=lambda row: row.id not in linked), linked)
        self.data = {
            **self._prices(list(fills)),
            "fills": fills,
            "decisions": {row.id: _decision_entry(row) for row in decisions},
            "prompts": self._prompts,
            "texts": list(self._texts),
        }

    def limit_notes(self) -> list[str]:
        """Return sentences on which trades, symbols and prompts the page includes or leaves out."""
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

    def _read_fills(self) -> dict[str, list[list[Any]]]:
        """Return the latest fills by symbol, the most traded first, and note what is left out.

        A fill is `[day, book, kind, shares, price, decision id]`.
        """
        comparison = self._comparison
        first, last = map(date.fromisoformat, (comparison.first, comparison.last))
        wanted = Filter([book.name for book in comparison.shown], (), first, last)
        fills = self._journal.events.fills(wanted, _MOST_FILLS + 1)
        if len(fills) > _MOST_FILLS:
            self._fills_after = fills[0].day
            fills = [fill for fill in fills if fill.day > self._fills_after]
        by_symbol = defaultdict(list)
        for fill in fills:
            price = float(fill.price or 0)
            shares = abs(float(fill.shares))
            by_symbol[fill.symbol].append(
                [fill.day, fill.book, fill.kind, shares, price, fill.decision]
            )
        counts = Counter({str(symbol): len(own) for symbol, own in by_symbol.items()})
        kept = counts.most_common(max(_MOST_CLOSES // len(self._price_rows()), 1))
        self._symbols_left_out = len(counts) - len(kept)
        return {symbol: by_symbol[symbol] for symbol, _ in kept}

    def _price_rows(self) -> range:
        """Return the rows of the recorded prices that the chart covers."""
        row_of = self._comparison.prices.row
        first = self._fills_after or self._comparison.first
        return range(row_of[first], row_of[self._comparison.last] + 1)

    def _prices(self, symbols: Sequence[str]) -> dict[str, Any]:
        """Return the chart's days, and each symbol's closes on them. A missing close is None."""
        prices = self._comparison.prices
        rows = self._price_rows()
        closes = prices.closes[rows.start : rows.stop, [prices.column[s] for s in symbols]].T
        known = np.where(closes > 0, closes.round(4), None).tolist()  # type: ignore[call-overload]
        return {
            "days": prices.days[rows.start : rows.stop],
            "closes": dict(zip(symbols, known, strict=True)),
        }

    def _read_prompts(self, decisions: Sequence[DecisionRow], linked: Collection[int]) -> None:
        """Keep the prompt and reply of each decision in turn, up to the page's limit on text.

        Those of the `linked` decisions are kept regardless.
        """
        calls = self._journal.calls
        room = _MOST_PROMPT_CHARS
        for row in decisions:
            if not row.call or row.call in self._prompts:
                continue
            call = calls.get(row.call)
            if not call:
                continue
            if room < 0 and row.id not in linked:
                self._prompts_after = row.day
                return
            try:
                parts = self._parts_of(call)
            except Damaged:
                continue  # `trader verify` names it.
            reply = call.outcome.reply and fmt.printable(call.outcome.reply)
            room -= len(reply or "")
            for _, text in parts:
                if text not in self._texts:
                    self._texts[text] = len(self._texts)
                    room -= len(text)
            numbered = [[title, self._texts[text]] for title, text in parts]
            self._prompts[row.call] = [numbered, reply, call.prompt_hash]

    def _parts_of(self, call: Call) -> list[tuple[str, str]]:
        """Return a title and a text for each part of a call's prompt, or of a conversation."""
        if call.is_conversation:
            parts = list(transcript(calls_behind(self._journal, call)))
        else:
            messages = self._journal.calls.prompt(call).messages
            parts = [("System", messages.system), ("Prompt", messages.user)]
        return [(fmt.printable(title), fmt.printable(text)) for title, text in parts]


def _decision_entry(row: DecisionRow) -> list[Any]:
    """Return a decision for the page: its book, day, symbol, advice, reason, outcome and call."""
    parts = [str(row.action)]
    if row.weight_pct is not None:
        parts[0] += f" to {row.weight_pct:g}% of equity"
    if row.size_pct:
        parts.append(f"size {row.size_pct:g}%")
    if row.confidence is not None:
        parts.append(f"confidence {row.confidence:g}")
    if row.guard:
        parts.append(f"by the guard {row.guard}")
    advice = ", ".join(parts)
    result = outcome(row.outcome, row.fault or row.detail)
    return [row.book, row.day, row.symbol, advice, fmt.printable(row.reason), result, row.call]
