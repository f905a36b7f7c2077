"""A stand-in for a model, which answers as a test tells it to."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal

from trader_core.api.decision import Action
from trader_core.api.model import Model, ModelSettings, Price, Reply, Request, ToolCall

Script = Callable[[Request], str | Reply]


def answer(
    action: Action, confidence: float = 0.9, reason: str = "Scripted.", **more: float
) -> str:
    """Return the JSON text of a valid reply. `more` adds fields, such as `size_pct=50`."""
    return json.dumps({"action": action, "confidence": confidence, "reason": reason, **more})


def answer_all(decisions: Mapping[str, tuple[Action, float | None]], **more: float) -> str:
    """Return the JSON text of a valid reply about a portfolio.

    `decisions` has each symbol's action and percent of equity: {"ACME": ("buy", 20)}. The fields in
    `more` are added to every entry.
    """
    entries = [
        {"symbol": symbol, "weight_pct": weight, **json.loads(answer(action)), **more}
        for symbol, (action, weight) in decisions.items()
    ]
    return json.dumps({"decisions": entries})


def answer_outlooks(outlooks: Mapping[str, float], reason: str = "Scripted.") -> str:
    """Return the JSON text of a forecast's reply, with these outlooks: {"ACME": 3}."""
    entries = [{"symbol": s, "outlook": one, "reason": reason} for s, one in outlooks.items()]
    return json.dumps({"outlooks": entries})


def call_tool(name: str, /, **arguments: object) -> Reply:
    """Return a reply in which the model asks for a tool to be called with these arguments."""
    return Reply("", "tool_use", tool_calls=[ToolCall("call_1", name, json.dumps(arguments))])


def symbols_in(prompt: str) -> list[str]:
    """Return the symbols that a prompt's user text is about, in its order."""
    return prompt.partition("\n")[0].partition(": ")[2].split(", ")


class ScriptedModel:
    """Answers with `script(request)`, which may also raise, and keeps what it was asked."""

    def __init__(self, script: Script = lambda request: answer("hold")) -> None:
        self.script = script
        self.requests: list[Request] = []

    def provider(self) -> type[Model]:
        """Return the model plugin, named `scripted`."""
        owner = self

        class Scripted(Model):
            """Answers as a test's script does, at no cost."""

            name, version, stand_in = "scripted", "1", True
            takes_tools = True

            class Config(ModelSettings):
                model: str = "scripted"

            def ask(self, request: Request) -> Reply:
                owner.requests.append(request)
                reply = owner.script(request)
                return Reply(reply) if isinstance(reply, str) else reply

            def price(self) -> Price:
                return super().price() or Price(Decimal(0), Decimal(0))

        return Scripted
