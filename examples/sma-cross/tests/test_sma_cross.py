from trader_core.testing import check_plugin, make_bars
from trader_sma_cross import SmaCross


def test_it_passes_the_checks():
    check_plugin(SmaCross)


def test_it_buys_the_cross_up_and_sells_the_cross_down(trader):
    trader.install(SmaCross)
    trader.bars["ACME"] = make_bars([100, 99, 98, 97, 104, 106, 105, 96, 95])
    trader.configure('[books.cross]\nstrategy = "sma_cross"\nfast = 2\nslow = 4')
    trader.backtest()
    assert [(t["side"], float(t["price"])) for t in trader.trades()] == [("buy", 104), ("sell", 96)]
