"""Runs on a loopback Yahoo: the cache, the clock, failures, discovery and notifications."""

import json
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from support.floor import at, faults, run_at
from support.http import Fault, LoopbackServer
from support.project import LLM_BOOK, STAND_IN
from support.yahoo_server import YahooServer
from trader_core import InputError
from trader_core.testing import make_bars

DAYS = make_bars([1] * 30, start=date(2024, 11, 1)).dates.tolist()
RSI = '[books.rsi]\nstrategy = "rsi_revert"\n'


def chart(price=100, days=DAYS):
    return dict.fromkeys(days, (price, price, price, price, 1000))


@pytest.fixture
def yahoo(project):
    with YahooServer() as server:
        server.add_chart("AAA", chart())
        configure(project, server)
        yield server


def configure(project, server, symbols=("AAA",), books=RSI, universe="", more=""):
    settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in server.settings.items())
    data = "".join(f'{kind} = "yahoo"\n' for kind in ("bars", "news", "analyst", "earnings"))
    project.configure(
        "[universe]\nsymbols = "
        f"{list(symbols)}\n{universe}\n[data]\n{data}[feeds.yahoo]\n{settings}",
        books,
        more,
    )


def evening(project, yahoo, day):
    yahoo.today = day
    yahoo.requests.clear()
    return run_at(project.folder, at(day, 18))


def fetched_since(yahoo):
    stamps = [r.query["period1"] for r in yahoo.received("/chart/") if "period1" in r.query]
    return [datetime.fromtimestamp(int(stamp), UTC).date() for stamp in stamps]


def test_only_new_bars_are_fetched_and_none_on_a_second_run(project, yahoo):
    evening(project, yahoo, DAYS[10])
    assert fetched_since(yahoo)[0] < DAYS[10] - timedelta(days=430)
    evening(project, yahoo, DAYS[10])
    assert yahoo.requests == []
    evening(project, yahoo, DAYS[11])
    [since] = fetched_since(yahoo)
    assert DAYS[5] < since <= DAYS[6]


def test_a_restated_history_is_fetched_again_and_a_split_is_no_restatement(project, yahoo):
    configure(project, yahoo, books=STAND_IN + LLM_BOOK)
    evening(project, yahoo, DAYS[10])
    yahoo.add_chart("AAA", chart(25), splits={DAYS[11]: 4})
    assert faults(evening(project, yahoo, DAYS[11])) == []
    assert len(fetched_since(yahoo)) == 1
    yahoo.add_chart("AAA", chart(26), splits={DAYS[11]: 4})
    evening(project, yahoo, DAYS[12])
    assert len(fetched_since(yahoo)) == 2
    ranges = [project.json("why", n)["user"].split("Their range: ")[1][:16] for n in (1, 2, 3)]
    assert ranges == ["100.00 to 100.00", "25.00 to 25.00; ", "26.00 to 26.00; "]


def test_todays_unfinished_bar_is_neither_decided_on_nor_kept(project, yahoo):
    evening(project, yahoo, DAYS[9])
    yahoo.today = DAYS[11]
    yahoo.add_chart("AAA", chart() | chart(93, [DAYS[11]]))
    assert run_at(project.folder, at(DAYS[11], 12)).day == DAYS[10]
    yahoo.add_chart("AAA", chart())
    evening(project, yahoo, DAYS[11])
    assert [d["date"] for d in project.json("decisions")] == [str(DAYS[9]), str(DAYS[11])]
    assert project.json("why", 2)["close"] == "100.0"


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
@pytest.mark.parametrize(
    ("now", "decided"),
    [
        ("2024-11-01T20:35Z", "2024-11-01"),  # 16:35, on daylight saving time.
        ("2024-11-04T20:35Z", None),  # 15:35, no longer.
        ("2024-11-04T21:00:01Z", None),  # A second after the close, the bar is not final.
        ("2024-11-28T16:00Z", "2024-11-27"),  # Thanksgiving.
        ("2024-11-29T18:35Z", "2024-11-29"),  # 13:35 on the half day.
        ("2025-01-21T13:00Z", "2025-01-17"),  # Tuesday morning, after a Monday holiday.
    ],
)
def test_the_exchanges_clock_counts_and_the_machines_does_not(
    project, yahoo, monkeypatch, zone, now, decided
):
    yahoo.add_chart("AAA", chart(days=[*DAYS, date(2025, 1, 17)]))
    monkeypatch.setenv("TZ", zone)
    getattr(time, "tzset", int)()
    try:
        cycle = run_at(project.folder, datetime.fromisoformat(now).astimezone())
    finally:
        monkeypatch.delenv("TZ")
        getattr(time, "tzset", int)()
    assert faults(cycle) == []
    assert [d["date"] for d in project.json("decisions")] == ([decided] if decided else [])


def test_one_bad_symbol_costs_only_itself_and_each_kind_is_told_apart(project, yahoo):
    yahoo.add_chart("DOWN", chart())
    yahoo.add_chart("HALVED", chart() | chart(50, DAYS[5:]))
    yahoo.fail(Fault(500), on="/chart/DOWN")
    configure(project, yahoo, ["AAA", "DOWN", "HALVED", "NONE"])
    problems = {p.symbols: p.code for p in evening(project, yahoo, DAYS[10]).problems}
    assert problems == {
        ("DOWN",): "fetch_failed",
        ("HALVED",): "jump",
        ("NONE",): "no_coverage",
    }
    assert [decision["symbol"] for decision in project.json("decisions")] == ["AAA", "HALVED"]


def test_no_coverage_and_a_failed_fetch_are_recorded_apart(project, yahoo):
    yahoo.add_chart("ETF", chart())
    yahoo.fail(Fault(500), on="quoteSummary/AAA")
    configure(project, yahoo, ["AAA", "ETF"], STAND_IN + LLM_BOOK)
    evening(project, yahoo, DAYS[10])
    assert [project.json("why", n)["inputs"]["sections"]["analyst"]["status"] for n in (1, 2)] == [
        "failed",
        "no_coverage",
    ]


def test_a_past_date_gets_nothing_from_a_feed_with_no_archive(project, yahoo):
    yahoo.add_ratings("AAA", [5, 0, 0, 0, 0])
    yahoo.add_news("AAA", at(DAYS[10], 9), "Made up")
    configure(project, yahoo, books=STAND_IN + LLM_BOOK)
    user = project.json("prompt", "AAA", "--as-of", DAYS[10])["user"]
    assert "<news>\nnot available" in user
    assert "<analyst>\nnot available" in user


def test_another_exchange_works_and_mixed_currencies_are_refused(project, yahoo):
    thanksgiving = date(2024, 11, 28)
    yahoo.add_chart(
        "MC.PA", chart(days=sorted([*DAYS, thanksgiving])), currency="EUR", zone="Europe/Paris"
    )
    configure(project, yahoo, ["MC.PA"], universe='calendar = "XPAR"')
    assert faults(run_at(project.folder, datetime(2024, 11, 28, 17, tzinfo=UTC))) == []
    assert project.json("decisions")[0]["date"] == "2024-11-28"
    configure(project, yahoo, ["MC.PA", "AAA"], universe='calendar = "XPAR"')
    with pytest.raises(InputError, match=r"USD: AAA; EUR: MC\.PA"):
        evening(project, yahoo, DAYS[-1])


def test_discovery_filters_caps_shares_and_keeps_what_is_held(project, yahoo, model):
    model.script = lambda user: json.dumps(
        {"action": "buy" if "GOOD" in user else "hold", "confidence": 1, "reason": ""}
    )
    for symbol, price in {
        "CHEAP": 2,
        "HATED": 50,
        "GOOD": 50,
        "UNRATED": 50,
        "SURPLUS": 50,
    }.items():
        yahoo.add_chart(symbol, chart(price))
        yahoo.most_active.append(symbol)
    yahoo.add_ratings("HATED", [0, 1, 5, 2, 0])
    yahoo.add_ratings("GOOD", [3, 1, 5, 2, 0])
    discovery = '[discovery]\nfeed = "yahoo"\nmax_symbols = 2'
    configure(project, yahoo, books=model.table() + LLM_BOOK + RSI, more=discovery)

    def decided(book, day):
        return sorted(d["symbol"] for d in project.json("decisions", "--book", book, "--from", day))

    evening(project, yahoo, DAYS[10])
    assert decided("llm", DAYS[10]) == decided("rsi", DAYS[10]) == ["AAA", "GOOD", "UNRATED"]
    ratings = [
        r
        for r in yahoo.received("quoteSummary/GOOD")
        if "recommendationTrend" in r.query["modules"]
    ]
    assert len(ratings) == 1
    yahoo.most_active[:] = ["SURPLUS"]
    evening(project, yahoo, DAYS[10])
    assert decided("rsi", DAYS[10]) == ["AAA", "GOOD", "UNRATED"]
    evening(project, yahoo, DAYS[11])
    assert (decided("llm", DAYS[11]), decided("rsi", DAYS[11])) == (
        ["AAA", "GOOD", "SURPLUS"],
        ["AAA", "SURPLUS"],
    )


def test_a_plugin_can_be_the_screener(project, yahoo):
    project.write(
        "mine.py",
        """
        from trader_core import Feed, hookimpl

        class Mine(Feed):
            name, version = "mine", "1"

            def screen(self, screen, as_of):
                return ["bbb", "not a symbol"]

        trader_feeds = hookimpl(lambda: [Mine])
        """,
    )
    yahoo.add_chart("BBB", chart())
    configure(project, yahoo, more='[discovery]\nfeed = "mine"')
    project.write(
        "trader.toml", 'plugins = ["mine.py"]\n' + (project.folder / "trader.toml").read_text()
    )
    evening(project, yahoo, DAYS[10])
    assert [decision["symbol"] for decision in project.json("decisions")] == ["AAA", "BBB"]


class Inbox(LoopbackServer):
    def answer(self, request):
        return 200, {}


def test_trader_cycle_finished_notifies_once_enabled_also_of_a_run_that_could_not_start(
    project, yahoo
):
    with Inbox() as inbox:
        project.write(
            ".env", f"TRADER_NOTIFY_URLS={inbox.url.replace('http', 'json')}/made-up-token"
        )
        evening(project, yahoo, DAYS[9])
        assert inbox.requests == []
        yahoo.today = None
        configure(project, yahoo, ["AAA", "NONE"], more="[observers.notify]")
        project("run", "--as-of", DAYS[10], "--dry-run", exits=1)
        project.run(DAYS[10], exits=1)
        project.run(DAYS[1], exits=2)
        digest, refusal = (request.json for request in inbox.requests)
        assert digest["title"] == f"trader {DAYS[10]}: 1 fault(s)"
        assert "FAULT: NONE: yahoo has no bars" in digest["message"]
        assert "rsi (shadow): 100,000, 0 held" in digest["message"]
        assert "cannot run" in refusal["message"]
        inbox.fail(Fault(500))
        result = project("run", "--as-of", DAYS[11], "-vv", exits=1)
    assert "could not be delivered" in result.stderr
    assert "made-up-token" not in result.output


def test_doctor_checks_each_part_and_estimates_the_cost(project, yahoo, model):
    yahoo.add_chart(
        "AAA",
        chart(
            days=make_bars(
                [1] * 20, start=datetime.now(UTC).date() - timedelta(days=60)
            ).dates.tolist()[::2]
        ),
    )
    yahoo.fail(Fault(500), on="POST")
    configure(project, yahoo, books=model.table() + LLM_BOOK)
    report = project.json("doctor", exits=1)
    checks = {check["check"]: (check["status"], check["detail"]) for check in report["checks"]}
    assert {name for name, (status, _) in checks.items() if status == "failed"} == {"news"}
    assert checks["daily cost"] == ("ok", "llm (m): up to 1 call, cost under $0.01")
    assert (report["symbols"][0]["bars"], report["symbols"][0]["gaps"]) == (10, 9)
    assert model.received("POST") == []
    assert {path.name for path in project.folder.iterdir()} == {"trader.toml"}
