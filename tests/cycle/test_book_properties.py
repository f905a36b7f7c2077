"""Whatever a model advises and prices do, the books stay sound."""

import random
import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model_server import day_of, symbol_of
from support.project import assert_books_equal_their_events
from trader_core import Bars, History
from trader_core.testing import Scratch, answer, random_walk

LIMITS = st.fixed_dictionaries(
    {"max_positions": st.integers(1, 4)},
    optional={
        "stop_loss_pct": st.integers(0, 6),
        "min_hold_days": st.integers(0, 4),
        "cooldown_days": st.integers(0, 4),
        "weekly_trades": st.integers(0, 4),
    },
)


def eventful_history(seed):
    """Made-up bars with a split, a dividend, a missing day and a large gap up."""
    rng = np.random.default_rng(seed)
    bars = random_walk(25, seed=seed)
    split, dividend, missing, gap = rng.integers(1, 25, 4)
    ratio = rng.choice([2, 1.5, 0.1])
    factor = np.where(np.arange(25) >= split, 1 / ratio, 1) * np.where(np.arange(25) >= gap, 1.3, 1)
    traded = Bars(bars.dates, *(column * factor for column in bars.columns()))
    events = {bars.day(split): ratio}, {bars.day(dividend): 0.37}
    return History(traded[np.arange(25) != missing], "as_traded", *events)


@settings(max_examples=40)
@given(seed=st.integers(0, 10_000), limits=LIMITS, cash=st.sampled_from([150, 1_000, 100_000]))
def test_cash_events_and_the_prompt_agree_with_what_was_traded(
    tmp_path_factory, seed, limits, cash
):
    def script(request):
        rng = random.Random(f"{seed} {symbol_of(request.user)} {day_of(request.user)}")
        return answer(
            rng.choice(["buy", "buy", "sell"]), rng.random(), size_pct=rng.choice([30, 100])
        )

    trader = Scratch(tmp_path_factory.mktemp("book"))
    trader.bars.update({symbol: eventful_history(seed + n) for n, symbol in enumerate("ABCD")})
    trader.model.script = script
    trader.configure(
        f"[account]\ncash = {cash}\nslippage_bps = 30\ncommission_bps = 45\n[limits]\n"
        + "".join(f"{key} = {value}\n" for key, value in limits.items())
        + '[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nsections = ["limits"]'
    )
    trader.backtest()

    assert_books_equal_their_events(trader.journal)
    assert trader.results.events()["cash"].cumsum().min() > -1e-6
    shown = {(day_of(r.user), symbol_of(r.user)): r.user for r in trader.model.requests}
    for decision in trader.decisions():
        if decision["quantity"]:
            prompt = shown[decision["date"], decision["symbol"]]
            assert f"{decision['action'].title()}ing: allowed" in prompt
    slots = (re.search(r"pending buys: (\d+)", prompt)[1] for prompt in shown.values())
    assert max(map(int, slots)) <= limits["max_positions"]
