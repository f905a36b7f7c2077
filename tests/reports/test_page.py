"""The page in a real browser, the short report, and what both say is wrong."""

import webbrowser
from datetime import UTC, datetime, timedelta

import pytest

from support.project import LLM_BOOK, RULE_BOOKS, STAND_IN
from support.project import Project as Folder
from trader_core.report.page import trade_chart
from trader_core.research import Project, open_journal
from trader_core.testing import flat_bars, random_walk

DAYS = random_walk(300).dates.tolist()
SECTIONS = 'sections = ["position", "technicals", "news"]\n'
CONFIG = f"""live = "llm"
[data]\nbars = "files"\n[feeds.files]\nbars = "prices"
[limits]\nstop_loss_pct = 10\nmax_positions = 4\n{STAND_IN}{LLM_BOOK}{SECTIONS}{RULE_BOOKS}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project = Folder(tmp_path_factory.mktemp("page"))
    project.prices(**{f"S{seed:02}": random_walk(300, seed=seed) for seed in range(16)})
    project.configure(CONFIG)
    where = "--config", project.folder / "trader.toml", "--journal", project.folder / "a.db"
    project("backtest", "--from", DAYS[260], "--to", DAYS[-1], "--all", *where)
    project("replay", "--without", "technicals", "--sample", 10, *where)
    project("compare", "--html", project.folder / "page.html", *where)
    return project.folder


@pytest.mark.parametrize("width", [1280, 375])
def test_its_six_parts(folder, open_page, width):
    page, results = open_page(folder / "page.html", width), open_journal(folder / "a.db")
    report = results.report()
    parts = {one.get_attribute("id"): one.inner_text() for one in page.locator("section").all()}
    assert list(parts) == ["health", "answers", "live", "equity", "trades", "costs"]
    assert "a.db is a backtest" in parts["health"]
    [live, *_] = results.status()["books"]
    assert f"{float(live['equity']):,.2f}" in parts["live"]
    assert live["positions"]
    assert all(f"{float(held['stop']):.2f}" in parts["live"] for held in live["positions"])
    assert report["books"][0]["skill"]["sentence"] in parts["answers"]
    assert "rsi, bollinger and turtle are undecided against llm" in parts["answers"]
    assert report["books"][1]["gap"]["sentence"] in page.text_content("#answers")
    assert page.locator("#answers .scatterlayer .trace").count() == 6
    assert f"{report['monthly']['llm']['2021-02']:+.1%}" in parts["equity"]
    assert f"Prompts are included for all of these, back to {DAYS[260]}" in parts["trades"]
    for words in ("Trading costs", "news", "max_positions", "without technicals"):
        assert words in parts["costs"]


def test_a_click_on_a_trade_shows_its_reason_prompt_and_reply(folder, open_page):
    page, results = open_page(folder / "page.html"), open_journal(folder / "a.db")
    trade = next(results.records("trades", books="llm"))
    for box in page.locator("#toggles input").all()[1:]:
        box.uncheck()
    page.locator("#toggles input").first.click(click_count=2)
    page.select_option("#symbol", trade["symbol"])
    page.locator("#prices .point").first.hover(force=True)
    page.locator("#prices .point").first.click(force=True)
    story, shown = (
        results.why(trade["decision"]),
        page.wait_for_selector("dialog[open]").inner_text(),
    )
    assert all(story[key] in shown for key in ("reason", "user", "reply", "prompt_hash"))


def test_the_keyboard_toggles_zooms_sorts_and_opens(folder, open_page, expect):
    page = open_page(folder / "page.html", color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
    lines = page.locator("#curves .scatterlayer .trace")
    axis = page.locator("#curves .xaxislayer-above").last
    expect(lines).to_have_count(10)
    whole = axis.text_content()
    page.locator("#toggles input").nth(1).press("Space")
    expect(lines).to_have_count(8)
    page.get_by_role("button", name="1 month").press("Enter")
    expect(axis).not_to_have_text(whole)

    page.locator("#equity").get_by_role("button", name="Total return").press("Enter")
    cells = page.locator("#equity table").first.locator("td:nth-child(2)").all_inner_texts()
    returns = [float(cell.rstrip("%")) for cell in cells]
    assert returns == sorted(returns, reverse=True)

    page.locator("#fills tr", has_text="llm").get_by_role("button").first.press("Enter")
    assert "Template: frame@1" in page.inner_text("dialog[open]")
    page.keyboard.press("Escape")
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_it_says_how_far_back_its_prompts_go(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(trade_chart, "_MOST_PROMPT_CHARS", 5000)
    open_journal(folder / "a.db").report(html=tmp_path / "short.html")
    assert "Prompts are included for the trades decided after 2021-0" in (
        (tmp_path / "short.html").read_text()
    )


def codes(project):
    return [alert["code"] for alert in project.json("compare")["alerts"]]


def test_each_run_rewrites_a_page_that_begins_with_what_is_wrong(project, open_page):
    project.prices(A=random_walk(300), B=random_walk(300, seed=1))
    project.configure(f'report = "today.html"\n{CONFIG}')
    project.run(DAYS[280])
    assert "Nothing is wrong" in open_page(project.folder / "today.html", 375).inner_text("#health")
    project("halt")
    assert "Halted" in (project.folder / "today.html").read_text()
    project.configure(f'report = "today.html"\n{CONFIG}[budget]\ndaily_calls = 0')
    project.run(DAYS[283], exits=1)
    assert codes(project) == ["halted", "spending_cap"]
    shown = open_page(project.folder / "today.html", 375).inner_text("#health")
    assert f"llm failed to decide on all 2 symbols on {DAYS[283]}" in shown
    assert project("compare").stdout.startswith("Needs your attention\n- Halted")


def test_a_page_that_cannot_be_written_is_a_fault_and_the_run_stands(project):
    project.prices(A=flat_bars(2))
    project.configure('report = "nowhere/a.html"', RULE_BOOKS)
    assert "The page was not rewritten" in project.run(DAYS[0], exits=1).stderr
    assert (len(project.json("decisions")), codes(project)) == (3, ["report_failed"])


def test_a_failed_backup_and_a_run_that_could_not_start_show(project):
    project.prices(A=flat_bars(2))
    project.configure('report = "a.html"', RULE_BOOKS)
    project.run(DAYS[0])
    (project.folder / f"trader.db-backup-{DAYS[1]}").mkdir()
    project.run(DAYS[1], exits=1)
    assert codes(project) == ["backup_failed"]
    project.write("prices/A.csv", "Nonsense")
    project.run(DAYS[1], exits=2)
    assert "The last run failed." in (project.folder / "a.html").read_text()


def test_a_journal_that_is_no_longer_run_has_missed_days(project):
    start = datetime.now(UTC).date() - timedelta(days=40)
    project.prices(A=(bars := random_walk(5, start=start)))
    project.configure(RULE_BOOKS)
    evening = datetime.combine(bars.day(-1), datetime.max.time(), UTC)
    Project.load().run(clock=lambda: evening)
    assert codes(project) == ["missed_days"]


def test_a_holding_that_lacks_the_stop_of_the_limits(project):
    project.prices(A=flat_bars(3))
    book = 'live = "a"\n[books.a]\nstrategy = "buy_and_hold"\n'
    project.configure(book)
    project.run(*DAYS[:2])
    assert codes(project) == []
    project.configure(book, "[limits]\nstop_loss_pct = 10")
    project.run(DAYS[2])
    assert codes(project) == ["no_stop"]


def test_forty_books_fit_two_screens_and_open_shows_the_page(project, monkeypatch):
    project.prices(A=random_walk(300))
    project.configure(
        *(f'[books.b{n}]\nstrategy = "rsi_revert"\nperiod = {n}' for n in range(2, 42))
    )
    project("backtest", "--from", DAYS[250], "--to", DAYS[-1], "--journal", "trader.db")
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    lines = project("compare", "--open").stdout.splitlines()
    assert (len(lines) <= 70, max(map(len, lines)) <= 80) == (True, True)
    assert opened == [(project.folder / "trader.html").as_uri()]
    assert all(f"b{n} is " in project("compare", "--detail").stdout for n in (3, 41))
