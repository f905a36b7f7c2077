"""Each test here runs for both providers, through their SDKs, on loopback."""

import pytest

from support.batch_requests import KEY
from support.batch_server import PROVIDERS, BatchServer
from trader_plugins.models.anthropic import AnthropicModel
from trader_plugins.models.openai import OpenAiModel


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def server():
    with BatchServer(lambda user: f"On {user}") as server:
        yield server


@pytest.fixture
def make_model(server, provider, monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", KEY)

    def make(**keys):
        kind, path = (AnthropicModel, "") if provider == "anthropic" else (OpenAiModel, "/v1")
        return kind(kind.Config(model="m", base_url=server.url + path, **{"retries": 0, **keys}))

    return make


@pytest.fixture
def batches(make_model):
    return make_model().batches()
