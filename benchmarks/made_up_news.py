"""A feed of made-up headlines that never repeat, so that they compress no better than real ones."""

import random
import string
from datetime import timedelta

from trader_core import AsOf, Feed, Headline, hookimpl

_letters = random.Random(0)
WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=3 + n % 6)) for n in range(5000)]


class MadeUpNews(Feed):
    name, version = "made_up_news", "1"

    def news(self, symbol: str, as_of: AsOf, limit: int) -> list[Headline]:
        words = random.Random(f"{symbol} {as_of.day}")
        return [
            Headline(
                " ".join(words.choices(WORDS, k=12)),
                as_of.time - timedelta(hours=7 * age),
                "Made up",
            )
            for age in range(limit)
        ]


@hookimpl
def trader_feeds() -> list[type[Feed]]:
    return [MadeUpNews]
