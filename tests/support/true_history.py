"""Made-up histories with all that markets do. Nothing here uses trader's own arithmetic."""

import random
from dataclasses import dataclass, field, replace

DAYS = 36


@dataclass
class Company:
    """Its rows count the sessions of its own market."""

    bars: dict = field(default_factory=dict)
    """`{row: (open, high, low, close, volume)}`, as traded."""
    splits: dict = field(default_factory=dict)
    dividends: dict = field(default_factory=dict)
    end: tuple | None = None
    """The row, the cash, the new symbol and its shares."""
    spin_off: tuple | None = None
    """The row, the new symbol and its shares."""
    abroad: bool = False

    def without(self, bars=(), dividends=()):
        """Return it as it is known once these are rejected. An event waits for the next bar."""
        kept = {row: bar for row, bar in self.bars.items() if row not in bars}
        rows = sorted([*kept, *(self.end or ())[:1]])
        known = replace(self, bars=kept, splits={}, dividends={})
        for row in sorted({*self.splits, *self.dividends}):
            at, ratio = next((r for r in rows if r >= row), None), self.splits.get(row, 1)
            known.splits[at] = known.splits.get(at, 1) * ratio
            paid = 0 if row in dividends else self.dividends.get(row, 0)
            known.dividends[at] = known.dividends.get(at, 0) / ratio + paid
        if self.spin_off:
            known.spin_off = (next(r for r in rows if r >= self.spin_off[0]), *self.spin_off[1:])
        return known


def true_history(seed):
    rng, companies = random.Random(seed), {}
    for symbol in ("AAA", "BBB", "CCC"):
        _add(companies, rng, symbol, 0, rng.uniform(40, 200), rng.random())
    companies["ZZZ"] = Company(dict.fromkeys(range(DAYS), (50, 51, 49, 50, 1e6)))
    return companies


def _add(companies, rng, symbol, first, price, fate=1.0):
    company = companies[symbol] = Company()
    turn = rng.randrange(4, 15) if fate < 0.6 else None
    busy_until, halted = first, set()
    for row in range(first, DAYS):
        if row == turn and fate < 0.45:
            kind = int(fate / 0.09)
            cash, shares = [(0, 1), (price * 1.2, 0), (price * 0.3, 0.5), (0, 2), (None, 0)][kind]
            if cash is not None:
                company.end = row, round(cash, 2), f"{symbol}N" if shares else None, shares
            if shares:
                _add(companies, rng, f"{symbol}N", row, (price - cash) / shares)
            return
        if row in halted:
            company.bars[row] = (price, price, price, price, 0)
            continue
        luck, volume = rng.random() if row > busy_until else 1, rng.choice([1e6] * 9 + [400])
        before, price = price, price * rng.gauss(1, 0.004)
        if row == turn:
            company.spin_off, price = (row, f"{symbol}S", 0.5), price * 0.8
            _add(companies, rng, f"{symbol}S", row, before * 0.4)
        elif luck < 0.04:
            company.splits[row] = ratio = rng.choice([2, 1.5, 0.25, 1.05])
            price /= ratio
        elif luck < 0.1:
            company.dividends[row] = round(before * rng.choice([0.004, 0.02, 0.15]), 2)
            price -= company.dividends[row]
        elif luck < 0.12:
            price *= rng.choice([0.37, 0.43, 2.4])
        elif luck < 0.14 and row + 4 not in range(turn or 0, (turn or 0) + 5):
            halted |= {row + 1, row + 2, row + 3}
            busy_until = row + 4
        elif luck < 0.17:
            price = round(before * (1 + rng.choice([1, -1]) / 10), 2)
            company.bars[row] = (price, price, price, price, volume)
            continue
        opened, price = round(price, 2), round(price * rng.gauss(1, 0.02), 2)
        high, low = round(max(opened, price) * 1.01, 2), round(min(opened, price) * 0.99, 2)
        company.bars[row] = (opened, high, low, price, volume)


def company_abroad(rng, count, quiet):
    """Return a liquid one with wide swings, and with no event on the `quiet` rows."""
    company, price = Company(abroad=True), rng.uniform(40, 200)
    for row in range(count):
        luck = 1 if row in quiet or not row else rng.random()
        if luck < 0.04:
            company.splits[row] = ratio = rng.choice([2, 1.5, 0.25])
            price /= ratio
        elif luck < 0.1:
            company.dividends[row] = round(price * 0.02, 2)
            price -= company.dividends[row]
        opened = round(price * rng.gauss(1, 0.02), 2)
        price = round(opened * rng.gauss(1, 0.04), 2)
        high, low = round(max(opened, price) * 1.01, 2), round(min(opened, price) * 0.98, 2)
        company.bars[row] = (opened, high, low, price, 1e7)
    return company
