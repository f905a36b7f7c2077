"""Calling a strategy's `decide`, and turning whatever goes wrong there into a HOLD."""

import math
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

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


class Scene(NamedTuple):
    """What all of one book's moments on a day share."""

    prices: Mapping[str, Prices]
    book: Book
    gate: Gate


class BookMoment:
    """The `Moment` that strategies get. What few of them use is worked out on demand."""

    __slots__ = ("_columns", "_place", "_scene", "advice", "close", "symbol")

    def __init__(
        self,
        scene: Scene,
        symbol: str,
        close: float,
        columns: Mapping[str, Series],
        place: int,
        advice: Decision | None = None,
    ) -> None:
        self._scene, self._columns, self._place = scene, columns, place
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
        return self._scene.gate.day

    @property
    def bars(self) -> Bars:
        prices = self._scene.prices[self.symbol]
        return prices.seen_on(row_of(prices.bars, self.day))

    @property
    def position(self) -> Holding | None:
        position = self._scene.book.positions.get(self.symbol)
        return position.view() if position else None

    @property
    def permissions(self) -> Permissions:
        return permit(self._scene.gate, self._scene.book, self.symbol)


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
    if not reason.isprintable() or len(reason) > MAX_REASON_CHARS:
        reason = storable(reason)
    elif confidence is stop is size is None is fault and (
        priority is None or (type(priority) is float and math.isfinite(priority))
    ):
        return decision  # The usual case, with nothing to convert.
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
    return Decision._make((action, reason, confidence, priority, stop, size, None))


def _finite(value: object, name: str) -> float:
    if isinstance(value, (float, Real, Decimal)) and math.isfinite(number := float(value)):
        return number
    raise ValueError(f"a {name} that is not a finite number")
