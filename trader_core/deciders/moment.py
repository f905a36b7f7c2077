"""Calls a strategy's `decide`, and turns whatever goes wrong there into a HOLD."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import TypeGuard

from trader_core.api.bars import Bars, Series
from trader_core.api.decision import Decision, Holding, Permissions
from trader_core.api.errors import suggest
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy
from trader_core.books.book import Book
from trader_core.books.limits import Gate, permit
from trader_core.market.adjustment import row_of
from trader_core.market.prices import Prices
from trader_core.prompt.reply import MAX_REASON_CHARS, storable

_PAST_PRIORITY = slice(Decision._fields.index("priority") + 1, None)
_NOTHING = Decision("hold", "")[_PAST_PRIORITY]
_NUMBERS = [name for name in Decision._field_defaults if name != "fault"]


class BookMoment:
    """The `Moment` that strategies get. What few of them use is worked out on demand."""

    __slots__ = ("_book", "_columns", "_gate", "_place", "_prices", "advice", "close", "symbol")

    def __init__(
        self,
        prices: Mapping[str, Prices],
        book: Book,
        gate: Gate,
        symbol: str,
        close: float,
        columns: Mapping[str, Series],
        place: int,
        advice: Decision | None = None,
    ) -> None:
        self._prices, self._book, self._gate = prices, book, gate
        self._columns, self._place = columns, place
        self.symbol, self.close, self.advice = symbol, close, advice

    def __getitem__(self, column: str) -> float:
        try:
            return self._columns[column].item(self._place)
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
        prices = self._prices[self.symbol]
        return prices.seen_on(row_of(prices.bars, self.day))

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
    """Return the decision with plain values, or raise ValueError with what is wrong in it."""
    if not isinstance(decision, Decision):
        raise ValueError(f"{type(decision).__name__}, not a Decision")
    action, reason = decision.action, decision.reason
    if not isinstance(action, str) or action not in ("buy", "sell", "hold"):
        raise ValueError("an action that is not 'buy', 'sell' or 'hold'")
    if not isinstance(reason, str):
        raise ValueError("a reason that is not text")
    if not reason.isprintable() or len(reason) > MAX_REASON_CHARS:
        reason = storable(reason)
    elif _is_plain(decision):
        return decision
    if decision.fault is not None:
        return Decision.faulted(storable(str(decision.fault)) or "strategy_error", reason)

    given = decision._replace(size_pct=None) if action == "hold" else decision
    # An outlook never trades, so one that is no number is left out and faults nothing.
    if not _is_finite(given.outlook):
        given = given._replace(outlook=None)
    numbers = {n: _finite(v, n) for n in _NUMBERS if (v := getattr(given, n)) is not None}
    if not 0 <= numbers.get("confidence", 0) <= 1:
        raise ValueError("a confidence that is not from 0 to 1")
    if action == "buy" and numbers.get("stop", 0) >= close:
        raise ValueError("a stop that is not below the close")
    if not 0 < numbers.get("size_pct", 100) <= 100:
        raise ValueError("a size_pct that is not above 0 and at most 100")
    return Decision(action, reason, **numbers)  # type: ignore[arg-type]


def _is_plain(decision: Decision) -> bool:
    """Tell whether it gives at most a finite priority. Most do, and need no converting."""
    priority = decision.priority
    usable = priority is None or (type(priority) is float and math.isfinite(priority))
    return usable and decision.confidence is None and decision[_PAST_PRIORITY] == _NOTHING


def is_routine_hold(decision: Decision) -> bool:
    """Tell whether it is a HOLD with no fault, stop, outlook or any field added later."""
    return decision.action == "hold" and decision[_PAST_PRIORITY] == _NOTHING


def _is_finite(value: object) -> TypeGuard[float]:
    with suppress(ArithmeticError, ValueError):
        return isinstance(value, (float, Real, Decimal)) and math.isfinite(value)
    return False


def _finite(value: object, name: str) -> float:
    if _is_finite(value):
        return float(value)
    raise ValueError(f"a {name} that is not a finite number")
