"""A made-up model that charges for its answers, and takes them from a checksum of the prompt."""

import json
import zlib

from trader_core import Model, Reply, hookimpl


class Dice(Model):
    name, version = "dice", "1"

    def ask(self, request):
        roll = zlib.crc32(request.user.encode())
        action, confidence = ("buy", "hold", "hold", "sell")[roll % 4], 0.5 + roll // 4 % 5 / 10
        answer = {"action": action, "confidence": confidence, "reason": "Made up."}
        return Reply(json.dumps(answer), "end_turn", len(request.user) // 4, 30)


@hookimpl
def trader_models():
    return [Dice]
