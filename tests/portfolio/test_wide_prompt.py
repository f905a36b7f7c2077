"""`llm_portfolio` on many symbols: the settings that it needs, and blocks that grow with it."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from support.project import STAND_IN
from trader_core import Headline, InputError, Reply, Section
from trader_core.testing import answer_all, flat_bars, random_walk

DAYS = flat_bars(3).dates.tolist()
BOOK = '[books.manager]\nstrategy = "llm_portfolio"\nmodel = "m"\n'
SCRIPTED = '[models.m]\nprovider = "scripted"\n'
REASON = "A made-up reason of the length that a talkative model gives, with a figure or two. " * 2


def universe(count):
    return [f"SYM{number:04}" for number in range(count)]


def naming(symbols):
    return f"[universe]\nsymbols = {json.dumps(symbols)}"


def book_check(project):
    checks = project.json("doctor", exits=(0, 1))["checks"]
    return next(check for check in checks if check["check"] == "book manager")


def advice_in(text):
    return {key: int(value) for key, value in re.findall(r"(\w+) = (\d+)", text)}


def as_toml(settings):
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


def test_doctors_advice_gets_502_symbols_decided_by_a_slow_model_that_thinks(project, model):
    symbols = universe(502)
    project.prices(**dict.fromkeys(symbols, flat_bars(3)))
    project.configure(model.table(), BOOK)
    refusal = " ".join(project.run(DAYS[0], exits=2).stderr.split())
    advice = advice_in(refusal)
    assert advice.keys() == {"max_tokens", "context_tokens", "timeout_seconds"}
    # It thinks for as long as it answers, at 50 tokens a second.
    assert advice["timeout_seconds"] > 2 * 70 * 502 / 50
    entry = {"action": "hold", "weight_pct": None, "confidence": 0.5, "reason": REASON}
    text = json.dumps({"decisions": [{"symbol": symbol, **entry} for symbol in symbols]})
    model.script = lambda _: text
    project.configure(model.table(extra=as_toml(advice)), BOOK)
    assert project.json("doctor")["checks"][1]["status"] == "ok"
    assert "Warning" not in project.run(DAYS[0]).stderr
    assert model.requests[-1].json["max_tokens"] >= 2 * 70 * 502
    assert [decision["fault"] for decision in project.json("decisions")] == [None] * 502
    limits = model.prompts[-1].split("<limits>")[1].split("</limits>")[0]
    assert [symbol for symbol in symbols if symbol not in limits] == []
    assert project.json("verify")["rebuilt"] == 1


@pytest.mark.parametrize("short", ["max_tokens", "context_tokens", "timeout_seconds"])
def test_doctor_and_a_run_refuse_the_same_settings(project, model, short):
    def configure(settings):
        guard = (
            "[guards.earnings_blackout]"  # Its warning, that no feed has earnings, hides nothing.
        )
        project.configure(naming(universe(200)), model.table(extra=as_toml(settings)), BOOK, guard)

    project.prices(A=flat_bars(3))
    configure({})
    advice = advice_in(book_check(project)["detail"])
    configure(advice)
    assert (book_check(project)["status"], advice_in(book_check(project)["detail"])) == (
        "warning",
        {},
    )
    configure({**advice, short: advice[short] // 12})
    check = book_check(project)
    assert (check["status"], advice_in(check["detail"])) == ("failed", {short: advice[short]})
    refusal = project.run(DAYS[0], exits=2).stderr
    assert advice_in(" ".join(refusal.split())) == {short: advice[short]}


def test_a_book_that_a_fast_model_can_answer_runs_and_doctor_says_what_a_slow_one_needs(
    project, model
):
    project.prices(**dict.fromkeys(universe(100), flat_bars(3)))
    model.script = lambda _: answer_all({})
    project.configure(model.table(extra="max_tokens = 8000"), BOOK)
    project.run(DAYS[0])
    check = book_check(project)
    assert (check["status"], advice_in(check["detail"])["max_tokens"]) == ("warning", 14_000)


def test_a_refusal_says_how_many_symbols_would_be_taken(project, model):
    project.prices(A=flat_bars(3))
    project.configure(naming(universe(59)), model.table(), BOOK)
    assert "room for 58" in book_check(project)["detail"]


def test_more_symbols_than_any_timeout_allows_are_told_how_many_can_work(project):
    project.prices(A=flat_bars(3))
    project.configure(naming(universe(2000)), STAND_IN, BOOK)
    most = re.search(r"at most ([\d,]+) symbols", book_check(project)["detail"])[1]
    fewer = naming(universe(int(most.replace(",", ""))))
    project.configure(fewer, STAND_IN, BOOK)
    advice = advice_in(book_check(project)["detail"])
    project.configure(fewer, STAND_IN + as_toml(advice), BOOK)
    assert book_check(project)["status"] == "ok"


@pytest.mark.parametrize(("count", "status"), [(20, "ok"), (58, "warning")])
def test_a_small_portfolio_runs_with_the_default_settings(project, model, count, status):
    project.prices(**dict.fromkeys(universe(count), flat_bars(3)))
    model.script = lambda _: answer_all({})
    project.configure(model.table(), BOOK)
    project.run(DAYS[0])
    assert book_check(project)["status"] == status


def test_the_context_that_is_asked_for_holds_a_prompt_that_is_full_of_news(trader):
    symbols, bars = universe(60), random_walk(303)
    trader.bars.update(dict.fromkeys(symbols, bars))
    published = datetime.combine(bars.day(-1), datetime.min.time(), UTC) - timedelta(hours=1)
    title = "Made-up Corp says story {} will lift its sales this year, though analysts doubt it"
    stories = [Headline(title.format(n), published, "Sample Wire") for n in range(10)]
    trader.news.update(dict.fromkeys(symbols, stories))
    entries = [
        {"symbol": symbol, "action": "hold", "confidence": 0.5, "reason": REASON}
        for symbol in symbols
    ]
    trader.model.script = lambda _: Reply(json.dumps({"decisions": entries}))
    trader.configure(f"{SCRIPTED}context_tokens = 5000\n{BOOK}")
    with pytest.raises(InputError, match="context_tokens") as refusal:
        trader.run(bars.day(-4))
    advice = advice_in(str(refusal.value))
    trader.configure(SCRIPTED + as_toml(advice) + BOOK)
    for row in range(-4, 0):
        trader.run(bars.day(row))
    request = trader.model.requests[-1]
    assert request.user.count("Sample Wire") == 8 * 60
    tokens = len(request.system + request.user) / 3
    assert tokens + advice["max_tokens"] <= advice["context_tokens"]


def test_any_section_about_the_whole_portfolio_has_room_for_each_symbol(trader):
    class Notes(Section):
        name, version, scope = "notes", "1", "portfolio"
        samples = ({"lines": ["Made up."]},)

        def gather(self, context):
            return {"lines": [symbol + " made up" * 500 for symbol in context.books]}

        def render(self, facts):
            return "\n".join(facts["lines"] or ())

    trader.install(Notes)
    trader.bars.update(dict.fromkeys(universe(20), flat_bars(3)))
    trader.model.script = lambda _: answer_all({})
    trader.configure(f'{SCRIPTED}{BOOK}sections = ["notes"]')
    assert trader.run(DAYS[0]).problems == []
    assert trader.model.requests[0].user.count(" made up") == 20 * 500
