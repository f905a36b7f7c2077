"""A file of signals as a book: beside others, as a source, and read back from an export."""

from datetime import UTC, datetime, time
from itertools import groupby

import pytest

from support import made_up_skill as made_up
from support.forecasts import top_ranked
from support.made_up_skill import Lab, remembering, skill_of
from support.signals import Market, long
from trader_core import InputError, Scores, Signals, SignalsStrategy
from trader_core.research import Project, score

MARKET = Market(20, 60)
WIDE, DAYS = MARKET.signals(), MARKET.days
MINE = '[books.mine]\nstrategy = "signals"\nfile = "signals.csv"\n'
RSI = '[books.rsi]\nstrategy = "rsi_revert"\n'


@pytest.fixture
def market(project):
    project.prices(**MARKET.bars)
    WIDE.to_csv("signals.csv")
    return project


def backtest(project, *config, first=0, exits=0):
    project.configure(*config)
    return project.json("backtest", "--from", DAYS[first], "--to", DAYS[-1], exits=exits)


def test_it_is_a_shadow_and_a_source_and_all_that_is_built_on_it_is_unverified(market):
    report = backtest(market, RSI, MINE, top_ranked(outlooks='"mine"', top=4))
    [mine], (rsi, top) = report["forecasts"], report["books"]
    assert (mine["skill"]["verdict"], mine["outlooks"]) == ("skill", WIDE.size)
    assert [book["unverified"] for book in (mine, top, rsi)] == [True, True, False]
    assert (mine["unchecked"], top["unchecked"], report["problems"]) == (False, False, [])
    assert top["trades"] > 0
    assert [(pair["book"], pair["against"]) for pair in report["skill_pairs"]] == [("rsi", "mine")]
    assert "mine (unverified)" in market("compare", "--journal", "backtest.db").stdout
    sheet = market.json("skill", "top", "--journal", "backtest.db")
    assert (sheet["book"], sheet["low"]) == ("mine", mine["skill"]["low"])
    assert market.json("score", "signals.csv")["daily"] == sheet["daily"]
    swept = market.json(
        "sweep", "--book=top", "--grid=top=3,4", "--from", DAYS[0], "--to", DAYS[-1]
    )
    assert swept["settings"][1]["total_return"] == pytest.approx(top["total_return"])
    assert "Unverified" in " ".join(swept["notes"])


def test_days_up_to_its_cut_off_count_for_nothing_that_is_built_on_it(market):
    cutoff = f"knowledge_cutoff = {DAYS[29]}\n"
    report = backtest(market, RSI, MINE + cutoff, top_ranked(outlooks='"mine"', top=4))
    skill = skill_of(report, "mine")
    assert (skill["from"], skill["before_cutoff"]["days"]) == (str(DAYS[30]), 30)
    assert report["books"][1]["gap"]["days"] == 30
    sheet = market.json("score", "signals.csv", "--prices", "prices", "--cutoff", DAYS[29])
    assert (sheet["score"], len(sheet["daily"])) == (skill["score"], 28)
    nothing = market.json("score", "signals.csv", "--prices", "prices", "--cutoff", DAYS[-1])
    assert (nothing["verdict"], nothing["break_even_bps"], nothing["decay"]) == (None, None, [])


def test_daily_runs_on_a_growing_file_equal_a_backtest_and_are_verified(market):
    market.configure('live = "top"', MINE, top_ranked(outlooks='"mine"', top=4))
    project = Project.load()
    for number, day in enumerate(DAYS[:24]):
        evening = datetime.combine(day, time(23), UTC)
        WIDE[: number + 1].to_csv("signals.csv")
        assert project.run(clock=lambda now=evening: now).problems == []
    results, past = project.results(), project.backtest(DAYS[0], DAYS[23])
    report = results.report()
    assert (len(report["segments"]), report["forecasts"][0]["unverified"]) == (2, False)
    assert results.skill().daily.equals(past.skill().daily)
    assert (results.skill()["unverified"], past.skill()["unverified"]) == (False, True)
    assert results.equity().equals(past.equity())


def test_a_run_before_the_days_scores_says_so_and_a_repeat_takes_them(market):
    market.configure(RSI, MINE)
    WIDE[:5].to_csv("signals.csv")
    assert f"no scores for {DAYS[5]}. Its last are of {DAYS[4]}" in market.run(DAYS[5]).stderr
    WIDE.to_csv("signals.csv")
    assert "mine gave 20 outlooks" in market.run(DAYS[5]).stdout
    market.write("signals.csv", "date,symbol,score\nsoon,S00,1")
    assert "'soon' is not a date" in market.run(DAYS[6], exits=1).stderr
    assert market.json("decisions", "--book", "rsi", "--from", DAYS[6])


def test_a_weekly_book_takes_the_weeks_latest_scores(market):
    WIDE[WIDE.index.dayofweek == 2].to_csv("signals.csv")
    backtest(market, MINE + 'schedule = "weekly"')
    given = market.json("export", "outlooks", "--journal", "backtest.db", "--symbol", "S00")
    assert {datetime.fromisoformat(one["date"]).weekday() for one in given} == {4}
    assert [one["outlook"] for one in given] == list(WIDE["S00"][WIDE.index.dayofweek == 2])


def test_a_book_picks_one_of_several_strategies(market):
    long(WIDE, "up").to_frame().assign(down=lambda table: -table["up"]).to_csv("signals.csv")
    market.configure(MINE)
    refused = market("backtest", "--from", DAYS[0], "--to", DAYS[-1], exits=2)
    assert 'have 2 strategies. Set `pick` to one of "up", "down"' in refused.stderr
    report = backtest(market, MINE + 'pick = "up"', MINE.replace("mine", "down"))
    assert [one["skill"]["verdict"] for one in report["forecasts"]] == ["skill", "backwards"]
    market.configure('live = "mine"', MINE + 'pick = "up"')
    assert "holds nothing" in market.run(DAYS[0], exits=2).stderr


def test_a_book_that_becomes_one_sells_what_it_holds(market):
    market.configure('[books.mine]\nstrategy = "buy_and_hold"')
    market.run(*DAYS[:2])
    market.configure(MINE)
    market.run(*DAYS[2:4])
    assert [trade["side"] for trade in market.json("trades")] == ["buy"] * 20 + ["sell"] * 20


def test_any_plugin_can_hand_over_signals(market):
    class Stored(SignalsStrategy):
        name, version = "stored", "1"

        def signals(self):
            days = WIDE.index.to_numpy("datetime64[D]")[::-1]
            return {"": Signals({symbol: Scores(days, WIDE[symbol][::-1]) for symbol in WIDE})}

    class Broken(Stored):
        name = "broken"

        def signals(self):
            return WIDE

    def project(strategy):
        settings = {"data": {"bars": "files"}, "feeds": {"files": {"bars": "prices"}}}
        return Project(
            {**settings, "books": {"b": {"strategy": strategy.name}}}, plugins=[strategy]
        )

    assert project(Stored).backtest(DAYS[0], DAYS[-1]).skill().score == score(WIDE, "prices").score
    with pytest.raises(InputError, match="signals must return a dict of `Signals`"):
        project(Broken).backtest(DAYS[0], DAYS[-1])
    assert market.json("check", "signals")[0]["passed"]


def test_a_score_is_never_traded_at_an_open_from_before_it_was_known(project):
    """The clock is New York's, and Paris has opened hours before these times."""
    project.prices(**{f"{symbol}.PA": bars for symbol, bars in MARKET.bars.items()})
    project.configure(MINE)
    rows = long(WIDE.shift(1).add_suffix(".PA")).reset_index()
    found = []
    for clock_time in ("07:00Z", "12:00Z"):
        known_at = rows["date"].dt.strftime(f"%Y-%m-%dT{clock_time}")
        rows.assign(known_at=known_at).to_csv("signals.csv")
        found.append(project.json("score", "signals.csv", exits=(0, 1))["rank_ic"])
    assert found[0] > 0.3 > 0.1 > found[1]


@pytest.mark.parametrize("schedule", ["daily", "weekly"])
def test_exported_outlooks_read_back_with_the_same_score_and_their_labels(project, schedule):
    lab = Lab(project)
    lab.minds["big"], lab.cutoff = remembering(40), str(made_up.DAYS[12])
    lab.books["reader"]["schedule"] = schedule
    lab.books["rsi"] = {"strategy": "rsi_revert"}
    report = lab.backtest(last=113, journal="backtest.db")
    project.write("out.csv", project("export", "outlooks", "--journal", "backtest.db").stdout)
    in_a_file = project.json("score", "out.csv", "--prices", "prices", "--book", "reader")
    in_a_frame = score(lab.results.outlooks(), "prices", book="reader")
    keys = "score", "days", "left_out", "verdict"
    for sheet, other in (
        (in_a_file, in_a_file["others"][0]),
        (in_a_frame, in_a_frame.others["rsi"]),
    ):
        for name, one in (("reader", sheet), ("rsi", other)):
            assert [one[key] for key in keys] == [skill_of(report, name)[key] for key in keys]
    assert in_a_file["left_out"][0]["cause"] == "cutoff"


def test_an_export_keeps_an_untested_memory_and_a_stand_in_and_leaves_out_an_earlier_setup(project):
    lab = Lab(project)
    lab.backtest(memory_test=False)
    assert score(lab.results.outlooks(), "prices").verdict == "memory not tested"

    book = '[models.m]\nprovider = "stand_in"\n[books.llm]\nstrategy = "forecast"\nmodel = "m"\n'
    for sections, days in (("prices", slice(20, 23)), ("technicals", slice(23, 28))):
        project.configure(f'{book}sections = ["{sections}"]')
        project.run(*made_up.DAYS[days])
    project.write("out.csv", project("export", "outlooks").stdout)
    sheet = project.json("score", "out.csv")
    assert (sheet["stand_in"], sheet["daily"]) == (True, project.json("skill")["daily"])
    assert "72 rows of an earlier setup" in sheet["problems"][0]["message"]


def run_at(day, hour=23, minute=0):
    return Project.load().run(clock=lambda: datetime.combine(day, time(hour, minute), UTC))


def days_with_outlooks():
    outlooks = Project.load().results().outlooks()
    return {day.date(): count for day, count in outlooks.groupby("date").size().items()}


def test_scores_that_come_after_the_open_never_count_as_known_before_it(market):
    market.configure(MINE)
    WIDE[:1].to_csv("signals.csv")
    run_at(DAYS[10])
    WIDE[:11].to_csv("signals.csv")
    run_at(DAYS[11], hour=17)
    assert "takes none now" in market.run(DAYS[10]).stderr
    assert days_with_outlooks() == {}


def test_readers_wait_for_daily_scores_and_a_repeat_completes_a_day(market):
    market.configure(MINE, top_ranked(outlooks='"mine"', top=4, extra='rebalance = "daily"'))
    for number, day in enumerate(DAYS[:8]):
        WIDE[: max(number, 2)].to_csv("signals.csv")
        assert ("not there yet" in str(run_at(day).problems)) == (number >= 2)
        WIDE[: number + 1].to_csv("signals.csv")
        assert run_at(day, minute=30).problems == []
    project = Project.load()
    assert project.results().equity().equals(project.backtest(DAYS[0], DAYS[7]).equity())

    WIDE[:9].mask((WIDE.index[:9] == WIDE.index[8])[:, None] & (WIDE.columns > "S04")).to_csv(
        "signals.csv"
    )
    run_at(DAYS[8])
    WIDE[:9].to_csv("signals.csv")
    run_at(DAYS[8], minute=30)
    assert days_with_outlooks()[DAYS[8]] == 20


@pytest.mark.parametrize(("schedule", "session"), [("daily", 0), ("weekly", -1)])
def test_scores_made_at_the_weekend_are_taken_once_by_the_next_run(market, schedule, session):
    market.configure(MINE + f'schedule = "{schedule}"')
    sundays = WIDE.resample("W").last()
    days = [day for day in DAYS if day > sundays.index[2].date()][:9]
    told = ""
    for day in days:
        sundays[: str(day)].to_csv("signals.csv")
        told += str(run_at(day).problems)
    weeks = [list(week) for _, week in groupby(days, key=lambda day: day.isocalendar().week)]
    assert list(days_with_outlooks()) == [week[session] for week in weeks]
    assert "so they are taken today" in told


def test_a_growing_file_is_one_try_and_an_edited_one_another(market):
    def tries_after(scores):
        scores.to_csv("signals.csv")
        market("backtest", "--from", DAYS[0], "--to", DAYS[39])
        return len(market.json("tries"))

    market.configure(MINE)
    edited = WIDE.copy()
    edited[20:] *= -1
    assert [tries_after(one) for one in (WIDE[:45], WIDE, edited)] == [1, 1, 2]


def test_a_file_of_the_same_name_in_another_folder_starts_a_segment(market):
    for folder, day in zip("ab", DAYS, strict=False):
        market.write(f"{folder}/signals.csv", WIDE.to_csv())
        market.configure(MINE.replace("signals.csv", f"{folder}/signals.csv"))
        market.run(day)
    assert len(market.json("compare")["segments"]) == 2


def test_doctor_warns_of_symbols_that_are_all_unknown(market):
    WIDE.add_prefix("X").to_csv("signals.csv")
    market.configure(MINE)
    assert "None of its symbols" in str(market.json("doctor", exits=(0, 1, 2)))
