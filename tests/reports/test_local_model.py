"""Real prompts through both providers to a real, tiny model. It tests shape and safety only."""

import os

import pytest

from support.project import assert_books_equal_their_events
from trader_core import parse_decision
from trader_core.testing import random_walk

URL = os.environ.get("TRADER_TEST_OLLAMA_URL")
pytestmark = [
    pytest.mark.local_model,
    pytest.mark.skipif(
        not URL, reason="TRADER_TEST_OLLAMA_URL names no Ollama with a model `local`"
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
    assert stories[1]["reply"].lstrip().startswith("{")
    assert project.json("verify")["rebuilt"] == 2

    report = project.json(
        "replay", "--book", "anthropic", "--model", "openai", "--yes", exits=(0, 1)
    )
    assert (report["replayed"], report["new_calls"]) == (1, 2)
    assert {verdict["days"] for verdict in report["hindsight"]} == {"unknown"}
    assert_books_equal_their_events(project.journal)
