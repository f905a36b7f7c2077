"""A stand-in for a model, for trying things out with no key and no network."""

import json
import re
from decimal import Decimal
from typing import Any

from trader_core import Model, ModelSettings, Price, Reply, Request, hookimpl

_TREND = "From the 50-day average"


class StandIn(Model):
    """Not a model: a few fixed rules that read the prompt's text. It cannot drive a real broker."""

    name = "stand_in"
    version = "1"
    stand_in = True
    takes_tools = True  # It never calls one.

    class Config(ModelSettings):
        model: str = "stand-in"

    def ask(self, request: Request) -> Reply:
        """Answer by the fixed rules: for one symbol, or for each in a prompt on several."""
        parts = re.findall(r"\n<symbol (\S+)>(.*?)\n</symbol>", request.user, re.DOTALL)
        if not parts:
            return Reply(json.dumps({**_answer(request.user), "size_pct": None}))
        if "outlooks" in request.schema.get("properties", ()):
            answers = [{"symbol": symbol, **_answer(blocks)} for symbol, blocks in parts]
            keys = request.schema["properties"]["outlooks"]["items"]["properties"]
            outlooks = [{key: one.get(key) for key in keys} for one in answers]
            return Reply(json.dumps({"outlooks": outlooks}))
        weights = {"buy": round(100 / len(parts), 2), "sell": 0, "hold": None}
        entries = [{"symbol": symbol, **_answer(blocks)} for symbol, blocks in parts]
        entries = [{**entry, "weight_pct": weights[entry["action"]]} for entry in entries]
        return Reply(json.dumps({"decisions": entries}))

    def ping(self) -> None:
        """Pass at once, as there is no service to reach."""

    def price(self) -> Price:
        """Return rates of zero, as it costs nothing."""
        return Price(Decimal(0), Decimal(0))


def _answer(prompt: str) -> dict[str, Any]:
    """Return the action, confidence, reason and outlook for one symbol's blocks."""
    action, confidence, reason = _judge(prompt)
    answer = {"action": action, "confidence": confidence, "reason": f"Stand-in: {reason}."}
    return {**answer, "outlook": _outlook(prompt)}


def _judge(prompt: str) -> tuple[str, float, str]:
    """Return an action, a confidence and a reason from the trend and RSI in the prompt."""
    trend, rsi = _reading(prompt, _TREND), _reading(prompt, "RSI(14)")
    if trend is None or rsi is None:
        return "hold", 0.5, "the prompt shows no trend or no RSI"
    confidence = round(min(0.55 + abs(trend) / 30, 0.9), 2)
    state = f"{trend:+.1f}% from the 50-day average, RSI {rsi:.0f}"
    if _reading(prompt, "Shares held"):
        return "sell" if trend < -2 or rsi > 78 else "hold", confidence, state
    return "buy" if trend > 1 and rsi < 65 else "hold", confidence, state


def _outlook(prompt: str) -> int:
    """Return an outlook from -5 to 5: a point for each 2% from the 50-day average."""
    return max(-5, min(round((_reading(prompt, _TREND) or 0) / 2), 5))


def _reading(prompt: str, label: str) -> float | None:
    """Return the number after `label` at the start of a line; None if there is none."""
    found = re.search(rf"^{re.escape(label)}: ([-+]?[\d.]+)", prompt, re.MULTILINE)
    return float(found[1]) if found else None


@hookimpl
def trader_models() -> list[type[Model]]:
    """Register this module's models with the core."""
    return [StandIn]
