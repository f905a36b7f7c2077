"""Signals are read as they are saved, and nothing is dropped in silence."""

import re
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.project import Project
from support.signals import Market, figures, long
from trader_core import InputError
from trader_core.research import score

MARKET = Market(20, 45)
WIDE = MARKET.signals()
LONG = long(WIDE)
DAYS = MARKET.days


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("prices"))
    project.prices(**MARKET.bars)
    return project.folder / "prices"


@pytest.fixture
def scored(project, prices):
    return lambda *options, exits=0: project.json(
        "score", *options, "--prices", prices, exits=exits
    )


@pytest.fixture
def clean(scored):
    LONG.to_csv("clean.csv")
    return scored("clean.csv")


def by_day(folder, write, suffix=".csv"):
    folder.mkdir()
    for day, scores in WIDE.iterrows():
        write(scores, folder / f"pred_{day:%Y%m%d}{suffix}")


def by_symbol(folder):
    folder.mkdir()
    for symbol in WIDE:
        WIDE[symbol].rename("score").to_csv(folder / f"{symbol}.csv")


def at(hours, zone):
    rows = LONG.reset_index()
    times = (rows.pop("date") + timedelta(hours=hours)).dt.tz_localize(zone)
    return rows.assign(known_at=times)


ALPHALENS = LONG.rename("factor").rename_axis(["date", "asset"]).tz_localize("UTC", level=0)
QLIB = LONG.rename_axis(["datetime", "instrument"]).to_frame().assign(label=1.5)
UNNAMED = LONG.rename(None).rename_axis([None, None])
LAYOUTS = {
    "long.parquet": lambda path: LONG.to_frame().to_parquet(path),
    "wide.csv": WIDE.to_csv,
    "wide.parquet": WIDE.to_parquet,
    "wide unnamed.csv": WIDE.rename_axis(index=None).to_csv,
    "wide counted.csv": WIDE.reset_index().to_csv,
    "counted.csv": LONG.rename("alpha").reset_index().to_csv,
    "shuffled.csv": LONG.sample(frac=1, random_state=0).to_csv,
    "repeated.csv": pd.concat([LONG, LONG[:5]]).to_csv,
    "german.csv": lambda path: LONG.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "alphalens.csv": ALPHALENS.to_csv,
    "alphalens.parquet": ALPHALENS.to_frame().to_parquet,
    "zipline.csv": ALPHALENS.rename(lambda s: f"Equity(7 [{s}])", level=1).to_csv,
    "qlib.csv": QLIB.to_csv,
    "qlib.parquet": QLIB.swaplevel().to_parquet,
    "unnamed.csv": UNNAMED.to_csv,
    "unnamed.parquet": UNNAMED.to_frame("x").to_parquet,
    "unnamed by symbol.csv": UNNAMED.swaplevel().to_csv,
    "evening.csv": at(18, "America/New_York").to_csv,
    "during the day.parquet": at(10, "America/New_York").to_parquet,
    "days": lambda path: by_day(path, lambda day, file: day.rename("score").to_csv(file)),
    "unnamed days": lambda path: by_day(path, lambda d, f: d.rename_axis(None).rename(0).to_csv(f)),
    "wide days": lambda path: by_day(path, lambda day, file: day.to_frame().T.to_csv(file)),
    "parquet days": lambda path: by_day(path, lambda d, f: d.to_frame("s").to_parquet(f), ".pq"),
    "symbols": by_symbol,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_same_sheet(project, scored, clean, name):
    LAYOUTS[name](project.folder / name)
    sheet = scored(name)
    assert (clean["days"], clean["unverified"]) == (43, True)
    assert [sheet[key] for key in ("score", "rank_ic", "daily")] == [
        clean[key] for key in ("score", "rank_ic", "daily")
    ]
    said = [problem["message"] for problem in sheet["problems"]]
    assert said == (["The scores are those under 'score', not 'label'."] if "qlib" in name else [])


@pytest.mark.parametrize(
    "table",
    [
        WIDE,
        LONG,
        LONG.reset_index(),
        LONG.to_frame().unstack(),
        ALPHALENS,
        UNNAMED,
        QLIB[["score"]],
    ],
)
def test_a_dataframe_gives_the_same_sheet_and_is_no_new_try(project, prices, clean, table):
    assert figures(score(table, prices)) == figures(clean)


def test_prices_may_be_a_dataframe_of_bars_or_of_one_price_a_day(project, prices, clean):
    bars = pd.concat({f.stem: pd.read_csv(f, index_col="Date") for f in prices.iterdir()}, axis=1)
    assert figures(score(WIDE, bars.set_axis(MARKET.opens.index))) == figures(clean)
    assert score(WIDE, MARKET.opens).rank_ic == pytest.approx(clean["rank_ic"])


def test_a_symbol_that_is_spelt_like_a_heading_stays_a_symbol(project):
    names = {"S00": "DAY", "S01": "SYM", "S02": "TIME"}
    project.prices(**{names.get(symbol, symbol): bars for symbol, bars in MARKET.bars.items()})
    WIDE.rename(columns=names).rename_axis(index=None).to_csv("wide.csv")
    sheet = project.json("score", "wide.csv", "--prices", "prices")
    assert (sheet["symbols"], sheet["problems"]) == (20, [])


def test_a_time_before_the_open_belongs_to_the_session_before(scored, clean):
    rows = at(9, "America/New_York")
    next_open = dict(pairwise(DAYS))
    rows["known_at"] = [f"{next_open[time.date()]} 09:29" for time in rows["known_at"]]
    rows.to_csv("early.csv")
    early = scored("early.csv", "--set", "timezone=America/New_York")
    assert early["daily"] == clean["daily"]
    rows.assign(known_at=rows["known_at"].str.replace("09:29", "09:30 ET")).to_csv("late.csv")
    assert scored("late.csv")["rank_ic"] < 0.1 < clean["rank_ic"]


def test_scores_that_cannot_be_used_are_counted_and_named(project, scored, clean):
    saturday = next(day for day in DAYS if day.weekday() == 4) + timedelta(days=1)
    more = [
        *(f"{day},{symbol},1" for day in DAYS[:3] for symbol in ("NOPE", "Not a symbol")),
        *(f"{day},S00,9" for day in (saturday, "2019-12-02", "2021-06-01", "")),
        f"{DAYS[-1]},S00,inf",
        f"{DAYS[-1]},,1",
        f"{DAYS[-1]},S01,",
    ]
    project.write("more.csv", LONG.to_csv() + "\n".join(more))
    sheet = scored("more.csv")
    said = " ".join(problem["message"] for problem in sheet["problems"])
    assert sheet["daily"] == clean["daily"]
    assert re.search("6 scores of symbols without prices.*: NOPE, Not a symbol", said)
    assert re.search("2 scores on days when .*: 2019-12-02, 2021-06-01", said)
    assert f"1 score whose session has another. Their dates: {saturday}" in said
    assert re.search("1 row with an infinite score.*1 row with no date.*1 row with no symbol", said)
    with pytest.warns(UserWarning, match="NOPE"):
        score(WIDE.assign(NOPE=1.0), MARKET.opens)


def test_weekly_scores_that_are_dated_on_sundays_count_for_the_friday(scored):
    fridays = WIDE[WIDE.index.dayofweek == 4]
    fridays.to_csv("fridays.csv")
    fridays.shift(2, freq="D").to_csv("sundays.csv")
    friday, sunday = scored("fridays.csv"), scored("sundays.csv")
    assert sunday["daily"] == friday["daily"]
    assert sunday["problems"][0]["message"].startswith(f"Took {fridays.size} scores dated on no")


@pytest.mark.parametrize("layout", ["columns", "rows", "wide"])
def test_several_strategies_share_the_error_rate_whichever_is_shown(scored, clean, layout):
    both = {"sharp": WIDE, "value": MARKET.signals(0, seed=1)}
    {
        "columns": pd.concat({name: long(one) for name, one in both.items()}, axis=1),
        "rows": pd.concat({name: long(one) for name, one in both.items()}, names=["strategy"]),
        "wide": pd.concat(both, names=["model"]),
    }[layout].to_csv("both.csv")
    first, second = scored("both.csv"), scored("both.csv", "--book", "value")
    assert (first["book"], first["score"], first["tests"]) == ("sharp", clean["score"], 3)
    assert figures(second) == figures(first["others"][0])
    assert [one["book"] for one in first["contributions"]] == ["value"]


def test_each_edit_of_the_scores_is_a_try(project, scored, clean):
    edited = LONG.copy()
    edited.iloc[7] += 1
    edited.to_csv("clean.csv")
    assert (clean["tests"], scored("clean.csv")["tests"], scored("clean.csv")["tests"]) == (1, 2, 2)
    assert [one["changed"] for one in project.json("tries")] == [None, "other scores"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "date,symbol,score\n2020-01-02,S00,1\n2020-01-03,S00,1\n2020-01-02,s00,2",
            r"line 4: 'S00' has another score for 2020-01-02 in .*line 2",
        ),
        ("date,symbol,score\n2020-01-02,S00,buy", "line 2: score 'buy' is not a number"),
        ("date,symbol,score\n02/01/2020,S00,1", 'for the signals.*--set "date_order=dmy"'),
        ("known_at,symbol,score\n2020-01-02 17:00,S00,1", 'no time zone.*--set "timezone='),
        ("date,firm,alpha\n2020-01-02,S00,1", 'no column of symbols.*--set "columns.symbol='),
        ("when,symbol,score\n2020-01-02,S00,1", "there is no date column"),
        ("date,symbol\n2020-01-02,S00", "has no scores"),
        ("date,symbol,score\n", "has no scores"),
        ("date,symbol,score\n2020-01-02,AAPL,1", "No symbol has both scores and prices"),
        ("date,symbol,score\n2020-01-02,S00,1", "needs outlooks on 15 symbols, not 1"),
        ("date,symbol,score\n2010-01-04,S00,1", "There are no bars from 2010-01-04"),
        ("", "has no header row"),
    ],
)
def test_a_file_that_cannot_be_scored_gets_one_message(project, prices, text, message):
    project.write("signals.csv", text)
    result = project("score", "signals.csv", "--prices", prices, exits=(0, 2))
    assert re.search(message, " ".join(result.output.split()))
    assert "settings:" not in result.output


def test_odd_headings_are_named_and_a_pickle_is_not_opened(project, prices, scored, clean):
    LONG.rename("alpha").rename_axis(["when", "firm"]).to_frame().assign(beta=1).to_csv("odd.csv")
    names = ("date=when", "symbol=firm", "score=alpha")
    assert scored("odd.csv", *(f"--set=columns.{n}" for n in names))["daily"] == clean["daily"]
    LONG.to_pickle("pred.pkl")
    assert "can run any code" in project("score", "pred.pkl", "--prices", prices, exits=2).stderr
    with pytest.raises(InputError, match=r"^The table of signals, row 2: 'S00' has another"):
        score(pd.concat([LONG[:1], LONG[:1] + 1]), prices)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from(["long", "wide"]))
def test_gaps_and_the_order_of_rows_and_columns_change_nothing(
    tmp_path_factory, prices, seed, form
):
    random = np.random.default_rng(seed)
    wide = WIDE.mask(random.random(WIDE.shape) < 0.1)
    shuffled = wide.sample(frac=1, random_state=random).sample(frac=1, axis=1, random_state=random)
    file = tmp_path_factory.mktemp("signals") / "signals.csv"
    (shuffled if form == "wide" else shuffled.unstack().rename("score")).to_csv(file)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(file.parent)
        assert figures(score(file, prices)) == figures(score(wide, prices))


def test_subfolders_are_read_and_other_files_are_named(project, scored, clean):
    by_day(project.folder / "days", lambda scores, path: scores.rename("score").to_csv(path))
    files = sorted((project.folder / "days").iterdir())
    (project.folder / "days/old").mkdir()
    files[0].rename(project.folder / "days/old" / files[0].name)
    files[1].rename(files[1].with_suffix(".txt"))
    project.write("days/pred_20190101.csv.gz", "packed")
    sheet = scored("days")
    assert figures(sheet) == figures(clean)
    assert "pred_20190101.csv.gz" in str(sheet["problems"])

    LONG.reset_index().astype({"date": str}).to_parquet("parts", partition_cols=["date"])
    assert figures(scored("parts")) == figures(clean)


@pytest.mark.parametrize("above", ["My scores,,\n,,\n", "sep=,\n"])
def test_title_rows_are_left_out(project, scored, clean, above):
    project.write("titled.csv", above + LONG.to_csv())
    assert figures(scored("titled.csv")) == figures(clean)


def test_a_row_that_is_left_out_changes_nothing_and_the_page_names_it(project, scored):
    early = long(WIDE[:25]).to_csv()
    project.write("a.csv", early)
    project.write("b.csv", early + "2026-01-05,S00,1\n")
    assert figures(scored("b.csv", "--html", "b.html")) == figures(scored("a.csv"))
    assert "Left out 1 score" in (project.folder / "b.html").read_text()


def test_the_prediction_is_scored_and_the_truth_is_called_a_leak(project, scored, clean):
    truth = long(MARKET.truth[:-2], "y_true")
    pd.concat([truth, LONG.rename("y_pred")], axis=1).to_csv("both.csv")
    assert figures(scored("both.csv")) == figures(clean)
    truth.to_csv("truth.csv")
    assert "No forecast is this good" in scored("truth.csv")["findings"][0]


@pytest.mark.parametrize("heading", ["day", "INDEX"])
def test_no_column_of_a_wide_file_is_dropped_in_silence(project, scored, heading):
    WIDE.assign(**{heading: 1.0}).to_csv("wide.csv")
    assert heading.upper() in str(scored("wide.csv")["problems"])


def test_long_names_of_strategies_stay_apart(project, scored):
    pd.DataFrame({"x" * 50 + "1": LONG, "x" * 50 + "2": -LONG}).to_csv("two.csv")
    assert len(scored("two.csv")["others"]) == 1


def test_prices_may_be_stacked_and_a_long_table_of_them_is_explained(project):
    assert score(LONG, MARKET.opens.stack()).score == score(LONG, MARKET.opens).score
    with pytest.raises(InputError, match="a column for each symbol"):
        score(LONG, MARKET.opens.stack().rename("price").reset_index())
