"""Made-up requests for a forecast, for the tests of a provider's batches."""

import json

import pytest

from trader_core import (
    Reply,
    Request,
)

KEY = "sk-Zq7Lw2Xv9Rt4Bn6Mk1Jh8Gf3Ds5Ap0YuQe7Wr2Tc"
ENTRY = {
    "type": "object",
    "properties": {
        "symbol": {"type": "string"},
        "outlook": {"type": "integer", "enum": list(range(-5, 6))},
        "reason": {"type": "string"},
    },
    "required": ["symbol", "outlook", "reason"],
    "additionalProperties": False,
}
SCHEMA = {
    "type": "object",
    "properties": {"outlooks": {"type": "array", "items": ENTRY}},
    "required": ["outlooks"],
    "additionalProperties": False,
}
OUTLOOKS = json.dumps({"outlooks": [{"symbol": "A", "outlook": -5, "reason": "Made up."}]})
only_anthropic = pytest.mark.parametrize("provider", ["anthropic"])
only_openai = pytest.mark.parametrize("provider", ["openai"])


def requests(count):
    return {f"r{n}": Request("Judge.", f"prompt {n}", SCHEMA) for n in range(count)}


def texts(results):
    return {key: reply.text for key, reply in results if isinstance(reply, Reply)}


def answers(count):
    return {f"r{n}": f"On prompt {n}" for n in range(count)}
