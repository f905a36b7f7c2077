"""Whatever a model replies, and whatever the limits are."""

import json
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from support.portfolios import ROWS
from support.project import assert_books_equal_their_events, without_ids
from trader_core.testing import Scratch, random_walk

LENGTH = 8
ENTRY = st.fixed_dictionaries(
    {
        "symbol": st.sampled_from(["A", "B", "C", "D", "a", "ELSE"]),
        "action": st.sampled_from(["buy", "buy", "buy", "sell", "sell", "hold", "short"]),
        "weight_pct": st.sampled_from([0, 0.01, 5, 17, 24.9, 40, 100, 250, -3, None]),
        "confidence": st.sampled_from([0.2, 0.9, 0.9]),
        "reason": st.just("Why not."),
    }
)
LIMITS = st.lists(
    st.sampled_from(
        ["min_hold_days = 2", "cooldown_days = 2", "weekly_trades = 3", "stop_loss_pct = 2",
         "max_positions = 2", "min_confidence = 0.5"]
    ),
    unique=True,
)  # fmt: skip


@settings(max_examples=20)
@given(
    st.lists(st.lists(ENTRY, min_size=2, max_size=5), min_size=LENGTH, max_size=LENGTH),
    LIMITS,
    st.sampled_from([25, 60, 100]),
    st.integers(0, 99),
)
def test_no_debt_no_short_no_weight_past_the_cap_and_runs_equal_a_backtest(
    replies, limits, cap, seed
):
    by_day = dict(zip(map(str, ROWS), replies, strict=False))
    with TemporaryDirectory() as folder:
        trader, seen = Scratch(Path(folder)), []
        trader.bars.update({s: random_walk(LENGTH, seed=seed + ord(s)) for s in "ABCD"})
        trader.model.script = lambda request: json.dumps(
            {"decisions": by_day[request.user.split("Today: ")[1][:10]]}
        )
        trader.configure(
            '[books.a]\nstrategy = "llm_portfolio"\nmodel = "scripted"\nsections = ["limits"]\n'
            "[account]\nslippage_bps = 30\ncommission_bps = 20\n"
            + "\n".join([f"[limits]\nmax_position_pct = {cap}", *limits])
        )
        for row, day in enumerate(list(ROWS)[:LENGTH]):
            trader.run(day)
            [book] = trader.results.status()["books"]
            held = {p["symbol"]: float(p["quantity"]) for p in book["positions"]}
            assert Decimal(book["cash"]) >= 0
            assert min(held.values(), default=1) > 0
            for order in (order for order in book["orders"] if order["side"] == "buy"):
                shares = held.get(order["symbol"], 0) + float(order["quantity"])
                worth = shares * trader.bars[order["symbol"]].close[row]
                assert worth <= float(book["equity"]) * cap / 100 + 1e-6
        for _ in range(2):
            assert_books_equal_their_events(trader.journal)
            seen.append([without_ids(trader.trades()), list(trader.results.records("equity"))])
            trader.backtest()
        assert seen[0] == seen[1]
