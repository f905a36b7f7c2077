"""A made-up model that charges for its answers, and takes them from a checksum of the prompt."""

import json
import re
import zlib

from trader_core import Model, Reply, hookimpl


def opinion(text):
    roll = zlib.crc32(text.encode())
    return {
        "action": ("buy", "hold", "hold", "sell")[roll % 4],
        "confidence": 0.5 + roll // 4 % 5 / 10,
        "outlook": roll // 20 % 11 - 5,
        "reason": "Made up.",
    }


def entry(symbol, user):
    said = opinion(symbol + user)
    weight = {"buy": 20, "hold": None, "sell": 0}[said["action"]]
    return {"symbol": symbol, "weight_pct": weight, **said}


class Dice(Model):
    name, version = "dice", "2"

    def ask(self, request):
        user = request.user
        if "decisions" in request.schema["properties"]:
            symbols = re.findall(r"^<symbol (\S+)>$", user, re.MULTILINE)
            answer = {"decisions": [entry(symbol, user) for symbol in symbols]}
        else:
            answer = opinion(user)
        return Reply(json.dumps(answer), "end_turn", len(user) // 4, 30)


@hookimpl
def trader_models():
    return [Dice]
