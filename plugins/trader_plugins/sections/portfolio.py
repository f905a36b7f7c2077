"""The whole book: its cash, its holdings and their weights."""

from decimal import Decimal

from trader_core import Context, Facts, Section, fmt

_MOST_LISTED = 60


class WholePortfolio(Section):
    """Cash, each holding with its weight, and the orders that wait."""

    name = "portfolio"
    version = "1"
    scope = "portfolio"
    uses = ()
    samples = (
        {
            "currency": None,
            "equity": "101250.00",
            "cash": "81000.00",
            "cash_weight": 0.8,
            "holdings": [{"symbol": "MADEUP", "shares": "200", "weight": 0.2, "return": 0.0125}],
            "left_out": 2,
            "orders": [{"symbol": "OTHER", "side": "buy", "weight": 0.1}],
            "orders_left_out": None,
        },
        {"equity": "5000.00", "cash": "5000.00", "cash_weight": 1, "holdings": [], "orders": []},
    )
    added_samples = ({"currency": "EUR", "holdings": None, "orders_left_out": 3},)
    fingerprint_with_added = "d9779e4476bdbebf"

    def gather(self, context: Context) -> Facts | None:
        """Return the book's cash, its largest holdings and its orders, with their weights."""
        book = context.book.portfolio if context.book else None
        if not book:
            return None

        def weight(value: Decimal) -> float | None:
            return round(float(value / book.equity), 6) if book.equity > 0 else None

        values = {symbol: book.value(symbol) for symbol in book.holdings}
        holdings = []
        for symbol, held in sorted(book.holdings.items(), key=lambda item: -values[item[0]]):
            paid = held.average_price
            holdings.append(
                {
                    "symbol": symbol,
                    "shares": held.quantity,
                    "weight": weight(values[symbol]),
                    "return": round(float(book.price(symbol) / paid) - 1, 6) if paid else None,
                }
            )
        return {
            "currency": book.currency(),
            "equity": fmt.number(book.equity),
            "cash": fmt.number(book.cash),
            "cash_weight": weight(book.cash),
            "holdings": holdings[:_MOST_LISTED],
            "left_out": len(holdings[_MOST_LISTED:]),
            "orders": [
                {"symbol": order.symbol, "side": order.side, "weight": weight(order.value)}
                for order in book.orders[:_MOST_LISTED]
            ],
            "orders_left_out": len(book.orders[_MOST_LISTED:]),
        }

    def render(self, facts: Facts) -> str:
        """Write the equity, the cash, and a line for each holding and pending order."""
        lines = [
            f"Equity: {fmt.number(facts['equity'])} {facts['currency'] or ''}".rstrip(),
            f"Cash: {fmt.number(facts['cash'])} ({_weight_text(facts['cash_weight'])})",
        ]
        if facts["holdings"] is None:
            lines.append(f"Holdings: {fmt.ABSENT}")
        elif facts["holdings"]:
            lines += map(_holding_line, facts["holdings"])
        else:
            lines.append("Nothing is held.")
        if facts["left_out"]:
            lines.append(f"Smaller holdings, not shown: {fmt.count(facts['left_out'])}")
        for order in facts["orders"] or ():
            side, symbol = fmt.text(order["side"]), fmt.text(order["symbol"])
            lines.append(f"Pending: {side} {symbol}, {_weight_text(order['weight'])}")
        if facts["orders_left_out"]:
            lines.append(f"More pending orders, not shown: {fmt.count(facts['orders_left_out'])}")
        return "\n".join(lines)


def _weight_text(weight: float | None) -> str:
    """Format a fraction of equity: 0.125 as `12.5% of equity`."""
    return f"{fmt.percent(weight, signed=False)} of equity"


def _holding_line(held: Facts) -> str:
    """Return the prompt's line about one holding."""
    return (
        f"- {fmt.text(held['symbol'])}: {fmt.text(held['shares'])} shares, "
        f"{_weight_text(held['weight'])}, {fmt.percent(held['return'])} from the average price"
    )
