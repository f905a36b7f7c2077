"""The model plugins, through the real SDKs, against a scripted server."""

import json
import re
import threading
from decimal import Decimal

import pytest

from support.http import Fault
from support.model_server import ModelServer, symbol_of
from support.project import LLM_BOOK, STAND_IN
from trader_core import ModelStrategy, Reply
from trader_core.common.json_text import digest
from trader_core.testing import answer, flat_bars, make_bars
from trader_plugins.strategies.llm import LlmStrategy
from trader_plugins.strategies.llm_portfolio import LlmPortfolio

DAYS = [str(day) for day in flat_bars(8).dates]
KEY = "sk-made-up-0123456789"
both_providers = pytest.mark.parametrize("provider", ["anthropic", "openai"])


@pytest.fixture(autouse=True)
def _prices(project):
    project.prices(**{symbol: flat_bars(8) for symbol in "ABC"})


def faults(project, day=DAYS[0]):
    return [d["fault"] for d in project.json("decisions", "--from", day, "--to", day)]


def test_structured_output_is_asked_for_and_usage_is_priced(project, model):
    project.configure(model.table(extra='effort = "low"'), LLM_BOOK)
    project.run(DAYS[0])
    body, story = model.requests[0].json, project.json("why", 1)
    assert body["output_config"]["format"]["type"] == "json_schema"
    assert body["output_config"]["effort"] == "low"
    assert not {"temperature", "tools", "thinking"} & body.keys()
    assert story["user"] in model.prompts
    assert Decimal(story["cost"]) == Decimal(story["input_tokens"] * 2 + 50 * 10) / 10**6


def test_openai_servers_are_given_the_schema_and_an_unknown_price_is_absent(project, model):
    project.configure(model.table(provider="openai", model="local"), LLM_BOOK)
    project.run(DAYS[0], DAYS[1])
    assert model.requests[0].json["response_format"]["json_schema"]["strict"] is True
    assert (project.json("why", 1)["cost"], project.json("why", 1)["output_tokens"]) == (None, 50)
    assert project.json("compare")["books"][0]["model_cost"] is None


@both_providers
def test_bad_replies_are_kept_counted_apart_and_never_asked_again(project, model, provider):
    cut_off = answer("buy")[:-4]
    model.script = lambda user: {"A": answer("hold"), "B": "", "C": Reply(cut_off, "max_tokens")}[
        symbol_of(user)
    ]
    project.configure(model.table(provider=provider), LLM_BOOK)
    project.run(DAYS[0], exits=1)
    project.run(DAYS[0])
    assert faults(project) == [None, "empty_reply", "truncated"]
    assert project.json("why", 3)["reply"] == cut_off
    assert project.json("compare")["books"][0]["faulted"] == 2
    assert len(model.requests) == 3


@both_providers
def test_a_401_sells_nothing_is_named_once_leaks_no_key_and_is_retried(project, model, provider):
    project.write(".env", f"MY_KEY={KEY}")
    project.configure(model.table(provider=provider, extra='api_key_env = "MY_KEY"'), LLM_BOOK)
    model.script = lambda user: answer("buy")
    project.run(DAYS[0])
    model.fail(Fault(401, {"error": {"message": f"invalid key {KEY}"}}))
    result = project("run", "--as-of", DAYS[1], "-vv", exits=1)
    assert result.stderr.count("Fault:") == 1
    assert "A, B, C: The model call failed: HTTP 401" in result.stderr
    assert KEY not in result.output
    assert KEY.encode() not in project.journal.read_bytes()
    assert {trade["side"] for trade in project.json("trades")} == {"buy"}
    model.fault = None
    project.run(DAYS[1])
    assert faults(project, DAYS[1]) == ["service_error"] * 3 + [None] * 3


@both_providers
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (Fault(hang=True), "timeout"),
        (Fault(200, "<html>"), "service_error"),
        (Fault(200, {}), "service_error"),
        (Fault(429, headers=(("Retry-After", "3600"),)), "service_error"),
        (Fault(), "service_error"),
    ],
)
def test_whatever_the_service_does_is_a_hold(project, model, provider, fault, code):
    project.configure(
        model.table(
            provider=provider, extra=f"timeout_seconds = {0.3 if fault.hang else 60}\nretries = 1"
        ),
        LLM_BOOK,
    )
    model.fail(fault)
    project.run(DAYS[0], exits=1)
    assert faults(project) == [code] * 3


def test_a_passing_error_is_retried(project, model):
    project.configure(model.table(), LLM_BOOK)
    model.fail(Fault(529, headers=(("Retry-After", "0"),)), times=2)
    project.run(DAYS[0])
    assert len(model.requests) == 5


def test_a_model_that_hangs_is_given_up_on(project, model):
    project.prices(**{f"S{number}": flat_bars(8) for number in range(30)})
    project.configure(model.table(extra="timeout_seconds = 0.2\nconcurrency = 4"), LLM_BOOK)
    model.fail(Fault(hang=True))
    project.run(DAYS[0], exits=1)
    assert faults(project) == ["timeout"] * 33
    reasons = [decision["reason"] for decision in project.json("decisions")]
    assert sum(reason.startswith("Not asked") for reason in reasons) == 29
    assert len(model.requests) <= 4


def test_calls_run_in_parallel(trader):
    together = threading.Barrier(3, timeout=30)
    trader.bars.update({symbol: flat_bars(2) for symbol in "ABC"})

    def once_all_are_asked(request):
        together.wait()
        return answer("hold")

    trader.model.script = once_all_are_asked
    trader.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"')
    assert trader.run().problems == []


@both_providers
def test_another_address_gets_none_of_the_usual_keys_even_by_redirect(
    project, model, monkeypatch, provider
):
    for name in (
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "OPENAI_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_ORG_ID",
    ):
        monkeypatch.setenv(name, KEY)
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, f"X-Gateway-Key: {KEY}")
    project.configure(model.table(provider=provider), LLM_BOOK)
    project.run(DAYS[0])
    assert KEY not in str([request.headers for request in model.requests])
    assert not {"authorization", "x-api-key"} & model.requests[0].headers.keys()
    with ModelServer() as elsewhere:
        model.fail(Fault(307, headers=(("Location", f"{elsewhere.url}/v1/messages"),)))
        project.run(DAYS[1], exits=1)
    assert elsewhere.requests == []


def test_the_daily_cap_serves_held_symbols_first_in_every_book(project, model):
    books = LLM_BOOK + LLM_BOOK.replace("books.llm", "books.shadow")
    model.script = lambda user: answer("buy" if symbol_of(user) == "C" else "hold")
    project.configure('live = "llm"', model.table(), books)
    project.run(DAYS[0])
    project.configure('live = "llm"\n[budget]\ndaily_calls = 5', model.table(), books)
    project.run(DAYS[1], DAYS[1], exits=1)
    served = [
        (d["book"], d["symbol"])
        for d in project.json("decisions", "--from", DAYS[1])
        if not d["fault"]
    ]
    assert served == [("llm", "C"), ("llm", "A"), ("shadow", "C"), ("shadow", "A")]
    project.configure('live = "llm"', model.table(), books)
    project.run(DAYS[1])
    assert len(model.requests) == 12


def test_the_cap_on_spending_is_on_by_default(project, model):
    project.configure(
        model.table(extra="input_price = 0\noutput_price = 40000\nmax_tokens = 50"), LLM_BOOK
    )
    project.run(DAYS[0], exits=1)
    assert faults(project) == [None, None, "spending_cap"]


def test_the_wording_and_the_schema_ask_for_the_same_keys(project, model):
    model.script = lambda user: answer("hold", outlook={"A": -3, "B": 0, "C": 9}[symbol_of(user)])
    project.configure(model.table(), LLM_BOOK)
    project.run(DAYS[0])
    body = model.requests[0].json
    asked_for = re.findall(r'^- "(\w+)":', body["system"], re.MULTILINE)
    assert asked_for == body["output_config"]["format"]["schema"]["required"]
    assert "leave it out" not in body["system"].lower()
    assert [decision["outlook"] for decision in project.json("decisions")] == [-3, 0, None]


def test_the_stand_in_gives_an_outlook(project):
    project.prices(A=(bars := make_bars(range(100, 180))))
    project.configure('[universe]\nsymbols = ["A"]', STAND_IN, LLM_BOOK)
    project.run(bars.day(-1))
    assert project.json("decisions")[0]["outlook"] == 5


def test_a_reply_that_once_was_a_fault_never_becomes_that_days_opinion(project, model):
    model.script = lambda user: f"<think></think>{answer('buy')}"
    project.configure(model.table(), LLM_BOOK)
    with pytest.MonkeyPatch.context() as older_release:
        older_release.setattr("trader_core.prompt.reply._strip_thoughts", lambda text: text)
        project.run(DAYS[0], exits=1)
    project.run(DAYS[0])
    assert faults(project) == ["invalid_json"] * 3
    report = project.json("replay", "--without", "news", "--yes")
    assert (report["original_faults"], report["faults"], report["change_rate"]) == (3, 0, None)


OWN_STRATEGY = """
from trader_core import ModelStrategy, hookimpl

class Mine(ModelStrategy):
    name, version = "mine", "1"

    def instructions(self):
        return "Answer in JSON with action, confidence, reason and an outlook from -5 to 5."

@hookimpl
def trader_strategies():
    return [Mine]
"""


@both_providers
def test_the_default_schema_lets_a_plugins_model_give_an_outlook_or_none(project, model, provider):
    hold = {"action": "hold", "confidence": 0.5, "reason": "Made up.", "size_pct": None}
    replies = {"A": {**hold, "outlook": -3}, "B": {**hold, "outlook": None}, "C": hold}
    model.script = lambda user: json.dumps(replies[symbol_of(user)])
    project.write("mine.py", OWN_STRATEGY)
    book = '[books.mine]\nstrategy = "mine"\nmodel = "m"\nsections = ["prices"]'
    project.configure('plugins = ["mine.py"]', model.table(provider=provider), book)
    project.run(DAYS[0])
    body = model.requests[0].json
    if provider == "openai":
        schema = body["response_format"]["json_schema"]["schema"]
    else:
        schema = body["output_config"]["format"]["schema"]
    whole_number, null = schema["properties"]["outlook"]["anyOf"]
    assert (whole_number["enum"], null) == (list(range(-5, 6)), {"type": "null"})
    # Strict structured output takes only a closed object that requires all its keys.
    assert schema["required"] == list(schema["properties"])
    assert schema["additionalProperties"] is False
    outcomes = [(decision["outlook"], decision["fault"]) for decision in project.json("decisions")]
    assert outcomes == [(-3, None), (None, None), (None, None)]


def test_a_plugin_that_adds_the_outlook_itself_requires_it_once(trader):
    class Adding(ModelStrategy):
        name, version = "adding", "1"

        def instructions(self):
            return "Decide."

        def reply_schema(self):
            usual = super().reply_schema()
            return {**usual, "required": [*usual["required"], "outlook"]}

    trader.bars["A"] = flat_bars(2)
    trader.install(Adding)
    trader.configure('[books.mine]\nstrategy = "adding"\nmodel = "scripted"\nsections = []')
    trader.run()
    assert trader.model.requests[0].schema["required"].count("outlook") == 1


def test_the_schemas_of_the_built_in_strategies_are_as_released():
    schemas = [kind(kind.Config(model="m")).reply_schema() for kind in (LlmStrategy, LlmPortfolio)]
    assert [digest(json.dumps(schema)) for schema in schemas] == [
        "71794d8572e01641",
        "9aaa3ea684f9629b",
    ]
