"""A strategy that does as a test's timetable says."""

from trader_core import Decision, Strategy

BUY, SELL = Decision("buy", "Told to."), Decision("sell", "Told to.")
BOOK = '[books.main]\nstrategy = "timetable"\n'


def follow(trader, timetable, config=""):
    """`timetable` maps a bar's index, or an index and a symbol, to a decision."""

    class Timetable(Strategy):
        name, version = "timetable", "1"

        def decide(self, moment):
            row = len(moment.bars) - 1
            return timetable.get(
                (row, moment.symbol), timetable.get(row, Decision("hold", "Wait."))
            )

    trader.install(Timetable)
    trader.configure(f"{config}\n{BOOK}")


def fills(trader, *books):
    return [
        (trade["date"], trade["side"], float(trade["quantity"]), float(trade["price"]))
        for trade in trader.trades(*books)
    ]


def outcomes(trader):
    acted = (decision for decision in trader.decisions() if decision["action"] != "hold")
    return [(decision["symbol"], decision["outcome"], decision["detail"]) for decision in acted]
