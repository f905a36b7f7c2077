"""What a folder remembers of earlier backtests, and how that widens later intervals."""

import os
from datetime import UTC, datetime, time

import numpy as np
import pytest

from support.made_up_skill import BARS, DAYS, SYMBOLS, guessing, skill_of
from support.outlooks import telling
from trader_core.analysis.verdict import radius

RSI = '[books.rsi]\nstrategy = "rsi_revert"\n'


def backtest(project, config, *options, first=20, last=69):
    project.configure(config)
    return project.json("backtest", "--from", DAYS[first], "--to", DAYS[last], *options)


def interval(skill):
    return skill["low"], skill["high"], skill["tests"]


def test_each_edit_doubles_the_tests_in_whichever_journal_and_a_repeat_does_not(project):
    project.prices(**BARS)
    configs = [f"{RSI}period = {period}" for period in (5, 6, 7)]
    found = [
        skill_of(backtest(project, config, "--journal", f"{at}.db"), "rsi")
        for at, config in enumerate(configs)
    ]
    assert [skill["tests"] for skill in found] == [1, 2, 4]
    costly = "\n[account]\nslippage_bps = 50\n[limits]\nmax_positions = 2"
    for config, skill in zip(configs, found, strict=True):
        renamed = config.replace("books.rsi", "books.other") + costly
        assert interval(skill_of(backtest(project, renamed), "other")) == interval(skill)

    tries = project.json("tries")
    assert [(one["changed"], one["score"]) for one in tries] == [
        (None, found[0]["score"]),
        ("period 5 -> 6", found[1]["score"]),
        ("period 6 -> 7", found[2]["score"]),
    ]
    assert {(one["from"], one["to"]) for one in tries} == {(str(DAYS[20]), str(DAYS[69]))}
    assert "as 2, but period 6" in project("tries").stdout
    (project.folder / "tries.db").unlink()
    wider = radius(1, 48, 4) / radius(1, 48, 1) - 1
    shown = " ".join(project("compare", "--journal", "2.db").stdout.split())
    assert f"make the interval {wider:.0%} wider for rsi, while days to come start afresh" in shown


def test_other_days_and_other_strategies_are_no_earlier_tries_but_other_symbols_are(project):
    project.prices(**BARS)
    backtest(project, RSI + "period = 5", last=49)
    backtest(project, '[books.t]\nstrategy = "turtle"', first=50, last=99)
    assert skill_of(backtest(project, RSI, first=50, last=99), "rsi")["tests"] == 1
    assert skill_of(backtest(project, RSI, first=49, last=99), "rsi")["tests"] == 2
    fewer = f"{RSI}[universe]\nsymbols = {SYMBOLS[:20]}"
    assert skill_of(backtest(project, fewer, first=49, last=99), "rsi")["tests"] == 4
    *_, usual, of_fewer = project.json("tries")
    assert of_fewer["changed"] == "its symbols"
    assert [one["from"] for one in (usual, *usual["other_ranges"])] == [
        str(DAYS[49]),
        str(DAYS[50]),
    ]


def test_too_few_symbols_for_a_score_are_no_try(project):
    project.prices(**dict(list(BARS.items())[:14]))
    backtest(project, RSI)
    assert project.json("tries") == []
    assert not (project.folder / "tries.db").exists()


def test_no_choice_of_books_narrows_an_interval(project):
    project.prices(**BARS)
    six = "".join(f'[books.p{n}]\nstrategy = "rsi_revert"\nperiod = {n}\n' for n in range(3, 9))
    together = backtest(project, six)
    alone, two = (
        backtest(project, six, "--book", "p5"),
        backtest(project, six, "--book", "p3", "--book", "p4"),
    )
    assert interval(skill_of(alone, "p5")) == interval(skill_of(together, "p5"))
    assert interval(two["skill_pairs"][0]) == interval(together["skill_pairs"][0])
    assert skill_of(alone, "p5")["tests"] == 11
    assert skill_of(backtest(project, RSI), "rsi")["tests"] == 7


def test_a_sweep_is_one_look_at_all_its_setups(project):
    project.prices(**BARS)
    project.configure(RSI)
    grid = "period=5,6,7", "limits.max_positions=2,3"
    project("sweep", "--from", DAYS[20], "--to", DAYS[69], "--grid", *grid)
    assert [(one["command"], one["score"]) for one in project.json("tries")] == [
        ("sweep", None)
    ] * 3
    swept = skill_of(backtest(project, RSI + "period = 6"), "rsi")
    assert (swept["tests"], skill_of(backtest(project, RSI), "rsi")["tests"]) == (3, 4)
    project("sweep", "--from", DAYS[20], "--to", DAYS[69], "--grid", *grid)
    assert [one["score"] for one in project.json("tries")[:3]] == [None, swept["score"], None]


def test_a_stretch_of_rehearsed_days_is_one_look_and_later_days_start_afresh(project, clock):
    project.prices(**BARS)
    for period in range(3, 13):
        backtest(project, f"{RSI}period = {period}", first=20, last=44)
    project.configure(RSI)
    project.run(*DAYS[20:24])
    assert skill_of(project.json("compare"), "rsi")["tests"] == 2**10
    [*_, rehearsed] = project.json("tries")
    assert (rehearsed["command"], rehearsed["to"]) == ("run", str(DAYS[23]))
    assert (rehearsed["days"], rehearsed["other_ranges"]) == (2, [])

    for day in DAYS[24:46]:
        clock.now = datetime.combine(day, time(23), UTC)
        project("run")
    skill = skill_of(project.json("compare"), "rsi")
    assert (skill["tests"], skill["days"], skill["from"]) == (1, 20, str(DAYS[24]))
    assert [(one["cause"], one["days"]) for one in skill["left_out"]] == [("tries", 4)]
    assert len(project.json("tries")) == 11


def test_all_that_ask_a_model_are_one_strategy_and_a_blend_bears_their_tries(lab):
    lab.minds["big"] = guessing
    lab.backtest()
    for text in ("Be bold.", "Be shy."):
        (lab.folder / "task.md").write_text(text)
        lab.books["reader"]["instructions"] = "task.md"
        report = lab.backtest()
    assert skill_of(report)["tests"] == 4
    *_, bold, shy = lab.project.tries()
    assert shy["changed"].startswith("other instructions")
    assert bold["system"].startswith("Be bold.")
    assert float(shy["cost"]) == float(report["forecasts"][0]["model_cost"]) > 0

    lab.books["rsi"] = {"strategy": "rsi_revert"}
    lab.books["blend"] = {"strategy": "top_ranked", "outlooks": ["reader", "rsi"], "top": 3}
    report = lab.backtest()
    assert [skill_of(report, name)["tests"] for name in lab.books] == [20, 5, 40]
    lab.books = {"llm": {"strategy": "llm", "model": "big", "sections": ["prices"]}}
    assert skill_of(lab.backtest(last=2), "llm")["tests"] == 8


@pytest.mark.parametrize(("sections", "tests"), [(["prices"], 1), (["prices", "limits"], 2)])
def test_limits_are_part_of_a_setup_only_if_its_prompt_shows_them(lab, sections, tests):
    lab.books = {"llm": {"strategy": "llm", "model": "big", "sections": sections}}
    lab.backtest(last=2)
    lab.settings["limits"] = {"max_positions": 3}
    assert skill_of(lab.backtest(last=2), "llm")["tests"] == tests


def test_other_outlooks_from_the_same_settings_are_a_new_try(lab):
    random = np.random.default_rng(0)
    lab.minds["big"] = lambda user, row: random.standard_normal(len(SYMBOLS))
    found = [skill_of(lab.backtest(last=9, fresh=fresh))["tests"] for fresh in (False, True, False)]
    assert found == [1, 2, 2]
    lab.books["twin"] = {"like": "reader"}
    assert skill_of(lab.backtest(last=9, books=["twin"]), "twin")["tests"] == 4

    lab.books = {"mine": {"strategy": "mine"}}
    outlooks = random.standard_normal((2, len(DAYS), len(SYMBOLS)))
    found = []
    for table in (outlooks[0], outlooks[0] * (1 + 1e-7), outlooks[1]):
        lab.plugins = [telling("mine", DAYS, SYMBOLS, table)]
        found.append(skill_of(lab.backtest(last=9), "mine")["tests"])
    assert found == [1, 1, 2]


def test_a_backtest_that_is_cut_short_is_one_try_with_the_one_that_finishes_it(lab):
    lab.backtest(last=9)
    lab.books["reader"]["guidance"] = "Be bold."
    assert lab.backtest(last=9, max_cost=0.5)["unfinished"]
    assert skill_of(lab.backtest(last=9))["tests"] == 2
    assert len(lab.project.tries()) == 2


def test_the_estimate_allows_for_the_earlier_tries(lab):
    said = []
    for guidance in ("One.", "Two."):
        lab.books["reader"]["guidance"] = guidance
        lab.backtest(confirm=lambda estimates: not said.append(str(estimates)))
    assert ["allowing for the 1 tried on these days" in one for one in said] == [False, True]


def test_thousands_of_tries_still_give_an_interval():
    assert radius(1, 126, 2**5000) > radius(1, 126, 2**1000) > radius(1, 126, 1)


def test_a_damaged_file_is_named_before_anything_is_spent(lab, project):
    project.write("tries.db", "not a database" * 100)
    with pytest.raises(Exception, match=r"file of tries .* is damaged.* move it away"):
        lab.backtest()
    assert not lab.asked
    assert "is damaged" in project("tries", exits=2).stderr


@pytest.mark.skipif(getattr(os, "geteuid", int)() == 0, reason="root can write to any file")
def test_a_file_that_cannot_be_written_still_counts_and_warns(project):
    project.prices(**BARS)
    backtest(project, RSI)
    (project.folder / "tries.db").chmod(0o444)
    report = backtest(project, RSI + "period = 5")
    assert skill_of(report, "rsi")["tests"] == 2
    assert [problem["code"] for problem in report["problems"]] == ["tries_not_kept"]


def test_each_edit_of_sparse_outlooks_is_a_try(lab):
    random = np.random.default_rng(1)
    lab.books = {"mine": {"strategy": "mine"}}
    is_an_event = random.random((len(DAYS), len(SYMBOLS))) < 0.03
    outlooks = is_an_event * random.standard_normal(is_an_event.shape)
    for _ in range(4):
        outlooks = np.where(random.random(outlooks.shape) < 0.2, -outlooks, outlooks)
        lab.plugins = [telling("mine", DAYS, SYMBOLS, outlooks)]
        tests = skill_of(lab.backtest(last=59), "mine")["tests"]
    assert tests == 8


def test_another_list_of_members_is_another_try(lab):
    lab.books = {"rsi": {"strategy": "rsi_revert"}}
    lab.settings["universe"] = {"members": "members.csv"}
    found = []
    for members in (SYMBOLS[:17], SYMBOLS[5:], SYMBOLS[:17]):
        rows = "".join(f"{symbol},2000-01-01,\n" for symbol in members)
        (lab.folder / "members.csv").write_text(f"ticker,start_date,end_date\n{rows}")
        found.append(skill_of(lab.backtest(20, 49), "rsi")["tests"])
    assert found == [1, 2, 1]


def test_the_list_tells_edits_of_the_instructions_apart(lab):
    for text in ("Rank them.", "Rank them. Favour banks.", "Rank them. Favour miners."):
        lab.books["reader"]["instructions"] = {"text": text}
        lab.backtest(last=4)
    _, second, third = lab.project.tries()
    assert (second["changed_from"], third["changed_from"]) == (1, 2)
    assert second["changed"].startswith('other instructions ("Favour banks.')
    assert third["changed"].startswith('other instructions ("miners.')
