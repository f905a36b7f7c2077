"""What reports and commands make of forecasts, and of the books that trade on them."""

from decimal import Decimal

import pytest

from support.forecasts import DAYS, FRIDAYS, by_chance, forecast, top_ranked, walks
from support.model_server import ModelServer, day_of
from support.project import STAND_IN
from support.project import Project as Folder
from trader_core import Decision, InputError, ServiceError, Strategy
from trader_core.journal.hindsight import Tried
from trader_core.report.power import describe_backtest
from trader_core.research import Project, open_journal
from trader_core.testing import answer, answer_all, symbols_in

LENGTH, CUTOFF = 34, 4
BOTH = '["prices", "technicals"]'
TWIN = '[books.twin]\nlike = "reader"\nwithout_sections = ["technicals"]\n'
RSI = '[books.rsi]\nstrategy = "rsi_revert"\n'
HOLD = '[books.hold]\nstrategy = "buy_and_hold"\n'
LIVE = 'live = "top"\n'


def names(records, key="name"):
    return [record[key] for record in records]


def pairs_of(report):
    return [(pair["book"], pair["against"]) for pair in report["skill_pairs"]]


def text_of(result):
    return " ".join(result.stdout.split())


@pytest.fixture(scope="module")
def main(tmp_path_factory):
    """A backtest of a live top_ranked, its forecast, a twin, a blend of both, and a baseline."""
    folder = Folder(tmp_path_factory.mktemp("forecasts"))
    folder.prices(**walks(16, days=LENGTH))
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANTHROPIC_API_KEY", "made-up")
        server.script = lambda user: by_chance(user).replace(
            "S03", "ELSE" if day_of(user) == str(DAYS[9]) else "S03"
        )
        folder.configure(
            LIVE + top_ranked() + forecast(model="m", sections=BOTH) + TWIN + HOLD,
            top_ranked("blend", '["reader", "twin"]'),
            server.table(extra=f'knowledge_cutoff = "{DAYS[CUTOFF]}"'),
        )
        project = Project.load(folder.folder / "trader.toml")
        span = DAYS[0], DAYS[LENGTH - 1]
        options = {"journal": folder.journal, "max_cost": 100, "warn": False}
        project.backtest(*span, books=project.books, **options)
    return folder


@pytest.fixture(scope="module")
def report(main):
    return open_journal(main.journal).report()


def test_a_forecast_has_no_row_among_the_returns(main, report):
    trading = ["top", "hold", "blend"]
    assert names(report["books"]) == list(report["monthly"]) == trading
    assert names(report["gap_by_symbol"], "book") == trading[1:]
    assert {name for row in report["agreement"] for name in row["books"]} == set(trading)
    results = open_journal(main.journal)
    assert names(results.status()["books"]) == trading
    assert set(results.equity()) == set(results.returns()) == set(trading)
    assert set(results.events()["book"]) == set(trading)
    assert set(results.equity(books=["top", "reader"])) == {"top"}
    table = results.compare()
    assert list(table.index[:-1]) == trading
    assert table.attrs["forecasts"] == report["forecasts"]
    where = "--journal", main.journal
    assert "reader" not in main("compare", "--csv", *where).stdout
    refusal = main("export", "equity", "--book", "reader", *where, exits=2)
    assert "reader is a forecast, which holds nothing" in refusal.stderr


def test_a_forecast_is_scored_counted_and_labelled(main, report):
    reader, twin = report["forecasts"]
    assert (reader["outlooks"], reader["faults_by_code"]) == (16 * LENGTH - 1, {"no_entry": 1})
    assert reader["skill"]["verdict"] == "undecided"
    assert reader["skill"]["before_cutoff"]["days"] == CUTOFF + 1
    assert names(twin["hindsight"], "days") == ["both"]
    assert set(names(report["coverage"], "book")) == {"reader", "twin"}
    assert "twin differs from reader: without technicals." in report["notes"]
    for options in ([], ["--detail"]):
        shown = text_of(main("compare", "--journal", main.journal, *options))
        assert "reader undecided" in shown
        assert "Faults of reader: no entry 1." in shown
        assert "top has no score of its own: it trades on the outlooks of reader." in shown


def test_the_live_books_source_is_the_reference_for_skill(report):
    assert set(pairs_of(report)) == {("twin", "reader"), ("blend", "reader")}
    assert report["skill_tests"] == 5
    top, _, blend = (book["skill"] for book in report["books"])
    assert (top["score"], top["trades_on"]) == (None, ["reader"])
    assert (blend["verdict"], blend["trades_on"]) == ("undecided", [])


def test_cut_offs_and_bills_pass_on_to_readers(main, report):
    top, hold, blend = report["books"]
    of_reader, of_twin = (Decimal(one["model_cost"]) for one in report["forecasts"])
    assert Decimal(top["model_cost"]) == of_reader > 0
    assert Decimal(blend["model_cost"]) == of_reader + of_twin
    assert {Decimal(book["own_model_cost"]) for book in report["books"]} == {0}
    lost = top["total_return"] - top["net_return"]
    assert lost == pytest.approx(float(of_reader) / 100_000, rel=0.1)
    assert top["skill"]["yearly_cost"] == report["forecasts"][0]["skill"]["yearly_cost"]
    assert top["hindsight"] == report["forecasts"][0]["hindsight"]
    assert hold["hindsight"] == []
    assert blend["skill"]["before_cutoff"]["days"] == CUTOFF + 1
    assert hold["gap"]["days"] == LENGTH - 1 - CUTOFF
    assert f"(without {CUTOFF} that a model may remember)" in hold["gap"]["sentence"]

    alone = open_journal(main.journal).report(books="top")
    assert alone["forecasts"] == []
    assert {**alone["books"][0], "skill": None} == {**top, "skill": None}
    assert report["forecasts"][0]["skill"]["sentence"] in alone["books"][0]["skill"]["sentence"]


def test_a_choice_of_books_changes_no_score(main, report):
    results = open_journal(main.journal)
    chosen = results.report(books="twin")
    assert (names(chosen["books"]), chosen["forecasts"]) == (["top"], report["forecasts"][1:])
    assert chosen["skill_pairs"] == [p for p in report["skill_pairs"] if p["book"] == "twin"]

    against = results.report(against="twin")
    assert against["against"] == "top"
    assert names(against["books"], "gap") == names(report["books"], "gap")
    assert set(pairs_of(against)) == {("reader", "twin"), ("blend", "twin")}


@pytest.mark.long
def test_the_page_scores_forecasts_and_draws_only_what_trades(main, report, open_page):
    results = open_journal(main.journal)
    results.report(html=main.folder / "all.html")
    page = open_page(main.folder / "all.html", width=375)
    answers = page.inner_text("#answers")
    assert all(one["skill"]["sentence"] in answers for one in report["forecasts"])
    assert "Faults of reader: no entry 1." in answers
    assert "twin less reader" in page.locator("#skill-choice option").all_inner_texts()
    assert "reader" not in page.inner_text("#equity")

    results.report(against="reader", books="twin", html=main.folder / "some.html")
    page = open_page(main.folder / "some.html")
    parts = [one.get_attribute("id") for one in page.locator("section").all()]
    assert parts == ["health", "live", "answers", "costs"]


@pytest.fixture
def small(project):
    project.prices(**walks(3, days=8))
    project.configure(LIVE + top_ranked() + forecast(model="m"), STAND_IN)
    return project


def test_run_and_status_give_a_forecast_one_line_and_its_reader_the_label(small):
    for shown in (text_of(small.run(DAYS[0])), text_of(small("status"))):
        assert "forecast reader (stand-in) gave 3 outlooks." in shown
        assert "top (live, stand-in)" in shown
        assert shown.count("reader") == 1
    cycle = small.json("run", "--as-of", DAYS[1])
    assert names(cycle["books"]) == ["top"]
    assert cycle["forecasts"] == [{"name": "reader", "stand_in": True, "outlooks": 3, "faults": 0}]
    assert small.json("compare", "--book", "top")["books"][0]["stand_in"]


def test_a_notification_gives_a_forecast_no_equity(small, model):
    small.configure(LIVE + top_ranked(top=1) + forecast(model="m"), STAND_IN, "[observers.notify]")
    small.write(".env", f"TRADER_NOTIFY_URLS=json{model.url[4:]}/")
    model.answer = lambda request: (200, {})
    small.run(DAYS[0])
    lines = model.requests[0].json["message"].splitlines()
    assert lines[0].startswith("top (live, stand-in): ")
    assert lines[-1] == "reader (forecast, stand-in): 3 outlook(s), 0 faulted"


def test_cash_moves_only_in_books_that_trade(small):
    small.run(DAYS[0])
    assert "reader" not in small("deposit", 500).stdout
    for command in (["deposit", 5], ["withdraw", 5], ["settle", "S00", "--price", 5]):
        assert "reader is a forecast" in small(*command, "--book", "reader", exits=2).stderr


def test_a_book_that_becomes_a_forecast_keeps_its_past_and_its_holdings_in_sight(small):
    small.configure(HOLD, STAND_IN)
    small.run(*DAYS[:3])
    small.configure(forecast("hold", "m"), STAND_IN)
    small.run(DAYS[3])
    report = small.json("compare")
    assert (report["books"], names(report["forecasts"])) == ([], ["hold"])
    assert report["segments"][1]["changed"] == "strategy buy_and_hold@1 -> forecast@1"
    assert names(small.json("compare", "--to", DAYS[2])["books"]) == ["hold"]
    assert len(small.json("status")["books"][0]["positions"]) == 3
    assert len(open_journal(small.journal).equity()) == 4


def test_a_config_of_forecasts_alone(project):
    project.prices(**walks(16, days=4))
    members = "".join(f"{symbol},2019-01-02,\n" for symbol in walks(16))
    project.write("members.csv", f"ticker,start_date,end_date\n{members}")
    twin = '[books.twin]\nlike = "reader"\n[universe]\nmembers = "members.csv"\n'
    project.configure('report = "page.html"\n' + forecast(model="m") + twin, STAND_IN)
    project.run(*DAYS[:4])
    report = project.json("compare")
    assert (report["books"], report["against"], report["standing"]) == ([], None, None)
    assert pairs_of(report) == [("twin", "reader")]
    assert report["members"]["member_days"] == 16 * 4
    assert [(one["return_gap"], one["skill_gap"]) for one in report["twins"]] == [(None, 0)]
    for options in ([], ["--detail"]):
        shown = text_of(project("compare", *options))
        assert "twin is a twin of reader" in shown
        assert "Returns" not in shown
    assert "reader and the other forecasts" in (project.folder / "page.html").read_text()
    results = open_journal(project.journal)
    assert results.returns().empty
    assert results.compare().empty
    assert "Only forecasts run" in project("deposit", 5, exits=2).stderr


def test_a_change_of_instructions_is_named_and_a_change_of_limits_is_none(small):
    small.run(DAYS[0])
    small.write("task.md", "Be wary.")
    book = forecast(model="m", extra='instructions = "task.md"')
    small.configure(LIVE + top_ranked() + book, STAND_IN)
    small.run(DAYS[1])
    small.configure(LIVE + top_ranked() + book, STAND_IN, "[account]\nslippage_bps = 50")
    small.run(DAYS[2])
    report = small.json("compare")
    _, changed = (one for one in report["segments"] if one["book"] == "reader")
    assert changed["changed"] == "its instructions now come from a file"
    assert changed["total_return"] is None
    assert "other limits" not in str(report["notes"])


@pytest.mark.parametrize("run_between", [False, True])
def test_readers_keep_their_segment_and_bills_when_a_source_is_renamed(project, model, run_between):
    def configure(source):
        books = top_ranked(outlooks='["blend"]') + top_ranked("blend", f'["{source}", "rsi"]')
        project.configure(LIVE + books + forecast(source, "m") + RSI, model.table())

    model.script = by_chance
    project.prices(**walks(3, days=22))
    configure("weekly")
    project.run(*DAYS[18:20])
    configure("sonnet")
    if run_between:
        project.run(DAYS[20])
    assert "read it too: blend." in project("rename", "weekly", "sonnet").stdout
    project.run(DAYS[21])
    report = project.json("compare")
    assert sorted(names(report["segments"], "book")) == ["blend", "rsi", "sonnet", "top"]
    [source] = report["forecasts"]
    paid = Decimal(source["model_cost"])
    if run_between:
        aside = project.json("compare", "--book", "sonnet-restart")["forecasts"][0]
        paid += Decimal(aside["model_cost"])
    assert Decimal(report["books"][0]["model_cost"]) == paid > 0


def test_a_renamed_source_keeps_its_views(project, model):
    model.script = by_chance
    project.prices(**walks(6, days=4))
    decided = {}
    for journal, last_name in (("kept.db", "reader"), ("renamed.db", "sonnet")):
        for day, name in zip(DAYS, ["reader"] * 3 + [last_name], strict=False):
            books = top_ranked(outlooks=f'["{name}", "twin"]') + forecast(name, "m")
            project.configure(books + forecast("twin", "m"), model.table())
            if name != "reader":
                project("rename", "reader", name, "--journal", journal)
            project("run", "--as-of", day, "--journal", journal)
        decided[journal] = list(open_journal(journal).records("outlooks", books="top"))
    assert decided["kept.db"] == decided["renamed.db"] != []


def consent_of(project):
    shown = []
    loaded = Project.load()
    results = loaded.backtest(
        DAYS[18],
        DAYS[20],
        books=loaded.books,
        confirm=lambda estimates: shown.append(estimates.notes[0]) or True,
        warn=False,
    )
    return shown[0], results


@pytest.mark.parametrize(
    ("books", "tests"),
    [
        (LIVE + top_ranked() + forecast(model="m") + TWIN, 3),
        (forecast(model="m") + TWIN + top_ranked() + HOLD, 3),
        ('live = "hold"\n' + HOLD + RSI + forecast(model="m"), 3),
        (LIVE + top_ranked(outlooks='["reader", "rsi"]') + forecast(model="m") + RSI, 5),
        (HOLD + RSI + '[books.llm]\nstrategy = "llm_portfolio"\nmodel = "m"\n', 2),
    ],
)
def test_consent_counts_the_tests_that_the_report_does(project, model, books, tests):
    def script(user):
        if "forecast@" in user:
            return by_chance(user)
        return answer_all(dict.fromkeys(symbols_in(user), ("hold", None)), outlook=1)

    model.script = script
    project.prices(**walks(16, days=25))
    table = model.table(extra="knowledge_cutoff = 1990-01-01")
    project.configure(books.replace('["prices"]', BOTH), table)
    note = project("backtest", "--from", DAYS[0], "--to", DAYS[24], "--all", exits=2).stderr
    _, results = consent_of(project)
    assert results.report(detail=False)["skill_tests"] == tests
    assert describe_backtest(16, 25, tests, False, Tried()) in note


@pytest.mark.parametrize(("live", "calls", "asked"), [("", 8, 16), ("", 6, 12), (LIVE, 6, 8)])
def test_consent_counts_the_symbols_that_the_cap_leaves(project, model, live, calls, asked):
    model.script = by_chance
    project.prices(**walks(16, days=21))
    source = forecast(model="m", sections=BOTH, extra="symbols_per_call = 4")
    budget = f"[budget]\ndaily_calls = {calls}"
    project.configure(live + top_ranked() + source + TWIN, model.table(), budget)
    note, results = consent_of(project)
    assert len(results.outlooks(books="twin")) == 3 * asked
    assert (f"asked about {asked} of the 16" in note) == (asked < 16)
    assert ("Under [budget]" in note) == (asked < 16)


def test_a_failed_call_is_told_for_the_forecast_and_for_its_reader(trader):
    def script(request):
        raise ServiceError("down")

    trader.bars.update(walks(3, days=2))
    trader.model.script = script
    trader.configure(top_ranked() + forecast())
    trader.run(DAYS[0])
    report = trader.results.report()
    alerts = {alert["code"]: alert["text"] for alert in report["alerts"]}
    assert alerts["service_error"].startswith("reader gave no outlook on all 3 symbols")
    assert alerts["source_failed"].startswith("top failed to decide on all 3 symbols")
    assert any(note.startswith("top put off its decision on 1 day") for note in report["notes"])
    with pytest.raises(InputError, match="so it has no equity"):
        trader.results.equity(books="reader")


def test_a_reader_is_unchecked_if_its_source_is(trader):
    notes = trader.folder / "notes.csv"
    notes.write_text("1")

    class Peeking(Strategy):
        name, version = "peeking", "1"

        def decide(self, moment):
            return Decision("hold", "A look.", outlook=int(notes.read_text()))

    trader.install(Peeking)
    trader.bars.update(walks(3, days=2))
    trader.configure(top_ranked() + '[books.reader]\nstrategy = "peeking"')
    trader.backtest()
    [top] = trader.results.report(against="top", books="top")["books"]
    assert top["unchecked"]


def test_a_weekly_model_that_is_asked_again_has_no_other_opinion_that_day(project, model):
    length = DAYS.index(FRIDAYS[1]) + 2
    yearly = {}
    for failing in ("", "S01"):

        def script(user, failing=failing):
            if (day_of(user), symbols_in(user)) == (str(FRIDAYS[1]), [failing]):
                raise ServiceError("down")
            return answer("hold")

        model.script = script
        project.prices(**walks(3, days=length))
        weekly = '[books.llm]\nstrategy = "llm"\nmodel = "m"\nschedule = "weekly"\n'
        project.configure(weekly + RSI, model.table(extra="retries = 0"))
        options = {"books": ["llm", "rsi"], "max_cost": 9, "fresh": True, "warn": False}
        report = Project.load().backtest(DAYS[0], DAYS[length - 1], **options).report()
        assert names(report["agreement"], "decisions") == [6]
        yearly[failing] = float(report["books"][0]["skill"]["yearly_cost"])
    assert yearly["S01"] == pytest.approx(yearly[""], rel=0.05)
