"""Does as the first tutorial and each how-to page say."""

import json
import re
import shlex
import shutil
import tomllib
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from support import made_up_skill as skill
from support.alpaca_made_up import add_bars, add_news, made_up_symbols
from support.alpaca_server import KEYS, AlpacaServer
from support.batch_server import BatchServer
from support.floor import Floor, at
from support.forecasts import by_chance
from support.project import Project
from support.tool_server import ToolServer
from trader_core.config.file import merged

DOCS = Path(__file__).parents[2] / "docs"
MON, TUE, WED = (date(2024, 3, day) for day in (4, 5, 6))


def parts(page):
    """Return the language and the text of each code block, by the heading above it."""
    sections = re.split(r"^## (.*)", (DOCS / page).read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {
        heading: re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
        for heading, text in zip(["", *sections[1::2]], sections[::2], strict=True)
    }


def inline(value):
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{json.dumps(k)} = {inline(v)}' for k, v in value.items())} }}"
    return json.dumps(value)


def edit(changes):
    config = Path("trader.toml")
    settings = merged(tomllib.loads(config.read_text()), changes)
    config.write_text("".join(f"{key} = {inline(value)}\n" for key, value in settings.items()))


def follow(project, *sections, then=None):
    """`then` is put on top of each edit of the config. Return all that was printed."""
    shown = ""
    for language, text in (block for section in sections for block in section):
        if language == "toml":
            edit(merged(tomllib.loads(text), then or {}))
        for program, *arguments in map(shlex.split, text.splitlines()) if language == "sh" else ():
            if program == "cp":
                shutil.copy(*arguments)
            else:
                shown += project(*arguments, input="y\n").stdout
    return " ".join(shown.split())


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    Project(folder)("demo", folder)
    return folder


@pytest.fixture
def demo(project, demo_folder):
    shutil.copytree(demo_folder, project.folder, dirs_exist_ok=True)
    return project


def test_your_first_comparison(demo):
    sections = parts("tutorials/first-comparison.md")
    assert sections.pop("Make a record") == [("sh", "trader demo playground\ncd playground\n")]
    shown = follow(demo, *sections.values())
    for words in (
        "Nothing is wrong",
        "turtle are undecided",
        "<technicals>",
        "no_technicals is und",
    ):
        assert words in shown


def test_does_a_section_help(demo):
    shown = follow(demo, *parts("how-to/does-a-section-help.md").values())
    assert re.search("without technicals .* Position .* without is undecided against llm", shown)


def test_will_a_cheaper_model_do(demo, model):
    at_loopback = {"models": {"haiku": {"base_url": model.url}}}
    shown = follow(demo, *parts("how-to/try-a-cheaper-model.md").values(), then=at_loopback)
    assert re.search("30 decisions, .* with model haiku .* cheap has taken over the account", shown)
    assert len(model.prompts) == 30 + 4 + 4


def test_an_answer_tonight(project, clock):
    """With 16 symbols, and a cut-off that leaves 25 days."""
    sections = {
        heading: [(language, text.replace("2026-07-01", "2026-11-25")) for language, text in blocks]
        for heading, blocks in parts("how-to/an-answer-tonight.md").items()
    }
    follow(project, sections["Write the config"])
    clock.now = datetime(2027, 1, 2, 12, tzinfo=UTC)
    symbols, last = made_up_symbols(16), date(2026, 12, 31)
    rows = "".join(f"{symbol},Made-up,2020-01-02\n" for symbol in symbols)
    project.write("sp500.csv", f"Symbol,Sector,Date added\n{rows}")
    project.write(".env", "".join(f"{name}={value}\n" for name, value in KEYS.items()))
    with AlpacaServer() as alpaca, BatchServer(by_chance) as model:
        add_bars(alpaca.market, [*symbols, "SPY"], date(2025, 4, 1), last)
        add_news(alpaca.market, symbols, date(2026, 11, 1), last, per_day=2)
        haiku = {"base_url": model.url, "knowledge_cutoff": "2026-11-24"}
        edit({"feeds": {"alpaca": alpaca.settings}, "models": {"haiku": haiku}})
        [(_, command)] = sections["Ask"]
        assert follow(project, sections["See what it will cost"]).endswith(command.strip())
        shown = follow(project, sections["Ask"], sections["Read the verdict"])
        assert re.search(r"reader undecided .* 23 16 no_news undecided .* top20 \(live\)", shown)
        assert (len(model.billed), len(model.batches), model.prompts) == (3 * 25, 2, [])
        fetched = len(alpaca.requests)
        shown = follow(project, sections["Trade it many ways"])
        assert re.search("slippage_bps .* monthly", shown)
        assert (len(model.billed), len(alpaca.requests)) == (3 * 25, fetched)
    decisions = project.json("decisions", "--journal", "backtest.db", "--book", "top20")
    assert "filled" in {decision["outcome"] for decision in decisions}
    assert "blocked" not in {decision["outcome"] for decision in decisions}
    assert "cut_to_cap" not in str(decisions)


def test_analyse_in_pandas(demo, capsys):
    names = {}
    for blocks in parts("how-to/analyse-in-pandas.md").values():
        for _, code in blocks:
            exec(code, names)
    assert (names["quarters"].shape, names["alike"].loc["llm", "llm"]) == ((5, 4), 1)
    assert names["by_symbol"]["count"].sum() == len(names["trips"]) > 0
    assert "Template: frame@1" in capsys.readouterr().out
    assert names["blocked"]["min_confidence"] > 0


@pytest.fixture
def floor(project, monkeypatch):
    """The commands' clock stands at the evening of the floor's day."""

    class Evening(datetime):
        @classmethod
        def now(cls, tz=None):
            return at(floor.day, 18).astimezone(tz)

    monkeypatch.setattr("trader_core.common.clock.datetime", Evening)
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with AlpacaServer(cash=10_000) as server:
        floor = Floor(project, server)
        floor.configure()
        floor.plan(AAA="buy")
        floor.session(MON, AAA=100)
        yield floor


def test_go_live(floor):
    project, sections = floor.project, parts("how-to/go-live.md")
    config = project.folder / "trader.toml"
    config.write_text(
        re.sub(r"\[broker\].*?(?=\[account\])", "", config.read_text(), flags=re.DOTALL)
    )
    follow(project, sections["The simulator"])
    assert floor.orders("buy") == []
    floor.session(TUE, AAA=100)
    follow(project, sections["Paper"], then={"broker": floor.server.settings})
    floor.session(WED, AAA=100)
    assert (floor.account.positions, len(floor.stops())) == ({"AAA": 10}, 1)
    with AlpacaServer(cash=50_000) as real:
        real.trade_session(WED, {"AAA": (100, 101, 100, 100)})
        follow(project, sections["Real money"], then={"broker": real.settings})
        assert [order.quantity for order in floor.orders("sell")] == [10]
        assert [order.quantity for order in real.account.open_orders() if order.side == "buy"] == [
            5
        ]
        assert project("run", exits=2)
        follow(project, sections["Stopping"])
        assert real.account.open_orders() == []


@pytest.mark.parametrize("way", ["If you have a backup", "If you have none"])
def test_recover_a_journal(floor, way):
    project, sections = floor.project, parts("how-to/recover-a-journal.md")
    floor.evening(MON)
    floor.evening(TUE, "buy")
    floor.evening(WED)
    for path in project.folder.glob("trader.db*" if "none" in way else "trader.db"):
        path.unlink()
    assert "recover" in project("run", exits=2).stderr
    follow(project, sections[way], sections["Check it"])
    assert (floor.held(), len(floor.orders("buy"))) == ({"AAA": 10}, 1)
    floor.assert_equal_to_the_broker()


def test_from_a_verdict_to_a_book_that_trades_it(project):
    project("demo", "--skill", ".")
    sections = parts("how-to/trade-a-verdict.md")
    shown = follow(project, sections.pop("Read its sheet"))
    [(_, quoted)] = parts("reference/sheet.md")[""]
    assert shown.startswith(" ".join(quoted.split()))
    assert 'top = 10 and rebalance = "weekly"' in shown
    follow(project, sections["Add the book"], sections["Backtest it"])
    report = project.json("compare", "--journal", "backtest.db")
    assert report["books"][0]["total_return"] > report["equal_weight"]["total_return"] + 0.1
    follow(project, sections["Let it trade"])
    assert "best (live" in project("run", "--as-of", "2024-06-28").stdout


def test_is_my_agent_better_than_one_call(project):
    """On made-up days, with a model that has an edge only as a judge."""

    def foreseeing(user, row):
        return skill.TRUTH[row]

    def script(seen):
        if not seen.schema:
            return "A case."
        mind = foreseeing if "<bear>" in seen.user else skill.guessing
        return skill.reply_of(mind, seen.user)

    sections = {
        heading: [
            (kind, text.replace("2026-07-01", "2020-05-01").replace("2026-09-30", "2020-06-12"))
            for kind, text in blocks
        ]
        for heading, blocks in parts("how-to/is-my-agent-better.md").items()
    }
    project.prices(**skill.BARS)
    with ToolServer(script) as server:
        project.configure(server.table("haiku", extra='knowledge_cutoff = "2020-01-01"'))
        answer = sections.pop("Get the answer")
        assert "Call 3 to haiku: reply" in follow(project, *sections.values())
        shown = follow(project, answer)
    figures = re.compile(r"\d[\d,.]*\d")
    assert figures.sub("N", answer[-1][1].strip()) in figures.sub("N", shown)
    assert "agent costs $36.29 a year more." in shown
