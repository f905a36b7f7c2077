"""Calling a strategy's `decide`, and turning whatever goes wrong there into a HOLD."""

import math
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from numbers import Real

from trader_core.api.bars import Bars, Series
from trader_core.api.decision import Decision, Holding, Permissions
from trader_core.api.errors import suggest
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy
from trader_core.books.book import Book
from trader_core.books.limits import Gate, permit
from trader_core.market.prices import Prices
from trader_core.prompting.reply import MAX_REASON_CHARS, storable


class BookMoment:
    """The `Moment` that strategies get. What few of them use is worked out on demand."""

    __slots__ = (
        "_book",
        "_columns",
        "_gate",
        "_index",
        "_prices",
        "_row",
        "advice",
        "close",
        "symbol",
    )

    def __init__(
        self,
        symbol: str,
        prices: Prices,
        row: int,
        study: tuple[int, Mapping[str, Series]],
        book: Book,
        gate: Gate,
        advice: Decision | None = None,
    ) -> None:
        self.symbol, self.advice = symbol, advice
        self.close: float = prices.bars.close.item(row)
        self._prices, self._row, self._book, self._gate = prices, row, book, gate
        self._index, self._columns = row - study[0], study[1]

    def __getitem__(self, column: str) -> float:
        try:
            return self._columns[column].item(self._index)
        except KeyError:
            raise LookupError(
                f"the study has no {column!r}. {suggest(column, self._columns)}"
            ) from None

    def readings(self) -> dict[str, float]:
        return {"close": self.close} | {name: self[name] for name in self._columns}

    @property
    def day(self) -> date:
        return self._gate.day

    @property
    def bars(self) -> Bars:
        return self._prices.seen_on(self._row)

    @property
    def position(self) -> Holding | None:
        position = self._book.positions.get(self.symbol)
        return position.view() if position else None

    @property
    def permissions(self) -> Permissions:
        return permit(self._gate, self._book, self.symbol)


def decide(strategy: Strategy, moment: BookMoment) -> Decision:
    close = moment.close
    try:
        decision = strategy.decide(moment)
    except (Exception, SystemExit) as error:
        reason = f"{strategy.stamp()} failed in decide: {describe(error)}"
        return Decision.faulted("strategy_error", reason)
    try:
        return _vetted(decision, close)
    except (ValueError, OverflowError) as error:
        return Decision.faulted("invalid_decision", f"{strategy.stamp()} returned {error}.")


def _vetted(decision: Decision, close: float) -> Decision:
    if not isinstance(decision, Decision):
        raise ValueError(f"{type(decision).__name__}, not a Decision")
    action, reason, confidence, priority, stop, size, fault = decision
    if not isinstance(action, str) or action not in ("buy", "sell", "hold"):
        raise ValueError("an action that is not 'buy', 'sell' or 'hold'")
    if not isinstance(reason, str):
        raise ValueError("a reason that is not text")
    if not reason.isascii() or len(reason) > MAX_REASON_CHARS:
        reason = storable(reason)
    if fault is not None:
        return Decision.faulted(storable(str(fault)) or "strategy_error", reason)
    if confidence is not None and not 0 <= (confidence := _finite(confidence, "confidence")) <= 1:
        raise ValueError("a confidence that is not from 0 to 1")
    if priority is not None:
        priority = _finite(priority, "priority")
    if stop is not None and (stop := _finite(stop, "stop")) >= close and action == "buy":
        raise ValueError("a stop that is not below the close")
    if action == "hold":
        size = None
    elif size is not None and not 0 < (size := _finite(size, "size_pct")) <= 100:
        raise ValueError("a size_pct that is not above 0 and at most 100")
    return Decision(action, reason, confidence, priority, stop, size)


def _finite(value: object, name: str) -> float:
    if isinstance(value, (float, Real, Decimal)) and math.isfinite(number := float(value)):
        return number
    raise ValueError(f"a {name} that is not a finite number")
