"""`like`, `without_sections` and `schedule`, and what is said before any money is spent."""

import re
import tomllib
from datetime import date

import pytest

from support.project import LLM_BOOK, STAND_IN
from trader_core.testing import flat_bars, make_bars, random_walk

DAYS = flat_bars(80).dates.tolist()
WEEKLY = '[books.weekly]\nlike = "llm"\nschedule = "weekly"\n'


def test_a_book_like_another_has_its_table_with_its_own_keys_on_top(project):
    project.prices(A=flat_bars(3))
    project.configure(
        STAND_IN,
        '[books.tighter]\nlike = "no_news"\nlimits = { max_positions = 2 }',
        LLM_BOOK + 'guidance = "Be bold."\nlimits = { cooldown_days = 7 }',
        '[books.no_news]\nlike = "llm"\nwithout_sections = ["news", "turtle"]',
    )
    project.run(DAYS[0])
    tighter, llm, no_news = (project.json("why", number) for number in (1, 2, 3))
    blocks = [set(re.findall(r"^<(\w+)>$", story["user"], re.M)) for story in (llm, no_news)]
    assert blocks[0] - blocks[1] == {"news", "turtle"}
    assert tighter["template_id"] == no_news["template_id"]
    assert "Be bold." in tighter["system"]
    notes = project.json("compare")["notes"]
    assert "llm, no_news have other limits than tighter: max_positions 2 -> 10." in notes


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('like = "lm"', "toml:9: books.new.like: there is no book 'lm'. Did you mean 'llm'?"),
        ('like = "new"', "books.new.like: this leads back to new"),
        ('like = ["llm"]', "the name of one book"),
        ('lik = "llm"', "books.new.strategy: this is required"),
        ('like = "llm"\nwithout_sections = ["new"]', "no section 'new'. Did you mean 'news'?"),
        ('like = "llm"\nwithout_section = ["news"]', "Did you mean 'without_sections'?"),
        ('strategy = "turtle"\nwithout_sections = "news"', "turtle follows a rule"),
        ('like = "llm"\nschedule = "monthly"', "'daily' or 'weekly'"),
    ],
)
def test_a_mistake_is_named(project, keys, message):
    project.prices(A=flat_bars(3))
    project.configure(STAND_IN, LLM_BOOK, f"[books.new]\n{keys}")
    assert message in project.run(DAYS[0], exits=2).stderr


CLASHING = """
from trader_core import *

class Monthly(Strategy):
    name, version = "monthly", "1"

    class Config(Settings):
        {key}: str = ""

    def decide(self, moment):
        return Decision("hold", "")

@hookimpl
def trader_strategies():
    return [Monthly]
"""


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    "key", ["schedule", "without_sections", "universe", "guards", "timeout_seconds"]
)
def test_a_strategy_with_a_setting_named_like_a_core_key_is_told_to_rename_it(project, key, given):
    project.prices(A=flat_bars(1))
    project.write("monthly.py", CLASHING.format(key=key))
    mine = '[books.mine]\nstrategy = "monthly"\n' + (f'{key} = "monthly"' if given else "")
    project.configure('plugins = ["monthly.py"]', STAND_IN, LLM_BOOK, mine)
    message = project.run(DAYS[0], exits=1).stderr
    assert message.count(f"monthly@1 has a setting `{key}`") == 1
    assert f"`monthly_{key}`" in message
    assert {decision["book"] for decision in project.json("decisions")} == {"llm"}


def test_a_weekly_book_decides_on_each_weeks_last_session_and_its_stops_stay_daily(trader):
    trader.bars["A"] = bars = make_bars([100] * 6 + [85] * 4, start=date(2024, 3, 25))
    trader.model.script = lambda request: '{"action": "buy", "confidence": 1, "reason": ""}'
    llm = LLM_BOOK.replace('"m"', '"scripted"')
    trader.configure(f"[limits]\nstop_loss_pct = 10\n{llm}{WEEKLY}")
    for day in bars.dates.tolist():
        trader.run(day)
    report = trader.results.report()
    assert not any("did not decide" in note for note in report["notes"])
    assert report["agreement"][0]["decisions"] == 2
    for _ in range(2):
        assert [d["date"] for d in trader.decisions("weekly")] == ["2024-03-28", "2024-04-05"]
        trades = [(trade["date"], trade["stop"]) for trade in trader.trades("weekly")]
        assert trades == [("2024-04-01", False), ("2024-04-03", True), ("2024-04-08", False)]
        trader.backtest()


def test_a_change_of_schedule_starts_a_segment_and_the_prompt_shows_on_any_day(project):
    project.prices(A=flat_bars(3))
    for day, schedule in zip(DAYS, ["", 'schedule = "daily"', 'schedule = "weekly"'], strict=False):
        project.configure(STAND_IN, LLM_BOOK + schedule)
        project.run(day)
    changes = [segment["changed"] for segment in project.json("compare")["segments"]]
    assert changes == ["start", "schedule daily -> weekly"]
    assert "Symbol: A" in project("prompt", "A", "--as-of", DAYS[2]).stdout


def thirty_symbols(project, model):
    project.prices(**{f"S{seed}": random_walk(20, seed=seed) for seed in range(30)})
    project.configure(model.table(), LLM_BOOK, '[books.twin]\nlike = "llm"', WEEKLY)


def dollars(pattern, text):
    return [float(found.replace(",", "")) for found in re.findall(pattern + r"\$([\d,.]*\d)", text)]


def test_a_backtests_estimate_has_each_book_a_total_and_what_it_can_show(project, model):
    thirty_symbols(project, model)
    span = "--from", DAYS[2], "--to", DAYS[11]
    said = project("backtest", *span, "--all", exits=2).stderr
    calls = re.findall(r"^(.*): up to (\d+) calls", said, re.M)
    assert calls == [
        ("Estimate for llm (m)", "300"),
        ("Estimate for twin (m)", "300"),
        ("Estimate for weekly (m)", "60"),
        ("Total", "660"),
    ]
    *costs, total, yearly = dollars("cost about ", said)
    assert total == pytest.approx(sum(costs), rel=0.01)
    by_doctor = project.json("doctor", exits=(0, 1))["checks"][-1]["detail"]
    assert [yearly] == dollars("cost about ", by_doctor)
    assert (
        "30 symbols can show a skill score of 0.094 in six months and 0.067 in twelve" in by_doctor
    )
    assert "has 0 sessions after the latest knowledge cut-off. That is too few" in said
    assert "no verdict on its skill: 10 for llm, 10 for twin, 10 for weekly." in said
    project.configure((project.folder / "trader.toml").read_text(), "[budget]\ndaily_calls = 30")
    said = project("backtest", *span, "--all", exits=2).stderr
    assert "Total: up to 300 calls" in said
    assert "asked about 10 of the 30. A skill score needs at least 15" in said
    assert model.prompts == []


def test_doctor_says_what_can_be_learnt_and_how_many_symbols_it_takes(project, model):
    def skill_check():
        return project.json("doctor", exits=(0, 1))["checks"][-1]

    thirty_symbols(project, model)
    check = skill_check()
    assert (check["check"], check["status"]) == ("skill", "ok")
    assert "a gap between two books of 0.132 and 0.093" in check["detail"]
    assert "50 symbols to show a score of 0.05 in a year, and 92 to show a gap" in check["detail"]
    assert "The models cost about $" in check["detail"]
    project.configure('[universe]\nsymbols = ["S1"]', model.table(model="unknown"), LLM_BOOK)
    check = skill_check()
    assert check["status"] == "warning"
    assert re.fullmatch(
        "A skill score needs at least 15 symbols, not 1.*not known.", check["detail"]
    )


@pytest.mark.parametrize(("options", "count"), [([], 30), (["--wide"], 100)])
def test_init_writes_enough_stocks_and_a_cap_that_has_room_for_an_experiment(
    project, model, options, count
):
    project("init", *options)
    text = (project.folder / "trader.toml").read_text()
    assert len(set(tomllib.loads(text)["universe"]["symbols"])) == count
    text = re.sub(r"^# (\[books|like|without)", r"\1", text, flags=re.M)
    text = re.sub(r"\[data\].*?\n\n", "", text, flags=re.S)
    project.prices(SPY=flat_bars(3))
    project.configure(text.replace('provider = "a', f'base_url = "{model.url}"\nprovider = "a'))
    *checks, cost, skill = project.json("doctor", exits=1)["checks"]
    assert {"check": "sectors", "status": "ok", "detail": f"all {count} symbols have one"} in checks
    assert (cost["status"], cost["detail"].count(f"up to {count} calls")) == ("ok", 2)
    assert ("More symbols" in skill["detail"]) == (count == 30)


def test_the_skill_demo_finds_the_planted_edge_and_says_that_all_is_made_up(project, monkeypatch):
    shown = project("demo", "--skill").stdout
    assert re.search(r"planted \(stand-in\) +skill .*\nno_edge \(stand-in\) +undecided", shown)
    returns = dict(re.findall(r"^(\w+10) \(.*stand-in\) +([-+][\d.]+)%", shown, re.M))
    assert float(returns["top10"]) > max(float(returns["coin10"]), 0)
    assert "The no_edge model is worse than the planted model" in shown
    assert max(map(len, shown.splitlines())) <= 80
    monkeypatch.chdir("trader-demo")
    project.run("2024-07-01")
    for line in shown.split("Next\n")[1].splitlines()[1:]:
        assert re.search("FAKE|made up", project(*line.split()[1:]).stdout)
    assert project.json("backtest", "--all", "--from", "2024-01-02", "--to", "2024-01-03")[
        "made_up"
    ]
    page = (project.folder / "trader-demo/trader.html").read_text()
    assert all("are made up" in text and "survivors" not in text for text in (shown, page))
