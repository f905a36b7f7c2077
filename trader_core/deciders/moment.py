"""Calls a strategy's `decide`, and turns whatever goes wrong there into a HOLD."""

import math
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import TypeGuard

from trader_core.api.bars import Bars, Series
from trader_core.api.decision import Decision, Holding, Permissions
from trader_core.api.errors import suggest
from trader_core.api.feed import AsOf
from trader_core.api.market import Market
from trader_core.api.portfolio import Portfolio
from trader_core.api.secrets import describe
from trader_core.api.section import Feeds
from trader_core.api.strategy import Strategy
from trader_core.books.sizing import budget_of
from trader_core.common.alarm import restart_deadline
from trader_core.deciders.decider import BookDay
from trader_core.prompt.reply import MAX_REASON_CHARS, storable

_PAST_PRIORITY = slice(Decision._fields.index("priority") + 1, None)
_UNSET_PAST_PRIORITY = Decision("hold", "")[_PAST_PRIORITY]
_NUMBERS = (float, Real, Decimal)
_ACTIONS = ("buy", "sell", "hold")


class BookMoment:
    """What `decide` and a guard's `review` are given: one symbol, in one book, on one day.

    It implements `Moment`. What few plugins use is worked out on demand.
    """

    __slots__ = ("_columns", "_day", "_place", "advice", "close", "symbol")

    def __init__(
        self,
        day: BookDay,
        symbol: str,
        close: float,
        columns: Mapping[str, Series],
        place: int = 0,
        advice: Decision | None = None,
    ) -> None:
        """`columns` are the study's, and `place` is the day's index in them."""
        self._day = day
        self._columns = columns
        self._place = place
        self.symbol = symbol
        self.close = close
        self.advice = advice

    def __getitem__(self, column: str) -> float:
        if column in self._columns:
            return self._columns[column].item(self._place)
        return read_column(self._columns, column, self._place)

    @property
    def day(self) -> date:
        """The session that is decided on."""
        return self._day.market.day

    @property
    def bars(self) -> Bars:
        """The symbol's bars up to this day."""
        return self._day.market.bars(self.symbol, None)

    @property
    def position(self) -> Holding | None:
        """The book's holding of the symbol, or None."""
        position = self._day.book.positions.get(self.symbol)
        return position.view() if position else None

    @property
    def permissions(self) -> Permissions:
        """What the limits and the guards allow the book to do with the symbol."""
        return self._day.permissions(self.symbol)

    @property
    def budget(self) -> float:
        """The most that a buy would spend now, in the account's currency."""
        budget = self._day.budget or budget_of(self._day.book, self._day.restrictions)
        return max(float(budget), 0.0)

    @property
    def rate(self) -> float:
        """The factor that turns the symbol's prices into the account's currency."""
        return self._day.book.rates.factor(self.symbol, self.day)

    @property
    def market(self) -> Market:
        """The other symbols and the tables of data, as they are known on this day."""
        return self._day.market.for_strategies

    @property
    def book(self) -> Portfolio:
        """A read-only view of the book's cash, holdings and orders."""
        return self._day.portfolio()

    @property
    def feeds(self) -> Feeds:
        """The symbol's data other than bars, such as its news."""
        return self._day.market.feeds_of(self.symbol)

    @property
    def as_of(self) -> AsOf:
        """The session and the time of the decision, and whether it is a run of today."""
        return self._day.market.as_of


def read_column(columns: Mapping[str, Series], column: str, place: int) -> float:
    """Return `columns[column][place]`, a value of a study. Raise LookupError for no such column."""
    try:
        return columns[column].item(place)
    except KeyError:
        raise LookupError(f"the study has no {column!r}. {suggest(column, columns)}") from None


def decide(strategy: Strategy, moment: BookMoment) -> Decision:
    """Ask the strategy about one symbol. An error or an invalid answer becomes a faulted HOLD."""
    restart_deadline()
    try:
        decision = strategy.decide(moment)
    except (Exception, SystemExit) as error:
        reason = f"{strategy.stamp()} failed in decide: {describe(error)}"
        return Decision.faulted("strategy_error", reason)
    return validated_or_faulted(strategy, decision, moment)


def validated_or_faulted(strategy: Strategy, decision: Decision, moment: BookMoment) -> Decision:
    """Return a strategy's decision as `validated` does, or a faulted HOLD that says what is wrong.

    A sale loses its stop, unless it leaves shares and the stop is below the close.
    """
    close = moment.close
    try:
        decision = validated(decision, close)
        stop = decision.stop
        if stop and stop >= close and decision.action == "hold" and moment.position is not None:
            raise ValueError("a stop that is not below the close")
        if decision.size_pct and decision.weight_pct is not None:
            raise ValueError("both a size_pct and a weight_pct")
    except (ValueError, OverflowError) as error:
        return Decision.faulted("invalid_decision", f"{strategy.stamp()} returned {error}.")
    if stop and decision.action == "sell":
        leaves_shares = (decision.size_pct or 100) < 100 or decision.weight_pct
        if stop >= close or not leaves_shares:
            return decision._replace(stop=None)
    return decision


def validated(decision: Decision, close: float) -> Decision:
    """Return the decision with built-in floats and storable text, or raise ValueError if invalid.

    `close` is the symbol's price, which a buy's stop must be below.
    """
    if not isinstance(decision, Decision):
        raise ValueError(f"{type(decision).__name__}, not a Decision")
    action, reason, confidence, priority, stop, size_pct, fault, outlook, weight_pct = decision
    if not isinstance(action, str) or action not in _ACTIONS:
        raise ValueError("an action that is not 'buy', 'sell' or 'hold'")
    if not isinstance(reason, str):
        raise ValueError("a reason that is not text")
    if not reason.isprintable() or len(reason) > MAX_REASON_CHARS:
        reason = storable(reason)
    if fault is not None:
        return Decision.faulted(storable(str(fault)) or "strategy_error", reason)

    if action == "hold":
        size_pct = weight_pct = None
    if confidence is not None:
        confidence = _finite(confidence, "confidence")
        if not 0 <= confidence <= 1:
            raise ValueError("a confidence that is not from 0 to 1")
    if priority is not None:
        priority = _finite(priority, "priority")
    if stop is not None:
        stop = _finite(stop, "stop")
        if action == "buy" and stop >= close:
            raise ValueError("a stop that is not below the close")
    if size_pct is not None:
        size_pct = _finite(size_pct, "size_pct")
        if not 0 < size_pct <= 100:
            raise ValueError("a size_pct that is not above 0 and at most 100")
    if weight_pct is not None:
        weight_pct = _finite(weight_pct, "weight_pct")
        if not 0 <= weight_pct <= 100:
            raise ValueError("a weight_pct that is not from 0 to 100")
    if outlook is not None:
        # An outlook never trades, so one that is no number is left out and faults nothing.
        outlook = float(outlook) if _is_finite(outlook) else None
    fields = (action, reason, confidence, priority, stop, size_pct, None, outlook, weight_pct)
    return tuple.__new__(Decision, fields)  # Twice as fast as `Decision(*fields)`.


def is_routine_hold(decision: Decision) -> bool:
    """Tell whether it is a HOLD that has no more than a reason, a confidence and a priority."""
    return decision.action == "hold" and decision[_PAST_PRIORITY] == _UNSET_PAST_PRIORITY


def _is_finite(value: object) -> TypeGuard[float]:
    try:
        return isinstance(value, _NUMBERS) and math.isfinite(value)
    except (ArithmeticError, ValueError):
        return False


def _finite(value: object, name: str) -> float:
    """Return the field `name` as a float, or raise ValueError unless it is a finite number."""
    if _is_finite(value):
        return float(value)
    raise ValueError(f"a {name} that is not a finite number")
