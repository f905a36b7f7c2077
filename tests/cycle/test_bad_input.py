"""A mistake gets exit 2 and one message with its place, and the journal stays as it was."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from support.project import FILES, LLM_BOOK, STAND_IN
from support.real_data import DATA, needs_data
from trader_core import Bars
from trader_core.testing import flat_bars, make_bars

DAYS = [str(day) for day in flat_bars(10).dates]
CONFIG = f"""live = "llm"
[universe]
symbols = ["AAPL"]
[limits]
stop_loss_pct = 10
{STAND_IN}{LLM_BOOK}sections = ["prices", "news"]
[books.rsi]
strategy = "rsi_revert"
buy_below = 25
[sections.news]
max_age_hours = 72
{FILES}"""


@pytest.fixture
def started(project):
    project.prices(AAPL=flat_bars(10))
    project.configure(CONFIG)
    project.run(DAYS[3])
    return project


def refusal(project, *arguments):
    before = project.journal.read_bytes() if project.journal.exists() else None
    result = project(*(arguments or ("run", "--as-of", DAYS[5])), exits=2)
    assert (project.journal.read_bytes() if project.journal.exists() else None) == before
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    return result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        (
            "stop_loss_pct",
            "stop_los_pct",
            ["trader.toml:5: limits.stop_los_pct", "'stop_loss_pct'"],
        ),
        ("buy_below", "buy_blow", ["trader.toml:14: books.rsi.buy_blow", "'buy_below'"]),
        ("max_age_hours", "max_age_hour", ["sections.news.max_age_hour", "'max_age_hours'"]),
        ("[universe]", "[univers]", ["trader.toml:2", "'universe'"]),
        ('strategy = "rsi', 'stratgy = "rsi', ["books.rsi.strategy", "'stratgy'"]),
        ('"rsi_revert"', '"rsi_revrt"', ["trader.toml:13", "'rsi_revert'"]),
        ('"prices", "news"', '"prices", "newz"', ["books.llm.sections", "'news'"]),
        ("[sections.news]", "[sections.nws]", ["sections.nws", "'news'"]),
        ('"AAPL"', '"APPL"', ["APPL", "AAPL"]),
        ('"AAPL"', '"AAPL, MSFT"', ["universe.symbols", "not a stock symbol"]),
        ('live = "llm"', 'live = "lmm"', ["trader.toml:1", "'llm'"]),
        ('live = "llm"', "live = llm", ["line 1", "quotes"]),
        ('model = "m"', 'model = "n"', ["books.llm.model", "[models.n]"]),
        ('bars = "prices"', 'bars = "price"', ["feeds.files", "prices"]),
        ('bars = "prices"', r'bars = "C:\Users\prices"', ["forward slashes"]),
        ('bars = "files"', 'bars = "files"\nnews = "files"', ["news"]),
        ('bars = "files"', 'bars = "file"', ["data.bars", "'files'"]),
        ("= 25", "= 95", ["books.rsi", "sell_above"]),
        ("= 10", "= nan", ["limits.stop_loss_pct", "finite"]),
        ("= 10", "= 10\njournal = 'x.db'", ["top of the file"]),
        ("[universe]", 'plugins = ["absent.py"]\n[universe]', ["plugins", "absent.py"]),
        ("[universe]", '[universe]\ncalendar = "XNYSE"', ["calendar", "XNYS"]),
        ('"stand_in"', '"anthropic"\nmodel = "claude-sonnet-5-6"', ["ANTHROPIC_API_KEY", ".env"]),
        ("[limits]", '[broker]\nname = "alpaca"\n[limits]', ["stand-in"]),
        ("[limits]\nstop_loss_pct = 10", '[broker]\nname = "alpaca"', ["stop_loss_pct"]),
        ("[universe]", "x = " + "[" * 5000 + "\n[universe]", ["nested too deeply"]),
        ("[universe]", "a." * 5000 + "b = 1\n[universe]", ["nested too deeply"]),
        ("[universe]", "#" * 2**20 + "\n[universe]", ["limit of 1 MB"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_in_the_config(started, right, wrong, said):
    started.configure(CONFIG.replace(right, wrong))
    message = refusal(started)
    assert all(words in message for words in said), message


def test_a_mistake_on_the_first_run_leaves_no_journal(project):
    project.prices(AAPL=flat_bars(10))
    project.configure(CONFIG.replace('"AAPL"', '"APPL"'))
    refusal(project)
    assert not project.journal.exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("run", "--as-of", DAYS[1]), f"has reached {DAYS[3]}"),
        (("run", "--as-of", "2999-01-01"), "future"),
        (("run", "--config", "other.toml"), "trader init"),
        (("run", "--journal", "prices/AAPL.csv"), "not a database"),
        (("backtest", "--from", DAYS[0], "--to", DAYS[5], "--journal", "trader.db"), "real runs"),
        (("backtest", "--from", DAYS[5], "--to", DAYS[0]), "Swap"),
        (("backtest", "--from", "2021-01-01", "--to", "2021-02-01"), f"is of {DAYS[-1]}"),
        (("backtest", "--from", DAYS[0], "--to", DAYS[5], "--book", "rs"), "'rsi'"),
        (("decisions", "--symbol", "APPL"), "'AAPL'"),
        (("trades", "--book", "rs"), "'rsi'"),
        (("why", "99"), "no decision 99"),
        (("compare", "--journal", "none.db"), "no journal"),
        (("prompt", "AAPL"), f"--as-of {DAYS[-1]}"),
    ],
)
def test_a_mistake_in_the_command(started, arguments, said):
    assert said in refusal(started, *arguments)


def test_a_backtest_never_replaces_another_database(started):
    with closing(sqlite3.connect("mine.db")) as db:
        db.execute("CREATE TABLE precious (x)")
    assert "not a trader journal" in refusal(
        started, "backtest", "--from", DAYS[0], "--to", DAYS[5], "--journal", "mine.db"
    )


def test_a_journal_of_a_later_format_is_refused(started):
    started.tamper("PRAGMA user_version = 99")
    assert "format 99" in refusal(started)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_and_keys_saved_on_windows(project, model, encoding):
    project.prices(AAPL=flat_bars(10))
    config = f"# Caf\u00e9\n{model.table(extra='api_key_env = ' + repr('MY_KEY'))}{LLM_BOOK}{FILES}"
    config = config.replace('"prices"', r"'.\prices'")
    for name, text in (("trader.toml", config), (".env", 'MY_KEY="made-up-key"\n')):
        (project.folder / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    project.run(DAYS[0])
    assert "made-up-key" in str(model.requests[0].headers)


def test_two_spellings_of_a_share_class_are_one_symbol(project):
    project.prices(**{"BRK.B": flat_bars(3)})
    project.configure(
        '[universe]\nsymbols = ["BRK-B", "brk.b"]\n[books.rsi]\nstrategy = "rsi_revert"'
    )
    project.run(DAYS[0])
    assert [decision["symbol"] for decision in project.json("decisions")] == ["BRK-B"]


def halved(project, config="", factor=0.5):
    prices = np.where(np.arange(10) >= 4, 100 * factor, 100)
    project.prices(AAPL=make_bars(prices, open=prices))
    project.configure('[books.rsi]\nstrategy = "rsi_revert"', FILES, config)


@pytest.mark.parametrize(("factor", "said"), [(0.5, "2-for-1"), (10, "1-for-10"), (0.01, "units")])
def test_a_jump_that_no_market_made_stops_the_run(project, factor, said):
    halved(project, factor=factor)
    message = refusal(project)
    assert f"AAPL {DAYS[4]}" in message
    assert said in message
    project.run(DAYS[3])


@pytest.mark.parametrize(
    ("setting", "change"),
    [
        (f"[data.splits.AAPL]\n{DAYS[4]} = 2", "+0.0%"),
        (f'[data.real_moves]\nAAPL = ["{DAYS[4]}"]', "-50.0%"),
    ],
)
def test_the_setting_that_the_message_names_settles_it(project, setting, change):
    halved(project, f"{setting}\n{STAND_IN}{LLM_BOOK}")
    assert f"change: {change}" in project.json("prompt", "AAPL", "--as-of", DAYS[5])["user"]


def test_a_fall_is_real_if_the_files_adjusted_close_falls_too(project):
    rows = [
        f"{day},{p},{p},{p},{p},{p},1" for day, p in zip(DAYS, [100] * 4 + [45] * 6, strict=True)
    ]
    project.write(
        "prices/AAPL.csv", "\n".join(["Date,Open,High,Low,Close,Adj Close,Volume", *rows])
    )
    project.configure(STAND_IN, LLM_BOOK)
    assert "change: -55.0%" in project.json("prompt", "AAPL", "--as-of", DAYS[5])["user"]


@pytest.mark.parametrize(
    ("rows", "column", "said"),
    [
        ([0, 1, 1, 2], 3, "two different bars"),
        ([0, 1, 2, 3], 0, "zero"),
        ([0, 1, 2, 3], 1, "below the low"),
    ],
)
def test_impossible_bars_are_refused_from_any_feed(trader, rows, column, said):
    bars = flat_bars(4)[np.array(rows)]
    columns = [values.copy() for values in bars.columns()]
    columns[column][2] = 0 if said == "zero" else 99
    trader.bars["A"] = Bars(bars.dates, *columns)
    trader.configure('[books.rsi]\nstrategy = "rsi_revert"')
    with pytest.raises(Exception, match=said):
        trader.run()


def test_any_feeds_bars_may_come_newest_first_and_repeated(trader):
    trader.bars["A"] = make_bars([1, 1.1, 1.2])[np.array([2, 1, 1, 0])]
    trader.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"')
    trader.run()
    assert "dividends: 1.00 1.10 1.20\n" in trader.model.requests[0].user


@needs_data
@pytest.mark.parametrize(
    ("folder", "symbol", "said"),
    [
        ("alpha-vantage", "AAPL", ["2000-06-21", "2005-02-28", "2014-06-09", "7-for-1"]),
        ("bad-split", "4063.T", ["2023-03-29", "2023-03-30"]),
        ("bad-units", "AET.L", ["2022-05-20", "100-fold"]),
    ],
)
def test_real_files_with_real_flaws(project, folder, symbol, said):
    [path] = (DATA / "user-files" / folder).iterdir()
    project.write(f"prices/{symbol}.csv", path.read_text())
    project.configure('[books.rsi]\nstrategy = "rsi_revert"')
    message = refusal(project, "backtest", "--from", "2000-01-01", "--to", "2024-01-01")
    assert all(words in message for words in said), message


def test_a_stray_weekend_row_is_left_out_with_a_warning(project):
    project.prices(AAPL=flat_bars(40))
    project.write(
        "prices/AAPL.csv",
        (project.folder / "prices/AAPL.csv").read_text() + "2020-01-11,400,400,400,400,\n",
    )
    project.configure('[books.turtle]\nstrategy = "turtle"\nentry_period = 2\nstop_atr = 0')
    report = project.json("backtest", "--from", "2020-01-01", "--to", "2020-03-01")
    assert ([p["code"] for p in report["problems"]], report["books"][0]["trades"]) == (
        ["stray_rows"],
        0,
    )


def test_a_run_of_today_on_old_files_leaves_their_days_to_be_run(started):
    assert "--as-of" in started("run", exits=1).stdout
    started.run(DAYS[4])


@needs_data
@pytest.mark.parametrize(
    ("folder", "symbol", "day", "close"),
    [
        ("yahoo-website", "PLTR", "2024-03-08", "26.04"),
        ("yfinance-download", "AAPL", "2025-10-14", "247.77"),
        ("yfinance-history", "CALM", "2024-08-21", "71.89"),
        ("nasdaq", "AAPL", "2025-03-18", "212.69"),
        ("investing", "AAPL", "2023-01-20", "137.87"),
        ("stooq", "AAPL", "2024-03-01", "179.66"),
        ("tradingview", "SPX", "2021-12-17", "4620.65"),
        ("nasdaq-nordic", "ROBIT", "2019-10-09", "2.09"),
    ],
)
def test_real_files_as_they_were_saved_reach_the_prompt(project, folder, symbol, day, close):
    files = FILES.replace('"prices"', f"'{DATA / 'user-files' / folder}'")
    project.configure(f'[universe]\nsymbols = ["{symbol}"]', STAND_IN, LLM_BOOK, files)
    assert f"Last close: {close}\n" in project.json("prompt", symbol, "--as-of", day)["user"]
    project.run(day)
