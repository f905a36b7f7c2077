"""The skill score as `compare` gives it, in made-up markets."""

import json

import numpy as np
import pytest

from support import made_up_skill as made_up
from support.model_server import day_of, symbol_of
from support.outlooks import Reversal, skills, telling
from support.project import RULE_BOOKS
from trader_core import Bars, Feed, History, Reply, ServiceError
from trader_core.journal.file import reading
from trader_core.testing import answer, random_walk

SYMBOLS, FIRST = [f"S{number:02}" for number in range(24)], 300
BARS = {symbol: random_walk(400, seed=seed) for seed, symbol in enumerate(SYMBOLS)}
DAYS = BARS["S00"].dates.tolist()
OPENS, CLOSES = (np.array([getattr(b, n) for b in BARS.values()]).T for n in ("open", "close"))
FORESIGHT = np.roll(OPENS, -2, axis=0) / np.roll(OPENS, -1, axis=0) - 1
NOISE = np.random.default_rng(0).standard_normal(OPENS.shape)
FIGURES = ("score", "low", "high", "days", "symbols", "verdict")


def backtest(trader, last=-1, config="", **outlooks):
    trader.bars.update(BARS)
    trader.install(*(telling(name, DAYS, SYMBOLS, table) for name, table in outlooks.items()))
    trader.configure(config + "".join(f'[books.{n}]\nstrategy = "{n}"\n' for n in outlooks))
    trader.backtest(DAYS[FIRST], DAYS[last])
    return trader.results.report(detail=False)


def figures(report):
    tests = [*skills(report).values(), *report["skill_pairs"]]
    return [test[key] for test in tests for key in FIGURES]


def test_compare_leads_with_the_pairs_and_then_each_verdict(project, trader):
    report = backtest(trader, seer=FORESIGHT, coin=NOISE, fool=-FORESIGHT, mute=NOISE * np.nan)
    assert [one["verdict"] for one in skills(report).values()] == [
        "skill", "undecided", "backwards", None
    ]  # fmt: skip
    assert [(p["book"], p["verdict"]) for p in report["skill_pairs"]] == [
        ("coin", "behind"),
        ("fool", "behind"),
    ]
    assert (report["skill_tests"], skills(report)["seer"]["days"]) == (5, 98)
    shown = project("compare", "--journal", trader.journal, "--html", "page.html").stdout
    parts = [
        "is worse than seer",
        "Skill",
        "No skill score for mute: no outlook has been given",
        "Alpha",
    ]
    for text in (shown, (project.folder / "page.html").read_text()):
        assert sorted(parts, key=text.index) == parts
    assert trader.results.compare()["skill_verdict"].tolist()[:3:2] == ["skill", "backwards"]


@pytest.mark.parametrize("scale", [1e-14, 1e200])
def test_the_scale_of_an_outlook_does_not_matter(trader, scale):
    found = skills(backtest(trader, 340, usual=NOISE, other=NOISE * scale, flat=NOISE * 0 + scale))
    assert found["other"]["score"] == pytest.approx(found["usual"]["score"], abs=1e-9)
    assert found["flat"]["score"] == 0


def test_one_wild_outlook_costs_no_more_than_its_rank(trader):
    edge = FORESIGHT + NOISE / 20
    wild, first = edge.copy(), edge.copy()
    wild[:, 0], first[:, 0] = 5000, 1
    found = skills(backtest(trader, 340, wild=wild, first=first))
    assert found["wild"]["score"] == found["first"]["score"] > 0.05


def test_daily_runs_score_as_a_backtest_does_across_a_split_a_gap_and_a_listing(trader):
    trader.bars.update(BARS)
    for symbol in SYMBOLS[3:7]:  # Their opens turn stale just before the first day.
        opens, high, low, close, volume = BARS[symbol].columns()
        opens = np.where(np.arange(400) >= FIRST - 5, np.roll(close, 1), opens)
        prices = opens, np.maximum(high, opens), np.minimum(low, opens), close
        trader.bars[symbol] = Bars(DAYS, *prices, volume)
    split = np.where(np.arange(400) < 310, 2, 1)
    *prices, volume = BARS["S00"].columns()
    as_traded = Bars(BARS["S00"].dates, *(column * split for column in prices), volume / split)
    trader.bars["S01"] = BARS["S01"][np.arange(400) != 305]
    trader.bars["S02"] = BARS["S02"][308:]
    trader.install(Reversal)
    sectors = "".join(f'{symbol} = "of {at % 3}"\n' for at, symbol in enumerate(SYMBOLS[:19]))
    weekly = '[books.mine]\nstrategy = "reversal"\nschedule = "weekly"'
    trader.configure(f"[universe.sectors]\n{sectors}{RULE_BOOKS}{weekly}")
    trader.backtest(DAYS[FIRST], DAYS[326], skip=[DAYS[312]])
    adjusted = figures(trader.results.report(detail=False))

    trader.bars["S00"] = History(as_traded, "as_traded", {DAYS[310]: 2})
    trader.backtest(DAYS[FIRST], DAYS[326], skip=[DAYS[312]])
    backtested, outlooks = figures(trader.results.report(detail=False)), trader.results.outlooks()
    for row in (*range(FIRST, 312), *range(313, 327)):
        trader.run(DAYS[row])
    assert backtested[1] is not None
    assert backtested == pytest.approx(adjusted, abs=1e-9)
    assert figures(trader.results.report(detail=False)) == pytest.approx(backtested, abs=1e-9)
    assert trader.results.outlooks()["outlook"].tolist() == pytest.approx(outlooks["outlook"])


def test_later_bars_change_nothing(trader):
    short = figures(backtest(trader, 340, seer=FORESIGHT + NOISE / 20, coin=NOISE))
    for seed, symbol in enumerate(SYMBOLS):
        moves = np.append(np.ones(341), random_walk(59, seed=100 + seed).close / 100)
        trader.bars[symbol] = Bars(DAYS, *(column * moves for column in BARS[symbol].columns()))
    trader.backtest(DAYS[FIRST], DAYS[-1])
    assert figures(trader.results.report(detail=False, last=DAYS[340])) == short


def test_a_symbol_that_joins_later_brings_its_year_of_history(trader):
    outlooks = NOISE.copy()
    outlooks[: FIRST + 45, 20:] = np.nan
    benchmark = '[universe]\nbenchmark = "S00"\n'
    backtest(trader, 350, benchmark, coin=outlooks)
    days = [FIRST, *range(345, 351)]
    trader.backtest(DAYS[FIRST], DAYS[350], skip=[DAYS[r] for r in range(400) if r not in days])
    expected = figures(trader.results.report(detail=False))
    for row in days:
        symbols = json.dumps(SYMBOLS[: 20 if row == FIRST else None])
        trader.configure(f'{benchmark}symbols = {symbols}\n[books.coin]\nstrategy = "coin"')
        trader.run(DAYS[row])
    assert figures(trader.results.report(detail=False)) == pytest.approx(expected, abs=1e-9)


def test_a_repeated_run_keeps_the_outlooks_that_stand_and_adds_those_that_were_lost(trader):
    trader.bars.update(BARS)
    outlooks = NOISE.copy()
    trader.install(telling("coin", DAYS, SYMBOLS, outlooks))
    trader.configure('[books.coin]\nstrategy = "coin"')
    outlooks[FIRST, :3] = np.inf
    trader.run(DAYS[FIRST])
    assert trader.results.outlooks()["symbol"].tolist() == SYMBOLS[3:]
    outlooks[FIRST] = 7
    trader.run(DAYS[FIRST])
    assert trader.results.outlooks()["outlook"].tolist() == [7, 7, 7, *NOISE[FIRST, 3:]]


def test_each_rule_gives_an_outlook_on_every_day_and_its_decisions_show_it(trader):
    trader.bars.update(BARS)
    trader.configure(RULE_BOOKS)
    trader.backtest(DAYS[FIRST], DAYS[-1])
    outlooks, decisions = trader.results.outlooks(), trader.results.decisions()
    assert outlooks.groupby("book").size().tolist() == [100 * len(SYMBOLS)] * 3
    assert ((decisions["outlook"] > 0) == (decisions["action"] == "buy")).mean() > 0.99


def test_a_new_segment_starts_again_and_a_retired_book_still_counts_as_a_test(trader):
    trader.bars.update(BARS)
    for row in range(FIRST, FIRST + 8):
        later = RULE_BOOKS.partition("[books.turtle]")[0] + "period = 10"
        trader.configure('live = "rsi"\n' + (RULE_BOOKS if row < FIRST + 4 else later))
        trader.run(DAYS[row])
    report, pooled = (trader.results.report(pool=pool) for pool in (False, True))
    assert [one["days"] for one in (*skills(report).values(), *report["skill_pairs"])] == [6, 2, 2]
    assert (report["skill_tests"], skills(pooled)["bollinger"]["days"]) == (5, 6)
    assert trader.results.report(against="bollinger", books="bollinger")["skill_tests"] == 5


def ask_models(trader, last, outlook_of, config, dollars=lambda request: 0):
    def script(request):
        cell = list(map(str, DAYS)).index(day_of(request.user)), int(symbol_of(request.user)[1:])
        outlook = outlook_of(request, cell)
        text = answer("buy", 0.6 + outlook / 20, outlook=outlook)
        return Reply(text, input_tokens=dollars(request), output_tokens=0)

    trader.bars.update(BARS)
    trader.model.script = script
    trader.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nsections = []\n' + config)
    trader.backtest(DAYS[FIRST], DAYS[last])
    return trader.results.report()


def whole(outlook):
    return int(np.clip(np.round(outlook), -5, 5))


@pytest.mark.parametrize(("after_cutoff", "verdict"), [(0, None), (8, "undecided")])
def test_days_that_a_model_may_remember_are_labelled_and_give_no_verdict(
    trader, after_cutoff, verdict
):
    cutoff = DAYS[338 - after_cutoff]
    table = f'[models.scripted]\nprovider = "scripted"\nknowledge_cutoff = {cutoff}'
    report = ask_models(trader, 340, lambda _, cell: whole(200 * FORESIGHT[cell]), table)
    found = skills(report)["llm"]
    assert (found["verdict"], found["days"]) == (verdict, after_cutoff)
    assert found["before_cutoff"]["days"] == 39 - after_cutoff
    assert found["before_cutoff"]["score"] > 0.4
    assert found["from"] == (str(DAYS[339 - after_cutoff]) if after_cutoff else None)
    assert "before the knowledge cut-off" in report["skill_notes"][0]


def test_a_model_that_knows_only_the_overnight_gap_gets_no_verdict_and_no_credit(trader):
    gaps = np.roll(OPENS, -1, axis=0) / CLOSES - 1
    report = ask_models(trader, 398, lambda _, cell: whole(300 * gaps[cell]), "")
    assert skills(report)["llm"]["verdict"] == "undecided"
    assert "predicts nothing so far" in report["confidence"][0]["sentence"]


def test_a_cheaper_shadow_says_what_it_saves_and_a_twin_shows_the_scale_of_chance(trader):
    random = np.random.default_rng(0)
    config = (
        '[books.twin]\nlike = "llm"\n[books.cheap]\nlike = "llm"\nguidance = "Be brief."\n'
        '[models.scripted]\nprovider = "scripted"\ninput_price = 1000\noutput_price = 0'
    )
    report = ask_models(
        trader,
        325,
        lambda *_: int(random.integers(-5, 6)),
        config,
        lambda request: 1 if "Be brief." in request.system else 11,
    )
    (of_twin, of_cheap), [twins] = report["skill_pairs"], report["twins"]
    assert of_cheap["extra_yearly_cost"] == "-60.48"
    assert of_cheap["answer"].endswith("cheap saves $60.48 a year.")
    assert of_cheap["difference"] == "guidance off -> Be brief."
    assert of_cheap["detectable"]["six_months"] > of_cheap["detectable"]["twelve_months"] > 0
    llm, twin, _ = (book["total_return"] for book in report["books"])
    assert (twins["book"], twins["of"], twins["return_gap"]) == ("twin", "llm", twin - llm)
    assert twins["skill_gap"] == of_twin["score"] != 0
    assert "scale of chance" in twins["sentence"]


def test_a_twin_that_did_not_start_alike_is_not_called_chance(trader):
    trader.bars.update(BARS)
    for row in range(FIRST, FIRST + 6):
        twin = '[books.twin]\nlike = "turtle"\n' + "entry_period = 3" * (row < FIRST + 3)
        trader.configure(f'[books.turtle]\nstrategy = "turtle"\n{twin}')
        trader.run(DAYS[row])
    [twins] = trader.results.report(pool=True)["twins"]
    assert (twins["from"], twins["skill_gap"]) == (str(DAYS[FIRST + 3]), 0)
    assert "their returns differ by an unequal start" in twins["sentence"]


def test_missed_days_and_a_weekly_schedule_are_allowed_for_in_the_yearly_cost(trader):
    trader.bars["A"] = BARS["S00"]
    trader.model.script = lambda request: Reply(answer("hold"), input_tokens=1000, output_tokens=0)
    trader.configure(
        '[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nsections = []\n'
        '[books.weekly]\nlike = "llm"\nschedule = "weekly"\n'
        '[models.scripted]\nprovider = "scripted"\ninput_price = 1000\noutput_price = 0'
    )
    assert DAYS[FIRST].weekday() == 4
    for row in (FIRST, FIRST + 22):
        trader.run(DAYS[row])
        costs = [one["yearly_cost"] for one in skills(trader.results.report()).values()]
        assert costs == ["252.00", "50.40"]


def test_a_new_live_book_leaves_the_others_their_record_and_its_notes(trader):
    trader.bars.update(BARS)
    trader.configure(RULE_BOOKS)
    for row in (FIRST, FIRST + 1, FIRST + 30):
        trader.run(DAYS[row])
    trader.configure(f'live = "new"\n{RULE_BOOKS}[books.new]\nlike = "rsi"\nperiod = 3')
    trader.run(DAYS[FIRST + 31])
    report = trader.results.report()
    assert [book["since"] for book in report["books"]] == [
        str(DAYS[row]) for row in (FIRST + 31, FIRST, FIRST, FIRST)
    ]
    assert any(note.startswith("Missed") for note in report["notes"])


def test_a_feed_of_sectors_is_asked_once_a_month_and_its_failure_loses_none(lab):
    asked = []

    class Sectors(Feed):
        name, version = "sectors", "1"

        def sector(self, symbol):
            asked.append(symbol)
            if len(asked) > len(made_up.SYMBOLS):
                raise ServiceError("Down.")
            return symbol[1]

    lab.plugins, lab.books = [Sectors], {"rsi": {"strategy": "rsi_revert"}}
    lab.settings["universe"] = {"sectors": "sectors"}
    january = [day for day in made_up.DAYS if day.month == 1]
    assert [lab.project.run(day).problems for day in january[-2:]] == [[], []]
    assert asked == made_up.SYMBOLS
    problems = lab.project.run(made_up.DAYS[len(january)]).problems
    assert {(one.code, one.fault) for one in problems} == {("feed_failed", False)}
    assert len(asked) == len(made_up.SYMBOLS) + 3
    with reading(lab.project.journal) as journal:
        assert journal.days.latest_sectors()[1] == {s: s[1] for s in made_up.SYMBOLS}
