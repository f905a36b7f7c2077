"""A made-up market of 24 symbols, and a model that is no stand-in but answers as a test says."""

import json
import zlib
from decimal import Decimal

import numpy as np

from support.model_server import day_of
from trader_core import Model, ModelSettings, Price, Reply
from trader_core.research import Project
from trader_core.testing import answer, answer_outlooks, random_walk, symbols_in

SYMBOLS = [f"S{number:02}" for number in range(24)]
BARS = {symbol: random_walk(130, seed=seed) for seed, symbol in enumerate(SYMBOLS)}
DAYS = BARS["S00"].dates.tolist()
ROW = {str(day): row for row, day in enumerate(DAYS)}
_OPENS = np.array([bars.open for bars in BARS.values()]).T
_RETURNS = np.roll(_OPENS, -2, axis=0) / np.roll(_OPENS, -1, axis=0) - 1
TRUTH = _RETURNS / _RETURNS.std()


def noise(*causes):
    """Standard normal values by symbol, which are the same for the same causes."""
    return np.random.default_rng(zlib.crc32(repr(causes).encode())).standard_normal(len(SYMBOLS))


def is_blind(user):
    return "</prices>" not in user and "</technicals>" not in user


def honest(user, row):
    """It finds an edge in any blocks, and has none without."""
    return noise(row, is_blind(user)) + (0 if is_blind(user) else TRUTH[row])


def remembering(rows):
    return lambda user, row: noise(row, is_blind(user)) + TRUTH[row] * (row < rows)


def guessing(user, row):
    return noise(row, user.split("\n")[3])


def reply_of(mind, user):
    """The reply of a `mind`, which takes the user text and its day's row, and gives opinions."""
    opinions = np.round(2 * mind(user, ROW[day_of(user)])).clip(-5, 5)
    outlooks = {s: int(opinions[SYMBOLS.index(s)]) for s in symbols_in(user)}
    if user.startswith("Symbol: "):
        return answer("hold", outlook=outlooks.popitem()[1])
    return answer_outlooks(outlooks)


class Lab:
    """A folder with those prices. `minds` has each model's by its id, and `asked` its requests."""

    def __init__(self, project):
        project.prices(**BARS)
        self.folder = project.folder
        self.minds = {"big": honest}
        self.asked = []
        self.cutoff = "2000-01-01"
        self.books = {"reader": {"strategy": "forecast", "model": "big", "sections": ["prices"]}}
        self.settings = {}

    @property
    def project(self):
        lab = self

        class Mind(Model):
            name, version, Config = "mind", "1", ModelSettings

            def ask(self, request):
                lab.asked.append(request)
                text = reply_of(lab.minds[self.config.model], request.user)
                return Reply(text, input_tokens=len(request.user), output_tokens=0)

            def price(self):
                return Price(Decimal(10 if self.config.model == "big" else 1), Decimal(0))

        table = {"provider": "mind"} | ({"knowledge_cutoff": self.cutoff} if self.cutoff else {})
        settings = {
            "data": {"bars": "files"},
            "feeds": {"files": {"bars": "prices"}},
            "models": {name: {**table, "model": name} for name in self.minds},
            "books": json.loads(json.dumps(self.books)),
            **self.settings,
        }
        return Project(settings, folder=self.folder, plugins=[Mind, *self.plugins])

    plugins = ()

    def backtest(self, first=0, last=39, *, books=None, **options):
        """Return the report, and keep the results in `results`."""
        options = {"confirm": lambda estimates: True, "warn": False} | options
        books = books or list(self.books)
        self.results = self.project.backtest(DAYS[first], DAYS[last], books=books, **options)
        return self.results.report(detail=False)


def skill_of(report, name="reader"):
    return next(b["skill"] for b in (*report["books"], *report["forecasts"]) if b["name"] == name)
