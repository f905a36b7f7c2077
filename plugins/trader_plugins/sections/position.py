"""What the book holds of the symbol."""

from trader_core import Context, Facts, Section, fmt


class HeldPosition(Section):
    """Shares, average price, unrealised result and stop, or that none is held."""

    name = "position"
    version = "1"
    scope = "book"
    uses = ()
    samples = (
        {
            "held": True,
            "shares": "95",
            "average_price": "101.25",
            "result": 332.5,
            "return": 0.034568,
            "has_stop": True,
            "stop": "91.08",
        },
        {"held": True, "shares": "7.5", "has_stop": False},
        {"held": False, "currency": None},
    )
    added_samples = ({"held": False, "currency": "EUR"}, {"held": True, "currency": "EUR"})
    fingerprint_with_added = "47f9deeb59663da6"

    def gather(self, context: Context) -> Facts:
        """Return whether the symbol is held and, if so, its shares, price paid, gain and stop."""
        position = context.book.position if context.book else None
        book = context.book.portfolio if context.book else None
        currency = book and book.currency(context.symbol)
        if position is None:
            return {"held": False, "currency": currency}
        close, average = float(context.bars.close[-1]), float(position.average_price)
        return {
            "held": True,
            "currency": currency,
            "shares": position.quantity,
            "average_price": fmt.price(average),
            "result": round((close - average) * float(position.quantity), 2),
            "return": round(close / average - 1, 6),
            "has_stop": position.stop is not None,
            "stop": None if position.stop is None else fmt.price(position.stop),
        }

    def render(self, facts: Facts) -> str:
        """Write the shares, average price, unrealised result and stop, or that none are held."""
        unit = ""
        if facts["currency"]:
            unit = f"\nThis symbol's prices and results are in {facts['currency']}."
        if facts["held"] is False:
            return f"No shares are held.{unit}"
        return (
            f"Shares held: {fmt.text(facts['shares'])}\n"
            f"Average price: {fmt.price(facts['average_price'])}\n"
            f"Unrealised result: {fmt.number(facts['result'])} ({fmt.percent(facts['return'])})\n"
            f"Stop: {'none' if facts['has_stop'] is False else fmt.price(facts['stop'])}{unit}"
        )
