"""The simulated broker, which fills orders at the open and stops on the low."""

import math
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from operator import itemgetter

from trader_core.books.actions import adjust_position, book_adjustment
from trader_core.books.book import ZERO, Book, Event, Order, WriteOff
from trader_core.books.costs import Costs
from trader_core.books.limits import Restrictions
from trader_core.books.rates import converted
from trader_core.books.session import ExDate, Session, to_price
from trader_core.books.valuation import Valuation
from trader_core.market.dated_universe import DatedUniverse
from trader_core.market.snapshot import Snapshot
from trader_core.market.timetable import Timetable

_BUY_EXPIRES_AFTER = timedelta(days=14)  # After this long without a price, a buy frees its slot.
_NO_OPENING = math.inf, math.nan


class SimulatedExecutor:
    """Carries out a book's orders and stops against daily bars. It is an `Executor`."""

    def __init__(
        self,
        book: Book,
        valuation: Valuation,
        snapshot: Snapshot,
        timetable: Timetable,
        costs: Costs,
        undo_write_offs: Callable[[date], None],
        revalue: Callable[[Sequence[Event]], None],
        dated: DatedUniverse | None = None,
    ) -> None:
        """`undo_write_offs` undoes the write-offs whose symbols have traded again by a day.

        `revalue` corrects the book's marks for the events of a bar that has come late. With
        `dated`, a buy is cancelled once its symbol is no member.
        """
        self._book = book
        self._valuation = valuation
        self._snapshot = snapshot
        self._timetable = timetable
        self._costs = costs
        self._undo_write_offs = undo_write_offs
        self._revalue = revalue
        self._dated = dated
        self._sold_today: dict[str, Decimal] = {}
        """Shares sold today of positions that are still open, whose stop may yet fire."""
        self._entered: dict[str, float] = {}
        """When each position abroad was opened. No earlier low can fire its stop."""

    def settle(self, sessions: Sequence[date]) -> None:
        """Fill each session's orders and stops, and record the book's equity at its close.

        For a session before the book's last, what is new is booked and the equity since corrected.
        """
        book = self._book
        for day in sessions:
            if book.write_offs and book.mark and day > book.mark.day:
                self._undo_write_offs(day)
            booked = len(book.events)
            self._trade_session(self._snapshot.session(day))
            if book.mark and day < book.mark.day:
                if late := [event for event in book.events[booked:] if event.shares or event.cash]:
                    self._revalue(late)
            elif self._valuation.mark(day).stale:
                self._write_off_delisted(day)

    def restrict(self, restrictions: Restrictions) -> Restrictions:
        """Return the restrictions unchanged: the simulator adds none."""
        return restrictions

    def save(self) -> None:
        """Do nothing: the book is the simulator's only record."""

    def protect(self) -> None:
        """Do nothing: the stops rest in the book."""

    def send(self) -> None:
        """Do nothing: orders wait in the book until the next session is settled."""

    def _trade_session(self, session: Session) -> None:
        """Take the book through a session: ex-dates, then orders, then stops.

        Positions and orders remember the last bar that they met, and never meet one twice.
        """
        book, day = self._book, session.day
        for symbol, ex in session.ex_dates.items():
            if symbol in book.positions or symbol in book.buys:
                self._apply_ex_date(session, symbol, ex)
        self._sold_today.clear()
        if book.queued_sells:
            self._release_queued_sells(session, if_due=True)
        if book.sells or book.buys:
            self._fill_orders(session)
        if book.queued_sells and self._release_queued_sells(session, if_due=False):
            self._fill_orders(session)  # A symbol abroad can have two opens in one session.
        for at in self._valuation.reprice(session):
            symbol = session.symbols[at]
            if symbol in self._snapshot.abroad:
                self._stop_out_abroad(day, symbol)
            else:
                self._stop_out(day, symbol, book.positions[symbol].stop, session.open.item(at))
        if book.raised_stops:
            self._forget_earlier_stops(day)

    def _fill_orders(self, session: Session) -> None:
        """Fill the due orders at each market's open, sales first, and cancel expired buys."""
        book, day, abroad = self._book, session.day, self._snapshot.abroad
        column, opens = session.column, session.open
        paused = self._snapshot.paused.get(day, ())
        opened = self._timetable.clock.opened(day)
        due = []
        if paused or book.rates.currencies:
            for symbol, order in list(book.buys.items()):
                is_closed = symbol in paused or book.rates.lacks(symbol, day)
                if order.day < day and is_closed:
                    book.cancel(day, symbol)
        if self._dated:
            for symbol, order in list(book.buys.items()):
                if order.day < day and not self._dated.may_fill(symbol, day):
                    book.cancel(day, symbol)
        for fill, orders in ((self._sell, book.sells), (self._buy, book.buys)):
            for symbol, order in orders.items():
                if order.day >= day:
                    continue
                if order.decided or order.expires or symbol in abroad:
                    due.append(
                        (*self._first_usable_open(session, symbol, order), fill, symbol, order)
                    )
                else:
                    due.append((opened, opens.item(column[symbol]), fill, symbol, order))
        if abroad:
            due.sort(key=itemgetter(0))
        for time, market, fill, symbol, order in due:
            # A sale of the whole holding cancels a buy that would have added to it.
            if market > 0 and (symbol in book.buys or symbol in book.sells):
                if symbol in abroad and symbol not in book.positions:
                    self._entered[symbol] = time
                fill(day, symbol, order, market)
        if book.buys:
            for symbol, order in list(book.buys.items()):
                has_expired = order.expires and any(
                    time > order.expires for time, _ in self._opens(session, symbol)
                )
                if has_expired or day - order.day > _BUY_EXPIRES_AFTER:
                    book.cancel(day, symbol)

    def _first_usable_open(
        self, session: Session, symbol: str, order: Order
    ) -> tuple[float, float]:
        """Return the Unix time and price of the session's first open at which an order may fill.

        With no such open, they are infinity and NaN.
        """
        timetable = self._timetable
        if symbol in self._snapshot.abroad:
            # `day` moves on when a sale fills in part, and its moment must not.
            order.decided = timetable.moment(order.day, order.decided)
        first = timetable.first_open_after(symbol, timetable.moment(order.day, order.decided))
        last = order.expires or math.inf
        opens = self._opens(session, symbol)
        return next((one for one in opens if first <= one[0] <= last), _NO_OPENING)

    def _opens(self, session: Session, symbol: str) -> list[tuple[float, float]]:
        """Return the Unix time and price of each open that the symbol has in this session.

        A symbol on a foreign exchange can have two.
        """
        if abroad := self._snapshot.abroad.get(symbol):
            return [bar[:2] for bar in abroad.bars_of(session.day)]
        price = session.open.item(session.column[symbol])
        return [(self._timetable.clock.opened(session.day), price)] if price > 0 else []

    def _release_queued_sells(self, session: Session, *, if_due: bool) -> bool:
        """Turn each queued sale that need wait no longer into an order. Tell if any left the queue.

        A sale waits for the symbol's earlier order, or for a holding without prices to trade again.
        With `if_due`, one that can fill in this session, and no later than the earlier order, takes
        that order's place. A sale with nothing left to sell is cancelled.
        """
        book, day = self._book, session.day
        queued = len(book.queued_sells)
        for symbol, sale in list(book.queued_sells.items()):
            if book.has_written_off(symbol):
                continue
            earlier = book.sells.get(symbol) or book.buys.get(symbol)
            if earlier and not (if_due and self._opens_first(session, symbol, sale, earlier)):
                continue
            del book.queued_sells[symbol]
            if earlier:
                book.cancel(day, symbol)
            if symbol in book.positions:
                sale.quantity = book.shares(symbol)
                book.sells[symbol] = sale
            else:
                book.events.append(
                    Event(day, "cancel", symbol, ZERO, ZERO, decision=sale.decision or None)
                )
        return len(book.queued_sells) < queued

    def _opens_first(self, session: Session, symbol: str, sale: Order, earlier: Order) -> bool:
        """Tell whether a sale can fill in this session, and no later than the `earlier` order."""
        if sale.day >= session.day:
            return False
        time = self._first_usable_open(session, symbol, sale)[0]
        return time < math.inf and time <= self._first_usable_open(session, symbol, earlier)[0]

    def _apply_ex_date(self, session: Session, symbol: str, ex: ExDate) -> None:
        """Adjust the symbol's position and pending buy for a corporate action at this open."""
        book, day = self._book, session.day

        def opening_price(new: str) -> float | None:
            price = session.open.item(session.column[new])
            return price if price > 0 else None

        if symbol in book.positions:
            self._valuation.store_prices(symbol)
            position = book.positions[symbol]
            if position.priced_on < day:
                rate = book.rates.of(symbol, day)
                adjustment = adjust_position(
                    day, symbol, position, ex, opening_price=opening_price, rate=rate
                )
                book_adjustment(book, symbol, adjustment)
        if order := book.buys.get(symbol):
            if ex.payout is None:
                order.adjust_for_ex_date(day, ex)
            elif order.day < day:
                book.cancel(day, symbol)

    def _fillable_shares(
        self, day: date, symbol: str, wanted: Decimal, direction: int
    ) -> Decimal | None:
        """Return how many shares the day's market takes of a buy (+1) or a sale (-1).

        None means that the market is closed to that side.
        """
        liquidity = self._snapshot.liquidity[symbol]
        if wanted <= liquidity.always and not self._sold_today:
            return wanted
        shares = liquidity.shares(self._snapshot.row(symbol, day) or 0, direction)
        if shares is None:
            return None
        return min(wanted, Decimal(shares) - self._sold_today.get(symbol, 0))

    def _buy(self, day: date, symbol: str, order: Order, market: float) -> None:
        """Fill as much of a buy as the day's volume and the cash allow, and drop the rest.

        `market` is the price before slippage. If the market is closed to buyers, the order waits.
        """
        book, costs = self._book, self._costs
        if (quantity := self._fillable_shares(day, symbol, order.quantity, +1)) is None:
            return
        price, quoted = costs.prices(market, +1)
        rate = book.rates.of(symbol, day)
        each = price * rate if rate else price
        fee = costs.fee(quantity, each) if costs.commission else ZERO
        cash = book.cash - book.withdrawing if book.transfers else book.cash
        while quantity > ZERO and converted(quantity * price, rate) + fee > cash:
            quantity = min(cash // (each * (1 + costs.commission)), (quantity - 1) // 1)
            fee = costs.fee(quantity, each)
        if quantity > ZERO:
            del book.buys[symbol]
            book.record_buy(day, symbol, order, quantity, price, fee=fee, market_price=quoted)
        else:
            book.cancel(day, symbol)

    def _sell(self, day: date, symbol: str, order: Order, market: float) -> None:
        """Sell what the day's volume allows, at the `market` price less slippage.

        The rest waits for the next open.
        """
        book = self._book
        wanted = min(order.quantity, book.positions[symbol].quantity)
        if quantity := self._fillable_shares(day, symbol, wanted, -1):
            price, quoted = self._costs.prices(market, -1)
            fee = ZERO
            if self._costs.commission:
                fee = self._costs.fee(quantity, book.rates.price(price, symbol, day))
            book.record_sale(day, symbol, order, quantity, price, fee=fee, market_price=quoted)
            if symbol in book.positions:
                self._sold_today[symbol] = quantity
        if quantity == wanted:
            del book.sells[symbol]
        else:
            order.quantity, order.day = wanted - (quantity or ZERO), day

    def _stop_out(
        self, day: date, symbol: str, stop: Decimal | None, opened: float, time: float | None = None
    ) -> None:
        """Sell a position whose stop was touched: at the stop, or at the open if that is lower.

        `opened` is the opening price, and `time` the Unix time at which a foreign bar opened.
        Nothing is sold while the symbol is halted.
        """
        book, position = self._book, self._book.positions[symbol]
        if not self._snapshot.is_halted(symbol, day):
            if symbol in book.sells:
                book.cancel(day, symbol)
            order = book.sells[symbol] = Order(
                position.decision or 0, day, position.quantity, opened, stop, decided=time
            )
            self._sell(day, symbol, order, min(opened, float(stop or 0)))

    def _stop_out_abroad(self, day: date, symbol: str) -> None:
        """Sell a foreign position at the first of its own bars to touch its stop of that time."""
        for time, opened, low in self._snapshot.abroad[symbol].bars_of(day):
            stop = self._book.positions[symbol].stop or ZERO
            if time < self._stop_holds_from(symbol):
                stop = to_price(float(stop) * self._book.raised_stops[symbol].earlier)
            if time >= self._entered.get(symbol, 0) and low <= float(stop):
                self._stop_out(day, symbol, stop, opened, time)
                return

    def _stop_holds_from(self, symbol: str) -> float:
        """Return the Unix time of the open from which a raised stop holds; 0 if none was raised."""
        if not (raised := self._book.raised_stops.get(symbol)):
            return 0
        moment = self._timetable.moment(raised.day, raised.decided)
        return self._timetable.first_open_after(symbol, moment)

    def _forget_earlier_stops(self, day: date) -> None:
        """Forget the old level of each raised stop, once the new one holds or the position ends."""
        book, abroad = self._book, self._snapshot.abroad
        for symbol in list(book.raised_stops):
            is_held = symbol in book.positions and symbol in abroad
            if not is_held or any(
                bar[0] >= self._stop_holds_from(symbol) for bar in abroad[symbol].bars_of(day)
            ):
                del book.raised_stops[symbol]

    def _write_off_delisted(self, day: date) -> None:
        """Close, at its last price, each position whose symbol has long had no bars."""
        book, valuation = self._book, self._valuation
        for symbol, priced_on in valuation.unpriced(day):
            if self._snapshot.is_gone(symbol, priced_on, day):
                valuation.store_prices(symbol)
                position = book.positions[symbol]
                cash = book.cash
                sale = book.sells.get(symbol)
                if sale and sale.quantity >= position.quantity:  # It waits for the symbol's return.
                    book.queued_sells.setdefault(symbol, book.sells.pop(symbol))
                book.write_off(
                    day, symbol, position.quantity, to_price(position.price), "delisting"
                )
                book.write_offs.append(WriteOff(symbol, day, position, book.cash - cash))
                valuation.mark(day)
