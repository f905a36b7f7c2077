"""What the page, `status` and `compare` say is wrong, and when they say that nothing is."""

from datetime import UTC, date, datetime, time, timedelta

import pytest

from support.project import RULE_BOOKS
from trader_core import Decision, Guard, Strategy
from trader_core.testing import answer, flat_bars, random_walk

DAYS = flat_bars(40).dates.tolist()
FRIDAY, MONDAY = date(2020, 1, 10), date(2020, 1, 13)
CONFIG = f'live = "rsi"\nreport = "today.html"\n{RULE_BOOKS}'
LLM = '[books.llm]\nstrategy = "llm"\nmodel = "scripted"\n'


def evening(day):
    return datetime.combine(day, time(22), UTC)


@pytest.fixture
def daily(project, clock):
    """Runs in the evening of each day that it is given, as a scheduler does."""
    project.prices(A=random_walk(40), B=random_walk(40, seed=1))
    project.configure(CONFIG)

    def run(*days, exits=0):
        for day in days:
            clock.now = evening(day)
            project("run", exits=exits)

    return run


@pytest.fixture
def banner(project, clock, open_page):
    """Returns the text at the top of the config's page, as a browser shows it at that time."""
    return lambda: open_page(project.folder / "today.html", now=clock.now).inner_text("#health")


def in_the_terminal(project):
    return [" ".join(project(command).stdout.split()) for command in ("status", "compare")]


@pytest.mark.parametrize(
    ("mistake", "cause"), [("perod = 3", "perod"), ("period = = 3", "not valid TOML")]
)
def test_a_run_that_could_not_start_shows_until_one_succeeds(
    project, daily, banner, mistake, cause
):
    daily(DAYS[0])
    assert "Nothing is wrong" in banner()
    project.configure(CONFIG + mistake)
    daily(DAYS[1], exits=2)
    assert cause in banner()

    project.configure(CONFIG)
    project("deposit", 100)
    for shown in (banner(), *in_the_terminal(project)):
        assert "The last run failed." in shown
        assert cause in shown
        assert "It ordered nothing." in shown
        assert "Nothing is wrong" not in shown

    daily(DAYS[1])
    assert all("Nothing is wrong" in shown for shown in (banner(), *in_the_terminal(project)))


@pytest.mark.parametrize(
    "lines",
    [
        'jornal = "paper.db"\nreport = "today.html"',
        'journal = "paper.db"\nreport = "today.html # x',
    ],
)
def test_a_typo_in_the_journals_or_the_pages_own_line_shows_too(project, daily, banner, lines):
    project.configure('journal = "paper.db"', CONFIG)
    daily(DAYS[0])
    project.configure(lines, RULE_BOOKS)
    daily(DAYS[1], exits=2)
    assert "The last run failed." in banner()
    project("halt", "--journal", "paper.db")
    assert "Halted" in banner()


def codes(project):
    return [alert["code"] for alert in project.json("status")["alerts"]]


def test_a_wrong_day_is_no_failed_run(project, daily):
    daily(DAYS[3])
    for day in (DAYS[0], DAYS[30]):
        project.run(day, exits=2)
    assert codes(project) == []


def test_runs_that_never_decide_earn_no_tick(project, daily, clock):
    daily(DAYS[0])
    for day in DAYS[2:5]:
        clock.now = datetime.combine(day, time(16), UTC)
        project("run", exits=(0, 1))
        assert "missed_days" in codes(project)


def test_an_observer_that_failed_shows(project, daily, banner):
    project.write(
        "dead.py",
        """
        from trader_core import hookimpl

        @hookimpl
        def trader_cycle_finished(cycle):
            raise ConnectionError("no route")
        """,
    )
    project.configure('plugins = ["dead.py"]', CONFIG, "[observers.dead]")
    daily(DAYS[0], exits=1)
    assert "no route" in banner()
    assert codes(project) == ["observer_failed"]


def test_an_error_after_an_order_was_sent_does_not_say_that_none_was(floor, monkeypatch):
    monkeypatch.setattr("trader_core.engine.run.record_sectors", fail_otherwise)
    with pytest.raises(Exception, match="midway"):
        floor.evening(FRIDAY, "buy")
    [alert, *_] = floor.project.json("status")["alerts"]
    assert floor.orders("buy")
    assert "midway through its orders" in alert["text"]
    assert "ordered nothing" not in alert["text"]


def fail_otherwise(*arguments):
    raise RuntimeError("unforeseen")


def test_a_repeat_of_the_day_does_not_clear_a_failed_guard(trader):
    class Broken(Guard):
        name, version = "broken", "1"
        review = fail_otherwise

    trader.install(Broken)
    trader.bars["A"] = flat_bars(2)
    trader.configure('[guards.broken]\n[books.a]\nstrategy = "buy_and_hold"')
    for _ in range(2):
        trader.run(DAYS[0])
        assert [alert["code"] for alert in trader.results.status()["alerts"]] == ["guard_failed"]


def test_a_weekly_rule_that_raised_twice_decides_once_it_is_mended(trader):
    mended = MONDAY + timedelta(days=2)

    class Raising(Strategy):
        name, version = "raising", "1"

        def decide(self, moment):
            return Decision("buy", "") if moment.day >= mended else fail_otherwise()

    trader.install(Raising)
    trader.bars["A"] = flat_bars(20)
    trader.configure('[books.a]\nstrategy = "raising"\nschedule = "weekly"')
    for day in (FRIDAY, MONDAY, MONDAY + timedelta(days=1), mended):
        trader.run(day)
        assert bool(trader.results.status()["alerts"]) == (day < mended)


def test_a_damaged_journal_takes_the_tick_off_the_page(project, daily, banner):
    daily(DAYS[0])
    project.journal.write_bytes(project.journal.read_bytes()[:5000])
    daily(DAYS[1], exits=2)
    assert "The last run failed." in banner()
    assert "Nothing is wrong" not in banner()


def test_a_healthy_page_warns_by_itself_three_days_on(project, daily, banner, clock):
    daily(DAYS[2])
    clock.now = evening(DAYS[3])
    assert "Nothing is wrong" in banner()
    clock.now = evening(DAYS[2]) + timedelta(days=3)
    for shown in (banner(), *in_the_terminal(project)):
        assert "A run is overdue." in shown
        assert "Run trader run now" in shown.replace("`", "")
        assert "Nothing is wrong" not in shown


def test_a_weekend_makes_no_run_overdue(daily, banner, clock):
    daily(FRIDAY)
    clock.now = evening(MONDAY)
    assert "Nothing is wrong" in banner()


def test_a_page_that_stays_open_loses_its_tick(project, daily, clock, open_page, expect):
    daily(DAYS[2])
    page = open_page(project.folder / "today.html", now=clock.now)
    page.clock.set_fixed_time(clock.now + timedelta(days=3))
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#health h2")).to_contain_text("1 thing needs your attention")


def test_a_missed_day_becomes_a_note_once_runs_go_on(project, daily, clock, open_page):
    daily(DAYS[0], *DAYS[2:14])
    page = open_page(project.folder / "today.html", now=clock.now)
    assert "Nothing is wrong" in page.inner_text("#health")
    page.click("#health summary")
    assert f"no book decided on {DAYS[1]}. Earlier orders and stops went on" in page.inner_text(
        "#health"
    )
    assert project.json("status")["alerts"] == []


def fail(request):
    raise TimeoutError


def test_a_model_that_failed_is_an_alert_with_advice_and_then_a_note(trader, page_of):
    trader.bars.update(A=flat_bars(3), B=flat_bars(3))
    trader.configure(LLM)
    trader.model.script = fail
    trader.run(DAYS[0])
    shown = page_of(trader.journal).inner_text("#health")
    assert f"llm failed to decide on all 2 symbols on {DAYS[0]}" in shown
    assert "It traded none of those, and its stops stay." in shown
    assert "run trader run again before the next open" in shown

    trader.model.script = lambda request: answer("hold")
    trader.run(DAYS[1])
    page = page_of(trader.journal)
    assert "Nothing is wrong" in page.inner_text("#health")
    assert "llm had 2 failed decisions" in page.text_content("#health details")


def test_a_weekly_book_that_failed_on_friday_alerts_until_it_has_decided(trader, page_of):
    trader.bars["A"] = flat_bars(20)
    trader.configure(f'{LLM}schedule = "weekly"')
    trader.run(FRIDAY - timedelta(days=1))
    trader.model.script = fail
    for day in (FRIDAY, MONDAY):
        trader.run(day)
        assert "llm failed to decide" in page_of(trader.journal).inner_text("#health")
    trader.model.script = lambda request: answer("buy")
    trader.run(MONDAY + timedelta(days=1))
    page = page_of(trader.journal)
    assert "Nothing is wrong" in page.inner_text("#health")
    assert "Orders for the next open" in page.inner_text("#live")


def test_another_journal_leaves_the_page_alone_and_each_page_names_its_own(
    project, daily, clock, open_page, page_of
):
    daily(DAYS[0])
    written = (project.folder / "today.html").read_bytes()
    clock.now = evening(DAYS[5])
    project("run", "--journal", "other.db")
    project("backtest", "--from", DAYS[0], "--to", DAYS[4], "--journal", "past.db")
    assert (project.folder / "today.html").read_bytes() == written
    heading = open_page(project.folder / "today.html").inner_text("header")
    assert "trader.db, a journal of daily runs" in heading

    shown = page_of(project.folder / "past.db").inner_text("body")
    assert "past.db, a backtest" in shown
    assert not any(words in shown for words in ("The live book", "Nothing is wrong"))
