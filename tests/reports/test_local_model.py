"""Real prompts through both providers to a real, tiny model. It tests shape and safety only."""

import json
import os
import re
from collections import Counter

import pytest

from support.agents import BARS, DAYS, write_agent
from support.project import assert_books_equal_their_events
from support.real_data import DATA, needs_data
from trader_core import parse_decision
from trader_core.testing import random_walk

URL = os.environ.get("TRADER_TEST_OLLAMA_URL")
pytestmark = [
    pytest.mark.local_model,
    pytest.mark.skipif(
        not URL, reason="TRADER_TEST_OLLAMA_URL names no Ollama with the models of .ci/local-model"
    ),
]


def test_record_verify_and_replay(project):
    bars = random_walk(320)
    project.prices(ACME=bars)
    tables = [
        f'[models.{provider}]\nprovider = "{provider}"\nmodel = "local"\nbase_url = "{URL}{path}"\n'
        f"max_tokens = 120\ntimeout_seconds = 200\nconcurrency = 1\n{steady}\n"
        f'[books.{provider}]\nstrategy = "llm"\nmodel = "{provider}"'
        for provider, path, steady in (("anthropic", "", ""), ("openai", "/v1", "temperature = 0"))
    ]
    project.configure(*tables)
    project("run", "--as-of", bars.day(-1), exits=(0, 1))

    stories = [project.json("why", decision["id"]) for decision in project.json("decisions")]
    assert [story["book"] for story in stories] == ["anthropic", "openai"]
    for story in stories:
        print(story["book"], story["fault"], story["reply"])
        assert story["reply"]
        assert story["input_tokens"] > 0
        assert story["cost"] is None
        assert story["fault"] == parse_decision(story["reply"], story["stop_reason"]).fault
        assert not story["fault"] or (story["action"], story["quantity"]) == ("hold", None)
        assert story["outlook"] == parse_decision(story["reply"], story["stop_reason"]).outlook
    recorded = {row["book"]: row["outlook"] for row in project.json("export", "outlooks")}
    assert recorded == {s["book"]: s["outlook"] for s in stories if s["outlook"] is not None}
    # Ollama holds a reply to the schema at its OpenAI address, and not at its Anthropic one.
    assert re.search(r'"outlook":\s*-?[0-5]\b', stories[1]["reply"])
    assert stories[1]["fault"] or "openai" in recorded
    assert project.json("verify")["rebuilt"] == 2

    report = project.json(
        "replay", "--book", "anthropic", "--model", "openai", "--yes", exits=(0, 1)
    )
    assert (report["replayed"], report["new_calls"]) == (1, 2)
    assert {verdict["days"] for verdict in report["hindsight"]} == {"unknown"}
    assert_books_equal_their_events(project.journal)


def test_a_debate_is_completed(project):
    project.prices(**BARS)
    project.configure(
        f'[models.m]\nprovider = "openai"\nmodel = "local"\nbase_url = "{URL}/v1"',
        "temperature = 0\nmax_tokens = 400\ntimeout_seconds = 200",
        '[universe]\nsymbols = ["AAA"]',
        '[books.debate]\nstrategy = "debate"\nmodel = "m"\nsections = ["position"]',
    )
    project.run(DAYS[-1], exits=(0, 1))
    story = project.json("why", 1)
    print([call["reply"] for call in story["calls"]], story["fault"])
    assert [call["stop_reason"] for call in story["calls"]] == ["end_turn"] * 3
    assert story["fault"] == parse_decision(story["reply"]).fault
    assert project.json("verify")["rebuilt"] == 3


@pytest.mark.parametrize(("provider", "path"), [("anthropic", ""), ("openai", "/v1")])
def test_a_tool_loop_goes_as_far_as_the_model_is_able(project, provider, path):
    project.prices(**BARS)
    write_agent(
        project,
        "chat.ask('Use the tool.', 'Double the number 21.', tools=[double])\nreturn answer('buy')",
        f'[models.m]\nprovider = "{provider}"\nmodel = "with_tools"\nbase_url = "{URL}{path}"',
        "temperature = 0" if provider == "openai" else "",
        "max_tokens = 100\ntimeout_seconds = 200",
        '[universe]\nsymbols = ["AAA"]',
        keys="max_calls = 3",
    )
    project.run(DAYS[-1], exits=(0, 1))
    story = project.json("why", 1)
    print(provider, [(call["reply"], call["tools"]) for call in story["calls"]], story["reason"])
    assert story["calls"][0]["tools"][0]["name"] == "double"
    assert (story["action"] == "buy") == (story["fault"] is None)


@pytest.mark.parametrize(("provider", "path"), [("anthropic", ""), ("openai", "/v1")])
def test_a_cut_prompt_is_a_fault_and_a_cached_one_is_not(project, provider, path):
    bars = random_walk(320)
    project.prices(ACME=bars)
    table = (
        f'[models.m]\nprovider = "{provider}"\nmodel = "cramped"\nbase_url = "{URL}{path}"\n'
        "max_tokens = 8\ntimeout_seconds = 200\nconcurrency = 1\n"
    )
    sections = {"short": '["position"]', "cached": '["position"]', "long": '["prices", "limits"]'}
    books = [
        f'[books.{name}]\nstrategy = "llm"\nmodel = "m"\nsections = {shown}'
        for name, shown in sections.items()
    ]
    project.configure(table, *books)
    project.run(bars.day(-1), exits=1)

    short, cached, long = (project.json("why", d["id"]) for d in project.json("decisions"))
    print(provider, short["input_tokens"], cached["input_tokens"], long["reason"])
    assert short["prompt_hash"] == cached["prompt_hash"]
    assert short["reply"]
    assert cached["reply"]
    assert (long["action"], long["fault"]) == ("hold", "service_error")
    assert "context of 600 tokens" in long["reason"]


@needs_data
def test_outlooks_on_several_symbols_from_real_news_in_one_call(project):
    symbols = ["AMZN", "IBM", "TT", "WMT"]
    project.configure(
        f"[universe]\nsymbols = {json.dumps(symbols)}",
        '[data]\nbars = "files"\nnews = "files"',
        f"[feeds.files]\nbars = '{DATA / 'wide'}'\nnews = '{DATA / 'wide-news.csv'}'",
        "[sections.news]\nmax_items = 2",
        f'[models.m]\nprovider = "openai"\nmodel = "local"\nbase_url = "{URL}/v1"',
        "temperature = 0",  # Ollama's OpenAI address takes 1 unless told, whatever the model has.
        "max_tokens = 250\ntimeout_seconds = 200\nconcurrency = 1",
        '[books.reader]\nstrategy = "forecast"\nmodel = "m"\nsections = ["news"]\nreasons = false',
    )
    project.run("2024-05-01", "2024-05-02", "2024-05-03", exits=(0, 1))

    stories = [project.json("why", decision["id"]) for decision in project.json("decisions")]
    print([(s["date"], s["symbol"], s["outlook"], s["fault"]) for s in stories])
    assert [story["symbol"] for story in stories] == symbols * 3
    assert "IBM Submits Quarterly Financial Report" in stories[0]["user"]
    assert all((story["outlook"] is None) == bool(story["fault"]) for story in stories)
    given = {(s["date"], s["symbol"]): s["outlook"] for s in stories if not s["fault"]}
    assert {
        (r["date"], r["symbol"]): r["outlook"] for r in project.json("export", "outlooks")
    } == given
    # So small a model leaves symbols out, and makes some up.
    assert max(Counter(day for day, _ in given).values(), default=0) >= 2
    assert project.json("verify")["rebuilt"] == 3
