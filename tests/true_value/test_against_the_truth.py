"""Over generated histories, a book is worth what a plain ledger says, or a message says why not."""

import random

import pytest

from support.made_up_market import DAYS, ISO, Market, equities, fills, said
from support.true_history import DAYS as LENGTH
from support.true_history import SLOTS, STOP, true_equity, true_history, worth_of_fills
from trader_core import CorporateAction

UNIVERSE = ["AAA", "BBB", "CCC", "ZZZ"]
SEEDS = [*range(12), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(12, 120))]


class Service:
    """Serves the truth, but for the flaws that it is given: each a kind, a symbol and a row."""

    def __init__(self, folder, seed):
        self.companies, self.flaws, self.lateness = true_history(seed), [], {}
        self.rng = rng = random.Random(-seed - 1)
        self.market = market = Market(folder, remote=True)
        market.settings["universe"]["symbols"] = UNIVERSE
        market.settings["limits"] = {
            "max_positions": SLOTS,
            "stop_loss_pct": round(100 - STOP * 100),
        }
        market.plan = {
            (row, symbol): rng.choice(["buy"] * 5 + ["hold"] * 4 + ["sell"])
            for row in range(LENGTH)
            for symbol in self.companies
        }

    def spoil(self, kinds):
        rng = self.rng
        for symbol, company in self.companies.items():
            turns = [turn[0] for turn in (company.end, company.spin_off) if turn]
            candidates = {
                "late": [*company.splits, *company.dividends, *turns],
                "100-fold dividend": list(company.dividends),
                "misdated split": [
                    row
                    for row, n in company.splits.items()
                    if n != 1.05 and row + 3 in company.bars.keys() - company.splits
                ],
                "bad bar": rng.sample(sorted(company.bars)[1:], 2),
            }
            for kind in kinds:
                for row in candidates[kind]:
                    if row < LENGTH - 6 and rng.random() < 0.5:
                        self.flaws.append((kind, symbol, row))
                        self.lateness[symbol, row] = rng.choice([1, 2, 5, LENGTH - 1 - row])

    def serve(self, today):
        for symbol, company in self.companies.items():
            bars, splits = dict(company.bars), dict(company.splits)
            dividends, actions = dict(company.dividends), {}
            if company.end:
                row, *terms = company.end
                actions[row] = CorporateAction.merger(symbol, DAYS[row], *terms)
            if company.spin_off:
                row, *terms = company.spin_off
                actions[row] = CorporateAction.spin_off(symbol, DAYS[row], *terms)
            for kind, _, row in (flaw for flaw in self.flaws if flaw[1] == symbol):
                if kind == "late" and today < row + self.lateness[symbol, row]:
                    for listed in (splits, dividends, actions):
                        listed.pop(row, None)
                elif kind == "100-fold dividend" and row in dividends:
                    dividends[row] *= 100
                elif kind == "misdated split" and row in splits:
                    splits[row + 3] = splits.pop(row)
                elif kind == "bad bar":
                    opened, high, low, *rest = bars[row]
                    bars[row] = (
                        (0, high, low, *rest) if row % 2 else (opened, low * 0.99, high, *rest)
                    )
            prices = [bars.get(row) for row in range(LENGTH)]
            events = {"splits": splits, "dividends": dividends, "actions": list(actions.values())}
            self.market.quote(prices, symbol, **events)

    def run_daily(self):
        problems = []
        for row in range(LENGTH):
            self.serve(row)
            problems += self.market.run(row).problems
        return problems

    def explains(self, problems, flaws=None):
        """Tell whether some message names the symbol and the date of one of the flaws."""
        return any(
            symbol in problem.symbols and ISO[row] in problem.message
            for _, symbol, row in (self.flaws if flaws is None else flaws)
            for problem in problems
        )

    @property
    def truth(self):
        return pytest.approx(true_equity(self.companies, UNIVERSE, self.market.plan), abs=0.25)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_a_true_feed_runs_and_a_backtest_equal_the_ledger(tmp_path, seed):
    service = Service(tmp_path, seed)
    service.run_daily()
    runs, backtest = service.market.results, service.market.backtest(LENGTH - 1)
    assert float(equities(runs)[-1]) == service.truth
    assert (fills(runs), equities(runs)) == (fills(backtest), equities(backtest))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_flaw_that_is_there_from_the_start_is_named_and_runs_equal_a_backtest(tmp_path, seed):
    service = Service(tmp_path, seed)
    service.spoil(["bad bar", "100-fold dividend"])
    problems = service.run_daily()
    runs, backtest = service.market.results, service.market.backtest(LENGTH - 1)
    for told in (problems, backtest.problems):
        assert float(equities(runs)[-1]) == service.truth or service.explains(told), said(told)
    assert (fills(runs), equities(runs)) == (fills(backtest), equities(backtest))


@pytest.mark.parametrize("seed", SEEDS)
def test_late_and_misdated_events_end_as_the_true_worth_of_what_was_traded(tmp_path, seed):
    service = Service(tmp_path, seed)
    service.spoil(["late", "misdated split"])
    problems = service.run_daily()
    runs = service.market.results
    traded = [
        (ISO.index(t["date"]), t["symbol"], float(t["quantity"]) * sign, float(t["price"]))
        for t in runs.records("trades")
        for sign in [1 if t["side"] == "buy" else -1]
    ]
    equity = float(equities(runs)[-1])
    # A split that stays misdated beside another flaw cannot always be placed. It is named, then.
    misdated = [flaw for flaw in service.flaws if flaw[0] == "misdated split"]
    is_true = equity == pytest.approx(worth_of_fills(service.companies, traded), abs=0.25)
    assert is_true or service.explains(problems, misdated), said(problems)
    assert equity == service.truth or service.explains(problems), said(problems)
    if not runs.status()["books"][0]["positions"]:
        assert runs.round_trips()["gain"].sum() == pytest.approx(equity - 100_000, abs=0.05)
    assert runs.report()["books"][0]["total_return"] == pytest.approx(equity / 100_000 - 1)
    backtest = service.market.backtest(LENGTH - 1)
    is_true = float(equities(backtest)[-1]) == service.truth
    assert is_true or service.explains(backtest.problems, misdated)
