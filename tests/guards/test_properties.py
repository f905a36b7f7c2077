"""No guard adds risk, and no plugin sees what lies after its day."""

import math
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from support.scripts import BUY, SELL, follow
from trader_core import Bars, Decision, Guard, Headline, History, Section, Strategy
from trader_core.testing import Scratch, answer, flat_bars, random_walk

DAYS = flat_bars(60).dates.tolist()
NUMBERS = st.none() | st.sampled_from([math.nan, math.inf, -5, 0, 10, 50, 85, 95, 100, 150, "9"])
ANSWERS = st.sampled_from([None, "buy", RuntimeError(), SystemExit()]) | st.builds(
    Decision,
    st.sampled_from(["buy", "sell", "hold", "short"]),
    st.just("Why not."),
    confidence=st.sampled_from([None, 0, 1, 7]),
    stop=NUMBERS,
    size_pct=NUMBERS,
    fault=st.sampled_from([None, None, "odd"]),
)


@settings(max_examples=150)
@given(st.lists(ANSWERS, min_size=2, max_size=2), st.sampled_from([None, 40]))
def test_no_guard_can_enlarge_a_buy_lower_a_stop_or_block_a_sale(answers, size):
    """On the second day the book buys C, holds A and sells B, and leaves D alone."""

    def unruly(number):
        class Unruly(Guard):
            name, version = f"unruly{number}", "1"

            def review(self, moment, decision):
                if moment.day != DAYS[1]:
                    return decision
                if isinstance(answers[number], BaseException):
                    raise answers[number]
                return answers[number]

        return Unruly

    with TemporaryDirectory() as folder:
        trader = Scratch(Path(folder))
        trader.bars.update({symbol: flat_bars(2) for symbol in "ABCD"})
        trader.install(unruly(0), unruly(1))
        wanted = {(0, "A"): BUY, (0, "B"): BUY, (1, "B"): SELL, (1, "C"): BUY}
        config = (
            "[limits]\nstop_loss_pct = 10\nmin_confidence = 0.5\n[guards.unruly0]\n[guards.unruly1]"
        )
        follow(
            trader,
            {key: one._replace(size_pct=size if key[0] else None) for key, one in wanted.items()},
            config,
        )
        trader.backtest()
        [book] = trader.results.status()["books"]
        orders = {d["symbol"]: d for d in trader.decisions() if d["outcome"] == "pending"}

    assert [Decimal(position["stop"]) >= 90 for position in book["positions"]] == [True, True]
    assert (orders["B"]["action"], int(orders["B"]["quantity"]) >= (size or 100)) == ("sell", True)
    assert {symbol for symbol, order in orders.items() if order["action"] == "buy"} <= {"C"}
    if buy := orders.get("C"):
        assert int(buy["quantity"]) <= (size or 100)
        assert Decimal(buy["stop"]) >= 90


def all_that_is_seen(seer, symbol):
    market, book = seer.market, getattr(seer.book, "portfolio", seer.book)
    bars = [seer.bars, *map(market.bars, ["A", "B", "LATE", "INDEX", "FUND"])]
    return str(
        [
            [column.tolist() for one in bars for column in (one.dates, *one.columns())],
            [market.symbols, market.sector(symbol), seer.as_of],
            [list(map(dict, market.table("facts", about))) for about in (None, symbol)],
            [answer.headlines for answer in seer.feeds.news()],
            [book.cash, book.peak, book.curve.tolist(), book.holdings, book.orders],
        ]
    )


def observe(cut, seed):
    """Return what each kind of plugin saw up to row `cut`, after which the seed changes all."""
    seen, random = {}, np.random.default_rng(seed)

    def note(kind, seer):
        is_real = kind == "section" or seer.permissions.limits.max_positions == 3
        if is_real and seer.as_of.day <= DAYS[cut]:
            seen[kind, seer.as_of.day, seer.symbol] = all_that_is_seen(seer, seer.symbol)

    class Seer(Strategy):
        name, version = "seer", "1"

        def decide(self, moment):
            note("strategy", moment)
            return SELL if moment.position else BUY

    class Watcher(Guard):
        name, version = "watcher", "1"

        def review(self, moment, decision):
            note(f"guard {moment.book.orders} {decision.reason}", moment)
            return decision

    class Looker(Section):
        name, version, scope, samples = "looker", "1", "book", ({},)

        def gather(self, context):
            note("section", context)
            return {}

        def render(self, facts):
            return "Seen."

    with TemporaryDirectory() as folder:
        trader, later = Scratch(Path(folder)), np.arange(14) > cut
        for number, symbol in enumerate(["A", "B", "LATE", "INDEX", "FUND"]):
            bars, split = random_walk(14, seed=number), DAYS[cut + 1 + seed % 2]
            moves = np.where(later, random.uniform(0.95, 1.05, 14), 1) / np.where(
                bars.dates >= np.datetime64(split), 2 + seed % 2, 1
            )
            bars = Bars(bars.dates, *(column * moves for column in bars.columns()))
            bars = bars[cut + 1 + seed % 2 :] if symbol == "LATE" else bars
            dividends = {DAYS[2]: 0.5, DAYS[cut + 3]: random.uniform(0.1, 0.5)}
            trader.bars[symbol] = History(bars, "as_traded", {split: 2 + seed % 2}, dividends)
        close = datetime.combine(DAYS[cut], time(21), UTC)
        stamps = [close - timedelta(days=2), close, close + timedelta(seconds=1 + seed)]
        trader.news["A"] = [Headline(f"News {seed * (at > close)}", at) for at in stamps]
        trader.tables["facts"] = [
            {"known_at": at, "symbol": "A", "value": seed * (at is DAYS[cut] or at > close)}
            for at in (*stamps, DAYS[cut])
        ]
        trader.install(Seer, Watcher, Looker)
        trader.model.script = lambda request: answer("buy")
        trader.configure(
            '[universe]\nbenchmark = "INDEX"\nwatch = ["FUND"]\nsectors = { A = "FUND" }\n'
            '[limits]\nmax_positions = 3\n[guards.watcher]\n[books.rule]\nstrategy = "seer"\n'
            '[books.llm]\nstrategy = "llm"\nmodel = "scripted"\n'
            'sections = ["looker", "market", "sector", "portfolio"]'
        )
        assert not [problem for problem in trader.backtest(DAYS[0], DAYS[13]) if problem.fault]
        prompts = {r.user for r in trader.model.requests if r.user.split()[3] <= str(DAYS[cut])}
    return seen, prompts


@settings(max_examples=8)
@given(st.integers(3, 9), st.integers(1, 1000))
def test_no_later_bar_row_or_headline_changes_what_any_plugin_sees(cut, seed):
    seen, prompts = observe(cut, 0)
    assert {kind.split()[0] for kind, _, _ in seen} == {"strategy", "guard", "section"}
    assert len(prompts) >= 2 * cut
    assert "News 0" in seen["strategy", DAYS[cut], "A"]
    assert observe(cut, seed) == (seen, prompts)
