"""Replays against scripted models on loopback: 10 days of 4 symbols."""

import random
import shutil
from decimal import Decimal

import numpy as np
import pytest

from support.http import Fault
from support.model_server import ModelServer, symbol_of
from support.project import LLM_BOOK
from trader_core.testing import answer, make_bars

BARS = make_bars(100 * 1.01 ** np.arange(10))
DAYS = BARS.dates.tolist()
DATA = '[data]\nbars = "files"\nnews = "files"\n[feeds.files]\nbars = "prices"\nnews = "news.csv"'
SECTIONS = 'sections = ["prices", "position", "news", "technicals", "limits"]\n'


def wary_of_news(user):
    return answer("hold", 0.5) if "profit warning" in user else answer("buy", 0.9)


def record(project, model, script, more=""):
    """Half the symbols have a made-up profit warning every day."""
    model.script = script
    project.prices(**dict.fromkeys("ABCD", BARS))
    rows = [
        f"{symbol},{day}T12:00:00Z,A profit warning on {day}" for symbol in "AB" for day in DAYS
    ]
    project.write("news.csv", "\n".join(["symbol,published_at,headline", *rows]))
    project.configure(DATA, model.table(extra="concurrency = 2"), LLM_BOOK + SECTIONS, more)
    project.run(*DAYS)
    shutil.rmtree(project.folder / "prices")
    (project.folder / "news.csv").unlink()
    sent = [request.json for request in model.requests]
    model.requests.clear()
    return sent


def originals(project):
    stories = [project.json("why", decision["id"]) for decision in project.json("decisions")]
    books = project.json("status")["books"]
    return stories, books, project.json("export", "events"), project.json("export", "equity")


def test_an_unchanged_template_sends_identical_text_once_and_touches_nothing(project, model):
    sent = record(project, model, wary_of_news)
    before = originals(project)
    report = project.json("replay", "--yes", "--diff")
    assert sorted(str(request.json) for request in model.requests) == sorted(map(str, sent))
    assert (report["replayed"], report["changed"], report["faults"], report["diffs"]) == (
        40,
        0,
        0,
        [],
    )
    assert project.json("replay")["new_calls"] == 0
    assert len(model.requests) == 40
    assert originals(project) == before


def test_without_a_section_shows_the_shift_and_what_each_side_would_have_had(project, model):
    record(project, model, wary_of_news)
    report = project.json("replay", "--without", "news", "--yes", "--diff")
    assert report["actions"]["hold"] == {"buy": 20, "hold": 0, "sell": 0}
    assert (report["change_rate"], report["noise_floor"], report["above_noise"]) == (0.5, 0, True)
    assert report["confidence_shift"] == pytest.approx(0.2)
    first, last = report["changes"][0], report["changes"][-1]
    assert (first["old_later"]["5"], first["new_later"]["5"]) == (0, pytest.approx(1.01**5 - 1))
    assert (last["new_later"]["1"], last["pending"]) == (None, [1, 5, 20])
    assert "-<news>" in report["diffs"][0]["diff"]
    assert report["hindsight"][0]["days"] == "before"
    assert "more than noise" in project("replay", "--without", "news").stdout


def test_a_change_of_word_is_counted_and_tested_apart_from_one_of_position(project, model):
    def script(user):
        if "profit warning" in user:
            return answer("sell")
        return answer("buy" if symbol_of(user) == "A" else "hold")

    record(project, model, script)
    report = project.json("replay", "--without", "news", "--yes")
    position = report["position"]
    assert (report["changed"], position["changed"], position["change_rate"]) == (20, 10, 0.25)
    assert {(c["symbol"], c["position_changed"]) for c in report["changes"]} == {
        ("A", True),
        ("B", False),
    }
    assert position["scored"] == {"1": 9, "5": 5, "20": 0}
    shown = " ".join(project("replay", "--without", "news").stdout.split())
    assert "Position 10 (25.0%)" in shown
    assert "of 9 of 5 of 0" in shown
    only_words = project.json("replay", "--without", "news", "--symbol", "B")
    assert (only_words["above_noise"], only_words["position"]["above_noise"]) == (True, False)


def test_later_returns_run_from_the_next_open(project, model):
    closes = 100 * 1.01 ** np.arange(10)
    project.prices(A=make_bars(closes, open=closes))
    project.configure(model.table(), LLM_BOOK + SECTIONS)
    project.run(*DAYS[:2])
    model.script = lambda user: answer("buy")
    change, _ = project.json("replay", "--yes")["changes"]
    assert change["new_later"]["1"] == pytest.approx(0)


def test_leaving_a_section_out_gives_the_very_prompt_of_a_book_without_it(project, model):
    other = LLM_BOOK.replace("books.llm", "books.other") + SECTIONS.replace('"news", ', "")
    record(project, model, wary_of_news, other)
    project("replay", "--id", 1, "--without", "news", "--no-floor", "--yes")
    assert model.prompts == [project.json("why", 5)["user"]]


def test_ablation_ranks_the_section_that_matters_first_and_the_rest_at_zero(project, model):
    record(project, model, wary_of_news)
    first, *rest = project.json("replay", "--ablate", "--yes")["sections"]
    assert (first["section"], first["beyond_noise"], first["above_noise"]) == ("news", 0.5, True)
    assert [(row["beyond_noise"], row["above_noise"]) for row in rest] == [(0, False)] * 4
    assert all(row["tokens"] > 5 for row in [first, *rest])


def test_a_model_that_answers_at_random_has_no_section_above_the_noise(project, model):
    asked = []

    def at_random(user):
        asked.append(user)
        return answer(random.Random(f"{asked.count(user)} {user}").choice(["buy", "hold", "sell"]))

    record(project, model, at_random)
    sections = project.json("replay", "--ablate", "--yes")["sections"]
    assert all(row["change_rate"] > 0.4 and row["noise_floor"] > 0.4 for row in sections)
    assert not any(row["above_noise"] for row in sections)


def test_another_provider_gets_its_own_key_and_its_faults_are_no_disagreements(project, model):
    def cheap(user):
        return {"A": answer("sell"), "B": "I think so."}.get(symbol_of(user), wary_of_news(user))

    project.write(".env", "ANTHROPIC_API_KEY=made-up-anthropic-key\nOTHER_KEY=made-up-other-key")
    with ModelServer(cheap) as other:
        extra = 'api_key_env = "OTHER_KEY"\nknowledge_cutoff = 2019-06-30'
        record(project, model, wary_of_news, other.table("cheap", "openai", "local", extra))
        report = project.json("replay", "--model", "cheap", "--yes", exits=1)
    assert (report["replayed"], report["changed"], report["faults"], report["noise_floor"]) == (
        40,
        10,
        10,
        0,
    )
    assert (report["usage"]["new"]["cost"], report["hindsight"][1]["days"]) == (None, "after")
    assert {request.headers["authorization"] for request in other.requests} == {
        "Bearer made-up-other-key"
    }
    assert "made-up" not in str([request.headers for request in model.requests])


def test_todays_wording_on_the_old_facts(project, model):
    record(project, model, wary_of_news)
    project.configure(DATA, model.table(), LLM_BOOK + SECTIONS + 'guidance = "Be bold."')
    assert "+Be bold." in project("replay", "--id", 1, "--diff", "--yes").stdout
    assert sorted("Be bold." in request.json["system"] for request in model.requests) == [
        False,
        True,
    ]


def test_selection_by_symbol_dates_and_a_seeded_sample(project, model):
    record(project, model, wary_of_news)

    def chosen(*arguments):
        return [
            c["id"]
            for c in project.json("replay", "--without", "news", "--yes", *arguments)["changes"]
        ]

    assert chosen("--symbol", "a", "--from", DAYS[8], "--book", "llm") == [
        d["id"] for d in project.json("decisions", "--symbol", "A", "--from", DAYS[8])
    ]
    assert chosen("--sample", 12) == chosen("--sample", 12) != chosen("--sample", 12, "--seed", 1)
    assert "'news'" in project("replay", "--without", "nws", exits=2).stderr
    assert "one thing" in project("replay", "--without", "news", "--model", "m", exits=2).stderr


def test_it_asks_first_and_stops_at_the_cap(project, model):
    record(project, model, wary_of_news)
    assert "up to 40 calls, cost about $" in project("replay", exits=2).stderr
    assert model.requests == []
    report = project.json("replay", "--max-cost", "0.02", "--yes", exits=1)
    assert Decimal("0.015") < Decimal(report["spent"]) <= Decimal("0.02")
    assert (report["replayed"], report["faults"]) == (len(model.requests), 0)
    assert project.json("replay", "--yes")["replayed"] == len(model.requests) == 40


def test_a_kill_halfway_pays_twice_only_for_what_was_in_flight(project, model):
    record(project, model, wary_of_news)
    process = project.spawn("replay", "--yes")
    model.fault = lambda request: Fault(then=process.kill) if len(model.requests) == 20 else None
    process.communicate()
    assert project.json("replay", "--yes")["replayed"] == 40
    assert 40 < len(model.requests) <= 42


def test_a_tampered_record_is_refused(project, model):
    record(project, model, wary_of_news)
    project.tamper(
        "UPDATE calls SET user_and_inputs = (SELECT user_and_inputs "
        "FROM calls WHERE id = 2) WHERE id = 1"
    )
    report = project.json("replay", "--to", DAYS[0], "--yes", exits=1)
    assert (report["replayed"], [row["id"] for row in report["refused"]]) == (3, [1])
    assert "mismatched" in project("replay", "--id", 1, "--yes", exits=2).stderr


def test_a_tampered_reply_is_refused(project, model):
    record(project, model, wary_of_news)
    project.tamper("UPDATE calls SET reply = replace(reply, 'hold', 'sell') WHERE id = 1")
    assert "reply was altered" in project("replay", "--id", 1, "--yes", exits=2).stderr


def test_a_cap_leaves_some_of_the_money_for_the_noise_floor(project, model):
    record(project, model, wary_of_news, model.table("other"))
    report = project.json("replay", "--model", "other", "--max-cost", "0.03", "--yes", exits=1)
    assert (report["stopped_at_max_cost"], report["noise_floor"]) == (True, 0)
