"""Watched symbols, sectors, the user's tables, the sections that use them, and the how-tos."""

import re
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from support.project import LLM_BOOK, STAND_IN
from support.yahoo_server import YahooServer
from trader_core import Decision, Strategy
from trader_core.research import Project
from trader_core.testing import answer, flat_bars, make_bars
from trader_plugins.feeds.files import FilesFeed

DAYS = flat_bars(260).dates.tolist()
FILES = '[data]\nbars = "files"\n[feeds.files]\nbars = "prices"\n'
HOW_TOS = (
    (Path(__file__).parents[2] / "docs/how-to/plugin-recipes.md").read_text().split("\n## ")[1:]
)


def blocks(text):
    return dict(re.findall(r"<(\w+)>\n(.*?)\n</\1>", text, re.DOTALL))


def seen_by_a_strategy(project, look, day=DAYS[2], **options):
    seen = []

    class Looking(Strategy):
        name, version = "looking", "1"

        def decide(self, moment):
            seen.append(look(moment))
            return Decision("hold", "")

    cycle = Project.load("trader.toml", plugins=[Looking]).run(day, dry_run=True, **options)
    return seen, [str(problem) for problem in cycle.problems]


LOOKING = '[books.a]\nstrategy = "looking"\n'


def test_a_watched_symbol_is_read_and_never_decided_on_and_an_index_may_double(project):
    project.prices(
        A=flat_bars(5),
        B=flat_bars(5),
        **{"^VIX": make_bars([10, 20, 20, 9, 9], open=[10, 20, 20, 9, 9])},
    )
    project.configure('[universe]\nwatch = ["^VIX"]', LOOKING)
    seen = seen_by_a_strategy(project, lambda m: (m.symbol, *m.market.bars("^vix").close))
    assert seen == ([("A", 10, 20, 20), ("B", 10, 20, 20)], [])
    _, [problem] = seen_by_a_strategy(project, lambda m: m.market.bars("SPY"))
    assert 'SPY is not loaded. Add watch = ["SPY"] to [universe].' in problem


def test_a_rule_book_builds_a_news_feed_only_if_it_asks(project):
    project.prices(A=flat_bars(5))
    project.configure(FILES.replace("\n[feeds", '\nnews = "alpaca"\n[feeds'), LOOKING)
    assert seen_by_a_strategy(project, lambda m: m.as_of.day) == ([DAYS[2]], [])
    assert "APCA_API_KEY_ID" in seen_by_a_strategy(project, lambda m: m.feeds.news())[1][0]


@pytest.mark.parametrize(
    "text",
    [
        "symbol,known_at,EPS,code,note\nA,2020-01-02,($1234.5),007,up\nA,2020-01-03,,1,\n"
        "B,2020-01-02,9,9,9\nA,2020-01-06,5,5,same day\nA,,1,1,undated\n",
        "\ufeffMy table\r\n\r\nTicker;Known At;EPS;code;note\r\n"
        "a;02.01.2020;\u22121.234,50;007;up\r\n"
        "A;03.01.2020;n/a;1;\r\nA;31.01.2020;5;5;later\r\n",
    ],
)
def test_a_table_gives_the_rows_that_were_known_with_numbers_as_numbers(project, text):
    project.prices(A=flat_bars(5))
    project.write("prices/facts.csv", text)
    project.configure(FILES + 'tables.facts = "prices/facts.csv"', LOOKING)
    [rows], _ = seen_by_a_strategy(project, lambda m: m.market.table("facts", m.symbol))
    assert [(row["known_at"].day, row["EPS"], row["code"], row["note"]) for row in rows] == [
        (2, -1234.5, "007", "up"),
        (3, None, 1, None),
    ]
    with pytest.raises(TypeError):
        rows[0]["EPS"] = 0
    assert (
        "Did you mean 'facts'?"
        in seen_by_a_strategy(project, lambda m: m.market.table("fact"))[1][0]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,eps\n2020-01-02,1\n", "there is no known_at column"),
        ("known_at,eps\n2020-01-02 10:00,1\n", "has no time zone"),
        ("known_at,eps,eps\n2020-01-02,1,2\n", "more than one column is named"),
        ("known_at,eps\nsoon,1\n", "line 2"),
    ],
)
def test_a_bad_table_stops_the_run_before_anything_is_written(project, text, message):
    project.prices(A=flat_bars(5))
    project.write("facts.csv", text)
    project.configure(FILES + 'tables.facts = "facts.csv"', STAND_IN, LLM_BOOK)
    assert message in project.run(DAYS[2], exits=2).stderr
    assert not project.journal.exists()
    assert message in " ".join(c["detail"] for c in project.json("doctor", exits=1)["checks"])


def test_each_column_of_a_table_is_read_by_itself(project):
    project.write(
        "facts.csv",
        'known_at,eps,parts,name,debt\n2020-01-02,1.234,"1,2",3M,$(1.50)\n'
        '2020-01-03,2.5,"3,4",Intel,2.1T\n2020-01-06,,"5,6",Apple,',
    )
    config = FilesFeed.Config(tables={"facts": project.folder / "facts.csv"})
    rows = [(row["eps"], row["name"], row["debt"]) for row in FilesFeed(config).table("facts")]
    assert rows == [(1.234, "3M", -1.5), (2.5, "Intel", 2.1e12), (None, "Apple", None)]


def test_sectors_come_from_a_file_or_from_yahoo(project):
    project.prices(A=flat_bars(5), B=flat_bars(5))
    project.write("s.csv", "Members\nSymbol;Security;GICS Sector\na; A, Inc.; Energy \nB;B Co;\n")
    project.configure('[universe]\nsectors = "s.csv"', LOOKING)
    assert seen_by_a_strategy(project, lambda m: m.market.sector(m.symbol))[0] == ["Energy", None]
    with YahooServer() as yahoo:
        yahoo.summaries["A"]["assetProfile"] = {"sector": "Technology"}
        feed = f'[feeds.yahoo]\nbase_url = "{yahoo.url}"'
        project.configure('[universe]\nsectors = "yahoo"', feed, LOOKING)
        seen = seen_by_a_strategy(project, lambda m: m.market.sector(m.symbol))
    assert seen == (["Technology", None], [])


@pytest.mark.parametrize(
    "text",
    [
        'A made-up fund\nHoldings as of,"Jan 2, 2020"\n\xa0\nTicker,Name,Sector\n'
        "BRKB,Berkshire,Financials\n-,Futures,Cash and/or Derivatives\n--,Margin,Cash\n",
        "Symbol,Subsector,GICS Sector\nBRK.B,Insurance,Financials\n",
        "Symbol,Sub-Sector,Sector ID,GICS Sector Name\nBRK B,Insurance,40,Financials\n",
        "Fund Ticker,Holding Ticker,Sector\nFUND,BRK/B US,Financials\nFUND,XOM US,Energy\n",
        "Ticker,Sector\nESH4 Index,Other\nBRK-B,Financials\nUSD CASH,Cash and/or Derivatives\n",
        "tic,Subsector\nBRK-B,Financials\n",
    ],
)
def test_a_funds_holdings_give_the_sector(project, text):
    project.prices(**{"BRK-B": flat_bars(5)})
    project.write("s.csv", text)
    project.configure('[universe]\nsectors = "s.csv"', LOOKING)
    assert seen_by_a_strategy(project, lambda m: m.market.sector(m.symbol)) == (["Financials"], [])


def test_a_sectors_fund_is_as_good_as_its_name(project):
    project.prices(A=flat_bars(5))
    project.write("s.csv", "Ticker,Sector ETF,Sector Description\nA,XLK,Tech\n")
    project.configure('[universe]\nsectors = "s.csv"', LOOKING)
    assert seen_by_a_strategy(project, lambda m: m.market.sector(m.symbol)) == (["XLK"], [])


def test_a_share_class_does_not_take_another_companys_sector(project):
    project.prices(**{"AB-C": flat_bars(5), "ABC": flat_bars(5)})
    project.configure('[universe]\nsectors = { ABC = "Energy" }', LOOKING)
    assert seen_by_a_strategy(project, lambda m: m.market.sector(m.symbol))[0] == [None, "Energy"]


def test_the_three_sections_show_what_is_known_and_no_more(trader):
    rising = make_bars(np.linspace(100, 129.5, 60))
    trader.bars.update(A=rising, B=flat_bars(60), C=flat_bars(60), SPY=flat_bars(60))
    trader.bars.update(XLK=flat_bars(60), OLD=flat_bars(50))
    trader.model.script = lambda request: answer("buy" if "Symbol: A" in request.user else "hold")
    trader.configure(
        '[universe]\nsymbols = ["A", "B", "C"]\nbenchmark = "SPY"\nwatch = ["XLK", "OLD"]\n'
        'sectors = { A = "Technology", B = "OLD" }\n[books.llm]\nstrategy = "llm"\n'
        'model = "scripted"\nsections = ["sector", "market", "portfolio"]'
    )
    trader.backtest(DAYS[58], DAYS[59])
    a, b, c = (blocks(trader.why(d["id"])["user"]) for d in trader.decisions()[3:])
    assert a["sector"].endswith("+8.4%, against +0.0% for XLK\nDifference: +8.4%")
    assert b["sector"].endswith("+0.0%, against n/a for OLD\nDifference: n/a")
    assert c["sector"] == "not available"
    assert a["market"] == c["market"]
    assert "+0.0% from its 50-day average, n/a from its 200-day" in a["market"]
    assert a["market"].endswith(f"Watched OLD: n/a (its last bar: {DAYS[49]})")
    assert c["portfolio"].endswith("- A: 77 shares, 10.0% of equity, +0.4% from the average price")


def test_a_days_section_is_gathered_once_and_the_preview_sees_the_whole_universe(project):
    project.prices(A=flat_bars(3), B=flat_bars(3))
    project.write(
        "breadth.py",
        """
        from trader_core import *

        class Breadth(Section):
            name, version, scope, samples, calls = "breadth", "1", "day", ({"n": 1},), []

            def gather(self, context):
                self.calls.append(1)
                return {"n": 10 * len(self.calls) + len(context.market.symbols)}

            def render(self, facts):
                return fmt.count(facts["n"])

        trader_sections = hookimpl(lambda: [Breadth])
        """,
    )
    twin = '[books.twin]\nlike = "llm"'
    project.configure(
        'plugins = ["breadth.py"]', STAND_IN, LLM_BOOK + 'sections = ["breadth"]', twin
    )
    shown = project.json("prompt", "B", "--as-of", DAYS[0])["prompt_hash"]
    project.run(DAYS[0])
    stories = [project.json("why", number) for number in range(1, 5)]
    assert {blocks(story["user"])["breadth"] for story in stories} == {"12"}
    assert stories[1]["prompt_hash"] == shown


def follow_how_to(project, number, *config):
    parts = dict(re.findall(r"```(\w+)\n(.*?)```", HOW_TOS[number], re.DOTALL))
    assert len(parts["python"].splitlines()) < 30
    project.write("mine.py", parts["python"])
    project.write("fundamentals.csv", parts.get("csv", ""))
    project.configure('plugins = ["mine.py"]', FILES, *config, parts["toml"])
    assert [row["passed"] for row in project.json("check", "mine")] == [True]


def test_how_to_filter_by_regime(project):
    jumps = make_bars(100 * 1.1 ** (np.arange(260) // 25))
    project.prices(A=jumps, SPY=make_bars([100] * 210 + [90] * 30 + [120] * 20))
    follow_how_to(project, 0, '[universe]\nwatch = ["SPY"]')
    report = project.json("backtest", "--from", DAYS[220], "--to", DAYS[255])
    assert not report["books"][0]["unchecked"]
    decisions = project.json("decisions", "--symbol", "A", "--journal", "backtest.db")
    assert [(d["date"], d["detail"]) for d in decisions] == [
        (str(DAYS[225]), "regime"),
        (str(DAYS[250]), None),
    ]


def test_how_to_show_fundamentals(project):
    project.prices(AAPL=make_bars([100] * 20, start=date(2013, 1, 2)))
    follow_how_to(project, 1, STAND_IN, LLM_BOOK)
    for day, shown in (("2013-01-23", "2012 Q4: 8.67"), ("2013-01-24", "2013 Q1: 13.81")):
        assert (
            shown in project("prompt", "AAPL", "--book", "with_fundamentals", "--as-of", day).stdout
        )


def test_how_to_cap_the_days_entries(project):
    project.prices(**{s: make_bars([100] * 30 + [110 + n]) for n, s in enumerate("ABC")})
    follow_how_to(project, 2, '[books.a]\nstrategy = "turtle"')
    project.run(DAYS[30])
    assert [d["detail"] for d in project.json("decisions")] == ["daily_entries"] * 2 + [None]
