"""Replays of forecasts and of prompts with instructions, and the commands that show them."""

import json
from decimal import Decimal

import pytest

from support.forecasts import DAYS, by_chance, forecast, outlook_on, top_ranked, walks
from support.model_server import day_of
from support.project import LLM_BOOK
from trader_core.testing import answer, answer_all, answer_outlooks, random_walk, symbols_in

READER = forecast(model="m", sections='["prices", "technicals"]', extra="symbols_per_call = 4")
IN_BACKTEST = ("--journal", "backtest.db")


def led_by_technicals(user):
    """Outlooks by symbol and day, which are all 0 without that section."""
    if "<symbol " not in user:
        return answer("hold")
    if "<technicals>" in user:
        return by_chance(user)
    return answer_outlooks(dict.fromkeys(symbols_in(user), 0))


@pytest.fixture
def record(project, model):
    def backtest(*books):
        model.script = led_by_technicals
        project.prices(**walks(12, days=4))
        project.configure(*books, model.table())
        project("backtest", "--from", DAYS[0], "--to", DAYS[3], "--all", "--yes")
        return lambda *options, **more: project.json(
            "replay", *options, "--yes", *IN_BACKTEST, **more
        )

    return backtest


def test_a_replay_counts_changed_outlooks_and_asks_each_call_once(project, model, record):
    replay = record(READER)
    report = replay("--without", "technicals")
    recorded = [outlook_on(symbol, day) for day in DAYS[:4] for symbol in walks(12, days=1)]
    assert (report["compared"], report["replayed"], report["new_calls"]) == ("outlooks", 48, 24)
    assert len(model.prompts) == 12 + 24
    assert report["changed"] == len(report["changes"]) == sum(map(bool, recorded))
    assert report["distance"]["mean"] == pytest.approx(sum(map(abs, recorded)) / 48)
    assert report["outlook_shift"] == pytest.approx(-sum(recorded) / 48)
    assert (report["noise_floor"], report["distance"]["noise_floor"]) == (0, 0)
    assert report["above_noise"] is report["distance"]["above_noise"] is True
    assert not {"position", "actions", "later", "forecasts"} & report.keys()
    assert Decimal(report["spent"]) == sum(Decimal(u["cost"]) for u in report["usage"].values())
    for row in report["changes"]:
        assert (row["old"], row["new"]) == (outlook_on(row["symbol"], row["date"]), 0)

    shown = project("replay", "--without", "technicals", *IN_BACKTEST).stdout
    assert "48 outlooks of forecasts" in shown
    assert "position" not in shown.lower()
    assert len(model.prompts) == 12 + 24


def test_a_model_that_wavers_as_much_unprompted_is_within_noise(model, record):
    replay = record(READER)
    model.script = lambda user: answer_outlooks(
        {s: -outlook_on(s, day_of(user)) for s in symbols_in(user)}
    )
    report = replay("--without", "prices")
    assert report["change_rate"] == report["noise_floor"] > 0.5
    assert report["reversed"] == report["changed"]
    assert report["above_noise"] is report["distance"]["above_noise"] is False


def test_a_faulted_entry_is_no_change(model, record):
    replay = record(READER)
    model.script = lambda user: by_chance(user).replace("S03", "ELSE")
    report = replay("--model", "m")
    assert (report["replayed"], report["faults"], report["changed"]) == (48, 4, 0)


def test_a_sample_takes_whole_calls_and_a_symbol_only_its_own_entries(record):
    replay = record(READER)
    once = ("--without", "prices", "--no-floor")
    sample = replay(*once, "--sample", 7)
    assert (sample["replayed"], sample["new_calls"]) == (8, 2)
    assert replay(*once, "--symbol", "S03")["replayed"] == 4
    assert replay(*once, "--id", 5)["replayed"] == 1


def test_forecasts_and_books_that_trade_are_reported_apart(project, record):
    trading = LLM_BOOK + 'sections = ["technicals"]\nuniverse = { symbols = ["S01"] }'
    replay = record(READER, trading)
    report = replay("--ablate")
    assert (report["compared"], report["replayed"], report["changed"]) == ("actions", 4, 0)
    sections = report["forecasts"]["sections"]
    ranked = [(row["section"], row["distance"]["above_noise"]) for row in sections]
    assert ranked == [("technicals", True), ("prices", False)]
    shown = project("replay", "--ablate", *IN_BACKTEST).stdout
    assert shown.count("left out in turn") == 2
    kept = project.json("compare", *IN_BACKTEST)["latest_replay"]["effects"]
    assert [(effect["change"], effect["above_noise"]) for effect in kept] == [
        ("without technicals", False),
        ("forecasts without technicals", True),
        ("forecasts without prices", False),
    ]


@pytest.mark.parametrize(
    ("strategy", "reply"),
    [
        ("forecast", answer_outlooks({"S00": 1})),
        ("llm", answer("hold")),
        ("llm_portfolio", answer_all({"S00": ("hold", None)})),
    ],
    ids=["forecast", "llm", "llm_portfolio"],
)
def test_instructions_are_replayed_as_recorded_or_as_they_are_today(
    project, model, strategy, reply
):
    def replay(*options):
        before = len(model.prompts)
        report = project.json("replay", *options, "--yes")
        sent = model.received("POST")[before:]
        return report, {request.json["system"].partition("\n")[0] for request in sent}

    model.script = lambda user: reply
    project.prices(**walks(1, days=1))
    keys = 'sections = ["prices", "technicals"]\ninstructions = "task.md"'
    project.configure(LLM_BOOK.replace('"llm"', f'"{strategy}"') + keys, model.table())
    task = project.write("task.md", "Be wary.")
    project.run(DAYS[0])

    task.write_text("Dare.")
    assert replay("--without", "prices")[1] == {"Be wary."}
    report, tasks = replay("--diff")
    assert tasks == {"Dare."}
    assert "-Be wary.\n+Dare." in report["diffs"][0]["diff"]
    [versions] = report["new_versions"]
    assert versions.count(f"{strategy}@") == versions.count("+") == 2

    task.unlink()
    assert replay("--ablate")[1] == {"Be wary."}
    report, _ = replay("--diff")
    assert report["diffs"] == []
    assert "task.md" in report["notes"][0]


def test_why_shares_the_cost_of_a_call_and_leads_from_a_trade_to_its_source(project, record):
    record(READER, top_ranked())
    buy = project.json("decisions", "--book", "top", *IN_BACKTEST)[0]
    assert buy["priority"] in (-1, -2)
    [source] = project.json("why", buy["id"], *IN_BACKTEST)["sources"]
    story = project.json("why", source["decision"], *IN_BACKTEST)
    assert (story["book"], story["date"], story["symbol"]) == ("reader", buy["date"], buy["symbol"])
    assert story["outlook"] == source["outlook"] == outlook_on(buy["symbol"], buy["date"])
    assert story["symbols_in_call"] == 4
    assert Decimal(story["cost_per_symbol"]) * 4 == Decimal(story["cost"]) > 0
    assert f"trader why {story['id']}" in project("why", buy["id"], *IN_BACKTEST).stdout
    shown = project("why", story["id"], *IN_BACKTEST).stdout
    assert "one call on 4 symbols" in shown
    assert "Action" not in shown
    assert "Outlook" in project("decisions", "--book", "reader", *IN_BACKTEST).stdout


def test_prompt_shows_the_group_that_a_run_sends_also_on_a_repeat(project, model):
    def shown(*symbol):
        return project.json("prompt", *symbol, "--as-of", DAYS[2])["user"]

    model.script = by_chance
    project.prices(LATE=random_walk(6)[4:], **walks(10, days=6))
    project.configure(READER, model.table())
    before = {shown(), shown("S00"), shown("S07")}
    project.run(DAYS[2], exits=(0, 1))
    assert before <= set(model.prompts)

    project.prices(NEW=random_walk(6), NEWER=random_walk(6))
    repeat = {shown("S00"), shown("NEW")}
    project.run(DAYS[2], exits=(0, 1))
    assert repeat <= set(model.prompts)
    assert project.json("prompt", "--sample")["user"].count("<symbol ") == 2


def test_prompt_leaves_out_a_symbol_that_lacks_a_required_section(project, model):
    model.script = by_chance
    project.prices(**walks(3, days=3))
    rows = [f"{symbol},{DAYS[9]}" for symbol in ("S00", "S02")]
    project.write("earnings.csv", "\n".join(["symbol,date", *rows]))
    project.configure(
        forecast(model="m", sections='["earnings"]'),
        model.table(),
        "[sections.earnings]\nrequired = true",
        '[data]\nbars = "files"\nearnings = "files"',
        '[feeds.files]\nbars = "prices"\nearnings = "earnings.csv"',
    )
    result = project("prompt", "--as-of", DAYS[2], "--json")
    project.run(DAYS[2], exits=1)
    assert [json.loads(result.stdout)["user"]] == model.prompts
    assert "A run would not ask about S01" in result.stderr
