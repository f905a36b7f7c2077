"""What a call costs: list prices, the user's own, long prompts and the providers' caches."""

import random
from datetime import date
from decimal import Decimal

import pytest

from support.http import Fault
from support.project import LLM_BOOK
from trader_core import Price, Request
from trader_core.config.setup import Endpoint
from trader_core.testing import answer, flat_bars
from trader_plugins.models.anthropic import AnthropicModel
from trader_plugins.models.openai import OpenAiModel

DAYS = [str(day) for day in flat_bars(4).dates]
KINDS = {"anthropic": AnthropicModel, "openai": OpenAiModel}
both_providers = pytest.mark.parametrize(
    ("provider", "model_id"), [("anthropic", "claude-sonnet-5"), ("openai", "gpt-6.2-sol")]
)


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")


def build(provider, model_id, **settings):
    """Build a provider, which sends nothing until it is asked."""
    return KINDS[provider](KINDS[provider].Config(model=model_id, **settings))


def reply_with(provider, uncached, read=0, written=0):
    """Return a response of 100 output tokens, with usage as that provider words it."""
    if provider == "anthropic":
        usage = {
            "input_tokens": uncached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": 100,
        }
        content = [{"type": "text", "text": answer("hold")}]
        return Fault(200, {"content": content, "stop_reason": "end_turn", "usage": usage})
    usage = {
        "prompt_tokens": uncached + read + written,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        "completion_tokens": 100,
    }
    choice = {"message": {"content": answer("hold")}, "finish_reason": "stop"}
    return Fault(200, {"choices": [choice], "usage": usage})


def cost_of_a_run(project, model, table, response):
    project.prices(A=flat_bars(4))
    project.configure(table, LLM_BOOK)
    model.fail(response)
    project.run(DAYS[0])
    return Decimal(project.json("why", 1)["cost"])


@pytest.mark.parametrize(("tokens", "cost"), [(100_000, "0.01005"), (100_001, "0.0502505")])
def test_haiku_costs_five_times_as_much_for_a_long_prompt(project, model, tokens, cost):
    table, response = model.table(model="claude-haiku-5-5"), reply_with("anthropic", tokens)
    assert cost_of_a_run(project, model, table, response) == Decimal(cost)


def test_a_run_pays_for_what_openai_writes_to_its_cache(project, model):
    table = model.table(provider="openai", model="gpt-6.2-sol", extra="list_prices = true")
    response = reply_with("openai", 100, read=1000, written=2000)
    assert cost_of_a_run(project, model, table, response) == Decimal("0.0063")


@both_providers
def test_cached_tokens_are_counted_apart_and_within_the_whole(model, provider, model_id):
    served = build(provider, model_id, base_url=model.url)
    request = Request("System.", "User.", {})
    unreported = served.ask(request)
    assert (unreported.cached_tokens, unreported.cache_write_tokens) == (None, None)
    model.fail(reply_with(provider, 100, read=1000, written=2000))
    reply = served.ask(request)
    assert (reply.input_tokens, reply.cached_tokens, reply.cache_write_tokens) == (3100, 1000, 2000)


@pytest.mark.parametrize(
    ("provider", "model_id", "counts", "cost"),
    [
        ("openai", "gpt-6.2-sol", (3100, 100, 1000, 2000), "0.0063"),
        ("openai", "gpt-6.2-sol", (272_000, 1000), "0.554"),
        ("openai", "gpt-6.2-sol", (300_000, 1000, 100_000, 200_000), "1.035"),
        ("openai", "gpt-6.2-astra", (2000, 1000, 1000), "0.0484"),
        ("openai", "gpt-6.1-sol", (2000, 1000, 1000), "0.0121"),
        ("openai", "gpt-6.1-terra", (2000, 1000, 1000), "0.00605"),
        ("openai", "gpt-6-luna", (2000, 1000, 1000), "0.00061"),
        ("anthropic", "claude-haiku-5-5", (120_000, 1000, 60_000, 40_000), "0.0405"),
        ("anthropic", "claude-sonnet-5", (3000, 1000, 1000, 1000), "0.0147"),
        ("anthropic", "claude-sonnet-5-5", (900_000, 1000), "1.81"),
        ("anthropic", "claude-opus-5-5", (2000, 1000, 1000), "0.0242"),
        ("anthropic", "claude-fable-5-2", (2000, 1000, 1000), "0.056"),  # No rate for a read.
    ],
)
def test_list_prices(provider, model_id, counts, cost):
    assert build(provider, model_id).price().of(*counts) == Decimal(cost)


@pytest.mark.parametrize(
    ("provider", "model_id", "cutoff"),
    [
        ("openai", "gpt-6.1-sol", date(2026, 4, 30)),
        ("anthropic", "claude-sonnet-5", date(2026, 1, 31)),
        ("openai", "claude-sonnet-5", None),
    ],
)
def test_knowledge_cutoffs(provider, model_id, cutoff):
    assert build(provider, model_id).knowledge_cutoff() == cutoff
    own = date(2027, 1, 1)
    assert build(provider, model_id, knowledge_cutoff=own).knowledge_cutoff() == own


@both_providers
def test_the_users_prices_apply_at_any_length(provider, model_id):
    own = {"input_price": 4, "output_price": 0}
    counts = (3_000_000, 5, 1_000_000, 1_000_000)
    assert build(provider, model_id, **own).price().of(*counts) == 4 + 4 + 5
    with_cache = build(provider, model_id, **own, cached_input_price=0, cache_write_price=8)
    assert with_cache.price().of(*counts) == 4 + 0 + 8
    with pytest.raises(ValueError, match="need input_price and output_price"):
        build(provider, model_id, cached_input_price=1)


def test_another_server_with_the_same_id_has_list_prices_only_as_the_config_says(model):
    assert build("openai", "gpt-6-luna", base_url=model.url).price() is None
    assert build("openai", "gpt-6-luna", base_url=model.url, list_prices=True).price()
    assert build("openai", "gpt-6-luna", base_url="https://api.openai.com/v1/").price()
    assert build("anthropic", "claude-sonnet-5", base_url=model.url).price()
    other = build("anthropic", "claude-sonnet-5", base_url=model.url, list_prices=False)
    assert other.price() is None


def test_no_counts_make_a_call_cheaper_than_its_cheapest_rate():
    price, draw = Price(Decimal(2), Decimal(10), Decimal("0.1"), Decimal("2.5")), random.Random(1)
    for _ in range(500):
        whole, read, written = (draw.randrange(1000) for _ in range(3))
        cost = price.of(whole, 0, read, written) * 1_000_000
        assert whole * price.cached_input <= cost <= whole * price.cache_write
        assert Price(price.input, price.output).of(whole, 0, read, written) == price.of(whole, 0)


def test_settings_that_change_no_answer_leave_the_identity_as_it_was_released():
    billing = {"input_price": 1, "output_price": 1, "cached_input_price": 1, "list_prices": True}
    assert Endpoint("m", build("openai", "gpt-6-luna", **billing), {}).identity == {
        "provider": "openai@1",
        "model": "gpt-6-luna",
        "max_tokens": 4096,
        "base_url": None,
        "json_schema": True,
        "temperature": None,
    }


def test_effort_reaches_an_openai_server_and_each_change_of_it_starts_a_segment(project, model):
    project.prices(A=flat_bars(4))
    for day, extra in zip(DAYS, ["", 'effort = "none"', "", ""], strict=True):
        project.configure(model.table(provider="openai", extra=extra), LLM_BOOK)
        project.run(day)
    efforts = [request.json.get("reasoning_effort", "unsent") for request in model.requests]
    assert efforts == ["unsent", "none", "unsent", "unsent"]
    assert len(project.json("compare")["segments"]) == 3
