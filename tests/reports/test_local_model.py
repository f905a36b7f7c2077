"""Real prompts through both providers to a real, tiny model. It tests shape and safety only."""

import os
import re

import pytest

from support.project import assert_books_equal_their_events
from trader_core import parse_decision
from trader_core.testing import random_walk

URL = os.environ.get("TRADER_TEST_OLLAMA_URL")
pytestmark = [
    pytest.mark.local_model,
    pytest.mark.skipif(
        not URL, reason="TRADER_TEST_OLLAMA_URL names no Ollama with `local` and `cramped`"
    ),
]


def test_record_verify_and_replay(project):
    bars = random_walk(320)
    project.prices(ACME=bars)
    tables = [
        f'[models.{provider}]\nprovider = "{provider}"\nmodel = "local"\nbase_url = "{URL}{path}"\n'
        "max_tokens = 120\ntimeout_seconds = 200\nconcurrency = 1\n"
        f'[books.{provider}]\nstrategy = "llm"\nmodel = "{provider}"'
        for provider, path in (("anthropic", ""), ("openai", "/v1"))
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
