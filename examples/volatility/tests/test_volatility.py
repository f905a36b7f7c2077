from trader_core.testing import check_plugin, make_bars, make_context
from trader_volatility import Volatility


def test_it_passes_the_checks():
    check_plugin(Volatility)


def test_a_short_history_has_a_volatility_and_no_drawdown():
    facts = Volatility().gather(make_context(make_bars([100, 101] * 15)))
    assert {name: round(value, 3) for name, value in facts.items()} == {"volatility": 0.162}


def test_the_model_is_shown_the_drawdown(trader):
    trader.install(Volatility)
    trader.bars["ACME"] = make_bars([100] * 260 + [80, 90])
    trader.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nsections = ["volatility"]')
    trader.run()
    assert "close: -10.0%\nDeepest drawdown in that year: -20.0%" in trader.model.requests[0].user
