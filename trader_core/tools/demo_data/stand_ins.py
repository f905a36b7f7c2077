"""The two stand-ins of `trader demo --skill`. Neither is a model."""

import json
import random
import re
from decimal import Decimal

from trader_core import Model, ModelSettings, Price, Reply, Request, hookimpl

TONES = {"dismal": -4, "weak": -2, "good": 2, "booming": 4}


class Coin(Model):
    """A stand-in with no edge: its outlook is random."""

    name = "coin"
    version = "1"
    stand_in = True

    class Config(ModelSettings):
        """The usual settings of a model, with no need to name one."""

        model: str = "stand-in"

    def outlook(self, blocks: str) -> int:
        """Return a random outlook from -4 to 4, which is always the same for the same blocks."""
        return random.Random(blocks).randint(-4, 4)

    def ask(self, request: Request) -> Reply:
        """Answer a forecast's prompt, with an outlook for each of its symbols."""
        parts = re.findall(r"<symbol (\S+)>(.*?)</symbol>", request.user, re.DOTALL)
        reason = f"Stand-in: {self.name}."
        outlooks = [
            {"symbol": symbol, "outlook": self.outlook(blocks), "reason": reason}
            for symbol, blocks in parts
        ]
        return Reply(json.dumps({"outlooks": outlooks}))

    def price(self) -> Price:
        return Price(Decimal(0), Decimal(0))


class HeadlineReader(Coin):
    """A stand-in with a planted edge: it reads the made-up headline."""

    name = "headline_reader"

    def outlook(self, blocks: str) -> int:
        """Return the outlook that goes with the headline's tone, or 0 for a steady one."""
        return next((outlook for tone, outlook in TONES.items() if f" is {tone} " in blocks), 0)


@hookimpl
def trader_models() -> list[type[Model]]:
    return [Coin, HeadlineReader]
