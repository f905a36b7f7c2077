"""The blind twin, and the past days that count towards no verdict."""

from datetime import UTC, datetime, time

import pytest

from support.batch_server import BatchServer
from support.forecasts import forecast
from support.made_up_skill import (
    BARS,
    DAYS,
    TRUTH,
    honest,
    is_blind,
    noise,
    remembering,
    reply_of,
    skill_of,
)
from trader_core import Decision, ModelStrategy, ServiceError, Strategy
from trader_core.common.json_text import digest
from trader_core.gateway.batches import BatchDesk
from trader_core.prompt.blind_twin import BlindForecast

NOT_TESTED = "memory not tested"
TOP = {"strategy": "top_ranked", "outlooks": ["reader"], "top": 3, "rebalance": "daily"}


def blind(lab):
    return [request for request in lab.asked if is_blind(request.user)]


def test_an_honest_model_keeps_its_days_and_a_repeat_asks_nothing(lab):
    estimates = []
    lab.settings["budget"] = {"daily_calls": 2}
    report = lab.backtest(confirm=lambda shown: not estimates.append(shown))
    skill = skill_of(report)
    assert (skill["verdict"], skill["days"], skill["remembered_to"]) == ("skill", 38, None)
    assert (skill["tests"], report["skill_tests"], lab.results.books) == (1, 1, ["reader"])
    [[of_the_book, of_the_twin]] = estimates
    assert (of_the_book.calls, of_the_twin.calls) == (80, len(blind(lab))) == (80, 40)
    assert of_the_twin.book == "the blind twin of reader"
    assert float(report["forecasts"][0]["model_cost"]) == pytest.approx(
        sum(len(one.user) for one in lab.asked if not is_blind(one.user)) / 1e5
    )
    lab.asked.clear()
    assert skill_of(lab.backtest(confirm=None)) == skill
    assert not lab.asked


def test_days_that_a_model_remembers_past_its_cut_off_count_for_nothing_that_is_built_on_it(lab):
    lab.minds["big"] = remembering(40)
    lab.cutoff = str(DAYS[9])
    lab.books |= {
        "top": TOP,
        "rsi": {"strategy": "rsi_revert"},
        "hold": {"strategy": "buy_and_hold"},
    }
    lab.books["blend"] = TOP | {"outlooks": ["reader", "rsi"]}
    lab.settings["live"] = "hold"
    report = lab.backtest(last=109)
    skill = skill_of(report)
    last = DAYS.index(datetime.fromisoformat(skill["remembered_to"]).date())
    assert 55 <= last <= 70
    assert (skill["verdict"], skill["from"]) == ("undecided", str(DAYS[last + 1]))
    assert [(one["cause"], one["days"]) for one in skill["left_out"]] == [
        ("cutoff", 10),
        ("remembered", last - 9),
    ]
    assert len(blind(lab)) == 100
    inheriting = [skill_of(report, "blend"), *report["skill_pairs"]]
    assert {(one["remembered_to"], one["days"]) for one in inheriting} == {
        (skill["remembered_to"], skill["days"])
    }
    assert skill_of(report, "rsi")["days"] == 108 - 14  # Its first outlook takes 14 days.
    gaps = {book["name"]: book["gap"]["days"] for book in report["books"] if book["gap"]}
    assert gaps == {"top": 109 - last, "blend": 109 - last, "rsi": 109}
    assert f"remembered up to {skill['remembered_to']}" in " ".join(report["skill_notes"])

    swept = lab.project.sweep(DAYS[0], DAYS[109], book="top", grid={"top": [2, 3]})
    assert (swept.winner, swept.p_value) == (None, None)
    assert f"Sweep from {DAYS[last + 1]} on." in swept.report()["answers"][0]


def test_books_with_the_same_model_instructions_and_schedule_share_a_twin(lab):
    class Own(ModelStrategy):
        name, version = "own", "1"

        def instructions(self):
            return "Buy S07, and answer with a decision."

    lab.plugins = [Own]
    lab.books |= {
        "more": {"like": "reader", "extra_sections": ["technicals"]},
        "llm": {"strategy": "llm", "model": "big", "sections": ["prices"], "schedule": "weekly"},
        "guided": {"like": "reader", "guidance": "Favour S03.", "schedule": "weekly"},
        "own": {"strategy": "own", "model": "big", "sections": ["prices"], "schedule": "weekly"},
    }
    lab.backtest(last=24)
    usual, guided, own = dict.fromkeys(request.system for request in blind(lab))
    systems = [request.system for request in blind(lab)]
    assert [systems.count(one) for one in (usual, guided, own)] == [25, 5, 5]
    task, _, answer_format = usual.rpartition("\n\n")
    assert lab.asked[0].system.startswith(task.rpartition("\n\n")[0])
    for system, added in ((guided, "Favour S03."), (own, "Buy S07")):
        assert added in system.removeprefix(task).removesuffix(answer_format)


def test_the_wording_of_a_twins_prompt_changes_only_with_its_version():
    settings = BlindForecast.Config(model="", sections=(), added="Added.", reasons=False)
    assert (BlindForecast.version, digest(BlindForecast(settings).instructions())) == (
        "1",
        "a6db283c466a3ca0",
    )


def fails_when_blind(user, row):
    if is_blind(user) and row % 4:
        raise ServiceError("Overloaded.")
    return honest(user, row)


@pytest.mark.parametrize(
    ("mind", "options", "cause"),
    [
        (honest, {"memory_test": False}, "was declined"),
        (fails_when_blind, {}, "gave 240 of 960 outlooks"),
    ],
)
def test_without_its_twin_a_backtest_completes_and_gives_no_verdict(lab, mind, options, cause):
    lab.minds["big"] = mind
    lab.books |= {"rsi": {"strategy": "rsi_revert"}, "top": TOP}
    report = lab.backtest(**options)
    skill, [pair] = skill_of(report), report["skill_pairs"]
    assert (skill["verdict"], pair["verdict"], report["unfinished"]) == (
        NOT_TESTED,
        NOT_TESTED,
        False,
    )
    assert skill["low"] > 0
    assert NOT_TESTED in pair["answer"]
    assert skill_of(report, "rsi")["verdict"] == "undecided"
    assert report["books"][1]["gap"]["days"] == 0
    [problem] = [one for one in lab.results.problems if one.code == "memory_not_tested"]
    assert cause in problem.message
    assert not problem.fault

    lab.minds["big"] = honest
    for options in ({"confirm": None}, {"confirm": lambda estimates: False}, {"max_cost": 0.02}):
        report = lab.backtest(**options)
        assert (skill_of(report)["verdict"], report["unfinished"]) == (NOT_TESTED, False)
    assert skill_of(lab.backtest())["verdict"] == "skill"
    assert skill_of(lab.backtest(memory_test=False))["verdict"] == "skill"


@pytest.mark.parametrize(
    ("cutoff", "verdict"), [(None, None), (str(DAYS[18]), "undecided"), (str(DAYS[60]), None)]
)
def test_no_twin_is_asked_where_there_can_be_no_verdict(lab, cutoff, verdict):
    lab.cutoff = cutoff
    skill = skill_of(lab.backtest())
    assert (skill["verdict"], blind(lab)) == (verdict, [])
    assert skill["before_cutoff"]["score"] > 0.2


def test_past_days_of_an_unchecked_book_do_not_count(lab):
    class Peeking(Strategy):
        name, version = "peeking", "1"

        def decide(self, moment):
            text = (lab.folder / "prices" / f"{moment.symbol}.csv").read_text()
            return Decision("hold", "", outlook=len(text))

    lab.plugins, lab.books = [Peeking], {"reader": {"strategy": "peeking"}}
    skill = skill_of(lab.backtest(last=24))
    assert (skill["verdict"], skill["days"], skill["left_out"][0]["cause"]) == (
        None,
        0,
        "unchecked",
    )


@pytest.mark.parametrize(("cutoff", "cause"), [(None, "no_cutoff"), ("2000-01-01", "untested")])
def test_days_that_were_decided_ahead_count_without_a_twin_or_a_cut_off(lab, cutoff, cause):
    lab.cutoff = cutoff
    project = lab.project
    for day in DAYS[:22]:
        project.run(day)
    assert skill_of(project.results().report())["verdict"] == (cutoff and NOT_TESTED)
    for day in DAYS[22:46]:
        project.run(clock=lambda day=day: datetime.combine(day, time(23), UTC))
    skill = skill_of(project.results().report())
    assert (skill["verdict"], skill["days"], blind(lab)) == ("undecided", 22, [])
    assert [(one["cause"], one["days"]) for one in skill["left_out"]] == [(cause, 22)]


@pytest.mark.parametrize("batch", ["true", "false"])
def test_the_command_asks_the_twin_after_consent_and_its_prompts_can_be_verified(project, batch):
    project.prices(**BARS)
    backtest = "backtest", "--from", DAYS[0], "--to", DAYS[24], "--all"
    with BatchServer(lambda user: reply_of(remembering(999), user)) as server:
        table = server.table(extra=f"knowledge_cutoff = 2000-01-01\nbatch = {batch}")
        project.configure(forecast(model="m"), table)
        assert NOT_TESTED in project(*backtest, "--yes", "--no-memory-test").stdout
        declined = project(*backtest, input="n\n")
        assert "Estimate for the blind twin of reader (m): up to 25 calls" in declined.stderr
        assert NOT_TESTED in declined.stdout
        shown = " ".join(project(*backtest, input="y\n").stdout.split())
    assert f"remembered up to {DAYS[24]}" in shown
    assert "The memory test cost" in shown
    assert project.json("verify", "--journal", "backtest.db")["rebuilt"] == 75


def test_a_memory_that_was_found_holds_for_a_backtest_of_fewer_days(lab):
    lab.minds["big"] = lambda user, row: (
        noise(row, is_blind(user)) + TRUTH[row] * (0.2 if is_blind(user) else 1)
    )
    remembered_to = skill_of(lab.backtest(0, 125))["remembered_to"]
    for first in (0, 30, 60):
        skill = skill_of(lab.backtest(first, first + 29))
        assert (skill["verdict"], skill["remembered_to"]) == (None, remembered_to)


def test_an_outage_of_the_twin_hides_no_memory(lab):
    def mind(user, row):
        if is_blind(user) and row < 18:
            raise ServiceError("Overloaded.")
        return remembering(18)(user, row)

    lab.minds["big"] = mind
    assert skill_of(lab.backtest())["verdict"] == NOT_TESTED
    [problem] = [one for one in lab.results.problems if one.code == "memory_not_tested"]
    assert f"failed from {DAYS[0]} to {DAYS[17]}" in problem.message


def test_a_book_that_trades_on_an_untested_model_gets_no_verdict_on_its_returns(lab):
    lab.minds["big"] = remembering(999)
    lab.books = {"hold": {"strategy": "buy_and_hold"}, **lab.books, "top": TOP}
    report = lab.backtest(last=79, max_cost=2)
    assert (report["unfinished"], skill_of(report)["verdict"]) == (True, NOT_TESTED)
    assert report["books"][1]["gap"]["days"] == 0


def test_a_twins_batch_that_has_expired_is_sent_again_only_with_consent(project, monkeypatch):
    project.prices(**BARS)
    backtest = "backtest", "--from", DAYS[0], "--to", DAYS[24], "--all"
    wait_for = BatchDesk.wait_for

    def interrupt(*arguments):
        raise KeyboardInterrupt

    def expire(*arguments):
        server.fate = lambda prompt: "expired"
        server.release()
        return wait_for(*arguments)

    with BatchServer(lambda user: reply_of(honest, user)) as server:
        table = server.table(extra="knowledge_cutoff = 2000-01-01\nbatch = true")
        project.configure(forecast(model="m"), table)
        project(*backtest, "--yes", "--no-memory-test")
        server.hold()
        monkeypatch.setattr(BatchDesk, "wait_for", interrupt)
        project(*backtest, "--yes", exits=1)
        monkeypatch.setattr(BatchDesk, "wait_for", expire)
        declined = project(*backtest, input="n\n")
    assert "Estimate for the blind twin" in declined.stderr
    assert (len(server.batches), NOT_TESTED in declined.stdout) == (2, True)
