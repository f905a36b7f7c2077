"""A portfolio strategy that does as a test's plan says."""

from trader_core import Decision, PortfolioStrategy
from trader_core.testing import flat_bars

ROWS = {day: row for row, day in enumerate(flat_bars(300).dates.tolist())}


def buy(weight):
    return Decision("buy", "Told to.", weight_pct=weight)


def sell(weight):
    return Decision("sell", "Told to.", weight_pct=weight)


def allocate_as(trader, plan, config=""):
    """`plan` maps a day's index to what `allocate` returns."""

    class Planned(PortfolioStrategy):
        name, version = "planned", "1"

        def allocate(self, portfolio):
            return plan.get(ROWS[portfolio.day])

    trader.install(Planned)
    trader.configure(f'{config}\n[books.main]\nstrategy = "planned"')


def both_ways(trader):
    """Yield once after daily runs, and once after a backtest."""
    for day in next(iter(trader.bars.values())).dates.tolist():
        trader.run(day)
    yield
    trader.backtest()
    yield


def traded(trader):
    """Each fill's day by its index, its symbol, and its shares, which are negative for a sale."""
    rows = {str(day): row for day, row in ROWS.items()}
    return [
        (rows[t["date"]], t["symbol"], float(t["quantity"]) * (1 if t["side"] == "buy" else -1))
        for t in trader.trades()
    ]
